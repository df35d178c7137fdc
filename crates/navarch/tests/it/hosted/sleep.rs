//! A tenant that sleeps and wakes. Nothing here leads its Service anywhere, so the test dials navarch's listener itself.
//! `pods/sleep.rs` has the whole path.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};

use super::inside::roll;
use super::objects::wait_for_passes;
use super::tenant::{Tenant, writes};
use crate::datastores::etcd::authority;
use crate::datastores::host::{Host, WAKE_ADDRESS};
use crate::harness::{Api, block_on, condition, eventually, free_port, yaml};

const LIMIT: Duration = Duration::from_secs(5);

#[test]
fn an_idle_tenant_sleeps_and_only_a_user_wakes_it() {
    let mut host = Host::new("hosted-sleep");
    let _etcd = host.store("sleep", authority());
    let port = free_port();
    host.create(
        "eu",
        "sleep",
        json!({"controlPlane": {"deployment": {"replicas": 1}}, "networkProfile": {"port": port}}),
    );
    let eu = Tenant::of(&host.api, "eu");
    eu.reconciled();
    let mut server = None;
    roll(&eu, &mut server);
    eu.wait_state("Ready");
    let (inside, template, url) = (eu.enter(), eu.template(), format!("https://127.0.0.1:{port}"));

    let refusal = host.api.try_patch("tcp", "eu", annotation("sleep-after", json!("30"))).unwrap_err();
    assert!(refusal.to_string().contains("write one such as 30m"), "{refusal}");
    inside.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: karmada-impersonator}}");
    host.patch("eu", annotation("sleep-after", json!(format!("{}s", LIMIT.as_secs()))));
    wait_amid_noise(&eu, &url, "FleetMember");
    inside.wait_for("flowschema", "navarch-users", |_| true);
    eventually("use to be noticed", || {
        inside.raw("/version")?;
        ensure!(reason(&eu) == "Awake");
        Ok(())
    });
    inside.delete("serviceaccount", "karmada-impersonator");
    stays_awake_for(&eu, &eu.user(&url, "ann", "developers"));
    stays_awake_for(&eu, &eu.user(&url, "root", "system:masters"));
    wait_amid_noise(&eu, &url, "Idle");

    eu.wait_state("Sleeping");
    server = None;
    assert_eq!(host.api.get("tcp", "eu").unwrap()["spec"]["controlPlane"]["deployment"]["replicas"], 1);
    assert_eq!((replicas(&eu), eu.template()), (0, template));
    let slice = host.api.get("endpointslice", "eu-wake").unwrap();
    assert_eq!(slice["metadata"]["labels"]["kubernetes.io/service-name"], "eu");
    assert_eq!(slice["endpoints"][0]["addresses"], json!([WAKE_ADDRESS]));
    assert_eq!(slice["ports"][0]["name"], host.api.get("service", "eu").unwrap()["spec"]["ports"][0]["name"]);

    host.kill();
    let before = writes(&host.api, &["deployments"]);
    host.start();
    wait_for_passes(&host, "sleep");
    let url = || format!("https://127.0.0.1:{}", eu.host.get("endpointslice", "eu-wake").unwrap()["ports"][0]["port"]);
    for caller in eu.bystanders(&url()) {
        assert_eq!(eventually("the listener", || ask(&caller)), (503, None));
    }
    assert_eq!((reason(&eu), writes(&host.api, &["deployments"])), ("Idle".to_owned(), before));

    assert_eq!(ask(&eu.user(&url(), "ann", "developers")).unwrap(), (429, Some("3".to_owned())));
    assert!(host.reason("tcp", "eu", "Asleep", "Waking").contains("ann"));
    assert_eq!(replicas(&eu), 1);
    host.api.get("endpointslice", "eu-wake").expect("it stays until a pod is ready");
    host.patch("eu", annotation("sleep-after", Value::Null));
    roll(&eu, &mut server);
    host.api.wait_gone("endpointslice", "eu-wake");
    eu.wait_state("Ready");
    host.api.wait_for("tcp", "eu", |it| condition(it, "Asleep").is_null());
    inside.wait_gone("flowschema", "navarch-users");
    host.api.delete("tcp", "eu");
    host.api.wait_gone("tcp", "eu");
}

fn annotation(name: &str, value: Value) -> Value {
    let mut patch = yaml("metadata: {annotations: {}}");
    patch["metadata"]["annotations"][format!("navarch.io/{name}")] = value;
    patch
}

fn reason(eu: &Tenant) -> String {
    condition(&eu.host.get("tcp", "eu").unwrap(), "Asleep")["reason"].as_str().unwrap_or_default().to_owned()
}

fn replicas(eu: &Tenant) -> i64 {
    eu.host.get("deployment", "eu").unwrap()["spec"]["replicas"].as_i64().unwrap()
}

/// The code of the answer to one request, and its `Retry-After`.
fn ask(caller: &Api) -> anyhow::Result<(u16, Option<String>)> {
    let answer = block_on(caller.client.send(http::Request::get("/version").body(Vec::new())?))?;
    Ok((answer.status().as_u16(), answer.headers().get("retry-after").map(|it| it.to_str().unwrap().to_owned())))
}

fn stays_awake_for(eu: &Tenant, user: &Api) {
    let started = Instant::now();
    eventually("the time to pass", || {
        user.raw("/version").unwrap();
        assert_eq!(reason(eu), "Awake");
        ensure!(started.elapsed() > LIMIT * 3 / 2);
        Ok(())
    });
}

/// Waits for a reason of the condition `Asleep`, while a node and strangers keep calling.
fn wait_amid_noise(eu: &Tenant, url: &str, expected: &str) {
    let bystanders = eu.bystanders(url);
    eventually(expected, || {
        bystanders.iter().try_for_each(|caller| ask(caller).map(drop))?;
        let reason = reason(eu);
        ensure!(reason == expected, "{reason}");
        Ok(())
    });
}
