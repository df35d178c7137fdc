//! Kubeflow, Volcano, Spark and Flink.

use super::*;
use crate::bundled::make_storable;

fn reached(condition: &str, hour: u8) -> String {
    let time = format!("'2026-03-01T{hour}:00:00Z'");
    format!(
        "{{startTime: {time}, completionTime: {time},
          conditions: [{{type: {condition}, status: 'True', lastTransitionTime: {time}}}]}}"
    )
}

#[track_caller]
fn check_conditions(name: &str, statuses: &[&str], expected: &str) {
    let aggregated = aggregate(name, "{}", statuses);
    let conditions = crate::json::list(&aggregated, "/status/conditions");
    let types: Vec<&str> = conditions.iter().filter_map(|condition| condition["type"].as_str()).collect();
    assert_eq!(types.join(" "), expected);
}

#[test]
fn one_member_is_mirrored_and_none_changes_nothing() {
    for name in ["MPIJob", "Notebook", "Job", "SparkApplication", "RayCluster", "RayJob"] {
        check_aggregate(name, "{status: {old: 1}}", &["{new: 2}"], "{old: null, new: 2}");
        check_aggregate(name, "{status: {old: 1}}", &[], "{old: 1}");
    }
}

#[test]
fn training_never_succeeds_early() {
    let (early, late, running) = (reached("Succeeded", 10), reached("Succeeded", 12), reached("Running", 11));
    for name in ["TFJob", "PyTorchJob", "MPIJob"] {
        check_conditions(name, &[&early, &running], if name == "TFJob" { "" } else { "Running" });
        check_conditions(name, &[&early, "null"], "");
        check_conditions(name, &[&late, &early], "Succeeded");
        check_aggregate(name, "{}", &[&early, &running], "{completionTime: null}");
        check_aggregate(name, "{}", &[&late, &early], "{completionTime: '2026-03-01T12:00:00Z'}");
    }
}

#[test]
fn training_failure_names_its_clusters() {
    check_aggregate(
        "TFJob",
        "{}",
        &[&reached("Failed", 13), &reached("Running", 14), &reached("Failed", 12)],
        "{conditions: [{type: Failed, status: 'True', reason: TFJobFailed, lastTransitionTime: '2026-03-01T13:00:00Z',
                        message: 'TFJob executed failed in member clusters: c1, c3'}]}",
    );
    check_conditions("PyTorchJob", &[&reached("Suspended", 10), &reached("Created", 10)], "Created");
    let ended = "{completionTime: '2026-03-01T13:00:00Z'}";
    check_aggregate("MPIJob", "{}", &[&reached("Failed", 13), "{}"], ended);
    let status = |condition| format!("{{status: {}}}", reached(condition, 10));
    check_health("MPIJob", &[&status("Suspended")], &[&status("Failed"), "{status: {conditions: []}}"]);
}

#[test]
fn training_counts_leave_out_zeros() {
    let counts = "{replicaStatuses: {Worker: {active: 0, failed: 1, selector: a}, PS: {active: 0}}}";
    check_aggregate("TFJob", "{}", &[counts], "{replicaStatuses: {Worker: {failed: 1}}}");
    check_aggregate("PyTorchJob", "{}", &[counts, counts], "{replicaStatuses: {Worker: {failed: 2}}}");
}

#[test]
fn pytorch_runs_until_it_has_an_outcome() {
    let check = |statuses: &[&str], expected: &str| {
        let aggregated = aggregate("PyTorchJob", "{}", statuses);
        let shown = crate::json::list(&aggregated, "/status/conditions").iter().map(|condition| {
            let text = |path| crate::json::text(condition, path);
            format!("{}={}@{}", text("/type"), text("/status"), &text("/lastTransitionTime")[11..13])
        });
        assert_eq!(shown.collect::<Vec<_>>().join(" "), expected);
    };
    let running = reached("Running", 14);
    check(&[&reached("Created", 12), &reached("Created", 10), &running], "Created=True@10 Running=True@14");
    check(&[&running, &reached("Failed", 15)], "Running=False@14 Failed=True@15");
    let paused = "{conditions: [{type: Running, status: 'False', lastTransitionTime: '2026-03-01T16:00:00Z'},
                                {type: Suspended, status: 'True'}]}";
    check(&[paused], "Running=False@16");
    check(&[&running, paused], "Running=True@16");
}

