//! Reduces one cluster's pods and their samples to sums. A name means one pod only within its cluster.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use navarch_api::autoscaling::report::{PodGroup, PodSums};
use navarch_api::selector::{LabelSelector, Requirement};
use navarch_api::{Labels, ResourceList, Time};
use serde::Deserialize;

/// What every metrics server measures.
pub(super) const RESOURCES: [&str; 2] = ["cpu", "memory"];
/// For this long a pod's use of CPU may be that of its start.
const STARTUP: SignedDuration = SignedDuration::from_mins(5);
/// A pod whose readiness last changed this soon after its start has never been Ready.
const FIRST_PROBE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub labels: Labels,
    deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    resources: Resources,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<Time>,
    conditions: Vec<PodCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: Box<str>,
    status: Box<str>,
    reason: Box<str>,
    last_transition_time: Option<Time>,
}

/// An item of `metrics.k8s.io`.
#[derive(Deserialize)]
pub struct PodMetrics {
    metadata: Named,
    timestamp: Option<Time>,
    #[serde(default)]
    window: String,
    containers: Option<Vec<ContainerMetrics>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct ContainerMetrics {
    name: String,
    usage: Option<ResourceList>,
}

/// Samples by the name of their pod.
pub type Samples = HashMap<String, PodMetrics>;

pub fn by_name(samples: Vec<PodMetrics>) -> Samples {
    samples.into_iter().map(|sample| (sample.metadata.name.clone(), sample)).collect()
}

/// One resource, of whole pods or of one container in each.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    pub resource: &'a str,
    pub container: Option<&'a str>,
    pub needs_requests: bool,
}

pub fn resource_sums(pods: &[&Pod], samples: &Samples, measured: Measured, now: Timestamp) -> Result<PodSums, String> {
    let Measured { resource, container, .. } = measured;
    if !RESOURCES.contains(&resource) && samples.values().all(|sample| sample.usage(measured).is_none()) {
        return Err(format!("no resource named {resource} is measured; use cpu or memory"));
    }
    if let Some(name) = container
        && !pods.is_empty()
        && !pods
            .iter()
            .flat_map(|pod| pod.spec.containers.iter().chain(&pod.spec.init_containers))
            .any(|it| it.name == name)
    {
        return Err(format!("no pod has a container {name}; check the name"));
    }
    let mut sums = PodSums::default();
    for pod in pods.iter().filter(|pod| pod.counts()) {
        let requests = if measured.needs_requests { pod.requests(measured)? } else { 0 };
        let sample = samples.get(&pod.metadata.name);
        let is_starting = measured.resource == "cpu" && sample.is_some_and(|sample| pod.is_starting(sample, now));
        add(&mut sums, pod, sample.and_then(|sample| sample.usage(measured)), requests, is_starting);
    }
    Ok(sums)
}

/// `values` are those of a custom metric, by the name of their pod.
pub fn custom_sums(pods: &[&Pod], values: &HashMap<String, i64>) -> PodSums {
    let mut sums = PodSums::default();
    for pod in pods.iter().filter(|pod| pod.counts()) {
        add(&mut sums, pod, values.get(&pod.metadata.name).copied(), 0, false);
    }
    sums
}

fn add(sums: &mut PodSums, pod: &Pod, usage: Option<i64>, requests: i64, is_starting: bool) {
    let group = match usage {
        _ if pod.status.phase == "Pending" => &mut sums.unready,
        None => &mut sums.missing,
        Some(_) if is_starting => &mut sums.unready,
        Some(usage) => {
            sums.usage = sums.usage.saturating_add(usage.max(0));
            &mut sums.ready
        }
    };
    *group = group.plus(PodGroup { pods: 1, requests });
}

/// The labels that all the pods have.
pub fn common_labels(pods: &[&Pod]) -> Labels {
    let mut common = pods.first().map(|pod| pod.metadata.labels.clone()).unwrap_or_default();
    common.retain(|key, value| pods.iter().all(|pod| pod.metadata.labels.get(key) == Some(value)));
    common
}

