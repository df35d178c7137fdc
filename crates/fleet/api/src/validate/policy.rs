//! Rules for PropagationPolicy and ClusterPropagationPolicy.

use crate::drift::Rules;
use crate::keys::annotation::FAILBACK_AFTER;
use crate::policy::{
    ApplicationFailoverBehavior, Policy, PreemptionBehavior, PropagationSpec, PurgeMode, ResourceSelector,
    StatePreservation, failback_after,
};
use crate::validate::placement::placement;
use crate::validate::{Fault, Field};

pub fn policy(policy: &Policy) -> Vec<Fault> {
    let spec = &policy.spec;
    Field::faults("", |root| {
        let is_delay = policy.annotation(FAILBACK_AFTER).is_none_or(|text| failback_after(text).is_some());
        root.at(&format!("metadata.annotations[{FAILBACK_AFTER}]"))
            .require(is_delay, "is not a duration; write one such as 5m");
        Rules::validate(root, Rules::ANNOTATIONS.map(|key| policy.annotation(key)));
        let field = &root.at("spec");
        field
            .at("resourceSelectors")
            .require(!spec.resource_selectors.is_empty(), "is empty; select at least one kind");
        resource_selectors(field, &spec.resource_selectors, policy.namespace());
        if spec.preemption == PreemptionBehavior::Always {
            for (field, selector) in field.each("resourceSelectors", &spec.resource_selectors) {
                let problem = "a policy that preempts must name each object; add a name, or set preemption to Never";
                field.at("name").require(!selector.name.is_empty(), problem);
            }
        }
        if let Some(suspension) = spec.suspension.as_ref().filter(|suspension| suspension.dispatching) {
            field.at("suspension.dispatchingOnClusters").require(
                suspension.dispatching_on_clusters.as_ref().is_none_or(|it| it.cluster_names.is_empty()),
                "dispatching already suspends every cluster; remove one of the two",
            );
        }
        placement(&field.at("placement"), &spec.placement);
        failover(field, spec);
    })
}

/// What may not change. Check [`policy`] too.
pub fn policy_update(old: &Policy, new: &Policy) -> Vec<Fault> {
    Field::faults("", |field| {
        let scheduler = &old.spec.scheduler_name;
        field.at("spec.schedulerName").require(
            scheduler.is_empty() || *scheduler == new.spec.scheduler_name,
            format_args!("cannot be changed from {scheduler:?}; create a new policy instead"),
        );
        if let Some(id) = old.permanent_id().filter(|id| new.permanent_id() != Some(id)) {
            field
                .at(&format!("metadata.labels[{}]", old.id_label()))
                .report(format_args!("cannot be changed from {id:?}; leave the label out"));
        }
    })
}

pub(crate) fn resource_selectors(spec: &Field, selectors: &[ResourceSelector], namespace: Option<&str>) {
    for (field, selector) in spec.each("resourceSelectors", selectors) {
        if let Some(own) = namespace.filter(|own| !selector.namespace.is_empty() && selector.namespace != *own) {
            field.at("namespace").report(format_args!(
                "a policy in namespace {own:?} cannot select objects in {:?}; move it there, or use the cluster-scoped kind",
                selector.namespace
            ));
        }
    }
}

fn failover(field: &Field, spec: &PropagationSpec) {
    let Some(failover) = &spec.failover else { return };
    if let Some(application) = &failover.application {
        field.at("propagateDeps").require(spec.propagate_deps, "application failover needs it; set it to true");
        application_failover(&field.at("failover.application"), application);
    }
    if let Some(cluster) = &failover.cluster {
        let field = field.at("failover.cluster");
        let known = matches!(cluster.purge_mode, PurgeMode::Directly | PurgeMode::Gracefully);
        field.at("purgeMode").require(known, "is not a mode of cluster failover; use Directly or Gracefully");
        state_preservation(&field, cluster.state_preservation.as_ref());
    }
}

fn application_failover(field: &Field, failover: &ApplicationFailoverBehavior) {
    field
        .at("decisionConditions.tolerationSeconds")
        .require(failover.decision_conditions.toleration_seconds >= 0, "is negative; use 0 or more");
    let grace = field.at("gracePeriodSeconds");
    match (failover.purge_mode.is_graceful(), failover.grace_period_seconds) {
        (true, seconds) => {
            grace.require(seconds.is_some_and(|it| it > 0), "a graceful purge needs time; use 1 or more")
        }
        (false, seconds) => {
            grace.require(seconds.is_none(), "only a graceful purge waits; remove it, or set purgeMode to Gracefully")
        }
    }
    state_preservation(field, failover.state_preservation.as_ref());
}

fn state_preservation(field: &Field, preservation: Option<&StatePreservation>) {
    let Some(preservation) = preservation else { return };
    for (field, rule) in field.each("statePreservation.rules", &preservation.rules) {
        field.at("aliasLabelName").label_key(&rule.alias_label_name);
    }
}
