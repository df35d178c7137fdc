//! Which requests an API server sends to the mesh for admission.

use navarch_runtime::Resource;
use serde_json::{Value, json};

use super::{COLLECTORS, DEFAULT, OWN, VALIDATE};
use crate::kinds::{self, GROUP, Kind, VERSION};

/// The name of both configurations.
pub const CONFIGURATION: &str = "navarch-mesh";

/// The mutating and the validating configuration. `client_config` says how a path is called.
///
/// The `fleet`'s users and Kubernetes' collectors pass unasked, so neither delivery nor cleaning waits for navarch.
pub fn configurations(client_config: impl Fn(&str) -> Value, fleet: &[String]) -> [(Resource, Value); 2] {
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
    // Defaulting comes first, so that a rule written in the wrong place is told so before anything else.
    let mutating = [
        hook("defaults", DEFAULT, &["CREATE", "UPDATE"], &delivered),
        hook("owner", OWN, &["CREATE"], &Kind::POLICIES),
    ];
    let validating = [hook("validation", VALIDATE, &["CREATE", "UPDATE", "DELETE"], &validated)];
    [(Resource::MUTATING_WEBHOOKS, json!(mutating)), (Resource::VALIDATING_WEBHOOKS, json!(validating))].map(
        |(resource, webhooks)| {
            let (api_version, kind) = (resource.api_version(), resource.kind.clone());
            let metadata = json!({"name": CONFIGURATION});
            (resource, json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "webhooks": webhooks}))
        },
    )
}
