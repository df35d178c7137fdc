//! A hosted control plane with a real worker, and the benchmark. Here `serve --parts hosted` and the DataStore's etcd are
//! processes on the node, unless a test asks for the controller in a pod.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::ensure;
use navarch_hub::pods::{Part, Settings};
use rustix::process::{Pid, kill_process_group};
use serde_json::{Value, json};

use super::{IMAGE, KUBE_REGISTRY, KUBE_TAG, host};
use crate::datastores::etcd::{Server, authority};
use crate::harness::{Api, NAVARCH, Signal, condition, config_map, eventually, free_port, run, yaml};
use crate::hosted::tenant::Tenant;

/// The hosting cluster's only node, inside the test's own network.
pub const NODE: &str = "10.200.0.1";
const CONTROLLER: &str = "navarch-hosted";

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_worker_joins_an_upgraded_tenant_and_outlives_renewal_a_new_authority_and_sleep() {
    let hosting = Hosting::start("hosted");
    let previous = std::env::var("NAVARCH_TEST_PREVIOUS_TAG").ok();
    let eu = hosting.create("eu", previous.as_deref().unwrap_or(KUBE_TAG), 1, 31443);
    eu.wait_state("Ready");
    eu.enter().apply(&config_map("kept", "{}"));
    if let Some(previous) = previous {
        assert!(eu.enter().raw("/version").unwrap().contains(&previous));
        eu.patch_spec(json!({"kubernetes": {"version": KUBE_TAG}}));
        eu.wait_state("Upgrading");
        assert_eq!(eu.wait_state("Ready")["kubernetesResources"]["version"]["version"], KUBE_TAG);
        eventually("the new version", || {
            let version = eu.enter().raw("/version")?;
            ensure!(version.contains(KUBE_TAG), "{version}");
            eu.enter().get("configmap", "kept")
        });
    }

    let mut kubeadm = Command::new("kubeadm");
    kubeadm.args(["token", "create", "--print-join-command", "--kubeconfig"]);
    let _worker = Worker::join(&run(kubeadm.arg(eu.kubeconfig("admin-kubeconfig", "admin.conf")), "").ok());
    eu.enter().wait_for("node", "worker", is_ready);
    let first = start_pod(&eu.enter(), "first");
    let carries_on = |after: &str| {
        eprintln!("checking the worker after {after}");
        let inside = eu.enter();
        start_pod(&inside, &format!("after-{after}"));
        assert_eq!(container(&inside.wait_for("pod", "first", is_ready)), first);
        eventually("the kubelet to accept the API server", || inside.raw("/api/v1/nodes/worker/proxy/pods"));
    };

    eu.rotate("api-server-certificate");
    eu.rotate("api-server-kubelet-client-certificate");
    wait_rolled(&eu);
    carries_on("renewal");

    let old = eu.secret("ca")["ca.crt"].clone();
    eu.rotate("ca");
    eu.host.wait_for("tcp", "eu", |it| condition(it, "CertificateAuthoritySettled")["reason"] == "OldAuthorityTrusted");
    wait_rolled(&eu);
    assert_ne!(eu.secret("ca")["ca.crt"], old);
    carries_on("rotation");

    eu.patch_spec(yaml("controlPlane: {deployment: {replicas: 0}}"));
    eu.wait_state("Sleeping");
    wait_pods(&eu, 0);
    eu.patch_spec(yaml("controlPlane: {deployment: {replicas: 1}}"));
    eu.wait_state("Ready");
    carries_on("sleep");
}

