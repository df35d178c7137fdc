//! What a hub has left in one member or holds back there, and its removal.
//!
//! A held removal is only confirmed here, and the controllers carry it out. What they no longer manage is deleted in the
//! member with the caller's own rights.

mod find;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Context;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation::CONFIRM_REMOVAL;
use navarch_api::keys::namespace;
use navarch_api::{ObjectMeta, ObjectRef, kinds, names};
use navarch_member::occupants::occupants;
use navarch_runtime::{Client, Discovery, Key, Patch, Precondition, Resource};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{BadArgument, clusters};

const POLL: Duration = Duration::from_millis(250);

pub struct Pruner {
    hub: Client,
    /// The UID of the hub's system namespace, by which it marks its copies.
    hub_id: String,
    cluster: String,
    member: Client,
    pub discovery: Discovery,
    /// Why the member cannot be read, if it cannot. Then only what the hub holds back is found.
    pub unreadable: Option<String>,
}

/// One object in the member.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    #[serde(flatten)]
    pub object: ObjectRef,
    pub state: State,
    pub holds_data: bool,
    pub why: String,
    #[serde(skip)]
    handle: Handle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    /// The hub still manages it, and waits for someone to confirm its removal.
    Held,
    /// The hub wrote it and has no Work for it, as after a restore.
    Orphaned,
    /// The hub has let go of it, because it holds data.
    Released,
}

/// What its removal takes.
#[derive(Clone, Debug)]
enum Handle {
    /// The binding is to be annotated with this.
    Confirm {
        binding: Key,
        confirmation: String,
        work: Key,
    },
    /// It goes when the workloads that need it have.
    Follow {
        work: Key,
        /// The bindings of those that are held.
        parents: Vec<Key>,
    },
    Work {
        key: Key,
        uid: String,
    },
    Object {
        resource: Resource,
        listed: Box<ObjectMeta>,
    },
}

/// The leftovers that are to go together.
pub struct Going<'a> {
    objects: BTreeSet<&'a ObjectRef>,
    /// The bindings whose removal is to be confirmed.
    confirmed: BTreeSet<&'a Key>,
}

impl<'a> FromIterator<&'a Leftover> for Going<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Leftover>>(leftovers: I) -> Self {
        let mut going = Self { objects: BTreeSet::new(), confirmed: BTreeSet::new() };
        for leftover in leftovers {
            going.objects.insert(&leftover.object);
            if let Handle::Confirm { binding, .. } = &leftover.handle {
                going.confirmed.insert(binding);
            }
        }
        going
    }
}

/// What has become of a [`Leftover`].
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Deleted,
    Released,
    /// Its removal is confirmed, and it goes once its replacements are healthy and the cluster answers.
    Leaving,
    /// The text says why.
    Kept(String),
}

