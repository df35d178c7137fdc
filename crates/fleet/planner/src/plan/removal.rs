//! The one place that decides whether a copy may leave a member, whatever has asked for that.
//!
//! A copy stays for as long as there is a [`Keep`]. After that, one that holds data is released, unless its own template
//! is deleted. The member has one more look, at what only it can see, and can then only release what this would remove.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::Binding;
use navarch_api::policy::PurgeMode;
use navarch_api::removal::{Removal, may_own_claims, may_serve_stateful_set};
use navarch_api::{Key, ObjectRef};

use super::copies::is_held_by_rollout;
use super::deletion::is_claimed;
use super::leaving::has_leaving_workload;
use super::unbound::{is_confined, is_synced_namespace, namespace_manifest};
use crate::action::{Action, Terms};
use crate::brake::HeldRemovals;
use crate::dependency::declared_dependencies;
use crate::index::{Index, TrackedWork};
use crate::pass::Pass;
use crate::reason::Keep;
use crate::reschedule::never_runs_twice;
use crate::stored::StoredWork;

/// `helm uninstall` deletes a workload a moment before its volume claim, which must not count as dropped meanwhile.
pub const DROP_DELAY: SignedDuration = SignedDuration::from_secs(3);

/// Why a Work is no longer wanted.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// Its binding does not have the cluster any more. `is_replaced` says whether the new copies are applied.
    Moved { binding: &'a Binding, is_replaced: bool, now: Timestamp },
    /// Its binding has the cluster, but this is not the Work that it wants there: an override has renamed the copy, or
    /// no Work can be made at all.
    Renamed { binding: &'a Binding, is_replaced: bool },
    /// An eviction with `purgeMode: Directly`: the copy goes before its replacement comes.
    Purged { binding: &'a Binding },
    /// Its binding has the cluster, and the revision of its release that the cluster is to have does not have this copy.
    Withdrawn { binding: &'a Binding },
    /// `is_preserved` says whether its binding or its policy asked for copies to stay.
    TemplateDeleted { is_preserved: bool },
    /// The same for a hand-written binding, whose template stays.
    BindingDeleted { is_preserved: bool },
    /// Its FederatedResourceQuota no longer has an assignment for the cluster, or its Service no such endpoints.
    Unassigned,
    /// The Cluster is being deleted. `is_moving` says whether the copy's replacement is on its way.
    ClusterDeleted { is_moving: bool },
}

pub fn decide(index: &Index, pass: &Pass, work: &TrackedWork, cause: Cause) -> Action {
    let (stored, terms) = (Arc::clone(&work.work), terms(work, cause));
    if let Some(why) = reason_to_keep(index, pass, work, cause) {
        return Action::Keep { work: stored, terms, why };
    }
    // A synced Namespace is in every cluster, so its Work goes back to namespace sync.
    if let Some(object) = work.object.as_ref().filter(|_| is_synced_namespace(work))
        && let Ok(namespace) = index.synced_namespace(&object.name)
        && let Some(cluster) = index.open_cluster(work.cluster()).filter(|cluster| !is_confined(cluster))
    {
        return match namespace_manifest(index, pass, namespace, cluster) {
            Some(manifest) => Action::Apply(Box::new(manifest)),
            None => Action::Keep { work: stored, terms, why: Keep::Synced },
        };
    }
    // A release that was ordered, and cut off before the Work's deletion, stands.
    let ordered = work.removal.filter(|_| work.holds_data && work.preserves);
    let removal = match cause {
        Cause::TemplateDeleted { .. } => ordered.unwrap_or(Removal::TemplateDeleted),
        Cause::BindingDeleted { .. } => Removal::BindingDeleted,
        _ if index.open_cluster(work.cluster()).is_none() => Removal::ClusterRemoved,
        Cause::Purged { .. } => Removal::Purged,
        Cause::Moved { binding, .. } if never_runs_twice(&binding.spec) => Removal::Purged,
        _ => Removal::Moved,
    };
    // Karmada's agent knows only whether to preserve, so that is set for data too.
    let preserves = terms.preserves || (work.holds_data && removal != Removal::TemplateDeleted);
    let must_be_told = may_hold_data(work) || removal == Removal::Purged;
    let terms = Terms { preserves, removal: must_be_told.then_some(removal), ..terms };
    if preserves { Action::Release(stored, terms) } else { Action::Remove(stored, terms) }
}

/// Whether the member must be told why the copy goes, which costs a write.
pub fn may_hold_data(work: &StoredWork) -> bool {
    let is_holder =
        |it: &ObjectRef| it.is_namespace() || it.is_crd() || it.is("apps", "StatefulSet") || may_own_claims(it);
    work.holds_data || work.object.as_ref().is_some_and(|it| is_holder(it) || may_serve_stateful_set(it))
}

fn reason_to_keep(index: &Index, pass: &Pass, work: &StoredWork, cause: Cause) -> Option<Keep> {
    let cluster = work.cluster();
    match cause {
        Cause::Moved { binding, .. }
        | Cause::Renamed { binding, .. }
        | Cause::Purged { binding }
        | Cause::Withdrawn { binding }
            if binding.hold_in(cluster).is_some() =>
        {
            Some(Keep::Held)
        }
        Cause::Moved { binding, is_replaced, now } => {
            if let Some(why) = awaits_replacement(binding, cluster, is_replaced) {
                Some(why)
            } else if has_parent_in(index, binding, cluster) || is_held_by_rollout(index, work) {
                Some(Keep::InUse)
            } else if !work.holds_data && has_leaving_workload(index, binding, cluster) {
                Some(Keep::Serving)
            } else if may_have_unknown_parent(index, binding, cluster) {
                Some(Keep::Rebinding)
            } else {
                // An explanation says where things end.
                let is_dropped = work.holds_data && binding.spec.target_names().next().is_none() && !pass.explains;
                (is_dropped && now < index.changed_at(binding) + DROP_DELAY).then_some(Keep::JustDropped)
            }
        }
        Cause::Renamed { binding, is_replaced } => {
            let is_in_use = || is_held_by_rollout(index, work).then_some(Keep::InUse);
            awaits_replacement(binding, cluster, is_replaced).or_else(is_in_use)
        }
        Cause::Purged { binding } | Cause::Withdrawn { binding } => {
            binding.spec.suspends(cluster).then_some(Keep::Suspended)
        }
        Cause::TemplateDeleted { .. } | Cause::BindingDeleted { .. } => {
            is_held_by_rollout(index, work).then_some(Keep::InUse)
        }
        Cause::Unassigned => None,
        // Nothing can be removed from a cluster that is down, so nothing waits there.
        Cause::ClusterDeleted { .. } if !index.is_ready(cluster) => None,
        Cause::ClusterDeleted { is_moving: true } => Some(Keep::Evicting),
        Cause::ClusterDeleted { is_moving: false } => {
            let binding = index.binding(work.binding.as_ref()?)?;
            let is_dependency = binding.spec.placement.is_none();
            let is_needed = match is_dependency {
                true => has_parent_in(index, binding, cluster) && declares_nothing(binding),
                false => has_leaving_workload(index, binding, cluster),
            };
            is_needed.then_some(Keep::Serving)
        }
    }
}

/// Dependencies that wait for each other would never leave.
fn declares_nothing(binding: &Binding) -> bool {
    declared_dependencies(binding).is_empty()
}

fn awaits_replacement(binding: &Binding, cluster: &str, is_replaced: bool) -> Option<Keep> {
    if HeldRemovals::of(binding).get(cluster).is_some() {
        Some(Keep::Unconfirmed)
    } else if binding.spec.suspends(cluster) {
        Some(Keep::Suspended)
    } else if !is_replaced {
        Some(Keep::Unreplaced)
    } else {
        is_evicted_gracefully(binding, cluster).then_some(Keep::Evicting)
    }
}

/// A Work takes its binding's latest terms, even on its way out. Without a binding it keeps what it has.
fn terms(work: &StoredWork, cause: Cause) -> Terms {
    match cause {
        Cause::Moved { binding, .. } | Cause::Renamed { binding, .. } | Cause::Purged { binding } => {
            let terms = Terms::for_cluster(binding, work.cluster());
            // The workload that had a dependency preserved may be the one that has just left its binding.
            let is_dependency = binding.spec.placement.is_none() && !binding.spec.required_by.is_empty();
            Terms { preserves: terms.preserves || (is_dependency && work.preserves), ..terms }
        }
        // Its template stays on the hub, so nobody has asked for the copy to be preserved.
        Cause::Withdrawn { binding } => Terms { preserves: false, ..Terms::for_cluster(binding, work.cluster()) },
        Cause::TemplateDeleted { is_preserved } | Cause::BindingDeleted { is_preserved } => {
            Terms { preserves: work.preserves || is_preserved, ..Terms::of(work) }
        }
        Cause::Unassigned | Cause::ClusterDeleted { .. } => Terms::of(work),
    }
}

pub fn is_evicted_gracefully(binding: &Binding, cluster: &str) -> bool {
    let mut tasks = binding.spec.graceful_eviction_tasks.iter();
    tasks.any(|task| task.from_cluster == cluster && !task.purge_mode.is_some_and(PurgeMode::is_direct))
}

/// Whether a workload that depends on the binding's template, and has been moved away, still has its copy there.
fn has_parent_in(index: &Index, dependency: &Binding, cluster: &str) -> bool {
    let parents = dependency.spec.required_by.iter().map(|parent| Key::new(&parent.namespace, &parent.name));
    parents.flat_map(|parent| index.works_of_in(&parent, cluster)).any(|work| !work.terminating)
}

/// Only its binding says what a workload depends on. So while one in the cluster is between two bindings, as after
/// `kubectl delete resourcebindings --all`, anything in its namespace that runs no pods may be its dependency.
fn may_have_unknown_parent(index: &Index, binding: &Binding, cluster: &str) -> bool {
    let Some(namespace) = binding.namespace().filter(|_| !binding.spec.runs_pods()) else { return false };
    let works = index.unbound_works(namespace, cluster);
    let mut templates = works.iter().filter_map(|work| index.template(work.object.as_ref()?));
    templates.any(|template| !template.terminating && is_claimed(index, template))
}
