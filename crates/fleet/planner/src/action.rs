//! What the planner returns. Whoever carries a plan out takes its fields in the order in which they stand here, and
//! has nothing left to decide.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::{Binding, TargetCluster};
use navarch_api::keys::annotation::REMOVAL;
use navarch_api::removal::Removal;
use navarch_api::work::Work;
use navarch_api::{Key, Subject};

use crate::claim::{Activation, Claim, MetadataChanges};
use crate::reason::{Keep, Reason};
use crate::render::Rendered;
use crate::reschedule::Decision;
use crate::schedule::Verdict;
use crate::skips::Skip;
use crate::stored::{Address, StoredTemplate, StoredWork};

#[derive(Default)]
pub struct Plan {
    /// Told to [`crate::Index::reserve`] before anything is written, so that the next template sees the room as taken.
    pub placement: Option<Placement>,
    pub claim: Option<ClaimChange>,
    /// What to do in each cluster, and why. A cluster can come twice, as when an override renames its copy.
    pub clusters: Vec<Step>,
    pub binding: Option<BindingChange>,
    /// Told to [`crate::Index::record`] once all is written.
    pub progress: Option<Progress>,
    pub events: Vec<Event>,
    pub then: Then,
    /// When to plan again, if nothing changes before.
    pub requeue_at: Option<Timestamp>,
    /// Whether to try again after a backoff, because something failed whose end no watch would show.
    pub retry: bool,
    /// Only for a pass that [explains](crate::Pass::explaining).
    pub explanation: Option<Explanation>,
}

/// How the pass goes on once a plan is carried out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Then {
    #[default]
    Stop,
    /// The next step depends on what this one stores.
    PlanAgain,
    /// This binding is done, and the template has another.
    NextBinding(Key),
}

/// The labels and annotations that record a template's policy.
pub struct ClaimChange {
    /// The write must fail if the template is no longer this version.
    pub template: Arc<StoredTemplate>,
    pub changes: MetadataChanges,
}

pub enum BindingChange {
    Create(Binding),
    Update(Binding),
    /// Its template is gone. The deletion must fail if the binding is no longer this version.
    Delete(Arc<Binding>),
    /// It is being deleted, and may lose its finalizers.
    Finalize {
        binding: Arc<Binding>,
        /// Whether the template stays and must show that it runs nowhere.
        clears_status: bool,
    },
}

pub struct Step {
    pub cluster: String,
    pub action: Action,
    /// The cluster's manifest before it is stamped, even if it is blocked. Only for a pass that explains.
    pub rendered: Option<Result<Arc<Rendered>, Reason>>,
}

pub enum Action {
    Apply(Box<Manifest>),
    /// The cluster does not get the latest version.
    Blocked(Reason),
    /// The Work's manifest stays as it is. Its terms do not: suspension and preservation are for emergencies.
    Keep {
        work: Arc<StoredWork>,
        terms: Terms,
        why: Keep,
    },
    /// The Work takes these terms and goes, and its copy stays in the member, no longer managed.
    Release(Arc<StoredWork>, Terms),
    /// The Work takes these terms and goes, and its copy with it.
    Remove(Arc<StoredWork>, Terms),
}

/// A Work as it should be.
#[derive(Clone)]
pub struct Manifest {
    pub key: Key,
    pub(crate) id: String,
    /// The Work itself, or that of another cluster which gets the same.
    pub model: Arc<Work>,
    pub existing: Option<Arc<StoredWork>>,
    /// Whether `existing` is just that already.
    pub is_stored: bool,
    /// Whether it goes into a SharedWork. A Work that exists keeps its form.
    pub is_shared: bool,
}

/// How a Work is delivered, apart from its manifests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub suspended: bool,
    pub preserves: bool,
    /// Set only for a copy that may hold data, once it is to go.
    pub removal: Option<Removal>,
}

/// What the scheduler has decided for one binding.
pub struct Placement {
    /// With its new clusters, and the scheduler's part of its status.
    pub binding: Binding,
    pub decision: Decision,
    /// Why each cluster is in or out. Only for a pass that explains.
    pub verdicts: Vec<Verdict>,
    /// The other placement that a template without a UID may get. Only for a pass that explains.
    pub tie: Option<Vec<TargetCluster>>,
    /// The edits that the brake has begun to hold, each with what to say of it.
    pub braked: Vec<(Subject, String)>,
}

/// How a plan leaves one generation of a binding. The same is found again after a restart.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub binding: Key,
    pub uid: Option<String>,
    pub generation: Option<i64>,
    /// The clusters that have or should have the template, by name, each with what keeps it from the latest version.
    pub clusters: Vec<(String, Option<Reason>)>,
    /// Whether a member's answer can call for another step.
    pub awaits_member: bool,
}

