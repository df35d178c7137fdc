//! Connections to members, as the impersonator account.
//!
//! A Cluster and its Secrets are read for each request, so a rotated token or a removed member takes effect at once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::ObjectMeta;
use navarch_api::cluster::{ClusterSpec, ClusterSyncMode, LocalSecretReference};
use navarch_api::keys::secret;
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Key, Resource, Scope, TokenAccess};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::clusters;
use crate::message::Outgoing;

const IDLE_LIMIT: Duration = Duration::from_secs(600);

pub(super) struct Members {
    hub: Client,
    pools: Mutex<HashMap<String, Pool>>,
}

struct Pool {
    access: TokenAccess,
    client: Client,
    used: Instant,
}

/// A Cluster without its bulky status.
#[derive(Deserialize)]
pub(super) struct Registration {
    metadata: ObjectMeta,
    spec: ClusterSpec,
}

impl Registration {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

pub(super) struct Member {
    pub name: String,
    client: Client,
}

impl Member {
    pub async fn send(&self, outgoing: Outgoing) -> Result<Response, Failure> {
        outgoing.send(&self.client).await.map_err(|failure| about(&self.name, failure))
    }
}

impl Members {
    pub fn new(hub: Client) -> Self {
        Self { hub, pools: Mutex::default() }
    }

    pub async fn all(&self) -> Result<Vec<Registration>, Failure> {
        Ok(self.hub.list(&clusters::STORED, &Scope::all()).await?)
    }

    pub async fn get(&self, name: &str) -> Result<Member, Failure> {
        let cluster = self.hub.get(&clusters::STORED, &Key::cluster(name)).await?;
        self.connect(&cluster.ok_or_else(|| crate::message::no_such_cluster(name))?).await
    }

    pub async fn connect(&self, cluster: &Registration) -> Result<Member, Failure> {
        let name = cluster.name();
        let client = self.access(&cluster.spec).await.and_then(|access| self.pooled(name, access));
        Ok(Member { name: name.to_owned(), client: client.map_err(|failure| about(name, failure))? })
    }

    fn pooled(&self, name: &str, access: TokenAccess) -> Result<Client, Failure> {
        let mut pools = self.pools.lock();
        pools.retain(|_, pool| pool.used.elapsed() < IDLE_LIMIT);
        let client = match pools.remove(name).filter(|pool| pool.access == access) {
            Some(pool) => pool.client,
            None => Client::from_token(&access).map_err(|error| Failure::unavailable(error.to_string()))?,
        };
        pools.insert(name.to_owned(), Pool { access, client: client.clone(), used: Instant::now() });
        Ok(client)
    }

    async fn access(&self, spec: &ClusterSpec) -> Result<TokenAccess, Failure> {
        let Some(impersonator) = &spec.impersonator_secret_ref else {
            return Err(Failure::unavailable(match spec.sync_mode {
                ClusterSyncMode::Push => {
                    "the proxy needs spec.impersonatorSecretRef, which `navarch join` sets only with full rights"
                }
                ClusterSyncMode::Pull => {
                    "it is in Pull mode, and without spec.impersonatorSecretRef the hub holds no credential of it; \
                     use the cluster's own kubeconfig"
                }
            }));
        };
        let token = String::from_utf8_lossy(&self.secret(impersonator, secret::TOKEN).await?).into_owned();
        let mut access = TokenAccess { token, ..navarch_membership::address(spec) };
        if !access.insecure {
            access.ca_bundle = self.secret(spec.secret_ref.as_ref().unwrap_or(impersonator), secret::CA_BUNDLE).await?;
        }
        Ok(access)
    }

    async fn secret(&self, reference: &LocalSecretReference, entry: &str) -> Result<Vec<u8>, Failure> {
        let key = Key::new(&reference.namespace, &reference.name);
        let secret: Value = self.hub.get(&Resource::SECRETS, &key).await?.unwrap_or_default();
        let value = secret["data"][entry].as_str().and_then(|text| STANDARD.decode(text).ok());
        value.ok_or_else(|| {
            Failure::unavailable(format!("found no {entry} in Secret {key}; `navarch join` restores it"))
        })
    }
}

fn about(cluster: &str, failure: Failure) -> Failure {
    Failure::new(failure.code, format!("cluster {cluster}: {}", failure.message))
}
