//! A cluster that joins from a Secret, through its whole life.

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::harness::{Api, condition, config_map, eventually, eventually_eq, free_port, grant, policy};
use crate::pull::edge::Edge;

const SECRET: &str = "eu-kubeconfig";

fn secret(name: &str, labels: Value, kubeconfig: &Value) -> String {
    let (metadata, data) = (json!({"name": name, "labels": labels}), json!({"value": encoded(kubeconfig)}));
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "cluster.x-k8s.io/secret", "data": data})
        .to_string()
}

fn encoded(kubeconfig: &Value) -> String {
    STANDARD.encode(kubeconfig.to_string())
}

#[track_caller]
fn await_event(api: &Api, about: &str, text: &str) {
    eventually(text, || {
        let events = api.list("event")?;
        let messages =
            Vec::from_iter(events.iter().filter(|it| it["involvedObject"]["name"] == about).map(|it| &it["message"]));
        ensure!(messages.iter().any(|it| it.as_str().is_some_and(|it| it.contains(text))), "{messages:?}");
        Ok(())
    });
}

#[test]
fn a_labelled_secret_makes_a_member_that_leaves_with_it() {
    let fleet = &Edge::up(&[]).fleet;
    let (hub, root) = (fleet.hub().within("shop"), fleet.hub());
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    let good = fleet.member(1).kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]).json();
    let changed = |pointer: &str, value: Value| {
        let mut kubeconfig = good.clone();
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        kubeconfig
    };
    let labels = json!({"navarch.io/join": "true", "cluster.x-k8s.io/cluster-name": "eu", "env": "prod"});
    let labelled = |kubeconfig: &Value| secret(SECRET, labels.clone(), kubeconfig);

    // Every right in the namespace is not enough.
    hub.apply(&grant("Role", "{apiGroups: ['*'], resources: ['*'], verbs: ['*']}"));
    let editor = hub.acting_as("shop");
    let refused = |outcome: anyhow::Result<()>| {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains("navarch-cluster-joiner"), "{message}");
    };
    eventually("the editor's role", || editor.try_apply(&secret(SECRET, json!({}), &good)));
    refused(editor.try_apply(&labelled(&good)).map(drop));
    refused(editor.try_apply(&secret("other", labels.clone(), &good)).map(drop));
    editor.delete("secret", SECRET);
    // This write passes by admission, as one did that was made before the guard was there.
    hub.acting_as("system:navarch").apply(&secret("unchecked", json!({"navarch.io/join": "true"}), &good));
    await_event(&hub, "unchecked", "has not seen who labelled");
    hub.delete("secret", "unchecked");

    let trace = fleet.dir.join("logs/ran");
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]}});
    hub.apply(&labelled(&changed("/users/0/user", exec)));
    await_event(&hub, SECRET, "uses exec");
    assert!(!trace.exists());
    hub.apply(&labelled(&changed("/clusters/0/cluster/server", format!("https://127.0.0.1:{}", free_port()).into())));
    await_event(&hub, SECRET, "cannot identify the cluster");
    assert_eq!(root.list("cluster").unwrap(), [] as [Value; 0]);

    root.kubectl(&["create", "clusterrolebinding", "joiner", "--clusterrole=navarch-cluster-joiner", "--user=shop"])
        .ok();
    eventually("the right to count", || editor.try_apply(&labelled(&good)));
    let cluster = root.wait_for("cluster", "eu", |it| condition(it, "Ready")["status"] == "True");
    assert_eq!(cluster["metadata"]["labels"], json!({"cluster.x-k8s.io/cluster-name": "eu", "env": "prod"}));
    root.delete("clusterrolebinding", "joiner");
    let unchanged = json!({"metadata": {"labels": {"env": "prod"}}});
    let harmless = ["label", "secret", SECRET, "probe=1", "--dry-run=server", "--as=shop"];
    eventually_eq("the right to end", true, || Ok(hub.kubectl(&harmless).stderr.contains("navarch-cluster-joiner")));
    editor.patch("secret", SECRET, unchanged);
    let owner = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"}]);
    for patch in [
        json!({"data": {"value": "eA=="}}),
        json!({"metadata": {"labels": {"navarch.io/join": null}}}),
        json!({"metadata": {"annotations": {"navarch.io/cluster-name": "us"}}}),
        json!({"metadata": {"ownerReferences": owner}}),
    ] {
        refused(editor.try_patch("secret", SECRET, patch).map(drop));
    }
    refused(editor.try_delete("secret", SECRET));
    fleet.navarch(&["unjoin", "eu"]).fails(1, "Secret shop/eu-kubeconfig would join it again");

    // A policy for every Secret does not spread the kubeconfig.
    let member = fleet.member(1).within("shop");
    hub.apply(&policy("secrets", "Secret", "{}"));
    hub.apply(&policy("settings", "ConfigMap", "{}"));
    hub.apply(&secret("plain", json!({}), &json!({})));
    hub.apply(&config_map("settings", "{}"));
    hub.apply(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: data, annotations: {navarch.io/holds-data: 'true'}}}",
    );
    member.wait_for("secret", "plain", |_| true);
    member.wait_for("configmap", "data", |_| true);
    let settings = member.wait_for("configmap", "settings", |_| true);
    assert_eq!(hub.find("resourcebinding", "eu-kubeconfig-secret").unwrap(), None);

    hub.apply(&secret("twin", json!({"navarch.io/join": "true"}), &good));
    await_event(&hub, "twin", "already joined as eu");
    hub.patch("secret", "twin", json!({"metadata": {"annotations": {"navarch.io/cluster-name": "eu"}}}));
    await_event(&hub, "twin", "the hub has another Cluster eu");
    hub.delete("secret", "twin");
    hub.patch("secret", SECRET, json!({"metadata": {"annotations": {"navarch.io/cluster-name": "us"}}}));
    await_event(&hub, SECRET, "it has joined as eu");

    // It is deleted, and made again with a new address and other labels.
    hub.delete("secret", SECRET);
    await_event(&root, "eu", "unless it returns");
    let server = format!("https://localhost:{}", fleet.port("member1-apiserver"));
    let moved = changed("/clusters/0/cluster/server", server.as_str().into());
    hub.apply(&secret(SECRET, json!({"navarch.io/join": "true", "tier": "gold"}), &moved));
    let uid = hub.get("secret", SECRET).unwrap()["metadata"]["uid"].take();
    let version = |cluster: &Value| cluster["metadata"]["annotations"]["navarch.io/join-secret-version"].to_string();
    let rotated = root.wait_for("cluster", "eu", |it| version(it).contains(uid.as_str().unwrap()));
    assert_eq!(
        (&rotated["spec"]["apiEndpoint"], &rotated["metadata"]["labels"]),
        (&json!(server), &json!({"tier": "gold"}))
    );

    // It is made again without the label, as Cluster API would. Its deletion then means nothing.
    hub.delete("propagationpolicy", "secrets");
    hub.delete("secret", SECRET);
    editor.apply(&secret(SECRET, json!({}), &good));
    eventually("the cluster to stop following", || {
        // Nothing watches an unlabelled Secret, so this spares the wait.
        root.try_patch("cluster", "eu", json!({"metadata": {"labels": {"nudge": fastrand::u32(..).to_string()}}}))?;
        ensure!(version(&root.get("cluster", "eu")?) == "null");
        Ok(())
    });
    await_event(&root, "eu", "so the cluster stays");
    editor.delete("secret", SECRET);
    hub.apply(&labelled(&good));
    let followed = root.wait_for("cluster", "eu", |it| version(it) != "null");
    assert_eq!(followed["metadata"]["uid"], cluster["metadata"]["uid"]);
    assert_eq!(member.get("configmap", "settings").unwrap()["metadata"]["uid"], settings["metadata"]["uid"]);

    hub.patch("secret", SECRET, json!({"metadata": {"labels": {"navarch.io/join": null}}}));
    root.wait_gone("cluster", "eu");
    assert_eq!(member.find("configmap", "settings").unwrap(), None);
    assert_eq!(member.get("configmap", "data").unwrap()["metadata"]["labels"]["navarch.io/released"], "true");
}
