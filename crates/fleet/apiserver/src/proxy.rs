//! `clusters/NAME/proxy`: a member's API, as the caller. With `*` for the name, all members as one.
//!
//! The member sees the hub's impersonator account acting as the caller, so its own RBAC decides. Answers are streamed,
//! and an upgraded connection is carried as bytes, whatever its protocol.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use navarch_api::cluster::Cluster;
use navarch_api::keys::label;
use navarch_runtime::Client;
use navarch_runtime::serving::{Failure, JSON};
use navarch_tunnel::splice;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::caller::Caller;
use crate::fanout::{Fanout, Gaps, Part};
use crate::members::{Members, Rights};
use crate::message::Outgoing;
use crate::target::{Query, Target};

/// The name that stands for every cluster.
const ALL: &str = "*";

#[derive(Clone)]
pub struct Proxy {
    pub hub: Client,
    pub members: Arc<Members>,
    pub shutdown: CancellationToken,
}

impl Proxy {
    pub async fn forward(
        &self,
        caller: &Caller,
        cluster: &str,
        path: &str,
        request: Request,
    ) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        if cluster == ALL {
            return self.to_all(caller, head, body, path).await;
        }
        let outgoing = Outgoing::of(&head, body, path, caller.on_member(&head.headers)).await?;
        self.to_member(&self.members.cluster(cluster).await?, head, outgoing).await
    }

    pub async fn to_hub(&self, caller: &Caller, head: Parts, body: Body, path: &str) -> Result<Response, Failure> {
        let outgoing = Outgoing::of(&head, body, path, caller.on_hub(&head.headers)).await?;
        self.carry(head, outgoing, |outgoing| outgoing.send(&self.hub)).await
    }

    pub async fn to_member(&self, cluster: &Cluster, head: Parts, outgoing: Outgoing) -> Result<Response, Failure> {
        let member = self.members.connect(cluster, Rights::Callers).await?;
        self.carry(head, outgoing, |outgoing| member.send(outgoing)).await
    }

    /// Asks members as the caller, and leaves their objects as they are.
    pub fn fanout(&self, caller: &Caller, head: &Parts, target: Target) -> Fanout {
        let (members, headers, query) = (self.members.clone(), caller.on_member(&head.headers), Query::of(&head.uri));
        let rights = Rights::Callers;
        Fanout { members, rights, headers, target, query, tries_unready: false, annotation: None, gvk: None }
    }

    async fn to_all(&self, caller: &Caller, head: Parts, body: Body, path: &str) -> Result<Response, Failure> {
        let Some(target) = Target::of(path) else { return self.to_hub(caller, head, body, path).await };
        let fanout = Fanout { tries_unready: true, ..self.fanout(caller, &head, target) };
        let is_collection = fanout.target.name.is_empty();
        if is_collection && (head.method != Method::GET || fanout.target.is_watch || fanout.query.is_true("watch")) {
            let message = "a collection can only be listed in all clusters at once; name one cluster for anything else";
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        let parts = Part::of_each(self.members.all().await?, &fanout.target);
        if parts.is_empty() {
            return Err(Failure::not_found("the hub has no clusters"));
        }
        if is_collection {
            return fanout.list(parts, Gaps::default()).await;
        }
        let outgoing = Outgoing::of(&head, body, path, fanout.headers.clone()).await?;
        Ok(self.to_holder(fanout, parts, Gaps::default(), head, |_| Ok(outgoing)).await)
    }

    /// Sends a request to the one member that has its object. `request` is given that member's name.
    pub async fn to_holder(
        &self,
        fanout: Fanout,
        parts: Vec<Part>,
        mut gaps: Gaps,
        head: Parts,
        request: impl FnOnce(&str) -> Result<Outgoing, Failure>,
    ) -> Response {
        let fanout = Fanout { query: Query::default(), ..fanout }.accepting(JSON);
        let answer = async {
            let (holder, object) = fanout.locate(parts, &mut gaps).await?;
            // The caller may mean an object of the same name in the cluster that does not answer.
            if let Some(silent) = gaps.silent().filter(|_| head.method == Method::DELETE) {
                let (cause, name, path) = (&silent.message, holder.cluster.name(), fanout.direct_path(&holder));
                return Err(Failure::unavailable(format!(
                    "nothing was deleted, since another cluster may have this name too ({cause}); to delete the one \
                     in {name}, use {path}"
                )));
            }
            let object: Value = serde_json::from_str(object.get()).unwrap_or_default();
            let is_edit = [Method::PUT, Method::PATCH, Method::DELETE].contains(&head.method);
            if is_edit && object["metadata"]["labels"][label::MANAGED] == "true" {
                gaps.notes.push(format!(
                    "the hub delivers this object to {}, and may undo the change; edit it on the hub, or protect the \
                     copy with `navarch hold`",
                    holder.cluster.name()
                ));
            }
            self.to_member(&holder.cluster, head, request(holder.cluster.name())?).await
        };
        let answer = answer.await;
        gaps.warn(answer)
    }

    async fn carry<F>(
        &self,
        mut head: Parts,
        mut outgoing: Outgoing,
        send: impl FnOnce(Outgoing) -> F,
    ) -> Result<Response, Failure>
    where
        F: Future<Output = Result<Response, Failure>>,
    {
        let upgrade = head.headers.get(header::UPGRADE).zip(head.extensions.remove::<OnUpgrade>());
        if let Some((protocol, _)) = &upgrade {
            outgoing.headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            outgoing.headers.insert(header::UPGRADE, (*protocol).clone());
        }
        let mut response = send(outgoing).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some((_, downstream)) = upgrade
        {
            let upstream = hyper::upgrade::on(&mut response);
            tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(async move {
                match tokio::try_join!(downstream, upstream) {
                    Ok((downstream, upstream)) => splice(downstream, upstream).await,
                    Err(error) => tracing::debug!("an upgrade failed: {error}"),
                }
            }));
        }
        Ok(response)
    }
}
