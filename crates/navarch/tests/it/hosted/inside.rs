//! The inside of a tenant, whose API server runs as a process of the test. No add-on's pod runs.

use anyhow::ensure;
use navarch_hosted::access;
use navarch_pki::certificates;
use serde_json::json;

use super::objects::wait_for_passes;
use super::tenant::{ApiServer, Tenant, writes};
use crate::datastores::etcd::authority;
use crate::datastores::host::{Host, program};
use crate::harness::{Api, condition, config_map, eventually, free_port, yaml};

const WRITTEN: [&str; 6] =
    ["configmaps", "serviceaccounts", "deployments", "daemonsets", "roles", "clusterrolebindings"];

#[test]
fn a_running_tenant_is_prepared_for_nodes_and_keeps_its_clients_through_a_new_authority() {
    let mut host = Host::new("hosted-inside");
    let _etcd = host.store("inside", authority());
    let addons = yaml("{coreDNS: {}, kubeProxy: {}, konnectivity: {}}");
    host.create("eu", "inside", json!({"addons": addons, "networkProfile": {"port": free_port()}}));
    let eu = Tenant::of(&host.api, "eu");
    eu.reconciled();
    let mut server = None;
    roll(&eu, &mut server);
    assert_eq!(eu.wait_state("Ready")["addons"]["coreDNS"]["enabled"], true);
    let inside = eu.enter().within("kube-system");
    check_objects(&eu, &inside);

    host.kill();
    let before = writes(&inside, &WRITTEN);
    host.start();
    wait_for_passes(&host, "inside");
    assert_eq!(writes(&inside, &WRITTEN), before);

    undoes_edits_but_those_of_the_corefile(&inside);
    limits_writes(&eu, &inside);
    eu.patch_spec(yaml("addons: {coreDNS: null, konnectivity: {agent: {mode: Deployment, replicas: 2}}}"));
    assert_eq!(inside.wait_for("deployment", "konnectivity-agent", |_| true)["spec"]["replicas"], 2);
    inside.wait_gone("daemonset", "konnectivity-agent");
    inside.wait_gone("service", "kube-dns");

    replaces_its_authority(&eu, &inside, &mut server);
    host.api.delete("tcp", "eu");
    host.api.wait_gone("tcp", "eu");
}

/// Does what a Deployment's controller and a kubelet would.
pub fn roll(eu: &Tenant, server: &mut Option<ApiServer>) {
    let deployment = eu.host.get("deployment", &eu.name).unwrap();
    *server = None;
    *server = Some(eu.spawn_api_server(&program("kube-apiserver"), &deployment));
    let kubeconfig = eu.kubeconfig("admin-kubeconfig", "super-admin.conf");
    let api = Api::connect(kubeconfig, &format!("kubernetes-super-admin@{}", eu.name), None);
    eventually("the tenant's API server", || api.raw("/readyz"));
    let mut status = json!({"observedGeneration": deployment["metadata"]["generation"]});
    for count in ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"] {
        status[count] = deployment["spec"]["replicas"].clone();
    }
    eu.host.patch_status("deployment", &eu.name, status);
}

fn check_objects(eu: &Tenant, inside: &Api) {
    let document =
        |api: &Api, name, key: &str| yaml(api.get("configmap", name).unwrap()["data"][key].as_str().unwrap());
    let server = access::parse(&eu.secret("admin-kubeconfig")["admin.conf"]).unwrap().server;
    assert_eq!(
        document(&inside.within("kube-public"), "cluster-info", "kubeconfig")["clusters"][0]["cluster"]["server"],
        server
    );
    assert_eq!(document(inside, "kubeadm-config", "ClusterConfiguration")["apiVersion"], "kubeadm.k8s.io/v1beta4");
    assert_eq!(document(inside, "kubelet-config", "kubelet")["clusterDNS"], json!(["10.96.0.10"]));
    assert_eq!(document(inside, "kube-proxy", "kubeconfig.conf")["clusters"][0]["cluster"]["server"], server);
    assert_eq!(inside.get("service", "kube-dns").unwrap()["spec"]["clusterIP"], "10.96.0.10");

    let workloads = [
        ("deployment", "coredns", "registry.k8s.io/coredns/coredns:v1.12.1", json!("system:coredns")),
        ("daemonset", "kube-proxy", "registry.k8s.io/kube-proxy:v1.34.3", json!("kubeadm:node-proxier")),
        ("daemonset", "konnectivity-agent", "registry.k8s.io/kas-network-proxy/proxy-agent:v0.34.0", json!(null)),
    ];
    for (kind, name, image, owner) in workloads {
        let workload = inside.get(kind, name).unwrap();
        assert_eq!(workload["spec"]["template"]["spec"]["containers"][0]["image"], image);
        assert_eq!(workload["metadata"]["ownerReferences"][0]["name"], owner);
    }
}

