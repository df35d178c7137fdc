//! Reads as much of a live hub as a question needs. Nothing here writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use navarch_api::Gvk;
use navarch_api::ObjectRef;
use navarch_api::binding::Binding;
use navarch_api::config::DependentObjectReference;
use navarch_api::keys::label;
use navarch_api::kinds::{self, Kind};
use navarch_api::policy::Policy;
use navarch_api::work::Work;
use navarch_membership::works::{self, Wanted};
use navarch_planner::{Skips, Template, VersionsInUse};
use navarch_runtime::{Client, Discovery, Key, Resource, Scope, Served};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::admit::own_kind;
use crate::scope::Scopes;
use crate::snapshot::{Snapshot, Source};
use crate::world::{BINDINGS, OVERRIDES, POLICIES, ROLLOUT_POLICIES, World};
use crate::{Error, Team};

/// How many requests are under way at once.
pub const CONCURRENCY: usize = 8;

pub const PRIORITY_CLASSES: Resource = Resource::cluster("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");

/// The part of a hub that some objects can affect.
pub enum Reach {
    Everything,
    Namespaces(BTreeSet<String>),
}

impl Reach {
    pub fn of<'a>(ids: impl IntoIterator<Item = &'a ObjectRef>) -> Self {
        let mut namespaces = BTreeSet::new();
        for id in ids {
            if id.namespace.is_empty() && (own_kind(id).is_some() || id.is_crd() || id.is_priority_class()) {
                return Self::Everything;
            }
            namespaces.insert(if id.is_namespace() { &id.name } else { &id.namespace }.clone());
        }
        namespaces.remove("");
        Self::Namespaces(namespaces)
    }

    pub fn scopes(&self, is_namespaced: bool) -> Vec<Scope> {
        if is_namespaced { self.within("").into_iter().map(Scope::namespace).collect() } else { vec![Scope::all()] }
    }

    /// The namespaces to list for something that lies in `namespace`. In both, the empty one stands for all.
    fn within(&self, namespace: &str) -> Vec<String> {
        match self {
            Self::Everything => vec![namespace.to_owned()],
            Self::Namespaces(all) => {
                all.iter().filter(|it| namespace.is_empty() || *it == namespace).cloned().collect()
            }
        }
    }
}

pub struct Hub<'a> {
    pub client: &'a Client,
    pub discovery: Discovery,
    /// What the user may not read, and what that means for the answer.
    pub warnings: Vec<String>,
    /// Known once the rules are read.
    pub versions: VersionsInUse,
    /// Set where the hub reads with its own rights for someone else. No list then reaches another namespace.
    pub team: Option<&'a Team>,
    /// Whether the user may not list MultiClusterServices, which is worth a warning only where one is in use.
    pub hides_services: bool,
}

/// What a hub serves. Any other cluster is an error.
pub async fn discover(client: &Client) -> Result<Discovery, Error> {
    let discovery = Discovery::read(client).await.map_err(|source| Error::Hub { what: "the APIs".into(), source })?;
    if discovery.preferred(kinds::POLICY_GROUP, kinds::PROPAGATION_POLICY.kind).is_none() {
        let message = "this cluster is not a hub, since it serves no PropagationPolicy; choose the hub with --context";
        return Err(Error::NotFound(message.into()));
    }
    Ok(discovery)
}

/// Where to read one of navarch's kinds. The direct version of Cluster answers also while navarch is down.
pub fn locate(discovery: &Discovery, kind: &Kind) -> Resource {
    let direct = discovery.find(kind.group, kinds::CLUSTER.version, kind.kind);
    let fixed =
        Resource { namespaced: kind.namespaced, ..Resource::cluster(kind.group, kind.version, kind.kind, kind.plural) };
    direct.map_or(fixed, |served| served.resource.clone())
}

impl<'a> Hub<'a> {
    pub async fn connect(client: &'a Client) -> Result<Self, Error> {
        Ok(Self {
            client,
            discovery: discover(client).await?,
            warnings: vec![],
            versions: VersionsInUse::default(),
            team: None,
            hides_services: false,
        })
    }

