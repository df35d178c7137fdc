//! The pure half: rendering, validation, the choice of an address and the causes of a wait.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::cause::{Observed, Rollout};
use super::endpoint::Endpoint;
use super::host::{is_workload, items, text};
use super::hub_objects::is_newer;
use super::record::Record;
use super::render::Revisions;
use super::*;

fn hub() -> Hub {
    Hub::new(Names { namespace: "hub".into(), prefix: None }, "navarch:1")
}

fn changed(change: impl FnOnce(&mut Hub)) -> Hub {
    let mut hub = hub();
    change(&mut hub);
    hub
}

fn find(hub: &Hub, kind: &str, name: &str) -> Value {
    let is_it = |object: &Value| object["kind"] == kind && object["metadata"]["name"] == name;
    manifests(hub).into_iter().find(is_it).unwrap_or_default()
}

fn pod(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn args(workload: &Value) -> Vec<&str> {
    items(&pod(workload)["containers"][0]["args"]).map(text).collect()
}

#[test]
fn each_workload_is_given_only_its_own_private_keys() {
    let keys = |workload: &Value| {
        let files = items(&pod(workload)["volumes"]).flat_map(|volume| items(&volume["secret"]["items"]));
        let is_private = |file: &&str| !file.ends_with(".crt") && !file.ends_with(".pub");
        let files = Vec::from_iter(files.map(|file| text(&file["key"])).filter(is_private));
        format!("{}: {}", text(&workload["metadata"]["name"]), files.join(" "))
    };
    assert_eq!(
        Vec::from_iter(manifests(&hub()).iter().filter(|object| is_workload(object)).map(keys)),
        [
            "etcd: peer.key server.key",
            "karmada-apiserver: apiserver.key encryption.json etcd-client.key front-proxy-client.key service-account.key",
            "kube-controller-manager: ca.key controller-manager.kubeconfig service-account.key",
            "karmada-controller-manager: tls.key karmada.config",
            "navarch-keeper: ",
        ]
    );
}

#[test]
fn every_container_names_its_command_and_runs_without_root() {
    for workload in manifests(&hub()).iter().filter(|object| is_workload(object)) {
        let container = &pod(workload)["containers"][0];
        assert_eq!(container["command"], json!([container["name"]]));
        assert_eq!(container["imagePullPolicy"], "IfNotPresent");
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        assert_eq!(pod(workload)["securityContext"]["runAsNonRoot"], true);
    }
}

#[test]
fn hubs_in_one_namespace_share_no_name() {
    let names = |prefix: Option<&str>| {
        let objects = manifests(&changed(|hub| hub.names.prefix = prefix.map(Into::into))).into_iter().skip(1);
        objects.map(|object| format!("{} {}", object["kind"], object["metadata"]["name"]))
    };
    let all = Vec::from_iter(names(None).chain(names(Some("a-karmada"))).chain(names(Some("b-karmada"))));
    assert_eq!(std::collections::BTreeSet::from_iter(&all).len(), all.len());
}

#[test]
fn settings_replace_defaults_but_not_the_selector() {
    let hub = changed(|hub| {
        hub.api_server.extra_args.insert("profiling".into(), "true".into());
        hub.api_server.feature_gates.extend([("B".into(), false), ("A".into(), true)]);
        hub.api_server.labels.insert("navarch.io/workload".into(), "other".into());
        hub.navarch.extra_args.insert("shutdown-delay".into(), "20s".into());
        hub.navarch.disruption_budget = Some(Budget::MinAvailable("50%".into()));
    });
    let server = find(&hub, "Deployment", "karmada-apiserver");
    assert!(args(&server).contains(&"--profiling=true") && !args(&server).contains(&"--profiling=false"));
    assert!(args(&server).contains(&"--feature-gates=A=true,B=false"));
    assert_eq!(server["spec"]["template"]["metadata"]["labels"]["navarch.io/workload"], "karmada-apiserver");
    let navarch = find(&hub, "Deployment", "karmada-controller-manager");
    assert_eq!(Vec::from_iter(args(&navarch).into_iter().filter(|it| it.contains("delay"))), ["--shutdown-delay=20s"]);
    assert_eq!(find(&hub, "PodDisruptionBudget", "karmada-controller-manager")["spec"]["minAvailable"], "50%");
    assert_eq!(find(&hub, "PodDisruptionBudget", "karmada-apiserver"), Value::Null);
}

#[test]
fn what_stays_with_the_data_has_no_owner() {
    let objects = manifests(&changed(|hub| hub.owner = Some(json!({"name": "owner"}))));
    let unowned = objects.iter().filter(|object| object["metadata"]["ownerReferences"].is_null());
    let names = Vec::from_iter(unowned.map(|object| text(&object["metadata"]["name"])));
    assert_eq!(names, ["hub", "navarch-hub", "etcd-cert", "karmada-cert", "etcd-gate"]);
}

#[track_caller]
fn check_refused(change: impl FnOnce(&mut Hub), expected: &str) {
    let refusal = changed(change).validate().unwrap_err().to_string();
    assert!(refusal.contains(expected), "{refusal}");
}

#[test]
fn a_description_that_cannot_work_is_refused() {
    hub().validate().unwrap();
    check_refused(|hub| hub.etcd.replicas = Some(2), "not 2");
    check_refused(|hub| hub.navarch.replicas = Some(0), "navarch needs");
    check_refused(|hub| hub.names.prefix = Some("a.b".into()), "cannot begin");
    check_refused(|hub| hub.images.navarch = "a b".into(), "cannot name an image");
    check_refused(|hub| hub.service.address = Some("https://hub:443".into()), "leave out any scheme");
    check_refused(|hub| hub.certificates.lifetime = SignedDuration::from_mins(9), "from 10m");
    check_refused(|hub| hub.external_etcd = Some(ExternalEtcd::default()), "at least one endpoint");
    check_refused(|hub| hub.storage = Storage::Claim(3.into()), "storage");
    check_refused(|hub| hub.api_server.extra_args.extend([("--v".into(), "2".into())]), "leading dashes");
}

#[test]
fn only_changes_that_would_lose_etcds_data_conflict() {
    let conflict = |change: fn(&mut Hub)| changed(change).etcd_conflict(&hub()).unwrap_or_default();
    assert_eq!(conflict(|hub| (hub.etcd.replicas, hub.etcd.image) = (Some(1), Some("etcd:2".into()))), "");
    assert!(conflict(|hub| hub.etcd.replicas = Some(3)).contains("fixed at 1, and cannot become 3"));
    assert!(conflict(|hub| hub.storage = Storage::EmptyDir(json!({}))).contains("storage"));
    assert!(conflict(|hub| hub.external_etcd = Some(ExternalEtcd::default())).contains("external"));
    assert_eq!(conflict(|hub| hub.api_server.extra_args.extend([("etcd-prefix".into(), "registry/".into())])), "");
    assert!(conflict(|hub| hub.api_server.extra_args.extend([("etcd-prefix".into(), "/a".into())])).contains("prefix"));
}

#[test]
fn an_empty_dir_is_at_stake_whenever_its_pods_would_change() {
    let before = changed(|hub| (hub.storage, hub.hosting) = (Storage::EmptyDir(json!({})), true));
    let at_stake = |change: fn(&mut Hub)| {
        let mut hub = before.clone();
        change(&mut hub);
        etcd::update::at_stake(&hub, &before).join(" ")
    };
    assert_eq!(at_stake(|hub| hub.images.navarch = "navarch:2".into()), "");
    assert_eq!(at_stake(|hub| hub.etcd.disruption_budget = Some(Budget::MinAvailable(1.into()))), "");
    assert_eq!(at_stake(|hub| hub.images.etcd_tag = "3.6.6-0".into()), "etcd navarch-datastore");
    assert_eq!(at_stake(|hub| hub.images.pull_secrets = vec!["key".into()]), "etcd navarch-datastore");
    assert_eq!(at_stake(|hub| hub.labels = [("a".into(), "b".into())].into()), "etcd navarch-datastore");
    assert_eq!(etcd::update::at_stake(&changed(|hub| hub.images.etcd_tag = "3.6.6-0".into()), &hub()), [""; 0]);
    assert!(cause::keeps_old_pods(&find(&before, "StatefulSet", "etcd")));
    assert!(!cause::keeps_old_pods(&find(&hub(), "StatefulSet", "etcd")));
}

#[test]
fn gaining_a_gate_replaces_no_pod_and_the_next_change_does() {
    check_gaining_a_gate(hub());
    check_gaining_a_gate(changed(|hub| hub.etcd.replicas = Some(3)));
}

#[track_caller]
fn check_gaining_a_gate(stored: Hub) {
    let mut relabelled = stored.clone();
    relabelled.etcd.labels.insert("a".into(), "b".into());
    let written = |hub: &Hub, live: &Value, before: &Hub| {
        let mut set = find(hub, "StatefulSet", "etcd");
        etcd::update::hold(&mut set, live, Some(before));
        set
    };
    let gated = find(&stored, "StatefulSet", "etcd");
    let mut old = gated.clone();
    old["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().unwrap().truncate(1);

    let held = written(&stored, &old, &stored);
    assert!(cause::keeps_old_pods(&held));
    assert_eq!(written(&stored, &held, &stored), held);
    assert!(!cause::keeps_old_pods(&written(&relabelled, &held, &relabelled)));
    assert!(!cause::keeps_old_pods(&written(&relabelled, &old, &stored)));
    assert_eq!(written(&stored, &gated, &stored), gated);
}

#[test]
fn each_rotation_restarts_only_the_pods_that_read_its_key() {
    let record = Record::new(&changed(|hub| hub.hosting = true), Endpoint::default());
    let workloads = |revisions: &Revisions| {
        Vec::from_iter(
            render::stages(&record, revisions).into_iter().flat_map(|(_, objects)| objects).filter(is_workload),
        )
    };
    let before = workloads(&Revisions::default());
    let restarted = |revisions: Revisions| {
        let changed = workloads(&revisions).into_iter().filter(|workload| !before.contains(workload));
        Vec::from_iter(changed.map(|workload| text(&workload["metadata"]["name"]).to_owned())).join(" ")
    };
    assert!(
        !json!(before).to_string().contains("trust-digest") && !json!(before).to_string().contains("encryption-keys")
    );
    assert_eq!(restarted(Revisions { encryption: Some("key2".into()), ..Revisions::default() }), "karmada-apiserver");
    assert_eq!(
        restarted(Revisions { trust: Some("a".into()), ..Revisions::default() }),
        "karmada-apiserver kube-controller-manager karmada-controller-manager navarch-hosted"
    );
}

#[test]
fn a_record_opens_only_as_what_it_is() {
    let stored = Record::new(&hub(), Endpoint::default()).object();
    let stored = text(&stored["data"]["hub.json"]);
    assert_eq!(Record::parse(stored, &hub().names).unwrap().hub, hub());
    let refusal = |text: &str| Record::parse(text, &hub().names).err().unwrap().to_string();
    assert!(refusal(&stored.replace(r#""version": 1"#, r#""version": 2"#)).contains("use a newer one"));
    assert!(refusal(&stored.replace(r#""namespace": "hub""#, r#""namespace": "x""#)).contains("another hub"));
    assert!(refusal(&stored.replace("dnsDomain", "future")).contains("newer navarch"));
}

#[test]
fn releases_compare_by_number() {
    assert!(is_newer("0.10.0", "0.9.1") && is_newer("1.0.0-rc.1", "0.9.1"));
    assert!(!is_newer("0.9.1", "0.9.1") && !is_newer("", "0.1.0"));
}

/// Chooses among a node that is down and two that are Ready, of which the last has an external address.
#[track_caller]
fn check_address(api_host: &str, before: Option<&str>, expected: &str) {
    let node = |ready: &str, addresses: Value| json!({"status": {"conditions": [{"type": "Ready", "status": ready}], "addresses": addresses}});
    let (internal, external) =
        (|it| json!({"type": "InternalIP", "address": it}), |it| json!({"type": "ExternalIP", "address": it}));
    let nodes = [
        node("False", json!([external("192.0.2.1")])),
        node("True", json!([{"type": "Hostname", "address": "b"}, internal("fd00::2")])),
        node("True", json!([internal("10.0.0.3"), external("192.0.2.3")])),
    ];
    let hub = changed(|hub| hub.service.r#type = ServiceType::NodePort);
    let service = json!({"spec": {"ports": [{"nodePort": 30001}]}});
    let before = Endpoint { cluster_ip: None, outside: before.map(|address| (address.to_owned(), 1)) };
    let chosen = Endpoint::choose(&hub, &service, &nodes, &Reach::Outside { api_host: api_host.into() }, &before);
    assert_eq!(chosen.url(&hub), expected);
}

#[test]
fn the_address_is_the_one_most_likely_to_be_reached() {
    check_address("api.example", None, "https://192.0.2.3:30001");
    check_address("fd00::2", None, "https://[fd00::2]:30001");
    check_address("fd00::2", Some("10.0.0.3"), "https://10.0.0.3:30001");
    check_address("api.example", Some("10.0.0.9"), "https://192.0.2.3:30001");
}

#[track_caller]
fn check_cause(status: Value, expected: &str) {
    let volumes = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
    let pod =
        json!({"metadata": {"namespace": "hub", "name": "etcd-0"}, "spec": {"volumes": volumes}, "status": status});
    let claim = json!({"metadata": {"name": "data", "uid": "1"}, "status": {"phase": "Pending"}});
    let event = json!({"involvedObject": {"uid": "1"}, "message": "no such class"});
    let observed = Observed { workload: &json!({}), pods: &[pod], claims: &[claim], events: &[event] };
    assert_eq!(observed.cause(), format!("pod hub/etcd-0 {expected}"));
}

#[test]
fn a_wait_names_the_pod_and_its_cause() {
    let container = |status: Value| json!({"conditions": [{"type": "PodScheduled", "status": "True"}], "containerStatuses": [status]});
    check_cause(json!({}), "waits for the unbound claim data: no such class");
    check_cause(
        container(json!({"image": "etcd:9", "state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}})),
        "cannot pull image etcd:9 (ErrImagePull): not found",
    );
    let ended = json!({"exitCode": 2, "reason": "Error", "message": "starting\nError: unknown flag\nusage\n"});
    check_cause(
        container(
            json!({"name": "etcd", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ended}}),
        ),
        "crashed: etcd ended with exit code 2 (Error): Error: unknown flag",
    );
    check_cause(container(json!({"state": {"running": {}}})), "is running, and not ready yet");
}

#[test]
fn a_rollout_is_done_only_when_no_old_pod_is_left() {
    let of = |seen: u32, all: u32, updated: u32, ready: u32| {
        let status =
            json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "readyReplicas": ready});
        Rollout::of(&json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status}))
    };
    assert_eq!([of(2, 2, 2, 2), of(2, 2, 2, 0)], [Rollout::Done, Rollout::Down]);
    assert_eq!([of(1, 2, 2, 2), of(2, 3, 2, 2), of(2, 2, 1, 2)], [Rollout::Underway; 3]);
}