/// Prints its figures. `NAVARCH_BENCH_BINARY` names a release build, and `NAVARCH_BENCH_TENANTS` how many tenants.
#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn benchmark() {
    let count = std::env::var("NAVARCH_BENCH_TENANTS").map_or(2, |count| count.parse().unwrap());
    let hosting = Hosting::start("benchmark");
    for round in 0..(count / 20).clamp(1, 5) {
        // Its keys and its share of the DataStore are made beforehand, and it starts on an empty prefix too.
        let bare = hosting.create(&format!("bare-{round}"), KUBE_TAG, 0, 31500 + round);
        let alone = start_alone(&bare);
        hosting.wait_idle();
        let started = Instant::now();
        let tenant = hosting.create(&format!("timed-{round}"), KUBE_TAG, 1, 31600 + round);
        let ready = time(started, || tenant.host.get("tcp", &tenant.name).is_ok_and(|it| is_ready(&it)));
        println!(
            "creation to Ready: {ready:.2?}; a bare kube-apiserver: {alone:.2?}; ratio {:.2}",
            ready.div_duration_f64(alone)
        );
        [&bare, &tenant].into_iter().for_each(|it| it.host.delete("tcp", &it.name));
        wait_pods(&tenant, 0);
    }

    let (started, cpu) = (Instant::now(), hosting.cpu());
    let tenants =
        Vec::from_iter((0..count).map(|number| hosting.create(&format!("idle-{number}"), KUBE_TAG, 0, 32000 + number)));
    tenants.iter().for_each(|tenant| drop(tenant.wait_state("Sleeping")));
    let status = std::fs::read_to_string(format!("/proc/{}/status", hosting.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim();
    println!(
        "the objects of {count} tenants: {:.1?}; CPU {:.1?}; peak memory {peak}",
        started.elapsed(),
        hosting.cpu() - cpu
    );
}

/// How long the tenant's API server takes to become ready as a plain process.
fn start_alone(tenant: &Tenant) -> Duration {
    tenant.wait_state("Sleeping");
    let deployment = tenant.host.get("deployment", &tenant.name).unwrap();
    let kubeconfig = tenant.kubeconfig("scheduler-kubeconfig", "scheduler.conf");
    let api = Api::connect(kubeconfig, &format!("system:kube-scheduler@{}", tenant.name), None);
    // The Service would turn connections to its node port away.
    tenant.host.patch("tcp", &tenant.name, yaml("metadata: {annotations: {kamaji.clastix.io/paused: ''}}"));
    tenant.host.patch("service", &tenant.name, yaml("spec: {type: ClusterIP}"));
    let _server = tenant.spawn_api_server(Path::new("kube-apiserver"), &deployment);
    let took = time(Instant::now(), || api.raw("/readyz").is_ok());
    tenant.host.patch("tcp", &tenant.name, yaml("metadata: {annotations: {kamaji.clastix.io/paused: null}}"));
    took
}

/// Polls more evenly than `eventually` does.
fn time(started: Instant, is_done: impl Fn() -> bool) -> Duration {
    while !is_done() {
        assert!(started.elapsed() < Duration::from_secs(300), "timed out");
        std::thread::sleep(Duration::from_millis(50));
    }
    started.elapsed()
}

/// The controller, a DataStore and a namespace, all of which go when this is dropped.
pub struct Hosting {
    pub api: Api,
    /// `None` if it runs in a pod.
    controller: Option<Child>,
    _etcd: Server,
}

impl Hosting {
    fn start(name: &str) -> Self {
        let mut serve = Command::new(std::env::var("NAVARCH_BENCH_BINARY").unwrap_or(NAVARCH.into()));
        serve.args(["serve", "--parts=hosted", "--listen=127.0.0.1:0", "--datastore", name]);
        let controller = serve.arg(format!("--metrics-listen=127.0.0.1:{}", free_port())).spawn().unwrap();
        Self::around(name, Some(controller))
    }

    /// The controller has only the rights that navarch's installers give it.
    pub fn start_in_pod(name: &str) -> Self {
        let extra_args =
            [("datastore", name), ("shutdown-delay", "0s")].map(|(flag, it)| (flag.into(), it.into())).into();
        let part = Part {
            name: CONTROLLER.into(),
            namespace: "default".into(),
            image: IMAGE.into(),
            part: "hosted",
            rules: navarch_hosted::rights(),
            settings: Settings { replicas: Some(1), extra_args, ..Settings::default() },
            ..Part::default()
        };
        let host = host();
        for object in part.objects() {
            host.apply(&object.to_string());
        }
        host.wait_for("deployment", CONTROLLER, |it| it["status"]["readyReplicas"] == 1);
        Self::around(name, None)
    }

    /// Gives the controller a new pod, and so a new address.
    pub fn replace_pod(&self) {
        let host = host();
        let [old] = &host.select("pods", &format!("app.kubernetes.io/name={CONTROLLER}")).unwrap()[..] else {
            panic!("the controller has one pod")
        };
        let name = old["metadata"]["name"].as_str().unwrap();
        host.delete("pod", name);
        host.wait_gone("pod", name);
    }

    fn around(name: &str, controller: Option<Child>) -> Self {
        let (api, etcd) = (host().within(name), Server::new("etcd".into(), NODE, authority()).started());
        api.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
        api.apply(&etcd.data_store(name).to_string());
        api.wait_for("datastore", name, |it| it["status"]["ready"] == true);
        Self { api, controller, _etcd: etcd }
    }

    pub fn create(&self, name: &str, version: &str, replicas: u32, port: u32) -> Tenant {
        let deployment = json!({"replicas": replicas, "registrySettings": {"registry": KUBE_REGISTRY}});
        let spec = json!({
            "controlPlane": {"deployment": deployment, "service": {"serviceType": "NodePort"}},
            "kubernetes": {"version": version},
            "networkProfile": {"address": NODE, "port": port},
        });
        let kind = "apiVersion: kamaji.clastix.io/v1alpha1, kind: TenantControlPlane";
        let tenant = format!("{{{kind}, metadata: {{name: {name}}}, spec: {spec}}}");
        eventually("the tenant to be admitted", || self.api.try_apply(&tenant));
        Tenant::of(&self.api, name)
    }

    fn pid(&self) -> u32 {
        self.controller.as_ref().unwrap().id()
    }

    /// The processor time that the controller has used.
    fn cpu(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let ticks = stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap());
        Duration::from_millis(10 * ticks.sum::<u64>())
    }

    /// Tenants are seldom created seconds apart, so the controller is given the time to restock its keys.
    fn wait_idle(&self) {
        if std::env::var_os("NAVARCH_BENCH_TENANTS").is_some() {
            std::thread::sleep(Duration::from_secs(25));
        }
    }
}

