//! The hub objects that may be propagated, in one shared watch for each kind that something selects.

pub mod kinds;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use navarch_api::binding::ObjectReference;
use navarch_api::{Digest, Gvk};
use navarch_planner::Template;
use navarch_runtime::{Cache, Discovery, Key, Resource, Subject};
use parking_lot::{Mutex, RwLock};
use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::packed::{Packed, Packer};

static PACKER: Packer = Packer::new();

/// A kind, whatever its version.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

impl GroupKind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        let Gvk { group, kind, .. } = Gvk::new(api_version, kind);
        Self { group, kind }
    }

    pub fn namespace() -> Self {
        Self::new("v1", "Namespace")
    }

    pub fn at(&self, version: &str) -> Gvk {
        Gvk { group: self.group.clone(), version: version.to_owned(), kind: self.kind.clone() }
    }

    pub fn object(&self, key: Key) -> TemplateKey {
        TemplateKey { kind: self.clone(), key }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TemplateKey {
    pub kind: GroupKind,
    pub key: Key,
}

impl TemplateKey {
    pub fn referenced(reference: &ObjectReference) -> Self {
        GroupKind::new(&reference.api_version, &reference.kind).object(Key::new(&reference.namespace, &reference.name))
    }

    pub fn of(object: &Value) -> Self {
        let Gvk { group, kind, .. } = Gvk::of(object);
        GroupKind { group, kind }.object(Key::of(object))
    }
}

impl fmt::Display for TemplateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind, self.key)
    }
}

/// A template as its JSON text, beside the facts that matching needs.
pub struct StoredTemplate {
    pub facts: Template,
    pub terminating: bool,
    /// Whether it retains its replicas only because an autoscaler targets it.
    pub is_marked: bool,
    /// Of all its annotations, some of which the facts leave out.
    annotations: Digest,
    json: Packed,
}

impl StoredTemplate {
    pub fn decode(resource: &Resource, json: &str) -> Result<Self, serde_json::Error> {
        let mut object: Map<String, Value> = serde_json::from_str(json)?;
        resource.set_type(&mut object);
        let mut object = Value::Object(object);
        navarch_interpreter::forget_hub_choices(&mut object);
        let is_marked = crate::autoscalers::has_our_mark(&object);
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        let terminating = !object["metadata"]["deletionTimestamp"].is_null();
        let annotations = Digest::of(&object["metadata"]["annotations"]);
        let json = PACKER.pack(&resource.kind, &serde_json::to_vec(&object)?);
        Ok(Self { facts: Template::of(&object), terminating, is_marked, annotations, json })
    }

    /// Whether the two versions would be delivered alike, because only their status differs.
    pub fn delivers_like(&self, other: &Self) -> bool {
        let versionless =
            |it: &Self| (Template { resource_version: 0, ..it.facts.clone() }, it.annotations, it.terminating);
        versionless(self) == versionless(other)
    }

    pub fn value(&self) -> Value {
        self.json.parse().unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        Key::new(self.facts.namespace.clone().unwrap_or_default(), &self.facts.name)
    }

    pub fn template_key(&self) -> TemplateKey {
        let Gvk { group, kind, .. } = self.facts.gvk.clone();
        TemplateKey { kind: GroupKind { group, kind }, key: self.key() }
    }

    pub fn subject(&self) -> Subject {
        let Template { gvk, uid, .. } = &self.facts;
        let Key { namespace, name } = self.key();
        Subject { api_version: gvk.api_version(), kind: gvk.kind.clone(), namespace, name, uid: uid.clone() }
    }
}

/// The templates of one kind, in the version that the hub prefers.
pub struct Watched {
    pub cache: Cache<StoredTemplate>,
    pub has_status: bool,
}

#[derive(Default)]
pub struct Templates {
    watched: RwLock<HashMap<GroupKind, Arc<Watched>>>,
    discovery: RwLock<Arc<Discovery>>,
    apis_changed: Mutex<Option<Instant>>,
}

impl Templates {
    /// The kind's templates, unless they are not watched or not all known yet.
    pub fn of_kind(&self, kind: &GroupKind) -> Option<Arc<Watched>> {
        self.watched.read().get(kind).filter(|watched| watched.cache.is_synced()).cloned()
    }

    pub fn get(&self, template: &TemplateKey) -> Option<Arc<StoredTemplate>> {
        self.of_kind(&template.kind)?.cache.get(&template.key)
    }

    /// Whether the kind is watched, or at least on its way to be.
    pub fn is_watched(&self, kind: &GroupKind) -> bool {
        self.watched.read().contains_key(kind)
    }

    pub fn kinds(&self) -> Vec<Arc<Watched>> {
        self.watched.read().values().cloned().collect()
    }

    /// The templates that a selector or a reference can match. An empty namespace or name stands for any.
    pub fn select(&self, kind: &GroupKind, namespace: &str, name: &str) -> Vec<Arc<StoredTemplate>> {
        let Some(watched) = self.of_kind(kind) else { return Vec::new() };
        let mut found = match (namespace, name, watched.cache.resource().namespaced) {
            (_, "", false) | ("", _, true) => watched.cache.values(),
            (_, "", true) => watched.cache.in_namespace(namespace),
            (_, _, false) => watched.cache.get(&Key::cluster(name)).into_iter().collect(),
            (_, _, true) => watched.cache.get(&Key::new(namespace, name)).into_iter().collect(),
        };
        found.retain(|template| name.is_empty() || template.facts.name == name);
        found
    }

    /// What the hub served when it was last asked.
    pub fn discovery(&self) -> Arc<Discovery> {
        self.discovery.read().clone()
    }
}
