//! The controllers of one Pull cluster, run from its side: the same [`Member`] and monitor that the hub runs for a Push
//! cluster.
//!
//! They run only while this process holds the cluster's Lease on the hub, and each term starts from a fresh listing. So
//! an agent that is cut off does nothing to its member, and never acts on Works that it saw before.

use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::names;
use navarch_membership::pull::rights;
use navarch_runtime::{Cache, Client, Health, Key, Manager, Recorder, Scope, together};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::clusters::{Entry, Monitor, Probing};
use crate::hub::Feed;
use crate::member::{Member, Upstream};
use crate::metrics::Metrics;
use crate::resources::CLUSTERS;
use crate::rules::Rules;
use crate::works::{Rights, Works};

pub struct Agent {
    pub cluster: String,
    pub hub: Client,
    pub member: Client,
    /// This process's name in the leader election.
    pub identity: String,
    pub probing: Probing,
}

impl Agent {
    /// Runs the controllers whenever this process leads, until `stop` is cancelled.
    pub async fn run(self, health: &Health, stop: &CancellationToken) {
        let metrics = Metrics::register(health);
        let manager = Manager::new(&self.hub, rights::lease(&self.cluster), self.identity.clone(), health);
        let fenced = Self { hub: manager.fence(&self.hub), member: manager.fence(&self.member), ..self };
        manager.run(stop, |term| term.lead(Box::pin(fenced.term(&metrics)))).await;
    }

    async fn term(&self, metrics: &Metrics) -> Infallible {
        let (events, event_writer) = Recorder::new(self.hub.clone());
        let clusters = Arc::new(Cache::decoding(CLUSTERS, navarch_membership::decode_cluster));
        let (works, rules) = (Arc::new(Works::new(self.hub.clone(), Rights::Agent)), Arc::new(Rules::new(None)));
        let upstream = Upstream {
            works: works.clone(),
            rules: rules.clone(),
            events: Arc::new(events),
            metrics: metrics.clone(),
            hub: None,
        };
        let member = Member::new(&self.cluster, self.member.clone(), upstream);
        let rules_changed = subscribe(&member, &clusters, &works, &rules);
        let feeds: [(&dyn Feed, Scope); 5] = [
            (&*clusters, Scope::object(&Key::cluster(&self.cluster))),
            (&works.cache, Scope::namespace(names::execution_namespace(&self.cluster))),
            (&rules.customizations, Scope::all()),
            (&rules.webhooks, Scope::all()),
            (&rules.crds, Scope::all()),
        ];
        let controllers = async {
            for (feed, _) in &feeds {
                feed.synced().await;
            }
            rules.rebuild();
            let (name, client) = (self.cluster.clone(), self.hub.clone());
            let entry = Entry { name, client, clusters: clusters.clone(), events: None };
            let mut monitor = Monitor::new(entry, ClusterSyncMode::Pull, self.probing);
            let rules = follow_rules(&rules, &rules_changed, &member).boxed();
            together(vec![member.clone().run().boxed(), monitor.follow(&self.member, &member).boxed(), rules]).await
        };
        let watches = together(feeds.iter().map(|(feed, scope)| feed.run(&self.hub, scope)).collect());
        tokio::select! {
            (never, ()) = futures::future::join(controllers, event_writer) => never,
            never = watches => never,
        }
    }
}

/// Tells `member` of each change that concerns it. The result is notified when the rules may have changed.
fn subscribe(member: &Arc<Member>, clusters: &Cache<Cluster>, works: &Works, rules: &Rules) -> Arc<Notify> {
    // The member holds these caches, so a strong reference would keep both for ever.
    let (for_works, for_cluster) = (Arc::downgrade(member), Arc::downgrade(member));
    works.cache.subscribe(move |key, old, new| {
        if let Some(member) = for_works.upgrade() {
            member.work_changed(key, old.map(Arc::as_ref), new.map(Arc::as_ref));
        }
    });
    clusters.subscribe(move |_, _, new| {
        if let Some(member) = for_cluster.upgrade().filter(|_| new.is_some_and(|cluster| cluster.is_terminating())) {
            member.set_leaving();
        }
    });
    let changed = Arc::new(Notify::new());
    notify_on_change(&rules.customizations, changed.clone());
    notify_on_change(&rules.webhooks, changed.clone());
    notify_on_change(&rules.crds, changed.clone());
    changed
}

fn notify_on_change<T: Send + Sync + 'static>(cache: &Cache<T>, changed: Arc<Notify>) {
    cache.subscribe(move |_, _, _| changed.notify_one());
}

async fn follow_rules(rules: &Rules, changed: &Notify, member: &Member) -> Infallible {
    loop {
        changed.notified().await;
        if !rules.rebuild().is_empty() {
            member.rules_changed();
        }
    }
}
