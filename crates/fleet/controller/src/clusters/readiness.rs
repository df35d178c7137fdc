//! Decides when a change in a member's health has lasted long enough to be published.

use std::time::Duration;

use tokio::time::Instant;

/// How members are probed.
#[derive(Debug, Clone, Copy)]
pub struct Probing {
    pub interval: Duration,
    /// How long a Ready cluster must keep failing before it is not Ready.
    pub failure_threshold: Duration,
    /// How long a cluster that is not Ready must keep answering before it is Ready.
    pub success_threshold: Duration,
}

#[derive(Default)]
pub struct Readiness {
    /// The latest result, and since when every probe has given it.
    streak: Option<(bool, Instant)>,
    /// A member that starts after navarch has not flapped, so its first success counts at once.
    was_ever_ready: bool,
}

impl Readiness {
    /// Whether the Ready condition, now `published`, should follow a probe that came out `healthy`.
    pub fn follows(&mut self, healthy: bool, published: bool, probing: &Probing, now: Instant) -> bool {
        self.was_ever_ready |= published && self.streak.is_some();
        let since = self.streak.filter(|(result, _)| *result == healthy).map_or(now, |(_, since)| since);
        self.streak = Some((healthy, since));
        let threshold = if healthy { probing.success_threshold } else { probing.failure_threshold };
        healthy == published || !self.was_ever_ready || now - since >= threshold
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character is ten seconds: `+` is healthy or Ready, `-` is not. The Cluster starts out Ready.
    #[track_caller]
    fn check(probes: &str, expected: &str) {
        let [interval, threshold] = [10, 30].map(Duration::from_secs);
        let probing = Probing { interval, failure_threshold: threshold, success_threshold: threshold };
        let (mut readiness, mut ready, start) = (Readiness::default(), true, Instant::now());
        let publish = |(step, probe)| {
            if readiness.follows(probe == '+', ready, &probing, start + interval * step) {
                ready = probe == '+';
            }
            if ready { '+' } else { '-' }
        };
        assert_eq!((0..).zip(probes.chars()).map(publish).collect::<String>(), expected);
    }

    #[test]
    fn a_change_is_published_once_it_has_held() {
        check("+-----+++++", "++++-----++");
    }

    #[test]
    fn flapping_changes_nothing() {
        check("+---+---+--", "+++++++++++");
        check("+----+++-++", "++++-------");
    }

    #[test]
    fn the_first_results_after_a_start_count_at_once() {
        check("--+--", "--+++");
    }
}
