//! `navarch describe`: objects in detail with their Events, across members. The flags are `kubectl`'s.

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use navarch_proxy::describe::{self, Description};
use navarch_proxy::get::{Form, Query, Wanted};
use navarch_runtime::Scope;

use crate::across::{self, Across, Breadth, classify};
use crate::exit::bad_input;
use crate::{output, report};

const EXAMPLES: &str =
    "A name that no object has stands for all that start with it. Of a Secret's data, only the keys \
and sizes are shown.

Examples:
  navarch describe deploy/web -n shop
  navarch describe pods -n shop -l app=web -C eu-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The objects, as kubectl spells them: pods, deploy web or deploy/web
    #[arg(value_name = "KIND[/NAME]", required = true)]
    objects: Vec<String>,

    /// Show only the objects that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    /// Show each object's Events
    #[arg(long, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value_t = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    show_events: bool,

    #[command(flatten)]
    across: Across,

    #[command(flatten)]
    breadth: Breadth,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let wanted = Wanted::parse(&args.objects).map_err(bad_input)?;
    if (args.breadth.all_namespaces || args.selector.is_some()) && wanted.iter().any(|it| !it.names.is_empty()) {
        return Err(bad_input(anyhow!("a name cannot be combined with -A or a selector")));
    }
    let (hub, namespace) = args.across.connect().await?;
    let scope = Scope::namespace(args.breadth.namespace(&namespace)).labels(args.selector.unwrap_or_default());
    let query = Query { wanted, scope, form: Form::Objects };
    let members = args.breadth.members_for(&args.across, &hub, &query).await?;
    let (mut answer, missing) = describe::find(&members, &query, across::on_delay).await.map_err(classify)?;

    let is_namespaced = answer.found.iter().any(|found| found.resource.namespaced) && !args.breadth.all_namespaces;
    let place = if is_namespaced { format!(" in namespace {namespace}") } else { String::new() };
    let objects = answer
        .found
        .drain(..)
        .flat_map(|found| found.rows.into_iter().map(move |row| (found.cluster.clone(), row.object)));
    let all = match args.show_events {
        true => describe::with_events(&members, &query.scope.namespace, objects.collect()).await,
        false => objects.map(|(cluster, object)| Description { cluster, object, events: Ok(Vec::new()) }).collect(),
    };
    let (is_empty, now) = (all.is_empty(), Timestamp::now());
    for (number, description) in all.into_iter().enumerate() {
        let gap = if number == 0 { "" } else { "\n\n" };
        output::print(&format!("{gap}{}", report::describe(description, args.show_events, now)))?;
    }
    across::report(&answer)?;
    ensure!(missing.is_empty(), "found no {}{place}", missing.join(" and no "));
    if is_empty {
        output::note(&format!("No resources found{place}."));
    }
    Ok(())
}
