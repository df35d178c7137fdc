//! `navarch migrate`: takes over a Karmada hub, checks what that would mean, or gives the hub back.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use navarch_local::Refusal;
use navarch_membership::InvalidRequest;
use navarch_migrate::{Finding, Hub, Ownership, Pods, Report, Rollback, RolledBack, Severity, Site, Takeover};
use navarch_runtime::{Client, load_config};

use crate::connection::Connection;
use crate::exit::bad_input;
use crate::output::{self, Format};
use crate::report;
use crate::skips::SkipFlags;

const EXAMPLES: &str = "Examples:
  navarch migrate --check                             # while Karmada runs
  navarch migrate --image IMAGE --host-context host   # once its controllers are stopped
  navarch migrate --rollback --host-context host

--check exits with 1 if anything would not be honoured, any member object would change, or none could be compared.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only read: list what navarch would not honour, and each member object that would change
    #[arg(long, conflicts_with = "rollback")]
    check: bool,

    /// Give the hub back to Karmada
    #[arg(long)]
    rollback: bool,

    /// Do not ask first. Without a terminal, this is required
    #[arg(long, short)]
    yes: bool,

    /// Run `serve` on this machine, in this folder, and not as pods. `navarch down --dir DIR` stops it
    #[arg(long, value_name = "DIR", conflicts_with_all = ["image", "host_kubeconfig", "host_context", "host_namespace", "hub_url"])]
    local: Option<PathBuf>,

    /// The backup to write [default: a new file in DIR, or in ~/.local/share/navarch/backups]. --rollback reads it
    /// only if the hub has lost its own copy
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,

    /// With --check, print data in this format instead of text
    #[arg(short = 'o', long = "output", value_name = "FORMAT", requires = "check")]
    format: Option<Format>,

    #[command(flatten)]
    hub: Connection,

    /// navarch's image [default: as before]
    #[arg(long, value_name = "IMAGE", help_heading = "As pods")]
    image: Option<String>,

    /// The kubeconfig of the cluster that runs Karmada's pods [default: the hub's]
    #[arg(long, value_name = "FILE", help_heading = "As pods")]
    host_kubeconfig: Option<PathBuf>,

    /// That cluster's context
    #[arg(long, value_name = "NAME", help_heading = "As pods")]
    host_context: Option<String>,

    /// The namespace of Karmada's pods, where navarch's go [default: as before, or karmada-system]
    #[arg(long, value_name = "NAME", help_heading = "As pods")]
    host_namespace: Option<String>,

    /// Where pods reach the hub's API server [default: as before, or its Service in that namespace]
    #[arg(long, value_name = "URL", help_heading = "As pods")]
    hub_url: Option<String>,

    #[command(flatten, next_help_heading = "As given to karmada-controller-manager")]
    skips: SkipFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.skips.parse()?;
    if !args.check && !args.rollback && args.local.is_none() && !args.names_host() {
        return Err(bad_input(anyhow!(
            "say where navarch is to run: as pods with --image and --host-context or --host-kubeconfig, or with --local DIR"
        )));
    }
    let config = load_config(args.hub.kubeconfig.as_deref(), args.hub.context.as_deref()).await.map_err(bad_input)?;
    let done = async {
        let hub = Hub::open(config).await?;
        match (args.check, args.rollback) {
            (true, _) => check(&hub, &args).await,
            (_, true) => roll_back(hub, &args).await,
            _ => take_over(hub, &args).await,
        }
    };
    done.await
        .map_err(|error| if error.is::<InvalidRequest>() || error.is::<Refusal>() { bad_input(error) } else { error })
}

