//! A hosting cluster that runs no pods, with `navarch serve --parts hosted` as a process that a test may kill.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_etcd::Etcd;
use navarch_pki::{Authority, Credential};
use serde_json::{Value, json};

use super::etcd::Server;
use crate::harness::{Api, Fleet, Outcome, condition, eventually, free_port, run};

/// It is only ever written into EndpointSlices, which nothing here follows.
pub const WAKE_ADDRESS: &str = "192.0.2.1";

static FLEET: LazyLock<Fleet> = LazyLock::new(|| {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "0"]).ok();
    fleet
});

pub fn etcd(authority: Arc<Authority>) -> Server {
    Server::new(FLEET.state()["programs"]["etcd"].as_str().unwrap().into(), "127.0.0.1", authority)
}

pub struct Host {
    /// In a namespace of the test's own.
    pub api: Api,
    pub metrics_port: u16,
    has_hub: bool,
    controller: Option<Child>,
    _turn: MutexGuard<'static, ()>,
}

impl Host {
    pub fn new(namespace: &str) -> Self {
        Self::open(namespace, false)
    }

    /// The hosting cluster is also the hub that tenants join.
    pub fn with_hub(namespace: &str) -> Self {
        Self::open(namespace, true)
    }

    fn open(namespace: &str, has_hub: bool) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let api = FLEET.hub().within(namespace);
        api.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
        let mut host = Self { api, metrics_port: free_port(), has_hub, controller: None, _turn };
        host.start();
        host
    }

    pub fn start(&mut self) {
        let mut command = FLEET.navarch_command();
        command.args(["serve", "--parts=hosted", "--identity=test", "--listen=127.0.0.1:0"]);
        command.args(["--wake-address", WAKE_ADDRESS]);
        command.arg(format!("--metrics-listen=127.0.0.1:{}", self.metrics_port));
        if self.has_hub {
            command.arg("--hub-kubeconfig").arg(FLEET.dir.join("kubeconfig"));
        }
        let log = File::options().create(true).append(true).open(FLEET.dir.join("logs/hosted.log")).unwrap();
        self.controller = Some(command.stderr(log).spawn().unwrap());
    }

    pub fn kill(&mut self) {
        if let Some(mut controller) = self.controller.take() {
            controller.kill().and_then(|()| controller.wait()).unwrap();
        }
    }

    /// Starts an etcd, and waits until it is a Ready DataStore.
    pub fn store(&self, name: &str, authority: Arc<Authority>) -> Server {
        let server = etcd(authority).started();
        self.api.apply(&server.data_store(name).to_string());
        self.api.wait_for("datastore", name, |store| store["status"]["ready"] == true);
        server
    }

    /// Creates a tenant with `more` in its spec.
    pub fn create(&self, name: &str, store: &str, more: Value) {
        let mut spec = json!({
            "dataStore": store,
            "controlPlane": {"service": {"serviceType": "ClusterIP"}},
            "kubernetes": {"version": "v1.34.3"},
            "networkProfile": {"address": "127.0.0.1", "port": 1},
        });
        json_patch::merge(&mut spec, &more);
        let kind = "apiVersion: kamaji.clastix.io/v1alpha1, kind: TenantControlPlane";
        // The webhook of a controller that has just started may not answer yet.
        eventually("the tenant to be admitted", || {
            self.api.try_apply(&format!("{{{kind}, metadata: {{name: {name}}}, spec: {spec}}}"))
        });
    }

    pub fn patch(&self, name: &str, patch: Value) {
        eventually("the change to be admitted", || self.api.try_patch("tcp", name, patch.clone()));
    }

    /// Waits until a tenant's Deployment wants pods that use `server`, and returns a client with their certificate and
    /// the folder of their keys.
    #[track_caller]
    pub fn running(&self, name: &str, server: &Server) -> (Etcd, String) {
        let servers = format!("--etcd-servers=https://{}\"", server.address);
        self.api.wait_for("deployment", name, |it| {
            it["spec"]["replicas"] == 2 && it["spec"].to_string().contains(&servers)
        });
        let tenant = self.api.wait_for("tcp", name, |it| it["status"]["storage"]["setup"]["schema"].is_string());
        let schema = tenant["status"]["storage"]["setup"]["schema"].as_str().unwrap();
        (self.client(name, server), format!("/{schema}/"))
    }

    pub fn client(&self, name: &str, server: &Server) -> Etcd {
        let [certificate, key] =
            ["server.crt", "server.key"].map(|key| self.secret(&format!("{name}-datastore-certificate"), key));
        server.client(Credential { certificate, key })
    }

    /// Stands for an API server of the tenant that has not stopped yet. Nothing runs it.
    pub fn linger(&self, name: &str) {
        let labels = json!({"kamaji.clastix.io/name": name, "kamaji.clastix.io/component": "deployment"});
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels},
            "spec": {"containers": [{"name": "none", "image": "localhost/none"}]},
        });
        eventually("the pod to be admitted", || self.api.try_apply(&pod.to_string()));
    }

    #[track_caller]
    pub fn wait_held(&self, name: &str) {
        self.api.wait_for("deployment", name, |it| it["spec"]["replicas"] == 0);
    }

    pub fn secret(&self, name: &str, key: &str) -> String {
        let secret = self.api.get("secret", name).unwrap();
        String::from_utf8(STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
    }

    /// Waits for a condition's reason, and returns its message.
    #[track_caller]
    pub fn reason(&self, kind: &str, name: &str, type_: &str, reason: &str) -> String {
        let object = self.api.wait_for(kind, name, |it| condition(it, type_)["reason"] == reason);
        condition(&object, type_)["message"].as_str().unwrap().to_owned()
    }

    /// Runs `navarch cluster`.
    pub fn cluster(&self, args: &[&str]) -> Outcome {
        let mut command: Command = FLEET.navarch_command();
        run(command.arg("cluster").args(args).args(["-n", &self.api.namespace]), "")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = fs::read_to_string(FLEET.dir.join("logs/hosted.log")).unwrap_or_default();
            let lines = Vec::from_iter(log.lines());
            eprintln!("the controller's log:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

pub fn program(name: &str) -> std::path::PathBuf {
    FLEET.state()["programs"][name].as_str().unwrap().into()
}
