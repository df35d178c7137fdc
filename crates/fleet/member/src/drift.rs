//! Finds how a copy has drifted, and tells of each repair.
//!
//! A copy that only the hub and the member's controllers have written, and that has all of its manifest, is not
//! looked into.

use jiff::{SignedDuration, Timestamp};
use navarch_api::drift::{self, Difference, Drift, Mode, Path, Repair, Rules, Unchecked};
use navarch_runtime::{Cache, Error, Key, Patch, aside, covers};
use serde_json::{Value, json};

use crate::apply::{Failure, is_ours};
use crate::delivery::Delivery;
use crate::objects::{Observed, key_in};
use crate::record::{Delivered, Record};
use crate::{Member, immutable};

/// While something keeps undoing them, one repair is told of in this time.
const FIGHT_REPORT_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

/// How one copy differs from its manifest.
#[derive(Default)]
pub struct Findings {
    /// With all of its `managedFields`.
    live: Value,
    drifted: Vec<Difference>,
    ignored: Vec<Difference>,
    /// The additions among `drifted` that the policy wants gone, and that may go.
    unwanted: Vec<Path>,
}

impl Findings {
    fn of(rules: Option<&Rules>, differences: Vec<Difference>, live: Value) -> Self {
        let is_ignored = |it: &Difference| rules.is_some_and(|rules| rules.ignores(&it.path));
        let (ignored, drifted): (Vec<_>, Vec<_>) = differences.into_iter().partition(is_ignored);
        let mut unwanted = Vec::new();
        if let Some(rules) = rules.filter(|rules| rules.mode == Mode::RemoveAdditions) {
            let may_go = |it: &&Difference| drift::is_removable(it, &live) && !rules.ignores_part_of(&it.path);
            unwanted.extend(drifted.iter().filter(may_go).map(|it| it.path.clone()));
        }
        Self { live, drifted, ignored, unwanted }
    }

    pub fn report(&self, desired: &Value) -> Drift {
        Drift::of(&self.drifted, desired, &self.live)
    }

    pub fn has_drifted(&self) -> bool {
        !self.drifted.is_empty()
    }

    pub fn has_unwanted(&self) -> bool {
        !self.unwanted.is_empty()
    }

    /// `desired` with the copy's own values where they are ignored, or else wherever they differ. `None` if there are none.
    pub fn keeping(&self, desired: &Value, keeps_all: bool) -> Option<Value> {
        let mut kept = self.ignored.iter().chain(self.drifted.iter().filter(|_| keeps_all)).peekable();
        kept.peek()?;
        let mut desired = desired.clone();
        kept.for_each(|it| drift::keep(&mut desired, &self.live, &it.path));
        Some(desired)
    }

    /// What an apply has put right, if `left` is how the copy differs after it.
    pub fn undone(mut self, left: &Self) -> Option<Drift> {
        self.drifted.retain(|it| left.drifted.iter().all(|other| other.path != it.path));
        self.has_drifted().then(|| self.report(&Value::Null))
    }
}

impl Member {
    /// `observed` is the value of `live`, and `desired` the manifest with what it retains of that.
    pub(crate) async fn find_drift(
        &self,
        delivery: &Delivery,
        cache: &Cache<Observed>,
        copy: &Delivered,
        live: &Observed,
        [desired, observed]: [&Value; 2],
    ) -> Result<Findings, Error> {
        let is_same_manifest = copy.has_written(live);
        if !live.is_edited && (!is_same_manifest || covers(observed, desired)) {
            return Ok(Findings::default());
        }
        // What a new manifest changes or adds is no drift.
        let counts = |it: &Difference| is_same_manifest || it.is_attributed();
        if !drift::differences(desired, observed).iter().any(counts) {
            return Ok(Findings::default());
        }
        // The cache lacks the entries that show a removal, and whose controller a manager is.
        self.read_drift(delivery, cache, &key_in(cache.resource(), &copy.object), desired, counts).await
    }

    pub(crate) async fn read_drift(
        &self,
        delivery: &Delivery,
        cache: &Cache<Observed>,
        key: &Key,
        desired: &Value,
        counts: impl Fn(&Difference) -> bool,
    ) -> Result<Findings, Error> {
        let Some(live) = self.client.get::<Value>(cache.resource(), key).await? else { return Ok(Findings::default()) };
        let differences = drift::differences(desired, &live).into_iter().filter(counts).collect();
        Ok(Findings::of(delivery.drift.as_deref(), differences, live))
    }

