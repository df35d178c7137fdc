//! The HTTPS server that API servers call: admission webhooks, binding conversion, the Cluster API and its proxy,
//! search and metrics.
//!
//! The webhooks only compute answers, so anyone may call them. Everything else is served only to the hub's front
//! proxy, and is done with the rights of the user that it names. Only `inspections` and `metrics` read with
//! navarch's own.

mod admission;
mod caller;
mod conversion;
mod describe;
mod fanout;
mod front_proxy;
mod inspections;
mod kinds;
mod members;
mod message;
mod metrics;
mod proxy;
mod routes;
mod search;
mod server;
mod stored;
mod target;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use navarch_planner::Skips;
use navarch_runtime::Client;
use navarch_runtime::tls::PeerChain;
use navarch_tunnel::Tunnels;
use tokio_util::sync::CancellationToken;

pub use crate::admission::Warn;
use crate::routes::Routes;
pub use crate::server::serve;

/// A hub's routes, and the task that they need. `hub` must be allowed to impersonate any user.
///
/// They take every path that no other router claims. `shutdown` ends their streamed answers.
pub fn hub_routes(
    hub: Client,
    skips: Skips,
    warn: Warn,
    tunnels: Arc<Tunnels>,
    shutdown: CancellationToken,
) -> (Router, impl Future<Output = Infallible>) {
    let routes = Arc::new(Routes::new(hub, skips, warn, tunnels, shutdown));
    let follower = routes.clone();
    let answer = async move |request: Request| {
        let peer = request.extensions().get::<PeerChain>().cloned().unwrap_or_default();
        routes.answer(request, &peer).await
    };
    (Router::new().fallback(answer), async move { follower.follow_hub().await })
}
