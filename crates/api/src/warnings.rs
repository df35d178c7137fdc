//! What is admitted, but will not do what its author expects.

use crate::binding::Binding;
use crate::overrides::Override;
use crate::policy::{FailoverBehavior, Placement, Policy};
use crate::validate::{self, Fault, Field};

pub fn policy(policy: &Policy) -> Vec<Fault> {
    let spec = &policy.spec;
    Field::faults("spec", |field| {
        field.at("association").require(!spec.association, "has no effect; use propagateDeps");
        eviction(field, spec.failover.as_ref(), Some(&spec.placement));
    })
}

pub fn binding(binding: &Binding) -> Vec<Fault> {
    Field::faults("spec", |field| eviction(field, binding.spec.failover.as_ref(), binding.spec.placement.as_ref()))
}

/// Faults that Karmada admits, and that therefore cannot be refused. Each fails once the override is applied.
pub fn overrides(policy: &Override) -> Vec<Fault> {
    let spec = &policy.spec;
    Field::faults("spec", |field| {
        validate::overriders(&field.at("overriders"), &spec.overriders, policy);
        let rules = field
            .each("overrideRules", &spec.override_rules)
            .map(|(field, rule)| (field.at("overriders"), &rule.overriders));
        for (field, overriders) in rules.chain([(field.at("overriders"), &spec.overriders)]) {
            for (field, patch) in field.each("plaintext", &overriders.plaintext) {
                validate::pointer(&field.at("path"), &patch.path);
            }
        }
    })
}

fn eviction(spec: &Field, failover: Option<&FailoverBehavior>, placement: Option<&Placement>) {
    spec.at("failover").require(failover.is_none(), "is not honoured; navarch does not move a workload that fails");
    let Some(placement) = placement else { return };
    for (field, toleration) in spec.each("placement.clusterTolerations", &placement.cluster_tolerations) {
        let problem = "is not honoured; navarch does not evict workloads from a tainted cluster";
        field.at("tolerationSeconds").require(toleration.toleration_seconds.is_none(), problem);
    }
}
