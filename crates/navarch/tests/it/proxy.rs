//! `clusters/NAME/proxy`. Small loopback servers stand where a kubelet and an HTTP proxy would.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use navarch_pki::{Authority, Leaf};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::{self, pki_types::pem::PemObject};

use crate::harness::{Api, Namespace, bare, block_on, eventually, eventually_eq, grant, shared};

pub fn proxied(cluster: &str, path: &str) -> String {
    format!("/apis/cluster.karmada.io/v1alpha1/clusters/{cluster}/proxy{path}")
}

/// The status and JSON body of a request to the hub, made as `user` if one is named.
pub fn call(hub: &Api, user: Option<&str>, method: &str, path: &str) -> anyhow::Result<(u16, Value)> {
    let mut request = Request::builder().method(method).uri(path);
    if let Some(user) = user {
        request = request.header("impersonate-user", user);
    }
    let (head, body) = block_on(hub.client.send(request.body(Vec::new())?))?.into_parts();
    Ok((head.status.as_u16(), serde_json::from_slice(&block_on(body.collect_bytes())?)?))
}

fn within_deadline<T>(future: impl Future<Output = T>) -> T {
    block_on(async { tokio::time::timeout(Duration::from_secs(120), future).await.unwrap() })
}

/// Opens an endless answer. The result reads on until it meets some text.
pub fn stream(hub: &Api, path: &str) -> impl FnMut(&str) + use<> {
    let mut body = block_on(hub.client.send(Request::get(path).body(Vec::new()).unwrap())).unwrap().into_body();
    let mut seen = String::new();
    move |wanted| {
        while !seen.contains(wanted) {
            seen.drain(..seen.floor_char_boundary(seen.len().saturating_sub(4096)));
            let frame = within_deadline(body.frame()).unwrap_or_else(|| panic!("no {wanted:?} in {seen}"));
            seen += &String::from_utf8_lossy(frame.unwrap().data_ref().unwrap());
        }
    }
}

pub fn await_unified_auth(hub: &Api, cluster: &str) {
    eventually("the proxy", || hub.raw(&proxied(cluster, "/version")));
}

#[test]
fn a_limited_user_has_only_the_rights_that_the_member_gives_them() {
    let test = shared().namespace("limited");
    test.hub.apply(&grant(
        "ClusterRole",
        "{apiGroups: [cluster.karmada.io], resources: [clusters/proxy], resourceNames: [member1], verbs: ['*']}",
    ));
    test.member(1).apply(&grant("Role", "{apiGroups: [''], resources: [configmaps], verbs: [list]}"));

    for user in [test.name.clone(), format!("system:serviceaccount:{}:robot", test.name)] {
        let get = |cluster, kind| {
            call(&test.hub, Some(&user), "GET", &proxied(cluster, &format!("/api/v1/namespaces/{}/{kind}", test.name)))
        };
        eventually_eq("the grant to arrive", 200, || Ok(get("member1", "configmaps")?.0));
        let (code, refusal) = get("member1", "secrets").unwrap();
        assert_eq!(code, 403);
        assert!(
            refusal["message"].as_str().unwrap().contains(&format!("{user:?} cannot list resource \"secrets\"")),
            "{refusal}"
        );
        assert_eq!(get("member2", "configmaps").unwrap().0, 403);
        let sideways = call(&test.hub, Some(&user), "GET", &proxied("member1", "/../../member2/proxy/version"));
        assert!(!sideways.is_ok_and(|(code, _)| code == 200));
    }
    test.hub.delete("clusterrolebinding", &test.name);
    test.hub.delete("clusterrole", &test.name);
}

