//! When an etcd's pods may be replaced. Those on an `emptyDir` never are, since their data would go with them.

use anyhow::{Context, bail};
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Key, Patch, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Etcds;
use crate::pods::{Hub, cause, host};

/// Refuses a description that only new pods could follow, while the old ones hold the data.
pub async fn check_keeps_data(host: &Client, hub: &Hub, before: &Hub) -> anyhow::Result<()> {
    for name in at_stake(hub, before) {
        let key = hub.names.key(name);
        if host::list(host, &Resource::PODS, &cause::selected_by(&key)).await?.iter().any(cause::has_started) {
            bail!(InvalidRequest(format!(
                "this change needs new pods for StatefulSet {key}, whose data is on an emptyDir and would go with the \
                 old ones; leave etcd's settings as they were, or back the hub up and restore it onto claims"
            )));
        }
    }
    Ok(())
}

/// The etcds on an `emptyDir` whose pods differ between two descriptions.
pub fn at_stake(hub: &Hub, before: &Hub) -> Vec<String> {
    if !before.loses_data_with_pods() {
        return Vec::new();
    }
    let (old, new) = (Etcds::of(before), Etcds::of(hub));
    let names = old.clusters().into_iter().map(|cluster| cluster.name);
    names.filter(|name| old.template(name) != new.template(name)).collect()
}

/// Writes an etcd's StatefulSet.
pub async fn write(host: &Client, set: &Value) -> anyhow::Result<()> {
    let key = Key::of(set);
    let live = host::get(host, &Resource::STATEFUL_SETS, &key).await?;
    // An apply cannot remove the defaults of a rolling update, and is refused while they are there.
    if cause::keeps_old_pods(set) && live.is_some_and(|live| !cause::keeps_old_pods(&live)) {
        let patch = json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}});
        let patched = host.patch::<IgnoredAny>(&Resource::STATEFUL_SETS.path(&key), Patch::Merge, &patch).await;
        patched.with_context(|| format!("cannot write StatefulSet {key}"))?;
    }
    host::ensure(host, set).await
}
