//! The leader fills each ServiceAccount's Secret: its bootstrap files, and under mutual TLS its certificate.
//!
//! A Secret is made for the first pod that mounts it, and goes with its ServiceAccount.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_pki::Credential;
use navarch_runtime::{Error, Key, Next, Patch, Resource};
use navarch_xds::{Mtls, Tags};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::issuers::Issuers;
use crate::certificates::grant::Current;
use crate::certificates::{self, x509};
use crate::files::{Account, CERTIFICATE, FOLDER, Files, KEY, Layout, RELAY_PORT, ROOTS};

/// A timer stands still while its machine is suspended, and a certificate's time does not.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// ServiceAccounts are not watched.
const ACCOUNT_RECHECK: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Stored {
    version: String,
    pub account: Option<Account>,
    files: Files,
}

impl From<Value> for Stored {
    fn from(secret: Value) -> Self {
        let version = secret["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        Self { version, account: Account::of_secret(&secret), files: certificates::entries(&secret) }
    }
}

impl Issuers {
    pub(super) async fn fill(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let stored = self.identities.get(&key);
        let Some(account) = stored.as_ref().and_then(|it| it.account.clone()).or_else(|| self.mounting(&key)) else {
            self.mark_written(&key, None);
            return Ok(Next::Done);
        };
        let current = self.issuer(&account.mesh).and_then(|issuer| issuer.current);
        let outcome = self.write(&account, stored.as_deref(), current.as_ref()).await;
        // A namespace that refuses the write, or has frozen its Secret, does not hold up a new root for all others.
        let may_pass = |error: &Error| error.is_transient() || error.is_conflict() || error.code().is_none();
        let is_retried = outcome.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(may_pass));
        if !is_retried && let Some(current) = current {
            self.mark_written(&key, Some(current.grant.issued));
        }
        outcome
    }

    /// The account of the pods that mount this Secret.
    fn mounting(&self, secret: &Key) -> Option<Account> {
        let pods = self.zone.pods.in_namespace(&secret.namespace);
        pods.iter().filter_map(|pod| pod.account()).find(|account| account.secret() == *secret).cloned()
    }

    async fn write(
        &self,
        account: &Account,
        stored: Option<&Stored>,
        issuer: Option<&Current>,
    ) -> anyhow::Result<Next> {
        let (zone, now) = (&self.zone, Timestamp::now());
        let Some(namespace) = zone.namespace_of(&account.key) else { return Ok(Next::After(ACCOUNT_RECHECK)) };
        let mesh = zone.meshes.get(&Key::cluster(&account.mesh));
        let backend = mesh.as_ref().and_then(|mesh| mesh.backend.as_ref());
        let backend = backend.filter(|_| namespace.check_mesh(&account.mesh).is_ok());
        let layout = Layout {
            account,
            pod: None,
            parameters: Tags::new(),
            zone: zone.name(),
            server: &zone.server,
            folder: FOLDER,
            relay_port: RELAY_PORT,
            life: backend.map(|backend| backend.leaf_life()),
        };
        let (mut files, had) = (layout.files(), stored.map(|stored| stored.files.clone()).unwrap_or_default());
        let mut next = Next::After(LONGEST_WAIT);
        match (backend, issuer) {
            (None, _) => {}
            // The kubelet holds a pod until its Secret exists, which is sooner than it would show a later change.
            (Some(backend), None) if stored.is_none() && backend.mode() == Mtls::Strict => return Ok(Next::Done),
            (Some(_), None) => files.extend(
                [ROOTS, KEY, CERTIFICATE]
                    .iter()
                    .filter_map(|name| had.get_key_value(*name).map(|(name, text)| (name.clone(), text.clone()))),
            ),
            (Some(backend), Some(issuer)) => {
                let (life, chain) = (backend.leaf_life(), &issuer.grant.chain);
                let mut leaf = Credential::read(&had, "tls");
                if x509::renewal(&leaf, chain, now, life).is_none_or(|due| due <= now) {
                    let id = x509::spiffe_id(&account.mesh, &account.key.namespace, &account.key.name);
                    leaf = x509::issue(&issuer.credential(), &id, now, life)?;
                }
                let due = x509::renewal(&leaf, chain, now, life).unwrap_or(Timestamp::MAX);
                next = Next::After(LONGEST_WAIT.min(due.duration_since(now).unsigned_abs()));
                files.extend(leaf.files("tls"));
                files.insert(ROOTS.to_owned(), issuer.roots());
            }
        }
        if files == had {
            return Ok(next);
        }
        let Some(owner) = self.client.get::<Value>(&Resource::SERVICE_ACCOUNTS, &account.key).await? else {
            return Ok(Next::After(ACCOUNT_RECHECK));
        };
        let stored = self.store_files(account, &owner, stored, &files).await;
        stored.with_context(|| format!("cannot write Secret {}", account.secret()))?;
        Ok(next)
    }

    async fn store_files(
        &self,
        account: &Account,
        owner: &Value,
        stored: Option<&Stored>,
        files: &Files,
    ) -> Result<(), Error> {
        let (key, mut secret) = (account.secret(), account.to_secret(files));
        secret["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ServiceAccount", "name": account.key.name, "uid": owner["metadata"]["uid"]}]);
        let written: Box<RawValue> = match stored {
            None => self.client.create(&Resource::SECRETS, &key.namespace, &secret).await?,
            Some(stored) => {
                secret["metadata"]["resourceVersion"] = stored.version.as_str().into();
                for gone in stored.files.keys().filter(|name| !files.contains_key(*name)) {
                    secret["data"][gone] = Value::Null;
                }
                self.client.patch(&Resource::SECRETS.path(&key), Patch::Merge, &secret).await?
            }
        };
        self.identities.put(&written).map(drop)
    }
}
