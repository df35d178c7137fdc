//! What a cluster runs while changes are held back from it. A binding cannot say that, so its Works are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::Key;
use navarch_api::keys::annotation;
use navarch_api::observation::Observation;
use navarch_api::work::Work;
use navarch_membership::works::Wanted;
use serde_json::Value;

use crate::Error;
use crate::hub::{Hub, is_forbidden};
use crate::snapshot::Snapshot;
use crate::tell::{Settled, drop_bookkeeping};

/// How many bindings one label selector names. More would make the URL too long for some proxies.
const IDS_PER_LIST: usize = 50;

/// What a blocked cluster has.
#[derive(Clone, Debug, Default)]
pub enum Running {
    /// Its Work may not be read, or is suspended and holds a version that the cluster does not have.
    #[default]
    Unknown,
    Nothing,
    Manifest(Value),
}

/// Adds the Works of each binding that is suspended or that some cluster has not applied, if the user may read them.
pub async fn read_works(hub: &Hub<'_>, snapshot: &mut Snapshot) -> Result<(), Error> {
    let mut by_label = BTreeMap::<&str, Vec<(Key, String)>>::new();
    for binding in snapshot.bindings() {
        let mut items = binding.status.aggregated_status.iter();
        let is_behind = items.any(|item| !item.applied || binding.spec.suspends(&item.cluster_name));
        if let Some(id) = binding.permanent_id().filter(|_| is_behind && snapshot.get(&binding.template()).is_some()) {
            by_label.entry(binding.id_label()).or_default().push((binding.key(), id.to_owned()));
        }
    }
    for (label, bindings) in by_label {
        for chunk in bindings.chunks(IDS_PER_LIST) {
            let ids = Vec::from_iter(chunk.iter().map(|(_, id)| id.as_str())).join(",");
            let works = match hub.works(Wanted::Labelled(&format!("{label} in ({ids})"))).await {
                Err(error) if is_forbidden(&error) => return Ok(()),
                listed => listed?,
            };
            snapshot.works.extend(works.into_iter().map(Arc::new));
            snapshot.works_read.extend(chunk.iter().map(|(key, _)| key.clone()));
        }
    }
    Ok(())
}

/// Tells each blocked copy what its cluster runs.
pub fn add_running(settled: &mut Settled, snapshot: &Snapshot) {
    let mut works = BTreeMap::new();
    for work in snapshot.works.iter().filter(|work| !work.is_terminating()) {
        let name = work.annotation(annotation::BINDING_NAME).or(work.annotation(annotation::CLUSTER_BINDING_NAME));
        let namespace = work.annotation(annotation::BINDING_NAMESPACE).unwrap_or_default();
        works.insert((Key::new(namespace, name.unwrap_or_default()), work.cluster().unwrap_or_default()), work);
    }
    for (id, binding) in settled.bindings.iter().filter(|(_, binding)| snapshot.works_read.contains(&binding.key())) {
        let copies = settled.stories.get_mut(id).into_iter().flat_map(|story| &mut story.clusters);
        for placed in copies.filter(|placed| placed.blocked.is_some()) {
            placed.running = works.get(&(binding.key(), &placed.name)).map_or(Running::Nothing, |work| running(work));
        }
    }
}

fn running(work: &Work) -> Running {
    let observation = Observation::from_status(work.status.clone(), work.metadata.generation.unwrap_or_default());
    let is_applied = observation.outcome.is_some_and(|outcome| outcome.is_applied());
    match (work.spec.suspend_dispatching && !is_applied, work.spec.workload.manifests.first()) {
        (true, _) if work.status.manifest_statuses.is_empty() => Running::Nothing,
        (true, _) | (_, None) => Running::Unknown,
        (false, Some(manifest)) => {
            let mut manifest = manifest.clone();
            // Every Work's manifest has this one, and a plan's only if its template does.
            if let Some(annotations) = manifest["metadata"]["annotations"].as_object_mut() {
                annotations.remove(annotation::CONFLICT_RESOLUTION);
            }
            drop_bookkeeping(&mut manifest);
            Running::Manifest(manifest)
        }
    }
}
