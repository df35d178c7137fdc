//! Two replicas of `serve`, and what happens when the one that leads is lost.

use std::fs::File;
use std::process::{Child, Command};

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{Fleet, NAVARCH, Signal, bare, config_map, eventually, free_port, http_get, only, policy, signal};

const FIRST: &str = "navarch-local";

/// A further `serve`, which the hub's webhooks do not call.
pub struct Replica {
    process: Child,
    pub https: u16,
    pub metrics: u16,
}

impl Replica {
    pub fn start(fleet: &Fleet) -> Self {
        let (https, metrics) = (free_port(), free_port());
        let mut command = Command::new(NAVARCH);
        command
            .current_dir(fleet.dir.join("pki/navarch"))
            .stderr(File::create(fleet.dir.join("logs/second.log")).unwrap());
        command.args(["serve", "--kubeconfig=hub.kubeconfig", "--identity=second", "--shutdown-delay=1h"]);
        command.args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key"]);
        command.args([format!("--listen=127.0.0.1:{https}"), format!("--metrics-listen=127.0.0.1:{metrics}")]);
        let replica = Self { process: command.spawn().unwrap(), https, metrics };
        replica.wait("/readyz", "200 OK");
        replica
    }

    /// Makes it the leader, with the fleet's own `serve` waiting behind it.
    fn lead(&self, fleet: &Fleet) {
        signal(fleet.pids()["navarch"], Signal::TERM).unwrap();
        self.wait("/metrics", "navarch_leader 1");
        eventually("the first to end", || {
            ensure!(http_get(fleet.port("navarch-metrics"), "/healthz").is_err());
            Ok(())
        });
        fleet.up(&[]).ok();
    }

    #[track_caller]
    fn wait(&self, path: &str, text: &str) {
        eventually(text, || {
            let answer = http_get(self.metrics, path)?;
            ensure!(answer.contains(text), "{answer}");
            Ok(())
        });
    }

    pub fn signal(&self, which: Signal) {
        signal(self.process.id() as i32, which).unwrap();
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn lease(fleet: &Fleet, holder: &str) -> Value {
    fleet.hub().within("karmada-system").wait_for("lease", "navarch", |it| it["spec"]["holderIdentity"] == holder)["spec"].clone()
}

#[test]
fn a_killed_leader_is_replaced_within_20_s_and_nothing_is_lost() {
    let fleet = bare();
    let test = fleet.namespace("takeover");
    let second = Replica::start(&fleet);
    second.lead(&fleet);
    test.hub.apply(&policy("all", "ConfigMap", &only("member1, member2")));
    for name in ["kept", "edited", "deleted"] {
        test.hub.apply(&config_map(name, "{v: old}"));
        test.wait_placed("configmap", name, "member1 member2");
    }
    let kept = test.member(1).get("configmap", "kept").unwrap();

    drop(second);
    let last = lease(&fleet, "second");
    test.hub.apply(&config_map("edited", "{v: new}"));
    test.hub.apply(&config_map("created", "{}"));
    test.hub.delete("configmap", "deleted");

    let moment = |time: &Value| time.as_str().unwrap().parse::<Timestamp>().unwrap();
    let gap = moment(&lease(&fleet, FIRST)["acquireTime"]).duration_since(moment(&last["renewTime"]));
    assert!((SignedDuration::from_secs(15)..SignedDuration::from_secs(20)).contains(&gap), "{gap:#}");
    test.wait_placed("configmap", "created", "member1 member2");
    test.wait_placed("configmap", "deleted", "");
    test.member(2).wait_for("configmap", "edited", |copy| copy["data"]["v"] == "new");
    assert_eq!(test.member(1).get("configmap", "kept").unwrap(), kept);
}

#[test]
fn a_deposed_leader_writes_nothing_and_every_replica_answers_to_its_end() {
    let fleet = bare();
    let test = fleet.namespace("deposed");
    let second = Replica::start(&fleet);
    second.lead(&fleet);
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("item", "{v: first}"));
    test.wait_placed("configmap", "item", "member1");

    // It wakes with news of a deleted copy to repair, and of a template that has since changed.
    second.signal(Signal::STOP);
    test.member(1).delete("configmap", "item");
    lease(&fleet, FIRST);
    test.hub.apply(&config_map("item", "{v: second}"));
    let current = test.member(1).wait_for("configmap", "item", |copy| copy["data"]["v"] == "second");
    second.signal(Signal::CONT);
    second.wait("/metrics", "navarch_leader 0");
    eventually("it to wait", || {
        ensure!(fleet.log("second").split("lost the Lease").nth(1).is_some_and(|it| it.contains("holds it")));
        Ok(())
    });
    assert_eq!(test.member(1).get("configmap", "item").unwrap(), current);

    // Not the leader, and told to stop: it leaves its Service, and answers what still arrives.
    second.signal(Signal::TERM);
    second.wait("/readyz", "stopping");
    let review = json!({"request": {"uid": "7", "kind": {"kind": "Cluster"}, "object": {"metadata": {"name": "Bad"}, "spec": {"syncMode": "Push"}}}});
    let file = fleet.dir.join("logs/review.json");
    std::fs::write(&file, review.to_string()).unwrap();
    let server = format!("--server=https://127.0.0.1:{}", second.https);
    let answer = fleet.hub().kubectl(&[&server, "create", "--raw", "/validate", "-f", file.to_str().unwrap()]).json();
    assert_eq!((&answer["response"]["uid"], &answer["response"]["allowed"]), (&json!("7"), &json!(false)));
}
