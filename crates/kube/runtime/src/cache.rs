//! A watched collection, holding each object in whatever small form its owner decodes it to.
//!
//! A cache goes back in time only when etcd does. A controller hands it the response to each write ([`Cache::put`]), and so reads
//! its own writes at once; the watch's echo of that write is then dropped. Subscribers hear of each change exactly
//! once, in order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::watch::Sender;

use crate::watch::{self, Identity, Sink};
use crate::{Client, Error, Key, Resource, Scope};

type Decode<T> = Box<dyn Fn(&str) -> Result<T, serde_json::Error> + Send + Sync>;
type Subscriber<T> = Box<dyn Fn(&Key, Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync>;

pub struct Cache<T> {
    resource: Resource,
    decode: Decode<T>,
    entries: RwLock<BTreeMap<Key, Entry<T>>>,
    /// Held while a change is stored and announced.
    feed: Mutex<Feed<T>>,
    state: Sender<State>,
    /// Held while [`Self::catch_up`] lists.
    catching_up: tokio::sync::Mutex<()>,
}

struct Entry<T> {
    version: u64,
    value: Arc<T>,
}

struct Feed<T> {
    /// The version up to which the watch has delivered everything.
    position: u64,
    /// The version at which [`Cache::catch_up`] last listed each namespace, while that is ahead of the watch.
    caught_up: HashMap<String, u64>,
    subscribers: Vec<Subscriber<T>>,
}

#[derive(Clone)]
enum State {
    Listing,
    Failing(Error),
    Synced,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Cache<T> {
    pub fn new(resource: Resource) -> Self {
        Self::decoding(resource, |json| serde_json::from_str(json))
    }
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// A cache that keeps what `decode` makes of each object's JSON.
    pub fn decoding(
        resource: Resource,
        decode: impl Fn(&str) -> Result<T, serde_json::Error> + Send + Sync + 'static,
    ) -> Self {
        Self {
            resource,
            decode: Box::new(decode),
            entries: RwLock::default(),
            feed: Mutex::new(Feed { position: 0, caught_up: HashMap::new(), subscribers: Vec::new() }),
            state: Sender::new(State::Listing),
            catching_up: tokio::sync::Mutex::default(),
        }
    }

    /// Calls `subscriber` with the old and new value after each later change. It may read any cache, but must not
    /// block or write to one.
    pub fn subscribe(&self, subscriber: impl Fn(&Key, Option<&Arc<T>>, Option<&Arc<T>>) + Send + Sync + 'static) {
        self.feed.lock().subscribers.push(Box::new(subscriber));
    }

    /// Keeps the cache current, through any outage, until the future is dropped.
    pub async fn run(&self, client: &Client, scope: &Scope) -> Infallible {
        watch::run(client, &self.resource, scope, self).await
    }

    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// Whether one full listing has arrived. Until then, an absent object means nothing.
    pub fn is_synced(&self) -> bool {
        matches!(*self.state.borrow(), State::Synced)
    }

    pub async fn synced(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.state.subscribe().wait_for(|state| matches!(state, State::Synced)).await;
    }

    /// Waits for the first listing, or for the error that holds it up.
    pub async fn try_synced(&self) -> Result<(), Error> {
        let mut states = self.state.subscribe();
        match states.wait_for(|state| !matches!(state, State::Listing)).await.as_deref() {
            Ok(State::Failing(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.entries.read().get(key).map(|entry| entry.value.clone())
    }

    /// Every object, ordered by namespace and name.
    pub fn values(&self) -> Vec<Arc<T>> {
        self.entries.read().values().map(|entry| entry.value.clone()).collect()
    }

    /// The objects in `namespace`, ordered by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        let entries = self.entries.read();
        let from = entries.range(Key::new(namespace, "")..);
        from.take_while(|(key, _)| key.namespace == namespace).map(|(_, entry)| entry.value.clone()).collect()
    }

    pub fn len(&self) -> usize {
        self.entries.read().len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.read().is_empty()
    }

    /// Takes in the server's answer to a read or write of an object in this cache's scope, and returns it decoded.
    pub fn put(&self, object: &RawValue) -> Result<Arc<T>, Error> {
        let (Identity { key, version }, _) = Identity::of(object)?;
        // Under the feed's lock, so that the subscribers have heard of it if the watch was first.
        let feed = self.feed.lock();
        if let Some(entry) = self.entries.read().get(&key).filter(|entry| version != 0 && entry.version == version) {
            return Ok(entry.value.clone());
        }
        drop(feed);
        let value = Arc::new((self.decode)(object.get())?);
        let feed = self.feed.lock();
        // The watch may have passed this version already, and seen the object deleted since.
        if version > feed.position && !self.has(&key, version) {
            self.store(&feed, key, Some(Entry { version, value: value.clone() }));
        }
        Ok(value)
    }

    /// Returns once the cache holds all that was written to `namespace` before `version`, which may be that of another
    /// kind's object: two watches do not deliver in each other's order. It lists if it must, and one listing answers
    /// for everything older, so a burst of callers shares it.
    pub async fn catch_up(&self, client: &Client, namespace: &str, version: u64) -> Result<(), Error> {
        let _turn = self.catching_up.lock().await;
        if self.position_in(namespace) < version {
            let (objects, listed) =
                client.list_at::<Box<RawValue>>(&self.resource, &Scope::namespace(namespace)).await?;
            // The watch reports an object that cannot be decoded.
            objects.iter().for_each(|object| drop(self.put(object)));
            self.feed.lock().caught_up.insert(namespace.to_owned(), listed);
        }
        Ok(())
    }

    fn position_in(&self, namespace: &str) -> u64 {
        let Feed { position, caught_up, .. } = &mut *self.feed.lock();
        caught_up.retain(|_, listed| *listed > *position);
        caught_up.get(namespace).copied().unwrap_or(*position)
    }

    /// Whether `version` of the object, or a later one, is held.
    fn has(&self, key: &Key, version: u64) -> bool {
        version != 0 && self.entries.read().get(key).is_some_and(|entry| entry.version >= version)
    }

    fn store(&self, feed: &Feed<T>, key: Key, entry: Option<Entry<T>>) {
        let new = entry.as_ref().map(|entry| entry.value.clone());
        let old = match entry {
            Some(entry) => self.entries.write().insert(key.clone(), entry),
            None => self.entries.write().remove(&key),
        };
        if old.is_some() || new.is_some() {
            for subscriber in &feed.subscribers {
                subscriber(&key, old.as_ref().map(|entry| &entry.value), new.as_ref());
            }
        }
    }
}

impl<T: Send + Sync + 'static> Sink for Cache<T> {
    fn position(&self) -> u64 {
        self.feed.lock().position
    }

    fn newest(&self) -> u64 {
        let held = self.entries.read().values().map(|entry| entry.version).max();
        self.position().max(held.unwrap_or_default())
    }

    fn version_of(&self, key: &Key) -> u64 {
        self.entries.read().get(key).map_or(0, |entry| entry.version)
    }

    fn restored(&self) {
        let mut feed = self.feed.lock();
        self.entries.write().values_mut().for_each(|entry| entry.version = 0);
        feed.position = 0;
        feed.caught_up.clear();
    }

    fn changed(&self, Identity { key, version }: Identity, object: &RawValue) {
        let feed = self.feed.lock();
        if self.has(&key, version) {
            return;
        }
        match (self.decode)(object.get()) {
            Ok(value) => self.store(&feed, key, Some(Entry { version, value: Arc::new(value) })),
            // serde's own message quotes the value, which may be secret.
            Err(error) => tracing::warn!(
                kind = %self.resource.kind, object = %key, column = error.column(),
                "cannot decode this version of the object; going on with the last one that could be decoded"
            ),
        }
    }

    fn deleted(&self, Identity { key, version }: Identity) {
        let mut feed = self.feed.lock();
        feed.position = feed.position.max(version);
        if version == 0 || !self.has(&key, version.saturating_add(1)) {
            self.store(&feed, key, None);
        }
    }

    fn listed(&self, version: u64, present: &HashSet<Key>) {
        let mut feed = self.feed.lock();
        feed.position = version;
        let is_gone = |(key, entry): &(&Key, &Entry<T>)| entry.version <= version && !present.contains(*key);
        let gone: Vec<Key> = self.entries.read().iter().filter(is_gone).map(|(key, _)| key.clone()).collect();
        for key in gone {
            self.store(&feed, key, None);
        }
        self.state.send_replace(State::Synced);
    }

    fn reached(&self, version: u64) {
        let mut feed = self.feed.lock();
        feed.position = feed.position.max(version);
    }

    fn failed(&self, error: Error) {
        if !self.is_synced() {
            self.state.send_replace(State::Failing(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Plays `script` on one object, and compares the versions that a subscriber hears of (`-` is a deletion).
    #[track_caller]
    fn check(script: &str, expected: &str) {
        let cache = Cache::<Value>::new(Resource::NODES);
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        cache.subscribe(move |_, _, new| {
            log.lock().push(new.map_or("-", |new| new["metadata"]["resourceVersion"].as_str().unwrap()).to_owned());
        });
        for step in script.split(", ") {
            let (verb, text) = step.split_once(' ').unwrap();
            let object = json!({"metadata": {"name": "a", "resourceVersion": text}});
            let object = serde_json::value::to_raw_value(&object).unwrap();
            let (identity, _) = Identity::of(&object).unwrap();
            let version = identity.version;
            match verb {
                "put" => drop(cache.put(&object).unwrap()),
                "watch" => {
                    cache.changed(identity, &object);
                    cache.reached(version);
                }
                "delete" => cache.deleted(identity),
                "list" => {
                    cache.changed(identity, &object);
                    cache.listed(version, &HashSet::from([Key::cluster("a")]));
                }
                "empty-list" => cache.listed(version, &HashSet::new()),
                "restore-to" => cache.restored(),
                _ => unreachable!(),
            }
        }
        assert_eq!(heard.lock().join(" "), expected);
    }

    #[test]
    fn a_write_is_heard_once_whichever_way_it_arrives_first() {
        check("put 5, watch 5", "5");
        check("watch 5, put 5", "5");
    }

    #[test]
    fn a_write_that_the_watch_has_not_seen_counts_as_known() {
        let cache = Cache::<Value>::new(Resource::NODES);
        cache.reached(4);
        let written = json!({"metadata": {"name": "a", "resourceVersion": "7"}});
        cache.put(&serde_json::value::to_raw_value(&written).unwrap()).unwrap();
        assert_eq!((cache.position(), cache.newest()), (4, 7));
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write() {
        check("watch 4, put 7, watch 5, delete 6, watch 7", "4 7");
    }

    #[test]
    fn a_late_response_does_not_revive_a_deleted_object() {
        check("watch 5, delete 6, put 5", "5 -");
    }

    #[test]
    fn a_listing_removes_what_vanished_but_not_what_was_written_since() {
        check("watch 5, empty-list 9", "5 -");
        check("put 10, empty-list 9", "10");
    }

    #[test]
    fn a_restored_store_replaces_everything() {
        check("watch 50, restore-to 20, list 20, watch 21", "50 20 21");
        check("watch 50, restore-to 20, empty-list 20", "50 -");
        check("watch 50, restore-to 20, put 21, list 20", "50 21");
        // The same version of another history.
        check("watch 50, restore-to 20, list 50", "50 50");
    }

    #[test]
    fn opaque_versions_are_taken_in_the_order_of_the_watch() {
        check("list x, watch b, put c, delete a", "x b -");
    }
}
