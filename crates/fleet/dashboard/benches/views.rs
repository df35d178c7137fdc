//! Makes each view of a large hub on one thread, JSON included.
//!
//! There are 100 clusters and 10,000 Deployments in 100 namespaces. Each is divided over a cell of ten clusters, where
//! the real scheduler has placed it. One in a hundred is unhealthy.

use std::sync::{Arc, LazyLock};

use divan::Bencher;
use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_dashboard::Reading;
use navarch_dashboard::views::{fleet, grid, what_if};
use navarch_inspect::Watched;
use navarch_planner::{Fleet, Request, Shape, Skips, Template};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const CLUSTERS: usize = 100;
const WORKLOADS: usize = 10_000;

static HUB: LazyLock<Watched> = LazyLock::new(|| {
    let fleet: Fleet = (0..CLUSTERS).map(cluster).collect();
    let bindings = (0..WORKLOADS).map(|index| binding(index, &fleet)).collect();
    let rules = (0..WORKLOADS / 10).map(|index| Arc::new(policy(index))).collect();
    Watched { clusters: Some(fleet.clusters().cloned().collect()), bindings, rules, ..Watched::default() }
});

fn main() {
    divan::main();
}

/// Paid once after a change, by the first request.
#[divan::bench(sample_count = 5, sample_size = 1)]
fn reading(bencher: Bencher) {
    bencher.with_inputs(watched).bench_local_values(|watched| Reading::new(watched, Timestamp::now()));
}

#[divan::bench(sample_count = 5, sample_size = 1)]
fn fleet(bencher: Bencher) {
    let (reading, hosting) = (read(), fleet::Hosting::default());
    bencher.bench_local(|| text(fleet::view(&reading, &hosting)));
}

#[divan::bench(args = ["", "ns7 app"], sample_count = 5, sample_size = 1)]
fn workloads(bencher: Bencher, search: &str) {
    let (reading, filter) = (read(), typed(json!({"search": search})));
    bencher.bench_local(|| text(grid::view(&reading, &filter)));
}

/// The story, which is what depends on the size of the hub.
#[divan::bench(sample_count = 5, sample_size = 1)]
fn workload(bencher: Bencher) {
    let (watched, skips) = (watched(), Skips::default());
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    bencher.bench_local(|| {
        let story = runtime.block_on(watched.story(deployment(0), None, &skips, Timestamp::now()));
        assert_eq!(story.expect("the clusters are known").clusters.len(), 10);
    });
}

/// 1,000 workloads have to move.
#[divan::bench(sample_count = 3, sample_size = 1)]
fn what_if(bencher: Bencher) {
    let (question, skips) = (typed(json!({"cluster": "c00"})), Skips::default());
    bencher.with_inputs(read).bench_local_refs(|reading| {
        let view = what_if::view(reading, &skips, &question);
        assert_eq!(view["answer"]["counts"], json!({"Moves": WORKLOADS / 10}));
        text(view)
    });
}

fn watched() -> Watched {
    Watched {
        clusters: HUB.clusters.clone(),
        bindings: HUB.bindings.clone(),
        rules: HUB.rules.clone(),
        ..Watched::default()
    }
}

fn read() -> Reading {
    Reading::new(watched(), Timestamp::now())
}

fn text(view: impl Serialize) -> String {
    let text = serde_json::to_string(&view).expect("a view serializes");
    assert!(text.len() < 100_000, "a view has {} bytes", text.len());
    text
}

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the benchmark's input is valid")
}

fn cluster(index: usize) -> Arc<Cluster> {
    typed(json!({
        "metadata": {"name": format!("c{index:02}"), "labels": {"cell": format!("cell{}", index / 10)}},
        "spec": {"region": format!("r{}", index % 10)},
        "status": {
            "kubernetesVersion": "v1.34.0",
            "conditions": [{"type": "Ready", "status": "True"}],
            "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]}],
            "resourceSummary": {"allocatable": {"cpu": 4000, "memory": "16Ti", "pods": 50_000}},
        },
    }))
}

/// The policy of a team's ten Deployments.
fn policy(team: usize) -> Value {
    let labels = json!({"matchLabels": {"team": format!("team{team}")}});
    let cell = json!({"labelSelector": {"matchLabels": {"cell": format!("cell{}", team % 10)}}});
    let dynamic = json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1",
        "kind": "PropagationPolicy",
        "metadata": {"namespace": format!("ns{}", team % 100), "name": format!("team{team}")},
        "spec": {
            "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": labels}],
            "placement": {"clusterAffinity": cell, "replicaScheduling": dynamic},
        },
    })
}

fn deployment(index: usize) -> Value {
    let team = index / 10;
    let (namespace, labels) = (format!("ns{}", team % 100), json!({"team": format!("team{team}")}));
    let container = json!({"name": "app", "image": "app:1", "resources": {"requests": {"cpu": "100m"}}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": format!("app{index}"), "uid": index.to_string(), "labels": labels},
        "spec": {"replicas": 20, "template": {"spec": {"containers": [container]}}},
    })
}

fn binding(index: usize, fleet: &Fleet) -> Arc<Binding> {
    let requirements = typed(json!({"resourceRequest": {"cpu": "100m"}}));
    let shape = Shape { replicas: Some(20), requirements, components: vec![] };
    let mut binding =
        navarch_planner::bind(&Template::of(&deployment(index)), &typed(policy(index / 10)), shape, None, None, "id");
    let (reservations, neighbours, allowed) = &Default::default();
    let request = Request { binding: &binding, fleet, reservations, neighbours, allowed, now: Timestamp::UNIX_EPOCH };
    navarch_planner::schedule(&request).apply(&mut binding);
    let is_healthy = !index.is_multiple_of(100);
    let reports = binding.spec.clusters.iter().map(|target| {
        let status = json!({"replicas": target.replicas, "readyReplicas": target.replicas * i32::from(is_healthy)});
        let health = if is_healthy { "Healthy" } else { "Unhealthy" };
        typed(json!({"clusterName": target.name, "applied": true, "health": health, "status": status}))
    });
    binding.status.aggregated_status = reports.collect();
    Arc::new(binding)
}
