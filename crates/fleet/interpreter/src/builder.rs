//! Makes the next snapshot. The order in which things are added does not matter.

use std::sync::Arc;

use navarch_api::config::{ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration};

use crate::lua::Script;
use crate::webhook::Hook;
use crate::{CrdFacts, Interpreter, Operation, Transport};

#[must_use]
pub struct Builder<'a> {
    previous: &'a Interpreter,
    next: Interpreter,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(previous: &'a Interpreter) -> Self {
        Builder { previous, next: Interpreter::default() }
    }

    /// A script that does not compile is still the rule, and fails each call: no weaker layer stands in for it.
    pub fn customization(mut self, customization: &ResourceInterpreterCustomization) -> Self {
        let gvk = customization.spec.target.gvk();
        let previous = self.previous.scripts.get(&gvk).map_or(&[][..], Vec::as_slice);
        let scripts = self.next.scripts.entry(gvk).or_default();
        for operation in Operation::ALL {
            if let Some(source) = customization.spec.customizations.script(operation) {
                scripts.push(reuse(previous, Script::new(customization.name(), operation, source)));
            }
        }
        scripts.sort_by(|a, b| a.customization.cmp(&b.customization));
        self
    }

    pub fn webhooks(
        mut self,
        configuration: &ResourceInterpreterWebhookConfiguration,
        transport: Arc<dyn Transport>,
    ) -> Self {
        for webhook in &configuration.webhooks {
            let hook = Hook::new(configuration.name(), webhook, transport.clone());
            self.next.hooks.push(reuse(&self.previous.hooks, hook));
        }
        self.next.hooks.sort_by(|a, b| a.name.cmp(&b.name));
        self
    }

    pub fn crd(mut self, facts: &CrdFacts) -> Self {
        self.next.crds.extend(facts.versions.iter().cloned());
        self.next.alike.extend(facts.alike.iter().cloned());
        self
    }

    pub fn build(self) -> Interpreter {
        self.next
    }
}

/// An unchanged rule keeps its bytecode and its record of failures.
fn reuse<T: PartialEq>(previous: &[Arc<T>], new: T) -> Arc<T> {
    previous.iter().find(|old| ***old == new).cloned().unwrap_or_else(|| Arc::new(new))
}
