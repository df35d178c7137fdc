//! What the schema and the webhooks let a TenantControlPlane say.

use serde_json::json;

use crate::datastores::etcd::authority;
use crate::datastores::host::{Host, etcd};
use crate::harness::yaml;

#[test]
fn a_tenant_gets_its_defaults_and_a_bad_change_is_refused_with_its_cause() {
    let mut host = Host::new("hosted-admission");
    host.api.apply(&etcd(authority()).data_store("default").to_string());
    host.create(
        "eu",
        "default",
        yaml("{dataStore: null, dataStoreSchema: eu, networkProfile: {serviceCidr: 10.32.0.0/24}}"),
    );
    let spec = host.api.get("tcp", "eu").unwrap()["spec"].take();
    let (network, deployment) = (&spec["networkProfile"], &spec["controlPlane"]["deployment"]);
    let defaults =
        json!([spec["dataStore"], deployment["replicas"], network["serviceCidrs"], network["dnsServiceIPs"]]);
    assert_eq!(defaults, yaml("[default, 2, [10.32.0.0/24], [10.32.0.10]]"));

    let refused = |change: &str, cause: &str| {
        let refusal = host.api.try_patch("tcp", "eu", json!({"spec": yaml(change)})).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{change}: {refusal}");
    };
    refused("kubernetes: {version: v1.33.0}", "cannot downgrade from 1.34 to 1.33");
    refused("kubernetes: {version: v1.36.0}", "upgrade to 1.35 first");
    refused("kubernetes: {version: v1.99.0}", "upgrade to 1.35 first");
    refused("kubernetes: {kubelet: {preferredAddressTypes: [Hostname, Hostname]}}", "Duplicate value");
    refused("kubernetes: {admissionControllers: [Nonsense]}", "Unsupported value");
    refused("dataStore: elsewhere", "there is no DataStore \"elsewhere\"");
    refused("dataStore: null", "cannot be unset");
    refused("dataStoreSchema: other", "cannot be changed");
    refused("networkProfile: {clusterDomain: other.local}", "cannot be changed");
    refused("networkProfile: {loadBalancerClass: a.example/b}", "need the serviceType LoadBalancer");
    refused("networkProfile: {dnsServiceIPs: [10.96.0.10]}", "is not an address in 10.32.0.0/24");
    refused("controlPlane: {ingress: {}, gateway: {}}", "not both");
    refused("addons: {konnectivity: {agent: {replicas: 2}}}", "unset or 0 for a DaemonSet");
    refused("controlPlane: {deployment: {additionalContainers: [{name: a, imag: b}]}}", "imag");
    refused(
        "controlPlane: {deployment: {additionalVolumeMounts: {scheduler: [{name: a, mountPath: /a}]}}}",
        "Not found",
    );

    let kine = r#"{"spec": {"controlPlane": {"deployment": {"extraArgs": {"kine": ["--debug"]}}}}}"#;
    let warned = host.api.kubectl(&["patch", "tcp", "eu", "--type=merge", "-p", kine]);
    assert!(warned.code == Some(0) && warned.stderr.contains("kine have no effect"), "{warned:?}");

    let crd = "tenantcontrolplanes.kamaji.clastix.io";
    host.api.kubectl(&["delete", "crd", crd, "--dry-run=server"]).fails(1, "delete every tenant first");

    host.kill();
    host.api.patch("tcp", "eu", yaml("metadata: {finalizers: null}"));
    host.api.delete("tcp", "eu");
    host.api.wait_gone("tcp", "eu");
}
