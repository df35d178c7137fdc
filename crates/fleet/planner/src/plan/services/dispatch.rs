//! MultiClusterService: each consumer gets a Work for each slice of every other provider.
//!
//! The Service itself is a template like any other, which the MultiClusterService has claimed.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::cluster::Cluster;
use navarch_api::condition::{self, Condition};
use navarch_api::keys::{annotation, label};
use navarch_api::observation::Outcome;
use navarch_api::service::endpoints::{self, Slice};
use navarch_api::service::{self, ClusterSelector, DISPATCHED, MultiClusterService, SERVICE_APPLIED};
use navarch_api::{Digest, Key, Labels, ObjectRef, kinds, names};
use serde_json::{Value, json};

use super::providers::{self, Exclusion, Provider, Source, admit, slice_in};
use super::{Context, ServicePlan, list, remove, with_remarks};
use crate::action::{Manifest, Terms};
use crate::index::TrackedWork;
use crate::pass::{Existence, Needs};
use crate::plan::unbound::apply;
use crate::stamp::{Stamp, stamp};
use crate::stored::EndpointsWork;
use crate::tolerance::Tolerance;
use crate::wanted::WantedWork;

/// A Work that gives a consumer one slice.
struct Dispatched<'a> {
    work: &'a TrackedWork,
    provider: &'a str,
    content: Digest,
}

/// By consumer and slice.
type Existing<'a> = BTreeMap<(&'a str, &'a str), Dispatched<'a>>;

/// What is amiss, cluster by cluster.
#[derive(Default)]
struct Remarks {
    failures: Vec<String>,
    delays: Vec<String>,
}

pub fn plan(context: Context, plan: &mut ServicePlan) -> Result<(), Needs> {
    let Context { index, key, .. } = context;
    let stored = index.services().shared.get(key);
    let Some(shared) = stored.filter(|it| it.is_in_force()) else {
        return withdraw(context, stored.map(|it| &**it), plan);
    };

    let mut skipped = Vec::new();
    let mut choose = |role, named| choose(context, shared, role, named, &mut skipped, plan);
    let (sources, consumers) =
        (choose("provider", &shared.spec.provider_clusters), choose("consumer", &shared.spec.consumer_clusters));
    let existing = existing(context);
    let mut providers = Vec::new();
    for &cluster in &sources {
        providers.push(Provider::of(context, cluster, "", || last_written(&existing, cluster.name())));
    }
    providers::combine(&mut providers, Some(shared.subject()), plan);
    let mut remarks = dispatch(context, shared, &providers, &consumers, existing, plan);

    let mut updated = MultiClusterService::clone(shared);
    let clusters = BTreeSet::from_iter(sources.iter().chain(&consumers).map(|cluster| cluster.name()));
    let roles = [("provider", &sources), ("consumer", &consumers)];
    let vacant = roles.iter().find(|(_, clusters)| clusters.is_empty()).map(|(role, _)| format!("it has no {role}"));
    if let Some(applied) = service_applied(context, &clusters, vacant.as_deref(), &skipped) {
        publish(context, &mut updated, applied, ["SyncServiceSucceed", "SyncServiceFailed"], plan);
    }
    remarks.failures.extend(vacant);
    remarks.delays.extend(skipped);
    if let Some(dispatched) = dispatched(shared, &providers, remarks) {
        publish(
            context,
            &mut updated,
            dispatched,
            ["DispatchEndpointSliceSucceed", "DispatchEndpointSliceFailed"],
            plan,
        );
    }
    plan.shared = (updated.status != shared.status).then_some(updated);
    Ok(())
}

