//! Every decision about where an object goes and what it looks like there, each with its reason.
//!
//! Start at [`plan`]. It reads an [`Index`] of the hub and says, for one template, what to write and what to do in each
//! cluster. Nothing here does I/O, reads a clock or knows what a kind means, so the controllers, `navarch plan` and
//! `navarch explain` cannot disagree: the first carry a plan out on the hub, and the others in a [`DryRun`].
//!
//! The steps of a plan can also be called alone:
//!
//! 1. [`Template::of`] reduces an object to a few facts, and [`Skips`] says whether it stays on the hub.
//! 2. [`claim`] picks its policy from [`Policies`]; [`nearest`] explains why there is none.
//! 3. [`bind`] joins the two in a binding.
//! 4. [`schedule`] chooses clusters from a [`Fleet`]; [`Schedule::apply`] records the choice in the binding, and
//!    [`Schedule::verdicts`] explains it cluster by cluster. [`reschedule`] is the same with failover, failback and quota.
//! 5. [`render`] makes each cluster's manifest with the [`Overrides`] selected, and [`stamp`] marks it as ours.
//!
//! [`rollout`] says which revision of an object step 5 renders for a cluster, and [`status`] sums up what the members
//! have observed. [`summarize`] is the members' side: it turns nodes and pods into the capacity that step 4 reads.

mod action;
pub mod affected;
mod affinity;
mod allowed;
pub mod annotation;
pub mod autoscale;
mod autoscaled;
mod bind;
pub mod brake;
pub mod by_cluster;
mod capacity;
mod claim;
mod dependency;
mod digest_key;
mod drift;
mod dry_run;
pub mod fields;
mod first_delivery;
mod fleet;
mod hub_choices;
mod hub_values;
mod index;
pub mod job_ttl;
mod json;
mod overrides;
mod pass;
mod plan;
mod policy_index;
mod prune;
pub mod quota;
pub mod reaction;
mod reason;
mod render;
mod reschedule;
pub mod rollout;
mod schedule;
pub mod search;
mod secret_copies;
mod selector;
pub mod sharing;
mod skips;
mod small_map;
mod stamp;
pub mod status;
mod stored;
mod template;
pub mod tolerance;
mod tracking;
mod versions;
mod wanted;
mod webster;

pub use navarch_api::interpretation::Shape;

pub use crate::action::{
    Action, BindingChange, ClaimChange, Event, Explanation, Manifest, Placement, Plan, Progress, Step, Terms, Then,
};
pub use crate::affinity::{AffinityMiss, names_cluster};
pub use crate::allowed::{AllowedClusters, NotAllowed};
pub use crate::autoscaled::autoscaled_total;
pub use crate::bind::{bind, is_own};
pub use crate::capacity::{
    CAPACITY_SIZE_LIMIT, InFlight, Limit, NodeFacts, PodFacts, QuotaFacts, Reservations, Room, in_flight, quota_room,
    summarize, unschedulable,
};
pub use crate::claim::{
    Activation, Claim, ClaimReason, MetadataChanges, NearMisses, Nearest, Policies, Release, Released, claim, nearest,
};
pub use crate::dependency::{Dependency, declared_dependencies, listed_dependencies};
pub use crate::dry_run::DryRun;
pub use crate::fleet::Fleet;
pub use crate::hub_choices::forget_hub_choices;
pub use crate::hub_values::HubValues;
pub use crate::index::{Dirty, Index, NotSynced, TrackedWork, Urgency};
pub use crate::overrides::{AppliedRule, Cause, OverrideError, Overrides, RuleRef, TraceStep, Warning, WarningKind};
pub use crate::pass::{Document, Existence, Need, Needs, Pass};
pub use crate::plan::services::{
    DerivedChange, ServicePlan, SliceChange, asked_of_agent, endpoint_requests, plan_collection, plan_service,
};
pub use crate::plan::{
    NewPart, ProxyUsers, RolloutChange, RolloutPlan, event_subject, plan, plan_cluster_removal, plan_namespace,
    plan_orphans, plan_quota, plan_rollout, plan_unified_auth, quota_status,
};
pub use crate::policy_index::PolicyRef;
pub use crate::prune::prune;
pub use crate::reason::{Keep, Reason, RolloutWait};
pub use crate::render::{Rendered, Revision, Share, render, render_traced};
pub use crate::reschedule::{
    Decision, Move, Observed, Wait, follows_health, follows_readiness, hand_over_state, is_moving, may_move,
    reschedule, shares,
};
pub use crate::schedule::{
    Failure, Neighbours, Outcome, PassedOver, Rejection, Request, Schedule, Skipped, Trigger, Verdict, VerdictReason,
    schedule,
};
pub use crate::selector::{SelectorMiss, Specificity};
pub use crate::skips::{DEFAULT_SKIPPED_NAMESPACES, Skip, Skips, SkipsError};
pub use crate::small_map::SmallMap;
pub use crate::stamp::{BindingStamp, Stamp, record_managed_keys, stamp, template_generation};
pub use crate::stored::{
    ImportedSlice, StoredNamespace, StoredPart, StoredSharedWork, StoredTemplate, StoredWork, condense, has_status,
    has_verdict,
};
pub use crate::template::Template;
pub use crate::tracking::withhold_tracking;
pub use crate::versions::VersionsInUse;
