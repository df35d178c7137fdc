//! `navarch plan` without a hub.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{NAVARCH, Outcome, navarch, run};

pub const FLEET: &str = "
{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: a}, spec: {syncMode: Push}}
---
{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: b}, spec: {syncMode: Push}}
";
const THREE_IN_B: &str = "
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata: {name: web-deployment}
spec:
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: default, name: web}
  clusters: [{name: b, replicas: 3}]";
const DIVIDED: &str = "placement: {replicaScheduling: {replicaSchedulingType: Divided}}";
const PACKED: &str = "placement: {replicaScheduling: {replicaDivisionPreference: Aggregated}}";

pub fn deployment(name: &str, replicas: i32, pod: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      containers: [{{name: app, image: 'nginx:1', resources: {{requests: {{cpu: 0.01}}}}}}]
      {pod}
"
    )
}

/// A policy named after the one object that it selects, as in `apps/v1 Deployment web`.
pub fn policy(object: &str, terms: &str) -> String {
    let [api_version, kind, name] = object.split(' ').collect::<Vec<_>>()[..] else { panic!("{object}") };
    format!(
        "apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: {name}}}
spec:
  resourceSelectors: [{{apiVersion: {api_version}, kind: {kind}, name: {name}}}]
  {terms}
"
    )
}

/// An override of everything in the namespace, with one plaintext overrider.
pub fn patch(name: &str, plaintext: &str) -> String {
    format!(
        "apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {{name: {name}}}
spec: {{overrideRules: [{{overriders: {{plaintext: [{plaintext}]}}}}]}}
"
    )
}

/// Each story as `name: cluster=replicas ...`.
pub fn shares(stories: &Value) -> Vec<String> {
    let share = |copy: &Value| format!(" {}={}", copy["name"].as_str().unwrap(), copy["replicas"]);
    let story = |it: &Value| {
        format!(
            "{}:{}",
            it["name"].as_str().unwrap(),
            it["clusters"].as_array().unwrap().iter().map(share).collect::<String>()
        )
    };
    stories.as_array().unwrap().iter().map(story).collect()
}

fn plan(documents: &[&str], flags: &[&str]) -> Outcome {
    run(Command::new(NAVARCH).args(["plan", "-f", "-"]).args(flags), &documents.join("\n---\n"))
}

#[track_caller]
fn json(documents: &[&str], flags: &[&str], status: i32) -> Value {
    let outcome = plan(documents, &[flags, &["-o", "json"]].concat());
    assert_eq!(outcome.code, Some(status), "{outcome:#?}");
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn web(replicas: i32, terms: &str) -> String {
    format!("{}---\n{}", deployment("web", replicas, ""), policy("apps/v1 Deployment web", terms))
}

fn cluster_with_room(name: &str, pods: i32) -> String {
    format!(
        "apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {{name: {name}}}
spec: {{syncMode: Push}}
status:
  apiEnablements: [{{groupVersion: apps/v1, resources: [{{name: deployments, kind: Deployment}}]}}]
  resourceSummary: {{allocatable: {{cpu: 100, pods: {pods}}}}}"
    )
}

#[test]
fn json_names_the_policy_and_holds_each_manifest() {
    let plan = json(&[FLEET, &web(4, DIVIDED)], &["-n", "shop"], 0);
    let workload = &plan["workloads"][0];
    assert_eq!(shares(&plan["workloads"]), ["web: a=2 b=2"]);
    assert_eq!(workload["policy"], json!({"kind": "PropagationPolicy", "namespace": "shop", "name": "web"}));
    assert_eq!((&workload["apiVersion"], &workload["scheduled"]), (&json!("apps/v1"), &json!(true)));
    assert_eq!(workload["clusters"][1]["manifest"]["metadata"], json!({"name": "web", "namespace": "shop"}));
    assert_eq!(workload["clusters"][1]["manifest"]["spec"]["replicas"], 2);
    assert!(plan["warnings"][0].as_str().unwrap().starts_with("no status is given for a, b"));
}

#[test]
fn a_job_without_counts_runs_one_pod() {
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {}}}";
    let plan = json(&[FLEET, job, &policy("batch/v1 Job once", "placement: {}")], &[], 0);
    assert_eq!(shares(&plan["workloads"]), ["once: a=1 b=1"]);
}

