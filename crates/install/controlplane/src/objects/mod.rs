//! Constructors for the Kubernetes types from which hubs and tenants are rendered.
//!
//! Each sets only the fields that it names. An applied object records a digest of what was sent, and any change of a
//! pod template restarts its pods, so no default may be spelt out here unasked.

pub mod admission;
pub mod container;
pub mod rbac;
pub mod volume;

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::{DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServicePort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub fn strings(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// Labels, annotations, a node selector or a ConfigMap's data.
pub fn string_map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Metadata with nothing but labels.
pub fn labelled(labels: BTreeMap<String, String>) -> ObjectMeta {
    ObjectMeta { labels: Some(labels), ..Default::default() }
}

pub fn selector(labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

pub fn config_map(data: BTreeMap<String, String>) -> ConfigMap {
    ConfigMap { data: Some(data), ..Default::default() }
}

pub fn secret(files: &BTreeMap<String, String>) -> Secret {
    let data = files.iter().map(|(name, text)| (name.clone(), ByteString(text.clone().into_bytes())));
    Secret { data: Some(data.collect()), ..Default::default() }
}

pub fn service_port(name: &str, port: u16) -> ServicePort {
    ServicePort { name: Some(name.to_owned()), port: port.into(), ..Default::default() }
}

/// A Service's port that spells out its protocol, and that the pods' port has the same number.
pub fn direct_service_port(name: &str, port: u16, protocol: &str) -> ServicePort {
    ServicePort {
        protocol: Some(protocol.to_owned()),
        target_port: Some(IntOrString::Int(port.into())),
        ..service_port(name, port)
    }
}

pub fn rolling_update(max_surge: Option<IntOrString>, max_unavailable: IntOrString) -> DeploymentStrategy {
    DeploymentStrategy {
        type_: Some("RollingUpdate".into()),
        rolling_update: Some(RollingUpdateDeployment { max_surge, max_unavailable: Some(max_unavailable) }),
    }
}