#[test]
fn roles_have_their_operators_defaults() {
    let roles = "{Launcher: {template: {}}, Worker: {template: {}}, Ghost: {replicas: 3}}";
    check_components("MPIJob", &format!("{{mpiReplicaSpecs: {roles}}}"), "Launcher=1; Worker=0");
    check_components("TFJob", "{tfReplicaSpecs: {Chief: {template: {}}, PS: {replicas: '3'}}}", "chief=1; ps=3");
    check_components("PyTorchJob", "{}", "");
    check_components(
        "Job",
        "{tasks: [{replicas: 5, minAvailable: 2}, {name: serve, replicas: 4}]}",
        "task-0=2; serve=1",
    );
}

#[test]
fn long_component_names_fit_a_binding_and_stay_distinct() {
    let long = "x".repeat(40);
    let job = yaml(&format!("{{spec: {{tasks: [{{name: {long}1}}, {{name: {long}2}}]}}}}"));
    let [first, second] = kind("Job").components(&job).unwrap().try_into().unwrap();
    assert_eq!((first.name.len(), second.name.len()), (32, 32));
    assert_ne!(first.name, second.name);
}

#[test]
fn notebook_shows_a_container_that_does_not_run() {
    let running = "{readyReplicas: 1, containerState: {running: {}}}";
    let starting = "{containerState: {waiting: {reason: ContainerCreating}}}";
    let crashing = "{containerState: {waiting: {reason: CrashLoopBackOff}}}";
    check_aggregate("Notebook", "{}", &[starting, running], starting);
    check_conditions("Notebook", &[starting, running], "Failed");
    check_conditions("Notebook", &["null", running], "");
    check_aggregate("Notebook", "{}", &["{}", running], "{containerState: {waiting: {reason: Unschedulable}}}");
    let since = |hour| format!("{{containerState: {{running: {{startedAt: '2026-03-01T{hour}:00:00Z'}}}}}}");
    check_aggregate("Notebook", "{}", &[&since(12), &since(10)], &since(12));
    check_conditions("Notebook", &[running, running], "Ready");
    check_conditions("Notebook", &[crashing, running], "Failed");
    let whole = |status| format!("{{status: {status}}}");
    check_health("Notebook", &[&whole(running), &whole(starting)], &[&whole(crashing)]);
}

#[test]
fn volcano_adds_tasks_and_shows_only_an_outcome() {
    let done = "{state: {phase: Completed}, runningDuration: 59.5s, taskStatusCount: {map: {phase: {Succeeded: 2}}}}";
    let busy =
        "{state: {phase: Running}, runningDuration: 1m2s, taskStatusCount: {map: {phase: {Succeeded: 1, Running: 1}}}}";
    check_aggregate(
        "Job",
        "{}",
        &[busy, done],
        "{state: null, runningDuration: 1m2s, taskStatusCount: {map: {phase: {Succeeded: 3, Running: 1}}}}",
    );
    check_aggregate("Job", "{}", &[done, "null"], "{state: null}");
    let completed = "{state: {phase: Completed, reason: Completed, message: Job completed successfully}}";
    check_aggregate("Job", "{}", &[done, done], completed);
    check_aggregate(
        "Job",
        "{}",
        &["{conditions: [{status: Running}]}", "{state: {phase: Aborted}, conditions: [{status: Aborted}]}"],
        "{state: {phase: Failed, reason: VolcanoJobFailed, message: 'Job failed in clusters: c2'},
          conditions: [{status: Aborted}]}",
    );
    let since = |hour| format!("{{conditions: [{{status: Running, lastTransitionTime: '2026-03-01T{hour}:00:00Z'}}]}}");
    check_aggregate("Job", "{}", &[&since(10), &since(12), &since(11)], &since(12));
    let leaving = "{state: {phase: Terminating}, conditions: [{status: Terminating}]}";
    check_aggregate("Job", "{}", &[&since(10), leaving], "{state: null, conditions: [{status: Terminating}]}");
    check_health("Job", &["{status: {state: {phase: Pending}}}"], &["{status: {state: {phase: Failed}}}"]);
}

#[test]
fn spark_memory_includes_the_overhead() {
    check_components(
        "SparkApplication",
        "{driver: {memory: 10g, cores: 4, coreRequest: 1500m},
          executor: {memory: 512, memoryOverhead: 1gb, instances: 2},
          dynamicAllocation: {enabled: true, minExecutors: 5}}",
        "driver=1 cpu=4 memory=11Gi; executor=5 cpu=1 memory=1536Mi",
    );
    check_components(
        "SparkApplication",
        "{type: R, driver: {memory: 5g}, executor: {memory: 100m}}",
        "driver=1 cpu=1 memory=7Gi; executor=1 cpu=1 memory=484Mi",
    );
    check_components(
        "SparkApplication",
        "{memoryOverheadFactor: '1', dynamicAllocation: {minExecutors: 5}}",
        "driver=1 cpu=1 memory=2Gi; executor=1 cpu=1 memory=2Gi",
    );
    let error = kind("SparkApplication").components(&yaml("{spec: {driver: {memory: lots}}}")).unwrap_err();
    assert_eq!(error.to_string(), "spec.driver.memory must be a size such as 512m or 2g");
}

