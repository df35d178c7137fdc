//! Unified auth: lets each member's impersonator act as exactly those who may use that cluster's proxy on the hub.
//!
//! What they may then do is for the member's own RBAC to say.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::cluster::Cluster;
use navarch_api::{keys, kinds};
use navarch_planner::{Index, Pass, Plan, ProxyUsers, plan_unified_auth};
use navarch_runtime::{Cache, Key, Next, Resource};
use serde::Deserialize;

use crate::batch::Batch;
use crate::executor::{Executor, seed};

pub struct UnifiedAuth {
    executor: Arc<Executor>,
    waiting: Arc<Batch>,
    pub roles: Arc<Cache<ProxyGrant>>,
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

    fn opens_any(&self) -> bool {
        !matches!(self, Self::Named(names) if names.is_empty())
    }

    fn covers(&self, cluster: &str) -> bool {
        match self {
            Self::All => true,
            Self::Named(names) => names.contains(cluster),
        }
    }
}

impl UnifiedAuth {
    pub fn new(executor: Arc<Executor>, clusters: &Arc<Cache<Cluster>>, waiting: &Arc<Batch>) -> Arc<Self> {
        let roles = Arc::new(Cache::decoding(Resource::CLUSTER_ROLES, ProxyGrant::decode));
        let role_bindings = Arc::new(Cache::<RoleBinding>::new(Resource::CLUSTER_ROLE_BINDINGS));
        let (clusters, queued) = (clusters.clone(), waiting.clone());
        let queue_all = move || queued.add(clusters.values().iter().map(|cluster| cluster.name().to_owned()));
        // Each agent has a role and a binding of its own, which open no proxy and so concern no cluster.
        let (known, on_role) = (roles.clone(), queue_all.clone());
        roles.subscribe(move |_, old, new| {
            if old != new && old.into_iter().chain(new).any(|grant| grant.opens_any()) {
                on_role();
            }
        });
        role_bindings.subscribe(move |_, old, new| {
            if old != new && old.into_iter().chain(new).any(|binding| grant_of(&known, binding).is_some()) {
                queue_all();
            }
        });
        Arc::new(Self { executor, waiting: waiting.clone(), roles, role_bindings })
    }

    pub async fn reconcile(self: Arc<Self>) -> anyhow::Result<Next> {
        self.waiting.run(async |clusters| self.sync(clusters).await).await
    }

    async fn sync(&self, clusters: &BTreeSet<String>) -> anyhow::Result<Next> {
        let bindings = self.role_bindings.values().into_iter();
        let grants = Vec::from_iter(bindings.filter_map(|binding| Some((grant_of(&self.roles, &binding)?, binding))));
        let plan_one = |index: &Index, cluster: &str, pass: &Pass| {
            plan_unified_auth(index, cluster, &users(&grants, cluster), pass)
        };
        let plan = |index: &_, pass: &_| Ok(Plan::merge(clusters.iter().map(|it| plan_one(index, it, pass))));
        self.executor.run(plan).await.inspect_err(|error| {
            let (index, pass) = (self.executor.index.read(), Pass::new(seed()));
            for cluster in clusters.iter().filter_map(|name| index.fleet().get(name)) {
                let steps = plan_one(&index, cluster.name(), &pass).clusters;
                if steps.iter().any(|step| step.action.changed_work().is_some()) {
                    let (subject, message) = (cluster.public_subject(), format!("{error:#}"));
                    self.executor.events.warn(subject, "SyncImpersonationConfigFailed", message);
                }
            }
        })
    }
}

/// `None` if the binding opens no cluster's proxy.
fn grant_of(roles: &Cache<ProxyGrant>, binding: &RoleBinding) -> Option<Arc<ProxyGrant>> {
    roles.get(&Key::cluster(&binding.role_ref.name)).filter(|grant| grant.opens_any())
}

fn users(grants: &[(Arc<ProxyGrant>, Arc<RoleBinding>)], cluster: &str) -> ProxyUsers {
    let mut allowed = ProxyUsers::default();
    let bindings = grants.iter().filter(|(grant, _)| grant.covers(cluster));
    let is_team = |binding: &RoleBinding| binding.role_ref.name == keys::TEAM_ROLE && !binding.subjects.is_empty();
    allowed.anyone = bindings.clone().any(|(_, binding)| is_team(binding));
    for Named { kind, name } in bindings.flat_map(|(_, binding)| &binding.subjects) {
        match kind.as_str() {
            "User" => allowed.users.insert(name.clone()),
            "ServiceAccount" => allowed.service_accounts.insert(name.clone()),
            "Group" => allowed.groups.insert(name.clone()),
            _ => continue,
        };
    }
    allowed
}
