//! What each change on the hub concerns: the indexes to update, and the keys to queue.
//!
//! These run inside a cache's update, so they only read and queue. A change costs work in proportion to what it can
//! affect, and one that only a status write caused reaches the status controller alone.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation;
use navarch_api::names;
use navarch_api::overrides::Override;
use navarch_api::policy::{Policy, ResourceSelector};
use navarch_interpreter::Changes;
use navarch_runtime::finalizers::key_of;
use navarch_runtime::{Cache, Key};

use crate::clusters::CAPACITY_INTERVAL;
use crate::hub::{All, Hub};
use crate::namespaces::StoredNamespace;
use crate::pipeline::{self, Urgency, dependencies, enqueue, enqueue_binding};
use crate::scoped::scope;
use crate::status::Awaits;
use crate::templates::{GroupKind, StoredTemplate, TemplateKey, kinds};
use crate::works::StoredWork;

/// Lets the reports of a binding's clusters, which tend to come together, make one write.
const REPORT_WINDOW: Duration = Duration::from_millis(50);
/// A burst of bindings makes one write of their quota's status in this time.
const QUOTA_WINDOW: Duration = Duration::from_millis(500);
/// The garbage collector and the pipeline get this long to remove a deleted binding's Works first.
const ORPHAN_DELAY: Duration = Duration::from_secs(2);

pub type Version<'a, T> = Option<&'a Arc<T>>;

pub fn subscribe(hub: &Arc<Hub>) {
    on(hub, &hub.clusters, cluster_changed);
    on(hub, &hub.works.cache, work_changed);
    on(hub, &hub.namespaces, namespace_changed);
    for cache in [&hub.policies.namespaced, &hub.policies.global] {
        on(hub, cache, policy_changed);
    }
    for cache in [&hub.overrides.namespaced, &hub.overrides.global] {
        on(hub, cache, override_changed);
    }
    for cache in [&hub.bindings.namespaced, &hub.bindings.global] {
        on(hub, cache, binding_changed);
    }
    on(hub, &hub.priority_classes, |hub, _, _, _| {
        let policies: Vec<_> = hub.prioritised.read().iter().filter_map(|key| hub.policies.get(key)).collect();
        policies.iter().for_each(|policy| enqueue_selected(hub, policy.namespace(), &policy.spec.resource_selectors));
    });
    on(hub, &hub.quotas, |hub, key, old, new| {
        hub.queues.quotas.add(key.clone());
        if old.map(|it| &it.spec) != new.map(|it| &it.spec) {
            pipeline::retry_unplaced(hub);
        }
    });
    on(hub, &hub.taint_policies, reaction_changed);
    on(hub, &hub.remedies, reaction_changed);
    on(hub, &hub.rebalancers, |hub, key, _, _| hub.queues.rebalancers.add(key.clone()));
    on(hub, &hub.roles, proxy_rights_changed);
    on(hub, &hub.role_bindings, proxy_rights_changed);
    on(hub, &hub.api_services, |hub, _, _, _| kinds::rediscover(hub));
    on(hub, &hub.rules.customizations, |hub, _, _, _| hub.queues.rules.add(All));
    on(hub, &hub.rules.webhooks, |hub, _, _, _| hub.queues.rules.add(All));
    on(hub, &hub.rules.crds, |hub, _, _, _| {
        hub.queues.rules.add(All);
        kinds::rediscover(hub);
    });
}

pub fn on<T: Send + Sync + 'static>(hub: &Arc<Hub>, cache: &Cache<T>, changed: fn(&Hub, &Key, Version<T>, Version<T>)) {
    let hub = Arc::downgrade(hub);
    cache.subscribe(move |key, old, new| {
        if let Some(hub) = hub.upgrade() {
            changed(&hub, key, old, new);
        }
    });
}

pub fn template_changed(hub: &Hub, key: &TemplateKey, old: Version<StoredTemplate>, new: Version<StoredTemplate>) {
    if old.zip(new).is_some_and(|(old, new)| old.delivers_like(new)) {
        hub.bindings_by_template.get(key).into_iter().for_each(|binding| hub.queues.statuses.add(binding));
        return;
    }
    let is_edit = old.zip(new).is_some_and(|(old, new)| old.facts.digest != new.facts.digest);
    if is_edit || !hub.template_echoes.expects(key) {
        enqueue(hub, key.clone(), if is_edit { Urgency::Edit } else { Urgency::Fresh });
    }
    if new.is_none() {
        dependencies::enqueue_parents(hub, key);
    }
}

