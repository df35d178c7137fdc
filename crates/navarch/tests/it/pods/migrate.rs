//! `navarch migrate` with `serve` as pods, beside an etcd and an API server that it did not install.

use serde_json::json;

use super::init::installation::{Installation, SERVE};
use super::{IMAGE, await_working, navarch};
use crate::harness::eventually_eq;
use crate::migrate::{karmada, wiring};

#[test]
#[ignore = "needs real pods; run .ci/pods"]
fn serve_runs_beside_the_hubs_own_pods_until_the_rollback() {
    let installation = Installation::new("taken-over", 1);
    installation.install(&[]);
    let (host, hub) = (&installation.host, installation.hub());
    for deployment in [SERVE, "navarch-keeper"] {
        host.patch("deployment", deployment, json!({"spec": {"replicas": 0}}));
    }
    let pods = |workload: &str| Ok(host.select("pods", &format!("navarch.io/workload={workload}"))?.len());
    eventually_eq("the old controllers to stop", 0, || pods(SERVE));
    karmada::remove_webhooks(&hub);
    karmada::install(&hub);
    let karmadas = wiring(&hub);
    let (kubeconfig, backup) = (installation.kubeconfig(), installation.dir.path().join("backup.json"));
    let host_kubeconfig = std::env::var("KUBECONFIG").unwrap();
    let migrate = |flags: &[&str]| {
        let both = ["--kubeconfig", kubeconfig.to_str().unwrap(), "--host-kubeconfig", &host_kubeconfig];
        navarch(&[&["migrate", "--yes"], &both[..], flags].concat())
    };

    migrate(&["--image", IMAGE, "--host-namespace", &host.namespace, "--backup", backup.to_str().unwrap()]).ok();

    await_working(&hub);
    let generation = || host.get("deployment", "navarch").unwrap()["metadata"]["generation"].clone();
    let first = generation();
    migrate(&[]).ok();
    assert_eq!(generation(), first);

    migrate(&["--rollback"]).ok();

    assert_eq!(wiring(&hub), karmadas);
    eventually_eq("navarch's pods to go", 0, || pods("navarch"));
    installation.navarch("deinit", &["--purge-data", "--yes"]).ok();
}
