//! `navarch explain`: why a live object is where it is, and what holds it up.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use navarch_inspect::{DeliveryState, Explanation};
use navarch_proxy::cause::{self, Finding, Repaired};
use navarch_proxy::survey;
use navarch_runtime::Client;
use serde::Serialize;

use crate::connection::Caller;
use crate::object::ObjectArgs;
use crate::output::{Output, ShowSecrets};
use crate::report::{self, Length};
use crate::skips::SkipFlags;

/// Without `--full`. So many are read at once, and so within one time limit.
const MAX_CLUSTERS_READ: usize = 50;

const EXAMPLES: &str = "Where a copy is not well, its pods and Events are read through the hub's proxy, with your own \
rights, to name the cause.

Examples:
  navarch explain deploy/web -n shop
  navarch explain clusterrole reader -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    object: ObjectArgs,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    length: Length,

    #[command(flatten)]
    show: ShowSecrets,

    #[command(flatten)]
    hub: Caller,

    #[command(flatten)]
    skips: SkipFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (kind, name) = args.object.kind_and_name()?;
    let (skips, client) = (args.skips.parse()?, args.hub.client().await?);
    let namespace = args.object.namespace(&client);
    let explanation =
        navarch_inspect::explain(&client, &kind, &namespace, &name, &skips, args.show.secrets(), Timestamp::now())
            .await;
    let mut explanation = explanation.map_err(report::error)?;
    let ((causes, unasked), repairs) = tokio::join!(
        look_in_members(&client, &explanation, args.length),
        cause::repairs(&client, &explanation.story.id)
    );
    let briefs = BTreeMap::from_iter(causes.iter().filter_map(|it| Some((&it.cluster, survey::brief(it)?))));
    for copy in &mut explanation.delivery {
        briefs.get(&copy.cluster).into_iter().for_each(|cause| copy.take_cause(cause));
    }
    report::print(&args.output, &Explained { explanation, causes, unasked, repairs }, &[], |it| {
        let causes = report::causes(&it.explanation.story.id, &it.causes, it.unasked, args.length, Timestamp::now());
        report::explanation(&it.explanation, args.length) + &causes + &report::repairs(&it.repairs, args.length)
    })
}

#[derive(Serialize)]
struct Explained {
    #[serde(flatten)]
    explanation: Explanation,
    causes: Vec<Finding>,
    /// How many more clusters are not well, and were not read.
    #[serde(rename = "clustersNotRead", skip_serializing_if = "navarch_api::is_default")]
    unasked: usize,
    repairs: Vec<Repaired>,
}

/// Reads the clusters that are not well, the worst first. Also gives how many were left unread.
async fn look_in_members(hub: &Client, explanation: &Explanation, length: Length) -> (Vec<Finding>, usize) {
    use DeliveryState::{ClusterNotReady, Healthy, Stuck, Unhealthy, Updating};
    // In the other states the hub has said why. The copy that is there may be failing all the same.
    let needs_cause = |state| matches!(state, Unhealthy | Stuck | Updating);
    let mut unwell =
        Vec::from_iter(explanation.delivery.iter().filter(|it| !matches!(it.state, Healthy | ClusterNotReady)));
    unwell.sort_by_key(|delivery| (!needs_cause(delivery.state), delivery.state));
    let (asked, unasked) =
        unwell.split_at(if length.full { unwell.len() } else { unwell.len().min(MAX_CLUSTERS_READ) });
    let names = Vec::from_iter(asked.iter().map(|delivery| delivery.cluster.clone()));
    let mut findings = cause::find(hub, &explanation.story.id, &names).await;
    let needy = BTreeSet::from_iter(asked.iter().filter(|it| needs_cause(it.state)).map(|it| &it.cluster));
    findings
        .retain(|finding| !finding.causes.is_empty() || (finding.unread.is_some() && needy.contains(&finding.cluster)));
    (findings, unasked.iter().filter(|delivery| needs_cause(delivery.state)).count())
}
