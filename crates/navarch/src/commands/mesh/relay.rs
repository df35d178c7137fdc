//! `navarch mesh relay`: authenticates to the xDS server for a library that cannot.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use navarch_mesh::files::{BOOTSTRAP, RELAY_BOOTSTRAP, SERVER_CA, TOKEN};
use navarch_xds::Relay;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};

use crate::daemon::bind;
use crate::exit::bad_input;
use crate::logging;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `navarch mesh bootstrap --dir` wrote
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,

    /// Only check that the relay of that folder is listening
    #[arg(long)]
    check: bool,
}

pub async fn run(Args { dir, check }: Args) -> anyhow::Result<()> {
    logging::init()?;
    let (server, listen) = addresses(&dir).map_err(bad_input)?;
    if check {
        return TcpStream::connect(listen).await.map(drop).with_context(|| format!("no relay listens on {listen}"));
    }
    let listener = bind(listen, "`navarch mesh bootstrap --relay-port`").await?;
    tracing::info!(%listen, server, "relaying xDS");
    let relay = Relay { server, ca_file: dir.join(SERVER_CA), token_file: dir.join(TOKEN) };
    // The first process of a container ignores a signal that it does not ask for.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        served = relay.serve(listener) => match served? {},
        _ = terminate.recv() => Ok(()),
    }
}

/// The server's, and the relay's own.
fn addresses(dir: &Path) -> anyhow::Result<(String, SocketAddr)> {
    let server_in = |name: &str| {
        let read = || {
            let bootstrap: Value = serde_json::from_slice(&std::fs::read(dir.join(name))?)?;
            anyhow::Ok(bootstrap["xds_servers"][0]["server_uri"].as_str().context("it names no server")?.to_owned())
        };
        read().with_context(|| format!("cannot read {}", dir.join(name).display()))
    };
    let (server, own) = (server_in(BOOTSTRAP)?, server_in(RELAY_BOOTSTRAP)?);
    ensure!(server != own, "the xDS server {server} asks for no identity, so every library can use it without a relay");
    Ok((
        server,
        own.parse().with_context(|| format!("{RELAY_BOOTSTRAP} names {own}, which is no IP address and port"))?,
    ))
}
