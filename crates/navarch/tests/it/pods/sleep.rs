//! A tenant with a worker sleeps and wakes, behind a real kube-proxy. It prints the time to wake.

use std::process::Command;
use std::time::Instant;

use serde_json::json;

use super::hosted::{Hosting, NODE, Worker, is_ready, start_pod, wait_pods};
use super::{KUBE_TAG, navarch};
use crate::harness::{condition, config_map, eventually_eq, run, yaml};

const PORT: u32 = 31444;

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn kubectl_wakes_an_idle_tenant_and_its_kubelet_does_not() {
    let hosting = Hosting::start_in_pod("sleep");
    let eu = hosting.create("eu", KUBE_TAG, 2, PORT);
    eu.wait_state("Ready");
    let inside = eu.enter();
    inside.apply(&config_map("kept", "{}"));
    let mut kubeadm = Command::new("kubeadm");
    kubeadm.args(["token", "create", "--print-join-command", "--kubeconfig"]);
    let _worker = Worker::join(&run(kubeadm.arg(eu.kubeconfig("admin-kubeconfig", "admin.conf")), "").ok());
    inside.wait_for("node", "worker", is_ready);
    let first = start_pod(&inside, "first");

    let falls_asleep = || {
        eu.wait_state("Sleeping");
        wait_pods(&eu, 0);
        for caller in eu.bystanders(&format!("https://{NODE}:{PORT}")) {
            let is_turned_away = || Ok(caller.raw("/version").is_err_and(|it| it.to_string().contains("is asleep")));
            eventually_eq("navarch to answer", true, is_turned_away);
        }
        eu.host.get("tcp", "eu").unwrap()
    };
    eu.host.patch("tcp", "eu", yaml("metadata: {annotations: {navarch.io/sleep-after: 20s}}"));
    let asleep = falls_asleep();
    assert_eq!(condition(&asleep, "Asleep")["reason"], "Idle");
    assert_eq!(asleep["spec"]["controlPlane"]["deployment"]["replicas"], 2);

    let started = Instant::now();
    assert_eq!(inside.kubectl(&["get", "configmap", "kept", "-o", "name"]).ok(), "configmap/kept\n");
    println!("the time to wake, for `kubectl get` and two pods: {:.1?}", started.elapsed());
    eu.wait_state("Ready");
    start_pod(&inside, "after-sleep");
    assert_eq!(inside.get("pod", "first").unwrap()["status"]["containerStatuses"][0]["containerID"], first);

    // A write wakes it too, and another leader answers it.
    eu.patch_spec(json!({"controlPlane": {"deployment": {"replicas": 1}}}));
    falls_asleep();
    hosting.replace_pod();
    assert_eq!(condition(&falls_asleep(), "Asleep")["reason"], "Idle");
    let started = Instant::now();
    inside.kubectl(&["create", "configmap", "new"]).ok();
    println!("the time to wake, for `kubectl create` and one pod: {:.1?}", started.elapsed());

    falls_asleep();
    assert!(navarch(&["cluster", "join-command", "eu", "--namespace=sleep"]).ok().starts_with("kubeadm join"));
}
