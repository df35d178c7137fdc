//! What the mesh keeps of a Pod. Of one that takes no part, that is only its name and the Mesh that it would ask for.

use navarch_api::{Labels, OwnerReference};
use navarch_runtime::Key;
use serde::Deserialize;

use super::Error;
use crate::files::Account;
use crate::keys::{self, annotation};
use crate::kinds::Kind;

const SIDECAR: &str = "dubbo-sidecar";
const SWITCHES: [(&str, Kind); 4] = [
    (annotation::INGRESS, Kind::ZoneIngress),
    (annotation::EGRESS, Kind::ZoneEgress),
    (annotation::SIDECAR_INJECTED, Kind::Dataplane),
    (annotation::XDS_ENABLE, Kind::Dataplane),
];

#[derive(Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    /// Its own annotation, which may be empty.
    pub mesh: Box<str>,
    pub member: Result<Option<Box<Member>>, Box<Invalid>>,
}

/// A pod whose annotations do not say whether it takes part.
#[derive(Debug, PartialEq)]
pub struct Invalid {
    pub uid: String,
    pub error: Error,
}

/// A pod that asks for a Dataplane, a ZoneIngress or a ZoneEgress.
#[derive(Debug, PartialEq)]
pub struct Member {
    pub key: Key,
    pub uid: String,
    pub kind: Kind,
    pub labels: Labels,
    /// Only Dubbo's own.
    pub annotations: Labels,
    pub owners: Vec<Owner>,
    /// Whose files the webhook gave it.
    pub account: Option<Account>,
    /// Whether it asks for the relay and was not given it.
    pub lacks_relay: bool,
    pub address: String,
    pub has_ended: bool,
    pub is_terminating: bool,
    /// Whether the garbage collector is deleting or orphaning what the pod owns.
    pub is_being_collected: bool,
    /// The declared TCP ports, in the order of the containers.
    pub ports: Vec<Port>,
    pub has_unready_container: bool,
    pub is_sidecar_ready: Option<bool>,
    /// The `Ready` condition, once it is reported.
    pub is_ready: Option<bool>,
}

#[derive(Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub number: u32,
    /// Whether its container is. One without a status counts as ready.
    pub is_ready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

impl Pod {
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        let Wire { metadata, spec, status } = serde_json::from_str(json)?;
        let key = Key::new(&metadata.namespace, &metadata.name);
        let mesh = metadata.annotations.get(keys::MESH).map(|mesh| mesh.as_str().into()).unwrap_or_default();
        let kind =
            wanted_kind(&metadata.annotations).map_err(|error| Box::new(Invalid { uid: metadata.uid.clone(), error }));
        let member = kind.map(|kind| kind.map(|kind| Box::new(Member::new(kind, metadata, spec, status))));
        Ok(Self { key, mesh, member })
    }

    pub fn member(&self) -> Option<&Member> {
        self.member.as_ref().ok()?.as_deref()
    }

    pub fn account(&self) -> Option<&Account> {
        self.member()?.account.as_ref()
    }
}

fn wanted_kind(annotations: &Labels) -> Result<Option<Kind>, Error> {
    for (name, kind) in SWITCHES {
        let Some(value) = annotations.get(name) else { continue };
        let wanted = "enabled, true, disabled or false";
        if keys::switch(value).ok_or_else(|| Error::Annotation { name, value: value.clone(), wanted })? {
            return Ok(Some(kind));
        }
    }
    if wants_relay(annotations) && !annotations.contains_key(annotation::XDS_ENABLE) {
        return Err(Error::RelayAlone);
    }
    Ok(None)
}

fn wants_relay(annotations: &Labels) -> bool {
    annotations.get(annotation::RELAY).is_some_and(|value| keys::switch(value) != Some(false) && !value.is_empty())
}

impl Member {
    fn new(kind: Kind, mut metadata: Metadata, spec: Spec, status: Status) -> Self {
        let readiness = |name: &str| {
            let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
            statuses.find(|it| it.name == name).map(|it| it.ready)
        };
        let has_relay = spec.init_containers.iter().any(|container| container.name == keys::RELAY_CONTAINER);
        let lacks_relay = wants_relay(&metadata.annotations) && !has_relay;
        let ports = spec.containers.into_iter().flat_map(|container| {
            let is_ready = readiness(&container.name).unwrap_or(true);
            let tcp = container.ports.into_iter().filter(|port| super::is_tcp(&port.protocol));
            tcp.map(move |port| Port { name: port.name, number: port.container_port, is_ready })
        });
        let key = Key::new(&metadata.namespace, spec.service_account_name.as_deref().unwrap_or("default"));
        let account = metadata.annotations.remove(annotation::INJECTED).map(|mesh| Account { mesh, key });
        metadata.annotations.retain(|key, _| key.starts_with("dubbo.io/"));
        Self {
            key: Key::new(metadata.namespace, metadata.name),
            uid: metadata.uid,
            kind,
            labels: metadata.labels,
            annotations: metadata.annotations,
            owners: metadata.owner_references,
            account,
            lacks_relay,
            has_ended: status.phase == "Succeeded" || status.reason == "Evicted",
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_being_collected: metadata.deletion_timestamp.is_some()
                && metadata.finalizers.iter().any(|it| it == "foregroundDeletion" || it == "orphan"),
            ports: ports.collect(),
            has_unready_container: status.container_statuses.iter().any(|it| !it.ready),
            is_sidecar_ready: readiness(SIDECAR),
            is_ready: status.conditions.iter().find(|it| it.r#type == "Ready").map(|it| it.status == "True"),
            address: status.pod_ip,
        }
    }

    /// Whether the pod should have its object now.
    pub fn is_present(&self) -> bool {
        !self.address.is_empty() && (self.kind != Kind::Dataplane || !self.has_ended)
    }

    /// An annotation that holds a port.
    pub fn port_in(&self, name: &'static str) -> Result<Option<u32>, Error> {
        let Some(value) = self.annotations.get(name) else { return Ok(None) };
        match value.parse() {
            Ok(port) if !value.starts_with('+') => Ok(Some(port)),
            _ => Err(Error::Annotation { name, value: value.clone(), wanted: "a port number" }),
        }
    }

    /// The reference that makes this pod an object's controller.
    pub fn as_controller(&self) -> OwnerReference {
        OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Pod".to_owned(),
            name: self.key.name.clone(),
            uid: self.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<Owner>,
    deletion_timestamp: Option<String>,
    finalizers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    service_account_name: Option<String>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    ports: Vec<ContainerPort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: String,
    container_port: u32,
    protocol: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    ready: bool,
}
