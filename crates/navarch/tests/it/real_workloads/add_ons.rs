//! Add-ons bring webhooks, APIs and kinds with several versions.

use serde_json::{Value, json};

use crate::harness::*;

const ADD_ON: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: add-on}
webhooks:
  - name: check.example.com
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: {service: {namespace: default, name: absent}}
    rules: [{apiGroups: [networking.k8s.io], resources: [ingresses], apiVersions: [v1], operations: [CREATE]}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.example.com}
spec:
  {group: metrics.example.com, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
   insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: peers.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Peer, plural: peers}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: absent}}}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}";

const KINDS: [(&str, &str, &str); 3] = [
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "add-on"),
    ("apiregistration.k8s.io/v1", "APIService", "v1beta1.metrics.example.com"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "peers.example.com"),
];

#[test]
fn what_configures_an_api_server_reaches_the_members_and_leaves_the_hub_working() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members=2", "--no-nodes"]).ok();
    let (hub, doomed) = (fleet.hub(), fleet.namespace("doomed"));
    let apply = |api: &Api, flags: &[&str]| run(api.kubectl_command().args(["apply", "-f-"]).args(flags), ADD_ON).ok();
    let ingress =
        || hub.kubectl(&["create", "ingress", "web", "--rule=web.example.com/=web:80", "--dry-run=server"]).result();
    apply(&hub, &["--server-side"]);
    apply(&fleet.member(2), &["--server-side"]);
    eventually("doctor to find all three", || {
        let found = fleet.navarch(&["doctor"]).stdout;
        anyhow::ensure!(KINDS.iter().all(|(_, kind, name)| found.contains(&format!("{kind} {name}"))), "{found}");
        Ok(())
    });

    for (api_version, kind, name) in KINDS {
        let selector = format!("{api_version}: {kind}/{name}");
        hub.apply(&any_policy("ClusterPropagationPolicy", &kind.to_lowercase(), &selector, &only("member1")));
    }
    for again in [None, Some("--server-side"), Some("--server-side=false")] {
        if let Some(flag) = again {
            apply(&hub, &[flag]);
            run(hub.kubectl_command().args(["diff", flag, "-f-"]), ADD_ON).ok();
        }
        eventually("the hub to take an Ingress", ingress);
        eventually("the hub to convert", || {
            hub.try_apply("{apiVersion: example.com/v2, kind: Peer, metadata: {name: a}}")
        });
        eventually("the hub's discovery", || hub.kubectl(&["api-resources"]).result());
        for (_, kind, name) in KINDS {
            let content =
                |it: &Value| json!([it["spec"], it["webhooks"], it["metadata"]["labels"]["navarch.io/members-only"]]);
            let direct = content(&fleet.member(2).get(kind, name).unwrap());
            fleet.member(1).wait_for(kind, name, |copy| content(copy) == direct);
        }
    }
    fleet.navarch(&["doctor"]).ok();
    // With versions that differ, only the stored one can be read, whichever a policy names.
    let differing = json!([{"op": "add", "path": "/spec/versions/1/schema/openAPIV3Schema/maxProperties", "value": 9}]);
    hub.patch("crd", "peers.example.com", differing);
    eventually("the CRD to be cut off", || {
        hub.kubectl(&["get", "peers.v2.example.com"]).result().err().ok_or(anyhow::anyhow!("it converts"))
    });
    hub.apply(&policy("peers", "example.com/v2: Peer", &only("member1")));
    hub.wait_for("resourcebinding", "a-peer", |it| it["spec"]["resource"]["apiVersion"] == "example.com/v1");
    hub.kubectl(&["delete", "peers.v1.example.com", "a"]).ok();
    hub.delete("namespace", &doomed.name);
    hub.wait_gone("namespace", &doomed.name);
}

#[test]
fn a_new_version_changes_nothing_and_each_member_gets_one_that_it_serves() {
    let test = shared().namespace("versions");
    let (group, kind) = (format!("{}.example.com", test.name), format!("widgets.{}.example.com", test.name));
    let define = |api: &Api, versions: &[&str]| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            |name: &&str| json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema});
        let (names, versions) =
            (json!({"kind": "Widget", "plural": "widgets"}), Value::from_iter(versions.iter().map(version)));
        let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": versions});
        api.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": kind}, "spec": spec}).to_string());
    };
    let widget = |colour: &str| {
        test.hub.apply(&format!(
            "{{apiVersion: {group}/v1, kind: Widget, metadata: {{name: w}}, spec: {{size: 1, colour: {colour}}}}}"
        ))
    };
    let wait = |member: usize, colour: &str| {
        test.member(member).wait_for(&kind, "w", |it| it["spec"] == json!({"size": 9, "colour": colour}))
    };
    define(&test.hub, &["v1"]);
    define(test.member(1), &["v1"]);
    define(test.member(2), &["v2"]);
    let rule = json!({"overriders": {"plaintext": [{"path": "/spec/size", "operator": "replace", "value": 9}]}});
    let selector = format!("{group}/v1: Widget");
    test.hub.apply(&any_policy("OverridePolicy", "bigger", &selector, &json!({"overrideRules": [rule]}).to_string()));
    test.hub.apply(&policy("w", &selector, &only("member1, member2")));
    widget("red");
    let before = wait(1, "red");
    test.hub.wait_binding("w-widget", "FullyApplied", "False", "to which the hub cannot convert it");

    define(&test.hub, &["v1", "v2"]);
    wait(2, "red");
    assert_eq!(test.member(1).get(&kind, "w").unwrap(), before);
    test.hub.apply(&policy("w", &format!("{group}/v2: Widget"), &only("member1, member2")));
    widget("blue");
    assert_eq!(wait(1, "blue")["metadata"]["uid"], before["metadata"]["uid"]);
    wait(2, "blue");
    [&test.hub, test.member(1), test.member(2)].iter().for_each(|api| api.delete("crd", &kind));
}
