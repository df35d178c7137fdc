//! Staged rollouts, from a policy to the members and back.

use serde_json::{Value, json};

use crate::harness::{
    Api, Fleet, Namespace, Outcome, bare, config_map, deployment, deployment_with, eventually, eventually_eq, http_get,
    only, policy, shared, yaml,
};

const EXAMPLE: &str = include_str!("../../../../examples/rollout.yaml");
pub const GATED: &str = "stages: [{name: canary, clusters: {clusterNames: [member1]}}, {name: rest, approval: true}]";
const WITH_DEPENDENCIES: &str =
    "{propagateDeps: true, placement: {clusterAffinity: {clusterNames: [member1, member2]}}}";
pub const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn rollout_policy(name: &str, terms: &str) -> String {
    let selectors = format!("resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment, name: {name}}}]");
    format!(
        "{{apiVersion: navarch.io/v1alpha1, kind: RolloutPolicy, metadata: {{name: {name}}}, spec: {{{selectors}, {terms}}}}}"
    )
}

fn secret(name: &str, value: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"key": value}}).to_string()
}

impl Namespace<'_> {
    pub fn rollout(&self, args: &[&str]) -> Outcome {
        self.fleet.navarch(&[&["rollout"], args, &["-n", &self.name]].concat())
    }

    pub fn set_image(&self, name: &str, image: &str) {
        self.hub.patch("deployment", name, json!([{"op": "replace", "path": IMAGE, "value": image}]));
    }

    #[track_caller]
    fn wait_phase(&self, name: &str, revision: u32, phase: &str) -> Value {
        let is_there = |it: &Value| it["status"]["revision"] == revision && it["status"]["phase"] == phase;
        self.hub.wait_for("stagedrollout", &format!("{name}-deployment"), is_there)
    }

    /// Waits for one field's text in each member, or `-` where there is no copy.
    #[track_caller]
    pub fn wait_fields(&self, kind: &str, name: &str, pointer: &str, expected: &str) {
        let field = |member: &Api| {
            let copy = member.find(kind, name)?.unwrap_or_default();
            anyhow::Ok(copy.pointer(pointer).and_then(Value::as_str).unwrap_or("-").to_owned())
        };
        eventually_eq(&format!("{pointer} of {kind} {name}"), expected, || {
            Ok(self.members.iter().map(field).collect::<anyhow::Result<Vec<_>>>()?.join(" "))
        });
    }

    /// The revisions of this namespace's objects that are stored as `kind`.
    fn stored_revisions(&self, kind: &str) -> anyhow::Result<Vec<Value>> {
        let mut all = self.hub.within("navarch-revisions").list(kind)?;
        all.retain(|it| it["metadata"]["annotations"].to_string().contains(&self.name));
        Ok(all)
    }
}

fn generation(api: &Api, name: &str) -> Value {
    api.get("deployment", name).unwrap()["metadata"]["generation"].clone()
}