/// Everything of a kind has just been listed. What changed while nobody watched goes first.
pub fn kind_synced(hub: &Hub, kind: &GroupKind) {
    let mut templates = hub.templates.select(kind, "", "");
    // Workers start on the first key while the rest are still being queued.
    templates.sort_by_cached_key(|template| Reverse(pipeline::queue_priority(hub, &template.template_key())));
    for template in templates {
        let key = kind.object(template.key());
        let is_bound = hub.bindings_of(&key).iter().any(|binding| template.facts.is_bound_in(binding));
        enqueue(hub, key, if is_bound { Urgency::Recheck } else { Urgency::Fresh });
    }
    for key in hub.bindings_by_template.keys().into_iter().filter(|key| key.kind == *kind) {
        enqueue(hub, key, Urgency::Recheck);
    }
    for key in hub.parents_by_dependency.keys().iter().filter(|key| key.kind == *kind) {
        dependencies::enqueue_parents(hub, key);
    }
}

pub fn hub_apis_changed(hub: &Hub) {
    hub.policies.values().iter().for_each(|it| hub.queues.policies.add(key_of(&it.metadata)));
}

pub fn rules_changed(hub: &Hub, changes: &Changes) {
    if changes.is_empty() {
        return;
    }
    for binding in hub.bindings.values().iter().filter(|binding| changes.covers(&binding.spec.resource.gvk())) {
        enqueue_binding(hub, binding, Urgency::Fresh);
    }
    // Templates that a failing rule has kept from getting a binding.
    for template in hub.templates.kinds().iter().flat_map(|watched| watched.cache.values()) {
        if changes.covers(&template.facts.gvk) {
            enqueue(hub, template.template_key(), Urgency::Recheck);
        }
    }
    hub.clusters.values().iter().filter_map(|cluster| hub.member(cluster.name())).for_each(|it| it.rules_changed());
}

fn cluster_changed(hub: &Hub, key: &Key, old: Version<Cluster>, new: Version<Cluster>) {
    match new {
        Some(cluster) => hub.fleet.write().insert(cluster.clone()),
        None => {
            hub.fleet.write().remove(&key.name);
            hub.members.write().remove(&key.name);
        }
    }
    hub.queues.clusters.add(key.name.clone());
    hub.queues.reactions.add(key.name.clone());
    let was_stuck = old.map_or(&[][..], |old| &old.status.unschedulable);
    for stuck in new.iter().flat_map(|new| &new.status.unschedulable).filter(|it| !was_stuck.contains(it)) {
        let deployment = GroupKind::new("apps/v1", "Deployment").object(Key::new(&stuck.namespace, &stuck.deployment));
        enqueue(hub, deployment, Urgency::Recheck);
    }
    let is_same_target = |(old, new): (&Arc<Cluster>, &Arc<Cluster>)| {
        (old.labels(), &old.spec, old.is_terminating(), &old.status.api_enablements)
            == (new.labels(), &new.spec, new.is_terminating(), &new.status.api_enablements)
    };
    pipeline::retry_unplaced(hub);
    if !old.zip(new).is_some_and(is_same_target) {
        enqueue_concerned(hub, &key.name, [old, new]);
        enqueue_unbound_works(hub, &key.name);
    }
    if old.map(|it| it.is_ready()) != new.map(|it| it.is_ready()) {
        let steered = hub.bindings.values().into_iter().filter(|it| navarch_planner::follows_readiness(it));
        steered.for_each(|binding| enqueue_binding(hub, &binding, Urgency::Recheck));
        let works = hub.works.in_cluster(&key.name);
        works.iter().filter_map(|work| work.binding.clone()).for_each(|binding| hub.queues.statuses.add(binding));
    }
}

/// Makes the passes that are creating a binding repeat, since a search of the bindings cannot find theirs.
fn note_search(hub: &Hub) {
    hub.searches.fetch_add(1, Ordering::SeqCst);
}

/// Queues the workloads that are in a cluster, or that either of its versions could be chosen for.
fn enqueue_concerned(hub: &Hub, name: &str, versions: [Version<Cluster>; 2]) {
    note_search(hub);
    let is_concerned = |binding: &Arc<Binding>| {
        let spec = &binding.spec;
        let is_named = |placement| versions.iter().flatten().any(|it| navarch_planner::names_cluster(placement, it));
        targets(binding, name)
            || spec.placement.as_ref().is_some_and(is_named)
            || navarch_planner::follows_readiness(binding)
    };
    let present = hub.works.in_cluster(name).into_iter().filter_map(|work| hub.bindings.get(work.binding.as_ref()?));
    for binding in hub.bindings.values().into_iter().filter(is_concerned).chain(present) {
        enqueue_binding(hub, &binding, Urgency::Recheck);
    }
}

fn targets(binding: &Binding, cluster: &str) -> bool {
    let required = binding.spec.required_by.iter().flat_map(|it| &it.clusters);
    binding.spec.clusters.iter().chain(required).any(|target| target.name == cluster)
}

