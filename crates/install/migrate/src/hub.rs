//! The hub that is to change hands, and whose it is now.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use navarch_api::kinds;
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Key, Resource};
use serde_json::Value;

use crate::record::{Phase, Record};

pub struct Hub {
    pub(crate) client: Client,
    /// The UID of its namespace `kube-system`.
    pub(crate) id: String,
    pub(crate) address: Address,
    pub(crate) record: Option<Record>,
    has_navarchs_webhooks: bool,
}

/// How the user's kubeconfig reaches and recognises the hub.
#[derive(Clone)]
pub struct Address {
    pub url: String,
    /// PEM. It is empty if the system's authorities are trusted.
    pub authority: String,
    pub server_name: Option<String>,
    pub proxy: Option<String>,
    pub is_insecure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Karmadas,
    /// A takeover or a rollback was cut off.
    Between,
    TakenOver,
    /// navarch runs it, and holds no record of a takeover.
    Navarchs,
}

impl Hub {
    /// Fails with an [`InvalidRequest`] if the cluster is no hub.
    pub async fn open(config: kube::Config) -> anyhow::Result<Self> {
        let address = Address {
            url: config.cluster_url.to_string().trim_end_matches('/').to_owned(),
            authority: navarch_pki::bundle(config.root_cert.as_deref().unwrap_or_default()),
            server_name: config.tls_server_name.clone(),
            proxy: config.proxy_url.as_ref().map(ToString::to_string),
            is_insecure: config.accept_invalid_certs,
        };
        let client = Client::from_config(config)?;
        let get = async |resource: Resource, name: &str| {
            let found = client.get::<Value>(&resource, &Key::cluster(name)).await;
            found.with_context(|| format!("cannot read {} {name} from {}", resource.kind, address.url))
        };
        if get(Resource::CRDS, &kinds::PROPAGATION_POLICY.crd_name()).await?.is_none() {
            let url = &address.url;
            bail!(InvalidRequest(format!(
                "{url} is not a Karmada hub, since it has no PropagationPolicy CRD; choose the hub with --context"
            )));
        }
        let system = get(Resource::NAMESPACES, "kube-system").await?.unwrap_or_default();
        let id = system["metadata"]["uid"].as_str().context("the hub has no namespace kube-system")?.to_owned();
        let webhooks = get(Resource::VALIDATING_WEBHOOKS, "validating-config").await?.unwrap_or_default();
        let has_navarchs_webhooks = items(&webhooks["webhooks"]).any(|it| text(&it["name"]).ends_with(".navarch.io"));
        let record = Record::read(&client).await?;
        Ok(Self { client, id, address, record, has_navarchs_webhooks })
    }

    pub fn ownership(&self) -> Ownership {
        match &self.record {
            Some(record) if record.progress.phase == Phase::Complete => Ownership::TakenOver,
            Some(_) => Ownership::Between,
            None if self.has_navarchs_webhooks => Ownership::Navarchs,
            None => Ownership::Karmadas,
        }
    }

    pub fn url(&self) -> &str {
        &self.address.url
    }

    /// The further flags that an earlier run gave to `serve`.
    pub fn serve_flags(&self) -> BTreeMap<String, String> {
        self.record.as_ref().map(|record| record.progress.flags.clone()).unwrap_or_default()
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
