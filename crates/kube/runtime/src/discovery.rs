//! Which kinds an API server serves.
//!
//! Two requests answer for a whole server, through aggregated discovery: `v2`, or on Kubernetes 1.29 `v2beta1`. A group
//! that fails to answer makes the result partial, not an error.

use std::sync::Arc;

use http::{HeaderValue, Request, header};
use serde::Deserialize;

use crate::client::build;
use crate::{Client, Error, Resource};

const ROOTS: [&str; 2] = ["/api", "/apis"];
/// Plain JSON is accepted so that a server that is too old can be told from one that fails.
const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                      application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Discovery {
    /// Within a group, preferred versions come first.
    pub served: Vec<Served>,
    /// The group versions that did not answer.
    pub unavailable: Vec<String>,
    /// The `ETag` of each of [`ROOTS`].
    tags: [Option<HeaderValue>; 2],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Served {
    pub resource: Resource,
    pub singular: String,
    pub short_names: Vec<String>,
    /// Such as `all`.
    pub categories: Vec<String>,
    /// Supports list, watch and delete.
    pub watchable: bool,
    pub has_status: bool,
}

impl Discovery {
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let mut discovery = Self::default();
        for (number, root) in ROOTS.into_iter().enumerate() {
            let answer = client.exchange(build(Request::get(root).header(header::ACCEPT, ACCEPT), Vec::new())?).await?;
            // Taking another form for an empty list would say that the server serves nothing.
            let Some(groups) = serde_json::from_slice::<GroupList>(answer.body())?.items else {
                let problem = "the API server has no aggregated discovery; navarch needs Kubernetes 1.29 or later";
                return Err(Error::Malformed(problem.to_owned()));
            };
            // A copy, since the header shares the connection's whole read buffer.
            let tag = answer.headers().get(header::ETAG).and_then(|tag| HeaderValue::from_bytes(tag.as_bytes()).ok());
            discovery.tags[number] = tag;
            for group in groups {
                discovery.add_group(group);
            }
        }
        Ok(discovery)
    }

    /// What the server serves now. It is asked only to confirm this result, which costs both sides far less.
    pub async fn refreshed(self: Arc<Self>, client: &Client) -> Result<Arc<Self>, Error> {
        for (root, tag) in ROOTS.into_iter().zip(&self.tags) {
            let Some(tag) = tag else { return Self::read(client).await.map(Arc::new) };
            let head = Request::get(root).header(header::ACCEPT, ACCEPT).header(header::IF_NONE_MATCH, tag);
            match client.call(build(head, Vec::new())?).await {
                Err(error) if error.code() == Some(304) => {}
                Err(error) => return Err(error),
                Ok(_) => return Self::read(client).await.map(Arc::new),
            }
        }
        Ok(self)
    }

    /// Exactly this version of the kind.
    pub fn find(&self, group: &str, version: &str, kind: &str) -> Option<&Served> {
        self.versions(group, kind).find(|served| served.resource.version == version)
    }

    /// The version of the kind that the server prefers.
    pub fn preferred(&self, group: &str, kind: &str) -> Option<&Served> {
        self.versions(group, kind).next()
    }

    pub fn versions<'a>(&'a self, group: &str, kind: &str) -> impl Iterator<Item = &'a Served> {
        self.served.iter().filter(move |served| served.resource.kind == kind && served.resource.group == group)
    }

    fn add_group(&mut self, group: Group) {
        let name = group.metadata.name;
        for version in group.versions {
            if version.freshness == "Stale" {
                self.unavailable.push(format!("{name}/{}", version.version));
            }
            for entry in version.resources {
                let Some(kind) = entry.response_kind.map(|response| response.kind) else { continue };
                self.served.push(Served {
                    resource: resource(&name, &version.version, &kind, &entry.resource, entry.scope == "Namespaced"),
                    singular: entry.singular_resource,
                    short_names: entry.short_names,
                    categories: entry.categories,
                    watchable: is_watchable(entry.verbs.as_deref().unwrap_or_default()),
                    has_status: entry.subresources.iter().any(|sub| sub.subresource == "status"),
                });
            }
        }
    }
}

fn resource(group: &str, version: &str, kind: &str, plural: &str, namespaced: bool) -> Resource {
    let [group, version, kind, plural] = [group, version, kind, plural].map(|text| text.to_owned().into());
    Resource { group, version, kind, plural, namespaced }
}

fn is_watchable(verbs: &[String]) -> bool {
    ["list", "watch", "delete"].iter().all(|needed| verbs.iter().any(|verb| verb == needed))
}

/// The answer at `/api` or `/apis`.
#[derive(Deserialize)]
struct GroupList {
    items: Option<Vec<Group>>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Vec<Entry>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    singular_resource: String,
    short_names: Vec<String>,
    categories: Vec<String>,
    verbs: Option<Vec<String>>,
    subresources: Vec<Subresource>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: String,
}

#[derive(Deserialize)]
struct Subresource {
    subresource: String,
}
