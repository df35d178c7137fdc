//! Room: how members publish it, how it is estimated, and how placements in flight reduce it.

use jiff::SignedDuration;
use navarch_api::cluster::ResourceModel;
use navarch_planner::{
    CAPACITY_SIZE_LIMIT, InFlight, NodeFacts, PodFacts, QuotaFacts, condense, in_flight, quota_room, summarize,
};
use serde_json::{Value, json};

use crate::fixture::{AGGREGATED, DYNAMIC, World, cluster, merge, yaml};

const MODELS: &str = "resourceModels: [
    {grade: 0, ranges: [{name: cpu, min: 0, max: 2}, {name: memory, min: 0, max: 4Gi}]},
    {grade: 1, ranges: [{name: cpu, min: 2, max: 99}, {name: memory, min: 4Gi, max: 99Gi}]}]";

/// A ready node with 4 CPUs, 8Gi and 10 pod slots, unless the fields say otherwise.
fn node(name: &str, fields: &str) -> NodeFacts {
    let mut node = json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {
            "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "10"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    merge(&mut node, yaml(fields));
    NodeFacts::of(&node)
}

fn pod(node: &str, cpu: &str) -> PodFacts {
    PodFacts::of(&json!({"spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]}}))
}

/// A workload of one replica, and one cluster that publishes these nodes and pods.
fn on_nodes(nodes: &[NodeFacts], pods: &[PodFacts]) -> World {
    let (_, summary, capacity) = summarize(nodes, pods, &[]);
    let mut world = World::new("", DYNAMIC, 1);
    world.fleet.insert(cluster("a", &json!({"status": {"resourceSummary": summary, "navarch.io/capacity": capacity}})));
    world
}

fn mixed_nodes() -> World {
    let gpu = "metadata: {labels: {pool: gpu}}, spec: {taints: [{key: gpu, effect: NoSchedule}]},
        status: {allocatable: {example.com/gpu: 2}}";
    on_nodes(&[node("n1", ""), node("n2", ""), node("g1", gpu)], &[pod("n1", "2500m"), pod("n2", "500m")])
}

/// Expects the end of the first cluster's verdict.
#[track_caller]
fn check(world: &World, needs: &str, expected: &str) {
    let verdict = world.clone().needs(needs).verdicts().remove(0);
    assert!(verdict.ends_with(expected), "{verdict}");
}

#[test]
fn the_summary_gives_what_is_neither_allocated_nor_allocating() {
    let fleet = "a: {status: {resourceSummary: {allocatable: {cpu: 10, memory: 8Gi, pods: 50},
        allocated: {cpu: 2500m, memory: 1Gi, pods: 9}, allocating: {cpu: 1, pods: 1}}}}";
    let world = World::new(fleet, DYNAMIC, 1);
    check(&world, "", "room for 40 more, limited by pods");
    check(&world, "resourceRequest: {cpu: 500m, memory: 0}", "room for 13 more, limited by cpu");
    check(&world, "resourceRequest: {cpu: 500m, memory: 2Gi}", "room for 3 more, limited by memory");
    check(&world, "resourceRequest: {example.com/gpu: 1}", "no room left, limited by example.com/gpu");
    check(&World::new("a: {status: {resourceSummary: null}}", DYNAMIC, 1), "", "no room left, it reports no capacity");
}

#[test]
fn graded_nodes_have_their_minimums_and_the_summary_covers_the_rest() {
    let fleet = format!(
        "a: {{{MODELS}, status: {{resourceSummary: {{allocatable: {{cpu: 1, pods: 900, example.com/gpu: 4}},
            allocatableModelings: [{{grade: 0, count: 2}}, {{grade: 1, count: 3}}]}}}}}}"
    );
    let world = World::new(&fleet, DYNAMIC, 1);
    check(&world, "", "room for 900 more, limited by pods");
    check(&world, "resourceRequest: {cpu: 1500m}", "room for 3 more, limited by what single nodes have free");
    check(&world, "resourceRequest: {cpu: 1m}", "room for 330 more, limited by what single nodes have free");
    check(&world, "resourceRequest: {cpu: 1, example.com/gpu: 1}", "room for 4 more, limited by example.com/gpu");
}