    pub fn scopes(&self) -> Scopes {
        let mut scopes = Scopes::default();
        self.discovery
            .served
            .iter()
            .for_each(|it| scopes.learn(&it.resource.group, &it.resource.kind, it.resource.namespaced));
        scopes
    }

    pub fn own(&self, kind: &Kind) -> Resource {
        locate(&self.discovery, kind)
    }

    /// Everything but the templates.
    pub async fn read_rules(&mut self, reach: &Reach, now: Timestamp) -> Result<Snapshot, Error> {
        let mut snapshot = self.read_policies(reach, now).await?;
        self.read_all_bindings(reach, &mut snapshot).await?;
        self.read_definitions(&Scope::all(), &mut snapshot).await?;
        Ok(snapshot)
    }

    /// Everything but the templates, the bindings and the CRDs.
    pub async fn read_policies(&mut self, reach: &Reach, now: Timestamp) -> Result<Snapshot, Error> {
        let mut snapshot = Snapshot::new(Source::Hub, now);
        for kind in [POLICIES, OVERRIDES].concat() {
            self.list_within(&self.own(&kind), reach).await?.into_iter().for_each(|it| snapshot.insert(it));
        }
        snapshot.add_clusters(self.list_decoded(&kinds::PUBLIC_CLUSTER, &[Scope::all()]).await?);
        for kind in ROLLOUT_POLICIES.into_iter().chain([kinds::QUOTA]) {
            let listed = self.list_within(&self.own(&kind), reach).await;
            self.tolerate(listed)?.into_iter().for_each(|it| snapshot.insert(it));
        }
        match self.list_within(&self.own(&kinds::MULTI_CLUSTER_SERVICE), reach).await {
            Err(error) if is_forbidden(&error) => self.hides_services = true,
            listed => listed?.into_iter().for_each(|it| snapshot.insert(it)),
        }
        let interpreting = [kinds::INTERPRETER_CUSTOMIZATION, kinds::INTERPRETER_WEBHOOK_CONFIGURATION];
        for resource in interpreting.map(|kind| self.own(&kind)).into_iter().chain([PRIORITY_CLASSES]) {
            let listed = self.list(&resource, &Scope::all()).await;
            self.tolerate(listed)?.into_iter().for_each(|it| snapshot.insert(it));
        }
        for name in reach.within("") {
            let listed = match name.as_str() {
                "" => self.list(&Resource::NAMESPACES, &Scope::all()).await,
                name => self.get(&Resource::NAMESPACES, &Key::cluster(name)).await.map(Vec::from_iter),
            };
            self.tolerate(listed)?.into_iter().for_each(|it| snapshot.insert(it));
        }
        snapshot.decoded::<Policy>(&POLICIES).for_each(|policy| self.versions.add_policy(&policy));
        if let Some(team) = self.team {
            team.narrow_policies(self, &mut snapshot);
        }
        Ok(snapshot)
    }

    pub async fn read_all_bindings(&mut self, reach: &Reach, snapshot: &mut Snapshot) -> Result<(), Error> {
        for kind in BINDINGS {
            // Bindings elsewhere hold capacity, which matters too little to ask for the right to read them.
            let listed = match self.list_decoded(&kind, &[Scope::all()]).await {
                Err(error) if is_forbidden(&error) && kind.namespaced => {
                    self.list_decoded(&kind, &reach.scopes(kind.namespaced)).await
                }
                listed => listed,
            };
            self.add_bindings(listed, snapshot)?;
        }
        Ok(())
    }

    pub fn add_bindings(&mut self, listed: Result<Vec<Binding>, Error>, snapshot: &mut Snapshot) -> Result<(), Error> {
        let bindings = self.tolerate(listed)?;
        if self.hides_services && bindings.iter().any(|binding| binding.label(label::SERVICE_ID).is_some()) {
            self.leave_out(kinds::MULTI_CLUSTER_SERVICE.plural);
        }
        bindings.iter().for_each(|binding| self.versions.add_binding(binding));
        snapshot.add_bindings(bindings);
        Ok(())
    }

