//! One member's objects, each as the bytes of its JSON, and the watches on them.
//!
//! No history is kept. A watch that resumes gets the latest state of what has changed since, and is refused as expired
//! if something was deleted since.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use navarch_runtime::Key;
use serde_json::json;
use tokio::sync::mpsc;

use super::discovery::Kind;
use super::object::Object;
use super::refusal::Refusal;
use super::selector::Selector;
use super::watcher::{Change, Watcher, event};

/// Zero would mean "any version" to clients.
const FIRST_VERSION: u64 = 100;

pub struct Store {
    version: u64,
    collections: HashMap<Arc<Kind>, Collection>,
}

#[derive(Default)]
struct Collection {
    objects: BTreeMap<Key, Stored>,
    watchers: Vec<Watcher>,
    last_deletion: u64,
}

struct Stored {
    created: u64,
    modified: u64,
    json: Bytes,
}

/// Where a watch begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// With every object as added.
    Everything,
    /// The same, and then a bookmark that says so: `sendInitialEvents`.
    InitialEvents,
    After(u64),
}

/// The lines of a watch.
pub struct Watch {
    pub first: Vec<Bytes>,
    pub later: mpsc::Receiver<Bytes>,
}

impl Default for Store {
    fn default() -> Self {
        Self { version: FIRST_VERSION, collections: HashMap::new() }
    }
}

impl Store {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get(&self, kind: &Kind, key: &Key) -> Option<&Bytes> {
        Some(&self.collections.get(kind)?.objects.get(key)?.json)
    }

    pub fn count(&self, kind: &Kind) -> usize {
        self.collections.get(kind).map_or(0, |collection| collection.objects.len())
    }

    /// The whole list in one page, which a server may answer to any `limit`.
    pub fn list(&self, kind: &Kind, selector: &Selector) -> Bytes {
        let objects = self.collections.get(kind).into_iter().flat_map(|collection| &collection.objects);
        let selected = objects.filter(|(key, stored)| selector.matches(key, &stored.json));
        let items = Vec::from_iter(selected.map(|(_, stored)| &stored.json[..]));
        let head = format!(
            r#"{{"apiVersion":"{}","kind":"{}List","metadata":{{"resourceVersion":"{}"}},"items":["#,
            kind.api_version, kind.name, self.version
        );
        [head.as_bytes(), &items.join(&b','), b"]}"].concat().into()
    }

    /// Stores `object` under a new version, and returns its JSON.
    pub fn put(&mut self, kind: &Arc<Kind>, key: &Key, object: &mut Object) -> Bytes {
        let (version, json) = self.stamp(object);
        let collection = self.collections.entry(kind.clone()).or_default();
        match collection.objects.get_mut(key) {
            Some(stored) => {
                let old = std::mem::replace(&mut stored.json, json.clone());
                stored.modified = version;
                collection.notify(key, &Change::Modified { old: &old, new: &json });
            }
            None => {
                let stored = Stored { created: version, modified: version, json: json.clone() };
                collection.objects.insert(key.clone(), stored);
                collection.notify(key, &Change::Added(&json));
            }
        }
        json
    }

    /// Returns the object's last state. Finalizers hold nothing up.
    pub fn delete(&mut self, kind: &Arc<Kind>, key: &Key) -> Result<Bytes, Refusal> {
        let mut object = Object::parse(self.get(kind, key).ok_or(Refusal::NotFound)?)?;
        let (version, json) = self.stamp(&mut object);
        let collection = self.collections.entry(kind.clone()).or_default();
        collection.objects.remove(key);
        collection.last_deletion = version;
        collection.notify(key, &Change::Deleted(&json));
        Ok(json)
    }

    pub fn watch(
        &mut self,
        kind: &Arc<Kind>,
        selector: Selector,
        start: Start,
        wants_bookmarks: bool,
    ) -> Result<Watch, Refusal> {
        let collection = self.collections.entry(kind.clone()).or_default();
        let mut first = match start {
            Start::After(version) if version < collection.last_deletion => return Err(Refusal::Expired),
            Start::After(version) => collection.events_after(version, &selector),
            Start::Everything | Start::InitialEvents => collection.events_after(0, &selector),
        };
        if start == Start::InitialEvents {
            first.push(bookmark(kind, self.version, json!({"k8s.io/initial-events-end": "true"})));
        }
        let (watcher, later) = Watcher::new(selector, wants_bookmarks);
        collection.watchers.push(watcher);
        Ok(Watch { first, later })
    }

    pub fn send_bookmarks(&mut self) {
        for (kind, collection) in &mut self.collections {
            let line = bookmark(kind, self.version, json!({}));
            collection.watchers.retain(|watcher| watcher.bookmark(&line));
        }
    }

    fn stamp(&mut self, object: &mut Object) -> (u64, Bytes) {
        self.version += 1;
        object.set_meta("resourceVersion", self.version.to_string());
        (self.version, object.encode())
    }
}

impl Collection {
    fn notify(&mut self, key: &Key, change: &Change<'_>) {
        self.watchers.retain(|watcher| watcher.notify(key, change));
    }

    fn events_after(&self, version: u64, selector: &Selector) -> Vec<Bytes> {
        let is_changed = |(key, stored): &(&Key, &Stored)| stored.modified > version && selector.matches_key(key);
        let mut changed = Vec::from_iter(self.objects.iter().filter(is_changed));
        changed.sort_by_key(|(_, stored)| stored.modified);
        let mut events = Vec::new();
        for (key, stored) in changed {
            let is_new = stored.created > version;
            match (selector.matches(key, &stored.json), is_new) {
                (true, true) => events.push(event("ADDED", &stored.json)),
                (true, false) => events.push(event("MODIFIED", &stored.json)),
                // It may have had the labels before, and clients ignore the deletion of what they do not hold.
                (false, false) => events.push(event("DELETED", &stored.json)),
                (false, true) => {}
            }
        }
        events
    }
}

