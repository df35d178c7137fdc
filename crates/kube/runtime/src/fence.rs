//! Stops the writes of a process whose Lease has run out, even in the moment before its controllers are dropped.
//!
//! After a failed renewal, writes wait for the next. It shows whether the server has come back from a restore.

use tokio::sync::watch::Sender;
use tokio::time::Instant;

#[derive(Clone, Copy, Default)]
pub(crate) enum State {
    #[default]
    Closed,
    OpenUntil(Instant),
    Paused,
}

#[derive(Clone, Default)]
pub(crate) struct Fence(Sender<State>);

impl Fence {
    pub fn set(&self, state: State) {
        self.0.send_replace(state);
    }

    pub async fn lets_pass(&self) -> bool {
        let mut states = self.0.subscribe();
        let state = states.wait_for(|state| !matches!(state, State::Paused)).await;
        matches!(state.as_deref(), Ok(State::OpenUntil(deadline)) if Instant::now() < *deadline)
    }
}
