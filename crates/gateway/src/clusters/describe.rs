//! How the Cluster API describes itself: discovery and OpenAPI.

use axum::response::{IntoResponse, Response};
use http::header;
use navarch_api::cluster::Cluster;
use navarch_api::crds;
use navarch_api::kinds::{CLUSTER, PUBLIC_CLUSTER};
use navarch_runtime::Client;
use serde_json::{Value, json};

use crate::clusters::PUBLIC_ROOT;
use crate::message::{Failure, JSON};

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

/// The hub's own description of the stored version, under the public version's name.
pub async fn openapi_v3(hub: &Client) -> Result<Response, Failure> {
    let stored = hub.fetch(&format!("/openapi/v3/apis/{}", CLUSTER.api_version()), JSON).await?;
    let rename = |text: String, spelling: &str| {
        text.replace(&spelling.replace("{}", CLUSTER.version), &spelling.replace("{}", PUBLIC_CLUSTER.version))
    };
    let spellings = ["cluster.karmada.io/{}", "io.karmada.cluster.{}.", r#""version":"{}""#, "clusterKarmadaIo_{}"];
    let public = spellings.into_iter().fold(String::from_utf8_lossy(&stored).into_owned(), rename);
    Ok(([(header::CONTENT_TYPE, JSON)], public.replace("KarmadaIoDirect", "KarmadaIoV1alpha1")).into_response())
}

/// Enough for older clients to validate, explain and patch. The hub's own v2 document holds every API and is too large to relabel.
pub fn openapi_v2() -> Value {
    const DEFINITION: &str = "io.karmada.cluster.v1alpha1.Cluster";
    let gvk = json!(PUBLIC_CLUSTER.gvk());
    let mut schema = crds::schema::<Cluster>();
    drop_alternatives(&mut schema);
    schema["x-kubernetes-group-version-kind"] = json!([gvk]);
    let query = |name: &str| json!({"name": name, "in": "query", "type": "string"});
    let patch = json!({
        "operationId": "patchClusterKarmadaIoV1alpha1Cluster",
        "consumes": ["application/json-patch+json", "application/merge-patch+json", "application/apply-patch+yaml"],
        "parameters": [query("dryRun"), query("fieldManager"), query("fieldValidation")],
        "responses": {"200": {"description": "OK", "schema": {"$ref": format!("#/definitions/{DEFINITION}")}}},
        "x-kubernetes-action": "patch",
        "x-kubernetes-group-version-kind": gvk,
    });
    let name = json!({"name": "name", "in": "path", "type": "string", "required": true});
    json!({
        "swagger": "2.0",
        "info": {"title": "navarch", "version": env!("CARGO_PKG_VERSION")},
        "paths": {format!("{PUBLIC_ROOT}/clusters/{{name}}"): {"parameters": [name], "patch": patch}},
        "definitions": {DEFINITION: schema},
    })
}

/// OpenAPI v2 has no `anyOf`, and one such keyword would make the hub's whole document unreadable.
fn drop_alternatives(schema: &mut Value) {
    if let Value::Object(schema) = schema {
        schema.remove("anyOf");
        schema.values_mut().for_each(drop_alternatives);
    }
}