fn enqueue_unbound_works(hub: &Hub, cluster: &str) {
    hub.queues.impersonation.add(cluster.to_owned());
    // The first listing queues every namespace anyway.
    if hub.namespaces.is_synced() && hub.clusters.is_synced() {
        hub.queues.unfurnished.add(cluster.to_owned());
    }
    hub.quotas.values().iter().for_each(|quota| hub.queues.quotas.add(key_of(&quota.metadata)));
}

fn reaction_changed<T>(hub: &Hub, _: &Key, _: Version<T>, _: Version<T>) {
    hub.clusters.values().iter().for_each(|cluster| hub.queues.reactions.add(cluster.name().to_owned()));
}

fn enqueue_quotas(hub: &Hub, namespace: &str) {
    for quota in hub.quotas.in_namespace(namespace) {
        hub.queues.quotas.add_after(key_of(&quota.metadata), QUOTA_WINDOW);
    }
}

fn enqueue_namespaces(hub: &Hub) {
    for namespace in hub.namespaces.values() {
        hub.queues.namespaces.add_with_priority(namespace.template.facts.name.clone(), -1);
    }
}

fn namespace_changed(hub: &Hub, key: &Key, old: Version<StoredNamespace>, new: Version<StoredNamespace>) {
    hub.queues.namespaces.add(key.name.clone());
    if let Some(cluster) = names::cluster_of_namespace(&key.name) {
        hub.queues.clusters.add(cluster.to_owned());
        enqueue_unbound_works(hub, cluster);
    }
    if old.map(|it| &it.allowed) != new.map(|it| &it.allowed) {
        note_search(hub);
        let bindings = hub.bindings.namespaced.in_namespace(&key.name);
        bindings.iter().for_each(|binding| enqueue_binding(hub, binding, Urgency::Fresh));
        enqueue_quotas(hub, &key.name);
    }
    if old.is_none() {
        // A template waits for its namespace, whose annotation may confine it.
        let templates = hub.templates.kinds().into_iter().flat_map(|watched| watched.cache.in_namespace(&key.name));
        templates.for_each(|template| enqueue(hub, template.template_key(), Urgency::Fresh));
    }
}

fn policy_changed(hub: &Hub, key: &Key, old: Version<Policy>, new: Version<Policy>) {
    // A claim needs the policy's permanent id, which the policy controller adds if admission has not.
    match new.filter(|policy| policy.permanent_id().is_some()) {
        Some(policy) => hub.policy_index.write().insert(policy.clone()),
        None => hub.policy_index.write().remove(scope(key), &key.name),
    };
    match new.is_some_and(|policy| policy.spec.schedule_priority.is_some()) {
        true => hub.prioritised.write().insert(key.clone()),
        false => hub.prioritised.write().remove(key),
    };
    hub.queues.policies.add(key.clone());
    for policy in old.into_iter().chain(new) {
        enqueue_selected(hub, scope(key), &policy.spec.resource_selectors);
    }
    let selectors = new.iter().flat_map(|policy| &policy.spec.resource_selectors);
    selectors.for_each(|selector| want(hub, &GroupKind::new(&selector.api_version, &selector.kind)));
}

fn override_changed(hub: &Hub, key: &Key, old: Version<Override>, new: Version<Override>) {
    match new {
        Some(policy) => hub.override_index.write().insert(policy.clone()),
        None => hub.override_index.write().remove(scope(key), &key.name),
    };
    for policy in old.into_iter().chain(new) {
        enqueue_selected(hub, scope(key), &policy.spec.resource_selectors);
        if policy.spec.resource_selectors.is_empty() {
            note_search(hub);
            let bindings =
                scope(key).map_or_else(|| hub.bindings.values(), |it| hub.bindings.namespaced.in_namespace(it));
            bindings.iter().for_each(|binding| enqueue_binding(hub, binding, Urgency::Recheck));
        }
    }
    if scope(key).is_none() {
        enqueue_namespaces(hub);
    }
    if old.is_none() || new.is_none() {
        let peers = hub.policies.cache(key).in_namespace(&key.namespace);
        for policy in peers.iter().filter(|policy| policy.spec.dependent_overrides.contains(&key.name)) {
            enqueue_selected(hub, scope(key), &policy.spec.resource_selectors);
        }
    }
}

