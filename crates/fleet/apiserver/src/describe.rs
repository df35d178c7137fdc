//! How the aggregated APIs describe themselves: discovery and OpenAPI.
//!
//! The OpenAPI documents hold what clients look for: the schema, and how to patch. They are not derived from the hub's
//! own, because the hub holds a lock on those while it waits for ours.

use navarch_api::cluster::Cluster;
use navarch_api::crds;
use navarch_api::kinds::{AGGREGATED, Kind, PUBLIC_CLUSTER};
use navarch_api::search::Registry;
use navarch_runtime::serving::JSON;
use serde_json::{Value, json};

/// Without the strategic kind, so that `kubectl apply` sends merge patches.
const PATCH_TYPES: [&str; 3] =
    ["application/json-patch+json", "application/merge-patch+json", "application/apply-patch+yaml"];
const PATCH_PARAMETERS: [&str; 3] = ["dryRun", "fieldManager", "fieldValidation"];

/// The discovery of the API that serves one of [`AGGREGATED`].
pub fn resources(kind: Kind) -> Value {
    let all = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
    let proxied = ["create", "delete", "get", "patch", "update"];
    let mut stored = resource(kind.plural, kind.kind, &all);
    stored["singularName"] = kind.kind.to_lowercase().into();
    let mut resources =
        vec![stored, resource(&format!("{}/status", kind.plural), kind.kind, &["get", "patch", "update"])];
    if kind == PUBLIC_CLUSTER {
        resources.push(resource("clusters/proxy", "ClusterProxyOptions", &proxied));
    } else {
        resources.extend([resource("search", "Search", &[]), resource("proxying", "Proxying", &[])]);
        resources.push(resource("proxying/proxy", "Proxying", &proxied));
    }
    resource_list(&kind.api_version(), resources)
}

/// An entry of discovery, for a kind without a namespace.
pub fn resource(name: &str, kind: &str, verbs: &[&str]) -> Value {
    json!({"name": name, "singularName": "", "namespaced": false, "kind": kind, "verbs": verbs})
}

pub fn resource_list(group_version: &str, resources: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": group_version, "resources": resources})
}

pub fn openapi_v3_index() -> Value {
    let roots = AGGREGATED.iter().map(|kind| format!("apis/{}", kind.api_version()));
    let entry = |root: String| (root.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{root}")}));
    json!({"paths": roots.map(entry).collect::<Value>()})
}

pub fn openapi_v3(kind: Kind) -> Value {
    let parameter = |name: &str, place: &str| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}});
    let object = json!({"schema": {"$ref": format!("#/components/schemas/{}", definition(kind))}});
    let bodies: Value = PATCH_TYPES.into_iter().map(|it| (it, json!({"schema": {}}))).collect();
    let patch = json!({
        "parameters": PATCH_PARAMETERS.map(|name| parameter(name, "query")),
        "requestBody": {"required": true, "content": bodies},
        "responses": {"200": {"description": "OK", "content": {JSON: object}}},
    });
    let mut document = json!({"openapi": "3.0.0", "components": {"schemas": {definition(kind): schema(kind)}}});
    add_path(&mut document, kind, parameter("name", "path"), patch);
    document
}

/// The hub takes from it the paths of the API that it asks about.
pub fn openapi_v2() -> Value {
    let parameter =
        |name: &str, place: &str| json!({"name": name, "in": place, "required": place == "path", "type": "string"});
    let mut document = json!({"swagger": "2.0"});
    for kind in AGGREGATED {
        let patch = json!({
            "consumes": PATCH_TYPES,
            "parameters": PATCH_PARAMETERS.map(|name| parameter(name, "query")),
            "responses": {"200": {"description": "OK", "schema": {"$ref": format!("#/definitions/{}", definition(kind))}}},
        });
        let mut schema = schema(kind);
        drop_alternatives(&mut schema);
        document["definitions"][definition(kind)] = schema;
        add_path(&mut document, kind, parameter("name", "path"), patch);
    }
    document
}

/// Adds what both versions of OpenAPI spell alike.
fn add_path(document: &mut Value, kind: Kind, name: Value, mut patch: Value) {
    patch["operationId"] = format!("patchKarmadaIoV1alpha1{}", kind.kind).into();
    patch["x-kubernetes-action"] = "patch".into();
    patch["x-kubernetes-group-version-kind"] = json!(kind.gvk());
    document["info"] = json!({"title": "navarch", "version": env!("CARGO_PKG_VERSION")});
    let path = format!("/apis/{}/{}/{{name}}", kind.api_version(), kind.plural);
    document["paths"][path] = json!({"parameters": [name], "patch": patch});
}

/// Such as `io.karmada.cluster.v1alpha1.Cluster`.
fn definition(kind: Kind) -> String {
    Vec::from_iter(kind.group.rsplit('.').chain([kind.version, kind.kind])).join(".")
}

fn schema(kind: Kind) -> Value {
    let mut schema = if kind == PUBLIC_CLUSTER { crds::schema::<Cluster>() } else { crds::schema::<Registry>() };
    schema["x-kubernetes-group-version-kind"] = json!([kind.gvk()]);
    schema
}

/// OpenAPI v2 has no `anyOf`, and one such keyword would make the hub's whole document unreadable.
fn drop_alternatives(schema: &mut Value) {
    if let Value::Object(schema) = schema {
        schema.remove("anyOf");
        schema.values_mut().for_each(drop_alternatives);
    }
}
