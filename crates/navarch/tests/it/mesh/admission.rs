//! The webhooks on real API servers, and the delivery of Meshes and rules.

use super::*;
use crate::harness::{eventually, meshed};

const DATAPLANE: &str = "spec: {networking: {address: 127.0.1.1, inbound: [{port: 80, tags: {dubbo.io/service: vm}}]}}";

fn route(mesh: &str) -> String {
    object(
        "ConditionRoute",
        "$NAMESPACE",
        &format!("mesh: {mesh}, spec: {{scope: service, key: a.B, conditions: ['=> v=1']}}"),
    )
}

#[test]
fn each_side_refuses_what_is_not_its_own_or_not_sound() {
    let fleet = meshed();
    let test = fleet.namespace("refusals");
    let (hub, member) = (&test.hub, test.member(1));
    let dataplane = |mesh: &str| object("Dataplane", "vm", &format!("mesh: {mesh}, {DATAPLANE}"));
    check_refused(hub.try_apply(&dataplane("default")), 403, "do this in a member");
    check_refused(member.try_apply(&route("default")), 403, "do this on the hub");
    check_refused(member.try_delete("mesh", "default"), 403, "do this on the hub");
    check_refused(member.try_apply(&dataplane("absent")), 500, "there is no Mesh \"absent\"");
    check_refused(hub.try_apply(&route("absent")), 400, "there is no Mesh absent");
    check_refused(hub.try_apply(&route("''")), 422, "mesh: is missing");
    check_refused(hub.try_apply(&route("default").replace("=> v=1", "a => b => c")), 422, "spec.conditions[0]");
    check_refused(hub.try_apply(&object("Mesh", "$NAMESPACE", "spec: {mtls: {enabledBackend: a}}")), 422, "mutual TLS");
    hub.within("karmada-es-member1").wait_for("zonesummary", "clients", |_| true);
    check_refused(hub.try_delete("zone", "member1"), 400, "is connected");
}

#[test]
fn a_dataplane_is_admitted_and_served_only_within_its_namespaces_rights() {
    let fleet = meshed();
    let test = fleet.namespace("bounds");
    let (member, plain) = (test.member(1), test.name.as_str());
    let dataplane = |name: &str, service: &str| {
        object("Dataplane", name, &format!("mesh: default, {}", DATAPLANE.replace("vm", service)))
    };
    let annotate = |key: &str, value: &str| {
        test.hub.patch("namespace", &test.name, json!({"metadata": {"annotations": {key: value}}}));
        member.wait_for("namespace", &test.name, |it| it["metadata"]["annotations"][key] == value);
    };
    let wait_served = |service: &str, expected: &str| {
        ["member1", "member2"].into_iter().for_each(|zone| wait_told(&fleet, zone, service, expected));
    };
    check_refused(member.try_apply(&dataplane("foreign", "pay_bank_svc_80")), 403, "belongs to namespace bank");
    check_refused(member.try_apply(&dataplane("plain", plain)), 403, "navarch.io/allowed-mesh-services");
    annotate("navarch.io/allowed-mesh-services", plain);
    member.apply(&dataplane("plain", plain));
    member.apply(&dataplane("own", &tag(plain)));
    wait_served(plain, "member1=127.0.1.1");

    annotate("navarch.io/allowed-mesh-services", "other");
    wait_served(plain, "");
    wait_served(&tag(plain), "member1=127.0.1.1");
    assert!(member.wait_event("plain", "DataplaneNotServed").contains("may not offer"));
    assert_eq!(listed(&fleet, "member1", plain).unwrap()["endpoints"]["member1"], Value::Null);
    member.patch("dataplane", "plain", json!({"metadata": {"labels": {"still": "editable"}}}));

    annotate("dubbo.io/mesh", "another");
    wait_served(&tag(plain), "");
    check_refused(member.try_apply(&dataplane("late", &tag(plain))), 403, "may not use Mesh \"default\"");
    ["plain", "own"].into_iter().for_each(|name| member.delete("dataplane", name));
}

#[test]
fn a_mesh_and_its_rules_reach_every_zone_and_leave_together() {
    let fleet = meshed();
    let test = fleet.namespace("retail");
    let (hub, member, name) = (&test.hub, test.member(2), test.name.as_str());
    member.apply(SERVICE);
    start_pod(member, "a", "127.0.1.1", json!({}));
    member.wait_for("dataplane", "a", |it| it["mesh"] == "default");
    hub.patch("namespace", name, json!({"metadata": {"annotations": {"dubbo.io/mesh": name}}}));
    assert!(member.wait_event("a", "FailedToGenerateDubboDataplane").contains("there is no Mesh"));

    let mesh = hub.apply(&object("Mesh", name, "spec: {}"));
    let rule = hub.apply(&route(name));
    let owner =
        json!({"apiVersion": "dubbo.io/v1alpha1", "kind": "Mesh", "name": name, "uid": mesh["metadata"]["uid"]});
    assert_eq!(
        (&rule["metadata"]["ownerReferences"], &rule["metadata"]["labels"]),
        (&json!([owner]), &json!({"dubbo.io/mesh": name}))
    );
    for member in &test.members {
        let copy = member.wait_for("conditionroute", name, |_| true);
        assert_eq!(
            (&copy["spec"], &copy["mesh"], &copy["metadata"]["ownerReferences"]),
            (&rule["spec"], &rule["mesh"], &Value::Null)
        );
    }
    member.wait_for("dataplane", "a", |it| it["mesh"] == name);

    let (tag, port) = (tag(name), fleet.port("member1-xds"));
    let told = |namespace: &str| client::plain(port, &format!("a.{namespace}"), &tag)?.endpoints();
    eventually_eq("what a client of the Mesh is told", "member2=127.0.1.1", || told(name));
    eventually_eq("what any other is told", "", || told("default"));
    check_refused(hub.try_delete("mesh", name), 400, "still has Dataplanes (in member2)");
    member.delete("pod", "a");
    eventually("the Mesh's deletion", || hub.try_delete("mesh", name));
    for member in &test.members {
        member.wait_gone("conditionroute", name);
        member.wait_gone("mesh", name);
    }
}
