//! Two zones whose pods have the same address, in network namespaces with no route between them.
//!
//! ```text
//! east: 10.244.0.2 ── 192.168.0.0/24 ── the fleet, with both zones' navarch ── 10.244.0.0/24 ── west: 10.244.0.2
//! ```
//!
//! The test runs itself again in a namespace of its own, where nothing can be fetched. So another live test must have
//! fetched Kubernetes' programs before.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::ensure;
use serde_json::json;

use super::mtls::{DENIED, Files, IngressService, PURGE, WHO, builtin, deny_purge, own_mesh};
use super::{GET, SecuredZone, both_libraries_are_installed, pod, service};
use crate::harness::grpc::{Library, Peer};
use crate::harness::{Fleet, NAVARCH, Running, eventually, run};

const TEST: &str = "grpc::networks::calls_fail_over_through_the_other_zones_ingress";
const IS_INSIDE: &str = "NAVARCH_TEST_IN_NETWORK_NAMESPACE";
const POD: &str = "10.244.0.2";
/// The fleet's address in each zone's network.
const GATEWAYS: [&str; 2] = ["192.168.0.1", "10.244.0.1"];

#[test]
#[ignore = "needs the right to make network namespaces, and iproute2"]
fn calls_fail_over_through_the_other_zones_ingress() {
    if std::env::var_os(IS_INSIDE).is_none() {
        both_libraries_are_installed();
        let mut again = Command::new("unshare");
        again.arg("--net").args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        again.arg(std::env::current_exe().unwrap()).args(["--ignored", "--exact", TEST]).env(IS_INSIDE, "1");
        return assert!(run(&mut again, "").ok().contains("1 passed"));
    }
    shell(&mut Command::new("env"), "ip link set lo up && echo 0 >/proc/sys/net/ipv4/ip_forward");
    let (east, west) = (Network::new("east", GATEWAYS[0], "192.168.0.2"), Network::new("west", GATEWAYS[1], POD));
    shell(&mut east.enter(), &format!("ip address add {POD}/24 dev lo"));
    let fleet = Fleet::unstarted();
    fleet.up(&["--mesh", "--no-nodes", "--members", "2"]).ok();
    let test = fleet.namespace("apart");
    let _zones = [1, 2].map(|member| {
        let (host, port) = (GATEWAYS[member - 1], |name: &str| fleet.port(&format!("member{member}-{name}")));
        let listen = format!("--xds-listen={host}:{}", port("xds"));
        let ingress = format!("--ingress-listen={}:{}", GATEWAYS[0], port("ingress"));
        SecuredZone::start(&fleet, test.member(member), &[&listen, &ingress, &format!("--tls-host={host}")])
    });
    own_mesh(&test, builtin("a", "24h"));
    let set_ready = |member: usize, ready: bool| {
        let status =
            json!({"podIP": POD, "podIPs": [{"ip": POD}], "containerStatuses": [{"name": "app", "ready": ready}]});
        test.member(member).patch_status("pod", "cart", status);
    };
    let [of_east, of_west] = [1, 2].map(|member| {
        service(test.member(member), "cart");
        pod(test.member(member), "cart", 7000, json!({"labels": {"app": "cart"}}));
        set_ready(member, true);
        Files::write(&test, member, "default", &["--pod", "cart"])
    });

    // Off loopback, Node has no way to the xDS server but the relay.
    let relay = ["mesh", "relay", "--dir", &of_east.path("")];
    let _relay = Running::start(east.enter().arg(NAVARCH).args(relay));
    let target = format!("xds:///cart.{}:80", test.name);
    let node = |target: &str| {
        let mut command = east.enter();
        command.envs(&of_east.variables).env("GRPC_XDS_BOOTSTRAP", of_east.path("bootstrap-relay.json"));
        Peer::under(&mut command, Library::Node, target)
    };
    let (mut near, mut far) = (node(""), Peer::under(west.enter().envs(&of_west.variables), Library::Python, ""));
    near.serve_by_xds("east", "0.0.0.0:7000", false);
    far.serve_by_xds("west", "0.0.0.0:7000", false);
    let mut client = Peer::under(east.enter().envs(&of_east.variables), Library::Python, &target);
    client.reaches(GET, &["east"]);
    node(&target).reaches(GET, &["east"]);
    client.reaches(PURGE, &["east"]);
    test.hub.apply(&deny_purge());
    client.reaches(PURGE, &[DENIED]);

    // The client is running when the ingress is turned on.
    client.keep_calling(GET);
    let _ingress = IngressService::create(&fleet, 2, GATEWAYS[0]);
    eventually("east to hear of the ingress", || {
        ensure!(
            json!(test.member(1).within("dubbo-system").list("zonesummary")?).to_string().contains("behindIngress")
        );
        Ok(())
    });
    set_ready(1, false);
    client.reaches(GET, &["west"]);
    client.reaches(WHO, &[&format!("spiffe://{0}/ns/{0}/sa/default", test.name)]);
    client.reaches(PURGE, &[DENIED]);
    set_ready(1, true);
    client.reaches(GET, &["east"]);
    client.none_failed();

    // A server that dies is passed over before Kubernetes has noticed.
    drop(near);
    client.reaches(GET, &["west"]);
}

/// A namespace with one link to the test's own. It lasts until the test's process ends.
struct Network(Child);

impl Network {
    fn new(name: &str, gateway: &str, address: &str) -> Self {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "sh", "-c", "echo; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut network = Self(holder.spawn().unwrap());
        BufReader::new(network.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let up = |link: &str, address: &str| format!("ip address add {address}/24 dev {link} && ip link set {link} up");
        let link = format!("ip link add name {name} type veth peer name uplink netns {}", network.0.id());
        shell(&mut Command::new("env"), &format!("{link} && {}", up(name, gateway)));
        shell(&mut network.enter(), &format!("ip link set lo up && {}", up("uplink", address)));
        network
    }

    fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.0.id()));
        command
    }
}

fn shell(under: &mut Command, script: &str) {
    run(under.args(["sh", "-c", script]), "").ok();
}
