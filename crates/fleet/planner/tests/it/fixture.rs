//! Builds inputs from short YAML, and drives one workload through binding and scheduling.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::policy::Policy;
use navarch_planner::{
    AllowedClusters, Fleet, Neighbours, Outcome, Request, Reservations, Schedule, Shape, Template, bind, schedule,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const EVEN: &str = "replicaScheduling: {replicaSchedulingType: Divided}";
pub const DYNAMIC: &str = "replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}";
pub const AGGREGATED: &str = "replicaScheduling: {replicaDivisionPreference: Aggregated}";

/// Reads the inside of a YAML flow mapping, such as `a: 1, b: [2]`.
#[track_caller]
pub fn yaml<T: DeserializeOwned>(fields: &str) -> T {
    let value: Value = serde_saphyr::from_str(&format!("{{{}}}", fields.replace('\n', " "))).expect("valid YAML");
    serde_json::from_value(value).expect("the right shape")
}

/// Takes the fields of a Cluster's spec, and `labels`, `room` (free pod slots), `status` and `terminating`.
pub fn cluster(name: &str, fields: &Value) -> Arc<Cluster> {
    let mut status = json!({
        "apiEnablements": [
            {"groupVersion": "v1", "resources": [{"kind": "ConfigMap"}]},
            {"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]},
        ],
        "resourceSummary": {"allocatable": {"pods": fields["room"].as_i64().unwrap_or(100)}},
    });
    for (key, value) in fields["status"].as_object().into_iter().flatten() {
        status[key] = value.clone();
    }
    let deleted = fields.get("terminating").map(|_| "2030-01-01T00:00:00Z");
    let metadata = json!({"name": name, "labels": fields["labels"], "deletionTimestamp": deleted});
    Arc::new(
        serde_json::from_value(json!({"metadata": metadata, "spec": fields, "status": status})).expect("a Cluster"),
    )
}

/// A Deployment `shop/web`, unless the fields say otherwise.
pub fn object(fields: &str) -> Value {
    let mut object =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"}});
    merge(&mut object, yaml(fields));
    object
}

/// Merges maps key by key. A null removes its key.
pub fn merge(target: &mut Value, patch: Value) {
    match (target.as_object_mut(), patch) {
        (Some(map), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(map.entry(key).or_insert(Value::Null), value);
            }
            map.retain(|_, value| !value.is_null());
        }
        (_, patch) => *target = patch,
    }
}

/// The metadata of a policy written as `name` or `namespace/name`.
pub fn metadata(key: &str) -> Value {
    let (namespace, name) = key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
    let scope = if namespace.is_some() { "" } else { "cluster" };
    let labels = json!({format!("{scope}propagationpolicy.karmada.io/permanent-id"): format!("id-{name}")});
    json!({"namespace": namespace, "name": name, "labels": labels})
}

/// A policy that selects every Deployment, unless `spec` says otherwise.
pub fn policy(key: &str, spec: &str) -> Policy {
    let deployments = json!({"apiVersion": "apps/v1", "kind": "Deployment"});
    let mut policy = json!({"metadata": metadata(key), "spec": {"resourceSelectors": [deployments]}});
    merge(&mut policy["spec"], yaml(spec));
    serde_json::from_value(policy).expect("a policy")
}

/// One workload in a fleet.
#[derive(Clone)]
pub struct World {
    pub fleet: Fleet,
    pub reservations: Reservations,
    pub neighbours: Neighbours,
    pub allowed: AllowedClusters,
    pub now: Timestamp,
    pub template: Template,
    pub policy: Policy,
    pub shape: Shape,
    pub binding: Option<Binding>,
}

impl World {
    /// `replicas` of `None` is an object that runs nothing.
    pub fn new(clusters: &str, placement: &str, replicas: impl Into<Option<i32>>) -> Self {
        let mut world = Self {
            fleet: Fleet::default(),
            reservations: Reservations::default(),
            neighbours: Neighbours::default(),
            allowed: AllowedClusters::default(),
            now: "2030-01-01T00:00:00Z".parse().expect("a time"),
            template: Template::of(&object("")),
            policy: policy("shop/p", ""),
            shape: Shape { replicas: replicas.into(), ..Shape::default() },
            binding: None,
        };
        world.clusters(clusters).placement(placement);
        world
    }

    /// Adds or replaces clusters.
    pub fn clusters(&mut self, clusters: &str) -> &mut Self {
        for (name, fields) in yaml::<BTreeMap<String, Value>>(clusters) {
            self.fleet.insert(cluster(&name, &fields));
        }
        self
    }

    pub fn placement(&mut self, placement: &str) -> &mut Self {
        self.policy.spec.placement = yaml(placement);
        self
    }

    pub fn scale(&mut self, replicas: i32) -> &mut Self {
        self.shape.replicas = Some(replicas);
        self
    }

    pub fn needs(&mut self, requirements: &str) -> &mut Self {
        self.shape.requirements = Some(yaml(requirements));
        self
    }

    pub fn switch_on(&mut self, annotation: &str) -> &mut Self {
        self.policy.metadata.annotations.get_or_insert_default().insert(annotation.into(), "true".into());
        self
    }

    pub fn request_reschedule(&mut self) -> &mut Self {
        self.stored().spec.reschedule_triggered_at = Some(self.now.into());
        self
    }

    pub fn stored(&mut self) -> &mut Binding {
        self.binding.as_mut().expect("it was scheduled before")
    }

    pub fn request<'a>(&'a self, binding: &'a Binding) -> Request<'a> {
        let Self { fleet, reservations, neighbours, allowed, now, .. } = self;
        Request { binding, fleet, reservations, neighbours, allowed, now: *now }
    }

    pub fn bound(&self) -> Binding {
        bind(&self.template, &self.policy, self.shape.clone(), None, self.binding.as_ref(), "binding-id")
    }

    /// One reconcile.
    pub fn step(&mut self) -> Schedule {
        let mut binding = self.bound();
        let schedule = schedule(&self.request(&binding));
        schedule.apply(&mut binding);
        self.binding = Some(binding);
        self.now += SignedDuration::from_secs(1);
        schedule
    }

    /// Reconciles, and expects `a=1 b=2`, after the condition's reason and a colon if it failed. A second reconcile
    /// must change nothing.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) -> &mut Self {
        let schedule = self.step();
        let reason = if let Outcome::Failed(failure) = &schedule.outcome {
            Some(format!("{}:", failure.reason()))
        } else {
            None
        };
        let shares = schedule.clusters.iter().map(|it| format!("{}={}", it.name, it.replicas));
        assert_eq!(reason.into_iter().chain(shares).collect::<Vec<_>>().join(" "), expected, "{}", schedule.outcome);
        let settled = self.binding.clone();
        let again = self.step();
        assert!(!matches!(again.outcome, Outcome::Placed(_)), "{}", again.outcome);
        assert_eq!(self.binding, settled);
        self
    }

    /// What the next reconcile would say of each cluster.
    pub fn verdicts(&self) -> Vec<String> {
        let binding = self.bound();
        let request = self.request(&binding);
        schedule(&request).verdicts(&request).iter().map(|it| format!("{}: {}", it.cluster, it.why)).collect()
    }
}

/// Static weights such as `a=1 b=2`, as a placement field.
pub fn weights(weights: &str) -> String {
    let rules = weights.split(' ').filter_map(|it| it.split_once('='));
    let rules: Vec<_> = rules
        .map(|(name, weight)| format!("{{targetCluster: {{clusterNames: [{name}]}}, weight: {weight}}}"))
        .collect();
    format!("replicaScheduling: {{weightPreference: {{staticWeightList: [{}]}}}}", rules.join(", "))
}
