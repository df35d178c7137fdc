//! `plan --live`, `explain` and `status` against a running fleet.

use anyhow::ensure;
use navarch_api::names;
use serde_json::{Value, json};

use crate::harness::{Namespace, Outcome, eventually, eventually_eq, run, shared};
use crate::plan_files::{deployment, patch, policy, shares};

fn web(replicas: i32, clusters: &str, terms: &str) -> String {
    let placement = format!("placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}, replicaScheduling: {{}}}}");
    let policy = policy("apps/v1 Deployment web", &format!("{placement}\n  {terms}"));
    format!("{policy}---\n{}", deployment("web", replicas, ""))
}

fn navarch(test: &Namespace, args: &[&str], stdin: &str) -> Outcome {
    run(test.fleet.navarch_command().args(args).args(["-n", &test.name]), stdin)
}

fn plan(test: &Namespace, files: &str, flags: &[&str]) -> Outcome {
    navarch(test, &[&["plan", "--live", "-f", "-"], flags].concat(), files)
}

fn kubectl_apply(test: &Namespace, files: &str) {
    run(test.hub.kubectl_command().args(["apply", "-f", "-"]), files).ok();
}

/// Acts as the user who is named after the namespace.
fn kubeconfig_of_user(test: &Namespace) -> tempfile::NamedTempFile {
    let mut config: Value = serde_saphyr::from_str(&std::fs::read_to_string(test.fleet.kubeconfig()).unwrap()).unwrap();
    config["users"].as_array_mut().unwrap().iter_mut().for_each(|it| it["user"]["as"] = test.name.as_str().into());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), config.to_string()).unwrap();
    file
}

/// Each change as `name action cluster`.
pub fn changes(plan: &Value) -> Vec<String> {
    let stories = ["workloads", "unclaimed"].into_iter().flat_map(|list| plan[list].as_array().unwrap());
    let words = |story: &Value, it: &Value| {
        [&story["name"], &it["action"], &it["cluster"]].map(|word| word.as_str().unwrap()).join(" ")
    };
    stories.flat_map(|story| story["changes"].as_array().unwrap().iter().map(move |it| words(story, it))).collect()
}

/// Plans the files, checks that this changed nothing, applies them, and waits for the members to match the plan.
#[track_caller]
fn predict_and_apply(test: &Namespace, files: &str) -> Value {
    let generations = || {
        let objects =
            ["deployment", "propagationpolicy", "overridepolicy"].map(|kind| test.hub.list(kind).unwrap()).concat();
        objects
            .iter()
            .map(|it| (it["metadata"]["name"].clone(), it["metadata"]["generation"].clone()))
            .collect::<Vec<_>>()
    };
    let before = generations();
    let predicted = plan(test, files, &["-o", "json"]).json();
    assert_eq!(generations(), before);
    kubectl_apply(test, files);
    let copies = predicted["workloads"][0]["clusters"].as_array().unwrap();
    for member in &test.members {
        let expected =
            copies.iter().find(|copy| copy["name"] == member.name).map(|copy| copy["manifest"]["spec"].clone());
        eventually_eq(&member.name, expected, || Ok(member.find("deployment", "web")?.map(|it| it["spec"].clone())));
    }
    wait_for_delivery(test, "deploy/web", &vec!["Healthy"; copies.len()]);
    predicted
}

#[track_caller]
fn wait_for_delivery(test: &Namespace, object: &str, states: &[&str]) -> Value {
    eventually(&format!("{object} to be {states:?}"), || {
        let told: Value = serde_json::from_str(&navarch(test, &["explain", object, "-o", "json"], "").result()?)?;
        ensure!(told["delivery"].as_array().unwrap().iter().map(|it| &it["state"]).eq(states), "{told:#}");
        Ok(told)
    })
}

