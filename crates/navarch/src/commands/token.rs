//! `navarch token`. The flags are karmadactl's.

use std::time::Duration;

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use navarch_membership::pull::bootstrap::TOKEN_GROUP;
use navarch_membership::pull::replacement;
use navarch_membership::pull::token::{self, Listed, TokenOptions};
use serde_json::json;

use crate::commands::join::classify;
use crate::connection::Connection;
use crate::duration;
use crate::exit::bad_input;
use crate::output::{self, Output, ShowSecrets};
use crate::table::Table;

const EXAMPLES: &str = "Examples:
  navarch token create --ttl 1h --print-register-command
  navarch token list
  navarch token delete abcdef";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a token that can register a new cluster, and print it
    #[command(after_help = "Example:\n  navarch token create --ttl 1h --print-register-command")]
    Create(Create),
    /// Show the hub's tokens
    #[command(after_help = "Example:\n  navarch token list -o json")]
    List {
        #[command(flatten)]
        show: ShowSecrets,

        #[command(flatten)]
        common: Common,
    },
    /// Delete tokens. The clusters that they registered stay
    #[command(after_help = "Example:\n  navarch token delete abcdef")]
    Delete {
        /// A token, or the id before its dot
        #[arg(value_name = "TOKEN", required = true)]
        tokens: Vec<String>,

        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
struct Create {
    /// Print the whole `navarch register` command, with the hub's address and pin
    #[arg(long)]
    print_register_command: bool,

    /// Let the token also replace the agent of this Pull cluster, which stays in the fleet
    #[arg(long, value_name = "CLUSTER")]
    replace_agent: Option<String>,

    /// How long the token lasts, such as 30m or 24h. With 0 it never expires
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = ttl)]
    ttl: Duration,

    /// How many clusters it may register. With 0 it registers any number
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    uses: usize,

    /// What the token is for, as `token list` will show it
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,

    /// The groups that it authenticates as, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = TOKEN_GROUP)]
    groups: Vec<String>,

    /// How it may be used, separated by commas
    #[arg(long, value_name = "USAGES", value_delimiter = ',', default_values = token::USAGES)]
    #[arg(value_parser = PossibleValuesParser::new(token::USAGES))]
    usages: Vec<String>,

    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    hub: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Create(flags) => create(flags).await,
        Command::List { show, common } => list(&show, &common).await,
        Command::Delete { tokens, common } => delete(&tokens, &common).await,
    }
}

async fn create(flags: Create) -> anyhow::Result<()> {
    let Create { print_register_command, replace_agent, ttl, uses, description, mut groups, usages, common } = flags;
    let hub = common.hub.client().await?;
    if let Some(cluster) = &replace_agent {
        replacement::ensure_pull_member(&hub, cluster).await.map_err(classify)?;
        groups.push(replacement::token_group(cluster));
    }
    let options = TokenOptions { ttl, uses, usages, groups, description: description.unwrap_or_default() };
    let created = token::create(&hub, &options).await;
    let mut created = created.map_err(classify).context("cannot create a token")?;
    if let Some(cluster) = &replace_agent {
        created.register_command += &format!(" --cluster-name {cluster} --replace-agent");
    }
    match common.output.format {
        Some(format) => format.print(&created),
        None if print_register_command => {
            output::note("Run this with the member's kubeconfig, and add --image IMAGE or --no-deploy:");
            output::print(&format!("{}\n", output::printable(&created.register_command)))
        }
        None => output::print(&format!("{}\n", created.listed.token)),
    }
}

async fn list(show: &ShowSecrets, common: &Common) -> anyhow::Result<()> {
    let tokens = token::list(&common.hub.client().await?, show.secrets()).await?;
    if let Some(format) = common.output.format {
        return format.print(&json!({"tokens": tokens}));
    }
    if tokens.is_empty() {
        output::note("No tokens. Make one with `navarch token create`.");
        return Ok(());
    }
    let mut table = Table::new(&["TOKEN", "EXPIRES", "USES LEFT", "USAGES", "GROUPS", "DESCRIPTION"]);
    for Listed { token, expires, usages, groups, description, uses_left, .. } in tokens {
        let expires = expires.map_or_else(|| "never".to_owned(), |time| time.to_string());
        table.row([
            token,
            expires,
            uses_left.map_or_else(|| "any".to_owned(), |left| left.to_string()),
            usages.join(","),
            groups.join(","),
            description,
        ]);
    }
    output::print(&table.to_string())
}

async fn delete(tokens: &[String], common: &Common) -> anyhow::Result<()> {
    let ids = tokens.iter().map(|text| token::id_of(text)).collect::<Result<Vec<_>, _>>().map_err(bad_input)?;
    let (hub, mut deleted, mut outcome) = (common.hub.client().await?, Vec::new(), Ok(()));
    // One that has already expired must not leave the others in force.
    for id in ids {
        match token::delete(&hub, &id).await {
            Ok(()) => deleted.push(id),
            Err(error) => outcome = outcome.and(Err(error.context(format!("cannot delete token {id}")))),
        }
    }
    match common.output.format {
        Some(format) => format.print(&json!({"deleted": deleted}))?,
        None => deleted.iter().try_for_each(|id| output::print(&format!("token/{id} deleted\n")))?,
    }
    outcome
}

fn ttl(text: &str) -> Result<Duration, &'static str> {
    if text == "0" { Ok(Duration::ZERO) } else { duration::parse(text) }
}
