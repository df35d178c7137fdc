//! Lets deliveries go before status reports.
//!
//! The API servers' CPU bounds how fast a burst is delivered. A report that waits takes none of it, and is usually
//! replaced by a later one in the meantime.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::hash::Hash;
use std::time::Duration;

use navarch_runtime::Queue;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

/// Under a load that never lets up, reports resume after this long.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// How long what only records a delivery waits, so that it does not compete with the deliveries to other clusters.
pub const HEAD_START: Duration = Duration::from_millis(60);
const POLL: Duration = Duration::from_millis(50);
/// How often parked keys are looked at again while the load stays the same.
const REVIEW: Duration = Duration::from_secs(10);
/// The rest after each key that was looked at, so that a load that comes and goes does not make that costly.
const REST: Duration = Duration::from_micros(200);

pub struct Backlog<K> {
    busy_since: Mutex<Option<Instant>>,
    /// They hold no worker, so that other reports pass them.
    parked: Mutex<BTreeSet<K>>,
    has_parked: Notify,
}

impl<K> Default for Backlog<K> {
    fn default() -> Self {
        Self { busy_since: Mutex::default(), parked: Mutex::default(), has_parked: Notify::new() }
    }
}

impl<K: Clone + Ord + Hash + Send + 'static> Backlog<K> {
    /// Returns once `is_busy` is false, or has been true for too long.
    pub async fn give_way(&self, is_busy: impl Fn() -> bool) {
        while is_busy() {
            if self.busy_since.lock().get_or_insert_with(Instant::now).elapsed() > MAX_WAIT {
                return;
            }
            sleep(POLL).await;
        }
        *self.busy_since.lock() = None;
    }

    /// Leaves a key for [`Self::unpark`] to queue again. The caller limits how long it goes on parking it.
    ///
    /// Returns false if it was parked already, and so has been queued by a change.
    pub fn park(&self, key: K) -> bool {
        let is_new = self.parked.lock().insert(key);
        self.has_parked.notify_one();
        is_new
    }

    pub fn is_parking(&self) -> bool {
        !self.parked.lock().is_empty()
    }

    /// Queues the parked keys whenever `load` is zero or has fallen.
    pub async fn unpark(&self, queue: &Queue<K>, load: impl Fn() -> usize) -> Infallible {
        loop {
            self.has_parked.notified().await;
            let (start, mut before) = (Instant::now(), 1);
            while let Some(now) = Some(load()).filter(|now| *now >= before && start.elapsed() < REVIEW) {
                before = now;
                sleep(POLL).await;
            }
            let keys = std::mem::take(&mut *self.parked.lock());
            let rest = REST * u32::try_from(keys.len()).unwrap_or(u32::MAX);
            keys.into_iter().for_each(|key| queue.add_with_priority(key, -1));
            sleep(rest.max(POLL)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn reports_wait_for_deliveries_but_not_for_ever() {
        for (busy, waited) in [(0, 0), (5, 5), (100, 60)] {
            let start = Instant::now();
            Backlog::<char>::default().give_way(|| start.elapsed().as_secs() < busy).await;
            assert_eq!(start.elapsed().as_secs(), waited);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_parked_key_is_queued_when_the_load_falls_or_has_stood_for_long() {
        for (loads, waited) in [([0, 0, 0], 0), ([1, 1, 0], 2), ([3, 2, 2], 1), ([1, 3, 2], 2), ([1, 2, 2], 10)] {
            let (backlog, queue, start) = (Backlog::default(), Queue::default(), Instant::now());
            backlog.park('a');
            let queued = async {
                while queue.depth() == 0 {
                    sleep(POLL).await;
                }
            };
            tokio::select! {
                () = queued => {}
                never = backlog.unpark(&queue, || loads[start.elapsed().as_secs().min(2) as usize]) => match never {},
            }
            assert_eq!((start.elapsed().as_secs(), backlog.is_parking()), (waited, false), "{loads:?}");
        }
    }
}
