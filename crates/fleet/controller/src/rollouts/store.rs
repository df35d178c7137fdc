//! The content of revisions: one immutable object for each state of each workload, ConfigMap and Secret.
//!
//! They lie in a namespace of their own, which is never propagated and in which no tenant has rights. A Secret's is
//! a Secret, so it takes the right to read every Secret of the hub, and is encrypted wherever Secrets are.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::ObjectRef;
use navarch_api::keys::namespace::REVISIONS;
use navarch_planner::{NewPart, StoredPart};
use navarch_runtime::{Cache, Client, Error, Key, Precondition, Queue, Resource, Scope};
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::feed::Feed;
use crate::index::SharedIndex;

const CONTROLLER_REVISIONS: Resource = Resource::namespaced("apps", "v1", "ControllerRevision", "controllerrevisions");
const FORMAT_LABEL: &str = "navarch.io/revision-format";
const FORMAT: &str = "v1";
const SECRET_KEY: &str = "content";
/// A part is pruned no sooner than this after it is first seen, so that a write that names it, and that timed out
/// or was cut off by a restart, has shown up.
const NEW_PART_GRACE: Duration = Duration::from_secs(60);

pub struct Store {
    plain: Cache<StoredPart>,
    secret: Cache<StoredPart>,
}

impl Store {
    /// Each part is added to `unused` when its grace has passed.
    pub fn new(index: &Arc<SharedIndex>, unused: &Arc<Queue<String>>) -> Arc<Self> {
        let plain = |stored: &Value| Some(stored["data"].to_string());
        let secret =
            |stored: &Value| String::from_utf8(STANDARD.decode(stored["data"][SECRET_KEY].as_str()?).ok()?).ok();
        let store = Self {
            plain: Cache::decoding(CONTROLLER_REVISIONS, move |json| decode(json, plain)),
            secret: Cache::decoding(Resource::SECRETS, move |json| decode(json, secret)),
        };
        for cache in [&store.plain, &store.secret] {
            let unused = unused.clone();
            index.follow(cache, |index, key, part| index.set_part(&key.name, part));
            cache.subscribe(move |key, _, _| unused.add_after(key.name.clone(), NEW_PART_GRACE));
        }
        Arc::new(store)
    }

    pub fn feeds(&self) -> [(&dyn Feed, Scope); 2] {
        let scope = Scope::namespace(REVISIONS).labels(format!("{FORMAT_LABEL}={FORMAT}"));
        [(&self.plain, scope.clone()), (&self.secret, scope)]
    }

    pub async fn add(&self, client: &Client, NewPart { name, object, content }: &NewPart) -> Result<(), Error> {
        let cache = self.cache(object);
        let mut stored = if is_secret(object) {
            json!({"immutable": true, "data": {SECRET_KEY: STANDARD.encode(serde_json::to_vec(content)?)}})
        } else {
            json!({"revision": 1, "data": content})
        };
        stored["apiVersion"] = cache.resource().api_version().into();
        stored["kind"] = cache.resource().kind.as_ref().into();
        stored["metadata"] = json!({
            "name": name,
            "labels": {FORMAT_LABEL: FORMAT},
            "annotations": {"navarch.io/revision-of": object.to_string()},
        });
        let stored: Box<RawValue> = client.create(cache.resource(), REVISIONS, &stored).await?;
        cache.put(&stored).map(drop)
    }

    pub async fn delete(&self, client: &Client, part: &StoredPart) -> Result<(), Error> {
        client.delete(self.cache(&part.object).resource(), &Key::new(REVISIONS, &part.name), Precondition::None).await
    }

    fn cache(&self, object: &ObjectRef) -> &Cache<StoredPart> {
        if is_secret(object) { &self.secret } else { &self.plain }
    }
}

fn decode(json: &str, extract: fn(&Value) -> Option<String>) -> Result<StoredPart, serde_json::Error> {
    let stored: Value = serde_json::from_str(json)?;
    let content = extract(&stored).ok_or_else(|| serde_json::Error::custom("it holds no revision"))?;
    let order = stored["metadata"]["resourceVersion"].as_str().and_then(|it| it.parse().ok()).unwrap_or_default();
    StoredPart::decode(Key::of(&stored).name, order, content)
}

fn is_secret(object: &ObjectRef) -> bool {
    object.is("", "Secret")
}
