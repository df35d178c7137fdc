//! KamajiControlPlanes. The test plays Cluster API's own controllers, on CRDs that have no schema.

use jiff::{SignedDuration, Timestamp};
use navarch_hosted::access;
use navarch_hosted::stored::{Files, Stored};
use navarch_pki::Authority;
use serde_json::{Value, json};

use super::inside::roll;
use super::objects::{pause_others, wait_for_passes};
use super::tenant::{Tenant, writes};
use crate::datastores::etcd::authority;
use crate::datastores::host::{Host, etcd};
use crate::harness::{Api, condition, eventually, eventually_eq, free_port, yaml};

pub const CLUSTER: &str = "clusters.cluster.x-k8s.io";
const CRD: &str = "kamajicontrolplanes.controlplane.cluster.x-k8s.io";
const WRITTEN: [&str; 3] = ["kamajicontrolplanes", "tenantcontrolplanes", "kubevirtclusters"];

#[test]
fn a_cluster_gets_a_control_plane_that_machines_can_join_and_that_joins_the_fleet() {
    let mut host = Host::with_hub("cluster-api");
    let (api, _etcd, port) = (host.api.clone(), host.store("cluster-api", authority()), free_port());
    install_kinds(&api);
    let supplied = Authority::generate("supplied", Timestamp::now(), SignedDuration::from_hours(24 * 800)).unwrap();
    let files = supplied.credential().files("tls");
    api.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "eu-ca"}, "stringData": files}).to_string(),
    );
    let spec = "{version: 1.34.3, replicas: 1, dataStoreName: cluster-api, addons: {kubeProxy: {}},
                 network: {serviceType: ClusterIP, serviceAddress: 127.0.0.1}}";
    let metadata =
        "{name: eu-cp, labels: {navarch.io/join: 'true', env: prod}, annotations: {navarch.io/cluster-name: eu}}";
    eventually("the control plane to be admitted", || api.try_apply(&control_plane(metadata, spec)));
    host.reason("ktcp", "eu-cp", "Available", "WaitingForCluster");

    let network = json!({"apiServerPort": port, "services": {"cidrBlocks": ["10.32.0.0/16"]}});
    create_cluster(&api, "eu", "eu-cp", json!({"paused": true, "clusterNetwork": network}));
    host.reason("ktcp", "eu-cp", "Paused", "Paused");
    assert!(api.find("tcp", "eu-cp").unwrap().is_none());
    api.patch(CLUSTER, "eu", yaml("spec: {paused: false}"));

    let (eu, endpoint) = (Tenant::of(&api, "eu-cp"), json!({"host": "127.0.0.1", "port": port}));
    api.wait_for("ktcp", "eu-cp", |it| it["spec"]["controlPlaneEndpoint"] == endpoint);
    let infrastructure = api.wait_for("kubevirtcluster", "eu", |it| it["status"]["ready"] == true);
    assert_eq!(infrastructure["spec"]["controlPlaneEndpoint"], endpoint);
    eu.reconciled();
    let tenant = api.get("tcp", "eu-cp").unwrap();
    assert_eq!(tenant["spec"]["networkProfile"]["dnsServiceIPs"], json!(["10.32.0.10"]));
    assert_eq!(tenant["metadata"]["generation"], 1);

    let mut server = None;
    roll(&eu, &mut server);
    host.reason("ktcp", "eu-cp", "Available", "WaitingForInfrastructure");
    api.patch(CLUSTER, "eu", json!({"spec": {"controlPlaneEndpoint": endpoint}}));
    api.patch_status(CLUSTER, "eu", yaml("initialization: {infrastructureProvisioned: true}"));
    let status = api.wait_for("ktcp", "eu-cp", |it| condition(it, "Available")["status"] == "True")["status"].take();
    let expected = "{initialization: {controlPlaneInitialized: true}, ready: true, externalManagedControlPlane: true,
        version: v1.34.3, versions: [{version: v1.34.3, replicas: 1}], selector: kamaji.clastix.io/name=eu-cp,
        replicas: 1, readyReplicas: 1, availableReplicas: 1, upToDateReplicas: 1}";
    assert!(navarch_runtime::covers(&status, &yaml(expected)), "{status:#}");

    let secret = api.get("secret", "eu-kubeconfig").unwrap();
    assert_eq!(secret["type"], "cluster.x-k8s.io/secret");
    assert_eq!(secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "eu");
    let kubeconfig = data(&secret)["value"].clone();
    assert_eq!(kubeconfig, eu.secret("admin-kubeconfig")["admin.conf"]);
    assert_eq!(access::parse(&kubeconfig).unwrap().authority, supplied.certificate());
    assert_eq!(data(&api.get("secret", "eu-ca").unwrap()), files);

    host.reason("tcp", "eu-cp", "Joined", "Joined");
    let member = api.wait_for("clusters.cluster.karmada.io", "eu", |it| condition(it, "Ready")["status"] == "True");
    assert_eq!(member["metadata"]["labels"]["env"], "prod");

    host.kill();
    pause_others(&host);
    let before = writes(&api, &WRITTEN);
    host.start();
    wait_for_passes(&host, "inside");
    assert_eq!(writes(&api, &WRITTEN), before);

    follows_changes(&host, &eu, &kubeconfig);
    host.cluster(&["delete", "eu-cp", "--yes"]).fails(1, "delete its Cluster");
    api.kubectl(&["delete", "crd", CRD, "--dry-run=server"]).fails(1, "delete every tenant first");
    api.delete("ktcp", "eu-cp");
    for (kind, name) in [("tcp", "eu-cp"), ("secret", "eu-kubeconfig"), ("clusters.cluster.karmada.io", "eu")] {
        api.wait_gone(kind, name);
    }
}

