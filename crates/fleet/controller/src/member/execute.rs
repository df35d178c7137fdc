//! One pass over one Work: bring the member in line with it, and note the outcome for the next report.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use navarch_api::Digest;
use navarch_api::work::Work;
use navarch_runtime::Next;
use serde_json::Value;
use tokio::time::Instant;

use super::apply::{Change, Failure};
use super::objects::Target;
use super::{Member, REFUSAL_PREFIX};
use crate::works::StoredWork;

/// After this many repairs in a row, each further one waits twice as long as the last, starting at a second.
const PROMPT_REPAIRS: u32 = 5;
const SLOWEST_REPAIR: Duration = Duration::from_secs(30);

/// What has been done for one generation of one Work.
#[derive(Clone)]
pub struct Record {
    uid: String,
    generation: i64,
    /// `None` while this process has made no attempt.
    pub outcome: Option<Outcome>,
    /// One for each manifest.
    pub copies: Vec<Delivered>,
    /// Objects of earlier generations that are still to be removed.
    pub leftovers: Vec<Target>,
    /// When the member was last written, or the outcome last changed.
    pub changed: Instant,
    pub reported: Option<Instant>,
    /// How many times in quick succession an applied object had to be written again.
    repairs: u32,
}

#[derive(Clone, PartialEq)]
pub enum Outcome {
    Applied { recreated: bool },
    Failed { recreating: bool, message: String },
}

/// What is known of one manifest's object.
#[derive(Clone)]
pub struct Delivered {
    pub target: Target,
    manifest: Digest,
    /// Whether this very manifest has ever been applied.
    pub applied: bool,
    pub uid: Option<String>,
    /// The object's content when it last matched the manifest.
    pub settled: Option<Digest>,
    /// Whether the last attempt failed, which makes it cheaper to look before writing.
    pub failed: bool,
    /// When an attempt last failed in a way that leaves open whether its write has landed, or still will.
    pub doubted: Option<Instant>,
}

impl Record {
    pub fn describes(&self, work: &StoredWork) -> bool {
        (&self.uid, self.generation) == (&work.uid, work.generation)
    }

    fn start(stored: &StoredWork, work: &Work, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.uid == stored.uid);
        let earlier_copies = earlier.map_or(&[][..], |earlier| &earlier.copies);
        let copy = |manifest: &Value| {
            let (target, manifest) = (Target::of(manifest), Digest::of(manifest));
            let earlier = earlier_copies.iter().find(|copy| copy.target == target);
            // Suspending or preserving a Work makes a new generation of the same manifests.
            let applied =
                stored.confirmed || earlier.is_some_and(|it| it.manifest == manifest && it.applied && !it.failed);
            Delivered {
                target,
                manifest,
                applied,
                uid: earlier.and_then(|it| it.uid.clone()),
                settled: None,
                failed: false,
                doubted: earlier.and_then(|it| it.doubted),
            }
        };
        let copies: Vec<_> = work.spec.workload.manifests.iter().map(copy).collect();
        let mut leftovers: Vec<Target> = Vec::new();
        let reported = work.status.manifest_statuses.iter().map(|status| super::report::target_of(&status.identifier));
        let remembered =
            earlier_copies.iter().map(|copy| &copy.target).chain(earlier.iter().flat_map(|e| &e.leftovers));
        for target in reported.chain(remembered.cloned()) {
            if !copies.iter().map(|copy| &copy.target).chain(&leftovers).any(|known| known.is_same_object(&target)) {
                leftovers.push(target);
            }
        }
        let (uid, generation) = (stored.uid.clone(), stored.generation);
        Self { uid, generation, outcome: None, copies, leftovers, changed: Instant::now(), reported: None, repairs: 0 }
    }

    /// How long to leave the objects alone, because something in the member keeps undoing our writes.
    fn truce(&self) -> Option<Duration> {
        let pause = Duration::from_secs(2u64.saturating_pow(self.repairs.checked_sub(PROMPT_REPAIRS)?));
        pause.min(SLOWEST_REPAIR).checked_sub(self.changed.elapsed())
    }

    fn conclude(&mut self, outcome: Outcome) {
        if self.outcome.as_ref() != Some(&outcome) {
            (self.outcome, self.changed) = (Some(outcome), Instant::now());
        }
    }
}

