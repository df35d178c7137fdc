//! Lets admission ask the index what an edit would do. A replica that does not lead has one too.

use std::sync::{Arc, Weak};

use jiff::Timestamp;
use navarch_planner::brake::{self, Edit};
use parking_lot::RwLock;

use crate::index::SharedIndex;

#[derive(Clone, Default)]
pub struct Preview(Arc<RwLock<Weak<SharedIndex>>>);

impl Preview {
    /// Of the removals that the brake would hold. There are none while the hub's objects are being listed.
    pub fn warnings(&self, edit: &Edit) -> Vec<String> {
        let index = self.0.read().upgrade();
        index.map(|index| brake::warnings(&index.read(), edit, Timestamp::now())).unwrap_or_default()
    }

    pub(crate) fn follow(&self, index: &Arc<SharedIndex>) {
        *self.0.write() = Arc::downgrade(index);
    }
}
