//! How a binding stands in each of its clusters.
//!
//! Every cluster that should have the template gets an item, so one that has not answered cannot be overlooked. Health
//! counts only if it describes the Work's current generation, in a cluster that is Ready.

use std::collections::BTreeMap;

use navarch_api::binding::{AggregatedStatusItem, Binding};
use navarch_api::condition::Condition;
use navarch_api::keys::condition::{APPLIED, FULLY_APPLIED};
use navarch_api::keys::reason;
use navarch_api::keys::waiting::{EARLIER_REVISION, PENDING};
use navarch_api::work::{ResourceHealth, Work};
use navarch_runtime::Key;

use crate::hub::Hub;
use crate::templates::TemplateKey;

const NOT_READY: &str = "the cluster is not Ready; the latest version is applied when it is";
const SUSPENDED: &str = "dispatching is suspended, so the latest version is not applied";

pub struct Items {
    pub items: Vec<AggregatedStatusItem>,
    /// The clusters whose answer is on its way.
    pub pending: Vec<String>,
}

impl Items {
    pub fn collect(hub: &Hub, binding: &Key, targets: &BTreeMap<String, Option<String>>) -> Self {
        let stored = hub.works_of(binding);
        let mut works: BTreeMap<&str, _> = targets.keys().map(|cluster| (cluster.as_str(), None)).collect();
        works.extend(stored.iter().filter(|work| !work.terminating).map(|work| (work.cluster(), Some(work))));
        let (mut items, mut pending) = (Vec::new(), Vec::new());
        for (cluster, work) in works {
            let is_ready = hub.cluster(cluster).is_some_and(|cluster| cluster.is_ready());
            let obstacle = targets.get(cluster).cloned().flatten();
            if is_ready && obstacle.is_none() && !work.is_some_and(|work| work.answered) {
                pending.push(cluster.to_owned());
            }
            let mut reported = work.map(|work| work.without_spec()).unwrap_or_default();
            reported.spec.suspend_dispatching = work.is_some_and(|work| work.suspended);
            items.push(item(cluster, reported, obstacle, is_ready));
        }
        Self { items, pending }
    }

    /// The items as they will be once the pending clusters have reported what they know now.
    pub async fn foretold(&self, hub: &Hub, binding: &Key) -> Vec<AggregatedStatusItem> {
        let (mut items, works) = (self.items.clone(), hub.works_of(binding));
        for pending in items.iter_mut().filter(|item| self.pending.contains(&item.cluster_name)) {
            if let Some(work) = works.iter().find(|work| work.cluster() == pending.cluster_name && !work.terminating)
                && let Some(member) = hub.member(work.cluster())
                && let Some(reported) = member.foretell(work).await
            {
                *pending = item(work.cluster(), reported, None, true);
            }
        }
        items
    }

    pub fn fully_applied(&self) -> Condition {
        let failed = |message| Condition::new(FULLY_APPLIED, false, reason::FULLY_APPLIED_FAILED, message);
        let mut behind = BTreeMap::<&str, Vec<&str>>::new();
        for item in self.items.iter().filter(|item| !item.applied) {
            behind.entry(&item.applied_message).or_default().push(&item.cluster_name);
        }
        if self.items.is_empty() {
            failed("it is placed in no cluster".to_owned())
        } else if behind.is_empty() {
            Condition::new(
                FULLY_APPLIED,
                true,
                reason::FULLY_APPLIED_SUCCESS,
                "every cluster has applied the latest version",
            )
        } else {
            failed(
                behind
                    .iter()
                    .map(|(why, clusters)| format!("{}: {why}", clusters.join(", ")))
                    .collect::<Vec<_>>()
                    .join("; "),
            )
        }
    }
}

fn item(cluster: &str, work: Work, obstacle: Option<String>, is_ready: bool) -> AggregatedStatusItem {
    let answer = crate::works::current_condition(&work, APPLIED);
    let refusal = answer.filter(|answer| !answer.is_true()).map(|answer| answer.message.clone());
    let wait = match (answer, work.spec.suspend_dispatching, is_ready) {
        (Some(_), ..) => None,
        (None, true, _) => Some(SUSPENDED),
        (None, false, false) => Some(NOT_READY),
        (None, false, true) => Some(PENDING),
    };
    let observed = work.status.manifest_statuses.into_iter().find(|it| it.identifier.ordinal == 0 && refusal.is_none());
    // A cluster that a rollout keeps on an earlier revision has what it should, and its health is its own.
    let (lag, obstacle) = match obstacle {
        Some(lag) if lag.starts_with(EARLIER_REVISION) => (Some(lag), None),
        obstacle => (None, obstacle),
    };
    let is_delivered = obstacle.is_none() && refusal.is_none() && wait.is_none();
    let problem = obstacle.or(refusal).or(lag).or(wait.map(str::to_owned));
    let health = observed.as_ref().and_then(|observed| observed.health).filter(|_| is_ready && is_delivered);
    AggregatedStatusItem {
        cluster_name: cluster.to_owned(),
        status: observed.and_then(|observed| observed.status),
        applied: problem.is_none(),
        applied_message: problem.unwrap_or_default(),
        health: Some(health.unwrap_or(ResourceHealth::Unknown)),
    }
}

/// Tells the template's owner, who may not be allowed to read Works, of each new refusal by a member.
pub fn announce_refusals(hub: &Hub, binding: &Binding, items: &[AggregatedStatusItem]) {
    let Some(template) = hub.templates.get(&TemplateKey::referenced(&binding.spec.resource)) else { return };
    let is_refusal = |item: &&AggregatedStatusItem| item.applied_message.starts_with(crate::member::REFUSAL_PREFIX);
    for item in items.iter().filter(is_refusal).filter(|item| !binding.status.aggregated_status.contains(item)) {
        hub.events.warn(template.subject(), "SyncFailed", format!("{}: {}", item.cluster_name, item.applied_message));
    }
}

#[cfg(test)]
mod tests {
    use navarch_api::keys::waiting::ROLLOUT;
    use navarch_api::work::ManifestStatus;

    use super::*;

    fn healthy(is_applied: bool, obstacle: &str) -> AggregatedStatusItem {
        let mut work = Work::default();
        work.status.conditions.push(Condition::new(APPLIED, is_applied, "Answered", "the member's answer"));
        let observed = ManifestStatus { health: Some(ResourceHealth::Healthy), ..ManifestStatus::default() };
        work.status.manifest_statuses.push(observed);
        item("a", work, Some(obstacle.to_owned()), true)
    }

    #[test]
    fn a_waiting_cluster_is_healthy_only_if_its_work_has_its_share() {
        assert!(EARLIER_REVISION.starts_with(ROLLOUT));
        let lagging = healthy(true, EARLIER_REVISION);
        assert_eq!((lagging.applied, lagging.health), (false, Some(ResourceHealth::Healthy)));
        assert_eq!(healthy(true, ROLLOUT).health, Some(ResourceHealth::Unknown));
    }

    #[test]
    fn a_rollout_hides_no_refusal() {
        assert_eq!(healthy(false, EARLIER_REVISION).applied_message, "the member's answer");
    }
}
