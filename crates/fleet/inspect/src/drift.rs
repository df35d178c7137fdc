//! The copies that differ from their manifests, from what their members last reported.
//!
//! Bindings hold the answer, so it takes no right in a member, and none outside the namespace.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use navarch_api::binding::{AggregatedStatusItem, Binding, ReasonCode};
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::drift::{Drift, Field, Unchecked};
use navarch_api::hold::Holds;
use navarch_api::keys::condition::{FULLY_APPLIED, WATCHED};
use navarch_api::keys::label;
use navarch_api::observation::Observation;
use navarch_api::work::Work;
use navarch_api::{ObjectRef, condition, kinds};
use navarch_manifests::suggest;
use navarch_membership::works::Wanted;
use navarch_planner::by_cluster;
use navarch_runtime::{Client, Key, Resource, Scope};
use serde::Serialize;

use crate::hub::{Hub, is_forbidden};
use crate::related::binding_names;
use crate::status::controllers_down;
use crate::{Error, RolloutTarget, Trouble, WorkloadStatus};

pub struct Query<'a> {
    pub namespaces: Namespaces<'a>,
    /// Each a kind as `kubectl` spells it, and a name or nothing. Empty for all.
    pub objects: &'a [(String, String)],
    /// Empty for all.
    pub clusters: &'a [String],
}

