//! The proxy, to a Pull member through its agent's tunnel, with two replicas of `serve`.

use anyhow::ensure;
use http::Request;
use serde_json::{Value, json};

use super::edge::{Edge, NAME};
use super::relay::Relay;
use crate::availability::Replica;
use crate::harness::{Api, Signal, block_on, config_map, eventually, eventually_eq, grant, http_get};
use crate::proxy::{await_unified_auth, call, check_kubelet, proxied, stream};

const OPEN: &str = r#"navarch_tunnel_open{cluster="edge"}"#;

#[test]
fn the_proxy_reaches_a_member_through_its_tunnel_from_either_replica() {
    let edge = Edge::up(&[]);
    let (fleet, hub, port) = (&edge.fleet, edge.fleet.hub(), edge.fleet.port("hub-apiserver"));
    edge.register(port, &["--no-deploy", "--tunnel", "--namespaces=shop"]).fails(2, "leave out --tunnel");
    edge.register(port, &["--no-deploy", "--tunnel"]).ok();
    let version = || hub.raw(&proxied(NAME, "/version"));
    await_refusal(version, "its tunnel is down");

    // As a Service would, this gives each connection to either replica.
    let second = Replica::start(fleet);
    let service = Relay::among(vec![fleet.port("navarch"), second.https]);
    hub.patch("apiservice", "v1alpha1.cluster.karmada.io", json!({"spec": {"service": {"port": service.port}}}));
    let holds = |metrics| Ok(http_get(metrics, "/metrics")?.contains(&format!("{OPEN} 1")));
    let (first_holds, second_holds) = (|| holds(fleet.port("navarch-metrics")), || holds(second.metrics));

    // The hub keeps its connection to one replica, so in one of these rounds that one borrows from the other.
    let mut agent = None;
    for (wanted, other) in
        [(fleet.port("navarch-metrics"), second.metrics), (second.metrics, fleet.port("navarch-metrics"))]
    {
        eventually("the tunnel to end at that replica", || {
            agent = None;
            eventually_eq("the old tunnel to end", false, || Ok(holds(wanted)? || holds(other)?));
            agent = Some(edge.agent());
            eventually_eq("a tunnel", true, || Ok(holds(wanted)? || holds(other)?));
            ensure!(holds(wanted)?);
            Ok(())
        });
        edge.wait_ready();
        let test = fleet.namespace("tunnel");
        check_kubelet(&test, NAME);
        check_slow_reader(&hub, test.member(1), &test.name);
    }
    let agent = agent.unwrap();
    assert_eq!(agent.metric(OPEN).unwrap(), 1);
    assert!(fleet.navarch(&["get", "namespaces"]).ok().contains("kube-system"));
    let findings = fleet.navarch(&["doctor"]).stdout;
    assert!(findings.contains("the proxy reaches it"), "{findings}");
    assert_eq!(hub.within("karmada-cluster").list("secret").unwrap(), [] as [Value; 0]);
    hub.apply(&crate::search::registry("all", "", "{apiVersion: v1, kind: Namespace}"));
    let searched = hub.raw(&format!("{}/api/v1/namespaces/kube-system", crate::search::CACHE)).unwrap();
    assert!(searched.contains(r#"cached-from-cluster":"edge""#), "{searched}");
    check_callers_rights(&edge);
    check_strangers(&edge);

    // A replica that is stopping sends its agent on, and finishes what it carries.
    let member = fleet.member(1);
    let mut watch = stream(&hub, &proxied(NAME, "/api/v1/namespaces/default/configmaps?watch=true&resourceVersion=0"));
    second.signal(Signal::TERM);
    eventually_eq("the tunnel to move", (true, false), || Ok((first_holds()?, second_holds()?)));
    member.apply(&config_map("after-the-move", "{}"));
    watch("after-the-move");
    drop(second);
    member.within("karmada-cluster").delete("serviceaccount", "karmada-impersonator");
    await_unified_auth(&hub, NAME);

    let set = |value: Value| {
        let patch = json!({"metadata": {"annotations": {"navarch.io/tunnel": value}}});
        eventually("the Cluster API", || hub.try_patch("cluster", NAME, patch.clone()))
    };
    set(Value::Null);
    await_refusal(version, "kubectl annotate cluster edge --overwrite navarch.io/tunnel=true");
    eventually_eq("the tunnel to end", false, first_holds);
    member.wait_for("clusterrole", "karmada-impersonator", |role| role["rules"].as_array().is_none_or(Vec::is_empty));
    set("true".into());
    await_unified_auth(&hub, NAME);

    // The hub ends the tunnel of an agent that takes no notice.
    agent.freeze();
    fleet.navarch(&["unregister", NAME, "--cluster-context=member1", "--wait=0s", "--force"]).ok();
    eventually_eq("the cluster to be forgotten", false, || {
        Ok(http_get(fleet.port("navarch-metrics"), "/metrics")?.contains(OPEN))
    });
    assert_eq!(member.within("karmada-cluster").find("serviceaccount", "karmada-impersonator").unwrap(), None);
}

#[track_caller]
fn await_refusal(request: impl Fn() -> anyhow::Result<String>, text: &str) {
    eventually(text, || {
        let answer = request();
        ensure!(answer.as_ref().is_err_and(|error| error.to_string().contains(text)), "{answer:?}");
        Ok(())
    });
}

/// A watch that nobody reads holds up no other request, and loses nothing.
fn check_slow_reader(hub: &Api, member: &Api, namespace: &str) {
    let path = proxied(NAME, &format!("/api/v1/namespaces/{namespace}/configmaps?labelSelector=bulky"));
    let data = json!({"filler": "x".repeat(900_000)});
    for number in 0..8 {
        let metadata = json!({"name": format!("bulky-{number}"), "labels": {"bulky": "true"}});
        member.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}).to_string());
    }
    let mut unread = stream(hub, &format!("{path}&watch=true"));
    assert_eq!(call(hub, None, "GET", &path).unwrap().1["items"].as_array().unwrap().len(), 8);
    unread("bulky-7");
}

