//! A KamajiControlPlane under the controller's real rights. The test plays Cluster API, and joins a machine with only
//! what Cluster API is given.

use std::process::Command;

use navarch_pki::Anchor;
use serde_json::json;

use super::hosted::{Hosting, NODE, Worker, is_ready, start_pod};
use super::{KUBE_REGISTRY, KUBE_TAG, connect};
use crate::harness::{condition, eventually, run, yaml};
use crate::hosted::cluster_api::{CLUSTER, control_plane, create_cluster, data, install_kinds};

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_machine_joins_with_the_endpoint_and_the_secrets_of_the_contract() {
    let hosting = Hosting::start_in_pod("cluster-api");
    let api = &hosting.api;
    install_kinds(api);
    let network = format!("{{serviceType: NodePort, serviceAddress: {NODE}}}");
    let spec = format!("{{version: {KUBE_TAG}, replicas: 1, registry: {KUBE_REGISTRY}, network: {network}}}");
    let plane = control_plane("{name: eu-cp, labels: {navarch.io/join: 'true'}}", &spec);
    eventually("the control plane to be admitted", || api.try_apply(&plane));
    create_cluster(api, "eu", "eu-cp", json!({"clusterNetwork": {"apiServerPort": 31445}}));
    api.wait_for("kubevirtcluster", "eu", |it| it["status"]["ready"] == true);
    api.patch_status(CLUSTER, "eu", yaml("initialization: {infrastructureProvisioned: true}"));
    let plane = api.wait_for("ktcp", "eu-cp", |it| condition(it, "Available")["status"] == "True");

    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, &data(&api.get("secret", "eu-kubeconfig").unwrap())["value"]).unwrap();
    let token = run(Command::new("kubeadm").args(["token", "create", "--kubeconfig"]).arg(kubeconfig.path()), "").ok();
    let pin = Anchor::all(&data(&api.get("secret", "eu-ca").unwrap())["tls.crt"]).remove(0).key_digest;
    let endpoint = &plane["spec"]["controlPlaneEndpoint"];
    let server = format!("{}:{}", endpoint["host"].as_str().unwrap(), endpoint["port"]);
    let _worker =
        Worker::join(&format!("kubeadm join {server} --token {token} --discovery-token-ca-cert-hash sha256:{pin}"));
    let inside = connect(kubeconfig.path().into());
    inside.wait_for("node", "worker", is_ready);
    start_pod(&inside, "first");

    api.delete(CLUSTER, "eu");
    api.wait_gone("tcp", "eu-cp");
}
