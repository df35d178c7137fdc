//! The interpreter's current rules, rebuilt whenever an object that defines one changes.

mod transport;
mod trust;

use std::convert::Infallible;
use std::sync::Arc;

use navarch_api::config::{ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration};
use navarch_api::kinds;
use navarch_interpreter::{Changes, CrdFacts, Interpreter};
use navarch_runtime::{Cache, Client, Resource};
use tokio::sync::{Notify, watch};

pub use self::transport::HttpsTransport;
use crate::feed::Feed;
use crate::resources;

pub struct Rules {
    customizations: Cache<ResourceInterpreterCustomization>,
    webhooks: Cache<ResourceInterpreterWebhookConfiguration>,
    pub crds: Cache<CrdFacts>,
    transport: Arc<HttpsTransport>,
    current: watch::Sender<Arc<Interpreter>>,
    outdated: Arc<Notify>,
}

impl Rules {
    /// Webhooks' Services are looked up in `hub`, or else in DNS.
    pub fn new(hub: Option<Client>) -> Self {
        let rules = Self {
            customizations: Cache::new(resources::of(&kinds::INTERPRETER_CUSTOMIZATION)),
            webhooks: Cache::new(resources::of(&kinds::INTERPRETER_WEBHOOK_CONFIGURATION)),
            crds: Cache::decoding(Resource::CRDS, |json| Ok(CrdFacts::of(&serde_json::from_str(json)?))),
            transport: Arc::new(HttpsTransport::new(hub)),
            current: watch::Sender::default(),
            outdated: Arc::default(),
        };
        rules.depend_on(&rules.customizations);
        rules.depend_on(&rules.webhooks);
        rules.depend_on(&rules.crds);
        rules
    }

    pub fn feeds(&self) -> [&dyn Feed; 3] {
        [&self.customizations, &self.webhooks, &self.crds]
    }

    pub fn current(&self) -> Arc<Interpreter> {
        self.current.borrow().clone()
    }

    /// It hears only of rules that may answer differently.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Interpreter>> {
        self.current.subscribe()
    }

    /// Rebuilds the rules after each change, and calls `changed` if that concerns any kind.
    pub async fn follow(&self, changed: impl Fn(&Changes)) -> Infallible {
        loop {
            self.outdated.notified().await;
            let changes = self.rebuild();
            if !changes.is_empty() {
                changed(&changes);
            }
        }
    }

    /// Takes up what the caches hold now, and returns which kinds that concerns.
    pub fn rebuild(&self) -> Changes {
        let previous = self.current();
        let builder = self.customizations.values().iter().fold(previous.builder(), |all, it| all.customization(it));
        let builder = self.webhooks.values().iter().fold(builder, |all, it| all.webhooks(it, self.transport.clone()));
        let interpreter = self.crds.values().iter().fold(builder, |all, it| all.crd(it)).build();
        let changes = interpreter.changes_since(&previous);
        self.current.send_if_modified(|current| {
            *current = Arc::new(interpreter);
            !changes.is_empty()
        });
        changes
    }

    fn depend_on<T: Send + Sync + 'static>(&self, cache: &Cache<T>) {
        let outdated = self.outdated.clone();
        cache.subscribe(move |_, _, _| outdated.notify_one());
    }
}
