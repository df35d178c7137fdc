//! The operator and its hubs, all running the image that `cargo xtask image` writes.

use serde_json::json;

use super::{ETCD_IMAGE, KUBE_REGISTRY, KUBE_TAG, admin, await_working, host, minimal_image, navarch};
use crate::harness::{Api, BackupKey, condition, config_map, eventually, eventually_eq};
use crate::operator::karmada;

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn karmada_objects_give_working_hubs_that_are_repaired_and_removed() {
    let (host, image) = (host().within("hubs"), minimal_image());
    host.apply(
        "{apiVersion: v1, kind: Namespace, metadata: {name: hubs, labels: {pod-security.kubernetes.io/enforce: restricted}}}",
    );
    the_image_is_not_root_by_itself(&host, image);
    navarch(&["operator", "install", "--image", image, "--wait", "3m"]).ok();

    let (etcd_repository, etcd_tag) = ETCD_IMAGE.split_once(':').unwrap();
    let mut spec = json!({
        "privateRegistry": {"registry": KUBE_REGISTRY},
        "components": {
            "etcd": {"local": {"imageRepository": etcd_repository, "imageTag": etcd_tag}},
            "karmadaAPIServer": {"imageTag": KUBE_TAG, "serviceType": "NodePort"},
            "karmadaControllerManager": {"imageRepository": "karmada/karmada-controller-manager"},
        },
    });
    let durable = karmada("one", &spec.to_string());
    host.apply(&durable);
    let one = await_hub(&host, "one");
    spec["components"]["etcd"]["local"]["volumeData"] = json!({"emptyDir": {}});
    host.apply(&karmada("two", &spec.to_string()));
    let two = await_hub(&host, "two");
    one.apply("{apiVersion: v1, kind: Secret, metadata: {name: mine}, stringData: {a: b}}");
    assert_eq!(two.find("secret", "mine").unwrap(), None);

    // The operator keeps repairing the hub meanwhile.
    let (key, backup) = (BackupKey::generate(), tempfile::NamedTempFile::new().unwrap());
    let on_two = |args: &[&str]| navarch(&[args, &["-n", "hubs", "--prefix=two-karmada"]].concat()).ok();
    two.apply(&config_map("saved", "{}"));
    on_two(&["backup", "-f", backup.path().to_str().unwrap(), &key.recipient]);
    two.delete("configmap", "saved");
    on_two(&["rotate", "encryption-key"]);
    on_two(&["restore", "-f", backup.path().to_str().unwrap(), &key.identity, "--overwrite", "--yes"]);
    await_hub(&host, "two").get("configmap", "saved").unwrap();

    host.delete("karmada", "two");
    host.wait_gone("karmada", "two");
    for kind in ["pod", "deployment", "statefulset", "service", "secret", "configmap"] {
        assert_eq!(host.select(kind, "navarch.io/hub=two-karmada").unwrap().len(), 0, "{kind}");
    }

    let lost = host.get("deployment", "one-karmada-controller-manager").unwrap();
    host.delete("deployment", "one-karmada-controller-manager");
    host.wait_for("deployment", "one-karmada-controller-manager", |it| {
        it["metadata"]["uid"] != lost["metadata"]["uid"] && it["status"]["readyReplicas"] == 1
    });
    await_hub(&host, "one");

    host.delete("karmada", "one");
    host.wait_gone("karmada", "one");
    assert_eq!(host.select("pod", "navarch.io/hub").unwrap().len(), 0);
    host.apply(&durable);
    assert_eq!(await_hub(&host, "one").get("secret", "mine").unwrap()["data"]["a"], "Yg==");

    host.patch("karmada", "one", json!({"metadata": {"annotations": {"navarch.io/purge-data": "true"}}}));
    host.delete("karmada", "one");
    host.wait_gone("karmada", "one");
    assert_eq!((host.list("pvc").unwrap().len(), host.list("secret").unwrap().len()), (0, 0));
    navarch(&["operator", "uninstall"]).ok();
    host.delete("namespace", "hubs");
}

/// A kubelet refuses this pod unless the image itself names a user that is not root.
fn the_image_is_not_root_by_itself(host: &Api, image: &str) {
    let context = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = json!({"name": "a", "image": image, "args": ["version"], "securityContext": context});
    let spec = json!({"restartPolicy": "Never", "containers": [container]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "version"}, "spec": spec});
    eventually("the pod to be admitted", || host.try_apply(&pod.to_string()));
    host.wait_for("pod", "version", |pod| pod["status"]["phase"] == "Succeeded");
    eventually_eq("its output", concat!("navarch ", env!("CARGO_PKG_VERSION"), "\n"), || {
        host.kubectl(&["logs", "version"]).result()
    });
}

fn await_hub(host: &Api, name: &str) -> Api {
    let waited = host.kubectl(&["wait", "karmada", name, "--for=condition=Ready", "--timeout=8m"]).result();
    let object = host.get("karmada", name).unwrap();
    assert!(waited.is_ok(), "{:#}", condition(&object, "Ready"));
    assert!(object["status"]["kubernetesVersion"].as_str().unwrap().starts_with(KUBE_TAG));
    let hub = admin(host, object["status"]["secretRef"]["name"].as_str().unwrap());
    await_working(&hub);
    hub
}
