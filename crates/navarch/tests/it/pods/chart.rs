//! The chart, installed with the real `helm`.

use std::process::Command;

use serde_json::{Value, json};

use super::{ETCD_IMAGE, IMAGE, KUBE_REGISTRY, KUBE_TAG, admin, await_working, host, minimal_image, navarch};
use crate::chart::helm;
use crate::datastores::etcd::{Server, authority};
use crate::harness::{Api, condition, eventually, eventually_eq, run};
use crate::operator::karmada;

/// The host's only node, inside the test's own network.
const NODE: &str = "10.200.0.1";

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn the_chart_gives_a_hub_that_keeps_its_data_through_an_upgrade_and_a_reinstall() {
    let host = host().within("chart");
    let images =
        format!("hub.etcdImage={ETCD_IMAGE},hub.kubeImageRegistry={KUBE_REGISTRY},hub.kubeImageTag={KUBE_TAG}");
    install(&host, &format!("image={},{images},hub.config.navarch.replicas=1", minimal_image()));
    let hub = admin(&host, "karmada-admin-config");
    await_working(&hub);
    hub.apply("{apiVersion: v1, kind: Secret, metadata: {name: mine}, stringData: {a: b}}");

    let values = format!("image={IMAGE},{images}");
    install(&host, &values);
    let navarch = host.get("deployment", "karmada-controller-manager").unwrap();
    assert_eq!(navarch["spec"]["template"]["spec"]["containers"][0]["image"], IMAGE);
    assert_eq!(navarch["spec"]["replicas"], 2, "a value that is taken away has its default again");
    await_working(&hub);

    uninstall(&host);
    install(&host, &values);
    assert_eq!(admin(&host, "karmada-admin-config").get("secret", "mine").unwrap()["data"]["a"], "Yg==");
    uninstall(&host);
    host.delete("namespace", &host.namespace);
}

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn the_charts_parts_work_without_a_hub_and_leave_no_webhook_behind() {
    let (host, image) = (host().within("parts"), minimal_image());
    let parts = "hub.enabled=false,operator.enabled=true,hosted.enabled=true,mesh.enabled=true,mesh.replicas=1";
    install(&host, &format!("image={image},{parts},hosted.replicas=2"));
    let registered = webhooks(&host);
    assert!(registered.len() == 4 && registered.iter().all(Value::is_array), "{registered:#?}");
    install(&host, &format!("image={image},{parts},hosted.replicas=1"));
    assert_eq!(webhooks(&host), registered);

    let users = host.within("parts-users");
    users.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    users.apply(&karmada("wrong", "{components: {karmadaAPIServer: {replicas: -1}}}"));
    users.wait_for("karmada", "wrong", |it| condition(it, "Ready")["reason"] == "ValidationError");
    users.delete("karmada", "wrong");
    a_pod_joins_the_mesh(&users);
    a_tenant_gets_a_control_plane(&users);
    users.delete("namespace", &users.namespace);
    users.wait_gone("namespace", &users.namespace);

    uninstall(&host);
    assert_eq!(webhooks(&host), Vec::<Value>::new());
    host.delete("namespace", &host.namespace);
}

fn a_pod_joins_the_mesh(host: &Api) {
    host.wait_for("mesh", "default", |_| true);
    host.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {selector: {app: cart}, ports: [{port: 80}]}}",
    );
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: cart, labels: {app: cart}, annotations: {dubbo.io/xds-enable: 'true'}},
        spec: {containers: [{name: a, image: 'localhost/pause:1', ports: [{containerPort: 80}]}]}}";
    eventually("the pod to be admitted", || host.try_apply(pod));
    let address = &host.wait_for("pod", "cart", |pod| pod["status"]["podIP"].is_string())["status"]["podIP"];
    host.wait_for("dataplane", "cart", |it| it["spec"]["networking"]["address"] == *address);
    let bootstrap = navarch(&["mesh", "bootstrap", "-n", &host.namespace]).json();
    assert_eq!(bootstrap["xds_servers"][0]["server_uri"], "navarch-mesh.parts.svc:5678");
    let secure =
        "{apiVersion: dubbo.io/v1alpha1, kind: Mesh, metadata: {name: secure}, spec: {mtls: {enabledBackend: a}}}";
    let refusal = host.try_apply(secure).unwrap_err().to_string();
    assert!(refusal.contains("mutual TLS"), "{refusal}");
}

fn a_tenant_gets_a_control_plane(host: &Api) {
    let etcd = Server::new("etcd".into(), NODE, authority()).started();
    host.apply(&etcd.data_store("chart").to_string());
    let deployment = json!({"replicas": 1, "registrySettings": {"registry": KUBE_REGISTRY}});
    let spec = json!({
        "dataStore": "chart",
        "kubernetes": {"version": KUBE_TAG, "kubelet": {"cgroupfs": "systemd"}},
        "controlPlane": {"deployment": deployment, "service": {"serviceType": "ClusterIP"}},
    });
    let tenant = json!({"apiVersion": "kamaji.clastix.io/v1alpha1", "kind": "TenantControlPlane", "metadata": {"name": "eu"}, "spec": spec});
    eventually("the tenant to be admitted", || host.try_apply(&tenant.to_string()));
    let is_ready = "--for=jsonpath={.status.kubernetesResources.version.status}=Ready";
    host.kubectl(&["wait", "tcp/eu", is_ready, "--timeout=8m"]).ok();
    host.delete("tcp", "eu");
    host.wait_gone("tcp", "eu");
    host.delete("datastore", "chart");
    host.wait_gone("datastore", "chart");
}

/// The content of each webhook configuration of the host.
fn webhooks(host: &Api) -> Vec<Value> {
    let kinds = ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"];
    kinds.iter().flat_map(|kind| host.list(kind).unwrap()).map(|it| it["webhooks"].clone()).collect()
}

pub fn install(host: &Api, values: &str) {
    let flags = ["--install", "--create-namespace", "--wait", "--timeout=10m", "--namespace", &host.namespace];
    helm(&[&["upgrade", "navarch", "--set", values], &flags[..]].concat()).ok();
}

pub fn uninstall(host: &Api) {
    run(Command::new("helm").args(["uninstall", "navarch", "--namespace", &host.namespace]), "").ok();
    for kind in ["deployment", "statefulset", "service", "pod"] {
        eventually_eq(&format!("each {kind} to go"), 0, || Ok(host.list(kind)?.len()));
    }
}
