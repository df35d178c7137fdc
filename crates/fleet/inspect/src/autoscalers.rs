//! The FederatedHPAs and CronFederatedHPAs of one workload, with what each last decided.

use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::{CRON_FEDERATED_HPA, FEDERATED_HPA, FederatedHpa, GROUP, Reasoning, Reference};
use navarch_api::condition::Condition;
use navarch_api::kinds::Kind;
use navarch_api::{GroupKind, ObjectRef, Time};
use navarch_runtime::Scope;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::hub::{Hub, is_forbidden};
use crate::{Error, RolloutTarget};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Autoscaling {
    pub autoscalers: Vec<Autoscaler>,
    pub schedules: Vec<ScheduledRule>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Autoscaler {
    pub name: String,
    pub min_replicas: i32,
    pub max_replicas: i32,
    pub current_replicas: i32,
    pub desired_replicas: i32,
    pub conditions: Vec<Condition>,
    /// `None` until navarch has made a pass over its current spec.
    pub decision: Option<Reasoning>,
}

/// One rule of a CronFederatedHPA.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScheduledRule {
    pub name: String,
    pub rule: String,
    /// Such as `minReplicas 3`.
    pub sets: String,
    pub suspended: bool,
    pub next: Option<Time>,
    /// Why its last run failed, if it did.
    pub failure: Option<String>,
}

/// Leaves out what the user may not read.
pub async fn of(hub: &Hub<'_>, workload: &ObjectRef) -> Result<Autoscaling, Error> {
    if workload.namespace.is_empty() {
        return Ok(Autoscaling::default());
    }
    let mut autoscalers: Vec<FederatedHpa> = list(hub, &FEDERATED_HPA, &workload.namespace).await?;
    autoscalers.retain(|it| it.target() == *workload);
    let mut crons: Vec<CronFederatedHpa> = list(hub, &CRON_FEDERATED_HPA, &workload.namespace).await?;
    crons.retain(|cron| match cron.sets_bounds() {
        true => autoscalers.iter().any(|it| it.name() == cron.spec.scale_target_ref.name),
        false => cron.target() == *workload,
    });
    let schedules = crons.iter().flat_map(rules).collect();
    Ok(Autoscaling { autoscalers: autoscalers.into_iter().map(autoscaler).collect(), schedules })
}

/// The workload that an autoscaler scales. Any other object stands for itself.
pub async fn workload(hub: &Hub<'_>, mut target: RolloutTarget) -> Result<RolloutTarget, Error> {
    // A CronFederatedHPA may lead to a FederatedHPA first.
    for kind in [CRON_FEDERATED_HPA, FEDERATED_HPA] {
        let id = &target.id;
        if !kind.includes(id) {
            continue;
        }
        if !may_read(hub, &kind).await? {
            return Err(Error::Failed(format!("you may not get {}", kind.plural)));
        }
        let object = hub.get(&target.resource, &id.key()).await?;
        let object = object.ok_or_else(|| Error::NotFound(format!("{id} is not on the hub")))?;
        let scaled = Reference::deserialize(&object["spec"]["scaleTargetRef"]).unwrap_or_default();
        let spelling = format!("{}.{}", scaled.kind, scaled.gvk().group);
        target = RolloutTarget::within(hub, spelling.trim_end_matches('.'), &id.namespace, &scaled.name)?;
    }
    Ok(target)
}

async fn may_read(hub: &Hub<'_>, kind: &Kind) -> Result<bool, Error> {
    match hub.team {
        Some(team) => team.may_read(hub, &GroupKind { group: GROUP.into(), kind: kind.kind.into() }).await,
        None => Ok(true),
    }
}

async fn list<T: DeserializeOwned>(hub: &Hub<'_>, kind: &Kind, namespace: &str) -> Result<Vec<T>, Error> {
    let listed = match hub.list_decoded(kind, &[Scope::namespace(namespace)]).await {
        Err(error) if is_forbidden(&error) => Vec::new(),
        listed => listed?,
    };
    Ok(if listed.is_empty() || may_read(hub, kind).await? { listed } else { Vec::new() })
}

fn autoscaler(autoscaler: FederatedHpa) -> Autoscaler {
    let name = autoscaler.name().to_owned();
    let FederatedHpa { metadata, spec, status } = autoscaler;
    Autoscaler {
        name,
        min_replicas: spec.min(),
        max_replicas: spec.max_replicas,
        current_replicas: status.current_replicas,
        desired_replicas: status.desired_replicas,
        conditions: status.conditions,
        decision: status.decision.filter(|_| status.observed_generation == metadata.generation),
    }
}

fn rules(cron: &CronFederatedHpa) -> Vec<ScheduledRule> {
    let mut rules = Vec::new();
    for rule in &cron.spec.rules {
        let values = match cron.sets_bounds() {
            true => vec![("minReplicas", rule.target_min_replicas), ("maxReplicas", rule.target_max_replicas)],
            false => vec![("replicas", rule.target_replicas)],
        };
        let sets = Vec::from_iter(values.iter().filter_map(|(field, value)| Some(format!("{field} {}", (*value)?))));
        let history = cron.status.execution_histories.iter().find(|it| it.rule_name == rule.name);
        let succeeded = history.and_then(|it| it.successful_executions.first()).map(|it| it.execution_time);
        let failed = history.and_then(|it| it.failed_executions.first());
        rules.push(ScheduledRule {
            name: cron.name().to_owned(),
            rule: rule.name.clone(),
            sets: sets.join(", "),
            suspended: rule.suspend,
            next: history.and_then(|it| it.next_execution_time),
            failure: failed.filter(|it| Some(it.execution_time) > succeeded).map(|it| it.message.clone()),
        });
    }
    rules
}
