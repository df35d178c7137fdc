//! Carries what the members report back to each binding and its template.
//!
//! A binding's status is written once its clusters have answered, together with what the scheduler has to say, so a
//! new workload costs one write here and not one for each step. A cluster that is slow to answer is waited for briefly,
//! and then shown as pending.

mod items;
mod template;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::binding::{AggregatedStatusItem, Binding, BindingSpec, BindingStatus, TargetCluster};
use navarch_api::keys::condition::{SCHEDULED, SETTLED};
use navarch_api::work::ResourceHealth;
use navarch_api::{Digest, condition};
use navarch_runtime::{Key, Next};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::Instant;

use self::items::Items;
use crate::hub::Hub;
use crate::now;
use navarch_runtime::finalizers::key_of;

/// How long a cluster's answer is waited for. It covers the time that a member gives a new object to turn healthy.
const PATIENCE: Duration = Duration::from_secs(3);
/// The same for a member that is working through a backlog.
const PATIENCE_UNDER_LOAD: Duration = Duration::from_secs(30);
/// How long a status that nothing follows from may be put off; see [`can_wait`].
const LONGEST_BURST: Duration = Duration::from_secs(600);

/// What the pipeline has found for one binding. It finds the same again after a restart.
#[derive(Clone, Default)]
pub struct Progress {
    uid: Option<String>,
    known_since: Option<Instant>,
    /// The scheduler's part of the status, while it has not been written.
    scheduling: Option<BindingStatus>,
    /// The generation whose Works have been written.
    generation: Option<i64>,
    /// The clusters that should have the template, each with what keeps it from the latest version.
    clusters: BTreeMap<String, Option<String>>,
    pub awaits: Awaits,
    waiting_since: Option<Instant>,
    template_status: template::LastWrite,
    /// Of the items that the template shows, while the Works do not hold them yet.
    foretold: Option<Digest>,
}

impl Progress {
    fn is_for(&self, binding: &Binding) -> bool {
        (&self.uid, self.generation) == (&binding.metadata.uid, binding.metadata.generation)
    }
}

/// What the pipeline needs before it can finish with a binding.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Awaits {
    #[default]
    Nothing,
    /// That a member applies one of its Works.
    Member,
}

/// Lays over the binding's status what the scheduler has decided since it was written.
pub fn recall_scheduling(hub: &Hub, binding: &mut Binding) {
    let progress = hub.progress.lock();
    let progress =
        progress.get(&key_of(&binding.metadata)).filter(|it| it.uid.is_some() && it.uid == binding.metadata.uid);
    if let Some(scheduling) = progress.and_then(|progress| progress.scheduling.as_ref()) {
        overlay(&mut binding.status, scheduling);
    }
}

/// `None` leaves the scheduler's part of the status to another scheduler.
pub fn note_scheduling(hub: &Hub, binding: &Binding, scheduling: Option<BindingStatus>) {
    let scheduling = scheduling.map(|status| BindingStatus { aggregated_status: Vec::new(), ..status });
    update(hub, binding, |progress| progress.scheduling = scheduling);
}

pub fn note_delivery(hub: &Hub, binding: &Binding, clusters: BTreeMap<String, Option<String>>, awaits: Awaits) {
    update(hub, binding, |it| {
        (it.generation, it.clusters, it.awaits) = (binding.metadata.generation, clusters, awaits)
    });
    let key = key_of(&binding.metadata);
    // Something may just have begun to follow reports that were put off.
    if !can_wait(hub, &key) {
        for work in hub.works_of(&key).iter().filter(|work| work.is_new()) {
            hub.member(work.cluster()).inspect(|member| member.hurry(work));
        }
    }
    hub.queues.statuses.add(key);
}

/// How a stored binding's copies fare right now, unless its Works have yet to be brought in line with it.
/// A cluster whose obstacle reads `overlooked` counts as having none.
pub fn copies(hub: &Hub, binding: &Binding, overlooked: &str) -> Option<Vec<AggregatedStatusItem>> {
    let key = key_of(&binding.metadata);
    let mut clusters = hub.progress.lock().get(&key).filter(|it| it.is_for(binding))?.clusters.clone();
    for obstacle in clusters.values_mut() {
        obstacle.take_if(|it| it.as_str() == overlooked);
    }
    Some(Items::collect(hub, &key, &clusters).items)
}

