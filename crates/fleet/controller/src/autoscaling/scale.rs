//! An object's `scale` subresource.

use navarch_api::ObjectRef;
use navarch_runtime::{Client, Discovery, Error, Key, Patch, Resource};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

const ATTEMPTS: usize = 5;

/// A count of zero is left out of it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scale {
    metadata: Metadata,
    pub spec: Count,
    pub status: Count,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Count {
    pub replicas: i32,
    pub selector: String,
}

pub async fn read(client: &Client, resource: &Resource, key: &Key) -> Result<Scale, Error> {
    client.read(&path(resource, key)).await
}

/// Sets the count, unless it is that already. With `expected`, a count that someone has changed meanwhile stays, and
/// the result is false.
pub async fn write(
    hub: &Client,
    resource: &Resource,
    key: &Key,
    expected: Option<i32>,
    to: i32,
) -> Result<bool, Error> {
    let mut attempt = 1;
    loop {
        let Scale { metadata, spec, .. } = read(hub, resource, key).await?;
        if spec.replicas == to || expected.is_some_and(|expected| expected != spec.replicas) {
            return Ok(spec.replicas == to);
        }
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"replicas": to}});
        match hub.patch::<IgnoredAny>(&path(resource, key), Patch::Merge, &patch).await {
            // A write of its status is enough for that.
            Err(error) if error.is_conflict() && attempt < ATTEMPTS => attempt += 1,
            written => return written.map(|_| true),
        }
    }
}

/// Where a server has an object of this kind. One without a namespace is out of any autoscaler's reach.
pub fn locate(discovery: &Discovery, object: &ObjectRef) -> Result<Resource, String> {
    let ObjectRef { group, kind, .. } = object;
    match discovery.preferred(group, kind) {
        Some(served) if served.resource.namespaced => Ok(served.resource.clone()),
        Some(_) => Err(format!("a {kind} has no namespace; name an object in this one")),
        None => Err(format!("no kind {kind} is served in the API group {group:?}; check the apiVersion and the kind")),
    }
}

/// Why an object cannot be scaled.
pub fn problem(object: &ObjectRef, error: &Error) -> String {
    match error.is_not_found() {
        true => format!("{object} does not exist, or its kind has no scale subresource"),
        false => format!("cannot scale {object}: {error}"),
    }
}

fn path(resource: &Resource, key: &Key) -> String {
    format!("{}/scale", resource.path(key))
}