#[test]
fn real_nodes_are_filled_one_by_one() {
    let world = mixed_nodes();
    let alone = "limited by what single nodes have free";
    let unsuited = "no usable node suits the pod's node selector, affinity and tolerations";
    let tolerant = "nodeClaim: {tolerations: [{key: gpu, operator: Exists}]}";
    check(&world, "resourceRequest: {cpu: 2}", &format!("room for 1 more, {alone}"));
    check(&world, &format!("resourceRequest: {{cpu: 2}}, {tolerant}"), &format!("room for 3 more, {alone}"));
    check(&world, "resourceRequest: {example.com/gpu: 1}", &format!("no room left, {alone}"));
    check(
        &world,
        &format!("resourceRequest: {{example.com/gpu: 1}}, {tolerant}"),
        "room for 2 more, limited by example.com/gpu",
    );
    check(&world, "nodeClaim: {nodeSelector: {pool: gpu}}", unsuited);
    check(&world, "nodeClaim: {nodeSelector: {kubernetes.io/hostname: n2}}", &format!("room for 9 more, {alone}"));
    let by_name = "matchFields: [{key: metadata.name, operator: NotIn, values: [n2]}]";
    let affinity = format!(
        "resourceRequest: {{cpu: 500m}}, nodeClaim: {{hardNodeAffinity: {{nodeSelectorTerms: [{{{by_name}}}]}}}}"
    );
    check(&world, &affinity, &format!("room for 3 more, {alone}"));
}

#[test]
fn waiting_pods_count_against_real_nodes() {
    check(
        &on_nodes(&[node("n1", "")], &[pod("", "3")]),
        "resourceRequest: {cpu: 1}",
        "room for 1 more, limited by cpu",
    );
}

/// Places components, each a count and a CPU request, on one cluster with two nodes of 4 CPUs.
#[track_caller]
fn check_components(components: &[(i32, i32)], expected: &str) -> World {
    let component = |(count, cpu): &(i32, i32)| {
        yaml(&format!("replicas: {count}, replicaRequirements: {{resourceRequest: {{cpu: {cpu}}}}}"))
    };
    let mut world = on_nodes(&[node("n1", ""), node("n2", "")], &[]);
    world.shape.components = components.iter().map(component).collect();
    world.placement("spreadConstraints: [{minGroups: 1, maxGroups: 1}], replicaScheduling: {}").expect(expected);
    world
}

#[test]
fn components_fit_as_whole_sets() {
    check_components(&[(3, 2), (1, 3)], "SchedulerError:");
    check_components(&[(1, 2), (2, 3)], "SchedulerError:");
    check_components(&[(2, 1), (2, 3)], "a=0");
    let mut running = check_components(&[(2, 2), (1, 3)], "a=0");
    running.clusters("a: {room: 0}").request_reschedule().expect("a=0");
}

#[test]
fn the_one_cluster_of_several_components_lists_them() {
    let listed = |world: &mut World| {
        Vec::from_iter(world.stored().spec.clusters[0].components.iter().map(|component| component.replicas))
    };
    assert!(listed(&mut check_components(&[(2, 1)], "a=0")).is_empty());
    let mut world = check_components(&[(2, 1), (1, 1)], "a=0");
    assert_eq!(listed(&mut world), [2, 1]);
    world.shape.components[1].replicas = 3;
    assert_eq!(listed(world.expect("a=0")), [2, 3]);

    world.stored().spec.clusters[0].components.clear();
    assert!(listed(world.expect("a=0")).is_empty(), "an older binding is rewritten");
    assert_eq!(listed(world.request_reschedule().expect("a=0")), [2, 3]);
    assert!(listed(world.placement("").expect("a=0")).is_empty());
}

