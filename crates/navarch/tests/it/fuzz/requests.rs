//! Requests to the webhooks, the Cluster API and its proxy.

use std::fs;

use axum::Router;
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use http::Request;
use navarch_api::keys::webhook;
use navarch_mesh::admission::{Admission, Mode};
use navarch_planner::Skips;
use navarch_runtime::{Client, TokenAccess, load_config, serving};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tower::ServiceExt;

use super::files::hub_objects;
use super::values::routing_rules;
use super::{fuzz, mutate};
use crate::harness::{block_on, shared, yaml};

pub fn tenant() -> Value {
    yaml(
        "{apiVersion: kamaji.clastix.io/v1alpha1, kind: TenantControlPlane, metadata: {name: eu, namespace: a}, spec: {
            dataStore: default, kubernetes: {version: v1.34.3, kubelet: {cgroupfs: systemd}},
            controlPlane: {service: {serviceType: ClusterIP}, deployment: {replicas: 2, extraArgs: {apiServer: [--v=2]}}},
            networkProfile: {port: 6443, serviceCidr: 10.96.0.0/16, podCidr: 10.244.0.0/16, certSANs: [eu.test]}}}",
    )
}

/// The routes of all three parts. Their API server is away: its port closes each connection.
fn webhooks() -> Router {
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(async move { while listener.accept().await.is_ok() {} });
        let client = Client::from_token(&TokenAccess { endpoint, insecure: true, ..TokenAccess::default() }).unwrap();
        let (fleet, _) = navarch_apiserver::hub_routes(
            client.clone(),
            Skips::new("", &["kube-.*"]).unwrap(),
            Box::new(|_| Vec::new()),
            navarch_tunnel::Tunnels::new(client.clone(), &Default::default(), Default::default(), Default::default()),
            Default::default(),
        );
        let mesh = Admission {
            mode: Mode::Standalone,
            trusted_users: vec![],
            fleet_users: vec![],
            allows_unsafe_deletion: false,
            roots: Default::default(),
        };
        fleet.merge(navarch_hosted::routes(client.clone(), "default".into())).merge(mesh.routes(client))
    })
}

/// The answer, unless it is a failure, which must come as a `Status`.
fn post(routes: &Router, path: &str, body: &[u8]) -> Option<Value> {
    block_on(async {
        let response =
            routes.clone().oneshot(Request::post(path).body(Body::from(body.to_vec())).unwrap()).await.unwrap();
        let code = response.status().as_u16();
        let answer: Value = serving::read_json(response.into_body(), usize::MAX).await.unwrap();
        assert!(code == 200 || matches!(code, 400 | 503) && answer["kind"] == "Status", "{code} {answer}");
        (code == 200).then_some(answer)
    })
}

/// Mostly well-formed, with one part of it changed.
fn damaged(random: &mut Rng, review: &Value, part: &str) -> String {
    let mut review = review.clone();
    match random.u8(..10) {
        0 => return mutate::text(random, &[&review.to_string()]),
        1 => review = mutate::json(random, &review),
        _ => review["request"][part] = mutate::json(random, &review["request"][part]),
    }
    review.to_string()
}

#[test]
fn a_webhook_answers_any_review_and_its_patch_applies() {
    const FLEET: [&str; 3] = [webhook::MUTATE, webhook::VALIDATE, webhook::PROTECT];
    const HOSTED: [&str; 2] = [
        "/mutate-kamaji-clastix-io-v1alpha1-tenantcontrolplane",
        "/validate-kamaji-clastix-io-v1alpha1-tenantcontrolplane",
    ];
    const MESH: [&str; 3] =
        ["/default-dubbo-io-v1alpha1-mesh", "/validate-dubbo-io-v1alpha1", "/owner-reference-dubbo-io-v1alpha1"];
    let mut objects = hub_objects();
    let work = json!({"workload": {"manifests": &objects[3..7]}});
    objects.retain(|object| object["apiVersion"].as_str().unwrap().contains(".io/"));
    objects.push(
        json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": {"name": "a"}, "spec": work}),
    );
    let dataplane = yaml("{networking: {address: 192.0.2.1, inbound: [{port: 80, tags: {dubbo.io/service: a}}]}}");
    let specs = routing_rules().map(|(kind, spec)| (kind.as_str(), spec)).into_iter().chain([("Dataplane", dataplane)]);
    let meshed = specs.map(|(kind, spec)| {
        json!({"apiVersion": "dubbo.io/v1alpha1", "kind": kind, "metadata": {"name": "a"}, "mesh": "default", "spec": spec})
    });

    let routes = webhooks();
    for (cases, paths, objects) in
        [(1000, &FLEET[..], objects), (200, &HOSTED[..], vec![tenant()]), (400, &MESH[..], meshed.collect())]
    {
        let make = |random: &mut Rng| {
            let object = &objects[random.usize(..objects.len())];
            let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
            let (operation, old) = if random.bool() { ("CREATE", &Value::Null) } else { ("UPDATE", object) };
            let request = json!({
                "uid": "1", "kind": {"group": group, "version": version, "kind": object["kind"]}, "name": "a",
                "operation": operation, "userInfo": {"username": "ann"}, "object": object, "oldObject": old,
            });
            damaged(random, &json!({"request": request}), "object")
        };
        fuzz(cases, make, |review| {
            let answers = Vec::from_iter(paths.iter().filter_map(|path| post(&routes, path, review.as_bytes())));
            for response in answers.iter().map(|answer| &answer["response"]) {
                assert!(response["allowed"] == true || response["status"]["message"].is_string(), "{response}");
                if let Some(patch) = response["patch"].as_str() {
                    let patch: json_patch::Patch =
                        serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
                    let mut review: Value = serde_json::from_str(review).unwrap();
                    json_patch::patch(&mut review["request"]["object"], &patch).unwrap();
                }
            }
            !answers.is_empty()
        });
    }
}

