//! The content of revisions: one immutable object for each state of each workload, ConfigMap and Secret.
//!
//! They lie in a namespace of their own, which is never propagated and in which no tenant has rights. A Secret's is
//! a Secret, so it takes the right to read every Secret of the hub, and is encrypted wherever Secrets are.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::FutureExt;
use futures::future::{BoxFuture, select};
use navarch_api::keys::namespace::REVISIONS;
use navarch_planner::rollout::Content;
use navarch_runtime::{Cache, Client, Error, Key, Next, Precondition, Resource, Scope, finalizers};
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::hub::{Feed, Hub};
use crate::templates::{GroupKind, TemplateKey};

const CONTROLLER_REVISIONS: Resource = Resource::namespaced("apps", "v1", "ControllerRevision", "controllerrevisions");
const FORMAT_LABEL: &str = "navarch.io/revision-format";
const FORMAT: &str = "v1";
const SECRET_KEY: &str = "content";

pub struct StoredPart {
    pub name: String,
    pub object: TemplateKey,
    /// Greater for a part that was stored later.
    pub order: u64,
    json: Box<str>,
}

impl StoredPart {
    pub fn content(&self) -> Content {
        serde_json::from_str(&self.json).expect("this text has been read as content before")
    }

    fn decode(json: &str, extract: fn(&Value) -> Option<String>) -> Result<Self, serde_json::Error> {
        let stored: Value = serde_json::from_str(json)?;
        let json = extract(&stored).ok_or_else(|| serde_json::Error::custom("it holds no revision"))?;
        let object = TemplateKey::of(&serde_json::from_str::<Content>(&json)?.object);
        let order = stored["metadata"]["resourceVersion"].as_str().and_then(|it| it.parse().ok()).unwrap_or_default();
        Ok(Self { name: Key::of(&stored).name, object, order, json: json.into() })
    }
}

pub struct Store {
    pub(super) plain: Cache<StoredPart>,
    pub(super) secret: Cache<StoredPart>,
}

impl Default for Store {
    fn default() -> Self {
        let plain = |stored: &Value| Some(stored["data"].to_string());
        let secret =
            |stored: &Value| String::from_utf8(STANDARD.decode(stored["data"][SECRET_KEY].as_str()?).ok()?).ok();
        Self {
            plain: Cache::decoding(CONTROLLER_REVISIONS, move |json| StoredPart::decode(json, plain)),
            secret: Cache::decoding(Resource::SECRETS, move |json| StoredPart::decode(json, secret)),
        }
    }
}

impl Store {
    /// A part that holds any other object is not found, so a rollout's status cannot bring in another namespace's.
    pub fn get(&self, name: &str, object: &TemplateKey) -> Option<Arc<StoredPart>> {
        self.cache(object).get(&Key::new(REVISIONS, name)).filter(|part| part.object == *object)
    }

    /// Returns the new part's name.
    pub(super) async fn add(&self, client: &Client, object: &TemplateKey, content: &Content) -> Result<String, Error> {
        let cache = self.cache(object);
        let mut stored = if is_secret(object) {
            json!({"immutable": true, "data": {SECRET_KEY: STANDARD.encode(serde_json::to_vec(content)?)}})
        } else {
            json!({"revision": 1, "data": content})
        };
        stored["apiVersion"] = cache.resource().api_version().into();
        stored["kind"] = cache.resource().kind.as_ref().into();
        stored["metadata"] = json!({
            "name": finalizers::new_id(),
            "labels": {FORMAT_LABEL: FORMAT},
            "annotations": {"navarch.io/revision-of": object.to_string()},
        });
        let stored: Box<RawValue> = client.create(cache.resource(), REVISIONS, &stored).await?;
        Ok(cache.put(&stored)?.name.clone())
    }

    fn cache(&self, object: &TemplateKey) -> &Cache<StoredPart> {
        if is_secret(object) { &self.secret } else { &self.plain }
    }
}

impl Feed for Store {
    fn run<'a>(&'a self, client: &'a Client, _: &'a Scope) -> BoxFuture<'a, Infallible> {
        let run = async move {
            let scope = Scope::namespace(REVISIONS).labels(format!("{FORMAT_LABEL}={FORMAT}"));
            let both = select(Feed::run(&self.plain, client, &scope), Feed::run(&self.secret, client, &scope));
            both.await.factor_first().0
        };
        run.boxed()
    }

    fn synced(&self) -> BoxFuture<'_, ()> {
        Feed::synced(&self.plain).then(|()| Feed::synced(&self.secret)).boxed()
    }
}

fn is_secret(object: &TemplateKey) -> bool {
    object.kind == GroupKind::new("v1", "Secret")
}

/// Deletes a part that no rollout names.
pub async fn prune(hub: Arc<Hub>, name: String) -> anyhow::Result<Next> {
    let rollouts = &hub.rollouts;
    let _recording = rollouts.recording.lock().await;
    let key = Key::new(REVISIONS, &name);
    let cache = [&rollouts.store.plain, &rollouts.store.secret].into_iter().find(|cache| cache.get(&key).is_some());
    if let Some(cache) = cache.filter(|_| rollouts.by_stored_part.get(&name).is_empty()) {
        hub.client.delete(cache.resource(), &key, Precondition::None).await.context("cannot prune the revision")?;
    }
    Ok(Next::Done)
}