fn follows_changes(host: &Host, eu: &Tenant, kubeconfig: &str) {
    let api = &host.api;
    eu.annotate("admin-kubeconfig", "certs.kamaji.clastix.io/rotate", "");
    api.wait_for("secret", "eu-kubeconfig", |it| data(it)["value"] != kubeconfig);

    host.patch("eu-cp", yaml("{metadata: {labels: {theirs: stays}}, spec: {addons: {coreDNS: {}}}}"));
    api.kubectl(&["scale", "ktcp", "eu-cp", "--replicas=3"]).ok();
    let network = "{ingress: {hostname: eu.example}}";
    let change = format!("{{metadata: {{labels: {{env: null}}}}, spec: {{addons: null, network: {network}}}}}");
    api.patch("ktcp", "eu-cp", yaml(&change));
    api.wait_for("ktcp", "eu-cp", |it| it["spec"]["controlPlaneEndpoint"] == yaml("{host: eu.example, port: 443}"));
    let tenant = api.get("tcp", "eu-cp").unwrap();
    let (labels, spec) = (&tenant["metadata"]["labels"], &tenant["spec"]);
    assert!(labels["env"].is_null() && labels["theirs"] == "stays" && spec["addons"].is_null(), "{tenant:#}");
    assert_eq!(spec["controlPlane"]["deployment"]["replicas"], 3);
    api.wait_for("secret", "eu-kubeconfig", |it| data(it)["value"].contains("https://eu.example:443"));

    api.patch("ktcp", "eu-cp", yaml("spec: {dataStoreName: elsewhere}"));
    let message = host.reason("ktcp", "eu-cp", "TenantControlPlaneCreated", "Failed");
    assert!(message.contains("there is no DataStore \"elsewhere\""), "{message}");
}