async fn check(hub: &Hub, args: &Args) -> anyhow::Result<()> {
    match hub.ownership() {
        Ownership::Navarchs => return Err(bad_input(anyhow!("navarch already runs the hub at {}", hub.url()))),
        Ownership::TakenOver => output::note("This hub has been taken over already."),
        Ownership::Between => output::note("A takeover or rollback of this hub was begun, and not finished."),
        Ownership::Karmadas => {}
    }
    let found = navarch_migrate::check(hub, &args.skips_on(hub).parse()?).await?;
    match args.format {
        Some(format) => format.print(&found)?,
        None => output::print(&report::migration(&found))?,
    }
    let problems = [
        (found.count(Severity::Blocker), "in the way"),
        (found.count(Severity::NotHonoured), "not honoured"),
        (found.changed(), "to change in the members"),
    ];
    let problems: Vec<_> =
        problems.iter().filter(|(count, _)| *count > 0).map(|(n, what)| format!("{n} {what}")).collect();
    if !problems.is_empty() {
        bail!("a takeover would not leave everything as it is: {}", problems.join(", "));
    }
    if found.compared.is_none() {
        bail!(
            "nothing was compared, since the Clusters cannot be read; start karmada-aggregated-apiserver and check again"
        );
    }
    Ok(())
}

async fn take_over(hub: Hub, args: &Args) -> anyhow::Result<()> {
    let site = match (&args.local, args.host().await?) {
        (Some(dir), _) => Site::Local(dir.clone()),
        (None, Some(host)) => Site::Pods(Pods {
            host,
            namespace: args.host_namespace.clone(),
            image: args.image.clone(),
            hub_url: args.hub_url.clone(),
        }),
        (None, None) => bail!("no place for navarch was named"),
    };
    let (url, skips) = (hub.url().to_owned(), args.skips_on(&hub));
    let review = |found: &Report| args.confirm(&report::migration(found), &format!("take over the hub at {url}"));
    let request = Takeover {
        site,
        backup: args.backup.clone(),
        skips: skips.parse()?,
        flags: skips.given(),
        review: &review,
        note: output::note,
    };
    let backup = navarch_migrate::take_over(hub, request).await?;
    output::print(&format!(
        "navarch runs the hub at {url}.\n\n  backup  {}\n\n\
         Keep the hub's etcd, kube-apiserver and kube-controller-manager running. Karmada's webhook and aggregated\n\
         server are no longer called. `navarch status` shows the fleet, and `navarch migrate --rollback` gives it back.\n",
        backup.display()
    ))
}

async fn roll_back(hub: Hub, args: &Args) -> anyhow::Result<()> {
    let url = hub.url().to_owned();
    let review = |findings: &[Finding]| {
        args.confirm(&report::findings(findings).concat(), &format!("give the hub at {url} back to Karmada"))
    };
    let (local, host, backup) = (args.local.clone(), args.host().await?, args.backup.clone());
    let request = Rollback { local, host, backup, review: &review, note: output::note };
    let RolledBack::Now { cleanup } = navarch_migrate::roll_back(hub, request).await? else {
        return output::print(&format!("The hub at {url} is Karmada's, so there is nothing to roll back.\n"));
    };
    let cleanup =
        cleanup.map(|command| format!("navarch has lost its rights. Where it runs, remove it with: {command}\n"));
    output::print(&format!(
        "The hub at {url} is Karmada's again. Start its webhook and aggregated server, then its controllers.\n\
         Never delete the CRD clusters.cluster.karmada.io: the Clusters would go with it.\n{}",
        cleanup.unwrap_or_default()
    ))
}

impl Args {
    fn names_host(&self) -> bool {
        self.host_kubeconfig.is_some() || self.host_context.is_some()
    }

    async fn host(&self) -> anyhow::Result<Option<Client>> {
        if !self.names_host() {
            return Ok(None);
        }
        let kubeconfig = self.host_kubeconfig.clone().or(self.hub.kubeconfig.clone());
        Connection { kubeconfig, context: self.host_context.clone() }.client().await.map(Some)
    }

    /// Those of an earlier run, unless they are given again.
    fn skips_on(&self, hub: &Hub) -> SkipFlags {
        let mut flags = hub.serve_flags();
        flags.extend(self.skips.given());
        SkipFlags::from_given(&flags)
    }

    fn confirm(&self, report: &str, action: &str) -> anyhow::Result<()> {
        report.lines().for_each(output::note);
        if self.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            return Err(bad_input(anyhow!("there is no terminal to ask; pass --yes to {action}")));
        }
        output::note(&format!("Type yes to {action}."));
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        if answer.trim() == "yes" { Ok(()) } else { Err(bad_input(anyhow!("stopped, as you did not say yes"))) }
    }
}
