//! What every step of one template's plan reads.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_api::binding::Binding;

use crate::allowed::AllowedClusters;
use crate::index::Index;
use crate::pass::{Document, Loaded, Pass};
use crate::stored::StoredTemplate;
use crate::template::Template;

static ALL_CLUSTERS: LazyLock<AllowedClusters> = LazyLock::new(AllowedClusters::default);

pub struct Snapshot<'a> {
    pub index: &'a Index,
    pub pass: &'a Pass,
    pub reference: &'a ObjectRef,
    pub loaded: &'a Loaded,
    /// The clusters that the template's namespace is confined to.
    pub allowed: &'a AllowedClusters,
    pub now: Timestamp,
}

impl<'a> Snapshot<'a> {
    /// `None` if the template or its namespace is not there, or is being deleted. That ends with the template's
    /// deletion, or with a change that makes it dirty again.
    pub fn of(index: &'a Index, reference: &'a ObjectRef, pass: &'a Pass, now: Timestamp) -> Option<Self> {
        let loaded = pass.template.as_ref().filter(|loaded| !loaded.stored.terminating)?;
        Self::with(index, reference, pass, loaded, now)
    }

    /// The same for another version than the pass's own.
    pub fn with(
        index: &'a Index,
        reference: &'a ObjectRef,
        pass: &'a Pass,
        loaded: &'a Loaded,
        now: Timestamp,
    ) -> Option<Self> {
        let allowed = match reference.namespace.as_str() {
            "" => &ALL_CLUSTERS,
            name => &index.namespace(name).filter(|namespace| !namespace.template.terminating)?.allowed,
        };
        Some(Self { index, pass, reference, loaded, allowed, now })
    }

    pub fn template(&self) -> &'a Arc<StoredTemplate> {
        &self.loaded.stored
    }

    pub fn facts(&self) -> &'a Template {
        &self.loaded.stored.facts
    }

    pub fn document(&self) -> &'a Document {
        self.loaded.document()
    }

    pub fn bindings(&self) -> impl Iterator<Item = &'a Arc<Binding>> {
        local_bindings(self.index, self.reference)
    }
}

/// Admission refuses a binding that reaches out of its namespace. One that was stored anyway delivers nothing.
pub fn local_bindings<'a>(index: &'a Index, template: &'a ObjectRef) -> impl Iterator<Item = &'a Arc<Binding>> {
    index.bindings_of(template).filter(|binding| binding.namespace().is_none_or(|it| it == template.namespace))
}
