//! What this process has done for one generation of one delivery.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use navarch_api::drift::{Drift, Rules};
use navarch_api::observation::{Observation, Outcome};
use navarch_api::work::ResourceIdentifier;
use navarch_api::{Digest, Gvk, ObjectRef};
use serde_json::Value;
use tokio::time::Instant;

use crate::delivery::{Delivery, LastAnswer};
use crate::objects::Observed;

/// After this many repairs in a row, each further one waits twice as long as the last, starting at a second.
const PROMPT_REPAIRS: u32 = 5;
const SLOWEST_REPAIR: Duration = Duration::from_secs(30);
/// A new generation keeps a repair that is younger than this, whose Event may not have been made yet.
const RECENT_REPAIR: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone)]
pub struct Record {
    uid: String,
    id: Option<String>,
    generation: i64,
    /// `None` while this process has made no attempt.
    pub outcome: Option<Outcome>,
    /// One for each manifest.
    pub copies: Vec<Delivered>,
    /// Objects of earlier generations that are still to be removed, each with the API version that it was written in.
    pub dropped: Vec<(ObjectRef, String)>,
    /// When the member was last written, or the outcome last changed.
    pub changed: Instant,
    pub published: Option<Instant>,
    /// How many times in quick succession an applied object had to be written again.
    repairs: u32,
    /// How many of those undid something. An apply leaves an addition as it is.
    undoings: u32,
    drift_rules: Option<Arc<Rules>>,
}

/// What is known of one manifest's object.
#[derive(Clone)]
pub struct Delivered {
    pub object: ObjectRef,
    pub version: String,
    manifest: Digest,
    /// Whether this very manifest has ever been applied.
    pub applied: bool,
    pub uid: Option<String>,
    /// The object's content when it last matched the manifest.
    pub settled: Option<Digest>,
    /// Whether the last attempt failed, which makes it cheaper to look before writing.
    pub failed: bool,
    /// When an attempt last failed in a way that leaves open whether its write has landed, or still will.
    pub outcome_unknown: Option<Instant>,
    /// How the object last differed from the manifest, and its last repair.
    pub drift: Option<Box<Drift>>,
    /// What the last write has put right, until that is counted.
    pub undone: Option<Box<Drift>>,
}

impl Delivered {
    /// The value of its object's annotation `navarch.io/manifest-digest`.
    pub fn manifest_digest(&self) -> String {
        format!("v1:{}", self.manifest)
    }

    /// Whether the object was last written from this very manifest.
    pub fn has_written(&self, live: &Observed) -> bool {
        let is_unmarked = live.manifest_digest.is_empty() || live.has_foreign_digest;
        (is_unmarked && self.applied) || *live.manifest_digest == self.manifest_digest()
    }

    pub fn set_drift(&mut self, drift: Drift) {
        let drift = Drift { last_repair: self.drift.take().and_then(|it| it.last_repair), ..drift };
        self.drift = (drift != Drift::default()).then(|| Box::new(drift));
    }

    pub fn gvk(&self) -> Gvk {
        self.object.group_kind().at(&self.version)
    }
}

