//! The arguments of `cargo xtask bench`. They are built without the benchmarks too, so help and mistakes wait for no
//! release build.

use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Many workloads, each divided over a few real members
    ///
    /// The hub's members must run no Deployment controller, as after `navarch up --no-nodes`: the benchmark reports
    /// each copy ready itself.
    Narrow(NarrowArgs),
    /// Workloads that are copied to each of many light members
    ///
    /// The hub must have no members, as after `navarch up --members 0`, and must run on this machine. It is left with
    /// Clusters that no longer answer, so each run needs a new hub.
    Wide(WideArgs),
}

#[derive(clap::Args)]
pub struct NarrowArgs {
    #[command(flatten)]
    pub hub: HubArgs,

    /// How many Deployments to create
    #[arg(long, value_name = "N", default_value = "500")]
    pub workloads: NonZeroUsize,
}

#[derive(clap::Args)]
pub struct WideArgs {
    #[command(flatten)]
    pub hub: HubArgs,

    /// How many light members to join
    #[arg(long, value_name = "N", default_value = "100")]
    pub members: NonZeroUsize,

    /// How many Deployments to create
    #[arg(long, value_name = "N", default_value = "100")]
    pub workloads: NonZeroUsize,

    /// After the last phase, leave the hub and the members running until Ctrl-C
    #[arg(long)]
    pub keep: bool,
}

#[derive(clap::Args)]
pub struct HubArgs {
    /// The folder of a running hub [default: start a navarch fleet, and remove it afterwards]
    ///
    /// It holds `kubeconfig`, with the contexts `hub`, `member1` and so on, and `pids.json`, an object of process
    /// names and PIDs. Names that start with `navarch` or `karmada` count as the controllers, and those that start
    /// with `hub` as the hub's Kubernetes.
    pub dir: Option<PathBuf>,

    /// A shell command that kills DIR's controllers and has them started again [default: measure no restart of them]
    #[arg(long, value_name = "COMMAND", requires = "dir")]
    pub restart: Option<String>,

    /// The navarch to start [default: make a release build]
    #[arg(long, value_name = "FILE", conflicts_with = "dir")]
    pub program: Option<PathBuf>,
}