impl Pruner {
    /// `member` is a way to the cluster that does not go through the hub's proxy.
    pub async fn connect(hub: &Client, cluster: &str, member: Option<Client>) -> anyhow::Result<Self> {
        match (&member, clusters::list(hub, "").await?) {
            (None, Some(all)) => drop(clusters::find(&all, cluster)?),
            (Some(member), Some(all)) => check_identity(member, cluster, &all).await?,
            (_, None) => {}
        }
        let system: Value = hub
            .read(&Resource::NAMESPACES.path(&Key::cluster(namespace::SYSTEM)))
            .await
            .with_context(|| format!("cannot read the hub's namespace {}", namespace::SYSTEM))?;
        let member = member.unwrap_or_else(|| clusters::proxied(hub, cluster));
        let (discovery, unreadable) = match Discovery::read(&member).await {
            Ok(discovery) => (discovery, None),
            Err(error) => (Discovery::default(), Some(error.to_string())),
        };
        let hub_id = system["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        Ok(Self { hub: hub.clone(), hub_id, cluster: cluster.to_owned(), member, discovery, unreadable })
    }

    /// Why one of `going` would stay even though all of them are to go.
    pub async fn obstacle(&self, leftover: &Leftover, going: &Going<'_>) -> anyhow::Result<Option<String>> {
        let object = &leftover.object;
        if let Handle::Follow { parents, .. } = &leftover.handle
            && !parents.iter().all(|parent| going.confirmed.contains(parent))
        {
            return Ok(Some("workloads that are held need it; prune those too".into()));
        }
        let served = self.discovery.preferred(&object.group, &object.kind);
        let Some(served) = served.filter(|_| object.is_namespace() || object.is_crd()) else { return Ok(None) };
        let live = self.member.get::<Value>(&served.resource, &object.key()).await?.unwrap_or_default();
        let occupants = occupants(&self.member, &self.discovery, &live).await?;
        Ok(occupants.iter().find(|it| !going.objects.contains(&it.object)).map(|it| holds(&it.object)))
    }

    /// Each of `chosen` comes with whether it may be deleted if it holds data. What is held and may not is released.
    pub async fn remove(&self, chosen: &[(Leftover, bool)], timeout: Duration) -> anyhow::Result<Vec<Outcome>> {
        for (leftover, _) in chosen {
            self.confirm(leftover)
                .await
                .with_context(|| format!("cannot confirm the removal of {}", leftover.object))?;
        }
        let remaining = BTreeSet::from_iter(self.await_removals(chosen, timeout).await?);
        // What was held may have been released by now, and what was released may have been taken back.
        let unmanaged = self.unmanaged().await?;
        let unmanaged: BTreeMap<_, _> = unmanaged.iter().rev().map(|it| (&it.object, it)).collect();
        let mut outcomes = Vec::from_iter(chosen.iter().map(|_| Outcome::Deleted));
        let mut order = Vec::from_iter(0..chosen.len());
        order.sort_by_key(|at| (chosen[*at].0.object.is_namespace(), chosen[*at].0.object.is_crd()));
        for at in order {
            let (leftover, deletes_data) = &chosen[at];
            outcomes[at] = match (unmanaged.get(&leftover.object), leftover.work()) {
                (_, Some(work)) if remaining.contains(&work.name) => Outcome::Leaving,
                (Some(left), _) if left.holds_data && !deletes_data => Outcome::Released,
                (Some(left), _) => self.delete(left).await.with_context(|| format!("cannot delete {}", left.object))?,
                (None, Some(_)) if leftover.holds_data => Outcome::Released,
                (None, Some(_)) => Outcome::Deleted,
                (None, None) => Outcome::Kept("it is gone, or the hub has taken it back".into()),
            };
        }
        Ok(outcomes)
    }

    async fn confirm(&self, leftover: &Leftover) -> anyhow::Result<()> {
        match &leftover.handle {
            Handle::Confirm { binding, confirmation, .. } => {
                let kind = Binding::kind_in(&binding.namespace);
                let patch = json!({"metadata": {"annotations": {CONFIRM_REMOVAL: confirmation}}});
                self.hub.patch::<Value>(&resource(kind).path(binding), Patch::Merge, &patch).await?;
            }
            Handle::Work { key, uid } => navarch_membership::works::delete(&self.hub, key, uid).await?,
            Handle::Follow { .. } | Handle::Object { .. } => {}
        }
        Ok(())
    }

    /// The names of the Works that are still there when the time is up.
    async fn await_removals(&self, chosen: &[(Leftover, bool)], timeout: Duration) -> anyhow::Result<Vec<String>> {
        let awaited = BTreeSet::from_iter(chosen.iter().filter_map(|(it, _)| Some(it.work()?.name.as_str())));
        let start = Instant::now();
        loop {
            let mut remaining = Vec::from_iter(self.works().await?.iter().map(|work| work.name().to_owned()));
            remaining.retain(|name| awaited.contains(name.as_str()));
            if remaining.is_empty() || start.elapsed() >= timeout {
                return Ok(remaining);
            }
            sleep(POLL.max(start.elapsed() / 10)).await;
        }
    }

    async fn delete(&self, leftover: &Leftover) -> anyhow::Result<Outcome> {
        let Handle::Object { resource, listed } = &leftover.handle else { return Ok(Outcome::Leaving) };
        let key = leftover.object.key();
        let Some(live) = self.member.get::<Value>(resource, &key).await? else { return Ok(Outcome::Deleted) };
        if let Some(occupant) = occupants(&self.member, &self.discovery, &live).await?.first() {
            return Ok(Outcome::Kept(holds(&occupant.object)));
        }
        // Its status may have changed since it was listed, but not whose it is.
        if live["metadata"]["uid"] != json!(listed.uid) || live["metadata"]["labels"] != json!(listed.labels) {
            return Ok(Outcome::Kept("it has changed since it was listed".into()));
        }
        let unchanged = Precondition::Version(live["metadata"]["resourceVersion"].as_str().unwrap_or_default());
        self.member.delete(resource, &key, unchanged).await?;
        Ok(Outcome::Deleted)
    }

    fn execution_namespace(&self) -> String {
        names::execution_namespace(&self.cluster)
    }
}

impl Leftover {
    /// Whether it is held on its own account.
    pub fn is_confirmable(&self) -> bool {
        matches!(self.handle, Handle::Confirm { .. } | Handle::Work { .. })
    }

    fn work(&self) -> Option<&Key> {
        match &self.handle {
            Handle::Confirm { work, .. } | Handle::Follow { work, .. } | Handle::Work { key: work, .. } => Some(work),
            Handle::Object { .. } => None,
        }
    }
}

fn holds(occupant: &ObjectRef) -> String {
    format!("it holds {occupant}; delete that first")
}

/// A cluster that has left the fleet can be any but those that are in it.
async fn check_identity(member: &Client, name: &str, all: &[Cluster]) -> anyhow::Result<()> {
    let system = member.read::<Value>(&Resource::NAMESPACES.path(&Key::cluster("kube-system"))).await;
    let system = system.with_context(|| format!("cannot read the namespace kube-system of {name}"))?;
    let is_it = |cluster: &Cluster| system["metadata"]["uid"] == cluster.spec.id.as_str();
    if all.iter().any(|it| !it.spec.id.is_empty() && is_it(it) != (it.name() == name)) {
        let message =
            format!("that kubeconfig leads to another cluster than {name}; choose its own with --cluster-context");
        return Err(BadArgument(message).into());
    }
    Ok(())
}

fn resource(kind: &kinds::Kind) -> Resource {
    Resource { namespaced: kind.namespaced, ..Resource::cluster(kind.group, kind.version, kind.kind, kind.plural) }
}
