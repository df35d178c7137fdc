//! Waiting for an API server to reach some state.

use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub enum Progress<T> {
    Done(T),
    /// What is still missing.
    Waiting(String),
}

#[derive(Debug, thiserror::Error)]
pub enum WaitError {
    #[error("{state} after {} s", .limit.as_secs())]
    TimedOut { state: String, limit: Duration },
    #[error(transparent)]
    Failed(Error),
}

/// Calls `look` until it is done, through errors that may pass.
pub async fn until<T, F>(limit: Duration, look: impl Fn() -> F) -> Result<T, WaitError>
where
    F: Future<Output = Result<Progress<T>, Error>>,
{
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let state = match look().await {
            Ok(Progress::Done(value)) => return Ok(value),
            Ok(Progress::Waiting(state)) => state,
            Err(error) if error.is_transient() => error.to_string(),
            Err(error) => return Err(WaitError::Failed(error)),
        };
        if start.elapsed() >= limit {
            return Err(WaitError::TimedOut { state, limit });
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