#[test]
fn a_live_plan_predicts_what_the_controllers_do_and_writes_nothing() {
    let test = shared().namespace("predict");
    let files = web(4, "member1, member2", "");
    assert_eq!(changes(&predict_and_apply(&test, &files)), ["web Create member1", "web Create member2"]);
    assert_eq!(plan(&test, &files, &["--exit-code"]).ok(), "No changes.\n");

    let moved = web(4, "member2, member3", "");
    let (policy_alone, _) = moved.split_once("---").unwrap();
    plan(&test, policy_alone, &["--exit-code"]).fails(1, "the plan has changes");
    assert_eq!(changes(&predict_and_apply(&test, policy_alone)), ["web Delete member1", "web Create member3"]);

    // The rule can succeed only on an object with the API server's defaults.
    let history = patch("history", "{path: /spec/revisionHistoryLimit, operator: replace, value: 2}");
    let fields = &predict_and_apply(&test, &history)["workloads"][0]["changes"][0]["fields"];
    assert_eq!(*fields, json!([{"path": "spec.revisionHistoryLimit", "before": 10, "after": 2}]));

    let edited =
        predict_and_apply(&test, &deployment("web", 2, "").replace(", resources: {requests: {cpu: 0.01}}", ""));
    assert_eq!(shares(&edited["workloads"]), ["web: member2=1 member3=1"]);
    plan(&test, &deployment("web", -1, ""), &[]).fails(2, "the hub would refuse it");
}

#[test]
fn objects_in_a_new_namespace_get_their_defaults() {
    let (fleet, name) = (shared(), format!("unborn-{:06x}", fastrand::u32(..1 << 24)));
    let namespace = format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}");
    let files = format!("{namespace}\n---\n{}", web(1, "member1", "").replace(": web", &format!(": {name}")));
    let plan =
        run(fleet.navarch_command().args(["plan", "--live", "-f", "-", "-n", &name, "-o", "json"]), &files).json();
    let manifest = &plan["workloads"][0]["clusters"][0]["manifest"];
    assert_eq!(
        (&manifest["metadata"]["namespace"], &manifest["spec"]["revisionHistoryLimit"]),
        (&json!(name), &json!(10))
    );
    assert_eq!(fleet.hub().find("namespace", &name).unwrap(), None);
    assert_eq!(fleet.hub().find("deployment", &name).unwrap(), None);
}

#[test]
fn pruning_and_losing_a_cluster_are_shown() {
    let test = shared().namespace("prune");
    let files = web(2, "member1, member2", "");
    let extra = "{apiVersion: v1, kind: Secret, metadata: {name: old, labels: {a: b}}, stringData: {key: hunter2}}";
    let extra_policy = policy("v1 Secret old", "placement: {clusterAffinity: {clusterNames: [member3]}}");
    kubectl_apply(&test, &[&files, extra, &extra_policy].join("\n---\n"));
    wait_for_delivery(&test, "deploy/web", &["Healthy"; 2]);
    assert!(!wait_for_delivery(&test, "secret/old", &["Healthy"]).to_string().contains("aHVudGVyMg"));

    let pruned = plan(&test, &files, &["--prune", "-o", "json"]).json();
    assert_eq!((changes(&pruned), pruned["hub"].as_array().unwrap().len()), (vec!["old Delete member3".to_owned()], 2));
    assert_eq!(plan(&test, &files, &["--prune", "-l", "a=c"]).ok(), "No changes.\n");
    let rotated = plan(&test, &extra.replace("hunter2", "swordfish"), &[]).ok();
    assert!(rotated.contains("~ data.key: *** (before) -> *** (after)"), "{rotated}");

    let lost = navarch(&test, &["plan", "--live", "--without", "member1", "-o", "json"], "").json();
    assert_eq!(shares(&lost["workloads"]), ["web: member2=2"]);
}