fn check_callers_rights(edge: &Edge) {
    let test = edge.fleet.namespace("caller");
    let rule = "{apiGroups: [cluster.karmada.io], resources: [clusters/proxy], resourceNames: [edge], verbs: ['*']}";
    test.hub.apply(&grant("ClusterRole", rule));
    test.member(1).apply(&grant("Role", "{apiGroups: [''], resources: [configmaps], verbs: [list]}"));
    let path = |kind: &str| proxied(NAME, &format!("/api/v1/namespaces/{}/{kind}", test.name));
    let get = |kind| call(&test.hub, Some(&test.name), "GET", &path(kind));
    eventually_eq("the grant to arrive", 200, || Ok(get("configmaps")?.0));
    let (code, refusal) = get("secrets").unwrap();
    assert!(code == 403 && refusal["message"].as_str().unwrap().contains(&format!("{:?} cannot list", test.name)));

    // The agent could act as anyone, but the account that it uses cannot.
    let unlisted = Request::get(path("secrets")).header("impersonate-user", "unlisted");
    let (code, message) = answer(&test.hub, unlisted.header("impersonate-group", "system:masters"));
    assert!(code == 403 && message.contains("karmada-impersonator"), "{code} {message}");
}

/// Even with every right on the hub, nobody but the cluster's present agent opens its tunnel, and only `serve` uses it.
fn check_strangers(edge: &Edge) {
    let own = edge.credential().identity.registration;
    for (protocol, cluster, registration, expected) in [
        ("navarch-tunnel/1", "other", own.as_str(), "only the agent of edge"),
        ("navarch-tunnel/1", NAME, "v1-earlier", "asks this agent for no tunnel"),
        ("navarch-stream/1", NAME, own.as_str(), "only `navarch serve`"),
    ] {
        let request = Request::post("/apis/cluster.karmada.io/v1alpha1/clusters/edge/attach")
            .header("connection", "Upgrade")
            .header("upgrade", protocol)
            .header("navarch-registration", registration)
            .header("impersonate-user", format!("system:karmada:agent:{cluster}"))
            .header("impersonate-group", format!("system:karmada:agent:{cluster}:{registration}"))
            .header("impersonate-group", "system:masters");
        let (code, message) = answer(&edge.fleet.hub(), request);
        assert!(code == 403 && message.contains(expected), "{code} {message}");
    }
}

fn answer(hub: &Api, request: http::request::Builder) -> (u16, String) {
    let (head, body) = block_on(hub.client.send(request.body(Vec::new()).unwrap())).unwrap().into_parts();
    (head.status.as_u16(), String::from_utf8_lossy(&block_on(body.collect_bytes()).unwrap()).into_owned())
}