#[test]
fn the_example_ships_a_good_image_and_takes_back_a_broken_one() {
    let test = shared().namespace("rollout");
    test.rollout(&["status", "deploy/shop"]).fails(1, "has no staged rollout");
    test.hub.apply(EXAMPLE);
    test.wait_phase("shop", 1, "Complete");
    test.hub.kubectl(&["rollout", "status", "deploy/shop", "--timeout=100s"]).ok();

    test.set_image("shop", "nginx:1.29");
    test.wait_phase("shop", 2, "AwaitingApproval");
    test.wait_fields("deployment", "shop", IMAGE, "nginx:1.29 nginx:1.28 nginx:1.28");
    let explained = test.fleet.navarch(&["explain", "deploy/shop", "-n", &test.name]).ok();
    assert!(explained.contains("stage rest waits for approval"), "{explained}");
    test.rollout(&["approve", "deploy/shop", "--revision", "1"]).fails(1, "the current revision is 2");
    test.rollout(&["approve", "deploy/shop", "--stage", "canary"]).fails(2, "these do: rest");
    test.rollout(&["approve", "deploy/shop"]).ok();
    let drawn = test.rollout(&["status", "deploy/shop", "--timeout", "100s"]).ok();
    assert!(drawn.contains("[##########] 2/2"), "{drawn}");
    test.wait_fields("deployment", "shop", IMAGE, "nginx:1.29 nginx:1.29 nginx:1.29");

    let untouched = [2, 3].map(|number| generation(test.member(number), "shop"));
    test.set_image("shop", "nginx:broken");
    test.rollout(&["approve", "deploy/shop"]).ok();
    test.wait_fields("deployment", "shop", IMAGE, "nginx:broken nginx:1.29 nginx:1.29");
    test.rollout(&["status", "deploy/shop", "--timeout", "100s"]).fails(1, "revision 3 was rolled back to revision 2");
    test.wait_fields("deployment", "shop", IMAGE, "nginx:1.29 nginx:1.29 nginx:1.29");
    assert_eq!([2, 3].map(|number| generation(test.member(number), "shop")), untouched);
    let template = test.hub.get("deployment", "shop").unwrap();
    assert_eq!(template.pointer(IMAGE).unwrap(), "nginx:broken");
    assert!(template["status"]["observedGeneration"].as_i64() < template["metadata"]["generation"].as_i64());
    test.hub.wait_event("shop", "RolledBack");
    let metrics = http_get(test.fleet.port("navarch-metrics"), "/metrics").unwrap();
    let count =
        metrics.lines().find_map(|it| it.strip_prefix("navarch_rollout_transitions_total{phase=\"RolledBack\"} "));
    assert!(count.is_some_and(|count| count != "0"), "{metrics}");
}

/// These members have no controllers, so a copy is healthy only once the test says so.
#[test]
fn a_broken_image_is_rolled_back_although_navarch_is_killed() {
    let fleet = bare();
    let namespace = format!("rollout-{:06x}", fastrand::u32(..1 << 24));
    let members = fleet.members().iter().map(|member| member.within(&namespace)).collect();
    let test = Namespace { hub: fleet.hub().within(&namespace), name: namespace, members, fleet: &fleet };
    let stages = "stages: [{name: canary, clusters: {clusterNames: [member1]}}, {name: rest}]";
    test.hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    test.hub.apply(&rollout_policy("web", &format!("{stages}, progressDeadlineSeconds: 10, onFailure: Rollback")));
    test.hub.apply(&deployment("web", 1));
    test.hub.apply(&policy("web", "Deployment/web", &only("member1, member2")));
    test.wait_placed("deployment", "web", "member1=1 member2=1");
    let healthy = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    test.member(1).patch_status("deployment", "web", healthy);
    test.hub.wait_for("deployment", "web", |web| web["status"]["availableReplicas"] == 1);

    test.set_image("web", "app:broken");
    test.hub
        .wait_for("stagedrollout", "web-deployment", |it| it["status"]["clusters"][0]["unhealthySince"].is_string());
    fleet.kill("navarch");
    test.wait_fields("deployment", "web", IMAGE, "app:broken example.com/app:1 -");
    fleet.up(&[]).ok();
    test.wait_phase("web", 2, "RolledBack");
    test.wait_fields("deployment", "web", IMAGE, "example.com/app:1 example.com/app:1 -");
    assert_eq!(generation(test.member(2), "web"), 1);
    test.hub.delete("deployment", "web");
    test.hub.wait_gone("stagedrollout", "web-deployment");
}

