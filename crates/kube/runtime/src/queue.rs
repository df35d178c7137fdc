//! A queue of keys to reconcile.
//!
//! A key waits at most once, so the queue is bounded by the number of objects. One key is never worked on twice at the
//! same time; if it is added meanwhile, it runs again afterwards. Higher priorities go first, then older keys.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::aside::Bench;

const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

/// What a reconcile asks for when it ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Done,
    After(Duration),
    /// Again, after a pause that doubles with each failure in a row.
    Retry,
}

pub struct Queue<K> {
    state: Mutex<State<K>>,
    changed: Notify,
}

type Rank = (Reverse<i64>, u64);

struct State<K> {
    slots: HashMap<K, Slot>,
    ready: BTreeMap<Rank, K>,
    delayed: BTreeMap<(Instant, u64), K>,
    tickets: u64,
    /// Until then, no key of a negative priority starts.
    reserved: Option<Instant>,
}

#[derive(Default)]
struct Slot {
    /// Set while the key is in `ready`, or is owed another run after the current one.
    rank: Option<Rank>,
    due: Option<(Instant, u64)>,
    running: bool,
    failures: u32,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state = State {
            slots: HashMap::new(),
            ready: BTreeMap::new(),
            delayed: BTreeMap::new(),
            tickets: 0,
            reserved: None,
        };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Queue<K> {
    pub fn add(&self, key: K) {
        self.add_with_priority(key, 0);
    }

    /// Adds the key, or moves it forward if it waits with a lower priority.
    pub fn add_with_priority(&self, key: K, priority: i64) {
        self.state.lock().make_ready(key, priority);
        self.changed.notify_one();
    }

    /// Has the key run no later than `delay` from now. Any run that starts before then counts.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.state.lock().delay(key, delay);
        self.changed.notify_one();
    }

    /// Keeps the workers free for a while of the keys whose priority is negative.
    pub fn reserve(&self, time: Duration) {
        self.state.lock().reserved = Some(Instant::now() + time);
        self.changed.notify_one();
    }

    /// How many keys are due and wait for a worker.
    pub fn depth(&self) -> usize {
        self.state.lock().ready.len()
    }

    /// Reconciles keys, at most `workers` at a time, until the future is dropped, which aborts those under way.
    pub async fn run<F>(&self, workers: usize, reconcile: impl Fn(K) -> F) -> Infallible
    where
        F: Future<Output = Next> + Send + 'static,
    {
        let (mut running, bench) = (JoinSet::new(), Arc::<Bench>::default());
        loop {
            while running.len() < workers + bench.len() {
                let Some(key) = self.state.lock().start() else { break };
                // A bug that one object triggers must not stall the others.
                let task = AssertUnwindSafe(bench.seat(reconcile(key.clone()))).catch_unwind();
                running.spawn(async move { (key, task.await.unwrap_or(Next::Retry)) });
            }
            let due = self.state.lock().next_due();
            tokio::select! {
                Some(Ok((key, next))) = running.join_next() => self.state.lock().finish(key, next),
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.state.lock().promote();
                }
                () = self.changed.notified() => {}
                () = bench.joined.notified() => {}
            }
        }
    }
}

impl<K: Clone + Eq + Hash> State<K> {
    fn make_ready(&mut self, key: K, priority: i64) {
        self.tickets += 1;
        let rank = (Reverse(priority), self.tickets);
        let slot = self.slots.entry(key.clone()).or_default();
        if slot.rank.is_some_and(|held| held < rank) {
            return;
        }
        if let Some(held) = slot.rank.replace(rank) {
            self.ready.remove(&held);
        }
        if !slot.running {
            self.ready.insert(rank, key);
        }
    }

    fn delay(&mut self, key: K, delay: Duration) {
        self.tickets += 1;
        let due = (Instant::now() + delay, self.tickets);
        let slot = self.slots.entry(key.clone()).or_default();
        if slot.due.is_some_and(|held| held < due) {
            return;
        }
        if let Some(held) = slot.due.replace(due) {
            self.delayed.remove(&held);
        }
        self.delayed.insert(due, key);
    }

    fn next_due(&self) -> Option<Instant> {
        self.delayed.first_key_value().map(|((due, _), _)| *due).into_iter().chain(self.reserved).min()
    }

