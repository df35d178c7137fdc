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
use navarch_api::kinds::{AGGREGATED, Kind, PUBLIC_CLUSTER};
use navarch_api::search::PUBLIC_REGISTRY;
use navarch_planner::Skips;
use navarch_runtime::Client;
use navarch_tunnel::{Peer, Tunnels};
use percent_encoding::percent_decode_str;
use tokio_util::sync::CancellationToken;

use crate::admission::{Admission, Stage, Warn};
use crate::front_proxy::FrontProxy;
use crate::inspections::Inspections;
use crate::members::Members;
use crate::proxy::Proxy;
use crate::search::Search;
use crate::{conversion, describe, metrics, stored};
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
    search: Search,
    tunnels: Arc<Tunnels>,
    shutdown: CancellationToken,
}

impl Routes {
    pub fn new(hub: Client, skips: Skips, warn: Warn, tunnels: Arc<Tunnels>, shutdown: CancellationToken) -> Self {
        let inspections = Inspections::new(hub.clone(), skips.clone());
        let members = Arc::new(Members::new(hub.clone(), tunnels.clone()));
        let proxy = Proxy { hub: hub.clone(), members, shutdown: shutdown.clone() };
        let (admission, search) = (Admission::new(&hub, skips, warn), Search::new(proxy.clone()));
        Self { hub, admission, front_proxy: FrontProxy::new(), inspections, proxy, search, tunnels, shutdown }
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
            Route::Resources(kind) => reply(describe::resources(kind)),
            Route::Nothing { group_version } => reply(describe::resource_list(group_version, Vec::new())),
            Route::OpenApiV2 => reply(describe::openapi_v2()),
            Route::OpenApiV3Index => reply(describe::openapi_v3_index()),
            Route::OpenApiV3(kind) => reply(describe::openapi_v3(kind)),
            Route::Stored { kind, path } => stored::forward(&self.hub, &caller, kind, path, request).await?,
            Route::Search { path } => self.search.find(&caller, path, request).await?,
            Route::GlobalProxy { path } => self.search.forward(&caller, path, request).await?,
            Route::Metrics { group, version } => metrics::answer(&self.proxy, &caller, group, version, request).await?,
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
    Resources(Kind),
    /// An API that only the members serve, and for which navarch stands in.
    Nothing {
        group_version: &'a str,
    },
    OpenApiV2,
    OpenApiV3Index,
    OpenApiV3(Kind),
    /// `path` is relative to the group version.
    Stored {
        kind: Kind,
        path: &'a str,
    },
    /// Here and in the next, `path` is as for a member.
    Search {
        path: &'a str,
    },
    GlobalProxy {
        path: &'a str,
    },
    Metrics {
        group: &'a str,
        version: &'a str,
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
        let stored = |group, version| AGGREGATED.into_iter().find(|it| (it.group, it.version) == (group, version));
        let route = match path.splitn(5, '/').collect::<Vec<_>>()[..] {
            ["", "openapi", "v2"] => Some(Self::OpenApiV2),
            ["", "openapi", "v3"] => Some(Self::OpenApiV3Index),
            ["", "openapi", "v3", "apis", api] => {
                api.split_once('/').and_then(|it| stored(it.0, it.1)).map(Self::OpenApiV3)
            }
            ["", "apis", group, version, ..] if let Some(kind) = stored(group, version) => {
                Self::within(kind, &path["/apis/".len() + kind.api_version().len()..])
            }
            ["", "apis", group, version, ..] if navarch_api::metrics::SERVED.contains(&(group, version)) => {
                Some(Self::Metrics { group, version })
            }
            ["", "apis", _, _] => Some(Self::Nothing { group_version: &path["/apis/".len()..] }),
            _ => None,
        };
        route.ok_or_else(|| Failure::not_found("the server could not find the requested resource"))
    }

    /// `path` is relative to the version of the API that serves `kind`.
    fn within(kind: Kind, path: &'a str) -> Option<Self> {
        let after = |parts: usize| path.match_indices('/').nth(parts).map_or("/", |(place, _)| &path[place..]);
        Some(match (kind, &path.splitn(5, '/').collect::<Vec<_>>()[..]) {
            (_, [""] | ["", ""]) => Self::Resources(kind),
            (PUBLIC_CLUSTER, ["", "clusters", name, "proxy", ..]) if !name.is_empty() => {
                Self::Proxy { cluster: percent_decode_str(name).decode_utf8_lossy().into_owned(), path: after(3) }
            }
            (PUBLIC_CLUSTER, ["", "namespaces", namespace, INSPECTIONS, question])
                if navarch_api::names::is_dns_label(namespace) =>
            {
                Self::Inspection { namespace, question }
            }
            (PUBLIC_CLUSTER, ["", "clusters", cluster, "attach"]) => Self::Attach { cluster },
            (PUBLIC_REGISTRY, ["", "search", "cache", ..]) => Self::Search { path: after(2) },
            (PUBLIC_REGISTRY, ["", "proxying", _, "proxy", ..]) => Self::GlobalProxy { path: after(3) },
            (_, ["", "watch", plural, ..]) if *plural == kind.plural => Self::Stored { kind, path },
            (_, ["", plural, ..]) if *plural == kind.plural => Self::Stored { kind, path },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(path: &str, expected: Result<Route, u16>) {
        let path = format!("/apis/{}{path}", PUBLIC_CLUSTER.api_version());
        assert_eq!(Route::of(&path).map_err(|failure| failure.code.as_u16()), expected);
    }

    #[test]
    fn the_proxy_passes_the_rest_of_the_path_as_it_is() {
        check("/clusters/eu/proxy", Ok(Route::Proxy { cluster: "eu".into(), path: "/" }));
        check("/clusters/%2A/proxy/api/a%20b/", Ok(Route::Proxy { cluster: "*".into(), path: "/api/a%20b/" }));
        check("/clusters/eu/proxy/attach", Ok(Route::Proxy { cluster: "eu".into(), path: "/attach" }));
        check("/clusters/proxy/status", Ok(Route::Stored { kind: PUBLIC_CLUSTER, path: "/clusters/proxy/status" }));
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
