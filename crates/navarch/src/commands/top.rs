//! `navarch top`: what pods or nodes use, across members. The flags are karmadactl's and `kubectl`'s.

use std::cmp::Reverse;

use anyhow::{anyhow, ensure};
use navarch_api::{Quantity, names};
use navarch_proxy::fanout::Side;
use navarch_proxy::top::{self, Sample, Subject, Usage};
use navarch_runtime::Scope;

use crate::across::{self, Across, classify};
use crate::exit::bad_input;
use crate::output::{self, Output};
use crate::table::Table;

const MIB: i64 = 1 << 20;
const EXAMPLES: &str = "Members are read through the hub's proxy, with your own rights. Each needs metrics-server.

Examples:
  navarch top pods -n shop --sort-by cpu --sum
  navarch top pod web-0 -n shop --containers
  navarch top nodes -C eu-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to show
    #[arg(value_name = "KIND")]
    kind: Kind,

    /// Show only the pod or node of this name
    #[arg(value_name = "NAME", conflicts_with_all = ["selector", "all_namespaces"])]
    name: Option<String>,

    /// Show all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Show only those that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    /// Show each container of a pod
    #[arg(long)]
    containers: bool,

    /// Show those that use most first
    #[arg(long, value_name = "RESOURCE")]
    sort_by: Option<Order>,

    /// Add a line of totals
    #[arg(long)]
    sum: bool,

    /// Leave out the table's header
    #[arg(long)]
    no_headers: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    across: Across,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    #[value(aliases = ["pod", "po"])]
    Pods,
    #[value(aliases = ["node", "no"])]
    Nodes,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Cpu,
    Memory,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let subject = match (args.kind, args.containers) {
        (Kind::Nodes, true) => return Err(bad_input(anyhow!("--containers is for pods; leave it out"))),
        (Kind::Nodes, false) => Subject::Nodes,
        (Kind::Pods, true) => Subject::Containers,
        (Kind::Pods, false) => Subject::Pods,
    };
    if let Some(name) = args.name.as_deref().filter(|name| !names::is_dns_subdomain(name)) {
        return Err(bad_input(anyhow!("{name:?} cannot name a pod or a node; for a workload's pods, use -l")));
    }
    let (hub, namespace) = args.across.connect().await?;
    let namespace = if args.all_namespaces || subject == Subject::Nodes { String::new() } else { namespace };
    let members = args.across.members(&hub, Side::Members, &namespace).await?;
    let scope = Scope::namespace(&namespace).labels(args.selector.clone().unwrap_or_default());
    let read = top::read(&members, subject, Vec::from_iter(args.name.clone()), scope, across::on_delay).await;
    let (mut samples, answer) = read.map_err(classify)?;
    match args.sort_by {
        Some(Order::Cpu) => samples.sort_by_key(|it| Reverse(it.usage.cpu)),
        Some(Order::Memory) => samples.sort_by_key(|it| Reverse(it.usage.memory)),
        None => {}
    }
    let place = if namespace.is_empty() { String::new() } else { format!(" in namespace {namespace}") };
    match args.output.format {
        Some(format) => format.print(&samples)?,
        None if answer.clusters == 0 => output::note(across::NO_CLUSTERS),
        None if samples.is_empty() && args.name.is_none() => output::note(&format!("No metrics found{place}.")),
        None if samples.is_empty() => {}
        None => output::print(&args.table(subject, &samples).to_string())?,
    }
    across::report(&answer)?;
    if let Some(name) = &args.name {
        ensure!(
            !samples.is_empty(),
            "no member has metrics of {name:?}{place}; one that has just started has none yet"
        );
    }
    Ok(())
}

impl Args {
    fn table(&self, subject: Subject, samples: &[Sample]) -> Table {
        let is_node = subject == Subject::Nodes;
        let columns = [
            ("NAMESPACE", self.all_namespaces && !is_node),
            ("NAME", true),
            ("CONTAINER", subject == Subject::Containers),
            ("CLUSTER", true),
            ("CPU(cores)", true),
            ("CPU(%)", is_node),
            ("MEMORY(bytes)", true),
            ("MEMORY(%)", is_node),
        ];
        let header = Vec::from_iter(columns.iter().filter(|it| it.1).map(|it| it.0));
        let mut table = if self.no_headers { Table::default() } else { Table::new(&header) };
        for sample in samples.iter().chain(&self.sum.then(|| total(samples))) {
            let Sample { cluster, namespace, name, container, usage, allocatable } = sample;
            let (cpu, memory) = (format!("{}m", usage.cpu.milli()), format!("{}Mi", usage.memory.value() / MIB));
            let cpu_share = share(usage.cpu, allocatable.map(|it| it.cpu));
            let memory_share = share(usage.memory, allocatable.map(|it| it.memory));
            let cells = [namespace, name, container, cluster, &cpu, &cpu_share, &memory, &memory_share];
            table.row(cells.into_iter().zip(columns).filter(|(_, column)| column.1).map(|(cell, _)| cell));
        }
        table
    }
}

fn share(used: Quantity, room: Option<Quantity>) -> String {
    let room = room.filter(|room| !room.is_zero());
    room.map_or_else(|| "<unknown>".into(), |room| format!("{}%", (100.0 * used.as_f64() / room.as_f64()).floor()))
}

fn total(samples: &[Sample]) -> Sample {
    let add = |a: Usage, b: Usage| Usage { cpu: a.cpu + b.cpu, memory: a.memory + b.memory };
    let usage = samples.iter().map(|it| it.usage).fold(Usage::default(), add);
    let allocatable = samples.iter().try_fold(Usage::default(), |sum, it| Some(add(sum, it.allocatable?)));
    let (cluster, namespace, container) = Default::default();
    Sample { cluster, namespace, name: "(total)".into(), container, usage, allocatable }
}
