//! Fills in what the controllers would have written on a Cluster that only a file describes.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::cluster::{ApiEnablement, ApiResource, Cluster, ClusterStatus, ResourceSummary};
use navarch_api::interpretation::Shape;
use navarch_api::keys::condition::READY;
use navarch_api::keys::taint;
use navarch_api::taint::Taint;
use navarch_api::{Gvk, Quantity, abridge, condition};
use navarch_planner::Index;

use crate::snapshot::Source;
use crate::world::World;

const NAMES_SHOWN: usize = 10;
const ASSUMED_PODS: i64 = 10_000;
/// Of every other resource: more than those pods could ask for.
const PLENTY: i64 = 1 << 52;

/// The clusters that have no status, and so are taken to have every API and plenty of room.
pub struct Assumed {
    clusters: Vec<Cluster>,
    kinds: BTreeSet<Gvk>,
    resources: BTreeSet<String>,
}

impl Assumed {
    pub fn of(world: &World) -> Self {
        let is_bare = |cluster: &&Arc<Cluster>| is_from_file(world, cluster) && cluster.status == Default::default();
        let clusters: Vec<_> = world.clusters.iter().filter(is_bare).map(|cluster| Cluster::clone(cluster)).collect();
        let kinds = world.templates().map(|(_, object)| Gvk::of(object)).collect();
        let mut assumed = Self { clusters, kinds, resources: BTreeSet::new() };
        for spec in world.all_bindings.iter().map(|binding| &binding.spec) {
            let (requirements, components) = (spec.replica_requirements.clone(), spec.components.clone());
            assumed.make_room_for(&Shape { replicas: None, requirements, components });
        }
        assumed
    }

    /// Returns whether the workload asks for a resource that the clusters did not have yet.
    pub fn make_room_for(&mut self, shape: &Shape) -> bool {
        let known = self.resources.len();
        let whole = shape.requirements.iter().map(|it| &it.resource_request);
        let parts = shape.components.iter().flat_map(|it| &it.replica_requirements).map(|it| &it.resource_request);
        self.resources.extend(whole.chain(parts).flat_map(|requests| requests.keys()).cloned());
        self.resources.len() > known
    }

    pub fn forget(&mut self, cluster: &str) {
        self.clusters.retain(|it| it.name() != cluster);
    }

    pub fn set_clusters(&self, index: &mut Index) {
        for cluster in &self.clusters {
            index.set_cluster(cluster.name(), Some(Arc::new(Cluster { status: self.status(), ..cluster.clone() })));
        }
    }

    pub fn warning(&self) -> Option<String> {
        if self.clusters.is_empty() {
            return None;
        }
        let names = abridge(&Vec::from_iter(self.clusters.iter().map(Cluster::name)), NAMES_SHOWN);
        Some(format!("no status is given for {names}: assuming Ready, every API, and room for {ASSUMED_PODS} pods"))
    }

    fn status(&self) -> ClusterStatus {
        let mut summary = ResourceSummary::default();
        summary.allocatable.extend(self.resources.iter().map(|name| (name.clone(), Quantity::from_value(PLENTY))));
        summary.allocatable.insert("pods".into(), Quantity::from_value(ASSUMED_PODS));
        let enable = |gvk: &Gvk| ApiEnablement {
            group_version: gvk.api_version(),
            resources: vec![ApiResource { name: String::new(), kind: gvk.kind.clone() }],
        };
        let api_enablements = self.kinds.iter().map(enable).collect();
        ClusterStatus { api_enablements, resource_summary: Some(summary), ..ClusterStatus::default() }
    }
}

/// The cluster with the taints that its status calls for.
pub fn with_taints(world: &World, cluster: &Arc<Cluster>) -> Arc<Cluster> {
    let mut cluster = cluster.clone();
    if is_from_file(world, &cluster) {
        taint_if_not_ready(Arc::make_mut(&mut cluster));
    }
    cluster
}

fn is_from_file(world: &World, cluster: &Cluster) -> bool {
    world.snapshot.source == Source::Files || cluster.metadata.uid.is_none()
}

/// The scheduler sees readiness only through these taints.
fn taint_if_not_ready(cluster: &mut Cluster) {
    let key = match condition::find(&cluster.status.conditions, READY).map(|ready| ready.status.as_str()) {
        Some(condition::FALSE) => taint::NOT_READY,
        Some(condition::UNKNOWN) => taint::UNREACHABLE,
        _ => return,
    };
    if cluster.spec.taints.iter().all(|taint| taint.key != key) {
        cluster.spec.taints.push(Taint { key: key.into(), ..Taint::default() });
    }
}
