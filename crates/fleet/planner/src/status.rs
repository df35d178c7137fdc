//! How a binding stands in each of its clusters, from what the members have observed.
//!
//! Every cluster that should have the template gets an item, so one that has not answered cannot be overlooked. Health
//! counts only if it describes the Work's current generation, in a cluster that is Ready.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::{AggregatedStatusItem, Binding, BindingStatus, ReasonCode};
use navarch_api::cluster::ClusterSyncMode;
use navarch_api::condition::{self, Condition};
use navarch_api::ending::Sign;
use navarch_api::keys::annotation::REGISTRATION;
use navarch_api::keys::condition::{FULLY_APPLIED, SCHEDULED};
use navarch_api::keys::reason;
use navarch_api::mask::WITHHELD;
use navarch_api::observation::Outcome;
use navarch_api::shared_work::Sharing;
use navarch_api::work::ResourceHealth;
use serde_json::Value;

use crate::drift;
use crate::index::{Index, TrackedWork};
use crate::reason::Reason;

pub const PENDING: &str = "the cluster has not applied the latest version yet";
const NOT_READY: &str = "the cluster is not Ready; the latest version is applied when it is";
const SUSPENDED: &str = "dispatching is suspended, so the latest version is not applied";

/// How long a silent cluster's answer is waited for. It covers the time that a member gives an object to turn healthy.
const ANSWER_TIMEOUT: SignedDuration = SignedDuration::from_secs(3);
/// The same for a cluster that keeps answering for other Works, and so is getting through a backlog.
const BACKLOG_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

const PROGRESS_INTERVAL: SignedDuration = SignedDuration::from_secs(2);

/// The status that the binding should have. Its items are what the template's status is made from.
///
/// `None` until the binding has been planned as it is now.
pub fn summarize(index: &Index, binding: &Binding, now: Timestamp) -> Option<BindingStatus> {
    let items = items(index, binding, |_| true)?;
    let mut status = index.scheduling_of(binding);
    condition::set(&mut status.conditions, fully_applied(&items).observed(binding.metadata.generation), now.into());
    let common_status = is_abridged(index, binding).then(|| common_status(&items)).flatten().cloned();
    Some(BindingStatus { aggregated_status: items, common_status, ..status })
}

/// Whether the binding has so many clusters that its status is stored abridged, and less often while they differ.
pub fn is_abridged(index: &Index, binding: &Binding) -> bool {
    index.works_of(&binding.key()).nth(Sharing::USUAL_LIMIT).is_some() && index.is_wide(binding)
}

/// The status that most healthy copies have, if most have the same.
fn common_status(items: &[AggregatedStatusItem]) -> Option<&Arc<Value>> {
    let (mut candidate, mut lead) = (None, 0);
    for item in items.iter().filter(|item| item.is_well()) {
        // A copy that has no status would be read as having the common one.
        let status = item.status.as_ref()?;
        match candidate {
            _ if lead == 0 => (candidate, lead) = (Some(status), 1),
            Some(leader) if leader == status => lead += 1,
            _ => lead -= 1,
        }
    }
    candidate
}

/// For how long a binding's status has been held back.
#[derive(Clone, Copy)]
pub struct Wait {
    since: Timestamp,
    all_answered: Option<Timestamp>,
}

/// When to write the binding's status. `wait` is to be kept for the next call.
///
/// Among many clusters, one or another has news all the time until they are all healthy. So such a binding's status is
/// written at intervals until then.
pub fn due(index: &Index, binding: &Binding, wait: &mut Option<Wait>, now: Timestamp) -> Timestamp {
    let Wait { since, all_answered } = wait.get_or_insert(Wait { since: now, all_answered: None });
    let (answers_due, is_paced) = (answers_due(index, binding, *since), is_abridged(index, binding));
    let is_healthy = || index.works_of(&binding.key()).all(|work| !work.is_applied() || work.is_healthy());
    let due = match answers_due {
        Some(due) => due,
        None if is_paced && !is_healthy() => *all_answered.get_or_insert(now) + PROGRESS_INTERVAL,
        None => now,
    };
    if due <= now && (is_paced || answers_due.is_none()) {
        *wait = None;
    }
    due
}

/// Until when to wait for the clusters whose answer is on its way, if the wait began at `since`. `None` if there are
/// none. So a new workload costs one write of its status and not one for each answer, and a cluster that hangs is soon
/// shown as pending.
pub fn answers_due(index: &Index, binding: &Binding, since: Timestamp) -> Option<Timestamp> {
    let key = binding.key();
    let is_pending = |(cluster, reason): &&(String, Option<Reason>)| {
        let mut works = index.works_of_in(&key, cluster);
        let is_due = matches!(reason, None | Some(Reason::Held(_)));
        is_due && index.is_ready(cluster) && !works.any(|work| work.is_answered() && !work.terminating)
    };
    let pending = index.progress(binding)?.clusters.iter().filter(is_pending);
    let last_heard = pending.map(|(cluster, _)| index.last_heard(cluster).unwrap_or(since).max(since)).max()?;
    Some((last_heard + ANSWER_TIMEOUT).min(since + BACKLOG_TIMEOUT))
}

/// Whether the status must be stored without waiting for any cluster. A failure to schedule is news in itself, and the
/// next placement depends on the affinity term in use.
pub fn is_urgent(index: &Index, binding: &Binding) -> bool {
    let (stored, latest) = (&binding.status, index.scheduling_of(binding));
    let failure = |status| condition::find(status, SCHEDULED).filter(|scheduled| !scheduled.is_true());
    let is_new_failure = failure(&latest.conditions).is_some_and(|it| Some(it) != failure(&stored.conditions));
    is_new_failure || stored.scheduler_observed_affinity_name != latest.scheduler_observed_affinity_name
}

