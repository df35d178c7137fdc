//! A control-plane provider of Cluster API, under its contract `v1beta2`.
//!
//! Each KamajiControlPlane that a Cluster owns gets a TenantControlPlane of its name. Its endpoint is published, and
//! Cluster API is given the Secrets with which it enters the cluster and lets machines join. Whatever is made here is
//! owned by the KamajiControlPlane, so garbage collection removes it, and no finalizer is needed.

mod cluster;
mod infrastructure;
mod metadata;
mod secrets;
pub(crate) mod spec;
mod status;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::ObjectMeta;
use navarch_runtime::wait::{self, Progress, WaitError};
use navarch_runtime::{Cache, Client, Controller, Key, Next, Patch, Queue, Resource, Scope, drive};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub(crate) use self::cluster::{CLUSTER_LABEL, Cluster};
use self::infrastructure::Infrastructure;
use self::status::{Step, Steps};
use crate::api::{
    CONTROL_PLANE, CONTROL_PLANES, ControlPlaneStatus, Endpoint, KamajiControlPlane, TENANTS, TenantControlPlane,
};
use crate::host::Host;
use crate::names::label;
use crate::owned::{controller, name_taken, owner};
use crate::renewal::Requeue;
use crate::wait::Wait;

const PAUSED: &str = "cluster.x-k8s.io/paused";
/// `clusterctl move` would leave the data behind, and then delete it with the original.
const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
/// On the CRDs of every provider that `clusterctl` or its operator has installed.
const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";
const WORKERS: usize = 4;
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const CLUSTER_API_RECHECK: Duration = Duration::from_secs(30);

/// The rules of a ClusterRole that this controller needs besides those for tenants.
pub(crate) fn rights() -> Vec<Value> {
    let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let (group, plural) = (CONTROL_PLANE.group, CONTROL_PLANE.plural);
    let own = vec![
        rule(group, plural, &["get", "list", "watch", "patch"]),
        rule(group, &format!("{plural}/status"), &["patch"]),
        rule(group, &format!("{plural}/finalizers"), &["update"]),
        // Some clusters let only those who may delete an object change its owners.
        rule(&TENANTS.group, &TENANTS.plural, &["create", "delete"]),
        rule(&cluster::CLUSTERS.group, &cluster::CLUSTERS.plural, &["list", "watch"]),
        // Whoever labels a KamajiControlPlane is checked for this right, and the label is then copied.
        json!(crate::admission::joiner_rule()),
    ];
    [own, infrastructure::rights()].concat()
}

/// Whether navarch is to be the provider of KamajiControlPlanes here. It is not if Kamaji's own is installed, which
/// works with navarch's tenants too.
pub async fn is_provider(client: &Client) -> anyhow::Result<bool> {
    let key = Key::cluster(CONTROL_PLANE.crd_name());
    let look = || async { client.get::<Value>(&Resource::CRDS, &key).await.map(Progress::Done) };
    let obstacle = match wait::until(ANSWER_LIMIT, look).await {
        Ok(Some(crd)) if crd["metadata"]["labels"][PROVIDER_LABEL].is_string() => {
            format!("their CRD has the label {PROVIDER_LABEL}, so another provider does")
        }
        Ok(_) => return Ok(true),
        Err(WaitError::Failed(error)) if error.lacks_right() => error.to_string(),
        Err(error) => return Err(error).with_context(|| format!("cannot read CRD {key}")),
    };
    tracing::warn!("not serving KamajiControlPlanes: {obstacle}");
    Ok(false)
}

/// The KamajiControlPlane that owns a tenant.
pub fn control_plane_of(tenant: &TenantControlPlane) -> Option<&str> {
    controller(&tenant.metadata).filter(|owner| owner.kind == CONTROL_PLANE.kind).map(|owner| owner.name.as_str())
}

struct Provider {
    host: Arc<Host>,
    planes: Arc<Cache<KamajiControlPlane>>,
    /// Watched only once there is a KamajiControlPlane, since most hosts have no Cluster API.
    clusters: Cache<Cluster>,
    clusters_needed: CancellationToken,
    infrastructure: Infrastructure,
}

pub(crate) async fn run(host: Arc<Host>) -> Infallible {
    let provider = Arc::new(Provider {
        planes: Arc::new(Cache::new(CONTROL_PLANES)),
        clusters: Cache::decoding(cluster::CLUSTERS, Cluster::decode),
        clusters_needed: CancellationToken::new(),
        infrastructure: Infrastructure::new(host.client.clone()),
        host: host.clone(),
    });
    let (queue, all) = (provider.triggers(), Scope::all());
    let reconcile = |key: Key| {
        let provider = provider.clone();
        async move { provider.reconcile(&key).await }
    };
    let clusters = async {
        provider.clusters_needed.cancelled().await;
        provider.clusters.run(&host.client, &all).await
    };
    tokio::select! {
        never = provider.planes.run(&host.client, &all) => never,
        never = clusters => never,
        never = drive(Controller::named("control-plane"), &host.metrics.health, &queue, WORKERS, reconcile) => never,
    }
}