impl Record {
    /// `earlier` is the record of an earlier generation, and `observed` what was last published.
    pub fn new(delivery: &Delivery, manifests: &[Value], earlier: Option<&Self>, observed: Observation) -> Self {
        // A delivery keeps only its id when the hub stores it in another way.
        let earlier = earlier.filter(|it| it.uid == delivery.uid || (it.id.is_some() && it.id == delivery.id));
        let earlier_copies = earlier.map_or(&[][..], |earlier| &earlier.copies);
        let copy = |manifest: &Value| {
            let (object, version, manifest) =
                (ObjectRef::of(manifest), Gvk::of(manifest).version, Digest::of(manifest));
            let earlier = earlier_copies.iter().find(|copy| copy.object == object);
            // Suspending or preserving a delivery makes a new generation of the same manifests.
            let is_unchanged = earlier.is_some_and(|copy| copy.manifest == manifest && copy.applied && !copy.failed);
            let published =
                observed.objects.iter().find(|it| it.drift.is_some() && identified(it.identifier.clone()).0 == object);
            let mut drift = earlier.map_or_else(|| published?.drift.clone(), |copy| copy.drift.clone());
            if let Some(drift) = drift.as_mut().filter(|_| observed.generation != delivery.generation) {
                drift.last_repair.take_if(|it| Timestamp::now().duration_since(it.time.0) > RECENT_REPAIR);
            }
            Delivered {
                drift: drift.filter(|drift| **drift != Drift::default()),
                undone: None,
                applied: is_unchanged || delivery.answer == LastAnswer::Confirmed,
                uid: earlier.and_then(|copy| copy.uid.clone()),
                settled: None,
                failed: false,
                outcome_unknown: earlier.and_then(|copy| copy.outcome_unknown),
                object,
                version,
                manifest,
            }
        };
        let copies: Vec<_> = manifests.iter().map(copy).collect();

        let mut known: Vec<_> = observed.objects.into_iter().map(|status| identified(status.identifier)).collect();
        known.extend(earlier_copies.iter().map(|copy| (copy.object.clone(), copy.version.clone())));
        known.extend(earlier.iter().flat_map(|earlier| earlier.dropped.clone()));
        let mut dropped: Vec<(ObjectRef, String)> = Vec::new();
        for (object, version) in known {
            if copies.iter().all(|copy| copy.object != object) && dropped.iter().all(|(other, _)| *other != object) {
                dropped.push((object, version));
            }
        }
        let (uid, id, generation) = (delivery.uid.clone(), delivery.id.clone(), delivery.generation);
        Self {
            uid,
            id,
            generation,
            outcome: None,
            copies,
            dropped,
            changed: Instant::now(),
            published: None,
            repairs: 0,
            undoings: 0,
            drift_rules: delivery.drift.clone(),
        }
    }

    pub fn describes(&self, delivery: &Delivery) -> bool {
        self.uid == delivery.uid && self.generation == delivery.generation
    }

    pub fn is_of(&self, manifests: &[Value]) -> bool {
        self.copies.iter().map(|copy| copy.manifest).eq(manifests.iter().map(Digest::of))
    }

    /// With other rules, a copy that was left alone may have to be written.
    pub fn follow_drift_rules(&mut self, delivery: &Delivery) {
        if self.drift_rules != delivery.drift {
            self.drift_rules.clone_from(&delivery.drift);
            self.copies.iter_mut().for_each(|copy| copy.settled = None);
        }
    }

    /// Counts a repair that has undone something. Returns how many have followed the one that showed a fight.
    pub fn count_undoing(&mut self) -> Option<u32> {
        self.undoings = self.undoings.saturating_add(1);
        self.undoings.checked_sub(PROMPT_REPAIRS)
    }

    /// How long to leave the objects alone, because something in the member keeps undoing our writes.
    pub fn backoff(&self) -> Option<Duration> {
        let pause = Duration::from_secs(2u64.saturating_pow(self.repairs.checked_sub(PROMPT_REPAIRS)?));
        pause.min(SLOWEST_REPAIR).checked_sub(self.changed.elapsed())
    }

    /// Returns whether this repair is the one that starts the backoff.
    pub fn count_repair(&mut self) -> bool {
        self.repairs = if self.changed.elapsed() > 2 * SLOWEST_REPAIR { 1 } else { self.repairs.saturating_add(1) };
        self.undoings = self.undoings.min(self.repairs - 1);
        self.repairs == PROMPT_REPAIRS
    }

    pub fn conclude(&mut self, outcome: Outcome) {
        if self.outcome.as_ref() != Some(&outcome) {
            (self.outcome, self.changed) = (Some(outcome), Instant::now());
        }
    }
}

pub fn identifier(ordinal: i64, object: &ObjectRef, version: &str) -> ResourceIdentifier {
    let (ObjectRef { namespace, kind, group, name }, version) = (object.clone(), version.to_owned());
    ResourceIdentifier { ordinal, group, version, kind, resource: String::new(), namespace, name }
}

fn identified(identifier: ResourceIdentifier) -> (ObjectRef, String) {
    let ResourceIdentifier { group, version, kind, namespace, name, .. } = identifier;
    (ObjectRef { namespace, kind, group, name }, version)
}
