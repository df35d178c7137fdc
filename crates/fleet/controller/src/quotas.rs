//! FederatedResourceQuota: a ResourceQuota for each static assignment, and the quota's status.
//!
//! The overall limits are enforced where bindings are scheduled. The status here only reports.

use std::sync::Arc;

use anyhow::Context;
use navarch_api::keys::label;
use navarch_api::quota::{ClusterQuotaStatus, Quota, QuotaStatus, StaticAssignment};
use navarch_api::{Labels, names};
use navarch_planner::quota::{larger, total, usage};
use navarch_runtime::{Key, Next};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;

use crate::hub::Hub;
use crate::unbound::Unbound;
use crate::works::StoredWork;

const KIND: &str = "ResourceQuota";

pub async fn reconcile(hub: Arc<Hub>, key: Key) -> anyhow::Result<Next> {
    let quota = hub.quotas.get(&key);
    // A cache can lag, so nothing is deleted for being absent from one.
    if quota.is_none() && hub.client.get::<IgnoredAny>(hub.quotas.resource(), &key).await?.is_some() {
        return Ok(Next::Retry);
    }
    let (quota, mut reports) = (quota.filter(|quota| !quota.is_terminating()), Vec::new());
    let allowed = hub.namespaces.get(&Key::cluster(&key.namespace)).map(|it| it.allowed.clone());
    let mut clusters = hub.clusters.values();
    clusters.retain(|cluster| !cluster.is_terminating());
    for cluster in &clusters {
        let work = hub.works.get(&Key::new(
            names::execution_namespace(cluster.name()),
            names::work_name(KIND, &key.namespace, &key.name),
        ));
        let assignment = quota
            .as_ref()
            .and_then(|quota| quota.spec.static_assignments.iter().find(|it| it.cluster_name == cluster.name()));
        let Some((quota, assignment)) = quota.as_ref().zip(assignment) else {
            if let Some(work) = work.filter(|work| work.quota.as_ref() == Some(&key)) {
                hub.works.delete(&work).await?;
            }
            continue;
        };
        let Some(allowed) = &allowed else { return Ok(Next::Retry) };
        let obstacle = match (allowed.check(cluster), &work) {
            (Err(why), _) => Some(why.to_string()),
            (_, Some(work)) if work.quota.is_none() => {
                Some("a policy already delivers a ResourceQuota of this name".into())
            }
            _ => None,
        };
        match obstacle {
            Some(why) => hub.events.warn(subject(&hub, quota), "SyncWorkFailed", format!("{}: {why}", cluster.name())),
            None => assign(&hub, quota, assignment).await?,
        }
        reports.extend(work.filter(|work| work.quota.is_some()).and_then(|work| report(&work)));
    }
    if let Some(quota) = quota {
        write_status(&hub, &key, &quota, reports).await?;
    }
    Ok(Next::Done)
}

async fn assign(hub: &Hub, quota: &Quota, assignment: &StaticAssignment) -> anyhow::Result<()> {
    let (namespace, name) = (quota.namespace().unwrap_or_default(), quota.name());
    let metadata = json!({"namespace": namespace, "name": name});
    let manifest = json!({"apiVersion": "v1", "kind": KIND, "metadata": metadata, "spec": {"hard": assignment.hard}});
    let labels = [(label::QUOTA_NAMESPACE, namespace), (label::QUOTA_NAME, name)];
    let labels = Labels::from(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let owner = crate::owner(&subject(hub, quota));
    Unbound { manifest, owner, conflict: None, labels, annotations: Labels::new() }
        .deliver(hub, &assignment.cluster_name)
        .await
}

fn report(work: &StoredWork) -> Option<ClusterQuotaStatus> {
    let status = work.without_spec().status.manifest_statuses.into_iter().next()?.status?;
    Some(ClusterQuotaStatus {
        cluster_name: work.cluster().to_owned(),
        ..ClusterQuotaStatus::deserialize(status).ok()?
    })
}

async fn write_status(hub: &Hub, key: &Key, quota: &Quota, mut reports: Vec<ClusterQuotaStatus>) -> anyhow::Result<()> {
    reports.sort_by(|a, b| a.cluster_name.cmp(&b.cluster_name));
    let placed = total(hub.bindings.namespaced.in_namespace(&key.namespace).iter().map(|binding| usage(&binding.spec)));
    let mut overall_used = larger(placed, &total(reports.iter().map(|report| report.used.clone())));
    overall_used.retain(|name, _| quota.spec.overall.contains_key(name));
    let status = QuotaStatus { overall: quota.spec.overall.clone(), overall_used, aggregated_status: reports };
    if status != quota.status {
        let (path, updated) = (hub.quotas.resource().status_path(key), Quota { status, ..quota.clone() });
        let stored = hub.client.replace::<Box<RawValue>>(&path, &updated).await;
        hub.quotas.put(&stored.context("cannot write the FederatedResourceQuota's status")?)?;
    }
    Ok(())
}

pub fn subject(hub: &Hub, quota: &Quota) -> navarch_runtime::Subject {
    let key = navarch_runtime::finalizers::key_of(&quota.metadata);
    crate::subject(hub.quotas.resource(), &key, quota.metadata.uid.as_deref().unwrap_or_default())
}
