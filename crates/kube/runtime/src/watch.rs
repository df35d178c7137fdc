//! List and watch, reduced to what a cache needs: changes, deletions, and the end of a listing.
//!
//! A broken connection resumes where it left off. Everything is listed again when the server can no longer serve that
//! point, when it has been away, and when its etcd was restored. A server whose own cache has outlived a restore is
//! listed every few seconds instead of watched.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};

use crate::client::{PAGE_SIZE, Page, PageMeta, build};
use crate::history::{Fact, Sighting, Source};
use crate::resource::escape;
use crate::stall::Stall;
use crate::{Client, Error, Key, Resource, STALE_CACHE, listing};

/// Servers send a bookmark about once a minute, so a longer silence suggests a dead connection.
const MAX_SILENCE: Duration = Duration::from_secs(90);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How long a server may refuse a watch that once worked before it counts as stalled.
const STALL_AFTER: Duration = Duration::from_secs(60);
/// Polling rests this many times as long as it lists.
const POLL_REST: u32 = 3;

/// Which objects of a resource to list or watch. The default is all of them.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub namespace: String,
    pub labels: String,
    pub fields: String,
}

impl Scope {
    pub fn all() -> Self {
        Self::default()
    }

    pub fn namespace(namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    pub fn object(key: &Key) -> Self {
        Self::namespace(&key.namespace).fields(format!("metadata.name={}", key.name))
    }

    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: selector.into(), ..self }
    }

    /// The object `key`, if it is in this scope.
    pub(crate) fn narrowed_to(&self, key: &Key) -> Self {
        let mut one = Self::object(key).labels(&self.labels);
        if !self.fields.is_empty() {
            one.fields = format!("{},{}", one.fields, self.fields);
        }
        one
    }

    /// Some one name that whoever may list this scope may list. No object need have it.
    pub(crate) fn narrowed_to_any(&self) -> Self {
        let name = self.fields.split(',').find_map(|term| term.strip_prefix("metadata.name="));
        let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
        Self::object(&Key::new(namespace, name.unwrap_or("navarch-probe")))
    }

    /// The collection's path and selectors, ready for more parameters.
    pub fn query(&self, resource: &Resource) -> String {
        let (path, labels, fields) = (resource.collection(&self.namespace), escape(&self.labels), escape(&self.fields));
        format!("{path}?labelSelector={labels}&fieldSelector={fields}&")
    }
}

/// Which version of which object a piece of JSON holds.
#[derive(Clone)]
pub(crate) struct Identity {
    pub key: Key,
    pub version: u64,
}

impl Identity {
    pub fn of(object: &RawValue) -> Result<(Self, String), Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize, Default)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            namespace: String,
            name: String,
            resource_version: String,
        }
        let Metadata { namespace, name, resource_version } = serde_json::from_str::<Object>(object.get())?.metadata;
        Ok((Self { key: Key { namespace, name }, version: ordinal(&resource_version) }, resource_version))
    }
}

/// Resource versions of one resource compare as integers. The rare server whose versions do not gives zero.
pub(crate) fn ordinal(version: &str) -> u64 {
    version.parse().unwrap_or(0)
}

/// Receives what a watch learns.
pub(crate) trait Sink: Sync {
    /// The version up to which everything has been delivered.
    fn position(&self) -> u64;
    /// The highest version that it knows of, from the watch or from the answer to a write.
    fn newest(&self) -> u64;
    /// The version at which an object is held, or zero.
    fn version_of(&self, key: &Key) -> u64;
    /// The versions that are held are from a lost history, and say nothing about those to come.
    fn restored(&self);
    fn changed(&self, identity: Identity, object: &RawValue);
    fn deleted(&self, identity: Identity);
    fn listed(&self, version: u64, present: &HashSet<Key>);
    /// Everything up to `version` has been delivered.
    fn reached(&self, version: u64);
    fn failed(&self, error: Error);
}

pub(crate) async fn run(client: &Client, resource: &Resource, scope: &Scope, sink: &dyn Sink) -> Infallible {
    let source = Arc::new(Source { resource: resource.clone(), scope: scope.clone() });
    let epochs = async {
        loop {
            let epoch = client.history.epoch();
            let mut watch = Watch::new(client, source.clone(), sink, epoch);
            tokio::select! {
                biased;
                () = client.history.ended(epoch) => sink.restored(),
                never = watch.run() => match never {},
            }
        }
    };
    tokio::select! {
        never = epochs => never,
        never = client.history.probe(client) => never,
    }
}

/// A watch from one restore to the next.
struct Watch<'a> {
    client: &'a Client,
    source: Arc<Source>,
    sink: &'a dyn Sink,
    epoch: u64,
    position: Option<String>,
    server_cache: ServerCache,
    refused_since: Option<Instant>,
    stall: Stall<'a>,
}