    fn promote(&mut self) {
        let now = Instant::now();
        self.reserved.take_if(|until| *until <= now);
        while let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            let key = first.remove();
            self.slots.entry(key.clone()).or_default().due = None;
            self.make_ready(key, 0);
        }
    }

    fn start(&mut self) -> Option<K> {
        let key = self.ready.first_entry().filter(|first| self.reserved.is_none() || first.key().0.0 >= 0)?.remove();
        let slot = self.slots.entry(key.clone()).or_default();
        (slot.rank, slot.running) = (None, true);
        if let Some(due) = slot.due.take() {
            self.delayed.remove(&due);
        }
        Some(key)
    }

    fn finish(&mut self, key: K, next: Next) {
        let slot = self.slots.entry(key.clone()).or_default();
        slot.running = false;
        slot.failures = if next == Next::Retry { slot.failures.saturating_add(1) } else { 0 };
        if let Some(rank) = slot.rank {
            self.ready.insert(rank, key);
            return;
        }
        match next {
            Next::Done if slot.due.is_none() => drop(self.slots.remove(&key)),
            Next::Done => {}
            Next::After(delay) => self.delay(key, delay),
            Next::Retry => {
                let pause = FIRST_RETRY.saturating_mul(2u32.saturating_pow(slot.failures - 1)).min(SLOWEST_RETRY);
                self.delay(key, pause);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Runs `queue` for a minute of paused time. Each run takes 10 ms, which a capital spends aside.
    /// Returns `key@start` for every run.
    async fn runs(queue: Queue<char>, workers: usize, react: fn(&Queue<char>, usize) -> Next) -> String {
        let (queue, log, start) = (Arc::new(queue), Arc::new(Mutex::new(Vec::new())), Instant::now());
        let run = queue.run(workers, |key| {
            log.lock().push(format!("{key}@{}", start.elapsed().as_millis()));
            let (queue, count) = (queue.clone(), log.lock().len());
            async move {
                let next = react(&queue, count);
                let work = tokio::time::sleep(10 * MS);
                if key.is_uppercase() {
                    crate::aside(work).await
                } else {
                    work.await
                };
                next
            }
        });
        let _ = tokio::time::timeout(Duration::from_secs(60), run).await;
        assert!(queue.state.lock().slots.is_empty(), "a finished key is still remembered");
        log.lock().join(" ")
    }

    fn queue(keys: &[(char, i64)]) -> Queue<char> {
        let queue = Queue::default();
        keys.iter().for_each(|(key, priority)| queue.add_with_priority(*key, *priority));
        queue
    }

    #[tokio::test(start_paused = true)]
    async fn keys_run_once_by_priority_then_age() {
        let queue = queue(&[('a', 0), ('b', 0), ('c', -1), ('d', 0), ('a', 0), ('d', 5), ('d', 0)]);
        assert_eq!(runs(queue, 1, |_, _| Next::Done).await, "d@0 a@10 b@20 c@30");
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_it_runs_waits_for_that_run() {
        let react = |queue: &Queue<char>, count| {
            if count == 1 {
                queue.add('a');
            }
            Next::Done
        };
        assert_eq!(runs(queue(&[('a', 0)]), 4, react).await, "a@0 a@10");
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_that_steps_aside_frees_its_worker() {
        let queue = queue(&[('A', 0), ('B', 0), ('c', 0), ('d', 0)]);
        assert_eq!(runs(queue, 1, |_, _| Next::Done).await, "A@0 B@0 c@0 d@10");
    }

    #[tokio::test(start_paused = true)]
    async fn a_reserved_queue_starts_no_negative_priority() {
        let queue = queue(&[('a', -1), ('b', 0)]);
        queue.reserve(500 * MS);
        assert_eq!(runs(queue, 2, |_, _| Next::Done).await, "b@0 a@500");
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off() {
        let react = |_: &Queue<char>, count| if count < 4 { Next::Retry } else { Next::Done };
        assert_eq!(runs(queue(&[('a', 0)]), 1, react).await, "a@0 a@30 a@80 a@170");
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_delay_wins() {
        let queue = queue(&[]);
        [500, 100, 300].into_iter().for_each(|delay| queue.add_after('a', delay * MS));
        assert_eq!(runs(queue, 1, |_, _| Next::Done).await, "a@100");
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_retried_and_stalls_no_other_key() {
        let react = |_: &Queue<char>, count| if count == 1 { panic!("on purpose") } else { Next::Done };
        assert_eq!(runs(queue(&[('a', 0), ('b', 0)]), 1, react).await, "a@0 b@0 a@20");
    }
}
