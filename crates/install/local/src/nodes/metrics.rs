//! `metrics.k8s.io` in a member, as an aggregated API on its kubelet's port.
//!
//! Nothing is stored: each answer is worked out from the pods or nodes that the member's API server selects.

use http::{StatusCode, Uri};
use jiff::Timestamp;
use navarch_api::Labels;
use navarch_runtime::{Client, Error, Key, Patch, Resource, Scope};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::Member;
use super::pod::{Pod, seconds};
use super::usage::{Service, Usage};

pub const API_SERVICE: &str = "v1beta1.metrics.k8s.io";
pub const PATH: &str = "/apis/metrics.k8s.io/v1beta1";
pub const SERVICE: &str = "navarch-simulated-metrics";
const API_VERSION: &str = "metrics.k8s.io/v1beta1";
/// An autoscaler distrusts a new pod until a whole window has passed since it became Ready.
const WINDOW: &str = "1s";

pub struct Reply {
    pub code: StatusCode,
    pub body: Value,
    pub warnings: Vec<String>,
}

/// Has the member's API server send the API to `port`, unless the user has installed a metrics server there.
pub async fn register(client: &Client, port: u16) -> Result<(), Error> {
    let key = Key::cluster(API_SERVICE);
    if client.get::<Value>(&Resource::API_SERVICES, &key).await?.is_some_and(|it| !is_simulated(&it)) {
        return Ok(());
    }
    let service = json!({
        "metadata": {"namespace": "kube-system", "name": SERVICE},
        "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
    });
    navarch_runtime::ensure(client, &Resource::SERVICES, &service).await?;
    let api_service = json!({
        "apiVersion": Resource::API_SERVICES.api_version(),
        "kind": "APIService",
        // The API server backs off from a server that was down, but looks again at once after any change.
        "metadata": {"name": API_SERVICE, "annotations": {"navarch.io/probed-at": Timestamp::now()}},
        "spec": {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": "kube-system", "name": SERVICE, "port": port},
            "insecureSkipTLSVerify": true,
        },
    });
    client.patch::<IgnoredAny>(&Resource::API_SERVICES.path(&key), Patch::Apply, &api_service).await.map(drop)
}

pub fn is_simulated(api_service: &Value) -> bool {
    api_service["spec"]["service"]["name"] == SERVICE
}

pub(super) async fn answer(member: &Member, uri: &Uri) -> Reply {
    let mut query = Query { member, uri, now: seconds(Timestamp::now()), warnings: Vec::new() };
    match query.route().await {
        Ok(body) => Reply { code: StatusCode::OK, body, warnings: query.warnings },
        Err(Error::Refused { code, reason, message }) => {
            failure(StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY), &reason, &message)
        }
        Err(error) => failure(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", &error.to_string()),
    }
}

pub fn failure(code: StatusCode, reason: &str, message: &str) -> Reply {
    let body = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message,
    });
    Reply { code, body, warnings: Vec::new() }
}

struct Query<'a> {
    member: &'a Member,
    uri: &'a Uri,
    now: String,
    warnings: Vec<String>,
}

