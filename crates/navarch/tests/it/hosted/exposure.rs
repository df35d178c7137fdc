//! Addresses, load balancers and Gateways, and what a tenant has while it waits for them.

use navarch_hosted::access;
use serde_json::{Value, json};

use super::tenant::Tenant;
use crate::datastores::etcd::authority;
use crate::datastores::host::{Host, etcd};
use crate::harness::{eventually, yaml};

#[test]
fn a_tenant_gets_as_far_as_its_inputs_allow_and_says_what_it_waits_for() {
    let host = Host::new("hosted-waits");
    let mut late = etcd(authority());
    host.api.apply(&late.data_store("late").to_string());
    host.api.apply("{apiVersion: v1, kind: Service, metadata: {name: eu}, spec: {ports: [{port: 80}]}}");
    host.create(
        "eu",
        "late",
        yaml("{controlPlane: {service: {serviceType: LoadBalancer}}, networkProfile: {address: null}}"),
    );
    let eu = Tenant::of(&host.api, "eu");
    assert!(host.reason("tcp", "eu", "Ready", "NameTaken").contains("Service hosted-waits/eu already exists"));

    host.api.delete("service", "eu");
    host.patch("eu", yaml("metadata: {labels: {try: again}}"));
    host.reason("tcp", "eu", "Ready", "NoAddress");
    assert!(eu.secret("scheduler-kubeconfig").contains_key("scheduler.conf"));

    host.api.patch_status("service", "eu", yaml("loadBalancer: {ingress: [{hostname: localhost}]}"));
    host.reason("tcp", "eu", "Ready", "DataStoreNotReady");
    assert_eq!(host.api.get("tcp", "eu").unwrap()["status"]["controlPlaneEndpoint"], "localhost:1");
    assert_eq!(access::parse(&eu.secret("admin-kubeconfig")["admin.conf"]).unwrap().server, "https://localhost:1");
    assert!(host.api.wait_event("eu", "Waiting").contains(": "));

    late.start();
    assert!(eu.template().to_string().contains("--advertise-address=127.0.0.1"));
    host.api.patch_status("service", "eu", yaml("loadBalancer: {ingress: [{ip: 127.0.0.2}]}"));
    host.api.wait_for("deployment", "eu", |it| it["spec"].to_string().contains("--advertise-address=127.0.0.2"));

    eu.patch_spec(yaml("controlPlane: {service: {allocateLoadBalancerNodePorts: false}}"));
    eu.reconciled();
    assert!(host.api.get("service", "eu").unwrap()["spec"]["ports"][0]["nodePort"].is_null());
    let node_port = "{serviceType: NodePort, allocateLoadBalancerNodePorts: null}";
    eu.patch_spec(yaml(&format!(
        "{{controlPlane: {{service: {node_port}}}, networkProfile: {{address: 127.0.0.1, port: 31443}}}}"
    )));
    assert_eq!(eu.reconciled()["controlPlaneEndpoint"], "127.0.0.1:31443");
    assert_eq!(host.api.get("service", "eu").unwrap()["spec"]["ports"][0]["nodePort"], 31443);

    routes_through_a_gateway(&host, &eu);
    host.api.delete("tcp", "eu");
    host.api.wait_gone("tcp", "eu");
}

fn routes_through_a_gateway(host: &Host, eu: &Tenant) {
    let spec = yaml(
        "{controlPlane: {gateway: {hostname: eu.example, parentRefs: [{name: edge}]}}, addons: {konnectivity: {server: {port: 31132}}}}",
    );
    let refusal = host.api.try_patch("tcp", "eu", json!({"spec": spec})).unwrap_err();
    assert!(refusal.to_string().contains("install the Gateway API"), "{refusal}");

    ["TLSRoute", "Gateway"].into_iter().for_each(|kind| drop(host.api.apply(&gateway_api(kind).to_string())));
    let listeners = "[{name: api, protocol: TLS, port: 443}, {name: web, protocol: HTTP, port: 80}]";
    let kind = "apiVersion: gateway.networking.k8s.io/v1, kind: Gateway";
    let programmed = "{conditions: [{type: Programmed, status: 'True'}]}";
    host.api.apply(&format!(
        "{{{kind}, metadata: {{name: edge}}, spec: {{listeners: {listeners}}}, status: {programmed}}}"
    ));
    eu.patch_spec(spec);
    eu.reconciled();
    let tunnel = eventually("the route", || host.api.get("tlsroute", "eu-konnectivity"));
    assert_eq!(tunnel["spec"]["parentRefs"], yaml("[{name: edge, sectionName: konnectivity-server, port: 31132}]"));

    let accepted =
        "[{type: Accepted, status: 'True', reason: Accepted, message: '', lastTransitionTime: '2026-01-01T00:00:00Z'}]";
    let status =
        format!("status: {{parents: [{{parentRef: {{name: edge}}, controllerName: a/b, conditions: {accepted}}}]}}");
    host.api.patch("tlsroute", "eu", yaml(&status));
    let points = yaml("[{type: Hostname, value: 'https://eu.example:443', port: 443}]");
    host.api.wait_for("tcp", "eu", |it| it["status"]["kubernetesResources"]["gateway"]["accessPoints"] == points);
}

/// A CRD with the name of the Gateway API's, and no schema.
fn gateway_api(kind: &str) -> Value {
    let (plural, open) =
        (format!("{}s", kind.to_lowercase()), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.gateway.networking.k8s.io"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "gateway.networking.k8s.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": open}}],
        },
    })
}
