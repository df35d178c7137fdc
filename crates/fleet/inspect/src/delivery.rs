//! How far one copy has come, from what the controllers last reported.

use navarch_api::binding::{AggregatedStatusItem, ReasonCode, Severity};
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::condition;
use navarch_api::keys::condition::READY;
use navarch_api::work::{ResourceHealth, Update};
use navarch_planner::status::PENDING;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Cause, Note};

const STUCK: &str = "its update is stuck, and the old pods serve";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub cluster: String,
    pub state: DeliveryState,
    pub message: String,
    /// How many pods the copy asks for. An override or an autoscaler makes it differ from the cluster's share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i64>,
    /// Not known while the cluster is not ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i64>,
    /// What the cluster says is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DeliveryState {
    /// The member refused the manifest, the object there is someone else's, no manifest could be made, or it ran
    /// and failed.
    Failed,
    ClusterNotReady,
    /// Applied, and too few of its pods serve. A first start passes through this state.
    Unhealthy,
    /// A change cannot go on: its old pods serve and the new ones do not come, or its old copy cannot be purged.
    Stuck,
    /// It serves while its pods are being replaced.
    Updating,
    /// The cluster has not answered for the current manifest yet.
    Pending,
    /// The cluster keeps what it has, on purpose.
    Held,
    /// Applied, with no word on its health.
    Applied,
    Healthy,
}

impl DeliveryState {
    /// Whether the copy itself needs a person.
    pub fn is_broken(self) -> bool {
        matches!(self, Self::Failed | Self::Unhealthy | Self::Stuck)
    }
}

impl Delivery {
    /// `unready` is the cluster's [`unreadiness`]. `blocked` is what the plan says is in the way, with the state that
    /// it amounts to.
    pub(crate) fn of(
        name: &str,
        unready: Option<String>,
        blocked: Option<(DeliveryState, &Note)>,
        report: Option<&AggregatedStatusItem>,
    ) -> Self {
        let pods = report.map(Pods::of).unwrap_or_default();
        let mut copy = Self {
            cluster: name.into(),
            state: DeliveryState::Pending,
            message: PENDING.into(),
            replicas: pods.wanted,
            ready_replicas: pods.ready.filter(|_| unready.is_none()),
            cause: None,
        };
        match (blocked, unready, report) {
            (Some((DeliveryState::Failed, why)), ..) => copy.set(DeliveryState::Failed, &why.message),
            (_, Some(why), _) => copy.set(DeliveryState::ClusterNotReady, &why),
            (Some((state, why)), ..) => copy.set(state, &why.message),
            (.., Some(report)) if report.drift.as_ref().is_some_and(|drift| drift.is_deleted()) => {
                copy.ready_replicas = Some(0);
                copy.set(DeliveryState::Failed, "it is not there");
            }
            (.., Some(report)) if report.applied => copy.take_health(report, report.health),
            (.., Some(AggregatedStatusItem { applied_message: why, reason, .. })) if !why.is_empty() => {
                copy.set(unapplied(*reason), why);
            }
            _ => {}
        }
        // A copy that keeps what it has can break like any other.
        if let Some(report) = report
            && copy.state == DeliveryState::Held
            && (report.health == Some(ResourceHealth::Unhealthy) || pods.are_lacking())
        {
            let why_held = std::mem::take(&mut copy.message);
            copy.take_health(report, Some(ResourceHealth::Unhealthy));
            copy.message = format!("{}; {why_held}", copy.message);
        }
        Self { message: crate::drift::add_to(copy.message, report), ..copy }
    }

    fn set(&mut self, state: DeliveryState, message: &str) {
        (self.state, self.message) = (state, message.to_owned());
    }

    fn take_health(&mut self, report: &AggregatedStatusItem, health: Option<ResourceHealth>) {
        let (status, counts) = (report.status.as_deref(), self.counts());
        match health {
            Some(ResourceHealth::Healthy) => return self.set(DeliveryState::Healthy, &counts.unwrap_or_default()),
            Some(ResourceHealth::Unhealthy) => self.cause = status.and_then(reported_cause),
            _ => return self.set(DeliveryState::Applied, "its health is not known"),
        }
        match Update::of(status).filter(|update| update.serving) {
            _ if status.is_some_and(has_failed) => self.set(DeliveryState::Failed, "it has failed"),
            Some(Update { stuck: true, .. }) => self.give_up(),
            Some(_) => self.set(DeliveryState::Updating, "its pods are being replaced"),
            None => self.set(DeliveryState::Unhealthy, counts.as_deref().unwrap_or("applied, but not healthy")),
        }
    }

