//! What each cluster is asked to report, and the Works that ask a Pull member's agent.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::keys::{annotation, label};
use navarch_api::service::MultiClusterService;
use navarch_api::service::endpoints::Request;
use navarch_api::work::{Work, WorkSpec, WorkloadTemplate};
use navarch_api::{Key, Labels, ObjectMeta, names};
use serde_json::{Value, json};

use super::dispatch::work_labels;
use super::providers::{admit, has_karmadas_agent};
use super::{Context, ServicePlan, remove};
use crate::action::{Manifest, Plan, Step};
use crate::index::{Index, TrackedWork, is_export};
use crate::pass::Pass;
use crate::plan::unbound::apply;
use crate::stored::EndpointsWork;

/// By namespace.
pub fn endpoint_requests(index: &Index, cluster: &str) -> BTreeMap<String, Request> {
    let mut requests = BTreeMap::<String, Request>::new();
    for (key, shared) in &index.services().shared {
        if shared.is_in_force() && shared.spec.has_provider(cluster) {
            requests.entry(key.namespace.clone()).or_default().services.insert(key.name.clone());
        }
    }
    for work in index.works_in(cluster).filter(|work| is_export(work) && !work.terminating) {
        requests.entry(work.object_namespace().to_owned()).or_default().exports = true;
    }
    requests.retain(|namespace, _| admit(index, namespace, cluster).is_ok());
    requests
}

/// The same as an agent finds them in its Works.
pub fn asked_of_agent(index: &Index, cluster: &str) -> BTreeMap<String, Request> {
    let asked = request_works(index, cluster).filter(|(work, ..)| !work.terminating);
    asked.map(|(_, namespace, request)| (namespace.clone(), request.clone())).collect()
}

fn request_works<'a>(
    index: &'a Index,
    cluster: &str,
) -> impl Iterator<Item = (&'a TrackedWork, &'a String, &'a Request)> {
    index.works_in(cluster).filter_map(|work| match work.endpoints.as_deref()? {
        EndpointsWork::Request { namespace, request } => Some((work, namespace, request)),
        _ => None,
    })
}

/// Gives navarch's agent one Work for each namespace in which something is to be collected.
pub fn plan_collection(index: &Index, cluster: &str, pass: &Pass) -> Plan {
    let has_agent = |it: &Arc<Cluster>| it.spec.sync_mode == ClusterSyncMode::Pull && !has_karmadas_agent(it);
    let is_asked = index.open_cluster(cluster).is_some_and(has_agent) && has_execution_namespace(index, cluster);
    let wanted = if is_asked { endpoint_requests(index, cluster) } else { BTreeMap::new() };

    let mut plan = Plan::default();
    let unwanted = request_works(index, cluster).filter(|(_, namespace, _)| !wanted.contains_key(*namespace));
    plan.clusters.extend(unwanted.filter_map(|(work, ..)| remove(index, pass, work)));
    for (namespace, request) in wanted {
        let key = Key::new(names::execution_namespace(cluster), names::request_work_name(&namespace));
        let labels = Labels::from([(label::SERVICE_NAMESPACE.to_owned(), namespace)]);
        let annotations = Labels::from([(annotation::COLLECT_ENDPOINTS.to_owned(), request.encode())]);
        plan.clusters.extend(ask(index, key, labels, annotations, Vec::new()));
    }
    plan
}

/// Asks each provider that still has Karmada's agent in Karmada's way, and removes what Karmada kept for any other.
pub fn plan_karmadas(context: Context, plan: &mut ServicePlan) {
    let Context { index, pass, key, .. } = context;
    let shared = index.services().shared.get(key).filter(|it| it.is_in_force());
    let is_karmadas = |cluster: &str| index.fleet().get(cluster).is_some_and(|it| has_karmadas_agent(it));
    let provides = |cluster: &str| {
        is_karmadas(cluster)
            && shared.is_some_and(|it| it.spec.has_provider(cluster))
            && admit(index, &key.namespace, cluster).is_ok()
    };
    for work in index.works_of_service(key) {
        let stays = match work.endpoints.as_deref() {
            // Its agent deletes it along with the export.
            Some(EndpointsWork::Collected { is_exported: true, .. }) => is_karmadas(work.cluster()),
            Some(EndpointsWork::Collected { .. } | EndpointsWork::KarmadasRequest { .. }) => provides(work.cluster()),
            _ => true,
        };
        if !stays {
            plan.works.clusters.extend(remove(index, pass, work));
        }
    }

    let Some(shared) = shared else { return };
    for cluster in index.fleet().clusters().map(|it| it.name()).filter(|it| provides(it)) {
        let work =
            Key::new(names::execution_namespace(cluster), names::work_name(shared.kind(), &key.namespace, &key.name));
        if index.work(&work).is_none() && has_execution_namespace(index, cluster) {
            let mut labels = work_labels(key);
            labels.extend(shared.permanent_id().map(|id| (label::SERVICE_ID.to_owned(), id.to_owned())));
            let manifest =
                MultiClusterService { metadata: named(key), spec: shared.spec.clone(), ..Default::default() };
            plan.works.clusters.extend(ask(index, work, labels, Labels::new(), vec![json!(manifest)]));
        }
    }
}

/// A suspended Work without a finalizer, for which no member does anything.
fn ask(index: &Index, key: Key, labels: Labels, annotations: Labels, manifests: Vec<Value>) -> Option<Step> {
    let existing = index.work(&key).map(|tracked| tracked.work.clone());
    let stored = existing.as_ref().map(|work| work.without_spec().metadata);
    let mut metadata = stored.clone().unwrap_or_else(|| named(&key));
    metadata.labels.get_or_insert_default().extend(labels);
    metadata.annotations.get_or_insert_default().extend(annotations);
    if metadata.deletion_timestamp.is_some() || stored.as_ref() == Some(&metadata) {
        return None;
    }
    let spec = WorkSpec { workload: WorkloadTemplate { manifests }, suspend_dispatching: true, ..WorkSpec::default() };
    let model = Arc::new(Work { metadata, spec, ..Work::default() });
    let cluster = model.cluster()?.to_owned();
    Some(apply(&cluster, Manifest { key, id: String::new(), model, existing, is_stored: false, is_shared: false }))
}

fn named(key: &Key) -> ObjectMeta {
    ObjectMeta { namespace: Some(key.namespace.clone()), name: Some(key.name.clone()), ..ObjectMeta::default() }
}

fn has_execution_namespace(index: &Index, cluster: &str) -> bool {
    index.namespace(&names::execution_namespace(cluster)).is_some()
}
