//! Repeats a pass over a hub until nothing is left to wait for, and says whenever the reason for the wait changes.

use std::time::{Duration, Instant};

use anyhow::bail;
use navarch_runtime::Client;

use super::{Hub, Reach, Report, Waiting, converge};

pub struct Waiter {
    pub host: Client,
    pub reach: Reach,
    /// For each step.
    pub limit: Duration,
    pub started: Instant,
    /// The command that resumes the work.
    pub command: &'static str,
    /// Shows a line of progress.
    pub note: fn(&str),
}

impl Waiter {
    pub const PAUSE: Duration = Duration::from_millis(700);

    /// Takes the host all the way to a description.
    pub async fn converge(&self, hub: &Hub) -> anyhow::Result<Report> {
        self.until(async || Ok(converge(&self.host, hub, &self.reach).await?.ready())).await
    }

    pub(super) async fn until<T>(
        &self,
        mut pass: impl AsyncFnMut() -> anyhow::Result<Result<T, Waiting>>,
    ) -> anyhow::Result<T> {
        let (mut furthest, mut since, mut shown) = (None, Instant::now(), String::new());
        loop {
            let state = match pass().await {
                Ok(Ok(done)) => return Ok(done),
                Ok(Err(waiting)) => {
                    if furthest < Some(waiting.step) {
                        (furthest, since) = (Some(waiting.step), Instant::now());
                    }
                    waiting.to_string()
                }
                Err(error) if is_transient(&error) => format!("waiting for the host: {error:#}"),
                Err(error) => return Err(error),
            };
            if since.elapsed() >= self.limit {
                bail!("gave up after {} s {state}; run `{}` again to resume", self.limit.as_secs(), self.command);
            }
            if state != shown {
                self.say(&state);
                shown = state;
            }
            tokio::time::sleep(Self::PAUSE).await;
        }
    }

    pub(super) fn say(&self, progress: &str) {
        (self.note)(&format!("{:>4}s {progress}", self.started.elapsed().as_secs()));
    }
}

pub(super) fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref::<navarch_runtime::Error>().is_some_and(navarch_runtime::Error::is_transient)
}