impl Provider {
    fn triggers(&self) -> Arc<Queue<Key>> {
        let queue = Arc::<Queue<Key>>::default();
        let changed = queue.clone();
        self.planes.subscribe(move |key, _, _| changed.add(key.clone()));

        let (changed, planes) = (queue.clone(), self.planes.clone());
        self.clusters.subscribe(move |key, old, new| {
            let planes = if old == new { Vec::new() } else { planes.in_namespace(&key.namespace) };
            planes.iter().filter(|it| cluster::owner_of(it) == Some(&key.name)).for_each(|it| changed.add(it.key()));
        });

        let (changed, planes) = (queue.clone(), self.planes.clone());
        let add_if_ours = move |key: Key| {
            if planes.get(&key).is_some() {
                changed.add(key);
            }
        };
        let add = add_if_ours.clone();
        self.host.tenants.subscribe(move |key, _, _| add(key.clone()));
        self.host.owned.secrets.subscribe(move |key, old, new| {
            for name in old.into_iter().chain(new).filter_map(|secret| secret.label(label::NAME)) {
                add_if_ours(Key::new(&key.namespace, name));
            }
        });
        queue
    }

    async fn reconcile(&self, key: &Key) -> anyhow::Result<Next> {
        let Some(plane) = self.planes.get(key).filter(|plane| !plane.is_terminating()) else { return Ok(Next::Done) };
        let cluster = self.cluster_of(&plane).await;
        if let Some(cause) = pause(&plane, cluster.as_ref().ok().map(Arc::as_ref)) {
            self.save(&plane, status::paused(&plane, &cause)).await?;
            return Ok(Next::Done);
        }
        let mut steps = Steps::default();
        match cluster {
            Ok(cluster) => Box::pin(self.provide(&plane, &cluster, &mut steps)).await,
            Err(error) => steps.fail(Step::Tenant, error),
        }
        // If it has changed, as by the publishing of its endpoint, another pass follows at once.
        let is_current = self.planes.get(key).is_some_and(|now| Arc::ptr_eq(&now, &plane));
        if is_current && !steps.has_conflict() {
            self.save(&plane, status::report(&plane, self.tenant_of(&plane).as_deref(), &steps)).await?;
        }
        let requeue = Requeue::default();
        for error in steps.into_errors() {
            if let Some(delay) = error.downcast::<Wait>()?.retry {
                requeue.after(delay);
            }
        }
        Ok(requeue.next())
    }

    /// A change that the tenant refuses holds up nothing else: its Secrets are still renewed.
    async fn provide(&self, plane: &KamajiControlPlane, cluster: &Cluster, steps: &mut Steps) {
        steps.record(Step::Tenant, self.write_tenant(plane, cluster).await);
        let Some(tenant) = self.tenant_of(plane) else { return };
        let endpoint = steps.record(Step::Address, spec::endpoint(&tenant).map_err(anyhow::Error::from));
        let published = self.publish(plane, endpoint.as_ref()).await;
        if endpoint.is_some() || published.is_err() {
            steps.record(Step::Endpoint, published);
        }
        let Some(endpoint) = endpoint else { return };
        steps.record(Step::Infrastructure, self.infrastructure.point_at(cluster, &endpoint).await);
        steps.awaits_infrastructure = infrastructure::is_awaited(cluster);
        steps.record(Step::Secrets, secrets::write(&self.host, plane, cluster, &tenant).await);
    }

    async fn cluster_of(&self, plane: &KamajiControlPlane) -> anyhow::Result<Arc<Cluster>> {
        let waiting = |message: String| Wait::new("WaitingForCluster", message);
        let name = cluster::owner_of(plane)
            .ok_or_else(|| waiting("no Cluster owns it yet; name it in a Cluster's spec.controlPlaneRef".into()))?;
        self.clusters_needed.cancel();
        if let Err(error) = self.clusters.try_synced().await {
            let message = format!("cannot list the Clusters of Cluster API 1.11 or later: {error}");
            return Err(waiting(message).retry(CLUSTER_API_RECHECK).into());
        }
        let cluster = self.clusters.get(&Key::new(plane.key().namespace, name));
        let cluster = cluster.ok_or_else(|| waiting(format!("its owner, Cluster {name}, does not exist")))?;
        match &cluster.spec.control_plane_ref {
            Some(other) if other.kind != CONTROL_PLANE.kind || other.name != plane.name() => {
                Err(waiting(format!("the control plane of Cluster {name} is {} {}", other.kind, other.name)).into())
            }
            _ => Ok(cluster),
        }
    }

