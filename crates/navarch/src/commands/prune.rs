//! `navarch prune`: what the hub has released or holds back in one cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use navarch_inspect::find_kind;
use navarch_proxy::prune::{Going, Leftover, Outcome, Pruner, State};
use serde_json::json;

use crate::across::classify;
use crate::connection::Connection;
use crate::exit::bad_input;
use crate::output::{self, Output};
use crate::table::Table;
use crate::{confirm, duration};

const EXAMPLES: &str = "What holds data is deleted only if you name it, or with --data.

Examples:
  navarch prune eu-1 --dry-run
  navarch prune eu-1 --yes
  navarch prune eu-1 pvc/data -n shop";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The cluster's name on the hub
    cluster: String,

    /// Only these objects, as kubectl spells them. They go even if they hold data
    #[arg(value_name = "KIND/NAME")]
    objects: Vec<String>,

    /// Only objects of this namespace [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Delete what holds data too
    #[arg(long)]
    data: bool,

    /// List, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// How long to wait for what was held to leave. It goes on leaving after that
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration::parse)]
    timeout: Duration,

    /// The cluster's own kubeconfig file, for one that the hub cannot reach [default with --cluster-context: the hub's]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,

    /// The cluster's context in that file [default: its current context]
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    hub: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (hub, cluster) = (args.hub.client().await?, &args.cluster);
    let member = args.hub.member(&args.cluster_kubeconfig, &args.cluster_context).await?;
    let pruner = Pruner::connect(&hub, cluster, member).await.map_err(classify)?;
    let found = args.select(&pruner, pruner.find().await?)?;
    let deletes_data = args.data || !args.objects.is_empty();
    let intent = |it: &Leftover| match (it.holds_data && !deletes_data, it.state) {
        (false, _) => "delete",
        (true, State::Held) => "release",
        (true, _) => "keep",
    };
    let going = Going::from_iter(found.iter().filter(|it| intent(it) == "delete"));
    let mut rows: Vec<_> = found.iter().map(|it| (it, intent(it), it.why.clone())).collect();
    let mut kept = 0;
    for (leftover, action, why) in rows.iter_mut().filter(|(_, action, _)| *action == "delete") {
        if let Some(obstacle) = pruner.obstacle(leftover, &going).await? {
            (*action, *why, kept) = (if leftover.is_confirmable() { "release" } else { "keep" }, obstacle, kept + 1);
        }
    }
    let chosen = rows.iter().filter(|(_, action, _)| *action != "keep");
    let chosen: Vec<_> = chosen.map(|(it, action, _)| ((*it).clone(), *action == "delete")).collect();
    if !args.dry_run && !chosen.is_empty() {
        if !args.yes {
            table(&rows).lines().for_each(output::note);
        }
        confirm::ask(&format!("Remove {} object(s) from {cluster}?", chosen.len()), args.yes)?;
        let outcomes = pruner.remove(&chosen, args.timeout).await?;
        for (row, outcome) in rows.iter_mut().filter(|(_, action, _)| *action != "keep").zip(outcomes) {
            match outcome {
                Outcome::Deleted => row.1 = "deleted",
                Outcome::Released => row.1 = "released",
                Outcome::Leaving => row.1 = "leaving",
                Outcome::Kept(why) => (row.1, row.2) = ("kept", why),
            }
        }
    }
    args.report(&rows)?;
    if !deletes_data && rows.iter().any(|(_, action, _)| matches!(*action, "keep" | "release" | "released")) {
        output::note("What holds data stays. To delete it, name it or add --data.");
    }
    if let Some(why) = &pruner.unreadable {
        bail!(
            "cannot look for released objects in {cluster}: {why}; if the hub cannot reach it, add --cluster-kubeconfig"
        );
    }
    ensure!(kept == 0 || args.dry_run || args.objects.is_empty(), "{kept} of the named objects stay in {cluster}");
    let leaving = rows.iter().filter(|(_, action, _)| *action == "leaving").count();
    ensure!(
        leaving == 0,
        "{leaving} object(s) are confirmed and have not left yet; `navarch status` says what they wait for"
    );
    Ok(())
}

type Row<'a> = (&'a Leftover, &'static str, String);

impl Args {
    /// A name must stand for exactly one object, since naming it deletes its data.
    fn select(&self, pruner: &Pruner, mut found: Vec<Leftover>) -> anyhow::Result<Vec<Leftover>> {
        if let Some(namespace) = &self.namespace {
            found.retain(|it| {
                *namespace == *if it.object.is_namespace() { &it.object.name } else { &it.object.namespace }
            });
        }
        if self.objects.is_empty() {
            return Ok(found);
        }
        let (cluster, mut named) = (&self.cluster, Vec::<Leftover>::new());
        for word in &self.objects {
            let Some((kind, name)) = word.split_once('/') else {
                return Err(bad_input(anyhow!("{word:?} does not name an object; write KIND/NAME, such as pvc/data")));
            };
            let served = find_kind(&pruner.discovery, kind).map(|served| &served.resource);
            let is_of_kind = |it: &Leftover| match served {
                Some(resource) => it.object.is(&resource.group, &resource.kind),
                None => it.object.kind.eq_ignore_ascii_case(kind),
            };
            match &Vec::from_iter(found.iter().filter(|it| is_of_kind(it) && it.object.name == name))[..] {
                [only] if named.iter().any(|it| it.object == only.object) => {}
                [only] => named.push((*only).clone()),
                [] => bail!(
                    "{word} is not held or released in {cluster}; `navarch prune {cluster} --dry-run` lists what is"
                ),
                _ => {
                    return Err(bad_input(anyhow!("{word} is in several namespaces of {cluster}; choose one with -n")));
                }
            }
        }
        Ok(named)
    }

    fn report(&self, rows: &[Row]) -> anyhow::Result<()> {
        let Self { cluster, dry_run, .. } = self;
        if let Some(format) = self.output.format {
            let object = |(it, action, why): &Row| {
                let mut object = json!(it);
                (object["action"], object["why"]) = (json!(action), json!(why));
                object
            };
            let objects = Vec::from_iter(rows.iter().map(object));
            return format.print(&json!({"cluster": cluster, "dryRun": dry_run, "objects": objects}));
        }
        if rows.is_empty() {
            let within = self.namespace.as_ref().map(|name| format!("namespace {name} of ")).unwrap_or_default();
            output::note(&format!("Nothing is held or released in {within}{cluster}."));
            return Ok(());
        }
        output::print(&table(rows))
    }
}

fn table(rows: &[Row]) -> String {
    let mut table = Table::new(&["OBJECT", "STATE", "ACTION", "WHY"]);
    for (it, action, why) in rows {
        table.row([it.object.to_string(), format!("{:?}", it.state), (*action).to_owned(), why.clone()]);
    }
    table.to_string()
}
