//! JSON calls to one API server, each bounded by a timeout. A call that the server throttles is sent again when the
//! server says, and may spend as long as that timeout waiting.
//!
//! Results decode into any type: a struct, a `Value`, a `Box<RawValue>` for a [`crate::Cache`], or
//! `serde::de::IgnoredAny`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use http::{Method, Request, Response, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::client::Body;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::fence::Fence;
use crate::history::History;
use crate::resource::escape;
use crate::stall::Stalls;
use crate::throttling::{self, Filling};
use crate::watch::ordinal;
use crate::{Error, FIELD_MANAGER, Key, Resource, Scope};

/// Nobody reads the warnings about unknown fields, and looking for them makes the server parse an apply twice.
const NO_WARNINGS: &str = "fieldValidation=Ignore";
/// The media type of a list whose items have only their metadata. A server that cannot do that sends them whole.
pub const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const JSON: &str = "application/json";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(32);
pub(crate) const PAGE_SIZE: usize = 250;

#[derive(Clone)]
pub struct Client {
    inner: Arc<RwLock<kube::Client>>,
    timeout: Duration,
    /// Put in front of every request's path.
    root: Option<Arc<str>>,
    pub(crate) fence: Option<Fence>,
    pub(crate) history: Arc<History>,
    pub(crate) stalls: Arc<Stalls>,
}

#[derive(Debug, Clone, Copy)]
pub enum Patch {
    Merge,
    Json,
    /// Server-side apply, taking over the fields that other managers hold.
    Apply,
}

