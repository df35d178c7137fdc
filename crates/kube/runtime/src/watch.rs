//! List and watch, reduced to what a cache needs: changes, deletions, and the end of a listing.
//!
//! A broken connection resumes where it left off. When the server can no longer serve that point, everything is
//! listed again.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};

use crate::client::{PAGE_SIZE, Page, PageMeta, build};
use crate::listing::Listing;
use crate::resource::escape;
use crate::{Client, Error, Key, Resource};

/// Servers send a bookmark about once a minute, so a longer silence suggests a dead connection.
const MAX_SILENCE: Duration = Duration::from_secs(90);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);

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

    /// The collection's path and selectors, ready for more parameters.
    pub(crate) fn query(&self, resource: &Resource) -> String {
        let (path, labels, fields) = (resource.collection(&self.namespace), escape(&self.labels), escape(&self.fields));
        format!("{path}?labelSelector={labels}&fieldSelector={fields}&")
    }
}

/// Which version of which object a piece of JSON holds.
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
    fn listing(&self, version: u64);
    fn changed(&self, identity: Identity, object: &RawValue);
    fn deleted(&self, identity: Identity);
    fn listed(&self, version: u64, present: &HashSet<Key>);
    /// Everything up to `version` has been delivered.
    fn reached(&self, version: u64);
    fn failed(&self, error: Error);
}

pub(crate) async fn run(client: &Client, resource: &Resource, scope: &Scope, sink: &dyn Sink) -> Infallible {
    let mut watch = Watch { client, resource, scope, sink, position: None, has_listed: false };
    let mut pause = MIN_PAUSE;
    loop {
        let started = Instant::now();
        if let Err(error) = watch.follow().await {
            tracing::debug!(kind = %resource.kind, %error, "watch interrupted");
            // 410 and 504: the position is too old, or, after a restore of etcd, too new.
            if matches!(error.code(), Some(404 | 410 | 504)) || matches!(error, Error::Malformed(_)) {
                watch.position = None;
            }
            sink.failed(error);
        }
        pause = if started.elapsed() > MAX_PAUSE * 2 { MIN_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

struct Watch<'a> {
    client: &'a Client,
    resource: &'a Resource,
    scope: &'a Scope,
    sink: &'a dyn Sink,
    position: Option<String>,
    has_listed: bool,
}

impl Watch<'_> {
    /// Follows one connection to its end.
    async fn follow(&mut self) -> Result<(), Error> {
        let position = match self.position.clone() {
            Some(position) => position,
            None => self.list().await?,
        };
        let path = format!(
            "{}watch=1&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            self.scope.query(self.resource),
            fastrand::u32(600..1200),
            escape(&position)
        );
        let mut body = self.client.open(build(Request::get(path), Vec::new())?).await?.into_body();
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

    async fn list(&mut self) -> Result<String, Error> {
        let mut present = HashSet::new();
        let mut last = None;
        if !std::mem::replace(&mut self.has_listed, true) {
            // A server refuses this while its own cache is still filling.
            last = self.list_cached(&mut present).await.inspect_err(|_| present.clear()).ok();
        }
        loop {
            if let Some(PageMeta { resource_version, .. }) = last.take_if(|page| page.r#continue.is_empty()) {
                self.sink.listed(ordinal(&resource_version), &present);
                return Ok(self.position.insert(resource_version).clone());
            }
            let next = last.map(|page| page.r#continue).unwrap_or_default();
            let body = self.client.page(self.resource, self.scope, &next).await?;
            let page: Page<&RawValue> = serde_json::from_slice(&body)?;
            if next.is_empty() {
                self.sink.listing(ordinal(&page.metadata.resource_version));
            }
            page.items.into_iter().flatten().try_for_each(|object| self.take(object, &mut present))?;
            last = Some(page.metadata);
        }
    }

    /// Lists what the server's own watch cache holds, which spares it reading and decoding all of it from etcd. The
    /// result lags as a watch does, so only the first listing may use it: a later one could go back in time.
    async fn list_cached(&self, present: &mut HashSet<Key>) -> Result<PageMeta, Error> {
        let path = format!("{}limit={PAGE_SIZE}&resourceVersion=0", self.scope.query(self.resource));
        let mut body = self.client.open(build(Request::get(path), Vec::new())?).await?.into_body();
        let mut listing = Listing::default();
        while let Some(frame) = timeout(MAX_SILENCE, body.frame()).await.map_err(|_| Error::TimedOut(MAX_SILENCE))? {
            let Ok(data) = frame.map_err(|error| Error::unreachable(&error))?.into_data() else { continue };
            listing.feed(&data, |object| self.take(object, present))?;
        }
        let page: Page<&RawValue> = serde_json::from_slice(listing.rest())?;
        page.items.into_iter().flatten().try_for_each(|object| self.take(object, present))?;
        Ok(page.metadata)
    }

    fn take(&self, object: &RawValue, present: &mut HashSet<Key>) -> Result<(), Error> {
        let (identity, _) = Identity::of(object)?;
        present.insert(identity.key.clone());
        self.sink.changed(identity, object);
        Ok(())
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
        let version = identity.version;
        match event.r#type {
            "ADDED" | "MODIFIED" => self.sink.changed(identity, event.object),
            "DELETED" => self.sink.deleted(identity),
            _ => {}
        }
        self.sink.reached(version);
        self.position = Some(position);
        Ok(())
    }
}
