//! One hub, from its installation through faults and an upgrade to its restoration from a backup.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use std::time::Instant;

use navarch_api::keys::{LEADER_LEASE, namespace};
use serde_json::{Value, json};

use super::installation::{Installation, SERVE, tag_image};
use super::traffic;
use crate::harness::*;
use crate::pods::{self, ETCD_IMAGE, IMAGE};

const SHOP: &str = "init-shop";
const NEXT_IMAGE: &str = "localhost/navarch:next";
/// In a Secret, and so in its Work.
const CONFIDENTIAL: &str = "confidential-marker";
const PUBLIC: &str = "public-marker";

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_hub_works_and_keeps_its_data_whatever_befalls_it() {
    let it = Installation::new("life", 4);
    it.install(&["--audit-log", "--oidc-issuer-url=https://127.0.0.1:1", "--oidc-client-id=hub"]);
    assert_eq!(it.kubeconfig().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    type Stage = fn(&Installation);
    let stages: [(&str, Stage); 7] = [
        ("again", again_changes_nothing),
        ("workload", a_workload_runs_and_can_be_entered),
        ("pods deleted", deleting_every_pod_loses_nothing),
        ("leader", a_dead_leader_is_replaced),
        ("upgrade", an_upgrade_refuses_no_request_and_keeps_the_settings),
        ("deinit", deinit_keeps_the_data),
        ("backup", a_backup_is_encrypted_and_restores_the_hub),
    ];
    for (name, stage) in stages {
        let start = Instant::now();
        stage(&it);
        eprintln!("{name}: passed in {:.0?}", start.elapsed());
    }
    it.membership("unjoin");
}

fn again_changes_nothing(it: &Installation) {
    let hub = it.hub();
    let versions =
        || {
            let in_host = ["secrets", "configmaps", "services", "roles", "deployments", "statefulsets", "pdb"]
                .map(|kind| it.host.list(kind));
            let on_hub = ["crds", "validatingwebhookconfigurations", "clusterrolebindings"].map(|kind| hub.list(kind));
            let objects = in_host.into_iter().chain(on_hub).flat_map(Result::unwrap);
            // A controller may still be writing a workload's status.
            let version = |metadata: &Value| metadata.get("generation").unwrap_or(&metadata["resourceVersion"]).clone();
            BTreeMap::from_iter(objects.map(|it| {
                (it["metadata"]["uid"].to_string(), (it["metadata"]["name"].clone(), version(&it["metadata"])))
            }))
        };
    let before = versions();
    let again = it.init(&[&Installation::images()[..], &["-o", "json"]].concat());
    assert_eq!(again.stderr, "");
    assert!(again.json()["server"].as_str().unwrap().ends_with(":32443"));
    assert_eq!(versions(), before);
}

fn a_workload_runs_and_can_be_entered(it: &Installation) {
    it.membership("join");
    let hub = it.hub().within(SHOP);
    hub.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SHOP}}).to_string());
    let container =
        json!({"name": "app", "image": ETCD_IMAGE, "command": ["sh", "-c", "echo started; exec sleep 9999"]});
    hub.apply(&deployment_with(
        "web",
        1,
        &json!({"containers": [container], "terminationGracePeriodSeconds": 1}).to_string(),
    ));
    let metadata = json!({"name": "password"});
    let data = json!({CONFIDENTIAL: "a"});
    hub.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}).to_string());
    hub.apply(&config_map("plain", &format!("{{{PUBLIC}: a}}")));
    hub.apply(&policy("web", "Deployment", "{}"));
    hub.apply(&policy("password", "Secret", "{}"));
    hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 1);
    it.host.within(SHOP).wait_for("secret", "password", |_| true);

    let pod = it.host.within(SHOP).list("pods").unwrap().remove(0);
    let pod = pod["metadata"]["name"].as_str().unwrap();
    let url = it.init(&["-o", "json"]).json()["server"].as_str().unwrap().to_owned();
    let server = format!("--server={url}/apis/cluster.karmada.io/v1alpha1/clusters/host/proxy");
    let through_proxy = |args: &[&str]| hub.kubectl(&[&[server.as_str()], args].concat()).result();
    eventually_eq("the pod's log", "started\n", || through_proxy(&["logs", pod]));
    eventually_eq("a command in the pod", format!("{pod}\n"), || through_proxy(&["exec", pod, "--", "hostname"]));

    let audit = it.host.kubectl(&["logs", "deployment/karmada-apiserver"]).ok();
    assert!(audit.contains(&format!(r#""requestURI":"/api/v1/namespaces/{SHOP}/secrets/password"#)));
    assert!(!audit.contains(CONFIDENTIAL));
}

fn deleting_every_pod_loses_nothing(it: &Installation) {
    let running = member_pods(it);
    it.host.kubectl(&["delete", "pods", "--all", "--grace-period=1"]).ok();
    delivers(it, "after-deletion");
    assert_eq!(member_pods(it), running);
}

fn a_dead_leader_is_replaced(it: &Installation) {
    it.init(&[]).ok();
    let system = it.hub().within(namespace::SYSTEM);
    let leads = |pod: &Value| {
        let lease = system.get("lease", LEADER_LEASE).unwrap();
        lease["spec"]["holderIdentity"].as_str().unwrap().starts_with(pod["metadata"]["name"].as_str().unwrap())
    };
    let (leaders, others): (Vec<_>, Vec<_>) = it.pods(SERVE).into_iter().partition(leads);
    // Frozen first: a container that is only killed is back at once, and resumes its own Lease.
    let (leader, start) = (it.process(&leaders[0]), Instant::now());
    signal(leader, Signal::STOP).unwrap();
    eventually_eq("the other replica to lead", true, || Ok(leads(&others[0])));
    eprintln!("the leader was replaced after {:.1?}", start.elapsed());
    signal(leader, Signal::KILL).unwrap();
    delivers(it, "after-failover");
}

fn an_upgrade_refuses_no_request_and_keeps_the_settings(it: &Installation) {
    it.init(&[]).ok();
    tag_image(IMAGE, NEXT_IMAGE);
    let (hub, crd) = (it.hub(), "overridepolicies.policy.karmada.io");
    hub.patch("crd", crd, json!({"spec": {"names": {"shortNames": ["old"]}}}));
    let servers = uids(it.pods("karmada-apiserver"));

    traffic::none_refused_during(
        || hub.clone(),
        || {
            it.init(&["--image", NEXT_IMAGE]).ok();
            eventually_eq("the old pods to go", 2, || Ok(it.host.select("pods", &format!("app={SERVE}"))?.len()));
        },
    );

    assert!(it.pods(SERVE).iter().all(|pod| pod["spec"]["containers"][0]["image"] == NEXT_IMAGE));
    assert_eq!(uids(it.pods("karmada-apiserver")), servers, "the API server lost its flags");
    assert_ne!(hub.get("crd", crd).unwrap()["spec"]["names"]["shortNames"], json!(["old"]));
    delivers(it, "after-upgrade");
}

fn deinit_keeps_the_data(it: &Installation) {
    let (running, kubeconfig) = (member_pods(it), std::fs::read(it.kubeconfig()).unwrap());
    it.navarch("deinit", &[]).ok();
    assert_eq!(left(it), "persistentvolumeclaim/etcd-data-etcd-0 secret/etcd-cert secret/karmada-cert");

    it.init(&[]).ok();

    assert!(std::fs::read(it.kubeconfig()).unwrap() == kubeconfig, "the admin's kubeconfig changed");
    delivers(it, "after-deinit");
    assert_eq!(member_pods(it), running);
}

fn a_backup_is_encrypted_and_restores_the_hub(it: &Installation) {
    let running = member_pods(it);
    let (key, backup, snapshot) = (BackupKey::generate(), it.file("hub.backup", ""), it.stored_text());
    it.navarch("backup", &["-f", &backup, &key.recipient]).ok();
    assert!(snapshot.contains(PUBLIC) && snapshot.contains("k8s:enc:secretbox:") && !snapshot.contains(CONFIDENTIAL));
    it.hub().apply(&config_map("too-late", "{}"));

    it.navarch("deinit", &["--purge-data", "--yes"]).ok();
    assert_eq!(left(it), "");
    pods::host().kubectl(&["delete", "namespace", &it.host.namespace]).ok();
    it.navarch("restore", &["-f", &backup, &key.identity, "--etcd-replicas=3"]).ok();

    assert_eq!(it.hub().find("configmap", "too-late").unwrap(), None);
    delivers(it, "after-restore");
    assert_eq!(member_pods(it), running);
}

/// Changes a Secret that was stored at the start, and waits for the change in the member.
fn delivers(it: &Installation, key: &str) {
    let hub = it.hub().within(SHOP);
    eventually("the hub to answer", || hub.try_patch("secret", "password", json!({"stringData": {key: "a"}})));
    let has_both = |secret: &Value| secret["data"][key].is_string() && secret["data"][CONFIDENTIAL].is_string();
    it.host.within(SHOP).wait_for("secret", "password", has_both);
}

fn member_pods(it: &Installation) -> Vec<Value> {
    uids(it.host.within(SHOP).list("pods").unwrap())
}

fn uids(objects: Vec<Value>) -> Vec<Value> {
    objects.iter().map(|object| object["metadata"]["uid"].clone()).collect()
}

fn left(it: &Installation) -> String {
    let names = it.host.kubectl(&["get", "all,pvc,secrets,pdb,roles,rolebindings", "-o", "name"]).ok();
    Vec::from_iter(names.split_whitespace()).join(" ")
}
