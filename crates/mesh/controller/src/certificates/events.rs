//! The Events about a Mesh's root.
//!
//! A [`Recorder`] drops a message that it has lately written. So each of these says since when its root, or its fault,
//! has been the Mesh's, and a return to an earlier one is told again.

use std::collections::HashMap;

use jiff::Timestamp;
use navarch_runtime::Recorder;
use parking_lot::Mutex;

pub struct RootEvents {
    pub(super) recorder: Recorder,
    pub(super) latest: Latest,
}

impl RootEvents {
    pub fn new(recorder: Recorder) -> Self {
        Self { recorder, latest: Latest::default() }
    }
}

/// By Mesh, the id of its root or why that cannot be used, and when this was first seen.
#[derive(Default)]
pub(super) struct Latest(Mutex<HashMap<String, (String, Timestamp)>>);

impl Latest {
    /// Since when the Mesh has been in `state` without a break.
    pub(super) fn since(&self, mesh: &str, state: &str, now: Timestamp) -> Timestamp {
        let mut all = self.0.lock();
        if let Some((last, since)) = all.get(mesh)
            && last == state
        {
            return *since;
        }
        all.insert(mesh.to_owned(), (state.to_owned(), now));
        now
    }
}
