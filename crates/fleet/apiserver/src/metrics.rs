//! The metrics APIs of all members as one, for `kubectl top` and for autoscalers outside navarch.
//!
//! The hub's own RBAC decides, so members are read with the hub's account, at exactly the path that it has authorised.
//! A namespace is looked for only in the clusters that it may use.

mod custom;

use axum::extract::Request;
use axum::response::Response;
use http::{Method, StatusCode};
use navarch_api::Gvk;
use navarch_api::metrics::{RESOURCE_GROUP, SOURCE_ANNOTATION};
use navarch_planner::AllowedClusters;
use navarch_runtime::serving::{Failure, reply};
use navarch_runtime::{Key, Resource};
use serde_json::Value;

use crate::caller::Caller;
use crate::describe;
use crate::fanout::{Fanout, Gaps, Part};
use crate::members::Rights;
use crate::proxy::Proxy;
use crate::target::Target;

/// As whom the hub asks, twice a minute, what each of its APIs serves.
const AGGREGATOR: &str = "system:kube-aggregator";
const KINDS: [(&str, &str); 2] = [("nodes", "NodeMetrics"), ("pods", "PodMetrics")];

pub async fn answer(
    proxy: &Proxy,
    caller: &Caller,
    group: &str,
    version: &str,
    request: Request,
) -> Result<Response, Failure> {
    let (head, _) = request.into_parts();
    let (api_version, path) = (format!("{group}/{version}"), head.uri.path());
    let target = Target::of(path);
    let fanout = Fanout { rights: Rights::Hubs, ..proxy.fanout(caller, &head, target.clone().unwrap_or_default()) };
    if head.method != Method::GET || fanout.target.is_watch || fanout.query.is_true("watch") {
        return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "metrics can only be read, and not watched"));
    }
    if path.contains("//") {
        return Err(Failure::bad_request("the path may not have an empty part"));
    }
    match (group, target) {
        (RESOURCE_GROUP, None) => Ok(reply(describe::resource_list(&api_version, KINDS.map(discovered).into()))),
        (RESOURCE_GROUP, Some(target)) => of_resources(fanout, parts(proxy, &target).await?).await,
        // Nobody waits for this answer, so no member is troubled for it.
        (_, None) if caller.user == AGGREGATOR => Ok(reply(describe::resource_list(&api_version, Vec::new()))),
        (_, None) => Ok(custom::names(fanout, parts(proxy, &Target::default()).await?, version).await),
        (_, Some(target)) => {
            let rest = &path["/apis/".len() + api_version.len()..];
            Ok(custom::values(fanout, parts(proxy, &target).await?, version, rest).await)
        }
    }
}

fn discovered((plural, kind): (&str, &str)) -> Value {
    let mut resource = describe::resource(plural, kind, &["get", "list"]);
    resource["namespaced"] = (plural == "pods").into();
    resource
}

async fn of_resources(fanout: Fanout, parts: Vec<Part>) -> Result<Response, Failure> {
    let Target { api_version, plural, name, has_subresource, .. } = &fanout.target;
    let Some((_, kind)) = KINDS.iter().find(|(it, _)| it == plural && !has_subresource) else {
        return Err(Failure::not_found(format!("{api_version} has only nodes and pods")));
    };
    let (is_list, gvk) = (name.is_empty(), Some(Gvk::new(api_version, kind)));
    let fanout = Fanout { annotation: Some(SOURCE_ANNOTATION), gvk, ..fanout };
    if !is_list {
        return Ok(fanout.get(parts, Gaps::default()).await);
    }
    fanout.list(parts, Gaps::default()).await.map_err(|failure| match failure.code {
        StatusCode::NOT_FOUND => Failure::unavailable("no member serves metrics.k8s.io; install metrics-server there"),
        _ => failure,
    })
}

async fn parts(proxy: &Proxy, target: &Target) -> Result<Vec<Part>, Failure> {
    let mut clusters = proxy.members.all().await?;
    if !target.namespace.is_empty() {
        let namespace = proxy.hub.get::<Value>(&Resource::NAMESPACES, &Key::cluster(&target.namespace)).await?;
        let allowed = AllowedClusters::of(namespace.as_ref());
        clusters.retain(|cluster| allowed.keeps(cluster));
    }
    Ok(Part::of_each(clusters, target))
}
