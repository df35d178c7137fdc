//! An Event for each step that succeeds, under Karmada's reasons, where `navarch.io/success-events` asks for them.
//!
//! They are read off the changes of stored objects, so no controller knows of them, an agent's Works get them too, and a
//! restart repeats none.

use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::condition::{self, Condition};
use navarch_api::keys::annotation::{self, SUCCESS_EVENTS};
use navarch_api::keys::condition::{DISPATCHING, SCHEDULED};
use navarch_api::keys::{IMPERSONATOR, label};
use navarch_api::names;
use navarch_api::quota::Quota;
use navarch_api::work::{ResourceHealth, Work};
use navarch_runtime::{Key, Subject};

use crate::hub::Hub;
use crate::namespaces::{StoredNamespace, asks_for};
use crate::triggers::{Version, on};
use crate::works::StoredWork;

/// Call this as the leader, once the caches are filled.
pub fn subscribe(hub: &Arc<Hub>) {
    on(hub, &hub.bindings.namespaced, binding_changed);
    on(hub, &hub.bindings.global, binding_changed);
    on(hub, &hub.works.cache, work_changed);
    on(hub, &hub.clusters, cluster_changed);
    on(hub, &hub.namespaces, namespace_changed);
    on(hub, &hub.quotas, quota_changed);
}

fn binding_changed(hub: &Hub, key: &Key, old: Version<Binding>, new: Version<Binding>) {
    let Some(new) = new.filter(|_| asks_for(hub, &key.namespace, SUCCESS_EVENTS)) else { return };
    let old = old.cloned().unwrap_or_default();
    spec_changed(hub, &old, new);
    if new.status.last_scheduled_time != old.status.last_scheduled_time
        && condition::is_true(&new.status.conditions, SCHEDULED)
    {
        note_on_both(hub, new, "ScheduleBindingSucceed", &format!("it is placed in {}", placement(new)));
    }
    let items = &new.status.aggregated_status;
    if *items != old.status.aggregated_status {
        let healthy = items.iter().filter(|item| item.health == Some(ResourceHealth::Healthy)).count();
        let message = format!("it is healthy in {healthy} of {} clusters", items.len());
        note_on_both(hub, new, "AggregateStatusSucceed", &message);
    }
}

fn spec_changed(hub: &Hub, old: &Binding, new: &Binding) {
    let note = |reason, message: String| hub.successes.note(template_of(new), reason, message);
    let (before, spec) = (&old.spec, &new.spec);
    let claim = |it: &Binding| it.label(label::POLICY_ID).or(it.label(label::CLUSTER_POLICY_ID)).map(str::to_owned);
    let policy = new.annotation(annotation::POLICY_NAME).or(new.annotation(annotation::CLUSTER_POLICY_NAME));
    if let Some(policy) = policy.filter(|_| claim(old) != claim(new) || before.placement != spec.placement) {
        note("ApplyPolicySucceed", format!("policy {policy} applies to it"));
    }
    if spec.has_replicas() && (!before.has_replicas() || before.replicas != spec.replicas) {
        note("GetReplicasSucceed", format!("it asks for {} replicas", spec.replicas));
    }
    if !spec.components.is_empty() && before.components != spec.components {
        note("GetComponentsSucceed", format!("it has {} components", spec.components.len()));
    }
    let dependencies = new.annotation(annotation::DEPENDENCIES);
    if let Some(list) = dependencies.filter(|_| dependencies != old.annotation(annotation::DEPENDENCIES)) {
        note("GetDependenciesSucceed", format!("it depends on {list}"));
    }
    // Whoever writes a binding can name any parent in it, and must cause no Event in another namespace.
    let parents = spec.required_by.iter().filter(|parent| parent.namespace == new.namespace().unwrap_or_default());
    for parent in parents.filter(|parent| !before.required_by.contains(parent)) {
        if let Some(parent) = hub.bindings.get(&Key::new(&parent.namespace, &parent.name)) {
            let message = format!("{} {} follows it to {}", spec.resource.kind, spec.resource.name, placement(&parent));
            hub.successes.note(hub.binding_subject(&parent), "SyncScheduleResultToDependenciesSucceed", message);
        }
    }
}

fn work_changed(hub: &Hub, _: &Key, old: Version<StoredWork>, new: Version<StoredWork>) {
    let namespace = |work: &StoredWork| work.object.as_ref().map(|it| it.key.namespace.clone()).unwrap_or_default();
    let Some(new) = new.filter(|work| !work.terminating && asks_for(hub, &namespace(work), SUCCESS_EVENTS)) else {
        return;
    };
    let (before, work) = (old.map(|old| old.full()).unwrap_or_default(), new.full());
    if before.metadata.generation != work.metadata.generation {
        work_written(hub, new, &work);
    }
    let note = |reason, message: &str| hub.successes.note(new.subject(), reason, message);
    if new.applied && old.is_none_or(|old| !old.applied) {
        note("SyncSucceed", &format!("the cluster holds generation {}", new.generation));
    }
    let dispatches = |work: &Work| condition::find(&work.status.conditions, DISPATCHING).map(Condition::is_true);
    // Tools compare these two messages whole, so they are Karmada's.
    match dispatches(&work).filter(|now| Some(*now) != dispatches(&before)) {
        Some(true) => note("WorkDispatching", "Work is being dispatched to member clusters."),
        Some(false) => note("WorkDispatching", "Work dispatching is in a suspended state."),
        None => {}
    }
    for report in work.status.manifest_statuses.iter().filter(|it| !before.status.manifest_statuses.contains(it)) {
        let object = format!("{} {}", report.identifier.kind, report.identifier.name);
        if let Some(health) = report.health.filter(|health| *health != ResourceHealth::Unknown) {
            note("ReflectStatusSucceed", &format!("the status of {object} is collected"));
            note("InterpretHealthSucceed", &format!("{object} is {health:?}"));
        }
    }
}

