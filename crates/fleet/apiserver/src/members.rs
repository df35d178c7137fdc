//! Connections to members, with a token or through the agent's tunnel.
//!
//! A Cluster and its Secrets are read for each request, so a rotated token or a removed member takes effect at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::cluster::{
    ApiEnablement, Cluster, ClusterSpec, ClusterStatus, ClusterSyncMode, LimitedAccess, LocalSecretReference,
};
use navarch_api::keys::{self, annotation, secret};
use navarch_api::{ObjectMeta, condition, kinds};
use navarch_membership::objects::resource;
use navarch_membership::pull::Identity;
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Key, Resource, Scope, TokenAccess};
use navarch_tunnel::Tunnels;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::caller;
use crate::message::{self, Outgoing};

pub const CLUSTERS: Resource = resource(&kinds::CLUSTER);
const IDLE_LIMIT: Duration = Duration::from_secs(600);

pub struct Members {
    hub: Client,
    tunnels: Arc<Tunnels>,
    pools: Mutex<HashMap<(String, Rights), Pool>>,
}

struct Pool {
    access: TokenAccess,
    client: Client,
    used: Instant,
}

#[derive(Deserialize)]
struct Outline {
    metadata: ObjectMeta,
    spec: ClusterSpec,
    #[serde(default)]
    status: StatusOutline,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusOutline {
    /// An agent writes these, and one that cannot be read must not hide the other clusters.
    conditions: Value,
    api_enablements: Vec<ApiEnablement>,
}

impl From<Outline> for Cluster {
    fn from(Outline { metadata, spec, status }: Outline) -> Self {
        let conditions = serde_json::from_value(status.conditions).unwrap_or_default();
        let status = ClusterStatus { conditions, api_enablements: status.api_enablements, ..ClusterStatus::default() };
        Self { metadata: ObjectMeta { managed_fields: None, ..metadata }, spec, status }
    }
}

/// Whose rights a member applies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rights {
    Callers,
    /// Where the hub has no account in the cluster, the caller's.
    Hubs,
}

pub struct Member {
    pub name: String,
    route: Route,
    rights: Rights,
}

enum Route {
    Direct(Client),
    Tunnel { tunnels: Arc<Tunnels>, agent: Identity, is_silent: bool },
}

impl Member {
    pub async fn send(&self, mut outgoing: Outgoing) -> Result<Response, Failure> {
        if self.rights == Rights::Hubs {
            caller::forget(&mut outgoing.headers);
        }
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

    /// In the order of their names, and without the bulk of their status.
    pub async fn all(&self) -> Result<Vec<Arc<Cluster>>, Failure> {
        let listed: Vec<Outline> = self.hub.list(&CLUSTERS, &Scope::all()).await?;
        let mut clusters = Vec::from_iter(listed.into_iter().map(|it| Arc::new(Cluster::from(it))));
        clusters.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(clusters)
    }

    pub async fn cluster(&self, name: &str) -> Result<Cluster, Failure> {
        let cluster = self.hub.get::<Outline>(&CLUSTERS, &Key::cluster(name)).await?;
        cluster.map(Cluster::from).ok_or_else(|| message::no_such(&kinds::CLUSTER.crd_name(), name))
    }

    pub async fn connect(&self, cluster: &Cluster, wanted: Rights) -> Result<Member, Failure> {
        let name = cluster.name().to_owned();
        if let Some(agent) = navarch_tunnel::agent_of(cluster) {
            // The hub has stopped hearing from the agent.
            let ready = condition::find(&cluster.status.conditions, keys::condition::READY);
            let is_silent = ready.is_some_and(|ready| ready.status == condition::UNKNOWN);
            let route = Route::Tunnel { tunnels: self.tunnels.clone(), agent, is_silent };
            return Ok(Member { name, route, rights: Rights::Callers });
        }
        let rights = if cluster.spec.secret_ref.is_some() { wanted } else { Rights::Callers };
        let client = self.access(cluster, rights).await.and_then(|access| self.pooled((name.clone(), rights), access));
        Ok(Member { route: Route::Direct(client.map_err(|failure| about(&name, failure))?), name, rights })
    }

    fn pooled(&self, key: (String, Rights), access: TokenAccess) -> Result<Client, Failure> {
        let mut pools = self.pools.lock();
        pools.retain(|_, pool| pool.used.elapsed() < IDLE_LIMIT);
        let client = match pools.remove(&key).filter(|pool| pool.access == access) {
            Some(pool) => pool.client,
            None => Client::from_token(&access).map_err(|error| Failure::unavailable(error.to_string()))?,
        };
        pools.insert(key, Pool { access, client: client.clone(), used: Instant::now() });
        Ok(client)
    }

    async fn access(&self, cluster: &Cluster, rights: Rights) -> Result<TokenAccess, Failure> {
        let spec = &cluster.spec;
        let account = if rights == Rights::Hubs { &spec.secret_ref } else { &spec.impersonator_secret_ref };
        let account = account.as_ref().ok_or_else(|| Failure::unavailable(no_way_in(cluster)))?;
        let token = String::from_utf8_lossy(&self.secret(account, secret::TOKEN).await?).into_owned();
        let mut access = TokenAccess { token, ..navarch_membership::address(spec) };
        if !access.insecure {
            access.ca_bundle = self.secret(spec.secret_ref.as_ref().unwrap_or(account), secret::CA_BUNDLE).await?;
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

pub fn about(cluster: &str, failure: Failure) -> Failure {
    Failure::new(failure.code, format!("cluster {cluster}: {}", failure.message))
}
