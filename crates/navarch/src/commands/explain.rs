//! `navarch explain`: why a live object is where it is, and what holds it up.

use anyhow::anyhow;
use jiff::Timestamp;

use crate::connection::Connection;
use crate::exit::bad_input;
use crate::output::Output;
use crate::report;
use crate::skips::SkipFlags;

#[derive(clap::Args)]
pub struct Args {
    /// The object, as kubectl spells it: deploy/web, deployments.apps/web or deployment web
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,

    /// Its namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    hub: Connection,

    #[command(flatten)]
    skips: SkipFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let object = args.object.join("/");
    let is_word = |text: &str| !matches!(text, "" | "." | "..") && !text.contains('/');
    let Some((kind, name)) = object.split_once('/').filter(|(kind, name)| is_word(kind) && is_word(name)) else {
        return Err(bad_input(anyhow!("{object:?} does not name an object; write KIND/NAME, such as deploy/web")));
    };
    let (skips, client) = (args.skips.parse()?, args.hub.client().await?);
    let namespace =
        &args.namespace.clone().filter(|name| !name.is_empty()).unwrap_or_else(|| client.default_namespace());
    let explanation = navarch_preview::explain(&client, kind, namespace, name, &skips, Timestamp::now()).await;
    report::print(&args.output, &explanation.map_err(report::error)?, &[], report::explanation)
}
