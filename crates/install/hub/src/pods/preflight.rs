//! Refuses a pass that would overwrite someone else's objects, or cut a hub off from its data.

use anyhow::bail;
use navarch_membership::InvalidRequest;
use navarch_pki::Credential;

use navarch_runtime::{Client, Key, Resource};
use serde_json::Value;

use super::backup::Stage;
use super::etcd::update;
use super::host::{self, CLAIMS};
use super::key_secret::{KeySecret, restore_keys};
use super::{HUB_LABEL, Hub, Storage, cause, credentials, hosting, manifests};

/// `before` is the stored description. Returns the authority that a new hub is to have, if one is supplied.
pub async fn check(host: &Client, hub: &Hub, before: Option<&Hub>) -> anyhow::Result<Option<Credential>> {
    if hub.hosting {
        hosting::check_is_alone(host, &hub.names).await?;
    }
    check_names_are_free(host, hub, before).await?;
    let key = hub.names.key(hub.names.keys());
    let keys = KeySecret::find(host, &hub.names).await?;
    if !keys.as_ref().is_some_and(KeySecret::has_encryption_key) && has_data(host, hub, before).await? {
        bail!(
            "Secret {key} is gone or incomplete, and the hub's data cannot be read without its keys; bring it back with \
             `{}`, or delete the hub with its data",
            restore_keys(&hub.names)
        );
    }
    if let Some(before) = before {
        update::check_keeps_data(host, hub, before).await?;
        check_change(host, hub, before).await?;
    }
    let Some(secret) = &hub.certificates.authority else { return Ok(None) };
    // Once it is copied, the user's Secret may go.
    if keys.is_some() && before.is_some_and(|before| before.certificates.authority.as_ref() == Some(secret)) {
        return Ok(None);
    }
    if before.is_none() && keys.as_ref().map(Stage::of).transpose()?.flatten().is_some() {
        return Ok(None);
    }
    // A hub that was restored by hand has its keys, but neither a stored description nor the user's Secret.
    let is_restored = before.is_none() && keys.as_ref().is_some_and(|keys| keys.files.contains_key("ca.crt"));
    if is_restored && host::get(host, &Resource::SECRETS, &Key::new(&secret.namespace, &secret.name)).await?.is_none() {
        return Ok(None);
    }
    let supplied = credentials::supplied(host, secret).await?;
    if keys.is_some_and(|keys| keys.files.get("ca.crt") != Some(&supplied.certificate)) {
        bail!(InvalidRequest(format!(
            "the hub already has another authority, in Secret {key}; `navarch rotate authority {}` replaces it",
            hub.names.arguments()
        )));
    }
    Ok(Some(supplied))
}

/// Looks at the objects that the hub did not have `before`.
pub async fn check_names_are_free(host: &Client, hub: &Hub, before: Option<&Hub>) -> anyhow::Result<()> {
    let known = before.map(manifests).unwrap_or_default();
    let is_known =
        |object: &Value| known.iter().any(|it| it["kind"] == object["kind"] && Key::of(it) == Key::of(object));
    // These two may be the user's own.
    let is_shared = |object: &Value| object["kind"] == "Namespace" || object["kind"] == "DataStore";
    for object in manifests(hub).iter().filter(|object| !is_known(object) && !is_shared(object)) {
        let (resource, key) = (host::resource_of(object), Key::of(object));
        let live = host::get(host, &resource, &key).await?;
        if live.is_some_and(|live| live["metadata"]["labels"][HUB_LABEL] != hub.names.id()) {
            let kind = resource.kind;
            bail!(InvalidRequest(format!("{kind} {key} exists and is not this hub's; use another namespace")));
        }
    }
    Ok(())
}

async fn check_change(host: &Client, hub: &Hub, before: &Hub) -> anyhow::Result<()> {
    for (part, was_on, is_on) in [("hosting", before.hosting, hub.hosting), ("the mesh", before.mesh, hub.mesh)] {
        if was_on && !is_on {
            bail!(InvalidRequest(format!("{part} cannot be turned off, since its objects would be left unserved")));
        }
    }
    let Some(conflict) = hub.etcd_conflict(before) else { return Ok(()) };
    let sets = [hub.names.etcd(), hub.names.datastore()].map(|name| hub.names.key(name));
    let claims = [claims(host, &sets[0]).await?, claims(host, &sets[1]).await?].concat();
    let is_on_claims = before.external_etcd.is_none() && matches!(before.storage, Storage::Claim(_));
    if !is_on_claims || claims.iter().any(has_had_volume) {
        bail!(InvalidRequest(format!("{conflict}; back the hub up, and restore it into a new one")));
    }
    // An etcd that never had a volume has nothing to lose. This is how a wrong storage class is put right.
    for set in sets.iter().take(if before.hosting { 2 } else { 1 }) {
        host::delete(host, &Resource::STATEFUL_SETS, set).await?;
    }
    for claim in &claims {
        host::delete(host, &CLAIMS, &Key::of(claim)).await?;
    }
    Ok(())
}

async fn has_data(host: &Client, Hub { names, .. }: &Hub, before: Option<&Hub>) -> anyhow::Result<bool> {
    // Nothing in the host shows such data but the description, which is first stored after the keys.
    if before.is_some_and(|before| before.external_etcd.is_some() || matches!(before.storage, Storage::HostPath(_))) {
        return Ok(true);
    }
    let api_server = host::get(host, &Resource::DEPLOYMENTS, &names.key(names.api_server())).await?;
    Ok(api_server.is_some() || has_volumes(host, &names.key(names.etcd())).await?)
}

/// Whether any claim of a StatefulSet has had a volume.
pub async fn has_volumes(host: &Client, set: &Key) -> anyhow::Result<bool> {
    Ok(claims(host, set).await?.iter().any(has_had_volume))
}

async fn claims(host: &Client, set: &Key) -> anyhow::Result<Vec<Value>> {
    host::list(host, &CLAIMS, &cause::selected_by(set)).await
}

fn has_had_volume(claim: &Value) -> bool {
    claim["status"]["phase"] != "Pending"
}
