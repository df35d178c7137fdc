//! Counts the objects that one edit takes out of each cluster, by scheduling every binding that it concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::keys::annotation::{CLUSTER_POLICY_NAME, POLICY_NAME};
use navarch_api::keys::label;
use navarch_api::policy::{Placement, Policy};
use navarch_api::{GroupKind, Key, ObjectRef};

use super::{Edit, applied_placement};
use crate::allowed::AllowedClusters;
use crate::bind::is_own;
use crate::claim::{Policies, claim};
use crate::dependency::declared_dependencies;
use crate::fleet::Fleet;
use crate::index::Index;
use crate::schedule::{Outcome, Request, Trigger, schedule};

/// The counts that have been made since the last edit, by the code of their edit. Without them, an edit that concerns
/// N bindings would schedule each of them N times.
#[derive(Default)]
pub struct Counts(Mutex<BTreeMap<String, Departures>>);

#[derive(Default)]
pub struct Departures {
    /// The bindings that leave each cluster.
    pub by_cluster: BTreeMap<String, BTreeSet<Key>>,
}

impl Counts {
    /// How many objects `edit` takes out of the cluster, of which `binding`'s is one.
    pub(super) fn of(&self, index: &Index, edit: &Edit, binding: &Binding, cluster: &str, now: Timestamp) -> usize {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let departures = known.entry(edit.code()).or_default();
        if departures.by_cluster.get(cluster).is_none_or(|leaving| !leaving.contains(&binding.key())) {
            *departures = Counter { index, fleet: index.fleet(), policies: index.policies(), now }.count(edit);
        }
        let leaving = departures.by_cluster.entry(cluster.to_owned()).or_default();
        leaving.insert(binding.key());
        leaving.len()
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

pub struct Counter<'a> {
    index: &'a Index,
    fleet: &'a Fleet,
    policies: &'a Policies,
    now: Timestamp,
}

impl<'a> Counter<'a> {
    /// For an edit that the index has yet to see. `None` if it can take nothing out of any cluster.
    pub fn if_made(index: &'a Index, edit: &Edit, now: Timestamp) -> Option<Departures> {
        let unedited = Self { index, fleet: index.fleet(), policies: index.policies(), now };
        match edit {
            Edit::Policy(policy) => {
                let is_same =
                    index.policies().get(policy.namespace(), policy.name()).is_some_and(|it| it.spec == policy.spec);
                let objects = |binding: &&Arc<Binding>| 1 + dependencies(index, binding).len();
                if is_same || unedited.selected(policy).iter().map(objects).sum::<usize>() <= index.removal_limit() {
                    return None;
                }
                let mut policies = index.policies().clone();
                policies.insert(policy.clone());
                Some(Counter { policies: &policies, ..unedited }.count(edit))
            }
            Edit::Cluster(cluster) => {
                if Edit::Cluster(index.open_cluster(cluster.name())?.clone()).code() == edit.code() {
                    return None;
                }
                let mut fleet = index.fleet().clone();
                fleet.insert(cluster.clone());
                Some(Counter { fleet: &fleet, ..unedited }.count(edit))
            }
        }
    }

    fn count(&self, edit: &Edit) -> Departures {
        let (mut departures, mut disowning) = (Departures::default(), Vec::new());
        match edit {
            Edit::Policy(policy) => {
                for binding in self.selected(policy).into_iter().filter(|it| self.is_claimed_by(policy, it)) {
                    departures.add(binding, self.left_for(&policy.spec.placement, binding));
                    disowning.extend((!policy.spec.propagate_deps).then_some(binding.key()));
                }
            }
            Edit::Cluster(cluster) => {
                let works = self.index.works_in(cluster.name()).filter(|work| !work.terminating);
                for binding in works.filter_map(|work| self.index.binding(work.binding.as_ref()?)) {
                    let (outcome, mut left) = self.reschedule(Binding::clone(binding));
                    let is_lost =
                        matches!(outcome, Outcome::Placed(Trigger::ClusterLost { .. } | Trigger::SpreadBroken));
                    left.retain(|name| is_lost && name == cluster.name());
                    departures.add(binding, left);
                }
            }
        }
        self.add_dependencies(&mut departures, &disowning.into_iter().collect());
        departures
    }