/// Schedules one more workload, and reserves what it got.
#[track_caller]
fn burst(world: &mut World, name: &str, expected: &str) {
    (world.binding, world.template.name) = (None, name.into());
    let binding = world.expect(expected).stored().clone();
    world.reservations.insert(&binding, in_flight(&binding, world.now));
}

#[test]
fn a_burst_does_not_pile_onto_one_cluster() {
    let mut world = World::new("a: {room: 10}, b: {room: 9}", AGGREGATED, 6);
    burst(&mut world, "first", "a=6");
    burst(&mut world, "second", "b=6");
    burst(&mut world, "third", "a=3 b=3");
    burst(&mut world, "fourth", "Unschedulable:");
    assert!(world.reservations.remove(Some("shop"), "second-deployment"));
    burst(&mut world, "fourth", "b=6");
}

#[test]
fn pods_confined_alike_compete_for_their_nodes_only() {
    let mut world = mixed_nodes();
    let confined =
        "resourceRequest: {cpu: 1}, nodeClaim: {nodeSelector: {pool: gpu}, tolerations: [{operator: Exists}]}";
    burst(world.needs("resourceRequest: {cpu: 1}").scale(3), "anywhere", "a=3");
    burst(world.needs(confined), "first", "a=3");
    burst(world.scale(2), "second", "Unschedulable:");
}

#[test]
fn replicas_that_a_member_shows_are_no_longer_in_flight() {
    let check = |status: &str, left: i32| {
        let mut world = World::new("a: {room: 10}", DYNAMIC, 6);
        let mut binding = world.expect("a=6").stored().clone();
        binding.status.aggregated_status = vec![yaml(&format!("clusterName: a, {status}"))];
        world.reservations.insert(&binding, in_flight(&binding, world.now));
        self::check(&world, "", &format!("room for {left} more, limited by pods"));
        assert_eq!(in_flight(&condense(binding.clone()), world.now), in_flight(&binding, world.now));
        assert!(in_flight(&binding, world.now + SignedDuration::from_mins(5)).is_empty());
        assert!(InFlight::added(&binding, &binding.spec.clusters).is_empty());
    };
    check("applied: true", 4);
    check("health: Healthy, status: {replicas: 2}", 6);
    check("status: {active: 2, succeeded: 3}", 9);
    check("health: Healthy", 10);
}

#[test]
fn only_usable_nodes_are_summed() {
    let nodes = [
        node("full", "status: {allocatable: {pods: 1}}"),
        node("busy", ""),
        node("idle", ""),
        node("cordoned", "spec: {unschedulable: true}"),
        node("down", "status: {conditions: [{type: Ready, status: Unknown}]}"),
    ];
    let finished = PodFacts::of(&yaml("spec: {nodeName: idle}, status: {phase: Succeeded}"));
    let pods = [pod("full", "1"), pod("busy", "3"), pod("down", "1"), pod("", "250m"), finished];
    let models: Vec<ResourceModel> = serde_json::from_value(yaml::<Value>(MODELS)["resourceModels"].take()).unwrap();
    let (counts, summary, capacity) = summarize(&nodes, &pods, &models);
    assert_eq!(counts, yaml("totalNum: 5, readyNum: 4"));
    let expected = "allocatable: {cpu: 12, memory: 24Gi, pods: 21}, allocated: {cpu: 4, pods: 2},
        allocating: {cpu: 250m, pods: 1}, allocatableModelings: [{grade: 0, count: 1}, {grade: 1, count: 1}]";
    assert_eq!(summary, yaml(expected));
    let expected =
        "version: 1, pools: [{resources: [cpu, memory, pods], nodes: [{name: busy, free: [1000, 8589934592, 9]},
        {name: full, free: [3000, 8589934592, 0]}, {name: idle, free: [4000, 8589934592, 10]}]}]";
    assert_eq!(capacity, Some(yaml(expected)));
}

