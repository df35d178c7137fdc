//! The Clusters.

use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation::{ACCESS, CONFIRM_REMOVAL};
use navarch_api::keys::condition::READY;
use navarch_api::{Gvk, ObjectRef, condition};

use super::{Dirty, Index, Urgency};
use crate::affinity::names_cluster;
use crate::fleet::Fleet;
use crate::reschedule::follows_readiness;

impl Index {
    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// The Cluster, unless it is leaving the fleet and so takes no more Works.
    pub fn open_cluster(&self, name: &str) -> Option<&Arc<Cluster>> {
        self.fleet.get(name).filter(|cluster| !cluster.is_terminating())
    }

    pub fn is_ready(&self, cluster: &str) -> bool {
        self.fleet.get(cluster).is_some_and(|cluster| cluster.is_ready())
    }

    /// Whether it is known not to be Ready. A Cluster that only a file describes may have no condition at all.
    pub(crate) fn is_down(&self, cluster: &str) -> bool {
        let ready = self.fleet.get(cluster).and_then(|cluster| condition::find(&cluster.status.conditions, READY));
        ready.is_some_and(|ready| !ready.is_true())
    }

    pub fn set_cluster(&mut self, name: &str, new: Option<Arc<Cluster>>) {
        let (old, was_wide) = (self.fleet.get(name).cloned(), self.is_fleet_wide());
        match &new {
            Some(cluster) => self.fleet.insert(cluster.clone()),
            None => {
                self.fleet.remove(name);
                self.works.last_heard.remove(name);
            }
        }
        let (old, new) = (old.as_deref(), new.as_deref());
        self.dirty.push(Dirty::Cluster(name.to_owned()));
        self.mark_newly_unschedulable(old, new);
        self.mark_forms_in(name, old, new, was_wide);

        let nodes = |cluster: &Cluster| cluster.status.node_summary.as_ref().map(|nodes| nodes.total_num);
        if old.and_then(nodes) != new.and_then(nodes) {
            self.mark_counted_daemon_sets();
        }

        let is_retargeted = !old.zip(new).is_some_and(|(old, new)| is_same_target(old, new));
        let has_flipped = old.map(Cluster::is_ready) != new.map(Cluster::is_ready);
        self.wake_for_cluster(old, new, is_retargeted || has_flipped);
        if is_retargeted {
            self.brake.counts.clear();
            self.mark_concerned(name, [old, new]);
            self.mark_unbound_works(name);
        }
        if has_flipped {
            self.mark_bindings(follows_readiness);
        }
        if has_flipped || old.map(|it| it.status.reports_drift) != new.map(|it| it.status.reports_drift) {
            let bindings: Vec<_> = self.works_in(name).filter_map(|work| work.binding.clone()).collect();
            self.dirty.extend(bindings.into_iter().map(Dirty::Status));
        }
        if is_retargeted || has_flipped {
            self.mark_rollouts_under_way();
            self.mark_services_in(name);
        }
        if old.is_none() {
            self.dirty.extend(self.finalizers_due(self.works_in(name)));
        }
    }

    /// Marks the cluster's synced namespaces, quotas and unified auth.
    pub(super) fn mark_unbound_works(&mut self, cluster: &str) {
        self.dirty.extend([Dirty::UnifiedAuth(cluster.to_owned()), Dirty::ClusterNamespaces(cluster.to_owned())]);
        self.dirty.extend(self.quotas.keys().cloned().map(Dirty::Quota));
    }

    /// Marks the workloads that are in a cluster, or that either of its versions could be chosen for.
    fn mark_concerned(&mut self, name: &str, versions: [Option<&Cluster>; 2]) {
        let could_choose = |binding: &Binding| {
            let Some(placement) = &binding.spec.placement else { return false };
            versions.iter().flatten().any(|cluster| names_cluster(placement, cluster))
        };
        self.mark_bindings(|binding| {
            binding.spec.target_names().any(|target| target == name)
                || could_choose(binding)
                || follows_readiness(binding)
        });
        let present = self.works_in(name).filter_map(|work| self.binding(work.binding.as_ref()?));
        let present: Vec<_> = present.map(|binding| binding.template()).collect();
        self.mark_templates(present, Urgency::Recheck);
    }

    fn mark_newly_unschedulable(&mut self, old: Option<&Cluster>, new: Option<&Cluster>) {
        let before = old.map_or(&[][..], |old| &old.status.unschedulable);
        for stuck in new.iter().flat_map(|new| &new.status.unschedulable).filter(|it| !before.contains(it)) {
            let deployment = ObjectRef::new(Gvk::new("apps/v1", "Deployment"), &stuck.namespace, &stuck.deployment);
            self.mark_template(deployment, Urgency::Recheck);
        }
    }
}

/// Whether the two versions differ at most in their capacity and conditions.
fn is_same_target(old: &Cluster, new: &Cluster) -> bool {
    old.labels() == new.labels()
        && old.annotation(CONFIRM_REMOVAL) == new.annotation(CONFIRM_REMOVAL)
        && old.annotation(ACCESS) == new.annotation(ACCESS)
        && old.has_tunnel() == new.has_tunnel()
        && old.spec == new.spec
        && old.is_terminating() == new.is_terminating()
        && old.status.api_enablements == new.status.api_enablements
}
