//! Publishes each Cluster as a SIG-Multicluster ClusterProfile, on a hub that has that CRD.
//!
//! A profile is owned by its Cluster, so the garbage collector removes it. It holds no credentials.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::cluster::Cluster;
use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::READY;
use navarch_api::keys::{namespace, reason};
use navarch_runtime::{
    Cache, Client, Controller, Health, Key, Next, Patch, Queue, Recorder, Resource, covers, drive, ensure,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::rules::Rules;

const PROFILES: Resource =
    Resource::namespaced("multicluster.x-k8s.io", "v1alpha1", "ClusterProfile", "clusterprofiles");
const CRD: &str = "clusterprofiles.multicluster.x-k8s.io";
const MANAGER: &str = "navarch";
const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
const HEALTHY: &str = "ControlPlaneHealthy";
/// Profiles are not watched, so this is how long one stays wrong that somebody edits or deletes.
const RECHECK: Duration = Duration::from_secs(60);

struct Publisher {
    client: Client,
    clusters: Arc<Cache<Cluster>>,
    rules: Arc<Rules>,
    events: Arc<Recorder>,
}

pub async fn run(
    client: &Client,
    clusters: &Arc<Cache<Cluster>>,
    rules: &Arc<Rules>,
    events: &Arc<Recorder>,
    health: &Health,
) -> Infallible {
    let (client, events) = (client.clone(), events.clone());
    let publisher = Arc::new(Publisher { client, clusters: clusters.clone(), rules: rules.clone(), events });
    let queue = Arc::<Queue<String>>::default();
    let changed = queue.clone();
    publisher.clusters.subscribe(move |key, old, new| {
        let published = |cluster: &Arc<Cluster>| (profile(cluster), status(cluster));
        if old.map(published) != new.map(published) {
            changed.add(key.name.clone());
        }
    });
    let (clusters, all) = (publisher.clusters.clone(), queue.clone());
    let enqueue_all = move || clusters.values().iter().for_each(|cluster| all.add(cluster.name().to_owned()));
    enqueue_all();
    publisher.rules.crds.subscribe(move |key, _, _| {
        if key.name == CRD {
            enqueue_all();
        }
    });
    drive(Controller::named("cluster-profile"), health, &queue, 1, |name| publish(publisher.clone(), name)).await
}

async fn publish(publisher: Arc<Publisher>, name: String) -> anyhow::Result<Next> {
    let has_crd = publisher.rules.crds.get(&Key::cluster(CRD)).is_some();
    let (Some(cluster), true) =
        (publisher.clusters.get(&Key::cluster(&name)).filter(|it| !it.is_terminating()), has_crd)
    else {
        return Ok(Next::Done);
    };
    let (key, status) = (Key::new(namespace::CLUSTER, name), status(&cluster));
    let written = async {
        let live = publisher.client.get::<Value>(&PROFILES, &key).await?;
        if live.as_ref().is_some_and(|live| live["spec"]["clusterManager"]["name"] != MANAGER) {
            let message = format!("ClusterProfile {key} belongs to another cluster manager, and is left alone");
            publisher.events.warn(cluster.public_subject(), "PublishProfileFailed", message);
            return Ok(());
        }
        ensure(&publisher.client, &PROFILES, &profile(&cluster)).await?;
        if !live.is_some_and(|live| covers(&live["status"], &status)) {
            let (path, patch) = (PROFILES.status_path(&key), json!({"status": status}));
            publisher.client.patch::<IgnoredAny>(&path, Patch::Merge, &patch).await?;
        }
        Ok::<_, navarch_runtime::Error>(())
    };
    match written.await {
        // A CRD's kind is served a moment after the CRD is stored.
        Err(error) if error.is_not_found() => Ok(Next::Retry),
        written => written.map(|()| Next::After(RECHECK)).with_context(|| format!("cannot write ClusterProfile {key}")),
    }
}

fn profile(cluster: &Cluster) -> Value {
    let mut object = json!({
        "apiVersion": PROFILES.api_version(),
        "kind": PROFILES.kind,
        "metadata": {
            "namespace": namespace::CLUSTER,
            "name": cluster.name(),
            "labels": cluster.labels(),
            "ownerReferences": [cluster.public_subject().into_owner()],
        },
        "spec": {"displayName": cluster.name(), "clusterManager": {"name": MANAGER}},
    });
    // A GitOps tool that made the Cluster would prune a profile that bore its marks, and protection is not inherited.
    let original = object.clone();
    navarch_planner::withhold_tracking(&mut object, &original);
    if let Some(labels) = object["metadata"]["labels"].as_object_mut() {
        labels.remove(navarch_api::keys::label::DELETION_PROTECTED);
        labels.insert(MANAGER_LABEL.to_owned(), MANAGER.into());
    }
    object
}

fn status(cluster: &Cluster) -> Value {
    let unknown = || Condition {
        status: condition::UNKNOWN.into(),
        last_transition_time: cluster.metadata.creation_timestamp.as_ref().map(|it| it.0.into()).unwrap_or_default(),
        ..Condition::new(HEALTHY, false, reason::CLUSTER_STATUS_UNKNOWN, "the cluster has not been probed yet")
    };
    let ready = condition::find(&cluster.status.conditions, READY).cloned().unwrap_or_else(unknown);
    let (spec, zones) = (&cluster.spec, cluster.spec.zones.join(","));
    let properties = [
        ("cluster.clusterset.k8s.io", &spec.id),
        ("topology.kubernetes.io/region", &spec.region),
        ("navarch.io/zones", &zones),
        ("navarch.io/provider", &spec.provider),
    ];
    let properties = properties.into_iter().filter(|(_, value)| !value.is_empty());
    json!({
        "conditions": [Condition { type_: HEALTHY.into(), observed_generation: None, ..ready }],
        "version": {"kubernetes": cluster.status.kubernetes_version},
        "properties": properties.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
    })
}
