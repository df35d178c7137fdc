//! Every decision about where an object goes and what it looks like there, each with its reason.
//!
//! Nothing here does I/O, reads a clock or knows what a kind means, so the controllers, `plan` and `explain`
//! cannot disagree. The steps, in order:
//!
//! 1. [`Template::of`] reduces an object to a few facts, and [`Skips`] says whether it stays on the hub.
//! 2. [`claim`] picks its policy from [`Policies`]; [`nearest`] explains why there is none.
//! 3. [`bind`] joins the two in a binding.
//! 4. [`schedule`] chooses clusters from a [`Fleet`]; [`Schedule::apply`] records the choice in the binding, and
//!    [`Schedule::verdicts`] explains it cluster by cluster. [`steer`] is the same with failover, failback and quota.
//! 5. [`render`] makes each cluster's manifest with the [`Overrides`] selected, and [`stamp`] marks it as ours.
//!
//! [`rollout`] says which revision of an object step 5 renders for a cluster.
//!
//! [`summarize`] is the members' side: it turns nodes and pods into the capacity that step 4 reads.

mod affinity;
mod allowed;
pub mod annotation;
mod autoscaled;
mod bind;
mod capacity;
mod claim;
mod fleet;
mod index;
mod json;
mod mask;
mod overrides;
mod prune;
pub mod quota;
pub mod reaction;
mod render;
pub mod rollout;
mod schedule;
mod selector;
mod skips;
mod stamp;
pub mod standing;
mod steer;
mod template;
mod tracking;
mod webster;

pub use crate::affinity::{AffinityMiss, names_cluster};
pub use crate::allowed::{AllowedClusters, NotAllowed};
pub use crate::autoscaled::autoscaled_total;
pub use crate::bind::{Shape, bind, only_follows_edit, safeguard};
pub use crate::capacity::{
    CAPACITY_SIZE_LIMIT, InFlight, Limit, NodeFacts, PodFacts, QuotaFacts, Reservations, Room, in_flight, quota_room,
    summarize, unschedulable,
};
pub use crate::claim::{
    Activation, Claim, ClaimReason, MetadataChanges, Nearest, Policies, Release, Released, claim, nearest,
};
pub use crate::fleet::Fleet;
pub use crate::index::PolicyRef;
pub use crate::mask::{mask, mask_pair};
pub use crate::overrides::{AppliedRule, Cause, OverrideError, Overrides, RuleRef, Step, Warning, WarningKind};
pub use crate::prune::prune;
pub use crate::render::{Rendered, Revision, Share, render, render_traced};
pub use crate::schedule::{
    Failure, Neighbours, Outcome, PassedOver, Reason, Rejection, Request, Schedule, Skipped, Trigger, Verdict, schedule,
};
pub use crate::selector::{SelectorMiss, Specificity};
pub use crate::skips::{DEFAULT_SKIPPED_NAMESPACES, Skip, Skips, SkipsError};
pub use crate::stamp::{
    BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS, BindingStamp, Stamp, record_managed_keys, stamp, template_generation,
};
pub use crate::steer::{
    Circumstances, Move, Steered, Wait, follows_health, follows_readiness, hand_over_state, is_steered, shares, steer,
};
pub use crate::template::Template;
pub use crate::tracking::withhold_tracking;
