//! The little that is read of a Cluster of Cluster API.

use navarch_api::ObjectMeta;
use navarch_runtime::{Key, Resource};
use serde::Deserialize;
use serde_json::Value;

use crate::api::{Endpoint, KamajiControlPlane};

pub const CLUSTERS: Resource = Resource::namespaced("cluster.x-k8s.io", "v1beta2", "Cluster", "clusters");
/// On the objects that belong to a Cluster.
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";

#[derive(Default, PartialEq)]
pub struct Cluster {
    pub key: Key,
    pub is_terminating: bool,
    pub is_provisioned: bool,
    pub spec: Spec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub paused: bool,
    pub cluster_network: Network,
    pub control_plane_endpoint: Endpoint,
    pub control_plane_ref: Option<Reference>,
    pub infrastructure_ref: Option<Reference>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub api_server_port: Option<u16>,
    pub services: Ranges,
    pub pods: Ranges,
    pub service_domain: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ranges {
    pub cidr_blocks: Vec<String>,
}

/// An object in the Cluster's namespace.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

impl Cluster {
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: ObjectMeta,
            spec: Spec,
            status: Value,
        }
        let Wire { metadata, spec, status } = serde_json::from_str(json)?;
        Ok(Self {
            key: Key::from(&metadata),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_provisioned: status["initialization"]["infrastructureProvisioned"] == true,
            spec,
        })
    }
}

/// The name of the Cluster that has made itself an owner of `plane`.
pub fn owner_of(plane: &KamajiControlPlane) -> Option<&String> {
    let mut owners = plane.metadata.owner_references.iter().flatten();
    let owner = owners.find(|it| it.kind == CLUSTERS.kind && it.api_version.starts_with("cluster.x-k8s.io/"))?;
    Some(&owner.name)
}
