//! A queue of keys to reconcile.
//!
//! A key waits at most once, so the queue is bounded by the number of objects. One key is never worked on twice at the
//! same time; if it is added meanwhile, it runs again afterwards. Each key has a [`Rank`], by which the
//! scheduler orders them.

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
use crate::crowd::{Crowd, Share};
use crate::scheduler::{Rank, Scheduler};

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
    crowd: Crowd,
}

struct State<K> {
    /// Its table keeps the size of the largest burst, so that holds only pointers.
    slots: HashMap<Arc<K>, Box<Slot>>,
    ready: Scheduler<Arc<K>>,
    delayed: BTreeMap<(Instant, u64), Arc<K>>,
    tickets: u64,
}

#[derive(Default)]
struct Slot {
    /// Set with its ticket while the key is in `ready`, or is owed another run after the current one.
    waiting: Option<(Rank, u64)>,
    /// Set with its place in `delayed` while the key is there.
    due: Option<(Rank, (Instant, u64))>,
    running: Option<Rank>,
    failures: u32,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state = State { slots: HashMap::new(), ready: Scheduler::default(), delayed: BTreeMap::new(), tickets: 0 };
        Self { state: Mutex::new(state), changed: Notify::new(), crowd: Crowd::default() }
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Queue<K> {
    pub fn in_crowd(crowd: Crowd) -> Self {
        Self { crowd, ..Self::default() }
    }

    pub fn add(&self, key: K) {
        self.schedule(key, Rank::default(), Duration::ZERO);
    }

    /// Has the key run no later than `delay` from now. Any run that starts before then counts.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.schedule(key, Rank::default(), delay);
    }

    /// The same with a rank. A key that already waits with a lower one moves forward.
    pub fn schedule(&self, key: K, rank: Rank, delay: Duration) {
        let mut state = self.state.lock();
        let key = state.share(key);
        if delay.is_zero() {
            state.make_ready(key, rank);
        } else {
            state.delay(key, rank, delay);
        }
        self.changed.notify_one();
    }

    /// The key's running reconcile is about to look at everything again, so what has been added needs no further run.
    pub fn mark_seen(&self, key: &K) {
        if let Some(slot) = self.state.lock().slots.get_mut(key).filter(|slot| slot.running.is_some()) {
            slot.waiting = None;
        }
    }

    /// How many keys are due and wait for a worker.
    pub fn depth(&self) -> usize {
        self.state.lock().ready.waiting()
    }

    /// Reconciles keys, at most `workers` at a time, until the future is dropped, which aborts those under way.
    pub async fn run<F>(&self, workers: usize, reconcile: impl Fn(K) -> F) -> Infallible
    where
        F: Future<Output = Next> + Send + 'static,
    {
        let (mut running, bench) = (JoinSet::new(), Arc::<Bench>::default());
        let mut share = Share::of(self.crowd.clone());
        self.state.lock().ready.begin();
        loop {
            let allowed = workers.min(share.workers());
            while running.len() < allowed + bench.len() {
                let Some(key) = self.state.lock().start() else { break };
                // A bug that one object triggers must not stall the others.
                let task = AssertUnwindSafe(bench.seat(reconcile(K::clone(&key)))).catch_unwind();
                running.spawn(async move { (key, task.await.unwrap_or(Next::Retry)) });
            }
            share.set_busy(!running.is_empty());
            let is_held_back = allowed < workers && self.depth() > 0;
            let due = self.state.lock().next_due().into_iter().chain(is_held_back.then(|| share.next_look())).min();
            tokio::select! {
                Some(Ok((key, next))) = running.join_next() => {
                    share.finished_one();
                    self.state.lock().finish(key, next);
                }
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.state.lock().promote();
                }
                () = self.changed.notified() => {}
                () = bench.joined.notified() => {}
            }
        }
    }
}

impl<K: Eq + Hash> State<K> {
    /// A key is held once, wherever it waits.
    fn share(&self, key: K) -> Arc<K> {
        self.slots.get_key_value(&key).map_or_else(|| Arc::new(key), |(known, _)| known.clone())
    }

    fn make_ready(&mut self, key: Arc<K>, rank: Rank) {
        let slot = self.slots.entry(key.clone()).or_default();
        if slot.waiting.as_ref().is_some_and(|(held, _)| !rank.outranks(held)) {
            return;
        }
        self.tickets += 1;
        if slot.running.is_none() {
            self.ready.insert(key, &rank, self.tickets);
            if let Some((held, ticket)) = &slot.waiting {
                self.ready.remove(held, *ticket);
            }
        }
        slot.waiting = Some((rank, self.tickets));
    }