/// What must still be true of an object for its deletion to go ahead.
#[derive(Debug, Clone, Copy)]
pub enum Precondition<'a> {
    None,
    Uid(&'a str),
    Version(&'a str),
}

/// One page of a list.
#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub metadata: PageMeta,
    /// Some aggregated servers send `null` for none.
    pub items: Option<Vec<T>>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMeta {
    pub resource_version: String,
    pub r#continue: String,
}

impl Client {
    pub(crate) fn new(inner: kube::Client) -> Self {
        let (history, stalls) = Default::default();
        Self { inner: Arc::new(inner.into()), timeout: DEFAULT_TIMEOUT, root: None, fence: None, history, stalls }
    }

    /// Makes this client and all its clones send their next requests as `renewed` does. Open watches carry on.
    pub fn renew(&self, renewed: &Self) {
        let renewed = renewed.inner.read().clone();
        *self.inner.write() = renewed;
    }

    /// The same connections under another time limit.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The same connections and credentials, for an API server that this one proxies at `path`.
    pub fn beneath(&self, path: &str) -> Self {
        Self { root: Some(path.into()), history: Arc::default(), stalls: Arc::default(), ..self.clone() }
    }

    /// This client, writing only while `other` may. See [`crate::Manager::fence`].
    pub fn fenced_like(self, other: &Self) -> Self {
        Self { fence: other.fence.clone(), ..self }
    }

    /// Why a watch through this client or a clone delivers nothing although the server answers, if one does.
    pub fn stalled_watch(&self) -> Option<String> {
        self.stalls.first()
    }

    /// A connection to a pod's port, as `kubectl port-forward` makes one.
    pub async fn forward(&self, pod: &Key, port: u16) -> anyhow::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(self.inner.read().clone(), &pod.namespace);
        let mut forwarder = tokio::time::timeout(self.timeout, pods.portforward(&pod.name, &[port])).await??;
        forwarder.take_stream(port).ok_or_else(|| anyhow::anyhow!("the API server opens no stream"))
    }

    /// A WebSocket that speaks Kubernetes' channel protocol, as for `exec`.
    pub async fn websocket(&self, path: &str) -> Result<kube::client::Connection, Error> {
        let path = format!("{}{path}", self.root.as_deref().unwrap_or_default());
        let (request, inner) = (build(Request::get(path), Vec::new())?, self.inner.read().clone());
        let failed = |error| match error {
            kube::Error::Api(status) => {
                Error::Refused { code: status.code, reason: status.reason, message: status.message }
            }
            other => Error::unreachable(&other),
        };
        self.within_timeout(async { inner.connect(request).await.map_err(failed) }).await
    }

    /// The body at any path as it arrives, with no time limit.
    pub async fn stream(&self, path: &str, accept: &str) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let response = self.open(build(Request::get(path).header(header::ACCEPT, accept), Vec::new())?).await?;
        let data = http_body_util::BodyDataStream::new(response.into_body());
        Ok(Box::pin(futures::TryStreamExt::map_err(data, |error| Error::unreachable(&error))))
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> String {
        self.inner.read().default_namespace().to_owned()
    }

    /// The object, or `None` if it does not exist.
    pub async fn get<T: DeserializeOwned>(&self, resource: &Resource, key: &Key) -> Result<Option<T>, Error> {
        match self.read(&resource.path(key)).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Every object in `scope`. Items of built-in kinds carry no `apiVersion` or `kind`.
    pub async fn list<T: DeserializeOwned>(&self, resource: &Resource, scope: &Scope) -> Result<Vec<T>, Error> {
        Ok(self.list_at(resource, scope).await?.0)
    }

    /// Only the metadata of every object in `scope`.
    pub async fn list_metadata(&self, resource: &Resource, scope: &Scope) -> Result<Vec<ObjectMeta>, Error> {
        #[derive(Deserialize)]
        struct Item {
            metadata: ObjectMeta,
        }
        let pages = self.pages::<Page<Item>>(resource, scope, METADATA_ONLY, |page| &page.metadata.r#continue).await?;
        Ok(pages.into_iter().flat_map(|page| page.items.unwrap_or_default()).map(|item| item.metadata).collect())
    }

    /// Also gives the version at which the list was read.
    pub(crate) async fn list_at<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        scope: &Scope,
    ) -> Result<(Vec<T>, u64), Error> {
        let pages = self.pages::<Page<T>>(resource, scope, JSON, |page| page.metadata.r#continue.as_str()).await?;
        let version = pages.last().map_or(0, |page| ordinal(&page.metadata.resource_version));
        Ok((pages.into_iter().flat_map(|page| page.items.unwrap_or_default()).collect(), version))
    }

    /// Every page of one list, in the media type `accept`. `next_of` finds a page's `continue`.
    pub async fn pages<P: DeserializeOwned>(
        &self,
        resource: &Resource,
        scope: &Scope,
        accept: &str,
        next_of: fn(&P) -> &str,
    ) -> Result<Vec<P>, Error> {
        let (mut pages, mut limit) = (Vec::new(), PAGE_SIZE);
        loop {
            let next = pages.last().map_or("", next_of).to_owned();
            let path = format!("{}limit={limit}&continue={}", scope.query(resource), escape(&next));
            let body = match self.fetch(&path, accept).await {
                // etcd has compacted the revision of the earlier pages. A list without a limit cannot expire.
                Err(Error::Refused { code: 410, .. }) if !pages.is_empty() && limit != 0 => {
                    (pages, limit) = (Vec::new(), 0);
                    continue;
                }
                body => body?,
            };
            let page = serde_json::from_slice(&body)?;
            let is_last = next_of(&page).is_empty();
            pages.push(page);
            if is_last {
                return Ok(pages);
            }
        }
    }

    pub(crate) async fn page(&self, resource: &Resource, scope: &Scope, next: &str) -> Result<Bytes, Error> {
        self.page_as(resource, scope, next, JSON).await
    }

    /// One page of a list, in the media type `accept`. `next` is the `continue` of the page before, or empty.
    pub async fn page_as(&self, resource: &Resource, scope: &Scope, next: &str, accept: &str) -> Result<Bytes, Error> {
        let path = format!("{}limit={PAGE_SIZE}&continue={}", scope.query(resource), escape(next));
        self.fetch(&path, accept).await
    }

    /// The JSON at any path.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.fetch(path, JSON).await?)?)
    }

    /// The body at any path, in the media type `accept`.
    pub async fn fetch(&self, path: &str, accept: &str) -> Result<Bytes, Error> {
        self.call(build(Request::get(path).header(header::ACCEPT, accept), Vec::new())?).await
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        self.post(&resource.collection(namespace), object).await
    }

    /// Creates an object or subresource at any path.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, object: &impl Serialize) -> Result<T, Error> {
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&{NO_WARNINGS}");
        Ok(serde_json::from_slice(&self.write(Method::POST, path, JSON, serde_json::to_vec(object)?).await?)?)
    }

    /// Replaces the object or subresource at `path`, provided that it still has the body's `resourceVersion`.
    pub async fn replace<T: DeserializeOwned>(&self, path: &str, object: &impl Serialize) -> Result<T, Error> {
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&{NO_WARNINGS}");
        Ok(serde_json::from_slice(&self.write(Method::PUT, path, JSON, serde_json::to_vec(object)?).await?)?)
    }

    /// Patches the object or subresource at `path`. A `resourceVersion` or `uid` in the body is a precondition.
    pub async fn patch<T: DeserializeOwned>(&self, path: &str, kind: Patch, body: &Value) -> Result<T, Error> {
        let (content_type, force) = match kind {
            Patch::Merge => ("application/merge-patch+json", ""),
            Patch::Json => ("application/json-patch+json", ""),
            Patch::Apply => ("application/apply-patch+yaml", "&force=true"),
        };
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&{NO_WARNINGS}{force}");
        let body = match kind {
            Patch::Apply => yaml_safe(serde_json::to_string(body)?),
            Patch::Merge | Patch::Json => serde_json::to_string(body)?,
        };
        Ok(serde_json::from_slice(&self.write(Method::PATCH, path, content_type, body.into_bytes()).await?)?)
    }

    /// Asks for the object's deletion, leaving its dependents to the garbage collector. One that is gone is no error.
    pub async fn delete(&self, resource: &Resource, key: &Key, only_if: Precondition<'_>) -> Result<(), Error> {
        self.delete_with("Background", resource, key, only_if).await
    }

    /// The same, but the object stays, as terminating, until its dependents are gone.
    pub async fn delete_in_foreground(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: Precondition<'_>,
    ) -> Result<(), Error> {
        self.delete_with("Foreground", resource, key, only_if).await
    }

    async fn delete_with(
        &self,
        policy: &str,
        resource: &Resource,
        key: &Key,
        only_if: Precondition<'_>,
    ) -> Result<(), Error> {
        let preconditions = match only_if {
            Precondition::None => Value::Null,
            Precondition::Uid(uid) => json!({"uid": uid}),
            Precondition::Version(version) => json!({"resourceVersion": version}),
        };
        let options = json!({"propagationPolicy": policy, "preconditions": preconditions});
        match self.write(Method::DELETE, resource.path(key), JSON, serde_json::to_vec(&options)?).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends any request, with the client's credentials, and returns once the response's head has arrived.
    ///
    /// The status is not examined and the body has no time limit, so this suits watches, proxies and upgrades.
    pub async fn send(&self, mut request: Request<Vec<u8>>) -> Result<Response<Body>, Error> {
        if let Some(fence) = self.fence.as_ref().filter(|_| request.method() != Method::GET)
            && !fence.lets_pass().await
        {
            return Err(Error::NotLeading);
        }
        if let Some(root) = &self.root {
            let moved = format!("{root}{}", request.uri()).parse::<http::Uri>();
            *request.uri_mut() =
                moved.map_err(|error| Error::Malformed(format!("cannot build the request: {error}")))?;
        }
        let inner = self.inner.read().clone();
        self.within_timeout(async { inner.send(request.map(Body::from)).await.map_err(|e| Error::unreachable(&e)) })
            .await
    }

    /// Sends any request, and returns the whole body of a successful response.
    pub async fn call(&self, request: Request<Vec<u8>>) -> Result<Bytes, Error> {
        Ok(self.exchange(request).await?.into_body())
    }

    /// The same, with the response's head.
    pub(crate) async fn exchange(&self, request: Request<Vec<u8>>) -> Result<Response<Bytes>, Error> {
        let (head, body) = self.admitted(request, Filling::Wait).await?.into_parts();
        let body =
            self.within_timeout(async { body.collect_bytes().await.map_err(|error| Error::unreachable(&error)) });
        Ok(Response::from_parts(head, body.await?))
    }

    /// A successful response, with its body still streaming.
    pub(crate) async fn open(&self, request: Request<Vec<u8>>) -> Result<Response<Body>, Error> {
        self.admitted(request, Filling::Fail).await
    }

    /// Sends the request until the server stops throttling it.
    async fn admitted(&self, request: Request<Vec<u8>>, filling: Filling) -> Result<Response<Body>, Error> {
        let mut waited = Duration::ZERO;
        loop {
            let (head, body) = self.send(request.clone()).await?.into_parts();
            if head.status.is_success() {
                return Ok(Response::from_parts(head, body));
            }
            let text = self.within_timeout(async { Ok(body.collect_bytes().await.unwrap_or_default()) }).await?;
            let refusal = Error::refused(head.status.as_u16(), &text);
            let Some(pause) = throttling::pause(&refusal, &head.headers, waited, filling) else { return Err(refusal) };
            // A pause that is too long is still begun, or the caller's own retry would come at once.
            let left = self.timeout.saturating_sub(waited);
            tokio::time::sleep(pause.min(left)).await;
            if pause > left {
                return Err(refusal);
            }
            waited += pause;
        }
    }

    async fn write(&self, method: Method, path: String, content_type: &str, body: Vec<u8>) -> Result<Bytes, Error> {
        let head = Request::builder().method(method).uri(path);
        self.call(build(head.header(header::CONTENT_TYPE, content_type).header(header::ACCEPT, JSON), body)?).await
    }

    async fn within_timeout<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::time::timeout(self.timeout, call).await.unwrap_or(Err(Error::TimedOut(self.timeout)))
    }
}

