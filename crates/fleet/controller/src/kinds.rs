//! Starts a watch for each kind that a policy, a binding or a dependency names, and stops it when none does.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::policy::Policy;
use navarch_api::{GroupKind, Gvk, ObjectRef};
use navarch_planner::StoredTemplate;
use navarch_runtime::{Cache, Client, Discovery, Next, Queue, Scope, Served};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::index::SharedIndex;
use crate::queues::All;
use crate::rules::Rules;
use crate::templates::{Templates, Watched, typed_value};

/// Aggregated API servers can gain kinds without any object changing on the hub.
const RESYNC: Duration = Duration::from_secs(30);
/// Discovery shows a new CRD some time after the CRD's own last change.
const DISCOVERY_LAG: Duration = Duration::from_secs(5);
const LAG_POLL: Duration = Duration::from_millis(200);
/// A kind stays watched this long after it was last named, so that the claims on its templates are released first.
const LINGER: Duration = Duration::from_secs(60);

pub struct Kinds {
    client: Client,
    index: Arc<SharedIndex>,
    templates: Arc<Templates>,
    rules: Arc<Rules>,
    queue: Arc<Queue<All>>,
    watches: Mutex<HashMap<GroupKind, Watch>>,
    apis_changed: Arc<Mutex<Option<Instant>>>,
    /// Cancelled once the hub's other objects are listed.
    pub hub_synced: CancellationToken,
}

struct Watch {
    served: Served,
    wanted: Instant,
    /// Keeps the answer to a write that is still under way out of the index, once the watch has ended.
    _stop: DropGuard,
    _task: AbortOnDropHandle<Infallible>,
}

impl Kinds {
    pub fn new(
        client: Client,
        index: Arc<SharedIndex>,
        templates: Arc<Templates>,
        rules: Arc<Rules>,
        queue: Arc<Queue<All>>,
    ) -> Arc<Self> {
        queue.add(All);
        let (watches, apis_changed, hub_synced) = Default::default();
        Arc::new(Self { client, index, templates, rules, queue, watches, apis_changed, hub_synced })
    }

