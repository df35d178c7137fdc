//! What the planner wants one Work to hold, and how that is laid over the Work that exists.

use std::sync::Arc;

use navarch_api::keys::{annotation, finalizer, label};
use navarch_api::rollout::{PART_ANNOTATION, RUN_ANNOTATION};
use navarch_api::work::{Work, WorkSpec, WorkloadTemplate};
use navarch_api::{Key, Labels, ObjectMeta, OwnerReference};
use serde_json::Value;

use crate::action::{Manifest, Terms};
use crate::bind::add_finalizer;
use crate::hub_values::HubValues;
use crate::stored::StoredWork;
use crate::tolerance::Tolerance;

/// The labels and annotations of a Work that are ours to remove when they no longer apply.
const OWN_KEYS: [&str; 14] = [
    label::BINDING_ID,
    label::CLUSTER_BINDING_ID,
    annotation::BINDING_NAMESPACE,
    annotation::BINDING_NAME,
    annotation::CLUSTER_BINDING_NAME,
    annotation::CONFLICT_RESOLUTION,
    annotation::APPLIED_OVERRIDES,
    annotation::APPLIED_CLUSTER_OVERRIDES,
    annotation::TOTAL_REPLICAS,
    annotation::FINISHED,
    annotation::DRIFT,
    annotation::DRIFT_IGNORE,
    PART_ANNOTATION,
    RUN_ANNOTATION,
];

pub struct WantedWork {
    pub key: Key,
    pub id: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner: Option<OwnerReference>,
    /// Stamped.
    pub manifest: Value,
    pub terms: Terms,
    /// Whether it goes into a SharedWork, if it is new.
    pub is_shared: bool,
}

impl WantedWork {
    /// `existing` with everything wanted in place, and other people's metadata kept. It also keeps its manifest, if
    /// that differs by no more than `tolerance` and `hub_values` from what `template` gives.
    pub fn over(
        self,
        existing: Option<&Arc<StoredWork>>,
        template: &Value,
        tolerance: Tolerance,
        hub_values: Option<&HubValues>,
    ) -> Manifest {
        let Self { key, id, labels, annotations, owner, mut manifest, terms, is_shared } = self;
        let before = existing.map(|work| work.full());
        if let Some([stored]) = before.as_ref().map(|work| work.spec.workload.manifests.as_slice())
            && *stored != manifest
        {
            let without = hub_values.and_then(|values| values.without(stored));
            if (without.is_some() || tolerance.matters(template))
                && tolerance.allows(without.as_ref().unwrap_or(stored), &manifest, template)
            {
                manifest = stored.clone();
            }
        }
        let mut metadata = match &before {
            Some(work) => work.metadata.clone(),
            None => ObjectMeta {
                namespace: Some(key.namespace.clone()),
                name: Some(key.name.clone()),
                ..ObjectMeta::default()
            },
        };
        metadata.labels = merge(metadata.labels, labels);
        metadata.labels.get_or_insert_default().insert(label::WORK_ID.to_owned(), id.clone());
        metadata.annotations = merge(metadata.annotations, annotations);
        if let Some(owner) = owner {
            metadata.owner_references = Some(vec![owner]);
        }
        // Finalizer first: a crash after the member is written would otherwise leak the copy.
        add_finalizer(&mut metadata, finalizer::WORK);
        let spec = WorkSpec { workload: WorkloadTemplate { manifests: vec![manifest] }, ..WorkSpec::default() };
        let mut work = Work { metadata, spec, ..Work::default() };
        terms.apply(&mut work);
        let is_stored = before.is_some_and(|before| before.metadata == work.metadata && before.spec == work.spec);
        let is_shared = existing.map_or(is_shared, |work| work.is_shared());
        Manifest { key, id, model: Arc::new(work), existing: existing.cloned(), is_stored, is_shared }
    }
}

fn merge(held: Option<Labels>, wanted: Labels) -> Option<Labels> {
    let foreign = held.into_iter().flatten().filter(|(key, _)| !OWN_KEYS.contains(&key.as_str()));
    let merged: Labels = foreign.chain(wanted).collect();
    (!merged.is_empty()).then_some(merged)
}
