//! The mesh on the hub. It has the fleet deliver Meshes and rules, keeps a Zone for each cluster that has the mesh's
//! kinds, lets that zone in, and signs its keys. No endpoint passes through this process, so zones go on without it.

mod access;
mod authority;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::cluster::Cluster;
use navarch_api::{OwnerReference, keys as fleet_keys, kinds as fleet_kinds};
use navarch_membership::objects::{Object, resource};
use navarch_membership::pull::Identity;
use navarch_runtime::{
    Cache, Client, Controller, Health, Key, Next, Patch, Precondition, Queue, Resource, Scope, drive,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(crate) use self::access::{credential, credential_key};
pub(crate) use self::authority::ROOT_RECHECK;
use crate::kinds::{self, AUTHORIZATION_POLICIES, GROUP, Kind, VERSION};
use crate::{Announcement, Leadership, Roots, keys, leader, spec};

const POLICY: &str = "navarch-mesh";
/// How often a zone's account and rights are repaired, and its token looked at.
const RECHECK: Duration = Duration::from_secs(300);

/// Runs until `leadership.stop` is cancelled.
pub async fn run(client: Client, leadership: Leadership, roots: Roots) {
    leadership.run(&client, |client| Box::pin(term(client, &roots, &leadership.health))).await;
}

/// What is kept of a Zone.
#[derive(Deserialize, PartialEq)]
#[serde(from = "Value")]
pub struct Zone {
    pub name: String,
    pub region: String,
    pub is_enabled: bool,
}

impl From<Value> for Zone {
    fn from(zone: Value) -> Self {
        let region = zone["metadata"]["annotations"][keys::REGION].as_str().unwrap_or_default().to_owned();
        let enabled = spec::read::<spec::Zone>(&zone["spec"]).ok().and_then(|spec| spec.enabled);
        Self { name: Key::of(&zone).name, region, is_enabled: enabled.unwrap_or(true) }
    }
}

/// What is kept of a Cluster.
#[derive(PartialEq)]
struct Member {
    owner: OwnerReference,
    region: String,
    has_mesh: bool,
    is_leaving: bool,
    agent: Option<Identity>,
}

impl Member {
    fn decode(json: &str) -> Result<Self, serde_json::Error> {
        let (cluster, kind) = (serde_json::from_str::<Cluster>(json)?, fleet_kinds::PUBLIC_CLUSTER);
        let (name, uid) = (cluster.name().to_owned(), cluster.metadata.uid.clone().unwrap_or_default());
        let group_version = format!("{GROUP}/{VERSION}");
        Ok(Self {
            owner: OwnerReference {
                api_version: kind.api_version(),
                kind: kind.kind.into(),
                name,
                uid,
                ..Default::default()
            },
            has_mesh: cluster.status.api_enablements.iter().any(|api| api.group_version == group_version),
            is_leaving: cluster.is_terminating(),
            agent: Identity::of(&cluster),
            region: cluster.spec.region,
        })
    }
}

struct Global {
    client: Client,
    members: Cache<Member>,
    zones: Cache<Zone>,
}

async fn term(client: Client, roots: &Roots, health: &Health) -> Infallible {
    let members = Cache::decoding(resource(&fleet_kinds::CLUSTER), Member::decode);
    let global = Arc::new(Global { client, members, zones: Cache::new(Kind::Zone.resource()) });
    let queue = Arc::new(Queue::default());
    follow(&global.members, &queue);
    follow(&global.zones, &queue);
    let (client, all) = (&global.client, Scope::all());
    let zones = async {
        tokio::join!(global.members.synced(), global.zones.synced());
        drive(Controller::named("mesh-zone"), health, &queue, 4, |name| global.clone().reconcile(name)).await
    };
    let objects = || async {
        // Before there is a zone, the policy could only fail to place the default Mesh.
        global.members.synced().await;
        if global.members.values().iter().any(|member| member.has_mesh) {
            policy().ensure(client).await?;
        }
        access::reader_role().ensure(client).await?;
        Announcement::Global.publish(client).await
    };
    tokio::select! {
        never = global.members.run(client, &all) => never,
        never = global.zones.run(client, &all) => never,
        never = leader::resync(objects) => never,
        never = zones => never,
        never = Box::pin(authority::run(client, roots, health)) => never,
    }
}

fn follow<T: PartialEq + Send + Sync + 'static>(cache: &Cache<T>, queue: &Arc<Queue<String>>) {
    let queue = queue.clone();
    cache.subscribe(move |key, old, new| {
        if old != new {
            queue.add(key.name.clone());
        }
    });
}

/// The scheduler leaves out the clusters that do not serve a kind, and adds them once they do.
fn policy() -> Object {
    let selector = |resource: Resource| json!({"apiVersion": resource.api_version(), "kind": resource.kind});
    let delivered = kinds::delivered().into_iter().map(Kind::resource).chain([AUTHORIZATION_POLICIES]);
    let spec = json!({
        "resourceSelectors": Value::from_iter(delivered.map(selector)),
        "placement": {"clusterTolerations": [{"operator": "Exists"}]},
        // A zone that ran alone has a Mesh `default` of its own.
        "conflictResolution": "Overwrite",
        "schedulerName": fleet_keys::DEFAULT_SCHEDULER,
    });
    Object::new(resource(&fleet_kinds::CLUSTER_PROPAGATION_POLICY), &Key::cluster(POLICY), json!({"spec": spec}))
}

impl Global {
    async fn reconcile(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let key = Key::cluster(&name);
        let (zone, member) = (self.zones.get(&key), self.members.get(&key));
        match member {
            // A cluster whose kinds cannot be listed for a while stays a zone.
            Some(member) if !member.is_leaving && (member.has_mesh || zone.is_some()) => {
                if zone.is_none() {
                    policy().ensure(&self.client).await?;
                }
                self.write_zone(&member, zone.as_deref()).await.with_context(|| format!("cannot write Zone {name}"))?;
                access::grant(&self.client, &member).await?;
                return Ok(Next::After(RECHECK));
            }
            // The garbage collector would do the same, but only after the cluster has been emptied.
            Some(member) if member.is_leaving && zone.is_some() => {
                let deleted = self.client.delete(self.zones.resource(), &key, Precondition::None).await;
                deleted.with_context(|| format!("cannot delete Zone {name}"))?;
            }
            _ => {}
        }
        Ok(Next::Done)
    }

    /// Its spec is the user's from then on.
    async fn write_zone(&self, member: &Member, stored: Option<&Zone>) -> Result<(), navarch_runtime::Error> {
        let (zones, name) = (self.zones.resource(), &member.owner.name);
        let metadata =
            json!({"name": name, "annotations": {keys::REGION: member.region}, "ownerReferences": [member.owner]});
        let mut zone = json!({"apiVersion": zones.api_version(), "kind": zones.kind, "metadata": metadata});
        let written: Box<RawValue> = match stored {
            Some(stored) if stored.region == member.region => return Ok(()),
            Some(_) => self.client.patch(&zones.path(&Key::cluster(name)), Patch::Merge, &zone).await?,
            None => {
                zone["spec"] = json!({"enabled": true});
                self.client.create(zones, "", &zone).await?
            }
        };
        self.zones.put(&written).map(drop)
    }
}
