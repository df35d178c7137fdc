//! The part `fleet`: a hub's controllers, its webhooks and the Cluster API.

use futures::FutureExt;

use super::{Part, Shared};
use crate::probing::ProbingFlags;
use crate::skips::SkipFlags;

#[derive(clap::Args)]
#[group(id = "fleet")]
pub struct Flags {
    #[command(flatten)]
    skips: SkipFlags,

    #[command(flatten)]
    probing: ProbingFlags,
}

pub fn part(flags: &Flags, shared: &Shared) -> anyhow::Result<Part> {
    let options = navarch_controller::Options {
        identity: shared.identity.clone(),
        skips: flags.skips.parse()?,
        probing: flags.probing.parse(),
        preview: Default::default(),
    };
    let preview = options.preview.clone();
    let warn = Box::new(move |edit: &_| preview.warnings(edit));
    let (hub, close) = (shared.client.clone(), shared.close.clone());
    let tunnels = navarch_tunnel::Tunnels::new(hub.clone(), &shared.health, shared.stop.clone(), close.clone());
    let (routes, follower) =
        navarch_apiserver::hub_routes(hub.clone(), options.skips.clone(), warn, tunnels, close.clone());
    let controllers = navarch_controller::run(hub, options, shared.health.clone(), shared.stop.clone());
    let run = async move {
        tokio::join!(controllers, close.run_until_cancelled(follower));
        Ok(())
    };
    // `up` and `init` install a hub's objects.
    Ok(Part { objects: Box::new(|_| Vec::new()), routes, run: run.boxed() })
}
