//! The order in which waiting keys start.
//!
//! 1. Evictions go first, then higher scheduling priorities. Checkpoints go when nothing else waits.
//! 2. Namespaces take turns, so a busy one cannot hold up another.
//! 3. Within a namespace, keys go by [`Class`], and then by age.
//!
//! Nothing waits for ever: what has been passed over for long enough gets a share of the turns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// A tier that has waited too long gets one in this many turns.
const AGED_SHARE: u64 = 4;
/// Checkpoints leave the API server's time to whatever other queues have to send.
const CHECKPOINT_WORKERS: usize = 2;

/// What a key is queued for, most urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Eviction,
    /// A change to something that is delivered already. It passes a burst of new objects.
    Edit,
    #[default]
    Delivery,
    /// A look at something that is probably as it should be.
    Recheck,
    /// The status that an object's owner waits for.
    Status,
    /// Any other status that people read.
    Report,
    /// A record of what is known in memory.
    Checkpoint,
}

impl Class {
    const COUNT: usize = Self::Checkpoint as usize + 1;

    /// How long it may keep later classes waiting. New objects come in bursts that end, and a status that waits for
    /// the end is written once instead of several times. Edits need not end.
    fn max_hold(self) -> Duration {
        match self {
            Self::Delivery | Self::Status => Duration::from_secs(30),
            _ => Duration::from_secs(1),
        }
    }
}

/// A key's place in the order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    pub namespace: Box<str>,
    pub class: Class,
    /// The scheduling priority. A key does not start while one of a higher priority waits or runs.
    pub priority: i32,
}

impl Rank {
    pub fn new(namespace: &str, class: Class) -> Self {
        Self { namespace: namespace.into(), class, priority: 0 }
    }

    pub(crate) fn outranks(&self, other: &Self) -> bool {
        (self.tier(), self.class) < (other.tier(), other.class)
    }