impl Query<'_> {
    async fn route(&mut self) -> Result<Value, Error> {
        let (uri, client) = (self.uri, &self.member.client);
        let unknown = || not_found("the server could not find the requested resource".to_owned());
        let rest = uri.path().strip_prefix(PATH).ok_or_else(unknown)?;
        match Vec::from_iter(rest.split('/').filter(|segment| !segment.is_empty()))[..] {
            [] => Ok(discovery()),
            ["nodes"] => {
                let nodes = self.select(&Resource::NODES, "").await?;
                Ok(list("NodeMetricsList", self.nodes(nodes).await?))
            }
            ["nodes", name] => {
                let node = client.read(&Resource::NODES.path(&Key::cluster(name))).await?;
                self.nodes(vec![node]).await?.pop().ok_or_else(|| self.no_sample("nodemetrics", name))
            }
            ["pods"] => self.pod_list("").await,
            ["namespaces", namespace, "pods"] => self.pod_list(namespace).await,
            ["namespaces", namespace, "pods", name] => {
                let pod = client.read(&Resource::PODS.path(&Key::new(namespace, name))).await?;
                self.pods(&[pod]).await?.pop().ok_or_else(|| self.no_sample("podmetrics", name))
            }
            _ => Err(unknown()),
        }
    }

    async fn pod_list(&mut self, namespace: &str) -> Result<Value, Error> {
        let pods = self.select(&Resource::PODS, namespace).await?;
        Ok(list("PodMetricsList", self.pods(&pods).await?))
    }

    /// The objects that the request's selectors name.
    async fn select<T: DeserializeOwned>(&self, resource: &Resource, namespace: &str) -> Result<Vec<T>, Error> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        let mut scope = Scope::namespace(namespace);
        for (name, value) in url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()) {
            match &*name {
                "labelSelector" => scope.labels = value.into_owned(),
                "fieldSelector" => scope.fields = value.into_owned(),
                "watch" if value != "false" => {
                    let message = "metrics cannot be watched".to_owned();
                    return Err(Error::Refused { code: 405, reason: "MethodNotAllowed".into(), message });
                }
                _ => {}
            }
        }
        let path = format!("{}resourceVersion=0", scope.query(resource));
        Ok(self.member.client.read::<List<T>>(&path).await?.items)
    }

    async fn pods(&mut self, pods: &[Pod]) -> Result<Vec<Value>, Error> {
        let mut items = Vec::new();
        for (pod, usage) in self.usages(pods.iter().collect()).await? {
            let names = pod.running_containers();
            let container = |(position, name): (usize, &&str)| json!({"name": name, "usage": usage.share(position, names.len()).to_json()});
            let mut item = self.sample("PodMetrics", &pod.metadata.name, &pod.metadata.labels);
            item["metadata"]["namespace"] = json!(pod.metadata.namespace);
            item["containers"] = names.iter().enumerate().map(container).collect();
            items.push(item);
        }
        Ok(items)
    }

    async fn nodes(&mut self, nodes: Vec<Value>) -> Result<Vec<Value>, Error> {
        let pods = self.member.pods.values();
        let usages = self.usages(pods.iter().map(|pod| &**pod).collect()).await?;
        let mut items = Vec::new();
        for node in nodes {
            let name = Key::of(&node).name;
            if self.member.nodes.contains(&name) {
                let own = usages.iter().filter(|(pod, _)| pod.spec.node_name == name).map(|(_, usage)| *usage);
                let labels = Labels::deserialize(&node["metadata"]["labels"]).unwrap_or_default();
                let mut item = self.sample("NodeMetrics", &name, &labels);
                item["usage"] = own.fold(Usage::default(), Usage::plus).to_json();
                items.push(item);
            }
        }
        Ok(items)
    }

    /// Those of `pods` that run on a simulated node, with what they use.
    async fn usages<'p>(&mut self, mut pods: Vec<&'p Pod>) -> Result<Vec<(&'p Pod, Usage)>, Error> {
        pods.retain(|pod| self.member.nodes.contains(&pod.spec.node_name) && !pod.running_containers().is_empty());
        let mut usages = Vec::new();
        for neighbours in pods.chunk_by(|a, b| a.metadata.namespace == b.metadata.namespace) {
            let called = self.called_services(&neighbours[0].metadata.namespace).await?;
            for &pod in neighbours {
                let is_under_load = called.iter().any(|service| service.selects(&pod.metadata.labels));
                match Usage::of(pod.simulated_usage(), is_under_load) {
                    Ok(usage) => usages.push((pod, usage)),
                    Err(problem) => self.warnings.push(format!("pod {}: {problem}", pod.metadata.name)),
                }
            }
        }
        Ok(usages)
    }

    async fn called_services(&self, namespace: &str) -> Result<Vec<Service>, Error> {
        let jobs = self.member.jobs.in_namespace(namespace);
        let mut services = Vec::new();
        for name in Vec::from_iter(jobs.iter().flat_map(|job| &job.services).filter(|name| !name.is_empty())) {
            services.extend(self.member.client.get::<Service>(&Resource::SERVICES, &Key::new(namespace, name)).await?);
        }
        Ok(services)
    }

    fn sample(&self, kind: &str, name: &str, labels: &Labels) -> Value {
        let metadata = json!({"name": name, "labels": labels, "creationTimestamp": self.now});
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "timestamp": self.now, "window": WINDOW})
    }

    fn no_sample(&self, resource: &str, name: &str) -> Error {
        let cause = self.warnings.first().map(|warning| format!(": {warning}")).unwrap_or_default();
        not_found(format!("{resource}.metrics.k8s.io {name:?} not found{cause}"))
    }
}

fn not_found(message: String) -> Error {
    Error::Refused { code: 404, reason: "NotFound".into(), message }
}

fn list(kind: &str, items: Vec<Value>) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {}, "items": items})
}

fn discovery() -> Value {
    let resource = |name: &str, kind: &str, namespaced: bool| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]});
    let resources = [resource("nodes", "NodeMetrics", false), resource("pods", "PodMetrics", true)];
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": resources})
}
