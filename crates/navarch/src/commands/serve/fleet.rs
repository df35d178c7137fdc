//! The part `fleet`: a hub's controllers, its webhooks and the Cluster API.

use std::time::Duration;

use futures::FutureExt;
use navarch_fleet::Probing;

use super::{Part, Shared};
use crate::duration;
use crate::skips::SkipFlags;

#[derive(clap::Args)]
#[group(id = "fleet")]
pub struct Flags {
    #[command(flatten)]
    skips: SkipFlags,

    /// How often each member is probed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    cluster_status_update_frequency: Duration,

    /// How long a Ready member must keep failing before it is not Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    cluster_failure_threshold: Duration,

    /// How long a member that is not Ready must keep answering before it is Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    cluster_success_threshold: Duration,
}

pub fn part(flags: &Flags, shared: &Shared) -> anyhow::Result<Part> {
    let options = navarch_fleet::Options {
        identity: shared.identity.clone(),
        skips: flags.skips.parse()?,
        probing: Probing {
            interval: flags.cluster_status_update_frequency,
            failure_threshold: flags.cluster_failure_threshold,
            success_threshold: flags.cluster_success_threshold,
        },
    };
    let (hub, close) = (shared.client.clone(), shared.close.clone());
    let (routes, follower) = navarch_gateway::hub_routes(hub.clone(), options.skips.clone(), close.clone());
    let controllers = navarch_fleet::run(hub, options, shared.health.clone(), shared.stop.clone());
    let run = async move {
        tokio::join!(controllers, close.run_until_cancelled(follower));
        Ok(())
    };
    // `up` and `init` install a hub's objects.
    Ok(Part { objects: Box::new(|_| Vec::new()), routes, run: run.boxed() })
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval = duration::parse(text)?;
    let is_sensible = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&interval);
    if is_sensible { Ok(interval) } else { Err("write a duration between 1s and 1h") }
}
