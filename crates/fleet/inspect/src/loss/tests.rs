use navarch_planner::{AllowedClusters, Neighbours, Request, Reservations, Shape, Template};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

const EVEN: &str = "replicaScheduling: {replicaSchedulingType: Divided}";
const BY_ROOM: &str = "replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}";
const EVICT_WHEN_DOWN: &str = "{apiVersion: policy.karmada.io/v1alpha1, kind: ClusterTaintPolicy, metadata: {name: evict}, \
    spec: {addOnConditions: [{conditionType: Ready, operator: NotIn, statusValues: ['True']}], \
    taints: [{key: down, effect: NoExecute}]}}";

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    let input = navarch_manifests::parse("", format!("value: {text}").as_bytes()).unwrap();
    serde_json::from_value(input.documents[0].value["value"].clone()).unwrap()
}

/// The clusters `a`, `b` and `c`, with room for this many pods each.
fn hub(room: [u32; 3]) -> Watched {
    let cluster = |(name, room): (&str, u32)| {
        let status = json!({
            "kubernetesVersion": "v1.34.0",
            "conditions": [{"type": "Ready", "status": "True"}],
            "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]}],
            "resourceSummary": {"allocatable": {"pods": room}},
        });
        serde_json::from_value(
            json!({"metadata": {"name": name, "labels": {"id": name}}, "spec": {}, "status": status}),
        )
    };
    let clusters = ["a", "b", "c"].into_iter().zip(room).map(|it| cluster(it).unwrap()).collect();
    Watched { clusters: Some(clusters), rules: vec![yaml(EVICT_WHEN_DOWN)], ..Watched::default() }
}

impl Watched {
    /// Adds a Deployment that was scheduled long ago. `terms` is the rest of its policy's spec.
    fn with(mut self, name: &str, replicas: i32, placement: &str, terms: &str) -> Self {
        let metadata = format!("metadata: {{namespace: shop, name: {name}}}");
        let object: Value = yaml(&format!("{{apiVersion: apps/v1, kind: Deployment, {metadata}}}"));
        let policy =
            yaml(&format!("{{{metadata}, spec: {{resourceSelectors: [], placement: {{{placement}}}, {terms}}}}}"));
        let shape = Shape { replicas: Some(replicas), ..Shape::default() };
        let mut binding = navarch_planner::bind(&Template::of(&object), &policy, shape, None, None, "id");
        let schedule = navarch_planner::schedule(&Request {
            binding: &binding,
            fleet: &self.clusters.iter().flatten().cloned().collect(),
            reservations: &Reservations::default(),
            neighbours: &Neighbours::default(),
            allowed: &AllowedClusters::default(),
            now: Timestamp::UNIX_EPOCH,
        });
        assert!(schedule.is_scheduled(), "{}", schedule.outcome);
        schedule.apply(&mut binding);
        self.bindings.push(Arc::new(binding));
        self
    }

    fn lose_a(&self) -> Loss {
        self.loss("a", &Skips::default(), "2030-01-01T00:00:00Z".parse().unwrap()).unwrap()
    }
}

/// Each line of `expected` is the start of one fate, were `a` lost.
#[track_caller]
fn check(hub: &Watched, expected: &[&str]) {
    let tell = |fate: &Fate| {
        let to: String = fate.to.iter().map(|it| format!(" {}+{}", it.name, it.replicas)).collect();
        format!("{} {:?}{to} after {}: {}", fate.id.name, fate.prospect, fate.after_seconds, fate.why)
    };
    let told: Vec<_> = hub.lose_a().fates.iter().map(tell).collect();
    let matches = told.len() == expected.len() && told.iter().zip(expected).all(|(it, start)| it.starts_with(start));
    assert!(matches, "{told:#?}");
}

#[test]
fn divided_replicas_move_and_a_copy_in_every_cluster_is_not_replaced() {
    let hub = hub([100; 3]).with("web", 6, EVEN, "").with("agent", 2, "", "");
    let hub = hub.with("away", 1, "clusterAffinity: {clusterNames: [b]}", "");
    check(&hub, &["agent Shrinks", "web Moves b+1 c+1 after 0"]);
    let loss = hub.lose_a();
    assert_eq!((loss.is_automatic, &loss.taints[..]), (true, &["down:NoExecute".to_owned()][..]));
    assert_eq!((loss.gains["b"].replicas, loss.fates[1].replicas, loss.fates[1].elsewhere), (1, Some(2), 2));
}

#[test]
fn without_a_taint_policy_nothing_is_automatic_and_the_usual_taint_is_assumed() {
    let hub = Watched { rules: vec![], ..hub([100; 3]) }.with("web", 6, EVEN, "");
    assert!(!hub.lose_a().is_automatic);
    assert_eq!(hub.lose_a().taints, ["cluster.karmada.io/not-ready:NoExecute"]);
    check(&hub, &["web Moves b+1 c+1"]);
}

#[test]
fn a_toleration_delays_the_move_or_prevents_it() {
    let tolerating = |rest: &str| format!("{EVEN}, clusterTolerations: [{{key: down, operator: Exists, {rest}}}]");
    let hub = hub([100; 3]).with("stuck", 6, &tolerating(""), "");
    let hub = hub.with("late", 6, &tolerating("effect: NoExecute, tolerationSeconds: 300"), "");
    check(&hub, &["stuck Stays after 0: its policy tolerates", "late Moves b+1 c+1 after 300"]);
}

#[test]
fn a_workload_with_nowhere_to_go_does_not_fit() {
    let hub = hub([100; 3]).with("pinned", 2, "clusterAffinity: {clusterNames: [a]}", "");
    check(&hub, &["pinned DoesNotFit after 0: 0/3 clusters are available"]);
    assert!(hub.lose_a().fates[0].is_outage);
}

#[test]
fn each_move_takes_room_from_the_next_and_the_earlier_eviction_wins() {
    let patient = format!("{BY_ROOM}, clusterTolerations: [{{key: down, operator: Exists, tolerationSeconds: 60}}]");
    let hub = hub([1000, 3, 0]).with("first", 2, &patient, "").with("second", 2, BY_ROOM, "");
    check(&hub, &["first DoesNotFit after 60: the eligible clusters have room for 1", "second Moves b+2"]);
}

#[test]
fn a_direct_purge_and_a_suspension_keep_it_waiting() {
    let hub = hub([100; 3]).with("direct", 6, EVEN, "failover: {cluster: {purgeMode: Directly}}");
    let hub = hub.with("paused", 6, EVEN, "suspension: {dispatching: true}");
    check(&hub, &["direct Stays after 0: its purgeMode is Directly", "paused Stays after 0: it stays in a while"]);
    assert!(hub.lose_a().gains.is_empty());
}

#[test]
fn nothing_moves_once_most_of_the_fleet_is_down() {
    let mut hub = hub([100; 3]).with("web", 6, EVEN, "");
    Arc::make_mut(&mut hub.clusters.as_mut().unwrap()[1]).status.conditions[0].status = condition::FALSE.into();
    check(&hub, &["web Stays after 0: it stays in a: most of the fleet looks down"]);
}

#[test]
fn a_confined_namespace_moves_only_where_it_may() {
    let mut hub = hub([100; 3]).with("web", 4, &format!("{BY_ROOM}, clusterAffinity: {{exclude: []}}"), "");
    let annotations = "annotations: {navarch.io/allowed-clusters: id=a}";
    hub.rules.push(yaml(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: shop, {annotations}}}}}")));
    check(&hub, &["web DoesNotFit"]);
}
