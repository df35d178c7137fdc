//! Finds ignored paths that name no field of the selected kinds. Such a path protects nothing.

use k8s_openapi::api::{apps, batch, core, networking};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::rules::patterns;
use crate::keys::annotation::DRIFT_IGNORE;
use crate::policy::Policy;
use crate::validate::{Fault, Field};

type Decodes = fn(Value) -> bool;

const KINDS: [(&str, &str, Decodes); 10] = [
    ("apps/v1", "DaemonSet", decodes::<apps::v1::DaemonSet>),
    ("apps/v1", "Deployment", decodes::<apps::v1::Deployment>),
    ("apps/v1", "StatefulSet", decodes::<apps::v1::StatefulSet>),
    ("batch/v1", "CronJob", decodes::<batch::v1::CronJob>),
    ("batch/v1", "Job", decodes::<batch::v1::Job>),
    ("networking.k8s.io/v1", "Ingress", decodes::<networking::v1::Ingress>),
    ("v1", "ConfigMap", decodes::<core::v1::ConfigMap>),
    ("v1", "PersistentVolumeClaim", decodes::<core::v1::PersistentVolumeClaim>),
    ("v1", "Secret", decodes::<core::v1::Secret>),
    ("v1", "Service", decodes::<core::v1::Service>),
];

/// Says nothing if the policy selects a kind whose fields are not known here.
pub fn misspelt_paths(policy: &Policy) -> Vec<Fault> {
    let find = |api_version: &str, kind: &str| KINDS.iter().find(|it| (it.0, it.1) == (api_version, kind));
    let selected = policy.spec.resource_selectors.iter().map(|it| find(&it.api_version, &it.kind));
    let dependencies = KINDS.iter().filter(|it| it.0 == "v1" && policy.spec.propagate_deps).map(Some);
    let Some(kinds) = selected.chain(dependencies).collect::<Option<Vec<_>>>() else { return Vec::new() };
    let paths = patterns(policy.annotation(DRIFT_IGNORE).unwrap_or_default()).unwrap_or_default();
    Field::faults(&format!("metadata.annotations[{DRIFT_IGNORE}]"), |field| {
        for path in paths.iter().filter(|path| !kinds.iter().any(|kind| may_have(kind.2, path))) {
            field.report(format_args!("no selected kind has the field {}; check its spelling", path.join(".")));
        }
    })
}

fn decodes<T: DeserializeOwned>(object: Value) -> bool {
    serde_json::from_value::<T>(object).is_ok()
}

/// Decoding passes over a field that it does not know, and so takes there a value that no field could have.
fn may_have(decodes: Decodes, path: &[String]) -> bool {
    // The steps so far: a field's name, or `None` for a list's item.
    let mut steps = Vec::<Option<&str>>::new();
    let takes = |steps: &[Option<&str>], value: Value| {
        decodes(steps.iter().rfold(value, |value, step| match step {
            Some(name) => json!({*name: value}),
            None => json!([value]),
        }))
    };
    for label in path {
        let is_list = !steps.is_empty() && takes(&steps, json!([]));
        if label == "*" && !is_list {
            break;
        }
        steps.push((!is_list).then_some(label));
        if takes(&steps, json!([[0.5]])) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(kind: &str, path: &str, is_misspelt: bool) {
        let policy = json!({
            "metadata": {"annotations": {DRIFT_IGNORE: path}},
            "spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": kind}]},
        });
        assert!(patterns(path).is_ok(), "{path}");
        assert_eq!(misspelt_paths(&serde_json::from_value(policy).unwrap()).len(), usize::from(is_misspelt), "{path}");
    }

    #[test]
    fn only_a_field_that_the_kind_cannot_have_is_reported() {
        check("Deployment", "spec.replicas", false);
        check("Deployment", "spec.replica", true);
        check("Deployment", "spec.template.spec.containers[*].resources.limits.cpu", false);
        check("Deployment", "spec.template.spec.containers[app].env[MODE].value", false);
        check("Deployment", "spec.template.spec.containers[app].imag", true);
        check("Deployment", "metadata.labels[\"example.com/team\"]", false);
        check("Deployment", "spec.*.anything", false);
        check("Widget", "spec.replica", false);
    }

    #[test]
    fn containers_go_by_name() {
        for path in ["spec.template.spec.containers[0].image", "spec.template.spec.containers.image"] {
            assert_eq!(patterns(path), Err(path));
        }
    }
}
