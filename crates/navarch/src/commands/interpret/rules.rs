//! The rules in the files that `-f` names. Objects of other kinds are passed over, so a whole folder can be given.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use navarch_api::config::{ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration};
use navarch_controller::HttpsTransport;
use navarch_interpreter::{CrdFacts, Error, Interpreter, Operation};
use navarch_manifests::{Document, Folders, Problem};

use super::objects::warn;

#[derive(Default)]
pub struct RuleFiles {
    pub customizations: Vec<(ResourceInterpreterCustomization, Document)>,
    webhooks: Vec<ResourceInterpreterWebhookConfiguration>,
    crds: Vec<CrdFacts>,
}

impl RuleFiles {
    pub fn read(paths: &[PathBuf], folders: Folders) -> anyhow::Result<Self> {
        let mut rules = Self::default();
        for document in warn(navarch_manifests::read_objects(paths, folders)?) {
            rules.add(document)?;
        }
        let is_empty = rules.customizations.is_empty() && rules.webhooks.is_empty() && rules.crds.is_empty();
        anyhow::ensure!(paths.is_empty() || !is_empty, "-f names no customization, webhook configuration or CRD");
        Ok(rules)
    }

    fn add(&mut self, document: Document) -> Result<(), Problem> {
        match (document.api_version(), document.kind()) {
            (CONFIG, "ResourceInterpreterCustomization") => self.customizations.push((document.decode()?, document)),
            (CONFIG, "ResourceInterpreterWebhookConfiguration") => self.webhooks.push(document.decode()?),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition") => self.crds.push(CrdFacts::of(&document.value)),
            (CONFIG, _) => return Err(document.problem("kind", format!("{CONFIG} has no such kind"))),
            (_, kind) if kind.starts_with("ResourceInterpreter") => {
                return Err(document.problem("apiVersion", format!("must be {CONFIG}")));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn interpreter(&self) -> Interpreter {
        let (built_in, transport) = (Interpreter::default(), Arc::new(HttpsTransport::new(None)));
        let builder = self.customizations.iter().fold(built_in.builder(), |all, (it, _)| all.customization(it));
        let builder = self.webhooks.iter().fold(builder, |all, it| all.webhooks(it, transport.clone()));
        self.crds.iter().fold(builder, |all, it| all.crd(it)).build()
    }

    /// Adds where the failed script was written.
    pub fn locate(&self, error: Error) -> anyhow::Error {
        match self.customizations.iter().find(|(it, _)| Some(it.name()) == error.rule.as_deref()) {
            Some((_, document)) => anyhow!("{error} ({})", place(document, error.operation)),
            None => error.into(),
        }
    }
}

const CONFIG: &str = "config.karmada.io/v1alpha1";

/// Line numbers in a script's errors count from here.
pub fn place(document: &Document, operation: Operation) -> String {
    format!("the script is at {}", document.locate(&format!("spec.customizations.{}.luaScript", operation.field())))
}
