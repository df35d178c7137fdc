//! Delivers each FederatedResourceQuota's static assignments, and writes its status.

use std::sync::Arc;

use anyhow::Context;
use navarch_api::quota::Quota;
use navarch_planner::{plan_quota, quota_status};
use navarch_runtime::{Cache, Key, Next};
use serde_json::value::RawValue;

use crate::executor::Executor;

pub async fn reconcile(executor: Arc<Executor>, quotas: Arc<Cache<Quota>>, key: Key) -> anyhow::Result<Next> {
    let next = executor.run(|index, pass| plan_quota(index, &key, pass)).await?;
    let Some(quota) = quotas.get(&key).filter(|quota| !quota.is_terminating()) else { return Ok(next) };
    let status = quota_status(&executor.index.read(), &quota);
    if status != quota.status {
        let (path, updated) = (quotas.resource().status_path(&key), Quota { status, ..Quota::clone(&quota) });
        let stored = executor.client.replace::<Box<RawValue>>(&path, &updated).await;
        quotas.put(&stored.context("cannot write the FederatedResourceQuota's status")?)?;
    }
    Ok(next)
}
