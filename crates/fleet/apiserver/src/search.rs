//! The search API and the global proxy: the members that the ResourceRegistries name, as one API.
//!
//! A registry is a scope, and is read for each request. A caller needs the right to search, which the hub has checked,
//! each cluster's proxy, and that member's consent.

mod changes;
mod scope;
mod write;

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use futures::StreamExt;
use http::request::Parts;
use http::{Method, StatusCode};
use navarch_api::search::SOURCE_ANNOTATION;
use navarch_runtime::User;
use navarch_runtime::serving::{Failure, JSON};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use self::changes::Changes;
use self::scope::{Scope, Scopes};
use crate::caller::Caller;
use crate::fanout::{Fanout, Part};
use crate::message::Outgoing;
use crate::proxy::Proxy;
use crate::target::Target;

pub struct Search {
    proxy: Proxy,
    scopes: Arc<Scopes>,
    changes: Changes,
}

impl Search {
    pub fn new(proxy: Proxy) -> Self {
        let scopes = Arc::new(Scopes::new(proxy.hub.clone(), proxy.members.clone()));
        Self { scopes, changes: Changes::new(proxy.hub.clone()), proxy }
    }

    /// `search/cache/PATH`, whose answer is always a list.
    pub async fn find(&self, caller: &Caller, path: &str, request: Request) -> Result<Response, Failure> {
        let (head, _) = request.into_parts();
        if head.method != Method::GET {
            return Err(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "a search only reads; write through the global proxy",
            ));
        }
        let target = Target::of(path).filter(|target| !target.has_subresource).ok_or_else(|| {
            Failure::bad_request("a search names a kind, as in search/cache/apis/apps/v1/namespaces/shop/deployments")
        })?;
        let scope = self.scopes.of(&target, &caller.user(), "get").await?;
        if scope.gvk.is_none() {
            let Target { api_version, plural, .. } = &target;
            return Err(Failure::not_found(format!("neither the hub nor a member serves {plural} in {api_version}")));
        }
        let fanout = self.fanout(caller, &head, target, &scope).accepting(JSON);
        match fanout.target.name.is_empty() || fanout.target.is_watch {
            true => self.read_all(caller.user(), fanout, scope).await,
            false => fanout.get_each(scope.parts, scope.gaps).await,
        }
    }

    /// `proxying/NAME/proxy/PATH`, which behaves as an API server. What no registry names is the hub's to answer.
    pub async fn forward(&self, caller: &Caller, path: &str, request: Request) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        let Some(target) = Target::of(path) else { return self.proxy.to_hub(caller, head, body, path).await };
        let scope = self.scopes.of(&target, &caller.user(), verb(&head.method)).await?;
        if !scope.is_registered {
            return self.proxy.to_hub(caller, head, body, path).await;
        }
        let fanout = self.fanout(caller, &head, target, &scope);
        let Target { name, has_subresource, is_watch, .. } = &fanout.target;
        if head.method == Method::GET && (name.is_empty() || *is_watch) {
            self.read_all(caller.user(), fanout, scope).await
        } else if name.is_empty() {
            let outgoing = Outgoing::of(&head, body, path, fanout.headers.clone()).await?;
            self.put_back(scope, head, outgoing).await
        } else if head.method == Method::GET && !has_subresource {
            Ok(fanout.get(scope.parts, scope.gaps).await)
        } else {
            let outgoing = Outgoing::of(&head, body, path, fanout.headers.clone()).await?;
            let request = |cluster: &str| write::for_member(outgoing, cluster);
            Ok(self.proxy.to_holder(fanout, scope.parts, scope.gaps, head, request).await)
        }
    }

    /// Creates only an object that names its cluster. `kubectl replace --force` has just deleted it there.
    async fn put_back(&self, scope: Scope, head: Parts, outgoing: Outgoing) -> Result<Response, Failure> {
        let object: Value = serde_json::from_slice(&outgoing.body).unwrap_or_default();
        let source =
            object["metadata"]["annotations"][SOURCE_ANNOTATION].as_str().filter(|_| head.method == Method::POST);
        let Some(Part { cluster, .. }) = scope.parts.iter().find(|part| source == Some(part.cluster.name())) else {
            let message = format!(
                "a ResourceRegistry names this kind, so it cannot be created, or deleted as a collection, here; use the \
                 hub or clusters/NAME/proxy, or name one of the registry's clusters in the annotation {SOURCE_ANNOTATION}"
            );
            return Ok(scope.gaps.warn(Failure::new(StatusCode::METHOD_NOT_ALLOWED, message)));
        };
        self.proxy.to_member(cluster, head, write::for_member(outgoing, cluster.name())?).await
    }

    fn fanout(&self, caller: &Caller, head: &Parts, target: Target, scope: &Scope) -> Fanout {
        Fanout {
            annotation: Some(SOURCE_ANNOTATION),
            gvk: scope.gvk.clone(),
            ..self.proxy.fanout(caller, head, target)
        }
    }

    async fn read_all(&self, user: User, mut fanout: Fanout, scope: Scope) -> Result<Response, Failure> {
        if !fanout.target.is_watch && !fanout.query.is_true("watch") {
            return fanout.list_in_pages(scope.parts, scope.gaps).await;
        }
        let name = std::mem::take(&mut fanout.target.name);
        if !name.is_empty() {
            let selector = format!("metadata.name={}", percent_decode_str(&name).decode_utf8_lossy());
            fanout.query = fanout.query.with("fieldSelector", selector);
        }
        let asked = Arc::new((self.scopes.clone(), fanout.target.clone(), user));
        let scopes = self.changes.subscribe().then(move |()| {
            let asked = asked.clone();
            async move { asked.0.insist(&asked.1, &asked.2).await }
        });
        fanout.watch(scope.parts, scope.gaps, scopes).await
    }
}

/// As the hub would ask it of `clusters/proxy`.
fn verb(method: &Method) -> &'static str {
    match *method {
        Method::GET | Method::HEAD => "get",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "create",
    }
}