#[test]
fn a_binding_is_converted_or_refused() {
    let (routes, new) = (webhooks(), hub_objects().pop().unwrap());
    let review = |object: &Value, version: &str| json!({"request": {"uid": "1", "desiredAPIVersion": format!("work.karmada.io/{version}"), "objects": [object]}});
    let convert = |review: &str| {
        let mut response = post(&routes, webhook::CONVERT, review.as_bytes())?["response"].take();
        (response["result"]["status"] == "Success").then(|| response["convertedObjects"].take())
    };
    let old = convert(&review(&new, "v1alpha1").to_string()).unwrap()[0].take();
    assert_eq!(convert(&review(&old, "v1alpha2").to_string()), Some(json!([new])));
    for review in [review(&new, "v1alpha1"), review(&old, "v1alpha2")] {
        fuzz(500, |random| damaged(random, &review, "objects"), |review| convert(review).is_some());
    }
}

/// The test takes the place of its own hub's front proxy, which would refuse these itself, and names a user without rights.
#[test]
fn the_cluster_api_and_the_proxy_answer_any_request_and_lend_no_rights() {
    const TARGETS: [&str; 7] = [
        "clusters/member1?dryRun=All",
        "clusters?labelSelector=env%3Dprod&limit=1",
        "clusters/member1/status?dryRun=All&fieldManager=a",
        "clusters/member2/proxy/api/v1/namespaces/kube-system/configmaps?limit=1",
        "clusters/%2A/proxy/api/v1/namespaces/kube-system/configmaps?limit=1&watch=0",
        "clusters/*/proxy/apis/apps/v1/namespaces/a/deployments/b/scale",
        "clusters/*/proxy/apis/apps/v1",
    ];
    const BODIES: [(&str, &str); 4] = [
        (
            "application/json",
            r#"{"apiVersion":"cluster.karmada.io/v1alpha1","metadata":{"name":"a","managedFields":[{}]}}"#,
        ),
        ("application/apply-patch+yaml", "apiVersion: cluster.karmada.io/v1alpha1\nmetadata: &a {name: a}\nspec: *a"),
        (
            "application/json-patch+json",
            r#"[{"op":"test","path":"/apiVersion","value":"cluster.karmada.io/v1alpha1"}]"#,
        ),
        ("application/strategic-merge-patch+json", r#"{"metadata":{"finalizers":[]},"spec":{"taints":[{"a":1}]}}"#),
    ];
    let fleet = shared();
    let file = |name: &str| BASE64_STANDARD.encode(fs::read(fleet.dir.join("pki/hub").join(name)).unwrap());
    let mut config = block_on(load_config(Some(&fleet.kubeconfig()), Some("hub"))).unwrap();
    config.cluster_url = format!("https://127.0.0.1:{}", fleet.port("navarch")).parse().unwrap();
    config.auth_info.client_certificate_data = Some(file("front-proxy-client.crt"));
    config.auth_info.client_key_data = Some(file("front-proxy-client.key").into());
    let client = block_on(async { Client::from_config(config) }).unwrap();

    let make = |random: &mut Rng| {
        let (format, body) = BODIES[random.usize(..BODIES.len())];
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/?&=*%.-_~:@,".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let target = mutate::text(random, &TARGETS).bytes().take(4096).map(escape).collect::<String>();
        (random.choice(["GET", "GET", "PUT", "PATCH", "POST"]).unwrap(), target, format, mutate::text(random, &[body]))
    };
    fuzz(300, make, |(method, target, format, body)| {
        let request = Request::builder().method(*method).uri(format!("/apis/cluster.karmada.io/v1alpha1/{target}"));
        let request = request.header("x-remote-user", "nobody").header("content-type", *format);
        // A panic in navarch would close the connection.
        let response = block_on(client.send(request.body(body.clone().into_bytes()).unwrap())).unwrap();
        let code = response.status();
        if code.is_success() {
            let answer: Value =
                block_on(serving::read_json(Body::new(response.into_body()), usize::MAX)).unwrap_or_default();
            assert!(answer["metadata"].is_null(), "it was given {answer}");
        }
        assert_ne!(code, 401);
        code == 403
    });
}
