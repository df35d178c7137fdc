//! Sends each request to its handler.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::Method;
use navarch_api::keys::{INSPECTIONS, webhook};
use navarch_planner::Skips;
use navarch_runtime::Client;
use navarch_tunnel::{Peer, Tunnels};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::admission::{Admission, Stage, Warn};
use crate::clusters::{self, describe};
use crate::conversion;
use crate::front_proxy::FrontProxy;
use crate::inspections::Inspections;
use crate::proxy::Proxy;
use navarch_runtime::serving::{Failure, reply};
use navarch_runtime::tls::PeerChain;

/// At shutdown, the time in which a streamed answer may still end by itself.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

pub struct Routes {
    hub: Client,
    admission: Admission,
    front_proxy: FrontProxy,
    inspections: Inspections,
    proxy: Proxy,
    tunnels: Arc<Tunnels>,
    shutdown: CancellationToken,
}

impl Routes {
    pub fn new(hub: Client, skips: Skips, warn: Warn, tunnels: Arc<Tunnels>, shutdown: CancellationToken) -> Self {
        let inspections = Inspections::new(hub.clone(), skips.clone());
        let (admission, proxy) =
            (Admission::new(&hub, skips, warn), Proxy::new(hub.clone(), tunnels.clone(), shutdown.clone()));
        Self { hub, admission, front_proxy: FrontProxy::new(), inspections, proxy, tunnels, shutdown }
    }

    pub async fn follow_hub(&self) -> Infallible {
        tokio::select! {
            never = self.front_proxy.follow(&self.hub) => never,
            never = self.tunnels.follow_hub() => never,
        }
    }

    pub async fn answer(&self, request: Request, peer: &PeerChain) -> Response {
        let answer = match (request.method(), request.uri().path()) {
            (&Method::POST, webhook::MUTATE) => self.admission.review(Stage::Mutate, request.into_body()).await,
            (&Method::POST, webhook::VALIDATE) => self.admission.review(Stage::Validate, request.into_body()).await,
            (&Method::POST, webhook::AUTHORIZE) => self.admission.review(Stage::Authorize, request.into_body()).await,
            (&Method::POST, webhook::PROTECT) => self.admission.review(Stage::Protect, request.into_body()).await,
            (&Method::POST, webhook::SILENCE) => self.admission.review(Stage::Silence, request.into_body()).await,
            (&Method::POST, webhook::ADMIT_JOIN) => self.admission.review(Stage::AdmitJoin, request.into_body()).await,
            (&Method::POST, webhook::CONVERT) => conversion::review(request.into_body(), conversion::of_binding).await,
            (&Method::POST, webhook::RELABEL) => conversion::review(request.into_body(), conversion::relabel).await,
            (&Method::POST, path) if let Some(refusal) = navarch_api::refusals::at(path) => {
                self.admission.review(Stage::Refuse(refusal), request.into_body()).await
            }
            _ => self.aggregated(request, peer).await,
        };
        answer.into_response()
    }

    /// The hub has already authorised the caller for the request's path.
    async fn aggregated(&self, mut request: Request, peer: &PeerChain) -> Result<Response, Failure> {
        let caller = self.front_proxy.authenticate(peer, request.headers_mut()).await?;
        let path = request.uri().path().to_owned();
        let response = match Route::of(&path)? {
            Route::Resources => reply(describe::resources()),
            Route::Nothing { group_version } => reply(
                json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": group_version, "resources": []}),
            ),
            Route::OpenApiV2 => reply(describe::openapi_v2()),
            Route::OpenApiV3Index => reply(describe::openapi_v3_index()),
            Route::OpenApiV3 => reply(describe::openapi_v3()),
            Route::Clusters { path } => clusters::forward(&self.hub, &caller, path, request).await?,
            Route::Inspection { namespace, question } => {
                self.inspections.answer(&caller, namespace, question, request).await?
            }
            Route::Attach { cluster } => {
                self.tunnels.attach(cluster, Peer { user: &caller.user, groups: &caller.groups }, request).await
            }
            Route::Proxy { cluster, path } => self.proxy.forward(&caller, &cluster, path, request).await?,
        };
        Ok(self.ending_at_shutdown(response))
    }

