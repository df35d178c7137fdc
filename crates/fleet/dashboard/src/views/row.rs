//! A workload in one line, as several views show it.

use std::collections::BTreeMap;

use navarch_api::ObjectRef;
use navarch_api::binding::AggregatedStatusItem;
use navarch_inspect::{Delivery, DeliveryState, WorkloadStatus};
use navarch_planner::by_cluster;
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
            let cell = Cell { state: copy.state.into(), message: &copy.message, count };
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
        let reports = by_cluster::reports(&workload.binding.status.aggregated_status);
        workload.delivery.iter().map(move |copy| Self::of(workload, copy, reports.get(copy.cluster.as_str()).copied()))
    }

    fn of(workload: &WorkloadStatus, copy: &Delivery, report: Option<&AggregatedStatusItem>) -> Self {
        // What a cluster said before it went down is no longer known.
        let report = report.filter(|_| copy.state != DeliveryState::ClusterNotReady);
        let number = |field: &str| report?.status.as_ref()?[field].as_i64();
        if workload.binding.spec.has_replicas() {
            // Kubernetes leaves out a count of zero.
            let is_counted = report.is_some_and(|it| it.status.is_some())
                && (number("replicas").is_some() || workload.api_version == "apps/v1");
            let share = workload.replicas.get(&copy.cluster).copied().unwrap_or(0);
            Self { ready: number("readyReplicas").or(is_counted.then_some(0)), desired: Some(share.into()) }
        } else {
            let desired = number("desiredNumberScheduled");
            Self { ready: desired.map(|_| number("numberReady").unwrap_or(0)), desired }
        }
    }

    /// What has found no cluster is desired too.
    pub fn total(workload: &WorkloadStatus) -> Self {
        let add = |a: Option<i64>, b: Option<i64>| a.into_iter().chain(b).reduce(i64::saturating_add);
        let sum = Self::each(workload)
            .fold(Self::default(), |a, b| Self { ready: add(a.ready, b.ready), desired: add(a.desired, b.desired) });
        let spec = &workload.binding.spec;
        let is_nowhere = spec.has_replicas() && workload.delivery.is_empty();
        Self {
            ready: sum.ready.or(is_nowhere.then_some(0)),
            desired: sum.desired.max(spec.has_replicas().then_some(spec.replicas.into())),
        }
    }
}
