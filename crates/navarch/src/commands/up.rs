//! `navarch up`: starts a local fleet, and says what to try on it.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use navarch_local::shell::{self, quoted};
use navarch_local::{Nodes, Refusal, Running, Shape};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::duration;
use crate::exit::bad_input;
use crate::output::{self, Output};

const EXAMPLES: &str = "Examples:
  navarch up
  navarch up --dir ./fleet --members 5 --mesh";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    dir: FleetDir,

    /// How many members to run. A fleet can grow, but not shrink [default: as before, or 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=50))]
    members: Option<u8>,

    /// Give the members no nodes, scheduler or workload controllers, so that you can write their status yourself
    #[arg(long)]
    no_nodes: bool,

    /// Run the service mesh too, with each member as a zone. It can be turned on later, and then stays on
    #[arg(long)]
    mesh: bool,

    /// How long each certificate lasts before it is renewed [default: as before, or 8760h]
    #[arg(long, value_name = "DURATION", value_parser = duration::lifetime)]
    certificate_lifetime: Option<Duration>,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct FleetDir {
    /// The fleet's folder [default: ~/.local/share/navarch/fleet]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl FleetDir {
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        self.dir.clone().map_or_else(navarch_local::default_dir, Ok)
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let shape = Shape {
        members: args.members,
        nodes: args.no_nodes.then_some(Nodes::None),
        certificate_lifetime: args.certificate_lifetime,
        mesh: args.mesh,
    };
    let fleet = navarch_local::up(&args.dir.path()?, shape, interruption()?, output::note).await;
    let fleet = fleet.map_err(classify)?;
    if let Some(format) = args.output.format {
        return format.print(&json!({
            "dir": fleet.dir,
            "kubeconfig": fleet.kubeconfig,
            "kubectl": fleet.kubectl.as_deref().map(Path::to_string_lossy),
            "logs": fleet.logs,
            "metrics": format!("http://{}/metrics", fleet.metrics),
            "members": Vec::from_iter((1..=fleet.members).map(|number| format!("member{number}"))),
            "nodes": fleet.nodes,
            "mesh": fleet.mesh,
        }));
    }
    let navarch = shell::navarch();
    let dir = args.dir.dir.map(|_| format!(" --dir {}", quoted(&fleet.dir))).unwrap_or_default();
    let (summary, commands) = (summary(&fleet)?, commands(&fleet, &navarch)?);
    output::print(&format!("{summary}\nTry:\n\n{commands}\nStop the fleet with: {navarch} down{dir}\n"))
}

pub fn classify(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Refusal>() { bad_input(error) } else { error }
}

fn interruption() -> anyhow::Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn summary(fleet: &Running) -> anyhow::Result<String> {
    let mut text = match fleet.members {
        0 => "The hub is ready, with no members.\n".to_owned(),
        1 => "The hub and member1 are ready.\n".to_owned(),
        count => format!("The hub and member1 to member{count} are ready.\n"),
    };
    if fleet.members > 0 {
        text += match fleet.nodes {
            Nodes::Simulated => "The members' nodes are simulated: pods become Ready, but no container runs.\n",
            Nodes::None => "The members have no nodes and no workload controllers.\n",
        };
    }
    let kubectl =
        fleet.kubectl.as_deref().map_or("not found; install it to apply objects".into(), Path::to_string_lossy);
    writeln!(text, "\n  kubeconfig  {}\n  kubectl     {kubectl}\n  logs        {}", fleet.kubeconfig, fleet.logs)?;
    writeln!(text, "  metrics     http://{}/metrics", fleet.metrics)?;
    Ok(text)
}

/// Each line works when pasted, whatever is on PATH.
fn commands(fleet: &Running, navarch: &str) -> anyhow::Result<String> {
    let mut text = format!("  export KUBECONFIG={}\n", quoted(&fleet.kubeconfig));
    if let Some(kubectl) = &fleet.kubectl {
        if let Some(bin) = kubectl.parent().filter(|_| !shell::is_on_path(kubectl)) {
            writeln!(text, "  export PATH={}:\"$PATH\"", quoted(&bin.to_string_lossy()))?;
        }
        writeln!(text, "  kubectl get clusters")?;
        if fleet.members > 0 {
            writeln!(text, "  kubectl apply -f {}", quoted(&fleet.example))?;
            if fleet.nodes == Nodes::Simulated {
                writeln!(text, "  kubectl rollout status deployment/web")?;
            }
            writeln!(text, "  kubectl --context member1 get deployments")?;
        }
    }
    writeln!(text, "  {navarch} status")?;
    if fleet.mesh {
        writeln!(text, "  {navarch} mesh services")?;
    }
    Ok(text)
}
