//! What a simulated pod uses, as a pure function of the pod and of the load on its namespace.

use navarch_api::{Labels, Quantity};
use serde::Deserialize;
use serde_json::{Value, json};

pub const ANNOTATION: &str = "navarch.io/simulated-usage";

const IDLE: Usage = Usage { millicpus: 1, bytes: 1 << 20 };
const UNDER_LOAD: Usage = Usage { millicpus: 100, ..IDLE };

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    millicpus: i64,
    bytes: i64,
}

impl Usage {
    /// What the annotation leaves out is as without it.
    pub fn of(annotation: Option<&str>, is_under_load: bool) -> Result<Self, String> {
        let mut usage = if is_under_load { UNDER_LOAD } else { IDLE };
        for part in annotation.unwrap_or_default().split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (resource, amount) = part.split_once('=').unwrap_or((part, ""));
            match (resource.trim(), amount.trim().parse::<Quantity>()) {
                ("cpu", Ok(amount)) if !amount.is_negative() => usage.millicpus = amount.milli(),
                ("memory", Ok(amount)) if !amount.is_negative() => usage.bytes = amount.value(),
                _ => return Err(format!("{ANNOTATION} has {part:?}; write it like cpu=100m,memory=64Mi")),
            }
        }
        Ok(usage)
    }

    /// The part of one among `count` containers. The parts are whole, since readers round each one up.
    pub fn share(self, position: usize, count: usize) -> Self {
        let (position, count) = (position as i64, count.max(1) as i64);
        let part = |total: i64| total / count + i64::from(position < total % count);
        Self { millicpus: part(self.millicpus), bytes: part(self.bytes) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            millicpus: self.millicpus.saturating_add(other.millicpus),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    pub fn to_json(self) -> Value {
        json!({"cpu": Quantity::from_milli(self.millicpus), "memory": Quantity::from_bytes(self.bytes)})
    }
}

/// The Services that a Job's command line calls by URL. That is what a load test looks like.
pub struct Calls {
    pub services: Vec<String>,
}

impl Calls {
    pub fn of(job: &Value) -> Self {
        let namespace = job["metadata"]["namespace"].as_str().unwrap_or_default();
        let containers = job["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
        let lists = containers.flat_map(|it| [&it["command"], &it["args"]]).filter_map(Value::as_array);
        let mut services = Vec::new();
        for url in lists.flatten().filter_map(Value::as_str).flat_map(|word| word.split("://").skip(1)) {
            let host = url.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.').next();
            let mut labels = host.unwrap_or_default().split('.');
            if let Some(name) = labels.next()
                && labels.next().is_none_or(|it| it == namespace)
            {
                services.push(name.to_owned());
            }
        }
        Self { services }
    }
}

/// Which pods are behind a Service.
#[derive(Deserialize)]
pub struct Service {
    spec: ServiceSpec,
}

#[derive(Deserialize)]
struct ServiceSpec {
    #[serde(default)]
    selector: Labels,
}

impl Service {
    pub fn selects(&self, labels: &Labels) -> bool {
        let selector = &self.spec.selector;
        !selector.is_empty() && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(annotation: Option<&str>, is_under_load: bool, cpu: &str, memory: &str) {
        assert_eq!(Usage::of(annotation, is_under_load).unwrap().to_json(), json!({"cpu": cpu, "memory": memory}));
    }

    #[test]
    fn a_pod_is_idle_unless_it_is_annotated_or_under_load() {
        check(None, false, "1m", "1Mi");
        check(None, true, "100m", "1Mi");
        check(Some("cpu=0.25, memory=64Mi"), true, "250m", "64Mi");
        check(Some("memory=1Gi"), false, "1m", "1Gi");
        for bad in ["cpu", "cpu=-1", "cpu=fast", "gpu=1"] {
            assert!(Usage::of(Some(bad), false).unwrap_err().contains(bad));
        }
    }

    #[test]
    fn containers_add_up_to_their_pod() {
        for count in 1..5 {
            assert_eq!((0..count).map(|at| IDLE.share(at, count)).fold(Usage::default(), Usage::plus), IDLE);
        }
    }

    #[test]
    fn a_job_calls_the_services_of_its_own_namespace() {
        let args = ["curl http://web.shop:80; curl https://cart/x", "http://db.other.svc", "web"];
        let spec = json!({"template": {"spec": {"containers": [{"args": args}]}}});
        assert_eq!(Calls::of(&json!({"metadata": {"namespace": "shop"}, "spec": spec})).services, ["web", "cart"]);
    }
}
