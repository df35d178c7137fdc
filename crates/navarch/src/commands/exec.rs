//! `navarch exec`: a command in one container. The flags are `kubectl`'s.

use std::io::{IsTerminal, Write};

use anyhow::{bail, ensure};
use navarch_proxy::exec::{self, Command, Output};
use navarch_proxy::fanout::Side;
use navarch_proxy::pods::Target;
use tokio::sync::mpsc;

use crate::across::{self, Across, classify};
use crate::exit::{Passed, bad_input};
use crate::terminal::{self, Raw};
use crate::{output, streaming};

const EXAMPLES: &str =
    "The command runs once, and its exit status becomes navarch's. If several clusters have the pod \
or the workload, choose one with -C.

Examples:
  navarch exec web-6d4b75cb6d-x7k2p -n shop -- env
  navarch exec deploy/web -n shop -C eu-1 -it -- sh";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A pod, or a workload such as deploy/web, of which a ready pod is chosen
    #[arg(value_name = "POD|KIND/NAME")]
    target: String,

    /// The command and its arguments
    #[arg(value_name = "COMMAND", last = true, required = true)]
    command: Vec<String>,

    /// The container [default: the pod's default, or its first]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,

    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,

    /// With -i, give the command a terminal
    #[arg(short, long)]
    tty: bool,

    /// Do not say where the command runs
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    across: Across,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let target = Target::parse(&args.target).map_err(bad_input)?;
    let (hub, namespace) = args.across.connect().await?;
    let members = args.across.members(&hub, Side::Members, &namespace).await?;
    let place = exec::locate(&members, &target, &namespace, args.container.as_deref(), across::on_delay).await;
    let place = place.map_err(classify)?;
    let tty = args.tty && args.stdin && std::io::stdin().is_terminal();
    if !args.quiet {
        if !target.is_pod() || members.count() > 1 || (place.has_others && args.container.is_none()) {
            output::note(&format!("In {}, pod {}, container {}", place.source.name, place.pod.name, place.container));
        }
        if args.tty && !tty {
            output::note("warning: -t needs -i and a terminal as standard input, so the command gets none");
        }
    }
    let command = Command { words: args.command, stdin: args.stdin, tty };
    let (sender, input) = mpsc::channel(4);
    let _raw = tty.then(Raw::enter).transpose()?;
    if args.stdin {
        terminal::forward_stdin(sender.clone());
    }
    let code = tokio::select! {
        code = streaming::print(|output| exec::run(&place, &command, input, output), render) => code?.transpose()?,
        signalled = terminal::forward_size(sender), if tty => {
            signalled?;
            bail!("stopped by a signal; the command may still be running");
        }
    };
    let code = code.unwrap_or(0);
    ensure!(code == 0, Passed(code));
    Ok(())
}

fn render(output: Output) -> anyhow::Result<Vec<u8>> {
    match output {
        Output::Stdout(bytes) => return Ok(bytes.into()),
        // With standard error closed there is nobody left to tell.
        Output::Stderr(bytes) => _ = std::io::stderr().write_all(&bytes),
    }
    Ok(Vec::new())
}
