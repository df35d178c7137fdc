//! The Deployments that both benchmarks create, and the little that is read back from them.

use std::fmt::Display;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Api;

/// How many writes a burst has in flight.
const CLIENTS: usize = 8;

/// The Deployments of one namespace, in any cluster.
pub struct Workloads {
    pub namespace: String,
    pub replicas: usize,
}

#[derive(Deserialize)]
pub struct Deployment {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub name: String,
    pub generation: u64,
}

#[derive(Deserialize)]
pub struct Spec {
    replicas: Option<usize>,
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    spec: PodSpec,
}

#[derive(Deserialize)]
struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    image: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: u64,
    pub ready_replicas: usize,
}

impl Workloads {
    pub fn path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments", self.namespace)
    }

    /// Creates the policy that places every Deployment of the namespace.
    pub async fn place(&self, hub: &Api, placement: Value) -> anyhow::Result<()> {
        let policy = json!({
            "apiVersion": "policy.karmada.io/v1alpha1",
            "kind": "PropagationPolicy",
            "metadata": {"name": "all"},
            "spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "placement": placement},
        });
        let path = format!("/apis/policy.karmada.io/v1alpha1/namespaces/{}/propagationpolicies", self.namespace);
        hub.create(&path, &policy).await
    }

    /// Creates each of `names` in each of `clusters`, with `image(0)`.
    pub async fn create(&self, clusters: &[Api], names: &[String]) -> anyhow::Result<()> {
        let jobs = names.iter().flat_map(|name| clusters.iter().map(move |cluster| (cluster, name)));
        let create = async |(cluster, name): (&Api, &String)| cluster.create(&self.path(), &self.manifest(name)).await;
        stream::iter(jobs).map(create).buffer_unordered(CLIENTS).try_collect().await
    }

    pub async fn set_image(&self, clusters: &[Api], name: &str, image: &str) -> anyhow::Result<()> {
        let path = format!("{}/{name}", self.path());
        let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]);
        let patches = stream::iter(clusters).map(|cluster| cluster.json_patch(&path, &patch));
        patches.buffer_unordered(CLIENTS).try_collect().await
    }

    fn manifest(&self, name: &str) -> Value {
        let env =
            Vec::from_iter((0..10).map(|i| json!({"name": format!("SETTING_{i}"), "value": format!("value-{i}")})));
        let container = json!({"name": "app", "image": image(0), "ports": [{"containerPort": 80}], "env": env});
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {
                "replicas": self.replicas,
                "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
            },
        })
    }
}

impl Deployment {
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation == self.metadata.generation
    }
}

impl Spec {
    pub fn replicas(&self) -> usize {
        self.replicas.unwrap_or(1)
    }

    pub fn image(&self) -> &str {
        self.template.spec.containers.first().map_or("", |container| &container.image)
    }
}

pub fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}-{number}")).collect()
}

pub fn image(tag: impl Display) -> String {
    format!("example.com/app:{tag}")
}

/// A Deployment's status while its new pods start.
pub fn starting(generation: u64, replicas: usize) -> Value {
    json!({
        "observedGeneration": generation,
        "replicas": replicas,
        "updatedReplicas": replicas,
        "unavailableReplicas": replicas,
    })
}

/// A Deployment's status once its controller has finished.
pub fn rolled_out(generation: u64, replicas: usize) -> Value {
    json!({
        "observedGeneration": generation,
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": replicas,
        "availableReplicas": replicas,
        "conditions": [
            {"type": "Available", "status": "True", "reason": "MinimumReplicasAvailable"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ],
    })
}
