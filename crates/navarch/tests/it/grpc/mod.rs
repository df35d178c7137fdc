//! The mesh as real gRPC clients meet it. Pods stay off any node, and have the addresses of servers on loopback.

mod benchmark;
mod fleet;
mod identity;
pub mod mtls;
mod networks;
mod raw;
mod routes;

use std::fs;
use std::process::{Child, Command, Stdio};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::grpc::{Library, Peer};
use crate::harness::{Api, Fleet, eventually, http_get};

const GET: &str = "/shop.Cart/Get";

/// `.ci/pods` runs this first, as its node cannot install them.
#[test]
fn both_libraries_are_installed() {
    for library in [Library::Python, Library::Node] {
        assert!(Peer::under(&mut Command::new("env"), library, "").call(GET, 0).is_empty());
    }
}

fn service(member: &Api, name: &str) {
    let spec = json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": "grpc"}]});
    member.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}).to_string());
}

/// A ready pod of the mesh. `metadata` is merged into its own.
fn pod(member: &Api, name: &str, port: u16, metadata: Value) {
    let container = json!({"name": "app", "image": "app", "ports": [{"name": "grpc", "containerPort": port}]});
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": {"dubbo.io/xds-enable": "enabled"}},
        "spec": {"containers": [container]},
    });
    json_patch::merge(&mut pod["metadata"], &metadata);
    member.apply(&pod.to_string());
    set_ready(member, name, true);
}

fn set_ready(member: &Api, pod: &str, ready: bool) {
    let containers = json!([{"name": "app", "ready": ready}]);
    member.patch_status("pod", pod, json!({"phase": "Running", "podIP": "127.0.0.1", "containerStatuses": containers}));
}

fn bootstrap(fleet: &Fleet, member: &Api, flags: &[&str]) -> Value {
    fleet.navarch(&[&["mesh", "bootstrap", "--context", &member.name, "-n", &member.namespace], flags].concat()).json()
}

/// The value of one series in a zone's metrics.
fn metric(fleet: &Fleet, member: &Api, series: &str) -> anyhow::Result<u64> {
    let text = http_get(fleet.port(&format!("{}-mesh-metrics", member.name)), "/metrics")?;
    let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(value.ok_or_else(|| anyhow::anyhow!("no {series} in {text}"))?.parse()?)
}

/// A member's zone, run with TLS in place of the process that `up` started, until this is dropped.
/// A flag that is given as `--NAME=VALUE` replaces the usual one.
struct SecuredZone {
    process: Child,
    /// Signs the server's certificate.
    authority: String,
}

impl SecuredZone {
    fn start(fleet: &Fleet, member: &Api, flags: &[&str]) -> Self {
        let name = format!("{}-mesh", member.name);
        let usual = fs::read_to_string(format!("/proc/{}/cmdline", fleet.pids()[&name])).unwrap();
        let program = fs::read_link(format!("/proc/{}/exe", fleet.pids()[&name])).unwrap();
        let ready = || http_get(fleet.port(&format!("{name}-metrics")), "/readyz");
        fleet.kill(&name);
        eventually("the zone to end", || ready().err().ok_or_else(|| anyhow::anyhow!("it answers")));
        let log = fs::File::options().append(true).open(fleet.dir.join(format!("logs/{name}.log"))).unwrap();
        let mut command = Command::new(program);
        let is_kept =
            |arg: &&str| arg.split_once('=').is_none_or(|(name, _)| !flags.iter().any(|it| it.starts_with(name)));
        command
            .args(usual.split_terminator('\0').skip(1).filter(is_kept))
            .arg("--xds-tls")
            .args(flags)
            .current_dir(&fleet.dir);
        let process = command.stdin(Stdio::null()).stderr(log).spawn().unwrap();
        let mut zone = Self { process, authority: String::new() };
        zone.authority = eventually("the zone to announce TLS", || {
            ensure!(ready()?.ends_with("ok\n"), "{}", fleet.log(&name));
            let data = bootstrap(fleet, member, &["--config-map", "xds"])["data"].take();
            Ok(serde_json::from_value(data["ca.crt"].clone())?)
        });
        zone
    }
}

impl Drop for SecuredZone {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
