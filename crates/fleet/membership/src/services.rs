//! What the hub's API server can call.

use anyhow::Context;
use navarch_api::keys::webhook;
use navarch_api::kinds;
use navarch_api::members_only::StandIn;
use navarch_runtime::{Client, Error, Key, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::Value;

const SLICES: Resource = Resource::namespaced("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
const ENDPOINTS: Resource = Resource::namespaced("", "v1", "Endpoints", "endpoints");

/// The first of these that leads nowhere on the hub. One whose pods run there and are down has endpoint objects still.
pub async fn unreachable(hub: &Client, services: Vec<Key>) -> Result<Option<Key>, Error> {
    for key in services {
        let Some(service) = hub.get::<Value>(&Resource::SERVICES, &key).await? else { return Ok(Some(key)) };
        let slices = Scope::namespace(&key.namespace).labels(format!("kubernetes.io/service-name={}", key.name));
        if service["spec"]["type"] != "ExternalName"
            && hub.list::<IgnoredAny>(&SLICES, &slices).await?.is_empty()
            && hub.get::<IgnoredAny>(&ENDPOINTS, &key).await?.is_none()
        {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

/// navarch's address, as the hub has it for navarch's own kinds.
pub async fn stand_in(hub: &Client) -> anyhow::Result<StandIn> {
    let read = async |resource: Resource, name: String| {
        let object = hub.read::<Value>(&resource.path(&Key::cluster(&name))).await;
        object.with_context(|| format!("cannot read {} {name}", resource.kind))
    };
    let cluster_api = kinds::PUBLIC_CLUSTER.api_service();
    let service = read(Resource::API_SERVICES, cluster_api).await?["spec"]["service"].take();
    let bindings = read(Resource::CRDS, kinds::RESOURCE_BINDING.crd_name()).await?;
    let mut converter = bindings["spec"]["conversion"]["webhook"]["clientConfig"].clone();
    for path in ["/url", "/service/path"] {
        if let Some(Value::String(address)) = converter.pointer_mut(path) {
            *address = format!("{}{}", address.trim_end_matches(webhook::CONVERT), webhook::RELABEL);
        }
    }
    Ok(StandIn { service, converter })
}
