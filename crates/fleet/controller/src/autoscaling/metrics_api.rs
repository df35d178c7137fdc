//! Custom and external metrics, as a member's adapters serve them. Every path stays in the workload's namespace.

use std::collections::HashMap;

use navarch_api::Quantity;
use navarch_api::autoscaling::{MetricName, Reference};
use navarch_runtime::{Client, Discovery, Error, escape};
use serde::Deserialize;

use super::scale;

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    #[serde(default)]
    described_object: Named,
    value: Quantity,
}

#[derive(Default, Deserialize)]
struct Named {
    #[serde(default)]
    name: String,
}

pub struct Adapters<'a> {
    pub client: &'a Client,
    pub discovery: &'a Discovery,
    pub namespace: &'a str,
}

impl Adapters<'_> {
    /// By the name of their pod.
    pub async fn of_pods(&self, selector: &str, metric: &MetricName) -> Result<HashMap<String, i64>, String> {
        let items = self.custom(&pods_path(self.namespace, selector, metric)).await?;
        Ok(items.into_iter().map(|item| (item.described_object.name, item.value.milli())).collect())
    }

    pub async fn of_object(&self, object: &Reference, metric: &MetricName) -> Result<i64, String> {
        total(self.custom(&object_path(self.discovery, self.namespace, object, metric)?).await?)
    }

    pub async fn external(&self, metric: &MetricName) -> Result<i64, String> {
        let (namespace, name) = (escape(self.namespace).to_string(), escape(&metric.name).to_string());
        let query = format!("labelSelector={}", series(metric));
        let path = format!("/apis/external.metrics.k8s.io/v1beta1/namespaces/{namespace}/{name}?{query}");
        total(items("external.metrics.k8s.io", self.client.read(&path).await)?)
    }

    /// Many adapters serve only the older version, which has the same values.
    async fn custom(&self, path: &str) -> Result<Vec<Item>, String> {
        let mut listed = self.client.read(&format!("/apis/custom.metrics.k8s.io/v1beta2{path}")).await;
        if listed.as_ref().is_err_and(Error::is_not_found) {
            listed = self.client.read(&format!("/apis/custom.metrics.k8s.io/v1beta1{path}")).await;
        }
        items("custom.metrics.k8s.io", listed)
    }
}

fn pods_path(namespace: &str, selector: &str, metric: &MetricName) -> String {
    let query = format!("labelSelector={}&metricLabelSelector={}", escape(selector), series(metric));
    format!("/namespaces/{}/pods/*/{}?{query}", escape(namespace), escape(&metric.name))
}

/// As in Kubernetes, a Namespace is the autoscaler's own whatever its name.
fn object_path(
    discovery: &Discovery,
    namespace: &str,
    object: &Reference,
    metric: &MetricName,
) -> Result<String, String> {
    let object = object.within(namespace);
    let subject = if object.is_namespace() {
        "metrics".to_owned()
    } else {
        let resource = scale::locate(discovery, &object)?;
        let dot = if resource.group.is_empty() { "" } else { "." };
        format!("{}{dot}{}/{}", resource.plural, resource.group, escape(&object.name))
    };
    let query = format!("metricLabelSelector={}", series(metric));
    Ok(format!("/namespaces/{}/{subject}/{}?{query}", escape(namespace), escape(&metric.name)))
}

fn series(metric: &MetricName) -> String {
    metric.selector.as_ref().map(|selector| escape(&selector.to_string()).to_string()).unwrap_or_default()
}

fn items(api: &str, listed: Result<List, Error>) -> Result<Vec<Item>, String> {
    listed.map(|list| list.items.unwrap_or_default()).map_err(|error| problem(api, &error))
}

pub fn problem(api: &str, error: &Error) -> String {
    match error.is_not_found() {
        true => format!("{api} does not have it; check that the cluster's metrics server or adapter provides it"),
        false => format!("{api}: {error}"),
    }
}

/// No series is not the same as a value of zero.
fn total(items: Vec<Item>) -> Result<i64, String> {
    let total = items.iter().map(|item| item.value.milli()).reduce(i64::saturating_add);
    total.ok_or_else(|| "the adapter has no series of it".to_owned())
}

#[cfg(test)]
mod tests {
    use navarch_runtime::{Resource, Served};
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_custom_metric_is_read_only_in_the_workloads_namespace() {
        let mut discovery = Discovery::default();
        discovery.served.extend([Resource::NODES, Resource::DEPLOYMENTS].map(|resource| Served {
            resource,
            singular: String::new(),
            short_names: vec![],
            categories: vec![],
            watchable: true,
            has_status: true,
        }));
        let metric = from_value(json!({"name": "rps", "selector": {"matchLabels": {"verb": "GET"}}})).unwrap();
        let path = |api_version: &str, kind: &str| {
            let object = Reference { api_version: api_version.into(), kind: kind.into(), name: "other".into() };
            object_path(&discovery, "shop", &object, &metric)
        };
        let query = "metricLabelSelector=verb%3DGET";
        assert_eq!(path("apps/v1", "Deployment"), Ok(format!("/namespaces/shop/deployments.apps/other/rps?{query}")));
        assert_eq!(path("v1", "Namespace"), Ok(format!("/namespaces/shop/metrics/rps?{query}")));
        assert!(path("v1", "Node").unwrap_err().contains("has no namespace"));
        assert_eq!(
            pods_path("shop", "a=b", &metric),
            format!("/namespaces/shop/pods/*/rps?labelSelector=a%3Db&{query}")
        );
    }
}