fn bookmark(kind: &Kind, version: u64, annotations: serde_json::Value) -> Bytes {
    let metadata = json!({"resourceVersion": version.to_string(), "annotations": annotations});
    let object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata});
    event("BOOKMARK", object.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::super::watcher::MAX_BACKLOG;
    use super::*;

    fn kind() -> Arc<Kind> {
        Arc::new(Kind { api_version: "v1".into(), name: "ConfigMap".into() })
    }

    /// Each edit is `NAME=TIER`, which writes the object with that label, or `-NAME`, which deletes it.
    fn edit(store: &mut Store, edits: &str) {
        for edit in edits.split_whitespace() {
            match edit.split_once('=') {
                Some((name, tier)) => {
                    let json = json!({"metadata": {"name": name, "labels": {"tier": tier}}}).to_string();
                    store.put(&kind(), &Key::new("shop", name), &mut Object::parse(json.as_bytes()).unwrap())
                }
                None => store.delete(&kind(), &Key::new("shop", &edit[1..])).unwrap(),
            };
        }
    }

    fn web() -> Selector {
        Selector::parse("shop", "tier=web", "").unwrap()
    }

    fn received(mut watch: Watch) -> String {
        let describe = |line: Bytes| {
            let event: Value = serde_json::from_slice(line.strip_suffix(b"\n").unwrap()).unwrap();
            let metadata = &event["object"]["metadata"];
            let is_end = metadata["annotations"]["k8s.io/initial-events-end"] == "true";
            let name = metadata["name"].as_str().unwrap_or(if is_end { "end" } else { "" });
            format!("{} {name}@{}", event["type"].as_str().unwrap(), metadata["resourceVersion"].as_str().unwrap())
        };
        let later = std::iter::from_fn(|| watch.later.try_recv().ok());
        Vec::from_iter(watch.first.into_iter().chain(later).map(describe)).join(", ")
    }

    /// Watches tier=web between two runs of edits. The first edit gets version 101.
    #[track_caller]
    fn check(before: &str, start: Start, after: &str, expected: Result<&str, Refusal>) {
        let mut store = Store::default();
        edit(&mut store, before);
        let watch = store.watch(&kind(), web(), start, true);
        edit(&mut store, after);
        assert_eq!(watch.map(received), expected.map(str::to_owned));
    }

    #[test]
    fn a_watch_gets_what_exists_and_then_each_change() {
        let expected = "ADDED b@101, ADDED a@102, MODIFIED a@104, DELETED b@105";
        check("b=web a=web c=db", Start::Everything, "a=web -b -c", Ok(expected));
    }

    #[test]
    fn initial_events_end_with_a_bookmark() {
        check("a=web b=db", Start::InitialEvents, "c=web", Ok("ADDED a@101, BOOKMARK end@102, ADDED c@103"));
        check("", Start::InitialEvents, "", Ok("BOOKMARK end@100"));
    }

    #[test]
    fn labels_move_an_object_into_and_out_of_a_watch() {
        check("a=db", Start::After(101), "a=db a=web a=db", Ok("ADDED a@103, DELETED a@104"));
    }

    #[test]
    fn a_resumed_watch_gets_the_latest_state_of_what_changed() {
        let edits = "a=web b=web c=web b=web b=web c=db d=web e=db";
        check(edits, Start::After(103), "", Ok("MODIFIED b@105, DELETED c@106, ADDED d@107"));
    }

    #[test]
    fn a_watch_that_missed_a_deletion_has_expired() {
        check("a=web -a", Start::After(101), "", Err(Refusal::Expired));
        check("a=web -a", Start::After(102), "", Ok(""));
    }

    #[test]
    fn only_a_watch_that_asked_gets_bookmarks() {
        let mut store = Store::default();
        let watches = [true, false].map(|asks| store.watch(&kind(), web(), Start::Everything, asks).unwrap());
        edit(&mut store, "a=db");
        store.send_bookmarks();
        assert_eq!(watches.map(received), ["BOOKMARK @101", ""]);
    }

    #[test]
    fn a_watch_that_falls_behind_is_closed() {
        let mut store = Store::default();
        let watch = store.watch(&kind(), Selector::default(), Start::Everything, false).unwrap();
        edit(&mut store, &"a=web ".repeat(MAX_BACKLOG));
        assert!(!watch.later.is_closed());
        edit(&mut store, "a=web");
        assert!(watch.later.is_closed());
    }

    #[test]
    fn a_list_holds_what_is_selected_at_the_latest_version() {
        let mut store = Store::default();
        let list = |store: &Store| serde_json::from_slice::<Value>(&store.list(&kind(), &web())).unwrap();
        assert_eq!(list(&store)["items"], json!([]));
        edit(&mut store, "a=web b=db c=web d=web -d");
        let list = list(&store);
        let names = Vec::from_iter(list["items"].as_array().unwrap().iter().map(|item| &item["metadata"]["name"]));
        assert_eq!(names, ["a", "c"]);
        assert_eq!((&list["kind"], &list["metadata"]["resourceVersion"]), (&json!("ConfigMapList"), &json!("105")));
    }
}
