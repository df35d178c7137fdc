//! Services that are shared between clusters, in both ways, starting from the examples.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::*;
use crate::pull::edge::{Edge, NAME, WORKS};

const SHARED: &str = include_str!("../../../../examples/services/shared.yaml");
pub const IMPORTED: &str = include_str!("../../../../examples/services/imported.yaml");
const DISPATCHED: &str = "EndpointSliceDispatched";

pub fn shared_service(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: networking.karmada.io/v1alpha1, kind: MultiClusterService, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
    )
}

/// A slice that no controller manages, with addresses that are reserved for documentation.
pub fn slice(service: &str, hosts: &[u8]) -> Value {
    let endpoint =
        |host| json!({"addresses": [format!("192.0.2.{host}")], "conditions": {"ready": true}, "nodeName": "node-1"});
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": format!("{service}-1"), "labels": {"kubernetes.io/service-name": service}},
        "endpoints": hosts.iter().map(endpoint).collect::<Value>(),
        "ports": [{"name": "http", "protocol": "TCP", "port": 80}],
    })
}

/// Waits until the slices of `service` whose names start with `prefix` have this many endpoints.
#[track_caller]
pub fn wait_endpoints(api: &Api, service: &str, prefix: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{count} endpoints of {service} in {}", api.name), || {
        let mut slices = api.select("endpointslices", &format!("kubernetes.io/service-name={service}"))?;
        slices.retain(|slice| slice["metadata"]["name"].as_str().unwrap().starts_with(prefix));
        let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        ensure!(endpoints.count() == count && (count > 0 || slices.is_empty()), "{:#}", json!(slices));
        Ok(slices)
    })
}

#[track_caller]
fn wait_condition(api: &Api, kind: &str, type_: &str, reason: &str, text: &str) -> Value {
    api.wait_for(kind, "hello", |object| {
        let found = condition(object, type_);
        found["reason"] == reason && found["message"].as_str().is_some_and(|message| message.contains(text))
    })
}

fn with_success_events(hint: &str) -> Namespace<'static> {
    let test = shared().namespace(hint);
    test.hub.patch(
        "namespace",
        &test.name,
        json!({"metadata": {"annotations": {"navarch.io/success-events": "true"}}}),
    );
    test
}

#[test]
fn consumers_follow_the_endpoints_of_a_multi_cluster_service() {
    let test = with_success_events("shared-service");
    let (hub, navarch) = (&test.hub, |args: &[&str]| test.fleet.navarch(&[args, &["-n", &test.name]].concat()));
    hub.apply(&policy("services", "Service", &only("member3")));
    hub.apply(&shared_service(
        "hello",
        "types: [CrossCluster], providerClusters: [{name: member1}], consumerClusters: [{name: member2}]",
    ));
    wait_condition(hub, "mcs", "ServiceApplied", "ServiceAppliedFailed", "is not on the hub");

    hub.apply(SHARED);
    test.wait_placed("service", "hello", "member1 member2");
    let slices = wait_endpoints(test.member(2), "hello", "member1-hello-", 2);
    let endpoint = slices.iter().find_map(|slice| slice["endpoints"].get(0)).unwrap();
    assert!(endpoint["nodeName"].is_null() && endpoint["targetRef"].is_null(), "{endpoint}");
    wait_condition(hub, "mcs", DISPATCHED, "EndpointSliceDispatchedSucceed", "of member1 are dispatched");
    hub.wait_event("hello", "SyncServiceSucceed");
    hub.wait_event("hello", "DispatchEndpointSliceSucceed");
    let explained = navarch(&["explain", "mcs/hello"]).ok();
    assert!(explained.contains(&format!("MultiClusterService {}/hello", test.name)), "{explained}");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/services/shared.yaml");
    let planned = navarch(&["plan", "--live", "-f", example, "-o", "json"]).json();
    assert_eq!(planned["workloads"], json!([]));

    hub.patch("deployment", "hello", json!({"spec": {"replicas": 3}}));
    wait_endpoints(test.member(2), "hello", "member1-", 3);

    // Every cluster consumes. member2 provides its empty slice, and not what it has from member1.
    let providers = ["member1", "member2", "missing"].map(|name| json!({"name": name}));
    hub.patch("mcs", "hello", json!({"spec": {"providerClusters": providers, "consumerClusters": null}}));
    wait_endpoints(test.member(3), "hello", "member1-", 3);
    assert_eq!(hub.wait_event("hello", "ClusterNotFound"), "provider missing is not in the fleet");
    eventually("member2's empty slice", || {
        let slices = test.member(1).select(
            "endpointslices",
            "endpointslice.kubernetes.io/managed-by=endpointslice-dispatch-controller.karmada.io",
        )?;
        let is_own = |slice: &Value| slice["metadata"]["name"].as_str().unwrap().starts_with("member2-hello-");
        ensure!(!slices.is_empty() && slices.iter().all(is_own), "{:#}", json!(slices));
        Ok(())
    });

    hub.delete("mcs", "hello");
    hub.wait_gone("mcs", "hello");
    test.wait_placed("service", "hello", "member3");
    wait_endpoints(test.member(3), "hello", "member", 0);
    assert!(
        hub.get("service", "hello").unwrap()["metadata"]["labels"]["resourcetemplate.karmada.io/claimed-by"].is_null()
    );
}

