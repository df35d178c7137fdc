//! The hub's Clusters, and the way to each.

use anyhow::{Context, bail};
use navarch_api::cluster::Cluster;
use navarch_api::keys::condition::READY;
use navarch_api::{condition, kinds};
use navarch_manifests::suggest;
use navarch_runtime::{Client, Key, Resource, Scope};

use crate::BadArgument;

const CLUSTERS: Resource = {
    let kind = kinds::PUBLIC_CLUSTER;
    Resource::cluster(kind.group, kind.version, kind.kind, kind.plural)
};

/// The member's API, as the hub's caller.
pub fn proxied(hub: &Client, name: &str) -> Client {
    hub.beneath(&format!("{}/proxy", CLUSTERS.path(&Key::cluster(name))))
}

/// The clusters, for a caller who works in a namespace, or in all if that is empty.
///
/// `None` if the caller may not list them, and the hub does not name the namespace's either. The proxy may be open to them all the same.
pub async fn list(hub: &Client, namespace: &str) -> anyhow::Result<Option<Vec<Cluster>>> {
    match hub.list(&CLUSTERS, &Scope::all()).await {
        Err(error) if error.code() == Some(403) => of_team(hub, namespace).await,
        Err(error) if error.is_not_found() => {
            bail!("this cluster is not a hub, since it serves no Cluster; choose the hub with --context")
        }
        listed => listed.map(Some).context("cannot list the hub's clusters"),
    }
}

async fn of_team(hub: &Client, namespace: &str) -> anyhow::Result<Option<Vec<Cluster>>> {
    match navarch_inspect::fleet_view(hub, namespace).await {
        Ok(view) => Ok(Some(view.clusters)),
        Err(navarch_inspect::Error::Hub { source, .. }) if source.is_transient() => {
            Err(source).context("navarch serve does not answer, so the members cannot be reached")
        }
        Err(_) => Ok(None),
    }
}

pub fn find<'a>(all: &'a [Cluster], name: &str) -> Result<&'a Cluster, BadArgument> {
    all.iter().find(|cluster| cluster.name() == name).ok_or_else(|| {
        BadArgument(format!("the hub has no cluster {name:?}{}", suggest(name, all.iter().map(Cluster::name))))
    })
}

/// Why the cluster is not Ready, if it is not.
pub fn why_not_ready(cluster: &Cluster) -> Option<String> {
    match condition::find(&cluster.status.conditions, READY) {
        Some(ready) if ready.is_true() => None,
        Some(ready) => Some(format!("it is not Ready ({})", ready.reason)),
        None => Some("it has not been Ready yet".into()),
    }
}
