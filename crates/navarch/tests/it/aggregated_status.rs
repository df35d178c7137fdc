//! kube-apiserver accepts each status that the native rules aggregate, and stores it as it was sent, so that no status
//! is written twice.

use navarch_api::binding::AggregatedStatusItem;
use navarch_interpreter::Interpreter;
use navarch_runtime::Key;
use serde_json::{Value, json};

use crate::harness::{block_on, condition, shared};

const POD: &str = "{restartPolicy: Never, containers: [{name: app, image: app}]}";
const WORKLOAD: &str = "selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: app}]}}";
const CURRENT: &str = "generation: 1, observedGeneration: 1, resourceTemplateGeneration: 1";

/// Each round is the reports of the clusters, `-` a cluster without one, and `finished` one that ran a Job earlier.
/// `$1`, `$2` and `$3` are rising times.
///
/// Both forms of a status are tried, and the one with sums is returned.
#[track_caller]
fn check(api_version: &str, kind: &str, spec: &str, rounds: &[&[&str]]) -> Value {
    let [sum, template] = ["sum", "template"].map(|form| check_form(form, api_version, kind, spec, rounds));
    for end in ["Complete", "Failed"] {
        assert_eq!(condition(&sum, end)["status"], condition(&template, end)["status"]);
    }
    sum
}

#[track_caller]
fn check_form(form: &str, api_version: &str, kind: &str, spec: &str, rounds: &[&[&str]]) -> Value {
    let name = format!("aggregated-{:06x}", fastrand::u32(..1 << 24));
    let hub = shared().hub();
    let metadata = format!("{{name: {name}, annotations: {{navarch.io/status: {form}}}}}");
    let mut stored =
        hub.apply(&format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {metadata}, spec: {{{spec}}}}}"));
    let path = hub.resource(kind).unwrap().status_path(&Key::of(&stored));
    for reports in [&[][..], &["-"]].iter().chain(rounds) {
        let items: Vec<_> = reports.iter().zip('a'..).map(|(report, cluster)| item(cluster, report)).collect();
        let aggregate =
            |template: &Value| block_on(Interpreter::default().aggregate(template, &items)).unwrap().unwrap();
        let mut sent = aggregate(&stored);
        // The hub's controllers may have touched the object's finalizers meanwhile.
        sent["metadata"] = hub.get(kind, &name).unwrap()["metadata"].take();
        stored = block_on(hub.client.replace(&path, &sent)).unwrap_or_else(|error| panic!("{reports:?}: {error}"));
        assert_eq!(aggregate(&stored), stored, "{reports:?} would be written again");
    }
    hub.delete(kind, &name);
    stored
}

fn item(cluster: char, report: &str) -> AggregatedStatusItem {
    let report =
        (1..=3).fold(report.to_owned(), |text, n| text.replace(&format!("${n}"), &format!("'2020-01-0{n}T00:00:00Z'")));
    if report == "finished" {
        return serde_json::from_value(json!({"clusterName": cluster, "navarch.io/reason": "Finished"})).unwrap();
    }
    let status = (report != "-").then(|| serde_saphyr::from_str::<Value>(&format!("{{{report}}}")).unwrap());
    serde_json::from_value(json!({"clusterName": cluster, "status": status})).unwrap()
}

#[test]
fn workloads() {
    let starting = &format!(
        "{CURRENT}, specReplicas: 1, replicas: 1, updatedReplicas: 1, unavailableReplicas: 1, updateRevision: r"
    );
    let ready =
        &format!("{CURRENT}, specReplicas: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1");
    let stuck = &format!(
        "{starting}, conditions: [{{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded, lastTransitionTime: $1}}, \
         {{type: ReplicaFailure, status: 'True', message: quota}}]"
    );
    for kind in ["Deployment", "StatefulSet", "ReplicaSet"] {
        let last = check("apps/v1", kind, WORKLOAD, &[&[starting, stuck], &[ready, ready], &[ready, "-"], &[ready]]);
        assert_eq!(last["status"]["observedGeneration"], 1);
    }
    let daemons = &format!(
        "{CURRENT}, desiredNumberScheduled: 2, currentNumberScheduled: 2, numberReady: 1, numberUnavailable: 1"
    );
    check("apps/v1", "DaemonSet", WORKLOAD, &[&[daemons, daemons]]);
}

