//! What the hub tells someone whose rights end at one namespace.
//!
//! RBAC cannot show a part of a cluster-wide policy, or an override without its values. So the hub reads the rules with
//! its own rights and runs the planner itself. This is the hub's side of that, and `ask` is the caller's.
//!
//! Nothing leaves the hub that names another namespace's objects, or that depends on the content of an object which
//! the caller may not `get`.

mod fleet_view;
mod mask;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use navarch_api::mask::Secrets;
use navarch_api::{GroupKind, Gvk, ObjectRef, kinds};
use navarch_manifests::{Document, Input};
use navarch_planner::Skips;
use navarch_planner::affected::{Affected, affected_by};
use navarch_runtime::{Action, Client, Resource, Scope, User};
use serde_json::Value;

pub use self::fleet_view::FleetView;
use crate::ask::{ExplainRequest, PlanRequest};
use crate::hub::Hub;
use crate::snapshot::Snapshot;
use crate::world::World;
use crate::{Error, Explanation, Options, Plan, Story};

/// The most memory that one question may be expected to take.
const MOST_BYTES: usize = 512 << 20;
/// What planning takes besides the content, as measured with small Deployments.
const BYTES_PER_OBJECT: usize = 96 << 10;
const BYTES_PER_COPY: usize = 3 << 10;

/// One caller's question about one namespace.
pub struct Team {
    pub namespace: String,
    pub user: User,
    /// The headers with which the hub's own client acts as the user.
    pub impersonation: HeaderMap,
}

impl Team {
    /// Who may list a namespace's bindings sees where its objects are, and so may be told why.
    pub async fn is_admitted(&self, client: &Client) -> Result<bool, navarch_runtime::Error> {
        let kind = kinds::RESOURCE_BINDING;
        self.may("list", kind.group, kind.plural, client).await
    }

    pub async fn explain(&self, client: &Client, skips: &Skips, asked: ExplainRequest) -> Result<Explanation, Error> {
        let (hub, ExplainRequest { kind, name }) = (self.hub(client).await?, asked);
        crate::explain::read(hub, &kind, &self.namespace, &name, skips, Secrets::Masked, Timestamp::now()).await
    }

    pub async fn plan(&self, client: &Client, skips: &Skips, asked: PlanRequest) -> Result<Plan, Error> {
        let PlanRequest { documents, prune, validation, without } = asked;
        if let Some(untyped) = documents.iter().find(|it| it.kind().is_empty() || it.api_version().is_empty()) {
            return Err(untyped.problem("", "it needs an apiVersion and a kind").into());
        }
        let options = Options {
            namespace: Some(self.namespace.clone()),
            default_namespace: self.namespace.clone(),
            validation,
            without,
            skips: skips.clone(),
            secrets: Secrets::Masked,
            now: Timestamp::now(),
        };
        crate::plan::over_hub(self.hub(client).await?, Input { documents, warnings: vec![] }, prune, &options).await
    }

    async fn hub<'a>(&'a self, client: &'a Client) -> Result<Hub<'a>, Error> {
        Ok(Hub { team: Some(self), ..Hub::connect(client).await? })
    }

    async fn may(
        &self,
        verb: &str,
        group: &str,
        resource: &str,
        client: &Client,
    ) -> Result<bool, navarch_runtime::Error> {
        client.allows(&self.user, Action { verb, group, resource, subresource: "", namespace: &self.namespace }).await
    }

    /// Whether the user may read objects of the kind. One that the hub does not serve has none to hide.
    pub(crate) async fn may_read(&self, hub: &Hub<'_>, kind: &GroupKind) -> Result<bool, Error> {
        let Some(served) = hub.discovery.preferred(&kind.group, &kind.kind) else { return Ok(true) };
        let may = self.may("get", &kind.group, &served.resource.plural, hub.client).await;
        may.map_err(|source| Error::Hub { what: "your rights".into(), source })
    }

    pub(crate) fn owns(&self, id: &ObjectRef) -> bool {
        id.namespace == self.namespace || *id == ObjectRef::of_namespace(&self.namespace)
    }

    pub(crate) fn check_owns(&self, id: &ObjectRef) -> Result<(), Error> {
        match self.owns(id) {
            true => Ok(()),
            false => Err(Error::Argument(format!("{id} is outside namespace {}", self.namespace))),
        }
    }

    /// The part of a list that may bear on the namespace, if any does.
    pub(crate) fn narrow(&self, resource: &Resource, scope: &Scope) -> Option<Scope> {
        if resource.namespaced {
            let is_near = scope.namespace.is_empty() || scope.namespace == self.namespace;
            return is_near.then(|| Scope { namespace: self.namespace.clone(), ..scope.clone() });
        }
        let is_others = *resource == Resource::NAMESPACES || resource.plural == kinds::CLUSTER_RESOURCE_BINDING.plural;
        (!is_others).then(|| scope.clone())
    }

