//! Gives each etcd its first [`Gate`]. From then on [`replace`](super::replace) changes it, and it stays with the data.

use navarch_controlplane::objects::config_map;
use navarch_controlplane::pods::Gate;
use navarch_runtime::{Client, Resource};
use serde_json::Value;

use super::Etcds;
use crate::pods::{Hub, Storage, host, preflight};

pub async fn ensure(host: &Client, hub: &Hub) -> anyhow::Result<()> {
    for (cluster, name) in Etcds::of(hub).gated() {
        let key = hub.names.key(&cluster.name);
        let set = host::get(host, &Resource::STATEFUL_SETS, &key).await?;
        let may_have_data = match hub.storage {
            _ if set.is_some() => true,
            Storage::Claim(_) => preflight::has_volumes(host, &key).await?,
            Storage::HostPath(_) => true,
            Storage::EmptyDir(_) => false,
        };
        if may_have_data && host::get(host, &Resource::CONFIG_MAPS, &hub.names.key(&name)).await?.is_some() {
            continue;
        }
        // A gate is written before the pods that need it, so such pods show that it was deleted.
        let is_founded = |set: &Value| Gate::guards(set) || set["status"]["readyReplicas"].as_u64() > Some(0);
        let gate =
            if set.as_ref().is_some_and(is_founded) { Gate::Closed } else { Gate::Bootstrap(cluster.founders()) };
        host::ensure(host, &object(hub, &name, &gate)).await?;
    }
    Ok(())
}

/// Lets the hub's etcd be founded anew if the gate has stopped every member, so that there is no data to lose.
pub async fn reopen(host: &Client, hub: &Hub) -> anyhow::Result<()> {
    let etcds = Etcds::of(hub);
    let Some((cluster, name)) = etcds.gated().into_iter().find(|(it, _)| it.name == hub.names.etcd()) else {
        return Ok(());
    };
    let pods = Vec::from_iter(cluster.seats().into_iter().map(|seat| hub.names.key(seat.name)));
    for pod in &pods {
        let pod = host::get(host, &Resource::PODS, pod).await?.unwrap_or_default();
        if !Gate::has_stopped(&pod["status"]["containerStatuses"][0]) {
            return Ok(());
        }
    }
    host::ensure(host, &object(hub, &name, &Gate::Bootstrap(cluster.founders()))).await?;
    // The kubelet would wait for minutes before the next try.
    for pod in &pods {
        host::delete(host, &Resource::PODS, pod).await?;
    }
    Ok(())
}

/// The gates of a new hub.
pub fn manifests(hub: &Hub) -> Vec<Value> {
    let etcds = Etcds::of(hub);
    etcds.gated().iter().map(|(cluster, name)| object(hub, name, &Gate::Bootstrap(cluster.founders()))).collect()
}

fn object(hub: &Hub, name: &str, gate: &Gate) -> Value {
    hub.site().object(name, config_map(gate.data()))
}
