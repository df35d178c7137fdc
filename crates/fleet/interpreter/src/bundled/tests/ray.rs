//! KubeRay.

use proptest::prelude::*;

use super::*;
use crate::bundled::make_storable;

fn service(sizes: &[i32]) -> String {
    let groups: Vec<String> = sizes.iter().map(|size| format!("{{replicas: {size}}}")).collect();
    format!("{{rayClusterConfig: {{headGroupSpec: {{template: {{}}}}, workerGroupSpecs: [{}]}}}}", groups.join(", "))
}

#[test]
fn workers_keep_their_proportions() {
    check_revise("RayService", &service(&[2, 6]), 5, &service(&[1, 3]));
    check_revise("RayService", &service(&[1, 2, 0]), 5, &service(&[1, 3, 0]));
    check_revise("RayService", &service(&[1, 1, 2]), 7, &service(&[2, 2, 2]));
    check_revise("RayService", &service(&[1, 1, 1, 1]), 3, &service(&[1, 1, 0, 0]));
    check_revise("RayService", &service(&[0, 0]), 4, &service(&[2, 1]));
    check_revise("RayService", &service(&[4]), 0, &service(&[0]));
}

proptest! {
    #![proptest_config(super::laws::seeded(64))]

    #[test]
    fn revised_count_reads_back(sizes in prop::collection::vec(0..i32::MAX, 1..5), count in 1..i32::MAX) {
        let mut object = yaml(&format!("{{spec: {}}}", service(&sizes)));
        kind("RayService").revise_replicas(&mut object, count).unwrap();
        prop_assert_eq!(kind("RayService").replicas(&object).unwrap().count, count);
    }
}

#[test]
fn groups_become_components() {
    check_components(
        "RayCluster",
        "{headGroupSpec: {template: {}}, workerGroupSpecs: [{groupName: tpu, replicas: 2, numOfHosts: 4}, {minReplicas: 3}, {}]}",
        "ray-head=1; tpu=8; worker-2=0; worker-3=0",
    );
    check_replicas("RayService", "{rayClusterConfig: {workerGroupSpecs: [{replicas: 2}]}}", 0, "{}");
    check_components("RayJob", "{clusterSelector: {ray.io/cluster: shared}}", "");
}

#[test]
fn references_outside_pod_templates_are_followed() {
    check_dependencies(
        "RayJob",
        "{submitterPodTemplate: {spec: {serviceAccountName: a}}, rayClusterSpec: {authOptions: {secretName: b},
          gcsFaultToleranceOptions: {redisPassword: {valueFrom: {secretKeyRef: {name: c}}}},
          autoscalerOptions: {envFrom: [{configMapRef: {name: d}}]}}}",
        "ConfigMap/d Secret/b Secret/c ServiceAccount/a",
    );
}

#[test]
fn job_is_complete_only_everywhere() {
    let done = "{jobStatus: SUCCEEDED, jobDeploymentStatus: Complete}";
    let paused = "{jobDeploymentStatus: Suspended, message: queued}";
    check_aggregate("RayJob", "{}", &[done, done], done);
    check_aggregate(
        "RayJob",
        "{}",
        &[done, paused],
        "{jobStatus: null, jobDeploymentStatus: Suspended, message: queued}",
    );
    let running = "{jobStatus: RUNNING, jobDeploymentStatus: Running}";
    check_aggregate("RayJob", "{}", &["{jobStatus: PENDING, jobDeploymentStatus: Initializing}", running], running);
    let stopped = "{status: {jobStatus: STOPPED, jobDeploymentStatus: Complete}}";
    check_health("RayJob", &[&format!("{{status: {done}}}")], &[&format!("{{status: {paused}}}"), stopped]);
}

#[test]
fn service_shows_each_application_at_its_worst() {
    let well = "{serviceStatus: Running, observedGeneration: 4, activeServiceStatus:
        {rayClusterName: one, applicationStatuses: {chat: {status: RUNNING}, rank: {status: RUNNING}}}}";
    let ill = "{activeServiceStatus: {rayClusterName: two, applicationStatuses: {chat: {status: UNHEALTHY}}}}";
    check_aggregate(
        "RayService",
        "{}",
        &[well, ill],
        "{serviceStatus: '', observedGeneration: 4, activeServiceStatus:
            {rayClusterName: one, applicationStatuses: {chat: {status: UNHEALTHY}, rank: {status: RUNNING}}}}",
    );
    let ready = "{conditions: [{type: Ready, status: 'True'}]}";
    check_aggregate("RayService", "{}", &[well, ready], "{serviceStatus: Running}");
    check_aggregate("RayCluster", "{}", &["{}", "null"], "{desiredCPU: '0'}");
}

#[test]
fn stored_cluster_has_one_condition_of_each_type() {
    let well = "{desiredCPU: 1500m,
        conditions: [{type: HeadPodReady, status: 'True'}, {type: ReplicaFailure, status: 'False'}]}";
    let ill = "{desiredCPU: 2,
        conditions: [{type: HeadPodReady, status: 'False'}, {type: ReplicaFailure, status: 'True'}]}";
    let mut aggregated = aggregate("RayCluster", "{apiVersion: ray.io/v1, kind: RayCluster}", &[well, ill, well]);
    make_storable(&mut aggregated);
    assert_eq!(aggregated["status"]["conditions"], yaml(ill)["conditions"]);
    assert_eq!(aggregated["status"]["desiredCPU"], "5");
}

#[test]
fn cluster_is_healthy_until_a_replica_fails() {
    let holding = |types: &[&str]| {
        let conditions: Vec<String> = types.iter().map(|name| format!("{{type: {name}, status: 'True'}}")).collect();
        format!("{{status: {{conditions: [{}]}}}}", conditions.join(", "))
    };
    let up = ["HeadPodReady", "RayClusterProvisioned", "ReplicaFailure"];
    check_health("RayCluster", &[&holding(&up[..2])], &[&holding(&up[..1]), &holding(&up)]);
    check_health("RayService", &[&holding(&["Ready"])], &[&holding(&["UpgradeInProgress"])]);
}