    /// The bindings of the templates that the policy may select. Until a kind is listed, its bindings stand for them.
    fn selected(&self, policy: &Policy) -> Vec<&'a Arc<Binding>> {
        let (index, mut found) = (self.index, BTreeMap::new());
        for selector in &policy.spec.resource_selectors {
            let kind = GroupKind::new(&selector.api_version, &selector.kind);
            let templates =
                index.select_templates(&kind, policy.namespace().unwrap_or(&selector.namespace), &selector.name);
            let own = templates.into_iter().filter(|template| !template.terminating);
            let own =
                own.filter_map(|it| index.bindings_of(&it.reference()).find(|binding| is_own(&it.facts, binding)));
            found.extend(own.map(|binding| (binding.key(), binding)));
            if index.awaits_listing(&kind) {
                let of_kind = index.bindings().filter(|binding| binding.template().group_kind() == kind);
                found.extend(of_kind.map(|binding| (binding.key(), binding)));
            }
        }
        found.into_values().filter(|binding| !binding.is_terminating()).collect()
    }

    fn is_claimed_by(&self, policy: &Policy, binding: &Binding) -> bool {
        match (self.index.template(&binding.template()), policy.namespace()) {
            (Some(template), _) => {
                claim(&template.facts, self.policies).policy.is_some_and(|it| it.key() == policy.key())
            }
            (None, None) => binding.annotation(CLUSTER_POLICY_NAME) == Some(policy.name()),
            (None, namespace) => {
                (binding.namespace(), binding.annotation(POLICY_NAME)) == (namespace, Some(policy.name()))
            }
        }
    }

    /// The clusters that the binding leaves once it has this placement.
    fn left_for(&self, placement: &Placement, binding: &Binding) -> Vec<String> {
        if applied_placement(binding).as_ref() == Some(placement) {
            return Vec::new();
        }
        let mut edited = binding.clone();
        edited.spec.placement = Some(placement.clone());
        // One that has lost its policy is about to be claimed by this one.
        let labels = edited.metadata.labels.get_or_insert_default();
        labels.entry(label::POLICY_ID.to_owned()).or_default();
        self.reschedule(edited).1
    }

    fn reschedule(&self, mut binding: Binding) -> (Outcome, Vec<String>) {
        let (index, anywhere) = (self.index, AllowedClusters::default());
        let allowed = binding.namespace().and_then(|name| index.namespace(name)).map_or(&anywhere, |it| &it.allowed);
        binding.status = index.scheduling_of(&binding);
        let (reservations, neighbours) = (index.reservations(), index.neighbours());
        let after = schedule(&Request {
            binding: &binding,
            fleet: self.fleet,
            reservations,
            neighbours,
            allowed,
            now: self.now,
        });
        let staying: BTreeSet<_> = after.clusters.iter().map(|target| &target.name).collect();
        let left = binding.spec.clusters.iter().map(|target| &target.name).filter(|name| !staying.contains(name));
        (after.outcome.clone(), left.filter(|name| index.open_cluster(name).is_some()).cloned().collect())
    }

    /// A dependency leaves a cluster with the last of its workloads there, or when they stop propagating it.
    fn add_dependencies(&self, departures: &mut Departures, disowning: &BTreeSet<Key>) {
        let parents = departures.by_cluster.values().flatten().chain(disowning);
        let namespaces: BTreeSet<_> = parents.map(|parent| parent.namespace.clone()).collect();
        for dependency in namespaces.iter().flat_map(|namespace| self.index.bindings_in(namespace)) {
            let mut is_needed = BTreeMap::from_iter(dependency.spec.clusters.iter().map(|it| (&it.name, true)));
            for parent in &dependency.spec.required_by {
                let key = Key::new(&parent.namespace, &parent.name);
                for cluster in parent.clusters.iter().map(|target| &target.name) {
                    let leaves = departures.by_cluster.get(cluster).is_some_and(|leaving| leaving.contains(&key));
                    *is_needed.entry(cluster).or_default() |= !leaves && !disowning.contains(&key);
                }
            }
            departures.add(
                dependency,
                is_needed.into_iter().filter(|(_, is_needed)| !is_needed).map(|(name, _)| name.clone()),
            );
        }
    }
}

impl Departures {
    fn add(&mut self, binding: &Binding, clusters: impl IntoIterator<Item = String>) {
        for cluster in clusters {
            self.by_cluster.entry(cluster).or_default().insert(binding.key());
        }
    }
}

fn dependencies(index: &Index, parent: &Binding) -> Vec<ObjectRef> {
    declared_dependencies(parent).iter().flat_map(|it| index.resolve(it)).map(|template| template.reference()).collect()
}
