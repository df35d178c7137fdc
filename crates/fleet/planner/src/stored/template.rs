//! A template as its JSON text, beside the facts that matching needs.

use navarch_api::removal::holds_data;
use navarch_api::{Digest, Key, ObjectRef, Subject};
use navarch_object::{Packed, Packer};
use serde_json::Value;

use crate::autoscaled::has_our_mark;
use crate::hub_choices::forget_hub_choices;
use crate::json::{group_kind, remove};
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
    /// Whether it is a Job that has ended, and so runs no pods any more.
    pub has_finished: bool,
    /// Of all its annotations, some of which the facts leave out.
    annotations: Digest,
    json: Packed,
}

impl StoredTemplate {
    /// `object` is as the hub serves it, with its type and its `managedFields`.
    pub fn new(mut object: Value) -> Self {
        forget_hub_choices(&mut object);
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
            has_finished: has_finished(&object),
            annotations: Digest::of(&object["metadata"]["annotations"]),
            json: PACKER.pack(&facts.gvk.kind, &json),
            facts,
        }
    }

    /// Whether the two versions would be delivered alike, because only their status differs.
    pub fn delivers_like(&self, other: &Self) -> bool {
        let versionless =
            |it: &Self| (Template { resource_version: 0, ..it.facts.clone() }, it.annotations, it.terminating);
        versionless(self) == versionless(other) && self.has_finished == other.has_finished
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

fn has_finished(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let is_final = |it: &Value| (it["type"] == "Complete" || it["type"] == "Failed") && it["status"] == "True";
    group_kind(object) == ("batch", "Job") && conditions.any(is_final)
}
