//! Connections to members, as the impersonator account: with its token, or through the agent's tunnel.
//!
//! A Cluster and its Secrets are read for each request, so a rotated token or a removed member takes effect at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::cluster::{Cluster, ClusterSpec, ClusterSyncMode, LimitedAccess, LocalSecretReference};
use navarch_api::keys::{self, annotation, secret};
use navarch_api::{ObjectMeta, condition};
use navarch_membership::pull::Identity;
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Key, Resource, Scope, TokenAccess};
use navarch_tunnel::Tunnels;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::clusters;
use crate::message::{self, Outgoing};

const IDLE_LIMIT: Duration = Duration::from_secs(600);

pub(super) struct Members {
    hub: Client,
    tunnels: Arc<Tunnels>,
    pools: Mutex<HashMap<String, Pool>>,
}

struct Pool {
    access: TokenAccess,
    client: Client,
    used: Instant,
}

/// A Cluster without the bulk of its status.
#[derive(Deserialize)]
pub(super) struct Registration {
    metadata: ObjectMeta,
    spec: ClusterSpec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Value,
}

impl Registration {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Whether the hub has stopped hearing from its agent.
    fn is_silent(&self) -> bool {
        let mut conditions = self.status.conditions.as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == keys::condition::READY && it["status"] == condition::UNKNOWN)
    }
}

pub(super) struct Member {
    pub name: String,
    route: Route,
}

enum Route {
    Direct(Client),
    Tunnel { tunnels: Arc<Tunnels>, agent: Identity, is_silent: bool },
}

impl Member {
    pub async fn send(&self, outgoing: Outgoing) -> Result<Response, Failure> {
        let answer = match &self.route {
            Route::Direct(client) => outgoing.send(client).await,
            Route::Tunnel { tunnels, agent, is_silent } => {
                tunnels.send(agent, *is_silent, outgoing.into_request()?).await.map(message::passed_back)
            }
        };
        answer.map_err(|failure| about(&self.name, failure))
    }
}

impl Members {
    pub fn new(hub: Client, tunnels: Arc<Tunnels>) -> Self {
        Self { hub, tunnels, pools: Mutex::default() }
    }

    pub async fn all(&self) -> Result<Vec<Registration>, Failure> {
        Ok(self.hub.list(&clusters::STORED, &Scope::all()).await?)
    }

    pub async fn get(&self, name: &str) -> Result<Member, Failure> {
        let cluster = self.hub.get(&clusters::STORED, &Key::cluster(name)).await?;
        self.connect(&cluster.ok_or_else(|| message::no_such_cluster(name))?).await
    }

    pub async fn connect(&self, cluster: &Registration) -> Result<Member, Failure> {
        let name = cluster.name();
        let stored = Cluster { metadata: cluster.metadata.clone(), spec: cluster.spec.clone(), ..Cluster::default() };
        let route = match navarch_tunnel::agent_of(&stored) {
            Some(agent) => Route::Tunnel { tunnels: self.tunnels.clone(), agent, is_silent: cluster.is_silent() },
            None => {
                let client = self.access(&stored).await.and_then(|access| self.pooled(name, access));
                Route::Direct(client.map_err(|failure| about(name, failure))?)
            }
        };
        Ok(Member { name: name.to_owned(), route })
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

    async fn access(&self, cluster: &Cluster) -> Result<TokenAccess, Failure> {
        let spec = &cluster.spec;
        let impersonator =
            spec.impersonator_secret_ref.as_ref().ok_or_else(|| Failure::unavailable(no_way_in(cluster)))?;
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

/// Why the proxy does not reach a cluster that has neither a token nor a tunnel, and what would change that.
fn no_way_in(cluster: &Cluster) -> String {
    let fix = match (cluster.spec.sync_mode, LimitedAccess::of(cluster), Identity::of(cluster)) {
        (ClusterSyncMode::Push, ..) => {
            return "the proxy needs spec.impersonatorSecretRef, which `navarch join` sets only with full rights"
                .into();
        }
        (_, Some(_), _) => "an agent with limited rights opens none, so use the cluster's own kubeconfig".to_owned(),
        (_, _, None) => "replace its agent with `navarch register --replace-agent --tunnel`".to_owned(),
        (_, _, Some(_)) => {
            format!(
                "to open one, run `kubectl annotate cluster {} --overwrite {}=true`",
                cluster.name(),
                annotation::TUNNEL
            )
        }
    };
    format!("it is in Pull mode and has no tunnel; {fix}")
}

fn about(cluster: &str, failure: Failure) -> Failure {
    Failure::new(failure.code, format!("cluster {cluster}: {}", failure.message))
}
