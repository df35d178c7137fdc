//! Unified auth: lets each member's impersonator act as exactly those who may use that cluster's proxy on the hub.
//!
//! What they may then do is for the member's own RBAC to say.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::cluster::Cluster;
use navarch_api::keys::IMPERSONATOR;
use navarch_api::policy::ConflictResolution;
use navarch_api::{OwnerReference, kinds};
use navarch_runtime::{Key, Next};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::hub::Hub;
use crate::unbound::Unbound;

const RBAC: &str = "rbac.authorization.k8s.io";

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

pub async fn reconcile(hub: Arc<Hub>, name: String) -> anyhow::Result<Next> {
    let Some(cluster) = hub.open_cluster(&name) else { return Ok(Next::Done) };
    let Some(secret) = &cluster.spec.impersonator_secret_ref else { return Ok(Next::Done) };
    let object = |kind| json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": IMPERSONATOR}});
    let (mut role, mut binding) = (object("ClusterRole"), object("ClusterRoleBinding"));
    role["rules"] = rules(&hub, &name).into();
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": IMPERSONATOR});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "name": IMPERSONATOR, "namespace": secret.namespace}]);
    for manifest in [role, binding] {
        // A role left by an earlier membership would keep granting what the hub no longer does.
        let conflict = Some(ConflictResolution::Overwrite);
        let unbound = Unbound {
            manifest,
            owner: owner(&cluster),
            conflict,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
        };
        if let Err(error) = unbound.deliver(&hub, &name).await {
            hub.events.warn(super::subject(&cluster), "SyncImpersonationConfigFailed", format!("{error:#}"));
            return Err(error);
        }
    }
    Ok(Next::Done)
}

fn rules(hub: &Hub, cluster: &str) -> Vec<Value> {
    let bindings = hub.role_bindings.values();
    let grants = |binding: &&Arc<RoleBinding>| {
        hub.roles.get(&Key::cluster(&binding.role_ref.name)).is_some_and(|grant| grant.covers(cluster))
    };
    let subjects = || bindings.iter().filter(grants).flat_map(|binding| &binding.subjects);
    let rule = |(kind, resource): (&str, &str)| {
        let names: BTreeSet<_> = subjects().filter(|it| it.kind == kind).map(|it| &it.name).collect();
        // A rule without names would allow every name.
        (!names.is_empty()).then(
            || json!({"apiGroups": [""], "resources": [resource], "verbs": ["impersonate"], "resourceNames": names}),
        )
    };
    [("User", "users"), ("ServiceAccount", "serviceaccounts"), ("Group", "groups")]
        .into_iter()
        .filter_map(rule)
        .collect()
}

fn owner(cluster: &Cluster) -> OwnerReference {
    crate::owner(&super::subject(cluster))
}
