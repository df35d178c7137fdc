//! The Clusters, which Karmada's own server keeps in etcd just where navarch's CRD finds them.

use std::time::Duration;

use anyhow::{Context, bail};
use navarch_api::keys::label;
use navarch_api::{kinds, names};
use navarch_membership::objects::resource;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Discovery, Error, Key, Patch, Resource, Scope};
use serde_json::{Value, json};

use crate::hub::items;

/// A server that hangs must not hold up a takeover that does not need it.
const TIMEOUT: Duration = Duration::from_secs(10);
const TURNING_LIMIT: Duration = Duration::from_secs(5);
const SERVING_LIMIT: Duration = Duration::from_secs(60);

/// Through the CRD if that is served, and else through Karmada's server.
pub async fn read(hub: &Client) -> Result<Vec<Value>, Error> {
    let mut clusters: Vec<Value> = match hub.list(&resource(&kinds::CLUSTER), &Scope::all()).await {
        Err(error) if error.is_not_found() => {
            hub.with_timeout(TIMEOUT).list(&resource(&kinds::PUBLIC_CLUSTER), &Scope::all()).await?
        }
        listed => listed?,
    };
    clusters.iter_mut().filter_map(Value::as_object_mut).for_each(|it| resource(&kinds::PUBLIC_CLUSTER).set_type(it));
    Ok(clusters)
}

/// Waits until the CRD is served, and makes sure that it shows the whole fleet. The controllers would take a Cluster
/// that it lacked for one that has left, and move its workloads.
pub async fn open(hub: &Client, known: &[Value]) -> anyhow::Result<Vec<Value>> {
    let served = || async {
        let kind = kinds::CLUSTER;
        let is_listed = Discovery::read(hub).await?.find(kind.group, kind.version, kind.kind).is_some();
        Ok(if is_listed { Progress::Done(()) } else { Progress::Waiting("discovery does not list it".into()) })
    };
    wait::until(SERVING_LIMIT, served).await.context("the hub does not serve the Cluster CRD")?;
    let opened: Vec<Value> =
        hub.list(&resource(&kinds::CLUSTER), &Scope::all()).await.context("cannot open the Clusters")?;
    let works: Vec<Value> = hub.list(&resource(&kinds::WORK), &Scope::all()).await.context("cannot list the Works")?;
    let in_use = works.iter().filter(|work| work["metadata"]["deletionTimestamp"].is_null()).map(Key::of);
    let in_use = in_use.filter_map(|work| names::cluster_of_namespace(&work.namespace).map(str::to_owned));
    let mut wanted = known.iter().map(|cluster| Key::of(cluster).name).chain(in_use);
    if let Some(missing) = wanted.find(|name| opened.iter().all(|cluster| cluster["metadata"]["name"] != **name)) {
        bail!(
            "the hub's kube-apiserver does not find Cluster {missing}. Karmada's aggregated server must use the same etcd \
             and --etcd-prefix as it; if the cluster has left the fleet, delete namespace {}",
            names::execution_namespace(&missing)
        );
    }
    read(hub).await.context("cannot read the Clusters")
}

/// Gives the hub a moment to turn to Karmada's server, which may not be running. Karmada's controllers exit if they
/// start before it has.
pub async fn await_karmada(hub: &Client) {
    let answers = || async {
        let (kind, discovery) = (kinds::PUBLIC_CLUSTER, Discovery::read(hub).await?);
        let is_preferred =
            discovery.preferred(kind.group, kind.kind).is_some_and(|it| it.resource.version == kind.version);
        Ok(match is_preferred && read(hub).await.is_ok() {
            true => Progress::Done(()),
            false => Progress::Waiting(String::new()),
        })
    };
    let _ = tokio::time::timeout(TURNING_LIMIT, wait::until(TURNING_LIMIT, answers)).await;
}

/// Whether it names a CRD whose kind Karmada serves by a server of its own.
pub fn is_behind_gateway(name: &str) -> bool {
    [kinds::CLUSTER, navarch_api::search::REGISTRY].iter().any(|kind| kind.crd_name() == name)
}

/// Stops serving such a CRD, so that clients go to Karmada's server again. Deleting it would delete its objects.
pub async fn close(hub: &Client, kind: &kinds::Kind) -> anyhow::Result<()> {
    let key = Key::cluster(kind.crd_name());
    let closed = async {
        let Some(crd) = hub.get::<Value>(&Resource::CRDS, &key).await? else { return Ok(()) };
        let mut versions: Vec<_> = items(&crd["spec"]["versions"]).cloned().collect();
        versions.iter_mut().for_each(|version| version["served"] = false.into());
        let labels = json!({label::DELETION_PROTECTED: label::DELETION_PROTECTED_ALWAYS});
        let patch = json!({"metadata": {"labels": labels}, "spec": {"versions": versions}});
        hub.patch::<Value>(&Resource::CRDS.path(&key), Patch::Merge, &patch).await.map(drop)
    };
    closed.await.with_context(|| format!("cannot stop serving CRD {key}"))
}
