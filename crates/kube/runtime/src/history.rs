//! Notices that an API server's etcd was restored from a backup.
//!
//! No watch says so: one that resumes at a revision of the lost history gets 200, and silence. So what the watches of
//! one server saw last is kept, and one of them asks etcd every ten seconds whether that still happened. An idle server
//! gets two reads of one key each time, however many watches it has.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep};

use crate::client::Page;
use crate::watch::{Identity, ordinal};
use crate::{Client, Error, Key, Resource, Scope};

const PROBE_EVERY: Duration = Duration::from_secs(10);
/// No restore takes less, so only an event that so long a silence follows can be the last of a lost history.
const SILENCE: Duration = Duration::from_secs(1);
const MAX_UNCHECKED: usize = 16;

/// What one watch covers.
pub(crate) struct Source {
    pub resource: Resource,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fact {
    Written(Key),
    /// Or moved out of the watch's scope.
    Deleted(Key),
    /// The revision exists, and no more is known of it.
    Reached,
}

/// What a watch saw happen at one revision.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub source: Arc<Source>,
    pub revision: u64,
    pub fact: Fact,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// etcd agrees, or has compacted the revision.
    Stands,
    Lost,
    /// The server does not answer such a question, or no longer for this kind.
    Unanswerable,
}

#[derive(Default)]
pub(crate) struct History {
    restores: Sender<u64>,
    sightings: Mutex<Sightings>,
    /// Held by the watch that probes.
    prober: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Sightings {
    /// The last event, and when it arrived.
    latest: Option<(Sighting, Instant)>,
    /// Earlier events that a silence followed.
    unchecked: Vec<Sighting>,
    /// The highest revision at which a watch would resume.
    furthest: Option<Sighting>,
}

impl History {
    /// How many restores have been noticed. Each begins a new epoch.
    pub fn epoch(&self) -> u64 {
        *self.restores.borrow()
    }

    /// Returns once a restore has ended `epoch`.
    pub async fn ended(&self, epoch: u64) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.restores.subscribe().wait_for(|current| *current != epoch).await;
    }

    /// Reports a restore. Of several watches that notice the same one, the first counts.
    pub fn end(&self, epoch: u64, kind: &str) {
        let mut sightings = self.sightings.lock();
        if self.epoch() == epoch {
            tracing::warn!(noticed_by = kind, "an API server's etcd has gone back in time; listing everything again");
            *sightings = Sightings::default();
            self.restores.send_replace(epoch + 1);
        }
    }

    pub fn record(&self, epoch: u64, sighting: Sighting) {
        let mut sightings = self.sightings.lock();
        if self.epoch() == epoch && sighting.revision != 0 {
            sightings.add(sighting, Instant::now());
        }
    }

    /// Like [`Self::record`], for an object of a listing, which may have been written long before the last event.
    pub fn record_if_newest(&self, epoch: u64, sighting: Sighting) {
        let latest = self.sightings.lock().latest.as_ref().map_or(0, |(latest, _)| latest.revision);
        if sighting.revision > latest {
            self.record(epoch, sighting);
        }
    }

    /// Every watch runs this. One probes, and another takes over when that one is dropped.
    pub async fn probe(&self, client: &Client) -> Infallible {
        let _turn = self.prober.lock().await;
        loop {
            sleep(PROBE_EVERY).await;
            if let Err(error) = Box::pin(self.check(&client.with_timeout(PROBE_EVERY))).await {
                tracing::debug!(%error, "cannot check whether etcd was restored");
            }
        }
    }