#[test]
fn an_import_gets_the_exported_endpoints_and_an_address_in_each_cluster() {
    let test = with_success_events("imported-service");
    let (hub, consumer) = (&test.hub, test.member(3));
    test.member(1).apply(&deployment("hello", 1));
    hub.apply(IMPORTED);
    wait_condition(hub, "serviceexport", "Valid", "NoService", "member1 has no Service");

    test.member(1).apply("{apiVersion: v1, kind: Service, metadata: {name: hello}, spec: {selector: {app: hello}, ports: [{name: http, port: 80}]}}");
    let slices = wait_endpoints(consumer, "derived-hello", "imported-member1-hello-", 1);
    let labels = &slices[0]["metadata"]["labels"];
    assert_eq!(labels["multicluster.kubernetes.io/service-name"], "hello");
    assert_eq!(labels["multicluster.kubernetes.io/source-cluster"], "member1");
    wait_condition(hub, "serviceexport", "Ready", "Exported", "member1");
    let import = wait_condition(hub, "serviceimport", "Ready", "Ready", "member1");
    assert_eq!(import["status"]["clusters"], json!([{"cluster": "member1"}]));
    hub.wait_event("hello", "SyncDerivedServiceSucceed");

    // The address follows the derived Service, outlasts an edit, and is no drift.
    let wait_address = || {
        eventually("the import's address", || {
            let (service, import) =
                (consumer.get("service", "derived-hello")?, consumer.get("serviceimport", "hello")?);
            ensure!(import["spec"]["ips"] == service["spec"]["clusterIPs"], "{import}");
            Ok(())
        });
    };
    wait_address();
    consumer.delete("service", "derived-hello");
    wait_address();
    hub.patch("serviceimport", "hello", json!({"spec": {"ports": [{"name": "web", "port": 80}]}}));
    wait_condition(hub, "serviceexport", "Conflict", "PortConflict", "web/TCP");
    consumer.wait_for("service", "derived-hello", |service| service["spec"]["ports"][0]["name"] == "web");
    consumer.wait_for("serviceimport", "hello", |import| import["spec"]["ports"][0]["name"] == "web");
    wait_address();
    let binding = hub.wait_binding("hello-serviceimport", "FullyApplied", "True", "");
    assert!(!binding["status"].to_string().contains("navarch.io/drift"), "{binding:#}");

    hub.patch("serviceimport", "hello", json!({"spec": {"type": "Headless"}}));
    consumer.wait_for("service", "derived-hello", |service| service["spec"]["clusterIP"] == "None");
    consumer.wait_for("serviceimport", "hello", |import| import["spec"]["ips"].is_null());

    hub.delete("serviceexport", "hello");
    wait_endpoints(hub, "derived-hello", "", 0);
    wait_endpoints(consumer, "derived-hello", "", 0);
    hub.delete("serviceimport", "hello");
    hub.wait_gone("service", "derived-hello");
    consumer.wait_gone("service", "derived-hello");

    // A user's own Service of that name stays on the hub.
    hub.apply("{apiVersion: v1, kind: Service, metadata: {name: derived-hello}, spec: {ports: [{port: 80}]}}");
    hub.apply(IMPORTED);
    wait_condition(hub, "serviceimport", "Ready", "Failed", "is left alone");
    consumer.wait_for("serviceimport", "hello", |import| import["metadata"]["deletionTimestamp"].is_null());
    hub.wait_binding("hello-serviceimport", "FullyApplied", "True", "");
    assert_eq!(consumer.find("service", "derived-hello").unwrap(), None);
}