#[test]
fn a_watch_streams_through() {
    let test = shared().namespace("proxy-watch");
    await_unified_auth(&test.hub, "member2");
    let mut read_until = stream(
        &test.hub,
        &proxied("member2", &format!("/api/v1/namespaces/{}/configmaps?watch=true&resourceVersion=0", test.name)),
    );
    for name in ["first", "second"] {
        test.member(2).apply(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"));
        read_until(&format!(r#""name":"{name}""#));
    }
}

#[test]
fn a_star_stands_for_every_cluster() {
    let test = shared().namespace("star");
    for (member, name) in [(1, "both"), (2, "both"), (3, "single")] {
        await_unified_auth(&test.hub, &format!("member{member}"));
        test.member(member).apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}}}"));
    }
    let secrets = |method, rest: &str| {
        call(&test.hub, None, method, &proxied("*", &format!("/api/v1/namespaces/{}/secrets{rest}", test.name)))
            .unwrap()
    };
    let names: Value = secrets("GET", "?limit=1").1["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["metadata"]["name"].clone())
        .collect();
    assert_eq!(names, json!(["both", "both", "single"]));
    for (method, rest, code) in [
        ("GET", "/both", 409),
        ("GET", "/none", 404),
        ("GET", "?watch=1", 405),
        ("DELETE", "", 405),
        ("DELETE", "/single", 200),
    ] {
        assert_eq!(secrets(method, rest).0, code, "{method} {rest}");
    }
    test.member(3).wait_gone("secret", "single");
    assert!(test.hub.raw(&proxied("*", "/apis")).unwrap().contains("policy.karmada.io"));
}

#[test]
fn logs_and_upgraded_connections_reach_a_kubelet() {
    check_kubelet(&bare().namespace("kubelet"), "member1");
}

/// `cluster` is the name of the first member on the hub.
pub fn check_kubelet(test: &Namespace, cluster: &str) {
    let member = test.member(1);
    member.apply("{apiVersion: v1, kind: Node, metadata: {name: $NAMESPACE}}");
    let address = json!({"type": "InternalIP", "address": "127.0.0.1"});
    member.patch_status(
        "node",
        &test.name,
        json!({"addresses": [address], "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet()}}}),
    );
    member.apply("{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {nodeName: $NAMESPACE, containers: [{name: web, image: web}]}}");
    await_unified_auth(&test.hub, cluster);
    let pod = proxied(cluster, &format!("/api/v1/namespaces/{}/pods/web", test.name));

    stream(&test.hub, &format!("{pod}/log?follow=true"))("still running\n");

    for (method, protocol) in [("POST", "SPDY/3.1"), ("GET", "websocket")] {
        let request = Request::builder().method(method).uri(format!("{pod}/exec?command=cat&stdin=true&stdout=true"));
        let request = request.header("connection", "Upgrade").header("upgrade", protocol).body(Vec::new()).unwrap();
        let echoed = within_deadline(async {
            let response = test.hub.client.send(request).await.unwrap();
            assert_eq!((response.status().as_u16(), response.headers()["upgrade"].to_str().unwrap()), (101, protocol));
            let mut connection = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
            connection.write_u64(0x00ff_0d0a_0d0a_0001).await.unwrap();
            connection.read_u64().await.unwrap()
        });
        assert_eq!(echoed, 0x00ff_0d0a_0d0a_0001);
    }
    member.delete("node", &test.name);
}

#[test]
fn a_clusters_own_proxy_and_its_headers_are_used() {
    let fleet = bare();
    let hub = fleet.hub();
    await_unified_auth(&hub, "member1");
    let (heads, received) = mpsc::channel();
    let member = fleet.port("member1-apiserver");
    let port = listen(move |mut client| {
        heads.send(read_head(&mut client)?).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, member))?;
        let (mut to_client, mut from_server) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || io::copy(&mut from_server, &mut to_client));
        io::copy(&mut client, &mut server).map(drop)
    });
    let mut spec = hub.get("cluster", "member1").unwrap()["spec"].take();
    (spec["id"], spec["syncMode"]) = ("tunnelled".into(), "Pull".into());
    (spec["proxyURL"], spec["proxyHeader"]) = (format!("http://127.0.0.1:{port}").into(), json!({"x-ticket": "42"}));
    hub.apply(&json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "tunnelled"}, "spec": spec}).to_string());

    let version = hub.raw(&proxied("tunnelled", "/version"));
    hub.delete("cluster", "tunnelled");
    hub.wait_gone("cluster", "tunnelled");
    assert!(version.unwrap().contains("gitVersion"));
    let head = received.try_recv().unwrap();
    assert!(head.starts_with(&format!("CONNECT 127.0.0.1:{member} ")) && head.contains("x-ticket: 42"), "{head}");
}

/// Streams one line of a log that never ends, and echoes on an upgraded connection.
fn kubelet() -> u16 {
    let (now, day) = (Timestamp::now(), SignedDuration::from_hours(24));
    let credential = Authority::generate("test", now, day)
        .unwrap()
        .issue(&Leaf::server("kubelet", ["127.0.0.1"]), now, day)
        .unwrap();
    let chain = vec![PemObject::from_pem_slice(credential.certificate.as_bytes()).unwrap()];
    let key = PemObject::from_pem_slice(credential.key.as_bytes()).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    );
    listen(move |tcp| {
        let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), tcp);
        match read_head(&mut stream)?.lines().find_map(|line| line.strip_prefix("Upgrade: ")) {
            Some(protocol) => write!(
                stream,
                "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n"
            )?,
            None => write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nstill running\n")?,
        }
        let mut byte = [0];
        loop {
            stream.read_exact(&mut byte)?;
            stream.write_all(&byte)?;
        }
    })
}

/// Serves each connection to a new loopback port on a thread of its own.
fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        thread::scope(|scope| listener.incoming().flatten().for_each(|stream| drop(scope.spawn(|| serve(stream)))))
    });
    port
}

fn read_head(stream: impl Read) -> io::Result<String> {
    // A buffer of one byte takes nothing that follows the head.
    let lines = BufReader::with_capacity(1, stream).lines();
    Ok(lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<Vec<_>>>()?.join("\n"))
}
