//! `clusters/NAME/proxy`: a member's API, as the caller.
//!
//! The member sees the hub's impersonator account acting as the caller, so its own RBAC decides. Answers are streamed,
//! and an upgraded connection is carried as bytes, whatever its protocol.

mod fleet;
mod members;

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use http::{HeaderValue, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use navarch_runtime::Client;
use navarch_tunnel::{Tunnels, splice};
use tokio_util::sync::CancellationToken;

use self::members::Members;
use crate::caller::Caller;
use crate::message::Outgoing;
use navarch_runtime::serving::{self, Failure, MIB};

const BODY_LIMIT: usize = 16 * MIB;
/// The name that stands for every cluster.
const ALL: &str = "*";

pub struct Proxy {
    hub: Client,
    members: Members,
    shutdown: CancellationToken,
}

impl Proxy {
    pub fn new(hub: Client, tunnels: Arc<Tunnels>, shutdown: CancellationToken) -> Self {
        Self { members: Members::new(hub.clone(), tunnels), hub, shutdown }
    }

    pub async fn forward(
        &self,
        caller: &Caller,
        cluster: &str,
        path: &str,
        request: Request,
    ) -> Result<Response, Failure> {
        let (mut head, body) = request.into_parts();
        let query = head.uri.query();
        let mut outgoing = Outgoing {
            target: query.map_or_else(|| path.to_owned(), |query| format!("{path}?{query}")),
            headers: caller.on_member(&head.headers),
            body: serving::read(body, BODY_LIMIT).await?.into(),
            method: head.method,
        };
        let member = match (cluster, fleet::Subject::of(path)) {
            (ALL, fleet::Subject::Server) => {
                return Outgoing { headers: caller.on_hub(&head.headers), ..outgoing }.send(&self.hub).await;
            }
            (ALL, fleet::Subject::Collection) => return fleet::list(&self.members, outgoing).await,
            (ALL, fleet::Subject::Object(path)) => fleet::locate(&self.members, &outgoing, &path).await?,
            (name, _) => self.members.get(name).await?,
        };
        let upgrade = head.headers.get(header::UPGRADE).zip(head.extensions.remove::<OnUpgrade>());
        if let Some((protocol, _)) = &upgrade {
            outgoing.headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            outgoing.headers.insert(header::UPGRADE, (*protocol).clone());
        }
        let mut response = member.send(outgoing).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some((_, downstream)) = upgrade
        {
            let upstream = hyper::upgrade::on(&mut response);
            tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(async move {
                match tokio::try_join!(downstream, upstream) {
                    Ok((downstream, upstream)) => splice(downstream, upstream).await,
                    Err(error) => tracing::debug!(cluster = member.name, "an upgrade failed: {error}"),
                }
            }));
        }
        Ok(response)
    }
}
