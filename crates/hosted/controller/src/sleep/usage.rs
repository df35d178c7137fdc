//! Whether anyone uses a tenant, read from its API servers' metrics.
//!
//! An API server counts the requests that each FlowSchema matches. Kubernetes' own schemas set nodes, probes and the
//! components apart, and those of `inside::flows` set navarch and anonymous callers apart.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::inside::flows;

/// Matches the group `system:masters`, in which are `super-admin.conf` and the API server itself.
const SUPERUSERS: &str = "exempt";
/// The schemas whose requests go on while nobody uses a cluster.
const BACKGROUND: [&str; 12] = [
    "catch-all",
    "endpoint-controller",
    "global-default",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-system-service-accounts",
    "probes",
    "system-leader-election",
    "system-node-high",
    "system-nodes",
    "workload-leader-election",
    flows::NAVARCH,
];

const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);

/// What one API server has counted since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    started: f64,
    user_requests: f64,
    /// Superusers' requests that have begun, less the server's own that have ended. Only a new maximum is a sign of
    /// use, since the server's open requests are in it too.
    superuser_requests: f64,
    /// Open requests for `exec`, `attach`, `port-forward` or a log, which no schema counts.
    sessions: f64,
}

impl Sample {
    /// `None` if the server does not count requests by schema.
    pub fn parse(metrics: &str) -> Option<Self> {
        let (mut sample, mut has_schemas) = (Self::default(), false);
        for (series, value) in metrics.lines().filter_map(|line| line.rsplit_once(' ')) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let value = || value.parse::<f64>().unwrap_or_default();
            match name {
                "process_start_time_seconds" => sample.started = value(),
                "apiserver_selfrequest_total" => sample.superuser_requests -= value(),
                "apiserver_longrunning_requests" if label(labels, "verb") != "WATCH" => sample.sessions += value(),
                "apiserver_flowcontrol_dispatched_requests_total" => {
                    has_schemas = true;
                    match label(labels, "flow_schema") {
                        SUPERUSERS => sample.superuser_requests += value(),
                        schema if BACKGROUND.contains(&schema) => {}
                        _ => sample.user_requests += value(),
                    }
                }
                _ => {}
            }
        }
        has_schemas.then_some(sample)
    }
}

fn label<'a>(labels: &'a str, name: &str) -> &'a str {
    let mut pairs = labels.trim_end_matches('}').split(',').filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
}

/// The last samples of a tenant's servers, and since when they have shown no use.
#[derive(Clone)]
pub struct Usage {
    servers: BTreeMap<String, Sample>,
    sampled: Instant,
    last_use: Instant,
}

impl Usage {
    /// Whatever is not known counts as use: the time before the first sample, and a server that came, went or restarted.
    pub fn after(before: Option<&Self>, mut servers: BTreeMap<String, Sample>, now: Instant) -> Self {
        let mut is_used = before.is_none_or(|before| before.servers.len() != servers.len());
        for (name, new) in &mut servers {
            match before.and_then(|before| before.servers.get(name)).filter(|old| old.started == new.started) {
                Some(old) => {
                    is_used |= new.user_requests != old.user_requests
                        || new.superuser_requests > old.superuser_requests
                        || new.sessions + old.sessions > 0.0;
                    new.superuser_requests = new.superuser_requests.max(old.superuser_requests);
                }
                None => is_used = true,
            }
        }
        let last_use = before.filter(|_| !is_used).map_or(now, |before| before.last_use);
        Self { servers, sampled: now, last_use }
    }

    pub fn is_idle_for(&self, limit: Duration) -> bool {
        self.sampled - self.last_use >= limit
    }

    /// The time until the next sample. A tenant sleeps at most a tenth of `limit` late.
    pub fn next_sample(&self, limit: Duration, now: Instant) -> Duration {
        let interval = (limit / 10).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let left = limit.checked_sub(self.sampled - self.last_use).filter(|left| !left.is_zero());
        interval.min(left.unwrap_or(interval)).saturating_sub(now - self.sampled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// `counts` are words such as `probes=3`. Any name but `start`, `own` and a verb is a FlowSchema's.
    fn sample(counts: &str) -> Sample {
        let line = |(name, value): (&str, &str)| match name {
            "start" => format!("process_start_time_seconds {value}\n"),
            "own" => format!("apiserver_selfrequest_total{{resource=\"leases\",verb=\"PUT\"}} {value}\n"),
            "WATCH" | "CONNECT" => format!("apiserver_longrunning_requests{{group=\"\",verb=\"{name}\"}} {value}\n"),
            _ => format!(
                "apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{name}\",priority_level=\"a\"}} {value}\n"
            ),
        };
        let counts = format!("catch-all=0 {counts}");
        Sample::parse(&String::from_iter(counts.split(' ').filter_map(|it| it.split_once('=')).map(line))).unwrap()
    }

    /// `history` has a sample for each minute, with `|` between servers. `expected` is the idle time at its end.
    #[track_caller]
    fn check(history: &[&str], expected: u32) {
        let (start, mut usage) = (Instant::now(), None);
        for (minute, servers) in (0..).zip(history) {
            let servers = servers.split('|').enumerate().map(|(index, it)| (index.to_string(), sample(it))).collect();
            usage = Some(Usage::after(usage.as_ref(), servers, start + MINUTE * minute));
        }
        let usage = usage.unwrap();
        assert!(usage.is_idle_for(MINUTE * expected) && !usage.is_idle_for(MINUTE * (expected + 1)));
    }

    #[test]
    fn people_and_workloads_are_use_and_the_clusters_own_traffic_is_not() {
        check(&["system-nodes=1", "system-nodes=9 probes=4 global-default=2", "navarch-hosted=7 WATCH=30"], 2);
        check(&["navarch-users=1", "navarch-users=1", "navarch-users=2"], 0);
        check(&["service-accounts=1e+06", "service-accounts=1.000001e+06", "service-accounts=1.000001e+06"], 1);
        check(&["", "their-own=1"], 0);
    }

    #[test]
    fn a_superuser_is_told_from_the_server_itself() {
        check(&["exempt=50 own=10", "exempt=59 own=20", "exempt=70 own=30"], 2);
        check(&["exempt=50 own=10", "exempt=61 own=20"], 0);
    }

    #[test]
    fn a_session_is_use_until_it_is_seen_closed() {
        check(&["CONNECT=1", "CONNECT=1", "CONNECT=0", "CONNECT=0"], 1);
    }

    #[test]
    fn every_server_counts_and_what_is_unknown_is_use() {
        check(&["a=1|a=5", "a=1|a=5"], 1);
        check(&["a=1|a=5", "a=1|a=6"], 0);
        check(&["a=1|a=5", "a=1"], 0);
        check(&["start=1 a=1", "start=2 a=1"], 0);
        assert_eq!(Sample::parse("# HELP up\nprocess_start_time_seconds 1\n"), None);
    }

    #[test]
    fn samples_come_ten_times_in_a_limit_and_at_its_end() {
        let (start, servers) = (Instant::now(), || BTreeMap::from([(String::new(), sample(""))]));
        let first = Usage::after(None, servers(), start);
        assert_eq!(first.next_sample(MINUTE * 30, start + MINUTE), MINUTE * 2);
        for (minute, expected) in [(29, 1), (30, 3), (40, 3)] {
            let now = start + MINUTE * minute;
            assert_eq!(Usage::after(Some(&first), servers(), now).next_sample(MINUTE * 30, now), MINUTE * expected);
        }
    }
}
