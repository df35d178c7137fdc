//! Writes a Work's status: whether it is applied, and what its objects say of themselves.
//!
//! The `Applied` condition names the generation of the Work that the statuses describe. News that ends a wait, such as
//! an object turning healthy, is written promptly. Anything else is given a moment to be overtaken.

use std::sync::Arc;
use std::time::Duration;

use navarch_api::Gvk;
use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::{APPLIED, DISPATCHING};
use navarch_api::keys::reason;
use navarch_api::work::{ManifestStatus, ResourceHealth, ResourceIdentifier, Work, WorkStatus};
use navarch_runtime::{Key, Next, aside};
use serde_json::Value;
use tokio::time::Instant;

use super::Member;
use super::apply::is_ours;
use super::execute::{Delivered, Outcome, Record};
use super::objects::Target;
use crate::backlog::HEAD_START;
use crate::now;
use crate::works::StoredWork;

/// How long after a write an object that is not healthy yet has to become so, before that is reported.
const SETTLE: Duration = Duration::from_secs(2);
/// How long a failure has to last before it is reported. A namespace that is still on its way takes less.
const FAILURE_GRACE: Duration = Duration::from_millis(500);
/// The least time between two reports of an object that is not healthy.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

impl Member {
    pub(super) async fn report(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        if let Some(hub) = self.upstream.hub.as_ref().filter(|_| self.holds_first_reports())
            && let Some(binding) = self.work(&name).filter(|work| work.is_new()).and_then(|work| work.binding.clone())
            && hub.can_wait(&binding)
        {
            if !self.backlog.park(name) {
                hub.reconsider(&binding);
            }
            return Ok(Next::Done);
        }
        self.backlog.give_way(|| self.holds_reports()).await;
        let Some(stored) = self.work(&name).filter(|work| !work.terminating) else { return Ok(Next::Done) };
        let Some(record) = self.record_of(&stored) else { return Ok(Next::Done) };
        let mut work = stored.without_spec();
        let (status, next) = self.status(&stored, &work, &record).await;
        if status == work.status {
            return Ok(next);
        }
        if let Some(wait) = due(&record, &status).checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())
        {
            return Ok(Next::After(wait));
        }
        self.announce_failure(&stored, &work.status, &status);
        work.status = status;
        self.upstream.works.write_status(work).await?;
        *self.progressed.lock() = Instant::now();
        if let Some(record) = self.records.lock().get_mut(&name) {
            record.reported = Some(Instant::now());
        }
        Ok(next)
    }

    fn holds_reports(&self) -> bool {
        self.is_delivering() || self.upstream.hub.as_ref().is_some_and(|hub| hub.is_busy())
    }

    pub(super) fn holds_first_reports(&self) -> bool {
        self.holds_reports() || self.upstream.hub.as_ref().is_some_and(|hub| hub.is_foretelling())
    }

    /// Lets the Work's report pass those of a burst.
    pub fn hurry(&self, work: &StoredWork) {
        self.reports.add_with_priority(work.key.name.clone(), 1);
    }

    /// The Work, without its spec, as its next report would leave it.
    pub async fn foretell(&self, stored: &StoredWork) -> Option<Work> {
        let record = self.record_of(stored)?;
        let work = stored.without_spec();
        Some(Work { status: self.status(stored, &work, &record).await.0, ..work })
    }

    fn record_of(&self, work: &StoredWork) -> Option<Record> {
        self.records.lock().get(&work.key.name).filter(|record| record.describes(work)).cloned()
    }

    async fn status(&self, stored: &StoredWork, work: &Work, record: &Record) -> (WorkStatus, Next) {
        let mut conditions = work.status.conditions.clone();
        for condition in [applied(work, record), Some(dispatching(stored))].into_iter().flatten() {
            condition::set(&mut conditions, condition.observed(Some(stored.generation)), now());
        }
        let (mut manifest_statuses, mut next) = (Vec::new(), Next::Done);
        for (ordinal, copy) in (0..).zip(&record.copies) {
            let identifier = identifier(ordinal, &copy.target);
            let earlier = work.status.manifest_statuses.iter().find(|status| status.identifier == identifier);
            match self.observed(stored, copy) {
                Seen::Unwatched => manifest_statuses.extend(earlier.cloned()),
                Seen::Absent => {}
                Seen::Object(object) => {
                    let (status, health) = self.interpret(stored, &object, earlier, &mut next).await;
                    manifest_statuses.push(ManifestStatus { identifier, status, health: Some(health) });
                }
            }
        }
        // The status is the only lasting record of an object that the Work has dropped and not removed yet.
        let leftovers = record.leftovers.iter().map(|target| identifier(-1, target));
        manifest_statuses.extend(leftovers.map(|identifier| ManifestStatus { identifier, status: None, health: None }));
        (WorkStatus { conditions, manifest_statuses }, next)
    }

    fn observed(&self, work: &StoredWork, copy: &Delivered) -> Seen {
        let Some(cache) = self.objects.watched(&copy.target.gvk).filter(|cache| cache.is_synced()) else {
            return Seen::Unwatched;
        };
        let live = cache.get(&copy.target.key_in(cache.resource()));
        live.filter(|live| is_ours(work, live, copy.uid.as_deref())).map_or(Seen::Absent, |it| Seen::Object(it.value()))
    }

    /// A rule that fails keeps the last status, and leaves health unknown.
    async fn interpret(
        &self,
        work: &StoredWork,
        object: &Value,
        earlier: Option<&ManifestStatus>,
        next: &mut Next,
    ) -> (Option<Value>, ResourceHealth) {
        let rules = self.upstream.rules.current();
        let mut failed = |reason, error: navarch_interpreter::Error| {
            self.upstream.events.warn(work.subject(), reason, error.to_string());
            *next = Next::Retry;
        };
        let status = match aside(rules.status(object)).await {
            Ok(status) => status.filter(Value::is_object),
            Err(error) => {
                failed("ReflectStatusFailed", error);
                return (earlier.and_then(|earlier| earlier.status.clone()), ResourceHealth::Unknown);
            }
        };
        let health = match aside(rules.health(object)).await {
            Ok(true) => ResourceHealth::Healthy,
            Ok(false) => ResourceHealth::Unhealthy,
            Err(error) => {
                failed("InterpretHealthFailed", error);
                ResourceHealth::Unknown
            }
        };
        (status, health)
    }

    fn announce_failure(&self, work: &StoredWork, old: &WorkStatus, new: &WorkStatus) {
        let message = |status| condition::find(status, APPLIED).filter(|it| !it.is_true()).map(|it| &it.message);
        if let Some(failure) = message(&new.conditions).filter(|failure| Some(*failure) != message(&old.conditions)) {
            self.upstream.events.warn(work.subject(), "SyncFailed", failure);
            // The member's message may quote the object, so it stays out of the log.
            tracing::warn!(work = %work.key, "the Work is not applied; its Applied condition says why");
        }
    }
}