#[test]
fn jobs() {
    let running = "active: 2, succeeded: 1, failed: 1, startTime: $2";
    let complete = "succeeded: 2, startTime: $1, completionTime: $1, conditions: [{type: Complete, status: 'True'}]";
    let failed = "failed: 1, conditions: [{type: Failed, status: 'True', message: too many tries}]";
    let suspended = "conditions: [{type: Suspended, status: 'True'}]";
    let indexed = "completionMode: Indexed, completions: 2";
    for mode in ["completions: 2", indexed, &format!("{indexed}, successPolicy: {{rules: [{{succeededCount: 1}}]}}")] {
        let spec = format!("{mode}, template: {{spec: {POD}}}");
        let rounds: [&[&str]; 5] =
            [&[suspended], &[running, running], &["startTime: $3"], &[complete, complete], &[failed]];
        assert_eq!(condition(&check("batch/v1", "Job", &spec, &rounds), "Complete")["status"], "True");
        let ran_earlier = check("batch/v1", "Job", &spec, &[&["finished"; 2]]);
        assert_eq!(
            json!([condition(&ran_earlier, "Complete")["status"], ran_earlier["status"]["succeeded"]]),
            json!(["True", 2])
        );
        for rounds in [[&[running, running][..], &[running, failed]], [&[failed, "-"], &[complete]]] {
            assert_eq!(condition(&check("batch/v1", "Job", &spec, &rounds), "Failed")["status"], "True");
        }
    }
    let cron = format!("schedule: '0 0 * * *', jobTemplate: {{spec: {{template: {{spec: {POD}}}}}}}");
    let ran = "active: [{kind: Job, name: run}], lastScheduleTime: $2, lastSuccessfulTime: $1";
    check("batch/v1", "CronJob", &cron, &[&[ran, ran], &["-"]]);
}

#[test]
fn pods() {
    let running = "phase: Running, conditions: [{type: Ready, status: 'True'}], \
                   containerStatuses: [{name: app, ready: true, state: {running: {startedAt: $1}}}]";
    let ended = "phase: Succeeded, containerStatuses: [{name: app, state: {terminated: {exitCode: 0, startedAt: $1, finishedAt: $2}}}]";
    let rounds: [&[&str]; 5] = [&[running, running], &[ended, running], &[ended, running, "-"], &[running], &["-"]];
    check("v1", "Pod", POD.trim_start_matches('{').trim_end_matches('}'), &rounds);
    let scaler = "maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}";
    let scaling = "currentReplicas: 1, desiredReplicas: 2, conditions: [{type: AbleToScale, status: 'True'}]";
    check("autoscaling/v2", "HorizontalPodAutoscaler", scaler, &[&[scaling; 2], &[&scaling.replace("True", "False")]]);
    let budget = "currentHealthy: 2, desiredHealthy: 1, expectedPods: 2, disruptionsAllowed: 1, disruptedPods: {p: $1}";
    let allowed = &format!("{CURRENT}, {budget}, conditions: [{{type: DisruptionAllowed, status: 'True'}}]");
    check("policy/v1", "PodDisruptionBudget", "minAvailable: 1", &[&[budget, budget], &[allowed, allowed], &["-"]]);
}

#[test]
fn addresses_and_volumes() {
    let addresses: &[&str] =
        &["loadBalancer: {ingress: [{ip: 127.0.0.2}]}", "loadBalancer: {ingress: [{hostname: localhost}]}"];
    check("v1", "Service", "type: LoadBalancer, ports: [{port: 80}]", &[addresses, &["-"]]);
    check("networking.k8s.io/v1", "Ingress", "defaultBackend: {service: {name: a, port: {number: 80}}}", &[addresses]);
    let phases: [&[&str]; 2] = [&["phase: Bound"], &["phase: Lost", "phase: Failed"]];
    check(
        "v1",
        "PersistentVolumeClaim",
        "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}",
        &phases,
    );
    check(
        "v1",
        "PersistentVolume",
        "accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /none}",
        &phases,
    );
}
