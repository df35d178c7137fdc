//! Plans whole fleets on one thread: claim, bind, schedule, reserve and render, without parsing or printing.
//!
//! There are 100 clusters in 10 regions, each publishing 8 nodes, 1,000 propagation policies in 100 namespaces, and
//! 101 override policies. The policies take turns at five placements, which give a workload two to ten clusters.
//! The interpreter's answer, a workload's replicas and requests, is given.

use std::sync::Arc;

use divan::Bencher;
use divan::counter::ItemsCount;
use jiff::Timestamp;
use navarch_api::cluster::Cluster;
use navarch_planner::{
    AllowedClusters, Fleet, InFlight, Neighbours, NodeFacts, Overrides, Policies, Request, Reservations, Revision,
    Shape, Share, Template, bind, claim, render, schedule, summarize,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A debug build only shows that the benchmark works.
const WORKLOADS: [usize; 2] = if cfg!(debug_assertions) { [100, 1_000] } else { [10_000, 100_000] };
const CLUSTERS: usize = 100;
const POLICIES: usize = 1_000;
const NAMESPACES: usize = 100;

fn main() {
    divan::main();
}

#[divan::bench(args = WORKLOADS, sample_count = 3, sample_size = 1, max_time = 15)]
fn plan(bencher: Bencher, workloads: usize) {
    let clusters: Vec<_> = (0..CLUSTERS).map(cluster).collect();
    let policies: Vec<_> = (0..POLICIES).map(|index| typed(policy(index))).collect();
    let overrides: Vec<_> = (0..=NAMESPACES).map(|index| typed(override_policy(index))).collect();
    let objects: Vec<_> = (0..workloads).map(deployment).collect();
    let requirements = typed(json!({"resourceRequest": {"cpu": "100m", "memory": "128Mi"}}));
    let shape = Shape { replicas: Some(6), requirements, components: vec![] };

    bencher.counter(ItemsCount::new(workloads)).bench_local(|| {
        let mut hub = Hub {
            fleet: clusters.iter().cloned().collect(),
            policies: policies.iter().cloned().collect(),
            overrides: overrides.iter().cloned().collect(),
            reservations: Reservations::default(),
        };
        objects.iter().for_each(|object| hub.plan(object, shape.clone()));
    });
}

struct Hub {
    fleet: Fleet,
    policies: Policies,
    overrides: Overrides,
    reservations: Reservations,
}

impl Hub {
    fn plan(&mut self, object: &Value, shape: Shape) {
        let template = Template::of(object);
        let policy = claim(&template, &self.policies).policy.expect("each workload has a policy");
        let mut binding = bind(&template, &policy, shape, None, None, "id");
        let schedule = schedule(&Request {
            binding: &binding,
            fleet: &self.fleet,
            reservations: &self.reservations,
            neighbours: &Neighbours::default(),
            allowed: &AllowedClusters::default(),
            now: Timestamp::UNIX_EPOCH,
        });
        assert!(schedule.is_scheduled(), "{}", schedule.outcome);
        schedule.apply(&mut binding);
        self.reservations.insert(&binding, InFlight::added(&binding, &[]));

        let overrides = self.overrides.select(&template);
        let mut revised = object.clone();
        for target in &binding.spec.clusters {
            revised["spec"]["replicas"] = target.replicas.into();
            let cluster = self.fleet.get(&target.name).expect("a chosen cluster exists");
            let rendered =
                render(&Revision { template: &revised, overrides: &overrides }, cluster, Share::of(&binding.spec));
            divan::black_box(rendered.expect("the overrides apply"));
        }
    }
}

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the benchmark's input is valid")
}

fn cluster(index: usize) -> Arc<Cluster> {
    let node = |number: usize| {
        // Large enough for the largest run.
        let allocatable = json!({"cpu": 800 + index + number, "memory": "2000Gi", "pods": 9000});
        let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
        NodeFacts::of(&json!({"metadata": {"name": format!("node{number}")}, "status": status}))
    };
    let (_, summary, capacity) = summarize(&(0..8).map(node).collect::<Vec<_>>(), &[], &[]);
    typed(json!({
        "metadata": {"name": format!("c{index:02}"), "labels": {"cell": format!("cell{}", index / 10)}},
        "spec": {"region": format!("r{}", index % 10), "zones": [format!("z{}", index % 30)]},
        "status": {
            "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]}],
            "resourceSummary": summary,
            "navarch.io/capacity": capacity,
        },
    }))
}

fn policy(index: usize) -> Value {
    let team = index / NAMESPACES;
    let cell = json!({"labelSelector": {"matchLabels": {"cell": format!("cell{}", index % 10)}}});
    let name = |step: usize| format!("c{:02}", (index + step) % CLUSTERS);
    let weight = |step: usize| json!({"targetCluster": {"clusterNames": [name(step)]}, "weight": step});
    let bounds = |by: &str| json!({"spreadByField": by, "minGroups": 2, "maxGroups": 3});
    let dynamic = json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    let placement = match (index + team) % 5 {
        0 => {
            json!({"replicaScheduling": {"weightPreference": {"staticWeightList": [weight(1), weight(2), weight(3)]}}})
        }
        1 => json!({"replicaScheduling": dynamic}),
        2 => json!({"clusterAffinity": cell}),
        3 => json!({"replicaScheduling": dynamic, "spreadConstraints": [bounds("region"), bounds("cluster")]}),
        _ => json!({"spreadConstraints": [bounds("zone"), bounds("cluster")]}),
    };
    let labels = json!({"matchLabels": {"team": format!("team{team}")}});
    json!({
        "metadata": {"namespace": format!("ns{}", index % NAMESPACES), "name": format!("team{team}")},
        "spec": {
            "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": labels}],
            "placement": placement,
        },
    })
}

/// One for each namespace, and after those one for all.
fn override_policy(index: usize) -> Value {
    let (namespace, overriders) = if index < NAMESPACES {
        (
            Some(format!("ns{index}")),
            json!({"argsOverrider": [{"containerName": "app", "operator": "add", "value": ["-v"]}]}),
        )
    } else {
        (None, json!({"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.test"}]}))
    };
    let regions = json!({"key": "region", "operator": "In", "values": ["r0", "r1", "r2", "r3", "r4"]});
    let rule = json!({"targetCluster": {"fieldSelector": {"matchExpressions": [regions]}}, "overriders": overriders});
    json!({"metadata": {"namespace": namespace, "name": "override"}, "spec": {"overrideRules": [rule]}})
}

fn deployment(index: usize) -> Value {
    // A stride that is coprime with the number of policies makes even a small run meet every placement.
    let policy = index * 13 % POLICIES;
    let labels = json!({"app": format!("app{index}"), "team": format!("team{}", policy / NAMESPACES)});
    let resources = json!({"requests": {"cpu": "100m", "memory": "128Mi"}});
    let (namespace, name) = (format!("ns{}", policy % NAMESPACES), format!("app{index}"));
    let container =
        json!({"name": "app", "image": "registry.test/team/app:1.0", "args": ["serve"], "resources": resources});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name, "uid": index.to_string(), "labels": labels},
        "spec": {
            "replicas": 6,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}
