//! A template as its JSON text, beside the facts that matching needs.

use navarch_api::ending::{Ending, Sign};
use navarch_api::removal::holds_data;
use navarch_api::service::clusterset::import_of;
use navarch_api::{Digest, Key, ObjectRef, Subject, kinds};
use navarch_object::{Packed, Packer};
use serde_json::Value;

use crate::autoscaled::has_our_mark;
use crate::hub_choices::forget_hub_choices;
use crate::hub_values::HubValues;
use crate::json::remove;
use crate::template::Template;

static PACKER: Packer = Packer::new();

pub struct StoredTemplate {
    pub facts: Template,
    pub terminating: bool,
    /// Whether it is being deleted in the foreground.
    pub awaits_dependents: bool,
    /// Whether it retains its replicas only because an autoscaler targets it.
    pub is_marked: bool,
    pub holds_data: bool,
    /// How it has ended, if it is a Job or a Pod. Other kinds' status on the hub need not speak for every cluster.
    pub ending: Option<Ending>,
    pub hub_values: HubValues,
    pub(crate) derivation: Derivation,
    /// Of all its annotations, some of which the facts leave out.
    annotations: Digest,
    json: Packed,
}

/// Whether a template is the Service `derived-NAME` of the ServiceImport NAME.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Derivation {
    /// The import owns it.
    Owned,
    /// It has the name, and neither an owner nor a selector. So do Karmada's, and so may a user's own.
    Possible,
    Unrelated,
}

impl StoredTemplate {
    /// `object` is as the hub serves it, with its type and its `managedFields`.
    pub fn new(mut object: Value) -> Self {
        forget_hub_choices(&mut object);
        let hub_values = HubValues::of(&object);
        let is_marked = has_our_mark(&object);
        remove(&mut object, &["metadata"], &["managedFields"]);
        let facts = Template::of(&object);
        let json = serde_json::to_vec(&object).expect("a JSON value has only string keys");
        let finalizers = object["metadata"]["finalizers"].as_array().map_or(&[][..], Vec::as_slice);
        Self {
            terminating: !object["metadata"]["deletionTimestamp"].is_null(),
            awaits_dependents: finalizers.iter().any(|it| it == "foregroundDeletion"),
            is_marked,
            holds_data: holds_data(&object),
            ending: ending(&facts, &object),
            hub_values,
            derivation: derivation(&facts, &object),
            annotations: Digest::of(&object["metadata"]["annotations"]),
            json: PACKER.pack(&facts.gvk.kind, &json),
            facts,
        }
    }

    /// Whether the two versions would be delivered alike, because only their status differs.
    pub fn delivers_like(&self, other: &Self) -> bool {
        let versionless = |it: &Self| {
            (Template { resource_version: 0, ..it.facts.clone() }, it.annotations, it.terminating, it.derivation)
        };
        versionless(self) == versionless(other) && self.ending == other.ending && self.hub_values == other.hub_values
    }

    pub fn value(&self) -> Value {
        self.json.parse().unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        Key::new(self.facts.namespace.clone().unwrap_or_default(), &self.facts.name)
    }

    pub fn reference(&self) -> ObjectRef {
        ObjectRef::new(self.facts.gvk.clone(), self.facts.namespace.as_deref().unwrap_or_default(), &self.facts.name)
    }

    pub fn subject(&self) -> Subject {
        Subject::new(self.facts.gvk.clone(), self.key(), &self.facts.uid)
    }
}

fn derivation(facts: &Template, object: &Value) -> Derivation {
    let Some(import) = facts.is_service().then(|| import_of(&Key::of(object))).flatten() else {
        return Derivation::Unrelated;
    };
    let owners = object["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
    if owners.iter().any(|owner| owner["kind"] == kinds::SERVICE_IMPORT.kind && owner["name"] == import.name) {
        Derivation::Owned
    } else if owners.is_empty() && object["spec"]["selector"].is_null() {
        Derivation::Possible
    } else {
        Derivation::Unrelated
    }
}

fn ending(Template { gvk, .. }: &Template, object: &Value) -> Option<Ending> {
    Sign::of(&gvk.group, &gvk.kind).filter(|_| !gvk.group.contains('.'))?.read(&object["status"])
}
