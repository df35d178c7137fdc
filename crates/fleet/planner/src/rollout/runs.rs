//! A release's Job runs once for each cluster and content, and never on a rollback.

use std::collections::BTreeSet;

use navarch_api::ending::Sign;
use navarch_api::rollout::{RUN_ANNOTATION, RolloutStatus, Run};
use navarch_api::{Digest, ObjectRef};
use serde_json::{Value, json};

use crate::prune;
use crate::stored::StoredWork;

/// How many Jobs are remembered that no kept revision has.
const REMEMBERED: usize = 10;

/// `None` for an object that is not meant to end. Its labels and annotations do not count, since a chart puts its own
/// version there.
pub fn run_id(object: &Value) -> Option<String> {
    let id = ObjectRef::of(object);
    Sign::of(&id.group, &id.kind)?;
    let mut object = object.clone();
    prune(&mut object);
    let spec = &object["spec"];
    let goes_on = id.is("", "Pod") && spec["restartPolicy"].as_str().is_none_or(|policy| policy == "Always");
    // The rest of a Job's spec can change while it runs.
    let work = if id.is("batch", "Job") { &spec["template"] } else { spec };
    (!goes_on && spec["suspend"] != true).then(|| Digest::of(&json!([id, work])).to_string())
}

/// Which run a Work is for, and the rollout's count of retries when it was written.
#[derive(PartialEq)]
pub struct Attempt {
    pub run: String,
    pub retries: u32,
}

impl Attempt {
    pub fn of(work: &StoredWork) -> Option<Self> {
        let work = work.without_spec();
        let (run, retries) = work.annotation(RUN_ANNOTATION)?.strip_prefix("v1:")?.split_once(':')?;
        Some(Self { run: run.into(), retries: retries.parse().ok()? })
    }

    pub fn annotation(&self) -> (String, String) {
        (RUN_ANNOTATION.into(), format!("v1:{}:{}", self.run, self.retries))
    }
}

pub fn record_run(status: &mut RolloutStatus, id: &str, cluster: &str) {
    let position = status.runs.iter().position(|run| run.id == id).unwrap_or_else(|| {
        status.runs.push(Run { id: id.into(), clusters: Vec::new() });
        status.runs.len() - 1
    });
    let clusters = &mut status.runs[position].clusters;
    if let Err(at) = clusters.binary_search_by(|it| it.as_str().cmp(cluster)) {
        clusters.insert(at, cluster.into());
    }
}

/// Counts as run the Jobs that a rollback from `old` brings back to one of `clusters`.
pub fn spare_runs<'a>(old: &RolloutStatus, status: &mut RolloutStatus, clusters: impl Iterator<Item = &'a str>) {
    let mut spared = Vec::new();
    for cluster in clusters {
        let (Some(from), Some(to)) = (old.revision_of(cluster), status.revision_of(cluster)) else { continue };
        if to.number < from.number || (to.number != from.number && to.restores.is_some()) {
            let returning = to.parts.iter().filter(|part| from.parts.iter().all(|known| known.run != part.run));
            spared.extend(returning.filter_map(|part| Some((part.run.clone()?, cluster))));
        }
    }
    spared.into_iter().for_each(|(id, cluster)| record_run(status, &id, cluster));
}

/// A cluster that joins under the name of one that has left is a new cluster.
pub fn forget_runs(status: &mut RolloutStatus, is_in_fleet: impl Fn(&str) -> bool) {
    let kept = BTreeSet::from_iter(status.kept_parts().filter_map(|part| part.run.clone()));
    let mut surplus = status.runs.iter().filter(|run| !kept.contains(&run.id)).count().saturating_sub(REMEMBERED);
    status.runs.retain_mut(|run| {
        run.clusters.retain(|cluster| is_in_fleet(cluster));
        let is_forgotten = surplus > 0 && !kept.contains(&run.id);
        surplus -= usize::from(is_forgotten);
        !is_forgotten && !run.clusters.is_empty()
    });
}
