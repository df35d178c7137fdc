//! The FederatedHPAs and CronFederatedHPAs of one workload, with what each last decided.

use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::{CRON_FEDERATED_HPA, FEDERATED_HPA, FederatedHpa, Reasoning, Reference};
use navarch_api::condition::Condition;
use navarch_api::keys::label;
use navarch_api::kinds::{self, Kind};
use navarch_api::{GroupKind, Key, ObjectRef, Time, names};
use navarch_runtime::{Discovery, Scope};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hub::{Hub, is_forbidden};
use crate::{Error, RolloutTarget, find_kind};

const HPA: Kind = Kind {
    group: "autoscaling",
    version: "v2",
    kind: "HorizontalPodAutoscaler",
    plural: "horizontalpodautoscalers",
    namespaced: true,
};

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
    // One whose kind or apiVersion is mistyped is shown too, since it says why it scales nothing.
    let is_meant = |target: ObjectRef| {
        let is_mistyped = || {
            hub.discovery.preferred(&target.group, &target.kind).is_none()
                && find_kind(&hub.discovery, &target.kind).is_some_and(|it| it.resource.kind == workload.kind)
        };
        target == *workload || (target.name == workload.name && is_mistyped())
    };
    let mut autoscalers: Vec<FederatedHpa> = list(hub, &FEDERATED_HPA, &workload.namespace).await?;
    autoscalers.retain(|it| is_meant(it.target()));
    let mut crons: Vec<CronFederatedHpa> = list(hub, &CRON_FEDERATED_HPA, &workload.namespace).await?;
    crons.retain(|cron| match cron.sets_bounds() {
        true => autoscalers.iter().any(|it| it.name() == cron.spec.scale_target_ref.name),
        false => is_meant(cron.target()),
    });
    let schedules = crons.iter().flat_map(rules).collect();
    Ok(Autoscaling { autoscalers: autoscalers.into_iter().map(autoscaler).collect(), schedules })
}

/// A warning for each HorizontalPodAutoscaler of the workload that reaches no member. The hub itself runs none.
pub async fn idle(hub: &Hub<'_>, workload: &ObjectRef) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    if workload.namespace.is_empty() {
        return Ok(warnings);
    }
    for autoscaler in list::<Value>(hub, &HPA, &workload.namespace).await? {
        let (key, labels) = (Key::of(&autoscaler), &autoscaler["metadata"]["labels"]);
        let is_claimed = [label::POLICY_ID, label::CLUSTER_POLICY_ID].iter().any(|id| labels[id].is_string());
        if is_claimed || scale_target(&autoscaler).within(&key.namespace) != *workload {
            continue;
        }
        // The copies of one that has lost its policy are still at work.
        let binding = Key::new(&key.namespace, names::binding_name(HPA.kind, &key.name));
        if !matches!(hub.get(&hub.own(&kinds::RESOURCE_BINDING), &binding).await, Ok(Some(_))) {
            warnings.push(format!(
                "HorizontalPodAutoscaler {} does nothing, since no policy selects it; make it a FederatedHPA to scale \
                 across clusters, or select it with the policy to scale in each",
                key.name
            ));
        }
    }
    Ok(warnings)
}

/// The template that an autoscaler or a MultiClusterService acts on. Any other object stands for itself.
pub async fn workload(hub: &mut Hub<'_>, mut target: RolloutTarget) -> Result<RolloutTarget, Error> {
    let named = target.id.clone();
    // A CronFederatedHPA may lead to a FederatedHPA first.
    for kind in [CRON_FEDERATED_HPA, FEDERATED_HPA, kinds::MULTI_CLUSTER_SERVICE] {
        let id = &target.id;
        if !kind.includes(id) {
            continue;
        }
        if !may_read(hub, &kind).await? {
            return Err(Error::Failed(format!("you may not get {}", kind.plural)));
        }
        let object = hub.get(&target.resource, &id.key()).await?;
        let object = object.ok_or_else(|| blame(&named, id, Error::NotFound(format!("{id} is not on the hub"))))?;
        let next = if kinds::MULTI_CLUSTER_SERVICE.includes(id) {
            hub.warnings.extend(crate::status::failure(&object).map(|why| format!("{id}: {why}")));
            Reference { api_version: "v1".into(), kind: "Service".into(), name: id.name.clone() }
        } else {
            scale_target(&object)
        };
        // As the controller reads it, and not as kubectl would guess it.
        let Some(served) = hub.discovery.preferred(&next.gvk().group, &next.kind) else {
            return Err(Error::NotFound(format!("{id} scales nothing: {}", unserved_target(&hub.discovery, &next))));
        };
        let resource = served.resource.clone();
        target =
            RolloutTarget { id: next.within(if resource.namespaced { id.namespace.as_str() } else { "" }), resource };
    }
    Ok(target)
}

/// Says what it means for the object that was `named` that its `target` is missing.
pub fn blame(named: &ObjectRef, target: &ObjectRef, error: Error) -> Error {
    match error {
        Error::NotFound(why) if named != target => Error::NotFound(format!("{named} does nothing: {why}")),
        error => error,
    }
}

/// What to say of a scale target whose kind the hub does not have in that API group.
pub fn unserved_target(discovery: &Discovery, target: &Reference) -> String {
    let advice = match find_kind(discovery, &target.kind).map(|served| &served.resource) {
        Some(meant) => format!("write apiVersion: {} and kind: {}", meant.api_version(), meant.kind),
        None => "check the apiVersion and the kind".to_owned(),
    };
    format!("the hub serves no kind {} in {:?}; {advice}", target.kind, target.api_version)
}

fn scale_target(autoscaler: &Value) -> Reference {
    Reference::deserialize(&autoscaler["spec"]["scaleTargetRef"]).unwrap_or_default()
}

async fn may_read(hub: &Hub<'_>, kind: &Kind) -> Result<bool, Error> {
    match hub.team {
        Some(team) => team.may_read(hub, &GroupKind { group: kind.group.into(), kind: kind.kind.into() }).await,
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

pub fn rules(cron: &CronFederatedHpa) -> Vec<ScheduledRule> {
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
