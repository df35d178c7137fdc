//! Reaches an etcd that has an address only inside the hosting cluster, as `kubectl port-forward` would.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use futures::FutureExt;
use navarch_etcd::{Address, Dial, Stream};
use navarch_runtime::{Client, Key, Resource, Scope};
use serde_json::Value;

/// Goes through the API server where an address is a Service's, and straight there otherwise or if that fails.
pub fn dial(client: Client) -> Dial {
    Arc::new(move |address: Address| {
        let client = client.clone();
        async move {
            let forwarded = match forward(&client, &address).await {
                Ok(Some(stream)) => return Ok(stream),
                Ok(None) => String::new(),
                Err(error) => format!("; nor through the API server: {error:#}"),
            };
            navarch_etcd::direct()(address).await.map_err(|error| io::Error::other(format!("{error}{forwarded}")))
        }
        .boxed()
    })
}

async fn forward(client: &Client, address: &Address) -> anyhow::Result<Option<Box<dyn Stream>>> {
    let Some((pod, port)) = find_pod(client, address).await? else { return Ok(None) };
    let stream = client.forward(&pod, port.try_into()?).await;
    Ok(Some(Box::new(stream.with_context(|| format!("cannot forward a port of pod {pod}"))?)))
}

async fn find_pod(client: &Client, Address { host, port }: &Address) -> anyhow::Result<Option<(Key, u64)>> {
    let service = match Vec::from_iter(host.split('.')).as_slice() {
        [pod, _, namespace, "svc", ..] => return Ok(Some((Key::new(*namespace, *pod), (*port).into()))),
        [name, namespace, "svc", ..] | [name, namespace] => {
            client.get::<Value>(&Resource::SERVICES, &Key::new(*namespace, *name)).await?
        }
        _ if host.parse::<IpAddr>().is_ok_and(|address| !address.is_loopback()) => {
            let services: Vec<Value> = client.list(&Resource::SERVICES, &Scope::all()).await?;
            services.into_iter().find(|service| service["spec"]["clusterIP"] == **host)
        }
        _ => None,
    };
    match service {
        Some(service) => ready_pod(client, &service, *port).await.map(Some),
        None => Ok(None),
    }
}

/// A ready pod of `service`, and the port of it that `port` leads to.
async fn ready_pod(client: &Client, service: &Value, port: u16) -> anyhow::Result<(Key, u64)> {
    let (key, spec) = (Key::of(service), &service["spec"]);
    let selector = spec["selector"].as_object().with_context(|| format!("Service {key} selects no pods"))?;
    let terms = selector.iter().map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()));
    let scope = Scope::namespace(&key.namespace).labels(Vec::from_iter(terms).join(","));
    let pods: Vec<Value> = client.list(&Resource::PODS, &scope).await?;
    let is_ready =
        |pod: &&Value| items(&pod["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
    let pod = pods.iter().find(is_ready).with_context(|| format!("Service {key} has no ready pod"))?;

    let target = items(&spec["ports"]).find(|it| it["port"] == port).map_or(&Value::Null, |it| &it["targetPort"]);
    let mut declared = items(&pod["spec"]["containers"]).flat_map(|container| items(&container["ports"]));
    let number = if target.is_string() {
        declared.find(|it| it["name"] == *target).map(|it| &it["containerPort"])
    } else {
        Some(target)
    };
    Ok((Key::of(pod), number.and_then(Value::as_u64).unwrap_or(port.into())))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
