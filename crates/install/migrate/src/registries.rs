//! The ResourceRegistries. karmada-search keeps them under another etcd key than navarch's CRD, so they are copied.

use std::time::Duration;

use anyhow::Context;
use navarch_api::kinds::Kind;
use navarch_api::search::{PUBLIC_REGISTRY, REGISTRY};
use navarch_hub::hub::apis;
use navarch_local::Note;
use navarch_membership::objects::resource;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Error, Key, Precondition, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(10);
/// After a change of its APIService, the hub takes a moment to turn to a server.
const TURNING_LIMIT: Duration = Duration::from_secs(10);

/// Whether the hub sends searches to karmada-search.
pub async fn are_karmadas(hub: &Client) -> Result<bool, Error> {
    let api = hub.get::<Value>(&Resource::API_SERVICES, &Key::cluster(PUBLIC_REGISTRY.api_service())).await?;
    Ok(api.is_some_and(|api| api["spec"]["service"].is_object() && !apis::leads_to_navarch(&api)))
}

pub async fn read(hub: &Client, kind: &Kind) -> Result<Vec<Value>, Error> {
    hub.with_timeout(TIMEOUT).list(&resource(kind), &Scope::all()).await
}

pub fn how_to_read() -> String {
    format!(
        "start karmada-search, so that its ResourceRegistries can be copied; or, to go on without them, run \
         `kubectl delete apiservice {}`",
        PUBLIC_REGISTRY.api_service()
    )
}

/// Before the APIService turns to navarch.
pub async fn take(hub: &Client, note: Note) -> anyhow::Result<()> {
    if are_karmadas(hub).await.context("cannot read the APIService of search")? {
        let theirs = read(hub, &PUBLIC_REGISTRY).await.with_context(how_to_read)?;
        mirror(hub, &theirs, &REGISTRY).await?;
        note(&format!("Copied the ResourceRegistries: there are {}", theirs.len()));
    }
    Ok(())
}

/// Once the APIService is Karmada's again. If nothing answers there, they stay in the closed CRD.
pub async fn give_back(hub: &Client, ours: &[Value], note: Note) -> anyhow::Result<()> {
    let answers = || async { read(hub, &PUBLIC_REGISTRY).await.map(Progress::Done) };
    if are_karmadas(hub).await? && wait::until(TURNING_LIMIT, answers).await.is_ok() {
        return mirror(hub, ours, &PUBLIC_REGISTRY).await;
    }
    for registry in ours {
        let manifest = manifest(registry, &PUBLIC_REGISTRY);
        note(&format!("warning: no karmada-search answers, so apply this to it yourself: {manifest}"));
    }
    Ok(())
}

/// Makes the registries of `kind` the `wanted` ones.
async fn mirror(hub: &Client, wanted: &[Value], kind: &Kind) -> anyhow::Result<()> {
    let (resource, present) = (resource(kind), read(hub, kind).await.context("cannot list the ResourceRegistries")?);
    for key in present.iter().map(Key::of).filter(|key| wanted.iter().all(|it| Key::of(it) != *key)) {
        let deleted = hub.delete(&resource, &key, Precondition::None).await;
        deleted.with_context(|| format!("cannot delete ResourceRegistry {key}"))?;
    }
    for registry in wanted {
        let (key, mut object) = (Key::of(registry), manifest(registry, kind));
        let written = match present.iter().find(|it| Key::of(it) == key) {
            Some(stored) if manifest(stored, kind) == object => continue,
            Some(stored) => {
                object["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
                hub.replace::<IgnoredAny>(&resource.path(&key), &object).await
            }
            None => hub.create(&resource, "", &object).await,
        };
        written.with_context(|| format!("cannot copy ResourceRegistry {key}"))?;
    }
    Ok(())
}

fn manifest(registry: &Value, kind: &Kind) -> Value {
    let fields = ["name", "labels", "annotations", "ownerReferences"].into_iter();
    let metadata: Value = fields.filter_map(|field| Some((field, registry["metadata"].get(field)?.clone()))).collect();
    json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": metadata, "spec": registry["spec"]})
}