#[test]
fn a_reader_without_the_right_to_a_dry_run_sees_no_default_as_a_change() {
    let test = shared().namespace("reader");
    let files = web(2, "member1", "");
    kubectl_apply(&test, &files);
    wait_for_delivery(&test, "deploy/web", &["Healthy"]);
    test.hub.apply(
        "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $NAMESPACE}
rules: [{apiGroups: [apps, policy.karmada.io, work.karmada.io, cluster.karmada.io], resources: ['*'], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $NAMESPACE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NAMESPACE}
subjects: [{kind: User, name: $NAMESPACE}]",
    );
    let file = kubeconfig_of_user(&test);
    let as_reader = |files: &str| plan(&test, files, &["--kubeconfig", file.path().to_str().unwrap(), "-o", "json"]);

    let unchanged: Value =
        serde_json::from_str(&eventually("the reader's rights", || as_reader(&files).result())).unwrap();
    assert_eq!((&unchanged["workloads"], &unchanged["hub"]), (&json!([]), &json!([])));
    assert!(unchanged["warnings"].to_string().contains("no right to a dry run"), "{unchanged:#}");
    let fields = &as_reader(&files.replace("nginx:1", "nginx:2")).json()["workloads"][0]["changes"][0]["fields"];
    assert_eq!(
        *fields,
        json!([{"path": "spec.template.spec.containers[app].image", "before": "nginx:1", "after": "nginx:2"}])
    );
}

#[test]
fn explain_and_status_name_what_blocks_each_cluster() {
    let test = shared().namespace("blocked");
    test.member(1).apply(&deployment("web", 0, ""));
    kubectl_apply(
        &test,
        &web(3, "member1, member2, member3", "suspension: {dispatchingOnClusters: {clusterNames: [member2]}}"),
    );
    let told = wait_for_delivery(&test, "deployments.apps/web", &["Failed", "Held", "Healthy"]);
    let conflict = told["delivery"][0]["message"].as_str().unwrap();
    assert!(conflict.contains("Overwrite"), "{conflict}");

    let status = navarch(&test, &["status", "-o", "json"], "").json();
    assert_eq!(status["problems"][0]["message"], conflict);
    assert_eq!(status["workloads"][0]["replicas"], json!({"member1": 1, "member2": 1, "member3": 1}));
    assert!(navarch(&test, &["status"], "").ok().starts_with("PROBLEM"));
    wait_for_delivery(&test, &format!("ns/{}", test.name), &["Healthy"; 3]);
}

/// Any list of all bindings or templates would be refused, and draw a warning.
#[test]
fn explain_needs_no_right_to_the_objects_beside_its_own() {
    let test = shared().namespace("related");
    let workload = deployment("web", 2, "volumes: [{name: a, configMap: {name: settings}}]");
    let policy = policy(
        "apps/v1 Deployment web",
        "propagateDeps: true\n  placement: {clusterAffinity: {clusterNames: [member1]}}",
    );
    let settings = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}";
    kubectl_apply(&test, &[settings, &workload, &policy].join("\n---\n"));
    let objects = [("ConfigMap", "", "settings"), ("Deployment", "apps", "web")];
    let names = objects.map(|(kind, group, name)| {
        let alternative = names::alternative_binding_name(group, kind, &test.name, name);
        format!("{name}, {}, {alternative}", names::binding_name(kind, name))
    });
    test.hub.apply(&format!(
        "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{name: $NAMESPACE}}
rules:
- apiGroups: [policy.karmada.io, cluster.karmada.io, config.karmada.io, navarch.io, scheduling.k8s.io]
  resources: ['*']
  verbs: [get, list]
- {{apiGroups: ['', apps, work.karmada.io], resources: ['*'], resourceNames: [$NAMESPACE, {}], verbs: [get, list]}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: $NAMESPACE}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NAMESPACE}}
subjects: [{{kind: User, name: $NAMESPACE}}]",
        names.join(", ")
    ));
    let file = kubeconfig_of_user(&test);
    for (object, state, dependencies) in [("deploy/web", "Scheduled", 1), ("cm/settings", "Dependency", 0)] {
        let told = wait_for_delivery(&test, object, &["Healthy"]);
        let found = told["dependencies"].as_array().unwrap().iter().filter(|it| it["found"] == true).count();
        assert_eq!((&told["state"], found, &told["warnings"]), (&json!(state), dependencies, &json!([])));
        let args = ["explain", object, "-o", "json", "--kubeconfig", file.path().to_str().unwrap()];
        eventually_eq(object, told, || Ok(serde_json::from_str::<Value>(&navarch(&test, &args, "").result()?)?));
    }
}