#[test]
fn admission_refuses_what_cannot_work_and_warns_of_what_is_ignored() {
    let test = shared().namespace("service-admission");
    let refusal = |api: &Api, name, spec| api.try_apply(&shared_service(name, spec)).unwrap_err().to_string();
    assert!(refusal(&test.hub, "web", "types: [CrossCluster, LoadBalancer]").contains("several types"));
    assert!(refusal(&test.hub, "1web", "types: [CrossCluster]").contains("cannot name a Service"));
    assert!(refusal(&test.hub.within("default"), "kubernetes", "types: [CrossCluster]").contains("own API server"));
    let stored = test.hub.apply(&shared_service("web", "types: [LoadBalancer]"));
    assert!(stored["metadata"]["labels"]["multiclusterservice.karmada.io/permanent-id"].is_string());
    assert!(refusal(&test.hub, "web", "types: [CrossCluster]").contains("cannot be changed"));

    // It overwrites the members' Services, so its author must be one who may write those.
    test.hub.apply(&grant("Role", "{apiGroups: [networking.karmada.io], resources: ['*'], verbs: ['*']}"));
    let author = test.hub.acting_as(&test.name);
    eventually_eq("a refusal", true, || {
        Ok(refusal(&author, "own", "types: [CrossCluster]").contains("create services"))
    });

    let import = json!({
        "apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ServiceImport",
        "metadata": {"name": "a".repeat(56)}, "spec": {"type": "Headless", "ports": []},
    });
    let applied = run(test.hub.kubectl_command().args(["create", "-f", "-"]), &import.to_string());
    assert!(applied.stderr.contains("at most 55 characters"), "{applied:?}");
}

#[test]
fn an_agent_reports_endpoints_with_no_right_but_to_write_statuses() {
    let edge = Edge::up(&[]);
    edge.register(edge.fleet.port("hub-apiserver"), &["--no-deploy"]).ok();
    let _agent = edge.agent();
    edge.wait_ready();
    let test = edge.fleet.namespace("pulled-service");
    let (hub, member) = (&test.hub, test.member(1));
    hub.apply("{apiVersion: v1, kind: Service, metadata: {name: hello}, spec: {ports: [{name: http, port: 80}]}}");
    hub.apply(&shared_service("hello", "types: [CrossCluster]"));
    member.apply(&slice("hello", &[1, 2]).to_string());
    member.apply(&slice("private", &[3]).to_string());
    wait_condition(hub, "mcs", DISPATCHED, "EndpointSliceDispatchedSucceed", "of edge are dispatched");

    hub.apply(&IMPORTED.replace("member1", NAME).replace("member3", NAME));
    wait_endpoints(member, "derived-hello", "imported-edge-hello-1", 2);
    member.wait_for("serviceimport", "hello", |import| import["spec"]["ips"][0].is_string());
    member.apply(&slice("hello", &[1]).to_string());
    wait_endpoints(member, "derived-hello", "imported-edge-hello-1", 1);
    let reports = || hub.within(WORKS).select("work", "multiclusterservice.karmada.io/namespace");
    assert!(!json!(reports().unwrap()).to_string().contains("192.0.2.3"));

    hub.delete("mcs", "hello");
    hub.delete("serviceexport", "hello");
    wait_endpoints(member, "derived-hello", "", 0);
    eventually_eq("the request to go", 0, || Ok(reports()?.len()));
}
