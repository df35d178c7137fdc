//! What queues a rollout, and what a rollout queues. For an object under no policy, each is one failed lookup.

use std::sync::Arc;
use std::time::Duration;

use navarch_api::cluster::Cluster;
use navarch_api::rollout::{Phase, RolloutPolicy, RolloutStatus, StagedRollout};
use navarch_runtime::Key;

use super::{Copies, Tracked};
use crate::hub::Hub;
use crate::pipeline::{Urgency, enqueue};
use crate::scoped::scope;
use crate::templates::TemplateKey;
use crate::triggers::{Version, enqueue_selected, on, want};
use crate::works::StoredWork;

/// A part is pruned no sooner than this after it is first seen, so that a write that names it, and that timed out
/// or was cut off by a restart, has shown up.
const NEW_PART_GRACE: Duration = Duration::from_secs(60);

pub fn subscribe(hub: &Arc<Hub>) {
    let rollouts = &hub.rollouts;
    hub.metrics.rollouts.reset();
    on(hub, &rollouts.policies.namespaced, policy_changed);
    on(hub, &rollouts.policies.global, policy_changed);
    on(hub, &rollouts.cache, rollout_changed);
    on(hub, &hub.works.cache, work_changed);
    on(hub, &hub.clusters, cluster_changed);
    for cache in [&rollouts.store.plain, &rollouts.store.secret] {
        on(hub, cache, |hub, key, _, _| hub.rollouts.unused.add_after(key.name.clone(), NEW_PART_GRACE));
    }
}

/// The pipeline is looking at an object, so it, its overrides or its placement may have changed.
pub fn touch(hub: &Hub, object: &TemplateKey) {
    let rollouts = &hub.rollouts;
    rollouts.involving(object).iter().for_each(|rollout| rollouts.queue.add(rollout.object()));
    if hub.templates.get(object).is_some_and(|template| rollouts.policy_index.read().select(&template.facts).is_some())
    {
        rollouts.queue.add(object.clone());
    }
}

fn policy_changed(hub: &Hub, key: &Key, old: Version<RolloutPolicy>, new: Version<RolloutPolicy>) {
    let rollouts = &hub.rollouts;
    match new {
        Some(policy) => rollouts.policy_index.write().insert(policy.clone()),
        None => rollouts.policy_index.write().remove(scope(key), &key.name),
    }
    old.into_iter().chain(new).for_each(|policy| enqueue_selected(hub, scope(key), &policy.spec.resource_selectors));
    let mut governed = scope(key).map_or_else(|| rollouts.cache.values(), |it| rollouts.cache.in_namespace(it));
    governed.retain(|rollout| rollout.status.policy.name == key.name);
    governed.into_iter().for_each(|rollout| rollouts.queue.add(Tracked(rollout).object()));
}

fn rollout_changed(hub: &Hub, key: &Key, old: Version<StagedRollout>, new: Version<StagedRollout>) {
    let rollouts = &hub.rollouts;
    let (old, new) = (old.cloned().map(Tracked), new.cloned().map(Tracked));
    rollouts.by_object.refile(key, old.iter().flat_map(Tracked::objects), new.iter().flat_map(Tracked::objects));
    let (before, after) = (old.iter().flat_map(Tracked::stored_parts), new.iter().flat_map(Tracked::stored_parts));
    rollouts.by_stored_part.refile(key, before.clone(), after);
    before.filter(|name| rollouts.by_stored_part.get(name).is_empty()).for_each(|name| rollouts.unused.add(name));
    let (was, is) = (old.as_ref().map(Tracked::status), new.as_ref().map(Tracked::status));
    hub.metrics.rollouts.moved(was.map(|it| it.phase), is.map(|it| it.phase));
    for rollout in old.iter().chain(&new) {
        rollouts.queue.add(rollout.object());
        if was.map(orders) != is.map(orders) {
            rollout.objects().iter().for_each(|object| revisit(hub, object));
        }
    }
}

/// All of a status that the pipeline acts on.
fn orders(status: &RolloutStatus) -> impl PartialEq {
    let given: Vec<_> = status.clusters.iter().map(|it| (&it.name, it.revision)).collect();
    let terms = (status.phase.has_failed(), status.policy.spec.stage_deletion, &status.template_uid);
    (&status.revisions, status.stable_revision, given, terms)
}

/// Has the object's Works looked over, whether or not it still has a template and a binding.
fn revisit(hub: &Hub, object: &TemplateKey) {
    want(hub, &object.kind);
    enqueue(hub, object.clone(), Urgency::Fresh);
    Copies::owners(hub, object).into_iter().for_each(|binding| hub.queues.orphans.add(binding));
}

fn work_changed(hub: &Hub, _: &Key, old: Version<StoredWork>, new: Version<StoredWork>) {
    let Some(work) = new.or(old) else { return };
    let binding = work.binding.as_ref().and_then(|binding| hub.bindings.get(binding));
    let Some(object) = binding.map(|it| TemplateKey::referenced(&it.spec.resource)).or(work.object.clone()) else {
        return;
    };
    let standing = |work: &Arc<StoredWork>| (work.part.clone(), work.answered, work.terminating);
    for rollout in hub.rollouts.involving(&object) {
        let is_settled = rollout.status().phase == Phase::Complete;
        let is_news = old.map(standing) != new.map(standing);
        if is_news || !is_settled {
            hub.rollouts.queue.add(rollout.object());
        }
        // A workload waits for its dependencies to arrive, and they wait for it to let go of them.
        if is_news && !is_settled {
            rollout.objects().iter().filter(|other| **other != object).for_each(|other| revisit(hub, other));
        }
    }
}

fn cluster_changed(hub: &Hub, _: &Key, old: Version<Cluster>, new: Version<Cluster>) {
    if old.map(|it| (it.is_ready(), it.labels(), &it.spec)) != new.map(|it| (it.is_ready(), it.labels(), &it.spec)) {
        let under_way = hub.rollouts.cache.values().into_iter().filter(|it| it.status.phase != Phase::Complete);
        under_way.for_each(|rollout| hub.rollouts.queue.add(Tracked(rollout).object()));
    }
}