    fn delay(&mut self, key: Arc<K>, mut rank: Rank, delay: Duration) {
        self.tickets += 1;
        let mut due = (Instant::now() + delay, self.tickets);
        let slot = self.slots.entry(key.clone()).or_default();
        if let Some((held_rank, held_due)) = slot.due.take() {
            self.delayed.remove(&held_due);
            due = due.min(held_due);
            if held_rank.outranks(&rank) {
                rank = held_rank;
            }
        }
        slot.due = Some((rank, due));
        self.delayed.insert(due, key);
    }

    fn next_due(&self) -> Option<Instant> {
        let delayed = self.delayed.first_key_value().map(|((due, _), _)| *due);
        delayed.into_iter().chain(self.ready.next_aged()).min()
    }

    fn promote(&mut self) {
        let now = Instant::now();
        while let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            let key = first.remove();
            if let Some((rank, _)) = self.slots.entry(key.clone()).or_default().due.take() {
                self.make_ready(key, rank);
            }
        }
    }

    fn start(&mut self) -> Option<Arc<K>> {
        let key = self.ready.start()?;
        let slot = self.slots.entry(key.clone()).or_default();
        slot.running = slot.waiting.take().map(|(rank, _)| rank);
        if let Some((_, due)) = slot.due.take() {
            self.delayed.remove(&due);
        }
        Some(key)
    }

    fn finish(&mut self, key: Arc<K>, next: Next) {
        let slot = self.slots.entry(key.clone()).or_default();
        let rank = slot.running.take().unwrap_or_default();
        self.ready.finish(&rank);
        slot.failures = if next == Next::Retry { slot.failures.saturating_add(1) } else { 0 };
        if let Some((rank, ticket)) = &slot.waiting {
            self.ready.insert(key, rank, *ticket);
            return;
        }
        match next {
            Next::Done if slot.due.is_none() => drop(self.slots.remove(&key)),
            Next::Done => {}
            Next::After(delay) => self.delay(key, rank, delay),
            Next::Retry => {
                let pause = FIRST_RETRY.saturating_mul(2u32.saturating_pow(slot.failures - 1)).min(SLOWEST_RETRY);
                self.delay(key, rank, pause);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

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

    fn queue(keys: &str) -> Queue<char> {
        let queue = Queue::default();
        keys.chars().for_each(|key| queue.add(key));
        queue
    }

    #[tokio::test(start_paused = true)]
    async fn keys_run_once_by_their_best_rank_then_age() {
        let queue = queue("ab");
        for (key, class) in [('c', Class::Recheck), ('d', Class::Delivery), ('d', Class::Edit), ('d', Class::Delivery)]
        {
            queue.schedule(key, Rank::new("", class), Duration::ZERO);
        }
        queue.add('a');
        assert_eq!(runs(queue, 1, |_, _| Next::Done).await, "d@0 a@10 b@20 c@30");
    }

    #[tokio::test(start_paused = true)]
    async fn what_a_run_has_seen_needs_no_other() {
        let react = |queue: &Queue<char>, _| {
            queue.add('a');
            queue.mark_seen(&'a');
            Next::Done
        };
        assert_eq!(runs(queue("a"), 4, react).await, "a@0");
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_it_runs_waits_for_that_run() {
        let react = |queue: &Queue<char>, count| {
            if count == 1 {
                queue.add('a');
            }
            Next::Done
        };
        assert_eq!(runs(queue("a"), 4, react).await, "a@0 a@10");
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_that_steps_aside_frees_its_worker() {
        let queue = queue("ABcd");
        assert_eq!(runs(queue, 1, |_, _| Next::Done).await, "A@0 B@0 c@0 d@10");
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off() {
        let react = |_: &Queue<char>, count| if count < 4 { Next::Retry } else { Next::Done };
        assert_eq!(runs(queue("a"), 1, react).await, "a@0 a@30 a@80 a@170");
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_keeps_its_priority() {
        let queue = queue("");
        let rank = |priority| Rank { priority, ..Rank::default() };
        queue.schedule('a', rank(9), Duration::ZERO);
        // It is due with the retry, and has waited longer.
        queue.schedule('b', rank(5), 30 * MS);
        let react = |_: &Queue<char>, count| if count == 1 { Next::Retry } else { Next::Done };
        assert_eq!(runs(queue, 1, react).await, "a@0 a@30 b@40");
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_delay_wins() {
        let queue = queue("");
        [500, 100, 300].into_iter().for_each(|delay| queue.add_after('a', delay * MS));
        assert_eq!(runs(queue, 1, |_, _| Next::Done).await, "a@100");
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_retried_and_stalls_no_other_key() {
        let react = |_: &Queue<char>, count| if count == 1 { panic!("on purpose") } else { Next::Done };
        assert_eq!(runs(queue("ab"), 1, react).await, "a@0 b@0 a@20");
    }
}
