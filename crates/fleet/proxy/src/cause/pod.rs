//! What keeps one pod from being ready. Events come newest first.

use serde_json::Value;

use super::Cause;
use crate::event::Event;
use crate::workload::{condition, items, text};

/// The reasons that say only that no fault is known.
const STARTING: &str = "Starting";
const NOT_READY: &str = "NotReady";
const TERMINATING: &str = "Terminating";

pub(super) fn is_well(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || condition(pod, "Ready")["status"] == "True"
}

pub(super) fn is_vague(cause: &Cause) -> bool {
    [STARTING, NOT_READY, TERMINATING].contains(&cause.reason.as_str())
}

pub(super) fn causes(pod: &Value, events: &[Event]) -> Vec<Cause> {
    if is_well(pod) {
        return Vec::new();
    }
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return vec![Cause::new(TERMINATING, "an old pod has not gone yet")];
    }
    let status = &pod["status"];
    // Evicted, out of time, or refused by its node.
    if let Some(reason) = status["reason"].as_str() {
        return vec![Cause::new(reason, text(&status["message"]))];
    }
    let scheduled = condition(pod, "PodScheduled");
    if scheduled["status"] == "False" {
        return unscheduled(pod, scheduled, events);
    }
    let own = Vec::from_iter(events.iter().copied().filter(|event| event.is_about(pod)));
    let init = items(&status["initContainerStatuses"]).map(|status| ("init container", status));
    let all = init.chain(items(&status["containerStatuses"]).map(|status| ("container", status)));
    let causes = Vec::from_iter(all.filter_map(|(role, status)| Container { pod, role, status, events: &own }.cause()));
    if causes.is_empty() { vec![held_up(pod, &own)] } else { causes }
}

fn unscheduled(pod: &Value, scheduled: &Value, events: &[Event]) -> Vec<Cause> {
    let message = text(&scheduled["message"]);
    // The rest says that evicting other pods would not help either.
    let ends = [" no new claims to deallocate", " preemption: "].into_iter().filter_map(|words| message.find(words));
    let message = message[..ends.min().unwrap_or(message.len())].trim_end_matches(['.', ',']);
    let mut causes = vec![Cause::new(text(&scheduled["reason"]), message)];
    if message.contains("unbound") {
        let claims = items(&pod["spec"]["volumes"]).filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
        for claim in claims {
            let is_about_claim = |event: &&Event| {
                let subject = &event.0["involvedObject"];
                subject["kind"] == "PersistentVolumeClaim" && subject["name"] == claim
            };
            let event = events.iter().find(is_about_claim);
            causes
                .extend(event.map(|event| Cause::new(event.reason(), &format!("claim {claim}: {}", event.message()))));
        }
    }
    causes
}

/// No container has failed, so something around them has, or nothing.
fn held_up(pod: &Value, events: &[Event]) -> Cause {
    let is_pending = pod["status"]["phase"] == "Pending";
    let running_init = items(&pod["status"]["initContainerStatuses"])
        .find(|status| status["state"]["running"].is_object() && status["ready"] != true);
    if let Some(init) = running_init.filter(|_| is_pending) {
        let name = text(&init["name"]);
        let cause = Cause::new(STARTING, &format!("init container {name} has not finished"));
        return Cause { container: Some(name.to_owned()), ..cause };
    }
    let is_current = |event: &&Event| match event.reason() {
        "FailedScheduling" => false,
        "NodeNotReady" => true,
        _ => is_pending,
    };
    if let Some(event) = events.iter().find(is_current) {
        return Cause { time: event.last_seen(), ..Cause::new(event.reason(), event.message()) };
    }
    let mut gates = items(&pod["spec"]["readinessGates"]).map(|gate| text(&gate["conditionType"]));
    match gates.find(|gate| condition(pod, gate)["status"] != "True") {
        _ if text(&pod["spec"]["nodeName"]).is_empty() => Cause::new(STARTING, "no scheduler has placed it yet"),
        _ if is_pending => Cause::new(STARTING, "its containers are being created"),
        Some(gate) => Cause::new("ReadinessGatesNotReady", &format!("the condition {gate} is not True")),
        None => Cause::new(NOT_READY, text(&condition(pod, "Ready")["message"])),
    }
}

struct Container<'a> {
    pod: &'a Value,
    role: &'a str,
    status: &'a Value,
    events: &'a [Event<'a>],
}

