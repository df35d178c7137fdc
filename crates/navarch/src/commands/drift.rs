//! `navarch drift`: the copies that differ from their manifests.

use anyhow::bail;
use jiff::Timestamp;
use navarch_inspect::drift::{Namespaces, Query};

use crate::connection::Caller;
use crate::object::kind_and_name;
use crate::output::Output;
use crate::report::{self, Length};

const EXAMPLES: &str = "What a member's defaults, admission and controllers set is left out, and so are the values of \
Secrets. The exit status is 1 if a copy has drifted, or could not be checked.

Examples:
  navarch drift
  navarch drift deploy/web -n shop --clusters eu-1,eu-2
  navarch drift configmaps -A -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The objects, as kubectl spells them: deploy, deploy,svc, deploy web or deploy/web [default: all]
    #[arg(value_name = "KIND[/NAME]")]
    objects: Vec<String>,

    /// The members to look at, separated by commas [default: all]
    #[arg(short = 'C', long, visible_alias = "cluster", value_name = "NAMES", value_delimiter = ',')]
    clusters: Vec<String>,

    /// The namespace to look at [default: all, or the context's if you name an object or may not see all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Look at all namespaces, and at what has none
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    length: Length,

    #[command(flatten)]
    hub: Caller,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (objects, client) = (objects(&args.objects)?, args.hub.client().await?);
    let own = client.default_namespace();
    let namespaces = match args.namespace.as_deref().filter(|name| !name.is_empty()) {
        _ if args.all_namespaces => Namespaces::All,
        Some(name) => Namespaces::Only(name),
        None if objects.iter().any(|(_, name)| !name.is_empty()) => Namespaces::Only(&own),
        None => Namespaces::AllOr(&own),
    };
    let query = Query { namespaces, objects: &objects, clusters: &args.clusters };
    let found = navarch_inspect::drift::drift(&client, query, Timestamp::now()).await.map_err(report::error)?;
    report::print(&args.output, &found, &found.warnings, |found| report::drift(found, args.length))?;
    let copies = |count| if count == 1 { "1 copy".to_owned() } else { format!("{count} copies") };
    match (found.drifted.len(), found.unchecked.iter().map(|it| it.objects.len()).sum::<usize>()) {
        (0, 0) => Ok(()),
        (0, unchecked) => bail!("{} could not be checked for drift", copies(unchecked)),
        (drifted, 0) => bail!("{} drifted", copies(drifted)),
        (drifted, unchecked) => bail!("{} drifted, and {unchecked} could not be checked", copies(drifted)),
    }
}

/// Each kind with a name, which is empty for all of the kind.
fn objects(words: &[String]) -> anyhow::Result<Vec<(String, String)>> {
    if words.iter().any(|word| word.contains('/')) {
        return words.iter().map(|word| kind_and_name(word)).collect();
    }
    let Some((kinds, names)) = words.split_first() else { return Ok(Vec::new()) };
    let names = if names.is_empty() { &[String::new()][..] } else { names };
    Ok(kinds.split(',').flat_map(|kind| names.iter().map(move |name| (kind.to_owned(), name.clone()))).collect())
}
