//! Takes a Work's objects out of the member, or leaves them there with our bookkeeping removed.
//!
//! Only an object that the member itself, asked just now, shows to be ours is touched. The Work outlives its objects.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, ensure};
use navarch_api::Gvk;
use navarch_api::work::Work;
use navarch_runtime::{Next, Patch, Precondition};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::Member;
use super::apply::is_ours;
use super::execute::Record;
use super::latecomers::Vacancy;
use super::objects::Target;
use crate::works::StoredWork;

#[derive(Clone, Copy, PartialEq)]
enum Cleanup {
    Delete,
    Preserve,
}

#[derive(PartialEq)]
enum Removal {
    Done,
    /// The object has been deleted, and has finalizers of its own or a grace period.
    UnderWay,
}

impl Cleanup {
    fn of(preserve: bool) -> Self {
        if preserve { Self::Preserve } else { Self::Delete }
    }
}

impl Member {
    pub(super) async fn retire(&self, stored: &StoredWork, work: &Work, record: &Record) -> anyhow::Result<Next> {
        let cleanup = Cleanup::of(work.spec.preserve_resources_on_deletion);
        let copies = record.copies.iter().map(|copy| (&copy.target, copy.uid.as_deref()));
        let mut under_way = false;
        for (target, uid) in copies.chain(record.leftovers.iter().map(|target| (target, None))) {
            let removal = self.remove(stored, target, uid, cleanup).await;
            under_way |= removal.with_context(|| format!("cannot remove {target}"))? == Removal::UnderWay;
        }
        if under_way && !self.leaving.load(Ordering::SeqCst) {
            // The watch usually brings the news first.
            return Ok(Next::Retry);
        }
        self.upstream.works.release(work).await?;
        Ok(Next::Done)
    }

    /// Removes the objects that earlier generations of the Work held and this one does not.
    pub(super) async fn remove_leftovers(
        &self,
        work: &StoredWork,
        preserve: bool,
        record: &mut Record,
    ) -> anyhow::Result<Next> {
        while let Some(target) = record.leftovers.last() {
            let removal = self.remove(work, target, None, Cleanup::of(preserve)).await;
            removal.with_context(|| format!("cannot remove {target}"))?;
            record.leftovers.pop();
        }
        Ok(Next::Done)
    }

    async fn remove(
        &self,
        work: &StoredWork,
        target: &Target,
        written_uid: Option<&str>,
        cleanup: Cleanup,
    ) -> anyhow::Result<Removal> {
        let Some(gvk) = self.served_version(target).await? else { return Ok(Removal::Done) };
        let cache = self.objects.watch(&gvk).await?.context("the cluster no longer serves its kind")?;
        let (resource, key) = (cache.resource(), target.key_in(cache.resource()));
        let Some(live) = self.read(&cache, &key).await?.filter(|live| is_ours(work, live, written_uid)) else {
            if let Some(work_id) = work.id.clone().filter(|_| work.terminating && cleanup == Cleanup::Delete) {
                self.vacancies.lock().push(Vacancy { cache, key, work_id, since: Instant::now() });
                self.vacated.notify_one();
            }
            return Ok(Removal::Done);
        };
        if cleanup == Cleanup::Preserve {
            self.count_write("release");
            self.client.patch::<IgnoredAny>(&resource.path(&key), Patch::Merge, &release_patch(&live.uid)).await?;
            return Ok(Removal::Done);
        }
        if !live.terminating {
            self.count_write("delete");
            self.client.delete(resource, &key, Precondition::Uid(&live.uid)).await?;
        }
        Ok(Removal::UnderWay)
    }

    /// A version in which the member would show the object. `None` if no such object can exist there.
    async fn served_version(&self, target: &Target) -> anyhow::Result<Option<Gvk>> {
        let gvk = &target.gvk;
        if target.key.name.is_empty() {
            return Ok(None);
        }
        if self.objects.watched(gvk).is_some_and(|cache| cache.is_synced()) {
            return Ok(Some(gvk.clone()));
        }
        // A server that is still starting does not list its custom kinds yet.
        match self.client.fetch("/readyz", "*/*").await {
            Err(error) if !error.is_not_found() => return Err(error).context("the cluster is not ready"),
            _ => {}
        }
        let discovery = self.objects.discover(Duration::ZERO).await?;
        let served = discovery.preferred(&gvk.group, &gvk.kind).filter(|served| served.watchable);
        let silent = discovery.unavailable.iter().any(|version| Gvk::new(version, "").group == gvk.group);
        ensure!(served.is_some() || !silent, "API group {} of the cluster does not answer", gvk.group);
        Ok(served.map(|served| Gvk { version: served.resource.version.to_string(), ..gvk.clone() }))
    }
}

fn release_patch(uid: &str) -> Value {
    let unset = |keys: &[&str]| keys.iter().map(|key| ((*key).to_owned(), Value::Null)).collect::<Map<_, _>>();
    let (labels, annotations) =
        (unset(&navarch_planner::BOOKKEEPING_LABELS), unset(&navarch_planner::BOOKKEEPING_ANNOTATIONS));
    json!({"metadata": {"uid": uid, "labels": labels, "annotations": annotations}})
}
