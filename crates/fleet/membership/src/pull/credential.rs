//! An agent's way to its hub, kept as a kubeconfig in a Secret of the member.
//!
//! Only the address, the authority, the certificate and the key are read from it, so it cannot name a program to run.

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::cluster::Cluster;
use navarch_controlplane::{Access, kubeconfig};
use navarch_pki::{Anchor, Credential, Holder, Validity};
use navarch_runtime::{Client, Error, Key, Resource};
use serde_json::{Value, json};

use super::discovery::{HubAddress, server_of};
use super::identity::Identity;
use super::rights;
use crate::join::CLUSTERS;
use crate::objects::{Object, base64_text, secret_text};

/// The name of the Secret, and of its one entry.
pub(super) const SECRET: &str = "karmada-kubeconfig";

#[derive(Clone)]
pub struct AgentCredential {
    pub identity: Identity,
    pub validity: Validity,
    /// Acts as the agent.
    pub client: Client,
    pub(super) access: Access,
}

impl AgentCredential {
    pub fn new(access: Access) -> anyhow::Result<Self> {
        let Credential { certificate, key } = &access.credential;
        let identity = Identity::held_by(&Holder::of(certificate)?).context("it is not a navarch agent's")?;
        let mut config = access.server.parse::<HubAddress>().map_err(anyhow::Error::msg)?.config()?;
        config.root_cert = Some(Anchor::all(&access.authority).into_iter().map(|anchor| anchor.der).collect());
        config.auth_info.client_certificate_data = Some(STANDARD.encode(certificate));
        config.auth_info.client_key_data = Some(STANDARD.encode(key).into());
        Ok(Self { identity, validity: Validity::of(certificate)?, client: Client::from_config(config)?, access })
    }

    /// The one that `member` keeps in `namespace`, if any.
    pub async fn load(member: &Client, namespace: &str) -> anyhow::Result<Option<Self>> {
        let access = stored(member, namespace).await?;
        access.map(Self::new).transpose().with_context(|| unusable(namespace))
    }

    pub(super) async fn store(&self, member: &Client, namespace: &str) -> anyhow::Result<()> {
        let text = kubeconfig([("hub", &self.access)]);
        let fields = json!({"data": {SECRET: STANDARD.encode(text)}});
        Object::new(Resource::SECRETS, &Key::new(namespace, SECRET), fields).ensure(member).await
    }

    /// The agent's Cluster, unless the hub does not let this credential read it.
    pub(super) async fn cluster(&self) -> Result<Option<Cluster>, Error> {
        match self.client.get(&CLUSTERS, &Key::cluster(&self.identity.cluster)).await {
            Err(error) if matches!(error.code(), Some(401 | 403)) => Ok(None),
            found => found,
        }
    }

    /// When the agent's Lease was last renewed, or null while it was not or cannot be read yet.
    pub(super) async fn lease_renewal(&self) -> Result<Value, Error> {
        match self.client.get::<Value>(&Resource::LEASES, &rights::lease(&self.identity.cluster)).await {
            Err(error) if error.code() == Some(403) => Ok(Value::Null),
            found => Ok(found?.unwrap_or_default()["spec"]["renewTime"].clone()),
        }
    }
}

pub(super) async fn stored(member: &Client, namespace: &str) -> anyhow::Result<Option<Access>> {
    let key = Key::new(namespace, SECRET);
    let secret = member.get::<Value>(&Resource::SECRETS, &key).await;
    let secret = secret.with_context(|| format!("cannot read Secret {key}"))?;
    secret.map(|secret| parse(&secret).with_context(|| unusable(namespace))).transpose()
}

/// A parser's error would quote the key, so there is none.
fn parse(secret: &Value) -> Option<Access> {
    let kubeconfig: Value = serde_saphyr::from_str(&secret_text(secret, SECRET)?).ok()?;
    let (server, authority) = server_of(&kubeconfig)?;
    let user = |field: &str| base64_text(&kubeconfig["users"][0]["user"][field]);
    let credential = Credential { certificate: user("client-certificate-data")?, key: user("client-key-data")? };
    Some(Access { server, authority, credential })
}

fn unusable(namespace: &str) -> String {
    format!("Secret {namespace}/{SECRET} holds no kubeconfig from `navarch register`")
}
