//! Which clusters may take part in sharing a Service, and which endpoints each provider has.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::cluster::{Cluster, ClusterSyncMode, LimitedAccess};
use navarch_api::keys::annotation::REGISTRATION;
use navarch_api::service::endpoints::{self, Slice};
use navarch_api::taint::TaintEffect;
use navarch_api::{Subject, names};

use super::{Context, ServicePlan};
use crate::index::Index;
use crate::stored::{EndpointsWork, StoredWork};

/// Why a cluster neither provides nor consumes.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Exclusion {
    #[error("is not in the fleet")]
    NotFound,
    #[error("may not be used by the namespace")]
    NotAllowed,
    #[error("does not serve {} {}", endpoints::API_VERSION, endpoints::KIND)]
    Incompatible,
}

/// A cluster that is only not Ready takes part all the same: its pods may well serve, and call.
pub fn admit<'a>(index: &'a Index, namespace: &str, cluster: &str) -> Result<&'a Cluster, Exclusion> {
    let cluster = index.open_cluster(cluster).ok_or(Exclusion::NotFound)?;
    let is_confined_elsewhere = index.namespace(namespace).is_some_and(|it| !it.allowed.keeps(cluster));
    let is_closed =
        LimitedAccess::of(cluster).is_some_and(|it| !it.namespaces.is_empty() && !it.namespaces.contains(namespace));
    let apis = &cluster.status.api_enablements;
    if is_confined_elsewhere || is_closed || index.skips().namespace(namespace).is_some() {
        Err(Exclusion::NotAllowed)
    } else if !apis.is_empty() && apis.iter().all(|api| api.group_version != endpoints::API_VERSION) {
        Err(Exclusion::Incompatible)
    } else {
        Ok(cluster)
    }
}

pub fn has_karmadas_agent(cluster: &Cluster) -> bool {
    cluster.spec.sync_mode == ClusterSyncMode::Pull && cluster.annotation(REGISTRATION).is_none()
}

pub struct Provider<'a> {
    pub cluster: &'a Cluster,
    pub source: Source<'a>,
    /// Under the names that their copies have.
    pub slices: Vec<Slice>,
}

/// Where a provider's slices come from. Unless they are reported, they are those that were last written.
#[derive(PartialEq)]
pub enum Source<'a> {
    Reported,
    Awaited,
    Failed(&'a str),
}

impl<'a> Provider<'a> {
    /// `prefix` begins the names of the copies, and `written` gives those that exist.
    pub fn of(context: Context<'a>, cluster: &'a Cluster, prefix: &str, written: impl FnOnce() -> Vec<Slice>) -> Self {
        let Context { index, key, .. } = context;
        let report = index.endpoints_report(cluster, &key.namespace);
        let reported = match has_karmadas_agent(cluster) {
            true => Some(collected(context, cluster)),
            false => report.and_then(|report| report.slices.get(&key.name)).cloned(),
        };
        let Some(mut slices) = reported else {
            let source = report.and_then(|it| it.error.as_deref()).map_or(Source::Awaited, Source::Failed);
            return Self { cluster, source, slices: written() };
        };
        for slice in &mut slices {
            slice.name = names::slice_name(prefix, cluster.name(), &slice.name);
        }
        Self { cluster, source: Source::Reported, slices }
    }

    pub fn name(&self) -> &'a str {
        self.cluster.name()
    }

    /// Why its endpoints may be out of date.
    pub fn remark(&self) -> Option<String> {
        let name = self.name();
        match self.source {
            _ if self.is_lost() => Some(format!("provider {name} is lost")),
            _ if !self.cluster.is_ready() => Some(format!("provider {name} is not ready, so its last endpoints stay")),
            Source::Reported => None,
            Source::Awaited => Some(format!("provider {name} has not reported yet")),
            Source::Failed(error) => Some(format!("provider {name}: {error}")),
        }
    }

    /// Whether the hub's own watch is about to answer, as after each start.
    pub fn is_being_listed(&self) -> bool {
        self.source == Source::Awaited
            && self.cluster.is_ready()
            && self.cluster.spec.sync_mode == ClusterSyncMode::Push
    }

    /// A cluster that is Ready says itself which of its pods are, whatever its taints.
    fn is_lost(&self) -> bool {
        !self.cluster.is_ready() && self.cluster.spec.taints.iter().any(|it| it.effect == TaintEffect::NoExecute)
    }
}

/// Gives every slice a name of its own, takes traffic off the lost providers, and warns of addresses that two have.
pub fn combine(providers: &mut [Provider], subject: Option<Subject>, plan: &mut ServicePlan) {
    // A written slice keeps its name, since the one that it was made from is not known.
    let written = providers.iter().filter(|it| it.source != Source::Reported).flat_map(|it| &it.slices);
    let mut taken = BTreeSet::from_iter(written.map(|slice| slice.name.clone()));
    for provider in providers.iter_mut().filter(|it| it.source == Source::Reported) {
        let cluster = provider.name();
        for slice in &mut provider.slices {
            if !taken.insert(slice.name.clone()) {
                slice.name = names::alternative_slice_name(cluster, &slice.name);
            }
        }
    }

    if providers.iter().any(|it| !it.is_lost() && it.slices.iter().any(Slice::has_ready_endpoint)) {
        let lost = providers.iter_mut().filter(|it| it.is_lost()).flat_map(|it| &mut it.slices);
        for endpoint in lost.flat_map(|slice| &mut slice.endpoints) {
            (endpoint.conditions.ready, endpoint.conditions.serving) = (Some(false), Some(false));
        }
    }

    if let Some((subject, (first, second))) = subject.zip(overlap(providers)) {
        let message = format!(
            "{first} and {second} have endpoints with the same address, so calls can reach the wrong pod; give the \
             clusters pod ranges that do not overlap"
        );
        plan.works.warn(subject, "AddressConflict", message);
    }
}

fn overlap<'a>(providers: &[Provider<'a>]) -> Option<(&'a str, &'a str)> {
    let mut seen = BTreeMap::new();
    for provider in providers {
        let slices = provider.slices.iter().filter(|slice| slice.address_type != "FQDN");
        for address in slices.flat_map(|slice| &slice.endpoints).flat_map(|endpoint| &endpoint.addresses) {
            let first = *seen.entry(address).or_insert(provider.name());
            if first != provider.name() {
                return Some((first, provider.name()));
            }
        }
    }
    None
}

/// What Karmada's agent has reported.
fn collected(Context { index, key, .. }: Context, cluster: &Cluster) -> Vec<Slice> {
    let works = index.works_of_service(key).filter(|work| work.cluster() == cluster.name() && !work.terminating);
    let reports = works.filter(|work| matches!(work.endpoints.as_deref(), Some(EndpointsWork::Collected { .. })));
    reports.filter_map(|work| slice_in(work)).collect()
}

pub fn slice_in(work: &StoredWork) -> Option<Slice> {
    Slice::of(work.full().spec.workload.manifests.first()?).ok()
}
