//! The life of a zone: alone in its cluster, then in a fleet, and at last gone from it.

use super::*;
use crate::harness::{eventually, run};

#[test]
fn a_zone_works_alone_then_joins_and_is_dropped_when_it_leaves() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "2", "--no-nodes"]).ok();
    fleet.navarch(&["mesh", "services", "--context", "member1"]).fails(1, "the mesh does not run in this cluster");
    let (one, two, tag) = (fleet.member(1), fleet.member(2), tag("default"));
    for (member, address) in [(&one, "127.0.1.1"), (&two, "127.0.2.1")] {
        member.apply(SERVICE);
        start_pod(member, "a", address, json!({}));
    }
    alone(&fleet, &one, &tag);

    fleet.up(&["--mesh"]).ok();
    assert_eq!(fleet.state()["mesh"], true);
    one.wait_for("mesh", "default", |mesh| mesh["metadata"]["labels"]["karmada.io/managed"] == "true");
    wait_told(&fleet, "member1", &tag, "member1=127.0.1.1 member2=127.0.2.1");
    wait_told(&fleet, "member2", &tag, "member2=127.0.2.1 member1=127.0.1.1");

    fleet.navarch(&["unjoin", "member2"]).ok();
    wait_told(&fleet, "member1", &tag, "member1=127.0.1.1");
    wait_told(&fleet, "member2", &tag, "member2=127.0.2.1");
    fleet.hub().wait_gone("zone", "member2");
}

/// `serve --parts mesh` needs nothing installed, and over TLS shows a client only its own Mesh.
fn alone(fleet: &Fleet, member: &Api, tag: &str) {
    let kubeconfig = fleet.kubeconfig();
    let cluster = ["--kubeconfig", kubeconfig.to_str().unwrap(), "--context", "member1"];
    let ports = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--xds-listen=127.0.0.1:0"];
    let _zone = Serve::start(&[&["serve", "--parts", "mesh", "--xds-tls"][..], &cluster, &ports].concat());
    let mesh = member.wait_for("mesh", "default", |_| true);
    assert_eq!(mesh["metadata"]["labels"], json!({"dubbo.io/origin": "zone"}));
    member.apply(&object("Mesh", "other", "spec: {}"));
    start_pod(member, "b", "127.0.1.2", json!({"annotations": {"dubbo.io/mesh": "other"}}));
    assert!(member.wait_event("b", "FailedToGenerateDubboDataplane").contains("may not use Mesh \"other\""));
    allow_meshes(member, "other");
    member.wait_for("dataplane", "b", |dataplane| dataplane["mesh"] == "other");
    check_refused(member.try_delete("mesh", "other"), 400, "still has Dataplanes (such as default/b)");

    let bootstrap = ["mesh", "bootstrap", "--context", "member1", "--config-map", "xds"];
    let files: Value = serde_json::from_str(&eventually("a bootstrap", || fleet.navarch(&bootstrap).result())).unwrap();
    let file = |name: &str| files["data"][name].as_str().unwrap();
    let server = serde_json::from_str::<Value>(file("bootstrap.json")).unwrap()["xds_servers"][0].take();
    assert_eq!(server["channel_creds"][0]["type"], "tls");
    let told = |token: Option<&str>| {
        client::secure(server["server_uri"].as_str().unwrap(), file("ca.crt"), token, tag)?.endpoints()
    };
    let token = |flags: &str| {
        run(member.kubectl_command().args(["create", "token", "default"]).args(flags.split(' ')), "").ok()
    };
    let of_pod =
        |pod: &str| token(&format!("--audience=navarch-mesh --bound-object-kind=Pod --bound-object-name={pod}"));
    assert_eq!(told(Some(of_pod("a").trim())).unwrap(), "local=127.0.1.1");
    assert_eq!(told(Some(of_pod("b").trim())).unwrap(), "local=127.0.1.2");
    for token in [None, Some(token("--duration=10m").trim())] {
        assert_eq!(told(token).unwrap_err().downcast::<tonic::Status>().unwrap().code(), tonic::Code::Unauthenticated);
    }
    allow_meshes(member, "");
    let token = of_pod("b");
    eventually_eq("the pod's token to be refused", Some(tonic::Code::PermissionDenied), || {
        Ok(told(Some(token.trim())).err().and_then(|error| Some(error.downcast::<tonic::Status>().ok()?.code())))
    });
    member.delete("pod", "b");
}

fn allow_meshes(member: &Api, meshes: &str) {
    member.patch("namespace", "default", json!({"metadata": {"annotations": {"navarch.io/allowed-meshes": meshes}}}));
}
