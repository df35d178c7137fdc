//! Puts the operator into a cluster, and takes it out. Both can be run again after an interruption.

use std::time::Duration;

use anyhow::Context;
use navarch_hub::pods::{self, BUDGETS};
use navarch_membership::InvalidRequest;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Ensured, Key, Patch, Precondition, Resource, Scope, openshift};
use serde_json::{Value, json};

use crate::karmada::{FINALIZER, KARMADAS, crd};
use crate::manifests::{Installation, NAME};

/// In the order of deleting. The binding is written first and goes last, because it says where the rest is.
const KINDS: [Resource; 5] = [
    Resource::DEPLOYMENTS,
    BUDGETS,
    Resource::SERVICE_ACCOUNTS,
    Resource::CLUSTER_ROLES,
    Resource::CLUSTER_ROLE_BINDINGS,
];
const ESTABLISH_LIMIT: Duration = Duration::from_secs(60);

impl Installation {
    /// Writes what differs, and returns whether anything did.
    pub async fn apply(&self, client: &Client) -> anyhow::Result<Ensured> {
        self.refuse_a_second(client).await?;
        navarch_membership::objects::ensure_namespace(client, &self.namespace).await?;
        let mut outcomes = vec![define(client).await?];
        let mut objects = self.workload();
        for object in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
            let fitted = openshift::fit(client, &Resource::DEPLOYMENTS, object).await;
            fitted.with_context(|| format!("cannot write Deployment {NAME}"))?;
        }
        for resource in KINDS.iter().rev() {
            match objects.iter().find(|object| object["kind"] == *resource.kind) {
                Some(object) => {
                    let outcome = navarch_runtime::ensure(client, resource, object).await;
                    outcomes.push(outcome.with_context(|| format!("cannot write {} {NAME}", resource.kind))?);
                }
                // A budget that is left from more replicas.
                None => delete(client, resource, &self.namespace).await?,
            }
        }
        Ok(match outcomes.last() {
            Some(Ensured::Created) => Ensured::Created,
            _ if outcomes.iter().all(|outcome| *outcome == Ensured::Unchanged) => Ensured::Unchanged,
            _ => Ensured::Updated,
        })
    }

    /// Waits until every pod is new and ready. The error says what one of them lacks.
    pub async fn await_ready(&self, client: &Client, limit: Duration) -> anyhow::Result<()> {
        let key = Key::new(&self.namespace, NAME);
        let look = || async {
            let awaited = pods::rollout(client, &Resource::DEPLOYMENTS, &key).await;
            Ok(awaited.unwrap_or_else(|error| Some(format!("{error:#}"))).map_or(Progress::Done(()), Progress::Waiting))
        };
        Ok(wait::until(limit, look).await?)
    }

    /// Two operators with a Lease each would undo each other's work.
    async fn refuse_a_second(&self, client: &Client) -> anyhow::Result<()> {
        match installed_in(client).await? {
            Some(other) if other != self.namespace => {
                let problem = format!("the operator is installed in namespace {other}; pass --namespace {other}");
                Err(InvalidRequest(problem).into())
            }
            _ => Ok(()),
        }
    }
}

/// Writes the CRD, and returns once its kind is served.
pub(crate) async fn define(client: &Client) -> anyhow::Result<Ensured> {
    let (crd, key) = (crd(), Key::of(&crd()));
    let outcome = navarch_runtime::ensure(client, &Resource::CRDS, &crd).await;
    let outcome = outcome.with_context(|| format!("cannot write CustomResourceDefinition {key}"))?;
    let served = || async {
        match client.fetch(&format!("{}?limit=1", KARMADAS.collection("")), "application/json").await {
            Err(error) if error.is_not_found() => Ok(Progress::Waiting("it is not established".into())),
            answer => answer.map(|_| Progress::Done(())),
        }
    };
    wait::until(ESTABLISH_LIMIT, served).await.with_context(|| format!("the cluster does not serve {key}"))?;
    Ok(outcome)
}

/// Deletes the operator, and returns the namespace that it was in. Hubs, their objects and the CRD stay.
pub async fn uninstall(client: &Client) -> anyhow::Result<Option<String>> {
    let Some(namespace) = installed_in(client).await? else { return Ok(None) };
    for resource in KINDS.iter().chain([&Resource::LEASES]) {
        delete(client, resource, &namespace).await?;
    }
    // Otherwise these objects, and their namespaces, could never be deleted.
    for object in list(client).await? {
        let held = object["metadata"]["finalizers"].as_array().into_iter().flatten().position(|it| it == FINALIZER);
        let (Some(index), key) = (held, Key::of(&object)) else { continue };
        let path = format!("/metadata/finalizers/{index}");
        let patch = json!([{"op": "test", "path": path, "value": FINALIZER}, {"op": "remove", "path": path}]);
        let released = client.patch::<Value>(&KARMADAS.path(&key), Patch::Json, &patch).await;
        released.with_context(|| format!("cannot remove the finalizer {FINALIZER} from Karmada {key}"))?;
    }
    Ok(Some(namespace))
}

async fn delete(client: &Client, resource: &Resource, namespace: &str) -> anyhow::Result<()> {
    let deleted = client.delete(resource, &Key::new(namespace, NAME), Precondition::None).await;
    deleted.with_context(|| format!("cannot delete {} {NAME}", resource.kind))
}

/// Every Karmada object of the cluster.
pub async fn karmadas(client: &Client) -> anyhow::Result<Vec<Key>> {
    Ok(list(client).await?.iter().map(Key::of).collect())
}

async fn list(client: &Client) -> anyhow::Result<Vec<Value>> {
    match client.list::<Value>(&KARMADAS, &Scope::all()).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed.context("cannot list the Karmada objects"),
    }
}

/// The namespace that the operator is installed in.
async fn installed_in(client: &Client) -> anyhow::Result<Option<String>> {
    let binding = client.get::<Value>(&Resource::CLUSTER_ROLE_BINDINGS, &Key::cluster(NAME)).await;
    let binding = binding.with_context(|| format!("cannot read ClusterRoleBinding {NAME}"))?;
    Ok(binding.and_then(|binding| Some(binding["subjects"][0]["namespace"].as_str()?.to_owned())))
}
