//! A hub that one test installs in a namespace of its own, on volumes of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;
use crate::pods::{self, ETCD_IMAGE, IMAGE, KUBE_REGISTRY, KUBE_TAG};

pub const SERVE: &str = "karmada-controller-manager";

pub struct Installation {
    /// In the hub's namespace, whose name is also that of its storage class.
    pub host: Api,
    pub dir: TempDir,
}

impl Installation {
    pub fn new(name: &str, volumes: usize) -> Self {
        let it = Self { host: pods::host().within(name), dir: tempfile::tempdir().unwrap() };
        for number in 0..volumes {
            let path = it.dir.path().join(format!("volume{number}"));
            fs::create_dir(&path).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).unwrap();
            let spec = json!({
                "storageClassName": name,
                "capacity": {"storage": "10Gi"},
                "accessModes": ["ReadWriteOnce"],
                "hostPath": {"path": path},
            });
            let metadata = json!({"name": format!("{name}-{number}")});
            it.host.apply(
                &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})
                    .to_string(),
            );
        }
        it
    }

    pub fn images() -> [&'static str; 8] {
        [
            "--image",
            IMAGE,
            "--etcd-image",
            ETCD_IMAGE,
            "--kube-image-registry",
            KUBE_REGISTRY,
            "--kube-image-tag",
            KUBE_TAG,
        ]
    }

    /// The first `init`.
    pub fn install(&self, flags: &[&str]) {
        let outcome =
            self.init(&[&Self::images()[..], &["--etcd-storage-class", &self.host.namespace], flags].concat());
        eprint!("{}", outcome.stderr);
        outcome.ok();
    }

    pub fn init(&self, flags: &[&str]) -> Outcome {
        self.navarch("init", &[&["--output", self.kubeconfig().to_str().unwrap()], flags].concat())
    }

    /// `command` may be of several words.
    pub fn navarch(&self, command: &str, flags: &[&str]) -> Outcome {
        pods::navarch(
            &[&Vec::from_iter(command.split(' '))[..], &["--namespace", &self.host.namespace], flags].concat(),
        )
    }

    /// All that the hub's etcd holds now.
    pub fn stored_text(&self) -> String {
        let file = self.file("plain.backup", "");
        self.navarch("backup", &["-f", &file, "--unencrypted"]).ok();
        String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("hub.kubeconfig")
    }

    pub fn hub(&self) -> Api {
        pods::connect(self.kubeconfig())
    }

    /// `join` or `unjoin`, with the host as the member `host`.
    pub fn membership(&self, command: &str) {
        let (hub, host) = (self.kubeconfig(), std::env::var("KUBECONFIG").unwrap());
        pods::navarch(&[command, "host", "--kubeconfig", hub.to_str().unwrap(), "--cluster-kubeconfig", &host]).ok();
    }

    /// The pods of a workload that are not on their way out.
    pub fn pods(&self, workload: &str) -> Vec<Value> {
        let pods = self.host.select("pods", &format!("navarch.io/workload={workload}")).unwrap();
        pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    /// Writes a file in the test's folder, and returns its path.
    pub fn file(&self, name: &str, text: &str) -> String {
        let path = self.dir.path().join(name);
        fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Runs, in the test's folder, the block of docs/reference/install.md that opens with the comment `title`.
    pub fn follow_docs(&self, title: &str) {
        let page =
            fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference/install.md")).unwrap();
        let block = page.split("```").find_map(|block| block.strip_prefix(&format!("sh\n# {title}\n"))).unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", block]).current_dir(self.dir.path());
        run(shell.env("NS", &self.host.namespace), "").ok();
    }

    /// The process that runs in a pod of this hub.
    pub fn process(&self, pod: &Value) -> i32 {
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let command = format!("{}\0", pod["spec"]["containers"][0]["command"][0].as_str().unwrap());
        let is_it = |pid: &i32| {
            let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
            read("cmdline").starts_with(&command) && read("mountinfo").contains(uid)
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_it).unwrap()
    }
}

/// Gives an image of the node another name.
pub fn tag_image(image: &str, name: &str) {
    run(Command::new("ctr").args(["-n", "k8s.io", "images", "tag", "--force", image, name]), "").ok();
}

impl Drop for Installation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = ["logs", "--selector=navarch.io/hub", "--prefix", "--tail=5", "--ignore-errors"];
            eprint!("{}{}", self.host.kubectl(&["get", "pods,pvc"]).stdout, self.host.kubectl(&logs).stdout);
        }
        let removed = self.navarch("deinit", &["--purge-data", "--yes"]);
        assert!(std::thread::panicking() || removed.code == Some(0), "{removed:?}");
    }
}
