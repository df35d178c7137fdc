//! `navarch cordon`, `uncordon` and `drain`: planned maintenance of one member.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use jiff::Timestamp;
use navarch_inspect::{Leave, Outlook, Verb};
use navarch_membership::maintenance::{self, Maintenance, Remaining};
use navarch_runtime::Client;
use serde_json::json;

use super::join::classify;
use crate::connection::Connection;
use crate::output::{self, Output};
use crate::table::Table;
use crate::{duration, report};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name on the hub
    cluster: String,

    /// Check everything, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    hub: Connection,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    args: Args,

    /// How long to wait for the cluster to empty. The drain goes on after that
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,
}

pub async fn cordon(args: Args) -> anyhow::Result<()> {
    args.enter(Maintenance::Cordoned).await?;
    args.report("cordoned", &[])
}

pub async fn uncordon(args: Args) -> anyhow::Result<()> {
    args.enter(Maintenance::Open).await?;
    args.report("uncordoned", &[])
}

pub async fn drain(DrainArgs { args, timeout }: DrainArgs) -> anyhow::Result<()> {
    let (hub, start) = (args.enter(Maintenance::Draining).await?, Instant::now());
    if args.dry_run {
        return args.foretell(&hub).await;
    }
    let mut shown = Vec::new();
    loop {
        let remaining = match maintenance::remaining(&hub, &args.cluster).await {
            Err(error) if error.is_transient() && start.elapsed() < timeout => {
                tokio::time::sleep(POLL).await;
                continue;
            }
            remaining => remaining.with_context(|| format!("cannot see what is left in {}", args.cluster))?,
        };
        let leaving = remaining.iter().filter(|it| !it.stays).count();
        if leaving == 0 {
            return args.report("drained", &remaining);
        }
        if start.elapsed() >= timeout {
            args.report("is still draining", &remaining)?;
            let cluster = &args.cluster;
            bail!(
                "{leaving} object(s) have not left; run this again to keep waiting, or `navarch uncordon {cluster}` to stop"
            );
        }
        show_progress(&shown, &remaining, leaving);
        shown = remaining;
        tokio::time::sleep(POLL.max(start.elapsed() / 60)).await;
    }
}

fn show_progress(before: &[Remaining], now: &[Remaining], leaving: usize) {
    let present: BTreeSet<_> = now.iter().map(|it| &it.object).collect();
    let told: BTreeSet<_> = before.iter().map(|it| (&it.object, &it.why)).collect();
    let gone = before.iter().filter(|old| !present.contains(&old.object));
    let news = now.iter().filter(|it| !told.contains(&(&it.object, &it.why)));
    for (object, state) in
        gone.map(|it| (&it.object, "it has left")).chain(news.map(|it| (&it.object, it.why.as_str())))
    {
        output::note(&format!("[{leaving} to go] {object}: {state}"));
    }
}

impl Args {
    async fn enter(&self, state: Maintenance) -> anyhow::Result<Client> {
        let hub = self.hub.client().await?;
        maintenance::enter(&hub, &self.cluster, state, self.dry_run).await.map_err(classify)?;
        Ok(hub)
    }

    async fn foretell(&self, hub: &Client) -> anyhow::Result<()> {
        let cluster = &self.cluster;
        let copies = navarch_inspect::outlook(hub, cluster, Leave::Drain, Timestamp::now()).await?;
        let result = if copies.iter().any(|it| it.is_stuck) { "is still draining" } else { "drained" };
        let Some(format) = self.output.format else {
            return output::print(&format!("cluster/{cluster} {result} (dry run)\n{}", report::outlook(&copies)));
        };
        let entry = |it: &Outlook| json!({"object": it.object, "action": it.action, "stays": it.action == Verb::Keep, "why": it.why});
        let remaining = Vec::from_iter(copies.iter().map(entry));
        format.print(&json!({"cluster": cluster, "result": result, "dryRun": true, "remaining": remaining}))
    }

    fn report(&self, result: &str, remaining: &[Remaining]) -> anyhow::Result<()> {
        let Self { cluster, dry_run, .. } = self;
        if let Some(format) = self.output.format {
            return format
                .print(&json!({"cluster": cluster, "result": result, "dryRun": dry_run, "remaining": remaining}));
        }
        let mut table = Table::default().indented(2);
        remaining.iter().for_each(|it| table.row([&it.object, &it.why]));
        output::print(&format!("cluster/{cluster} {result}{}\n{table}", if *dry_run { " (dry run)" } else { "" }))
    }
}