    /// Has each change of a CRD or an APIService start a new discovery.
    pub fn rediscover_on<T: Send + Sync + 'static>(&self, cache: &Cache<T>) {
        let (apis_changed, queue) = (self.apis_changed.clone(), self.queue.clone());
        cache.subscribe(move |_, _, _| {
            *apis_changed.lock() = Some(Instant::now());
            queue.add(All);
        });
    }

    /// A selector that names another version may change the one at which its kind is read.
    pub fn follow_selectors(&self, policies: &Cache<Policy>) {
        let queue = self.queue.clone();
        let versions =
            |policy: &Policy| Vec::from_iter(policy.spec.resource_selectors.iter().map(|it| it.api_version.clone()));
        policies.subscribe(move |_, old, new| {
            if old.zip(new).is_some_and(|(old, new)| versions(old) != versions(new)) {
                queue.add(All);
            }
        });
    }

    pub async fn reconcile(self: Arc<Self>) -> anyhow::Result<Next> {
        let before = self.templates.discovery();
        let discovery = before.clone().refreshed(&self.client).await.context("cannot list the hub's APIs")?;
        *self.templates.discovery.write() = discovery.clone();
        if discovery != before {
            let listable =
                discovery.served.iter().map(|it| GroupKind::new(&it.resource.api_version(), &it.resource.kind));
            let listable = listable.filter(|kind| self.listable(&discovery, kind).is_some()).collect();
            self.index.update(|index| index.set_listable_kinds(listable));
        }
        let wanted = self.index.read().wanted_kinds();
        let mut versions = self.index.read().versions_in_use();
        versions.unreadable.extend(self.rules.crds.values().iter().flat_map(|crd| crd.unreadable.clone()));
        let to_read = |kind: &GroupKind| {
            let served = discovery.versions(&kind.group, &kind.kind);
            served.min_by_key(|it| versions.rank(&it.resource.api_version(), &kind.kind))
        };
        self.stop_outdated(&discovery, &wanted, to_read);
        for kind in &wanted {
            if let Some(served) = self.listable(&discovery, kind).and(to_read(kind)) {
                let mut watches = self.watches.lock();
                watches.entry(kind.clone()).or_insert_with(|| self.start(kind, served)).wanted = Instant::now();
            }
        }
        let are_all_served = wanted.iter().all(|kind| discovery.preferred(&kind.group, &kind.kind).is_some());
        let may_lag = self.apis_changed.lock().is_some_and(|changed| changed.elapsed() < DISCOVERY_LAG);
        Ok(Next::After(if may_lag && !are_all_served { LAG_POLL } else { RESYNC }))
    }

    /// Where the hub serves a kind that can be watched and is not skipped.
    fn listable<'a>(&self, discovery: &'a Discovery, kind: &GroupKind) -> Option<&'a Served> {
        let served = discovery.preferred(&kind.group, &kind.kind).filter(|served| served.watchable)?;
        let gvk: Gvk = kind.at(&served.resource.version);
        self.index.read().skips().api(&gvk).is_none().then_some(served)
    }

    fn stop_outdated<'a>(
        &self,
        discovery: &Discovery,
        wanted: &BTreeSet<GroupKind>,
        to_read: impl Fn(&GroupKind) -> Option<&'a Served>,
    ) {
        let is_outdated = |kind: &GroupKind, watch: &mut Watch| {
            let is_silent = discovery.unavailable.contains(&watch.served.resource.api_version());
            let is_chosen = to_read(kind) == Some(&watch.served);
            let is_unwanted = !wanted.contains(kind) && watch.wanted.elapsed() >= LINGER;
            is_unwanted || !is_chosen && !is_silent
        };
        let outdated: Vec<_> = self.watches.lock().extract_if(is_outdated).map(|(kind, _)| kind).collect();
        for kind in outdated {
            self.templates.watched.write().remove(&kind);
            self.index.update(|index| index.forget_kind(&kind));
        }
    }

    fn start(&self, kind: &GroupKind, served: &Served) -> Watch {
        let (resource, stop) = (served.resource.clone(), CancellationToken::new());
        self.index.update(|index| index.watch_kind(kind.clone(), resource.namespaced));
        let cache =
            Cache::decoding(resource.clone(), move |json| Ok(StoredTemplate::new(typed_value(&resource, json)?)));
        let (followed, stopped) = (kind.clone(), stop.clone());
        self.index.follow(&cache, move |index, key, template| {
            if !stopped.is_cancelled() {
                index.set_template(&ObjectRef::of_kind(&followed, key), template);
            }
        });
        let watched = Arc::new(Watched { cache, has_status: served.has_status });
        self.templates.watched.write().insert(kind.clone(), watched.clone());
        let task = follow(self.client.clone(), self.index.clone(), self.hub_synced.clone(), kind.clone(), watched);
        let task = AbortOnDropHandle::new(tokio::spawn(task));
        Watch { served: served.clone(), wanted: Instant::now(), _stop: stop.drop_guard(), _task: task }
    }
}

async fn follow(
    client: Client,
    index: Arc<SharedIndex>,
    hub_synced: CancellationToken,
    kind: GroupKind,
    watched: Arc<Watched>,
) -> Infallible {
    let announce = async {
        if let Err(error) = watched.cache.try_synced().await {
            tracing::warn!(group = kind.group, kind = kind.kind, %error, "cannot list the templates of this kind yet");
        }
        watched.cache.synced().await;
        hub_synced.cancelled().await;
        index.update(|index| index.kind_listed(&kind));
        std::future::pending().await
    };
    let scope = Scope::all();
    tokio::select! {
        never = watched.cache.run(&client, &scope) => never,
        never = announce => never,
    }
}