impl Member {
    pub(super) async fn execute(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let Some(stored) = self.work(&name) else {
            self.records.lock().remove(&name);
            self.owed.forgive(&name);
            return Ok(Next::Done);
        };
        if !self.reachable.load(Ordering::SeqCst) {
            return Ok(Next::Done);
        }
        let work = stored.full();
        let mut record = match self.records.lock().get(&name) {
            Some(record) if record.describes(&stored) => record.clone(),
            earlier => Record::start(&stored, &work, earlier),
        };
        if stored.terminating || stored.suspended {
            self.owed.forgive(&name);
        }
        if stored.terminating {
            return self.retire(&stored, &work, &record).await;
        }
        if !stored.held {
            self.upstream.works.hold(&work).await?;
            return Ok(Next::Done);
        }
        let next = match (stored.suspended, record.truce()) {
            (true, _) => self.observe_only(&mut record).await,
            (false, Some(truce)) => Ok(Next::After(truce)),
            (false, None) => self.deliver(&stored, work, &mut record).await,
        };
        self.records.lock().insert(name.clone(), record);
        self.reports.add(name);
        next
    }

    /// A suspended Work writes nothing, but the status of its objects is still collected.
    async fn observe_only(&self, record: &mut Record) -> anyhow::Result<Next> {
        for copy in &record.copies {
            self.objects.watch(&copy.target.gvk).await?;
        }
        if record.copies.iter().all(|copy| copy.applied) {
            record.conclude(Outcome::Applied { recreated: false });
        }
        Ok(Next::Done)
    }

    async fn deliver(&self, stored: &StoredWork, work: Work, record: &mut Record) -> anyhow::Result<Next> {
        let was_applied = record.copies.iter().all(|copy| copy.applied);
        let (mut failures, mut change) = (Vec::new(), Change::None);
        for (manifest, copy) in work.spec.workload.manifests.into_iter().zip(&mut record.copies) {
            let result = self.apply(stored, manifest, copy).await;
            copy.failed = result.is_err();
            if result.as_ref().is_err_and(Failure::is_inconclusive) {
                (copy.doubted, copy.settled) = (Some(Instant::now()), None);
            }
            match result {
                Ok(made) => change = change.max(made),
                Err(failure) => failures.push((copy.target.clone(), failure)),
            }
        }
        if change != Change::None {
            if was_applied {
                self.count_repair(stored, record);
            }
            record.changed = Instant::now();
            *self.progressed.lock() = record.changed;
        }
        let wrote = |kind| change != Change::None && record.copies.iter().any(|copy| copy.target.gvk.kind == kind);
        if wrote("CustomResourceDefinition") {
            self.wrote_crd.notify_one();
        }
        if wrote("Namespace") {
            self.retry_failures();
        }
        self.measure(stored, &failures);
        if failures.is_empty() {
            let recreated = was_applied && change == Change::Created;
            if recreated || !matches!(record.outcome, Some(Outcome::Applied { .. })) {
                record.conclude(Outcome::Applied { recreated });
            }
            return self.remove_leftovers(stored, work.spec.preserve_resources_on_deletion, record).await;
        }
        // A member that is briefly out of reach has not lost what was applied to it.
        if !(was_applied && failures.iter().all(|(_, failure)| failure.is_transient())) {
            let recreating = was_applied && failures.iter().all(|(_, failure)| matches!(failure, Failure::Create(_)));
            let told = |(target, failure): &(Target, Failure)| format!("{REFUSAL_PREFIX}{target}: {failure}");
            let message = failures.iter().map(told).collect::<Vec<_>>().join("; ");
            record.conclude(Outcome::Failed { recreating, message });
        }
        Ok(Next::Retry)
    }

    fn measure(&self, work: &StoredWork, failures: &[(Target, Failure)]) {
        // A namespace that the member had before is used as it is.
        let is_harmless = |(target, failure): &(Target, Failure)| {
            matches!(failure, Failure::Foreign) && target.gvk.kind == "Namespace" && work.binding.is_none()
        };
        let (metrics, name) = (&self.upstream.metrics, &work.key.name);
        if failures.is_empty() {
            self.owed.settle(name, work.generation).into_iter().for_each(|took| metrics.delivered(&self.name, took));
        } else if failures.iter().all(is_harmless) {
            self.owed.forgive(name);
        } else {
            self.owed.owe(name, work.generation);
            metrics.delivery_failed(&self.name);
        }
    }

    fn count_repair(&self, work: &StoredWork, record: &mut Record) {
        record.repairs =
            if record.changed.elapsed() > 2 * SLOWEST_REPAIR { 1 } else { record.repairs.saturating_add(1) };
        if record.repairs == PROMPT_REPAIRS {
            let message = "something in the cluster keeps changing a field that the manifest sets, so repairs are \
                           slowed down; the copy's managedFields name it";
            self.upstream.events.warn(work.subject(), "RepeatedDrift", message);
        }
    }

    /// For when what they may have been refused for has arrived: a namespace, or a kind.
    pub fn retry_failures(&self) {
        let records = self.records.lock();
        for (name, _) in records.iter().filter(|(_, record)| record.copies.iter().any(|copy| copy.failed)) {
            self.deliveries.add(name.clone());
        }
    }
}
