//! Stands in for the API server with the built-in kinds that are most often propagated: it finds misspelt and mistyped
//! fields, and fills in counts.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::{apps, autoscaling, batch, core, networking, policy, rbac};
use navarch_manifests::{Document, Problem};
use serde::de::DeserializeOwned;
use serde_json::Value;

type Check = fn(&Document) -> Result<(), Problem>;

const KINDS: &[(&str, &str, Check)] = &[
    ("apps/v1", "DaemonSet", fields::<apps::v1::DaemonSet>),
    ("apps/v1", "Deployment", fields::<apps::v1::Deployment>),
    ("apps/v1", "StatefulSet", fields::<apps::v1::StatefulSet>),
    ("autoscaling/v2", "HorizontalPodAutoscaler", fields::<autoscaling::v2::HorizontalPodAutoscaler>),
    ("batch/v1", "CronJob", fields::<batch::v1::CronJob>),
    ("batch/v1", "Job", fields::<batch::v1::Job>),
    ("networking.k8s.io/v1", "Ingress", fields::<networking::v1::Ingress>),
    ("policy/v1", "PodDisruptionBudget", fields::<policy::v1::PodDisruptionBudget>),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", fields::<rbac::v1::ClusterRole>),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", fields::<rbac::v1::ClusterRoleBinding>),
    ("rbac.authorization.k8s.io/v1", "Role", fields::<rbac::v1::Role>),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", fields::<rbac::v1::RoleBinding>),
    ("v1", "ConfigMap", fields::<core::v1::ConfigMap>),
    ("v1", "Namespace", fields::<core::v1::Namespace>),
    ("v1", "PersistentVolumeClaim", fields::<core::v1::PersistentVolumeClaim>),
    ("v1", "Pod", fields::<core::v1::Pod>),
    ("v1", "Secret", secret),
    ("v1", "Service", fields::<core::v1::Service>),
    ("v1", "ServiceAccount", fields::<core::v1::ServiceAccount>),
];

pub fn check(document: &Document) -> Result<(), Problem> {
    let kind = document.kind();
    if !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(document.problem("kind", "a kind has only the letters A to Z, digits and '-'"));
    }
    // No other kind of these API versions is within one slip of any of these.
    let is_meant = |known: &str| strsim::osa_distance(&known.to_lowercase(), &kind.to_lowercase()) <= 1;
    match KINDS.iter().find(|(api_version, known, _)| *api_version == document.api_version() && is_meant(known)) {
        Some((_, known, check)) if *known == kind => check(document),
        Some((_, known, _)) => Err(document.problem("kind", format!("unknown kind; did you mean {known}?"))),
        None => Ok(()),
    }
}

/// The defaults on which a placement depends.
pub fn with_counts(mut object: Value) -> Value {
    let spec = &object["spec"];
    let counts: &[&str] = match (object["apiVersion"].as_str(), object["kind"].as_str()) {
        (Some("apps/v1"), Some("Deployment" | "ReplicaSet" | "StatefulSet")) if spec["replicas"].is_null() => {
            &["replicas"]
        }
        (Some("batch/v1"), Some("Job")) if spec["parallelism"].is_null() => &["parallelism", "completions"],
        _ => &[],
    };
    if let Some(Value::Object(spec)) = object.get_mut("spec") {
        for count in counts {
            if spec.get(*count).is_none_or(Value::is_null) {
                spec.insert((*count).into(), 1.into());
            }
        }
    }
    object
}

fn fields<T: DeserializeOwned>(document: &Document) -> Result<(), Problem> {
    document.decode::<T>().map(drop)
}

/// The library's own error for bad base64 would quote a part of the value, and it refuses line breaks.
fn secret(document: &Document) -> Result<(), Problem> {
    let data: Option<BTreeMap<String, String>> = document.decode_field("data")?;
    let mut values = data.into_iter().flatten();
    if let Some((key, _)) = values.find(|(_, value)| STANDARD.decode(value.replace(['\r', '\n'], "")).is_err()) {
        return Err(document.problem(&format!("data.{key}"), "is not base64; encode it, or move it to stringData"));
    }
    let mut rest = document.clone();
    rest.value.as_object_mut().and_then(|fields| fields.remove("data"));
    fields::<core::v1::Secret>(&rest)
}