#[test]
fn what_cannot_work_is_refused_and_what_is_anothers_is_left_alone() {
    let mut host = Host::new("cluster-api-refusals");
    let api = &host.api.clone();
    api.apply(&etcd(authority()).data_store("cluster-api-unstarted").to_string());
    install_kinds(api);
    host.create("us", "cluster-api-unstarted", json!({}));
    let spec = "{version: v1.34.3, dataStoreName: cluster-api-unstarted, network: {serviceType: ClusterIP}}";
    api.apply(&control_plane("{name: us}", spec).replace("v1alpha2", "v1alpha1"));
    api.apply(
        "{apiVersion: controlplane.cluster.x-k8s.io/v1alpha2, kind: KamajiControlPlaneTemplate, metadata: {name: us},
          spec: {template: {metadata: {labels: {a: b}}, spec: {addons: {coreDNS: {}}, kubelet: {cgroupfs: systemd}}}}}",
    );
    for (change, cause) in [
        ("version: v1.33.0", "spec.version: cannot downgrade"),
        ("network: {certSANs: ['a.example:443']}", "spec.network.certSANs[0]"),
        ("network: {loadBalancerConfig: {loadBalancerClass: a}}", "needs the serviceType LoadBalancer"),
        ("deployment: {externalClusterReference: {deploymentNamespace: a}}", "is not supported"),
    ] {
        let refusal = api.try_patch("ktcp", "us", json!({"spec": yaml(change)})).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{change}: {refusal}");
    }

    // Cluster API must be able to label a member's control plane with its Cluster, and no more.
    api.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: planes},
          rules: [{apiGroups: [controlplane.cluster.x-k8s.io], resources: ['*'], verbs: ['*']}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: planes},
          roleRef: {kind: Role, name: planes}, subjects: [{kind: User, name: ann}]}",
    );
    let ann = api.acting_as("ann");
    let label = |labels: &str| ann.try_patch("ktcp", "us", json!({"metadata": {"labels": yaml(labels)}}));
    let is_refused = |labels| label(labels).is_err_and(|error| error.to_string().contains("navarch-tenant-joiner"));
    eventually("the rights to arrive", || label("env: dev"));
    assert!(is_refused("navarch.io/join: 'true'"));
    api.patch("ktcp", "us", yaml("metadata: {labels: {navarch.io/join: 'true'}}"));
    label("cluster.x-k8s.io/cluster-name: us").unwrap();
    assert!(["env: prod", "env: null", "tier: gold", "cluster.x-k8s.io/cluster-name: eu"].into_iter().all(is_refused));
    label("navarch.io/join: null").unwrap();

    api.apply("{apiVersion: v1, kind: Secret, metadata: {name: us-kubeconfig}, stringData: {value: theirs}}");
    create_cluster(api, "us", "us", json!({}));
    assert!(host.reason("ktcp", "us", "Available", "NameTaken").contains("to hand it over"));
    assert!(api.get("tcp", "us").unwrap()["metadata"]["ownerReferences"].is_null());
    host.patch("us", yaml("metadata: {labels: {cluster.x-k8s.io/cluster-name: us}}"));
    assert!(host.reason("ktcp", "us", "KubeadmResourcesCreated", "NameTaken").contains("us-kubeconfig"));
    assert_eq!(data(&api.get("secret", "us-kubeconfig").unwrap())["value"], "theirs");
    api.delete("ktcp", "us");
    api.wait_gone("tcp", "us");

    let serves = || {
        Ok(api
            .get("validatingwebhookconfiguration", "navarch-hosted")?
            .to_string()
            .contains("control-plane.hosted.navarch.io"))
    };
    for (provider, is_served) in [(json!("kamaji"), false), (Value::Null, true)] {
        host.kill();
        api.patch("crd", CRD, json!({"metadata": {"labels": {"cluster.x-k8s.io/provider": provider}}}));
        host.start();
        eventually_eq("navarch to serve the kind unless another provider does", is_served, serves);
    }
}

/// The Cluster, and one kind of infrastructure.
pub fn install_kinds(api: &Api) {
    for (group, version, kind) in [("", "v1beta2", "Cluster"), ("infrastructure.", "v1alpha1", "KubevirtCluster")] {
        let (group, plural) = (format!("{group}cluster.x-k8s.io"), format!("{}s", kind.to_lowercase()));
        let schema = "{openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
        api.apply(&format!(
            "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.{group}}},
              spec: {{group: {group}, scope: Namespaced, names: {{kind: {kind}, plural: {plural}}}, versions: [
                {{name: {version}, served: true, storage: true, subresources: {{status: {{}}}}, schema: {schema}}}]}}}}"
        ));
    }
}

pub fn control_plane(metadata: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: controlplane.cluster.x-k8s.io/v1alpha2, kind: KamajiControlPlane, metadata: {metadata}, spec: {spec}}}"
    )
}

/// Creates a Cluster with its infrastructure, and makes it the owner of its control plane, as Cluster API would.
pub fn create_cluster(api: &Api, name: &str, plane: &str, mut spec: Value) {
    api.apply(&format!(
        "{{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtCluster, metadata: {{name: {name}}}}}"
    ));
    spec["controlPlaneRef"] =
        json!({"apiGroup": "controlplane.cluster.x-k8s.io", "kind": "KamajiControlPlane", "name": plane});
    spec["infrastructureRef"] =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "KubevirtCluster", "name": name});
    let (version, kind) = ("cluster.x-k8s.io/v1beta2", "Cluster");
    let cluster =
        api.apply(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string());
    let owner = json!({"apiVersion": version, "kind": kind, "name": name, "uid": cluster["metadata"]["uid"]});
    api.patch(
        "ktcp",
        plane,
        json!({"metadata": {"ownerReferences": [owner], "labels": {"cluster.x-k8s.io/cluster-name": name}}}),
    );
}

pub fn data(secret: &Value) -> Files {
    Stored::secret(&secret.to_string()).unwrap().data
}
