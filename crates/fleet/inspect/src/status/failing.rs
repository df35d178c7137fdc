//! The autoscalers and shared Services that say in their own status that they do not work. No binding shows that.

use futures::future::try_join_all;
use navarch_api::ObjectRef;
use navarch_api::autoscaling::SCALING_LIMITED;
use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::{CRON_FEDERATED_HPA, FEDERATED_HPA};
use navarch_api::kinds::{self, Kind};
use navarch_api::service::clusterset::CONFLICT;
use navarch_planner::autoscale::METRIC_MISSING;
use navarch_runtime::Scope;
use serde::Deserialize;
use serde_json::Value;

use super::Trouble;
use crate::Error;
use crate::autoscalers::rules;
use crate::hub::{Hub, is_forbidden};

const KINDS: [Kind; 5] =
    [FEDERATED_HPA, CRON_FEDERATED_HPA, kinds::MULTI_CLUSTER_SERVICE, kinds::SERVICE_EXPORT, kinds::SERVICE_IMPORT];

/// Of the kinds that the user may list, in one namespace or in all.
pub async fn failing(hub: &Hub<'_>, namespace: Option<&str>) -> Result<Vec<Trouble>, Error> {
    let scope = &Scope::namespace(namespace.unwrap_or_default());
    let list = |kind: Kind| async move {
        match hub.list(&hub.own(&kind), scope).await {
            Err(error) if is_forbidden(&error) => Ok(Vec::new()),
            listed => listed,
        }
    };
    let trouble =
        |object: &Value| Some(Trouble { id: ObjectRef::of(object), clusters: vec![], message: failure(object)? });
    Ok(try_join_all(KINDS.map(list)).await?.iter().flatten().filter_map(trouble).collect())
}

/// Why an object of one of these kinds does not work.
pub fn failure(object: &Value) -> Option<String> {
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    if object["kind"] == CRON_FEDERATED_HPA.kind {
        let mut active = rules(&CronFederatedHpa::deserialize(object).ok()?).into_iter().filter(|it| !it.suspended);
        return active.find_map(|it| Some(format!("the last run of rule {} failed: {}", it.rule, it.failure?)));
    }
    let is_fault = |condition: &&Value| match condition["type"].as_str() {
        Some(SCALING_LIMITED) => condition["reason"] == METRIC_MISSING,
        Some(CONFLICT) => condition["status"] == "True",
        // A workload at zero is left alone on purpose.
        _ => condition["status"] == "False" && condition["reason"] != "ScalingDisabled",
    };
    object["status"]["conditions"].as_array()?.iter().find(is_fault)?["message"].as_str().map(str::to_owned)
}
