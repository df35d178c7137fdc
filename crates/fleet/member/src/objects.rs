//! Our objects in one member: one watch for each kind in use, narrowed to the objects that carry our label.
//!
//! A kind that the member lets us watch only in some namespaces gets one watch for each namespace in use.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use navarch_api::keys::{annotation, label};
use navarch_api::removal::Released;
use navarch_api::{Digest, Gvk, Labels, ObjectRef, drift};
use navarch_object::{Manager, Outline, Packed, Packer};
use navarch_runtime::{Cache, Class, Client, Discovery, Error, FIELD_MANAGER, Key, Queue, Rank, Resource, Scope};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

static PACKER: Packer = Packer::new();

/// In bytes of JSON.
const BULKY: usize = 8 << 10;

/// However many Works ask for a kind that is missing, the member is asked no more often than this.
pub const REDISCOVER_AFTER: Duration = Duration::from_millis(250);

/// A manifest may name a namespace even for a kind that has none.
pub fn key_in(resource: &Resource, object: &ObjectRef) -> Key {
    if resource.namespaced { object.key() } else { Key::cluster(&object.name) }
}

/// An object as the member holds it.
pub struct Observed {
    pub uid: String,
    /// The permanent id of the Work that wrote it.
    pub work_id: Option<String>,
    /// The namespace and name of that Work.
    pub work: Key,
    /// Its annotations of these names, or nothing.
    pub delivered_by: Box<str>,
    pub manifest_digest: Box<str>,
    /// The hub that has released it, if one has.
    pub released_by: Option<String>,
    pub terminating: bool,
    /// Whether we hold fields of it by a write other than an apply, which an apply would not remove.
    pub replaced: bool,
    /// Whether Karmada holds fields of it, which an apply would not remove either.
    pub inherited: bool,
    /// Whether anyone holds fields of it who is not plainly one of the member's controllers.
    pub is_edited: bool,
    /// Whether someone else has set `manifest_digest`, as `kubectl rollout undo` does.
    pub has_foreign_digest: bool,
    /// Of everything but its status and version.
    pub content: Digest,
    /// Whether [`Self::value`] lacks its data, which only `content` then stands for.
    pub is_abridged: bool,
    json: Packed,
}

impl Observed {
    pub fn decode(resource: &Resource, json: &str) -> Result<Self, serde_json::Error> {
        Self::read(resource, json, false)
    }

    /// For a cache. A bulky ConfigMap or Secret is held without its data, of which every cluster would have a copy.
    fn decode_small(resource: &Resource, json: &str) -> Result<Self, serde_json::Error> {
        let is_data = resource.group.is_empty() && matches!(&*resource.kind, "ConfigMap" | "Secret");
        Self::read(resource, json, is_data && json.len() > BULKY)
    }

    fn read(resource: &Resource, json: &str, is_abridged: bool) -> Result<Self, serde_json::Error> {
        let mut object = Outline::of(json)?;
        let is_ours = |it: &Manager| it.role.manager == FIELD_MANAGER;
        let replaced = object.managers.iter().any(|it| is_ours(it) && it.role.operation == "Update");
        // Retention rules ask who else has set a field. Our own entry and those of status are the bulky ones.
        object.managers.retain(|it| !is_ours(it) && it.role.subresource != "status");
        let is_karmadas = |it: &Manager| serde_json::from_str(it.json.get()).is_ok_and(|it| drift::is_karmadas(&it));
        let (mut labels, mut annotations): (Labels, Labels) =
            (object.metadata("labels")?, object.metadata("annotations")?);
        let content = object.digest()?;
        if is_abridged {
            object.forget(&["data", "binaryData"]);
        }
        let mut note = |key| annotations.remove(key).unwrap_or_default();
        Ok(Self {
            uid: object.metadata("uid")?,
            work_id: labels.remove(label::WORK_ID),
            work: Key::new(note(annotation::WORK_NAMESPACE), note(annotation::WORK_NAME)),
            delivered_by: note(annotation::DELIVERED_BY).into(),
            manifest_digest: note(annotation::MANIFEST_DIGEST).into(),
            released_by: Released::decode(&note(annotation::RELEASED)).map(|released| released.hub),
            terminating: object.metadata::<Option<IgnoredAny>>("deletionTimestamp")?.is_some(),
            replaced,
            inherited: object.managers.iter().any(is_karmadas),
            is_edited: object.managers.iter().any(|it| !drift::is_controller(&it.role.manager, &it.role.subresource)),
            has_foreign_digest: object.managers.iter().any(|it| it.json.get().contains(annotation::MANIFEST_DIGEST)),
            content,
            is_abridged,
            json: PACKER.pack(&resource.kind, &object.to_json(&resource.api_version(), &resource.kind)?),
        })
    }

