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
use navarch_api::observation::Observation;
use navarch_api::quota::Quota;
use navarch_api::work::{ResourceHealth, Work};
use navarch_planner::{Index, StoredNamespace, StoredSharedWork, StoredWork};
use navarch_runtime::{Cache, Key, Recorder};

use crate::caches::Caches;
use crate::executor::Executor;
use crate::index::SharedIndex;

type Version<'a, T> = Option<&'a Arc<T>>;

struct Reporter<'a> {
    index: &'a Index,
    successes: &'a Recorder,
}

/// Call this as the leader, once the caches are filled.
pub fn subscribe(caches: &Caches, executor: &Executor, successes: Recorder) {
    let context = (executor.index.clone(), Arc::new(successes));
    on(&context, &caches.bindings.namespaced, binding_changed);
    on(&context, &caches.bindings.global, binding_changed);
    on(&context, &executor.works.cache, work_changed);
    on(&context, &executor.shared_works.cache, shared_work_changed);
    on(&context, &caches.clusters, cluster_changed);
    on(&context, &caches.namespaces, namespace_changed);
    on(&context, &caches.quotas, quota_changed);
}

fn on<T: Send + Sync + 'static>(
    context: &(Arc<SharedIndex>, Arc<Recorder>),
    cache: &Cache<T>,
    changed: fn(&Reporter, &Key, Version<T>, Version<T>),
) {
    let (index, successes) = context.clone();
    cache.subscribe(move |key, old, new| {
        changed(&Reporter { index: &index.read(), successes: &successes }, key, old, new)
    });
}

fn binding_changed(reporter: &Reporter, key: &Key, old: Version<Binding>, new: Version<Binding>) {
    let Some(new) = new.filter(|_| reporter.index.asks_for(&key.namespace, SUCCESS_EVENTS)) else { return };
    let old = old.cloned().unwrap_or_default();
    spec_changed(reporter, &old, new);
    if new.status.last_scheduled_time != old.status.last_scheduled_time
        && condition::is_true(&new.status.conditions, SCHEDULED)
    {
        note_on_both(reporter, new, "ScheduleBindingSucceed", &format!("it is placed in {}", placement(new)));
    }
    let items = &new.status.aggregated_status;
    if *items != old.status.aggregated_status || new.status.reports_digest != old.status.reports_digest {
        let healthy = items.iter().filter(|item| item.health == Some(ResourceHealth::Healthy)).count();
        let message = format!("it is healthy in {healthy} of {} clusters", items.len());
        note_on_both(reporter, new, "AggregateStatusSucceed", &message);
    }
}

fn spec_changed(reporter: &Reporter, old: &Binding, new: &Binding) {
    let note = |reason, message: String| reporter.successes.note(new.spec.resource.subject(), reason, message);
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
        if let Some(parent) = reporter.index.binding(&Key::new(&parent.namespace, &parent.name)) {
            let message = format!("{} {} follows it to {}", spec.resource.kind, spec.resource.name, placement(parent));
            reporter.successes.note(parent.subject(), "SyncScheduleResultToDependenciesSucceed", message);
        }
    }
}

fn shared_work_changed(reporter: &Reporter, _: &Key, old: Version<StoredSharedWork>, new: Version<StoredSharedWork>) {
    let works = new.map_or(&[][..], |new| &new.works);
    if works.first().is_some_and(|work| reporter.index.asks_for(work.object_namespace(), SUCCESS_EVENTS)) {
        for work in works {
            work_changed(reporter, &work.key, old.and_then(|old| old.work(&work.key)), Some(work));
        }
    }
}