impl Drop for Hosting {
    fn drop(&mut self) {
        let name = &self.api.namespace;
        if !std::thread::panicking() {
            self.api.delete("namespace", name);
            self.api.wait_gone("namespace", name);
            self.api.delete("datastore", name);
            self.api.wait_gone("datastore", name);
        }
        // It gives up its Lease as it stops, and the next test registers webhooks of its own.
        match &mut self.controller {
            Some(process) => {
                drop(crate::harness::signal(process.id() as i32, Signal::TERM).and_then(|()| process.wait()))
            }
            None => {
                let kinds = "deployment,service,serviceaccount,clusterrole,clusterrolebinding";
                let _ = host().kubectl(&["delete", kinds, CONTROLLER, "--cascade=foreground"]);
            }
        }
        for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
            let _ = self.api.try_delete(kind, "navarch-hosted");
        }
    }
}

/// A second machine, which ends when this is dropped.
pub struct Worker(Child);

impl Worker {
    /// Runs a whole `kubeadm join` command line on it.
    pub fn join(command: &str) -> Self {
        let mut machine = Command::new(std::env::var_os("REAL_NODE").expect("run these tests with .ci/pods"));
        // The worker has no route to the node's pods, so without this it could not answer its API server.
        std::fs::write("/proc/sys/net/ipv4/conf/uplink/proxy_arp", "1").unwrap();
        Self(machine.arg("--join").args(command.split_whitespace().skip(2)).process_group(0).spawn().unwrap())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

/// Waits until only a pod with the newest credentials is left.
fn wait_rolled(tenant: &Tenant) {
    let labels = tenant.template()["metadata"]["labels"].take();
    eventually("the rollout", || {
        let pods = tenant.host.select("pods", &format!("kamaji.clastix.io/name={}", tenant.name))?;
        let is_current = |pod: &Value| is_ready(pod) && navarch_runtime::covers(&pod["metadata"]["labels"], &labels);
        ensure!(pods.len() == 1 && pods.iter().all(is_current), "{} pods", pods.len());
        Ok(())
    });
    tenant.wait_state("Ready");
}

pub fn wait_pods(tenant: &Tenant, count: usize) {
    let pods = || Ok(tenant.host.select("pods", &format!("kamaji.clastix.io/name={}", tenant.name))?.len());
    crate::harness::eventually_eq("the tenant's pods", count, pods);
}

/// Returns the ID of its container. The worker has no other image.
pub fn start_pod(inside: &Api, name: &str) -> Value {
    let spec = "{containers: [{name: idle, image: 'localhost/pause:1'}]}";
    eventually("the pod to be admitted", || {
        inside.try_apply(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {spec}}}"))
    });
    container(&inside.wait_for("pod", name, is_ready))
}

fn container(pod: &Value) -> Value {
    pod["status"]["containerStatuses"][0]["containerID"].clone()
}
