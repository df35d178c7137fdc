//! `navarch init` and `deinit`, with pods that really run.

mod benchmark;
pub mod installation;
mod keys;
mod life;
mod members;
mod parts;
mod renewal;
mod traffic;

use serde_json::json;

use self::installation::Installation;
use crate::harness::*;

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn mistakes_are_named_and_put_right_and_three_members_survive_the_loss_of_one() {
    let it = Installation::new("mistakes", 3);
    // The first timeout that shows the cause is what counts; a slow machine may need several tries to get there.
    let fails_with = |flags: &[&str], parts: &[&str]| {
        eventually(&format!("init to report {parts:?}"), || {
            let outcome = it.init(&[flags, &["--timeout=5s"]].concat());
            let last = outcome.stderr.lines().last().unwrap_or_default();
            anyhow::ensure!(outcome.code == Some(1) && parts.iter().all(|it| last.contains(it)), "{outcome:?}");
            eprintln!("{last}");
            Ok(())
        });
    };
    let first = [&Installation::images()[..], &["--etcd-storage-class=absent", "--replicas=1"]].concat();
    fails_with(&first, &["pod mistakes/etcd-0", "unbound claim etcd-data-etcd-0", "absent"]);

    let flags = ["--etcd-storage-class=mistakes", "--etcd-replicas=3", "--etcd-image=localhost/etcd:absent"];
    fails_with(&flags, &["pod mistakes/etcd-", "cannot pull image localhost/etcd:absent"]);

    let config = it.file("config.yaml", "apiServer: {extraArgs: {no-such-flag: a}}");
    let flags = ["--config", &config, "--etcd-image", super::ETCD_IMAGE];
    fails_with(&flags, &["pod mistakes/karmada-apiserver-", "crashed", "unknown flag: --no-such-flag"]);

    it.init(&["--config", &it.file("config.yaml", "apiServer: null")]).ok();
    it.init(&["--etcd-replicas=1"]).fails(2, "fixed at 3, and cannot become 1");

    let hub = it.hub();
    hub.apply(&config_map("before", "{}"));
    it.host.patch("statefulset", "etcd", json!({"spec": {"replicas": 2}}));
    it.host.wait_gone("pod", "etcd-2");
    eventually("a write with two members", || hub.try_apply(&config_map("during", "{}")));
    it.init(&[]).ok();
    assert_eq!(it.pods("etcd").len(), 3);
    assert!(hub.get("configmap", "before").is_ok() && hub.get("configmap", "during").is_ok());
}
