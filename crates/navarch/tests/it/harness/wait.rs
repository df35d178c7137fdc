//! Polling with a deadline.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;

/// Only a failing test waits this long, so it is sized for a small machine under load.
const DEADLINE: Duration = Duration::from_secs(120);

/// Polls until `probe` succeeds, or fails the test with its last error.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> anyhow::Result<T>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > DEADLINE => panic!("timed out waiting for {what}; last seen: {last:#}"),
            Err(_) => sleep((start.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(500))),
        }
    }
}

/// Polls until `probe` returns `expected`.
#[track_caller]
pub fn eventually_eq<T: PartialEq<E> + Debug, E: Debug>(
    what: &str,
    expected: E,
    mut probe: impl FnMut() -> anyhow::Result<T>,
) {
    eventually(what, || {
        let seen = probe()?;
        ensure!(seen == expected, "{seen:?}, not {expected:?}");
        Ok(())
    });
}
