//! The brake: one edit of a policy or a Cluster takes only so many objects out of one cluster, unless someone confirms.
//!
//! The first binding that an edit takes out of a cluster counts all that would follow. If they are too many, each
//! records that in its annotation, and stays where it is. So undoing the edit has nothing to undo.

mod count;
mod record;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation::{APPLIED_PLACEMENT, CONFIRM_REMOVAL};
use navarch_api::policy::{Placement, Policy};
use navarch_api::{Digest, Key, Subject};
use serde_json::json;

pub(crate) use self::count::Counts;
use self::count::{Counter, Departures};
pub use self::record::{HeldRemoval, HeldRemovals};
use crate::by_cluster;
use crate::index::Index;
use crate::plan::{is_scaled, policy_of};
use crate::policy_index::PolicyRef;
use crate::reschedule::Decision;
use crate::schedule::{Outcome, Trigger};

pub const DEFAULT_LIMIT: usize = 20;

/// The object whose edit takes copies away, as it is after that.
#[derive(Clone)]
pub enum Edit {
    Policy(Arc<Policy>),
    Cluster(Arc<Cluster>),
}

/// What the brake says of one decision.
#[derive(Default)]
pub(crate) struct Review {
    pub held: HeldRemovals,
    /// The edits that are held for the first time, each with its cluster.
    pub news: Vec<(Subject, String)>,
    /// Whether some cluster that was or would be held has been confirmed.
    is_partly_confirmed: bool,
}

/// `binding` is what `decision` was made for, and `stored` what the hub has.
pub(crate) fn review(
    index: &Index,
    stored: &Binding,
    binding: &Binding,
    decision: &Decision,
    now: Timestamp,
) -> Review {
    let (mut review, recorded) = (Review::default(), HeldRemovals::of(stored));
    let is_unmoved = decision.schedule.clusters == stored.spec.clusters;
    if recorded.is_empty() && is_unmoved && binding.spec.required_by == stored.spec.required_by {
        return review;
    }
    let required = binding.spec.required_by.iter().flat_map(|parent| &parent.clusters);
    let staying: BTreeSet<_> = decision.schedule.clusters.iter().chain(required).map(|it| it.name.as_str()).collect();
    let present: BTreeSet<_> = stored.spec.target_names().chain(recorded.clusters()).collect();
    let (evicted, causes) =
        (decision.evicted_clusters(), Causes::of(index, stored, binding, &decision.schedule.outcome));
    for name in present.difference(&staying).filter(|name| !evicted.contains(*name)) {
        let Some(cluster) = index.open_cluster(name) else { continue };
        let edit = causes.edit_for(cluster);
        let earlier = recorded.get(name).filter(|held| edit.as_ref().is_none_or(|edit| edit.code() == held.code));
        let held = match (earlier, &edit) {
            (Some(held), _) => held.clone(),
            (None, Some(edit)) => edit.held(index.counts().of(index, edit, stored, name, now)),
            (None, None) => continue,
        };
        if held.objects <= index.removal_limit() {
            continue;
        }
        if is_confirmed(index, stored, cluster, edit.as_ref(), &held.code) {
            review.is_partly_confirmed = true;
            continue;
        }
        if let (None, Some(edit)) = (earlier, edit) {
            review.news.push((edit.subject(), held.describe(name)));
        }
        review.held.insert(name, held);
    }
    review
}

/// What the brake would hold if `edit` were made now, as a warning for each cluster.
pub fn warnings(index: &Index, edit: &Edit, now: Timestamp) -> Vec<String> {
    let Some(Departures { by_cluster, .. }) = Counter::if_made(index, edit, now) else { return Vec::new() };
    let too_many = by_cluster.into_iter().filter(|(_, objects)| objects.len() > index.removal_limit());
    let held = too_many.map(|(cluster, objects)| (edit.held(objects.len()), cluster));
    let unconfirmed = held.filter(|(held, cluster)| !confirms(edit.confirmations(), &held.code, cluster));
    unconfirmed.map(|(held, cluster)| held.describe(&cluster)).collect()
}

impl Review {
    /// Whether the binding can keep its whole placement. One that must also be scaled, or evicted from another cluster,
    /// is placed anew, and only its copies in the held clusters stay.
    pub fn keeps_placement(&self, binding: &Binding, decision: &Decision) -> bool {
        binding.spec.clusters.iter().any(|target| self.held.get(&target.name).is_some())
            && !self.is_partly_confirmed
            && decision.moves.is_empty()
            && binding.spec.graceful_eviction_tasks.is_empty()
            && is_scaled(binding, applied_placement(binding).as_ref())
    }
}

