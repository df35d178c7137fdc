//! Takes a Work's objects out of the member, or leaves them there with our bookkeeping removed.
//!
//! Only an object that the member itself, asked just now, shows to be ours is touched. The Work outlives its objects.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use navarch_api::observation::{Observation, Outcome};
use navarch_api::removal::{Released, Removal};
use navarch_api::{Gvk, ObjectRef, mask};
use navarch_runtime::{Error, Next, Patch, Precondition};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use crate::Member;
use crate::apply::is_ours;
use crate::delivery::{Delivery, Intent};
use crate::late_writes::{IN_FLIGHT, POLL, Tombstone};
use crate::objects::key_in;
use crate::record::Record;
use crate::release::{self, Fate, lacks_right};

#[derive(PartialEq)]
enum Progress {
    /// It is gone or released, though a write of it may still be on its way.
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
            match self.remove(delivery, object, version, uid).await {
                Err(error) if lacks_right(&error) && uid.is_none() && self.was_always_refused(delivery) => {}
                Err(error) if lacks_right(&error) && self.is_off_limits(object) => {
                    let message = format!("{object} stays in {}, where navarch may no longer delete it", self.name);
                    self.context.events.warn(delivery.subject.clone(), "LeftBehind", message);
                }
                Err(error) if !error.downcast_ref().is_some_and(Error::is_transient) => {
                    let error = failure(object, error);
                    self.context.events.warn(delivery.subject.clone(), "RemovalFailed", format!("{error:#}"));
                    return Err(error);
                }
                progress => is_under_way |= progress.map_err(|error| failure(object, error))? == Progress::UnderWay,
            }
        }
        let is_leaving = self.leaving.load(Ordering::SeqCst);
        if is_under_way && !is_leaving {
            // The watch usually brings the news first.
            return Ok(Next::Retry);
        }
        // The Work is the only lasting record that a late copy is to be removed.
        let (outcome, next) = match !is_leaving && self.awaits_late_write(delivery, record) {
            true => (Outcome::Vacated, Next::After(POLL)),
            false => (Outcome::Removed, Next::Done),
        };
        let observation = Observation { generation: delivery.generation, outcome: Some(outcome), objects: vec![] };
        self.context.deliveries.publish(delivery, observation);
        Ok(next)
    }

    /// Otherwise a right may have been lost by accident, and the removal waits for it.
    fn is_off_limits(&self, object: &ObjectRef) -> bool {
        let is_leaving = self.leaving.load(Ordering::SeqCst);
        self.limit.lock().as_ref().is_some_and(|limit| is_leaving || !limit.namespaces.contains(&object.namespace))
    }

    /// Whether the member has never been seen to hold any object of it.
    fn was_always_refused(&self, delivery: &Delivery) -> bool {
        let observation = self.context.deliveries.observation(&delivery.key.name);
        observation.objects.is_empty() && !observation.outcome.as_ref().is_some_and(Outcome::is_applied)
    }

    fn awaits_late_write(&self, delivery: &Delivery, record: &Record) -> bool {
        let mut unknown = record.copies.iter().filter_map(|copy| copy.outcome_unknown);
        let is_inherited = self.inherited_removals.lock().contains(&delivery.uid);
        unknown.any(|since| since.elapsed() < IN_FLIGHT) || (is_inherited && self.started.elapsed() < IN_FLIGHT)
    }

    /// Removes the objects that earlier generations of the delivery held and this one does not.
    pub(crate) async fn remove_dropped(&self, delivery: &Delivery, record: &mut Record) -> anyhow::Result<Next> {
        while let Some((object, version)) = record.dropped.last() {
            self.remove(delivery, object, version, None).await.map_err(|error| failure(object, error))?;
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
    ) -> anyhow::Result<Progress> {
        if object.name.is_empty() {
            return Ok(Progress::Done);
        }
        let Some(gvk) = self.served_version(&object.group_kind().at(version), &object.namespace).await? else {
            return Ok(Progress::Done);
        };
        let cache =
            self.objects.watch(&gvk, &object.namespace).await?.context("the cluster no longer serves its kind")?;
        let (resource, key) = (cache.resource(), key_in(cache.resource(), object));
        let Some(live) = self.read(&cache, &key).await?.filter(|live| is_ours(delivery, live, written_uid)) else {
            if let (Some(id), Intent::Remove, false) = (&delivery.id, delivery.intent, delivery.preserves) {
                self.bury(Tombstone { cache, key, work_id: id.clone(), since: Instant::now() });
            }
            return Ok(Progress::Done);
        };
        self.inherited_removals.lock().remove(&delivery.uid);
        let held = match self.fate(delivery, &live).await? {
            Fate::Wait => return Ok(Progress::UnderWay),
            Fate::Delete if live.terminating => return Ok(Progress::UnderWay),
            Fate::Delete => {
                if delivery.removal != Removal::TemplateDeleted {
                    self.release_claims(&live.value(), delivery.removal).await?;
                }
                self.count_write("delete");
                let only_if = Precondition::Uid(&live.uid);
                match delivery.removal {
                    // Its replacement starts once it is gone, and must not run beside its pods.
                    Removal::Purged => self.client.delete_in_foreground(resource, &key, only_if).await?,
                    _ => self.client.delete(resource, &key, only_if).await?,
                }
                return Ok(Progress::UnderWay);
            }
            Fate::Preserve => None,
            Fate::Release(held) => Some(held),
        };
        let hub = self.context.hub.clone().filter(|_| held.is_some());
        if live.work_id.is_none() && live.work != delivery.key && live.released_by == hub {
            return Ok(Progress::Done);
        }
        let patch =
            release::patch(&live, hub.map(|hub| Released { hub, reason: delivery.removal, stateful_set: None }));
        self.count_write("release");
        self.client.patch::<IgnoredAny>(&resource.path(&key), Patch::Merge, &patch).await?;
        if let Some(held) = held {
            let (cluster, why) = (&self.name, delivery.removal);
            let message =
                format!("{object} stays in {cluster}, since {held}, though {why}; see `navarch prune {cluster}`");
            self.context.events.note(delivery.subject.clone(), "Released", message);
        }
        Ok(Progress::Done)
    }

    /// A version in which the member would show an object of the kind. `None` if no such object can exist there.
    async fn served_version(&self, gvk: &Gvk, namespace: &str) -> anyhow::Result<Option<Gvk>> {
        if self.objects.watched(gvk, namespace).is_some_and(|cache| cache.is_synced()) {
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

fn failure(object: &ObjectRef, error: anyhow::Error) -> anyhow::Error {
    let error = match error.downcast_ref() {
        Some(refusal @ Error::Refused { .. }) if object.is("", "Secret") => {
            anyhow!(mask::refusal(&refusal.to_string()))
        }
        _ => error,
    };
    error.context(format!("cannot remove {object}"))
}
