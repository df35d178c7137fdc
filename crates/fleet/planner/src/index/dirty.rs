//! The keys that a change calls for another look at.

use navarch_api::{Key, ObjectRef};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dirty {
    /// For [`crate::plan`]. `priority` is zero unless the template competes for room.
    Template { template: ObjectRef, urgency: Urgency, priority: i32 },
    /// For [`crate::plan_orphans`]: a binding that Works name, and that may not exist.
    Orphans(Key),
    /// For [`crate::plan_rollout`]: an object or a release.
    Rollout(ObjectRef),
    /// A stored part of a revision that may be of no more use.
    Revision(String),
    /// For [`crate::plan_namespace`], in every cluster.
    Namespace(String),
    /// The same for every namespace, in one cluster.
    ClusterNamespaces(String),
    /// For [`crate::plan_unified_auth`].
    UnifiedAuth(String),
    /// For [`crate::plan_quota`].
    Quota(Key),
    /// For [`crate::plan_service`]: the name of a Service that is shared between clusters.
    Service(Key),
    /// A cluster whose [`crate::endpoint_requests`] may have changed.
    Collection(String),
    /// A Cluster's finalizer, execution namespace or removal.
    Cluster(String),
    /// A policy that is being deleted, and may have released its last claim.
    Policy(Key),
    /// A namespace whose templates may have to follow an autoscaler.
    Autoscalers(String),
    /// A kind that is not watched has been named.
    Kinds,
    /// A Work that asks something new of its member.
    Delivery { work: Key, is_edit: bool },
    /// A Work that must gain its finalizer, or may lose it.
    WorkFinalizer(Key),
    /// For [`crate::sharing::plan_upkeep`]: the name of Works that are not stored as they should be.
    Storage(String),
    /// A binding whose status, or whose template's, may be out of date.
    Status(Key),
    /// A Work whose status is behind its observation.
    Checkpoint { work: Key, is_urgent: bool },
    /// For [`crate::Index::refresh_reservation`].
    Reservation(Key),
}

/// Why a template is dirty, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It is leaving a cluster, or is due to.
    Eviction,
    Edit,
    /// It is new, or what it waited for has come.
    New,
    /// Something around it has changed.
    Recheck,
    /// It has just been listed, and seems to be as it was left.
    Resync,
}
