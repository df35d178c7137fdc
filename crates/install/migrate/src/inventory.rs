//! Every object of Karmada's kinds on a hub.

use anyhow::Context;
use navarch_api::keys::namespace;
use navarch_api::kinds::{self, Kind};
use navarch_api::search;
use navarch_membership::objects::resource;
use navarch_runtime::{Client, Discovery, Error, Resource, Scope, Served};
use serde_json::Value;

use crate::{clusters, registries};

pub struct Inventory {
    /// All but Cluster, each in the version that the hub prefers.
    pub kinds: Vec<(Resource, Vec<Value>)>,
    /// An error if Karmada's aggregated server is down.
    pub clusters: Result<Vec<Value>, Error>,
    /// Why karmada-search does not answer, if the hub has it.
    pub unread_registries: Option<Error>,
}

impl Inventory {
    pub async fn read(hub: &Client) -> anyhow::Result<Self> {
        let discovery = Discovery::read(hub).await.context("cannot list the hub's APIs")?;
        let is_wanted = |served: &&Served| {
            let Resource { group, kind, .. } = &served.resource;
            let is_karmadas = group.ends_with(".karmada.io") || ["ServiceExport", "ServiceImport"].contains(&&**kind);
            is_karmadas
                && served.watchable
                && ![kinds::CLUSTER_GROUP, search::GROUP].contains(&&**group)
                && discovery.preferred(group, kind) == Some(*served)
        };
        let mut all = Vec::new();
        for resource in discovery.served.iter().filter(is_wanted).map(|served| served.resource.clone()) {
            let objects = hub.list(&resource, &Scope::all()).await;
            let objects = objects.with_context(|| format!("cannot list the {}", resource.plural))?;
            all.push(typed(resource, objects));
        }
        let mut unread_registries = None;
        if registries::are_karmadas(hub).await.context("cannot read the APIService of search")? {
            match registries::read(hub, &search::PUBLIC_REGISTRY).await {
                Ok(objects) => all.push(typed(resource(&search::PUBLIC_REGISTRY), objects)),
                Err(error) => unread_registries = Some(error),
            }
        }
        Ok(Self { kinds: all, clusters: clusters::read(hub).await, unread_registries })
    }

    pub fn of(&self, kind: &Kind) -> &[Value] {
        if kind.group == kinds::CLUSTER_GROUP {
            return self.clusters.as_deref().unwrap_or_default();
        }
        let found = self.kinds.iter().find(|(it, _)| it.group == kind.group && it.kind == kind.kind);
        found.map_or(&[], |(_, objects)| objects)
    }

    /// All of it, and the Secrets with which the members are reached.
    pub async fn into_objects(self, hub: &Client) -> anyhow::Result<Vec<Value>> {
        let secrets = hub.list(&Resource::SECRETS, &Scope::namespace(namespace::CLUSTER)).await;
        let (_, secrets) = typed(Resource::SECRETS, secrets.context("cannot list the members' Secrets")?);
        let others = self.kinds.into_iter().flat_map(|(_, objects)| objects);
        Ok(self.clusters.unwrap_or_default().into_iter().chain(secrets).chain(others).collect())
    }
}

fn typed(resource: Resource, mut objects: Vec<Value>) -> (Resource, Vec<Value>) {
    objects.iter_mut().filter_map(Value::as_object_mut).for_each(|object| resource.set_type(object));
    (resource, objects)
}
