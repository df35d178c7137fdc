//! The CPU and memory that pods and nodes use, from each member's metrics API.

use std::collections::BTreeMap;

use anyhow::bail;
use navarch_api::Quantity;
use navarch_api::metrics::RESOURCE_GROUP;
use navarch_runtime::{Key, Scope};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::BadArgument;
use crate::fanout::Members;
use crate::get::{self, Answer, Form, Found, Query, Wanted};
use crate::workload::{items, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Pods,
    Containers,
    Nodes,
}

#[derive(Serialize)]
pub struct Sample {
    pub cluster: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub container: String,
    pub usage: Usage,
    /// Of a node that the caller may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocatable: Option<Usage>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Usage {
    pub cpu: Quantity,
    pub memory: Quantity,
}

impl Usage {
    fn sum<'a>(lists: impl Iterator<Item = &'a Value> + Clone) -> Self {
        let total = |name: &str| lists.clone().filter_map(|list| Quantity::deserialize(&list[name]).ok()).sum();
        Self { cpu: total("cpu"), memory: total("memory") }
    }
}

/// The samples by cluster and name, and what the answer lacks.
pub async fn read(
    members: &Members,
    subject: Subject,
    names: Vec<String>,
    scope: Scope,
    on_delay: impl Fn(&[&str]),
) -> anyhow::Result<(Vec<Sample>, Answer)> {
    let plural = if subject == Subject::Nodes { "nodes" } else { "pods" };
    let mut wanted = vec![Wanted { kind: format!("{plural}.{RESOURCE_GROUP}"), names: names.clone() }];
    wanted.extend((subject == Subject::Nodes).then(|| Wanted { kind: "nodes.v1.".into(), names }));
    let mut answer = match get::get(members, &Query { wanted, scope, form: Form::Objects }, on_delay).await {
        Err(error) if error.downcast_ref::<BadArgument>().is_some_and(|it| it.0.contains(RESOURCE_GROUP)) => {
            bail!("none of these clusters serves {RESOURCE_GROUP}; install metrics-server there")
        }
        answer => answer?,
    };
    let (sampled, nodes): (Vec<_>, Vec<_>) = answer.found.drain(..).partition(|found| found.wanted == 0);
    let room = |(cluster, node): (String, Value)| {
        ((cluster, Key::of(&node).name), Usage::sum([&node["status"]["allocatable"]].into_iter()))
    };
    let allocatable = BTreeMap::from_iter(objects(nodes).map(room));
    let mut samples = Vec::new();
    for (cluster, metrics) in objects(sampled) {
        let Key { namespace, name } = Key::of(&metrics);
        let allocatable = allocatable.get(&(cluster.clone(), name.clone())).copied();
        let usages = match subject {
            Subject::Nodes => vec![("", Usage::sum([&metrics["usage"]].into_iter()))],
            Subject::Pods => vec![("", Usage::sum(items(&metrics["containers"]).map(|it| &it["usage"])))],
            Subject::Containers => items(&metrics["containers"])
                .map(|it| (text(&it["name"]), Usage::sum([&it["usage"]].into_iter())))
                .collect(),
        };
        for (container, usage) in usages {
            let (cluster, namespace, name) = (cluster.clone(), namespace.clone(), name.clone());
            samples.push(Sample { cluster, namespace, name, container: container.into(), usage, allocatable });
        }
    }
    samples.sort_by(|a, b| (&a.cluster, &a.namespace, &a.name).cmp(&(&b.cluster, &b.namespace, &b.name)));
    Ok((samples, answer))
}

fn objects(found: Vec<Found>) -> impl Iterator<Item = (String, Value)> {
    found.into_iter().flat_map(|found| found.rows.into_iter().map(move |row| (found.cluster.clone(), row.object)))
}