pub(crate) fn build(head: http::request::Builder, body: Vec<u8>) -> Result<Request<Vec<u8>>, Error> {
    let head = head.header(header::USER_AGENT, concat!("navarch/", env!("CARGO_PKG_VERSION")));
    head.body(body).map_err(|error| Error::Malformed(format!("cannot build the request: {error}")))
}

/// The server reads an apply patch as YAML, which refuses or folds some characters that JSON allows unescaped.
fn yaml_safe(json: String) -> String {
    let unsafe_in_yaml =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(unsafe_in_yaml) {
        return json;
    }
    json.chars().map(|c| if unsafe_in_yaml(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use parking_lot::Mutex;
    use tokio::time::Instant;

    use super::*;

    /// Lists numbers from a server that gives these answers in turn, each with a `Retry-After` of 3 s. Also returns
    /// the second and the paging of each request.
    async fn list(answers: &[(u16, &'static str)]) -> (Result<Vec<u32>, Error>, Vec<String>) {
        let (answers, log, start) = (answers.to_vec(), Arc::new(Mutex::new(Vec::new())), Instant::now());
        let requests = log.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let mut log = log.lock();
            let (code, body) = answers[log.len().min(answers.len() - 1)];
            let uri = request.uri().to_string();
            log.push(format!("{} {}", start.elapsed().as_secs(), uri.split_once("limit=").unwrap().1));
            let response = Response::builder().status(code).header(header::RETRY_AFTER, "3");
            std::future::ready(Ok::<_, Infallible>(response.body(Body::from(body.as_bytes().to_vec())).unwrap()))
        });
        let client = Client::new(kube::Client::new(server, "default")).with_timeout(Duration::from_secs(7));
        let listed = client.list(&Resource::PODS, &Scope::all()).await;
        let requests = requests.lock().clone();
        (listed, requests)
    }

    const WHOLE: (u16, &str) = (200, r#"{"metadata": {}, "items": [1, 2]}"#);

    #[tokio::test(start_paused = true)]
    async fn a_throttled_request_is_sent_again_when_the_server_says_but_not_for_ever() {
        let (listed, requests) = list(&[(429, ""), WHOLE]).await;
        assert_eq!(listed.unwrap(), [1, 2]);
        assert_eq!(requests, ["0 250&continue=", "3 250&continue="]);

        let (listed, requests) = list(&[(429, "")]).await;
        assert_eq!((listed.unwrap_err().code(), requests.len()), (Some(429), 3));
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_whose_continue_token_expires_is_read_again_whole() {
        let first = (200, r#"{"metadata": {"continue": "next"}, "items": [1]}"#);
        let (listed, requests) = list(&[first, (410, ""), WHOLE]).await;
        assert_eq!(listed.unwrap(), [1, 2]);
        assert_eq!(requests, ["0 250&continue=", "0 250&continue=next", "0 0&continue="]);
    }

    #[test]
    fn an_apply_patch_escapes_what_yaml_would_misread() {
        let value = json!("é\u{7f}\u{85}\u{2028}");
        let sent = yaml_safe(value.to_string());
        assert_eq!(sent, r#""é\u007f\u0085\u2028""#);
        assert_eq!(serde_json::from_str::<Value>(&sent).unwrap(), value);
    }
}
