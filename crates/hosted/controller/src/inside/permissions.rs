//! Write permissions, enforced by the tenant's API server alone, which may have no route to navarch.
//!
//! An admission policy refuses each blocked write with a clear message. Behind it stands a webhook with Kamaji's names
//! that can never be called, and so refuses the same writes where there are no policies, or none yet in force.

use navarch_runtime::Resource;
use serde_json::{Value, json};

use super::part::{Item, Part};
use super::{Cluster, SYSTEM};
use crate::access::USER;
use crate::api::WritePermissions;

const GROUP: &str = "admissionregistration.k8s.io";
const POLICIES: Resource = Resource::cluster(GROUP, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub const POLICY_BINDINGS: Resource =
    Resource::cluster(GROUP, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");

const NAME: &str = "kamaji-write-permissions";
const NODE_LEASES: &str = "kube-node-lease";
const MESSAGE: &str = "this cluster's TenantControlPlane blocks such writes in spec.writePermissions";

/// The first Kubernetes 1.x with ValidatingAdmissionPolicies.
const HAS_POLICIES: u32 = 30;

pub fn part(cluster: &Cluster<'_>) -> Part {
    let WritePermissions { block_creation, block_update, block_deletion } = cluster.tenant.spec.write_permissions;
    let verbs = [(block_creation, "CREATE"), (block_update, "UPDATE"), (block_deletion, "DELETE")];
    let blocked: Vec<_> = verbs.into_iter().filter_map(|(is_blocked, verb)| is_blocked.then_some(verb)).collect();
    let elsewhere = namespaces("NotIn", &[SYSTEM, NODE_LEASES]);
    let webhook = |name: &str, verbs: &[&str], namespaces: &Value| {
        json!({
            "name": format!("{name}.write-permissions.kamaji.clastix.io"),
            // The API server itself, whose certificate no public authority signed.
            "clientConfig": {"url": format!("https://127.0.0.1:{}/write-permission", cluster.site.port)},
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "timeoutSeconds": 1,
            "admissionReviewVersions": ["v1"],
            "rules": rules(verbs),
            "namespaceSelector": namespaces,
            "matchConditions": exemptions(),
        })
    };
    let mut leases = webhook("leases", &["CREATE", "DELETE"], &namespaces("In", &[NODE_LEASES]));
    // An object without a namespace passes every namespace selector.
    leases["rules"][0]["scope"] = "Namespaced".into();
    let webhooks = json!({"webhooks": [leases, webhook("catchall", &blocked, &elsewhere)]});
    let mut items = vec![Item::new(Resource::VALIDATING_WEBHOOKS, NAME, webhooks)];
    if cluster.minor >= HAS_POLICIES {
        let policy = json!({
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": rules(&blocked), "namespaceSelector": elsewhere},
            "matchConditions": exemptions(),
            "validations": [{"expression": "false", "message": MESSAGE, "reason": "Forbidden"}],
        });
        items.push(Item::new(
            POLICY_BINDINGS,
            NAME,
            json!({"spec": {"policyName": NAME, "validationActions": ["Deny"]}}),
        ));
        items.push(Item::new(POLICIES, NAME, json!({"spec": policy})));
    }
    Part { is_on: !blocked.is_empty(), root: None, items }
}

fn rules(verbs: &[&str]) -> Value {
    json!([{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": verbs}])
}

fn namespaces(operator: &str, names: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}]})
}

/// Reviews of tokens and access are created like objects, but store nothing, and kubelets depend on them.
fn exemptions() -> Value {
    json!([
        {"name": "not-navarch", "expression": format!("request.userInfo.username != '{USER}'")},
        {"name": "not-a-review", "expression": "!(request.resource.group in ['authentication.k8s.io', 'authorization.k8s.io'])"},
    ])
}