    fn tenant_of(&self, plane: &KamajiControlPlane) -> Option<Arc<TenantControlPlane>> {
        self.host.tenants.get(&plane.key()).filter(|tenant| is_owned_by(&tenant.metadata, plane))
    }

    async fn write_tenant(&self, plane: &KamajiControlPlane, cluster: &Cluster) -> anyhow::Result<()> {
        let (client, key) = (&self.host.client, plane.key());
        let live = self.host.tenants.get(&key);
        if let Some(live) = &live {
            check_adoptable(live, plane, cluster)?;
        }
        let mut tenant = live.as_deref().cloned().unwrap_or_default();
        tenant.spec = spec::of_tenant(&plane.spec, cluster, tenant.spec);
        metadata::copy(plane, &mut tenant.metadata);
        if !is_owned_by(&tenant.metadata, plane) {
            tenant.metadata.owner_references.get_or_insert_default().push(owner(plane.subject()));
        }
        let written = match live {
            Some(live) if *live == tenant => return Ok(()),
            Some(_) => client.replace::<Box<RawValue>>(&TENANTS.path(&key), &tenant).await,
            None if cluster.is_terminating => return Err(Wait::new("Deleting", "the Cluster is being deleted").into()),
            None => {
                secrets::offer_authority(&self.host, plane, cluster).await?;
                client.create(&TENANTS, &key.namespace, &tenant).await
            }
        };
        self.host.tenants.put(&written.with_context(|| format!("cannot write TenantControlPlane {key}"))?)?;
        Ok(())
    }

    async fn publish(&self, plane: &KamajiControlPlane, endpoint: Option<&Endpoint>) -> anyhow::Result<()> {
        let endpoint = endpoint.filter(|endpoint| **endpoint != plane.spec.control_plane_endpoint);
        if endpoint.is_none() && plane.annotation(BLOCK_MOVE).is_some() {
            return Ok(());
        }
        let annotations = json!({BLOCK_MOVE: "its data is in a DataStore, and would not move"});
        let mut patch =
            json!({"metadata": {"resourceVersion": plane.metadata.resource_version, "annotations": annotations}});
        if let Some(endpoint) = endpoint {
            patch["spec"] = json!({"controlPlaneEndpoint": endpoint});
        }
        let path = CONTROL_PLANES.path(&plane.key());
        self.planes.put(&self.host.client.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await?)?;
        Ok(())
    }

    async fn save(&self, plane: &KamajiControlPlane, status: ControlPlaneStatus) -> anyhow::Result<()> {
        if status == plane.status {
            return Ok(());
        }
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": plane.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let path = CONTROL_PLANES.status_path(&plane.key());
        self.planes.put(&self.host.client.patch::<Box<RawValue>>(&path, Patch::Json, &patch).await?)?;
        status::announce(&self.host.events, plane, &status);
        Ok(())
    }
}

fn pause(plane: &KamajiControlPlane, cluster: Option<&Cluster>) -> Option<String> {
    if cluster.is_some_and(|cluster| cluster.spec.paused) {
        return Some("its Cluster has spec.paused".into());
    }
    plane.annotation(PAUSED).map(|_| format!("it has the annotation {PAUSED}"))
}

fn is_owned_by(metadata: &ObjectMeta, plane: &KamajiControlPlane) -> bool {
    controller(metadata).is_some_and(|owner| owner.uid == plane.uid())
}

/// Adopting a tenant replaces its spec, and ties its data to the Cluster. So only one that was marked for it is, such
/// as one that has been restored from a backup.
fn check_adoptable(tenant: &TenantControlPlane, plane: &KamajiControlPlane, cluster: &Cluster) -> anyhow::Result<()> {
    let (key, name) = (tenant.key(), &cluster.key.name);
    let problem = match controller(&tenant.metadata) {
        _ if tenant.is_terminating() => "is being deleted".to_owned(),
        Some(owner) if owner.uid == plane.uid() => return Ok(()),
        Some(owner) => format!("belongs to another {} {}", owner.kind, owner.name),
        None if tenant.label(CLUSTER_LABEL) == Some(name.as_str()) => return Ok(()),
        None => format!("already exists; choose another name, or label it {CLUSTER_LABEL}={name} to hand it over"),
    };
    Err(name_taken(format!("TenantControlPlane {key} {problem}")))
}