/// Takes the slices back from every consumer. The Service stays, until a policy takes it over or it is deleted.
fn withdraw(context: Context, stored: Option<&MultiClusterService>, plan: &mut ServicePlan) -> Result<(), Needs> {
    let Context { index, pass, key, .. } = context;
    let steps = Vec::from_iter(existing(context).values().filter_map(|it| remove(index, pass, it.work)));
    if stored.is_none() && !steps.is_empty() {
        let object = ObjectRef::new(kinds::MULTI_CLUSTER_SERVICE.gvk(), &key.namespace, &key.name);
        if *pass.lookup(&object)? != Existence::Absent {
            plan.works.retry = true;
            return Ok(());
        }
    }
    let service = service::service(key);
    let is_claimed = index.awaits_listing(&service.group_kind())
        || index.template(&service).is_some_and(|it| !it.terminating && it.facts.is_claimed_by_service());
    // A namespace that is being deleted has no template planned.
    let is_ending = index.namespace(&key.namespace).is_none_or(|it| it.template.terminating);
    plan.is_finalized = stored.is_some_and(|it| it.is_terminating()) && steps.is_empty() && (!is_claimed || is_ending);
    plan.works.clusters.extend(steps);
    Ok(())
}

/// The clusters that have a role. An empty list names all that the namespace may use.
fn choose<'a>(
    context: Context<'a>,
    shared: &MultiClusterService,
    role: &str,
    named: &[ClusterSelector],
    skipped: &mut Vec<String>,
    plan: &mut ServicePlan,
) -> Vec<&'a Cluster> {
    let Context { index, key, .. } = context;
    let names: BTreeSet<&str> = match named {
        [] => index.fleet().clusters().map(|cluster| cluster.name()).collect(),
        named => named.iter().map(|cluster| cluster.name.as_str()).collect(),
    };
    let mut chosen = Vec::new();
    for name in names {
        match admit(index, &key.namespace, name) {
            Ok(cluster) => {
                if !cluster.is_ready() {
                    plan.works.warn(shared.subject(), "SyncServiceFailed", format!("{role} {name} is not ready"));
                }
                chosen.push(cluster);
            }
            Err(Exclusion::NotFound | Exclusion::NotAllowed) if named.is_empty() => {}
            Err(why) => {
                let reason = match why {
                    Exclusion::NotFound => "ClusterNotFound",
                    Exclusion::NotAllowed => "SyncServiceFailed",
                    Exclusion::Incompatible => "APIIncompatible",
                };
                let message = format!("{role} {name} {why}");
                plan.works.warn(shared.subject(), reason, &message);
                skipped.push(message);
            }
        }
    }
    chosen
}

fn existing<'a>(Context { index, key, .. }: Context<'a>) -> Existing<'a> {
    let entry = |work: &'a TrackedWork| match work.endpoints.as_deref()? {
        EndpointsWork::Dispatched { provider, content, .. } => {
            let slice = work.object.as_ref()?.name.as_str();
            Some(((work.cluster(), slice), Dispatched { work, provider, content: *content }))
        }
        _ => None,
    };
    index.works_of_service(key).filter_map(entry).collect()
}

fn last_written(existing: &Existing, provider: &str) -> Vec<Slice> {
    let own = existing.iter().filter(|(_, it)| it.provider == provider && !it.work.terminating);
    let by_name = BTreeMap::from_iter(own.map(|((_, slice), it)| (slice, it.work)));
    by_name.into_values().filter_map(|work| slice_in(work)).collect()
}

