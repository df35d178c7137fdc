//! `navarch promote`: has the hub take over an object that runs in a member. The flags are karmadactl's.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::ArgAction;
use navarch_proxy::promote::{PolicyChoice, Promotion, Request, Step};
use navarch_runtime::Key;
use serde_json::json;

use crate::across::classify;
use crate::connection::Connection;
use crate::duration;
use crate::object::ObjectArgs;
use crate::output::{self, Format, Output, ShowSecrets, printable};
use crate::skips::SkipFlags;

const EXAMPLES: &str = "The object keeps its UID and its pods. As with karmadactl, -o alone prints the manifests and \
changes nothing.

Examples:
  navarch promote deploy/web -n shop -C eu-1 --dry-run
  navarch promote deployment web -n shop -C eu-1
  navarch promote clusterrole/reader -C eu-1 --dry-run=false -o json
  navarch promote deploy/web -C edge-1 --cluster-kubeconfig edge-1.yaml --dependencies=false";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    object: ObjectArgs,

    /// The member in which it runs
    #[arg(short = 'C', long, value_name = "NAME")]
    cluster: String,

    /// Promote what it depends on too, such as the ConfigMaps and Secrets of its pods
    #[arg(short, long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    dependencies: bool,

    /// Create a policy that keeps it in that member
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    auto_create_policy: bool,

    /// That policy's name [default: NAME-KIND]
    #[arg(long, value_name = "NAME")]
    policy_name: Option<String>,

    /// Read the member with this kubeconfig, not through the hub [default with --cluster-context: the hub's]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,

    /// The member's context in that file [default: its current context]
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,

    /// Check everything, print the manifests, and change nothing [default: true with -o]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    dry_run: Option<bool>,

    /// How long to wait for the hub to adopt it. The hub carries on afterwards
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration::parse)]
    timeout: Duration,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    show: ShowSecrets,

    #[command(flatten)]
    hub: Connection,

    #[command(flatten)]
    skips: SkipFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let ((kind, name), hub) = (args.object.kind_and_name()?, args.hub.client().await?);
    let policy = args.policy_name.clone();
    let request = Request {
        cluster: args.cluster.clone(),
        member: args.hub.member(&args.cluster_kubeconfig, &args.cluster_context).await?,
        key: Key::new(args.object.namespace(&hub), name),
        kind,
        dependencies: args.dependencies,
        policy: if args.auto_create_policy { PolicyChoice::Create(policy) } else { PolicyChoice::LeaveToUser },
        skips: args.skips.parse()?,
    };
    let promotion = Promotion::prepare(&hub, &request).await.map_err(classify);
    let promotion = promotion.with_context(|| format!("cannot promote {}/{}", request.kind, request.key.name))?;
    promotion.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    if args.dry_run.unwrap_or(args.output.format.is_some()) {
        output::note(match args.dry_run {
            _ if promotion.was_done => "It has been promoted already, so there is nothing to create.",
            Some(_) => "Nothing was changed (dry run).",
            None => "Nothing was changed, since -o implies --dry-run. To promote it, add --dry-run=false.",
        });
        let mut new = Vec::from_iter(promotion.steps.iter().filter(|it| !it.exists).map(|it| it.object.clone()));
        args.show.mask(&mut new);
        return args.output.format.unwrap_or(Format::Yaml).print_manifests(&new);
    }
    let made = promotion.apply(|step| output::note(&format!("{} created on the hub", step.name()))).await;
    made.context("the promotion is unfinished; run it again")?;
    if promotion.is_claimed {
        promotion.adopted(args.timeout).await?;
    }
    args.report(&promotion)
}

impl Args {
    fn report(&self, promotion: &Promotion) -> anyhow::Result<()> {
        let cluster = &self.cluster;
        let (result, text) = match promotion {
            Promotion { was_done: true, .. } => ("AlreadyPromoted", format!("was already promoted from {cluster}")),
            Promotion { is_claimed: true, .. } => ("Promoted", format!("promoted from {cluster}")),
            _ => ("AwaitingPolicy", format!("is on the hub, and is adopted once a policy places it in {cluster}")),
        };
        let Some(format) = self.output.format else {
            let name = promotion.steps.last().map(Step::name).unwrap_or_default();
            return output::print(&format!("{} {text}\n", printable(&name)));
        };
        let describe = |step: &Step| {
            let (Key { namespace, name }, resource) = (step.key(), &step.resource);
            json!({
                "role": step.role,
                "apiVersion": resource.api_version(),
                "kind": resource.kind,
                "namespace": namespace,
                "name": name,
                "created": !step.exists,
            })
        };
        let objects = Vec::from_iter(promotion.steps.iter().map(describe));
        format.print(&json!({"cluster": cluster, "result": result, "objects": objects}))
    }
}
