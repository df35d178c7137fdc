//! Whether a workload has rolled out, and if not, which pod holds it up and why.

use navarch_controlplane::pods::{Gate, WORKLOAD_LABEL};
use navarch_runtime::{Client, Key, Resource, Scope};
use serde_json::Value;

use super::host::{self, CLAIMS, condition, items, text};
use super::{Step, Waiting};

const LONGEST_QUOTE: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollout {
    Done,
    /// Some pods serve while others are being replaced.
    Underway,
    Down,
}

impl Rollout {
    pub fn of(workload: &Value) -> Self {
        let count = |field: &str| workload["status"][field].as_u64().unwrap_or_default();
        let wanted = workload["spec"]["replicas"].as_u64().unwrap_or_default();
        let is_seen = workload["status"]["observedGeneration"] == workload["metadata"]["generation"];
        let is_updated = count("updatedReplicas") == wanted || keeps_old_pods(workload);
        if is_seen && is_updated && count("replicas") == wanted && count("readyReplicas") == wanted {
            Self::Done
        } else if count("readyReplicas") > 0 {
            Self::Underway
        } else {
            Self::Down
        }
    }
}

/// What a Deployment or StatefulSet still waits for, if anything.
pub async fn rollout(host: &Client, resource: &Resource, key: &Key) -> anyhow::Result<Option<String>> {
    match host::get(host, resource, key).await? {
        Some(workload) if Rollout::of(&workload) == Rollout::Done => Ok(None),
        Some(workload) => explain(host, &workload).await.map(Some),
        None => Ok(Some(format!("{} {key} does not exist", resource.kind))),
    }
}

pub async fn explain(host: &Client, workload: &Value) -> anyhow::Result<String> {
    let key = Key::of(workload);
    let (namespace, own) = (Scope::namespace(&key.namespace), selected_by(&key));
    let pods = host::list(host, &Resource::PODS, &own).await?;
    let claims = host::list(host, &CLAIMS, &own).await?;
    let events = host::list(host, &Resource::EVENTS, &namespace).await?;
    Ok(Observed { workload, pods: &pods, claims: &claims, events: &events }.cause())
}

/// Names a pod of these workloads that `is_old`, if there is one.
pub async fn old_pod(
    host: &Client,
    workloads: &[Key],
    is_old: impl Fn(&Value) -> bool,
) -> anyhow::Result<Result<(), Waiting>> {
    // An evicted pod stays listed.
    let may_run = |pod: &Value| !["Failed", "Succeeded"].contains(&text(&pod["status"]["phase"]));
    for workload in workloads {
        let pods = host::list(host, &Resource::PODS, &selected_by(workload)).await?;
        if let Some(pod) = pods.iter().find(|pod| may_run(pod) && is_old(pod)) {
            return Ok(Err(Waiting { step: Step::OldPods, cause: format!("pod {} is still there", Key::of(pod)) }));
        }
    }
    Ok(Ok(()))
}

/// The pods and claims of a workload.
pub fn selected_by(workload: &Key) -> Scope {
    Scope::namespace(&workload.namespace).labels(format!("{WORKLOAD_LABEL}={}", workload.name))
}

pub struct Observed<'a> {
    pub workload: &'a Value,
    pub pods: &'a [Value],
    pub claims: &'a [Value],
    pub events: &'a [Value],
}