    fn tier(&self) -> TierKey {
        let band = match self.class {
            Class::Eviction => Band::Evictions,
            Class::Checkpoint => Band::Checkpoints,
            _ => Band::Normal,
        };
        (band, Reverse(self.priority))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Band {
    Evictions,
    Normal,
    Checkpoints,
}

type TierKey = (Band, Reverse<i32>);

pub(crate) struct Scheduler<K> {
    tiers: BTreeMap<TierKey, Tier<K>>,
    /// How many keys of each tier are running.
    running: BTreeMap<TierKey, usize>,
    turns: u64,
    waiting: usize,
}

/// The keys of one band and priority.
struct Tier<K> {
    lanes: HashMap<Box<str>, Lane<K>>,
    /// The namespaces of `lanes`, in the order of their next turns.
    rotation: VecDeque<Box<str>>,
    /// When it was last ahead of all others.
    since: Instant,
}

/// One namespace's keys in a tier.
struct Lane<K> {
    /// By class and ticket, each with the time at which it was added.
    keys: BTreeMap<(Class, u64), (K, Instant)>,
    /// For each class, whether it gave its last turn to a later one.
    has_yielded: [bool; Class::COUNT],
}

impl<K> Default for Scheduler<K> {
    fn default() -> Self {
        Self { tiers: BTreeMap::new(), running: BTreeMap::new(), turns: 0, waiting: 0 }
    }
}

impl<K> Scheduler<K> {
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// Tickets must grow, and name the key to [`Self::remove`].
    pub fn insert(&mut self, key: K, rank: &Rank, ticket: u64) {
        let now = Instant::now();
        let new_tier = || Tier { lanes: HashMap::new(), rotation: VecDeque::new(), since: now };
        let tier = self.tiers.entry(rank.tier()).or_insert_with(new_tier);
        let lane = tier.lanes.entry(rank.namespace.clone()).or_insert_with(|| {
            tier.rotation.push_back(rank.namespace.clone());
            Lane { keys: BTreeMap::new(), has_yielded: Default::default() }
        });
        lane.keys.insert((rank.class, ticket), (key, now));
        self.waiting += 1;
    }

    pub fn remove(&mut self, rank: &Rank, ticket: u64) {
        let Some(tier) = self.tiers.get_mut(&rank.tier()) else { return };
        let Some(lane) = tier.lanes.get_mut(&rank.namespace) else { return };
        if lane.keys.remove(&(rank.class, ticket)).is_some() {
            self.waiting -= 1;
        }
        if lane.keys.is_empty() {
            tier.lanes.remove(&rank.namespace);
            tier.rotation.retain(|namespace| *namespace != rank.namespace);
        }
        if tier.lanes.is_empty() {
            self.tiers.remove(&rank.tier());
        }
    }

    /// The time before the workers started does not count, or a new leader would ignore priorities.
    pub fn begin(&mut self) {
        for tier in self.tiers.values_mut() {
            tier.since = Instant::now();
        }
    }

    /// The key to run next. Call [`Self::finish`] with its rank when it has run.
    pub fn start(&mut self) -> Option<K> {
        let now = Instant::now();
        let chosen = self.choose_tier(now)?;
        let tier = self.tiers.get_mut(&chosen)?;
        let key = tier.take(now)?;
        if tier.lanes.is_empty() {
            self.tiers.remove(&chosen);
        }
        *self.running.entry(chosen).or_default() += 1;
        self.turns += 1;
        self.waiting -= 1;
        Some(key)
    }

    pub fn finish(&mut self, rank: &Rank) {
        if let Some(count) = self.running.get_mut(&rank.tier()) {
            *count -= 1;
        }
        self.running.retain(|_, count| *count > 0);
    }

    /// When a tier that is passed over will have waited too long.
    pub fn next_aged(&self) -> Option<Instant> {
        let now = Instant::now();
        self.tiers.iter().map(|(key, tier)| tier.aged_at(key)).filter(|moment| *moment > now).min()
    }

    fn choose_tier(&mut self, now: Instant) -> Option<TierKey> {
        let has_worker = |key: &TierKey| {
            key.0 != Band::Checkpoints || self.running.get(key).is_none_or(|it| *it < CHECKPOINT_WORKERS)
        };
        let best = *self.tiers.keys().next()?;
        // Reconciles end in any order, so starting a higher priority first would not make it take the room first.
        let is_preceded = self.running.keys().any(|(band, priority)| *band != Band::Checkpoints && *priority < best.1);
        let is_best_ready = has_worker(&best) && !is_preceded;

        if !is_best_ready || self.turns.is_multiple_of(AGED_SHARE) {
            let is_passed_over = |key: &TierKey| *key != best || is_preceded;
            let aged = self.tiers.iter().filter(|(key, tier)| is_passed_over(key) && tier.aged_at(key) <= now);
            let aged: Vec<_> = aged.map(|(key, _)| *key).filter(has_worker).collect();
            if !aged.is_empty() {
                return Some(aged[(self.turns / AGED_SHARE) as usize % aged.len()]);
            }
        }
        if !is_best_ready {
            return None;
        }
        self.tiers.get_mut(&best)?.since = now;
        Some(best)
    }
}

impl<K> Tier<K> {
    fn aged_at(&self, (band, _): &TierKey) -> Instant {
        self.since + Duration::from_secs(if *band == Band::Checkpoints { 30 } else { 2 })
    }

    fn take(&mut self, now: Instant) -> Option<K> {
        let namespace = self.rotation.pop_front()?;
        let lane = self.lanes.get_mut(&namespace)?;
        let key = lane.take(now);
        if lane.keys.is_empty() {
            self.lanes.remove(&namespace);
        } else {
            self.rotation.push_back(namespace);
        }
        key
    }
}

impl<K> Lane<K> {
    /// A class that has kept a later one waiting for too long gives up every other turn.
    fn take(&mut self, now: Instant) -> Option<K> {
        let heads = self.heads();
        for (position, (place, _)) in heads.iter().enumerate() {
            let class = place.0;
            let is_overdue = heads[position + 1..].iter().any(|(_, added)| now - *added >= class.max_hold());
            let has_yielded = &mut self.has_yielded[class as usize];
            *has_yielded = is_overdue && !*has_yielded;
            if !*has_yielded {
                return self.keys.remove(place).map(|(key, _)| key);
            }
        }
        None
    }

    /// The oldest key of each class, and when it was added.
    fn heads(&self) -> Vec<((Class, u64), Instant)> {
        let mut heads = Vec::new();
        let mut next = self.keys.first_key_value();
        while let Some((place, (_, added))) = next {
            heads.push((*place, *added));
            next = self.keys.range((place.0, u64::MAX)..).next();
        }
        heads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds a key for each `(name, namespace, class, priority)`, waits, and runs them one at a time.
    async fn order(keys: &[(char, &str, Class, i32)], wait_seconds: u64) -> String {
        let rank = |(_, namespace, class, priority): &(char, &str, Class, i32)| Rank {
            priority: *priority,
            ..Rank::new(namespace, *class)
        };
        let mut scheduler = Scheduler::default();
        for (ticket, key) in (0..).zip(keys) {
            scheduler.insert((key.0, rank(key)), &rank(key), ticket);
        }
        tokio::time::advance(Duration::from_secs(wait_seconds)).await;
        let mut order = String::new();
        while let Some((name, rank)) = scheduler.start() {
            order.push(name);
            scheduler.finish(&rank);
        }
        assert_eq!(scheduler.waiting(), 0);
        order
    }

    #[tokio::test(start_paused = true)]
    async fn namespaces_take_turns_whatever_they_wait_for() {
        let mut keys = vec![('a', "busy", Class::Edit, 0); 4];
        keys.extend([('s', "quiet", Class::Status, 0), ('d', "quiet", Class::Delivery, 0)]);
        assert_eq!(order(&keys, 0).await, "adasaa");
    }

    #[tokio::test(start_paused = true)]
    async fn evictions_go_first_then_priorities_and_checkpoints_last() {
        let keys = [
            ('c', "a", Class::Checkpoint, 0),
            ('l', "b", Class::Edit, -1),
            ('n', "c", Class::Status, 0),
            ('h', "d", Class::Delivery, 9),
            ('e', "e", Class::Eviction, 0),
        ];
        assert_eq!(order(&keys, 0).await, "ehnlc");
    }

    #[tokio::test(start_paused = true)]
    async fn a_status_waits_for_a_burst_of_new_objects_but_hardly_for_edits() {
        let keys = |class| [vec![('x', "a", class, 0); 3], vec![('s', "a", Class::Status, 0); 2]].concat();
        assert_eq!(order(&keys(Class::Edit), 0).await, "xxxss");
        assert_eq!(order(&keys(Class::Edit), 1).await, "sxsxx");
        assert_eq!(order(&keys(Class::Delivery), 29).await, "xxxss");
        assert_eq!(order(&keys(Class::Delivery), 30).await, "sxsxx");
    }

    #[tokio::test(start_paused = true)]
    async fn what_is_outranked_for_long_gets_a_share() {
        let keys = |class| [vec![('h', "a", Class::Delivery, 9); 6], vec![('l', "b", class, 0); 2]].concat();
        assert_eq!(order(&keys(Class::Delivery), 1).await, "hhhhhhll");
        assert_eq!(order(&keys(Class::Delivery), 2).await, "lhhhlhhh");
        assert_eq!(order(&keys(Class::Checkpoint), 29).await, "hhhhhhll");
        assert_eq!(order(&keys(Class::Checkpoint), 30).await, "lhhhlhhh");
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_waits_for_a_higher_priority_that_runs_but_not_for_long() {
        let mut scheduler = Scheduler::default();
        scheduler.insert('h', &Rank { priority: 1, ..Rank::default() }, 0);
        scheduler.insert('l', &Rank::default(), 1);
        assert_eq!([scheduler.start(), scheduler.start()], [Some('h'), None]);
        tokio::time::sleep_until(scheduler.next_aged().unwrap()).await;
        assert_eq!(scheduler.start(), Some('l'));
    }
}
