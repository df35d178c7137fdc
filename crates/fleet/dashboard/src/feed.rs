//! A watch cache of as much of one kind as the user may read.
//!
//! Rights are found by trying, and tried again from time to time: what is granted later appears, and what is revoked
//! goes. A user who may list and not watch gets a new listing every few seconds.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::{Request, StatusCode};
use navarch_runtime::{Cache, Client, Error, Resource, Scope};
use serde_json::Value;
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep};

use crate::access::Access;

const RECHECK: Duration = Duration::from_secs(20);
/// Between listings, and between attempts after a failure.
const POLL: Duration = Duration::from_secs(3);

type Decode<T> = fn(&Resource, &str) -> Result<T, serde_json::Error>;

pub struct Feed<T> {
    pub resource: Resource,
    /// The namespaces to try, widest first. The empty one stands for all. With none, the kind is not wanted.
    namespaces: Vec<String>,
    decode: Decode<T>,
    /// `None` until the first answer.
    access: Sender<Option<Access>>,
    cache: parking_lot::Mutex<Option<Arc<Cache<T>>>>,
    changes: Arc<AtomicU64>,
}

#[derive(PartialEq)]
struct Grant {
    namespace: String,
    may_watch: bool,
}

impl<T: Send + Sync + 'static> Feed<T> {
    /// `changes` is raised whenever the objects or the access to them change.
    pub fn new(resource: Resource, namespaces: Vec<String>, changes: &Arc<AtomicU64>, decode: Decode<T>) -> Self {
        let (access, changes) = (Sender::new(None), changes.clone());
        Self { resource, namespaces, decode, access, cache: None.into(), changes }
    }

    /// `None` unless the kind has been read.
    pub fn values(&self) -> Option<Vec<Arc<T>>> {
        let cache = self.cache.lock().clone();
        cache.map(|cache| cache.values())
    }

    /// The kind's plural name, and how it stands.
    pub fn access(&self) -> (String, Access) {
        let access = self.access.borrow().clone();
        (self.resource.plural.to_string(), access.unwrap_or_else(|| Access::Failing("no answer has come yet".into())))
    }

    /// Waits for the first listing, or for the reason why there is none.
    pub async fn answered(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.access.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn run(&self, client: &Client) -> Infallible {
        loop {
            match self.find(client).await {
                Ok(grant) => self.follow(client, grant).await,
                Err(failing @ Access::Failing(_)) => {
                    self.set(failing);
                    sleep(POLL).await;
                }
                Err(refused) => {
                    self.cache.lock().take();
                    self.set(refused);
                    sleep(RECHECK).await;
                }
            }
        }
    }

    /// Keeps a new cache for as long as the grant holds, or without the right to watch for one listing.
    async fn follow(&self, client: &Client, grant: Grant) {
        let (resource, decode, changes) = (self.resource.clone(), self.decode, self.changes.clone());
        let cache = Arc::new(Cache::decoding(resource.clone(), move |json| decode(&resource, json)));
        let (scope, started) = (Scope::namespace(&grant.namespace), Instant::now());
        let is_widest = self.namespaces.first() == Some(&grant.namespace);
        let access = if is_widest { Access::Granted } else { Access::Confined(grant.namespace.clone()) };
        let supervise = async {
            if let Err(error) = cache.try_synced().await {
                return self.set(Access::Failing(error.to_string()));
            }
            cache.subscribe(move |_, _, _| _ = changes.fetch_add(1, Ordering::SeqCst));
            *self.cache.lock() = Some(cache.clone());
            self.changes.fetch_add(1, Ordering::SeqCst);
            self.set(access.clone());
            if grant.may_watch {
                self.while_granted(client, &grant, &access).await;
            }
        };
        tokio::select! {
            biased;
            () = supervise => {}
            never = cache.run(client, &scope) => match never {},
        }
        // A large listing must not keep the hub busy.
        sleep(if grant.may_watch { Duration::from_secs(1) } else { POLL + started.elapsed() * 4 }).await;
    }

    async fn while_granted(&self, client: &Client, grant: &Grant, access: &Access) {
        let mut pause = RECHECK;
        loop {
            sleep(pause).await;
            let now = match self.find(client).await {
                Ok(found) if found == *grant => access.clone(),
                Err(failing @ Access::Failing(_)) => failing,
                _ => return,
            };
            pause = if now == *access { RECHECK } else { POLL };
            self.set(now);
        }
    }

    async fn find(&self, client: &Client) -> Result<Grant, Access> {
        for namespace in &self.namespaces {
            match may_watch(client, &self.resource.collection(namespace)).await {
                Ok(may_watch) => return Ok(Grant { namespace: namespace.clone(), may_watch }),
                Err(error) if error.code() == Some(403) => {}
                Err(error) if error.is_not_found() => return Err(Access::Absent),
                Err(error) => return Err(Access::Failing(error.to_string())),
            }
        }
        Err(if self.namespaces.is_empty() { Access::Absent } else { Access::Forbidden })
    }

    fn set(&self, access: Access) {
        if self.access.send_replace(Some(access.clone())) != Some(access) {
            self.changes.fetch_add(1, Ordering::SeqCst);
        }
    }
}

/// Fails unless the collection can be listed.
async fn may_watch(client: &Client, collection: &str) -> Result<bool, Error> {
    let list: Value = client.read(&format!("{collection}?limit=1")).await?;
    let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
    let request = Request::get(format!("{collection}?watch=1&timeoutSeconds=1&resourceVersion={version}")).body(vec![]);
    let response = client.send(request.map_err(|error| Error::Malformed(error.to_string()))?).await?;
    Ok(response.status() != StatusCode::FORBIDDEN)
}
