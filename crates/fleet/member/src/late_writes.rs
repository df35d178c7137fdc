//! Removes a copy that arrives after its Work has gone.
//!
//! A write that timed out, or whose sender was killed, may still be on its way. If the Work is deleted meanwhile, its
//! removal finds nothing in the member. A Work that is known to have such a write keeps its finalizer for that long, or
//! until a successor needs its name. The tombstones here are for the rest, whose sender was killed before it could know.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use navarch_runtime::{Cache, Key, Precondition};
use tokio::time::Instant;

use crate::Member;
use crate::objects::Observed;

/// How long a write of unknown outcome is expected. An API server gives up on a request after half of this.
pub const IN_FLIGHT: Duration = Duration::from_secs(120);
pub const POLL: Duration = Duration::from_secs(2);

/// Where a removed delivery's object was, or would have been.
#[derive(Clone)]
pub struct Tombstone {
    /// Holding it keeps the kind watched.
    pub cache: Arc<Cache<Observed>>,
    pub key: Key,
    pub work_id: String,
    pub since: Instant,
}

impl Member {
    pub(crate) fn bury(&self, tombstone: Tombstone) {
        self.tombstones.lock().insert((tombstone.work_id.clone(), tombstone.key.clone()), tombstone);
        self.tombstone_added.notify_one();
    }

    /// It looks only at the caches, so it sends nothing while nothing comes.
    pub(crate) async fn remove_late_writes(&self) -> Infallible {
        loop {
            while self.tombstones.lock().is_empty() {
                self.tombstone_added.notified().await;
            }
            tokio::time::sleep(POLL).await;
            let mut late = Vec::new();
            self.tombstones.lock().retain(|_, tombstone| match self.late_write(tombstone) {
                Some(live) => {
                    late.push((tombstone.clone(), live));
                    true
                }
                None => tombstone.since.elapsed() < IN_FLIGHT,
            });
            for (Tombstone { cache, key, .. }, live) in late {
                // A new Work of the same template may have taken it over since.
                let object = live.value();
                let unchanged =
                    Precondition::Version(object["metadata"]["resourceVersion"].as_str().unwrap_or_default());
                self.count_write("delete");
                if let Err(error) = self.client.delete(cache.resource(), &key, unchanged).await {
                    tracing::debug!(cluster = self.name, object = %key, %error, "cannot remove a late copy yet");
                }
            }
        }
    }

    fn late_write(&self, tombstone: &Tombstone) -> Option<Arc<Observed>> {
        let live = tombstone.cache.get(&tombstone.key)?;
        let is_late = live.work_id.as_ref() == Some(&tombstone.work_id) && !live.terminating;
        // A Work that is restored from its export has its old id.
        (is_late && !self.is_delivered(&live)).then_some(live)
    }
}
