//! The interpreter's current rules, rebuilt whenever an object that defines one changes.

use std::sync::Arc;

use navarch_api::config::ResourceInterpreterCustomization;
use navarch_api::kinds;
use navarch_interpret::{Changes, CrdFacts, Interpreter};
use navarch_runtime::{Cache, Resource};
use parking_lot::RwLock;

use crate::resources;

pub struct Rules {
    pub customizations: Cache<ResourceInterpreterCustomization>,
    pub crds: Cache<CrdFacts>,
    current: RwLock<Arc<Interpreter>>,
}

impl Rules {
    pub fn new() -> Self {
        Self {
            customizations: Cache::new(resources::of(&kinds::INTERPRETER_CUSTOMIZATION)),
            crds: Cache::decoding(Resource::CRDS, |json| Ok(CrdFacts::of(&serde_json::from_str(json)?))),
            current: RwLock::default(),
        }
    }

    pub fn current(&self) -> Arc<Interpreter> {
        self.current.read().clone()
    }

    /// Takes up what the caches hold now, and returns which kinds that concerns.
    pub fn rebuild(&self) -> Changes {
        let previous = self.current();
        let builder = self.customizations.values().iter().fold(previous.builder(), |all, it| all.customization(it));
        let interpreter = self.crds.values().iter().fold(builder, |all, it| all.crd(it)).build();
        let changes = interpreter.changes_since(&previous);
        *self.current.write() = Arc::new(interpreter);
        changes
    }
}
