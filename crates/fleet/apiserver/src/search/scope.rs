//! Whom a search asks: the registries' scope, less the clusters whose proxy is closed to the caller.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use navarch_api::Gvk;
use navarch_api::cluster::Cluster;
use navarch_api::search::{REGISTRY, Registry};
use navarch_membership::objects::resource;
use navarch_membership::proxy_use;
use navarch_planner::search::{self, Wanted};
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Resource, User};

use crate::fanout::{self, Gaps, Part};
use crate::kinds::{AGE_TO_OBJECT, AGE_TO_PASS, Kinds};
use crate::members::{Members, about};
use crate::target::Target;

const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub struct Scopes {
    hub: Client,
    members: Arc<Members>,
    kinds: Kinds,
}

#[derive(Default)]
pub struct Scope {
    /// `None` if no server is known to have the resource.
    pub gvk: Option<Gvk>,
    pub is_registered: bool,
    pub parts: Vec<Part>,
    pub gaps: Gaps,
}

impl Scopes {
    pub fn new(hub: Client, members: Arc<Members>) -> Self {
        Self { kinds: Kinds::new(hub.clone()), hub, members }
    }

    pub async fn of(&self, target: &Target, user: &User, verb: &str) -> Result<Scope, Failure> {
        let registries: Vec<Registry> = self.hub.list(&resource(&REGISTRY), &navarch_runtime::Scope::all()).await?;
        let on_hub = self.on_hub(target).await?;
        let hubs_kind = on_hub.as_ref().map(|it| Gvk::new(&target.api_version, &it.kind));
        if hubs_kind.as_ref().is_some_and(|gvk| !search::is_registered(&registries, gvk)) {
            return Ok(Scope { gvk: hubs_kind, gaps: out_of_scope(target), ..Scope::default() });
        }
        let clusters = self.members.all().await?;
        let members_kind = || clusters.iter().find_map(|it| search::kind_in(it, &target.api_version, &target.plural));
        let Some(gvk) = hubs_kind.or_else(|| Some(Gvk::new(&target.api_version, members_kind()?))) else {
            return Ok(Scope::default());
        };
        let is_namespaced = on_hub.is_none_or(|it| it.namespaced);
        let mut parts =
            parts(&registries, &clusters, &Wanted { gvk: &gvk, is_namespaced, namespace: &target.namespace });
        // A name is looked up only where the path says.
        parts.retain(|part| target.name.is_empty() || part.namespace == target.namespace);
        let mut gaps = if parts.is_empty() { out_of_scope(target) } else { Gaps::default() };
        let parts = self.open_to(user, verb, parts, &mut gaps).await?;
        Ok(Scope { is_registered: search::is_registered(&registries, &gvk), gvk: Some(gvk), parts, gaps })
    }

    /// The parts of an open watch, as soon as the hub can tell them.
    pub async fn insist(&self, target: &Target, user: &User) -> Vec<Part> {
        loop {
            match self.of(target, user, "get").await {
                Ok(scope) => return scope.parts,
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn on_hub(&self, target: &Target) -> Result<Option<Resource>, Failure> {
        for age in [AGE_TO_PASS, AGE_TO_OBJECT] {
            let discovery = self.kinds.as_of(age).await?;
            let mut served = discovery.served.iter().map(|it| &it.resource);
            if let Some(found) = served.find(|it| it.plural == target.plural && it.api_version() == target.api_version)
            {
                return Ok(Some(found.clone()));
            }
        }
        Ok(None)
    }

    async fn open_to(&self, user: &User, verb: &str, parts: Vec<Part>, gaps: &mut Gaps) -> Result<Vec<Part>, Failure> {
        if parts.is_empty() || self.hub.allows(user, proxy_use(verb)).await? {
            return Ok(parts);
        }
        let review = |part: Part| async move { self.hub.allows_with(user, proxy_use(verb), part.cluster.name()).await };
        let mut open = Vec::new();
        for (part, is_open) in fanout::each(parts, review).await {
            if is_open? {
                open.push(part);
            } else {
                let cause = format!("user {:?} may not {verb} clusters/proxy for it on the hub", user.username);
                gaps.add(&part, about(part.cluster.name(), Failure::new(StatusCode::FORBIDDEN, cause)));
            }
        }
        Ok(open)
    }
}

/// An empty answer would otherwise read as if the members had none.
fn out_of_scope(Target { plural, namespace, .. }: &Target) -> Gaps {
    let place = if namespace.is_empty() { String::new() } else { format!(" in namespace {namespace}") };
    let mut gaps = Gaps::default();
    gaps.notes.push(format!("no ResourceRegistry opens any member's {plural}{place}"));
    gaps
}

fn parts(registries: &[Registry], clusters: &[Arc<Cluster>], wanted: &Wanted) -> Vec<Part> {
    let mut parts = Vec::new();
    for (cluster, reach) in clusters.iter().zip(search::reach(registries, clusters.iter().map(Arc::as_ref), wanted)) {
        let (has_siblings, is_required) = (reach.namespaces.len() > 1, reach.is_required);
        let part = |namespace| Part { cluster: cluster.clone(), namespace, has_siblings, is_required };
        parts.extend(reach.namespaces.into_iter().map(part));
    }
    parts
}
