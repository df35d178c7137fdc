//! The interpreter's current rules, rebuilt whenever an object that defines one changes.

mod transport;
mod trust;

use std::sync::Arc;

use navarch_api::config::{ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration};
use navarch_api::kinds;
use navarch_interpreter::{Changes, CrdFacts, Interpreter};
use navarch_runtime::{Cache, Client, Resource};
use parking_lot::RwLock;

pub use self::transport::HttpsTransport;
use crate::resources;

pub struct Rules {
    pub customizations: Cache<ResourceInterpreterCustomization>,
    pub webhooks: Cache<ResourceInterpreterWebhookConfiguration>,
    pub crds: Cache<CrdFacts>,
    transport: Arc<HttpsTransport>,
    current: RwLock<Arc<Interpreter>>,
}

impl Rules {
    /// Webhooks' Services are looked up in `hub`, or else in DNS.
    pub fn new(hub: Option<Client>) -> Self {
        Self {
            customizations: Cache::new(resources::of(&kinds::INTERPRETER_CUSTOMIZATION)),
            webhooks: Cache::new(resources::of(&kinds::INTERPRETER_WEBHOOK_CONFIGURATION)),
            crds: Cache::decoding(Resource::CRDS, |json| Ok(CrdFacts::of(&serde_json::from_str(json)?))),
            transport: Arc::new(HttpsTransport::new(hub)),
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
        let builder = self.webhooks.values().iter().fold(builder, |all, it| all.webhooks(it, self.transport.clone()));
        let interpreter = self.crds.values().iter().fold(builder, |all, it| all.crd(it)).build();
        let changes = interpreter.changes_since(&previous);
        *self.current.write() = Arc::new(interpreter);
        changes
    }
}
