//! The deliveries that a member does not hold yet, and since when. Only metrics depend on it.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::delivery::{Delivery, Intent, LastAnswer};

#[derive(Debug, Default)]
pub struct Undelivered(Mutex<HashMap<String, Lag>>);

#[derive(Debug)]
struct Lag {
    /// When the member fell behind.
    since: Instant,
    /// The newest generation, and when it was seen.
    latest: (i64, Instant),
}

impl Undelivered {
    /// Takes note of what the hub now asks for.
    pub fn follow(&self, delivery: &Delivery) {
        if delivery.intent == Intent::Apply && delivery.answer < LastAnswer::Applied {
            self.insert(&delivery.key.name, delivery.generation);
            // Generations start again when the hub stores a delivery in another way.
            if let Some(lag) = self.0.lock().get_mut(&delivery.key.name) {
                lag.latest.0 = delivery.generation;
            }
        } else {
            self.remove(&delivery.key.name);
        }
    }

    pub fn insert(&self, name: &str, generation: i64) {
        let (now, mut all) = (Instant::now(), self.0.lock());
        let lag = all.entry(name.to_owned()).or_insert(Lag { since: now, latest: (generation, now) });
        if lag.latest.0 < generation {
            lag.latest = (generation, now);
        }
    }

    pub fn remove(&self, name: &str) {
        self.0.lock().remove(name);
    }

    /// The member holds this generation. If it was behind, this says for how long.
    pub fn delivered(&self, name: &str, generation: i64) -> Option<Duration> {
        let mut all = self.0.lock();
        let lag = all.remove(name)?;
        if generation < lag.latest.0 {
            all.insert(name.to_owned(), Lag { since: lag.latest.1, ..lag });
        }
        Some(lag.since.elapsed())
    }

    /// How many there are, and how long the oldest has waited.
    pub fn count_and_oldest(&self) -> (usize, Duration) {
        let all = self.0.lock();
        (all.len(), all.values().map(|lag| lag.since.elapsed()).max().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_change_during_a_delivery_starts_a_wait_of_its_own() {
        let undelivered = Undelivered::default();
        undelivered.insert("web", 1);
        tokio::time::advance(3 * SECOND).await;
        undelivered.insert("web", 2);
        tokio::time::advance(SECOND).await;
        undelivered.insert("web", 1);
        assert_eq!(undelivered.count_and_oldest(), (1, 4 * SECOND));
        assert_eq!(undelivered.delivered("web", 1), Some(4 * SECOND));
        assert_eq!([undelivered.delivered("web", 2), undelivered.delivered("web", 2)], [Some(SECOND), None]);
        assert_eq!(undelivered.count_and_oldest(), (0, Duration::ZERO));
    }
}
