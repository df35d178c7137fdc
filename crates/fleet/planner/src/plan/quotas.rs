//! FederatedResourceQuota: a ResourceQuota for each static assignment, and the quota's status.
//!
//! The overall limits are enforced where bindings are scheduled. The status here only reports.

use std::collections::BTreeMap;

use navarch_api::keys::label;
use navarch_api::quota::{ClusterQuotaStatus, Quota, QuotaStatus, StaticAssignment};
use navarch_api::{Gvk, Key, Labels, ObjectRef, kinds};
use serde::Deserialize;
use serde_json::{Value, json};

use super::removal::{self, Cause};
use super::unbound::{Unbound, apply, work_key};
use crate::action::{Plan, Step};
use crate::index::{Index, TrackedWork};
use crate::pass::{Existence, Needs, Pass};
use crate::quota::{counted, larger, total};

const KIND: &str = "ResourceQuota";

pub fn plan_quota(index: &Index, key: &Key, pass: &Pass) -> Result<Plan, Needs> {
    let (mut plan, quota) = (Plan::default(), index.quota(key));
    // A cache can lag, so nothing is deleted for being absent from one.
    if quota.is_none()
        && *pass.lookup(&ObjectRef::new(kinds::QUOTA.gvk(), &key.namespace, &key.name))? != Existence::Absent
    {
        return Ok(Plan { retry: true, ..plan });
    }
    let quota = quota.filter(|quota| !quota.is_terminating());
    let assignments = quota.map(|quota| assignments(quota)).unwrap_or_default();
    for cluster in index.fleet().clusters().filter(|cluster| !cluster.is_terminating()) {
        let (name, work) = (cluster.name(), work_in(index, key, cluster.name()));
        let Some((quota, assignment)) = quota.zip(assignments.get(name)) else {
            if let Some(work) = work.filter(|work| work.quota.as_deref() == Some(key) && !work.terminating) {
                plan.clusters.push(Step::new(name, removal::decide(index, pass, work, Cause::Unassigned)));
            }
            continue;
        };
        // Its namespace may confine it, and makes it dirty when it is known.
        let Some(namespace) = index.namespace(&key.namespace) else { continue };
        if let Err(why) = namespace.allowed.check(cluster) {
            plan.warn(quota.subject(), "SyncWorkFailed", format!("{name}: {why}"));
        } else if work.is_some_and(|work| work.quota.is_none()) {
            let message = format!("{name}: a policy already delivers a ResourceQuota of this name");
            plan.warn(quota.subject(), "SyncWorkFailed", message);
        } else {
            let manifest = resource_quota(quota, assignment).into_manifest(index, pass, name, &Value::Null);
            plan.clusters.extend(manifest.map(|manifest| apply(name, manifest)));
        }
    }
    Ok(plan)
}

/// The status that the quota should have.
pub fn quota_status(index: &Index, quota: &Quota) -> QuotaStatus {
    let (key, assignments) = (quota.key(), assignments(quota));
    let assigned = index.fleet().clusters().filter(|it| !it.is_terminating() && assignments.contains_key(it.name()));
    let works = assigned.filter_map(|cluster| work_in(index, &key, cluster.name()));
    let reports: Vec<_> = works.filter(|work| work.quota.is_some()).filter_map(report).collect();
    let placed = total(index.bindings_in(&key.namespace).map(|binding| counted(binding)));
    let mut overall_used = larger(placed, &total(reports.iter().map(|report| report.used.clone())));
    overall_used.retain(|name, _| quota.spec.overall.contains_key(name));
    QuotaStatus { overall: quota.spec.overall.clone(), overall_used, aggregated_status: reports }
}

/// By cluster. Of two for one cluster, the first counts.
fn assignments(quota: &Quota) -> BTreeMap<&str, &StaticAssignment> {
    quota.spec.static_assignments.iter().rev().map(|it| (it.cluster_name.as_str(), it)).collect()
}

fn work_in<'a>(index: &'a Index, quota: &Key, cluster: &str) -> Option<&'a TrackedWork> {
    index.work(&work_key(cluster, &ObjectRef::new(Gvk::new("v1", KIND), &quota.namespace, &quota.name)))
}

fn resource_quota(quota: &Quota, assignment: &StaticAssignment) -> Unbound {
    let Key { namespace, name } = quota.key();
    let metadata = json!({"namespace": namespace, "name": name});
    let manifest = json!({"apiVersion": "v1", "kind": KIND, "metadata": metadata, "spec": {"hard": assignment.hard}});
    let labels = Labels::from([(label::QUOTA_NAMESPACE.into(), namespace), (label::QUOTA_NAME.into(), name)]);
    Unbound { labels, ..Unbound::new(manifest, quota.subject()) }
}

fn report(work: &TrackedWork) -> Option<ClusterQuotaStatus> {
    let status = work.observation().objects.into_iter().next()?.status?;
    Some(ClusterQuotaStatus {
        cluster_name: work.cluster().to_owned(),
        ..ClusterQuotaStatus::deserialize(status).ok()?
    })
}
