//! Stands between navarch and a real API server, on loopback, and fails as a server or a load balancer might.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use navarch_runtime::{Client, serving, tls};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::harness::block_on;

/// What is counted. The first is the real server's word for a watch that cannot resume.
pub const ANSWERS: [&str; 5] = ["410", "429", "500", "500 after writing", "504 before writing"];

/// Each strikes two in five of the requests that it applies to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    TooManyRequests,
    InternalErrors,
    /// A write is made, and answered with 500.
    LostAnswers,
    /// A write is answered with 504, and made up to two seconds later.
    LateWrites,
}

pub struct Proxy {
    pub url: String,
    state: Arc<State>,
    _server: AbortOnDropHandle<std::convert::Infallible>,
}

struct State {
    server: Client,
    weather: Mutex<(Vec<Weather>, Rng)>,
    /// A watch is held up while the bit that its path hashes to is set.
    stalled: watch::Sender<u64>,
    late: TaskTracker,
    tally: Mutex<BTreeMap<&'static str, usize>>,
}

impl Proxy {
    /// It shows the certificate of the API server whose files are in `pki`.
    pub fn start(server: Client, pki: &Path, seed: u64) -> Self {
        let chain = vec![CertificateDer::from_pem_file(pki.join("apiserver.crt")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(pki.join("apiserver.key")).unwrap();
        let config =
            ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions().unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(config.with_no_client_auth().with_single_cert(chain, key).unwrap()));
        let (weather, stalled) = (Mutex::new((Vec::new(), Rng::with_seed(seed))), watch::Sender::new(0));
        let state = Arc::new(State { server, weather, stalled, late: TaskTracker::new(), tally: Mutex::default() });
        state.late.close();
        block_on(async {
            let (listener, shared) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), state.clone());
            let url = format!("https://{}", listener.local_addr().unwrap());
            let serve = move |stream| connection(stream, acceptor.clone(), shared.clone());
            let server = async move { serving::accept(&listener, &mut JoinSet::new(), usize::MAX, serve).await };
            Self { url, state, _server: AbortOnDropHandle::new(tokio::spawn(server)) }
        })
    }

    pub fn add(&self, weather: Weather) {
        self.state.weather.lock().unwrap().0.push(weather);
    }

    /// Ends some of the watches, and keeps them from resuming.
    pub fn stall(&self, bits: u64) {
        self.state.stalled.send_modify(|stalled| *stalled |= bits);
    }

    /// Returns once the late writes have landed, and only then lets the watches go on.
    pub fn calm(&self) {
        self.state.weather.lock().unwrap().0.clear();
        block_on(self.state.late.wait());
        self.state.stalled.send_replace(0);
    }

    pub fn tally(&self) -> BTreeMap<&'static str, usize> {
        self.state.tally.lock().unwrap().clone()
    }
}

async fn connection(stream: TcpStream, acceptor: TlsAcceptor, state: Arc<State>) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let (stream, service) = (acceptor.accept(stream).await?, service_fn(move |request| state.clone().answer(request)));
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
}

impl State {
    /// An error closes the connection, as a server that is down would.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        let request = Request::from_parts(head, body.collect().await?.to_bytes().to_vec());
        let (weather, delay) = self.draw(request.method() != Method::GET);
        let (code, answer) = match weather {
            None if request.uri().query().is_some_and(|it| it.contains("watch=1")) => return self.watch(request).await,
            None => return Ok(self.server.send(request).await?.map(Body::new)),
            Some(Weather::TooManyRequests) => (429, ANSWERS[1]),
            Some(Weather::InternalErrors) => (500, ANSWERS[2]),
            Some(Weather::LostAnswers) => {
                drop(self.server.call(request).await);
                (500, ANSWERS[3])
            }
            Some(Weather::LateWrites) => {
                let server = self.server.clone();
                self.late.spawn(async move {
                    tokio::time::sleep(delay).await;
                    server.call(request).await
                });
                (504, ANSWERS[4])
            }
        };
        self.count(answer);
        let status = json!({"kind": "Status", "code": code, "message": format!("the soak answers {answer}")});
        Ok(Response::builder().status(code).body(status.to_string().into())?)
    }

    async fn watch(self: Arc<Self>, request: Request<Vec<u8>>) -> anyhow::Result<Response<Body>> {
        let bit = 1_u64 << (navarch_api::names::fnv1a(request.uri().path().as_bytes()) % 64);
        let mut stalled = self.stalled.subscribe();
        stalled.wait_for(|bits| bits & bit == 0).await.map(drop)?;
        let (head, body) = self.server.send(request).await?.into_parts();
        let events = Body::new(body).into_data_stream().inspect_ok(move |events| {
            if events.starts_with(br#"{"type":"ERROR""#) && String::from_utf8_lossy(events).contains(r#""code":410"#) {
                self.count(ANSWERS[0]);
            }
        });
        let cut = async move { stalled.wait_for(|bits| bits & bit != 0).await.is_ok() };
        Ok(Response::from_parts(head, Body::from_stream(events.take_until(cut))))
    }

    fn draw(&self, is_write: bool) -> (Option<Weather>, Duration) {
        let (all, random) = &mut *self.weather.lock().unwrap();
        let applies = |it: &Weather| is_write || matches!(it, Weather::TooManyRequests | Weather::InternalErrors);
        let drawn = all.iter().copied().filter(applies).find(|_| random.u8(..5) < 2);
        (drawn, Duration::from_millis(random.u64(..2000)))
    }

    fn count(&self, answer: &'static str) {
        *self.tally.lock().unwrap().entry(answer).or_default() += 1;
    }
}