#[derive(Clone, Copy)]
pub enum Namespaces<'a> {
    All,
    Only(&'a str),
    /// All, or this one for a user who may not see all.
    AllOr(&'a str),
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Absent if all were looked at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// How many copies are known to be as their manifests have them, or not to be.
    pub checked: usize,
    pub drifted: Vec<Drifted>,
    pub unchecked: Vec<NotChecked>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Drifted {
    #[serde(flatten)]
    pub id: ObjectRef,
    pub cluster: String,
    pub fields: Vec<Field>,
    /// How many more fields differ.
    pub more: u32,
    /// Who holds the copy, and until when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
}

/// The copies in one cluster that may have drifted unseen, for one reason.
#[derive(Debug, Serialize)]
pub struct NotChecked {
    pub cluster: String,
    pub message: String,
    pub objects: Vec<ObjectRef>,
}

struct Copy {
    id: ObjectRef,
    cluster: String,
    drift: Drift,
    hold: Option<String>,
}

pub async fn drift(client: &Client, query: Query<'_>, now: Timestamp) -> Result<Report, Error> {
    let mut hub = Hub::connect(client).await?;
    let (namespace, bindings) = read_bindings(&hub, query.namespaces).await?;
    let resolve =
        |(kind, name): &(String, String)| RolloutTarget::within(&hub, kind, namespace.unwrap_or_default(), name);
    let wanted = query.objects.iter().map(|it| Ok(resolve(it)?.id)).collect::<Result<Vec<_>, Error>>()?;
    let clusters = match hub.list_decoded::<Cluster>(&kinds::PUBLIC_CLUSTER, &[Scope::all()]).await {
        Err(error) if is_forbidden(&error) => None,
        listed => Some(listed?),
    };
    let by_name = BTreeMap::from_iter(clusters.iter().flatten().map(|it| (it.name(), it)));
    let mut copies = Vec::from_iter(bindings.iter().filter(|it| !it.is_terminating()).flat_map(copies_of));
    if namespace.is_none() || wanted.iter().any(|it| it.namespace.is_empty()) {
        let listed = hub.list_decoded::<Binding>(&kinds::CLUSTER_RESOURCE_BINDING, &[Scope::all()]).await;
        copies.extend(hub.tolerate(listed)?.iter().filter(|it| !it.is_terminating()).flat_map(copies_of));
    }
    if namespace.is_none() || wanted.iter().any(|it| it.is_namespace() || it.is("", "ResourceQuota")) {
        // Synced namespaces, quotas and unified auth have no binding.
        let listed =
            hub.works(Wanted::Labelled(&format!("!{},!{}", label::BINDING_ID, label::CLUSTER_BINDING_ID))).await;
        let works = hub.tolerate(listed)?;
        copies.extend(
            works.iter().flat_map(|work| copies_in(work, by_name.get(work.cluster().unwrap_or_default()).copied())),
        );
    }

    let is_meant = |wanted: &ObjectRef, id: &ObjectRef| {
        id.is(&wanted.group, &wanted.kind)
            && (wanted.name.is_empty() || wanted.name == id.name)
            && (wanted.namespace.is_empty() || wanted.namespace == id.namespace)
    };
    if let Some(absent) =
        wanted.iter().find(|it| !it.name.is_empty() && !copies.iter().any(|copy| is_meant(it, &copy.id)))
    {
        let explain = format!("`navarch explain {}`", absent.arguments());
        return Err(Error::NotFound(format!("{absent} has no copy in any cluster; {explain} says why")));
    }
    let known = BTreeSet::from_iter(by_name.keys().copied().chain(copies.iter().map(|copy| copy.cluster.as_str())));
    if let Some(name) = query.clusters.iter().find(|name| !known.contains(name.as_str())) {
        let hint = suggest(name, known.iter().copied());
        return Err(Error::Argument(format!("there is no cluster {name:?} with copies that you may see{hint}")));
    }
    copies.retain(|copy| wanted.is_empty() || wanted.iter().any(|it| is_meant(it, &copy.id)));
    copies.retain(|copy| query.clusters.is_empty() || query.clusters.contains(&copy.cluster));
    if let Some(name) = namespace.filter(|_| copies.is_empty())
        && let Ok(None) = hub.get(&Resource::NAMESPACES, &Key::cluster(name)).await
    {
        return Err(Error::Argument(format!("there is no namespace {name:?}")));
    }

    let outage = outage(&hub, now).await;
    let stalled = |cluster: &str| {
        let stalled = condition::find(&by_name.get(cluster)?.status.conditions, WATCHED)?;
        Some(format!("the cluster cannot be watched: {}", stalled.message))
    };
    let report = sum_up(copies, |cluster| outage.clone().or_else(|| stalled(cluster)));
    Ok(Report { namespace: namespace.map(Into::into), warnings: hub.warnings, ..report })
}

/// The binding that records a hold on the object's copies. `kind` is spelt as for `kubectl`.
pub async fn binding_of(
    client: &Client,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<(Resource, Binding), Error> {
    let hub = Hub::connect(client).await?;
    let id = RolloutTarget::within(&hub, kind, namespace, name)?.id;
    let (kind, all) = (Binding::kind_in(&id.namespace), Scope::namespace(&id.namespace));
    let [usual, _] = binding_names(&id);
    let is_plain = !usual.contains([',', '=', '\\', '!']);
    for scope in is_plain.then(|| all.clone().fields(format!("metadata.name={usual}"))).into_iter().chain([all]) {
        let bindings = hub.list_decoded::<Binding>(kind, &[scope]).await?;
        if let Some(binding) = bindings.into_iter().find(|it| it.template() == id && !it.is_terminating()) {
            return Ok((hub.own(kind), binding));
        }
    }
    Err(Error::NotFound(format!("{id} is not propagated; `navarch explain {}` says why", id.arguments())))
}

async fn read_bindings<'a>(hub: &Hub<'_>, wanted: Namespaces<'a>) -> Result<(Option<&'a str>, Vec<Binding>), Error> {
    let list = async |name: &str| hub.list_decoded(&kinds::RESOURCE_BINDING, &[Scope::namespace(name)]).await;
    Ok(match wanted {
        Namespaces::All => (None, list("").await?),
        Namespaces::Only(name) => (Some(name), list(name).await?),
        Namespaces::AllOr(name) => match list("").await {
            Err(error) if is_forbidden(&error) => (Some(name), list(name).await?),
            listed => (None, listed?),
        },
    })
}

/// Why no report is current. Any user may ask the Cluster API, which only `navarch serve` answers.
async fn outage(hub: &Hub<'_>, now: Timestamp) -> Option<String> {
    if let Some(warning) = controllers_down(hub, now).await {
        return Some(warning);
    }
    let answer = hub.client.fetch(&format!("/apis/{}", kinds::PUBLIC_CLUSTER.api_version()), "application/json").await;
    answer.is_err_and(|error| error.is_transient()).then(|| "navarch serve does not answer".to_owned())
}

fn copies_of(binding: &Binding) -> Vec<Copy> {
    let (reports, holds) = (by_cluster::reports(&binding.status.aggregated_status), Holds::of(binding));
    let reported = condition::find(&binding.status.conditions, FULLY_APPLIED).and_then(|it| it.observed_generation);
    let describe = |cluster: &str| {
        let mut drift = match reports.get(cluster) {
            Some(report) => report.drift.as_deref().cloned().unwrap_or_default(),
            None => Drift::unchecked(Unchecked::Pending),
        };
        if reported != binding.metadata.generation {
            drift.unchecked.get_or_insert(Unchecked::Pending);
        }
        Copy {
            id: binding.template(),
            cluster: cluster.into(),
            drift,
            hold: holds.0.get(cluster).map(ToString::to_string),
        }
    };
    BTreeSet::from_iter(binding.spec.target_names().chain(reports.keys().copied())).into_iter().map(describe).collect()
}

fn copies_in(work: &Work, cluster: Option<&Cluster>) -> Vec<Copy> {
    let Some(name) = work.cluster().filter(|_| !work.is_terminating()) else { return Vec::new() };
    let observation = Observation::from_status(work.status.clone(), work.metadata.generation.unwrap_or_default());
    let unchecked = match cluster {
        Some(it) if !it.is_ready() => Some(Unchecked::ClusterNotReady),
        Some(it) if it.spec.sync_mode == ClusterSyncMode::Pull && !it.status.reports_drift => {
            Some(Unchecked::OtherAgent)
        }
        _ => (observation.generation == 0).then_some(Unchecked::Pending),
    };
    let describe = |manifest| {
        let id = ObjectRef::of(manifest);
        let mut statuses = observation.objects.iter();
        let status = statuses.find(|it| (&it.identifier.kind, &it.identifier.name) == (&id.kind, &id.name));
        let drift = status.and_then(|it| it.drift.as_deref()).cloned().unwrap_or_default();
        Copy {
            id,
            cluster: name.into(),
            drift: Drift { unchecked: unchecked.or(drift.unchecked), ..drift },
            hold: None,
        }
    };
    work.spec.workload.manifests.iter().map(describe).collect()
}

/// `blindness` says why nothing current is known of a cluster.
fn sum_up(mut copies: Vec<Copy>, blindness: impl Fn(&str) -> Option<String>) -> Report {
    copies.sort_by(|a, b| (&a.id, &a.cluster).cmp(&(&b.id, &b.cluster)));
    let (mut report, mut unchecked) = (Report::default(), BTreeMap::<_, Vec<_>>::new());
    for Copy { id, cluster, drift, hold } in copies {
        match blindness(&cluster).or_else(|| drift.unchecked.map(|why| why.to_string())) {
            Some(why) => unchecked.entry((cluster.clone(), why)).or_default().push(id.clone()),
            None => report.checked += 1,
        }
        if drift.differs() {
            report.drifted.push(Drifted { id, cluster, fields: drift.fields, more: drift.more, hold });
        }
    }
    let describe = |((cluster, message), objects)| NotChecked { cluster, message, objects };
    Report { unchecked: unchecked.into_iter().map(describe).collect(), ..report }
}

/// A workload's holds and drift, for `status`. A copy that is broken has them in the problem that says so.
pub(crate) fn troubles(workload: &WorkloadStatus) -> impl Iterator<Item = Trouble> {
    let (binding, broken) = (&workload.binding, workload.delivery.iter().filter(|it| it.state.is_broken()));
    let broken = BTreeSet::from_iter(broken.map(|copy| &copy.cluster));
    let mut clusters = BTreeMap::<String, Vec<String>>::new();
    for item in binding.status.aggregated_status.iter().filter(|it| !broken.contains(&it.cluster_name)) {
        let hold = if item.reason == Some(ReasonCode::Held) { item.applied_message.clone() } else { String::new() };
        let message = add_to(hold, Some(item));
        if !message.is_empty() {
            clusters.entry(message).or_default().push(item.cluster_name.clone());
        }
    }
    clusters.into_iter().map(|(message, clusters)| Trouble { id: binding.template(), clusters, message })
}

/// What is said of a copy, and then how it has drifted.
pub(crate) fn add_to(message: String, report: Option<&AggregatedStatusItem>) -> String {
    match report.and_then(|it| it.drift.as_deref()).filter(|drift| drift.differs()) {
        None => message,
        Some(drift) if message.is_empty() => format!("drifted: {drift}"),
        Some(drift) => format!("{message}; drifted: {drift}"),
    }
}
