//! One pass over a FederatedHPA. A pass that fails says so in a condition, and the next comes at the usual time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use navarch_api::autoscaling::{ABLE_TO_SCALE, FederatedHpa, Reference, SCALING_ACTIVE};
use navarch_api::binding::Binding;
use navarch_api::keys::label::RETAIN_REPLICAS;
use navarch_api::selector::LabelSelector;
use navarch_api::{Labels, validate};
use navarch_planner::autoscale::pods::parse_selector;
use navarch_planner::autoscale::{Decision, History, Workload, decide};
use navarch_planner::is_own;
use navarch_runtime::{Key, Next, Resource};
use parking_lot::Mutex;

use super::requests::{Awaited, Heard};
use super::{Autoscaling, scale, until_next_pass};

const SOON: Duration = Duration::from_secs(1);
/// An autoscaler is often applied together with its workload, which gets this long to be placed.
const GRACE: SignedDuration = SignedDuration::from_secs(5);

/// What is kept between passes. A restart loses nothing that could cause a scale-down.
#[derive(Default)]
pub struct Memory {
    states: Mutex<BTreeMap<Key, State>>,
    footprints: Mutex<BTreeMap<Key, Footprint>>,
}

#[derive(Default)]
struct State {
    uid: Option<String>,
    target: Reference,
    history: Option<History>,
    heard: BTreeMap<String, Heard>,
    awaited: Awaited,
}

/// Which pods an autoscaler goes by.
struct Footprint {
    selector: LabelSelector,
    labels: Labels,
    clusters: BTreeSet<String>,
}

struct Target {
    resource: Resource,
    binding: Arc<Binding>,
    current: i32,
}

/// Why there is nothing to decide.
struct Obstacle {
    type_: &'static str,
    reason: &'static str,
    message: String,
    /// The template's count, if that is known.
    current: Option<i32>,
}

impl Autoscaling {
    pub(super) async fn pass(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Some(autoscaler) = self.autoscalers.get(&key).filter(|it| !it.is_terminating()) else {
            self.memory.states.lock().remove(&key);
            self.memory.footprints.lock().remove(&key);
            self.listings.tidy(Some(&key.namespace));
            return Ok(Next::Done);
        };
        self.listings.tidy(None);
        if self.is_starting(&autoscaler) {
            return Ok(Next::After(SOON));
        }
        let (uid, target) = (&autoscaler.metadata.uid, &autoscaler.spec.scale_target_ref);
        let state = self.memory.states.lock().remove(&key).filter(|it| (&it.uid, &it.target) == (uid, target));
        let mut state = state.unwrap_or_else(|| State { uid: uid.clone(), target: target.clone(), ..State::default() });
        let outcome = match self.scale(&autoscaler, &mut state).await {
            Ok(outcome) => outcome,
            Err(Obstacle { type_: ABLE_TO_SCALE, .. }) if is_new(&autoscaler) => None,
            Err(Obstacle { type_, reason, message, current }) => {
                // When it ends, the count of that time holds for a whole window.
                state.history = None;
                let current = current.unwrap_or(autoscaler.status.current_replicas);
                Some((current, Decision::stand_still(current, type_, reason, message, Timestamp::now())))
            }
        };
        let is_early = state.awaited.is_early(Timestamp::now());
        self.memory.states.lock().insert(key.clone(), state);
        let Some((current, decision)) = outcome else { return Ok(Next::After(SOON)) };
        if !is_early {
            self.warn_of_faults(&autoscaler, &decision);
        }
        self.report(&autoscaler, current, decision).await;
        Ok(Next::After(until_next_pass(&key.namespace)))
    }

    /// Whether the target has a binding, and the hub's templates are still being listed.
    fn is_starting(&self, autoscaler: &FederatedHpa) -> bool {
        let (index, target) = (self.executor.index.read(), autoscaler.target());
        let is_watched = index.skips().api(&autoscaler.spec.scale_target_ref.gvk()).is_none();
        is_watched && index.bindings_of(&target).next().is_some() && index.awaits_listing(&target.group_kind())
    }