    /// An update whose new pods fail is stuck from now on, and not only once its deadline has passed.
    pub fn take_cause(&mut self, cause: &Cause) {
        if !self.may_have_cause() {
            return;
        }
        if cause.is_fault || self.cause.is_none() {
            self.cause = Some(cause.summary.clone());
        }
        if cause.is_fault && self.state == DeliveryState::Updating {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        self.set(DeliveryState::Stuck, STUCK);
    }

    /// A manifest that was refused has made no pods, and its message is the cause.
    pub(crate) fn may_have_cause(&self) -> bool {
        match self.state {
            DeliveryState::Failed => self.cause.is_some(),
            DeliveryState::Stuck => self.message.starts_with(STUCK),
            state => matches!(state, DeliveryState::Unhealthy | DeliveryState::Updating),
        }
    }

    fn counts(&self) -> Option<String> {
        Some(pods_ready(self.ready_replicas?, self.replicas?))
    }

    /// What follows the counts, if the message starts with them.
    fn after_counts(&self) -> Option<&str> {
        self.message.strip_prefix(&self.counts()?)
    }

    pub(crate) fn without_counts(&self) -> &str {
        self.after_counts().unwrap_or(&self.message)
    }

    /// One message for some copies that differ only in their counts.
    pub(crate) fn sum_up(copies: &[&Self]) -> String {
        let sum =
            |count: fn(&Self) -> Option<i64>| copies.iter().filter_map(|it| count(it)).fold(0, i64::saturating_add);
        let Some(first) = copies.first() else { return String::new() };
        let message = match first.after_counts() {
            Some(rest) => pods_ready(sum(|it| it.ready_replicas), sum(|it| it.replicas)) + rest,
            None => first.message.clone(),
        };
        match &first.cause {
            Some(cause) => format!("{message}; {cause}"),
            None => message,
        }
    }
}

fn pods_ready(ready: i64, wanted: i64) -> String {
    format!("{ready} of {wanted} pods ready")
}

/// The counts in a copy's report.
#[derive(Clone, Copy, Default)]
struct Pods {
    wanted: Option<i64>,
    ready: Option<i64>,
}

impl Pods {
    fn of(report: &AggregatedStatusItem) -> Self {
        let count = |field: &str| report.status.as_ref()?[field].as_i64();
        let asked = count("specReplicas").or(count("desiredNumberScheduled"));
        let wanted = asked.or(count("replicas"));
        // Kubernetes leaves out a count of zero, while a custom kind may have no such count at all.
        let is_zero = asked.is_some() || (wanted.is_some() && report.health == Some(ResourceHealth::Unhealthy));
        Self { wanted, ready: count("readyReplicas").or(count("numberReady")).or(is_zero.then_some(0)) }
    }

    fn are_lacking(self) -> bool {
        self.ready.is_some() && self.ready < self.wanted
    }
}

fn conditions(status: &Value) -> impl Iterator<Item = (&str, bool, &Value)> {
    let all = status["conditions"].as_array().into_iter().flatten();
    all.filter_map(|it| Some((it["type"].as_str()?, it["status"] == "True", it)))
}

fn has_failed(status: &Value) -> bool {
    status["phase"] == "Failed" || conditions(status).any(|it| matches!(it, ("Failed" | "FailureTarget", true, _)))
}

/// The condition that says what is wrong, for those who may not ask the cluster.
fn reported_cause(status: &Value) -> Option<String> {
    let is_telling = |it: &(&str, bool, &Value)| {
        matches!(it, ("Failed" | "FailureTarget" | "ReplicaFailure" | "Stalled", true, _) | ("Ready", false, _))
    };
    let (.., condition) = conditions(status).find(is_telling)?;
    let words = ["reason", "message"].map(|field| condition[field].as_str().unwrap_or_default());
    Some(Vec::from_iter(words.into_iter().filter(|it| !it.is_empty())).join(": ")).filter(|it| !it.is_empty())
}

/// Why the cluster is not ready, if it is not.
pub fn unreadiness(cluster: Option<&Cluster>) -> Option<String> {
    let Some(cluster) = cluster else { return Some("the cluster is not in the fleet".into()) };
    match condition::find(&cluster.status.conditions, READY) {
        Some(ready) if ready.is_true() => None,
        Some(ready) => Some(format!("not ready since {}: {}", ready.last_transition_time, ready.message)),
        None if cluster.spec.sync_mode == ClusterSyncMode::Pull => Some("its agent has not reported yet".into()),
        None => Some("the cluster has not been reached yet".into()),
    }
}

/// A message without a code is a member's own, from a Work's status.
fn unapplied(code: Option<ReasonCode>) -> DeliveryState {
    match code.map(ReasonCode::severity) {
        Some(Severity::Held) => DeliveryState::Held,
        Some(Severity::Pending) => DeliveryState::Pending,
        Some(Severity::Failed) | None => DeliveryState::Failed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_is_no_failure() {
        assert_eq!(unapplied(Some(ReasonCode::Lazy)), DeliveryState::Held);
        assert_eq!(unapplied(Some(ReasonCode::Purging)), DeliveryState::Held);
        assert_eq!(unapplied(Some(ReasonCode::EarlierRevision)), DeliveryState::Held);
        assert_eq!(unapplied(Some(ReasonCode::Replacing)), DeliveryState::Pending);
        assert_eq!(unapplied(Some(ReasonCode::ApplyFailed)), DeliveryState::Failed);
    }
}
