//! What a binding's copies would request once they are delivered: after overrides, and whatever their kind.
//!
//! The result is recorded in the binding before any Work is written, and a namespace's usage is the sum of those records.
//! Nothing else that a binding says is believed, since a namespace's editors can write it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use navarch_api::binding::{Binding, BindingSpec};
use navarch_api::cluster::Cluster;
use navarch_api::interpretation::{PodCount, PodSet};
use navarch_api::{GroupKind, ResourceList};
use serde_json::{Map, Value};

use super::manifest::render_for;
use super::snapshot::Snapshot;
use super::staging::Staging;
use crate::by_cluster;
use crate::capacity::matching_nodes;
use crate::json::map_at;
use crate::pass::{Document, Need, Needs};
use crate::quota::{larger, record_usage, recorded_usage, times, total};
use crate::reason::Reason;
use crate::render::Share;
use crate::reschedule::shares;
use crate::schedule::has_finished;

/// Counts for the scheduler, which cannot stop to ask the interpreter. So what is unanswered counts as nothing, and
/// [`Meter::finish`] then says that the decision must be made again.
pub struct Meter<'a> {
    snapshot: &'a Snapshot<'a>,
    binding: &'a Binding,
    staging: Staging<'a>,
    default_requests: Map<String, Value>,
    needs: RefCell<Vec<Need>>,
    failure: RefCell<Option<Reason>>,
    /// Whether some cluster may go on running an earlier manifest, which could be larger.
    may_lag: Cell<bool>,
}

impl<'a> Meter<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, binding: &'a Binding) -> Result<Self, Needs> {
        let staging = Staging::of(snapshot)?;
        let may_lag = Cell::new(staging.is_under_way());
        let default_requests = default_requests(snapshot);
        Ok(Self {
            snapshot,
            binding,
            staging,
            default_requests,
            needs: RefCell::default(),
            failure: RefCell::default(),
            may_lag,
        })
    }

    /// What the binding has been allowed so far. Without a record, as when the quota is new, that is what runs.
    pub fn allowed(&self, stored: Option<&Binding>) -> ResourceList {
        stored.and_then(recorded_usage).unwrap_or_else(|| {
            let index = self.snapshot.index;
            let works = index.works_of(&self.binding.key()).filter(|work| !work.terminating);
            total(works.filter_map(|work| {
                let manifest = work.full().spec.workload.manifests.pop()?;
                Some(self.requests(manifest, index.fleet().get(work.cluster())?))
            }))
        })
    }

    /// What the latest version takes in the clusters of `spec`. The copies that a move is leaving are not counted, or a
    /// full quota would block the move.
    pub fn usage(&self, spec: &BindingSpec) -> ResourceList {
        let (index, key) = (self.snapshot.index, self.binding.key());
        let placed = by_cluster::replicas(&self.binding.spec.clusters);
        let held = shares(self.binding).into_iter().filter(|it| {
            placed.get(it.name.as_str()) != Some(&it.replicas) && index.works_of_in(&key, &it.name).next().is_none()
        });
        let held = Vec::from_iter(held);
        let mut targets = BTreeMap::new();
        targets.extend(spec.required_by.iter().flat_map(|it| &it.clusters).map(|it| (it.name.as_str(), None)));
        targets.extend(spec.clusters.iter().chain(&held).map(|it| (it.name.as_str(), Some(it.replicas))));
        total(targets.into_iter().filter_map(|(name, share)| self.usage_in(spec, index.fleet().get(name)?, share)))
    }

    fn usage_in(&self, spec: &BindingSpec, cluster: &Cluster, share: Option<i32>) -> Option<ResourceList> {
        if has_finished(self.binding) {
            return None;
        }
        let given = self.staging.source(cluster.name(), std::iter::empty());
        let is_paused = spec.suspends(cluster.name()) || self.binding.hold_in(cluster.name()).is_some();
        if is_paused || !given.is_ok_and(|source| source.older.is_none()) {
            self.may_lag.set(true);
        }
        let rendered =
            self.answered(render_for(self.snapshot, spec, Share::of(spec), cluster, share, &self.staging.latest()))?;
        let rendered = rendered.inspect_err(|_| self.may_lag.set(true)).ok()?;
        Some(self.requests(rendered.manifest, cluster))
    }

    fn requests(&self, mut manifest: Value, cluster: &Cluster) -> ResourceList {
        if !self.default_requests.is_empty() {
            add_default_requests(&mut manifest, &self.default_requests);
        }
        let sets = match self.answered(self.snapshot.pass.pods(&Document::of(manifest))) {
            Some(Ok(sets)) => sets,
            Some(Err(error)) => {
                self.failure.replace(Some(Reason::InterpreterFailed { event: "GetReplicasFailed", error }));
                &[]
            }
            None => &[],
        };
        total(sets.iter().map(|PodSet { count, requirements }| {
            let count = match count {
                PodCount::Exactly(count) => i64::from(*count),
                PodCount::OnEachNode => matching_nodes(cluster, requirements),
            };
            times(&requirements.resource_request, count)
        }))
    }

    fn answered<T>(&self, result: Result<T, Needs>) -> Option<T> {
        result.map_err(|Needs(needs)| self.needs.borrow_mut().extend(needs)).ok()
    }

    /// Records in `placed` what it counts for from now on. If it `is_withheld`, its clusters keep what they have.
    /// Returns why its pods cannot be counted, and so must not be delivered, if that is so.
    pub fn finish(
        self,
        placed: &mut Binding,
        allowed: ResourceList,
        is_withheld: bool,
    ) -> Result<Option<Reason>, Needs> {
        let usage = self.usage(&placed.spec);
        Needs::gather(self.needs.take().into_iter().map(|need| Err::<(), _>(Needs(vec![need]))))?;
        let failure = self.failure.take();
        let counted = match (is_withheld || failure.is_some(), self.may_lag.get()) {
            (true, _) => allowed,
            (false, true) => larger(usage, &allowed),
            (false, false) => usage,
        };
        record_usage(placed, Some(&counted));
        Ok(failure)
    }
}

/// What the namespace's propagated LimitRanges give a container that asks for nothing.
fn default_requests(snapshot: &Snapshot) -> Map<String, Value> {
    let ranges =
        snapshot.index.select_templates(&GroupKind::new("v1", "LimitRange"), &snapshot.reference.namespace, "");
    let mut defaults = Map::new();
    for range in ranges.into_iter().filter(|it| snapshot.index.bindings_of(&it.reference()).next().is_some()) {
        let range = range.value();
        let limits = range["spec"]["limits"].as_array().into_iter().flatten().filter(|it| it["type"] == "Container");
        defaults.extend(
            limits.filter_map(|it| it["defaultRequest"].as_object().or(it["default"].as_object()).cloned()).flatten(),
        );
    }
    defaults
}

fn add_default_requests(value: &mut Value, defaults: &Map<String, Value>) {
    for (field, inner) in value.as_object_mut().into_iter().flatten() {
        let (Value::Array(containers), "containers" | "initContainers") = (&mut *inner, field.as_str()) else {
            add_default_requests(inner, defaults);
            continue;
        };
        for container in containers {
            let unlimited =
                Vec::from_iter(defaults.iter().filter(|(name, _)| container["resources"]["limits"][name].is_null()));
            for (name, amount) in unlimited {
                map_at(container, &["resources", "requests"]).entry(name).or_insert_with(|| amount.clone());
            }
        }
    }
}
