//! The mesh in one cluster.
//!
//! Every replica watches the cluster, converts pods in memory and serves xDS from that, so a pod's change reaches
//! clients without a write, and whoever leads. The leader writes Dataplanes and certificates, publishes this zone's endpoints on the
//! hub, and copies the other zones' into this cluster. Replicas serve only those copies, so whatever a client was
//! told is still known after a restart without the hub.

mod authenticator;
mod clients;
mod directory;
mod events;
mod exchange;
pub(crate) mod heartbeat;
mod identities;
mod ingress;
mod insight;
mod issuers;
mod link;
mod policies;
mod reconcile;
mod state;
mod triggers;
mod workload;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use navarch_runtime::tls::Acceptor;
use navarch_runtime::{Client, Health};
use navarch_xds::{Handshake, Server};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::authenticator::ZoneAuthenticator;
pub use self::authenticator::{ClientAuthority, TOKEN_AUDIENCE};
pub(crate) use self::directory::offers;
pub use self::ingress::INGRESS_SERVICE;
use self::issuers::Issuers;
pub use self::link::Hub;
pub(crate) use self::policies::identity_warning;
pub(crate) use self::state::Stored;
use self::state::Zone;
use crate::{Announcement, Conversion, Leadership, Roots, announcement, leader};

pub struct Options {
    pub conversion: Conversion,
    /// `None` in a standalone zone.
    pub hub: Option<Hub>,
    pub leadership: Leadership,
    /// Only a standalone zone uses them.
    pub roots: Roots,
    pub xds: Xds,
    pub ingress: Option<TcpListener>,
}

pub struct Xds {
    pub listener: TcpListener,
    /// `None` serves without TLS, which is possible only on loopback.
    pub acceptor: Option<Arc<Acceptor>>,
    pub client_authority: Option<ClientAuthority>,
    pub announced: announcement::Server,
    pub close: CancellationToken,
}

/// Writes until `leadership.stop` is cancelled, and serves until `xds.close` is. The process is unready from this
/// call until all that clients may ask for is known.
pub fn run(client: Client, options: Options) -> impl Future<Output = anyhow::Result<()>> {
    let Options { conversion, hub, leadership, roots, xds, ingress } = options;
    let pending = leadership.health.pending("the mesh's objects are still being listed");
    let zone = Zone::new(client, conversion, leadership.namespace.clone(), xds.announced.clone(), ingress.is_some());
    leadership.health.register(|registry| zone.ingress.proxy.register(registry));
    triggers::subscribe(&zone, hub.is_some());
    let authenticator = Arc::new(ZoneAuthenticator::new(zone.clone(), xds.client_authority));
    let server =
        leadership.health.register(|registry| Server::new(zone.catalog.clone(), authenticator.clone(), registry));
    let announcement = Announcement::Zone {
        zone: zone.name().to_owned(),
        federated: hub.is_some(),
        namespace: leadership.namespace.clone(),
        server: xds.announced,
    };
    async move {
        let serve = async {
            let _stop = leadership.stop.drop_guard_ref();
            server.serve(xds.listener, xds.acceptor.map(handshake), xds.close).await.context("the xDS server failed")
        };
        let lead = async {
            leadership.stop.run_until_cancelled(zone.directory.synced()).await;
            drop(pending);
            leadership
                .run(&zone.client, |client| {
                    Box::pin(term(&zone, client, &hub, &roots, &announcement, &leadership.health))
                })
                .await;
        };
        let report = async {
            zone.directory.synced().await;
            clients::report(&zone, &server, &authenticator, &leadership.identity).await
        };
        let carry = async {
            zone.directory.synced().await;
            match ingress {
                Some(listener) => zone.ingress.proxy.serve(listener).await,
                None => std::future::pending().await,
            }
        };
        // Unboxed, these futures nest deeply enough to overflow a thread's stack.
        tokio::select! {
            (served, ()) = futures::future::join(Box::pin(serve), Box::pin(lead)) => served,
            never = zone.watch() => match never {},
            never = directory::run(&zone) => match never {},
            never = Box::pin(report) => match never {},
            never = Box::pin(carry) => match never {},
            never = Box::pin(ingress::follow(&zone)) => match never {},
        }
    }
}

async fn term(
    zone: &Arc<Zone>,
    client: Client,
    hub: &Option<Hub>,
    roots: &Roots,
    announcement: &Announcement,
    health: &Health,
) -> Infallible {
    let (issuers, issue) = Issuers::new(zone, &client, hub.is_none().then(|| roots.clone()), health);
    let exchange = async {
        match hub {
            Some(hub) => {
                hub.with_client(&client, |hub| Box::pin(exchange::run(zone, client.clone(), hub, issuers, health)))
                    .await
            }
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        never = Box::pin(reconcile::run(zone, client.clone(), health)) => never,
        never = Box::pin(policies::run(zone, client.clone(), health)) => never,
        never = Box::pin(exchange) => never,
        never = Box::pin(issue) => never,
        never = leader::resync(|| announcement.publish(&client)) => never,
        never = leader::resync(|| clients::forget_ended_replicas(zone, &client)) => never,
    }
}

fn handshake(acceptor: Arc<Acceptor>) -> Handshake {
    Arc::new(move |stream| {
        let acceptor = acceptor.clone();
        Box::pin(async move { acceptor.accept(stream).await })
    })
}