fn dispatch<'a>(
    context: Context<'a>,
    shared: &MultiClusterService,
    providers: &'a [Provider],
    consumers: &[&'a Cluster],
    mut existing: Existing<'a>,
    plan: &mut ServicePlan,
) -> Remarks {
    let Context { index, pass, key, .. } = context;
    let slices =
        providers.iter().flat_map(|provider| provider.slices.iter().map(|it| (provider.name(), it, it.digest())));
    let (slices, mut remarks) = (Vec::from_iter(slices), Remarks::default());
    for &consumer in consumers {
        let name = consumer.name();
        let is_open = index.namespace(&names::execution_namespace(name)).is_some()
            && index.namespace(&key.namespace).is_some_and(|it| it.allowed.check(consumer).is_ok());
        let (mut taken, mut is_lacking, mut refused) = (BTreeSet::new(), false, None);
        for &(provider, slice, content) in slices.iter().filter(|(provider, ..)| *provider != name) {
            let stored = existing.remove(&(name, slice.name.as_str()));
            let work = stored.as_ref().map(|it| it.work);
            // An update is about to be answered, and saying so would double the writes.
            is_lacking |= work.is_none_or(|it| it.terminating || (it.generation <= 1 && !it.is_answered()));
            refused = refused.or_else(|| refusal(work?));
            let work_key = match stored {
                Some(it) if it.work.terminating || (it.provider, it.content) == (provider, content) => continue,
                Some(it) => it.work.key.clone(),
                None if is_open => free_key(context, name, provider, slice, &mut taken),
                None => continue,
            };
            plan.works.clusters.push(apply(name, manifest(context, shared, work_key, work, provider, slice)));
        }
        if let Some(message) = refused {
            remarks.failures.push(format!("consumer {name}: {message}"));
        } else if !consumer.is_ready() {
            remarks.delays.push(format!("consumer {name} is not ready"));
        } else if is_lacking {
            remarks.delays.push(format!("consumer {name} does not have them all yet"));
        }
    }
    plan.works.clusters.extend(existing.values().filter_map(|it| remove(index, pass, it.work)));
    remarks
}

/// Karmada names the Work after the provider's own slice, which another provider's may be named like.
fn free_key(context: Context, consumer: &str, provider: &str, slice: &Slice, taken: &mut BTreeSet<Key>) -> Key {
    let namespace = &context.key.namespace;
    let original = slice.name.strip_prefix(&format!("{provider}-")).unwrap_or(&slice.name);
    let usual = Key::new(names::execution_namespace(consumer), names::work_name(endpoints::KIND, namespace, original));
    if context.index.work(&usual).is_none() && taken.insert(usual.clone()) {
        return usual;
    }
    Key { name: names::alternative_work_name("discovery.k8s.io", endpoints::KIND, namespace, &slice.name), ..usual }
}

fn manifest(
    Context { index, pass, key: service, .. }: Context,
    shared: &MultiClusterService,
    key: Key,
    existing: Option<&TrackedWork>,
    provider: &str,
    slice: &Slice,
) -> Manifest {
    let annotations = Labels::from([(annotation::PROVISION_CLUSTER.to_owned(), provider.to_owned())]);
    let labels = json!({endpoints::SERVICE_NAME: service.name, endpoints::MANAGED_BY: endpoints::DISPATCHED});
    let mut manifest = slice.manifest(&service.namespace, labels);
    manifest["metadata"]["annotations"] = json!(annotations);

    let id = existing.and_then(|work| work.id.clone()).unwrap_or_else(|| pass.new_work_id(index, &key));
    let marks = Stamp {
        work_namespace: &key.namespace,
        work_name: &key.name,
        work_id: &id,
        binding: None,
        conflict_resolution: None,
        template_uid: shared.metadata.uid.as_deref().unwrap_or_default(),
        template_generation: 0,
    };
    stamp(&mut manifest, &marks);

    let (labels, terms) = (work_labels(service), Terms { suspended: false, preserves: false, removal: None });
    let wanted = WantedWork { key, id, labels, annotations, owner: None, manifest, terms, is_shared: false };
    wanted.over(existing.map(|tracked| &tracked.work), &Value::Null, Tolerance::Tracking, None)
}

pub fn work_labels(service: &Key) -> Labels {
    let labels = [(label::SERVICE_NAMESPACE, &service.namespace), (label::SERVICE_NAME, &service.name)];
    labels.into_iter().map(|(key, value)| (key.to_owned(), value.clone())).collect()
}

fn refusal(work: &TrackedWork) -> Option<String> {
    match work.is_refused().then(|| work.observation().outcome)?? {
        Outcome::Failed { message, .. } => Some(message),
        _ => None,
    }
}

