//! Containers, and their ports, probes and limits.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction, ObjectFieldSelector, Probe,
    SecurityContext,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::strings;

/// A container that names its command, and so does not depend on its image's entry point.
pub fn new(name: &str, image: &str, command: &[&str]) -> Container {
    Container {
        name: name.to_owned(),
        image: Some(image.to_owned()),
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(strings(command)),
        ..Default::default()
    }
}

pub fn port(name: &str, port: u16, protocol: Option<&str>) -> ContainerPort {
    ContainerPort {
        name: Some(name.to_owned()),
        container_port: port.into(),
        protocol: protocol.map(str::to_owned),
        ..Default::default()
    }
}

/// A probe with Kubernetes' default timing.
pub fn http_probe(scheme: Option<&str>, port: u16, path: &str) -> Probe {
    let request = HTTPGetAction {
        scheme: scheme.map(str::to_owned),
        port: IntOrString::Int(port.into()),
        path: Some(path.to_owned()),
        ..Default::default()
    };
    Probe { http_get: Some(request), ..Default::default() }
}

/// A variable that holds a field of the pod.
pub fn field_variable(name: &str, field: ObjectFieldSelector) -> EnvVar {
    let source = EnvVarSource { field_ref: Some(field), ..Default::default() };
    EnvVar { name: name.to_owned(), value: None, value_from: Some(source) }
}

/// Requests or limits.
pub fn quantities(amounts: &[(&str, &str)]) -> BTreeMap<String, Quantity> {
    amounts.iter().map(|&(resource, amount)| (resource.to_owned(), Quantity(amount.to_owned()))).collect()
}

/// A read-only root file system, no way to gain privileges, and no capability but the one that is named.
pub fn restricted(capability: Option<&str>) -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities { add: capability.map(|it| strings([it])), drop: Some(strings(["ALL"])) }),
        ..Default::default()
    }
}
