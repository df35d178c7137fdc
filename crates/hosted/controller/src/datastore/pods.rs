//! Making sure that none of a tenant's API servers runs.

use std::time::Duration;

use http::Request;
use jiff::Timestamp;
use navarch_api::Time;
use navarch_runtime::{Client, Error, Key, Resource, Scope};
use serde_json::Value;

use crate::names::label;

/// How long after its deadline a pod is taken to be on a machine that is gone.
const OVERDUE: Duration = Duration::from_secs(30);

/// Whether the tenant's Deployment wants no pods and has none. Those that remain are hurried: an API server waits out
/// its whole grace period for open watches, and one that cannot write has nothing to finish.
pub(super) async fn stop(client: &Client, tenant: &Key) -> Result<bool, Error> {
    let deployment = client.get::<Value>(&Resource::DEPLOYMENTS, tenant).await?;
    if deployment.is_some_and(|deployment| deployment["spec"]["replicas"] != 0) {
        return Ok(false);
    }
    let selector = format!("{}={},{}=deployment", label::NAME, tenant.name, label::COMPONENT);
    let pods: Vec<Value> = client.list(&Resource::PODS, &Scope::namespace(&tenant.namespace).labels(selector)).await?;
    let running: Vec<_> = pods.iter().filter(|pod| may_run(pod)).collect();
    // The others are for their ReplicaSet to delete, which would replace them until it has heard of the change.
    for pod in running.iter().filter(|pod| pod["metadata"]["deletionGracePeriodSeconds"].as_i64() > Some(1)) {
        let path = format!("{}?gracePeriodSeconds=1", Resource::PODS.path(&Key::of(pod)));
        let request = Request::delete(path).body(Vec::new()).map_err(|error| Error::Malformed(error.to_string()))?;
        match client.call(request).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    Ok(running.is_empty())
}

fn may_run(pod: &Value) -> bool {
    let deadline = serde_json::from_value::<Time>(pod["metadata"]["deletionTimestamp"].clone()).ok();
    let is_overdue = deadline.is_some_and(|deadline| deadline.0 < Timestamp::now() - OVERDUE);
    !is_overdue && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}
