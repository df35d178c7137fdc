//! Who may make a tenant a member of the fleet.

use navarch_controlplane::pods::Site;
use serde_json::json;

use crate::datastores::etcd::authority;
use crate::datastores::host::{Host, etcd};
use crate::harness::{block_on, eventually, yaml};

/// Ann may do anything to Kamaji's kinds, and Bob may also join a tenant as `bobs`.
const RIGHTS: &str = "
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: tenants},
 rules: [{apiGroups: [kamaji.clastix.io], resources: ['*'], verbs: ['*']}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: one-name},
 rules: [{apiGroups: [hosted.navarch.io], resources: [clusters], resourceNames: [bobs], verbs: [join]}]}
";

#[test]
fn joining_and_changing_a_members_name_or_labels_take_a_right_of_their_own() {
    let mut host = Host::new("joining");
    let api = host.api.clone();
    api.apply(&etcd(authority()).data_store("unstarted").to_string());
    api.apply(RIGHTS);
    api.apply(&navarch_hosted::joiner_role(&Site::default()).to_string());
    for (user, kind, role) in [
        ("ann", "Role", "tenants"),
        ("bob", "Role", "tenants"),
        ("bob", "Role", "one-name"),
        ("cid", "Role", "tenants"),
        ("cid", "ClusterRole", "navarch-tenant-joiner"),
    ] {
        api.apply(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: {user}-{role}}},
               roleRef: {{kind: {kind}, name: {role}}}, subjects: [{{kind: User, name: {user}}}]}}"
        ));
    }
    host.create("eu", "unstarted", json!({}));

    let tenants = api.resource("tcp").unwrap().collection(&api.namespace);
    let send = |user: &str, request: http::request::Builder, format: &str, body: serde_json::Value| {
        let request = request.header("impersonate-user", user).header("content-type", format);
        block_on(api.client.call(request.body(body.to_string().into_bytes()).unwrap()))
    };
    let patch = |user: &str, metadata: &str| {
        let body = json!({"metadata": yaml(metadata)});
        send(user, http::Request::patch(format!("{tenants}/eu")), "application/merge-patch+json", body)
    };
    let is_refusal = |error: &navarch_runtime::Error| {
        error.code() == Some(403) && error.to_string().contains("ClusterRole navarch-tenant-joiner")
    };
    eventually("the rights to arrive", || Ok(patch("cid", "annotations: {a: b}")?));

    let mut joined = api.get("tcp", "eu").unwrap();
    joined["metadata"] = yaml("{generateName: us-, labels: {navarch.io/join: 'true'}}");
    assert!(is_refusal(&send("ann", http::Request::post(&tenants), "application/json", joined).unwrap_err()));
    for (user, metadata, is_allowed) in [
        ("ann", "labels: {navarch.io/join: 'true'}", false),
        ("ann", "labels: {env: dev}", true),
        ("bob", "labels: {navarch.io/join: 'true'}", false),
        ("cid", "labels: {navarch.io/join: 'true'}", true),
        ("ann", "labels: {env: prod}", false),
        ("ann", "labels: {env: null}", false),
        ("ann", "annotations: {navarch.io/cluster-name: bobs}", false),
        ("ann", "annotations: {note: edited}", true),
        ("bob", "annotations: {navarch.io/cluster-name: bobs}", true),
        ("bob", "annotations: {navarch.io/cluster-name: null}", false),
        ("ann", "labels: {navarch.io/join: null}", true),
    ] {
        let outcome = patch(user, metadata).map(drop);
        assert!(
            if is_allowed { outcome.is_ok() } else { outcome.as_ref().is_err_and(is_refusal) },
            "{user} {metadata}: {outcome:?}"
        );
    }

    // The webhook does not see this subresource, so it must not be a way to the labels.
    let labelled = json!({"metadata": {"labels": {"navarch.io/join": "true"}}});
    send("ann", http::Request::patch(format!("{tenants}/eu/status")), "application/merge-patch+json", labelled)
        .unwrap();
    assert_eq!(api.get("tcp", "eu").unwrap()["metadata"]["labels"], json!({"env": "dev"}));

    host.kill();
    assert!(patch("ann", "labels: {navarch.io/join: 'true'}").is_err());
    api.patch("tcp", "eu", yaml("metadata: {labels: {navarch.io/join: 'true'}, finalizers: null}"));
    api.delete("tcp", "eu");
}
