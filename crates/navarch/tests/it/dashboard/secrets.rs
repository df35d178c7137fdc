//! No value of a Secret is in any answer, even to an administrator.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::*;
use crate::harness::{any_policy, deployment_with, policy, shared};

/// Has a member refuse the namespace's Secrets, with words that quote them.
const BLABBERING: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NAMESPACE}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [secrets]}]
  validations: [{expression: 'false', messageExpression: \"'too weak: ' + string(object.data.password)\"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NAMESPACE}
spec: {policyName: $NAMESPACE, validationActions: [Deny]}";

#[test]
fn a_value_shows_in_no_diff_annotation_message_or_event() {
    let test = shared().namespace("dash-secret");
    let values = ["stored-hunter2", "override-hunter3", "annotation-hunter4"];
    let [stored, overriding, _] = values.map(|value| STANDARD.encode(value));
    let secret = |annotations: Value| {
        let metadata = json!({"name": "login", "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"password": stored}}).to_string()
    };
    test.member(3).apply(BLABBERING);
    eventually("member3 to refuse Secrets", || {
        let outcome = test.member(3).try_apply(&secret(json!({"try": fastrand::u32(..).to_string()})));
        ensure!(outcome.is_err_and(|error| error.to_string().contains("too weak")));
        test.member(3).try_delete("secret", "login")
    });
    let overriders = json!({
        "plaintext": [{"path": "/data/password", "operator": "replace", "value": overriding}],
        "annotationsOverrider": [{"operator": "add", "value": {"hint": values[2]}}],
    });
    let rules = json!({"overrideRules": [{"targetCluster": {"clusterNames": ["member1"]}, "overriders": overriders}]});
    test.hub.apply(&any_policy("OverridePolicy", "login", "Secret/login", &rules.to_string()));
    let last_applied = "kubectl.kubernetes.io/last-applied-configuration";
    test.hub.apply(&secret(json!({last_applied: secret(json!({})), "note": values[0]})));
    test.hub.apply(&deployment_with("web", 1, "{volumes: [{name: login, secret: {secretName: login}}]}"));
    test.hub.apply(&policy("web", "Deployment/web", "{propagateDeps: true, placement: {}}"));
    assert!(test.hub.wait_event("login", "SyncFailed").contains("too weak"));

    let dashboard = Dashboard::start(test.fleet, &["-n", &test.name]);
    let own = format!("workload?kind=Secret&namespace={}&name=login", test.name);
    let page = dashboard.wait_view(&own, |page| page["row"]["cells"]["member3"]["state"] == "Failed");
    let fields = json!([
        {"path": "data.password", "before": "***", "after": "***"},
        {"path": "metadata.annotations.hint", "before": null, "after": "***"},
    ]);
    assert_eq!((&page["overrides"][0]["fields"], &page["events"][0]["reason"]), (&fields, &json!("SyncFailed")));
    assert_eq!(page["template"]["annotations"], json!({"note": "***"}));
    assert_eq!(page["placed"]["member1"]["why"], format!("Deployment {}/web needs it", test.name));
    let parent = format!("workload?group=apps&kind=Deployment&namespace={}&name=web", test.name);
    assert_eq!(dashboard.view(&parent).unwrap()["dependencies"][0]["row"]["state"], "Failed");
    for path in [&own, &parent, "fleet", "workloads", "what-if?cluster=member3", "services", "pulse"] {
        let text = dashboard.view(path).unwrap().to_string();
        for needle in values.into_iter().chain([&*stored, &*overriding, "too weak"]) {
            assert!(!text.contains(needle), "{path} has {needle}: {text}");
        }
    }
    for kind in ["validatingadmissionpolicybinding", "validatingadmissionpolicy"] {
        test.member(3).delete(kind, &test.name);
    }
}
