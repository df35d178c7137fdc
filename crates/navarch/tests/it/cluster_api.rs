//! The aggregated Cluster API, through the real `kubectl`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use http::Request;
use navarch_runtime::{Client, TokenAccess, load_config};
use serde_json::{Value, json};

use crate::harness::{Api, bare, block_on, eventually, run, shared};

const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";

fn cluster(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: cluster.karmada.io/v1alpha1\nkind: Cluster\nmetadata: {{name: {name}}}\nspec: {{syncMode: Pull, {spec}}}"
    )
}

fn kubectl(hub: &Api, line: &str, input: &str) -> String {
    run(hub.kubectl_command().args(line.split(' ')), input).ok()
}

fn words(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn kubectl_manages_a_cluster() {
    let fleet = bare();
    let hub = fleet.hub();
    let spec = || hub.get("cluster", "edge").unwrap()["spec"].take();
    kubectl(&hub, "apply -f -", &cluster("edge", "zone: a, region: north"));
    assert_eq!((&spec()["zones"], spec()["resourceModels"].as_array().unwrap().len()), (&json!(["a"]), 9));
    assert_eq!(kubectl(&hub, "get cluster edge -o jsonpath={.apiVersion}", ""), "cluster.karmada.io/v1alpha1");

    kubectl(&hub, "apply -f -", &cluster("edge", "zones: [a, b], provider: metal"));
    let table = kubectl(&hub, "get cluster edge -o wide", "");
    let (header, row) = table.split_once('\n').unwrap();
    assert_eq!(words(header), "NAME VERSION MODE READY AGE ZONES REGION PROVIDER API-ENDPOINT PROXY-URL");
    assert!(words(row).starts_with("edge Pull ") && words(row).ends_with(" a,b <none> metal <none>"), "{row}");

    for (line, input, region) in [
        ("apply --server-side -f -", cluster("edge", "region: applied"), "applied"),
        (r#"patch cluster edge -p {"spec":{"region":"strategic"}}"#, String::new(), "strategic"),
        (r#"patch cluster edge --type=merge -p {"spec":{"region":"merged"}}"#, String::new(), "merged"),
        (
            r#"patch cluster edge --type=json -p [{"op":"add","path":"/spec/region","value":"json"}]"#,
            String::new(),
            "json",
        ),
    ] {
        kubectl(&hub, line, &input);
        assert_eq!(spec()["region"], region);
    }

    let mut replacement = hub.get("cluster", "edge").unwrap();
    (replacement["metadata"]["resourceVersion"], replacement["spec"]["region"]) = (Value::Null, "put".into());
    block_on(hub.client.replace::<Value>(&format!("{CLUSTERS}/edge"), &replacement)).unwrap();
    assert_eq!(spec()["region"], "put");

    run(hub.kubectl_command().args(["apply", "-f", "-"]), &cluster("edge", "region: a b")).fails(1, "spec.region");
    run(hub.kubectl_command().args(["apply", "-f", "-"]), &cluster("edge", "regoin: a")).fails(1, "regoin");
    kubectl(&hub, "delete cluster edge", "");
    assert_eq!(hub.find("cluster", "edge").unwrap(), None);
}

#[test]
fn a_watch_delivers_each_change_as_it_happens() {
    let fleet = bare();
    let hub = fleet.hub();
    let mut watch = hub.kubectl_command();
    watch.args(["get", "cluster", "member1", "--watch", "--show-labels", "--no-headers", "--request-timeout=120s"]);
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut rows = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(words(&rows.next().unwrap()).contains(" Push "));

    kubectl(&hub, "label cluster member1 watched=yes", "");
    let seen = rows.any(|row| row.contains("watched=yes"));
    watch.kill().and_then(|()| watch.wait()).unwrap();
    kubectl(&hub, "label cluster member1 watched-", "");
    assert!(seen);
}

#[test]
fn kubectl_explains_a_cluster_from_either_openapi_version() {
    let hub = shared().hub();
    for output in ["plaintext", "plaintext-openapiv2"] {
        eventually(output, || {
            let text = hub.kubectl(&["explain", "cluster.spec.syncMode", "--output", output]).result()?;
            anyhow::ensure!(text.contains("v1alpha1") && text.contains("With Push the hub writes"), "{text}");
            Ok(())
        });
    }
}

#[test]
fn a_write_is_made_with_the_callers_rights() {
    let test = shared().namespace("cluster-reader");
    test.hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NAMESPACE},
          rules: [{apiGroups: [cluster.karmada.io], resources: [clusters], verbs: [get, patch], resourceNames: [member1]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAMESPACE},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NAMESPACE},
          subjects: [{kind: Group, name: $NAMESPACE}]}",
    );
    let patch = |name: &str| {
        let change = r#"{"spec":{"region":"a b"}}"#;
        test.hub.kubectl(&[
            "--as=ann",
            "--as-group",
            &test.name,
            "patch",
            "cluster",
            name,
            "--dry-run=server",
            "-p",
            change,
        ])
    };
    // navarch's own user is exempt from admission, so this refusal shows that the write was not made as that user.
    patch("member1").fails(1, "spec.region");
    patch("member2").fails(1, "Forbidden");
}

#[test]
fn only_the_hub_can_name_a_caller() {
    let fleet = shared();
    let endpoint = format!("https://127.0.0.1:{}", fleet.port("navarch"));
    let mut admin = block_on(load_config(Some(&fleet.kubeconfig()), Some("hub"))).unwrap();
    admin.cluster_url = endpoint.parse().unwrap();
    let anonymous = TokenAccess { endpoint, token: "none".into(), insecure: true, ..TokenAccess::default() };

    for client in block_on(async { [Client::from_config(admin).unwrap(), Client::from_token(&anonymous).unwrap()] }) {
        for path in [CLUSTERS.to_owned(), format!("{CLUSTERS}/member1/proxy/version")] {
            let request =
                Request::get(path).header("x-remote-user", "system:admin").header("x-remote-group", "system:masters");
            assert_eq!(block_on(client.send(request.body(Vec::new()).unwrap())).unwrap().status(), 401);
        }
    }
}
