//! Keeps a hub running for each Karmada object.
//!
//! The hub itself is the one that `navarch init` installs. This crate turns an object into that description, has it
//! converge whenever the object or something of the hub changes, and reports. Nothing that an object names is read
//! from, or written to, a namespace other than its own.

mod defaults;
mod describe;
mod host;
mod installer;
mod karmada;
mod manifests;
mod reconcile;
mod removal;
mod status;
mod watches;

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_hub::pods::Reach;
use navarch_runtime::{Client, Controller, Elector, Health, Key, Recorder, drive};
use tokio_util::sync::CancellationToken;

pub use crate::installer::{karmadas, uninstall};
pub use crate::karmada::crd;
pub use crate::manifests::Installation;
use crate::manifests::NAME;
use crate::watches::Watches;

const WORKERS: usize = 4;

#[derive(Clone)]
pub struct Options {
    pub navarch: Navarch,
    /// How the hubs in the operator's own cluster are reached.
    pub reach: Reach,
    /// Where the Lease is.
    pub namespace: String,
    pub identity: String,
}

/// What hubs run, unless their object says otherwise.
#[derive(Clone)]
pub struct Navarch {
    pub image: String,
    /// The names of Secrets in a hub's namespace.
    pub pull_secrets: Vec<String>,
    /// The flags of `navarch serve` that an object may set.
    pub flags: BTreeSet<String>,
}

/// What a reconcile works with, for one term as the leader.
struct Operator {
    client: Client,
    options: Options,
    health: Health,
    events: Recorder,
    watches: Watches,
}

/// Installs the CRD, and reconciles whenever this process leads, until `stop` is cancelled.
pub async fn run(client: Client, options: Options, health: Health, stop: CancellationToken) -> anyhow::Result<()> {
    let mut elector = Elector::new(&client, Key::new(&options.namespace, NAME), options.identity.clone());
    let mut pending = Some(health.pending("the cluster's objects are still being listed"));
    installer::define(&client).await?;
    let terms = async {
        loop {
            let (events, event_writer) = Recorder::new(client.clone());
            let (client, options, health) = (elector.fence(&client), options.clone(), health.clone());
            let operator = Arc::new(Operator { client, options, health, events, watches: Watches::new() });
            let lead = async {
                operator.watches.synced().await;
                drop(pending.take());
                let (name, queue) = (Controller::named("operator"), &operator.watches.queue);
                let controller = drive(name, &operator.health, queue, WORKERS, |key| operator.clone().reconcile(key));
                elector.lead(&operator.health, controller).await;
            };
            tokio::select! {
                () = lead => {}
                () = operator.watches.run(&operator.client) => {}
                () = event_writer => {}
            }
            // The next leader publishes these from now on.
            operator.watches.karmadas.values().iter().for_each(|karmada| operator.expires(&karmada.key(), None));
        }
    };
    stop.run_until_cancelled(terms).await;
    elector.resign().await;
    Ok(())
}
