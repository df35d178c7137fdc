//! Raises an etcd's revision while it runs.
//!
//! A Kubernetes client that holds a resource version from the future is told nothing until etcd gets there. One that
//! holds an old version is told to list again. So keys may move only to an etcd that is past the one they come from,
//! and the only way to take a running etcd there is one write for each revision.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};

use crate::keys::WRITES_AT_ONCE;
use crate::proto::{Compaction, Empty, Put, Range};
use crate::{Error, Etcd};

/// The default for how far a revision is raised. That many writes take minutes, and about 100 MB until they are
/// compacted.
pub const RAISE_LIMIT: i64 = 1_000_000;

const SCRATCH: &str = "navarch/v1/revision";
const BATCH: i64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Raised {
    Past,
    /// The time ran out with this many revisions to go.
    Short(i64),
}

impl Etcd {
    pub async fn revision(&self) -> Result<i64, Error> {
        Ok(self.range(Range::key(SCRATCH)).await?.header.revision)
    }

    /// Discards the history before `revision`, so that no watch can resume from there.
    pub async fn compact(&self, revision: i64) -> Result<(), Error> {
        self.call("/etcdserverpb.KV/Compact", Compaction { revision }).await.map(|Empty {}| ())
    }

    /// How many revisions it takes to pass `floor`. More than `limit` is an error.
    pub async fn distance_past(&self, floor: i64, limit: i64) -> Result<i64, Error> {
        let current = self.revision().await?;
        let distance = floor.saturating_sub(current).saturating_add(1).max(0);
        if distance > limit { Err(Error::TooFarBehind { current, floor, limit }) } else { Ok(distance) }
    }

    /// Writes for about `time` at most, until the revision is above `floor`. If that is too far, nothing is written.
    pub async fn raise(&self, floor: i64, limit: i64, time: Duration) -> Result<Raised, Error> {
        let started = Instant::now();
        loop {
            let distance = self.distance_past(floor, limit).await?;
            if distance == 0 {
                return Ok(Raised::Past);
            } else if started.elapsed() > time {
                return Ok(Raised::Short(distance));
            }
            let writes = stream::iter(0..distance.min(BATCH));
            let writes = writes.map(|_| self.put(Put { key: SCRATCH.into(), ..Put::default() }));
            writes.buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;
        }
    }
}