    /// Adds the CRDs in `scope`.
    pub async fn read_definitions(&mut self, scope: &Scope, snapshot: &mut Snapshot) -> Result<(), Error> {
        let listed = self.list(&Resource::CRDS, scope).await;
        for crd in self.tolerate(listed)? {
            self.versions.unreadable.extend(navarch_api::members_only::unreadable_versions(&crd));
            snapshot.insert(crd);
        }
        Ok(())
    }

    /// Adds to `snapshot` the templates that it or `edited` selects, binds or depends on.
    pub async fn read_templates(
        &mut self,
        reach: &Reach,
        snapshot: &mut Snapshot,
        edited: &Snapshot,
        skips: &Skips,
    ) -> Result<(), Error> {
        let selected = selected_kinds(snapshot).chain(selected_kinds(edited)).collect();
        self.read_kinds(reach, &selected, snapshot, skips).await?;
        let mut merged = snapshot.clone();
        merged.objects.extend(edited.objects.clone());
        let mut needed = needed_kinds(&World::of(snapshot, skips)).await;
        needed.extend(needed_kinds(&World::of(&merged, skips)).await);
        self.read_kinds(reach, &(&needed - &selected), snapshot, skips).await
    }

    /// The version of a kind that the controllers read.
    pub fn to_read(&self, group: &str, kind: &str) -> Option<&Served> {
        self.discovery.versions(group, kind).min_by_key(|it| self.versions.rank(&it.resource.api_version(), kind))
    }

    async fn read_kinds(
        &mut self,
        reach: &Reach,
        kinds: &BTreeSet<(Gvk, String)>,
        snapshot: &mut Snapshot,
        skips: &Skips,
    ) -> Result<(), Error> {
        let mut lists = Vec::new();
        for (gvk, namespace) in kinds.iter().filter(|(gvk, _)| skips.api(gvk).is_none()) {
            let served = self.to_read(&gvk.group, &gvk.kind).filter(|served| served.watchable);
            let covered = !namespace.is_empty() && kinds.contains(&(gvk.clone(), String::new()));
            if let Some(served) = served.filter(|_| !covered) {
                let places =
                    reach.within(namespace).into_iter().filter(|it| served.resource.namespaced || it.is_empty());
                lists.extend(places.map(|namespace| (served.resource.clone(), Scope::namespace(namespace))));
            }
        }
        let listed = stream::iter(&lists).map(|(resource, scope)| self.list(resource, scope)).buffered(CONCURRENCY);
        for objects in listed.collect::<Vec<_>>().await {
            for object in self.tolerate(objects)? {
                snapshot.objects.entry(ObjectRef::of(&object)).or_insert_with(|| Arc::new(object));
            }
        }
        Ok(())
    }

    pub async fn list_within(&self, resource: &Resource, reach: &Reach) -> Result<Vec<Value>, Error> {
        self.list_each(resource, &reach.scopes(resource.namespaced)).await
    }

    pub async fn list_each(&self, resource: &Resource, scopes: &[Scope]) -> Result<Vec<Value>, Error> {
        stream::iter(scopes).map(|scope| self.list(resource, scope)).buffered(CONCURRENCY).try_concat().await
    }

    /// One of navarch's kinds, never held as a JSON tree. What cannot be decoded is left out, as the controllers do.
    pub async fn list_decoded<T: DeserializeOwned>(&self, kind: &Kind, scopes: &[Scope]) -> Result<Vec<T>, Error> {
        let resource = self.own(kind);
        let lists = stream::iter(scopes).map(|scope| self.list_as::<Box<RawValue>>(&resource, scope));
        let items: Vec<_> = lists.buffered(CONCURRENCY).try_concat().await?;
        Ok(items.into_iter().filter_map(|item| serde_json::from_str(item.get()).ok()).collect())
    }

