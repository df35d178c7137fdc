//! Where the members of each workload affinity group are, indexed so that a group's size costs nothing.

use std::collections::{BTreeSet, HashMap};

use navarch_api::binding::{Binding, WorkloadAffinityGroups};

/// The scheduled bindings that belong to affinity or anti-affinity groups, by namespace.
#[derive(Clone, Debug, Default)]
pub struct Neighbours(HashMap<String, Namespace>);

#[derive(Clone, Debug, Default)]
struct Namespace {
    bindings: HashMap<String, WorkloadAffinityGroups>,
    together: HashMap<String, Members>,
    apart: HashMap<String, Members>,
}

#[derive(Clone, Debug, Default)]
struct Members {
    all: BTreeSet<String>,
    by_cluster: HashMap<String, BTreeSet<String>>,
}

impl Neighbours {
    /// Records the binding's groups and clusters in place of what was known. Call it with every scheduled binding
    /// before the next is scheduled: one that is in no group costs nothing.
    pub fn insert(&mut self, binding: &Binding) {
        self.remove(binding.namespace(), binding.name());
        let (Some(namespace), Some(groups)) = (binding.namespace(), &binding.spec.workload_affinity_groups) else {
            return;
        };
        if binding.spec.clusters.is_empty() || binding.is_terminating() {
            return;
        }
        let namespace = self.0.entry(namespace.into()).or_default();
        namespace.bindings.insert(binding.name().into(), groups.clone());
        for (index, group) in namespace.indexes(groups).filter(|(_, group)| !group.is_empty()) {
            let members = index.entry(group.clone()).or_default();
            members.all.insert(binding.name().into());
            for target in &binding.spec.clusters {
                members.by_cluster.entry(target.name.clone()).or_default().insert(binding.name().into());
            }
        }
    }

    pub fn remove(&mut self, namespace: Option<&str>, name: &str) {
        let key = namespace.unwrap_or_default();
        let Some(namespace) = self.0.get_mut(key) else { return };
        let Some(groups) = namespace.bindings.remove(name) else { return };
        for (index, group) in namespace.indexes(&groups) {
            let Some(members) = index.get_mut(group) else { continue };
            members.all.remove(name);
            members.by_cluster.retain(|_, names| {
                names.remove(name);
                !names.is_empty()
            });
            if members.all.is_empty() {
                index.remove(group);
            }
        }
        if namespace.bindings.is_empty() {
            self.0.remove(key);
        }
    }

    /// The binding's affinity group and its anti-affinity group.
    pub(super) fn groups_of<'a>(&'a self, binding: &'a Binding) -> (Option<Group<'a>>, Option<Group<'a>>) {
        let namespace = binding.namespace().and_then(|namespace| self.0.get(namespace));
        let Some((namespace, groups)) = namespace.zip(binding.spec.workload_affinity_groups.as_ref()) else {
            return (None, None);
        };
        let group = |index: &'a HashMap<String, Members>, name: &'a str| {
            Some(Group { name, members: index.get(name)?, asker: binding.name() })
        };
        (group(&namespace.together, &groups.affinity_group), group(&namespace.apart, &groups.anti_affinity_group))
    }
}

impl Namespace {
    fn indexes<'a>(
        &'a mut self,
        groups: &'a WorkloadAffinityGroups,
    ) -> impl Iterator<Item = (&'a mut HashMap<String, Members>, &'a String)> {
        [(&mut self.together, &groups.affinity_group), (&mut self.apart, &groups.anti_affinity_group)].into_iter()
    }
}

/// A group's members other than the binding that asks.
pub(super) struct Group<'a> {
    pub(super) name: &'a str,
    members: &'a Members,
    asker: &'a str,
}

impl Group<'_> {
    pub(super) fn are_all_in(&self, cluster: &str) -> bool {
        let others = |names: &BTreeSet<String>| names.len() - usize::from(names.contains(self.asker));
        self.members.by_cluster.get(cluster).map_or(0, others) == others(&self.members.all)
    }

    pub(super) fn one_in(&self, cluster: &str) -> Option<&str> {
        self.members.by_cluster.get(cluster)?.iter().map(String::as_str).find(|name| *name != self.asker)
    }
}