#[test]
fn explain_says_why_an_object_goes_nowhere() {
    let test = shared().namespace("nowhere");
    let check = |message: &str| {
        let text = navarch(&test, &["explain", "deployment", "web"], "").ok();
        assert!(text.contains(message), "{text}");
    };
    assert!(navarch(&test, &["status"], "").ok().contains("Nothing is propagated"));
    kubectl_apply(&test, &web(1, "member1", "").replace("name: web}]", "name: wbe}]"));
    check("it selects the name wbe, not web");
    kubectl_apply(&test, &web(1, "member1", "dependentOverrides: [absent]"));
    check("absent in dependentOverrides");
    assert!(navarch(&test, &["status"], "").ok().contains("it waits for OverridePolicy"));
    navarch(&test, &["explain", "deploymnet/web"], "").fails(2, "did you mean deployment?");
    navarch(&test, &["explain", "deploy/absent"], "").fails(1, "is not on the hub");
}

#[test]
fn a_lazy_policy_moves_nothing_until_the_template_changes() {
    let test = shared().namespace("lazy");
    predict_and_apply(&test, &web(1, "member1", "activationPreference: Lazy"));
    let held = web(1, "member2", "activationPreference: Lazy");
    assert_eq!(changes(&predict_and_apply(&test, &held)), [""; 0]);
    assert!(navarch(&test, &["explain", "deploy/web"], "").ok().contains("changes to its policy are held"));
    assert_eq!(
        changes(&predict_and_apply(&test, &deployment("web", 2, ""))),
        ["web Delete member1", "web Create member2"]
    );
}

#[test]
fn a_kind_that_refuses_unconditional_updates_is_planned() {
    let test = shared().namespace("budget");
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 0}}";
    let policy = policy("policy/v1 PodDisruptionBudget web", "placement: {clusterAffinity: {clusterNames: [member1]}}");
    kubectl_apply(&test, &format!("{policy}---\n{budget}"));
    wait_for_delivery(&test, "pdb/web", &["Healthy"]);

    let planned = plan(&test, &budget.replace(": 0", ": 2"), &["-o", "json"]).json();
    let fields = &planned["workloads"][0]["changes"][0]["fields"];
    assert_eq!(*fields, json!([{"path": "spec.minAvailable", "before": 0, "after": 2}]));
}

#[test]
fn a_crd_in_the_files_counts_for_the_objects_of_its_kind() {
    let test = shared().namespace("defined");
    let group = format!("{}.example.com", test.name);
    let crd = |fields: &str| {
        format!(
            "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: widgets.{group}}},
              spec: {{group: {group}, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, versions: [{{name: v1,
                served: true, storage: true, schema: {{openAPIV3Schema: {{type: object, properties: {{{fields}}}}}}}}}]}}}}"
        )
    };
    let widget = |fields: &str| format!("{{apiVersion: {group}/v1, kind: Widget, metadata: {{name: w}}, {fields}}}");
    let for_crd = policy(
        &format!("apiextensions.k8s.io/v1 CustomResourceDefinition widgets.{group}"),
        "placement: {clusterAffinity: {clusterNames: [member2]}}",
    );
    let policies = [
        for_crd.replace("PropagationPolicy", "ClusterPropagationPolicy"),
        policy(&format!("{group}/v1 Widget w"), "placement: {}"),
    ]
    .join("---\n");
    let size = crd("size: {type: integer}");

    let planned = plan(&test, &[&*size, &widget("size: 1"), &policies].join("\n---\n"), &["-o", "json"]).json();
    assert_eq!(changes(&planned), [format!("widgets.{group} Create member2"), "w Create member2".to_owned()]);

    kubectl_apply(&test, &size);
    eventually("the kind", || run(test.hub.kubectl_command().args(["apply", "-f", "-"]), &widget("size: 1")).result());
    kubectl_apply(&test, &policies);
    wait_for_delivery(&test, &format!("widgets.{group}/w"), &["Healthy"]);
    let wider = [crd("size: {type: integer}, colour: {type: string}"), widget("size: 1, colour: red")];
    plan(&test, &wider[1], &[]).fails(2, "the hub would refuse it");
    let planned = plan(&test, &wider.join("\n---\n"), &["-o", "json"]).json();
    assert_eq!(changes(&planned), [format!("widgets.{group} Update member2"), "w Update member2".to_owned()]);
}

