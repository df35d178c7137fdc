//! The objects of a tenant, from its creation to its deletion.

use anyhow::ensure;
use navarch_hosted::stored::checksum;
use navarch_runtime::Key;
use serde_json::{Value, json};

use super::tenant::{Tenant, named, writes};
use crate::datastores::etcd::authority;
use crate::datastores::host::Host;
use crate::harness::{Api, eventually, http_get, yaml};

/// Options that the API server respells or leaves out when it stores them.
const OPTIONS: &str = "
addons: {konnectivity: {}}
controlPlane:
  ingress: {hostname: 'eu.example:443'}
  service: {additionalPorts: [{name: audit, port: 9000, targetPort: audit}]}
  deployment:
    resources: {apiServer: {requests: {cpu: '0.5', memory: 1024Mi}, limits: {cpu: 2}}}
    additionalContainers: [{name: audit, image: localhost/audit, stdin: false, env: []}]
    additionalVolumes: [{name: logs, emptyDir: {}}]
    additionalVolumeMounts: {apiServer: [{name: logs, mountPath: /logs}]}
    podSecurityContext: {runAsUser: 0, seccompProfile: {type: RuntimeDefault}}
";

/// Each Secret's component, its keys, and where the status names it.
const SECRETS: [(&str, &str, &str); 11] = [
    ("ca", "ca.crt ca.key tls.crt tls.key", "/certificates/ca"),
    ("front-proxy-ca-certificate", "front-proxy-ca.crt front-proxy-ca.key", "/certificates/frontProxyCA"),
    ("sa-certificate", "sa.key sa.pub", "/certificates/sa"),
    ("api-server-certificate", "apiserver.crt apiserver.key", "/certificates/apiServer"),
    (
        "api-server-kubelet-client-certificate",
        "apiserver-kubelet-client.crt apiserver-kubelet-client.key",
        "/certificates/apiServerKubeletClient",
    ),
    (
        "front-proxy-client-certificate",
        "front-proxy-client.crt front-proxy-client.key",
        "/certificates/frontProxyClient",
    ),
    ("admin-kubeconfig", "admin.conf admin.svc super-admin.conf super-admin.svc", "/kubeconfig/admin"),
    ("controller-manager-kubeconfig", "controller-manager.conf", "/kubeconfig/controllerManager"),
    ("scheduler-kubeconfig", "scheduler.conf", "/kubeconfig/scheduler"),
    ("konnectivity-certificate", "tls.crt tls.key", "/addons/konnectivity/certificate"),
    ("konnectivity-kubeconfig", "konnectivity-server.conf", "/addons/konnectivity/kubeconfig"),
];

const WRITTEN: [&str; 6] = ["tenantcontrolplanes", "secrets", "configmaps", "services", "deployments", "ingresses"];

