//! A workload in one line, as several views show it.

use std::collections::BTreeMap;

use navarch_api::ObjectRef;
use navarch_inspect::{Delivery, DeliveryState, WorkloadStatus};
use serde::Serialize;

use crate::reading::Workload;
use crate::workload_state::{Group, WorkloadState};

/// All that a link to a workload needs.
#[derive(Serialize)]
pub struct Name<'a> {
    group: &'a str,
    #[serde(flatten)]
    id: &'a ObjectRef,
}

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    state: WorkloadState,
    note: &'a str,
    #[serde(flatten)]
    total: Count,
    /// By cluster.
    pub cells: BTreeMap<&'a str, Cell<'a>>,
}

#[derive(Serialize)]
pub struct Cell<'a> {
    state: WorkloadState,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
    #[serde(flatten)]
    count: Count,
}

/// Replicas. Neither number is known of an object that has none, and `ready` only if the copy reports it.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Count {
    pub ready: Option<i64>,
    pub desired: Option<i64>,
}

impl<'a> Name<'a> {
    pub fn of(id: &'a ObjectRef) -> Self {
        Self { group: &id.group, id }
    }
}

impl<'a> Row<'a> {
    pub fn of(workload: &'a Workload) -> Self {
        let status = &workload.status;
        let cell = |(copy, count): (&'a Delivery, Count)| {
            let cell = Cell { state: copy.state.into(), message: &copy.message, cause: copy.cause.as_deref(), count };
            (copy.cluster.as_str(), cell)
        };
        Self { cells: status.delivery.iter().zip(Count::each(status)).map(cell).collect(), ..Self::brief(workload) }
    }

    /// Without its cells.
    pub fn brief(Workload { status, state, note, .. }: &'a Workload) -> Self {
        Self { name: Name::of(&status.id), state: *state, note, total: Count::total(status), cells: BTreeMap::new() }
    }
}

impl Cell<'_> {
    pub fn is_broken(&self) -> bool {
        self.state.group() == Group::Attention
    }
}

impl Count {
    /// One for each of its deliveries.
    fn each(workload: &WorkloadStatus) -> impl Iterator<Item = Self> {
        workload.delivery.iter().map(|copy| Self::of(workload, copy))
    }

    fn of(workload: &WorkloadStatus, copy: &Delivery) -> Self {
        let desired = match workload.replicas.get(&copy.cluster).copied().map(i64::from) {
            Some(share) if copy.state == DeliveryState::Pending => Some(share),
            Some(share) => copy.replicas.or(Some(share)),
            // It is on its way out.
            None if workload.binding.spec.has_replicas() => copy.ready_replicas.and(Some(0)),
            None => copy.replicas,
        };
        Self { ready: copy.ready_replicas.filter(|_| desired.is_some()), desired }
    }

    /// What has found no cluster is desired too.
    pub fn total(workload: &WorkloadStatus) -> Self {
        let add = |a: Option<i64>, b: Option<i64>| a.into_iter().chain(b).reduce(i64::saturating_add);
        let sum = Self::each(workload)
            .fold(Self::default(), |a, b| Self { ready: add(a.ready, b.ready), desired: add(a.desired, b.desired) });
        let spec = &workload.binding.spec;
        let is_nowhere = spec.has_replicas() && workload.delivery.is_empty();
        let placed: i64 = workload.replicas.values().copied().map(i64::from).sum();
        let unplaced = spec.has_replicas().then(|| (i64::from(spec.replicas) - placed).max(0));
        Self { ready: sum.ready.or(is_nowhere.then_some(0)), desired: add(sum.desired, unplaced) }
    }
}