#[test]
fn static_assignments_are_planned_as_copies() {
    let test = shared().namespace("assigned");
    let quota = |assignments: &str| {
        format!(
            "{{apiVersion: policy.karmada.io/v1alpha1, kind: FederatedResourceQuota, metadata: {{name: team}},
              spec: {{overall: {{cpu: 10}}, staticAssignments: [{assignments}]}}}}"
        )
    };
    let check = |assignments: &str, expected: &[&str]| {
        assert_eq!(changes(&plan(&test, &quota(assignments), &["-o", "json"]).json()), expected);
    };
    let one = "{clusterName: member1, hard: {cpu: 1}}";
    kubectl_apply(&test, &quota(one));

    assert_eq!(plan(&test, &quota(one), &["--exit-code"]).ok(), "No changes.\n");
    check(&format!("{one}, {{clusterName: member2, hard: {{cpu: 1}}}}"), &["team Create member2"]);
    check(&one.replace("cpu: 1", "cpu: 2"), &["team Update member1"]);
    check("", &["team Delete member1"]);
}

#[test]
fn the_end_of_a_suspension_is_a_change_though_the_template_is_the_same() {
    let test = shared().namespace("resumed");
    predict_and_apply(&test, &web(1, "member1", ""));
    kubectl_apply(&test, &web(1, "member1", "suspension: {dispatching: true}"));
    test.hub.wait_for("resourcebinding", "web-deployment", |it| it["spec"]["suspension"].is_object());
    test.member(1).kubectl(&["set", "image", "deployment/web", "app=nginx:by-hand"]).ok();

    eventually("the plan to warn of the edit", || {
        let text = plan(&test, &web(1, "member1", ""), &[]).result()?;
        ensure!(text.contains("reverts any edit made in the cluster") && text.ends_with("1 to update.\n"), "{text}");
        Ok(())
    });
}

#[test]
fn a_tools_marks_and_spent_hooks_are_no_change() {
    let test = shared().namespace("marked");
    let file = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}}";
    let marks = "labels: {kustomize.toolkit.fluxcd.io/name: apps}, annotations: {argocd.argoproj.io/tracking-id: x}";
    kubectl_apply(&test, &file.replace("name: settings", &format!("name: settings, {marks}")));
    let hook = "annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/hook-delete-policy: HookSucceeded}";
    let files = format!("{file}\n---\n{}", file.replace("name: settings", &format!("name: hook, {hook}")));

    assert_eq!(plan(&test, &files, &["--prune", "--exit-code"]).ok(), "No changes.\n");
    let edited = plan(&test, &files.replacen("a: b", "a: c", 1), &[]).ok();
    assert!(edited.contains(&format!("create  ConfigMap {}/hook", test.name)), "{edited}");
}

#[test]
fn what_the_hub_chose_stays_out_of_a_copy_whose_claim_changes() {
    let test = shared().namespace("claimed");
    let policy = policy("v1 Service web", "placement: {clusterAffinity: {clusterNames: [member1]}}");
    kubectl_apply(&test, "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}");

    let planned = plan(&test, &policy, &["-o", "json"]).json();

    let spec = &planned["workloads"][0]["clusters"][0]["manifest"]["spec"];
    assert_eq!((&spec["ports"][0]["port"], &spec["ipFamilies"]), (&json!(80), &Value::Null));
}
