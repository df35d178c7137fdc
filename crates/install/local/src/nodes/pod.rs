//! The life of a simulated pod, as a pure function of the pod and the time.
//!
//! A pod that restarts for ever becomes Ready. Any other runs briefly and succeeds. An image tagged `broken` crashes:
//! the first kind of pod never becomes Ready, and the second fails. An image tagged `missing` cannot be pulled.

use std::net::Ipv4Addr;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use navarch_api::Labels;
use navarch_runtime::covers;
use serde::Deserialize;
use serde_json::{Value, json};

const RUN_TIME: SignedDuration = SignedDuration::from_secs(2);
const ADDRESS_RETRY: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    annotations: Labels,
    pub uid: String,
    pub resource_version: String,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    restart_policy: String,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    readiness_gates: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    /// Makes an init container a sidecar.
    restart_policy: String,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Rest,
    Wait(Duration),
    Report(Value),
    Remove,
}

/// How far a pod has come.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Running,
    Finished,
    /// Deleted before it had finished.
    Stopped,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    NotStarted,
    Running,
    NotPulled,
    CrashLooping,
    Exited(u8),
}

impl Pod {
    pub fn next_step(&self, now: Timestamp, free_address: impl FnOnce() -> Option<Ipv4Addr>) -> Step {
        match (self.metadata.deletion_grace_period_seconds, self.has_ended()) {
            (Some(1..), true) => Step::Remove,
            (_, true) => Step::Rest,
            (Some(_), false) => Step::Report(self.status_at(Progress::Stopped, self.address_in_use(), now)),
            (None, false) => match self.address_in_use().or_else(free_address) {
                Some(address) => self.run(address, now),
                None => Step::Wait(ADDRESS_RETRY),
            },
        }
    }

    pub fn address_in_use(&self) -> Option<Ipv4Addr> {
        if self.has_ended() {
            return None;
        }
        self.status["podIP"].as_str()?.parse().ok()
    }

    fn has_ended(&self) -> bool {
        self.status["phase"] == "Succeeded" || self.status["phase"] == "Failed"
    }

    fn run(&self, address: Ipv4Addr, now: Timestamp) -> Step {
        let finishes = matches!(self.spec.restart_policy.as_str(), "Never" | "OnFailure") && !self.lacks_image();
        let left = RUN_TIME - now.duration_since(self.start_time(now));
        let over = finishes && (!left.is_positive() || self.containers().any(Container::is_broken));
        let status = self.status_at(if over { Progress::Finished } else { Progress::Running }, Some(address), now);
        if !covers(&self.status, &status) {
            Step::Report(status)
        } else if finishes {
            Step::Wait(left.unsigned_abs())
        } else {
            Step::Rest
        }
    }

    /// Whether the container has crashed. `None` if the pod has none of that name.
    pub fn has_crashed(&self, container: &str) -> Option<bool> {
        self.containers().find(|it| it.name == container).map(Container::is_broken)
    }

    pub fn runs_for_ever(&self, container: &str) -> bool {
        self.spec.restart_policy == "Always" && self.spec.containers.iter().any(|it| it.name == container)
    }

    pub fn simulated_usage(&self) -> Option<&str> {
        self.metadata.annotations.get(super::usage::ANNOTATION).map(String::as_str)
    }

    /// The names of the containers that use something, with the sidecars last.
    pub fn running_containers(&self) -> Vec<&str> {
        if self.status["phase"] != "Running" {
            return Vec::new();
        }
        let sidecars = self.spec.init_containers.iter().filter(|it| it.is_sidecar());
        self.spec.containers.iter().chain(sidecars).filter(|it| !it.is_broken()).map(|it| it.name.as_str()).collect()
    }