fn work_written(hub: &Hub, stored: &StoredWork, work: &Work) {
    let cluster = stored.cluster();
    if let Some(binding) = stored.binding.as_ref().and_then(|key| hub.bindings.get(key)) {
        // One message for all of its clusters, which the recorder writes once.
        let message = format!("Works are written for {}", placement(&binding));
        note_on_both(hub, &binding, "SyncWorkSucceed", &message);
        let keys = [annotation::APPLIED_OVERRIDES, annotation::APPLIED_CLUSTER_OVERRIDES];
        if keys.iter().any(|key| work.annotation(key).is_some()) {
            let message = format!("overrides change its copy in {cluster}");
            hub.successes.note(template_of(&binding), "ApplyOverridePolicySucceed", message);
        }
    } else if let Some(quota) = stored.quota.as_ref().and_then(|key| hub.quotas.get(key)) {
        hub.successes.note(
            crate::quotas::subject(hub, &quota),
            "SyncWorkSucceed",
            format!("its Work for {cluster} is written"),
        );
    } else if let Some(object) = stored.object.as_ref().filter(|object| object.key.name == IMPERSONATOR) {
        let message = format!("generation {} of {object} is written", stored.generation);
        note_on_cluster(hub, cluster, "SyncImpersonationConfigSucceed", message);
    }
}

fn cluster_changed(hub: &Hub, _: &Key, old: Version<Cluster>, new: Version<Cluster>) {
    let Some((old, new)) = old.zip(new) else { return };
    if old.spec.taints != new.spec.taints && asks_for(hub, "", SUCCESS_EVENTS) {
        let taints = Vec::from_iter(new.spec.taints.iter().map(ToString::to_string)).join(", ");
        hub.successes.note(crate::clusters::subject(new), "TaintClusterSucceed", format!("its taints are [{taints}]"));
    }
}

fn namespace_changed(hub: &Hub, key: &Key, old: Version<StoredNamespace>, new: Version<StoredNamespace>) {
    let (reason, change) = match (old, new) {
        (None, Some(_)) => ("CreateExecutionSpaceSucceed", "created"),
        (Some(_), None) => ("RemoveExecutionSpaceSucceed", "removed"),
        _ => return,
    };
    if let Some(cluster) = names::cluster_of_namespace(&key.name).filter(|_| asks_for(hub, "", SUCCESS_EVENTS)) {
        note_on_cluster(hub, cluster, reason, format!("namespace {} is {change}", key.name));
    }
}

fn quota_changed(hub: &Hub, key: &Key, old: Version<Quota>, new: Version<Quota>) {
    let Some((old, new)) = old.zip(new).filter(|_| asks_for(hub, &key.namespace, SUCCESS_EVENTS)) else { return };
    let note = |reason, message: String| hub.successes.note(crate::quotas::subject(hub, new), reason, message);
    let (before, status) = (&old.status, &new.status);
    if before.aggregated_status != status.aggregated_status {
        note("AggregateStatusSucceed", format!("{} clusters report their usage", status.aggregated_status.len()));
    }
    if (&before.overall, &before.overall_used) != (&status.overall, &status.overall_used) {
        note("CollectOverallStatusSucceed", format!("the namespace uses {}", serde_json::json!(status.overall_used)));
    }
}

fn note_on_both(hub: &Hub, binding: &Binding, reason: &'static str, message: &str) {
    hub.successes.note(template_of(binding), reason, message);
    hub.successes.note(hub.binding_subject(binding), reason, message);
}

fn note_on_cluster(hub: &Hub, name: &str, reason: &'static str, message: String) {
    if let Some(cluster) = hub.cluster(name) {
        hub.successes.note(crate::clusters::subject(&cluster), reason, message);
    }
}

fn template_of(binding: &Binding) -> Subject {
    let it = binding.spec.resource.clone();
    Subject { api_version: it.api_version, kind: it.kind, namespace: it.namespace, name: it.name, uid: it.uid }
}

fn placement(binding: &Binding) -> String {
    let shares = binding.spec.clusters.iter().map(|target| match target.replicas {
        0 => target.name.clone(),
        replicas => format!("{} ({replicas})", target.name),
    });
    format!("[{}]", Vec::from_iter(shares).join(", "))
}