/// `None` until the hub's Services are listed. `vacant` says which role no cluster has, if there is one.
fn service_applied(
    Context { index, key, .. }: Context,
    clusters: &BTreeSet<&str>,
    vacant: Option<&str>,
    skipped: &[String],
) -> Option<Condition> {
    let failed = |message| Some(Condition::new(SERVICE_APPLIED, false, "ServiceAppliedFailed", message));
    let reference = service::service(key);
    let skips = index.skips();
    if let Some(skip) = skips.namespace(&key.namespace).or_else(|| skips.api(&reference.group_kind().at("v1"))) {
        return failed(format!("{reference} is not propagated: {skip}"));
    }
    if !index.is_listed(&reference.group_kind()) {
        return None;
    }
    let Some(template) = index.template(&reference).filter(|it| !it.terminating) else {
        return failed(format!("{reference} is not on the hub; create it there"));
    };
    if let Some(skip) = skips.template(&template.facts) {
        return failed(format!("{reference} is not propagated: {skip}"));
    }

    let works = index.bindings_of(&reference).flat_map(|binding| index.works_of(&binding.key()));
    let works = BTreeMap::from_iter(works.filter(|work| !work.terminating).map(|work| (work.cluster(), work)));
    let refused = |cluster: &&str| Some(format!("{cluster}: {}", refusal(works.get(cluster)?)?));
    let refusals = Vec::from_iter(clusters.iter().filter_map(refused));
    if !refusals.is_empty() {
        return failed(with_remarks("the Service is refused".into(), &refusals));
    }
    if clusters.is_empty() {
        return failed(with_remarks("no cluster can take part".into(), skipped));
    }
    if let Some(vacant) = vacant {
        return failed(with_remarks(vacant.to_owned(), skipped));
    }
    let lagging = clusters.iter().copied().filter(|it| !works.get(it).is_some_and(|work| work.is_applied()));
    let summary = match list(lagging) {
        none if none.is_empty() => format!("the Service is in {}", list(clusters.iter().copied())),
        lagging => format!("the Service is not applied in {lagging} yet"),
    };
    Some(Condition::new(SERVICE_APPLIED, true, "ServiceAppliedSucceed", with_remarks(summary, skipped)))
}

/// `None` leaves the condition as it is, which is absent until a slice is collected.
fn dispatched(shared: &MultiClusterService, providers: &[Provider], mut remarks: Remarks) -> Option<Condition> {
    let stored = condition::find(&shared.status.conditions, DISPATCHED);
    let is_current = stored.is_some_and(|it| it.observed_generation == shared.metadata.generation);
    if is_current && providers.iter().any(Provider::is_being_listed) {
        return None;
    }
    for provider in providers {
        let has_failed = matches!(provider.source, Source::Failed(_)) && provider.cluster.is_ready();
        if has_failed { &mut remarks.failures } else { &mut remarks.delays }.extend(provider.remark());
    }
    let sources = list(providers.iter().filter(|it| !it.slices.is_empty()).map(Provider::name));
    let (holds, summary) = match (sources.is_empty(), remarks.failures.is_empty()) {
        (true, true) if stored.is_none() => return None,
        (true, _) => (false, "no provider has reported an EndpointSlice".to_owned()),
        (false, false) => (false, "some endpoints are not dispatched".to_owned()),
        (false, true) => (true, format!("the endpoints of {sources} are dispatched")),
    };
    let reason = if holds { "EndpointSliceDispatchedSucceed" } else { "EndpointSliceDispatchedFailed" };
    Some(Condition::new(DISPATCHED, holds, reason, with_remarks(summary, &[remarks.failures, remarks.delays].concat())))
}

/// Sets the condition, with an Event if it has changed.
fn publish(
    context: Context,
    shared: &mut MultiClusterService,
    condition: Condition,
    [success, failure]: [&'static str; 2],
    plan: &mut ServicePlan,
) {
    if !context.set(&mut shared.status.conditions, shared.metadata.generation, condition.clone()) {
        return;
    }
    match condition.is_true() {
        true => context.note_success(plan, shared.subject(), success, &condition.message),
        false => plan.works.warn(shared.subject(), failure, condition.message),
    }
}
