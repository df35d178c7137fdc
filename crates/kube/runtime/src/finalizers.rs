//! Adding and removing finalizers without disturbing anyone else's.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Cache, Client, Error, Key, Patch};

pub fn has(metadata: &ObjectMeta, finalizer: &str) -> bool {
    metadata.finalizers.iter().flatten().any(|held| held == finalizer)
}

pub fn insert(metadata: &mut ObjectMeta, finalizer: &str) {
    if !has(metadata, finalizer) {
        metadata.finalizers.get_or_insert_default().push(finalizer.to_owned());
    }
}

/// Gives a stored object `finalizer`, and a permanent id under `id_label` if it has none.
pub async fn hold<T: Send + Sync + 'static>(
    client: &Client,
    cache: &Cache<T>,
    metadata: &ObjectMeta,
    finalizer: &str,
    id_label: Option<&str>,
) -> Result<(), Error> {
    let mut wanted = metadata.clone();
    insert(&mut wanted, finalizer);
    if let Some(label) = id_label {
        wanted.labels.get_or_insert_default().entry(label.to_owned()).or_insert_with(new_id);
    }
    if wanted == *metadata {
        return Ok(());
    }
    patch(client, cache, metadata, json!({"finalizers": wanted.finalizers, "labels": wanted.labels})).await
}

/// Removes `ours` from a stored object. One that is already gone is no error.
pub async fn release<T: Send + Sync + 'static>(
    client: &Client,
    cache: &Cache<T>,
    metadata: &ObjectMeta,
    ours: &[&str],
) -> Result<(), Error> {
    if !ours.iter().any(|finalizer| has(metadata, finalizer)) {
        return Ok(());
    }
    let others: Vec<_> = metadata.finalizers.iter().flatten().filter(|held| !ours.contains(&held.as_str())).collect();
    match patch(client, cache, metadata, json!({"finalizers": others})).await {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    }
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

async fn patch<T: Send + Sync + 'static>(
    client: &Client,
    cache: &Cache<T>,
    metadata: &ObjectMeta,
    mut change: Value,
) -> Result<(), Error> {
    change["resourceVersion"] = json!(metadata.resource_version);
    let path = cache.resource().path(&Key::from(metadata));
    let stored: Box<RawValue> = client.patch(&path, Patch::Merge, &json!({"metadata": change})).await?;
    cache.put(&stored).map(drop)
}