/// Reads a selector as a scale subresource prints it. `None` if it has another form.
pub fn parse_selector(text: &str) -> Option<LabelSelector> {
    let (mut selector, mut depth) = (LabelSelector::default(), 0);
    let is_separator = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    for term in text.split(is_separator).map(str::trim) {
        let (key, operator, values) = if let Some((key, values)) = term.split_once(" notin ") {
            (key, "NotIn", Some(values))
        } else if let Some((key, values)) = term.split_once(" in ") {
            (key, "In", Some(values))
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, "NotIn", Some(value))
        } else if let Some((key, value)) = term.split_once('=') {
            (key, "In", Some(value.trim_start_matches('=')))
        } else if let Some(key) = term.strip_prefix('!') {
            (key, "DoesNotExist", None)
        } else {
            (term, "Exists", None)
        };
        let values = values.into_iter().flat_map(|it| it.trim().trim_matches(['(', ')']).split(','));
        let (key, values) = (key.trim().to_owned(), Vec::from_iter(values.map(|it| it.trim().to_owned())));
        match &values[..] {
            _ if !navarch_api::validate::is_label_key(&key) => return None,
            [value] if operator == "In" && !selector.match_labels.contains_key(&key) => {
                selector.match_labels.insert(key, value.clone());
            }
            _ => selector.match_expressions.push(Requirement { key, operator: operator.into(), values }),
        }
    }
    Some(selector)
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.counts() && self.status.phase == "Running" && self.readiness().is_some_and(|it| &*it.status == "True")
    }

    pub fn is_unschedulable(&self) -> bool {
        let is_refusal = |it: &PodCondition| &*it.r#type == "PodScheduled" && &*it.reason == "Unschedulable";
        self.counts() && self.status.conditions.iter().any(is_refusal)
    }

    fn counts(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && !matches!(self.status.phase.as_str(), "Failed" | "Succeeded")
    }

    fn readiness(&self) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| &*condition.r#type == "Ready")
    }

    fn is_starting(&self, sample: &PodMetrics, now: Timestamp) -> bool {
        let Some((ready, Time(started))) = self.readiness().zip(self.status.start_time) else { return true };
        let (is_unready, changed) = (&*ready.status == "False", ready.last_transition_time.map_or(started, |it| it.0));
        if now.duration_since(started) >= STARTUP {
            return is_unready && changed.duration_since(started) < FIRST_PROBE;
        }
        let window = sample.window.parse::<SignedDuration>().unwrap_or_default();
        is_unready || sample.timestamp.map_or(now, |it| it.0).duration_since(changed) < window
    }

    /// The problem names no pod, so that it stays the same as pods come and go.
    fn requests(&self, Measured { resource, container, .. }: Measured) -> Result<i64, String> {
        if let (None, Some(whole)) = (container, self.spec.resources.requests.get(resource)) {
            return Ok(whole.milli());
        }
        let sidecars = self.spec.init_containers.iter().filter(|it| it.restart_policy == "Always");
        let mut total = None;
        for it in self.spec.containers.iter().chain(sidecars).filter(|it| container.is_none_or(|name| it.name == name))
        {
            let problem = || format!("container {} requests no {resource}; give it a request", it.name);
            total = Some(
                it.resources.requests.get(resource).ok_or_else(problem)?.milli().saturating_add(total.unwrap_or(0)),
            );
        }
        total.ok_or_else(|| format!("a pod has no container {}", container.unwrap_or_default()))
    }
}

impl PodMetrics {
    fn usage(&self, Measured { resource, container, .. }: Measured) -> Option<i64> {
        let mut counted =
            self.containers.iter().flatten().filter(|it| container.is_none_or(|name| it.name == name)).peekable();
        counted.peek()?;
        counted.try_fold(0_i64, |total, it| Some(total.saturating_add(it.usage.as_ref()?.get(resource)?.milli())))
    }
}
