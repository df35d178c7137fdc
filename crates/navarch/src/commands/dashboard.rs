//! `navarch dashboard`: the fleet in a browser.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::anyhow;
use navarch_dashboard::{Dashboard, Options};
use navarch_runtime::kubeconfig::Following;
use navarch_runtime::load_config;
use tokio::signal::unix::{SignalKind, signal};

use crate::connection::{Caller, Connection};
use crate::exit::bad_input;
use crate::skips::SkipFlags;
use crate::{daemon, logging, output, report};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  navarch dashboard\n  navarch dashboard -n shop --no-open --port 8765")]
pub struct Args {
    /// Only print the URL, and open no browser
    #[arg(long)]
    no_open: bool,

    /// The port to listen on, at 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// Show only this namespace [default: all, or that of the context if you may not see all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    hub: Caller,

    /// The kubeconfig file of the cluster that hosts control planes, to show them too
    #[arg(long, value_name = "FILE")]
    host_kubeconfig: Option<PathBuf>,

    /// The kubeconfig context of that cluster
    #[arg(long, value_name = "NAME")]
    host_context: Option<String>,

    #[command(flatten)]
    skips: SkipFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    logging::init()?;
    let (skips, namespace) = (args.skips.parse()?, args.namespace.filter(|name| !name.is_empty()));
    let is_label = |name: &str| name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
    if let Some(name) = namespace.as_deref().filter(|name| !is_label(name)) {
        return Err(bad_input(anyhow!("--namespace {name:?} is not a namespace's name")));
    }
    let impersonating = if args.hub.as_user.is_some() { Some(args.hub.client().await?) } else { None };
    let Connection { kubeconfig, context } = args.hub.connection;
    let server = load_config(kubeconfig.as_deref(), context.as_deref()).await.map_err(bad_input)?.cluster_url;
    let port = server.port().map(|port| format!(":{port}")).unwrap_or_default();
    let name = context.clone().unwrap_or_else(|| format!("{}{port}", server.host().unwrap_or_default()));
    let host = match (args.host_kubeconfig, args.host_context) {
        (None, None) => None,
        (file, context) => Some(Connection { kubeconfig: file.or(kubeconfig.clone()), context }.client().await?),
    };
    let hub = Following::open(kubeconfig, context).await.map_err(bad_input)?;
    let options = Options { hub: impersonating.unwrap_or_else(|| hub.client.clone()), name, host, namespace, skips };
    let dashboard = Dashboard::connect(options).await.map_err(report::error)?;

    let listener = daemon::bind((Ipv4Addr::LOCALHOST, args.port).into(), "--port").await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let origin = format!("http://{}", listener.local_addr()?);
    output::print(&format!("{origin}{}\n", dashboard.path()))?;
    output::note("Anyone on this machine who has that URL sees what you see. Press Ctrl-C to stop.");
    let invitation = (!args.no_open).then(|| format!("{origin}{}", dashboard.invitation()));
    let open = async {
        if let Some(url) = invitation {
            open(&url).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        never = dashboard.serve(listener) => match never {},
        never = hub.follow(|_| {}) => match never {},
        () = open => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

/// The browser gets a process group of its own, so that Ctrl-C leaves it running.
async fn open(url: &str) {
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut command = tokio::process::Command::new(opener);
    command.arg(url).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if !command.status().await.is_ok_and(|status| status.success()) {
        output::note(&format!("{opener} could not start a browser, so open the URL yourself."));
    }
}
