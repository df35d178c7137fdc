//! Puts one of navarch's objects in the place of Karmada's, and Karmada's back.
//!
//! An object is overwritten where it lies. Deleting a CRD would delete its objects, and while the APIService was gone
//! the garbage collector would take every Cluster for deleted, and remove the Secrets and Works that they own.

use anyhow::Context;
use navarch_membership::objects::Object;
use navarch_runtime::{Client, Error, FIELD_MANAGER, Key, Patch, Precondition, Resource};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hub::items;

/// Controllers write the status of CRDs and APIServices, which a write of the whole object can collide with.
const ATTEMPTS: usize = 8;

/// One object as it was before the takeover.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    group: String,
    version: String,
    pub kind: String,
    plural: String,
    namespace: String,
    pub name: String,
    /// `None` if there was none.
    pub object: Option<Value>,
}

impl Saved {
    pub async fn read(hub: &Client, ours: &Object) -> anyhow::Result<Self> {
        let (resource, key) = (ours.resource(), Key::of(ours.json()));
        let object = hub.get(resource, &key).await.with_context(|| format!("cannot read {} {key}", resource.kind))?;
        let [group, version, kind, plural] =
            [&resource.group, &resource.version, &resource.kind, &resource.plural].map(|it| it.to_string());
        Ok(Self { group, version, kind, plural, namespace: key.namespace, name: key.name, object })
    }

    pub fn is_of(&self, ours: &Object) -> bool {
        self.kind == ours.resource().kind && self.key() == Key::of(ours.json())
    }

    /// Makes the hub hold the object as it was, with its field managers, or not hold it.
    pub async fn restore(&self, hub: &Client) -> anyhow::Result<()> {
        let [group, version, kind, plural] =
            [&self.group, &self.version, &self.kind, &self.plural].map(|it| it.clone().into());
        let (resource, key) =
            (Resource { group, version, kind, plural, namespaced: !self.namespace.is_empty() }, self.key());
        let restored = async {
            match &self.object {
                Some(object) => {
                    overwrite(hub, &resource, object).await?;
                    let managers = items(&object["metadata"]["managedFields"]).cloned().collect();
                    set_managers(hub, &resource, &key, managers).await
                }
                None if resource == Resource::CRDS || self.name == navarch_hub::hub::API_SERVICE => Ok(()),
                None => hub.delete(&resource, &key, Precondition::None).await,
            }
        };
        restored.await.with_context(|| format!("cannot restore {} {key}", self.kind))
    }

    fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

/// Leaves the object as if navarch had installed it, so that an upgrade can remove any of its fields.
pub async fn replace(hub: &Client, ours: &Object) -> anyhow::Result<()> {
    let (resource, key) = (ours.resource(), Key::of(ours.json()));
    let replaced = async {
        overwrite(hub, resource, ours.json()).await?;
        navarch_runtime::ensure(hub, resource, ours.json()).await?;
        let live: Value = hub.read(&resource.path(&key)).await?;
        let stays = |entry: &&Value| {
            !entry["subresource"].is_null() || entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply"
        };
        set_managers(hub, resource, &key, items(&live["metadata"]["managedFields"]).filter(stays).cloned().collect())
            .await
    };
    replaced.await.with_context(|| format!("cannot replace {} {key}", resource.kind))
}

async fn overwrite(hub: &Client, resource: &Resource, object: &Value) -> Result<(), Error> {
    let mut attempt = 1;
    loop {
        match try_overwrite(hub, resource, object).await {
            Err(error) if error.is_conflict() && attempt < ATTEMPTS => attempt += 1,
            written => return written.map(drop),
        }
    }
}

async fn try_overwrite(hub: &Client, resource: &Resource, object: &Value) -> Result<IgnoredAny, Error> {
    let (key, metadata, mut body) = (Key::of(object), &object["metadata"], object.clone());
    body["metadata"] = json!({"name": key.name, "labels": metadata["labels"], "annotations": metadata["annotations"]});
    match hub.get::<Value>(resource, &key).await? {
        // The role that a binding names cannot change.
        Some(live) if live["roleRef"] != object["roleRef"] => hub.delete(resource, &key, Precondition::None).await?,
        Some(live) => {
            for field in ["resourceVersion", "finalizers", "ownerReferences"] {
                body["metadata"][field] = live["metadata"][field].clone();
            }
            return hub.replace(&resource.path(&key), &body).await;
        }
        None => {}
    }
    hub.create(resource, &key.namespace, &body).await
}

async fn set_managers(hub: &Client, resource: &Resource, key: &Key, managers: Vec<Value>) -> Result<(), Error> {
    // An empty list would leave them as they are.
    let managers = if managers.is_empty() { vec![json!({})] } else { managers };
    let patch = json!({"metadata": {"managedFields": managers}});
    hub.patch::<IgnoredAny>(&resource.path(key), Patch::Merge, &patch).await.map(drop)
}
