//! ClusterTaintPolicy.

use std::collections::BTreeSet;

use super::{Fault, Field};
use crate::reaction::TaintPolicy;

pub fn taint_policy(policy: &TaintPolicy) -> Vec<Fault> {
    Field::faults("spec", |spec| {
        let mut seen = BTreeSet::new();
        for (field, taint) in spec.each("taints", &policy.spec.taints) {
            // The policy writes past the Cluster's own admission, so its taints are checked here.
            field.at("key").label_key(&taint.key);
            field.at("value").label_value(&taint.value);
            field.require_unique(&mut seen, format!("{}:{}", taint.key, taint.effect.as_str()));
        }
    })
}