/// What kept the cluster from the binding's latest version in the last pass.
pub fn obstacle(hub: &Hub, binding: &Binding, cluster: &str) -> Option<String> {
    hub.progress.lock().get(&key_of(&binding.metadata)).filter(|it| it.is_for(binding))?.clusters.get(cluster)?.clone()
}

/// Shows on a template that has lost its binding that it runs nowhere.
pub async fn clear_template(hub: &Hub, binding: &Binding) {
    if let Err(error) = template::update(hub, binding, &[], &mut None).await {
        tracing::debug!(binding = binding.name(), "{error:#}");
    }
}

pub async fn reconcile(hub: Arc<Hub>, key: Key) -> anyhow::Result<Next> {
    if can_wait(&hub, &key) && is_being_delivered(&hub, &key) && !is_foretold(&hub, &key) {
        hub.backlog.park(key);
        return Ok(Next::Done);
    }
    hub.backlog.give_way(|| hub.is_busy()).await;
    let Some(binding) = hub.bindings.get(&key).filter(|binding| !binding.is_terminating()) else {
        return Ok(Next::Done);
    };
    // Otherwise the pipeline has yet to pass, and queues the binding when it has.
    let Some(progress) = hub.progress.lock().get(&key).filter(|it| it.is_for(&binding)).cloned() else {
        return Ok(Next::Done);
    };

    let items = Items::collect(&hub, &key, &progress.clusters);
    let mut status = binding.status.clone();
    progress.scheduling.iter().for_each(|scheduling| overlay(&mut status, scheduling));
    condition::set(&mut status.conditions, items.fully_applied().observed(binding.metadata.generation), now());

    let (is_answered, mut template_status) = (items.pending.is_empty(), progress.template_status);
    let is_loaded = items.pending.iter().any(|it| hub.member(it).is_some_and(|member| member.is_catching_up()));
    let foretold = match (is_answered, progress.foretold) {
        (false, Some(_)) => Some(items.foretold(&hub, &key).await),
        (false, None) if is_loaded && can_wait(&hub, &key) => {
            let is_healthy = |item: &AggregatedStatusItem| item.health == Some(ResourceHealth::Healthy);
            Some(items.foretold(&hub, &key).await).filter(|items| items.iter().all(is_healthy))
        }
        _ => None,
    };
    let digest = foretold.as_ref().map(|items| Digest::of(&json!(items)));
    status.aggregated_status = items.items;

    if !is_answered && status != binding.status && !is_urgent(&binding.status, &status) {
        // The template's status is what its owner waits for, so in a burst it goes before the Works' and the binding's.
        if let Some(foretold) = foretold.as_ref().filter(|_| digest != progress.foretold) {
            template::update(&hub, &binding, foretold, &mut template_status).await?;
            update(&hub, &binding, |it| (it.template_status, it.foretold) = (template_status, digest));
        }
        // An answer queues the binding, but the end of a member's backlog does not, so that is polled for.
        let (patience, poll) = match (is_loaded, foretold.is_some() && can_wait(&hub, &key)) {
            (false, _) => (PATIENCE, PATIENCE),
            (true, false) => (PATIENCE_UNDER_LOAD, PATIENCE),
            (true, true) => (LONGEST_BURST, PATIENCE_UNDER_LOAD),
        };
        if let Some(left) = patience.checked_sub(waited(&hub, &binding)) {
            return Ok(Next::After(left.min(poll)));
        }
    }
    let shown = foretold.as_ref().unwrap_or(&status.aggregated_status);
    let template_written = template::update(&hub, &binding, shown, &mut template_status).await;
    write(&hub, &binding, status).await?;
    update(&hub, &binding, |current| {
        current.scheduling.take_if(|scheduling| Some(&*scheduling) == progress.scheduling.as_ref());
        current.template_status = template_status;
        current.waiting_since.take_if(|_| is_answered);
        current.foretold = digest;
    });
    template_written
}

