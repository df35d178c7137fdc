//! Carries the interpreter's requests to webhooks: over verified TLS, directly, and never to where a redirect points.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use navarch_api::config::WebhookClientConfig;
use navarch_interpreter::Transport;
use navarch_runtime::{Client, Key, Resource};
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Url, redirect};
use serde_json::Value;

use super::trust;

const MAX_REPLY: usize = 8 << 20;
/// Each rotated CA bundle leaves a pool behind.
const MAX_POOLS: usize = 64;

pub struct HttpsTransport {
    services: Arc<Services>,
    /// By CA bundle, so that a connection is reused only by hooks that trust the same authorities.
    pools: Mutex<HashMap<String, reqwest::Client>>,
}

impl HttpsTransport {
    /// A hook's Service is looked up in `hub`. Without one, or if it is not there, DNS is asked for `NAME.NS.svc`.
    pub fn new(hub: Option<Client>) -> Self {
        Self { services: Arc::new(Services { hub }), pools: Mutex::default() }
    }

    async fn exchange(&self, url: Url, ca_bundle: &str, body: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        let request = self.pool(ca_bundle)?.post(url).body(body);
        let request = request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json");
        let mut response = request.send().await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let mut reply = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            ensure!(reply.len() + chunk.len() <= MAX_REPLY, "its reply is larger than 8 MiB");
            reply.extend_from_slice(&chunk);
        }
        Ok(reply)
    }

    fn pool(&self, ca_bundle: &str) -> anyhow::Result<reqwest::Client> {
        if let Some(pool) = self.pools.lock().get(ca_bundle) {
            return Ok(pool.clone());
        }
        let mut builder = reqwest::Client::builder().https_only(true).no_proxy().redirect(redirect::Policy::none());
        if !ca_bundle.is_empty() {
            builder = builder.tls_backend_preconfigured(trust::only(ca_bundle)?);
        }
        let pool = builder.dns_resolver(self.services.clone()).build()?;
        let mut pools = self.pools.lock();
        if pools.len() == MAX_POOLS {
            pools.clear();
        }
        Ok(pools.entry(ca_bundle.to_owned()).or_insert(pool).clone())
    }
}

impl Transport for HttpsTransport {
    fn post<'a>(
        &'a self,
        hook: &'a WebhookClientConfig,
        body: Vec<u8>,
        timeout: Duration,
    ) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        async move {
            let url = url(hook).map_err(|error| format!("clientConfig is not valid: {error}"))?;
            // A path may hold a token.
            let origin = url.origin().ascii_serialization();
            match tokio::time::timeout(timeout, self.exchange(url, &hook.ca_bundle, body)).await {
                Ok(reply) => reply.map_err(|error| format!("cannot call {origin}: {}", error.root_cause())),
                Err(_) => Err(format!("{origin} did not answer within {} s", timeout.as_secs())),
            }
        }
        .boxed()
    }
}

/// A Service keeps its name in the URL, because that is the name in the hook's certificate.
fn url(hook: &WebhookClientConfig) -> anyhow::Result<Url> {
    let service = match (&hook.url, &hook.service) {
        (Some(url), None) => return Ok(url.parse()?),
        (None, Some(service)) => service,
        _ => bail!("it needs exactly one of url and service"),
    };
    let is_label = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    ensure!(is_label(&service.name) && is_label(&service.namespace), "no Service can have that name or namespace");
    let mut url: Url =
        format!("https://{}.{}.svc:{}", service.name, service.namespace, service.port.unwrap_or(443)).parse()?;
    url.set_path(service.path.as_deref().unwrap_or("/"));
    Ok(url)
}

/// Resolves names, once for each new connection. The hub's Services are in no DNS.
struct Services {
    hub: Option<Client>,
}

impl Resolve for Services {
    fn resolve(&self, name: Name) -> Resolving {
        let hub = self.hub.clone();
        Box::pin(async move { addresses(hub, name.as_str()).await.map_err(Box::<dyn Error + Send + Sync>::from) })
    }
}

async fn addresses(hub: Option<Client>, name: &str) -> anyhow::Result<Addrs> {
    let mut host = name.to_owned();
    if let (Some(hub), Some((name, namespace))) = (hub, name.strip_suffix(".svc").and_then(|it| it.split_once('.'))) {
        let service: Value = hub.get(&Resource::SERVICES, &Key::new(namespace, name)).await?.unwrap_or_default();
        let known = ["externalName", "clusterIP"].into_iter().filter_map(|field| service["spec"][field].as_str());
        host = known.into_iter().find(|host| !matches!(*host, "" | "None")).map_or(host, str::to_owned);
    }
    // The port is the URL's.
    let found = tokio::net::lookup_host((host.clone(), 0)).await.ok();
    Ok(Box::new(found.with_context(|| format!("{host} has no address"))?))
}
