//! FederatedResourceQuota.

use std::collections::BTreeSet;

use super::{Fault, Field, cluster_name, is_label_key};
use crate::quota::Quota;
use crate::{Quantity, ResourceList};

/// It becomes a label's value.
const LONGEST_NAME: usize = 63;
const AMOUNTS: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const COUNTS: [&str; 9] = [
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

pub fn quota(quota: &Quota) -> Vec<Fault> {
    let spec = &quota.spec;
    Field::faults("", |root| {
        root.at("metadata.name").require(quota.name().len() <= LONGEST_NAME, "is too long; use at most 63 characters");
        limits(&root.at("spec.overall"), &spec.overall);
        let mut seen = BTreeSet::new();
        for (field, assignment) in root.each("spec.staticAssignments", &spec.static_assignments) {
            let cluster = field.at("clusterName");
            cluster_name(&assignment.cluster_name).iter().for_each(|fault| cluster.report(&fault.problem));
            cluster.require_unique(&mut seen, &assignment.cluster_name);
            limits(&field.at("hard"), &assignment.hard);
            for name in assignment.hard.keys().filter(|name| !spec.overall.contains_key(*name)) {
                field.at("hard").at(name).report("is not in spec.overall; add it there");
            }
        }
        for (name, limit) in &spec.overall {
            let assigned: Quantity = spec.static_assignments.iter().filter_map(|it| it.hard.get(name).copied()).sum();
            let problem = format_args!("is less than the {assigned} that staticAssignments hand out; raise it");
            root.at("spec.overall").at(name).require(assigned <= *limit || limit.is_negative(), problem);
        }
    })
}

fn limits(field: &Field, limits: &ResourceList) {
    for (name, amount) in limits {
        let field = field.at(name);
        field.require(is_known(name), "is not a resource that a quota can limit; try cpu, memory or pods");
        field.require(!amount.is_negative(), "is negative; use 0 or more");
        let is_whole = *amount == Quantity::from_value(amount.value());
        field.require(is_whole || !is_counted(name), "is a count; use a whole number");
    }
}

fn is_known(name: &str) -> bool {
    let requested = name.strip_prefix("requests.");
    let is_standard = COUNTS.contains(&name)
        || AMOUNTS.contains(&requested.or(name.strip_prefix("limits.")).unwrap_or(name))
        || requested == Some("storage")
        || requested.unwrap_or(name).starts_with("hugepages-");
    is_label_key(name) && (is_standard || name.contains('/'))
}

/// Objects and extended resources come in whole units.
fn is_counted(name: &str) -> bool {
    COUNTS.contains(&name) || name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}
