//! The controllers: clusters, templates, Works and status.
//!
//! They observe, call `navarch-planner` and `navarch-interpreter`, and write down the answer; they decide nothing
//! themselves. Every reconcile is level-triggered and may be cut off at any `.await`, and none sends a write that would
//! change nothing.
//!
//! - `pipeline` takes a template through its claim and binding to one Work per cluster.
//! - `member` applies a cluster's Works and reports on them; `clusters` runs one for each Cluster.
//! - `status` carries those reports back to the binding and the template.
//! - [`agent`] runs `member` and the probes of `clusters` for one cluster, from its side.
//! - `rollouts` records which revision of an object each cluster is to have, for the pipeline to deliver.
//! - `triggers` says which of these each change on the hub concerns.

pub mod agent;
mod autoscalers;
mod backlog;
mod clusters;
mod hub;
mod index;
mod member;
mod metrics;
mod namespaces;
mod outline;
mod packed;
mod pipeline;
mod policies;
mod quotas;
mod reactions;
mod rebalancers;
mod resources;
mod rollouts;
mod rules;
mod scoped;
mod status;
mod successes;
mod templates;
mod triggers;
mod unbound;
mod works;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use navarch_api::keys::{LEADER_LEASE, namespace};
use navarch_api::{OwnerReference, Time};
use navarch_planner::Skips;
use navarch_runtime::{Client, Health, Key, Manager, Next, Recorder, Resource, Subject, Term};
use tokio_util::sync::CancellationToken;

pub use crate::clusters::Probing;
use crate::hub::Hub;
use crate::metrics::Metrics;
pub use crate::rules::HttpsTransport;
use navarch_runtime::{Controller, drive, together};

const PIPELINE_WORKERS: usize = 8;
const STATUS_WORKERS: usize = 4;
/// For this long after a start, what has changed does not share the processor with what is only looked over.
const FRESH_FIRST: Duration = Duration::from_secs(1);
/// The queues of a replica that waits collect the key of every object that comes and goes, so it starts afresh at times.
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 3600);

pub struct Options {
    /// This process's name in the leader election. A process that finds it on the Lease resumes at once.
    pub identity: String,
    pub skips: Skips,
    pub probing: Probing,
}

/// Runs the controllers whenever this process leads, until `stop` is cancelled.
pub fn run(client: Client, options: Options, health: Health, stop: CancellationToken) -> impl Future<Output = ()> {
    let metrics = Metrics::register(&health);
    let manager = Manager::new(&client, Key::new(namespace::SYSTEM, LEADER_LEASE), options.identity.clone(), &health)
        .unready_until_synced("the hub's objects are still being listed")
        .with_standby_limit(LONGEST_WAIT);
    let client = manager.fence(&client);
    async move { manager.run(&stop, |term| run_term(term, &client, &options, &metrics)).await }
}

async fn run_term(term: Term, client: &Client, options: &Options, metrics: &Metrics) {
    let (events, event_writer) = Recorder::new(client.clone());
    let (successes, success_writer) = Recorder::new(client.clone());
    let hub = Hub::new(client.clone(), options, events, successes, metrics.clone());
    // Watching writes nothing, so a replica that waits has the templates at hand when its turn comes.
    let watches = futures::future::join4(hub.watch(), watch_templates(&hub), event_writer, success_writer);
    term.watch_and_lead(watches, hub.synced(), controllers(&hub)).await;
    metrics.stopped_leading();
}

async fn watch_templates(hub: &Arc<Hub>) -> Infallible {
    // Templates are listed beside the Works, which take longest.
    hub.policies.namespaced.synced().await;
    hub.policies.global.synced().await;
    let kinds = templates::kinds::Kinds::new(hub.clone());
    drive(Controller::named("kinds"), &hub.metrics.health, &hub.queues.kinds, 1, |_| kinds.clone().reconcile()).await
}

async fn controllers(hub: &Arc<Hub>) -> Infallible {
    hub.rules.rebuild();
    successes::subscribe(hub);
    // With priority classes, a workload that has long waited for room may outrank a new one.
    if hub.prioritised.read().is_empty() {
        hub.queues.templates.reserve(FRESH_FIRST);
    }
    let clusters = clusters::Clusters::new(hub.clone());
    let (queues, metrics, named) = (&hub.queues, &hub.metrics.health, Controller::named);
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
        hub.backlog.unpark(&queues.statuses, || hub.load()).boxed(),
        drive(named("orphans"), metrics, &queues.orphans, 2, |it| pipeline::sweep(hub.clone(), it)).boxed(),
        drive(named("ledger"), metrics, &queues.ledger, 1, |it| pipeline::settle(hub.clone(), it)).boxed(),
        drive(named("policy"), metrics, &queues.policies, 2, |it| policies::reconcile(hub.clone(), it)).boxed(),
        drive(named("namespace"), metrics, &queues.namespaces, 4, |it| namespaces::reconcile(hub.clone(), it)).boxed(),
        drive(named("cluster-namespaces"), metrics, &queues.unfurnished, 2, |it| namespaces::furnish(hub.clone(), it))
            .boxed(),
        drive(named("cluster"), metrics, &queues.clusters, 4, |it| clusters.clone().reconcile(it)).boxed(),
        drive(named("work-finalizer"), metrics, &queues.finalizers, 4, |it| {
            clusters::pulled::settle_finalizer(hub.clone(), it)
        })
        .boxed(),
        clusters::approval::run(hub).boxed(),
        clusters::profiles::run(hub).boxed(),
        drive(named("unified-auth"), metrics, &queues.impersonation, 2, impersonate).boxed(),
        drive(named("reactions"), metrics, &queues.reactions, 2, |it| reactions::reconcile(hub.clone(), it)).boxed(),
        drive(named("quota"), metrics, &queues.quotas, 2, |it| quotas::reconcile(hub.clone(), it)).boxed(),
        drive(named("rebalancer"), metrics, &queues.rebalancers, 1, |it| rebalancers::reconcile(hub.clone(), it))
            .boxed(),
        drive(named("autoscalers"), metrics, &queues.autoscalers, 2, |it| autoscalers::reconcile(hub.clone(), it))
            .boxed(),
        drive(named("rules"), metrics, &queues.rules, 1, rebuild_rules).boxed(),
        rollouts::run(hub).boxed(),
    ];
    together(all.into()).await
}

fn now() -> Time {
    jiff::Timestamp::now().into()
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
