//! Keeps each Cluster's taints and remedy actions in line with the ClusterTaintPolicies and Remedies.

use std::sync::Arc;

use anyhow::Context;
use navarch_planner::reaction;
use navarch_runtime::{Key, Next, Patch};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::hub::Hub;
use crate::now;
use crate::resources::CLUSTERS;

/// Makes one write at most. That write brings the Cluster back here.
pub async fn reconcile(hub: Arc<Hub>, name: String) -> anyhow::Result<Next> {
    let Some(cluster) = hub.open_cluster(&name) else { return Ok(Next::Done) };
    let taints = reaction::taints(&cluster, hub.taint_policies.values().iter().map(Arc::as_ref), now());
    let actions = reaction::remedy_actions(&cluster, hub.remedies.values().iter().map(Arc::as_ref));
    let or_null = |list: Value| if list == json!([]) { Value::Null } else { list };
    let (key, metadata) = (Key::cluster(&name), json!({"resourceVersion": cluster.metadata.resource_version}));
    let (path, patch) = if taints != cluster.spec.taints {
        tracing::info!(
            cluster = name,
            taints = Vec::from_iter(taints.iter().map(ToString::to_string)).join(","),
            "a ClusterTaintPolicy changes the taints"
        );
        (CLUSTERS.path(&key), json!({"metadata": metadata, "spec": {"taints": or_null(json!(taints))}}))
    } else if actions != cluster.status.remedy_actions {
        (
            CLUSTERS.status_path(&key),
            json!({"metadata": metadata, "status": {"remedyActions": or_null(json!(actions))}}),
        )
    } else {
        return Ok(Next::Done);
    };
    let stored = hub.client.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await;
    hub.clusters.put(&stored.context("cannot write the Cluster's taints or remedy actions")?)?;
    Ok(Next::Done)
}
