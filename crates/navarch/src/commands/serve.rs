//! `navarch serve`: the controllers, the HTTPS server that the hub calls, and the health endpoints.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use navarch_fleet::Probing;
use navarch_runtime::Health;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::skips::SkipFlags;
use crate::{duration, logging};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hub: Connection,

    /// Where to serve admission and the Cluster API, over HTTPS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,

    /// The PEM certificate for that server; it is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert_file: PathBuf,

    /// The certificate's PEM key
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: PathBuf,

    /// Where to serve /healthz, /readyz and /metrics, over plain HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    metrics_listen: SocketAddr,

    /// This process's name in the leader election, which no other that runs may share [default: host name and port]
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,

    #[command(flatten)]
    skips: SkipFlags,

    /// How often each member is probed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    cluster_status_update_frequency: Duration,

    /// How long a Ready member must keep failing before it is not Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    cluster_failure_threshold: Duration,

    /// How long a member that is not Ready must keep answering before it is Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    cluster_success_threshold: Duration,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    logging::init()?;
    let (skips, hub) = (args.skips.parse()?, args.hub.client().await?);
    let (listener, metrics_listener) =
        (bind(args.listen, "--listen").await?, bind(args.metrics_listen, "--metrics-listen").await?);
    let address = listener.local_addr()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %address, metrics = %metrics_listener.local_addr()?, "serving");

    let fleet = navarch_fleet::Options {
        identity: args.identity.unwrap_or_else(|| default_identity(address)),
        skips: skips.clone(),
        probing: Probing {
            interval: args.cluster_status_update_frequency,
            failure_threshold: args.cluster_failure_threshold,
            success_threshold: args.cluster_success_threshold,
        },
    };
    let (cert_file, key_file) = (args.tls_cert_file, args.tls_private_key_file);
    let gateway = navarch_gateway::Options { listener, cert_file, key_file, hub: hub.clone(), skips };
    let (health, stop) = (Health::default(), CancellationToken::new());
    let controllers = tokio::spawn(navarch_fleet::run(hub, fleet, health.clone(), stop.clone()));
    // Whichever part ends first, by a signal or a fault, ends the others.
    let controllers = async {
        let _stop = stop.drop_guard_ref();
        controllers.await.context("the controllers failed")
    };
    let gateway = async {
        let _stop = stop.drop_guard_ref();
        navarch_gateway::serve(gateway, stop.clone()).await
    };
    let signals = async {
        let _stop = stop.drop_guard_ref();
        stop.run_until_cancelled(stop_signal()).await.unwrap_or(Ok(()))
    };
    tokio::select! {
        biased;
        (signals, gateway, controllers) = async { tokio::join!(signals, gateway, controllers) } => {
            signals.and(gateway).and(controllers)
        }
        result = health.serve(metrics_listener) => result.context("the metrics server failed"),
    }
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (choose another with {flag})"))
}

async fn stop_signal() -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(())
}

/// The same after a restart, and different from that of any other process, since no two can hold one port.
fn default_identity(address: SocketAddr) -> String {
    format!("{}_{address}", rustix::system::uname().nodename().to_string_lossy())
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval = duration::parse(text)?;
    let is_sensible = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&interval);
    if is_sensible { Ok(interval) } else { Err("write a duration between 1s and 1h") }
}
