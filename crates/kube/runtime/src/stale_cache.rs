//! Tells whether an API server's watch cache still holds what a restore of etcd has undone.
//!
//! A server that runs on through a restore keeps its cache. Its watches are silent until etcd is back at the cache's
//! revision, and after that they miss the deletion of whatever was created meanwhile.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::client::PAGE_SIZE;
use crate::history::{Fact, Sighting, Source, Verdict};
use crate::resource::escape;
use crate::watch::{Identity, ordinal};
use crate::{Client, Error, Resource, Scope, listing};

/// What is wrong with such a server, and the fix.
pub const STALE_CACHE: &str =
    "its API server still caches what etcd held before a restore, so its watches miss changes; restart that server";

impl Client {
    /// Compares the server's cache of the objects in `scope` with what etcd held at the same revision.
    pub async fn has_stale_cache(&self, resource: &Resource, scope: &Scope) -> Result<bool, Error> {
        let query = scope.query(resource);
        let (revision, cached) = self.digest(&query, "resourceVersion=0").await?;
        if revision == 0 {
            return Ok(false);
        }
        if self.is_ahead_of_etcd(resource, scope, revision).await? {
            return Ok(true);
        }
        match self.digest(&query, &format!("resourceVersionMatch=Exact&resourceVersion={revision}")).await {
            Ok((listed, stored)) => Ok(listed == revision && stored != cached),
            // The revision is compacted, or this server keeps no earlier ones.
            Err(Error::Refused { code: 400 | 410 | 422, .. }) => Ok(false),
            Err(error) => Err(error),
        }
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

    /// A list's revision, and a digest of its objects' names and versions, in whatever order they come.
    async fn digest(&self, query: &str, at: &str) -> Result<(u64, u64), Error> {
        let (mut digest, mut from) = (0, at.to_owned());
        loop {
            let path = format!("{query}limit={PAGE_SIZE}&{from}");
            let page = listing::stream(self, &path, |object| {
                let (Identity { key, version }, _) = Identity::of(object)?;
                let mut hasher = DefaultHasher::new();
                (key, version).hash(&mut hasher);
                digest ^= hasher.finish();
                Ok(())
            })
            .await?;
            if page.r#continue.is_empty() {
                return Ok((ordinal(&page.resource_version), digest));
            }
            from = format!("continue={}", escape(&page.r#continue));
        }
    }
}