    async fn list_as<T: DeserializeOwned>(&self, resource: &Resource, scope: &Scope) -> Result<Vec<T>, Error> {
        let scope = self.team.map_or_else(|| Some(scope.clone()), |team| team.narrow(resource, scope));
        let Some(scope) = scope else { return Ok(vec![]) };
        match self.client.list(resource, &scope).await {
            Err(error) if error.is_not_found() => Ok(vec![]),
            listed => listed.map_err(|source| Error::Hub { what: resource.plural.to_string(), source }),
        }
    }

    /// Items come with their type. A kind that the hub does not serve has none.
    pub async fn list(&self, resource: &Resource, scope: &Scope) -> Result<Vec<Value>, Error> {
        let mut items = self.list_as::<Value>(resource, scope).await?;
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            resource.set_type(item);
        }
        Ok(items)
    }

    pub async fn works(&self, wanted: Wanted<'_>) -> Result<Vec<Work>, Error> {
        works::list(self.client, wanted).await.map_err(|source| Error::Hub { what: "works".into(), source })
    }

    pub async fn works_in(&self, cluster: &str, wanted: Wanted<'_>) -> Result<Vec<Work>, Error> {
        let listed = works::list_in(self.client, &[cluster], wanted).await;
        listed.map_err(|source| Error::Hub { what: "works".into(), source })
    }

    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, Error> {
        self.client
            .get(resource, key)
            .await
            .map_err(|source| Error::Hub { what: format!("{} {key}", resource.kind), source })
    }

    pub fn leave_out(&mut self, what: &str) {
        let warning = format!("you may not read {what}, so the answer leaves that out");
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Goes on without what the user has no right to read.
    pub fn tolerate<T>(&mut self, listed: Result<Vec<T>, Error>) -> Result<Vec<T>, Error> {
        match listed {
            Err(Error::Hub { what, source }) if source.code() == Some(403) => {
                self.leave_out(&what);
                Ok(vec![])
            }
            listed => listed,
        }
    }
}

pub fn is_forbidden(error: &Error) -> bool {
    matches!(error, Error::Hub { source, .. } if source.code() == Some(403))
}

/// Each kind that a policy selects or a binding names, with its namespace or an empty one for all.
fn selected_kinds(snapshot: &Snapshot) -> impl Iterator<Item = (Gvk, String)> {
    let selectors = snapshot.decoded::<Policy>(&POLICIES).flat_map(|policy| policy.spec.resource_selectors);
    let bound = snapshot.bindings().into_iter().map(|it| (it.spec.resource.gvk(), it.spec.resource.namespace.clone()));
    let shared = snapshot.services().map(|it| (Gvk::new("v1", "Service"), it.key().namespace));
    selectors.map(|it| (Gvk::new(&it.api_version, &it.kind), it.namespace)).chain(bound).chain(shared)
}

async fn needed_kinds(world: &World<'_>) -> BTreeSet<(Gvk, String)> {
    let mut kinds = BTreeSet::new();
    for (id, object) in world.templates() {
        let needs = dependencies(world, id, object).await;
        kinds.extend(needs.iter().map(|it| (Gvk::new(&it.api_version, &it.kind), id.namespace.clone())));
    }
    kinds
}

/// What follows the template to its clusters, by its rules or by its binding.
pub async fn dependencies(world: &World<'_>, id: &ObjectRef, object: &Value) -> Vec<DependentObjectReference> {
    let policy = navarch_planner::claim(&Template::of(object), &world.policies).policy;
    let binding = world.bindings.get(id);
    if !policy.is_some_and(|it| it.spec.propagate_deps) && !binding.is_some_and(|it| it.spec.propagate_deps) {
        return Vec::new();
    }
    // A rule that fails here fails again when the story is told.
    let mut needs = world.interpreter.dependencies(object).await.unwrap_or_default();
    needs.extend(binding.into_iter().flat_map(|binding| navarch_planner::listed_dependencies(binding)));
    needs
}
