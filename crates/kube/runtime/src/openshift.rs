//! OpenShift gives each namespace its own range of user ids, and refuses a pod that asks for another.

use serde_json::Value;

use crate::{Client, Error, Key, Resource};

/// On OpenShift, leaves the choice of a Deployment's or StatefulSet's user and groups to the cluster.
pub async fn fit(client: &Client, resource: &Resource, workload: &mut Value) -> Result<(), Error> {
    match client.fetch("/apis/security.openshift.io", "application/json").await {
        Err(error) if error.is_not_found() => return Ok(()),
        found => found?,
    };
    let live = client.get::<Value>(resource, &Key::of(workload)).await?.unwrap_or_default();
    drop_user(workload, &live);
    Ok(())
}

const SECURITY: &str = "/spec/template/spec/securityContext";

fn drop_user(workload: &mut Value, live: &Value) {
    // Someone has allowed these pods their user, and a change would restart them.
    let names_user = live.pointer(SECURITY).is_some_and(|security| security["runAsUser"].is_number());
    if names_user && live["status"]["replicas"].as_u64() > Some(0) {
        return;
    }
    // A pod that needs root, for a host path, would not work as anyone else.
    if let Some(Value::Object(security)) = workload.pointer_mut(SECURITY)
        && security.get("runAsNonRoot") == Some(&Value::Bool(true))
    {
        security.retain(|field, _| !["runAsUser", "runAsGroup", "fsGroup"].contains(&field.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn workload(security: &Value, pods: u32) -> Value {
        json!({"spec": {"template": {"spec": {"securityContext": security}}}, "status": {"replicas": pods}})
    }

    #[track_caller]
    fn check(security: &Value, live: Value, expected: &Value) {
        let mut wanted = workload(security, 0);
        drop_user(&mut wanted, &live);
        assert_eq!(wanted.pointer(SECURITY), Some(expected));
    }

    #[test]
    fn the_user_goes_unless_it_is_root_or_pods_run_as_it() {
        let fixed = json!({"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "fsGroup": 65532});
        let (open, root) = (json!({"runAsNonRoot": true}), json!({"runAsUser": 0}));
        check(&fixed, Value::Null, &open);
        check(&fixed, workload(&fixed, 0), &open);
        check(&fixed, workload(&open, 2), &open);
        check(&fixed, workload(&fixed, 2), &fixed);
        check(&root, Value::Null, &root);
    }
}