#[test]
fn a_waiting_cluster_keeps_its_revision_when_scaled_repaired_or_newly_placed() {
    let test = shared().namespace("waiting");
    test.hub.apply(&rollout_policy("web", GATED));
    test.hub.apply(&deployment_with("web", 1, "{containers: [{name: app, image: 'app:1'}]}"));
    test.hub.apply(&policy("web", "Deployment/web", &only("member1, member2")));
    test.wait_placed("deployment", "web", "member1=1 member2=1");
    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 2}}));
    test.wait_placed("deployment", "web", "member1=2 member2=2");
    test.wait_phase("web", 1, "Complete");

    let overriders = "imageOverrider: [{component: Tag, operator: replace, value: '2'}]";
    test.hub.apply(&format!(
        "{{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {{name: tag}}, \
         spec: {{overrideRules: [{{overriders: {{{overriders}}}}}]}}}}"
    ));
    test.wait_phase("web", 2, "AwaitingApproval");
    test.hub.patch("deployment", "web", json!({"spec": {"replicas": 1}}));
    test.hub.apply(&policy("web", "Deployment/web", &only("member1, member2, member3")));
    test.member(2).delete("deployment", "web");
    test.wait_placed("deployment", "web", "member1=1 member2=1 member3=1");
    test.wait_fields("deployment", "web", IMAGE, "app:2 app:1 app:1");
    test.wait_phase("web", 2, "AwaitingApproval");

    test.rollout(&["pause", "deploy/web"]).ok();
    test.rollout(&["approve", "deploy/web"]).ok();
    assert_eq!(test.rollout(&["status", "deploy/web", "-o", "json"]).json()["status"]["phase"], "Paused");
    test.wait_fields("deployment", "web", IMAGE, "app:2 app:1 app:1");
    test.rollout(&["resume", "deploy/web"]).ok();
    test.wait_phase("web", 2, "Complete");
    eventually_eq("the revision and the one that undo restores", 2, || {
        Ok(test.stored_revisions("controllerrevisions")?.len())
    });

    test.hub.delete("overridepolicy", "tag");
    test.wait_fields("deployment", "web", IMAGE, "app:1 app:2 app:2");
    test.hub.kubectl(&["delete", "stagedrollout/web-deployment"]).fails(1, "has not completed");
    test.hub.kubectl(&["delete", "rolloutpolicy/web"]).ok();
    test.wait_phase("web", 3, "AwaitingApproval");
    test.wait_fields("deployment", "web", IMAGE, "app:1 app:2 app:2");
    test.rollout(&["approve", "deploy/web"]).ok();
    test.wait_fields("deployment", "web", IMAGE, "app:1 app:1 app:1");
    eventually_eq("all revisions to be pruned", 0, || Ok(test.stored_revisions("controllerrevisions")?.len()));
}

#[test]
fn a_failover_from_a_broken_canary_places_the_last_good_revision() {
    let test = shared().namespace("staged-failover");
    let terms = "[{affinityName: first, clusterNames: [member1]}, {affinityName: second, clusterNames: [member2]}]";
    let stages = "stages: [{name: canary, clusters: {clusterNames: [member1]}}, {name: rest}]";
    test.hub.apply(&deployment("web", 2));
    // Old pods that went on serving would be no reason to fail over.
    test.hub.patch("deployment", "web", json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}));
    test.hub.apply(&policy("web", "Deployment/web", &format!("{{placement: {{clusterAffinities: {terms}}}}}")));
    test.hub.wait_for("deployment", "web", |web| web["status"]["availableReplicas"] == 2);
    test.hub.apply(&rollout_policy("web", stages));
    test.wait_phase("web", 1, "Complete");
    let application = json!({"decisionConditions": {"tolerationSeconds": 3}, "purgeMode": "Gracefully"});
    test.hub.patch(
        "propagationpolicy",
        "web",
        json!({"spec": {"propagateDeps": true, "failover": {"application": application}}}),
    );

    test.set_image("web", "app:broken");
    // The canary's copy goes only if the waiting cluster's health counts.
    test.wait_placed("deployment", "web", "member2=2");
    test.wait_fields("deployment", "web", IMAGE, "- example.com/app:1 -");
    let rollout = test.wait_phase("web", 2, "Progressing");
    assert_eq!(rollout["status"]["message"], "revision 2: stage canary waits for member1 to be healthy");
    test.rollout(&["abort", "deployment/web"]).ok();
    test.wait_phase("web", 2, "RolledBack");
    assert_eq!(generation(test.member(2), "web"), 1);
}

