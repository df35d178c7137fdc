//! Finds what would be deleted along with an object: all that is in a Namespace, all of a CRD's kind, and the volume
//! claims that a custom resource owns.

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use navarch_api::{Gvk, ObjectMeta, ObjectRef};
use navarch_runtime::{Client, Discovery, Error, Resource, Scope};
use serde_json::Value;

use crate::adopt::MEMBER_MANAGERS;

const CONCURRENCY: usize = 4;
pub(crate) const CLAIMS: Resource = Resource::namespaced("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");

/// An object of a member, without its content.
pub struct Listed {
    pub resource: Resource,
    pub object: ObjectRef,
    pub metadata: ObjectMeta,
}

impl Listed {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn is_owned_by(&self, uids: &[&str]) -> bool {
        self.metadata.owner_references.iter().flatten().any(|owner| uids.contains(&owner.uid.as_str()))
    }

    /// Whether the member's own controllers made it. One that has an owner is judged by that owner.
    fn is_generated(&self) -> bool {
        let (metadata, object) = (&self.metadata, &self.object);
        let managers = metadata.managed_fields.as_deref().unwrap_or_default();
        let is_members = |name: Option<&str>| name.is_some_and(|name| MEMBER_MANAGERS.contains(&name));
        metadata.owner_references.as_ref().is_some_and(|owners| !owners.is_empty())
            || (!managers.is_empty() && managers.iter().all(|entry| is_members(entry.manager.as_deref())))
            || (object.is("", "ServiceAccount") && object.name == "default")
            || (object.is("", "ConfigMap") && object.name == "kube-root-ca.crt")
    }
}

/// What is in a Namespace, or is of a CRD's kind, but for what the member made itself or is deleting already.
pub async fn occupants(client: &Client, discovery: &Discovery, holder: &Value) -> anyhow::Result<Vec<Listed>> {
    let object = ObjectRef::of(holder);
    let mut listed = if object.is_namespace() {
        let silent = discovery.unavailable.join(", ");
        ensure!(silent.is_empty(), "cannot tell what it holds, since the cluster's API {silent} does not answer");
        list_everything(client, discovery, &Scope::namespace(&object.name), |resource| resource.namespaced).await?
    } else if object.is_crd() {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (group, kind) = (text(&holder["spec"]["group"]), text(&holder["spec"]["names"]["kind"]));
        let is_stored = holder["status"]["conditions"].as_array().into_iter().flatten().any(is_established);
        match discovery.preferred(&group, &kind) {
            Some(served) => list(client, &served.resource, &Scope::all()).await?,
            None if is_stored => anyhow::bail!("cannot tell what it holds, since none of its versions is served"),
            None => Vec::new(),
        }
    } else {
        Vec::new()
    };
    listed.retain(|it| it.metadata.deletion_timestamp.is_none() && !it.is_generated());
    Ok(listed)
}

fn is_established(condition: &Value) -> bool {
    condition["type"] == "Established" && condition["status"] == "True"
}

/// Whether the garbage collector would delete a volume claim after the object, directly or through a StatefulSet.
pub async fn owns_claims(client: &Client, namespace: &str, uid: &str) -> Result<bool, Error> {
    let scope = Scope::namespace(namespace);
    let claims = list(client, &CLAIMS, &scope).await?;
    if claims.is_empty() {
        return Ok(false);
    }
    let sets = list(client, &Resource::STATEFUL_SETS, &scope).await?;
    let owned = sets.iter().filter(|set| set.is_owned_by(&[uid])).filter_map(|set| set.metadata.uid.as_deref());
    let owners = Vec::from_iter(owned.chain([uid]));
    Ok(claims.iter().any(|claim| claim.is_owned_by(&owners)))
}

/// The objects in `scope` of every kind that `is_wanted` accepts. Events and Leases say nothing that must be kept.
pub async fn list_everything(
    client: &Client,
    discovery: &Discovery,
    scope: &Scope,
    is_wanted: impl Fn(&Resource) -> bool,
) -> anyhow::Result<Vec<Listed>> {
    let mut resources = Vec::new();
    for served in discovery.served.iter().filter(|served| served.watchable) {
        let Resource { group, kind, .. } = &served.resource;
        let is_transient = matches!((&**group, &**kind), ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", _));
        if !is_transient && discovery.preferred(group, kind) == Some(served) && is_wanted(&served.resource) {
            resources.push(served.resource.clone());
        }
    }
    let list_one = |resource: Resource| async move {
        list(client, &resource, scope).await.with_context(|| format!("cannot list {}", resource.plural))
    };
    stream::iter(resources).map(list_one).buffered(CONCURRENCY).try_concat().await
}

pub(crate) async fn list(client: &Client, resource: &Resource, scope: &Scope) -> Result<Vec<Listed>, Error> {
    let describe = |metadata: ObjectMeta| {
        let (namespace, name) = (metadata.namespace.as_deref(), metadata.name.as_deref());
        let gvk = Gvk::new(&resource.api_version(), &resource.kind);
        let object = ObjectRef::new(gvk, namespace.unwrap_or_default(), name.unwrap_or_default());
        Listed { resource: resource.clone(), object, metadata }
    };
    Ok(client.list_metadata(resource, scope).await?.into_iter().map(describe).collect())
}