pub struct Event {
    pub subject: Subject,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

/// What a plan rests on, beyond its placement.
pub struct Explanation {
    pub claim: Claim,
    pub activation: Activation,
    pub skip: Option<Skip>,
    /// What holds back every cluster.
    pub hold: Option<Reason>,
    /// The policy's PriorityClass, if it does not exist.
    pub missing_priority_class: Option<String>,
    /// Whether a Lazy policy has changes that the binding does not show yet.
    pub has_held_changes: bool,
}

impl Plan {
    /// One plan with the steps and Events of several that change no template and no binding.
    pub fn merge(plans: impl IntoIterator<Item = Self>) -> Self {
        let mut merged = Self::default();
        for mut plan in plans {
            merged.clusters.append(&mut plan.clusters);
            merged.events.append(&mut plan.events);
            merged.retry |= plan.retry;
        }
        merged
    }

    pub(crate) fn warn(&mut self, subject: Subject, reason: &'static str, message: impl ToString) {
        self.events.push(Event { subject, is_warning: true, reason, message: message.to_string() });
    }

    pub(crate) fn note(&mut self, subject: Subject, reason: &'static str, message: impl ToString) {
        self.events.push(Event { subject, is_warning: false, reason, message: message.to_string() });
    }

    /// Tells the template's owner of a reason that is a fault.
    pub(crate) fn report(&mut self, template: &StoredTemplate, reason: &Reason) {
        if let Some(event) = reason.event_reason() {
            self.warn(template.subject(), event, reason);
        }
        self.retry |= reason.needs_retry();
    }
}

impl Manifest {
    pub fn work(&self) -> Cow<'_, Work> {
        if self.model.namespace() == Some(&self.key.namespace) {
            return Cow::Borrowed(&self.model);
        }
        let mut blank = Work::clone(&self.model);
        let address = Address { key: self.key.clone(), id: self.id.clone(), ..Address::take(&mut blank) };
        Cow::Owned(address.fill(blank))
    }
}

impl Action {
    /// The Work that it writes or deletes. `None` if that is as it should be.
    pub fn changed_work(&self) -> Option<&Key> {
        match self {
            Self::Apply(manifest) => (!manifest.is_stored).then_some(&manifest.key),
            Self::Blocked(_) => None,
            Self::Keep { work, terms, .. } => (Terms::of(work) != *terms).then_some(&work.key),
            Self::Release(work, _) | Self::Remove(work, _) => Some(&work.key),
        }
    }

    /// The version of the Work that it was planned for.
    pub fn existing(&self) -> Option<&Arc<StoredWork>> {
        match self {
            Self::Apply(manifest) => manifest.existing.as_ref(),
            Self::Blocked(_) => None,
            Self::Keep { work, .. } | Self::Release(work, _) | Self::Remove(work, _) => Some(work),
        }
    }

    /// Whether its Work is, or is to be, in a SharedWork.
    pub fn is_shared(&self) -> bool {
        match self {
            Self::Apply(manifest) => manifest.is_shared,
            _ => self.existing().is_some_and(|work| work.is_shared()),
        }
    }
}

impl Step {
    pub(crate) fn new(cluster: &str, action: Action) -> Self {
        Self { cluster: cluster.to_owned(), action, rendered: None }
    }
}

impl Terms {
    pub fn of(work: &StoredWork) -> Self {
        Self { suspended: work.suspended, preserves: work.preserves, removal: work.removal }
    }

    pub(crate) fn for_cluster(binding: &Binding, cluster: &str) -> Self {
        Self {
            suspended: binding.spec.suspends(cluster) || binding.hold_in(cluster).is_some(),
            preserves: binding.spec.preserve_resources_on_deletion,
            removal: None,
        }
    }

    pub fn apply(self, work: &mut Work) {
        work.spec.suspend_dispatching = self.suspended;
        work.spec.preserve_resources_on_deletion = self.preserves;
        let annotations = work.metadata.annotations.get_or_insert_default();
        match self.removal {
            Some(removal) => annotations.insert(REMOVAL.to_owned(), removal.encode()),
            None => annotations.remove(REMOVAL),
        };
        work.metadata.annotations.take_if(|annotations| annotations.is_empty());
    }
}

impl Progress {
    /// With no clusters.
    pub(crate) fn of(binding: &Binding) -> Self {
        let (uid, generation) = (binding.metadata.uid.clone(), binding.metadata.generation);
        Self { binding: binding.key(), uid, generation, clusters: Vec::new(), awaits_member: false }
    }

    pub fn reason_in(&self, cluster: &str) -> Option<&Reason> {
        let position = self.clusters.binary_search_by(|(name, _)| name.as_str().cmp(cluster)).ok()?;
        self.clusters[position].1.as_ref()
    }
}
