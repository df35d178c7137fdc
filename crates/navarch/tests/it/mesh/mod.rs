//! The mesh's runtime: pods become Dataplanes, admission guards its kinds, and zones learn of each other.

mod admission;
mod alone;
mod client;
mod dataplanes;
mod zones;

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Api, Fleet, NAVARCH, eventually_eq};

const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: web},
                        spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}";

fn tag(namespace: &str) -> String {
    format!("web_{namespace}_svc_80")
}

/// A ready pod that [`SERVICE`] selects. `metadata` is merged into its own.
fn start_pod(cluster: &Api, name: &str, address: &str, metadata: Value) -> Value {
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": "web"}, "annotations": {"dubbo.io/xds-enable": "enabled"}},
        "spec": {"containers": [{"name": "main", "image": "none"}]},
    });
    json_patch::merge(&mut pod["metadata"], &metadata);
    cluster.apply(&pod.to_string());
    cluster.patch_status("pod", name, json!({"podIP": address}))
}

fn set_ready(cluster: &Api, pod: &str, status: &str) {
    cluster.patch_status("pod", pod, json!({"conditions": [{"type": "Ready", "status": status}]}));
}

fn object(kind: &str, name: &str, fields: &str) -> String {
    format!("{{apiVersion: dubbo.io/v1alpha1, kind: {kind}, metadata: {{name: {name}}}, {fields}}}")
}

#[track_caller]
fn check_refused<T: std::fmt::Debug>(outcome: anyhow::Result<T>, code: u16, message: &str) {
    let error = outcome.unwrap_err().downcast::<navarch_runtime::Error>().unwrap();
    assert!(error.code() == Some(code) && error.to_string().contains(message), "wanted {code} {message:?}: {error:?}");
}

/// Waits until a new client in `member` is told of these endpoints, as `ZONE=ADDRESS`, nearest first.
#[track_caller]
fn wait_told(fleet: &Fleet, member: &str, tag: &str, expected: &str) {
    let port = fleet.port(&format!("{member}-xds"));
    eventually_eq(&format!("the endpoints in {member}"), expected, || {
        client::plain(port, "a.default", tag)?.endpoints()
    });
}

/// The entry of `navarch mesh services` for one service, or null.
fn listed(fleet: &Fleet, context: &str, tag: &str) -> anyhow::Result<Value> {
    let output = fleet.navarch(&["mesh", "services", "--context", context, "-o", "json"]).result()?;
    let mut output: BTreeMap<String, Vec<Value>> = serde_json::from_str(&output)?;
    Ok(output.remove("services").unwrap().into_iter().find(|service| service["tag"] == tag).unwrap_or_default())
}

/// A `navarch serve` of the test's own, which ends with it.
struct Serve(Child);

impl Serve {
    fn start(args: &[&str]) -> Self {
        Self(Command::new(NAVARCH).args(args).stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
