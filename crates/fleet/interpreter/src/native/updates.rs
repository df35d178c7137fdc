//! Whether a workload is as its own strategy wants it, and if not, whether it goes on serving while it gets there.

use navarch_api::work::Update;
use serde_json::Value;

use super::rollout::{deadline_exceeded, deployment_done, is_available};
use crate::json::{self, int};

pub(super) fn is_current(observed: &Value) -> bool {
    int(observed, "/status/observedGeneration") == int(observed, "/metadata/generation")
}

/// Old pods count as available too, so an update is not done while there are any.
pub(super) fn is_deployment_healthy(observed: &Value) -> bool {
    is_current(observed) && deployment_done(&observed["status"], int(observed, "/spec/replicas"))
}

pub(super) fn is_stateful_set_healthy(observed: &Value) -> bool {
    Pods::of_stateful_set(observed).is_healthy(observed)
}

pub(super) fn is_daemon_set_healthy(observed: &Value) -> bool {
    Pods::of_daemon_set(observed).is_healthy(observed)
}

/// `None` if no update is under way, so that whatever is wrong is not an update's doing.
pub(crate) fn update(observed: &Value) -> Option<Update> {
    match json::text(observed, "/kind") {
        "Deployment" => {
            let mut status = observed["status"].clone();
            json::set(&mut status, "/specReplicas", int(observed, "/spec/replicas")).ok()?;
            let stuck =
                is_current(observed) && (deadline_exceeded(&status) || json::is_true(&status, "ReplicaFailure"));
            let is_under_way = !is_current(observed) || int(&status, "/replicas") > int(&status, "/updatedReplicas");
            (is_under_way || stuck).then(|| Update { serving: is_under_way && is_available(&status), stuck })
        }
        "StatefulSet" => {
            let has_old_pods = observed["status"]["currentRevision"] != observed["status"]["updateRevision"];
            let pods = Pods::of_stateful_set(observed);
            pods.update(observed, has_old_pods && pods.to_update > 0)
        }
        "DaemonSet" => {
            let pods = Pods::of_daemon_set(observed);
            pods.update(observed, pods.updated < pods.to_update)
        }
        _ => None,
    }
}

struct Pods {
    wanted: i64,
    /// How many of them the strategy replaces by itself.
    to_update: i64,
    updated: i64,
    available: i64,
}

impl Pods {
    fn of_stateful_set(observed: &Value) -> Self {
        Self::of(observed, ["/spec/replicas", "/status/updatedReplicas", "/status/availableReplicas"])
    }

    fn of_daemon_set(observed: &Value) -> Self {
        Self::of(
            observed,
            ["/status/desiredNumberScheduled", "/status/updatedNumberScheduled", "/status/numberAvailable"],
        )
    }

    fn of(observed: &Value, paths: [&str; 3]) -> Self {
        let ([wanted, updated, available], strategy) =
            (paths.map(|it| int(observed, it)), &observed["spec"]["updateStrategy"]);
        let held_back = if strategy["type"] == "OnDelete" { wanted } else { int(strategy, "/rollingUpdate/partition") };
        Self { wanted, to_update: wanted.saturating_sub(held_back), updated, available }
    }

    fn is_healthy(&self, observed: &Value) -> bool {
        is_current(observed) && self.updated >= self.to_update && self.available >= self.wanted.max(self.updated)
    }

    fn update(&self, observed: &Value, has_old_pods: bool) -> Option<Update> {
        let limit = &observed["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"];
        let percent = limit.as_str().and_then(|text| text.strip_suffix('%')?.parse::<i64>().ok());
        let share = percent.map(|percent| self.wanted.saturating_mul(percent).saturating_add(99) / 100);
        let spared = share.or(limit.as_i64()).unwrap_or(1);
        let serving = self.available >= self.wanted.saturating_sub(spared).max(self.wanted.min(1));
        (has_old_pods || !is_current(observed)).then_some(Update { serving, stuck: false })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::native::rules;

    /// `fields` is the object in YAML, but for its type.
    #[track_caller]
    fn check(kind: &str, fields: &str, expected: &str) {
        let mut object: Value = serde_saphyr::from_str(&format!("{{{fields}}}")).unwrap();
        (object["apiVersion"], object["kind"]) = (json!("apps/v1"), json!(kind));
        let is_healthy = rules(&navarch_api::Gvk::of(&object)).unwrap().health(&object).unwrap();
        let state = match (is_healthy, update(&object)) {
            (true, _) => "healthy".to_owned(),
            (false, None) => "failing".to_owned(),
            (false, Some(Update { serving, stuck })) => {
                format!("{}, {}", if stuck { "stuck" } else { "updating" }, if serving { "serving" } else { "failing" })
            }
        };
        assert_eq!(state, expected);
    }

    #[test]
    fn a_deployments_old_pod_serves_but_does_not_make_it_healthy() {
        let available = "{type: Available, status: 'True'}";
        let timed_out = "{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}";
        let deployment = |counts: &str, conditions: &str| {
            format!("spec: {{replicas: 1}}, status: {{updatedReplicas: 1, {counts}, conditions: [{conditions}]}}")
        };
        check("Deployment", &deployment("replicas: 1, availableReplicas: 1", available), "healthy");
        check("Deployment", &deployment("replicas: 2, availableReplicas: 1", available), "updating, serving");
        let both = format!("{available}, {timed_out}");
        check("Deployment", &deployment("replicas: 2, availableReplicas: 1", &both), "stuck, serving");
        check("Deployment", &deployment("replicas: 1", timed_out), "stuck, failing");
        check("Deployment", &deployment("replicas: 1", ""), "failing");
    }

    #[test]
    fn pods_that_a_strategy_holds_back_are_no_fault() {
        let set = |strategy: &str, counts: &str| {
            format!(
                "spec: {{replicas: 4, updateStrategy: {{{strategy}}}}}, status: {{currentRevision: a, updateRevision: b, {counts}}}"
            )
        };
        let partition = "rollingUpdate: {partition: 3}";
        check("StatefulSet", &set("type: OnDelete", "availableReplicas: 4"), "healthy");
        check("StatefulSet", &set("type: OnDelete", "availableReplicas: 3"), "failing");
        check("StatefulSet", &set(partition, "availableReplicas: 4, updatedReplicas: 1"), "healthy");
        check("StatefulSet", &set(partition, "availableReplicas: 3, updatedReplicas: 1"), "updating, serving");
        check("StatefulSet", &set("", "availableReplicas: 2, updatedReplicas: 1"), "updating, failing");
        let daemons = |strategy: &str, available: u8| {
            format!(
                "spec: {{updateStrategy: {{{strategy}}}}}, status: {{desiredNumberScheduled: 10, numberAvailable: {available}}}"
            )
        };
        check("DaemonSet", &daemons("type: OnDelete", 10), "healthy");
        check("DaemonSet", &daemons("rollingUpdate: {maxUnavailable: 25%}", 7), "updating, serving");
        check("DaemonSet", &daemons("rollingUpdate: {maxUnavailable: 25%}", 6), "updating, failing");
    }
}