#[test]
fn config_maps_and_secrets_are_staged_and_rolled_back_with_their_workload() {
    let test = shared().namespace("staged-deps");
    let using = |name: &str, config: &str| {
        let sources = format!("[{{configMapRef: {{name: {config}}}}}, {{secretRef: {{name: token}}}}]");
        deployment_with(name, 1, &format!("{{containers: [{{name: app, image: 'app:1', envFrom: {sources}}}]}}"))
    };
    let objects = [config_map("conf-a", "{key: a}"), secret("token", "b2xk"), using("web", "conf-a")];
    objects.iter().for_each(|object| _ = test.hub.apply(object));
    test.hub.apply(&deployment_with("plain", 1, "{imagePullSecrets: [{name: token}]}"));
    test.hub.apply(&policy("all", "Deployment", WITH_DEPENDENCIES));
    test.wait_placed("deployment", "web", "member1=1 member2=1");
    test.hub.apply(&rollout_policy("web", GATED));
    test.wait_phase("web", 1, "Complete");
    let is_done = |web: &Value| web["status"]["observedGeneration"] == web["metadata"]["generation"];
    test.hub.wait_for("deployment", "web", is_done);

    test.hub.apply(&secret("token", "bmV3"));
    test.wait_phase("web", 2, "AwaitingApproval");
    test.wait_fields("secret", "token", "/data/key", "bmV3 b2xk -");
    test.hub.wait_for("deployment", "web", |web| !is_done(web));
    assert_eq!(test.stored_revisions("secrets").unwrap().len(), 2);
    assert!(!json!(test.stored_revisions("controllerrevisions").unwrap()).to_string().contains("b2xk"));

    // As kustomize does it: a ConfigMap of a new name, and the old one pruned.
    test.hub.apply(&config_map("conf-b", "{key: b}"));
    test.hub.apply(&using("web", "conf-b"));
    test.wait_phase("web", 3, "AwaitingApproval");
    test.hub.delete("configmap", "conf-a");
    test.wait_fields("configmap", "conf-a", "/data/key", "- a -");
    test.hub.apply(&policy("all", "Deployment", &WITH_DEPENDENCIES.replace("member2", "member2, member3")));
    test.wait_placed("deployment", "web", "member1=1 member2=1 member3=1");
    test.wait_fields("configmap", "conf-a", "/data/key", "- a a");

    test.rollout(&["abort", "deploy/web"]).ok();
    test.wait_phase("web", 3, "RolledBack");
    test.wait_fields("configmap", "conf-a", "/data/key", "a a a");
    test.wait_fields("secret", "token", "/data/key", "b2xk b2xk b2xk");

    test.rollout(&["resume", "deploy/web"]).ok();
    test.rollout(&["approve", "deploy/web"]).ok();
    test.wait_phase("web", 3, "Complete");
    test.wait_fields("configmap", "conf-a", "/data/key", "- - -");
    test.wait_fields("secret", "token", "/data/key", "bmV3 bmV3 bmV3");
}

#[test]
fn a_first_delivery_and_a_prune_are_staged_on_request() {
    let test = shared().namespace("staged-prune");
    let web = deployment_with("web", 1, "{volumes: [{name: conf, configMap: {name: conf}}]}");
    test.hub.apply(&rollout_policy("web", &format!("{GATED}, stageFirstDelivery: true, stageDeletion: true")));
    test.hub.apply(&config_map("conf", "{key: a}"));
    test.hub.apply(&web);
    test.hub.apply(&policy("web", "Deployment/web", WITH_DEPENDENCIES));
    test.wait_phase("web", 1, "AwaitingApproval");
    test.wait_placed("deployment", "web", "member1=1");
    test.rollout(&["approve", "deploy/web"]).ok();
    test.wait_phase("web", 1, "Complete");

    for (kind, name) in [("rolloutpolicy", "web"), ("pp", "web"), ("deployment", "web"), ("configmap", "conf")] {
        test.hub.delete(kind, name);
    }
    let is_held = |message: &str| message.ends_with("(a deletion): stage rest waits for approval");
    test.hub.wait_for("stagedrollout", "web-deployment", |it| it["status"]["message"].as_str().is_some_and(is_held));
    test.wait_placed("configmap", "conf", "member2");
    test.wait_placed("deployment", "web", "member2=1");
    test.rollout(&["approve", "deploy/web"]).ok();
    test.wait_placed("deployment", "web", "");
    test.wait_placed("configmap", "conf", "");
    test.hub.wait_gone("stagedrollout", "web-deployment");
}

