//! Queues that share out their workers, such as those of a fleet's members.
//!
//! Each worker takes a connection, which costs both sides a handshake and memory, and once many queues are busy more
//! workers get no more done. A queue always has one, and gains another whenever none has finished for a while.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// What the busy queues have between them, while that gives each more than one.
const WORKERS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(2);

/// Counts the busy queues.
#[derive(Clone, Default)]
pub struct Crowd(Arc<AtomicUsize>);

/// One running queue's part in its crowd.
pub(crate) struct Share {
    crowd: Crowd,
    /// When it became busy, or last finished a key. `None` while it is idle.
    progress: Option<Instant>,
}

impl Share {
    pub fn of(crowd: Crowd) -> Self {
        Self { crowd, progress: None }
    }

    pub fn workers(&self) -> usize {
        let held_up = self.progress.map_or(0, |since| since.elapsed().div_duration_f32(PATIENCE) as usize);
        (WORKERS / self.crowd.0.load(Relaxed).max(1)).max(1) + held_up
    }

    /// When [`Self::workers`] is worth asking again, if keys wait.
    pub fn next_look(&self) -> Instant {
        Instant::now() + PATIENCE
    }

    pub fn finished_one(&mut self) {
        self.progress = self.progress.map(|_| Instant::now());
    }

    pub fn set_busy(&mut self, is_busy: bool) {
        match (self.progress, is_busy) {
            (None, true) => self.crowd.0.fetch_add(1, Relaxed),
            (Some(_), false) => self.crowd.0.fetch_sub(1, Relaxed),
            _ => return,
        };
        self.progress = is_busy.then(Instant::now);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set_busy(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Next, Queue};

    #[tokio::test(start_paused = true)]
    async fn among_many_busy_queues_each_has_one_worker_until_that_hangs() {
        let (crowd, started) = (Crowd::default(), Arc::new(AtomicUsize::new(0)));
        let mut others = Vec::from_iter((0..WORKERS).map(|_| Share::of(crowd.clone())));
        others.iter_mut().for_each(|other| other.set_busy(true));
        let queue = Queue::in_crowd(crowd);
        (0..20).for_each(|key| queue.add(key));
        let hang = |_| {
            started.fetch_add(1, Relaxed);
            std::future::pending::<Next>()
        };
        let mut running = std::pin::pin!(queue.run(8, hang));
        let mut count_after = async |time: Duration| {
            tokio::time::timeout(time, &mut running).await.unwrap_err();
            started.load(Relaxed)
        };
        assert_eq!([count_after(PATIENCE / 2).await, count_after(PATIENCE).await], [1, 2]);
        others.clear();
        assert_eq!(count_after(PATIENCE).await, 8);
    }
}
