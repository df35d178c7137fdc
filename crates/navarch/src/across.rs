//! The flags and the words of the commands that read many members at once.

use std::time::Duration;

use anyhow::{anyhow, bail};
use navarch_api::{abridge, names};
use navarch_proxy::BadArgument;
use navarch_proxy::fanout::{Members, Side};
use navarch_proxy::get::{self, Answer, Query};
use navarch_runtime::Client;

use crate::connection::Caller;
use crate::exit::bad_input;
use crate::object::namespace_or_default;
use crate::{daemon, duration, output};

pub const NO_CLUSTERS: &str = "No cluster has joined. Add one with `navarch join NAME --cluster-kubeconfig FILE`.";
/// How many of the clusters that hold an answer up are named.
const SLOW_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Across {
    /// The members to ask, separated by commas [default: all that are Ready, and that you may use]
    #[arg(short = 'C', long, visible_alias = "cluster", value_name = "NAMES", value_delimiter = ',', num_args = 0..=1)]
    pub clusters: Option<Vec<String>>,

    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// How long a cluster has for each answer
    #[arg(long, visible_alias = "request-timeout", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = duration::positive)]
    pub timeout: Duration,

    #[command(flatten)]
    hub: Caller,
}

/// For the commands that can also read the hub, and every namespace.
#[derive(clap::Args)]
pub struct Breadth {
    /// Whom to ask [default: members, but hub for the kinds that only a hub has, and all for `events`]
    #[arg(short = 's', long, value_name = "SCOPE")]
    operation_scope: Option<OperationScope>,

    /// Show all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OperationScope {
    Members,
    #[value(alias = "karmada")]
    Hub,
    All,
}

impl Across {
    /// The hub, and the namespace that is meant.
    pub async fn connect(&self) -> anyhow::Result<(Client, String)> {
        if let Some(name) = self.namespace.as_deref().filter(|name| !name.is_empty() && !names::is_dns_label(name)) {
            return Err(bad_input(anyhow!("{name:?} cannot name a namespace")));
        }
        daemon::raise_file_limit();
        let hub = self.hub.client().await?.with_timeout(self.timeout);
        let namespace = namespace_or_default(self.namespace.as_deref(), &hub);
        Ok((hub, namespace))
    }

    pub async fn members(&self, hub: &Client, side: Side, namespace: &str) -> anyhow::Result<Members> {
        Members::choose(hub, side, self.clusters.as_deref().unwrap_or_default(), namespace).await.map_err(classify)
    }
}

impl Breadth {
    pub fn namespace<'a>(&self, meant: &'a str) -> &'a str {
        if self.all_namespaces { "" } else { meant }
    }

    /// `None` if the flags leave it to the command.
    pub fn side(&self, across: &Across) -> anyhow::Result<Option<Side>> {
        Ok(match (self.operation_scope, &across.clusters) {
            (Some(OperationScope::Hub), Some(_)) => {
                let problem = "--clusters names members, which this scope leaves out; use --operation-scope all";
                return Err(bad_input(anyhow!(problem)));
            }
            (Some(OperationScope::Hub), None) => Some(Side::Hub),
            (Some(OperationScope::All), _) => Some(Side::Both),
            (Some(OperationScope::Members), _) | (None, Some(_)) => Some(Side::Members),
            (None, None) => None,
        })
    }

    pub async fn members_for(&self, across: &Across, hub: &Client, query: &Query) -> anyhow::Result<Members> {
        let side = match self.side(across)? {
            Some(side) => side,
            None if get::is_about_the_hub(hub, query).await? => Side::Hub,
            None => Side::Members,
        };
        across.members(hub, side, &query.scope.namespace).await
    }
}

pub fn classify(error: anyhow::Error) -> anyhow::Error {
    if error.is::<BadArgument>() { bad_input(error) } else { error }
}

pub fn on_delay(slow: &[&str]) {
    output::note(&format!("waiting for {} (see --timeout)", abridge(slow, SLOW_NAMED)));
}

/// Warns of what the answer lacks, and fails if a cluster could not be read.
pub fn report(answer: &Answer) -> anyhow::Result<()> {
    answer.unserved.iter().for_each(|(cluster, kind)| output::note(&format!("warning: {cluster} serves no {kind}")));
    report_failures(&answer.failures)
}

pub fn report_failures(failures: &[(String, String)]) -> anyhow::Result<()> {
    failures.iter().for_each(|(cluster, why)| output::note(&format!("warning: {cluster}: {why}")));
    let mut failed = Vec::from_iter(failures.iter().map(|(cluster, _)| cluster.as_str()));
    failed.dedup();
    if !failed.is_empty() {
        bail!("the result is incomplete: could not read {}", failed.join(", "));
    }
    Ok(())
}

/// The end of a watch, whose failures were told as they came.
pub fn report_end(failures: &[(String, String)]) -> anyhow::Result<()> {
    let Some((cluster, why)) = failures.first() else { return Ok(()) };
    let failed = Vec::from_iter(failures.iter().map(|(cluster, _)| cluster));
    match failed.len() {
        1 => bail!("could not read {cluster}: {why}"),
        _ => bail!("could not read {}; {cluster}: {why}", abridge(&failed, SLOW_NAMED)),
    }
}