fn undoes_edits_but_those_of_the_corefile(inside: &Api) {
    inside.patch("configmap", "coredns", yaml("{metadata: {labels: null}, data: {Corefile: mine}}"));
    inside.patch("deployment", "coredns", yaml("spec: {template: {spec: {priorityClassName: other}}}"));
    inside.delete("clusterrolebinding", "kubeadm:kubelet-bootstrap");
    inside.wait_for("deployment", "coredns", |it| it["spec"]["template"]["spec"]["priorityClassName"] != "other");
    inside.wait_for("clusterrolebinding", "kubeadm:kubelet-bootstrap", |_| true);
    assert_eq!(inside.get("configmap", "coredns").unwrap()["data"]["Corefile"], "mine");
}

fn limits_writes(eu: &Tenant, system: &Api) {
    let inside = system.within("default");
    inside.apply(&config_map("old", "{a: '1'}"));
    eu.patch_spec(yaml("writePermissions: {blockCreation: true}"));
    eu.wait_state("WriteLimited");
    eventually("the policy's refusal", || {
        let refusal =
            inside.try_apply(&config_map(&format!("new-{}", fastrand::u32(..)), "{}")).err().map(|it| it.to_string());
        ensure!(refusal.as_ref().is_some_and(|it| it.contains("spec.writePermissions")), "{refusal:?}");
        Ok(())
    });
    inside.apply(&config_map("old", "{a: '2'}"));
    system.apply(&config_map("new", "{}"));
    inside.delete("clusterrole", "kubeadm:get-nodes");
    inside.wait_for("clusterrole", "kubeadm:get-nodes", |_| true);

    eu.patch_spec(yaml("writePermissions: null"));
    eu.wait_state("Ready");
    inside.apply(&config_map("new", "{}"));
}

/// `old` holds a certificate of the first authority, and trusts no other, as a node would.
fn replaces_its_authority(eu: &Tenant, old: &Api, server: &mut Option<ApiServer>) {
    let first = eu.secret("ca")["ca.crt"].clone();
    eu.rotate("ca");
    eu.wait_state("CertificateAuthorityRotating");
    assert_eq!(eu.secret("ca")["ca.crt"], first);
    roll(eu, server);

    let second = eu.wait_secret("ca", |files| files["ca.crt"] != first);
    let hash = navarch_hosted::stored::checksum(second.values());
    eu.host.wait_for("deployment", "eu", |it| {
        it["spec"]["template"]["metadata"]["labels"]["component.kamaji.clastix.io/ca"] == hash
    });
    roll(eu, server);
    let status = json!({"status": eu.wait_state("Ready")});
    assert_eq!(condition(&status, "CertificateAuthoritySettled")["reason"], "OldAuthorityTrusted");
    eventually("the old kubeconfig to work", || old.get("configmap", "kubelet-config"));
    assert_eq!(published(eu), [second["ca.crt"].clone(), first]);

    let before = eu.template();
    eu.annotate("ca", "navarch.io/retire-ca", "true");
    eu.host.wait_for("deployment", "eu", |it| it["spec"]["template"] != before);
    roll(eu, server);
    assert!(condition(&json!({"status": eu.wait_state("Ready")}), "CertificateAuthoritySettled").is_null());
    assert_eq!(published(eu), [second["ca.crt"].clone()]);
    eventually("the old certificate to be refused", || {
        let refusal = old.get("configmap", "kubelet-config").err().map(|it| it.to_string());
        ensure!(refusal.as_deref() == Some("Unauthorized"), "{refusal:?}");
        Ok(())
    });
}

/// The authorities in `cluster-info`.
fn published(eu: &Tenant) -> Vec<String> {
    let info = eu.enter().within("kube-public").get("configmap", "cluster-info").unwrap();
    let bundle =
        yaml(info["data"]["kubeconfig"].as_str().unwrap())["clusters"][0]["cluster"]["certificate-authority-data"]
            .take();
    certificates(&navarch_hosted::stored::decode(bundle.as_str().unwrap()).unwrap()).collect()
}
