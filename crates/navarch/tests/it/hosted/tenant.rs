//! One tenant as a test sees it, and an API server process that stands in for its pod.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use navarch_hosted::stored::{Files, Stored};
use navarch_pki::{Authority, Credential, Leaf};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::datastores::etcd::authority;
use crate::harness::{Api, eventually};

const PKI: &str = "/etc/kubernetes/pki";

pub struct Tenant {
    /// The hosting cluster, in the tenant's namespace.
    pub host: Api,
    pub name: String,
    folder: TempDir,
}

impl Tenant {
    pub fn of(host: &Api, name: &str) -> Self {
        Self { host: host.clone(), name: name.into(), folder: tempfile::tempdir().unwrap() }
    }

    pub fn patch_spec(&self, spec: Value) {
        eventually("the change to be admitted", || self.host.try_patch("tcp", &self.name, json!({"spec": spec})));
    }

    /// Waits until every object of the current spec is written, and returns the status.
    #[track_caller]
    pub fn reconciled(&self) -> Value {
        let is_observed = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
        self.host.wait_for("tcp", &self.name, is_observed)["status"].take()
    }

    #[track_caller]
    pub fn wait_state(&self, state: &str) -> Value {
        let is_in_it = |it: &Value| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && it["status"]["kubernetesResources"]["version"]["status"] == state
        };
        self.host.wait_for("tcp", &self.name, is_in_it)["status"].take()
    }

    pub fn secret(&self, component: &str) -> Files {
        self.files(&format!("{}-{component}", self.name))
    }

    #[track_caller]
    pub fn wait_secret(&self, component: &str, holds: impl Fn(&Files) -> bool) -> Files {
        let name = format!("{}-{component}", self.name);
        eventually(&format!("Secret {name} to change"), || {
            let files = Stored::secret(&self.host.get("secret", &name)?.to_string())?.data;
            ensure!(holds(&files), "it has {:?}", files.keys());
            Ok(files)
        })
    }

    pub fn annotate(&self, component: &str, key: &str, value: &str) {
        self.host.patch(
            "secret",
            &format!("{}-{component}", self.name),
            json!({"metadata": {"annotations": {key: value}}}),
        );
    }

    /// Asks for a Secret's content to be made anew, and waits until the Deployment's pods are to have it.
    #[track_caller]
    pub fn rotate(&self, component: &str) {
        let before = self.template();
        self.annotate(component, "certs.kamaji.clastix.io/rotate", "");
        self.host.wait_for("deployment", &self.name, |it| it["spec"]["template"] != before);
    }

    pub fn template(&self) -> Value {
        self.host.wait_for("deployment", &self.name, |_| true)["spec"]["template"].take()
    }

    /// Saves a kubeconfig as it is now, in a file of its own.
    pub fn kubeconfig(&self, component: &str, key: &str) -> PathBuf {
        let path = self.folder.path().join(format!("{:08x}.kubeconfig", fastrand::u32(..)));
        fs::write(&path, &self.secret(component)[key]).unwrap();
        path
    }

    /// The cluster as `admin.conf` reaches it now.
    pub fn enter(&self) -> Api {
        let context = format!("kubernetes-admin@{}", self.name);
        Api::connect(self.kubeconfig("admin-kubeconfig", "admin.conf"), &context, Some("kubectl".into()))
    }

    /// A client of `url`, with a new certificate of the tenant's authority.
    pub fn user(&self, url: &str, name: &str, group: &str) -> Api {
        let signer = Authority::load(Credential::read(&self.secret("ca"), "ca")).unwrap();
        self.client(url, certified(&signer, name, group))
    }

    /// A node, a superuser of another cluster, the holder of some token, and someone with nothing to show.
    pub fn bystanders(&self, url: &str) -> [Api; 4] {
        [
            self.user(url, "system:node:other", "system:nodes"),
            self.client(url, certified(&authority(), "root", "system:masters")),
            self.client(url, json!({"token": "unknown"})),
            self.client(url, json!({})),
        ]
    }

    fn client(&self, url: &str, user: Value) -> Api {
        let cluster =
            json!({"server": url, "certificate-authority-data": STANDARD.encode(&self.secret("ca")["ca.crt"])});
        let kubeconfig = json!({
            "clusters": [{"name": "tenant", "cluster": cluster}],
            "users": [{"name": "tenant", "user": user}],
            "contexts": [{"name": "tenant", "context": {"cluster": "tenant", "user": "tenant"}}],
        });
        let path = self.folder.path().join(format!("{:08x}.kubeconfig", fastrand::u32(..)));
        fs::write(&path, kubeconfig.to_string()).unwrap();
        Api::connect(path, "tenant", None)
    }

    /// Runs `program` on loopback with the flags and files that the Deployment gives its API server.
    pub fn spawn_api_server(&self, program: &Path, deployment: &Value) -> ApiServer {
        let (folder, pod) = (tempfile::tempdir().unwrap(), &deployment["spec"]["template"]["spec"]);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        fs::create_dir(folder.path().join("etcd")).unwrap();
        for source in named(&pod["volumes"], "etc-kubernetes-pki")["projected"]["sources"].as_array().unwrap() {
            let files = self.files(&text(&source["secret"]["name"]));
            for item in source["secret"]["items"].as_array().unwrap() {
                let content = files.get(&text(&item["key"])).cloned().unwrap_or_default();
                fs::write(folder.path().join(text(&item["path"])), content).unwrap();
            }
        }
        let arguments = named(&pod["containers"], "kube-apiserver")["args"].as_array().unwrap().iter().map(text);
        let mut command = Command::new(program);
        // Nothing stands in for the konnectivity server.
        command.args(arguments.filter(|it| !it.starts_with("--egress")).map(|it| it.replace(PKI, ".")));
        command.arg("--bind-address=127.0.0.1").current_dir(folder.path());
        ApiServer { process: command.stderr(File::create(folder.path().join("log")).unwrap()).spawn().unwrap(), folder }
    }

    fn files(&self, secret: &str) -> Files {
        Stored::secret(&self.host.wait_for("secret", secret, |_| true).to_string()).unwrap().data
    }
}

/// A kubeconfig's user.
fn certified(signer: &Authority, name: &str, group: &str) -> Value {
    let issued = signer.issue(&Leaf::client(name).in_group(group), Timestamp::now(), SignedDuration::from_hours(1));
    let Credential { certificate, key } = issued.unwrap();
    json!({"client-certificate-data": STANDARD.encode(certificate), "client-key-data": STANDARD.encode(key)})
}

pub struct ApiServer {
    process: Child,
    folder: TempDir,
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_some() {
            eprintln!("the API server ended:\n{}", fs::read_to_string(self.folder.path().join("log")).unwrap());
        }
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The item of a list that has this name, or null.
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

/// How many requests to create or change one of `resources` an API server has had, whether or not they changed anything.
pub fn writes(api: &Api, resources: &[&str]) -> u64 {
    let has =
        |line: &str, label: &str, values: &[&str]| values.iter().any(|it| line.contains(&format!(",{label}=\"{it}\"")));
    let metrics = api.raw("/metrics").unwrap();
    let requests = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
    let writes =
        requests.filter(|it| has(it, "resource", resources) && has(it, "verb", &["APPLY", "PATCH", "POST", "PUT"]));
    writes.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}
