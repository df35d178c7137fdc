//! The one place that decides whether a copy may leave a member, whatever has asked for that.

use std::sync::Arc;

use navarch_api::Key;
use navarch_api::binding::Binding;
use navarch_api::policy::PurgeMode;

use super::copies::is_held_by_rollout;
use super::deletion::is_claimed;
use super::unbound::{is_synced_namespace, namespace_manifest};
use crate::action::{Action, Terms};
use crate::index::{Index, TrackedWork};
use crate::pass::Pass;
use crate::reason::Keep;
use crate::stored::StoredWork;

/// Why a Work is no longer wanted.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// Its binding does not have the cluster any more. `is_replaced` says whether the new copies are applied.
    Moved { binding: &'a Binding, is_replaced: bool },
    /// Its binding has the cluster, but this is not the Work that it wants there: an override has renamed the copy, or
    /// no Work can be made at all.
    Renamed { binding: &'a Binding, is_replaced: bool },
    /// An eviction with `purgeMode: Directly`: the copy goes before its replacement comes.
    Purged { binding: &'a Binding },
    /// Its binding is deleted or gone. `is_preserved` says whether that or its policy asked for copies to stay.
    Unbound { is_preserved: bool },
    /// Its FederatedResourceQuota no longer has an assignment for the cluster.
    Unassigned,
    /// The Cluster is being deleted. `holds_preserved` is for a Namespace in which some object is to stay.
    ClusterDeleted { holds_preserved: bool },
}

pub fn decide(index: &Index, pass: &Pass, work: &TrackedWork, cause: Cause) -> Action {
    let (stored, terms) = (Arc::clone(&work.work), terms(work, cause));
    if let Some(why) = reason_to_keep(index, work, cause) {
        return Action::Keep { work: stored, terms, why };
    }
    // Deleting a synced Namespace would empty it, so its Work goes back to namespace sync.
    if let Some(object) = work.object.as_ref().filter(|_| is_synced_namespace(work))
        && let Ok(namespace) = index.synced_namespace(&object.name)
        && let Some(cluster) = index.open_cluster(work.cluster())
    {
        return match namespace_manifest(index, pass, namespace, cluster) {
            Some(manifest) => Action::Apply(Box::new(manifest)),
            None => Action::Keep { work: stored, terms, why: Keep::Synced },
        };
    }
    if terms.preserves { Action::Release(stored) } else { Action::Remove(stored) }
}

fn reason_to_keep(index: &Index, work: &StoredWork, cause: Cause) -> Option<Keep> {
    let cluster = work.cluster();
    match cause {
        Cause::Moved { binding, is_replaced } | Cause::Renamed { binding, is_replaced } => {
            if binding.spec.suspends(cluster) {
                return Some(Keep::Suspended);
            }
            if !is_replaced {
                return Some(Keep::Unreplaced);
            }
            if is_evicted_gracefully(binding, cluster) {
                return Some(Keep::Evicting);
            }
            let is_moved = matches!(cause, Cause::Moved { .. });
            if (is_moved && has_parent_in(index, binding, cluster)) || is_held_by_rollout(index, work) {
                return Some(Keep::InUse);
            }
            (is_moved && may_have_unknown_parent(index, binding, cluster)).then_some(Keep::Rebinding)
        }
        Cause::Purged { binding } => binding.spec.suspends(cluster).then_some(Keep::Suspended),
        Cause::Unbound { .. } => is_held_by_rollout(index, work).then_some(Keep::InUse),
        Cause::Unassigned | Cause::ClusterDeleted { .. } => None,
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
        Cause::Unbound { is_preserved: must_stay } | Cause::ClusterDeleted { holds_preserved: must_stay } => {
            Terms { preserves: work.preserves || must_stay, ..Terms::of(work) }
        }
        Cause::Unassigned => Terms::of(work),
    }
}

fn is_evicted_gracefully(binding: &Binding, cluster: &str) -> bool {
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
