//! The objects that belong to tenants, in the hosting cluster.
//!
//! Only labelled ones are watched. One that is not in a cache is looked up before it is written, which is how a user's
//! own Secret is adopted, and how somebody else's object is never overwritten.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::FutureExt;
use navarch_api::{Labels, ObjectMeta, OwnerReference, Time};
use navarch_runtime::{Cache, Client, Error, Key, Patch, Precondition, Resource, Scope, Subject, finalizers};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::api::{Metadata, TENANT, TenantControlPlane};
use crate::names::{annotation, label};
use crate::object::{self, Object};
use crate::stored::{Content, Stored, checksum};
use crate::wait::Wait;

pub const INGRESSES: Resource = Resource::namespaced("networking.k8s.io", "v1", "Ingress", "ingresses");
pub const TLS_ROUTES: Resource = Resource::namespaced("gateway.networking.k8s.io", "v1", "TLSRoute", "tlsroutes");
const ENDPOINT_SLICES: Resource = Resource::namespaced("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");

/// Nothing watches an object that is in the way.
const OBSTACLE_RECHECK: Duration = Duration::from_secs(10);

pub struct Owned {
    client: Client,
    pub secrets: Cache<Stored>,
    pub config_maps: Cache<Stored>,
    pub services: Cache<Object>,
    pub deployments: Cache<Object>,
    pub ingresses: Cache<Object>,
    /// Never synced in a cluster without the Gateway API.
    pub routes: Cache<Object>,
    /// Empty until [`Self::endpoint_slices`] is first called.
    pub slices: Cache<Object>,
    slices_needed: CancellationToken,
}

