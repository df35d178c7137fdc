//! What bindings use of a namespace's FederatedResourceQuotas, and whether a change fits.
//!
//! Only growth is ever refused, so a quota that is lowered below what runs takes nothing away.

use navarch_api::binding::{Binding, BindingSpec};
use navarch_api::keys::annotation::QUOTA_USAGE;
use navarch_api::quota::Quota;
use navarch_api::{Quantity, ResourceList};
use serde::Serialize;

use crate::MetadataChanges;

/// A namespace's quotas, and what its other bindings use.
#[derive(Clone, Debug, Default)]
pub struct Allowance {
    limits: Vec<(String, ResourceList)>,
    others: ResourceList,
}

/// What the scheduler must keep one binding within.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    pub allowance: &'a Allowance,
    /// What the binding counts for so far, and the spec with which it does.
    pub allowed: &'a ResourceList,
    pub stored: Option<&'a BindingSpec>,
    /// What it would count for with another spec.
    pub usage: &'a dyn Fn(&BindingSpec) -> ResourceList,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("FederatedResourceQuota {quota} allows {limit} of {resource}, and this would bring the namespace to {total}")]
pub struct Exceeded {
    pub quota: String,
    pub resource: String,
    pub limit: Quantity,
    pub total: Quantity,
}

impl Allowance {
    pub fn new<'a>(
        quotas: impl IntoIterator<Item = &'a Quota>,
        others: impl IntoIterator<Item = ResourceList>,
    ) -> Self {
        let limits = quotas.into_iter().map(|quota| (quota.name().to_owned(), quota.spec.overall.clone())).collect();
        Self { limits, others: total(others) }
    }

    /// Whether a binding may go from using `before` to using `after`.
    pub(crate) fn admit(&self, before: &ResourceList, after: &ResourceList) -> Result<(), Exceeded> {
        let amount = |list: &ResourceList, name: &str| list.get(name).copied().unwrap_or_default();
        for (quota, limits) in &self.limits {
            for (name, limit) in limits.iter().filter(|(name, _)| amount(after, name) > amount(before, name)) {
                let total = amount(after, name) + amount(&self.others, name);
                if total > *limit {
                    return Err(Exceeded { quota: quota.clone(), resource: name.clone(), limit: *limit, total });
                }
            }
        }
        Ok(())
    }
}

/// What a binding counts for. One that has not been planned since its namespace got a quota has only an estimate.
pub fn counted(binding: &Binding) -> ResourceList {
    recorded_usage(binding).unwrap_or_else(|| usage(&binding.spec))
}

pub(crate) fn recorded_usage(binding: &Binding) -> Option<ResourceList> {
    serde_json::from_str(binding.annotation(QUOTA_USAGE)?.strip_prefix("v1:")?).ok()
}

/// `None` is for a namespace without quotas. What runs no pods needs no record either.
pub(crate) fn record_usage(binding: &mut Binding, counted: Option<&ResourceList>) {
    let counted = counted.filter(|counted| !counted.is_empty() || !usage(&binding.spec).is_empty());
    let record = counted.map(|counted| format!("v1:{}", serde_json::json!(counted)));
    MetadataChanges { annotations: [(QUOTA_USAGE, record)].into(), labels: [].into() }.apply_to(&mut binding.metadata);
}

pub(crate) fn times(requests: &ResourceList, count: i64) -> ResourceList {
    let positive = requests.iter().filter(|(_, amount)| count > 0 && !amount.is_negative());
    positive.map(|(name, amount)| (name.clone(), *amount * count)).collect()
}

/// The requests of a binding's placed replicas, or of its components in each of its clusters, before any override.
pub fn usage(spec: &BindingSpec) -> ResourceList {
    if spec.components.is_empty() {
        let replicas = spec.clusters.iter().map(|target| i64::from(target.replicas.max(0))).sum();
        return total(spec.replica_requirements.iter().map(|needs| times(&needs.resource_request, replicas)));
    }
    let copies = spec.clusters.len() as i64;
    total(spec.components.iter().filter_map(|component| {
        Some(times(&component.replica_requirements.as_ref()?.resource_request, copies * i64::from(component.replicas)))
    }))
}

pub fn total(lists: impl IntoIterator<Item = ResourceList>) -> ResourceList {
    let mut total = ResourceList::new();
    for (name, amount) in lists.into_iter().flatten() {
        total.entry(name).and_modify(|sum| *sum += amount).or_insert(amount);
    }
    total
}

/// The larger amount of each resource.
pub fn larger(mut a: ResourceList, b: &ResourceList) -> ResourceList {
    for (name, amount) in b {
        a.entry(name.clone()).and_modify(|held| *held = (*held).max(*amount)).or_insert(*amount);
    }
    a
}
