//! The controllers of one Pull cluster, run from its side: the same [`Member`] and monitor that the hub runs for a Push
//! cluster.
//!
//! They run only while this process holds the cluster's Lease on the hub, and each term starts from a fresh listing. So
//! an agent that is cut off does nothing to its member, and never acts on Works that it saw before.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use navarch_api::cluster::ClusterSyncMode;
use navarch_api::keys::namespace;
use navarch_api::names;
use navarch_member::{Context, Member};
use navarch_membership::pull::rights;
use navarch_planner::{Dirty, Index};
use navarch_runtime::{Cache, Class, Client, Controller, Health, Key, Manager, Queue, Rank, Recorder, Scope};
use navarch_runtime::{Resource, drive, together};
use navarch_tunnel::Dialer;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::autoscaling::agent::Reporter;
use crate::clusters::{AGENT_LEASE, Entry, Monitor, Probing};
use crate::feed::Feeds;
use crate::index::SharedIndex;
use crate::members::{ClusterWorks, Members};
use crate::metrics::Metrics;
use crate::resources::CLUSTERS;
use crate::rules::Rules;
use crate::services::collectors;
use crate::works::Works;

const STATUS_WORKERS: usize = 4;
const RETRY: Duration = Duration::from_secs(1);
/// How long an API server that has just started may refuse everyone.
const STARTING: Duration = Duration::from_secs(5);

pub struct Agent {
    pub cluster: String,
    pub hub: Client,
    pub member: Client,
    /// This process's name in the leader election.
    pub identity: String,
    pub probing: Probing,
    pub tunnel: Dialer,
}

impl Agent {
    /// Runs the controllers whenever this process leads, until `stop` is cancelled.
    pub async fn run(self, health: &Health, stop: &CancellationToken) {
        let metrics = Metrics::register(health);
        let manager = Manager::new(&self.hub, rights::lease(&self.cluster), self.identity.clone(), health)
            .with_timing(AGENT_LEASE);
        let fenced = Self { hub: manager.fence(&self.hub), member: manager.fence(&self.member), ..self };
        manager.run(stop, |term| term.lead(Box::pin(fenced.term(&metrics)))).await;
    }

    /// `None` if the hub has not given its agents the right to read it.
    async fn hub_id(&self) -> Option<String> {
        let started = Instant::now();
        loop {
            match self.hub.get::<Value>(&Resource::NAMESPACES, &Key::cluster(namespace::SYSTEM)).await {
                Ok(system) => return system?["metadata"]["uid"].as_str().map(str::to_owned),
                Err(error) if error.code() == Some(403) && started.elapsed() > STARTING => return None,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    async fn term(&self, metrics: &Metrics) -> Infallible {
        let (events, event_writer) = Recorder::new(self.hub.clone());
        let (members, checkpoints) = (Arc::<Members>::default(), Arc::<Queue<Key>>::default());
        let index = works_index(members.clone(), checkpoints.clone());
        let clusters = Arc::new(Cache::decoding(CLUSTERS, navarch_membership::decode_cluster));
        let (works, rules) = (Works::new(self.hub.clone(), &index), Rules::new(None));
        let mut feeds = Feeds(vec![
            (&*clusters, Scope::object(&Key::cluster(&self.cluster))),
            (&works.cache, Scope::namespace(names::execution_namespace(&self.cluster))),
        ]);
        feeds.0.extend(rules.feeds().map(|feed| (feed, Scope::all())));

        let context = Context {
            hub: self.hub_id().await,
            deliveries: Box::new(ClusterWorks { index: index.clone(), cluster: self.cluster.clone() }),
            rules: rules.subscribe(),
            events: Arc::new(events),
            metrics: metrics.members.clone(),
            crowd: Default::default(),
            stagger: Duration::ZERO,
        };
        let member = Member::new(&self.cluster, self.member.clone(), context);
        members.insert(&self.cluster, &member);
        let reporter = Reporter::new(self.hub.clone(), works.clone(), member.clone());
        clusters.subscribe(move |key, _, cluster| {
            if let (Some(member), true) = (members.get(&key.name), cluster.is_some_and(|it| it.is_terminating())) {
                member.set_leaving();
            }
        });
        let controllers = async {
            feeds.synced().await;
            rules.rebuild();
            let (name, client) = (self.cluster.clone(), self.hub.clone());
            let entry = Entry { name, client, clusters: clusters.clone(), events: None };
            let mut monitor = Monitor::new(entry, ClusterSyncMode::Pull, self.probing);
            let (controller, checkpoint) = (Controller::named("work-status"), |key| works.clone().checkpoint(key));
            let endpoints = Arc::new(collectors::Reporter {
                cluster: self.cluster.clone(),
                hub: self.hub.clone(),
                index: index.clone(),
                works: works.clone(),
                reports: Default::default(),
            });
            let all = vec![
                member.clone().run().boxed(),
                monitor.follow(&self.member, &member).boxed(),
                reporter.clone().run(&metrics.health).boxed(),
                rules.follow(|_| ()).boxed(),
                endpoints.run(&self.member, &member, &metrics.health).boxed(),
                self.tunnel.run(&self.hub, &clusters, &self.cluster).boxed(),
                drive(controller, &metrics.health, &checkpoints, STATUS_WORKERS, checkpoint).boxed(),
            ];
            together(all).await
        };
        tokio::select! {
            (never, ()) = futures::future::join(controllers, event_writer) => never,
            never = feeds.run(&self.hub) => never,
        }
    }
}

/// An index that holds only Works. A Work's status is the only way for an observation to reach the hub, so each is
/// written at once.
fn works_index(members: Arc<Members>, checkpoints: Arc<Queue<Key>>) -> Arc<SharedIndex> {
    SharedIndex::new(Index::default(), move |index, dirty| match dirty {
        Dirty::Delivery { work, is_edit } => members.notify(index, &work, is_edit),
        Dirty::Collection(cluster) => members.request_endpoints(&cluster),
        Dirty::Checkpoint { work, .. } => {
            let rank = Rank::new(index.work(&work).map_or("", |work| work.object_namespace()), Class::Status);
            checkpoints.schedule(work, rank, Duration::ZERO);
        }
        _ => {}
    })
}
