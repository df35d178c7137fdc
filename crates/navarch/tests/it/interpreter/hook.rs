//! An interpreter webhook for Widgets, over HTTPS on loopback. Paths other than `/interpret` misbehave.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use navarch_pki::{Authority, Leaf};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::harness::block_on;

pub struct Hook {
    pub port: u16,
    pub ca_bundle: String,
    state: Arc<State>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    down: AtomicBool,
    connections: AtomicUsize,
}

impl Hook {
    /// Its certificate is for `host` alone.
    pub fn start(host: &str) -> Self {
        let (now, lifetime) = (Timestamp::now(), SignedDuration::from_hours(1));
        let authority = Authority::generate("hook authority", now, lifetime).unwrap();
        let credential = authority.issue(&Leaf::server("hook", [host]), now, lifetime).unwrap();
        let certificate = CertificateDer::from_pem_slice(credential.certificate.as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(credential.key.as_bytes()).unwrap();
        let tls = ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap();
        let (ca_bundle, state) = (BASE64_STANDARD.encode(authority.certificate()), Arc::<State>::default());
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let port = listener.local_addr().unwrap().port();
            Self { port, ca_bundle, server: tokio::spawn(serve(listener, Arc::new(tls).into(), state.clone())), state }
        })
    }

    /// `address` is the `url` or `service` field.
    pub fn configuration(&self, address: &str) -> String {
        format!(
            "apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterWebhookConfiguration
metadata: {{name: widgets.example.com}}
webhooks:
  - name: widgets.example.com
    interpreterContextVersions: [v1alpha1]
    clientConfig: {{{address}, caBundle: '{}'}}
    rules:
      - operations: [InterpretReplica, ReviseReplica, Retain, AggregateStatus]
        apiGroups: [example.com]
        apiVersions: [v1]
        kinds: [Widget]",
            self.ca_bundle
        )
    }

    /// While down, it drops each connection without an answer.
    pub fn set_down(&self, down: bool) {
        self.state.down.store(down, SeqCst);
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        state.connections.fetch_add(1, SeqCst);
        let (handshake, state) = (tls.accept(stream), state.clone());
        connections.spawn(async move {
            let service = service_fn(|request| respond(request, &state));
            anyhow::Ok(http1::Builder::new().serve_connection(TokioIo::new(handshake.await?), service).await?)
        });
    }
}

async fn respond(request: Request<Incoming>, state: &State) -> anyhow::Result<Response<String>> {
    ensure!(!state.down.load(SeqCst));
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(match head.uri.path() {
        "/interpret" => Response::new(answer(&serde_json::from_slice::<Value>(&body)?["request"]).to_string()),
        "/moved" => Response::builder().status(307).header("location", "/interpret").body(String::new())?,
        "/huge" => Response::new(" ".repeat(9 << 20)),
        _ => std::future::pending().await,
    })
}

fn answer(request: &Value) -> Value {
    let patch = |path: &str, value: &Value| {
        let patch = json!([{"op": "add", "path": path, "value": value}]);
        json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
    };
    let mut response = match request["operation"].as_str().unwrap() {
        "InterpretReplica" => json!({"replicas": request["object"]["spec"]["size"]}),
        "ReviseReplica" => patch("/spec/size", &request["replicas"]),
        "Retain" => patch("/spec/shard", &request["observedObject"]["spec"]["shard"]),
        _ => {
            let items = request["aggregatedStatus"].as_array().into_iter().flatten();
            patch("/status", &json!({"ready": items.filter_map(|item| item["status"]["ready"].as_i64()).sum::<i64>()}))
        }
    };
    (response["uid"], response["successful"]) = (request["uid"].clone(), json!(true));
    json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterContext", "response": response})
}
