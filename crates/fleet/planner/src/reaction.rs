//! What ClusterTaintPolicies and Remedies make of a Cluster's conditions.

use std::collections::BTreeSet;

use navarch_api::Time;
use navarch_api::cluster::Cluster;
use navarch_api::condition;
use navarch_api::reaction::{ConditionRequirement, MatchCondition, Remedy, TaintPolicy};
use navarch_api::taint::{self, Taint};

use crate::affinity::Affinity;

/// The cluster's taints once every policy has had its turn, oldest first. One that ends up staying keeps its time.
pub fn taints<'a>(cluster: &Cluster, policies: impl IntoIterator<Item = &'a TaintPolicy>, now: Time) -> Vec<Taint> {
    let targets =
        |it: &&TaintPolicy| it.spec.target_clusters.as_ref().is_none_or(|it| Affinity::from(it).matches(cluster));
    let mut policies: Vec<_> = policies.into_iter().filter(targets).collect();
    policies.sort_by_key(|policy| (&policy.metadata.creation_timestamp, policy.name()));
    let mut taints = cluster.spec.taints.clone();
    for spec in policies.iter().map(|policy| &policy.spec) {
        for wanted in spec.taints.iter().filter(|it| !taint::follows_readiness(&it.key, it.effect)) {
            let is_it = |taint: &Taint| (&taint.key, taint.effect) == (&wanted.key, wanted.effect);
            if all_hold(cluster, &spec.remove_on_conditions) {
                taints.retain(|taint| !is_it(taint));
            } else if all_hold(cluster, &spec.add_on_conditions) && !taints.iter().any(is_it) {
                let (key, value) = (wanted.key.clone(), wanted.value.clone());
                let new = Taint { key, value, effect: wanted.effect, time_added: Some(now) };
                taints.push(cluster.spec.taints.iter().find(|taint| is_it(taint)).cloned().unwrap_or(new));
            }
        }
    }
    taints.sort_by_key(|taint| cluster.spec.taints.iter().position(|it| it == taint).unwrap_or(usize::MAX));
    taints
}

fn all_hold(cluster: &Cluster, tests: &[MatchCondition]) -> bool {
    let holds = |test: &MatchCondition| {
        let is_listed = status(cluster, &test.condition_type).map(|status| test.status_values.contains(status));
        matches!((test.operator.as_str(), is_listed), ("In", Some(true)) | ("NotIn", Some(false)))
    };
    !tests.is_empty() && tests.iter().all(holds)
}

/// The cluster's `status.remedyActions`.
pub fn remedy_actions<'a>(cluster: &Cluster, remedies: impl IntoIterator<Item = &'a Remedy>) -> Vec<String> {
    let holds = |test: &ConditionRequirement| {
        let is_equal = status(cluster, &test.condition_type).map(|status| *status == test.condition_status);
        matches!((test.operator.as_str(), is_equal), ("Equal", Some(true)) | ("NotEqual", Some(false)))
    };
    let applying = remedies.into_iter().map(|remedy| &remedy.spec).filter(|spec| {
        spec.cluster_affinity.as_ref().is_none_or(|it| it.cluster_names.iter().any(|name| name == cluster.name()))
            && (spec.decision_matches.as_ref())
                .is_none_or(|matches| matches.iter().flat_map(|it| &it.cluster_condition_match).any(holds))
    });
    Vec::from_iter(BTreeSet::from_iter(applying.flat_map(|spec| spec.actions.iter().cloned())))
}

fn status<'a>(cluster: &'a Cluster, type_: &str) -> Option<&'a String> {
    condition::find(&cluster.status.conditions, type_).map(|condition| &condition.status)
}
