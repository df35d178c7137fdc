//! `navarch join` and what it shares with `navarch unjoin`. The flags are karmadactl's.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;
use navarch_api::cluster::LimitedAccess;
use navarch_api::keys;
use navarch_inspect::{Leave, Outlook};
use navarch_membership::account_token::TokenLifetime;
use navarch_membership::{InvalidRequest, JoinOptions, Joined, Member};
use navarch_runtime::Client;
use serde_json::json;

use crate::connection::Connection;
use crate::exit::bad_input;
use crate::output::{self, Output};
use crate::{duration, report};

const EXAMPLES: &str = "Examples:
  navarch join eu-1 --cluster-kubeconfig eu-1.yaml --cluster-region eu-west
  navarch join shared-1 --cluster-kubeconfig shared-1.yaml --namespaces shop,billing
  navarch join eu-2 --context hub --cluster-context eu-2 --dry-run";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    location: Location,

    #[command(flatten)]
    rights: Rights,

    /// How long each of the hub's tokens lasts, or `never` for tokens that do not expire
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = token_lifetime)]
    token_lifetime: TokenLifetime,
}

fn token_lifetime(text: &str) -> Result<TokenLifetime, String> {
    match text {
        "never" => Ok(TokenLifetime::Unlimited),
        _ => duration::lifetime(text).map(TokenLifetime::Renewed).map_err(|fix| format!("{fix}, or never")),
    }
}

/// Where a cluster runs.
#[derive(clap::Args)]
pub struct Location {
    /// Who hosts the cluster, for field selectors and spreading
    #[arg(long, value_name = "NAME")]
    pub cluster_provider: Option<String>,

    /// The region that the cluster runs in
    #[arg(long, value_name = "NAME")]
    pub cluster_region: Option<String>,

    /// The zones that the cluster spans, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub cluster_zones: Vec<String>,
}

/// What navarch may do in a cluster.
#[derive(clap::Args)]
pub struct Rights {
    /// Give navarch rights only in these namespaces of the cluster, separated by commas. Missing ones are created
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    namespaces: Vec<String>,

    /// The cluster's ClusterRole that navarch gets, in those namespaces or else in all [default: admin with
    /// --namespaces; else what it had before, or cluster-admin]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    cluster_role: Option<String>,
}

impl Rights {
    pub fn access(&self) -> Option<LimitedAccess> {
        let cluster_role = self.cluster_role.clone().or_else(|| self.namespaces.first().map(|_| "admin".into()))?;
        Some(LimitedAccess { cluster_role, namespaces: self.namespaces.iter().cloned().collect() })
    }
}

/// A hub, and one of its members.
#[derive(clap::Args)]
pub struct Target {
    /// The cluster's name on the hub
    pub name: String,

    /// The cluster's own kubeconfig file [default with --cluster-context: the hub's]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,

    /// The cluster's context in that file [default: its current context]
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,

    /// The namespace for the hub's credentials, on the hub and in the cluster
    #[arg(long, value_name = "NAME", default_value = keys::namespace::CLUSTER)]
    pub cluster_namespace: String,

    /// Check everything, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    hub: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let target = &args.target;
    let Some(member) = target.member().await? else {
        return Err(bad_input(anyhow::anyhow!(
            "say which cluster to join, with --cluster-kubeconfig or --cluster-context"
        )));
    };
    let options = JoinOptions {
        namespace: target.cluster_namespace.clone(),
        provider: args.location.cluster_provider.unwrap_or_default(),
        region: args.location.cluster_region.unwrap_or_default(),
        zones: args.location.cluster_zones,
        token_lifetime: args.token_lifetime,
        access: args.rights.access(),
        dry_run: target.dry_run,
        ..JoinOptions::new(&target.name)
    };
    let hub = target.hub().await?;
    let joined = navarch_membership::join(&hub, &member, &options).await;
    let joined = joined.map_err(classify).with_context(|| format!("cannot join {}", target.name))?;
    if let Some(shortfall) = navarch_membership::token_shortfall(&hub, &options).await {
        output::note(&format!("warning: {shortfall}. To avoid that, join with --token-lifetime never."));
    }
    if let (Some(access), false) = (&options.access, target.dry_run) {
        output::note(&format!("The hub now has {access} of {}.", target.name));
    }
    target.report(match joined {
        Joined::Now => ("Joined", "joined"),
        Joined::Rebuilt => ("Rejoined", "joined in the place of the earlier cluster at that address"),
        Joined::Already => (
            "AlreadyJoined",
            "had already joined; its endpoint, credentials and rights are now current, and the rest is unchanged",
        ),
    })
}

impl Target {
    pub async fn hub(&self) -> anyhow::Result<Client> {
        self.hub.client().await
    }

    /// The member, if any flag names it.
    pub async fn member(&self) -> anyhow::Result<Option<Member>> {
        if self.cluster_kubeconfig.is_none() && self.cluster_context.is_none() {
            return Ok(None);
        }
        let path = self.cluster_kubeconfig.as_deref().or(self.hub.kubeconfig.as_deref());
        Member::from_kubeconfig(path, self.cluster_context.as_deref()).await.map(Some).map_err(bad_input)
    }

    /// The outcome is one word for programs, and a phrase for people.
    pub fn report(&self, outcome: (&str, &str)) -> anyhow::Result<()> {
        self.report_with(outcome, None)
    }

    /// The same for a cluster that leaves. A dry run also says what would become of each copy.
    pub async fn report_departure(&self, outcome: (&str, &str)) -> anyhow::Result<()> {
        if !self.dry_run {
            return self.report(outcome);
        }
        let copies = navarch_inspect::outlook(&self.hub().await?, &self.name, Leave::Fleet, Timestamp::now()).await?;
        self.report_with(outcome, Some(copies))
    }

    fn report_with(&self, (word, text): (&str, &str), copies: Option<Vec<Outlook>>) -> anyhow::Result<()> {
        let Self { name, dry_run, .. } = self;
        let Some(format) = self.output.format else {
            let (suffix, copies) =
                (if *dry_run { " (dry run)" } else { "" }, report::outlook(&copies.unwrap_or_default()));
            return output::print(&format!("cluster/{name} {text}{suffix}\n{copies}"));
        };
        let mut result = json!({"name": name, "outcome": word, "dryRun": dry_run});
        if let Some(copies) = copies {
            result["copies"] = json!(copies);
        }
        format.print(&result)
    }
}

pub fn classify(error: anyhow::Error) -> anyhow::Error {
    if error.is::<InvalidRequest>() { bad_input(error) } else { error }
}