/// Whether a binding is new, and nothing follows from its status or its Works'. Most of a burst consists of those.
pub fn can_wait(hub: &Hub, key: &Key) -> bool {
    let is_plain = |binding: Arc<Binding>| {
        let spec = &binding.spec;
        // Only the status records which of several affinity terms is in use.
        let has_terms = spec.placement.as_ref().is_some_and(|placement| placement.cluster_affinities.len() > 1);
        let is_followed = has_terms
            || spec.failover.is_some()
            || !spec.required_by.is_empty()
            || navarch_planner::follows_health(&binding);
        binding.status.conditions.is_empty() && !spec.clusters.is_empty() && !is_followed
    };
    let is_fresh = |progress: &Progress| {
        progress.awaits == Awaits::Nothing && progress.known_since.is_some_and(|since| since.elapsed() < LONGEST_BURST)
    };
    hub.bindings.get(key).is_some_and(is_plain) && hub.progress.lock().get(key).is_some_and(is_fresh)
}

pub fn is_foretold(hub: &Hub, key: &Key) -> bool {
    hub.progress.lock().get(key).is_some_and(|progress| progress.foretold.is_some())
}

fn is_being_delivered(hub: &Hub, key: &Key) -> bool {
    let is_delivering = |cluster: &TargetCluster| hub.member(&cluster.name).is_some_and(|it| it.is_delivering());
    hub.is_busy() || hub.bindings.get(key).is_some_and(|binding| binding.spec.clusters.iter().any(is_delivering))
}

/// A failure to schedule is news in itself, and the next placement depends on the affinity term in use.
fn is_urgent(old: &BindingStatus, new: &BindingStatus) -> bool {
    let failure = |status| condition::find(status, SCHEDULED).filter(|scheduled| !scheduled.is_true());
    failure(&old.conditions) != failure(&new.conditions) && failure(&new.conditions).is_some()
        || old.scheduler_observed_affinity_name != new.scheduler_observed_affinity_name
}

fn waited(hub: &Hub, binding: &Binding) -> Duration {
    let mut waited = Duration::ZERO;
    update(hub, binding, |progress| waited = progress.waiting_since.get_or_insert_with(Instant::now).elapsed());
    waited
}

async fn write(hub: &Hub, binding: &Binding, status: BindingStatus) -> anyhow::Result<()> {
    if status == binding.status {
        return Ok(());
    }
    items::announce_refusals(hub, binding, &status.aggregated_status);
    // The server ignores the spec here, so only its required part is sent.
    let spec = BindingSpec { resource: binding.spec.resource.clone(), ..BindingSpec::default() };
    let (key, updated) = (key_of(&binding.metadata), Binding { metadata: binding.metadata.clone(), spec, status });
    let cache = hub.bindings.cache(&key);
    let stored = hub.client.replace::<Box<RawValue>>(&cache.resource().status_path(&key), &updated).await;
    cache.put(&stored.context("cannot write the binding's status")?)?;
    Ok(())
}

fn update(hub: &Hub, binding: &Binding, change: impl FnOnce(&mut Progress)) {
    let (key, mut all) = (key_of(&binding.metadata), hub.progress.lock());
    // A binding's entry is removed after the binding is, so this cannot bring one back for good.
    if hub.bindings.get(&key).is_some_and(|stored| stored.metadata.uid == binding.metadata.uid) {
        let progress = all.entry(key).or_default();
        if progress.uid != binding.metadata.uid {
            *progress = Progress {
                uid: binding.metadata.uid.clone(),
                known_since: Some(Instant::now()),
                ..Progress::default()
            };
        }
        change(progress);
    }
}

fn overlay(status: &mut BindingStatus, scheduling: &BindingStatus) {
    status.scheduler_observed_generation = scheduling.scheduler_observed_generation;
    status.scheduler_observed_affinity_name.clone_from(&scheduling.scheduler_observed_affinity_name);
    status.last_scheduled_time = scheduling.last_scheduled_time;
    if condition::find(&scheduling.conditions, SETTLED).is_none() {
        status.conditions.retain(|condition| condition.type_ != SETTLED);
    }
    for own in [SCHEDULED, SETTLED].into_iter().filter_map(|type_| condition::find(&scheduling.conditions, type_)) {
        condition::set(&mut status.conditions, own.clone(), own.last_transition_time);
    }
}
