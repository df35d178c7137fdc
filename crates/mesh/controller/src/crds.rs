//! The mesh's CustomResourceDefinitions. Their content has no types, as in Dubbo: admission checks it.

mod fields;

use navarch_api::crds::column;
use navarch_runtime::Resource;
use serde_json::{Value, json};

use crate::kinds::{AUTHORIZATION_POLICIES, Kind, SUMMARIES};

type Columns = &'static [(&'static str, &'static str)];

const MESH: (&str, &str) = ("Mesh", ".mesh");
const ADDRESS: (&str, &str) = ("Address", ".spec.networking.address");
const RULE: Columns = &[MESH, ("Key", ".spec.key"), ("Enabled", ".spec.enabled")];

/// Each installed kind, what it is, what its content says, and its columns.
const INSTALLED: [(Kind, &str, &str, Columns); 11] = [
    (
        Kind::Mesh,
        "A set of services that can find each other, and the owner of their rules.",
        "Its settings.",
        &[("mTLS", ".spec.mtls.enabledBackend")],
    ),
    (
        Kind::Dataplane,
        "One instance of one or more services. navarch writes one for each pod of a mesh.",
        "Its address, and the port, tags and readiness of each service that it offers.",
        &[MESH, ADDRESS, ("Service", r".spec.networking.inbound[0].tags.dubbo\.io/service")],
    ),
    (
        Kind::DataplaneInsight,
        "What the xDS server has seen of the Dataplane of the same name.",
        "Its latest xDS streams, with the responses that each accepted and rejected.",
        &[
            MESH,
            ("Connected", ".status.subscriptions[-1:].connectTime"),
            ("Disconnected", ".status.subscriptions[-1:].disconnectTime"),
        ],
    ),
    (
        Kind::ZoneIngress,
        "A proxy through which calls may enter a zone.",
        "Its own address, and the one that it advertises.",
        &[ADDRESS, ("Advertised", ".spec.networking.advertisedAddress")],
    ),
    (Kind::ZoneEgress, "A proxy through which calls may leave a zone.", "Its zone and address.", &[ADDRESS]),
    (
        Kind::Mapping,
        "Links an interface to the applications that provide it.",
        "The interface and the applications.",
        &[MESH, ("Interface", ".spec.interfaceName"), ("Applications", ".spec.applicationNames")],
    ),
    (
        Kind::MetaData,
        "Describes one revision of an application to Dubbo's SDKs.",
        "The application, its revision and its services.",
        &[MESH, ("App", ".spec.app"), ("Revision", ".spec.revision")],
    ),
    (
        Kind::ConditionRoute,
        "Narrows the providers of the calls that meet a condition.",
        "Whose calls it governs, and the conditions.",
        RULE,
    ),
    (
        Kind::TagRoute,
        "Sorts an application's providers into groups that a call chooses by its tag.",
        "The application, and the members of each tag.",
        RULE,
    ),
    (
        Kind::DynamicConfig,
        "Sets timeouts, retries, weights and the way of balancing.",
        "Whom it governs, and the parameters.",
        RULE,
    ),
    (
        Kind::Zone,
        "A cluster that takes part in the mesh. The hub keeps one for each.",
        "With enabled set to false, other zones send it no calls.",
        &[("Region", r".metadata.annotations.topology\.kubernetes\.io/region"), ("Enabled", ".spec.enabled")],
    ),
];

/// Every CRD of the mesh. A hub and a zone have the same.
pub fn crds() -> Vec<Value> {
    let dubbo = INSTALLED.iter().map(|&(kind, purpose, content, columns)| {
        let mut fields = json!({kind.payload(): fields::content(kind, content)});
        fields["mesh"] =
            json!({"type": "string", "description": "The Mesh that this belongs to, if its kind has one."});
        definition(&kind.resource(), purpose, fields, columns)
    });
    let summary = definition(
        &SUMMARIES,
        "A part of what one zone tells the others. Only navarch writes these.",
        json!({"spec": fields::summary("The version of the format, and services with their ready endpoints or clients.")}),
        &[("First-Service", ".spec.services[0].tag"), ("Region", ".spec.region"), ("Renewed", ".spec.renewed")],
    );
    let authorization = definition(
        &AUTHORIZATION_POLICIES,
        "Says who may call the gRPC servers of its namespace.",
        json!({"spec": fields::authorization("The servers, and the calls that are allowed or denied.")}),
        &[("Action", ".spec.action"), ("Selector", ".spec.selector.matchLabels")],
    );
    dubbo.chain([summary, authorization]).collect()
}

fn definition(resource: &Resource, purpose: &str, mut fields: Value, columns: Columns) -> Value {
    let Resource { group, version, kind, plural, namespaced } = resource;
    fields["apiVersion"] = json!({"type": "string", "description": "The group and version of this object."});
    fields["kind"] = json!({"type": "string", "description": "The kind of this object."});
    fields["metadata"] = json!({"type": "object"});
    let mut names =
        json!({"kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": kind.to_lowercase()});
    if *group != SUMMARIES.group {
        names["categories"] = json!(["dubbo"]);
    }
    let columns = columns.iter().map(|(name, path)| column(name, "string", path));
    json!({
        "apiVersion": Resource::CRDS.api_version(),
        "kind": Resource::CRDS.kind,
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "names": names,
            "scope": if *namespaced { "Namespaced" } else { "Cluster" },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "description": purpose, "properties": fields}},
                "additionalPrinterColumns": Value::from_iter(
                    columns.chain([column("Age", "date", ".metadata.creationTimestamp")])
                ),
            }],
        },
    })
}