    async fn check(&self, client: &Client) -> Result<(), Error> {
        let (epoch, due) = (self.epoch(), self.sightings.lock().due());
        let mut outcome = Ok(());
        for sighting in due {
            match sighting.check(client).await {
                Ok(Verdict::Lost) => {
                    self.end(epoch, &sighting.source.resource.kind);
                    break;
                }
                Ok(verdict) => self.sightings.lock().settle(sighting.revision, &verdict),
                // One kind's server may be down while the others answer.
                Err(error @ Error::Refused { .. }) => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        outcome
    }
}

impl Sightings {
    fn add(&mut self, sighting: Sighting, now: Instant) {
        if self.furthest.as_ref().is_none_or(|furthest| furthest.revision < sighting.revision) {
            let (source, revision) = (sighting.source.clone(), sighting.revision);
            self.furthest = Some(Sighting { source, revision, fact: Fact::Reached });
        }
        if sighting.fact != Fact::Reached
            && let Some((previous, arrived)) = self.latest.replace((sighting, now))
            && now - arrived >= SILENCE
            && self.unchecked.len() < MAX_UNCHECKED
        {
            self.unchecked.push(previous);
        }
    }

    fn due(&self) -> Vec<Sighting> {
        let mut due = self.unchecked.clone();
        due.extend(self.latest.iter().map(|(latest, _)| latest.clone()));
        if let Some(furthest) = &self.furthest
            && due.iter().all(|sighting| sighting.revision != furthest.revision)
        {
            due.push(furthest.clone());
        }
        due
    }

    /// The latest and the furthest stay for the next probe, since a restore may yet come.
    fn settle(&mut self, revision: u64, verdict: &Verdict) {
        self.unchecked.retain(|sighting| sighting.revision != revision);
        if *verdict == Verdict::Unanswerable {
            self.latest.take_if(|(latest, _)| latest.revision == revision);
            self.furthest.take_if(|furthest| furthest.revision == revision);
        }
    }
}

impl Sighting {
    /// Lists one name at an exact revision, which no API server answers from its cache, and which needs no other
    /// right than the watch did.
    pub async fn check(&self, client: &Client) -> Result<Verdict, Error> {
        let Source { resource, scope } = &*self.source;
        let one = match &self.fact {
            Fact::Written(key) | Fact::Deleted(key) => scope.narrowed_to(key),
            Fact::Reached => scope.narrowed_to_any(),
        };
        let path = format!("{}resourceVersionMatch=Exact&resourceVersion={}", one.query(resource), self.revision);
        judge(&self.fact, self.revision, client.read(&path).await)
    }
}

fn judge(fact: &Fact, revision: u64, answer: Result<Page<Box<RawValue>>, Error>) -> Result<Verdict, Error> {
    let page = match answer {
        Ok(page) => page,
        Err(error) if error.is_future_revision() => return Ok(Verdict::Lost),
        Err(Error::Refused { code: 410, .. }) => return Ok(Verdict::Stands),
        Err(Error::Refused { code: 400 | 403..=405 | 422, .. } | Error::Malformed(_)) => {
            return Ok(Verdict::Unanswerable);
        }
        Err(error) => return Err(error),
    };
    if ordinal(&page.metadata.resource_version) != revision {
        return Ok(Verdict::Unanswerable);
    }
    let objects = page.items.iter().flatten().filter_map(|object| Identity::of(object).ok());
    let found: Vec<Identity> = objects.map(|(identity, _)| identity).collect();
    let stands = match fact {
        Fact::Written(key) => found.iter().any(|object| object.key == *key && object.version == revision),
        Fact::Deleted(key) => found.iter().all(|object| object.key != *key),
        Fact::Reached => true,
    };
    Ok(if stands { Verdict::Stands } else { Verdict::Lost })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The fact is about the object `a` at revision 50. `answer` is a list's version and then that of `a`, or a refusal.
    #[track_caller]
    fn check(fact: fn(Key) -> Fact, answer: Result<(&str, Option<&str>), (u16, &str)>, expected: Option<Verdict>) {
        let answer = match answer {
            Ok((list, object)) => {
                let items = Vec::from_iter(object.map(|it| json!({"metadata": {"name": "a", "resourceVersion": it}})));
                let page = json!({"metadata": {"resourceVersion": list}, "items": items});
                Ok(serde_json::from_str(&page.to_string()).unwrap())
            }
            Err((code, message)) => Err(Error::Refused { code, reason: String::new(), message: message.into() }),
        };
        assert_eq!(judge(&fact(Key::cluster("a")), 50, answer).ok(), expected);
    }

    #[test]
    fn a_revision_that_etcd_has_not_reached_is_lost() {
        let reached = |_| Fact::Reached;
        check(reached, Err((504, "Timeout: Too large resource version: 50, current: 20")), Some(Verdict::Lost));
        check(reached, Err((500, "etcdserver: mvcc: required revision is a future revision")), Some(Verdict::Lost));
        check(reached, Ok(("50", None)), Some(Verdict::Stands));
    }

    #[test]
    fn a_revision_that_was_reached_again_holds_another_write() {
        check(Fact::Written, Ok(("50", Some("50"))), Some(Verdict::Stands));
        check(Fact::Written, Ok(("50", Some("20"))), Some(Verdict::Lost));
        check(Fact::Written, Ok(("50", None)), Some(Verdict::Lost));
        check(Fact::Deleted, Ok(("50", None)), Some(Verdict::Stands));
        check(Fact::Deleted, Ok(("50", Some("20"))), Some(Verdict::Lost));
    }

    #[test]
    fn no_other_answer_is_taken_for_a_restore() {
        check(
            Fact::Written,
            Err((410, "The resourceVersion for the provided list is too old.")),
            Some(Verdict::Stands),
        );
        check(Fact::Written, Err((403, "forbidden")), Some(Verdict::Unanswerable));
        check(Fact::Written, Ok(("70", Some("60"))), Some(Verdict::Unanswerable));
        check(Fact::Written, Err((504, "Timeout: request did not complete")), None);
    }

    #[test]
    fn the_last_event_before_each_silence_is_checked_once() {
        let (source, start) = (Arc::new(Source { resource: Resource::NODES, scope: Scope::all() }), Instant::now());
        let mut sightings = Sightings::default();
        let mut see = |millisecond, revision, fact| {
            let sighting = Sighting { source: source.clone(), revision, fact };
            sightings.add(sighting, start + Duration::from_millis(millisecond));
        };
        for (millisecond, revision) in [(0, 1), (100, 2), (3000, 3), (3100, 4)] {
            see(millisecond, revision, Fact::Written(Key::cluster("a")));
        }
        see(9000, 9, Fact::Reached);
        let mut probe = || {
            let due: Vec<u64> = sightings.due().iter().map(|sighting| sighting.revision).collect();
            due.iter().for_each(|revision| sightings.settle(*revision, &Verdict::Stands));
            due
        };
        assert_eq!([probe(), probe()], [vec![2, 4, 9], vec![4, 9]]);
    }
}