    fn lacks_image(&self) -> bool {
        self.containers().any(|container| container.is_tagged(":missing"))
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub fn start_time(&self, now: Timestamp) -> Timestamp {
        self.status["startTime"].as_str().and_then(|time| time.parse().ok()).unwrap_or(now)
    }

    fn status_at(&self, progress: Progress, address: Option<Ipv4Addr>, now: Timestamp) -> Value {
        let init = &self.spec.init_containers;
        let broken_init = init.iter().position(Container::is_broken);
        let mut statuses = self.containers().enumerate().map(|(index, container)| {
            let state = if broken_init.is_some_and(|broken| broken < index) {
                State::NotStarted
            } else {
                container.state(index < init.len(), progress)
            };
            self.container_status(container, state, now)
        });
        let init_statuses: Vec<_> = statuses.by_ref().take(init.len()).collect();
        let healthy = !self.containers().any(Container::is_broken);
        let phase = match progress {
            Progress::Running if broken_init.is_some() || self.lacks_image() => "Pending",
            Progress::Running => "Running",
            Progress::Finished if healthy => "Succeeded",
            Progress::Finished | Progress::Stopped => "Failed",
        };
        json!({
            "phase": phase,
            "startTime": seconds(self.start_time(now)),
            "podIP": address,
            "podIPs": address.map(|ip| json!([{"ip": ip}])),
            "conditions": self.conditions(broken_init.is_none(), healthy && progress == Progress::Running, now),
            "initContainerStatuses": init_statuses,
            "containerStatuses": statuses.collect::<Vec<_>>(),
        })
    }

    fn container_status(&self, container: &Container, state: State, now: Timestamp) -> Value {
        let started_at = seconds(self.start_time(now));
        // An init container of a running pod must not seem to finish anew at each look.
        let in_init = self.spec.init_containers.iter().any(|init| init.name == container.name);
        let done_initializing = in_init && !container.is_sidecar() && state == State::Exited(0);
        let details = match state {
            State::NotStarted => json!({"waiting": {"reason": "PodInitializing"}}),
            State::Running => json!({"running": {"startedAt": started_at}}),
            State::NotPulled => json!({"waiting": {
                "reason": "ErrImagePull",
                "message": "a simulated node never finds an image tagged missing",
            }}),
            State::CrashLooping => json!({"waiting": {
                "reason": "CrashLoopBackOff",
                "message": "a simulated node never starts an image tagged broken",
            }}),
            State::Exited(code) => json!({"terminated": {
                "exitCode": code,
                "reason": if code == 0 { "Completed" } else { "Error" },
                "startedAt": started_at,
                "finishedAt": if done_initializing { started_at.clone() } else { seconds(now) },
            }}),
        };
        let crash = json!({"terminated": {
            "exitCode": 1,
            "reason": "Error",
            "message": "a simulated node never starts an image tagged broken",
            "containerID": format!("simulated://{}-{}", self.metadata.uid, container.name),
            "startedAt": started_at,
            "finishedAt": started_at,
        }});
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": format!("simulated://{}", container.image),
            "containerID": format!("simulated://{}-{}", self.metadata.uid, container.name),
            "ready": state == State::Running || done_initializing,
            "started": state == State::Running,
            "restartCount": 0,
            "state": details,
            "lastState": if state == State::CrashLooping { crash } else { json!({}) },
        })
    }

    /// The kubelet's conditions, among those that others wrote, which stay as they are.
    fn conditions(&self, initialized: bool, containers_ready: bool, now: Timestamp) -> Vec<Value> {
        let mut conditions = self.status["conditions"].as_array().cloned().unwrap_or_default();
        let is_open = |gate: &Value| {
            conditions.iter().any(|held| held["type"] == gate["conditionType"] && held["status"] == "True")
        };
        let ready = containers_ready && self.spec.readiness_gates.iter().all(is_open);
        let own = [
            ("PodScheduled", true),
            ("Initialized", initialized),
            ("ContainersReady", containers_ready),
            ("Ready", ready),
        ];
        for (kind, holds) in own {
            let status = if holds { "True" } else { "False" };
            let condition = json!({"type": kind, "status": status, "lastTransitionTime": seconds(now)});
            match conditions.iter_mut().find(|held| held["type"] == kind) {
                Some(held) if held["status"] == status => {}
                Some(held) => *held = condition,
                None => conditions.push(condition),
            }
        }
        conditions
    }
}

impl Container {
    fn is_broken(&self) -> bool {
        self.is_tagged(":broken") || self.is_tagged(":missing")
    }

    fn is_tagged(&self, tag: &str) -> bool {
        self.image.split('@').next().is_some_and(|name| name.ends_with(tag))
    }

    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    fn state(&self, in_init: bool, progress: Progress) -> State {
        match progress {
            Progress::Running if self.is_tagged(":missing") => State::NotPulled,
            Progress::Running if self.is_broken() => State::CrashLooping,
            _ if self.is_broken() => State::Exited(1),
            _ if in_init && !self.is_sidecar() => State::Exited(0),
            Progress::Running => State::Running,
            Progress::Finished => State::Exited(0),
            // As after SIGTERM.
            Progress::Stopped => State::Exited(143),
        }
    }
}

/// A time as the API server stores it.
pub fn seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a pod until it rests, then deletes it. Each report is shown as its phase, with a `+` if it is Ready.
    #[track_caller]
    fn check(spec: Value, expected: &str) {
        let mut pod: Pod = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let mut now = Timestamp::from_second(1_800_000_000).unwrap();
        let mut story = Vec::new();
        for _ in 0..10 {
            match pod.next_step(now, || Some(Ipv4Addr::new(198, 51, 100, 1))) {
                Step::Report(status) => {
                    let ready = status["conditions"][3]["status"] == "True";
                    story.push(format!("{}{}", status["phase"].as_str().unwrap(), if ready { "+" } else { "" }));
                    pod.status = status;
                    now += Duration::from_secs(1);
                }
                Step::Wait(delay) => now += delay,
                Step::Rest => {
                    story.push("(deleted)".into());
                    pod.metadata.deletion_grace_period_seconds = Some(30);
                }
                Step::Remove => return assert_eq!(story.join(" "), expected),
            }
        }
        panic!("the pod never settles: {story:?}");
    }

    fn spec(restart_policy: &str, init_image: &str, image: &str) -> Value {
        json!({
            "restartPolicy": restart_policy,
            "initContainers": [{"name": "init", "image": init_image}],
            "containers": [{"name": "app", "image": image}],
        })
    }

    #[test]
    fn a_service_runs_until_it_is_deleted_and_a_job_completes() {
        check(spec("Always", "a", "b:1"), "Running+ (deleted) Failed");
        check(spec("Never", "a", "b:1"), "Running+ Succeeded (deleted)");
        check(spec("OnFailure", "a", "b:1"), "Running+ Succeeded (deleted)");
    }

    #[test]
    fn an_image_tagged_broken_is_never_ready() {
        check(spec("Always", "a", "b:broken"), "Running (deleted) Failed");
        check(spec("Always", "a:broken@sha256:00", "b"), "Pending (deleted) Failed");
        check(spec("OnFailure", "a", "b:broken"), "Failed (deleted)");
        check(spec("Always", "broken", "broken/b:unbroken"), "Running+ (deleted) Failed");
    }

    #[test]
    fn an_image_tagged_missing_never_starts() {
        check(spec("Always", "a", "b:missing"), "Pending (deleted) Failed");
        check(spec("Never", "a", "b:missing"), "Pending (deleted) Failed");
    }

    #[test]
    fn a_readiness_gate_holds_a_pod_back() {
        let spec = json!({"containers": [{"name": "app"}], "readinessGates": [{"conditionType": "example.com/open"}]});
        check(spec, "Running (deleted) Failed");
    }
}
