//! Warning Events on AuthorizationPolicies that do not do in this zone what they say.

use std::convert::Infallible;
use std::sync::Arc;

use navarch_runtime::{Client, Controller, Health, Key, Next, drive};
use navarch_xds::{Mtls, authorization};
use serde_json::Value;

use super::events::{About, Events, REPEAT_AFTER};
use super::state::Zone;
use crate::certificates::Mesh;

pub async fn run(zone: &Arc<Zone>, client: Client, health: &Health) -> Infallible {
    let (queue, events) = (zone.policy_queue.open(), Arc::new(Events::new(client)));
    zone.policies.values().iter().for_each(|policy| queue.add(policy.key.clone()));
    drive(Controller::named("mesh-policy"), health, &queue, 1, |key| check(zone.clone(), events.clone(), key)).await
}

async fn check(zone: Arc<Zone>, events: Arc<Events>, key: Key) -> anyhow::Result<Next> {
    let Some(policy) = zone.policies.get(&key) else { return Ok(Next::Done) };
    let mesh = zone.namespace_of(&key).and_then(|it| zone.meshes.get(&Key::cluster(it.mesh_for(""))));
    let Some((reason, message)) = warning(&policy.spec(), mesh.as_deref()) else { return Ok(Next::Done) };
    events.warn(About { resource: zone.policies.resource(), key: &key, uid: &policy.uid }, reason, &message).await;
    Ok(Next::After(REPEAT_AFTER))
}

/// The Event's reason and message. `mesh` is the namespace's own.
fn warning(spec: &Value, mesh: Option<&Mesh>) -> Option<(&'static str, String)> {
    let fault = authorization::check(spec).map_or_else(Some, |it| it.faults.first().map(ToString::to_string));
    if let Some(fault) = fault {
        let message =
            format!("Every call to this namespace is denied until the policy, or its override, is fixed: {fault}");
        return Some(("InvalidPolicy", message));
    }
    // Under PERMISSIVE, its servers may well have opted in.
    let mesh = mesh.filter(|mesh| mesh.mtls() == Mtls::Off && authorization::tests_identity(spec))?;
    Some(("MutualTLSOff", identity_warning(mesh)?))
}

/// What the author of a policy that tests the caller's identity must know of this Mesh.
pub fn identity_warning(mesh: &Mesh) -> Option<String> {
    let (state, fix) = match mesh.mtls() {
        Mtls::Off => ("has no mutual TLS", "set its spec.mtls"),
        Mtls::Permissive => ("is PERMISSIVE", "annotate the servers' Services with navarch.io/mtls: enabled"),
        Mtls::Strict => return None,
    };
    Some(format!(
        "Mesh {} {state}, and a call in plain text matches no principal or namespace, so a DENY of one does not stop \
         it; {fix}",
        mesh.name
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_that_is_unsound_or_lacks_mutual_tls_is_reported() {
        let mtls = json!({"enabledBackend": "a", "backends": [{"name": "a", "type": "builtin"}]});
        let [off, on] = [json!({}), json!({"spec": {"mtls": mtls}})].map(Mesh::from);
        let reason = |rule: Value, mesh: &Mesh| {
            warning(&json!({"action": "DENY", "rules": [rule]}), Some(mesh)).map(|(reason, _)| reason)
        };
        let of_caller = json!({"when": [{"key": "source.namespace", "values": ["a"]}]});
        assert_eq!(reason(of_caller.clone(), &off), Some("MutualTLSOff"));
        assert_eq!(reason(of_caller, &on), None);
        assert_eq!(reason(json!({"to": [{"operation": {"methods": ["Get"]}}]}), &off), None);
        assert_eq!(reason(json!({"form": []}), &on), Some("InvalidPolicy"));
        assert_eq!(reason(json!(3), &on), Some("InvalidPolicy"));
    }
}
