//! What is too large, too slow or too many is refused, and holds up nothing else.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use navarch_pki::{Authority, Leaf};
use navarch_runtime::tls::{self, Acceptor};
use navarch_runtime::{Health, admission, serving};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{advance, pause, resume, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::harness::*;

async fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

async fn connect(port: u16) -> TcpStream {
    TcpStream::connect(("127.0.0.1", port)).await.unwrap()
}

/// Starts the HTTPS server with a webhook at `/`, and connects to it.
async fn https(protocol: &str) -> TlsStream<TcpStream> {
    let (now, lifetime) = (Timestamp::now(), SignedDuration::from_hours(1));
    let authority = Authority::generate("limits", now, lifetime).unwrap();
    let own = authority.issue(&Leaf::server("navarch", ["localhost"]), now, lifetime).unwrap();
    let (acceptor, (listener, port)) = (Acceptor::holding(&own.certificate, &own.key).unwrap(), listener().await);
    let webhook = admission::route(|_| std::future::ready(Ok(admission::Answer::allow([]))));
    let routes = axum::Router::new().route("/", webhook);
    tokio::spawn(navarch_apiserver::serve(listener, acceptor.into(), routes, Default::default()));

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.certificate().as_bytes()).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions().unwrap();
    let mut config = config.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), connect(port).await).await.unwrap()
}

async fn health() -> TcpStream {
    let (listener, port) = listener().await;
    tokio::spawn(Health::default().serve(listener));
    connect(port).await
}

/// Sends `request`, puts the clock forward, and returns all that the server says until it closes the connection.
async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: &str, seconds: u64) -> String {
    // The server may close before it has read everything.
    let _ = (stream.write_all(request.as_bytes()).await, stream.flush().await);
    sleep(Duration::from_millis(200)).await;
    pause();
    advance(Duration::from_secs(seconds)).await;
    resume();
    let mut said = Vec::new();
    let _ = timeout(Duration::from_secs(5), stream.read_to_end(&mut said)).await.expect("the connection stays open");
    String::from_utf8_lossy(&said).into()
}

#[track_caller]
fn check_status(answer: String, code: u16) {
    assert!(answer.starts_with(&format!("HTTP/1.1 {code} ")), "{answer:?}");
}

#[tokio::test]
async fn the_https_server_refuses_what_is_too_large_before_it_has_arrived() {
    let announced = format!("POST / HTTP/1.1\r\ncontent-length: {}\r\n\r\n", (8 << 20) + 1);
    check_status(answer(https("http/1.1").await, &announced, 0).await, 413);
    let endless_head = format!("GET / HTTP/1.1\r\nname: {}", "a".repeat(256 << 10));
    check_status(answer(https("http/1.1").await, &endless_head[..256 << 10], 0).await, 431);
}

#[tokio::test]
async fn a_client_that_never_starts_tls_is_dropped() {
    let stream = https("http/1.1").await;
    assert_eq!(answer(connect(stream.get_ref().0.peer_addr().unwrap().port()).await, "", 10).await, "");
}

#[tokio::test]
async fn the_https_server_waits_for_nobody_without_end() {
    check_status(answer(https("http/1.1").await, "POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n{", 30).await, 408);
    assert_eq!(answer(https("http/1.1").await, "POST / HT", 120).await, "");
    answer(https("h2").await, "", 120).await;
}

#[tokio::test]
async fn the_health_server_reads_one_small_request_and_no_body() {
    check_status(answer(health().await, "GET /healthz HTTP/1.1\r\ncontent-length: 1000000000\r\n\r\n", 0).await, 200);
    let endless_head = format!("GET /metrics HTTP/1.1\r\nname: {}", "a".repeat(32 << 10));
    check_status(answer(health().await, &endless_head[..32 << 10], 0).await, 431);
    assert_eq!(answer(health().await, "GET /hea", 10).await, "");
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_until_there_is_room() {
    let (listener, port) = listener().await;
    let echo = |mut stream: TcpStream| async move {
        let byte = stream.read_u8().await?;
        Ok(stream.write_u8(byte).await?)
    };
    tokio::spawn(async move { serving::accept(&listener, &mut JoinSet::new(), 1, echo).await });
    let first = connect(port).await;
    assert_eq!(answer(connect(port).await, "b", 0).await, "");
    assert_eq!(answer(first, "a", 0).await, "a");
    assert_eq!(answer(connect(port).await, "c", 0).await, "c");
}

#[test]
fn a_template_too_large_for_a_work_says_so_and_holds_up_nothing() {
    let test = shared().namespace("large");
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("kept", "{text: small}"));
    test.wait_placed("configmap", "kept", "member1");

    // A Work is stored as JSON, in which each of these takes six bytes. The first is more than etcd takes, and the
    // second more than the API server would send it.
    test.hub.patch("configmap", "kept", json!({"data": {"text": "<".repeat(300_000)}}));
    create(&test, "configmap", json!({"metadata": {"name": "new"}, "data": {"text": "<".repeat(400_000)}}));

    for binding in ["kept-configmap", "new-configmap"] {
        test.hub.wait_binding(binding, "FullyApplied", "False", "does not fit in a Work: as JSON");
    }
    assert_eq!(test.member(1).get("configmap", "kept").unwrap()["data"]["text"], "small");
    test.hub.apply(&policy(
        "web",
        "Deployment",
        "{propagateDeps: true, placement: {clusterAffinity: {clusterNames: [member1]}}}",
    ));
    test.hub.apply(&deployment_with("web", 1, "{volumes: [{name: a, configMap: {name: new}}]}"));
    test.wait_placed("deployment", "web", "member1=1");

    test.hub.patch("configmap", "new", json!({"data": {"text": "small"}}));
    test.hub.delete("configmap", "kept");
    test.wait_placed("configmap", "new", "member1");
    test.wait_placed("configmap", "kept", "");
}

#[test]
fn a_template_too_deep_for_a_work_says_so() {
    let test = shared().namespace("deep");
    test.hub.apply(&policy("all", "apps/v1: ControllerRevision", &only("member1")));
    let lists = (0..123).fold(json!(1), |inner, _| json!([inner]));

    create(&test, "controllerrevision", json!({"metadata": {"name": "deep"}, "revision": 1, "data": {"a": lists}}));

    test.hub.wait_binding("deep-controllerrevision", "FullyApplied", "False", "nested more than 120 levels");
}

/// An apply would read the object as YAML, which has limits of its own.
fn create(test: &Namespace, kind: &str, object: serde_json::Value) {
    block_on(test.hub.client.create::<IgnoredAny>(&test.hub.resource(kind).unwrap(), &test.name, &object)).unwrap();
}
