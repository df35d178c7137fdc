//! Runs the planner on a snapshot of a hub, and tells what happens to each object and why.
//!
//! A snapshot comes from files, from a live hub, or from files laid over a hub. `trial` carries the controllers' own
//! plans out on it in memory, and `tell` turns them into stories. Nothing here decides anything, changes a hub, calls a
//! webhook or prints.
//!
//! - [`plan_files`] and [`plan_live`] say what files would do.
//! - [`inherit`] says what would change if navarch took over from Karmada.
//! - [`explain`] tells the story of one live object, and how its delivery stands.
//! - [`outlook`] says what a drain or an unjoin would do to each copy.
//! - [`Team`] is how the hub itself answers for a user whose rights end at one namespace.
//! - [`status`] sums up a hub, and [`drift`] lists the copies that have been edited.
//! - [`Watched`] answers from watch caches, and also says what the loss of a cluster would do.

mod admit;
mod ask;
mod assume;
mod autoscalers;
mod built_in;
mod compare;
mod definitions;
mod delivery;
mod departure;
pub mod drift;
mod dry_run;
mod error;
mod explain;
mod findings;
mod held;
mod helm;
mod hooks;
mod hub;
mod inherit;
mod loss;
mod manifest;
mod merge;
mod note;
mod overlay;
mod plan;
mod prune;
mod quotas;
mod related;
mod rendering;
mod rollout;
mod rollout_target;
mod rules;
mod scope;
mod secret;
mod snapshot;
mod spelling;
mod status;
mod story;
mod team;
mod tell;
mod trial;
mod watched;
mod waves;
mod world;

pub use crate::admit::Validation;
pub use crate::ask::{
    Answer, ExplainRequest, PlanRequest, explain as explain_for_team, fleet_view, own_namespace, reads_everything,
};
pub use crate::autoscalers::{Autoscaler, Autoscaling, ScheduledRule, unserved_target};
pub use crate::compare::{Action, Change};
pub use crate::delivery::{Delivery, DeliveryState};
pub use crate::departure::{Leave, Outlook, Verb, outlook};
pub use crate::error::Error;
pub use crate::explain::{Explanation, explain};
pub use crate::hub::{PRIORITY_CLASSES, discover, locate};
pub use crate::inherit::{Difference, Inheritance, Mark, inherit};
pub use crate::loss::{Fate, Gain, Loss, Prospect};
pub use crate::manifest::{Recorded, manifests};
pub use crate::note::Note;
pub use crate::overlay::HubChange;
pub use crate::plan::{Options, Plan, plan_files, plan_live};
pub use crate::prune::Prune;
pub use crate::rollout::Stages;
pub use crate::rollout_target::RolloutTarget;
pub use crate::rules::live_rules;
pub use crate::spelling::find_kind;
pub use crate::status::{Alike, Cause, Causes, to_diagnose, unclaimed};
pub use crate::status::{ClusterStatus, Status, Trouble, WorkloadStatus, controllers_stopped, status};
pub use crate::story::{AppliedOverride, Dependency, LeftOut, Placed, State, Story};
pub use crate::team::{FleetView, Team};
pub use crate::watched::Watched;
pub use navarch_planner::fields::{self, FieldChange, between as changed_fields};