    /// Makes the unwanted additions ours, so that the next apply removes them. Returns the copy's new version.
    pub(crate) async fn take_additions(
        &self,
        cache: &Cache<Observed>,
        key: &Key,
        found: &Findings,
        version: &Value,
    ) -> Result<Value, Error> {
        let managers = drift::hand_over(&found.live, &Vec::from_iter(&found.unwanted));
        let patch = json!({"metadata": {"managedFields": managers, "resourceVersion": version}});
        self.count_write("adopt");
        let patched: Value = self.client.patch(&cache.resource().path(key), Patch::Merge, &patch).await?;
        Ok(patched["metadata"]["resourceVersion"].clone())
    }

    /// For a delivery that is not written now. Returns whether each copy could be compared.
    pub(crate) async fn only_compare(&self, delivery: &Delivery, manifests: &[Value], record: &mut Record) -> bool {
        let mut is_complete = true;
        for (manifest, copy) in manifests.iter().zip(&mut record.copies) {
            let drift = self.compare(delivery, manifest, copy).await;
            is_complete &= drift.is_ok();
            copy.settled = None;
            copy.set_drift(drift.unwrap_or_else(|_| Drift::unchecked(Unchecked::Failed)));
        }
        is_complete
    }

    async fn compare(&self, delivery: &Delivery, manifest: &Value, copy: &Delivered) -> Result<Drift, Failure> {
        let Some(cache) = self.objects.watch(&copy.gvk(), &copy.object.namespace).await? else {
            return Ok(if copy.applied { Drift::unchecked(Unchecked::Failed) } else { Drift::default() });
        };
        let key = key_in(cache.resource(), &copy.object);
        let live = match cache.get(&key) {
            Some(live) if !live.is_abridged => Some(live),
            None if !copy.applied => None,
            _ => self.read(&cache, &key).await?,
        };
        let Some(live) = live.filter(|live| is_ours(delivery, live, copy.uid.as_deref())) else {
            let is_missed = copy.applied && !self.has_finished(delivery, &copy.object);
            return Ok(if is_missed { Drift::deleted() } else { Drift::default() });
        };
        let observed = live.value();
        let retained = self.retained(manifest, &observed).await?;
        let desired = retained.as_ref().unwrap_or(manifest);
        Ok(self.find_drift(delivery, &cache, copy, &live, [desired, &observed]).await?.report(desired))
    }

    /// The manifest with what is the member's to decide. `None` if that is nothing.
    pub(crate) async fn retained(&self, manifest: &Value, observed: &Value) -> Result<Option<Value>, Failure> {
        let retained = aside(self.rules().retain(manifest, observed)).await?;
        let retained = retained.filter(|retained| retained != manifest && retained["metadata"].is_object());
        Ok(immutable::retained(manifest, retained.as_ref().unwrap_or(manifest), observed).or(retained))
    }

    /// An agent may write no Event beside a template, so the hub makes that from the observation.
    pub(crate) fn note_repairs(&self, delivery: &Delivery, record: &mut Record) {
        if record.copies.iter().all(|copy| copy.undone.is_none()) {
            return;
        }
        let slowed = record.count_undoing();
        for copy in &mut record.copies {
            let Some(undone) = copy.undone.take() else { continue };
            self.context.metrics.repaired(&self.name);
            let (now, last) = (Timestamp::now(), &mut copy.drift.get_or_insert_default().last_repair);
            if slowed > Some(0) && last.as_ref().is_some_and(|it| now.duration_since(it.time.0) < FIGHT_REPORT_INTERVAL)
            {
                continue;
            }
            let count = last.as_ref().map_or(1, |last| last.count.saturating_add(1));
            let again = if slowed.is_some() { "; it keeps coming back, so not every repair gets an Event" } else { "" };
            let repair = last.insert(Repair { time: now.into(), count, message: format!("{undone}{again}") });
            if !delivery.is_placed {
                self.context.events.warn(delivery.subject.clone(), Repair::EVENT, repair.describe(&self.name));
            }
        }
    }
}
