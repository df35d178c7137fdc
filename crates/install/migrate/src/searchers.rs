//! Who would see less in a search. Karmada shows all that is registered to whoever may search, and navarch asks each
//! member as the caller. So each of them is tried, through Karmada's own proxy.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use futures::{StreamExt, stream};
use http::Request;
use navarch_api::cluster::Cluster;
use navarch_api::search::{self, PUBLIC_REGISTRY, Registry};
use navarch_api::{abridge, kinds};
use navarch_membership::objects::resource;
use navarch_planner::search::{Wanted, reach};
use navarch_runtime::{Client, Discovery, Error, Key, METADATA_ONLY, Resource, Scope};
use serde::Deserialize;
use serde_json::Value;

use crate::hub::{items, text};
use crate::inventory::Inventory;
use crate::{Finding, Severity};

const CONCURRENCY: usize = 16;
const NAMED: usize = 5;

pub async fn examine(hub: &Client, inventory: &Inventory) -> anyhow::Result<Vec<Finding>> {
    let registries =
        Vec::from_iter(inventory.of(&PUBLIC_REGISTRY).iter().filter_map(|it| Registry::deserialize(it).ok()));
    if registries.is_empty() {
        return Ok(Vec::new());
    }
    let clusters = Vec::from_iter(inventory.of(&kinds::CLUSTER).iter().filter_map(|it| Cluster::deserialize(it).ok()));
    let lists = lists(&registries, &clusters, &Discovery::read(hub).await.context("cannot list the hub's APIs")?);
    let mut findings = Vec::new();
    for name in lists.keys().filter(|name| clusters.iter().any(|it| it.name() == *name && is_closed(it))) {
        let message = "nobody could search it, since it has no spec.impersonatorSecretRef";
        findings.push(Severity::NotHonoured.of(format_args!("Cluster {name}"), message));
    }
    let (roles, bindings) =
        (list(hub, Resource::CLUSTER_ROLES).await?, list(hub, Resource::CLUSTER_ROLE_BINDINGS).await?);
    let mut users = BTreeMap::from([("Your user".to_owned(), None)]);
    for subject in subjects(&roles, &bindings) {
        let (kind, name, namespace) = (text(&subject["kind"]), text(&subject["name"]), text(&subject["namespace"]));
        match kind {
            "Group" => findings.push(Severity::Note.of(
                format_args!("Group {name}"),
                "in a search, each of its users will see only the clusters whose proxy they may use, and what RBAC \
                 there lets them list",
            )),
            "User" => _ = users.insert(format!("User {name}"), Some(name.to_owned())),
            _ => {
                let user = format!("system:serviceaccount:{namespace}:{name}");
                users.insert(format!("ServiceAccount {namespace}/{name}"), Some(user));
            }
        }
    }
    for (subject, user) in users {
        let tries = lists.iter().map(|(cluster, paths)| refusal(hub, user.as_deref(), cluster, paths));
        let refusals: Vec<_> = stream::iter(Vec::from_iter(tries)).buffered(CONCURRENCY).collect().await;
        let (refusing, causes): (Vec<_>, Vec<_>) = refusals.into_iter().flatten().unzip();
        if let Some(cause) = causes.first() {
            let message = format!(
                "would see less of {} in a search ({cause}); give it clusters/proxy on the hub, and get, list and watch \
                 in those members",
                abridge(&refusing, NAMED)
            );
            findings.push(Severity::NotHonoured.of(subject, message));
        }
    }
    Ok(findings)
}

fn is_closed(cluster: &Cluster) -> bool {
    cluster.spec.impersonator_secret_ref.is_none()
}

async fn list(hub: &Client, resource: Resource) -> anyhow::Result<Vec<Value>> {
    hub.list(&resource, &Scope::all()).await.with_context(|| format!("cannot list the {}", resource.plural))
}

/// For each Ready cluster, the paths that a search of everything would list. Karmada searches only the hub's kinds.
fn lists(registries: &[Registry], clusters: &[Cluster], hub: &Discovery) -> BTreeMap<String, Vec<String>> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for gvk in BTreeSet::from_iter(registries.iter().flat_map(|it| &it.spec.resource_selectors).map(|it| it.gvk())) {
        let Some(served) = hub.find(&gvk.group, &gvk.version, &gvk.kind) else { continue };
        let wanted = Wanted { gvk: &gvk, is_namespaced: served.resource.namespaced, namespace: "" };
        for (cluster, reach) in clusters.iter().zip(reach(registries, clusters, &wanted)).filter(|it| it.0.is_ready()) {
            for namespace in reach.namespaces {
                lists.entry(cluster.name().to_owned()).or_default().push(served.resource.collection(&namespace));
            }
        }
    }
    lists
}

/// Those who may search, but for Kubernetes' and Karmada's own.
fn subjects<'a>(roles: &[Value], bindings: &'a [Value]) -> impl Iterator<Item = &'a Value> {
    let opens_search = |rule: &Value| {
        let has = |field: &str, wanted: &[&str]| items(&rule[field]).any(|it| it == "*" || wanted.contains(&text(it)));
        let resources = ["search/api", "search/apis", "proxying/proxy", "*/proxy"];
        has("apiGroups", &[search::GROUP]) && has("resources", &resources) && has("verbs", &["get"])
    };
    let opening = BTreeSet::from_iter(roles.iter().filter(|role| items(&role["rules"]).any(opens_search)).map(Key::of));
    let is_wanted = move |binding: &&Value| {
        opening.contains(&Key::cluster(text(&binding["roleRef"]["name"])))
            && !Key::of(binding).name.starts_with("system:")
    };
    let all = bindings.iter().filter(is_wanted).flat_map(|binding| items(&binding["subjects"]));
    all.filter(|subject| subject["name"] != "system:masters")
}

/// The cluster and the cause, if it refuses any of the lists. Without a `user`, the one who runs this is tried.
async fn refusal<'a>(hub: &Client, user: Option<&str>, cluster: &'a str, paths: &[String]) -> Option<(&'a str, Error)> {
    let proxy = resource(&kinds::PUBLIC_CLUSTER).path(&Key::cluster(cluster));
    for path in paths {
        let request = Request::get(format!("{proxy}/proxy{path}?limit=1")).header("accept", METADATA_ONLY);
        let request = user.into_iter().fold(request, |request, user| request.header("impersonate-user", user));
        match hub.call(request.body(Vec::new()).ok()?).await {
            Err(error) if error.code() == Some(403) => return Some((cluster, error)),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whoever_is_bound_to_a_role_that_opens_search_is_tried() {
        let role = |name, group, resource| json!({"metadata": {"name": name}, "rules": [{"apiGroups": [group], "resources": [resource], "verbs": ["get"]}]});
        let roles = [role("all", "*", "*"), role("proxy", search::GROUP, "proxying/proxy"), role("pods", "", "pods")];
        let bound = |name, role, user| json!({"metadata": {"name": name}, "roleRef": {"name": role}, "subjects": [{"name": user}]});
        let bindings = [
            bound("a", "all", "ann"),
            bound("b", "proxy", "bob"),
            bound("c", "pods", "cy"),
            bound("system:controller:x", "all", "collector"),
            bound("cluster-admin", "all", "system:masters"),
        ];
        assert_eq!(Vec::from_iter(subjects(&roles, &bindings).map(|it| text(&it["name"]))), ["ann", "bob"]);
    }
}
