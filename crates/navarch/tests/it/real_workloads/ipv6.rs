//! A member that has only IPv6, under a hub that has only IPv4.

use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::harness::*;

struct ApiServer(Child);

impl Drop for ApiServer {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_service_takes_the_members_own_address_family() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members=1", "--no-nodes"]).ok();
    let port = free_port();
    // It is member1's server but for these flags, of which the last counts.
    let original = std::fs::read_to_string(format!("/proc/{}/cmdline", fleet.pids()["member1-apiserver"])).unwrap();
    let mut words = original.split_terminator('\0');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["--bind-address=::1", &format!("--secure-port={port}"), "--etcd-prefix=/six"]);
    command.args([
        "--service-cluster-ip-range=fd00:10::/108",
        "--advertise-address=fd00::1",
        "--endpoint-reconciler-type=none",
    ]);
    let _server = ApiServer(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let mut config = yaml(&fleet.member(1).kubectl(&["config", "view", "--minify", "--flatten"]).ok());
    config["clusters"][0]["cluster"] =
        json!({"server": format!("https://[::1]:{port}"), "insecure-skip-tls-verify": true});
    let file = fleet.dir.join("six.kubeconfig");
    std::fs::write(&file, config.to_string()).unwrap();
    let six = Api::connect(file.clone(), "member1", None);
    eventually("the member to start", || six.get("namespace", "default"));
    fleet.navarch(&["join", "six", "--cluster-kubeconfig", file.to_str().unwrap()]).ok();

    let hub = fleet.hub();
    hub.kubectl(&["create", "service", "nodeport", "web", "--tcp=80"]).ok();
    hub.apply(&policy("web", "Service/web", "{}"));
    for stage in ["created", "edited"] {
        hub.patch("service", "web", json!({"metadata": {"labels": {"stage": stage}}}));
        for (member, family) in [(&fleet.member(1), "IPv4"), (&six, "IPv6")] {
            let copy = member.wait_for("service", "web", |copy| copy["metadata"]["labels"]["stage"] == stage);
            assert_eq!(copy["spec"]["ipFamilies"], json!([family]));
        }
    }
}
