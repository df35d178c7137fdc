//! Pods that have nothing but their annotation call each other with mutual TLS.

use std::process::Command;

use serde_json::{Value, json};

use super::chart::{install, uninstall};
use super::{IMAGE, host};
use crate::grpc::mtls::{DENIED, PURGE, WHO, builtin, deny_purge};
use crate::harness::grpc::{Library, Peer, python};
use crate::harness::{Api, condition, eventually, run};

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn annotated_pods_call_each_other_with_their_accounts_identities() {
    let (system, shop) = (host().within("mesh"), host().within("shop"));
    install(&system, &format!("image={IMAGE},hub.enabled=false,mesh.enabled=true,mesh.replicas=1"));
    shop.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}");
    shop.wait_for("mesh", "default", |_| true);
    let mtls = json!({"spec": {"mtls": {"enabledBackend": "a", "backends": [builtin("a", "24h")]}}});
    eventually("the Mesh to be admitted", || shop.try_patch("mesh", "default", mtls.clone()));
    shop.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {selector: {app: cart}, ports: [{port: 7000}]}}",
    );

    let mut server = start(&shop, "cart", Library::Python);
    server.serve_by_xds("cart", "0.0.0.0:7000", false);
    let mut clients = [("web", Library::Python), ("till", Library::Node)].map(|(name, library)| {
        let mut client = start(&shop, name, library);
        client.reaches(WHO, &[&format!("spiffe://default/ns/shop/sa/{name}")]);
        client
    });
    shop.apply(&deny_purge());
    clients.iter_mut().for_each(|client| client.reaches(PURGE, &[DENIED]));

    drop((server, clients));
    shop.delete("namespace", "shop");
    shop.wait_gone("namespace", "shop");
    shop.patch("mesh", "default", json!({"spec": {"mtls": null}}));
    uninstall(&system);
    system.delete("namespace", &system.namespace);
}

/// A pod and its account. No image here has an interpreter, so the pod sees the machine's.
fn start(cluster: &Api, name: &str, library: Library) -> Peer {
    let prefix = run(Command::new(python()).args(["-c", "import sys; print(sys.base_prefix, end='')"]), "").ok();
    let mut folders = vec!["/usr", "/lib", "/lib64", env!("CARGO_TARGET_TMPDIR")];
    folders.extend((!prefix.starts_with("/usr")).then_some(prefix.as_str()));
    let each = |describe: fn(String, &str) -> Value| {
        Value::from_iter(folders.iter().enumerate().map(|(index, path)| describe(format!("host-{index}"), path)))
    };
    let container = json!({
        "name": "app",
        "image": "localhost/pause:1",
        "env": [{"name": "PATH", "value": "/bin:/usr/bin:/usr/local/bin"}],
        "volumeMounts": each(|name, path| json!({"name": name, "mountPath": path, "readOnly": true})),
    });
    let volumes = each(|name, path| json!({"name": name, "hostPath": {"path": path}}));
    let mut annotations = json!({"dubbo.io/xds-enable": "enabled"});
    if library == Library::Node {
        annotations["navarch.io/mesh-relay"] = "enabled".into();
    }
    cluster.apply(&format!("{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}}}}}"));
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}, "annotations": annotations},
        "spec": {"serviceAccountName": name, "containers": [container], "volumes": volumes},
    });
    eventually("the pod to be admitted", || cluster.try_apply(&pod.to_string()));
    cluster.wait_for("pod", name, |pod| condition(pod, "Ready")["status"] == "True");
    Peer::under(
        cluster.kubectl_command().args(["exec", "-i", name, "-c", "app", "--"]),
        library,
        "xds:///cart.shop:7000",
    )
}
