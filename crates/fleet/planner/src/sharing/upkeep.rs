//! What SharedWorks need besides their templates' plans: changes of form, checkpoints, and the end of their entries.
//!
//! A Work moves into a SharedWork by getting an entry there, losing its finalizer, and being deleted. It moves out by
//! being created, getting its status and then its finalizer, and losing its entry. Only the step with the finalizer
//! changes which form counts, and by then both hold the same. So no member notices.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::observation::Observation;
use navarch_api::work::{Work, WorkStatus};
use navarch_api::{Key, ObjectRef, Time, kinds, names};

use super::Write;
use super::draft::{Draft, without_superseded};
use crate::index::{Index, Lag, TrackedWork};
use crate::pass::{Existence, Needs, Pass};
use crate::stored::{Address, Contents, StoredWork};

/// How many Works take a step at once. Edits of their template wait meanwhile.
const BATCH: usize = 64;
/// Lets the watch bring the news of their deletions.
const BATCH_PAUSE: SignedDuration = SignedDuration::from_millis(50);
/// A checkpoint waits this long for more news, unless every copy is healthy.
const CHECKPOINT_QUIET: SignedDuration = SignedDuration::from_secs(3);
const CHECKPOINT_LIMIT: SignedDuration = SignedDuration::from_secs(30);

/// The next step. Each of its writes makes the name dirty again if more remains to be done.
#[derive(Default)]
pub struct Upkeep {
    pub writes: Vec<Write>,
    /// When a checkpoint or the next batch is due.
    pub requeue_at: Option<Timestamp>,
    /// Whether the hub could not tell if something still exists.
    pub retry: bool,
}

struct Steps<'a> {
    index: &'a Index,
    pass: &'a Pass,
    now: Timestamp,
    draft: Draft<'a>,
    contents: Contents,
    upkeep: Upkeep,
}

pub fn plan_upkeep(index: &Index, name: &str, pass: &Pass, now: Timestamp) -> Result<Upkeep, Needs> {
    let writes = without_superseded(index, name);
    if !writes.is_empty() {
        return Ok(Upkeep { writes, ..Upkeep::default() });
    }
    let in_fleet = index.fleet().clusters().map(|cluster| Key::new(names::execution_namespace(cluster.name()), name));
    let shared = index.shared_works(name).flat_map(|shared| &shared.works).map(|work| work.key.clone());
    let keys = BTreeSet::from_iter(in_fleet.chain(shared));
    let works = Vec::from_iter(keys.iter().filter_map(|key| index.work(key)));

    let (draft, contents, upkeep) = (Draft::new(index, name, pass), Contents::default(), Upkeep::default());
    let mut steps = Steps { index, pass, now, draft, contents, upkeep };
    Needs::gather(works.iter().map(|work| steps.take(work)))?;
    let Steps { draft, mut upkeep, .. } = steps;
    let due = checkpoint_due(index, &works);
    upkeep.requeue_at = due.filter(|due| *due > now);
    if upkeep.writes.len() > BATCH {
        upkeep.writes.truncate(BATCH);
        upkeep.requeue_at = Some(now + BATCH_PAUSE);
    }
    if !draft.is_empty() || due.is_some_and(|due| due <= now) {
        upkeep.writes.extend(draft.into_writes());
    }
    if upkeep.writes.is_empty() {
        let empty = index.shared_works(name).filter(|shared| shared.works.is_empty());
        upkeep.writes.extend(empty.cloned().map(Write::DeleteEmpty));
    }
    Ok(upkeep)
}

