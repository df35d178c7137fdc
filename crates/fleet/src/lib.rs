//! The controllers: clusters, templates, Works and status.
//!
//! They observe, call `navarch-plan` and `navarch-interpret`, and write down the answer; they decide nothing
//! themselves. Every reconcile is level-triggered and may be cut off at any `.await`, and none sends a write that would
//! change nothing.
//!
//! - `pipeline` takes a template through its claim and binding to one Work per cluster.
//! - `member` applies a cluster's Works and reports on them; `clusters` runs one for each Cluster.
//! - `status` carries those reports back to the binding and the template.
//! - `triggers` says which of these each change on the hub concerns.

mod backlog;
mod clusters;
mod controller;
mod finalizers;
mod hub;
mod index;
mod member;
mod metrics;
mod namespaces;
mod pipeline;
mod policies;
mod resources;
mod rules;
mod scoped;
mod status;
mod templates;
mod triggers;
mod unbound;
mod works;

use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::select_all;
use navarch_api::OwnerReference;
use navarch_api::keys::namespace;
use navarch_plan::Skips;
use navarch_runtime::{Client, Elector, Health, Key, Next, Recorder, Resource, Subject};
use tokio_util::sync::CancellationToken;

pub use crate::clusters::Probing;
use crate::controller::drive;
use crate::hub::Hub;
use crate::metrics::{Controller, Metrics};
pub use crate::rules::HttpsTransport;

const PIPELINE_WORKERS: usize = 8;
const STATUS_WORKERS: usize = 4;

pub struct Options {
    /// This process's name in the leader election. A process that finds it on the Lease resumes at once.
    pub identity: String,
    pub skips: Skips,
    pub probing: Probing,
}

/// Runs the controllers whenever this process leads, until `stop` is cancelled.
pub async fn run(client: Client, options: Options, health: Health, stop: CancellationToken) {
    let metrics = health.register(Metrics::register);
    let mut elector =
        Elector::new(&client, Key::new(namespace::SYSTEM, navarch_api::keys::LEADER_LEASE), options.identity.clone());
    let terms = async {
        loop {
            term(&client, &options, &health, &metrics, &mut elector).await;
            tracing::warn!("lost the Lease; the controllers have stopped until it is ours again");
        }
    };
    stop.run_until_cancelled(terms).await;
    if let Err(error) = elector.release().await {
        tracing::warn!(%error, "cannot release the Lease; the next leader waits for it to expire");
    }
}

/// Fills the caches, waits to lead, and leads. Returns when leadership is lost, with nothing left running.
async fn term(client: &Client, options: &Options, health: &Health, metrics: &Metrics, elector: &mut Elector) {
    let (events, event_writer) = Recorder::new(client.clone());
    let hub = Hub::new(client.clone(), options, events, metrics.clone());
    let lead = async {
        let pending = health.pending("the hub's objects are still being listed");
        hub.synced().await;
        drop(pending);
        elector.acquire().await;
        tracing::info!(identity = options.identity, "leading: the controllers are running");
        metrics.leading(true);
        hub.rules.rebuild();
        tokio::select! {
            () = elector.hold() => metrics.leading(false),
            never = controllers(&hub) => match never {},
        }
    };
    tokio::select! {
        () = lead => {}
        () = event_writer => {}
        never = hub.watch() => match never {},
    }
}

async fn controllers(hub: &Arc<Hub>) -> Infallible {
    let (clusters, kinds) = (clusters::Clusters::new(hub.clone()), templates::kinds::Kinds::new(hub.clone()));
    let (queues, metrics) = (&hub.queues, &hub.metrics);
    let named = |name| Controller { name, cluster: String::new() };
    let rebuild_rules = |_| {
        triggers::rules_changed(hub, &hub.rules.rebuild());
        std::future::ready(Ok(Next::Done))
    };
    let impersonate = |name| clusters::impersonation::reconcile(hub.clone(), name);
    let all = [
        drive(named("pipeline"), metrics, &queues.templates, PIPELINE_WORKERS, |it| {
            pipeline::reconcile(hub.clone(), it)
        })
        .boxed(),
        drive(named("binding-status"), metrics, &queues.statuses, STATUS_WORKERS, |it| {
            status::reconcile(hub.clone(), it)
        })
        .boxed(),
        drive(named("orphans"), metrics, &queues.orphans, 2, |it| pipeline::sweep(hub.clone(), it)).boxed(),
        drive(named("ledger"), metrics, &queues.ledger, 1, |it| pipeline::settle(hub.clone(), it)).boxed(),
        drive(named("policy"), metrics, &queues.policies, 2, |it| policies::reconcile(hub.clone(), it)).boxed(),
        drive(named("namespace"), metrics, &queues.namespaces, 4, |it| namespaces::reconcile(hub.clone(), it)).boxed(),
        drive(named("cluster"), metrics, &queues.clusters, 4, |it| clusters.clone().reconcile(it)).boxed(),
        drive(named("unified-auth"), metrics, &queues.impersonation, 2, impersonate).boxed(),
        drive(named("kinds"), metrics, &queues.kinds, 1, |_| kinds.clone().reconcile()).boxed(),
        drive(named("rules"), metrics, &queues.rules, 1, rebuild_rules).boxed(),
    ];
    select_all(all).await.0
}

fn subject(resource: &Resource, key: &Key, uid: &str) -> Subject {
    let Key { namespace, name } = key.clone();
    Subject {
        api_version: resource.api_version(),
        kind: resource.kind.to_string(),
        namespace,
        name,
        uid: uid.to_owned(),
    }
}

/// A reference that makes `subject` an object's controlling owner.
fn owner(subject: &Subject) -> OwnerReference {
    let Subject { api_version, kind, name, uid, .. } = subject.clone();
    OwnerReference { api_version, kind, name, uid, controller: Some(true), block_owner_deletion: Some(true) }
}
