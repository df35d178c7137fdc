//! What the autoscalers of one namespace read of a cluster only once between them.
//!
//! Pods are held for the few seconds of one round, and only where that saves many requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use navarch_api::ObjectRef;
use navarch_api::autoscaling::Reference;
use navarch_planner::autoscale::pods::{self, Pod, Samples};
use navarch_runtime::{Client, Error, Key, Resource, Scope};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::autoscalers::AUTOSCALERS;

const POD_METRICS: Resource = Resource::namespaced("metrics.k8s.io", "v1beta1", "PodMetrics", "pods");
/// With fewer autoscalers in a namespace, each asks for its own pods.
const MANY_AUTOSCALERS: usize = 20;
/// So does each in a namespace with more pods than this.
const MOST_PODS: usize = 3000;
const ROUND: Duration = Duration::from_secs(5);
const RIVALS_AGE: Duration = Duration::from_secs(25);
/// Leaves a pass the time to ask for its own pods instead.
const LISTING_LIMIT: Duration = Duration::from_secs(3);
/// A namespace that could not be listed whole is not tried again for this long.
const PAUSE: Duration = Duration::from_secs(300);

/// Each is kept by cluster, in the place of a name, and namespace.
#[derive(Default)]
pub struct Listings {
    pods: Recent<Option<Arc<Listing>>>,
    given_up: Mutex<HashMap<Key, Instant>>,
    rivals: Recent<Arc<HashMap<ObjectRef, String>>>,
}

pub struct Listing {
    pub pods: Vec<Pod>,
    scope: Scope,
    samples: OnceCell<Result<Samples, Error>>,
}

impl Listing {
    /// The pods of one selector, from the API server's cache.
    pub async fn select(client: &Client, namespace: &str, selector: &str) -> Result<Self, Error> {
        let scope = Scope::namespace(namespace).labels(selector);
        let pods = items(client, &format!("{}resourceVersion=0", scope.query(&Resource::PODS))).await?;
        Ok(Self { pods, scope, samples: OnceCell::new() })
    }

    pub async fn samples(&self, client: &Client) -> &Result<Samples, Error> {
        let read = || async { items(client, &self.scope.query(&POD_METRICS)).await.map(pods::by_name) };
        self.samples.get_or_init(read).await
    }
}

impl Listings {
    /// All the pods of a namespace that has this many `autoscalers`, if that is the cheaper way.
    pub async fn shared(&self, client: &Client, place: &Key, autoscalers: usize) -> Option<Arc<Listing>> {
        let has_given_up = self.given_up.lock().get(place).is_some_and(|found| found.elapsed() < PAUSE);
        if autoscalers < MANY_AUTOSCALERS || has_given_up {
            return None;
        }
        self.pods.cell(place, ROUND).get_or_init(|| self.list_namespace(client, place)).await.clone()
    }

    async fn list_namespace(&self, client: &Client, place: &Key) -> Option<Arc<Listing>> {
        let (scope, mut pods, mut next) = (Scope::namespace(&place.namespace), Vec::new(), String::new());
        let pages = async {
            while pods.len() < MOST_PODS {
                let body = client.page_as(&Resource::PODS, &scope, &next, "application/json").await.ok()?;
                let page: List<Pod> = serde_json::from_slice(&body).ok()?;
                pods.extend(page.items.into_iter().flatten());
                next = page.metadata.r#continue;
                if next.is_empty() {
                    return Some(());
                }
            }
            None
        };
        if tokio::time::timeout(LISTING_LIMIT, pages).await.ok().flatten().is_none() {
            self.given_up.lock().insert(place.clone(), Instant::now());
            return None;
        }
        Some(Arc::new(Listing { pods, scope, samples: OnceCell::new() }))
    }

    /// The cluster's own HorizontalPodAutoscaler for `copy`. One that may not be listed is not found.
    pub async fn rival(&self, client: &Client, place: &Key, copy: &ObjectRef) -> Option<String> {
        let list = || async {
            let path = format!("{}resourceVersion=0", Scope::namespace(&place.namespace).query(&AUTOSCALERS));
            let listed: Vec<Rival> = items(client, &path).await.unwrap_or_default();
            let entry = |it: Rival| (it.spec.scale_target_ref.within(&place.namespace), it.metadata.name);
            Arc::new(HashMap::from_iter(listed.into_iter().map(entry)))
        };
        self.rivals.cell(place, RIVALS_AGE).get_or_init(list).await.get(copy).cloned()
    }

    /// Lets go of what is too old to be used, and of all that is held for a `namespace` that has no more use for it.
    pub fn tidy(&self, namespace: Option<&str>) {
        let keeps = |place: &Key, read: &Instant, age| read.elapsed() < age && Some(&*place.namespace) != namespace;
        self.pods.0.lock().retain(|place, (read, _)| keeps(place, read, ROUND));
        if namespace.is_some() {
            self.rivals.0.lock().retain(|place, (read, _)| keeps(place, read, RIVALS_AGE));
            self.given_up.lock().retain(|place, found| keeps(place, found, PAUSE));
        }
    }
}

type Cell<T> = Arc<OnceCell<T>>;

struct Recent<T>(Mutex<HashMap<Key, (Instant, Cell<T>)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Recent<T> {
    fn cell(&self, place: &Key, max_age: Duration) -> Cell<T> {
        let mut cells = self.0.lock();
        let fresh = || (Instant::now(), Cell::default());
        let entry = cells.entry(place.clone()).or_insert_with(fresh);
        if entry.0.elapsed() >= max_age {
            *entry = fresh();
        }
        entry.1.clone()
    }
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(default)]
    metadata: Paging,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
struct Paging {
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Rival {
    metadata: pods::Metadata,
    spec: RivalSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RivalSpec {
    scale_target_ref: Reference,
}

async fn items<T: DeserializeOwned>(client: &Client, path: &str) -> Result<Vec<T>, Error> {
    Ok(client.read::<List<T>>(path).await?.items.unwrap_or_default())
}