#[test]
fn a_workload_that_fits_nowhere_keeps_its_clusters_and_fails_the_plan() {
    let plan = json(&[FLEET, THREE_IN_B, &web(5, "placement: {clusterAffinity: {clusterNames: [typo]}}")], &[], 1);
    assert_eq!(shares(&plan["workloads"]), ["web: b=3"]);
    assert_eq!(plan["workloads"][0]["why"]["reason"], "NoClusterFit");
    assert_eq!(plan["workloads"][0]["clusters"][0]["manifest"]["spec"]["replicas"], 3);

    let confined =
        "{apiVersion: v1, kind: Namespace, metadata: {name: default, annotations: {navarch.io/allowed-clusters: x=z}}}";
    let plan = json(&[FLEET, THREE_IN_B, confined, &web(5, DIVIDED)], &[], 1);
    assert_eq!(plan["workloads"][0]["clusters"][0]["blocked"]["reason"], "NotAllowed");
}

#[test]
fn the_higher_priority_gets_the_room_whatever_the_order_of_input() {
    let class = "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10}";
    let urgent =
        format!("{PACKED}\n  schedulePriority: {{priorityClassSource: KubePriorityClass, priorityClassName: high}}");
    let (batch, batch_policy) = (deployment("batch", 6, ""), policy("apps/v1 Deployment batch", PACKED));
    let mut documents =
        [&*cluster_with_room("a", 10), class, &batch, &batch_policy, &web(6, &urgent)].map(str::to_owned);
    for _ in 0..2 {
        let plan = json(&documents.each_ref().map(String::as_str), &[], 1);
        assert_eq!(shares(&plan["workloads"]), ["batch:", "web: a=6"]);
        documents.reverse();
    }
}

#[test]
fn losing_a_cluster_moves_its_replicas_or_fails() {
    let (a, b) = (cluster_with_room("a", 10), cluster_with_room("b", 6));
    let plan = json(&[&a, &b, &web(5, PACKED)], &["--without", "a"], 0);
    assert_eq!(shares(&plan["workloads"]), ["web: b=5"]);
    let actions = plan["workloads"][0]["changes"].as_array().unwrap().iter().map(|it| &it["action"]);
    assert_eq!(actions.collect::<Vec<_>>(), ["Lose", "Create"]);
    assert_eq!(json(&[&a, &b, &web(8, PACKED)], &["--without", "a"], 1)["workloads"][0]["scheduled"], false);
    self::plan(&[FLEET], &["--without", "c"]).fails(2, "there is no cluster c");
}

#[test]
fn a_custom_kind_takes_its_scope_from_its_crd_and_its_replicas_from_lua() {
    let rules = r#"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: herds.example.com}
spec: {group: example.com, scope: Cluster, names: {kind: Herd, plural: herds}, versions: [{name: v1}]}
---
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata: {name: herd}
spec:
  target: {apiVersion: example.com/v1, kind: Herd}
  customizations:
    replicaResource: {luaScript: "function GetReplicas(o) return o.spec.size, nil end"}
    replicaRevision: {luaScript: "function ReviseReplica(o, n) o.spec.size = n return o end"}
---
{apiVersion: example.com/v1, kind: Herd, metadata: {name: goats}, spec: {size: 8}}"#;
    let policy = policy("example.com/v1 Herd goats", DIVIDED).replace("kind: Prop", "kind: ClusterProp");
    let manifest = &json(&[FLEET, rules, &policy], &[], 0)["workloads"][0]["clusters"][0]["manifest"];
    assert_eq!((&manifest["metadata"], &manifest["spec"]), (&json!({"name": "goats"}), &json!({"size": 4})));
    plan(&[&rules.replace("nil end", "nil")], &[]).fails(2, "<stdin>:13: ResourceInterpreterCustomization herd");
}

#[test]
fn dependencies_follow_their_workload() {
    let volumes = "volumes: [{name: a, configMap: {name: settings}}, {name: b, secret: {secretName: absent}}]";
    let terms = "propagateDeps: true\n  placement: {clusterAffinity: {clusterNames: [b]}}";
    let maps =
        ["settings", "settings-2"].map(|it| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {it}}}}}"));
    let plan = json(
        &[FLEET, &deployment("web", 1, volumes), &policy("apps/v1 Deployment web", terms), &maps[0], &maps[1]],
        &[],
        0,
    );
    let found = |kind, name, found| json!({"apiVersion": "v1", "kind": kind, "name": name, "found": found});
    assert_eq!(
        plan["workloads"][0]["dependencies"],
        json!([found("ConfigMap", "settings", true), found("Secret", "absent", false)])
    );
    assert_eq!(shares(&plan["unclaimed"]), ["settings: b=0", "settings-2:"]);
}

