//! Where each dirty key goes, and with what rank and delay.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use navarch_api::binding::Binding;
use navarch_api::rollout::RolloutStatus;
use navarch_api::shared_work::Sharing;
use navarch_api::{Key, ObjectRef};
use navarch_member::RESYNC_DELAY;
use navarch_planner::{Dirty, Index, StoredWork, Urgency};
use navarch_runtime::{Class, Queue, Rank};

use crate::batch::Batch;
use crate::members::Members;

const NOW: Duration = Duration::ZERO;
/// Lets the answers of a binding's clusters, which tend to come together, make one write.
const STATUS_WINDOW: Duration = Duration::from_millis(50);
const GATHERING_PER_CLUSTER: Duration = Duration::from_millis(1);
const LONGEST_GATHERING: Duration = Duration::from_secs(1);
const SURVEY_PER_COPY: Duration = Duration::from_micros(20);
/// Comparing an object with its revision takes as long as a look at this many copies.
const COPIES_PER_OBJECT: usize = 30;
/// A rollout with no more to look at than this many copies is planned at once.
const PROMPT_SURVEY: usize = 500;
/// A burst of changes makes one pass over a quota, a namespace's autoscalers or a leaving Cluster in this time.
const BURST_WINDOW: Duration = Duration::from_millis(200);
/// The garbage collector and the template's own plan get this long to remove a deleted binding's Works first.
const ORPHAN_DELAY: Duration = Duration::from_secs(2);
/// By then the Cluster's summary, which is published every two seconds, shows the pods that a binding's status does.
const RESERVATION_DELAY: Duration = Duration::from_secs(3);

/// The work that grows with the number of workloads. It shares one queue, so that one scheduler orders all of it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Task {
    Template(ObjectRef),
    /// Of this binding's template.
    TemplateStatus(Key),
    BindingStatus(Key),
    Checkpoint(Key),
    /// Of the Works of this name, in or between their forms.
    Upkeep(String),
}

/// The only key of a controller that looks at everything each time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct All;

#[derive(Default)]
pub struct Queues {
    pub tasks: Arc<Queue<Task>>,
    pub orphans: Arc<Queue<Key>>,
    pub reservations: Arc<Queue<Key>>,
    pub work_finalizers: Arc<Queue<Key>>,
    pub rollouts: Arc<Queue<ObjectRef>>,
    pub revisions: Arc<Queue<String>>,
    pub policies: Arc<Queue<Key>>,
    pub namespaces: Arc<Queue<String>>,
    pub cluster_namespaces: Batch,
    pub clusters: Arc<Queue<String>>,
    pub unified_auth: Arc<Batch>,
    pub quotas: Arc<Queue<Key>>,
    pub services: Arc<Queue<Key>>,
    pub collections: Arc<Queue<String>>,
    pub autoscalers: Arc<Queue<String>>,
    pub kinds: Arc<Queue<All>>,
    is_drained: AtomicBool,
}

impl Queues {
    /// The controllers start. Until now every namespace has been queued, so no cluster needed to be for them.
    pub fn start_draining(&self) {
        self.is_drained.store(true, Ordering::SeqCst);
    }

