//! The result of a benchmark, and the arithmetic on its samples.

use std::io::Write;
use std::time::{Duration, Instant};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::usage::Process;

/// Figures by name, in the order in which they were measured.
pub struct Report(Vec<(&'static str, Value)>);

impl Report {
    pub fn new(members: usize, workloads: usize) -> Self {
        Self(vec![("members", members.into()), ("workloads", workloads.into())])
    }

    pub fn record(&mut self, name: &'static str, figures: Value) {
        eprintln!("{name} {figures}");
        self.0.push((name, figures));
    }

    /// Prints the figures, and last what the driver has used since it started.
    pub fn print(mut self) -> anyhow::Result<()> {
        let driver = Process::driver()?;
        self.record("driver", json!({"cpu_s": seconds(driver.cpu), "peak_mib": mib(driver.peak_kib)}));
        Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&self)?)?)
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, figures)| (name, figures)))
    }
}

pub fn seconds(time: Duration) -> f64 {
    round(time.as_secs_f64(), 2)
}

pub fn seconds_between(start: Instant, end: Instant) -> f64 {
    seconds(end - start)
}

pub fn milliseconds(time: Duration) -> f64 {
    round(time.as_secs_f64() * 1000.0, 1)
}

pub fn milliseconds_each(time: Duration, count: usize) -> f64 {
    round(time.as_secs_f64() * 1000.0 / count as f64, 3)
}

pub fn each(total: u64, count: usize) -> f64 {
    round(total as f64 / count as f64, 1)
}

pub fn mib(kib: u64) -> u64 {
    (kib + 512) / 1024
}

/// Of an even number of samples, the mean of the middle two. There must be at least one.
pub fn median(samples: &[Duration]) -> Duration {
    let sorted = sorted(samples);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2
}

/// The smallest sample that nine in ten do not exceed. There must be at least one.
pub fn p90(samples: &[Duration]) -> Duration {
    sorted(samples)[(samples.len() * 9).div_ceil(10) - 1]
}

fn sorted(samples: &[Duration]) -> Vec<Duration> {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted
}

fn round(number: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (number * scale).round() / scale
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(samples_ms: impl IntoIterator<Item = u64>, median_ms: f64, p90_ms: f64) {
        let samples = Vec::from_iter(samples_ms.into_iter().map(Duration::from_millis));
        assert_eq!((milliseconds(median(&samples)), milliseconds(p90(&samples))), (median_ms, p90_ms));
    }

    #[test]
    fn percentiles_do_not_depend_on_the_order_of_samples() {
        check([7], 7.0, 7.0);
        check([50, 10, 40, 20, 30], 30.0, 50.0);
        check((1..=60).rev(), 30.5, 54.0);
    }

    #[test]
    fn figures_are_rounded_to_the_nearest() {
        assert_eq!(seconds(Duration::from_millis(1236)), 1.24);
        assert_eq!(each(2060, 300), 6.9);
        assert_eq!(milliseconds_each(Duration::from_millis(41_270), 100_000), 0.413);
        assert_eq!((mib(1535), mib(1536)), (1, 2));
    }

    #[test]
    fn a_report_keeps_the_order_of_its_phases() {
        let mut report = Report::new(3, 20);
        report.record("burst", json!({"deliver_s": 1.5}));
        let printed = serde_json::to_string(&report).unwrap();
        assert_eq!(printed, r#"{"members":3,"workloads":20,"burst":{"deliver_s":1.5}}"#);
    }
}
