//! Every object of Karmada's kinds on a hub.

use anyhow::Context;
use navarch_api::keys::namespace;
use navarch_api::kinds::{self, Kind};
use navarch_runtime::{Client, Discovery, Error, Resource, Scope, Served};
use serde_json::Value;

use crate::clusters;

pub struct Inventory {
    /// All but Cluster, each in the version that the hub prefers.
    pub kinds: Vec<(Resource, Vec<Value>)>,
    /// An error if Karmada's aggregated server is down.
    pub clusters: Result<Vec<Value>, Error>,
}

impl Inventory {
    pub async fn read(hub: &Client) -> anyhow::Result<Self> {
        let discovery = Discovery::read(hub).await.context("cannot list the hub's APIs")?;
        let is_wanted = |served: &&Served| {
            let Resource { group, kind, .. } = &served.resource;
            let is_karmadas = group.ends_with(".karmada.io") || ["ServiceExport", "ServiceImport"].contains(&&**kind);
            is_karmadas
                && served.watchable
                && group != kinds::CLUSTER_GROUP
                && discovery.preferred(group, kind) == Some(*served)
        };
        let mut all = Vec::new();
        for resource in discovery.served.iter().filter(is_wanted).map(|served| served.resource.clone()) {
            match list(hub, &resource, &Scope::all()).await {
                // Its server is optional, and may have been stopped with the rest.
                Err(_) if resource.group == "search.karmada.io" => {}
                listed => {
                    let objects = listed.with_context(|| format!("cannot list the {}", resource.plural))?;
                    all.push((resource, objects));
                }
            }
        }
        Ok(Self { kinds: all, clusters: clusters::read(hub).await })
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
        let secrets = list(hub, &Resource::SECRETS, &Scope::namespace(namespace::CLUSTER)).await;
        let secrets = secrets.context("cannot list the members' Secrets")?;
        let others = self.kinds.into_iter().flat_map(|(_, objects)| objects);
        Ok(self.clusters.unwrap_or_default().into_iter().chain(secrets).chain(others).collect())
    }
}

async fn list(hub: &Client, resource: &Resource, scope: &Scope) -> Result<Vec<Value>, Error> {
    let mut objects: Vec<Value> = hub.list(resource, scope).await?;
    objects.iter_mut().filter_map(Value::as_object_mut).for_each(|object| resource.set_type(object));
    Ok(objects)
}