    /// Takes out of the cluster-wide policies what selects nothing here, which a near miss would otherwise name.
    pub(crate) fn narrow_policies(&self, hub: &Hub<'_>, snapshot: &mut Snapshot) {
        let scopes = hub.scopes();
        let is_near = |selector: &Value| {
            let text = |field: &str| selector[field].as_str().unwrap_or_default();
            let is_any_or_ours = |field| text(field).is_empty() || text(field) == self.namespace;
            match Gvk::new(text("apiVersion"), text("kind")) {
                gvk if scopes.is_namespaced(&gvk) => is_any_or_ours("namespace"),
                gvk => gvk.kind == Resource::NAMESPACES.kind && is_any_or_ours("name"),
            }
        };
        snapshot.objects.retain(|id, policy| {
            if !kinds::CLUSTER_PROPAGATION_POLICY.includes(id) {
                return true;
            }
            let selectors = Arc::make_mut(policy).pointer_mut("/spec/resourceSelectors");
            let Some(Value::Array(selectors)) = selectors else { return false };
            selectors.retain(is_near);
            !selectors.is_empty()
        });
    }

    /// The files that may be compared with the hub. For any other, "no change" would confirm a guess at its content.
    pub(crate) async fn comparable(
        &self,
        hub: &Hub<'_>,
        files: &BTreeMap<ObjectRef, Document>,
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<ObjectRef, Document>, Error> {
        let (mut readable, mut comparable) = (BTreeMap::new(), BTreeMap::new());
        for (id, file) in files {
            self.check_owns(id)?;
            let mut hidden = None;
            for kind in self.revealed_by(hub, id, file).await? {
                if !readable.contains_key(&kind) {
                    readable.insert(kind.clone(), self.may_read(hub, &kind).await?);
                }
                hidden = hidden.or((!readable[&kind]).then_some(kind));
            }
            match hidden {
                Some(GroupKind { kind, .. }) => warnings.push(format!(
                    "{id} is left as the hub has it, since you may not get the kind {kind} in this namespace"
                )),
                None => _ = comparable.insert(id.clone(), file.clone()),
            }
        }
        Ok(comparable)
    }

    /// The kinds whose stored content a comparison of this file would tell something about.
    async fn revealed_by(&self, hub: &Hub<'_>, id: &ObjectRef, file: &Document) -> Result<BTreeSet<GroupKind>, Error> {
        let secret = GroupKind::new("v1", "Secret");
        if id.group_kind() == secret && hub.get(&Resource::SECRETS, &id.key()).await?.is_none() {
            return Ok(BTreeSet::new());
        }
        if !kinds::OVERRIDE_POLICY.includes(id) {
            return Ok([id.group_kind()].into());
        }
        let stored = hub.get(&hub.own(&kinds::OVERRIDE_POLICY), &id.key()).await?;
        let mut revealed = BTreeSet::new();
        for policy in stored.iter().chain([&file.value]) {
            let affected = affected_by(&id.kind, policy);
            // Without selectors it reaches every kind that its author may write.
            revealed.extend(affected.is_empty().then(|| secret.clone()));
            revealed.extend(affected.iter().map(|affected| match affected {
                Affected::Kind { gvk, .. } => GroupKind::new(&gvk.api_version(), &gvk.kind),
                Affected::Everything => secret.clone(),
            }));
        }
        Ok(revealed)
    }

    /// The planner runs beside the controllers here, so one question must not take their memory.
    pub(crate) fn check_size(&self, world: &World) -> Result<(), Error> {
        let allowed = mask::allowed_clusters(world.snapshot, &self.namespace);
        let clusters = world.clusters.iter().filter(|cluster| allowed.keeps(cluster)).count();
        let sizes = world.templates().filter(|(id, _)| self.owns(id)).map(|(_, object)| object.to_string().len());
        let bytes = sizes.map(|size| BYTES_PER_OBJECT + (size + BYTES_PER_COPY) * clusters).sum::<usize>();
        if bytes <= MOST_BYTES {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "planning namespace {} in its {clusters} clusters would take about {} MiB, and the hub gives a team's \
             question at most {} MiB; have someone who may read the whole hub run this",
            self.namespace,
            bytes >> 20,
            MOST_BYTES >> 20
        )))
    }

    /// Makes stories fit to leave the hub. Returns the kinds of those that had to be left out.
    pub(crate) async fn mask(
        &self,
        hub: &Hub<'_>,
        world: &World<'_>,
        stories: &mut Vec<Story>,
        is_known: impl Fn(&ObjectRef) -> bool,
    ) -> Result<BTreeSet<String>, Error> {
        stories.retain(|story| self.owns(&story.id));
        let mut hidden = BTreeSet::new();
        for kind in BTreeSet::from_iter(stories.iter().map(|story| story.id.group_kind())) {
            if !self.may_read(hub, &kind).await? {
                hidden.insert(kind);
            }
        }
        Ok(mask::stories(stories, world, &self.namespace, &hidden, is_known))
    }
}
