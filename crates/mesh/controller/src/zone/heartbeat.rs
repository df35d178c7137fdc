//! Which zones have fallen silent.
//!
//! Time is counted in this zone's own heartbeats, as they come back through the watch that also brings the others'. A
//! watch delivers in order, so each of ours proves that the hub took writes and that we have heard all before it. While
//! the hub is away or this zone is cut off, nothing is counted. Another zone's heartbeat is only compared with its last,
//! so its clock does not matter, and a zone that has never sent one is never silent.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::summary::Silence;

pub const INTERVAL: Duration = Duration::from_secs(10);
/// A minute, which is longer than a change of leader takes.
const LAST_RESORT_AFTER: u32 = 6;
/// A quarter of an hour.
const DROP_AFTER: u32 = 90;
/// Such a pause between two of our own may have been the hub's, so every zone gets its full time again.
const OUTAGE: Duration = Duration::from_secs(3 * INTERVAL.as_secs());

/// For a command, which looks only once and so has to trust both clocks.
pub fn is_overdue(heartbeat: Timestamp, now: Timestamp) -> bool {
    now.duration_since(heartbeat).as_secs_f64() > (INTERVAL * LAST_RESORT_AFTER).as_secs_f64()
}

#[derive(Default)]
pub struct Heartbeats {
    own: Option<Timestamp>,
    others: BTreeMap<String, Heard>,
}

struct Heard {
    heartbeat: Timestamp,
    /// How many of our own have come back since.
    missed: u32,
}

impl Heartbeats {
    /// Takes in one of our own, and returns the zones whose silence has reached another stage.
    pub fn record_own(&mut self, heartbeat: Timestamp) -> Vec<String> {
        let previous = self.own.replace(heartbeat);
        if previous == Some(heartbeat) {
            return Vec::new();
        }
        let is_steady = previous.is_some_and(|previous| heartbeat.duration_since(previous).unsigned_abs() < OUTAGE);
        let mut changed = Vec::new();
        for (zone, heard) in &mut self.others {
            heard.missed = if is_steady { heard.missed.saturating_add(1) } else { 0 };
            if [LAST_RESORT_AFTER, DROP_AFTER].contains(&heard.missed) {
                changed.push(zone.clone());
            }
        }
        changed
    }

    /// Takes in what the hub now holds of another zone.
    pub fn record(&mut self, zone: &str, heartbeat: Option<Timestamp>) {
        let Some(heartbeat) = heartbeat else {
            self.others.remove(zone);
            return;
        };
        if self.others.get(zone).is_none_or(|heard| heard.heartbeat != heartbeat) {
            self.others.insert(zone.to_owned(), Heard { heartbeat, missed: 0 });
        }
    }

    /// `stored` is the last verdict, which may be an earlier leader's. Only a new heartbeat takes it back.
    pub fn silence(&self, zone: &str, stored: Option<Silence>) -> Option<Silence> {
        let &Heard { heartbeat, missed } = self.others.get(zone)?;
        if missed >= DROP_AFTER {
            return Some(Silence { heartbeat, dropped: true });
        }
        match stored {
            Some(stored) if stored.heartbeat == heartbeat => Some(stored),
            _ => (missed >= LAST_RESORT_AFTER).then_some(Silence { heartbeat, dropped: false }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a word and a number: `east` sends that time, `own` comes back that often, `pause` lets that many
    /// seconds pass, and `restart` forgets all but the stored verdict. `expected` is the verdict on east.
    #[track_caller]
    fn check(steps: &str, expected: &str) {
        let (mut heartbeats, mut stored, mut now) = (Heartbeats::default(), None, 0);
        let time = |seconds| Timestamp::from_second(seconds).unwrap();
        for (word, number) in steps.split(", ").map(|step| step.split_once(' ').unwrap()) {
            let number: i64 = number.parse().unwrap();
            match word {
                "east" => {
                    heartbeats.record("east", Some(time(number)));
                    stored = heartbeats.silence("east", stored);
                }
                "own" => {
                    for _ in 0..number {
                        now += 10;
                        if heartbeats.record_own(time(now)) == ["east"] {
                            stored = heartbeats.silence("east", stored);
                        }
                    }
                }
                "pause" => now += number,
                _ => heartbeats = Heartbeats::default(),
            }
        }
        let verdict = stored.map_or("served", |silence| if silence.dropped { "dropped" } else { "last resort" });
        assert_eq!(verdict, expected, "{steps}");
    }

    #[test]
    fn a_silent_zone_is_a_last_resort_and_then_dropped_until_it_is_heard_again() {
        check("own 1, east 1, own 5", "served");
        check("own 1, east 1, own 6", "last resort");
        check("own 1, east 1, own 89", "last resort");
        check("own 1, east 1, own 90", "dropped");
        check("own 1, east 1, own 90, east 2", "served");
    }

    #[test]
    fn a_zone_that_never_sent_a_heartbeat_is_served() {
        check("own 1000", "served");
    }

    #[test]
    fn another_zones_clock_does_not_matter() {
        check("own 1, east 9000000, own 5, east 5, own 5, east 4, own 5", "served");
        check("own 1, east 9000000, own 3, east 9000000, own 3", "last resort");
    }

    #[test]
    fn time_in_which_this_zone_was_out_of_touch_does_not_count() {
        check("own 1, east 1, own 5, pause 86400, own 6", "served");
        check("own 1, east 1, own 5, pause 86400, own 7", "last resort");
        check("own 1, east 1, own 89, pause 60, own 89", "last resort");
    }

    #[test]
    fn a_verdict_outlasts_a_restart() {
        check("own 1, east 1, own 6, restart 0, east 1", "last resort");
        check("own 1, east 1, own 90, restart 0, east 1, own 10", "dropped");
        check("own 1, east 1, own 90, restart 0, east 2", "served");
    }
}