/// What takes a binding out of its clusters. All that they have in common is worked out once.
struct Causes<'a> {
    index: &'a Index,
    stored: &'a Binding,
    binding: &'a Binding,
    outcome: &'a Outcome,
    placed: BTreeMap<&'a str, i32>,
    /// For each cluster, the first workload there that has stopped propagating its dependencies.
    disowning: BTreeMap<&'a str, &'a Binding>,
    edited_policy: OnceCell<Option<Arc<Policy>>>,
}

impl<'a> Causes<'a> {
    fn of(index: &'a Index, stored: &'a Binding, binding: &'a Binding, outcome: &'a Outcome) -> Self {
        let mut disowning = BTreeMap::new();
        for listed in stored.spec.required_by.iter().rev() {
            let parent = index.binding(&Key::new(&listed.namespace, &listed.name));
            if let Some(parent) = parent.filter(|it| !it.is_terminating() && !it.spec.propagate_deps) {
                disowning.extend(listed.clusters.iter().map(|target| (target.name.as_str(), &**parent)));
            }
        }
        let placed = by_cluster::replicas(&stored.spec.clusters);
        Self { index, stored, binding, outcome, placed, disowning, edited_policy: OnceCell::new() }
    }

    /// The edit that takes the binding out of the cluster now. `None` if it is something else, such as a scale-down.
    fn edit_for(&self, cluster: &Arc<Cluster>) -> Option<Edit> {
        if !self.placed.contains_key(cluster.name()) {
            return policy_of(self.index, self.disowning.get(cluster.name())?).map(Edit::Policy);
        }
        match self.outcome {
            Outcome::Placed(Trigger::ClusterLost { .. } | Trigger::SpreadBroken) => {
                Some(Edit::Cluster(cluster.clone()))
            }
            Outcome::Placed(_) => {
                self.edited_policy.get_or_init(|| self.find_edited_policy()).clone().map(Edit::Policy)
            }
            _ => None,
        }
    }

    fn find_edited_policy(&self) -> Option<Arc<Policy>> {
        if applied_placement(self.stored) == self.binding.spec.placement {
            return None;
        }
        policy_of(self.index, self.binding)
    }
}

/// The placement that the binding's clusters were chosen by.
fn applied_placement(binding: &Binding) -> Option<Placement> {
    serde_json::from_str(binding.annotation(APPLIED_PLACEMENT)?).ok()
}

fn is_confirmed(index: &Index, binding: &Binding, cluster: &Cluster, edit: Option<&Edit>, code: &str) -> bool {
    let own = policy_of(index, binding);
    let parents = binding.spec.required_by.iter().filter_map(|it| index.binding(&Key::new(&it.namespace, &it.name)));
    let policies = Vec::from_iter(own.into_iter().chain(parents.filter_map(|parent| policy_of(index, parent))));
    let annotations = [binding.annotation(CONFIRM_REMOVAL), cluster.annotation(CONFIRM_REMOVAL)].into_iter();
    let mut annotations = (annotations.chain([edit.and_then(Edit::confirmations)]))
        .chain(policies.iter().map(|policy| policy.annotation(CONFIRM_REMOVAL)));
    annotations.any(|annotation| confirms(annotation, code, cluster.name()))
}

/// `CODE` confirms an edit everywhere, and `CODE@CLUSTER` in one cluster.
fn confirms(annotation: Option<&str>, code: &str, cluster: &str) -> bool {
    let mut entries = annotation.unwrap_or_default().split(',').map(str::trim);
    entries.any(|entry| entry == code || entry.split_once('@') == Some((code, cluster)))
}

impl Edit {
    fn held(&self, objects: usize) -> HeldRemoval {
        let edited = match self {
            Self::Policy(policy) => PolicyRef::from(&**policy).to_string(),
            Self::Cluster(cluster) => format!("Cluster {}", cluster.name()),
        };
        HeldRemoval { edited, code: self.code(), objects }
    }

    /// It stands for what was edited, so confirming one edit confirms no other.
    fn code(&self) -> String {
        let content = match self {
            Self::Policy(policy) => {
                json!([policy.namespace(), policy.name(), policy.spec.placement, policy.spec.propagate_deps])
            }
            Self::Cluster(cluster) => {
                let spec = &cluster.spec;
                json!([cluster.name(), cluster.labels(), spec.provider, spec.region, spec.zone, spec.zones])
            }
        };
        // The letter keeps YAML from reading it as a number.
        format!("r{:.8}", Digest::of(&content).to_string())
    }

    fn confirmations(&self) -> Option<&str> {
        match self {
            Self::Policy(policy) => policy.annotation(CONFIRM_REMOVAL),
            Self::Cluster(cluster) => cluster.annotation(CONFIRM_REMOVAL),
        }
    }

    fn subject(&self) -> Subject {
        match self {
            Self::Policy(policy) => policy.subject(),
            Self::Cluster(cluster) => cluster.public_subject(),
        }
    }
}
