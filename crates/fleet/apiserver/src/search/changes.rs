//! Tells open watches when their scope may have changed. The hub is watched only while there is one.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::{FutureExt, Stream, stream};
use navarch_api::Digest;
use navarch_api::search::REGISTRY;
use navarch_membership::objects::resource;
use navarch_runtime::{Cache, Client, Resource, Scope, together};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::members::CLUSTERS;

/// Each change makes every open watch read the Clusters again.
const GATHER: Duration = Duration::from_millis(500);

pub struct Changes {
    hub: Client,
    running: Mutex<Weak<Running>>,
}

struct Running {
    changed: watch::Sender<()>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Changes {
    pub fn new(hub: Client) -> Self {
        Self { hub, running: Mutex::default() }
    }

    /// The first item stands for whatever changed just before.
    pub fn subscribe(&self) -> impl Stream<Item = ()> + use<> {
        let mut current = self.running.lock();
        let running = current.upgrade().unwrap_or_else(|| {
            let changed = watch::Sender::new(());
            let follow = |resource| follow(self.hub.clone(), resource, changed.clone()).boxed();
            let task = tokio::spawn(together(vec![follow(CLUSTERS), follow(resource(&REGISTRY))]));
            Arc::new(Running { changed, _task: AbortOnDropHandle::new(task) })
        });
        *current = Arc::downgrade(&running);
        let mut changed = running.changed.subscribe();
        changed.mark_changed();
        stream::unfold((running, changed), |(running, mut changed)| async move {
            changed.changed().await.ok()?;
            tokio::time::sleep(GATHER).await;
            changed.mark_unchanged();
            Some(((), (running, changed)))
        })
    }
}

async fn follow(hub: Client, resource: Resource, changed: watch::Sender<()>) -> Infallible {
    let cache = Cache::decoding(resource, |json| {
        let object: Value = serde_json::from_str(json)?;
        Ok(Digest::of(&json!([object["metadata"]["labels"], object["spec"], object["status"]["apiEnablements"]])))
    });
    cache.subscribe(move |_, old, new| {
        if old != new {
            changed.send_replace(());
        }
    });
    cache.run(&hub, &Scope::all()).await
}
