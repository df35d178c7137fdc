//! What a member's own ResourceQuotas leave for new pods, in a cluster that asks to have them counted.

use std::collections::BTreeMap;

use navarch_api::cluster::QuotaRoom;
use navarch_api::{Quantity, ResourceList};
use serde::Deserialize;

use super::resources::{Resources, amount};
use super::{Limit, Room};

/// What one ResourceQuota leaves of the resources that pods request, under the names that pods use.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "ResourceQuota")]
pub struct QuotaFacts {
    namespace: String,
    free: Vec<(String, Quantity)>,
}

#[derive(Deserialize)]
struct ResourceQuota {
    metadata: Metadata,
    #[serde(default)]
    spec: Terms,
    #[serde(default)]
    status: Terms,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    hard: ResourceList,
    used: ResourceList,
    scopes: Vec<String>,
    scope_selector: Option<serde::de::IgnoredAny>,
}

impl From<ResourceQuota> for QuotaFacts {
    fn from(ResourceQuota { metadata, spec, status }: ResourceQuota) -> Self {
        // A binding does not say enough about its pods to tell whether a scope covers them.
        let covers_all = spec.scopes.is_empty() && spec.scope_selector.is_none();
        let free = spec.hard.iter().filter(|_| covers_all).filter_map(|(name, hard)| {
            let (resource, used) = (requested(name)?, status.used.get(name).copied().unwrap_or_default());
            Some((resource.to_owned(), if used < *hard { *hard - used } else { Quantity::default() }))
        });
        Self { namespace: metadata.namespace, free: free.collect() }
    }
}

fn requested(name: &str) -> Option<&str> {
    match name {
        "pods" | "count/pods" => Some("pods"),
        "cpu" | "memory" | "ephemeral-storage" => Some(name),
        "requests.storage" => None,
        _ if name.starts_with("hugepages-") => Some(name),
        _ => name.strip_prefix("requests."),
    }
}

/// The Cluster's `status["navarch.io/quotas"]`: for each namespace, the least that any of its quotas leaves.
pub fn quota_room<'a>(quotas: impl IntoIterator<Item = &'a QuotaFacts>) -> QuotaRoom {
    let mut namespaces = BTreeMap::<String, ResourceList>::new();
    for QuotaFacts { namespace, free } in quotas {
        for (name, amount) in free {
            let least = namespaces.entry(namespace.clone()).or_default().entry(name.clone()).or_insert(*amount);
            *least = (*least).min(*amount);
        }
    }
    QuotaRoom { version: QuotaRoom::VERSION, namespaces }
}

/// How often `wanted` fits in what `taken` leaves of `free`, unless the quotas name nothing that it needs.
pub(super) fn room(free: &ResourceList, wanted: &Resources, taken: Option<&Resources>) -> Option<Room> {
    let fits = wanted.iter().filter_map(|(name, each)| {
        let left = amount(name, *free.get(name)?).saturating_sub(taken.map_or(0, |taken| taken.get(name)));
        Some((left / each, name))
    });
    fits.min().map(|(replicas, name)| Room::new(replicas, Limit::Quota { name: name.into() }))
}
