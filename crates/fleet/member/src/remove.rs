//! Takes a Work's objects out of the member, or leaves them there with our bookkeeping removed.
//!
//! Only an object that the member itself, asked just now, shows to be ours is touched. The Work outlives its objects.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, ensure};
use navarch_api::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS};
use navarch_api::observation::{Observation, Outcome};
use navarch_api::{Gvk, ObjectRef};
use navarch_runtime::{Next, Patch, Precondition};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::Member;
use crate::apply::is_ours;
use crate::delivery::{Delivery, Intent};
use crate::late_writes::Tombstone;
use crate::objects::key_in;
use crate::record::Record;

#[derive(PartialEq)]
enum Removal {
    Done,
    /// The object has been deleted, and has finalizers of its own or a grace period.
    UnderWay,
}

impl Member {
    pub(crate) async fn remove_all(&self, delivery: &Delivery, record: &Record) -> anyhow::Result<Next> {
        let copies = record.copies.iter().map(|copy| (&copy.object, &copy.version, copy.uid.as_deref()));
        let dropped = record.dropped.iter().map(|(object, version)| (object, version, None));
        let mut is_under_way = false;
        for (object, version, uid) in copies.chain(dropped) {
            let removal = self.remove(delivery, object, version, uid).await;
            is_under_way |= removal.with_context(|| format!("cannot remove {object}"))? == Removal::UnderWay;
        }
        if is_under_way && !self.leaving.load(Ordering::SeqCst) {
            // The watch usually brings the news first.
            return Ok(Next::Retry);
        }
        let removed = Observation { generation: delivery.generation, outcome: Some(Outcome::Removed), objects: vec![] };
        self.context.deliveries.publish(delivery, removed);
        Ok(Next::Done)
    }

    /// Removes the objects that earlier generations of the delivery held and this one does not.
    pub(crate) async fn remove_dropped(&self, delivery: &Delivery, record: &mut Record) -> anyhow::Result<Next> {
        while let Some((object, version)) = record.dropped.last() {
            self.remove(delivery, object, version, None).await.with_context(|| format!("cannot remove {object}"))?;
            record.dropped.pop();
        }
        Ok(Next::Done)
    }

    async fn remove(
        &self,
        delivery: &Delivery,
        object: &ObjectRef,
        version: &str,
        written_uid: Option<&str>,
    ) -> anyhow::Result<Removal> {
        if object.name.is_empty() {
            return Ok(Removal::Done);
        }
        let Some(gvk) = self.served_version(&object.group_kind().at(version)).await? else { return Ok(Removal::Done) };
        let cache = self.objects.watch(&gvk).await?.context("the cluster no longer serves its kind")?;
        let (resource, key) = (cache.resource(), key_in(cache.resource(), object));
        let Some(live) = self.read(&cache, &key).await?.filter(|live| is_ours(delivery, live, written_uid)) else {
            if let (Some(id), Intent::Remove, false) = (&delivery.id, delivery.intent, delivery.preserves) {
                self.tombstones.lock().push(Tombstone { cache, key, work_id: id.clone(), since: Instant::now() });
                self.tombstone_added.notify_one();
            }
            return Ok(Removal::Done);
        };
        if delivery.preserves {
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

    /// A version in which the member would show an object of the kind. `None` if no such object can exist there.
    async fn served_version(&self, gvk: &Gvk) -> anyhow::Result<Option<Gvk>> {
        if self.objects.watched(gvk).is_some_and(|cache| cache.is_synced()) {
            return Ok(Some(gvk.clone()));
        }
        // A server that is still starting does not list its custom kinds yet.
        self.client.fetch("/readyz", "*/*").await.context("the cluster is not ready")?;
        let discovery = self.objects.discover(Duration::ZERO).await?;
        let served = discovery.preferred(&gvk.group, &gvk.kind).filter(|served| served.watchable);
        let silent = discovery.unavailable.iter().any(|version| Gvk::new(version, "").group == gvk.group);
        ensure!(served.is_some() || !silent, "API group {} of the cluster does not answer", gvk.group);
        Ok(served.map(|served| Gvk { version: served.resource.version.to_string(), ..gvk.clone() }))
    }
}

fn release_patch(uid: &str) -> Value {
    let unset = |keys: &[&str]| keys.iter().map(|key| ((*key).to_owned(), Value::Null)).collect::<Map<_, _>>();
    let (labels, annotations) = (unset(&BOOKKEEPING_LABELS), unset(&BOOKKEEPING_ANNOTATIONS));
    json!({"metadata": {"uid": uid, "labels": labels, "annotations": annotations}})
}
