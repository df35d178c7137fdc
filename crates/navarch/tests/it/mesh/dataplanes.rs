//! The Pod controller, and what a zone reports of its clients.

use super::*;
use crate::harness::{http_get, meshed};

fn inbound(dataplane: &Value) -> &Value {
    &dataplane["spec"]["networking"]["inbound"][0]
}

#[test]
fn a_dataplane_follows_its_pod_and_is_repaired() {
    let fleet = meshed();
    let test = fleet.namespace("follow");
    let member = test.member(1);
    let pod = start_pod(member, "a", "127.0.1.1", json!({}));
    let dataplane = member.wait_for("dataplane", "a", |_| true);
    let owner = json!({
        "apiVersion": "v1", "kind": "Pod", "name": "a", "uid": pod["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    assert_eq!((&dataplane["metadata"]["ownerReferences"], &dataplane["mesh"]), (&json!([owner]), &json!("default")));
    assert_eq!((&dataplane["metadata"]["labels"], &inbound(&dataplane)["port"]), (&Value::Null, &json!(49151)));
    member.wait_event("a", "CreatedDubboDataplane");
    assert_eq!(member.list("events").unwrap()[0]["source"]["component"], "k8s.dubbo.io/dataplane-generator");

    member.apply(SERVICE);
    let is_right = |it: &Value| inbound(it)["port"] == 8080 && inbound(it)["tags"]["dubbo.io/zone"] == "member1";
    member.wait_for("dataplane", "a", is_right);
    member.wait_event("a", "UpdatedDubboDataplane");
    member.patch("dataplane", "a", json!({"spec": {"extensions": {"by": "hand"}}}));
    member.wait_for("dataplane", "a", |it| it["spec"]["extensions"].is_null());
    member.delete("dataplane", "a");
    let repaired = member.wait_for("dataplane", "a", is_right);

    member.patch("service", "web", json!({"metadata": {"annotations": {"80.service.dubbo.io/protocol": "smtp"}}}));
    assert!(member.wait_event("a", "FailedToGenerateDubboDataplane").contains("smtp"));
    assert_eq!(member.get("dataplane", "a").unwrap(), repaired);
    member.patch("service", "web", json!({"spec": {"selector": {"app": "other"}}}));
    member.wait_for("dataplane", "a", |it| inbound(it)["port"] == 49151);

    member.patch_status("pod", "a", json!({"phase": "Succeeded"}));
    member.wait_gone("dataplane", "a");
    start_pod(member, "b", "127.0.1.2", json!({}));
    member.wait_for("dataplane", "b", |_| true);
    member.delete("pod", "b");
    member.wait_gone("dataplane", "b");
}

#[test]
fn a_restart_writes_nothing_that_is_unchanged() {
    let fleet = meshed();
    let test = fleet.namespace("quiet");
    let member = test.member(1);
    member.apply(SERVICE);
    start_pod(member, "a", "127.0.1.1", json!({}));
    member.wait_event("a", "CreatedDubboDataplane");
    let settled = member.wait_for("dataplane", "a", |it| inbound(it)["port"] == 8080);
    let writes = || {
        let metrics = member.raw("/metrics").unwrap();
        let lines = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
        let patches = lines.filter(|line| line.contains("resource=\"dataplanes\"") && line.contains("verb=\"PATCH\""));
        patches.map(str::to_owned).collect::<Vec<_>>()
    };
    let before = writes();
    fleet.kill("member1-mesh");
    fleet.up(&[]).ok();
    member.patch("pod", "a", json!({"metadata": {"annotations": {"note": "irrelevant"}}}));
    start_pod(member, "later", "127.0.1.2", json!({}));
    member.wait_for("dataplane", "later", |_| true);
    assert_eq!((member.get("dataplane", "a").unwrap(), writes()), (settled, before));
}

#[test]
fn a_pod_without_services_is_named_after_its_deployment_and_another_controller_is_respected() {
    let fleet = meshed();
    let test = fleet.namespace("owners");
    let member = test.member(2);
    let reference = |it: &Value| json!([{"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["metadata"]["name"], "uid": it["metadata"]["uid"], "controller": true}]);
    let deployment = member.apply(&crate::harness::deployment("shop", 1));
    let metadata = json!({"name": "shop-1", "ownerReferences": reference(&deployment)});
    let (selector, template) = (&deployment["spec"]["selector"], &deployment["spec"]["template"]);
    let spec = json!({"selector": selector, "template": template});
    let set = member
        .apply(&json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}).to_string());
    start_pod(member, "a", "127.0.1.1", json!({"ownerReferences": reference(&set)}));
    let dataplane = member.wait_for("dataplane", "a", |_| true);
    assert_eq!(inbound(&dataplane)["tags"]["dubbo.io/service"], format!("shop_{}_svc", test.name));

    let metadata = json!({"name": "b", "ownerReferences": reference(&set)});
    let taken = json!({"apiVersion": "dubbo.io/v1alpha1", "kind": "Dataplane", "metadata": metadata, "mesh": "default", "spec": dataplane["spec"]});
    member.apply(&taken.to_string());
    start_pod(member, "b", "127.0.1.2", json!({}));
    assert!(member.wait_event("b", "FailedToGenerateDubboDataplane").contains("ReplicaSet shop-1"));
}

#[test]
fn ingress_and_egress_pods_get_their_objects() {
    let fleet = meshed();
    let member = fleet.member(3).within("dubbo-system");
    member.wait_for("serviceaccount", "default", |_| true);
    member.apply(SERVICE);
    start_pod(&member, "in", "127.0.1.1", json!({"annotations": {"dubbo.io/ingress": "enabled"}}));
    start_pod(&member, "out", "127.0.1.2", json!({"annotations": {"dubbo.io/egress": "enabled"}}));
    let egress = member.wait_for("zoneegress", "out", |_| true);
    assert_eq!(egress["spec"], json!({"zone": "member3", "networking": {"address": "127.0.1.2", "port": 8080}}));
    assert_eq!((&egress["mesh"], &egress["metadata"]["ownerReferences"][0]["name"]), (&Value::Null, &json!("out")));

    member.wait_for("zoneingress", "in", |_| true);
    member.patch("zoneingress", "in", json!({"spec": {"availableServices": [{"instances": 1}]}}));
    let public = json!({"dubbo.io/ingress-public-address": "127.0.1.9", "dubbo.io/ingress-public-port": "443"});
    member.patch("pod", "in", json!({"metadata": {"annotations": public}}));
    let ingress = member.wait_for("zoneingress", "in", |it| it["spec"]["networking"]["advertisedPort"] == 443);
    assert_eq!(ingress["spec"]["availableServices"], json!([{"instances": 1}]));
    member.patch_status("pod", "in", json!({"podIP": null, "podIPs": null}));
    member.wait_gone("zoneingress", "in");
    ["in", "out"].into_iter().for_each(|pod| member.delete("pod", pod));
    member.delete("service", "web");
}

#[test]
fn a_clients_stream_and_its_rejection_are_reported() {
    let fleet = meshed();
    let test = fleet.namespace("insight");
    let (member, tag) = (test.member(1), tag(&test.name));
    member.apply(SERVICE);
    start_pod(member, "a", "127.0.1.1", json!({}));
    let dataplane = member.wait_for("dataplane", "a", |_| true);
    let bootstrap =
        fleet.navarch(&["mesh", "bootstrap", "--context", "member1", "-n", &test.name, "--pod", "a"]).json();
    let port = fleet.port("member1-xds");
    assert_eq!(bootstrap["xds_servers"][0]["server_uri"], format!("127.0.0.1:{port}"));
    fleet.navarch(&["mesh", "bootstrap"]).fails(2, "choose a member");

    let stream = client::plain(port, bootstrap["node"]["id"].as_str().unwrap(), &tag).unwrap();
    stream.reject("not to my taste");
    let status = |insight: &Value| insight["status"]["subscriptions"][0]["status"].clone();
    let insight = member.wait_for("dataplaneinsight", "a", |it| status(it)["eds"]["responsesRejected"] == "1");
    assert_eq!(status(&insight)["lastRejection"]["message"], "not to my taste");
    assert_eq!(insight["metadata"]["ownerReferences"][0]["uid"], dataplane["metadata"]["uid"]);
    let metrics = http_get(fleet.port("member1-mesh-metrics"), "/metrics").unwrap();
    crate::monitoring::check(crate::monitoring::Part::Mesh, &metrics);
    let expected = json!({"mesh": "default", "tag": tag, "endpoints": {"member1": 1}, "clients": {"member1": 1}});
    for context in ["member1", "hub"] {
        eventually_eq("the listed service", expected.clone(), || listed(&fleet, context, &tag));
    }
    drop(stream);
    member.wait_for("dataplaneinsight", "a", |it| it["status"]["subscriptions"][0]["disconnectTime"].is_string());
}
