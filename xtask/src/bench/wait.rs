//! Waiting for the hub, with a deadline.

use std::time::{Duration, Instant};

use anyhow::ensure;

/// Long enough for a slow hub's largest phase.
const TIMEOUT: Duration = Duration::from_secs(3600);

/// The pause between looks at the driver's own memory.
pub const BRIEFLY: Duration = Duration::from_millis(10);

/// Asks `is_done` after every `pause`, until it says yes.
pub async fn until(
    what: &str,
    pause: Duration,
    mut is_done: impl AsyncFnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let start = Instant::now();
    while !is_done().await? {
        ensure!(start.elapsed() < TIMEOUT, "waited {} s for {what}", TIMEOUT.as_secs());
        tokio::time::sleep(pause).await;
    }
    Ok(())
}