/// How a binding's copies fare, for failover. `None` until their Works have been brought in line with it.
pub(crate) fn copies(index: &Index, binding: &Binding) -> Option<Vec<AggregatedStatusItem>> {
    if index.trusts_status(&binding.key()) {
        let mut items = binding.status.aggregated_status.clone();
        for item in items.iter_mut().filter(|item| index.is_down(&item.cluster_name)) {
            item.health = None;
        }
        return Some(items);
    }
    // A copy that waits for a larger share has the one that a move gave it, so its health counts.
    items(index, binding, |reason| *reason != Reason::Unscaled)
}

/// An item for each cluster. A reason for which `counts` is false is overlooked.
fn items(index: &Index, binding: &Binding, counts: impl Fn(&Reason) -> bool) -> Option<Vec<AggregatedStatusItem>> {
    let progress = index.progress(binding)?;
    let mut works: BTreeMap<&str, _> = progress.clusters.iter().map(|(cluster, _)| (cluster.as_str(), None)).collect();
    works.extend(index.works_of(&binding.key()).filter(|work| !work.terminating).map(|it| (it.cluster(), Some(it))));
    let describe = |(cluster, work)| {
        let reason = progress.reason_in(cluster).filter(|reason| counts(reason));
        let may_quote = binding.spec.resource.kind == "Secret" && has_foreign_agent(index, cluster);
        let mut item = item(cluster, work, reason, index.is_ready(cluster), may_quote);
        drift::qualify(index, &mut item, work);
        item
    };
    let mut items = Vec::from_iter(works.into_iter().map(describe));
    drift::sum_up(&mut items);
    Some(items)
}

/// `may_quote` says that the cluster's words could hold a Secret's content.
fn item(
    cluster: &str,
    work: Option<&TrackedWork>,
    reason: Option<&Reason>,
    is_ready: bool,
    may_quote: bool,
) -> AggregatedStatusItem {
    let observation = work.map(TrackedWork::observation).unwrap_or_default();
    let is_applied = observation.outcome.as_ref().is_some_and(Outcome::is_applied);
    // A cluster that a rollout keeps on an earlier revision has what it should, and its health is its own.
    let blocker = reason.filter(|reason| !matches!(reason, Reason::EarlierRevision(_)));
    let refusal = match &observation.outcome {
        Some(Outcome::Failed { message, .. }) => Some(message),
        _ => None,
    };
    let problem = match (blocker, refusal, reason) {
        (Some(reason), ..) | (None, None, Some(reason)) => Some((reason.code(), reason.to_string())),
        (None, Some(_), _) if may_quote => Some((ReasonCode::ApplyFailed, WITHHELD.to_owned())),
        (None, Some(refusal), _) => Some((ReasonCode::ApplyFailed, refusal.clone())),
        _ if is_applied => None,
        _ if work.is_some_and(|work| work.suspended) => Some((ReasonCode::Suspended, SUSPENDED.to_owned())),
        _ if is_ready => Some((ReasonCode::Pending, PENDING.to_owned())),
        _ => Some((ReasonCode::ClusterNotReady, NOT_READY.to_owned())),
    };
    // The end of an earlier Job of the same name is not this one's.
    let can_end = work.and_then(|it| it.object.as_ref()).is_some_and(|it| Sign::of(&it.group, &it.kind).is_some());
    let is_earlier =
        matches!(reason, Some(Reason::EarlierRevision(_) | Reason::AwaitingRollout(_) | Reason::Replacing));
    let observed = observation.first().filter(|_| refusal.is_none() && !(can_end && is_earlier));
    let health = observed.and_then(|observed| observed.health).filter(|_| is_ready && is_applied && blocker.is_none());
    let (code, message) = problem.unzip();
    AggregatedStatusItem {
        cluster_name: cluster.to_owned(),
        status: observed.and_then(|observed| observed.status.clone()).map(Arc::new),
        applied: code.is_none(),
        applied_message: message.unwrap_or_default(),
        reason: code,
        health: Some(health.unwrap_or(ResourceHealth::Unknown)),
        drift: observation.first().and_then(|observed| observed.drift.clone()),
    }
}

/// navarch's own members and agents mask what they report of a Secret. Karmada's agent does not.
pub(crate) fn has_foreign_agent(index: &Index, cluster: &str) -> bool {
    let cluster = index.fleet().get(cluster);
    cluster.is_some_and(|it| it.spec.sync_mode == ClusterSyncMode::Pull && it.annotation(REGISTRATION).is_none())
}

fn fully_applied(items: &[AggregatedStatusItem]) -> Condition {
    let failed = |message| Condition::new(FULLY_APPLIED, false, reason::FULLY_APPLIED_FAILED, message);
    if items.is_empty() {
        return failed("it is placed in no cluster".to_owned());
    }
    let mut behind = BTreeMap::<&str, Vec<&str>>::new();
    for item in items.iter().filter(|item| !item.applied) {
        behind.entry(&item.applied_message).or_default().push(&item.cluster_name);
    }
    if behind.is_empty() {
        let message = "every cluster has applied the latest version";
        return Condition::new(FULLY_APPLIED, true, reason::FULLY_APPLIED_SUCCESS, message);
    }
    let groups: Vec<_> = behind.iter().map(|(why, clusters)| format!("{}: {why}", clusters.join(", "))).collect();
    failed(groups.join("; "))
}