fn work_changed(reporter: &Reporter, _: &Key, old: Version<StoredWork>, new: Version<StoredWork>) {
    let Some(new) =
        new.filter(|work| !work.terminating && reporter.index.asks_for(work.object_namespace(), SUCCESS_EVENTS))
    else {
        return;
    };
    let (before, work) = (old.map(|old| old.full()).unwrap_or_default(), new.full());
    if before.metadata.generation != work.metadata.generation {
        work_written(reporter, new, &work);
    }
    let note = |reason, message: &str| reporter.successes.note(new.subject(), reason, message);
    let is_applied = |work: &Work| {
        let observed = Observation::from_status(work.status.clone(), work.metadata.generation.unwrap_or_default());
        observed.outcome.is_some_and(|outcome| outcome.is_applied())
    };
    if is_applied(&work) && !is_applied(&before) {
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

fn work_written(reporter: &Reporter, stored: &StoredWork, work: &Work) {
    let cluster = stored.cluster();
    if let Some(binding) = stored.binding.as_ref().and_then(|key| reporter.index.binding(key)) {
        // One message for all of its clusters, which the recorder writes once.
        let message = format!("Works are written for {}", placement(binding));
        note_on_both(reporter, binding, "SyncWorkSucceed", &message);
        let keys = [annotation::APPLIED_OVERRIDES, annotation::APPLIED_CLUSTER_OVERRIDES];
        if keys.iter().any(|key| work.annotation(key).is_some()) {
            let message = format!("overrides change its copy in {cluster}");
            reporter.successes.note(binding.spec.resource.subject(), "ApplyOverridePolicySucceed", message);
        }
    } else if let Some(quota) = stored.quota.as_ref().and_then(|key| reporter.index.quota(key)) {
        reporter.successes.note(quota.subject(), "SyncWorkSucceed", format!("its Work for {cluster} is written"));
    } else if let Some(object) = stored.object.as_ref().filter(|object| object.name == IMPERSONATOR) {
        let message = format!("generation {} of {object} is written", stored.generation);
        note_on_cluster(reporter, cluster, "SyncImpersonationConfigSucceed", message);
    }
}

fn cluster_changed(reporter: &Reporter, _: &Key, old: Version<Cluster>, new: Version<Cluster>) {
    let Some((old, new)) = old.zip(new) else { return };
    if old.spec.taints != new.spec.taints && reporter.index.asks_for("", SUCCESS_EVENTS) {
        let taints = Vec::from_iter(new.spec.taints.iter().map(ToString::to_string)).join(", ");
        reporter.successes.note(new.public_subject(), "TaintClusterSucceed", format!("its taints are [{taints}]"));
    }
}

fn namespace_changed(reporter: &Reporter, key: &Key, old: Version<StoredNamespace>, new: Version<StoredNamespace>) {
    let (reason, change) = match (old, new) {
        (None, Some(_)) => ("CreateExecutionSpaceSucceed", "created"),
        (Some(_), None) => ("RemoveExecutionSpaceSucceed", "removed"),
        _ => return,
    };
    if let Some(cluster) =
        names::cluster_of_namespace(&key.name).filter(|_| reporter.index.asks_for("", SUCCESS_EVENTS))
    {
        note_on_cluster(reporter, cluster, reason, format!("namespace {} is {change}", key.name));
    }
}

fn quota_changed(reporter: &Reporter, key: &Key, old: Version<Quota>, new: Version<Quota>) {
    let Some((old, new)) = old.zip(new).filter(|_| reporter.index.asks_for(&key.namespace, SUCCESS_EVENTS)) else {
        return;
    };
    let note = |reason, message: String| reporter.successes.note(new.subject(), reason, message);
    let (before, status) = (&old.status, &new.status);
    if before.aggregated_status != status.aggregated_status {
        note("AggregateStatusSucceed", format!("{} clusters report their usage", status.aggregated_status.len()));
    }
    if (&before.overall, &before.overall_used) != (&status.overall, &status.overall_used) {
        note("CollectOverallStatusSucceed", format!("the namespace uses {}", serde_json::json!(status.overall_used)));
    }
}

fn note_on_both(reporter: &Reporter, binding: &Binding, reason: &'static str, message: &str) {
    reporter.successes.note(binding.spec.resource.subject(), reason, message);
    reporter.successes.note(binding.subject(), reason, message);
}

fn note_on_cluster(reporter: &Reporter, name: &str, reason: &'static str, message: String) {
    if let Some(cluster) = reporter.index.fleet().get(name) {
        reporter.successes.note(cluster.public_subject(), reason, message);
    }
}

fn placement(binding: &Binding) -> String {
    let shares = binding.spec.clusters.iter().map(|target| match target.replicas {
        0 => target.name.clone(),
        replicas => format!("{} ({replicas})", target.name),
    });
    format!("[{}]", Vec::from_iter(shares).join(", "))
}
