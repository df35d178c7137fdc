//! How the Cluster API describes itself: discovery and OpenAPI.
//!
//! The OpenAPI documents hold what clients look for: the schema, and how to patch. They are not derived from the hub's
//! own, because the hub holds a lock on those while it waits for ours.

use navarch_api::cluster::Cluster;
use navarch_api::crds;
use navarch_api::kinds::PUBLIC_CLUSTER;
use serde_json::{Value, json};

use crate::clusters::PUBLIC_ROOT;
use navarch_runtime::serving::JSON;

const DEFINITION: &str = "io.karmada.cluster.v1alpha1.Cluster";
/// Without the strategic kind, so that `kubectl apply` sends merge patches.
const PATCH_TYPES: [&str; 3] =
    ["application/json-patch+json", "application/merge-patch+json", "application/apply-patch+yaml"];
const PATCH_PARAMETERS: [&str; 3] = ["dryRun", "fieldManager", "fieldValidation"];

pub fn resources() -> Value {
    let resource = |name: &str, singular: &str, kind: &str, verbs: &[&str]| json!({"name": name, "singularName": singular, "namespaced": false, "kind": kind, "verbs": verbs});
    let all = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
    json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": PUBLIC_CLUSTER.api_version(),
        "resources": [
            resource("clusters", "cluster", "Cluster", &all),
            resource("clusters/proxy", "", "ClusterProxyOptions", &["create", "delete", "get", "patch", "update"]),
            resource("clusters/status", "", "Cluster", &["get", "patch", "update"]),
        ],
    })
}

pub fn openapi_v3_index() -> Value {
    json!({"paths": {PUBLIC_ROOT.trim_start_matches('/'): {"serverRelativeURL": format!("/openapi/v3{PUBLIC_ROOT}")}}})
}

pub fn openapi_v3() -> Value {
    let parameter = |name: &str, place: &str| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}});
    let cluster = json!({"schema": {"$ref": format!("#/components/schemas/{DEFINITION}")}});
    let bodies: Value = PATCH_TYPES.into_iter().map(|it| (it, json!({"schema": {}}))).collect();
    let patch = json!({
        "parameters": PATCH_PARAMETERS.map(|name| parameter(name, "query")),
        "requestBody": {"required": true, "content": bodies},
        "responses": {"200": {"description": "OK", "content": {JSON: cluster}}},
    });
    document(
        parameter("name", "path"),
        patch,
        json!({"openapi": "3.0.0", "components": {"schemas": {DEFINITION: schema()}}}),
    )
}

pub fn openapi_v2() -> Value {
    let parameter =
        |name: &str, place: &str| json!({"name": name, "in": place, "required": place == "path", "type": "string"});
    let patch = json!({
        "consumes": PATCH_TYPES,
        "parameters": PATCH_PARAMETERS.map(|name| parameter(name, "query")),
        "responses": {"200": {"description": "OK", "schema": {"$ref": format!("#/definitions/{DEFINITION}")}}},
    });
    let mut schema = schema();
    drop_alternatives(&mut schema);
    document(parameter("name", "path"), patch, json!({"swagger": "2.0", "definitions": {DEFINITION: schema}}))
}

/// Adds what both versions of OpenAPI spell alike.
fn document(name: Value, mut patch: Value, mut document: Value) -> Value {
    patch["operationId"] = "patchClusterKarmadaIoV1alpha1Cluster".into();
    patch["x-kubernetes-action"] = "patch".into();
    patch["x-kubernetes-group-version-kind"] = json!(PUBLIC_CLUSTER.gvk());
    document["info"] = json!({"title": "navarch", "version": env!("CARGO_PKG_VERSION")});
    document["paths"] = json!({format!("{PUBLIC_ROOT}/clusters/{{name}}"): {"parameters": [name], "patch": patch}});
    document
}

fn schema() -> Value {
    let mut schema = crds::schema::<Cluster>();
    schema["x-kubernetes-group-version-kind"] = json!([PUBLIC_CLUSTER.gvk()]);
    schema
}

/// OpenAPI v2 has no `anyOf`, and one such keyword would make the hub's whole document unreadable.
fn drop_alternatives(schema: &mut Value) {
    if let Value::Object(schema) = schema {
        schema.remove("anyOf");
        schema.values_mut().for_each(drop_alternatives);
    }
}
