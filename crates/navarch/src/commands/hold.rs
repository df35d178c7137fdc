//! `navarch hold`: protects an edit of one copy for a while.

use std::time::Duration;

use anyhow::{Context, anyhow};
use navarch_api::binding::{Binding, ReasonCode};
use navarch_api::hold::{self, Hold, Holds};
use navarch_api::keys::annotation::HOLDS;
use navarch_api::{ObjectRef, Time, abridge};
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Patch};
use serde::Serialize;
use serde_json::json;

use crate::connection::Caller;
use crate::exit::bad_input;
use crate::object::ObjectArgs;
use crate::output::{Output, printable};
use crate::{duration, report};

const EXAMPLES: &str =
    "While a hold lasts, nothing reverts, updates or moves away the copy in that cluster, unless the \
object is deleted from the hub. The command returns once the cluster has confirmed that. When the hold ends, the copy \
gets the latest version, so put the fix into the template before. To extend a hold, run the command again.

Examples:
  navarch hold deploy/web -n shop --cluster eu-1 --for 1h --reason 'incident 42'
  navarch hold deploy/web -n shop --cluster eu-1 --end";

const ATTEMPTS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    object: ObjectArgs,

    /// The members whose copies to hold, separated by commas
    #[arg(short = 'C', long, alias = "clusters", value_name = "NAMES", value_delimiter = ',', required = true)]
    cluster: Vec<String>,

    /// How long the hold lasts, up to 168h
    #[arg(long = "for", value_name = "DURATION", value_parser = seconds, required_unless_present = "end")]
    seconds: Option<u32>,

    /// Why, for others to read
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,

    /// End the hold now
    #[arg(long, conflicts_with_all = ["seconds", "reason"])]
    end: bool,

    /// How long to wait for the cluster to confirm
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::positive)]
    timeout: Duration,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    hub: Caller,
}

/// How one copy stands once the command is done.
#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    id: ObjectRef,
    cluster: String,
    held: bool,
    #[serde(flatten)]
    hold: Option<Hold>,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Time>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let ((kind, name), client) = (args.object.kind_and_name()?, args.hub.client().await?);
    let found = navarch_inspect::drift::binding_of(&client, &kind, &args.object.namespace(&client), &name).await;
    let (resource, binding) = found.map_err(report::error)?;
    let (id, path) = (binding.template(), resource.path(&binding.key()));
    let recorded = record(&client, &path, binding, &args).await;
    let holds = recorded.with_context(|| format!("cannot change the holds of {id}"))?;

    if !args.end {
        crate::output::note(&format!("waiting for {} to stop writing it", abridge(&args.cluster, 10)));
    }
    let look = || async { Ok(progress(&client.read(&path).await?, &holds, &args.cluster)) };
    let confirmed = wait::until(args.timeout, look).await.with_context(|| match args.end {
        true => format!("the hold on {id} is taken off, but the hub has not acted on that"),
        false => format!("the hold on {id} is recorded, but not known to be in force, so do not rely on it yet"),
    })?;
    confirmed.map_err(|cluster| anyhow!("the hold on {id} in {cluster} has ended already"))?;

    let outcome = |cluster: &String| {
        let hold = holds.0.get(cluster).cloned();
        Outcome {
            id: id.clone(),
            cluster: cluster.clone(),
            held: hold.is_some(),
            until: hold.as_ref().map(Hold::until),
            hold,
        }
    };
    let line = |Outcome { id, cluster, hold, .. }: &Outcome| {
        let state = hold.as_ref().map_or("no longer held".to_owned(), Hold::to_string);
        format!("{}\n", printable(&format!("{}/{} in {cluster} is {state}", id.kind.to_lowercase(), id.name)))
    };
    report::print(&args.output, &Vec::from_iter(args.cluster.iter().map(outcome)), &[], |all| {
        all.iter().map(line).collect()
    })
}

/// Returns the binding's holds as the hub has signed them.
async fn record(client: &Client, path: &str, mut binding: Binding, args: &Args) -> anyhow::Result<Holds> {
    let mut attempts = 1..;
    loop {
        let mut holds = Holds::of(&binding);
        for cluster in &args.cluster {
            let earlier = holds.0.remove(cluster);
            if earlier.is_none() {
                require_copy(&binding, cluster)?;
            }
            let reason = args.reason.clone().or(earlier.map(|hold| hold.reason)).unwrap_or_default();
            holds.0.extend(args.seconds.map(|seconds| (cluster.clone(), Hold { seconds, reason, ..Hold::default() })));
        }
        let metadata =
            json!({"resourceVersion": binding.metadata.resource_version, "annotations": {HOLDS: holds.encode()}});
        match client.patch::<Binding>(path, Patch::Merge, &json!({"metadata": metadata})).await {
            Err(error) if error.is_conflict() && attempts.next() < Some(ATTEMPTS) => {
                binding = client.read(path).await?
            }
            Err(error) if error.code() == Some(422) => return Err(bad_input(error)),
            patched => return Ok(Holds::of(&patched?)),
        }
    }
}

fn require_copy(binding: &Binding, cluster: &str) -> anyhow::Result<()> {
    let reported = binding.status.aggregated_status.iter().map(|item| item.cluster_name.as_str());
    let clusters = Vec::from_iter(std::collections::BTreeSet::from_iter(binding.spec.target_names().chain(reported)));
    match clusters.as_slice() {
        all if all.contains(&cluster) => Ok(()),
        [] => {
            let arguments = binding.template().arguments();
            Err(bad_input(anyhow!("it has no copy in any cluster; `navarch explain {arguments}` says why")))
        }
        all => Err(bad_input(anyhow!("it has no copy in {cluster:?}, only in {}", abridge(all, 10)))),
    }
}

/// The error is a cluster whose hold has gone.
fn progress(binding: &Binding, holds: &Holds, clusters: &[String]) -> Progress<Result<(), String>> {
    for cluster in clusters {
        let report = binding.status.aggregated_status.iter().find(|item| item.cluster_name == *cluster);
        let shown = report.filter(|item| item.reason == Some(ReasonCode::Held));
        let is_done = match (holds.0.get(cluster), binding.hold_in(cluster)) {
            (Some(_), None) => return Progress::Done(Err(cluster.clone())),
            // The status may still be that of an earlier hold, which has ended since.
            (Some(_), Some(hold)) => shown.is_some_and(|it| it.applied_message.contains(&hold.until().to_string())),
            (None, placed_since) => shown.is_none() || placed_since.is_some(),
        };
        if !is_done {
            return Progress::Waiting(format!("{cluster} has not confirmed it"));
        }
    }
    Progress::Done(Ok(()))
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    let seconds = u32::try_from(duration::parse(text)?.as_secs()).ok();
    let is_allowed = |seconds: &u32| (1..=hold::LONGEST.as_secs()).contains(&i64::from(*seconds));
    seconds
        .filter(is_allowed)
        .ok_or("write a duration between 1s and 168h; for longer, suspend dispatching in the policy")
}

fn reason(text: &str) -> Result<String, String> {
    match text.chars().count() <= hold::LONGEST_REASON {
        true => Ok(text.to_owned()),
        false => Err(format!("write at most {} characters", hold::LONGEST_REASON)),
    }
}
