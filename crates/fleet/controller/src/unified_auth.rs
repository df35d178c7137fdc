//! Unified auth: lets each member's impersonator act as exactly those who may use that cluster's proxy on the hub.
//!
//! What they may then do is for the member's own RBAC to say.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::cluster::Cluster;
use navarch_api::kinds;
use navarch_planner::{ProxyUsers, plan_unified_auth};
use navarch_runtime::{Cache, Key, Next, Queue, Resource};
use serde::Deserialize;

use crate::executor::Executor;
use crate::feed::queue_clusters_on;

pub struct UnifiedAuth {
    executor: Arc<Executor>,
    pub roles: Cache<ProxyGrant>,
    pub role_bindings: Arc<Cache<RoleBinding>>,
}

/// The clusters whose proxy a ClusterRole opens.
#[derive(PartialEq)]
pub enum ProxyGrant {
    All,
    Named(BTreeSet<String>),
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct RoleBinding {
    role_ref: Named,
    #[serde(default)]
    subjects: Vec<Named>,
}

#[derive(Deserialize, PartialEq)]
struct Named {
    kind: String,
    name: String,
}

impl ProxyGrant {
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Role {
            rules: Option<Vec<Rule>>,
        }
        #[derive(Deserialize, Default)]
        #[serde(default, rename_all = "camelCase")]
        struct Rule {
            api_groups: Vec<String>,
            resources: Vec<String>,
            resource_names: Vec<String>,
        }
        let any_of =
            |list: &[String], wanted: &[&str]| list.iter().any(|it| it == "*" || wanted.contains(&it.as_str()));
        let mut named = BTreeSet::new();
        for rule in serde_json::from_str::<Role>(json)?.rules.unwrap_or_default() {
            if any_of(&rule.api_groups, &[kinds::CLUSTER_GROUP])
                && any_of(&rule.resources, &["clusters/proxy", "*/proxy"])
            {
                if rule.resource_names.is_empty() || any_of(&rule.resource_names, &[]) {
                    return Ok(Self::All);
                }
                named.extend(rule.resource_names);
            }
        }
        Ok(Self::Named(named))
    }

    fn covers(&self, cluster: &str) -> bool {
        match self {
            Self::All => true,
            Self::Named(names) => names.contains(cluster),
        }
    }
}

impl UnifiedAuth {
    pub fn new(executor: Arc<Executor>, clusters: &Arc<Cache<Cluster>>, queue: &Arc<Queue<String>>) -> Arc<Self> {
        let roles = Cache::decoding(Resource::CLUSTER_ROLES, ProxyGrant::decode);
        let role_bindings = Arc::new(Cache::new(Resource::CLUSTER_ROLE_BINDINGS));
        queue_clusters_on(&roles, clusters, queue);
        queue_clusters_on(&role_bindings, clusters, queue);
        Arc::new(Self { executor, roles, role_bindings })
    }

    pub async fn reconcile(self: Arc<Self>, cluster: String) -> anyhow::Result<Next> {
        let (executor, allowed) = (&self.executor, self.proxy_users(&cluster));
        let synced = executor.run(|index, pass| Ok(plan_unified_auth(index, &cluster, &allowed, pass))).await;
        synced.inspect_err(|error| {
            if let Some(cluster) = executor.index.read().fleet().get(&cluster) {
                executor.events.warn(cluster.public_subject(), "SyncImpersonationConfigFailed", format!("{error:#}"));
            }
        })
    }

    fn proxy_users(&self, cluster: &str) -> ProxyUsers {
        let mut allowed = ProxyUsers::default();
        for binding in self.role_bindings.values() {
            if !self.roles.get(&Key::cluster(&binding.role_ref.name)).is_some_and(|grant| grant.covers(cluster)) {
                continue;
            }
            for Named { kind, name } in &binding.subjects {
                match kind.as_str() {
                    "User" => allowed.users.insert(name.clone()),
                    "ServiceAccount" => allowed.service_accounts.insert(name.clone()),
                    "Group" => allowed.groups.insert(name.clone()),
                    _ => continue,
                };
            }
        }
        allowed
    }
}
