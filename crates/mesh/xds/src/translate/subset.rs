//! Recipes for choosing among a service's providers.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::{Serialize, Serializer};

use super::{Home, TAG, Zones};
use crate::Endpoint;
use crate::memo::Digest;
use crate::rules::filter::{Filter, Party, Pattern};

const DEFAULT_WEIGHT: u32 = 100;

/// An endpoint and its zone.
pub type Provider<'a> = (&'a str, &'a Endpoint);

/// Keeps the providers that meet the first filter that any of them meets.
#[derive(Clone, Debug)]
pub struct Step {
    filters: Arc<[Filter]>,
    digest: Digest,
}

impl Step {
    pub fn new(filters: Vec<Filter>) -> Self {
        Self { digest: Digest::of(&filters), filters: filters.into() }
    }

    fn narrow<'a>(&self, providers: Vec<Provider<'a>>) -> Vec<Provider<'a>> {
        let meeting = |filter: &Filter| keep(&providers, |endpoint| filter.holds(Party::Provider(endpoint)));
        self.filters.iter().find_map(meeting).unwrap_or_default()
    }

    fn admits(&self, endpoint: &Endpoint) -> bool {
        self.filters.iter().any(|filter| filter.holds(Party::Provider(endpoint)))
    }
}

impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.digest.serialize(serializer)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Subset {
    pub steps: Vec<Step>,
    /// A provider has the weight of the last that admits it.
    pub weights: Vec<(Step, u32)>,
    /// Prefers the providers of this weight.
    pub class: Option<u32>,
}

impl Subset {
    /// Where calls go when no rule applies.
    pub fn plain() -> &'static Arc<Self> {
        static PLAIN: LazyLock<Arc<Subset>> = LazyLock::new(|| {
            Arc::new(Subset { steps: vec![Step::new(vec![untagged(Vec::new())])], ..Subset::default() })
        });
        &PLAIN
    }

    pub fn nobody() -> Self {
        Self { steps: vec![Step::new(Vec::new())], ..Self::default() }
    }

    /// Its part of a cluster's name.
    pub fn id(&self) -> Option<u64> {
        (self != Self::plain().as_ref()).then(|| Digest::of(self).0 as u64)
    }

    pub fn select<'a>(&self, zones: &'a Zones) -> Vec<Provider<'a>> {
        let all = zones.iter().flat_map(|(zone, endpoints)| endpoints.iter().map(move |one| (zone.as_str(), one)));
        let chosen = self.steps.iter().fold(Vec::from_iter(all), |providers, step| step.narrow(providers));
        // As in Dubbo, providers that all weigh nothing weigh the same.
        keep(&chosen, |endpoint| Some(self.weight(endpoint)) == self.class)
            .or_else(|| keep(&chosen, |endpoint| self.weight(endpoint) > 0))
            .unwrap_or(chosen)
    }

    /// For each weight, how many of the chosen providers a client calls: the nearest that have it.
    pub fn classes(&self, zones: &Zones, home: Home) -> BTreeMap<u32, u64> {
        let (mut counts, mut classes) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
        if !self.weights.is_empty() {
            for (zone, endpoint) in self.select(zones) {
                *counts.entry((self.weight(endpoint), home.distance(zone))).or_default() += 1;
            }
        }
        for ((weight, _), count) in counts {
            classes.entry(weight).or_insert(count);
        }
        classes
    }

    fn weight(&self, endpoint: &Endpoint) -> u32 {
        self.weights.iter().rfind(|(step, _)| step.admits(endpoint)).map_or(DEFAULT_WEIGHT, |(_, weight)| *weight)
    }
}

/// The providers that have no tag of their own, and are in none of `groups`.
pub fn untagged(groups: Vec<Filter>) -> Filter {
    Filter::All(vec![Filter::Parameter(TAG.to_owned(), Pattern::Empty), Filter::Any(groups).negated()])
}

fn keep<'a>(providers: &[Provider<'a>], wanted: impl Fn(&Endpoint) -> bool) -> Option<Vec<Provider<'a>>> {
    let kept = Vec::from_iter(providers.iter().copied().filter(|(_, endpoint)| wanted(endpoint)));
    (!kept.is_empty()).then_some(kept)
}
