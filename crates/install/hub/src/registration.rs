//! How a `serve` that no installer looks after gets called: it keeps its own serving certificate, in a Secret that its
//! replicas share, and writes its own CRDs and webhook configurations.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use navarch_controlplane::Bundle;
use navarch_membership::objects;
use navarch_pki::{Algorithm, Credential, Leaf};
use navarch_runtime::admission::{Address, Callback};
use navarch_runtime::tls::Acceptor;
use navarch_runtime::{Client, Key, Resource};
use serde_json::{Value, json};

const RECHECK: Duration = Duration::from_secs(60);
/// Replicas that start together race to make the Secret, and all but one then read it.
const ATTEMPTS: usize = 3;

pub struct Registration {
    pub client: Client,
    /// Holds `ca.crt`, `ca.key`, `tls.crt` and `tls.key`.
    pub secret: Key,
    pub address: Address,
    /// Further names and addresses for the certificate.
    pub hosts: Vec<String>,
}

impl Registration {
    /// The serving certificate, made or renewed if need be, and how the API server is to call us.
    pub async fn credentials(&self) -> anyhow::Result<(Credential, Callback)> {
        let mut attempt = 1;
        loop {
            match self.renew().await {
                Err(error) if attempt < ATTEMPTS && is_conflict(&error) => attempt += 1,
                result => {
                    return result.with_context(|| format!("cannot keep a certificate in Secret {}", self.secret));
                }
            }
        }
    }

    /// Writes `objects`, which are CRDs and webhook configurations.
    pub async fn register(&self, objects: &[Value]) -> anyhow::Result<()> {
        let known = [Resource::MUTATING_WEBHOOKS, Resource::VALIDATING_WEBHOOKS, Resource::CRDS];
        // Webhooks go before CRDs, so that no object is ever stored unchecked.
        for resource in known {
            for object in objects.iter().filter(|object| object["kind"] == *resource.kind) {
                let written = navarch_runtime::ensure(&self.client, &resource, object).await;
                written.with_context(|| format!("cannot write {} {}", resource.kind, Key::of(object)))?;
            }
        }
        Ok(())
    }

    /// Renews the certificate when it is due, and repairs the objects.
    pub async fn keep(&self, acceptor: &Acceptor, objects: impl Fn(&Callback) -> Vec<Value>) -> Infallible {
        loop {
            tokio::time::sleep(RECHECK).await;
            let pass = async {
                let (credential, callback) = self.credentials().await?;
                acceptor.replace(&credential.certificate, &credential.key)?;
                self.register(&objects(&callback)).await
            };
            if let Err(error) = pass.await {
                tracing::warn!("{error:#}");
            }
        }
    }

    async fn renew(&self) -> anyhow::Result<(Credential, Callback)> {
        let stored = self.client.get::<Value>(&Resource::SECRETS, &self.secret).await?;
        let files = stored.as_ref().map(files).unwrap_or_default();
        let mut bundle = Bundle::new(files.clone(), Timestamp::now());
        let authority = bundle.authority("ca", &format!("{}-ca", self.secret.name), Algorithm::EcdsaP256)?;
        let hosts = self.hosts.iter().cloned().chain([self.address.host()]);
        let credential = bundle.leaf("tls", &authority, &Leaf::server("navarch", hosts))?;
        if *bundle.files() != files {
            self.store(stored, bundle.files()).await?;
        }
        Ok((credential, Callback { address: self.address.clone(), ca_bundle: authority.certificate().into() }))
    }

    async fn store(&self, stored: Option<Value>, files: &BTreeMap<String, String>) -> anyhow::Result<()> {
        let mut secret = navarch_controlplane::objects::secret(files);
        if let Some(mut stored) = stored {
            stored["data"] = json!(secret.data);
            self.client.replace::<Value>(&Resource::SECRETS.path(&self.secret), &stored).await?;
            return Ok(());
        }
        secret.metadata.name = Some(self.secret.name.clone());
        secret.type_ = Some("kubernetes.io/tls".into());
        let create =
            || async { self.client.create::<Value>(&Resource::SECRETS, &self.secret.namespace, &secret).await };
        match create().await {
            Err(error) if error.is_not_found() => {
                objects::ensure_namespace(&self.client, &self.secret.namespace).await?;
                create().await?
            }
            created => created?,
        };
        Ok(())
    }
}

/// A Secret's text entries.
pub fn files(secret: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| String::from_utf8(STANDARD.decode(value.as_str()?).ok()?).ok();
    let entries = secret["data"].as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect()
}

fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref::<navarch_runtime::Error>().is_some_and(navarch_runtime::Error::is_conflict)
}