    /// A watch never ends by itself. Its client resumes it, here or at another replica.
    fn ending_at_shutdown(&self, response: Response) -> Response {
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        let shutdown = self.shutdown.clone();
        let end = async move {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(end)))
    }
}

#[derive(Debug, PartialEq)]
enum Route<'a> {
    Resources,
    /// An API that only the members serve, and for which navarch stands in.
    Nothing {
        group_version: &'a str,
    },
    OpenApiV2,
    OpenApiV3Index,
    OpenApiV3,
    /// `path` is relative to the group version.
    Clusters {
        path: &'a str,
    },
    Inspection {
        namespace: &'a str,
        question: &'a str,
    },
    /// The way into a Pull cluster's tunnel.
    Attach {
        cluster: &'a str,
    },
    /// `path` is the one for the member, and is still percent-encoded.
    Proxy {
        cluster: String,
        path: &'a str,
    },
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Result<Self, Failure> {
        // The hub authorised the path as it is written, so no server behind us may resolve it to another.
        if percent_decode_str(path).decode_utf8_lossy().split(['/', '\\']).any(|part| part == "." || part == "..") {
            return Err(Failure::bad_request("the path may not contain `.` or `..`"));
        }
        let unknown = || Failure::not_found("the server could not find the requested resource");
        match path {
            "/openapi/v2" => return Ok(Self::OpenApiV2),
            "/openapi/v3" => return Ok(Self::OpenApiV3Index),
            _ if path.strip_prefix("/openapi/v3") == Some(clusters::PUBLIC_ROOT) => return Ok(Self::OpenApiV3),
            clusters::PUBLIC_ROOT => {}
            _ if let Some(group_version) = path.strip_prefix("/apis/").filter(|rest| rest.split('/').count() == 2) => {
                return Ok(Self::Nothing { group_version });
            }
            _ => {}
        }
        let path = path.strip_prefix(clusters::PUBLIC_ROOT).ok_or_else(unknown)?;
        match path.splitn(5, '/').collect::<Vec<_>>()[..] {
            [""] | ["", ""] => Ok(Self::Resources),
            ["", "clusters", name, "proxy", ..] if !name.is_empty() => {
                let cluster = percent_decode_str(name).decode_utf8_lossy().into_owned();
                let path = &path["/clusters//proxy".len() + name.len()..];
                Ok(Self::Proxy { cluster, path: if path.is_empty() { "/" } else { path } })
            }
            ["", "namespaces", namespace, INSPECTIONS, question] if navarch_api::names::is_dns_label(namespace) => {
                Ok(Self::Inspection { namespace, question })
            }
            ["", "clusters", cluster, "attach"] => Ok(Self::Attach { cluster }),
            ["", "clusters", ..] | ["", "watch", "clusters", ..] => Ok(Self::Clusters { path }),
            _ => Err(unknown()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(path: &str, expected: Result<Route, u16>) {
        let path = format!("{}{path}", clusters::PUBLIC_ROOT);
        assert_eq!(Route::of(&path).map_err(|failure| failure.code.as_u16()), expected);
    }

    #[test]
    fn the_proxy_passes_the_rest_of_the_path_as_it_is() {
        check("/clusters/eu/proxy", Ok(Route::Proxy { cluster: "eu".into(), path: "/" }));
        check("/clusters/%2A/proxy/api/a%20b/", Ok(Route::Proxy { cluster: "*".into(), path: "/api/a%20b/" }));
        check("/clusters/eu/proxy/attach", Ok(Route::Proxy { cluster: "eu".into(), path: "/attach" }));
        check("/clusters/proxy/status", Ok(Route::Clusters { path: "/clusters/proxy/status" }));
    }

    #[test]
    fn no_path_leaves_its_prefix() {
        for path in
            ["/clusters/eu/proxy/../../us/proxy", "/clusters/eu/proxy/%2e%2E/x", "/clusters/..%2f..", "/clusters/."]
        {
            check(path, Err(400));
        }
        check("x/clusters", Err(404));
        check("/secrets", Err(404));
    }
}
