//! A hub with hosted control planes and the mesh.

use super::installation::Installation;
use crate::harness::*;
use crate::pods::{KUBE_REGISTRY, KUBE_TAG};

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_tenant_runs_on_the_default_store_and_joins_the_hub() {
    let it = Installation::new("parts", 2);
    it.install(&["--with-hosting", "--with-mesh", "--replicas=1"]);
    let hub = it.hub();
    assert!(hub.list("dataplanes").unwrap().is_empty());
    let other = ["init", "--namespace=second", "--image=a", "--with-hosting"];
    crate::pods::navarch(&other).fails(2, "parts/navarch-hosted already hosts control planes");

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
    it.navarch("deinit", &[]).fails(1, "delete the hosted clusters first");

    it.host.delete("tenantcontrolplane", "guest");
    it.host.wait_gone("tenantcontrolplane", "guest");
    hub.wait_gone("cluster", "guest");
    it.navarch("deinit", &["--purge-data"]).ok();
    let kinds = "datastores,validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles,secrets,pvc";
    let left = it.host.kubectl(&["get", kinds, "-o", "name"]).ok();
    assert!(!left.contains("navarch") && !left.contains("datastore"), "{left}");
}
