//! Services that are shared between clusters: which endpoints go where, and what their objects' status says.
//!
//! What is wanted follows from the MultiClusterServices and the exports alone, so nothing is counted and nothing can be
//! orphaned. A provider whose endpoints are not known keeps those that were last written.

mod derived;
mod dispatch;
mod exports;
mod providers;
mod requests;

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::condition::{self, Condition};
use navarch_api::keys::annotation::SUCCESS_EVENTS;
use navarch_api::service::MultiClusterService;
use navarch_api::service::clusterset::{ServiceExport, ServiceImport};
use navarch_api::{Key, Subject, abridge};
use serde_json::Value;

pub use self::requests::{asked_of_agent, endpoint_requests, plan_collection};
use super::removal::{self, Cause};
use crate::action::{Plan, Step};
use crate::index::{Index, TrackedWork};
use crate::pass::{Needs, Pass};
use crate::stored::{EndpointsWork, ImportedSlice, StoredTemplate, StoredWork};

/// How many clusters a message names.
const SHOWN: usize = 5;

/// What to do for one Service's name. A write that fails need stop no other.
#[derive(Default)]
pub struct ServicePlan {
    /// The Works, and the Events.
    pub works: Plan,
    /// Deleted Works that only Karmada's finalizers still hold.
    pub released: Vec<Arc<StoredWork>>,
    pub slices: Vec<SliceChange>,
    pub derived: Option<DerivedChange>,
    /// Each of these three is there only if its status is to change.
    pub shared: Option<MultiClusterService>,
    pub export: Option<ServiceExport>,
    pub import: Option<ServiceImport>,
    /// Whether a MultiClusterService that is being deleted has nothing left to wait for.
    pub is_finalized: bool,
}

/// Of the hub's slices of a derived Service.
pub enum SliceChange {
    Create(Value),
    /// With a merge patch.
    Update(Key, Value),
    Delete(Arc<ImportedSlice>),
}

pub enum DerivedChange {
    Create(Value),
    /// With a merge patch.
    Update(Arc<StoredTemplate>, Value),
    /// No update can make it headless, or give it an address. The next plan creates it again.
    Delete(Arc<StoredTemplate>),
}

/// What every step of one Service's plan reads.
#[derive(Clone, Copy)]
struct Context<'a> {
    index: &'a Index,
    pass: &'a Pass,
    key: &'a Key,
    now: Timestamp,
}

pub fn plan_service(index: &Index, key: &Key, pass: &Pass, now: Timestamp) -> Result<ServicePlan, Needs> {
    let (context, mut plan) = (Context { index, pass, key, now }, ServicePlan::default());
    dispatch::plan(context, &mut plan)?;
    exports::plan(context, &mut plan);
    requests::plan_karmadas(context, &mut plan);

    let is_held = |work: &&TrackedWork| {
        work.terminating && matches!(work.endpoints.as_deref(), Some(EndpointsWork::Collected { is_held: true, .. }))
    };
    plan.released.extend(index.works_of_service(key).filter(is_held).map(|tracked| tracked.work.clone()));
    Ok(plan)
}

impl Context<'_> {
    /// Returns whether that is a change.
    fn set(&self, conditions: &mut Vec<Condition>, generation: Option<i64>, condition: Condition) -> bool {
        condition::set(conditions, condition.observed(generation), self.now.into())
    }

    fn note_success(&self, plan: &mut ServicePlan, subject: Subject, reason: &'static str, message: &str) {
        if self.index.asks_for(&self.key.namespace, SUCCESS_EVENTS) {
            plan.works.note(subject, reason, message);
        }
    }
}

fn remove(index: &Index, pass: &Pass, work: &TrackedWork) -> Option<Step> {
    (!work.terminating).then(|| Step::new(work.cluster(), removal::decide(index, pass, work, Cause::Unassigned)))
}

/// A condition's message: `summary`, and then what is amiss in each cluster.
fn with_remarks(summary: String, remarks: &[String]) -> String {
    let more = (remarks.len() > SHOWN).then(|| format!("and {} more", remarks.len() - SHOWN));
    Vec::from_iter([summary].into_iter().chain(remarks.iter().take(SHOWN).cloned()).chain(more)).join("; ")
}

fn list<'a>(clusters: impl Iterator<Item = &'a str>) -> String {
    abridge(&Vec::from_iter(clusters), SHOWN)
}