#[test]
fn a_dependency_of_many_workloads_follows_the_last_of_them_too() {
    let mut documents = vec![FLEET.to_owned(), "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}".into()];
    for (name, cluster) in (0..80).map(|number| (format!("w{number:02}"), if number < 79 { "a" } else { "b" })) {
        let terms = format!("propagateDeps: true\n  placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}");
        documents.push(deployment(&name, 1, "volumes: [{name: a, configMap: {name: settings}}]"));
        documents.push(policy(&format!("apps/v1 Deployment {name}"), &terms));
    }
    let plan = json(&Vec::from_iter(documents.iter().map(String::as_str)), &[], 0);
    assert_eq!(shares(&plan["unclaimed"]), ["settings: a=0 b=0"]);
}

#[test]
fn the_text_of_a_wide_workload_does_not_grow_with_the_fleet() {
    let lines = |clusters: usize, flags: &[&str]| {
        let fleet = Vec::from_iter((0..clusters).map(|number| cluster_with_room(&format!("c{number}"), 9)));
        let scaled = patch("o", "{path: /spec/minReadySeconds, operator: add, value: 5}");
        plan(&[&fleet.join("\n---\n"), &web(1, "placement: {}"), &scaled], flags).ok().lines().count()
    };
    assert_eq!(lines(40, &[]), lines(160, &[]));
    assert_eq!(lines(40, &["--full"]), lines(40, &[]) + 39);
}

/// Losing a cluster that nothing uses makes a plan store every Work, which a first delivery does not.
#[test]
fn a_first_delivery_is_told_as_if_every_work_were_stored() {
    let spare = cluster_with_room("spare", 9);
    let placement = "placement: {clusterAffinity: {clusterNames: [a, b]}}";
    let needs = |claim: &str| deployment("web", 1, &format!("volumes: [{{name: a, {claim}}}]"));
    let with_dependencies = policy("apps/v1 Deployment web", &format!("propagateDeps: true\n  {placement}"));
    let failover = "failover: {application: {decisionConditions: {tolerationSeconds: 60}}}";
    let claimed = |kind: &str| {
        let policy = policy(&format!("v1 {kind} settings"), placement);
        format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: settings}}}}\n---\n{policy}")
    };
    let cases = [
        vec![web(2, placement)],
        vec![web(2, &format!("propagateDeps: true\n  {failover}\n  {placement}"))],
        vec![needs("configMap: {name: settings}"), with_dependencies.clone(), claimed("ConfigMap")],
        vec![needs("secret: {secretName: settings}"), with_dependencies, claimed("Secret")],
    ];
    for case in cases {
        let documents = [FLEET, &spare, &case.join("\n---\n")];
        let copies = |flags: &[&str]| {
            let plan = json(&documents, flags, 0);
            let stories = plan["workloads"].as_array().unwrap();
            Vec::from_iter(stories.iter().map(|it| json!([it["name"], it["state"], it["clusters"], it["warnings"]])))
        };
        assert_eq!(copies(&[]), copies(&["--without", "spare"]));
    }
}

#[test]
fn a_held_workload_keeps_the_dependencies_that_it_had() {
    let binding = r#"
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata:
  name: web-deployment
  annotations: {resourcebinding.karmada.io/dependencies: '[{"apiVersion": "v1", "kind": "ConfigMap", "name": "old"}]'}
spec:
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: default, name: web}
  propagateDeps: true
  clusters: [{name: b, replicas: 1}]"#;
    let [new, old] = ["new", "old"].map(|it| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {it}}}}}"));
    let edited = deployment("web", 1, "volumes: [{name: a, configMap: {name: new}}]");
    let waiting = policy("apps/v1 Deployment web", "propagateDeps: true\n  dependentOverrides: [absent]");
    let plan = json(&[FLEET, binding, &edited, &waiting, &new, &old], &[], 1);
    assert_eq!(shares(&plan["unclaimed"]), ["new:", "old: b=0"]);
}

#[test]
fn a_confinement_that_does_not_parse_fails_the_plan() {
    let confined =
        "{apiVersion: v1, kind: Namespace, metadata: {name: default, annotations: {navarch.io/allowed-clusters: x z}}}";
    let plan = json(&[FLEET, THREE_IN_B, confined, &web(3, DIVIDED)], &[], 1);
    assert_eq!(shares(&plan["workloads"]), ["web: b=3"]);
    assert_eq!(plan["workloads"][0]["scheduled"], true);
}

