//! What a process uses, for benchmarks.

use std::fs::read_to_string;
use std::time::Duration;

/// A line of its `status`, such as `VmRSS` or `RssAnon`, in MiB.
pub fn memory(pid: i32, field: &str) -> f64 {
    let status = read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).expect("it has ended");
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// The time that all its threads have run, to a hundredth of a second.
pub fn cpu_time(pid: i32) -> Duration {
    let stat = read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|it| it.parse::<u64>().unwrap());
    Duration::from_millis(10 * ticks.sum::<u64>())
}