impl Container<'_> {
    fn cause(&self) -> Option<Cause> {
        let (state, last) = (&self.status["state"], &self.status["lastState"]["terminated"]);
        let (ended, message) = (&state["terminated"], text(&state["waiting"]["message"]));
        let restarts = self.pod["spec"]["restartPolicy"] != "Never" && self.pod["status"]["phase"] != "Failed";
        // A crash loop passes through three states, and a failing pull through two. Each is told as one.
        match text(&state["waiting"]["reason"]) {
            _ if self.status["ready"] == true => None,
            "ContainerCreating" | "PodInitializing" => None,
            "ErrImagePull" | "ImagePullBackOff" => Some(self.failed_pull(message)),
            "CrashLoopBackOff" if last.is_object() => Some(self.crash("CrashLoopBackOff", last)),
            "CrashLoopBackOff" => Some(self.crash("CrashLoopBackOff", &Value::Null).with_detail(message)),
            "" if ended.is_object() => match (ended["exitCode"] == 0, self.pod["spec"]["restartPolicy"] == "Always") {
                (true, false) => None,
                _ => Some(self.crash(if restarts { "CrashLoopBackOff" } else { "Error" }, ended)),
            },
            "" if !state["running"].is_object() => None,
            "" if last.is_object() && last["exitCode"] != 0 && self.probe(&["Readiness"]).is_none() => {
                Some(self.crash("CrashLoopBackOff", last))
            }
            "" => self.probe(&["Readiness", "Startup", "Liveness"]),
            reason => Some(Cause::new(reason, &format!("{}: {message}", self.title()))),
        }
    }

    fn name(&self) -> &str {
        text(&self.status["name"])
    }

    fn title(&self) -> String {
        format!("{} {}", self.role, self.name())
    }

    fn spec(&self) -> &Value {
        let mut all = items(&self.pod["spec"]["containers"]).chain(items(&self.pod["spec"]["initContainers"]));
        all.find(|container| container["name"] == self.name()).unwrap_or(&Value::Null)
    }

    fn event(&self, holds: impl Fn(&str) -> bool) -> Option<Event<'_>> {
        let path = format!("{{{}}}", self.name());
        let is_own = |event: &Event| text(&event.0["involvedObject"]["fieldPath"]).ends_with(&path);
        self.events.iter().copied().find(|event| is_own(event) && holds(event.message()))
    }

    fn failed_pull(&self, message: &str) -> Cause {
        let image = self.spec()["image"].as_str().unwrap_or(text(&self.status["image"]));
        // While it backs off, an older kubelet keeps the registry's words only in an Event.
        let told = self.event(|message| message.starts_with("Failed to pull image")).map_or(message, Event::message);
        let prefixes = [format!("Failed to pull image {image:?}"), format!("Back-off pulling image {image:?}")];
        let told = prefixes.iter().find_map(|prefix| told.strip_prefix(prefix)).unwrap_or(told);
        let told = told.trim_start_matches(": ").trim_start_matches("ErrImagePull: ");
        Cause::new("ImagePullBackOff", &format!("cannot pull {image}")).with_detail(told)
    }

    fn crash(&self, reason: &str, ended: &Value) -> Cause {
        let title = self.title();
        let cause = match (ended["exitCode"].as_i64(), self.spec()["resources"]["limits"]["memory"].as_str()) {
            (_, limit) if ended["reason"] == "OOMKilled" => {
                let limit = limit.map(|limit| format!(" (its limit is {limit})")).unwrap_or_default();
                Cause::new("OOMKilled", &format!("{title} ran out of memory{limit}"))
            }
            (Some(code), _) => Cause::new(reason, &format!("{title} exited with code {code}")),
            (None, _) => Cause::new(reason, &format!("{title} keeps failing")),
        };
        // These are the codes of a container that the kubelet has stopped.
        let was_stopped = matches!(ended["exitCode"].as_i64(), Some(0 | 137 | 143)) && cause.reason == reason;
        let probe = self.probe(&["Liveness", "Startup"]).filter(|_| was_stopped);
        let cause = probe.unwrap_or(cause.with_detail(text(&ended["message"])));
        let restarted = self.status["lastState"]["terminated"].is_object();
        Cause { container: Some(self.name().to_owned()), restarted, ..cause }
    }

    fn probe(&self, kinds: &[&str]) -> Option<Cause> {
        let event = self.event(|message| kinds.iter().any(|kind| message.starts_with(&format!("{kind} probe "))))?;
        let (kind, _) = event.message().split_once(' ')?;
        // The answer names the pod's address, which would make each pod's cause another.
        let answer = event.message().split_once(':').map_or("", |(_, answer)| answer);
        let cause = Cause::new("Unhealthy", &format!("{} fails its {} probe", self.title(), kind.to_lowercase()));
        let answer = match text(&self.pod["status"]["podIP"]) {
            "" => answer.to_owned(),
            address => answer.replace(address, "POD"),
        };
        Some(Cause { container: Some(self.name().to_owned()), time: event.last_seen(), ..cause.with_detail(&answer) })
    }
}
