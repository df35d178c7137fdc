//! A hub with hosted control planes and the mesh.

use jiff::{SignedDuration, Timestamp};
use navarch_pki::Authority;
use serde_json::json;

use super::installation::{Installation, tag_image};
use super::traffic;
use crate::harness::*;
use crate::pods::{KUBE_REGISTRY, KUBE_TAG};

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_tenant_runs_on_the_default_store_and_joins_the_hub() {
    let it = Installation::new("parts", 2);
    it.install(&["--with-hosting", "--with-mesh", "--replicas=1"]);
    let hub = it.hub();
    assert!(hub.list("dataplanes").unwrap().is_empty());
    a_second_hub_has_an_external_etcd_and_a_supplied_authority(&it);

    it.host.apply(&format!(
        "
apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata: {{name: guest, labels: {{navarch.io/join: 'true'}}}}
spec:
  controlPlane:
    deployment: {{replicas: 1, registrySettings: {{registry: {KUBE_REGISTRY}}}}}
    service: {{serviceType: ClusterIP}}
  kubernetes: {{version: {KUBE_TAG}, kubelet: {{cgroupfs: systemd}}}}
"
    ));
    it.host.wait_for("tenantcontrolplane", "guest", |it| {
        it["status"]["kubernetesResources"]["version"]["status"] == "Ready"
    });
    hub.wait_for("cluster", "guest", |cluster| condition(cluster, "Ready")["status"] == "True");
    rotate_authority(&it, &[]);
    let hub = it.hub();
    it.host.patch("tenantcontrolplane", "guest", json!({"metadata": {"labels": {"after": "rotation"}}}));
    hub.wait_for("cluster", "guest", |cluster| cluster["metadata"]["labels"]["after"] == "rotation");
    hub.raw("/apis/cluster.karmada.io/v1alpha1/clusters/guest/proxy/version").unwrap();
    it.navarch("deinit", &[]).fails(1, "delete the hosted clusters first");

    it.host.delete("tenantcontrolplane", "guest");
    it.host.wait_gone("tenantcontrolplane", "guest");
    hub.wait_gone("cluster", "guest");
    it.navarch("deinit", &["--purge-data", "--yes"]).ok();
    let kinds = "datastores,validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles,secrets,pvc";
    let left = it.host.kubectl(&["get", kinds, "-o", "name"]).ok();
    assert!(!left.contains("navarch") && !left.contains("datastore"), "{left}");
}

/// The first hub's second etcd stands for one that the user runs.
fn a_second_hub_has_an_external_etcd_and_a_supplied_authority(first: &Installation) {
    let it = Installation::new("second", 0);
    it.init(&["--image=a", "--with-hosting"]).fails(2, "parts/navarch-hosted already hosts control planes");
    let secret = |name: &str, field: &str, data| {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, field: data}).to_string()
    };
    let etcd = &first.host.get("secret", "navarch-datastore-cert").unwrap()["data"];
    let authority = Authority::generate("supplied", Timestamp::now(), SignedDuration::from_hours(48)).unwrap();
    let own = authority.credential();
    it.host.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    it.host.apply(&secret(
        "store",
        "data",
        json!({"ca.crt": etcd["ca.crt"], "tls.crt": etcd["root.crt"], "tls.key": etcd["root.key"]}),
    ));
    it.host.apply(&secret("authority", "stringData", json!({"tls.crt": own.certificate, "tls.key": own.key})));

    it.install(&[
        "--external-etcd-servers=https://navarch-datastore-client.parts.svc:2379",
        "--external-etcd-secret=store",
        "--external-etcd-key-prefix=/second-hub",
        "--ca-secret=authority",
        "--replicas=1",
    ]);

    assert!(it.host.list("statefulsets").unwrap().is_empty());
    let trusted = || it.hub().within("kube-system").get("configmap", "extension-apiserver-authentication").unwrap();
    assert_eq!(trusted()["data"]["client-ca-file"], own.certificate);

    it.navarch("rotate authority", &["--yes", "--ca-secret=authority"])
        .fails(2, "has the key of the present authority");
    let next = Authority::generate("supplied", Timestamp::now(), SignedDuration::from_hours(24 * 800)).unwrap();
    let next = next.credential();
    it.host.apply(&secret("next", "stringData", json!({"tls.crt": next.certificate, "tls.key": next.key})));
    rotate_authority(&it, &["--ca-secret=next"]);
    assert_eq!(trusted()["data"]["client-ca-file"], next.certificate);
    crate::pods::navarch(&["doctor", "--kubeconfig", it.kubeconfig().to_str().unwrap()]).ok();
    new_kubernetes_images_refuse_no_request(&it);
}

fn rotate_authority(it: &Installation, flags: &[&str]) {
    it.navarch("rotate authority", &[&["--yes", "--output", it.kubeconfig().to_str().unwrap()], flags].concat()).ok();
}

fn new_kubernetes_images_refuse_no_request(it: &Installation) {
    for program in ["kube-apiserver", "kube-controller-manager"] {
        tag_image(&format!("{KUBE_REGISTRY}/{program}:{KUBE_TAG}"), &format!("{KUBE_REGISTRY}/{program}:next"));
    }
    let hub = it.hub();
    let upgrade = || {
        it.init(&["--kube-image-tag=next"]).ok();
        eventually_eq("the old pod to go", 1, || Ok(it.host.select("pods", "app=karmada-apiserver")?.len()));
    };
    traffic::none_refused_during(|| hub.clone(), upgrade);
    let manager = it.pods("kube-controller-manager").remove(0);
    assert!(manager["spec"]["containers"][0]["image"].as_str().unwrap().ends_with(":next"));
}