/// What is known of the API server's own watch cache.
#[derive(Clone, Copy, PartialEq)]
enum ServerCache {
    /// It may serve the first listing.
    Unused,
    Trusted,
    /// It may have outlived a restore.
    Suspect,
}

/// What a listing has found so far.
#[derive(Default)]
struct Found {
    present: HashSet<Key>,
    newest: Option<Identity>,
}

impl<'a> Watch<'a> {
    fn new(client: &'a Client, source: Arc<Source>, sink: &'a dyn Sink, epoch: u64) -> Self {
        let server_cache = if epoch == 0 { ServerCache::Unused } else { ServerCache::Suspect };
        let stall = client.stalls.entry();
        Self { client, source, sink, epoch, position: None, server_cache, refused_since: None, stall }
    }

    async fn run(&mut self) -> Infallible {
        let mut pause = MIN_PAUSE;
        loop {
            let started = Instant::now();
            if let Err(error) = self.follow().await {
                self.interrupted(error);
            }
            pause = if started.elapsed() > MAX_PAUSE * 2 { MIN_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    fn interrupted(&mut self, error: Error) {
        let resource = &self.source.resource;
        tracing::debug!(kind = %resource.kind, %error, "watch interrupted");
        // 410 and 504: the position is too old, or too new.
        if matches!(error.code(), Some(404 | 410 | 504)) || matches!(error, Error::Malformed(_)) {
            self.position = None;
        }
        if error.is_not_found() {
            self.unstall();
        } else if error.code().is_some()
            && self.sink.position() > 0
            && self.refused_since.get_or_insert_with(Instant::now).elapsed() > STALL_AFTER
        {
            self.stall.begin(format!("its API server refuses the watch of {}: {error}", resource.plural));
        }
        self.sink.failed(error);
    }

    fn unstall(&mut self) {
        self.refused_since = None;
        self.stall.end();
    }

    /// Follows one connection to its end.
    async fn follow(&mut self) -> Result<(), Error> {
        let source = self.source.clone();
        let Source { resource, scope } = &*source;
        if self.server_cache == ServerCache::Suspect {
            let started = Instant::now();
            if Box::pin(self.client.has_stale_cache(resource, scope)).await? {
                self.stall.begin(STALE_CACHE.to_owned());
                Box::pin(self.list()).await?;
                tokio::time::sleep(started.elapsed() * POLL_REST).await;
                return Ok(());
            }
            self.server_cache = ServerCache::Trusted;
        }
        let position = match self.position.take() {
            Some(position) => position,
            None => self.list().await?,
        };
        let path = format!(
            "{}watch=1&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            scope.query(resource),
            fastrand::u32(600..1200),
            escape(&position)
        );
        let opened = self.client.open(build(Request::get(path), Vec::new())?).await;
        // A server that was away may come back from a restore, and serve this position in another history.
        if !opened.as_ref().is_err_and(Error::is_inconclusive) {
            self.position = Some(position);
        }
        let mut body = opened?.into_body();
        self.unstall();
        let mut partial = Vec::new();
        while let Ok(Some(frame)) = timeout(MAX_SILENCE, body.frame()).await {
            let Ok(data) = frame.map_err(|error| Error::unreachable(&error))?.into_data() else { continue };
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &data) {
                let line = &data[std::mem::replace(&mut start, end + 1)..end];
                match partial.is_empty() {
                    true => self.deliver(line)?,
                    false => self.deliver(&[&std::mem::take(&mut partial), line].concat())?,
                }
            }
            partial.extend_from_slice(&data[start..]);
        }
        Ok(())
    }

    /// Returns the version from which to watch.
    async fn list(&mut self) -> Result<String, Error> {
        let mut found = Found::default();
        let mut last = None;
        if self.server_cache == ServerCache::Unused {
            self.server_cache = ServerCache::Trusted;
            // A server refuses this while its own cache is still filling.
            last = self.list_cached(&mut found).await.inspect_err(|_| found = Found::default()).ok();
        }
        loop {
            if let Some(PageMeta { resource_version, .. }) = last.take_if(|page| page.r#continue.is_empty()) {
                self.listed(ordinal(&resource_version), found);
                return Ok(resource_version);
            }
            let next = last.map(|page| page.r#continue).unwrap_or_default();
            last = Some(self.list_page(&next, &mut found).await?);
        }
    }

    /// Lists what the server's own watch cache holds, which spares it reading and decoding all of it from etcd. The
    /// result lags as a watch does, so only the first listing may use it: a later one could go back in time.
    async fn list_cached(&self, found: &mut Found) -> Result<PageMeta, Error> {
        let path = format!("{}limit={PAGE_SIZE}&resourceVersion=0", self.source.scope.query(&self.source.resource));
        listing::stream(self.client, &path, |object| {
            self.take(Identity::of(object)?.0, object, found);
            Ok(())
        })
        .await
    }

    async fn list_page(&self, next: &str, found: &mut Found) -> Result<PageMeta, Error> {
        let Source { resource, scope } = &*self.source;
        // Read first, since a write that is answered meanwhile may come after the list.
        let known = if next.is_empty() { self.sink.newest() } else { 0 };
        let body = match self.server_cache {
            // All in one page, since later ones would come from that cache.
            ServerCache::Suspect => {
                self.client
                    .fetch(&format!("{}continue={}", scope.query(resource), escape(next)), "application/json")
                    .await?
            }
            ServerCache::Unused | ServerCache::Trusted => self.client.page(resource, scope, next).await?,
        };
        let page: Page<&RawValue> = serde_json::from_slice(&body)?;
        let version = ordinal(&page.metadata.resource_version);
        if next.is_empty() {
            // From Kubernetes 1.31, a server answers from its cache whenever that seems to be as new as etcd.
            if self.server_cache == ServerCache::Suspect
                && Box::pin(self.client.is_ahead_of_etcd(resource, scope, version)).await?
            {
                return Err(Error::Malformed(STALE_CACHE.to_owned()));
            }
        }
        if version != 0 && version < known {
            return Err(self.went_back());
        }
        for object in page.items.into_iter().flatten() {
            let (identity, _) = Identity::of(object)?;
            if is_undone(self.sink.version_of(&identity.key), identity.version, version) {
                return Err(self.went_back());
            }
            self.take(identity, object, found);
        }
        Ok(page.metadata)
    }

    fn went_back(&self) -> Error {
        self.client.history.end(self.epoch, &self.source.resource.kind);
        Error::Malformed("etcd was restored from a backup".to_owned())
    }

    fn take(&self, identity: Identity, object: &RawValue, found: &mut Found) {
        found.present.insert(identity.key.clone());
        if found.newest.as_ref().is_none_or(|newest| newest.version < identity.version) {
            found.newest = Some(identity.clone());
        }
        self.sink.changed(identity, object);
    }

    fn listed(&self, version: u64, found: Found) {
        self.sink.listed(version, &found.present);
        // After a restore, a list that still shows a lost write would be taken for another restore, again and again.
        if self.epoch == 0
            && let Some(Identity { key, version }) = found.newest
        {
            self.client.history.record_if_newest(self.epoch, self.sighting(version, Fact::Written(key)));
        }
        self.client.history.record(self.epoch, self.sighting(version, Fact::Reached));
    }

    fn sighting(&self, revision: u64, fact: Fact) -> Sighting {
        Sighting { source: self.source.clone(), revision, fact }
    }

    fn deliver(&mut self, line: &[u8]) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let event: Event = serde_json::from_slice(line)?;
        if event.r#type == "ERROR" {
            return Err(Error::refused(410, event.object.get().as_bytes()));
        }
        let (identity, position) = Identity::of(event.object)?;
        let Identity { key, version } = identity.clone();
        let fact = match event.r#type {
            "ADDED" | "MODIFIED" => {
                self.sink.changed(identity, event.object);
                Fact::Written(key)
            }
            "DELETED" => {
                self.sink.deleted(identity);
                Fact::Deleted(key)
            }
            _ => Fact::Reached,
        };
        self.sink.reached(version);
        self.client.history.record(self.epoch, self.sighting(version, fact));
        self.position = Some(position);
        Ok(())
    }
}

/// Whether a list that was read at `list` should have had the `held` version of an object, and has an earlier one.
fn is_undone(held: u64, listed: u64, list: u64) -> bool {
    listed != 0 && listed < held && held <= list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_that_lacks_a_write_from_before_it_shows_a_restore() {
        for (held, listed, list, expected) in
            [(50, 20, 60, true), (50, 20, 50, true), (50, 20, 40, false), (50, 50, 60, false), (0, 20, 60, false)]
        {
            assert_eq!(is_undone(held, listed, list), expected, "{held} {listed} {list}");
        }
    }

    #[test]
    fn a_probe_stays_within_the_rights_of_its_watch() {
        let probe = |scope: Scope| {
            let Scope { namespace, fields, .. } = scope.narrowed_to_any();
            format!("{namespace} {fields}")
        };
        assert_eq!(probe(Scope::all()), "default metadata.name=navarch-probe");
        assert_eq!(probe(Scope::namespace("shop").fields("type=a")), "shop metadata.name=navarch-probe");
        assert_eq!(probe(Scope::object(&Key::new("shop", "web"))), "shop metadata.name=web");
    }
}