impl Owned {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            secrets: Cache::decoding(Resource::SECRETS, Stored::secret),
            config_maps: Cache::decoding(Resource::CONFIG_MAPS, Stored::config_map),
            services: Object::cache(Resource::SERVICES),
            deployments: Object::cache(Resource::DEPLOYMENTS),
            ingresses: Object::cache(INGRESSES),
            routes: Object::cache(TLS_ROUTES),
            slices: Object::cache(ENDPOINT_SLICES),
            slices_needed: CancellationToken::new(),
        }
    }

    pub fn objects(&self) -> [&Cache<Object>; 4] {
        [&self.services, &self.deployments, &self.ingresses, &self.routes]
    }

    pub async fn watch(&self) -> Infallible {
        let scope = Scope::all().labels(format!("{}={}", label::PROJECT, label::PROJECT_NAME));
        let stored = [&self.secrets, &self.config_maps].map(|cache| cache.run(&self.client, &scope).boxed());
        let objects = self.objects().map(|cache| cache.run(&self.client, &scope).boxed());
        let slices = async {
            self.slices_needed.cancelled().await;
            self.slices.run(&self.client, &scope).await
        };
        navarch_runtime::together(stored.into_iter().chain(objects).chain([slices.boxed()]).collect()).await
    }

    /// They are watched only once some tenant may sleep.
    pub async fn endpoint_slices(&self) -> Result<&Cache<Object>, Error> {
        self.slices_needed.cancel();
        self.slices.try_synced().await.map(|()| &self.slices)
    }

    pub async fn synced(&self) {
        self.secrets.synced().await;
        self.config_maps.synced().await;
        for cache in self.objects() {
            if *cache.resource() == TLS_ROUTES { drop(cache.try_synced().await) } else { cache.synced().await }
        }
    }

    pub async fn secret(&self, tenant: &TenantControlPlane, component: &str) -> anyhow::Result<Option<Stored>> {
        Box::pin(self.read(&self.secrets, Stored::secret, tenant, component)).await
    }

    /// Makes the Secret hold `content`, provided that it is still as `live`. A requested rotation is marked as done.
    pub async fn put_secret(
        &self,
        tenant: &TenantControlPlane,
        component: &str,
        live: Option<&Stored>,
        content: Content,
    ) -> anyhow::Result<Stored> {
        let written = Box::pin(self.write(&self.secrets, tenant, component, live, content)).await;
        written.with_context(|| format!("cannot write Secret {}", tenant.key_of(component)))
    }

    pub async fn put_config_map(
        &self,
        tenant: &TenantControlPlane,
        component: &str,
        content: Content,
    ) -> anyhow::Result<Stored> {
        let live = Box::pin(self.read(&self.config_maps, Stored::config_map, tenant, component)).await?;
        let written = self.write(&self.config_maps, tenant, component, live.as_ref(), content).await;
        written.with_context(|| format!("cannot write ConfigMap {}", tenant.key_of(component)))
    }

    /// Deletes a Secret or ConfigMap, if the tenant owns one of that name.
    pub async fn discard(
        &self,
        cache: &Cache<Stored>,
        tenant: &TenantControlPlane,
        component: &str,
    ) -> anyhow::Result<()> {
        let key = tenant.key_of(component);
        let Some(live) = cache.get(&key).filter(|live| is_owned_by(&live.metadata, tenant)) else { return Ok(()) };
        let only_if = Precondition::Uid(live.metadata.uid.as_deref().unwrap_or_default());
        Ok(self.client.delete(cache.resource(), &key, only_if).await?)
    }

    /// Applies an object with `spec`, and returns it as stored.
    pub async fn apply(
        &self,
        cache: &Cache<Object>,
        tenant: &TenantControlPlane,
        place: Place<'_>,
        extra: &Metadata,
        spec: Value,
    ) -> anyhow::Result<Value> {
        self.apply_fields(cache, tenant, place, extra, json!({"spec": object::without_nulls(spec)})).await
    }

    /// The same for a kind without a spec. `fields` is the object without its metadata.
    pub async fn apply_fields(
        &self,
        cache: &Cache<Object>,
        tenant: &TenantControlPlane,
        Place { name, component }: Place<'_>,
        extra: &Metadata,
        mut fields: Value,
    ) -> anyhow::Result<Value> {
        let (resource, key) = (cache.resource(), Key::new(tenant.key().namespace, name));
        let live = match cache.get(&key) {
            Some(cached) => Some(cached.json()),
            None => self.client.get::<Value>(resource, &key).await?,
        };
        if let Some(mut live) = live {
            let metadata: ObjectMeta = serde_json::from_value(live["metadata"].take())?;
            check_owner(resource, &metadata, tenant)?;
            if metadata.labels.unwrap_or_default().get(label::NAME).map(String::as_str) != Some(tenant.name()) {
                let fix = format!("choose another name, or label it {}={} to hand it over", label::NAME, tenant.name());
                return Err(name_taken(format!("{} {key} already exists; {fix}", resource.kind)));
            }
        }
        fields["metadata"] = json!({
            "name": name,
            "namespace": key.namespace,
            "labels": Labels::from_iter(extra.labels.clone().into_iter().chain(labels(tenant, component))),
            "annotations": extra.annotations,
            "ownerReferences": [owner(tenant.subject())],
        });
        object::apply(&self.client, cache, fields).await
    }

    /// Deletes an applied object, if the tenant owns one of that name.
    pub async fn remove(&self, cache: &Cache<Object>, tenant: &TenantControlPlane, name: &str) -> anyhow::Result<()> {
        let Some(live) = cache.get(&Key::new(tenant.key().namespace, name)).map(|it| it.json()) else { return Ok(()) };
        if is_owned_by(&serde_json::from_value(live["metadata"].clone())?, tenant) {
            object::remove(&self.client, cache.resource(), &live).await?;
        }
        Ok(())
    }

    async fn read(
        &self,
        cache: &Cache<Stored>,
        decode: fn(&str) -> Result<Stored, serde_json::Error>,
        tenant: &TenantControlPlane,
        component: &str,
    ) -> anyhow::Result<Option<Stored>> {
        let (resource, key) = (cache.resource(), tenant.key_of(component));
        let live = match cache.get(&key) {
            Some(cached) => Stored::clone(&cached),
            None => {
                let found = self.client.get::<Box<RawValue>>(resource, &key).await;
                let Some(json) = found.with_context(|| format!("cannot read {} {key}", resource.kind))? else {
                    return Ok(None);
                };
                decode(json.get())?
            }
        };
        check_owner(resource, &live.metadata, tenant)?;
        Ok(Some(live))
    }

    async fn write(
        &self,
        cache: &Cache<Stored>,
        tenant: &TenantControlPlane,
        component: &str,
        mut live: Option<&Stored>,
        content: Content,
    ) -> anyhow::Result<Stored> {
        let (resource, key) = (cache.resource(), tenant.key_of(component));
        if let Some(finalizer) = content.finalizer
            && let Some(leaving) = live.take_if(|live| live.metadata.deletion_timestamp.is_some())
        {
            finalizers::release(&self.client, cache, &leaving.metadata, &[finalizer]).await?;
        }
        let before = live.cloned().unwrap_or_default();
        let after = Stored { metadata: metadata(tenant, component, &before, &content), data: content.data };
        if after.metadata == before.metadata && after.data == before.data {
            return Ok(before);
        }
        let document = |stored: &Stored| {
            let encode =
                |text: &String| if *resource == Resource::SECRETS { STANDARD.encode(text) } else { text.clone() };
            let data: Value = stored.data.iter().map(|(name, text)| (name.clone(), encode(text))).collect();
            json!({"metadata": stored.metadata, "data": data})
        };
        let mut body = document(&after);
        let stored: Box<RawValue> = if live.is_some() {
            erase_missing(&document(&before), &mut body);
            self.client.patch(&resource.path(&key), Patch::Merge, &body).await?
        } else {
            body["type"] = json!(content.secret_type);
            self.client.create(resource, &key.namespace, &object::without_nulls(body)).await?
        };
        Ok(Stored::clone(&*cache.put(&stored)?))
    }
}

