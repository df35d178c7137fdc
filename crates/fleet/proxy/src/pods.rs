//! From `web-0`, `deploy/web` or a selector to the pods in one cluster, and their containers.

use std::fmt;

use navarch_runtime::{Client, Discovery, Error, Key, Resource, Scope};
use serde_json::Value;

use crate::BadArgument;
use crate::get::Wanted;
use crate::workload::{self, items, text};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

pub enum Target {
    /// The kind is spelt as for `kubectl`.
    Object {
        kind: String,
        name: String,
    },
    Selector(String),
}

/// The pods that a target means in one cluster.
#[derive(Clone)]
pub(crate) struct Selection {
    pub scope: Scope,
    /// Null for a selector.
    pub object: Value,
}

impl Target {
    /// Reads `POD` or `KIND/NAME`.
    pub fn parse(word: &str) -> Result<Self, BadArgument> {
        let word = if word.contains('/') { word.to_owned() } else { format!("pod/{word}") };
        let Wanted { kind, mut names } = Wanted::parse(&[word])?.remove(0);
        Ok(Self::Object { kind, name: names.remove(0) })
    }

    pub fn is_pod(&self) -> bool {
        self.known_kind() == Some(&Resource::PODS)
    }

    pub(crate) fn known_kind(&self) -> Option<&'static Resource> {
        let Self::Object { kind, .. } = self else { return None };
        let kind = kind.to_lowercase();
        let (word, group) = kind.split_once('.').map_or((kind.as_str(), None), |(word, group)| (word, Some(group)));
        let is_meant = |(resource, short): &&(Resource, &str)| {
            (word == *short || word == resource.plural || resource.kind.eq_ignore_ascii_case(word))
                && group.is_none_or(|group| group == resource.group)
        };
        workload::KNOWN.iter().find(is_meant).map(|(resource, _)| resource)
    }

    /// `None` if the cluster has no such object.
    pub(crate) async fn select(&self, client: &Client, namespace: &str) -> Result<Option<Selection>, Error> {
        let (kind, key) = match self {
            Self::Selector(labels) => {
                return Ok(Some(Selection { scope: Scope::namespace(namespace).labels(labels), object: Value::Null }));
            }
            Self::Object { kind, name } => (kind, Key::new(namespace, name)),
        };
        let resource = match self.known_kind() {
            Some(known) => Some(known.clone()),
            None => navarch_inspect::find_kind(&Discovery::read(client).await?, kind).map(|it| it.resource.clone()),
        };
        let Some(resource) = resource else { return Ok(None) };
        let Some(object) = client.get::<Value>(&resource, &key).await? else { return Ok(None) };
        let scope = match workload::selector(&object) {
            _ if resource == Resource::PODS => Scope::object(&key),
            Some(labels) => Scope::namespace(namespace).labels(labels),
            None => {
                let message = format!("{self} selects no pods; name a pod or a workload");
                return Err(Error::Refused { code: 400, reason: String::new(), message });
            }
        };
        Ok(Some(Selection { scope, object }))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object { kind, name } => write!(f, "{kind}/{name}"),
            Self::Selector(labels) => write!(f, "pods with {labels}"),
        }
    }
}

impl Selection {
    pub async fn pods(&self, client: &Client) -> Result<Vec<Value>, Error> {
        if self.object["kind"] == "Pod" {
            return Ok(vec![self.object.clone()]);
        }
        let mut pods: Vec<Value> = client.list(&Resource::PODS, &self.scope).await?;
        pods.retain(|pod| workload::owns(&self.object, pod));
        Ok(pods)
    }
}

/// In the order in which they start.
pub(crate) fn containers(pod: &Value) -> impl Iterator<Item = &str> {
    let lists = ["initContainers", "containers", "ephemeralContainers"].into_iter();
    lists.flat_map(|list| items(&pod["spec"][list])).map(|container| text(&container["name"]))
}

/// The one that `kubectl` would choose.
pub(crate) fn default_container(pod: &Value) -> &str {
    let annotated = containers(pod).find(|name| pod["metadata"]["annotations"][DEFAULT_CONTAINER] == *name);
    annotated.unwrap_or(text(&pod["spec"]["containers"][0]["name"]))
}

/// Null until the node has reported on it.
pub(crate) fn container_status<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"].into_iter();
    lists.flat_map(|list| items(&pod["status"][list])).find(|status| status["name"] == name).unwrap_or(&Value::Null)
}

pub(crate) fn lacks_container(pod: &Value, wanted: &str) -> String {
    let (name, all) = (text(&pod["metadata"]["name"]), Vec::from_iter(containers(pod)).join(", "));
    format!("pod {name} has no container {wanted}, only {all}")
}
