//! The plain-HTTP endpoints of a long-running process: `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::metrics::Metrics;
use crate::serving;

const MAX_CONNECTIONS: usize = 256;
const HEAD_BYTES: usize = 32 << 10;
/// For the one request of a connection, and its answer.
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Health {
    pub(crate) metrics: Metrics,
    pending: Arc<Mutex<Vec<&'static str>>>,
    registry: Arc<Mutex<Registry>>,
}

/// Keeps the process unready until it is dropped.
#[must_use]
pub struct Pending {
    health: Health,
    reason: &'static str,
}

impl Default for Health {
    fn default() -> Self {
        let mut registry = Registry::default();
        Self { metrics: Metrics::register(&mut registry), pending: Arc::default(), registry: Arc::new(registry.into()) }
    }
}

impl Health {
    /// Publishes when a certificate or token expires, or with `None` that it is no longer in use.
    pub fn expires(&self, credential: &str, expiry: Option<jiff::Timestamp>) {
        self.metrics.expires(credential, expiry);
    }

    pub fn pending(&self, reason: &'static str) -> Pending {
        self.pending.lock().push(reason);
        Pending { health: self.clone(), reason }
    }

    pub fn register<T>(&self, register: impl FnOnce(&mut Registry) -> T) -> T {
        register(&mut self.registry.lock())
    }

    /// Answers until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(self);
        let answer = |stream| {
            let service = TowerToHyperService::new(routes.clone());
            let mut http = http1::Builder::new();
            let answered =
                http.keep_alive(false).max_buf_size(HEAD_BYTES).serve_connection(TokioIo::new(stream), service);
            async move { Ok(tokio::time::timeout(TIME_LIMIT, answered).await??) }
        };
        serving::accept(&listener, &mut JoinSet::new(), MAX_CONNECTIONS, answer).await
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let mut pending = self.health.pending.lock();
        if let Some(index) = pending.iter().position(|reason| *reason == self.reason) {
            pending.remove(index);
        }
    }
}

async fn readiness(State(health): State<Health>) -> (StatusCode, String) {
    match health.pending.lock().as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}

async fn metrics(State(health): State<Health>) -> impl IntoResponse {
    let mut text = String::new();
    let encoded = prometheus_client::encoding::text::encode(&mut text, &health.registry.lock());
    let status = if encoded.is_ok() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    (status, [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