/// The name of an applied object, and its component label.
pub struct Place<'a> {
    pub name: &'a str,
    pub component: &'a str,
}

pub fn labels(tenant: &TenantControlPlane, component: &str) -> Labels {
    let labels = [(label::PROJECT, label::PROJECT_NAME), (label::NAME, tenant.name()), (label::COMPONENT, component)];
    labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The metadata of `live`, with what is ours put right. Its resource version makes the write conditional.
fn metadata(tenant: &TenantControlPlane, component: &str, live: &Stored, content: &Content) -> ObjectMeta {
    let mut metadata = live.metadata.clone();
    metadata.name = Some(tenant.key_of(component).name);
    let all_labels = metadata.labels.get_or_insert_default();
    all_labels.extend(labels(tenant, component).into_iter().chain(content.labels.clone()));
    all_labels.extend(content.lifecycle.map(|form| (label::LIFECYCLE.to_owned(), form.as_str().to_owned())));

    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(annotation::CHECKSUM.to_owned(), checksum(content.data.values()));
    if live.wants_rotation() {
        annotations.insert(annotation::ROTATE.to_owned(), Time::from(jiff::Timestamp::now()).to_string());
    }
    for (key, value) in content.annotations.iter().cloned() {
        match value {
            Some(value) => annotations.insert(key.to_owned(), value),
            None => annotations.remove(key),
        };
    }
    if !is_owned_by(&metadata, tenant) {
        let owners = metadata.owner_references.get_or_insert_default();
        owners.retain(|other| other.controller != Some(true) && other.uid != tenant.uid());
        owners.push(owner(tenant.subject()));
    }
    if let Some(finalizer) = content.finalizer {
        finalizers::insert(&mut metadata, finalizer);
    }
    metadata
}

/// Turns `after` into the merge patch that leads to it from `before`.
fn erase_missing(before: &Value, after: &mut Value) {
    let (Some(before), Some(after)) = (before.as_object(), after.as_object_mut()) else { return };
    for (name, field) in before {
        erase_missing(field, after.entry(name).or_insert(Value::Null));
    }
}

pub fn owner(Subject { api_version, kind, name, uid, .. }: Subject) -> OwnerReference {
    OwnerReference { api_version, kind, name, uid, controller: Some(true), block_owner_deletion: Some(true) }
}

pub fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

fn is_owned_by(metadata: &ObjectMeta, tenant: &TenantControlPlane) -> bool {
    controller(metadata).is_some_and(|owner| owner.uid == tenant.uid())
}

/// An earlier tenant of the same name counts as this one, since a restored backup gives every object a new UID.
fn check_owner(resource: &Resource, metadata: &ObjectMeta, tenant: &TenantControlPlane) -> anyhow::Result<()> {
    match controller(metadata).filter(|owner| owner.kind != TENANT.kind || owner.name != tenant.name()) {
        Some(OwnerReference { kind, name, .. }) => {
            let object = format!("{} {}", resource.kind, Key::from(metadata));
            Err(name_taken(format!("{object} belongs to {kind} {name}; remove it, or choose another name")))
        }
        None => Ok(()),
    }
}

pub fn name_taken(message: String) -> anyhow::Error {
    Wait::new("NameTaken", message).retry(OBSTACLE_RECHECK).into()
}
