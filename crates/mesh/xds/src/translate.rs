//! From endpoints, rules and a client to xDS resources. Everything here is pure.
//!
//! The rules that concern a client and a service become a [`Program`] of guarded effects, and that becomes a [`Table`]
//! of first-match routes. A route leads to a [`Subset`]: a recipe for choosing providers, fallbacks included. So when
//! a group of providers empties, its cluster falls back in one step, and no call waits for a new route to arrive.

mod guard;
mod inbound;
mod names;
mod program;
mod resources;
mod routes;
mod subset;
mod table;
#[cfg(test)]
mod tests;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::inbound::{SERVER_PREFIX, listening_address, server_listener, server_routes};
pub use self::names::{ClusterName, is_service_tag, namespace_of, service_of_target};
pub use self::program::{Program, RuleSet};
pub use self::resources::{Resource, assignment, cluster, listener};
pub use self::routes::{Routes, routes};
pub use self::subset::Subset;
pub use self::table::Table;
use crate::Endpoint;
use crate::rules::Rule;
use crate::rules::filter::Party;

/// The attachment that asks for a tag, and the parameter that gives a provider one.
const TAG: &str = "dubbo.tag";
/// Each costs a client two routes and two clusters, and anyone who can label a pod can add one.
const MAX_STATIC_TAGS: usize = 32;

/// A service's endpoints in each zone.
pub type Zones = BTreeMap<String, Arc<[Endpoint]>>;

/// What makes one zone a better choice than another.
#[derive(Clone, Default)]
pub struct Topology {
    /// By zone.
    pub regions: BTreeMap<String, String>,
    /// The zones whose endpoints may be out of date.
    pub silent: BTreeSet<String>,
    /// Whether any endpoint has been behind an ingress. It stays set, so that Clusters do not change as pods come and go.
    pub has_ingresses: bool,
}

/// Where a client is.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub zone: &'a str,
    pub topology: &'a Topology,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Zone,
    Region,
    Elsewhere,
    Silent,
}

impl Home<'_> {
    fn distance(self, zone: &str) -> Distance {
        let Topology { regions, silent, .. } = self.topology;
        match regions.get(zone) {
            _ if zone == self.zone => Distance::Zone,
            _ if silent.contains(zone) => Distance::Silent,
            Some(region) if regions.get(self.zone) == Some(region) => Distance::Region,
            _ => Distance::Elsewhere,
        }
    }
}

/// All that a service's endpoints have to do with which rules concern it.
#[derive(Debug, Default, PartialEq)]
pub struct Profile {
    applications: BTreeSet<String>,
    static_tags: BTreeSet<String>,
}

impl Profile {
    pub fn of(zones: &Zones) -> Self {
        let endpoints = || zones.values().flat_map(|endpoints| endpoints.iter());
        let applications =
            BTreeSet::from_iter(endpoints().flat_map(|endpoint| Party::Provider(endpoint).applications()));
        let tags = BTreeSet::from_iter(endpoints().filter_map(|endpoint| endpoint.tags.get(TAG)));
        Self {
            applications: applications.into_iter().map(str::to_owned).collect(),
            static_tags: tags.into_iter().filter(|tag| !tag.is_empty()).take(MAX_STATIC_TAGS).cloned().collect(),
        }
    }
}

/// Whether a rule's routes are within bounds for a client that all of it concerns.
pub fn fits_alone(rule: &Rule) -> bool {
    Table::of(&Program::at_worst(rule)).dropped.is_empty()
}