#[test]
fn spark_roles_have_their_own_priority() {
    let roles = kind("SparkApplication").components(&yaml("{spec: {executor: {priorityClassName: batch}}}")).unwrap();
    let classes = roles.into_iter().map(|role| role.replica_requirements.unwrap().priority_class_name);
    assert_eq!(classes.collect::<Vec<_>>(), ["", "batch"]);
}

#[test]
fn spark_status_of_several_members_can_be_stored() {
    let state = |state| format!("{{applicationState: {{state: {state}}}}}");
    let template = "{apiVersion: sparkoperator.k8s.io/v1beta2, kind: SparkApplication}";
    let mut aggregated = aggregate("SparkApplication", template, &[&state("COMPLETED"), &state("RUNNING")]);
    make_storable(&mut aggregated);
    let expected = "{applicationState: {state: RUNNING}, driverInfo: {}, executionAttempts: 0, submissionAttempts: 0}";
    assert_eq!(aggregated["status"], yaml(expected));
    let whole = |name| format!("{{status: {}}}", state(name));
    check_health("SparkApplication", &[&whole("SUSPENDED"), &whole("SUBMISSION_FAILED")], &[&whole("FAILED")]);
    check_aggregate("SparkApplication", "{}", &[&state("SUBMITTED"), &state("RUNNING")], &state("RUNNING"));
    check_aggregate("SparkApplication", "{}", &[&state("FAILING"), &state("FAILED")], &state("FAILING"));
}

#[test]
fn flink_has_a_slot_for_each_task() {
    let job = |slots| format!("{{job: {{parallelism: 7}}, flinkConfiguration: {slots}}}");
    check_components("FlinkDeployment", &job("{taskmanager.numberOfTaskSlots: '3'}"), "jobmanager=1; taskmanager=3");
    check_components("FlinkDeployment", &job("{taskmanager: {numberOfTaskSlots: 7}}"), "jobmanager=1; taskmanager=1");
    check_components("FlinkDeployment", &job("{}"), "jobmanager=1; taskmanager=1");
    check_replicas(
        "FlinkDeployment",
        "{podTemplate: {spec: {nodeSelector: {os: linux}, priorityClassName: stream}},
          jobManager: {replicas: 2, resource: {cpu: 0.5, memory: 4g}},
          taskManager: {resource: {cpu: 3, memory: 1Gi}, podTemplate: {spec: {nodeSelector: {disk: fast}}}}}",
        3,
        "{resourceRequest: {cpu: '3', memory: 4Gi}, priorityClassName: stream,
          nodeClaim: {nodeSelector: {os: linux, disk: fast}}}",
    );
}

#[test]
fn flink_shows_one_member_whole() {
    let (failed, stable) = ("{error: lost, lifecycleState: FAILED}", "{lifecycleState: STABLE}");
    check_aggregate("FlinkDeployment", "{}", &[failed, stable, "null"], "{error: null, lifecycleState: STABLE}");
    check_aggregate("FlinkDeployment", &format!("{{status: {failed}}}"), &[], failed);
    check_aggregate("FlinkDeployment", "{}", &["null"], "{lifecycleState: '', observedGeneration: 0}");
    check_stored("FlinkDeployment", &["null"], "{lifecycleState: null, observedGeneration: 0}");
}

#[test]
fn flink_is_unhealthy_only_where_another_cluster_might_help() {
    let session = "status: {jobManagerDeploymentStatus: READY, lifecycleState: STABLE}";
    check_health(
        "FlinkDeployment",
        &[
            "{status: {jobStatus: {state: SUSPENDED}}}",
            "{status: {jobStatus: {state: INITIALIZING}, error: '{\"reason\": \"ImagePullBackOff\"}'}}",
            &format!("{{{session}}}"),
        ],
        &[
            "{status: {jobStatus: {state: RECONCILING}, error: timeout}}",
            "{status: {jobManagerDeploymentStatus: READY}}",
        ],
    );
}
