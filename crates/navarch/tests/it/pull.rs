//! Pull mode: a registered member and its agent, through their whole life.

pub mod edge;
mod karmadas;
mod limits;
mod relay;
mod tunnel;

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::{Value, json};

use self::edge::{Edge, NAME, WORKS};
use self::relay::Relay;
use crate::harness::{Api, condition, config_map, deployment, eventually, eventually_eq, policy};

const HAND_WRITTEN: &str = "{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: by-hand},
  spec: {workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: by-hand, namespace: default}}]}}}";
const NEVER_HEALTHY: &str = "{apiVersion: config.karmada.io/v1alpha1, kind: ResourceInterpreterCustomization,
  metadata: {name: never-healthy}, spec: {target: {apiVersion: v1, kind: ConfigMap}, customizations:
    {healthInterpretation: {luaScript: 'function InterpretHealth(object) return false end'}}}}";

#[test]
fn a_pull_member_gets_its_workloads_until_it_is_unregistered() {
    let edge = Edge::up(&[]);
    let (fleet, hub, member) = (&edge.fleet, edge.fleet.hub(), edge.fleet.member(1));
    let register = |flags: &[&str]| edge.register(fleet.port("hub-apiserver"), flags);
    fleet.navarch(&["agent", "--context=member1", "--metrics-listen=127.0.0.1:0"]).fails(1, "`navarch register` first");

    // Without controllers in the member no pod starts, which leaves the registration unfinished.
    register(&["--image=example.com/none", "--wait=10s", "--cluster-zones=a,b"]).fails(1, "it has no pod");
    let first = hub.get("cluster", NAME).unwrap();
    assert_eq!(register(&["--no-deploy"]).ok(), "cluster/edge registered\n");
    register(&["--no-deploy"]).fails(1, "already registered");
    let status = fleet.navarch(&["status", "-o", "json"]).json();
    assert_eq!(status["clusters"][0]["syncMode"], "Pull");

    let _agent = edge.agent();
    let cluster = edge.wait_ready();
    assert_eq!(
        (&cluster["metadata"]["uid"], &cluster["spec"]["zones"]),
        (&first["metadata"]["uid"], &json!(["a", "b"]))
    );
    assert!(cluster["status"]["kubernetesVersion"].is_string() && cluster["status"]["apiEnablements"].is_array());
    assert_eq!(cluster["spec"]["secretRef"], Value::Null);
    eventually_eq("the hub's Secrets", 0, || Ok(hub.within("karmada-cluster").list("secret")?.len()));
    let proxied = hub.raw("/apis/cluster.karmada.io/v1alpha1/clusters/edge/proxy/version").unwrap_err();
    assert!(proxied.to_string().contains("Pull mode"), "{proxied}");
    fleet.navarch(&["unjoin", NAME]).fails(1, "`navarch unregister edge`");

    let test = fleet.namespace("pulled");
    test.hub.apply(&deployment("web", 2));
    test.hub.apply(&policy("web", "Deployment", "{}"));
    test.wait_placed("deployment", "web", "member1=2");
    test.member(1).patch("deployment", "web", json!({"spec": {"replicas": 7}}));
    test.wait_placed("deployment", "web", "member1=2");
    test.member(1).patch_status("deployment", "web", json!({"replicas": 2, "readyReplicas": 2}));
    test.hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 2);
    assert!(fleet.navarch(&["explain", "deployment/web", "-n", &test.name]).ok().contains("2 of 2 pods ready"));

    let works = hub.within(WORKS);
    works.apply(HAND_WRITTEN);
    let health = || Ok(works.get("work", "by-hand")?["status"]["manifestStatuses"][0]["health"].clone());
    eventually_eq("the Work's health", "Healthy", health);
    hub.apply(NEVER_HEALTHY);
    eventually_eq("the Work's health", "Unhealthy", health);
    works.delete("work", "by-hand");
    works.wait_gone("work", "by-hand");
    assert_eq!(member.find("configmap", "by-hand").unwrap(), None);

    let unregister = |name| fleet.navarch(&["unregister", name, "--cluster-context=member1"]);
    unregister("mistyped").fails(1, "the cluster is registered as edge");
    assert_eq!(unregister(NAME).ok(), "cluster/edge unregistered\n");
    assert_eq!(test.member(1).find("deployment", "web").unwrap(), None);
    assert_eq!(hub.find("clusterrolebinding", "system:karmada:edge:agent").unwrap(), None);
    for (kind, name) in
        [("secret", "karmada-kubeconfig"), ("deployment", "karmada-agent"), ("clusterrolebinding", "karmada-agent")]
    {
        assert_eq!(member.within("karmada-system").find(kind, name).unwrap(), None, "{kind}");
    }
    assert_eq!(unregister(NAME).ok(), "cluster/edge is not a member\n");
}