impl Steps<'_> {
    fn take(&mut self, work: &TrackedWork) -> Result<(), Needs> {
        let should_share = self.index.should_share(work);
        let write = match (work.is_shared(), self.index.shadowed(&work.key)) {
            (false, None) if !should_share => None,
            (false, Some(_)) if !should_share => {
                self.draft.remove(&work.key);
                None
            }
            (false, Some(entry)) if is_same(entry, work) => Some(Write::RemoveFinalizer(work.work.clone())),
            (false, _) => {
                if let Ok((address, content)) = self.contents.split(work.full()) {
                    self.draft.adopt(address, content, status_for(work, self.draft.generation, Time::default()));
                }
                None
            }
            (true, None) if self.end(work)? || should_share => None,
            (true, None) => Some(Write::Create(Box::new(own_form(work)))),
            (true, Some(own)) if should_share || own.terminating || !is_same(own, work) => Some(discard(own)),
            (true, Some(own)) if own.has_finalizer => Some(Write::Delete(own.clone())),
            (true, Some(own)) if *own.status() == WorkStatus::default() => {
                let status = status_for(work, own.generation, self.now.into());
                Some(Write::SetStatus(Box::new(Work { status, ..own.without_spec() })))
            }
            (true, Some(own)) => Some(Write::AddFinalizer(own.clone())),
        };
        self.upkeep.writes.extend(write);
        Ok(())
    }

    /// Does for an entry what its finalizer's removal and the garbage collector do for a Work of its own. Returns
    /// whether it did anything.
    fn end(&mut self, work: &TrackedWork) -> Result<bool, Needs> {
        let cluster = ObjectRef::new(kinds::CLUSTER.gvk(), "", work.cluster());
        let is_done = self.index.awaits_finalizer_change(work) || self.index.is_abandoned(work);
        if is_done || (self.index.fleet().get(work.cluster()).is_none() && self.is_gone(&cluster, None)?) {
            self.draft.remove(&work.key);
            return Ok(true);
        }
        if let Some(((name, uid), entry)) = self.index.lost_owner(work).zip(work.entry())
            && self.is_gone(&ObjectRef::of_namespace(name), Some(uid))?
        {
            self.draft.set(work.address(), entry.content.clone(), Some(self.now.into()));
            return Ok(true);
        }
        Ok(false)
    }

    /// A cache can lag, so nothing ends for being absent from one.
    fn is_gone(&mut self, object: &ObjectRef, expected_uid: Option<&str>) -> Result<bool, Needs> {
        Ok(match self.pass.lookup(object)? {
            Existence::Absent => true,
            Existence::Present { uid } => expected_uid.is_some_and(|expected| expected != uid),
            Existence::Unknown => {
                self.upkeep.retry = true;
                false
            }
        })
    }
}

/// The next step in getting rid of a Work of its own that does not count.
pub(super) fn discard(own: &Arc<StoredWork>) -> Write {
    if own.has_finalizer { Write::RemoveFinalizer(own.clone()) } else { Write::Delete(own.clone()) }
}

fn is_same(a: &StoredWork, b: &StoredWork) -> bool {
    let (mut a, mut b) = (a.full(), b.full());
    let (first, second) = (Address::take(&mut a), Address::take(&mut b));
    (first.id, first.cluster_uid, a) == (second.id, second.cluster_uid, b)
}

fn own_form(shared: &StoredWork) -> Work {
    let mut work = shared.full();
    let mut work = Address::take(&mut work).fill(work);
    work.metadata.finalizers = None;
    work
}

/// The latest observation, as a status of the same Work under another generation.
fn status_for(work: &TrackedWork, generation: i64, now: Time) -> WorkStatus {
    let generation = if work.is_answered() { generation } else { 0 };
    Observation { generation, ..work.observation() }.into_status(&WorkStatus::default(), work.suspended, now)
}

/// `None` if no status is behind. The aim is one write for all the answers to one change.
fn checkpoint_due(index: &Index, works: &[&TrackedWork]) -> Option<Timestamp> {
    let shared = || works.iter().filter(|work| work.is_shared());
    let lags: Vec<Lag> = shared().filter_map(|work| work.lag()).collect();
    let (since, latest) = (lags.iter().map(|lag| lag.since).min()?, lags.iter().map(|lag| lag.latest).max()?);
    let is_answered = shared().all(|work| work.is_answered() || !index.is_ready(work.cluster()));
    if lags.iter().any(|lag| lag.is_urgent) || (is_answered && lags.iter().all(|lag| lag.is_healthy)) {
        return Some(since);
    }
    Some(if is_answered { latest + CHECKPOINT_QUIET } else { since + CHECKPOINT_LIMIT }.min(since + CHECKPOINT_LIMIT))
}