#[test]
fn a_pod_takes_the_most_that_it_ever_runs_at_once() {
    let check = |spec: &str, cpu| {
        let spec = spec.replace('<', "resources: {requests: {cpu: ").replace('>', "}}");
        assert_eq!(PodFacts::of(&yaml(&format!("spec: {{{spec}}}"))), pod("", cpu));
    };
    check("containers: [{<1>}, {<2>}], initContainers: [{<2>}]", "3");
    check("containers: [{<1>}], initContainers: [{<2>}, {<4>}], overhead: {cpu: 100m}", "4100m");
    check("containers: [{<2>}], initContainers: [{<1>, restartPolicy: Always}]", "3");
    check("containers: [{<1>}], initContainers: [{<1>, restartPolicy: Always}, {<3>}]", "4");
    check("containers: [{<1>}], <5>", "5");
}

#[test]
fn published_capacity_has_a_bounded_size() {
    let capacity = |count: usize| {
        let labels = |n| format!("metadata: {{labels: {{id: i{n}, shared: {}}}}}", "x".repeat(300));
        let mut nodes: Vec<NodeFacts> = (0..count).map(|n| node(&format!("{n:x>200}"), &labels(n))).collect();
        let first = nodes[0].clone();
        nodes.iter_mut().for_each(|node| node.share_labels([&first]));
        summarize(&nodes, &[], &[]).2
    };
    assert_eq!(capacity(3).unwrap().pools.len(), 3);
    let merged = capacity(600).unwrap();
    assert_eq!(merged.pools.len(), 1);
    assert!(serde_json::to_vec(&merged).unwrap().len() <= CAPACITY_SIZE_LIMIT);
    assert_eq!(capacity(1200), None);
}

#[test]
fn a_members_quotas_limit_their_own_namespace_less_what_is_in_flight() {
    let quotas = [
        "metadata: {namespace: shop}, spec: {hard: {requests.cpu: 1, limits.memory: 1, pods: 20}},
            status: {used: {requests.cpu: 300m, pods: 3}}",
        "metadata: {namespace: shop}, spec: {hard: {cpu: 5, requests.example.com/gpu: 1}},
            status: {used: {requests.example.com/gpu: 2}}",
        "metadata: {namespace: shop}, spec: {hard: {pods: 0}, scopes: [BestEffort]}",
        "metadata: {namespace: other}, spec: {hard: {pods: 0}}",
    ];
    let published = quota_room(&quotas.map(yaml::<QuotaFacts>));
    let summary = json!({"allocatable": {"pods": 50, "cpu": 10, "memory": "1Gi", "example.com/gpu": 4}});
    let mut world = World::new("", DYNAMIC, 1);
    world.fleet.insert(cluster("a", &json!({"status": {"resourceSummary": summary, "navarch.io/quotas": published}})));

    let limited = |room: &str, name: &str| format!("{room}, limited by the namespace's ResourceQuota of {name}");
    check(&world, "", &limited("room for 17 more", "pods"));
    check(&world, "resourceRequest: {cpu: 100m}", &limited("room for 7 more", "cpu"));
    check(&world, "resourceRequest: {example.com/gpu: 1}", &limited("no room left", "example.com/gpu"));
    check(&world, "resourceRequest: {memory: 256Mi}", "room for 4 more, limited by memory");

    let mut earlier = world.clone();
    let placed = earlier.scale(5).needs("resourceRequest: {cpu: 100m}").expect("a=5").stored().clone();
    world.reservations.insert(&placed, in_flight(&placed, world.now));
    check(&world, "resourceRequest: {cpu: 100m}", &limited("room for 2 more", "cpu"));
    world.reservations.remove(placed.namespace(), placed.name());
    check(&world, "resourceRequest: {cpu: 100m}", &limited("room for 7 more", "cpu"));
}
