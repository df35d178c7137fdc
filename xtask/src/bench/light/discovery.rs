//! What every light member says that it serves: the built-in kinds of a real API server, read once.

use std::collections::HashMap;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use navarch_runtime::serving::JSON;
use serde_json::{Value, json};

use super::refusal::Refusal;
use crate::bench::api::Api;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// What is served never changes.
const ETAG: &str = "\"1\"";

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub api_version: String,
    pub name: String,
}

#[derive(Default)]
pub struct Discovery {
    /// By API version, and then by plural.
    kinds: HashMap<String, HashMap<String, Arc<Kind>>>,
    /// By path.
    plain: HashMap<String, Bytes>,
    aggregated: HashMap<&'static str, Bytes>,
}

impl Discovery {
    pub async fn copy(model: &Api) -> anyhow::Result<Self> {
        let mut discovery = Self::default();
        for path in ["/version", "/api"] {
            discovery.plain.insert(path.to_owned(), model.fetch(path).await?);
        }
        let core = discovery.copy_version(model, "", "v1").await?;
        discovery.add_aggregated("/api", &[json!({"metadata": {}, "versions": [core]})]);

        let mut listed: Value = model.get("/apis").await?;
        listed["groups"] =
            items(&listed["groups"]).filter(|group| is_built_in(text(&group["name"]))).cloned().collect();
        let mut groups = Vec::new();
        for group in items(&listed["groups"]) {
            let mut versions = Vec::new();
            for version in items(&group["versions"]) {
                versions.push(discovery.copy_version(model, text(&group["name"]), text(&version["version"])).await?);
            }
            groups.push(json!({"metadata": {"name": group["name"]}, "versions": versions}));
        }
        discovery.plain.insert("/apis".to_owned(), listed.to_string().into());
        discovery.add_aggregated("/apis", &groups);
        Ok(discovery)
    }

    pub fn kind(&self, api_version: &str, plural: &str) -> Option<&Arc<Kind>> {
        self.kinds.get(api_version)?.get(plural)
    }

    /// Answers a request for any path that names no resource.
    pub fn describe(&self, path: &str, headers: &HeaderMap) -> Result<Response, Refusal> {
        if matches!(path, "/readyz" | "/healthz" | "/livez") {
            return Ok("ok".into_response());
        }
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if let Some(page) = self.aggregated.get(path)
            && header(header::ACCEPT).contains("v=v2;")
        {
            let head = [(header::CONTENT_TYPE, AGGREGATED), (header::ETAG, ETAG)];
            if header(header::IF_NONE_MATCH) == ETAG {
                return Ok((StatusCode::NOT_MODIFIED, head).into_response());
            }
            return Ok((head, page.clone()).into_response());
        }
        let page = self.plain.get(path).ok_or(Refusal::NotFound)?;
        Ok(([(header::CONTENT_TYPE, JSON)], page.clone()).into_response())
    }

    /// Takes over one version of a group, and returns its entry in aggregated discovery.
    async fn copy_version(&mut self, model: &Api, group: &str, version: &str) -> anyhow::Result<Value> {
        let (root, api_version) = match group {
            "" => ("api", version.to_owned()),
            _ => ("apis", format!("{group}/{version}")),
        };
        let path = format!("/{root}/{api_version}");
        let page: Value = model.get(&path).await?;
        let response_kind = |resource: &Value| json!({"group": group, "version": version, "kind": resource["kind"]});
        let mut resources = Vec::new();
        for resource in items(&page["resources"]).filter(|resource| !text(&resource["name"]).contains('/')) {
            let plural = text(&resource["name"]);
            let kind = Kind { api_version: api_version.clone(), name: text(&resource["kind"]).to_owned() };
            self.kinds.entry(api_version.clone()).or_default().insert(plural.to_owned(), Arc::new(kind));
            let subresources = items(&page["resources"]).filter_map(|other| {
                let name = text(&other["name"]).strip_prefix(plural)?.strip_prefix('/')?;
                Some(json!({"subresource": name, "responseKind": response_kind(other), "verbs": other["verbs"]}))
            });
            resources.push(json!({
                "resource": plural,
                "singularResource": text(&resource["singularName"]),
                "shortNames": Vec::from_iter(items(&resource["shortNames"])),
                "responseKind": response_kind(resource),
                "verbs": resource["verbs"],
                "scope": if resource["namespaced"] == true { "Namespaced" } else { "Cluster" },
                "subresources": Vec::from_iter(subresources),
            }));
        }
        self.plain.insert(path, page.to_string().into());
        Ok(json!({"version": version, "resources": resources, "freshness": "Current"}))
    }

    fn add_aggregated(&mut self, path: &'static str, groups: &[Value]) {
        let list = json!({
            "apiVersion": "apidiscovery.k8s.io/v2",
            "kind": "APIGroupDiscoveryList",
            "metadata": {},
            "items": groups,
        });
        self.aggregated.insert(path, list.to_string().into());
    }
}

fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map(Vec::as_slice).unwrap_or_default().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