#[test]
fn an_agent_that_is_cut_off_deletes_nothing_and_catches_up() {
    let edge = Edge::up(&[]);
    let relay = Relay::to(edge.fleet.port("hub-apiserver"));
    edge.register(relay.port, &["--no-deploy"]).ok();
    let agent = edge.agent();
    edge.wait_ready();
    let test = edge.fleet.namespace("cut-off");
    test.hub.apply(&policy("all", "ConfigMap", "{}"));
    for name in ["kept", "changed", "dropped", "held"] {
        test.hub.apply(&config_map(name, "{value: old}"));
        test.hub.wait_binding(&format!("{name}-configmap"), "FullyApplied", "True", "");
    }
    let copy = |name| test.member(1).get("configmap", name).unwrap();
    let before = ["kept", "changed", "dropped"].map(copy);
    let navarch = |args: &[&str]| edge.fleet.navarch(&[args, &["-n", &test.name]].concat());
    navarch(&["hold", "cm/held", "--cluster", NAME, "--for", "30s"]).ok();
    test.member(1).patch("configmap", "held", json!({"data": {"value": "mended"}}));
    eventually_eq("the edit to show", true, || Ok(navarch(&["drift"]).stdout.contains("old -> mended")));

    relay.cut();
    test.hub.apply(&config_map("changed", "{value: new}"));
    test.hub.delete("configmap", "dropped");
    eventually_eq("the agent to stop leading", 0, || agent.metric("navarch_leader"));
    drop(agent);
    let _restarted = edge.agent();
    test.hub.wait_for("cluster", NAME, |cluster| {
        condition(cluster, "Ready")["reason"] == "ClusterStatusUnknown"
            && cluster["spec"]["taints"][0]["key"] == "cluster.karmada.io/unreachable"
    });
    assert!(edge.fleet.navarch(&["status"]).ok().contains("agent has stopped reporting"));
    assert_eq!(["kept", "changed", "dropped"].map(copy), before);
    test.hub.wait_event("held", "HoldExpired");
    navarch(&["drift", "cm/kept"]).fails(1, "1 copy could not be checked");

    relay.mend();
    edge.wait_ready();
    test.member(1).wait_for("configmap", "changed", |it| it["data"]["value"] == "new");
    test.member(1).wait_gone("configmap", "dropped");
    assert_eq!(copy("kept"), before[0]);
    test.member(1).wait_for("configmap", "held", |it| it["data"]["value"] == "old");
    assert!(test.hub.wait_event("held", "DriftRepaired").starts_with("edge: undid data.value changed"));
}

#[test]
fn an_agent_outlives_its_first_certificate() {
    let edge = Edge::up(&["--certificate-lifetime=1m"]);
    edge.register(edge.fleet.port("hub-apiserver"), &["--no-deploy"]).ok();
    let (agent, first) = (edge.agent(), edge.credential().validity.end);
    let expiry = || agent.metric(r#"navarch_credential_expiration_timestamp_seconds{credential="agent"}"#);
    eventually_eq("the published expiry", first.as_second(), expiry);
    eventually("the first certificate to expire", || {
        ensure!(Timestamp::now() > first + Duration::from_secs(2), "it lasts until {first}");
        Ok(())
    });

    assert!(edge.credential().validity.end > first && expiry().unwrap() > first.as_second());
    // The test's own first certificates have expired too.
    let connect = |context| Api::connect(edge.fleet.kubeconfig(), context, None);
    connect("hub").within(WORKS).apply(HAND_WRITTEN);
    eventually("a delivery", || connect("member1").get("configmap", "by-hand"));
    let tunnel = json!({"metadata": {"annotations": {"navarch.io/tunnel": "true"}}});
    eventually("the Cluster API", || connect("hub").try_patch("cluster", NAME, tunnel.clone()));
    eventually("a tunnel", || connect("hub").raw(&crate::proxy::proxied(NAME, "/version")));
}

/// Prints an agent's memory, idle and with `NAVARCH_BENCH_WORKS` Deployments (500 by default).
#[test]
#[ignore = "a benchmark; run it with --release, --ignored and --nocapture"]
fn memory() {
    let count = std::env::var("NAVARCH_BENCH_WORKS").map_or(500, |count| count.parse().unwrap());
    let edge = Edge::up(&[]);
    edge.register(edge.fleet.port("hub-apiserver"), &["--no-deploy"]).ok();
    let agent = edge.agent();
    let print = |state: &str| {
        let status = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
        let wanted = |line: &&str| ["VmRSS", "VmHWM", "RssAnon", "Threads"].iter().any(|name| line.starts_with(name));
        let words: Vec<_> = status.lines().filter(wanted).flat_map(str::split_whitespace).collect();
        println!("{state}: {}", words.join(" "));
    };
    edge.wait_ready();
    print("idle");

    let test = edge.fleet.namespace("bench");
    test.hub.apply(&policy("all", "Deployment", "{}"));
    for number in 0..count {
        test.hub.apply(&deployment(&format!("web-{number}"), 1));
    }
    eventually_eq("the applied bindings", count, || {
        let bindings = test.hub.list("resourcebinding")?;
        Ok(bindings.iter().filter(|binding| condition(binding, "FullyApplied")["status"] == "True").count())
    });
    print(&format!("{count} Works"));
}
