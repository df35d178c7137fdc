//! The kinds that run to an end, and how each says that it has. Such an object is work, and not a state to keep up.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed,
}

/// Where a kind's status tells its end.
#[derive(Clone, Copy)]
pub enum Sign {
    /// The type and status of the condition for success, and of the one for failure.
    Conditions([(&'static str, &'static str); 2]),
    /// A field, its value for success, and those for failure.
    Field(&'static str, &'static str, &'static [&'static str]),
}

impl Sign {
    /// `None` for a kind that is meant to go on.
    pub fn of(group: &str, kind: &str) -> Option<Self> {
        let either = |success| Self::Conditions([(success, "True"), ("Failed", "True")]);
        Some(match (group, kind) {
            ("batch", "Job") | ("trainer.kubeflow.org", "TrainJob") => either("Complete"),
            ("", "Pod") | ("argoproj.io", "Workflow") => Self::Field("/phase", "Succeeded", &["Failed", "Error"]),
            ("batch.volcano.sh", "Job") => Self::Field("/state/phase", "Completed", &["Failed", "Terminated"]),
            ("jobset.x-k8s.io", "JobSet") => either("Completed"),
            ("kubeflow.org", kind) if kind.ends_with("Job") => either("Succeeded"),
            ("ray.io", "RayJob") => Self::Field("/jobDeploymentStatus", "Complete", &["Failed"]),
            ("sparkoperator.k8s.io", "SparkApplication") => {
                Self::Field("/applicationState/state", "COMPLETED", &["FAILED"])
            }
            ("tekton.dev", "PipelineRun" | "TaskRun") => {
                Self::Conditions([("Succeeded", "True"), ("Succeeded", "False")])
            }
            _ => return None,
        })
    }

    pub fn read(self, status: &Value) -> Option<Ending> {
        let [has_succeeded, has_failed] = match self {
            Self::Conditions(signs) => signs.map(|(type_, holds)| {
                let mut conditions = status["conditions"].as_array().into_iter().flatten();
                conditions.any(|it| it["type"] == type_ && it["status"] == holds)
            }),
            Self::Field(path, success, failures) => {
                let value = status.pointer(path)?.as_str()?;
                [value == success, failures.contains(&value)]
            }
        };
        has_succeeded.then_some(Ending::Succeeded).or(has_failed.then_some(Ending::Failed))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Gvk;

    #[test]
    fn each_kind_tells_its_end_in_its_own_way() {
        let condition = |type_: &str, status: &str| json!({"conditions": [{"type": type_, "status": status}]});
        for (api_version, kind, status, expected) in [
            ("batch/v1", "Job", condition("Complete", "True"), Some(Ending::Succeeded)),
            ("batch/v1", "Job", condition("FailureTarget", "True"), None),
            ("tekton.dev/v1", "TaskRun", condition("Succeeded", "False"), Some(Ending::Failed)),
            ("tekton.dev/v1", "TaskRun", condition("Succeeded", "Unknown"), None),
            ("argoproj.io/v1alpha1", "Workflow", json!({"phase": "Error"}), Some(Ending::Failed)),
            ("v1", "PersistentVolume", json!({"phase": "Failed"}), None),
        ] {
            let sign = Sign::of(&Gvk::new(api_version, kind).group, kind);
            assert_eq!(sign.and_then(|sign| sign.read(&status)), expected, "{kind} {status}");
        }
    }
}
