//! etcd members that lose their data.

use navarch_controlplane::pods::Gate;
use serde_json::{Value, json};

use super::installation::Installation;
use crate::harness::*;

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_member_without_data_is_replaced_but_never_without_a_majority() {
    let it = Installation::new("members", 0);
    let config = it.file("config.yaml", "storage: {emptyDir: {}}");
    it.init(&[&Installation::images()[..], &["--config", &config, "--etcd-replicas=3", "--replicas=1"]].concat()).ok();
    let hub = it.hub();
    hub.apply(&config_map("precious", "{}"));
    let await_closed = || it.host.wait_for("configmap", "etcd-gate", |gate| Gate::read(gate) == Gate::Closed);
    let uids = || Vec::from_iter(it.pods("etcd").iter().map(|pod| pod["metadata"]["uid"].clone()));
    let is_stopped = |pod: &Value| Gate::has_stopped(&pod["status"]["containerStatuses"][0]);
    let lose = |member: &str| it.host.kubectl(&["delete", "pod", member, "--grace-period=1"]).ok();

    let first = uids();
    it.init(&["--config", &it.file("change.yaml", "etcd: {labels: {a: b}}")]).fails(2, "is on an emptyDir");
    it.host.patch("statefulset", "etcd", json!({"spec": {"template": {"metadata": {"annotations": {"a": "b"}}}}}));
    it.init(&[]).ok();
    assert_eq!(uids(), first);

    // After the second, the majority is of replacements alone.
    for member in ["etcd-0", "etcd-2"] {
        await_closed();
        lose(member);
        it.host.wait_for("pod", member, is_stopped);
        it.init(&[]).ok();
        eventually("the hub to answer", || hub.get("configmap", "precious"));
    }

    await_closed();
    lose("etcd-1");
    lose("etcd-2");
    eventually_eq("the replacement to be held back", true, || {
        let log = it.host.kubectl(&["logs", "deployment/navarch-keeper"]).result()?;
        Ok(log.contains("no majority serves; etcd-1 has no data; etcd-2 has no data"))
    });
    assert_eq!(Gate::read(&it.host.get("configmap", "etcd-gate").unwrap()), Gate::Closed);
    eprint!("{}", it.host.kubectl(&["logs", "deployment/navarch-keeper"]).ok());
}
