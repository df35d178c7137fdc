//! Which requests an API server sends to the mesh for admission.

use navarch_runtime::Resource;
use serde_json::{Value, json};

use super::{COLLECTORS, DEFAULT, INJECT, MOVE_KEYS, OWN, VALIDATE, inject};
use crate::kinds::{self, AUTHORIZATION_POLICIES, GROUP, Kind, Side, VERSION};

/// The name of both configurations.
pub const CONFIGURATION: &str = "navarch-mesh";

/// The mutating and the validating configuration. `client_config` says how a path is called.
///
/// The `fleet`'s users and Kubernetes' collectors pass unasked, so neither delivery nor cleaning waits for navarch.
pub fn configurations(side: Side, client_config: impl Fn(&str) -> Value, fleet: &[String]) -> [(Resource, Value); 2] {
    let exempt = Value::from_iter(fleet.iter().map(String::as_str).chain(COLLECTORS));
    let hook = |name: &str, path: &str, operations: &[&str], kinds: &[Kind]| {
        let resources = Value::from_iter(kinds.iter().map(|kind| kind.plural()));
        json!({
            "name": format!("{name}.mesh.navarch.io"),
            "clientConfig": client_config(path),
            "rules": [{"operations": operations, "apiGroups": [GROUP], "apiVersions": [VERSION], "resources": resources}],
            "namespaceSelector": {"matchExpressions": [
                {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]},
            ]},
            "matchConditions": [{"name": "not-exempt", "expression": format!("!(request.userInfo.username in {exempt})")}],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 10,
        })
    };
    let delivered = kinds::delivered();
    let validated = [&delivered[..], &[Kind::Dataplane, Kind::Zone]].concat();
    let rules = |resource: &Resource, operations: &[&str]| {
        let Resource { group, version, plural, .. } = resource;
        json!([{"operations": operations, "apiGroups": [group], "apiVersions": [version], "resources": [plural]}])
    };
    let changed = |mut hook: Value, changes: Value| {
        json_patch::merge(&mut hook, &changes);
        hook
    };
    let of_side = match side {
        Side::Global => changed(
            hook("keys", MOVE_KEYS, &["CREATE", "UPDATE"], &[Kind::Mesh]),
            json!({"sideEffects": "NoneOnDryRun"}),
        ),
        Side::Zone => {
            let conditions = json!([{"name": "in-the-mesh", "expression": inject::condition()}]);
            let changes = json!({"rules": rules(&Resource::PODS, &["CREATE"]), "matchConditions": conditions});
            changed(hook("pods", INJECT, &[], &[]), changes)
        }
    };
    // Defaulting comes first, so that a rule written in the wrong place is told so before anything else.
    let mutating = [
        hook("defaults", DEFAULT, &["CREATE", "UPDATE"], &delivered),
        hook("owner", OWN, &["CREATE"], &Kind::POLICIES),
        of_side,
    ];
    let all = ["CREATE", "UPDATE", "DELETE"];
    let validating = [
        hook("validation", VALIDATE, &all, &validated),
        changed(hook("authorization", VALIDATE, &[], &[]), json!({"rules": rules(&AUTHORIZATION_POLICIES, &all)})),
    ];
    [(Resource::MUTATING_WEBHOOKS, json!(mutating)), (Resource::VALIDATING_WEBHOOKS, json!(validating))].map(
        |(resource, webhooks)| {
            let (api_version, kind) = (resource.api_version(), resource.kind.clone());
            let metadata = json!({"name": CONFIGURATION});
            (resource, json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "webhooks": webhooks}))
        },
    )
}
