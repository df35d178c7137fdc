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
use navarch_runtime::{Client, Controller, Health, Key, Manager, Recorder, Term, drive};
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
    let manager = Manager::new(&client, Key::new(&options.namespace, NAME), options.identity.clone(), &health)
        .unready_until_synced("the cluster's objects are still being listed");
    installer::define(&client).await?;
    let fenced = manager.fence(&client);
    manager.run(&stop, |term| run_term(term, &client, &fenced, &options, &health)).await;
    Ok(())
}

async fn run_term(term: Term, client: &Client, fenced: &Client, options: &Options, health: &Health) {
    let (events, event_writer) = Recorder::new(client.clone());
    let operator = Arc::new(Operator {
        client: fenced.clone(),
        options: options.clone(),
        health: health.clone(),
        events,
        watches: Watches::new(),
    });
    let watches = async { tokio::join!(operator.watches.run(fenced), event_writer) };
    let reconcile = |key| operator.clone().reconcile(key);
    let controller = drive(Controller::named("operator"), health, &operator.watches.queue, WORKERS, reconcile);
    term.watch_and_lead(watches, operator.watches.synced(), controller).await;
    // The next leader publishes these.
    for karmada in operator.watches.karmadas.values() {
        operator.expires(&karmada.key(), None);
    }
}