#[test]
fn a_tenant_has_kamajis_objects_and_keeps_them_without_needless_writes() {
    let mut host = Host::new("hosted-objects");
    let _etcd = host.store("objects", authority());
    host.create("eu", "objects", yaml(OPTIONS));
    let eu = Tenant::of(&host.api, "eu");
    check_names(&eu);

    host.api.wait_event("eu", "StateChanged");
    host.kill();
    pause_others(&host);
    let count = |api: &Api| (writes(api, &WRITTEN), api.list("events").unwrap().len());
    let before = count(&host.api);
    host.start();
    let metrics = wait_for_passes(&host, "routes");
    assert_eq!(count(&host.api), before);
    crate::monitoring::check(crate::monitoring::Part::Hosted, &metrics);
    assert!(
        metrics.contains(r#"tcp_namespace="hosted-objects",tcp_name="eu",status="NotReady",ready="false"} 1"#),
        "{metrics}"
    );
    assert!(
        metrics.contains(r#"tcp_namespace="hosted-objects",tcp_name="eu",status="valid",strategy="kubeconfig"} 4"#)
    );

    repairs_what_is_its_own(&eu);
    eventually("the scale", || host.api.kubectl(&["scale", "tcp", "eu", "--replicas=0"]).result());
    assert_eq!(eu.wait_state("Sleeping")["kubernetesResources"]["version"]["version"], "v1.34.3");

    eu.patch_spec(yaml(
        "{addons: {konnectivity: null}, controlPlane: {ingress: null, deployment: {strategy: {type: Recreate}}}}",
    ));
    assert_eq!(eu.reconciled()["addons"]["konnectivity"], json!({"enabled": false}));
    assert!(!eu.template().to_string().contains("konnectivity"));
    assert!(named(&host.api.get("service", "eu").unwrap()["spec"]["ports"], "konnectivity-server").is_null());
    host.api.wait_gone("secret", "eu-konnectivity-kubeconfig");
    host.api.wait_gone("ingress", "eu");
    host.api.delete("tcp", "eu");
    host.api.wait_gone("tcp", "eu");
}

fn check_names(eu: &Tenant) {
    let (status, uid) = (eu.reconciled(), eu.host.get("tcp", "eu").unwrap()["metadata"]["uid"].take());
    let owned = |kind, name: &str, component: &str| {
        let object = eu.host.get(kind, name).unwrap();
        let (labels, owner) = (&object["metadata"]["labels"], &object["metadata"]["ownerReferences"][0]);
        let labels = ["project", "name", "component"].map(|key| &labels[format!("kamaji.clastix.io/{key}")]);
        assert_eq!(json!([labels, owner["uid"], owner["controller"]]), json!([["kamaji", "eu", component], uid, true]));
        object
    };
    for (component, keys, pointer) in SECRETS {
        let (name, files, reported) =
            (format!("eu-{component}"), eu.secret(component), status.pointer(pointer).unwrap());
        let annotated =
            owned("secret", &name, component)["metadata"]["annotations"]["kamaji.clastix.io/checksum"].take();
        assert_eq!(Vec::from_iter(files.keys().cloned()).join(" "), keys);
        assert_eq!(json!([reported["secretName"], reported["checksum"]]), json!([name, annotated]));
        assert_eq!(annotated, checksum(files.values()));
    }
    let kubeadm = owned("configmap", "eu-kubeadmconfig", "kubeadmconfig");
    assert_eq!(status["kubeadmconfig"]["resourceVersion"], kubeadm["metadata"]["resourceVersion"]);
    assert_eq!(
        yaml(kubeadm["data"]["ClusterConfiguration"].as_str().unwrap())["ControlPlaneEndpoint"],
        "eu.example:443"
    );
    assert_eq!(status["controlPlaneEndpoint"], "127.0.0.1:1");
    assert_eq!(
        yaml(&eu.secret("admin-kubeconfig")["admin.svc"])["clusters"][0]["cluster"]["server"],
        "https://eu.hosted-objects.svc:1"
    );
    assert_eq!(owned("ingress", "eu", "ingress")["spec"]["rules"][0]["host"], "eu.example");

    let names = |list: &Value| Value::from_iter(list.as_array().unwrap().iter().map(|item| item["name"].clone()));
    assert_eq!(
        names(&owned("service", "eu", "service")["spec"]["ports"]),
        yaml("[kube-apiserver, konnectivity-server, audit]")
    );
    let containers = names(&owned("deployment", "eu", "deployment")["spec"]["template"]["spec"]["containers"]);
    assert_eq!(
        containers,
        yaml("[audit, kube-apiserver, kube-scheduler, kube-controller-manager, konnectivity-server]")
    );
}

fn repairs_what_is_its_own(eu: &Tenant) {
    eu.host.patch("tcp", "eu", yaml("metadata: {annotations: {kamaji.clastix.io/paused: ''}}"));
    eu.patch_spec(yaml("controlPlane: {deployment: {replicas: 3}}"));
    let edit = yaml("{metadata: {labels: {team: a}}, data: {InitConfiguration: x, stray: x}}");
    eu.host.patch("configmap", "eu-kubeadmconfig", edit);
    assert_eq!(eu.host.patch("deployment", "eu", yaml("metadata: {labels: {team: a}}"))["spec"]["replicas"], 2);
    eu.host.delete("secret", "eu-scheduler-kubeconfig");

    eu.host.patch("tcp", "eu", yaml("metadata: {annotations: {kamaji.clastix.io/paused: null}}"));
    eu.reconciled();
    let (kubeadm, deployment) =
        (eu.host.get("configmap", "eu-kubeadmconfig").unwrap(), eu.host.get("deployment", "eu").unwrap());
    assert!(kubeadm["data"]["stray"].is_null() && kubeadm["data"]["InitConfiguration"] != "x");
    assert_eq!(
        json!([kubeadm["metadata"]["labels"]["team"], deployment["metadata"]["labels"]["team"]]),
        json!(["a", "a"])
    );
    let hash =
        &deployment["spec"]["template"]["metadata"]["labels"]["component.kamaji.clastix.io/scheduler-kubeconfig"];
    assert_eq!(*hash, checksum(eu.secret("scheduler-kubeconfig").values()));
    eu.host.patch("deployment", "eu", yaml("spec: {replicas: 7}"));
    eu.host.wait_for("deployment", "eu", |it| it["spec"]["replicas"] == 3);
}

/// Waits until the controller has run `step`, and ended a reconcile for every tenant. Returns its metrics.
pub fn wait_for_passes(host: &Host, step: &str) -> String {
    let tenants = host.api.within("").list("tcp").unwrap().len();
    eventually("a pass over every tenant", || {
        let metrics = http_get(host.metrics_port, "/metrics")?;
        let value = |name: &str| metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<usize>().ok());
        let passes = value(r#"navarch_reconcile_duration_seconds_count{controller="tenant"}"#);
        let steps = value(&format!(r#"kamaji_handler_time_seconds_count{{handler="{step}"}}"#));
        ensure!(passes >= Some(tenants) && steps.is_some(), "{passes:?} passes");
        Ok(metrics)
    })
}

/// The tenants that other tests left behind must not write while a test counts.
pub fn pause_others(host: &Host) {
    let all = host.api.within("").list("tcp").unwrap();
    for key in all.iter().map(Key::of).filter(|key| key.namespace != host.api.namespace) {
        let paused = yaml("metadata: {annotations: {kamaji.clastix.io/paused: ''}}");
        host.api.within(&key.namespace).patch("tcp", &key.name, paused);
    }
}

#[test]
fn a_namespace_goes_with_its_tenants_even_if_they_are_paused_or_their_etcd_is_gone() {
    let host = Host::new("hosted-doomed");
    let mut etcd = host.store("doomed", authority());
    for name in ["eu", "us"] {
        host.create(name, "doomed", json!({}));
        Tenant::of(&host.api, name).reconciled();
    }
    host.patch("us", yaml("metadata: {annotations: {kamaji.clastix.io/paused: 'true'}}"));
    let held = yaml("metadata: {finalizers: [finalizer.kamaji.clastix.io/datastore-secret]}");
    host.api.patch("secret", "us-datastore-config", held);
    etcd.stop();
    host.api.delete("namespace", "hosted-doomed");
    host.api.wait_gone("namespace", "hosted-doomed");
}