#[test]
fn an_editor_of_everything_in_a_namespace_cannot_open_a_gate() {
    check_gate(shared());
}

pub fn check_gate(fleet: &Fleet) {
    let test = fleet.namespace("gate");
    let grant = |name: &str, role: Value| {
        let binding = yaml("{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding}");
        let mut binding = binding.as_object().unwrap().clone();
        binding.extend([
            ("metadata".into(), json!({"name": name})),
            ("roleRef".into(), role),
            ("subjects".into(), json!([{"kind": "User", "name": name}])),
        ]);
        test.hub.apply(&json!(binding).to_string());
    };
    test.hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: editor}, rules: \
         [{apiGroups: ['*'], resources: ['*'], verbs: [get, list, create, update, patch, delete]}]}",
    );
    grant("editor", json!({"kind": "Role", "name": "editor"}));
    grant("developer", json!({"kind": "ClusterRole", "name": "karmada-edit"}));
    grant("viewer", json!({"kind": "ClusterRole", "name": "karmada-view"}));
    grant("approver", json!({"kind": "ClusterRole", "name": "navarch-rollout-approver"}));
    let refusal = test.hub.try_apply(&rollout_policy("web", "stages: [{name: a}, {name: b}]")).unwrap_err();
    assert!(format!("{refusal:#}").contains("stage a takes all"), "{refusal:#}");
    test.hub.apply(&rollout_policy("web", GATED));
    test.hub.apply(&deployment("web", 0));
    test.hub.apply(&policy("web", "Deployment/web", &only("member1, member2")));
    test.wait_phase("web", 1, "Complete");
    test.set_image("web", "app:2");
    test.wait_phase("web", 2, "AwaitingApproval");

    let (rollout, approval) =
        ("stagedrollout/web-deployment", r#"{"spec":{"approvals":[{"revision":2,"stage":"rest"}]}}"#);
    let kubectl = |user: &str, args: &[&str]| test.hub.kubectl(&[args, &["--as", user]].concat());
    let patch = |user: &str, object: &str, patch: &str| kubectl(user, &["patch", object, "--type=merge", "-p", patch]);
    eventually("the editor to pause", || patch("editor", rollout, r#"{"spec":{"paused":true}}"#).result());
    patch("editor", rollout, approval).fails(1, "approving takes the verb approve");
    patch("editor", "rolloutpolicy/web", r#"{"spec":{"stages":[{"name":"all"}]}}"#).fails(1, "the verb approve");
    kubectl("editor", &["delete", "rolloutpolicy/web"]).fails(1, "the verb approve");
    kubectl("editor", &["delete", rollout]).fails(1, "navarch keeps this object");
    kubectl(
        "editor",
        &["patch", rollout, "--subresource=status", "--type=merge", "-p", r#"{"status":{"stableRevision":2}}"#],
    )
    .fails(1, "navarch keeps this object");
    kubectl("viewer", &["get", rollout, "rolloutpolicy/web"]).ok();
    patch("viewer", rollout, r#"{"spec":{"paused":false}}"#).fails(1, "cannot patch");
    patch("developer", rollout, approval).fails(1, "approving takes the verb approve");
    patch("approver", rollout, approval).ok();
    patch("developer", rollout, r#"{"spec":{"paused":false}}"#).ok();
    test.wait_phase("web", 2, "Complete");

    test.hub.delete("namespace", &test.name);
    test.hub.wait_gone("rolloutpolicy", "web");
    test.hub.wait_gone("stagedrollout", "web-deployment");
}
