//! The leader's Pod controller: it writes each pod's Dataplane, ZoneIngress or ZoneEgress, and repairs it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use navarch_runtime::{Client, Controller, Error, Health, Key, Next, Patch, Precondition, Resource, drive};
use navarch_xds::Mtls;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::events::{About, Events, REPEAT_AFTER};
use super::state::{Stored, Zone};
use crate::convert::pod::{Member, Metadata, Owner};
use crate::convert::{self, proxy};
use crate::keys::annotation;
use crate::kinds::Kind;
use crate::namespace::Namespace;

const WORKERS: usize = 10;
/// Nodes are not watched, so an ingress that advertises one looks again after this long.
const NODE_RECHECK: Duration = Duration::from_secs(60);
const REPLICA_SETS: Resource = Resource::namespaced("apps", "v1", "ReplicaSet", "replicasets");
const JOBS: Resource = Resource::namespaced("batch", "v1", "Job", "jobs");

struct Generator {
    zone: Arc<Zone>,
    client: Client,
    events: Events,
    /// Apart, because each remembers one warning for a pod.
    relay_events: Events,
}

struct Wanted {
    /// Empty for an ingress or egress.
    mesh: String,
    spec: Value,
}

pub async fn run(zone: &Arc<Zone>, client: Client, health: &Health) -> Infallible {
    let (events, relay_events) = (Events::new(client.clone()), Events::new(client.clone()));
    let generator = Arc::new(Generator { zone: zone.clone(), events, relay_events, client });
    let (pods, services) = (zone.pod_queue.open(), zone.service_queue.open());
    zone.pods.values().iter().filter(|pod| pod.member != Ok(None)).for_each(|pod| pods.add(pod.key.clone()));
    zone.dataplanes.values().iter().for_each(|dataplane| pods.add(dataplane.key.clone()));
    zone.services.values().iter().for_each(|service| services.add(Key::new(&service.namespace, &service.name)));
    let named = Controller::named;
    tokio::select! {
        never = drive(named("mesh-pod"), health, &pods, WORKERS, |key| generator.clone().reconcile(key)) => never,
        never = drive(named("mesh-service"), health, &services, 1, |key| generator.clone().check_service(key)) => never,
    }
}

impl Generator {
    async fn reconcile(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        self.check_handwritten(&key).await;
        // The garbage collector removes what a deleted pod owned.
        let Some(pod) = self.zone.pods.get(&key) else { return Ok(Next::Done) };
        if let Err(invalid) = &pod.member {
            let about = About { resource: self.zone.pods.resource(), key: &key, uid: &invalid.uid };
            let message = format!("The pod is not in the mesh: {}. Fix that, and recreate the pod", invalid.error);
            self.events.warn(about, "InvalidMeshAnnotation", &message).await;
            return Ok(Next::After(REPEAT_AFTER));
        }
        let Some(member) = pod.member() else { return Ok(Next::Done) };
        if member.is_being_collected {
            return Ok(Next::Done);
        }
        if member.lacks_relay {
            self.explain_missing_relay(member).await;
        }
        let objects = self.zone.objects_for(member);
        if !member.is_present() {
            if objects.get(&key).is_some_and(|stored| stored.other_controller().is_none()) {
                let deleted = self.client.delete(objects.resource(), &key, Precondition::None).await;
                deleted.with_context(|| format!("cannot delete its {}", member.kind.name()))?;
            }
            return Ok(Next::Done);
        }
        let namespace = self.zone.namespace_of(&key).context("its Namespace is not known")?;
        let generated = self.generate(member, &namespace, namespace.mesh_for(&pod.mesh).to_owned()).await;
        if let Some(error) = generated.as_ref().err().filter(|error| !is_stale_cache(error)) {
            let message = format!("Cannot write the pod's {}: {error:#}", member.kind.name());
            self.events.warn(about(member), "FailedToGenerateDubboDataplane", &message).await;
        } else if member.kind == Kind::Dataplane {
            self.check_certificate(member, namespace.mesh_for(&pod.mesh)).await;
        }
        generated
    }

    async fn explain_missing_relay(&self, pod: &Member) {
        let cause = if self.zone.server.tls {
            "Recreate the pod, without a GRPC_XDS_BOOTSTRAP of its own or navarch.io/mesh-inject: disabled"
        } else {
            "This zone serves xDS without TLS, so every library reaches it directly"
        };
        let message = format!("The pod has the annotation {}, and was given no relay. {cause}", annotation::RELAY);
        self.relay_events.warn(about(pod), "MeshRelayMissing", &message).await;
    }

    async fn check_certificate(&self, pod: &Member, mesh: &str) {
        if self.zone.mtls(mesh) == Mtls::Strict && pod.account.as_ref().is_none_or(|account| account.mesh != mesh) {
            let message = format!(
                "Mesh {mesh} demands mutual TLS, and the pod was not given its certificate. Recreate the pod, without \
                 a GRPC_XDS_BOOTSTRAP of its own"
            );
            self.events.warn(about(pod), "MeshCertificateMissing", &message).await;
        }
    }

