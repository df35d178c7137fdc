//! `navarch serve`: the chosen parts' controllers, the HTTPS server that API servers call, and the health endpoints.

mod fleet;
mod hosted;
mod https;
mod mesh;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use futures::future::{BoxFuture, join_all};
use navarch_runtime::admission::Callback;
use navarch_runtime::tls::Acceptor;
use navarch_runtime::{Client, Health};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use self::https::Https;
use crate::connection::Connection;
use crate::daemon::{self, Daemon};
use crate::duration;

const EXAMPLES: &str = "Examples:
  navarch serve --kubeconfig hub.kubeconfig --tls-cert-file tls.crt --tls-private-key-file tls.key
  navarch serve --parts hosted --context host";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    cluster: Connection,

    /// What to run: a hub's controllers, hosted control planes, the service mesh
    #[arg(long, value_name = "PART,...", value_delimiter = ',', default_value = "fleet")]
    parts: Vec<Name>,

    #[command(flatten)]
    https: https::Flags,

    #[command(flatten)]
    daemon: daemon::Flags,

    /// This process's name in the leader election, which no other that runs may share [default: host name and port]
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,

    /// How long to go on answering after a signal, while a Service stops sending requests here
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse)]
    shutdown_delay: Duration,

    /// Where `hosted` and `mesh` keep their Lease and certificate [default: that of the pod or the context]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,

    /// The hub that `hosted` or `mesh` works with, when it runs in another cluster
    #[arg(long, value_name = "FILE")]
    hub_kubeconfig: Option<PathBuf>,

    #[command(flatten, next_help_heading = "Fleet")]
    fleet: fleet::Flags,

    #[command(flatten, next_help_heading = "Hosted control planes")]
    hosted: hosted::Flags,

    #[command(flatten, next_help_heading = "Mesh")]
    mesh: mesh::Flags,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Name {
    Fleet,
    Hosted,
    Mesh,
}

impl Name {
    fn as_str(self) -> &'static str {
        match self {
            Self::Fleet => "fleet",
            Self::Hosted => "hosted",
            Self::Mesh => "mesh",
        }
    }
}

/// What every part is given.
struct Shared {
    /// The cluster that this process serves.
    client: Client,
    /// The hub, if that is another cluster.
    hub: Option<Client>,
    /// Whether `client` is itself a hub.
    is_hub: bool,
    namespace: String,
    identity: String,
    /// Where the HTTPS server listens.
    address: SocketAddr,
    health: Health,
    /// Holds the serving certificate, for a part that has a server of its own.
    acceptor: Arc<Acceptor>,
    /// How the cluster's API server calls this process, unless an installer tells it.
    callback: Option<Callback>,
    /// Ends the controllers.
    stop: CancellationToken,
    /// Ends the servers, after `stop` and the shutdown delay.
    close: CancellationToken,
}

/// The CRDs and webhook configurations of a part, for a process that registers itself.
type Objects = Box<dyn Fn(&Callback) -> Vec<Value> + Send + Sync>;

struct Part {
    objects: Objects,
    routes: Router,
    /// Runs until [`Shared::stop`] or [`Shared::close`]. It is first polled once `objects` are written, and `/readyz`
    /// may answer before that, so a part takes its `Health::pending` while it is being made.
    run: BoxFuture<'static, anyhow::Result<()>>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let names = BTreeSet::from_iter(args.parts.iter().copied());
    let is_hub = names.contains(&Name::Fleet);
    args.https.check(is_hub)?;
    let mut daemon = Daemon::start(&args.daemon).await?;
    let client = daemon.connect("client", args.cluster.kubeconfig, args.cluster.context).await?;
    let hub = match args.hub_kubeconfig {
        Some(file) => Some(daemon.connect("hub-client", Some(file), None).await?),
        None => None,
    };
    let namespace = args.namespace.unwrap_or_else(|| client.default_namespace());
    let title = Vec::from_iter(names.iter().map(|name| name.as_str())).join("-");
    let https = Https::open(args.https, &client, &namespace, &title).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), parts = title, address = %https.address, metrics = %daemon.address, "serving");

    let shared = Shared {
        client,
        hub,
        is_hub,
        namespace,
        identity: args.identity.unwrap_or_else(|| default_identity(https.address)),
        address: https.address,
        health: daemon.health.clone(),
        acceptor: https.acceptor.clone(),
        callback: https.callback(),
        stop: daemon.stop.clone(),
        close: CancellationToken::new(),
    };
    let (mut objects, mut routes, mut runs) = (Vec::new(), Router::new(), Vec::new());
    for name in names {
        let part = match name {
            Name::Fleet => fleet::part(&args.fleet, &shared)?,
            Name::Hosted => hosted::part(&args.hosted, &shared).await?,
            Name::Mesh => mesh::part(&args.mesh, &shared).await?,
        };
        objects.push(part.objects);
        routes = routes.merge(part.routes);
        runs.push(part.run);
    }
    let objects: Objects = Box::new(move |callback| objects.iter().flat_map(|of_part| of_part(callback)).collect());
    https.register(&objects).await?;

    let Shared { health, stop, close, .. } = &shared;
    // Whichever part ends first, by a fault, ends the others.
    let parts = runs.into_iter().map(|run| async {
        let _stop = stop.drop_guard_ref();
        tokio::spawn(run).await.context("the controllers failed")?
    });
    let drain = async {
        stop.cancelled().await;
        // Never dropped: the process stays unready to its end.
        std::mem::forget(health.pending("stopping"));
        tokio::time::sleep(args.shutdown_delay).await;
        close.cancel();
    };
    let all = async {
        let (parts, (), ()) = tokio::join!(join_all(parts), https.serve(routes, objects, health, close), drain);
        parts.into_iter().collect()
    };
    daemon.run(all).await
}

/// The flags of a hub's `serve` that are a matter of taste, and not of how its pod is wired.
pub fn tuning_flags() -> BTreeSet<String> {
    let command = <fleet::Flags as clap::Args>::augment_args(clap::Command::new("serve"));
    command.get_arguments().filter_map(clap::Arg::get_long).chain(["shutdown-delay"]).map(str::to_owned).collect()
}

/// The same after a restart, and different from that of any other process, since no two can hold one port.
fn default_identity(address: SocketAddr) -> String {
    format!("{}_{address}", daemon::host_name())
}
