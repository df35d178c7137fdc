//! A binding as the controllers hold it.
//!
//! Its copies' statuses would be most of its size, and only repeat what the Works say. So a few counts are kept of each,
//! and one digest of all, which tells whether they must be written again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use navarch_api::Digest;
use navarch_api::binding::{AggregatedStatusItem, Binding, BindingStatus};
use serde_json::Value;

/// All that is read of a copy's status in a stored binding: by reservations, and for autoscaled workloads.
const COUNTS: [&str; 5] = ["replicas", "active", "succeeded", "specReplicas", "resourceTemplateGeneration"];

type Counts = [Option<i64>; COUNTS.len()];

/// Most copies have the same counts as many others, and share them.
static SHARED: Mutex<BTreeMap<Counts, Arc<Value>>> = Mutex::new(BTreeMap::new());
const MOST_SHARED: usize = 256;

/// Its status must never be written back.
pub fn condense(mut binding: Binding) -> Binding {
    binding.metadata.managed_fields = None;
    let status = &mut binding.status;
    status.reports_digest = Some(reports_digest(status));
    status.common_status = None;
    for reported in status.aggregated_status.iter_mut().filter_map(|item| item.status.as_mut()) {
        *reported = with_counts(COUNTS.map(|field| reported[field].as_i64()));
    }
    // A list that was parsed has room to spare, and a clone has none.
    binding.clone()
}

/// Whether a [condensed](condense) binding is stored with just this status.
pub fn has_status(binding: &Binding, status: &BindingStatus) -> bool {
    let BindingStatus {
        scheduler_observed_generation,
        scheduler_observed_affinity_name,
        last_scheduled_time,
        conditions,
        aggregated_status: items,
        common_status: _,
        reports_digest: digest,
    } = &binding.status;
    *scheduler_observed_generation == status.scheduler_observed_generation
        && *scheduler_observed_affinity_name == status.scheduler_observed_affinity_name
        && *last_scheduled_time == status.last_scheduled_time
        && *conditions == status.conditions
        && items.iter().map(verdict).eq(status.aggregated_status.iter().map(verdict))
        && *digest == Some(reports_digest(status))
}

/// Whether a condensed binding says the same of the item's cluster, whatever the copy's own status.
pub fn has_verdict(binding: &Binding, item: &AggregatedStatusItem) -> bool {
    binding.status.aggregated_status.iter().any(|stored| verdict(stored) == verdict(item))
}

fn verdict(item: &AggregatedStatusItem) -> impl PartialEq + use<'_> {
    let AggregatedStatusItem { cluster_name, status: _, applied, applied_message, reason, health, drift } = item;
    (cluster_name, applied, applied_message, reason, health, drift)
}

/// The common status is read once, however many copies have it.
fn reports_digest(status: &BindingStatus) -> Digest {
    let items = status.aggregated_status.iter().enumerate();
    let others = items.filter(|(_, item)| item.status != status.common_status);
    let others = Vec::from_iter(others.map(|(position, item)| (position, &item.status)));
    Digest::of_bytes(&serde_json::to_vec(&(&status.common_status, others)).expect("statuses serialize"))
}

fn with_counts(counts: Counts) -> Arc<Value> {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    if shared.len() > MOST_SHARED {
        shared.clear();
    }
    let fields = COUNTS.into_iter().zip(counts).filter_map(|(field, count)| Some((field, count?)));
    shared.entry(counts).or_insert_with(|| Arc::new(fields.collect())).clone()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn binding(common: Value) -> Binding {
        let item = |name, status| json!({"clusterName": name, "applied": true, "health": "Healthy", "status": status});
        let items = [item("a", json!({"replicas": 2, "conditions": [{"type": "Available"}]})), item("b", Value::Null)];
        let spec = json!({"resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
        let status = json!({"aggregatedStatus": items, "navarch.io/commonStatus": common});
        serde_json::from_value(json!({"metadata": {"name": "web"}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn a_copy_keeps_only_its_counts() {
        let items = condense(binding(json!({"active": 1, "phase": "Running"}))).status.aggregated_status;
        let statuses = Vec::from_iter(items.into_iter().map(|item| item.status));
        assert_eq!(json!(statuses), json!([{"replicas": 2}, {"active": 1}]));
    }

    #[test]
    fn any_change_of_the_status_is_noticed() {
        let edits: [fn(&mut BindingStatus); 7] = [
            |it| it.aggregated_status[0].status = Some(Arc::new(json!({"replicas": 2, "conditions": []}))),
            |it| it.aggregated_status[0].status = None,
            |it| it.aggregated_status[1].status = Some(Arc::new(json!({"phase": "Failed"}))),
            |it| it.aggregated_status[1].applied = false,
            |it| it.aggregated_status.truncate(1),
            |it| it.common_status = Some(Arc::new(json!({}))),
            |it| it.scheduler_observed_generation += 1,
        ];
        for whole in [binding(Value::Null), binding(json!({"phase": "Running"}))] {
            let held = condense(whole.clone());
            assert!(has_status(&held, &whole.status));
            for edit in edits {
                let mut status = whole.status.clone();
                edit(&mut status);
                assert!(!has_status(&held, &status), "{status:?}");
            }
        }
    }
}