    pub fn route(&self, members: &Members, index: &Index, dirty: Dirty) {
        let in_turn = |namespace: &str| Rank::new(namespace, Class::Delivery);
        match dirty {
            Dirty::Template { template, urgency, priority } => {
                let (class, delay) = match urgency {
                    Urgency::Eviction => (Class::Eviction, NOW),
                    Urgency::Edit => (Class::Edit, NOW),
                    Urgency::New => (Class::Delivery, gathering(index.bindings_of(&template).next())),
                    Urgency::Recheck => (Class::Recheck, gathering(index.bindings_of(&template).next())),
                    Urgency::Resync => (Class::Recheck, RESYNC_DELAY),
                };
                let rank = Rank { priority, ..Rank::new(&template.namespace, class) };
                self.tasks.schedule(Task::Template(template), rank, delay);
            }
            Dirty::Status(binding) => {
                let rank = Rank::new(&binding.namespace, Class::Status);
                let window = STATUS_WINDOW.max(gathering(index.binding(&binding)));
                self.tasks.schedule(Task::TemplateStatus(binding), rank, window);
            }
            Dirty::Checkpoint { work, is_urgent } => {
                // One that its member is done with loses its finalizer instead.
                let Some(stored) = index.work(&work).filter(|it| !index.awaits_finalizer_change(it)) else { return };
                let (class, delay) = if is_urgent { (Class::Status, NOW) } else { (Class::Checkpoint, STATUS_WINDOW) };
                let rank = Rank::new(stored.object_namespace(), class);
                match stored.is_shared() {
                    true => self.tasks.schedule(Task::Upkeep(work.name), rank, upkeep_window(index, stored)),
                    false => self.tasks.schedule(Task::Checkpoint(work), rank, delay),
                }
            }
            Dirty::Storage(name) => self.tasks.schedule(Task::Upkeep(name), Rank::new("", Class::Report), NOW),
            Dirty::WorkFinalizer(work) if let Some(shared) = index.work(&work).filter(|it| it.is_shared()) => {
                let rank = in_turn(shared.object_namespace());
                self.tasks.schedule(Task::Upkeep(work.name), rank, upkeep_window(index, shared));
            }
            Dirty::Delivery { work, is_edit } => members.notify(index, &work, is_edit),
            Dirty::WorkFinalizer(work) => {
                let rank = in_turn(index.work(&work).map_or("", |work| work.object_namespace()));
                self.work_finalizers.schedule(work, rank, NOW);
            }
            Dirty::Orphans(binding) => self.orphans.add_after(binding, ORPHAN_DELAY),
            Dirty::Reservation(binding) => self.reservations.add_after(binding, RESERVATION_DELAY),
            Dirty::Rollout(object) => {
                let rank = in_turn(&object.namespace);
                let delay = index.rollout_for(&object).map_or(NOW, |rollout| survey_window(&rollout.status));
                self.rollouts.schedule(object, rank, delay);
            }
            Dirty::Revision(name) => self.revisions.add(name),
            Dirty::Policy(policy) => self.policies.add(policy),
            Dirty::Namespace(name) => self.namespaces.add(name),
            Dirty::ClusterNamespaces(cluster) if self.is_drained.load(Ordering::SeqCst) => {
                self.cluster_namespaces.add([cluster]);
            }
            Dirty::ClusterNamespaces(_) => {}
            Dirty::Cluster(name) if index.open_cluster(&name).is_some() => self.clusters.add(name),
            Dirty::Cluster(leaving) => self.clusters.add_after(leaving, BURST_WINDOW),
            Dirty::UnifiedAuth(cluster) => self.unified_auth.add([cluster]),
            Dirty::Quota(quota) => self.quotas.add_after(quota, BURST_WINDOW),
            Dirty::Service(service) => {
                let rank = in_turn(&service.namespace);
                self.services.schedule(service, rank, STATUS_WINDOW);
            }
            Dirty::Collection(cluster) => {
                members.request_endpoints(&cluster);
                self.collections.add_after(cluster, BURST_WINDOW);
            }
            Dirty::Autoscalers(namespace) => self.autoscalers.add_after(namespace, BURST_WINDOW),
            Dirty::Kinds => self.kinds.add(All),
        }
    }
}

/// A look at a binding costs more the more clusters it has, and so many more of them bring news. So that is gathered.
fn gathering(binding: Option<&Arc<Binding>>) -> Duration {
    gathering_of(binding.map_or(0, |binding| {
        binding
            .spec
            .required_by
            .iter()
            .map(|parent| parent.clusters.len())
            .fold(binding.spec.clusters.len(), usize::max)
    }))
}

fn gathering_of(clusters: usize) -> Duration {
    GATHERING_PER_CLUSTER.saturating_mul(clusters.saturating_sub(Sharing::USUAL_LIMIT) as u32).min(LONGEST_GATHERING)
}

/// A rollout's plan looks at each of its objects in each cluster, and every one of those brings news.
fn survey_window(status: &RolloutStatus) -> Duration {
    let objects = status.latest().map_or(0, |latest| latest.parts.len());
    let clusters: usize = status.stages.iter().map(|stage| stage.clusters.len()).sum();
    let cost = objects * (clusters + COPIES_PER_OBJECT);
    SURVEY_PER_COPY.saturating_mul(cost.saturating_sub(PROMPT_SURVEY) as u32)
}

fn upkeep_window(index: &Index, work: &StoredWork) -> Duration {
    STATUS_WINDOW.max(match &work.binding {
        Some(binding) => gathering(index.binding(binding)),
        None => gathering_of(index.fleet().clusters().len()),
    })
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Template(template) => template.fmt(f),
            Self::TemplateStatus(key) | Self::BindingStatus(key) | Self::Checkpoint(key) => key.fmt(f),
            Self::Upkeep(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for All {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("all")
    }
}