fn binding_changed(hub: &Hub, key: &Key, old: Version<Binding>, new: Version<Binding>) {
    let template = |binding: &Arc<Binding>| TemplateKey::referenced(&binding.spec.resource);
    hub.bindings_by_template.refile(key, old.map(template), new.map(template));
    hub.queues.ledger.add_after(key.clone(), CAPACITY_INTERVAL + Duration::from_secs(1));
    let has_same_orders = |(old, new): (&Arc<Binding>, &Arc<Binding>)| {
        (&old.spec, old.labels(), &old.metadata.annotations, &old.metadata.owner_references, old.is_terminating())
            == (
                &new.spec,
                new.labels(),
                &new.metadata.annotations,
                &new.metadata.owner_references,
                new.is_terminating(),
            )
    };
    if old.zip(new).is_some_and(has_same_orders) {
        hub.queues.statuses.add_after(key.clone(), REPORT_WINDOW);
        return;
    }
    pipeline::binding_stored(hub, key, old, new);
    if let Some(namespace) = scope(key) {
        enqueue_quotas(hub, namespace);
    }
    for binding in old.into_iter().chain(new) {
        if !hub.binding_echoes.expects(key) || old.map(template).zip(new.map(template)).is_some_and(|(a, b)| a != b) {
            enqueue_binding(hub, binding, Urgency::Recheck);
        }
        want(hub, &template(binding).kind);
    }
    if old.into_iter().chain(new).any(|binding| binding.annotation(annotation::DEPENDENCIES).is_some()) {
        let [before, after] =
            [old, new].map(|binding| binding.map(|it| dependencies::declared(it)).unwrap_or_default());
        hub.parents_by_dependency.refile(key, before.iter().map(|it| it.key()), after.iter().map(|it| it.key()));
        for dependency in before.iter().chain(&after) {
            dependency.enqueue(hub);
        }
        after.iter().for_each(|dependency| want(hub, &dependency.key().kind));
    }
    if new.is_none() {
        hub.progress.lock().remove(key);
        hub.queues.orphans.add_after(key.clone(), ORPHAN_DELAY);
    }
}

fn work_changed(hub: &Hub, key: &Key, old: Version<StoredWork>, new: Version<StoredWork>) {
    let owner = |work: &Arc<StoredWork>| work.binding.clone();
    hub.works_by_binding.refile(key, old.and_then(owner), new.and_then(owner));
    let Some(work) = new.or(old) else { return };
    if let Some(member) = hub.member(work.cluster()) {
        member.work_changed(key, old.map(Arc::as_ref), new.map(Arc::as_ref));
    }
    if new.is_some_and(|work| work.awaits_hub()) {
        hub.queues.finalizers.add(key.clone());
    }
    work.quota.iter().for_each(|quota| hub.queues.quotas.add_after(quota.clone(), REPORT_WINDOW));
    // Ours or not, a change of anything but status is checked against what the Work should hold.
    let orders = |work: &Arc<StoredWork>| (work.generation, work.terminating, work.id.clone(), work.binding.clone());
    let is_edited = old.is_some() && old.map(orders) != new.map(orders);
    if is_edited && let Some(object) = work.object.as_ref().filter(|object| object.key.namespace.is_empty()) {
        match object.kind == GroupKind::namespace() {
            true => hub.queues.namespaces.add(object.key.name.clone()),
            false => hub.queues.impersonation.add(work.cluster().to_owned()),
        }
    }
    let is_newly_applied = work.applied && old.is_some_and(|old| !old.applied);
    let is_newly_answered = work.answered && old.is_some_and(|old| !old.answered);
    for key in old.into_iter().chain(new).filter_map(|work| work.binding.as_ref()) {
        let Some(binding) = hub.bindings.get(key) else {
            hub.queues.orphans.add_after(key.clone(), ORPHAN_DELAY);
            continue;
        };
        hub.queues.statuses.add_after(key.clone(), REPORT_WINDOW);
        let is_awaited = || hub.progress.lock().get(key).is_some_and(|it| it.awaits == Awaits::Member);
        // A write whose answer was lost can land after the binding has left the cluster.
        let is_stray = old.is_none() && !targets(&binding, work.cluster());
        if is_edited || is_stray || is_newly_applied && is_awaited() || navarch_planner::follows_health(&binding) {
            enqueue_binding(hub, &binding, Urgency::Recheck);
        }
        if is_edited && work.terminating {
            dependencies::declared(&binding).iter().for_each(|dependency| dependency.enqueue(hub));
        }
        if is_newly_answered {
            dependencies::enqueue_parents(hub, &TemplateKey::referenced(&binding.spec.resource));
        }
    }
}

fn proxy_rights_changed<T: PartialEq>(hub: &Hub, _: &Key, old: Version<T>, new: Version<T>) {
    if old != new {
        hub.clusters.values().iter().for_each(|cluster| hub.queues.impersonation.add(cluster.name().to_owned()));
    }
}

pub fn enqueue_selected(hub: &Hub, namespace: Option<&str>, selectors: &[ResourceSelector]) {
    for selector in selectors {
        let kind = GroupKind::new(&selector.api_version, &selector.kind);
        for template in hub.templates.select(&kind, namespace.unwrap_or(&selector.namespace), &selector.name) {
            enqueue(hub, template.template_key(), Urgency::Recheck);
        }
    }
}

pub fn want(hub: &Hub, kind: &GroupKind) {
    if !hub.templates.is_watched(kind) {
        hub.queues.kinds.add(All);
    }
}