    async fn generate(&self, pod: &Member, namespace: &Namespace, mesh: String) -> anyhow::Result<Next> {
        let (conversion, services) = (&self.zone.conversion, self.zone.selecting(pod));
        let stored = self.zone.objects_for(pod).get(&pod.key);
        let needs_node = proxy::needs_node(pod, &services);
        let wanted = if pod.kind == Kind::Dataplane {
            namespace.check_mesh(&mesh)?;
            let owners_of = |owner| self.owners_of(&pod.key.namespace, owner);
            let workload = if services.is_empty() { convert::workload(pod, owners_of).await? } else { String::new() };
            Wanted { mesh, spec: json!(conversion.dataplane(pod, &services, &workload)?) }
        } else {
            let node = if needs_node { self.first_node().await? } else { Value::Null };
            let spec = stored.as_ref().map(|stored| stored.spec()).unwrap_or_default();
            Wanted { mesh: String::new(), spec: conversion.proxy(pod, &services, &node, spec)? }
        };
        match stored {
            Some(stored) => self.update(pod, &stored, wanted).await?,
            None => self.create(pod, wanted).await?,
        }
        Ok(if needs_node { Next::After(NODE_RECHECK) } else { Next::Done })
    }

    async fn create(&self, pod: &Member, Wanted { mesh, spec }: Wanted) -> anyhow::Result<()> {
        let (objects, Key { namespace, name }) = (self.zone.objects_for(pod), &pod.key);
        let mut object = json!({
            "apiVersion": objects.resource().api_version(),
            "kind": pod.kind.name(),
            "metadata": {"name": name, "ownerReferences": [pod.as_controller()]},
            "spec": spec,
        });
        if !mesh.is_empty() {
            object["mesh"] = mesh.into();
        }
        objects.put(&self.client.create::<Box<RawValue>>(objects.resource(), namespace, &object).await?)?;
        self.events.note(about(pod), "CreatedDubboDataplane", &format!("Created {} {name}", pod.kind.name())).await;
        Ok(())
    }

    async fn update(&self, pod: &Member, stored: &Stored, Wanted { mesh, spec }: Wanted) -> anyhow::Result<()> {
        if let Some(other) = stored.other_controller() {
            bail!("one of that name is controlled by {} {}; delete it, or rename the pod", other.kind, other.name);
        }
        let own = pod.as_controller();
        if stored.mesh == mesh && stored.owners.contains(&own) && stored.spec() == spec {
            return Ok(());
        }
        let others = stored.owners.iter().filter(|it| (&it.kind, &it.name) != (&own.kind, &own.name));
        let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let mut patch = vec![
            set("/metadata/resourceVersion", stored.version.as_str().into()),
            set("/metadata/ownerReferences", json!(Vec::from_iter(others.chain([&own])))),
            set("/spec", spec),
        ];
        if mesh != stored.mesh {
            patch.push(if mesh.is_empty() {
                json!({"op": "remove", "path": "/mesh"})
            } else {
                set("/mesh", mesh.into())
            });
        }
        let (objects, patch) = (self.zone.objects_for(pod), Value::from(patch));
        objects
            .put(&self.client.patch::<Box<RawValue>>(&objects.resource().path(&pod.key), Patch::Json, &patch).await?)?;
        let message = format!("Updated {} {}", pod.kind.name(), pod.key.name);
        self.events.note(about(pod), "UpdatedDubboDataplane", &message).await;
        Ok(())
    }

    async fn owners_of(&self, namespace: &str, owner: Owner) -> anyhow::Result<Vec<Owner>> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        let resource = if owner.kind == JOBS.kind { JOBS } else { REPLICA_SETS };
        let found = self.client.get::<Object>(&resource, &Key::new(namespace, &owner.name)).await;
        let unreadable = || format!("cannot read its owner, {} {}", owner.kind, owner.name);
        Ok(found.with_context(unreadable)?.with_context(unreadable)?.metadata.owner_references)
    }

    async fn first_node(&self) -> anyhow::Result<Value> {
        let path = format!("{}?limit=1", Resource::NODES.collection(""));
        Ok(self.client.read::<Value>(&path).await.context("cannot list nodes")?["items"][0].clone())
    }

    /// Says why a Dataplane that stands for no pod is not served. A pod's own Event says that of the others.
    async fn check_handwritten(&self, key: &Key) {
        let (Some(stored), Some(namespace)) = (self.zone.dataplanes.get(key), self.zone.namespace_of(key)) else {
            return;
        };
        let has_pod = stored.is_of_its_pod() && self.zone.pods.get(key).is_some_and(|pod| pod.member().is_some());
        if !has_pod
            && let Err(forbidden) = namespace.check_dataplane(&stored.mesh, &stored.dataplane().unwrap_or_default())
        {
            let about = About { resource: self.zone.dataplanes.resource(), key, uid: &stored.uid };
            self.events.warn(about, "DataplaneNotServed", &format!("No client is sent to it: {forbidden}")).await;
        }
    }

    async fn check_service(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Some(service) = self.zone.services.get(&key) else { return Ok(Next::Done) };
        if let Some(error) = service.spec.ports.iter().find_map(|port| service.advertised(port).err()) {
            let about = About { resource: &Resource::SERVICES, key: &key, uid: &service.uid };
            self.events.warn(about, "InvalidMeshAddress", &format!("Other zones cannot call it: {error}")).await;
        }
        Ok(Next::Done)
    }
}

fn about(pod: &Member) -> About<'_> {
    static PODS: Resource = Resource::PODS;
    About { resource: &PODS, key: &pod.key, uid: &pod.uid }
}

/// Whether a cache was behind, which the next attempt mends.
fn is_stale_cache(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Error>().is_some_and(|error| error.is_conflict() || error.is_not_found())
}
