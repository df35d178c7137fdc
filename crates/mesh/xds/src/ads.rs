//! The aggregated discovery server, in its state-of-the-world form.

mod authenticate;
mod clients;
mod connection;
mod metrics;
mod session;
mod stream;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use self::clients::Clients;
use self::metrics::Metrics;
use crate::{Authenticator, Catalog, Client};

pub(crate) const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
/// About 1.5 GiB of streams.
const MAX_CONNECTIONS: u64 = 50_000;

/// The server's side of TLS. It must offer `h2`, and ask for a certificate without requiring one.
pub type Handshake = Arc<dyn Fn(TcpStream) -> BoxFuture<'static, io::Result<TlsStream<TcpStream>>> + Send + Sync>;

#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    catalog: Catalog,
    authenticator: Arc<dyn Authenticator>,
    metrics: Metrics,
    clients: Clients,
}

impl Server {
    pub fn new(catalog: Catalog, authenticator: Arc<dyn Authenticator>, registry: &mut Registry) -> Self {
        let metrics = Metrics::register(registry, &catalog);
        Self(Arc::new(Shared { catalog, authenticator, metrics, clients: Clients::default() }))
    }

    /// Answers from when the catalog is complete until `close`. Without TLS, the listener must be on loopback.
    pub async fn serve(
        &self,
        listener: TcpListener,
        tls: Option<Handshake>,
        close: CancellationToken,
    ) -> io::Result<()> {
        check_transport(listener.local_addr()?, tls.is_some())?;
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        close.run_until_cancelled(self.accept(listener, tls, connection_limit(files))).await;
        Ok(())
    }

    async fn accept(&self, listener: TcpListener, tls: Option<Handshake>, limit: usize) {
        // Until then connections wait in the backlog, where a client does not start to doubt that its resources exist.
        self.0.catalog.completed().await;
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok(_) if connections.len() >= limit => _ = self.0.metrics.refused_connections.inc(),
                    Ok((socket, peer)) => drop(connections.spawn(connection::serve(self.clone(), socket, peer, tls.clone()))),
                    Err(error) => {
                        tracing::warn!("cannot accept an xDS connection: {error}");
                        tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    }
                },
            }
        }
    }

    /// The open streams, oldest first.
    pub fn clients(&self) -> Vec<Client> {
        self.0.clients.list()
    }

    /// Ends a stream. Its client opens another and is identified anew, and no call fails for it.
    pub fn disconnect(&self, id: u64) {
        self.0.clients.disconnect(id);
    }
}

/// A client without TLS is taken at its word, so it must be on this machine.
fn check_transport(address: SocketAddr, has_tls: bool) -> io::Result<()> {
    if has_tls || address.ip().to_canonical().is_loopback() {
        return Ok(());
    }
    let cause = format!("xDS on {address} needs TLS, as that address is not loopback");
    Err(io::Error::new(io::ErrorKind::InvalidInput, cause))
}

/// A quarter of the process's files is left for its webhooks, probes and watches.
fn connection_limit(files: u64) -> usize {
    (files - files / 4).min(MAX_CONNECTIONS) as usize
}
