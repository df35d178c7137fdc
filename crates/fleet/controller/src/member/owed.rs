//! The Works that a member does not hold yet, and since when. Only metrics depend on it.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::works::StoredWork;

#[derive(Debug, Default)]
pub struct Owed(Mutex<HashMap<String, Debt>>);

#[derive(Debug)]
struct Debt {
    /// When the member fell behind.
    since: Instant,
    /// The newest generation, and when it was seen.
    latest: (i64, Instant),
}

impl Owed {
    /// Takes note of what the hub now asks for.
    pub fn follow(&self, name: &str, work: Option<&StoredWork>) {
        match work.filter(|work| !work.applied && !work.suspended && !work.terminating) {
            Some(work) => self.owe(name, work.generation),
            None => self.forgive(name),
        }
    }

    pub fn owe(&self, name: &str, generation: i64) {
        let (now, mut all) = (Instant::now(), self.0.lock());
        let debt = all.entry(name.to_owned()).or_insert(Debt { since: now, latest: (generation, now) });
        if debt.latest.0 < generation {
            debt.latest = (generation, now);
        }
    }

    pub fn forgive(&self, name: &str) {
        self.0.lock().remove(name);
    }

    /// The member holds this generation. If it was behind, this says for how long.
    pub fn settle(&self, name: &str, generation: i64) -> Option<Duration> {
        let mut all = self.0.lock();
        let debt = all.remove(name)?;
        if generation < debt.latest.0 {
            all.insert(name.to_owned(), Debt { since: debt.latest.1, ..debt });
        }
        Some(debt.since.elapsed())
    }

    /// How many there are, and how long the oldest has waited.
    pub fn standing(&self) -> (usize, Duration) {
        let all = self.0.lock();
        (all.len(), all.values().map(|debt| debt.since.elapsed()).max().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_change_during_a_delivery_starts_a_wait_of_its_own() {
        let owed = Owed::default();
        owed.owe("web", 1);
        tokio::time::advance(3 * SECOND).await;
        owed.owe("web", 2);
        tokio::time::advance(SECOND).await;
        owed.owe("web", 1);
        assert_eq!(owed.standing(), (1, 4 * SECOND));
        assert_eq!(owed.settle("web", 1), Some(4 * SECOND));
        assert_eq!([owed.settle("web", 2), owed.settle("web", 2)], [Some(SECOND), None]);
        assert_eq!(owed.standing(), (0, Duration::ZERO));
    }
}
