//! Tests whose pods really run. They are slow, so each is `#[ignore]`d, and `.ci/pods` runs them one at a time.
//!
//! They need `KUBECONFIG` to name a throw-away cluster that has the images below.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Api, NAVARCH, Outcome, run};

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
