//! Makes the fleet, filling in what the controllers would have written on a Cluster that only a file describes.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::cluster::{ApiEnablement, ApiResource, Cluster, ClusterStatus, ResourceSummary};
use navarch_api::keys::condition::READY;
use navarch_api::keys::taint;
use navarch_api::taint::Taint;
use navarch_api::{Quantity, condition};
use navarch_planner::Fleet;

use crate::snapshot::Source;
use crate::world::World;

const ASSUMED_PODS: i64 = 10_000;
/// Of every other resource: more than those pods could ask for.
const PLENTY: i64 = 1 << 52;

pub fn fleet<'b>(world: &World, bindings: impl Iterator<Item = &'b Binding>, warnings: &mut Vec<String>) -> Fleet {
    let roomy = roomy_status(bindings);
    let (mut fleet, mut assumed) = (Fleet::default(), Vec::new());
    for mut cluster in world.clusters.iter().cloned() {
        let in_file = world.snapshot.source == Source::Files || cluster.metadata.uid.is_none();
        if in_file && cluster.status == ClusterStatus::default() {
            cluster.status = roomy.clone();
            assumed.push(cluster.name().to_owned());
        } else if in_file {
            taint_if_not_ready(&mut cluster);
        }
        fleet.insert(Arc::new(cluster));
    }
    if !assumed.is_empty() {
        let names = assumed.join(", ");
        warnings.push(format!(
            "no status is given for {names}: assuming Ready, every API, and room for {ASSUMED_PODS} pods"
        ));
    }
    fleet
}

fn roomy_status<'b>(bindings: impl Iterator<Item = &'b Binding>) -> ClusterStatus {
    let (mut kinds, mut summary) = (BTreeSet::new(), ResourceSummary::default());
    for spec in bindings.map(|binding| &binding.spec) {
        kinds.insert((&spec.resource.api_version, &spec.resource.kind));
        let whole = spec.replica_requirements.iter().map(|it| &it.resource_request);
        let parts = spec.components.iter().flat_map(|it| &it.replica_requirements).map(|it| &it.resource_request);
        let names = whole.chain(parts).flat_map(|requests| requests.keys());
        summary.allocatable.extend(names.map(|name| (name.clone(), Quantity::from_value(PLENTY))));
    }
    summary.allocatable.insert("pods".into(), Quantity::from_value(ASSUMED_PODS));
    let enable = |(api_version, kind): (&String, &String)| ApiEnablement {
        group_version: api_version.clone(),
        resources: vec![ApiResource { name: String::new(), kind: kind.clone() }],
    };
    let api_enablements = kinds.into_iter().map(enable).collect();
    ClusterStatus { api_enablements, resource_summary: Some(summary), ..ClusterStatus::default() }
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
