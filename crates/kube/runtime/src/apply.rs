//! Server-side apply that compares before it writes.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Client, Comparison, Error, Key, Patch, Resource};

/// Records what was last applied, so that a field dropped from the desired object counts as a change too.
const DIGEST_ANNOTATION: &str = "navarch.io/applied-digest";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ensured {
    Created,
    Updated,
    Unchanged,
}

/// Makes the server hold `desired`, and sends no write if it already does. Fields that others added stay.
pub async fn ensure(client: &Client, resource: &Resource, desired: &Value) -> Result<Ensured, Error> {
    let applier = Applier {
        comparison: Comparison::APPLY,
        digest: |desired| format!("{:016x}", xxh3_64(desired.to_string().as_bytes())),
    };
    let live = client.get::<Value>(resource, &Key::of(desired)).await?;
    let written = applier.apply::<IgnoredAny>(client, resource, live.as_ref(), desired.clone()).await?;
    Ok(match (written, live) {
        (None, _) => Ensured::Unchanged,
        (Some(_), Some(_)) => Ensured::Updated,
        (Some(_), None) => Ensured::Created,
    })
}

/// What [`ensure`] does, for a caller that has the live object in a cache.
pub struct Applier {
    pub comparison: Comparison,
    /// Its result is stored on each object, so changing it rewrites them all.
    pub digest: fn(&Value) -> String,
}

impl Applier {
    /// Applies `desired` and returns the server's answer, or `None` if `live` already matches.
    pub async fn apply<T: DeserializeOwned>(
        &self,
        client: &Client,
        resource: &Resource,
        live: Option<&Value>,
        mut desired: Value,
    ) -> Result<Option<T>, Error> {
        let digest = (self.digest)(&desired);
        annotate(&mut desired, digest);
        if live.is_some_and(|live| self.comparison.matches(live, &desired)) {
            return Ok(None);
        }
        // The type is set only after the comparison, because the items of a list lack it.
        if let Some(object) = desired.as_object_mut() {
            resource.set_type(object);
        }
        client.patch(&resource.path(&Key::of(&desired)), Patch::Apply, &desired).await.map(Some)
    }
}

/// An object whose metadata is malformed is left for the server to refuse.
fn annotate(object: &mut Value, digest: String) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    match metadata.entry("annotations").or_insert(Value::Null) {
        Value::Object(annotations) => drop(annotations.insert(DIGEST_ANNOTATION.to_owned(), digest.into())),
        absent @ Value::Null => *absent = json!({DIGEST_ANNOTATION: digest}),
        _ => {}
    }
}
