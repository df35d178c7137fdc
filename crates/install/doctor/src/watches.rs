//! Whether changes in the hub and in each member reach the controllers.

use navarch_api::cluster::Cluster;
use navarch_api::condition;
use navarch_api::keys::condition::WATCHED;
use navarch_api::keys::{LEADER_LEASE, namespace};
use navarch_runtime::{Client, Error, Key, Resource, STALE_CACHE, Scope, stalled_watch};
use serde_json::Value;

use crate::{Check, Finding};

const FIX: &str = "after a restore of etcd, restart each of the cluster's API servers, and then its controller manager \
                   and scheduler; otherwise check the API server's log";

/// Asks the leader, and then the API server, since a process that cannot list does not come to lead.
pub async fn of_hub(hub: &Client) -> Finding {
    let stalled = async {
        let lease = hub.get::<Value>(&Resource::LEASES, &Key::new(namespace::SYSTEM, LEADER_LEASE)).await?;
        if let Some(why) = lease.as_ref().and_then(stalled_watch) {
            return Ok(Some(why.to_owned()));
        }
        let is_stale = hub.has_stale_cache(&Resource::LEASES, &Scope::namespace(namespace::SYSTEM)).await?;
        Ok::<_, Error>(is_stale.then(|| STALE_CACHE.to_owned()))
    };
    match stalled.await {
        Ok(None) => Check::Watches.ok("none is stalled"),
        Ok(Some(why)) => Check::Watches.failed(why, FIX),
        Err(error) => Check::Watches.refused(&error, "check the API server's log"),
    }
}

/// Only a stalled watch is a finding. Of a cluster that is not Ready, nothing current is known.
pub fn of_member(cluster: &Cluster) -> Option<Finding> {
    let stalled = condition::find(&cluster.status.conditions, WATCHED)?;
    cluster.is_ready().then(|| Check::Watches.failed(&stalled.message, FIX))
}
