//! The HTTPS server that the hub calls: admission webhooks, binding conversion, the Cluster API and its proxy.
//!
//! The webhooks only compute answers, so anyone may call them. Everything else is served only to the hub's front
//! proxy, and is done with the rights of the user that it names, never with navarch's own.

mod admission;
mod caller;
mod clusters;
mod conversion;
mod front_proxy;
mod message;
mod proxy;
mod routes;
mod server;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;

use navarch_plan::Skips;
use navarch_runtime::Client;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::routes::Routes;
use crate::tls::Acceptor;

pub struct Options {
    pub listener: TcpListener,
    /// PEM. Both files are read again for each connection, so a renewed certificate needs no restart.
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// Must be allowed to impersonate any user.
    pub hub: Client,
    /// What the controllers never propagate, to warn of policies that select it.
    pub skips: Skips,
}

/// Serves until `shutdown` is cancelled, then gives the requests under way a few seconds to finish.
pub async fn serve(options: Options, shutdown: CancellationToken) -> anyhow::Result<()> {
    let acceptor = Acceptor::new(options.cert_file, options.key_file).await?;
    let routes = Arc::new(Routes::new(options.hub, options.skips, shutdown.clone()));
    tokio::select! {
        () = server::run(options.listener, acceptor, routes.clone(), shutdown) => Ok(()),
        never = routes.follow_hub() => match never {},
    }
}
