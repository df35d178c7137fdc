//! `navarch agent`: the controllers of one Pull cluster, and the renewal of its certificate.

use std::time::Duration;

use anyhow::anyhow;
use navarch_api::keys::namespace;
use navarch_controller::agent::Agent;
use navarch_membership::pull::{AgentCredential, Impersonator, Renewal};
use navarch_runtime::{Client, Error, load_config};
use navarch_tunnel::Dialer;

use crate::commands::register::Lifetime;
use crate::connection::Connection;
use crate::daemon::{self, Daemon};
use crate::exit::bad_input;
use crate::probing::ProbingFlags;

const EXAMPLES: &str =
    "The kubeconfig is the member's. The hub's address and the agent's certificate are read from the \
Secret that `navarch register` left there.

Examples:
  navarch agent --context edge-1
  navarch agent --kubeconfig edge-2.yaml --metrics-listen 127.0.0.1:8081";

const RETRY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    member: Connection,

    /// The namespace that was given to `navarch register`
    #[arg(long, short, value_name = "NAME", default_value = namespace::SYSTEM)]
    namespace: String,

    /// This process's name in the leader election, which no other that runs may share [default: host name and port]
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,

    #[command(flatten)]
    lifetime: Lifetime,

    #[command(flatten)]
    daemon: daemon::Flags,

    #[command(flatten)]
    probing: ProbingFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut daemon = Daemon::start(&args.daemon).await?;
    let Connection { kubeconfig, context, .. } = args.member;
    let config = load_config(kubeconfig.as_deref(), context.as_deref()).await.map_err(bad_input)?;
    let member = daemon.connect("client", kubeconfig, context).await?;
    let (health, stop, metrics) = (daemon.health.clone(), daemon.stop.clone(), daemon.address);
    let identity = args.identity.unwrap_or_else(|| format!("{}_{metrics}", daemon::host_name()));
    let pending = health.pending("the agent's Secret has not been read");
    let work = async {
        let Some(credential) = stop.run_until_cancelled(load(&member, &args.namespace)).await.transpose()? else {
            return Ok(());
        };
        drop(pending);
        let (cluster, hub) = (credential.identity.cluster.clone(), credential.client.clone());
        tracing::info!(version = env!("CARGO_PKG_VERSION"), cluster, %metrics, "serving");
        let renewal = Renewal::new(member.clone(), args.namespace, credential, args.lifetime.seconds);
        let tunnel = Dialer::new(Impersonator::new(member.clone(), config), &health);
        let agent = Agent { cluster, hub, member, identity, probing: args.probing.parse(), tunnel };
        tokio::select! {
            () = agent.run(&health, &stop) => Ok(()),
            Err(error) = renewal.run(&health) => Err(error),
        }
    };
    daemon.run(work).await
}

/// Waits for a member whose API server is still starting.
async fn load(member: &Client, namespace: &str) -> anyhow::Result<AgentCredential> {
    loop {
        match AgentCredential::load(member, namespace).await {
            Err(error) if error.downcast_ref().is_some_and(|it: &Error| it.is_transient() || it.is_inconclusive()) => {
                tracing::warn!("{error:#}")
            }
            loaded => {
                return loaded?.ok_or_else(|| {
                    anyhow!("this cluster has no registration in namespace {namespace}; run `navarch register` first")
                });
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}
