//! Tests whose pods really run. They are slow, so each is `#[ignore]`d, and `.ci/pods` runs them one at a time.
//!
//! They need `KUBECONFIG` to name a throw-away cluster that has the images below.

mod chart;
mod cluster;
mod cluster_api;
mod hosted;
pub mod init;
mod logs;
mod mesh;
mod migrate;
mod operator;
mod proxy;
mod pull;
mod services;
mod sleep;
mod tunnel;

use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Api, NAVARCH, Outcome, eventually, run};

pub const IMAGE: &str = "localhost/navarch:test";
pub const ETCD_IMAGE: &str = "localhost/etcd:test";
/// Has `kube-apiserver`, `kube-controller-manager` and `kube-scheduler`, at [`KUBE_TAG`].
pub const KUBE_REGISTRY: &str = "localhost";
pub const KUBE_TAG: &str = "v1.34.3";

/// The cluster that runs the pods.
pub fn host() -> Api {
    connect(std::env::var_os("KUBECONFIG").expect("run these tests with .ci/pods").into())
}

/// The cluster of a kubeconfig's current context.
pub fn connect(kubeconfig: PathBuf) -> Api {
    let context = run(Command::new("kubectl").args(["config", "current-context", "--kubeconfig"]).arg(&kubeconfig), "");
    Api::connect(kubeconfig, context.ok().trim(), Some("kubectl".into()))
}

/// Runs `navarch` against the host.
pub fn navarch(args: &[&str]) -> Outcome {
    run(Command::new(NAVARCH).args(args), "")
}

/// Loads the image that `cargo xtask image` wrote into the node, and returns its name. It has no shell.
pub fn minimal_image() -> &'static str {
    let archive = std::env::var_os("NAVARCH_TEST_IMAGE_ARCHIVE").expect("run these tests with .ci/pods");
    run(Command::new("ctr").args(["-n", "k8s.io", "images", "import"]).arg(archive), "").ok();
    "localhost/navarch:minimal"
}

/// The hub whose admin's kubeconfig is in this Secret of the host.
pub fn admin(host: &Api, secret: &str) -> Api {
    let files = navarch_hub::registration::files(&host.get("secret", secret).unwrap());
    let kubeconfig = tempfile::tempdir().unwrap().keep().join("kubeconfig");
    std::fs::write(&kubeconfig, &files["karmada.config"]).unwrap();
    connect(kubeconfig)
}

/// Waits until navarch answers the hub's admission and its Cluster API, and its controllers run.
pub fn await_working(hub: &Api) {
    let name = format!("probe-{:06x}", fastrand::u32(..1 << 24));
    let selector = format!("{{apiVersion: v1, kind: ConfigMap, name: {name}}}");
    let policy = format!(
        "{{apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {{name: {name}}},
          spec: {{resourceSelectors: [{selector}], placement: {{}}}}}}"
    );
    let stored = eventually("admission", || hub.try_apply(&policy));
    assert_eq!(stored["spec"]["resourceSelectors"][0]["namespace"], hub.namespace);
    eventually("the Cluster API", || hub.raw("/apis/cluster.karmada.io/v1alpha1/clusters"));
    hub.apply(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"));
    hub.wait_for("resourcebinding", &format!("{name}-configmap"), |_| true);
}
