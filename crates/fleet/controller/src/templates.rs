//! The watches of templates, one for each kind that something selects, and what the hub serves.

use std::collections::HashMap;
use std::sync::Arc;

use navarch_api::{GroupKind, ObjectRef};
use navarch_planner::StoredTemplate;
use navarch_runtime::{Cache, Client, Discovery, Error, Patch, Resource};
use parking_lot::RwLock;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// The templates of one kind, in the version that the hub prefers.
pub struct Watched {
    pub cache: Cache<StoredTemplate>,
    pub has_status: bool,
}

#[derive(Default)]
pub struct Templates {
    pub watched: RwLock<HashMap<GroupKind, Arc<Watched>>>,
    pub discovery: RwLock<Arc<Discovery>>,
}

impl Templates {
    pub fn of_kind(&self, kind: &GroupKind) -> Option<Arc<Watched>> {
        self.watched.read().get(kind).cloned()
    }

    /// What the hub served when it was last asked.
    pub fn discovery(&self) -> Arc<Discovery> {
        self.discovery.read().clone()
    }

    /// Sends a merge patch, which fails if the template is no longer this version.
    pub async fn patch(&self, client: &Client, template: &StoredTemplate, mut patch: Value) -> Result<(), Error> {
        let reference: ObjectRef = template.reference();
        let Some(watched) = self.of_kind(&reference.group_kind()) else { return Ok(()) };
        if template.facts.resource_version != 0 {
            patch["metadata"]["resourceVersion"] = template.facts.resource_version.to_string().into();
        }
        let path = watched.cache.resource().path(&reference.key());
        watched.cache.put(&client.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await?).map(drop)
    }
}

/// An object with its type, which the items of a list lack.
pub fn typed_value(resource: &Resource, json: &str) -> Result<Value, serde_json::Error> {
    let mut object: Map<String, Value> = serde_json::from_str(json)?;
    resource.set_type(&mut object);
    Ok(object.into())
}