    /// Returns the count that it found, and what it made of it. `None` if someone else has changed the count meanwhile.
    async fn scale(&self, autoscaler: &FederatedHpa, state: &mut State) -> Result<Option<(i32, Decision)>, Obstacle> {
        let (key, template) = (autoscaler.key(), autoscaler.target());
        let found = self.target(autoscaler).await;
        let Target { resource, binding, current } =
            found.inspect_err(|_| drop(self.memory.footprints.lock().remove(&key)))?;
        let ambiguous = |message| Obstacle::new(SCALING_ACTIVE, "AmbiguousSelector", message, Some(current));
        let neighbours = self.autoscalers.in_namespace(&key.namespace);
        let has_same_target = |other: &&Arc<FederatedHpa>| {
            other.spec.scale_target_ref.name == template.name && other.name() != key.name && other.target() == template
        };
        if let Some(other) = neighbours.iter().find(has_same_target) {
            return Err(ambiguous(format!(
                "FederatedHPA {} scales {template} too; delete one of the two",
                other.name()
            )));
        }
        let neighbours = neighbours.len();
        let mut workload = self.survey(autoscaler, &binding, current, neighbours, &mut state.heard).await;
        state.awaited.update(&mut workload.clusters, Timestamp::now());
        if let Some(other) = self.memory.overlap(&key, &workload) {
            return Err(ambiguous(format!("FederatedHPA {other} goes by the same pods; give them distinct selectors")));
        }
        let now = Timestamp::now();
        let history = state.history.get_or_insert_with(|| {
            let changes = autoscaler.status.decision.as_ref().map(|it| it.changes.clone()).unwrap_or_default();
            History::starting_at(current.clamp(autoscaler.spec.min(), autoscaler.spec.max_replicas), changes, now)
        });
        let mut decision = decide(autoscaler, &workload, history, now);
        let (desired, events) = (decision.desired, &self.executor.events);
        if desired != current {
            // The survey takes time, in which the autoscaler may have been edited or deleted.
            let is_current = self.autoscalers.get(&key).is_some_and(|latest| latest.spec == autoscaler.spec);
            let written = match is_current {
                true => scale::write(&self.executor.client, &resource, &template.key(), Some(current), desired).await,
                false => Ok(false),
            };
            match written {
                Ok(false) => return Ok(None),
                Ok(true) => {
                    let message = format!("New size: {desired}; was {current}; reason: {}", decision.cause);
                    events.note(autoscaler.subject(), "SuccessfulRescale", &message);
                    decision.set(ABLE_TO_SCALE, true, "SucceededRescale", message);
                }
                Err(error) => {
                    events.warn(autoscaler.subject(), "FailedRescale", scale::problem(&template, &error));
                    decision.set(ABLE_TO_SCALE, false, "FailedUpdateScale", scale::problem(&template, &error));
                    decision.desired = current;
                }
            }
        }
        history.record(&autoscaler.spec, decision.recommended, decision.desired - current, now);
        decision.reasoning.changes = history.changes.clone();
        if current == 0 {
            state.history = None;
        }
        Ok(Some((current, decision)))
    }

    async fn target(&self, autoscaler: &FederatedHpa) -> Result<Target, Obstacle> {
        let unable = |reason, message, current| Obstacle::new(ABLE_TO_SCALE, reason, message, current);
        // It may have been stored under other rules.
        if let Some(fault) = validate::federated_hpa(autoscaler).first() {
            return Err(Obstacle::new(SCALING_ACTIVE, "InvalidMetricSourceType", fault.to_string(), None));
        }
        let template = autoscaler.target();
        let resource = scale::locate(&self.executor.templates.discovery(), &template);
        let resource = resource.map_err(|problem| unable("FailedGetScaleTargetRef", problem, None))?;
        let (stored, binding) = {
            let index = self.executor.index.read();
            let stored = index.template(&template).cloned();
            let binding =
                stored.as_ref().and_then(|it| index.bindings_of(&template).find(|own| is_own(&it.facts, own)));
            (stored.clone(), binding.cloned())
        };
        // A binding that is up to date saves asking the hub.
        let current = match stored.as_ref().zip(binding.as_ref()) {
            Some((stored, binding)) if stored.facts.is_bound_in(binding) && binding.spec.has_replicas() => {
                binding.spec.replicas
            }
            _ => match scale::read(&self.executor.client, &resource, &template.key()).await {
                Ok(scale) => scale.spec.replicas,
                Err(error) => return Err(unable("FailedGetScaleTargetRef", scale::problem(&template, &error), None)),
            },
        };
        let Some((stored, binding)) = stored.zip(binding) else {
            let message = format!("{template} is not propagated; select it in a PropagationPolicy");
            return Err(unable("FailedGetBinding", message, Some(current)));
        };
        if stored.facts.labels.get(RETAIN_REPLICAS).is_some_and(|value| value == "true") {
            let message = format!("{template} leaves its count to the members; remove its label {RETAIN_REPLICAS}");
            return Err(Obstacle::new(SCALING_ACTIVE, "ReplicasRetained", message, Some(current)));
        }
        let is_within_bounds = (autoscaler.spec.min()..=autoscaler.spec.max_replicas).contains(&current);
        if binding.spec.clusters.is_empty() && is_within_bounds {
            return Err(unable("FailedGetTargetClusters", format!("{template} is in no cluster"), Some(current)));
        }
        Ok(Target { resource, binding, current })
    }
}

fn is_new(autoscaler: &FederatedHpa) -> bool {
    let created = autoscaler.metadata.creation_timestamp.as_ref();
    created.is_some_and(|created| Timestamp::now().duration_since(created.0).abs() < GRACE)
}

impl Obstacle {
    fn new(type_: &'static str, reason: &'static str, message: String, current: Option<i32>) -> Self {
        Self { type_, reason, message, current }
    }
}

impl Memory {
    /// Notes which pods the autoscaler goes by, and finds another that goes by some of them.
    fn overlap(&self, key: &Key, workload: &Workload) -> Option<String> {
        let mut footprints = self.footprints.lock();
        footprints.remove(key);
        let (_, report) = workload.reports().find(|(_, report)| !report.labels.is_empty())?;
        let own = Footprint {
            selector: parse_selector(&report.selector)?,
            labels: report.labels.clone(),
            clusters: workload.clusters.iter().map(|it| it.cluster.clone()).collect(),
        };
        let overlaps = |other: &Footprint| {
            (own.selector.matches(&other.labels) || other.selector.matches(&own.labels))
                && !own.clusters.is_disjoint(&other.clusters)
        };
        let neighbours = footprints.range(Key::new(&key.namespace, "")..);
        let mut neighbours = neighbours.take_while(|(other, _)| other.namespace == key.namespace);
        let found = neighbours.find(|(_, other)| overlaps(other)).map(|(other, _)| other.name.clone());
        footprints.insert(key.clone(), own);
        found
    }
}
