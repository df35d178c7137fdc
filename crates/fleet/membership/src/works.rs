//! A hub's Works, for a command that should not care whether they are stored as themselves or in SharedWorks.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use navarch_api::keys::finalizer;
use navarch_api::shared_work::SharedWork;
use navarch_api::work::Work;
use navarch_api::{Key, kinds, names};
use navarch_planner::{StoredSharedWork, sharing};
use navarch_runtime::{Client, Error, Precondition, Resource, Scope, finalizers};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::objects::resource;

const WORKS: Resource = resource(&kinds::WORK);
pub const SHARED_WORKS: Resource = resource(&kinds::SHARED_WORK);
const LISTS_AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    All,
    Named(&'a str),
    /// By a selector on the id of their binding.
    Labelled(&'a str),
}

/// In the order of their keys.
pub async fn list(hub: &Client, wanted: Wanted<'_>) -> Result<Vec<Work>, Error> {
    gather(hub, wanted, vec![Scope::all()], |_| true).await
}

/// The same for some clusters only. The SharedWorks are read as often for many as for one.
pub async fn list_in(hub: &Client, clusters: &[&str], wanted: Wanted<'_>) -> Result<Vec<Work>, Error> {
    if clusters.is_empty() {
        return Ok(Vec::new());
    }
    let clusters = BTreeSet::from_iter(clusters.iter().copied());
    let namespaces = clusters.iter().map(|cluster| Scope::namespace(names::execution_namespace(cluster))).collect();
    gather(hub, wanted, namespaces, |cluster| clusters.contains(cluster)).await
}

/// `scopes` has the Works of their own of the clusters that `is_wanted` accepts.
async fn gather(
    hub: &Client,
    wanted: Wanted<'_>,
    scopes: Vec<Scope>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Work>, Error> {
    let list_own = |scope: Scope| async move {
        let scope = match wanted {
            Wanted::All => scope,
            Wanted::Named(name) => scope.fields(format!("metadata.name={name}")),
            Wanted::Labelled(selector) => scope.labels(selector),
        };
        hub.list::<Box<RawValue>>(&WORKS, &scope).await
    };
    let lists = Vec::from_iter(scopes.into_iter().map(list_own));
    // A Work that changes form meanwhile is in one of the three lists, whichever way it goes.
    let mut all =
        BTreeMap::from_iter(shared(hub, wanted, &is_wanted).await?.into_iter().map(|work| (work.key(), work)));
    let own = stream::iter(lists).buffered(LISTS_AT_ONCE).try_concat().await?;
    all.extend(shared(hub, wanted, &is_wanted).await?.into_iter().map(|work| (work.key(), work)));
    for work in own.iter().filter_map(|work| serde_json::from_str::<Work>(work.get()).ok()) {
        if finalizers::has(&work.metadata, finalizer::WORK) || !all.contains_key(&work.key()) {
            all.insert(work.key(), work);
        }
    }
    Ok(all.into_values().collect())
}

/// Asks for the removal of the Work with this key and UID.
pub async fn delete(hub: &Client, key: &Key, uid: &str) -> Result<(), Error> {
    for shared in parts(hub, &key.name).await? {
        let shared = StoredSharedWork::expand(shared, |_| true)?;
        if let Some(work) = shared.work(key).filter(|work| work.uid == uid) {
            let marked = sharing::with_deleted(&shared, work.cluster(), Timestamp::now());
            return hub.replace::<IgnoredAny>(&SHARED_WORKS.path(&marked.key()), &marked).await.map(drop);
        }
    }
    hub.delete(&WORKS, key, Precondition::Uid(uid)).await
}

/// Those of a higher part come later.
async fn shared(hub: &Client, wanted: Wanted<'_>, is_wanted: &impl Fn(&str) -> bool) -> Result<Vec<Work>, Error> {
    let mut parts = match wanted {
        Wanted::All => list_shared(hub, &Scope::all()).await?,
        Wanted::Named(name) => parts(hub, name).await?,
        Wanted::Labelled(selector) => list_shared(hub, &Scope::all().labels(selector)).await?,
    };
    parts.sort_by_key(|shared| shared.spec.part);
    let mut works = Vec::new();
    for shared in parts {
        works.extend(StoredSharedWork::expand(shared, is_wanted)?.works.iter().map(|work| work.full()));
    }
    Ok(works)
}

async fn parts(hub: &Client, name: &str) -> Result<Vec<SharedWork>, Error> {
    let (key, value) = names::shared_work_label(name);
    let mut parts = list_shared(hub, &Scope::all().labels(format!("{key}={value}"))).await?;
    parts.retain(|shared| shared.spec.work_name == name);
    Ok(parts)
}

/// A hub that is still Karmada's has none.
pub async fn list_shared(hub: &Client, scope: &Scope) -> Result<Vec<SharedWork>, Error> {
    match hub.list(&SHARED_WORKS, scope).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    }
}