impl Observed<'_> {
    pub fn cause(&self) -> String {
        let is_unready = |pod: &&Value| {
            pod["metadata"]["deletionTimestamp"].is_null() && condition(pod, "Ready")["status"] != "True"
        };
        // An etcd member that runs is unready for want of the others. A Deployment's older pods are on their way out.
        let is_member_down = |pod: &Value| self.workload["kind"] == "StatefulSet" && !is_running(pod);
        let unready = self.pods.iter().filter(is_unready);
        if let Some(pod) = unready.max_by_key(|pod| (is_member_down(pod), text(&pod["metadata"]["creationTimestamp"])))
        {
            return format!("pod {} {}", Key::of(pod), self.of_pod(pod));
        }
        let name = format!("{} {}", text(&self.workload["kind"]), Key::of(self.workload));
        let refusal = condition(self.workload, "ReplicaFailure")["message"].as_str();
        match refusal.or_else(|| self.latest(self.workload, |event| event["reason"] == "FailedCreate")) {
            Some(refusal) => format!("{name} cannot create a pod{}", quote(refusal)),
            None if self.pods.is_empty() => format!("{name} has no pod yet"),
            None => format!("{name} is rolling out"),
        }
    }

    fn of_pod(&self, pod: &Value) -> String {
        let scheduled = condition(pod, "PodScheduled");
        if scheduled["status"] != "True" {
            return self.of_claim(pod).unwrap_or_else(|| format!("has no node{}", quote(text(&scheduled["message"]))));
        }
        let containers = || items(&pod["status"]["containerStatuses"]).filter(|status| status["ready"] != true);
        containers().find_map(of_container).unwrap_or_else(|| {
            if containers().any(|status| status["state"]["running"].is_object()) {
                return "is running, and not ready yet".to_owned();
            }
            let is_trouble = |event: &Value| event["type"] == "Warning" && event["reason"] != "FailedScheduling";
            format!("is starting{}", quote(self.latest(pod, is_trouble).unwrap_or_default()))
        })
    }

    fn of_claim(&self, pod: &Value) -> Option<String> {
        let is_used = |claim: &Value| {
            let mut volumes = items(&pod["spec"]["volumes"]);
            volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"])
        };
        let claim = self.claims.iter().find(|claim| is_used(claim) && claim["status"]["phase"] != "Bound")?;
        // A claim that waits for its pod's node is not what holds the pod up.
        let event = self.latest(claim, |_| true).unwrap_or_default();
        let is_cause = !event.contains("waiting for first consumer");
        is_cause.then(|| format!("waits for the unbound claim {}{}", Key::of(claim).name, quote(event)))
    }

    fn latest(&self, object: &Value, matters: impl Fn(&Value) -> bool) -> Option<&str> {
        let is_about = |event: &Value| event["involvedObject"]["uid"] == object["metadata"]["uid"];
        let events = self.events.iter().filter(|event| is_about(event) && matters(event));
        events.max_by_key(|event| text(&event["lastTimestamp"])).map(|event| text(&event["message"]))
    }
}

/// Whether a StatefulSet leaves its pods as they are when its template changes.
pub fn keeps_old_pods(workload: &Value) -> bool {
    workload["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// Whether a container of the pod runs, or ever has.
pub fn has_started(pod: &Value) -> bool {
    let has_ended = |status: &Value| ["state", "lastState"].iter().any(|state| status[state]["terminated"].is_object());
    is_running(pod) || items(&pod["status"]["containerStatuses"]).any(has_ended)
}

pub fn is_running(pod: &Value) -> bool {
    items(&pod["status"]["containerStatuses"]).any(|status| status["state"]["running"].is_object())
}

fn of_container(status: &Value) -> Option<String> {
    let (state, waiting) = (&status["state"], &status["state"]["waiting"]);
    let reason = text(&waiting["reason"]);
    if reason.contains("Image") {
        return Some(format!(
            "cannot pull image {} ({reason}){}",
            text(&status["image"]),
            quote(text(&waiting["message"]))
        ));
    }
    if Gate::has_stopped(status) {
        let fix = "without one, bring its volume back or run `navarch restore --overwrite`";
        return Some(format!("has lost its data, and is replaced while a majority of the members serves; {fix}"));
    }
    let ended = [&state["terminated"], &status["lastState"]["terminated"]].into_iter().find(|it| it.is_object());
    if let Some(ended) = ended {
        let (name, code, reason) = (text(&status["name"]), &ended["exitCode"], text(&ended["reason"]));
        let words = quote(error_line(text(&ended["message"])));
        return Some(format!("crashed: {name} ended with exit code {code} ({reason}){words}"));
    }
    let is_failure = !["", "ContainerCreating", "PodInitializing"].contains(&reason);
    is_failure.then(|| format!("cannot start ({reason}){}", quote(text(&waiting["message"]))))
}

/// The line of a log's end that most likely says what went wrong.
fn error_line(log: &str) -> &str {
    let lines = || log.lines().rev().filter(|line| !line.trim().is_empty());
    let is_error = |line: &&str| ["error", "fatal", "panic"].iter().any(|word| line.to_lowercase().contains(word));
    lines().find(is_error).or_else(|| lines().next()).unwrap_or_default()
}

fn quote(message: &str) -> String {
    let message: String = message.trim().chars().take(LONGEST_QUOTE).collect();
    if message.is_empty() { message } else { format!(": {message}") }
}
