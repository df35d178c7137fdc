//! Starts a watch for each kind that a policy, a binding or a dependency names, and stops it when none does.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_runtime::{Cache, Discovery, Next, Scope, Served};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{GroupKind, StoredTemplate, Watched};
use crate::hub::{All, Hub};
use crate::triggers;

/// Aggregated API servers can gain kinds without any object changing on the hub.
const RESYNC: Duration = Duration::from_secs(30);
/// Discovery shows a new CRD some time after the CRD's own last change.
const DISCOVERY_LAG: Duration = Duration::from_secs(5);
const LAG_POLL: Duration = Duration::from_millis(200);
/// A kind stays watched this long after it was last named, so that the claims on its templates are released first.
const LINGER: Duration = Duration::from_secs(60);

pub struct Kinds {
    hub: Arc<Hub>,
    watches: Mutex<HashMap<GroupKind, Watch>>,
}

struct Watch {
    served: Served,
    wanted: Instant,
    _task: AbortOnDropHandle<Infallible>,
}

/// A CRD or an APIService has changed.
pub fn rediscover(hub: &Hub) {
    *hub.templates.apis_changed.lock() = Some(Instant::now());
    hub.queues.kinds.add(All);
}

impl Kinds {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        Arc::new(Self { hub, watches: Mutex::default() })
    }

    pub async fn reconcile(self: Arc<Self>) -> anyhow::Result<Next> {
        let discovery = self.hub.templates.discovery().refreshed(&self.hub.client).await;
        let discovery = discovery.context("cannot list the hub's APIs")?;
        let changed = std::mem::replace(&mut *self.hub.templates.discovery.write(), discovery.clone()) != discovery;
        self.stop_outdated(&discovery);
        let mut all_served = true;
        for kind in self.wanted() {
            match discovery.preferred(&kind.group, &kind.kind).filter(|served| served.watchable) {
                Some(served) => self.watch(kind, served),
                None => all_served = false,
            }
        }
        if changed {
            triggers::hub_apis_changed(&self.hub);
        }
        let may_lag = self.hub.templates.apis_changed.lock().is_some_and(|changed| changed.elapsed() < DISCOVERY_LAG);
        Ok(Next::After(if may_lag && !all_served { LAG_POLL } else { RESYNC }))
    }

    fn wanted(&self) -> BTreeSet<GroupKind> {
        let hub = &self.hub;
        let policies = hub.policies.values();
        let selectors = policies.iter().flat_map(|policy| &policy.spec.resource_selectors);
        let selected = selectors.map(|selector| GroupKind::new(&selector.api_version, &selector.kind));
        let referenced = hub.bindings_by_template.keys().into_iter().chain(hub.parents_by_dependency.keys());
        let referenced = referenced.chain(hub.rollouts.objects());
        selected.chain(referenced.map(|template| template.kind)).collect()
    }

    fn watch(&self, kind: GroupKind, served: &Served) {
        if self.hub.skips.api(&kind.at(&served.resource.version)).is_some() {
            return;
        }
        let mut watches = self.watches.lock();
        watches.entry(kind).or_insert_with_key(|kind| self.start(kind, served)).wanted = Instant::now();
    }

    fn stop_outdated(&self, discovery: &Discovery) {
        let wanted = self.wanted();
        self.watches.lock().retain(|kind, watch| {
            let silent = discovery.unavailable.contains(&watch.served.resource.api_version());
            let current = discovery.preferred(&kind.group, &kind.kind) == Some(&watch.served);
            let keep = (current || silent) && (wanted.contains(kind) || watch.wanted.elapsed() < LINGER);
            if !keep {
                self.hub.templates.watched.write().remove(kind);
            }
            keep
        });
    }

    fn start(&self, kind: &GroupKind, served: &Served) -> Watch {
        let resource = served.resource.clone();
        let cache = Cache::decoding(resource.clone(), move |json| StoredTemplate::decode(&resource, json));
        let watched = Arc::new(Watched { cache, has_status: served.has_status });
        let (weak, subscribed) = (Arc::downgrade(&self.hub), kind.clone());
        watched.cache.subscribe(move |key, old, new| {
            if let Some(hub) = weak.upgrade().filter(|hub| hub.templates.of_kind(&subscribed).is_some()) {
                triggers::template_changed(&hub, &subscribed.object(key.clone()), old, new);
            }
        });
        self.hub.templates.watched.write().insert(kind.clone(), watched.clone());
        let task = tokio::spawn(follow(self.hub.clone(), kind.clone(), watched));
        Watch { served: served.clone(), wanted: Instant::now(), _task: AbortOnDropHandle::new(task) }
    }
}

async fn follow(hub: Arc<Hub>, kind: GroupKind, watched: Arc<Watched>) -> Infallible {
    let announce = async {
        if let Err(error) = watched.cache.try_synced().await {
            tracing::warn!(group = kind.group, kind = kind.kind, %error, "cannot list the templates of this kind yet");
        }
        watched.cache.synced().await;
        // The bindings say which templates have changed while nobody watched.
        hub.synced().await;
        triggers::kind_synced(&hub, &kind);
        std::future::pending().await
    };
    let scope = Scope::all();
    tokio::select! {
        never = watched.cache.run(&hub.client, &scope) => never,
        never = announce => never,
    }
}
