//! What Kubernetes' own roles `view`, `edit` and `admin` may do with navarch's kinds.
//!
//! None of them reaches Works. A Work holds a whole manifest, which may be a Secret's, and is applied with full rights.
//! `view` does not reach OverridePolicies either, which hold the values that a Secret has in each cluster.

use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use navarch_api::autoscaling::{CRON_FEDERATED_HPA, FEDERATED_HPA};
use navarch_api::kinds::{self, Kind};
use navarch_api::rollout::{self, STAGED_ROLLOUT};
use navarch_api::{keys, metrics, search};
use navarch_controlplane::objects::{labelled, rbac, string_map};
use navarch_membership::objects::Object;
use navarch_runtime::{Key, Resource};
use serde_json::json;

const KINDS: [Kind; 8] = [
    kinds::PROPAGATION_POLICY,
    kinds::RESOURCE_BINDING,
    rollout::POLICY,
    kinds::MULTI_CLUSTER_SERVICE,
    kinds::SERVICE_EXPORT,
    kinds::SERVICE_IMPORT,
    FEDERATED_HPA,
    CRON_FEDERATED_HPA,
];
const READ: [&str; 3] = ["get", "list", "watch"];
const WRITE: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

pub fn all() -> Vec<Object> {
    vec![role("view", &READ), role("edit", &[&READ[..], &WRITE].concat()), team(), searcher()]
}

/// It opens two doors, and gives nothing behind them: the hub checks the caller's rights in the namespace that they ask
/// about, and a member has its own RBAC. So one ClusterRoleBinding may name every team.
fn team() -> Object {
    let rules = [
        rbac::rule(kinds::CLUSTER_GROUP, &[keys::INSPECTIONS], &["create"]),
        rbac::rule(kinds::CLUSTER_GROUP, &["clusters/proxy"], &["*"]),
    ];
    Object::cluster_role(keys::TEAM_ROLE, json!(rules))
}

/// This too opens only a door: each member is asked as the caller, who needs its proxy.
fn searcher() -> Object {
    let rules = [
        rbac::rule(search::GROUP, &["search/api", "search/apis"], &["get"]),
        rbac::rule(search::GROUP, &["proxying/proxy"], &["*"]),
    ];
    Object::cluster_role(search::ROLE, json!(rules))
}

fn role(name: &str, verbs: &[&str]) -> Object {
    let label = format!("{}/aggregate-to-{name}", Resource::CLUSTER_ROLES.group);
    let role = ClusterRole { metadata: labelled(string_map(&[(&label, "true")])), ..rbac::cluster_role(rules(verbs)) };
    Object::new(Resource::CLUSTER_ROLES, &Key::cluster(format!("karmada-{name}")), json!(role))
}

/// As with a ResourceQuota, whoever is limited by a quota may read it and not change it.
fn rules(verbs: &[&str]) -> Vec<PolicyRule> {
    let rule = |kind: &Kind, verbs: &[&str]| rbac::rule(kind.group, &[kind.plural], verbs);
    // A patch pauses, resumes or aborts. The guards in `rollouts` keep it from approving.
    let read_and_patch: Vec<&str> =
        verbs.iter().copied().filter(|verb| READ.contains(verb) || *verb == "patch").collect();
    let others = [rule(&kinds::QUOTA, &READ[..]), rule(&STAGED_ROLLOUT, &read_and_patch)];
    let overrides = verbs.contains(&"create").then_some(&kinds::OVERRIDE_POLICY);
    let usage = rbac::rule(metrics::RESOURCE_GROUP, &["pods"], &["get", "list"]);
    KINDS.iter().chain(overrides).map(|kind| rule(kind, verbs)).chain(others).chain([usage]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_editor_can_only_read_quotas() {
        let on_quotas =
            rules(&WRITE).into_iter().filter(|rule| rule.resources == Some(vec![kinds::QUOTA.plural.to_owned()]));
        assert_eq!(Vec::from_iter(on_quotas.map(|rule| rule.verbs)), [READ]);
    }
}