#[test]
fn a_failed_or_missing_override_fails_the_plan() {
    let broken = patch("broken", "{path: /spec/nothing, operator: remove}");
    let plan = json(&[FLEET, &web(2, DIVIDED), &broken], &[], 1);
    assert_eq!(plan["workloads"][0]["clusters"][0]["blocked"]["reason"], "OverrideFailed");
    let plan = json(&[FLEET, &web(2, "dependentOverrides: [absent]")], &[], 1);
    assert_eq!(plan["workloads"][0]["why"]["reason"], "MissingOverride");
}

#[test]
fn a_misspelt_cluster_name_draws_a_warning() {
    let plan = json(&[FLEET, &web(2, "placement: {clusterAffinity: {clusterNames: [a, nowhere]}}")], &[], 0);
    let warning = plan["workloads"][0]["warnings"][0].as_str().unwrap();
    assert!(warning.starts_with("its policy names nowhere, which is not a cluster"), "{warning}");
}

#[test]
fn text_never_holds_a_secret_value() {
    let secret = r#"
apiVersion: v1
kind: Secret
metadata:
  name: db
  annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData": {"password": "hunter2"}}'}
stringData: {password: hunter2}"#;
    let replace = patch("a", "{path: /data/password, operator: replace, value: c3dvcmRmaXNo}");
    let strip = patch("b", "{path: /metadata/annotations, operator: add, value: {}}");
    let text = plan(&[FLEET, secret, &policy("v1 Secret db", "placement: {}"), &replace], &[]).ok();
    assert!(text.contains("~ data.password: *** (before) -> *** (after)"), "{text}");
    let stripped = plan(&[FLEET, secret, &policy("v1 Secret db", "placement: {}"), &strip], &[]);
    let refused = plan(&[&secret.replace("\nstringData", "\ndata")], &[]).fails(2, "data.password: is not base64");
    let all = [text, stripped.stdout, stripped.stderr, refused].concat();
    assert!(["hunter2", "aHVudGVyMg", "c3dvcmRmaXNo"].iter().all(|value| !all.contains(value)), "{all}");
}

#[test]
fn an_object_given_twice_counts_once_as_last_written() {
    let plan = json(&[&web(2, DIVIDED), &deployment("web", 6, ""), FLEET], &[], 0);
    assert_eq!(shares(&plan["workloads"]), ["web: a=3 b=3"]);
    assert_eq!(plan["warnings"][0], "<stdin>:21: Deployment default/web: replaces the one at <stdin>:1");
}

#[test]
fn bad_input_exits_with_2_and_names_the_line() {
    let check = |text: &str, message: &str| drop(plan(&[text], &[]).fails(2, message));
    check(
        &web(1, "placment: {}"),
        r#":18: PropagationPolicy default/web: spec.placment: unknown field; did you mean "placement"?"#,
    );
    check(
        &web(1, "placement: {clusterAffinity: {}, clusterAffinities: [{affinityName: a}]}"),
        ":18: PropagationPolicy",
    );
    check(
        &web(1, DIVIDED).replace("replicas: 1", "replcas: 1"),
        ":5: Deployment default/web: spec.replcas: unknown field",
    );
    check(&web(1, DIVIDED).replace("Policy", "Policies"), "unknown kind; did you mean PropagationPolicy?");
    check(
        &web(1, DIVIDED).replace("v1alpha1", "v1"),
        ":13: PropagationPolicy web: apiVersion: must be policy.karmada.io/v1alpha1",
    );
    check("{apiVersion: v1, kind: configmaps, metadata: {name: a}}", "kind: unknown kind; did you mean ConfigMap?");
    check("{apiVersion: example.com/v1, kind: Widget., metadata: {name: a}}", "kind: a kind has only the letters");
    check("{apiVersion: v1, kind: ConfigMap}", ":1: ConfigMap: metadata.name: required");
    check("{apiVersion: v1, kind: ConfigMap, metadata: {name: Web}}", "metadata.name: use at most 253 lower-case");
    check("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {a: b c}}}", "metadata.labels.a: a label's");
    check("# nothing", "the files hold no objects");
    navarch(&["plan", "-f", "absent.yaml"]).fails(2, "absent.yaml: cannot be read");
    plan(&["{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: x}}"], &["-n", "y"])
        .fails(2, "differs from -n y");
}

#[test]
fn a_field_of_a_newer_kubernetes_passes_without_validation() {
    let newer = deployment("web", 1, "yetToBeInvented: true");
    plan(&[FLEET, &newer], &[]).fails(2, "yetToBeInvented");
    assert_eq!(shares(&json(&[FLEET, &newer], &["--validate=false"], 0)["unclaimed"]), ["web:"]);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Command::new(NAVARCH).arg("crds").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}
