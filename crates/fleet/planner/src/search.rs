//! What the ResourceRegistries open to a search.

use std::collections::BTreeSet;

use navarch_api::cluster::{ApiResource, Cluster};
use navarch_api::condition::Condition;
use navarch_api::keys::condition::READY;
use navarch_api::policy::ClusterAffinity;
use navarch_api::search::Registry;
use navarch_api::{Gvk, abridge};

use crate::affinity::IndexedAffinity;

const NAMED: usize = 10;

/// What a request is about.
pub struct Wanted<'a> {
    pub gvk: &'a Gvk,
    /// A selector's namespace does not narrow a kind that has none.
    pub is_namespaced: bool,
    /// Empty for all.
    pub namespace: &'a str,
}

/// Where to ask in one cluster.
#[derive(Debug, Default, PartialEq)]
pub struct Reach {
    /// One empty name stands for all. With none, the cluster is out of scope.
    pub namespaces: BTreeSet<String>,
    /// Whether the search fails if the cluster does not answer.
    pub is_required: bool,
}

/// Whether any registry names the kind at this version, whichever clusters it matches.
pub fn is_registered(registries: &[Registry], gvk: &Gvk) -> bool {
    registries.iter().flat_map(|it| &it.spec.resource_selectors).any(|selector| selector.gvk() == *gvk)
}

/// The kind that a cluster serves under this name.
pub fn kind_in<'a>(cluster: &'a Cluster, api_version: &str, plural: &str) -> Option<&'a str> {
    resources(cluster, api_version).find(|it| it.name == plural).map(|it| it.kind.as_str())
}

/// One entry for each cluster. Registries add up.
pub fn reach<'a>(
    registries: &[Registry],
    clusters: impl IntoIterator<Item = &'a Cluster>,
    wanted: &Wanted,
) -> Vec<Reach> {
    let opening = registries.iter().map(|registry| (registry, namespaces(registry, wanted)));
    let opening = opening.filter(|(_, namespaces)| !namespaces.is_empty());
    let opening = Vec::from_iter(opening.map(|(it, open)| (it, IndexedAffinity::of(&it.spec.target_cluster), open)));
    let of_one = |cluster: &Cluster| {
        let mut reach = Reach::default();
        if !may_serve(cluster, wanted.gvk) {
            return reach;
        }
        for (registry, _, namespaces) in opening.iter().filter(|(_, affinity, _)| affinity.matches(cluster)) {
            reach.namespaces.extend(namespaces.iter().cloned());
            reach.is_required |= registry.requires_all_clusters();
        }
        if reach.namespaces.contains("") {
            reach.namespaces.retain(String::is_empty);
        }
        reach
    };
    clusters.into_iter().map(of_one).collect()
}

fn namespaces(registry: &Registry, wanted: &Wanted) -> Vec<String> {
    let selectors = registry.spec.resource_selectors.iter().filter(|selector| selector.gvk() == *wanted.gvk);
    let shared = selectors.filter_map(|selector| match (selector.namespace.as_str(), wanted.namespace) {
        _ if !wanted.is_namespaced => Some(wanted.namespace),
        ("", asked) => Some(asked),
        (open, asked) => (asked.is_empty() || asked == open).then_some(open),
    });
    shared.map(str::to_owned).collect()
}

/// A registry's condition `Ready`.
pub fn readiness<'a>(registry: &Registry, clusters: impl IntoIterator<Item = &'a Cluster>) -> Condition {
    let affinity = IndexedAffinity::of(&registry.spec.target_cluster);
    let mut matched = Vec::from_iter(clusters.into_iter().filter(|cluster| affinity.matches(cluster)));
    matched.sort_by_key(|cluster| cluster.name());
    let kinds = BTreeSet::from_iter(registry.spec.resource_selectors.iter().map(|selector| selector.gvk()));
    let unknown = kinds.iter().filter(|gvk| !matched.iter().any(|cluster| may_serve(cluster, gvk)));
    let unknown = Vec::from_iter(unknown.map(Gvk::to_string));
    let unreachable = matched.iter().filter_map(|it| Some(format!("{} ({})", it.name(), why_unreachable(it)?)));
    let unreachable = Vec::from_iter(unreachable);

    // A cluster may be named before it joins, but this is more often a slip.
    let ClusterAffinity { cluster_names, exclude, .. } = &registry.spec.target_cluster;
    let known = BTreeSet::from_iter(matched.iter().map(|it| it.name()).chain(exclude.iter().map(String::as_str)));
    let absent = Vec::from_iter(cluster_names.iter().filter(|name| !known.contains(name.as_str())));

    let mut problems = Vec::new();
    if matched.is_empty() {
        problems.push(("NoClusters", "no cluster matches spec.targetCluster".to_owned()));
    } else if !unknown.is_empty() {
        let message =
            format!("none of its clusters serves {}; check the apiVersion and kind", abridge(&unknown, NAMED));
        problems.push(("UnknownKinds", message));
    }
    if !unreachable.is_empty() {
        problems.push(("ClustersUnreachable", format!("a search leaves out {}", abridge(&unreachable, NAMED))));
    }
    let condition = match problems.first() {
        Some((reason, _)) => {
            Condition::new(READY, false, reason, Vec::from_iter(problems.iter().map(|it| it.1.as_str())).join("; "))
        }
        None if !absent.is_empty() => {
            Condition::new(READY, true, "Searchable", format!("no such cluster matches: {}", abridge(&absent, NAMED)))
        }
        None => Condition::new(READY, true, "Searchable", "every cluster that it matches can be searched"),
    };
    condition.observed(registry.metadata.generation)
}

fn why_unreachable(cluster: &Cluster) -> Option<&'static str> {
    if !cluster.has_proxy() {
        return Some("the proxy has no way in: neither a tunnel nor spec.impersonatorSecretRef");
    }
    (!cluster.is_ready()).then_some("not Ready")
}

/// A cluster that has never listed its kinds stays in scope, so that its absence is reported.
fn may_serve(cluster: &Cluster, gvk: &Gvk) -> bool {
    cluster.status.api_enablements.is_empty() || resources(cluster, &gvk.api_version()).any(|it| it.kind == gvk.kind)
}

fn resources<'a>(cluster: &'a Cluster, api_version: &str) -> std::slice::Iter<'a, ApiResource> {
    let served = cluster.status.api_enablements.iter().find(|it| it.group_version == api_version);
    served.map_or(&[][..], |it| &it.resources).iter()
}
