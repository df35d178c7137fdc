//! What one call may spend, and how a script that overspends is kept from delaying other objects.
//!
//! A script runs for a few objects at a time. For a minute after it hits a limit, the same input fails at once, and
//! only one call at a time may be slow, so the objects that the script handles well keep flowing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::Lua;
use navarch_api::Digest;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Limit;

pub(super) const MEMORY: usize = 64 << 20;
const TIME: Duration = Duration::from_secs(1);
const SLOW: Duration = Duration::from_millis(25);
const PROBATION: Duration = Duration::from_secs(60);
const CALLS_AT_ONCE: usize = 4;
const OFFENCES_KEPT: usize = 1024;

/// One script's running calls and recent offences.
pub(super) struct Record {
    pub turns: Arc<Semaphore>,
    slow_turn: Arc<Semaphore>,
    offences: Mutex<HashMap<Digest, (Instant, Limit)>>,
}

impl Default for Record {
    fn default() -> Self {
        let (turns, slow_turn) = (Arc::new(Semaphore::new(CALLS_AT_ONCE)), Arc::new(Semaphore::new(1)));
        Record { turns, slow_turn, offences: Mutex::default() }
    }
}

impl Record {
    pub(super) fn on_probation(&self) -> bool {
        let mut offences = self.offences.lock();
        offences.retain(|_, (when, _)| when.elapsed() < PROBATION);
        !offences.is_empty()
    }

    pub(super) fn offence(&self, input: Digest) -> Option<Limit> {
        self.offences.lock().get(&input).map(|(_, limit)| *limit)
    }

    pub(super) fn note(&self, input: Digest, limit: Limit) {
        let mut offences = self.offences.lock();
        if limit != Limit::Crowded && offences.len() < OFFENCES_KEPT {
            offences.insert(input, (Instant::now(), limit));
        }
    }
}

/// The clock of one call, kept in its Lua state. Once a limit is hit, every later check fails too.
pub(super) struct Budget {
    started: Instant,
    record: Arc<Record>,
    slow_turn: Option<OwnedSemaphorePermit>,
    hit: Option<Limit>,
}

impl Budget {
    pub(super) fn start(lua: &Lua, record: Arc<Record>) {
        lua.set_app_data(Budget { started: Instant::now(), record, slow_turn: None, hit: None });
    }

    pub(super) fn check(lua: &Lua) -> mlua::Result<()> {
        let Some(mut budget) = lua.app_data_mut::<Budget>() else { return Ok(()) };
        budget.hit = budget.hit.or_else(|| budget.overspent());
        budget.hit.map_or(Ok(()), |limit| Err(mlua::Error::runtime(limit)))
    }

    pub(super) fn stop(lua: &Lua, limit: Limit) -> mlua::Error {
        if let Some(mut budget) = lua.app_data_mut::<Budget>() {
            budget.hit.get_or_insert(limit);
        }
        mlua::Error::runtime(limit)
    }

    pub(super) fn hit(lua: &Lua) -> Option<Limit> {
        lua.app_data_ref::<Budget>()?.hit
    }

    fn overspent(&mut self) -> Option<Limit> {
        let spent = self.started.elapsed();
        if spent > SLOW && self.slow_turn.is_none() {
            self.slow_turn = self.record.slow_turn.clone().try_acquire_owned().ok();
            if self.slow_turn.is_none() && spent <= TIME && self.record.on_probation() {
                return Some(Limit::Crowded);
            }
        }
        (spent > TIME).then_some(Limit::Time)
    }
}
