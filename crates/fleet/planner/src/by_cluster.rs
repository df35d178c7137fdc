//! A binding's lists by cluster name. Searching such a list once for each cluster would be quadratic in the fleet.
//!
//! Of two entries for one cluster, the first counts.

use std::collections::BTreeMap;

use navarch_api::binding::{AggregatedStatusItem, TargetCluster};

pub fn replicas(targets: &[TargetCluster]) -> BTreeMap<&str, i32> {
    targets.iter().rev().map(|target| (target.name.as_str(), target.replicas)).collect()
}

pub fn reports(reports: &[AggregatedStatusItem]) -> BTreeMap<&str, &AggregatedStatusItem> {
    reports.iter().rev().map(|report| (report.cluster_name.as_str(), report)).collect()
}
