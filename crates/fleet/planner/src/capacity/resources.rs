//! Amounts of resources as plain integers: CPU in millicores, all others in whole units.
//!
//! Amounts are never negative, and arithmetic saturates.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use navarch_api::{Quantity, ResourceList};

const PODS: &str = "pods";
const CPU: &str = "cpu";
const MEMORY: &str = "memory";

/// The three that nearly every pod uses need no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Resources {
    pub(super) pods: i64,
    cpu: i64,
    memory: i64,
    others: BTreeMap<String, i64>,
}

impl Resources {
    pub(super) fn of(list: &ResourceList) -> Self {
        list.iter().map(|(name, quantity)| (name.as_str(), amount(name, *quantity))).collect()
    }

    /// What one pod with these requests takes.
    pub(super) fn of_pod(requests: &ResourceList) -> Self {
        Self { pods: 1, ..Self::of(requests) }
    }

    pub(super) fn to_list(&self) -> ResourceList {
        let quantity = |name: &str, amount| match name {
            CPU => Quantity::from_milli(amount),
            _ if name == MEMORY || name == "ephemeral-storage" || name.starts_with("hugepages-") => {
                Quantity::from_bytes(amount)
            }
            _ => Quantity::from_value(amount),
        };
        self.iter().map(|(name, amount)| (name.to_owned(), quantity(name, amount))).collect()
    }

    /// The amounts that are not zero.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let others = self.others.iter().map(|(name, amount)| (name.as_str(), *amount));
        [(PODS, self.pods), (CPU, self.cpu), (MEMORY, self.memory)].into_iter().chain(others).filter(|it| it.1 > 0)
    }

    pub(super) fn get(&self, name: &str) -> i64 {
        match name {
            PODS => self.pods,
            CPU => self.cpu,
            MEMORY => self.memory,
            _ => self.others.get(name).copied().unwrap_or_default(),
        }
    }

    pub(super) fn set(&mut self, name: &str, amount: i64) {
        let amount = amount.max(0);
        match name {
            PODS => self.pods = amount,
            CPU => self.cpu = amount,
            MEMORY => self.memory = amount,
            _ if amount == 0 => drop(self.others.remove(name)),
            _ => drop(self.others.insert(name.into(), amount)),
        }
    }

    pub(super) fn times(&self, factor: i64) -> Self {
        self.iter().map(|(name, amount)| (name, amount.saturating_mul(factor))).collect()
    }

    /// How many times `request` fits in what `taken` leaves, and the resource that runs out first.
    pub(super) fn fits<'a>(&self, request: &'a Self, taken: Option<&Self>) -> (i64, &'a str) {
        static NOTHING: Resources = Resources { pods: 0, cpu: 0, memory: 0, others: BTreeMap::new() };
        let taken = taken.unwrap_or(&NOTHING);
        // This runs for every node of every cluster, so the usual resources are not looked up by name.
        let mut scarcest = (i64::MAX, PODS);
        let mut weigh = |name: &'a str, wanted: i64, free: i64| {
            if wanted > 0 && free.max(0) / wanted < scarcest.0 {
                scarcest = (free.max(0) / wanted, name);
            }
        };
        weigh(PODS, request.pods, self.pods - taken.pods);
        weigh(CPU, request.cpu, self.cpu - taken.cpu);
        weigh(MEMORY, request.memory, self.memory - taken.memory);
        for (name, wanted) in &request.others {
            weigh(name, *wanted, self.get(name) - taken.get(name));
        }
        scarcest
    }

    fn combine(&mut self, other: &Self, operation: fn(i64, i64) -> i64) {
        for (name, amount) in other.iter() {
            self.set(name, operation(self.get(name), amount));
        }
    }
}

pub(super) fn amount(name: &str, quantity: Quantity) -> i64 {
    if name == CPU { quantity.milli() } else { quantity.value() }
}

impl<'a> FromIterator<(&'a str, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        amounts.into_iter().for_each(|(name, amount)| resources.set(name, amount));
        resources
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }
}

impl<'a> std::iter::Sum<&'a Self> for Resources {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|resources| sum += resources);
        sum
    }
}
