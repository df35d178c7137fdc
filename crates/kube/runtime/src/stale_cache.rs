//! Tells whether an API server's watch cache still holds what a restore of etcd has undone.
//!
//! A server that runs on through a restore keeps its cache. Its watches are silent until etcd is back at the cache's
//! revision, and after that they miss the deletion of whatever was created meanwhile. It may also answer a list at an
//! exact version from that cache, and each page after the first, so the lists here are neither.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::history::{Fact, Sighting, Source, Verdict};
use crate::watch::{Identity, ordinal};
use crate::{Client, Error, Key, Resource, Scope, listing};

/// What is wrong with such a server, and the fix.
pub const STALE_CACHE: &str =
    "its API server still caches what etcd held before a restore, so its watches miss changes; restart that server";

/// The time in which a sound cache hears of a deletion.
const CACHE_LAG: Duration = Duration::from_secs(2);

/// The version of each object in a list, and of the list.
struct Versions {
    list: u64,
    objects: HashMap<Key, u64>,
}

impl Client {
    /// Compares the server's cache of the objects in `scope` with what etcd holds.
    pub async fn has_stale_cache(&self, resource: &Resource, scope: &Scope) -> Result<bool, Error> {
        let from_etcd = scope.query(resource);
        let from_cache = format!("{from_etcd}resourceVersion=0");
        let cached = self.versions(&from_cache).await?;
        if cached.list == 0 {
            return Ok(false);
        }
        if self.is_ahead_of_etcd(resource, scope, cached.list).await? {
            return Ok(true);
        }
        let stored = self.versions(&from_etcd).await?;
        if cached.lacks_a_write_of(&stored) {
            return Ok(true);
        }
        let gone: Vec<_> = cached.objects.iter().filter(|(key, _)| !stored.objects.contains_key(key)).collect();
        if gone.is_empty() {
            return Ok(false);
        }
        tokio::time::sleep(CACHE_LAG).await;
        let later = self.versions(&from_cache).await?;
        Ok(gone.into_iter().any(|(key, version)| later.objects.get(key) == Some(version)))
    }

    pub(crate) async fn is_ahead_of_etcd(
        &self,
        resource: &Resource,
        scope: &Scope,
        revision: u64,
    ) -> Result<bool, Error> {
        let source = Arc::new(Source { resource: resource.clone(), scope: scope.clone() });
        Ok(Sighting { source, revision, fact: Fact::Reached }.check(self).await? == Verdict::Lost)
    }

    async fn versions(&self, path: &str) -> Result<Versions, Error> {
        let mut objects = HashMap::new();
        let list = listing::stream(self, path, |object| {
            let (Identity { key, version }, _) = Identity::of(object)?;
            objects.insert(key, version);
            Ok(())
        });
        let list = ordinal(&list.await?.resource_version);
        Ok(Versions { list, objects })
    }
}

impl Versions {
    /// Whether the `later` list has a write that came before this one, and that this one does not have.
    fn lacks_a_write_of(&self, later: &Self) -> bool {
        later.objects.iter().any(|(key, version)| *version <= self.list && self.objects.get(key) != Some(version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The versions of one object in a cache at 50, and in etcd at 60.
    #[track_caller]
    fn check(cached: Option<u64>, stored: u64, is_stale: bool) {
        let versions = |list, version: Option<u64>| Versions {
            list,
            objects: version.into_iter().map(|version| (Key::cluster("a"), version)).collect(),
        };
        assert_eq!(versions(50, cached).lacks_a_write_of(&versions(60, Some(stored))), is_stale);
    }

    #[test]
    fn a_cache_may_lag_but_not_differ_about_the_past() {
        check(Some(40), 40, false);
        check(Some(40), 55, false);
        check(None, 55, false);
        check(Some(40), 20, true);
        check(None, 30, true);
    }
}
