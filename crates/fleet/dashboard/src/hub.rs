//! All that is watched, and the latest reading of it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::join_all;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::kinds::{self, Kind};
use navarch_api::{ObjectRef, rollout};
use navarch_hosted::api::{TENANTS, TenantControlPlane};
use navarch_inspect::{PRIORITY_CLASSES, Watched, locate};
use navarch_mesh::survey::{self, Zone, ZoneSummary};
use navarch_planner::Skips;
use navarch_runtime::{Client, Discovery, Key, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::access::{Access, Rights};
use crate::causes::CauseCache;
use crate::feed::Feed;
use crate::heartbeat::Heartbeat;
use crate::team::Team;
use crate::{Options, Reading};

/// A person is waiting for these calls.
const PROMPT: Duration = Duration::from_secs(5);
/// Between two readings of what is not watched.
const RECHECK: Duration = Duration::from_secs(10);

const RULES: [Kind; 12] = [
    kinds::PROPAGATION_POLICY,
    kinds::CLUSTER_PROPAGATION_POLICY,
    kinds::OVERRIDE_POLICY,
    kinds::CLUSTER_OVERRIDE_POLICY,
    kinds::QUOTA,
    kinds::MULTI_CLUSTER_SERVICE,
    kinds::TAINT_POLICY,
    kinds::INTERPRETER_CUSTOMIZATION,
    kinds::INTERPRETER_WEBHOOK_CONFIGURATION,
    rollout::POLICY,
    rollout::CLUSTER_POLICY,
    rollout::STAGED_ROLLOUT,
];

pub struct Hub {
    pub name: String,
    /// The only namespace that was asked for.
    pub namespace: Option<String>,
    pub skips: Skips,
    /// For single requests.
    pub client: Client,
    pub discovery: Mutex<Arc<Discovery>>,
    pub heartbeat: Heartbeat,
    pub team: Option<Team>,
    pub causes: CauseCache,
    pub tenants: Feed<TenantControlPlane>,
    pub zones: Feed<Zone>,
    pub summaries: Feed<ZoneSummary>,
    clusters: Feed<Cluster>,
    bindings: [Feed<Binding>; 2],
    rules: Vec<Feed<Value>>,
    /// The user's own Namespace, which can be got by one who may not list them.
    home: Mutex<Option<Arc<Value>>>,
    unclaimed: Mutex<BTreeSet<ObjectRef>>,
    watcher: Client,
    host: Option<Client>,
    /// Counts the changes that outdate a reading, and those that do not.
    changes: [Arc<AtomicU64>; 2],
    reading: Mutex<Option<(u64, Arc<Reading>)>>,
}

impl Hub {
    pub fn new(
        Options { hub, name, host, namespace, skips }: Options,
        discovery: Discovery,
        team: Option<Team>,
    ) -> Self {
        let namespace = team.as_ref().map(|team| team.namespace.clone()).or(namespace);
        let [placing, other] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
        let all = || vec![String::new()];
        let places = |client: &Client| {
            namespace.clone().map_or_else(|| vec!["".into(), client.default_namespace()], |it| vec![it])
        };
        let unless_team = |namespaces| if team.is_some() { vec![] } else { namespaces };
        let rule = |resource: Resource| {
            let is_hubs_part = !resource.namespaced || resource.plural == kinds::OVERRIDE_POLICY.plural;
            let namespaces = if resource.namespaced { places(&hub) } else { all() };
            let namespaces = if is_hubs_part { unless_team(namespaces) } else { namespaces };
            Feed::new(resource, namespaces, &placing, decode_rule)
        };
        let bindings = |kind, namespaces| Feed::new(locate(&discovery, kind), namespaces, &placing, decode_binding);
        let own = RULES.iter().map(|kind| locate(&discovery, kind));
        Self {
            rules: own.chain([Resource::NAMESPACES, PRIORITY_CLASSES]).map(rule).collect(),
            clusters: Feed::new(locate(&discovery, &kinds::PUBLIC_CLUSTER), unless_team(all()), &placing, decode),
            bindings: [
                bindings(&kinds::RESOURCE_BINDING, places(&hub)),
                bindings(&kinds::CLUSTER_RESOURCE_BINDING, if namespace.is_some() { vec![] } else { all() }),
            ],
            tenants: Feed::new(
                TENANTS,
                host.as_ref().map_or_else(|| unless_team(places(&hub)), places),
                &other,
                decode,
            ),
            zones: Feed::new(survey::zones(), all(), &other, decode),
            summaries: Feed::new(survey::SUMMARIES, all(), &other, decode),
            name,
            namespace,
            skips,
            client: hub.with_timeout(PROMPT),
            discovery: Arc::new(discovery).into(),
            heartbeat: Heartbeat::default(),
            team,
            causes: CauseCache::new(&placing),
            home: Mutex::default(),
            unclaimed: Mutex::default(),
            watcher: hub,
            host,
            changes: [placing, other],
            reading: Mutex::default(),
        }
    }

    pub async fn run(&self) -> Infallible {
        let hub = &self.watcher;
        let (never, ..) = tokio::join!(
            self.heartbeat.run(&self.client),
            self.causes.run(&self.client, &self.heartbeat),
            self.follow_home(),
            self.follow_unclaimed(),
            join_all(self.team.iter().map(|team| team.run(hub, &self.changes[0]))),
            self.clusters.run(hub),
            join_all(self.bindings.iter().map(|feed| feed.run(hub))),
            join_all(self.rules.iter().map(|feed| feed.run(hub))),
            self.tenants.run(self.host.as_ref().unwrap_or(hub)),
            self.zones.run(hub),
            self.summaries.run(hub),
        );
        never
    }

    /// Waits until each kind of the hub has been listed or refused, so that an empty page means an empty fleet.
    pub async fn answered(&self) {
        self.clusters.answered().await;
        join_all(self.bindings.iter().map(Feed::answered)).await;
        join_all(self.rules.iter().map(Feed::answered)).await;
        tokio::join!(self.zones.answered(), self.summaries.answered());
        // Another cluster must not hold up the page.
        if self.host.is_none() {
            self.tenants.answered().await;
        }
    }

    /// Differs whenever something that is watched does.
    pub fn revision(&self) -> u64 {
        self.changes.iter().map(|changes| changes.load(Ordering::SeqCst)).sum()
    }

    /// Blocks while a new one is made, which callers share.
    pub fn reading(&self) -> Arc<Reading> {
        let mut latest = self.reading.lock();
        let revision = self.changes[0].load(Ordering::SeqCst);
        match &*latest {
            Some((read_at, reading)) if *read_at == revision => reading.clone(),
            _ => latest.insert((revision, Arc::new(self.read()))).1.clone(),
        }
    }

    /// Whether a cluster was named as the host of control planes.
    pub fn has_host(&self) -> bool {
        self.host.is_some()
    }

    fn read(&self) -> Reading {
        let (bindings, rules) = (self.bindings.iter(), self.rules.iter());
        let accesses = bindings.clone().map(Feed::access).chain(rules.clone().map(Feed::access));
        let mut rights = Rights(accesses.chain([self.clusters.access()]).collect());
        let home = self.home.lock().clone();
        if home.is_some() && (self.namespace.is_some() || rights.confinement(kinds::RESOURCE_BINDING.plural).is_some())
        {
            rights.0.insert(Resource::NAMESPACES.plural.into(), Access::Granted);
        }
        let mut watched = Watched {
            clusters: self.clusters.values(),
            bindings: bindings.filter_map(Feed::values).flatten().collect(),
            rules: rules.filter_map(Feed::values).flatten().chain(home).collect(),
            unclaimed: self.unclaimed.lock().clone(),
        };
        if let Some((view, access)) = self.team.as_ref().map(Team::latest) {
            let clusters = view.clusters.iter().cloned().map(Arc::new);
            watched.clusters = (access != Access::Forbidden).then(|| clusters.collect());
            watched.rules.extend(view.rules.iter().cloned().map(Arc::new));
            rights.0.insert(kinds::CLUSTER.plural.into(), access);
        }
        Reading { rights, is_narrowed: self.namespace.is_some(), ..Reading::explained(watched, &self.causes) }
    }

    /// What cannot be listed now stays as it was: the page says so itself when the hub is lost.
    async fn follow_unclaimed(&self) -> Infallible {
        loop {
            if let Ok(found) = navarch_inspect::unclaimed(&self.watcher, self.namespace.as_deref()).await
                && std::mem::replace(&mut *self.unclaimed.lock(), found.clone()) != found
            {
                self.changes[0].fetch_add(1, Ordering::SeqCst);
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    async fn follow_home(&self) -> Infallible {
        let key = Key::cluster(self.namespace.clone().unwrap_or_else(|| self.client.default_namespace()));
        loop {
            let mut found = None;
            for feed in self.rules.iter().filter(|feed| feed.resource == Resource::NAMESPACES) {
                feed.answered().await;
                if feed.access().1 == Access::Forbidden {
                    found = self.client.get::<Arc<Value>>(&feed.resource, &key).await.ok().flatten();
                }
            }
            if std::mem::replace(&mut *self.home.lock(), found.clone()) != found {
                self.changes[0].fetch_add(1, Ordering::SeqCst);
            }
            tokio::time::sleep(RECHECK).await;
        }
    }
}

fn decode<T: DeserializeOwned>(_: &Resource, json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json)
}

fn decode_rule(resource: &Resource, json: &str) -> serde_json::Result<Value> {
    let mut rule: serde_json::Map<_, _> = serde_json::from_str(json)?;
    resource.set_type(&mut rule);
    rule.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
    Ok(rule.into())
}

fn decode_binding(_: &Resource, json: &str) -> serde_json::Result<Binding> {
    let mut binding: Binding = serde_json::from_str(json)?;
    binding.metadata.managed_fields = None;
    // Of a healthy copy's status only the counts are shown, but failover may preserve any part of it.
    if binding.spec.failover.is_none() {
        let statuses = binding
            .status
            .aggregated_status
            .iter_mut()
            .filter(|it| it.is_well())
            .filter_map(|it| Arc::get_mut(it.status.as_mut()?)?.as_object_mut());
        statuses.for_each(|status| status.retain(|_, value| value.is_number()));
    }
    Ok(binding)
}