    /// By a release, and not by its manifest.
    pub fn is_marked_released(&self) -> bool {
        self.released_by.is_some() && self.replaced
    }

    pub fn value(&self) -> Value {
        self.json.parse().unwrap_or_default()
    }
}

pub struct Objects {
    client: Client,
    /// The execution namespace whose Works are this member's.
    namespace: String,
    to_apply: Arc<Queue<String>>,
    to_observe: Arc<Queue<String>>,
    discovery: tokio::sync::Mutex<Option<(Arc<Discovery>, Instant)>>,
    watches: Mutex<HashMap<Gvk, Watches>>,
}

#[derive(Default)]
struct Watches {
    /// Whether the member has refused to let us watch the kind in all namespaces at once.
    is_confined: bool,
    /// By namespace, or under the empty name for all.
    running: HashMap<String, Watch>,
}

impl Watches {
    fn covering<'a>(&self, namespace: &'a str) -> &'a str {
        if self.is_confined { namespace } else { "" }
    }
}

struct Watch {
    cache: Arc<Cache<Observed>>,
    /// Its task waits for this.
    wanted: Arc<Notify>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Objects {
    pub(crate) fn new(
        client: Client,
        namespace: String,
        to_apply: Arc<Queue<String>>,
        to_observe: Arc<Queue<String>>,
    ) -> Self {
        Self { client, namespace, to_apply, to_observe, discovery: Default::default(), watches: Mutex::default() }
    }

    /// The kinds that the member serves, as of at most `max_age` ago.
    pub async fn discover(&self, max_age: Duration) -> Result<Arc<Discovery>, Error> {
        let mut known = self.discovery.lock().await;
        if let Some((discovery, _)) = known.as_ref().filter(|(_, read)| read.elapsed() <= max_age) {
            return Ok(discovery.clone());
        }
        let earlier = known.as_ref().map(|(discovery, _)| discovery.clone()).unwrap_or_default();
        let discovery = earlier.refreshed(&self.client).await?;
        if discovery.unavailable.is_empty() {
            self.watches.lock().retain(|gvk, _| discovery.find(&gvk.group, &gvk.version, &gvk.kind).is_some());
        }
        *known = Some((discovery.clone(), Instant::now()));
        Ok(discovery)
    }

    /// The synced cache that holds a kind's objects in a namespace, which are watched from now on. `None` if the member
    /// does not serve the kind.
    pub(crate) async fn watch(&self, gvk: &Gvk, namespace: &str) -> Result<Option<Arc<Cache<Observed>>>, Error> {
        loop {
            let Some(cache) = self.cache_for(gvk, namespace).await? else { return Ok(None) };
            if !cache.is_synced() {
                self.start_listing(gvk, namespace);
            }
            match cache.try_synced().await {
                Err(error) if error.lacks_right() && self.narrow(gvk, namespace, &cache) => {}
                // The Cluster reports that, and each object can still be read by itself.
                Err(error) if error.to_string() == navarch_runtime::STALE_CACHE => return Ok(Some(cache)),
                synced => return synced.map(|()| Some(cache)),
            }
        }
    }

    /// Ends a watch that is forbidden. Returns whether there is a narrower one to try.
    fn narrow(&self, gvk: &Gvk, namespace: &str, refused: &Arc<Cache<Observed>>) -> bool {
        let mut watches = self.watches.lock();
        let watches = watches.entry(gvk.clone()).or_default();
        let covering = watches.covering(namespace);
        if !watches.running.get(covering).is_some_and(|watch| Arc::ptr_eq(&watch.cache, refused)) {
            // Another delivery has ended it.
            return true;
        }
        watches.running.remove(covering);
        let can_narrow = !watches.is_confined && refused.resource().namespaced && !namespace.is_empty();
        watches.is_confined |= can_narrow;
        can_narrow
    }

    pub(crate) fn start_listing(&self, gvk: &Gvk, namespace: &str) {
        let watches = self.watches.lock();
        if let Some(watch) = watches.get(gvk).and_then(|watches| watches.running.get(watches.covering(namespace))) {
            watch.wanted.notify_one();
        }
    }

    /// The cache of [`Self::watch`], which is not filled before that or [`Self::start_listing`] is called.
    pub(crate) async fn cache_for(&self, gvk: &Gvk, namespace: &str) -> Result<Option<Arc<Cache<Observed>>>, Error> {
        if let Some(cache) = self.watched(gvk, namespace) {
            return Ok(Some(cache));
        }
        let discovery = self.discover(REDISCOVER_AFTER).await?;
        let Some(served) = discovery.find(&gvk.group, &gvk.version, &gvk.kind) else { return Ok(None) };
        let mut watches = self.watches.lock();
        let watches = watches.entry(gvk.clone()).or_default();
        let covering = watches.covering(namespace);
        let watch =
            watches.running.entry(covering.to_owned()).or_insert_with(|| self.start(&served.resource, covering));
        Ok(Some(watch.cache.clone()))
    }

    pub(crate) fn watched(&self, gvk: &Gvk, namespace: &str) -> Option<Arc<Cache<Observed>>> {
        let watches = self.watches.lock();
        let watches = watches.get(gvk)?;
        Some(watches.running.get(watches.covering(namespace))?.cache.clone())
    }

    /// Stops the watches that hold nothing and that no delivery is using.
    pub fn stop_idle_watches(&self) {
        // An idle cache is held by this map and by its own task.
        let in_use = |watch: &Watch| !watch.cache.is_empty() || Arc::strong_count(&watch.cache) > 2;
        self.watches.lock().values_mut().for_each(|watches| watches.running.retain(|_, watch| in_use(watch)));
    }

    fn start(&self, resource: &Resource, within: &str) -> Watch {
        let decoded = resource.clone();
        let cache = Arc::new(Cache::decoding(resource.clone(), move |json| Observed::decode_small(&decoded, json)));
        let (namespace, to_apply, to_observe) =
            (self.namespace.clone(), self.to_apply.clone(), self.to_observe.clone());
        let kind = resource.clone();
        cache.subscribe(move |key, old, new| {
            if let Some(import) = crate::imports::dependent_import(&kind, key) {
                to_apply.schedule(import, Rank::new(&key.namespace, Class::Delivery), Duration::ZERO);
            }
            let state = |object: &Arc<Observed>| (object.uid.clone(), object.content, object.terminating);
            // An object that appears was just written by a delivery, or is listed for one that waits.
            let disturbed = old.is_some() && old.map(state) != new.map(state);
            let (queue, class) = if disturbed { (&to_apply, Class::Delivery) } else { (&to_observe, Class::Status) };
            for object in old.into_iter().chain(new).filter(|object| object.work.namespace == namespace) {
                queue.schedule(object.work.name.clone(), Rank::new(&key.namespace, class), Duration::ZERO);
            }
        });
        let (client, running) = (self.client.clone(), cache.clone());
        let scope = Scope::namespace(within).labels(format!("{}=true", label::MANAGED));
        let wanted = Arc::new(Notify::new());
        let start = wanted.clone();
        let task = tokio::spawn(async move {
            start.notified().await;
            running.run(&client, &scope).await
        });
        Watch { cache, wanted, _task: AbortOnDropHandle::new(task) }
    }
}
