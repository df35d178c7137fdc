//! What a provider is asked to watch in one namespace, and what it reports of that.
//!
//! The hub watches a Push member itself. For a Pull member it writes the [`Request`] into a Work that delivers nothing,
//! and the agent writes the [`Report`] into that Work's status. So an agent needs no right to create anything.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::work::{ManifestStatus, WorkStatus};
use crate::{Digest, is_default};

pub const API_VERSION: &str = "discovery.k8s.io/v1";
pub const KIND: &str = "EndpointSlice";
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
/// The value of [`MANAGED_BY`] on the slices of a derived Service.
pub const IMPORTED: &str = "endpointslice-controller.karmada.io";
/// The same on those that a MultiClusterService gives its consumers.
pub const DISPATCHED: &str = "endpointslice-dispatch-controller.karmada.io";
/// By these two, CoreDNS answers for `clusterset.local`.
pub const IMPORT_NAME: &str = "multicluster.kubernetes.io/service-name";
pub const SOURCE_CLUSTER: &str = "multicluster.kubernetes.io/source-cluster";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// The Services that the cluster provides for a MultiClusterService.
    pub services: BTreeSet<String>,
    /// Whether the Services that have a ServiceExport there are wanted too.
    pub exports: bool,
}

impl Request {
    /// The value of the annotation `navarch.io/collect-endpoints`.
    pub fn encode(&self) -> String {
        format!("v1:{}", json!(self))
    }

    pub fn decode(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation.strip_prefix("v1:")?).ok()
    }
}

/// What is absent from a report is not known, and so is no reason to remove anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// By Service.
    pub slices: BTreeMap<String, Vec<Slice>>,
    /// Each export of the namespace, with its Service if that exists.
    #[serde(skip_serializing_if = "is_default")]
    pub exports: Option<BTreeMap<String, Option<Exported>>>,
    /// Why something that was asked for is absent.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

impl Report {
    /// The status of the Work that asks for it.
    pub fn encode(&self) -> WorkStatus {
        let entry = ManifestStatus { status: Some(json!({"v1": self})), ..ManifestStatus::default() };
        WorkStatus { manifest_statuses: vec![entry], ..WorkStatus::default() }
    }

    pub fn decode(status: &WorkStatus) -> Option<Self> {
        Self::deserialize(status.manifest_statuses.first()?.status.as_ref()?.get("v1")?).ok()
    }

    /// The Services that it says anything of.
    pub fn services(&self) -> impl Iterator<Item = &String> {
        self.slices.keys().chain(self.exports.iter().flat_map(BTreeMap::keys))
    }
}

/// What must agree between the clusters that export a Service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exported {
    #[serde(rename = "type")]
    pub type_: ExportedType,
    /// The number of each port, by [`port_name`].
    pub ports: BTreeMap<String, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExportedType {
    ClusterIp,
    Headless,
    ExternalName,
}

impl Exported {
    pub fn of(service: &Value) -> Self {
        let spec = &service["spec"];
        let type_ = if spec["type"] == "ExternalName" {
            ExportedType::ExternalName
        } else if spec["clusterIP"] == "None" {
            ExportedType::Headless
        } else {
            ExportedType::ClusterIp
        };
        let port = |port: &Value| {
            let name = port_name(port["name"].as_str().unwrap_or_default(), port["protocol"].as_str().unwrap_or("TCP"));
            (name, port["port"].as_i64().unwrap_or_default())
        };
        Self { type_, ports: spec["ports"].as_array().into_iter().flatten().map(port).collect() }
    }
}

/// What kube-proxy matches a Service's port and a slice's by, such as `http/TCP`.
pub fn port_name(name: &str, protocol: &str) -> String {
    format!("{}/{protocol}", if name.is_empty() { "(unnamed)" } else { name })
}

/// What is true of an EndpointSlice in any cluster. Its nodes, pods and hints would pass for another cluster's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub name: String,
    pub address_type: String,
    #[serde(deserialize_with = "sorted", skip_serializing_if = "is_default")]
    pub endpoints: Vec<Endpoint>,
    #[serde(deserialize_with = "sorted", skip_serializing_if = "is_default")]
    pub ports: Vec<Port>,
}

impl Slice {
    pub fn of(object: &Value) -> Result<Self, serde_json::Error> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        Ok(Self { name, ..Self::deserialize(object)? })
    }

    /// An EndpointSlice of this name and content.
    pub fn manifest(&self, namespace: &str, labels: Value) -> Value {
        let metadata = json!({"namespace": namespace, "name": self.name, "labels": labels});
        let mut manifest = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata});
        if let (Value::Object(manifest), Value::Object(content)) = (&mut manifest, json!(self)) {
            manifest.extend(content.into_iter().filter(|(field, _)| field != "name"));
        }
        manifest
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&json!(self))
    }

    pub fn has_ready_endpoint(&self) -> bool {
        self.endpoints.iter().any(|endpoint| endpoint.conditions.ready != Some(false))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    pub addresses: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: EndpointConditions,
    #[serde(skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointConditions {
    /// Absent means ready.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub serving: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub terminating: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub protocol: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub app_protocol: Option<String>,
}

/// The order means nothing, so a new one must cause no write. An API server writes an empty list as null.
fn sorted<'de, D: Deserializer<'de>, T: Deserialize<'de> + Ord>(input: D) -> Result<Vec<T>, D::Error> {
    let mut items = Option::<Vec<T>>::deserialize(input)?.unwrap_or_default();
    items.sort();
    Ok(items)
}