enum Seen {
    Unwatched,
    Absent,
    Object(Value),
}

/// When a changed status should be written.
fn due(record: &Record, status: &WorkStatus) -> Instant {
    let healthy = status.manifest_statuses.iter().all(|status| status.health == Some(ResourceHealth::Healthy));
    match record.outcome {
        Some(Outcome::Failed { .. }) => record.changed + FAILURE_GRACE,
        Some(Outcome::Applied { .. }) if !healthy => {
            record.reported.map_or(record.changed + SETTLE, |reported| reported + PROGRESS_INTERVAL)
        }
        _ => record.changed + HEAD_START,
    }
}

fn applied(work: &Work, record: &Record) -> Option<Condition> {
    let standing = condition::find(&work.status.conditions, APPLIED)
        .is_some_and(|applied| applied.is_true() && applied.observed_generation == work.metadata.generation);
    Some(match record.outcome.as_ref()? {
        Outcome::Applied { recreated: false } if standing => return None,
        Outcome::Applied { recreated: false } => {
            Condition::new(APPLIED, true, reason::APPLIED_SUCCESSFUL, "the cluster holds the manifests")
        }
        Outcome::Applied { recreated: true } => {
            Condition::new(APPLIED, true, reason::RECREATE_SUCCESSFUL, "a deleted copy was created again")
        }
        Outcome::Failed { recreating: false, message } => {
            Condition::new(APPLIED, false, reason::APPLIED_FAILED, message)
        }
        Outcome::Failed { recreating: true, message } => {
            Condition::new(APPLIED, false, reason::RECREATE_FAILED, message)
        }
    })
}

fn dispatching(work: &StoredWork) -> Condition {
    match work.suspended {
        true => {
            Condition::new(DISPATCHING, false, reason::SUSPEND_DISPATCHING, "changes are held back from the cluster")
        }
        false => Condition::new(DISPATCHING, true, reason::DISPATCHING, "changes are sent to the cluster"),
    }
}

fn identifier(ordinal: i64, target: &Target) -> ResourceIdentifier {
    let Target { gvk: Gvk { group, version, kind }, key: Key { namespace, name } } = target.clone();
    ResourceIdentifier { ordinal, group, version, kind, resource: String::new(), namespace, name }
}

pub fn target_of(identifier: &ResourceIdentifier) -> Target {
    let ResourceIdentifier { group, version, kind, namespace, name, .. } = identifier.clone();
    Target { gvk: Gvk { group, version, kind }, key: Key { namespace, name } }
}
