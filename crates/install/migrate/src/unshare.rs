//! Has navarch store each shared Work as a Work of its own again, since Karmada knows no other kind.

use std::time::Duration;

use anyhow::Context;
use navarch_api::keys::{annotation::SHARE_WORKS, namespace::SYSTEM};
use navarch_local::Note;
use navarch_membership::works;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Key, Patch, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::json;

/// For how long nothing may change before it gives up.
const STALL_LIMIT: Duration = Duration::from_secs(120);

pub async fn expand_all(hub: &Client, note: Note) -> anyhow::Result<()> {
    let (system, never) = (Key::cluster(SYSTEM), json!({"metadata": {"annotations": {SHARE_WORKS: null}}}));
    let changed = hub.patch::<IgnoredAny>(&Resource::NAMESPACES.path(&system), Patch::Merge, &never).await;
    changed.with_context(|| format!("cannot edit namespace {system}"))?;
    let mut left = count(hub).await.context("cannot list the SharedWorks")?;
    if left > 0 {
        note("Expanding the SharedWorks into Works");
    }
    while left > 0 {
        let fewer = || async {
            let now = count(hub).await?;
            Ok(if now < left {
                Progress::Done(now)
            } else {
                Progress::Waiting(format!("{now} Works are still shared"))
            })
        };
        let fix = "only `navarch serve` can expand SharedWorks; start it, or see its log";
        left = wait::until(STALL_LIMIT, fewer).await.context(fix)?;
    }
    Ok(())
}

async fn count(hub: &Client) -> Result<usize, navarch_runtime::Error> {
    let all = works::list_shared(hub, &Scope::all()).await?;
    Ok(all.iter().flat_map(|shared| &shared.spec.groups).map(|group| group.clusters.len()).sum())
}
