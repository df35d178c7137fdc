//! Writes down what the controllers need to know of Karmada's work and it did not record, so that they go on from
//! where it stopped. It runs while neither side's controllers do, and can be repeated.

use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::kinds;
use navarch_api::work::Work;
use navarch_inspect::Mark;
use navarch_membership::objects::resource;
use navarch_membership::pull::replacement::date_report;
use navarch_planner::Skips;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Patch, Scope};
use serde::de::IgnoredAny;
use serde_json::json;

const CONCURRENCY: usize = 8;
/// The hub goes on calling Karmada's webhooks for a moment after they were replaced.
const WEBHOOK_LIMIT: Duration = Duration::from_secs(30);

pub async fn adopt(hub: &Client, skips: &Skips) -> anyhow::Result<()> {
    crate::services::adopt(hub).await?;
    let marks = navarch_inspect::inherit(hub, skips, Timestamp::now()).await?.marks;
    stream::iter(&marks).map(|it| mark(hub, it)).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
    let clusters = hub.list::<Cluster>(&resource(&kinds::CLUSTER), &Scope::all()).await;
    for cluster in clusters.context("cannot list the Clusters")? {
        // Karmada's agent would only take the date off again.
        if cluster.spec.sync_mode == ClusterSyncMode::Push {
            let scope = Scope::namespace(navarch_api::names::execution_namespace(cluster.name()));
            let works = hub.list::<Work>(&resource(&kinds::WORK), &scope).await.context("cannot list the Works")?;
            let dated = stream::iter(&works).map(|work| set_observed_generation(hub, work, cluster.is_ready()));
            dated.buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
        }
    }
    Ok(())
}

async fn mark(hub: &Client, Mark { resource, key, annotations }: &Mark) -> anyhow::Result<()> {
    let patch = json!({"metadata": {"annotations": annotations}});
    let written = || async {
        match hub.patch::<IgnoredAny>(&resource.path(key), Patch::Merge, &patch).await {
            Err(error) if error.code() == Some(500) => Ok(Progress::Waiting(error.to_string())),
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(Progress::Done(())),
        }
    };
    wait::until(WEBHOOK_LIMIT, written).await.with_context(|| format!("cannot annotate {} {key}", resource.kind))
}

async fn set_observed_generation(hub: &Client, work: &Work, is_ready: bool) -> anyhow::Result<()> {
    let mut work = work.clone();
    if !date_report(&mut work, is_ready) {
        return Ok(());
    }
    let status = json!({"conditions": work.status.conditions});
    let patch = json!({"metadata": {"resourceVersion": work.metadata.resource_version}, "status": status});
    let key = work.key();
    match hub.patch::<IgnoredAny>(&resource(&kinds::WORK).status_path(&key), Patch::Merge, &patch).await {
        // One that stays undated is applied once more, which changes nothing.
        Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
        written => written.map(drop).with_context(|| format!("cannot write the status of Work {key}")),
    }
}
