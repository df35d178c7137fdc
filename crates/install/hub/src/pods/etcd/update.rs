//! When an etcd's pods may be replaced. Those on an `emptyDir` never are, since their data would go with them.

use anyhow::{Context, bail};
use navarch_api::Digest;
use navarch_controlplane::pods::Gate;
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Key, Patch, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Etcds;
use crate::pods::{Hub, cause, host};

/// On a StatefulSet: the digest of a template for which no pod is to be replaced.
const HELD: &str = "navarch.io/held-template";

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

/// Writes an etcd's StatefulSet. `before` is the stored description.
pub async fn write(host: &Client, set: &Value, before: Option<&Hub>) -> anyhow::Result<()> {
    let (key, mut set) = (Key::of(set), set.clone());
    let Some(live) = host::get(host, &Resource::STATEFUL_SETS, &key).await? else {
        return host::ensure(host, &set).await;
    };
    hold(&mut set, &live, before);
    // An apply cannot remove the defaults of a rolling update, and is refused while they are there.
    if cause::keeps_old_pods(&set) && !cause::keeps_old_pods(&live) {
        let patch = json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}});
        let patched = host.patch::<IgnoredAny>(&Resource::STATEFUL_SETS.path(&key), Patch::Merge, &patch).await;
        patched.with_context(|| format!("cannot write StatefulSet {key}"))?;
    }
    host::ensure(host, &set).await
}

/// Keeps the pods of a StatefulSet from before there were gates, until they change for some other reason. A member
/// that loses its claim gets a new pod anyway, and that one has the gate.
pub fn hold(set: &mut Value, live: &Value, before: Option<&Hub>) {
    let template = &set["spec"]["template"];
    let mark = format!("v1:{}", Digest::of(template));
    let is_unchanged = || {
        let described = before.and_then(|before| Etcds::of(before).template(&Key::of(set).name));
        described.as_ref() == Some(template) && live.pointer(host::IMAGE) == set.pointer(host::IMAGE)
    };
    let gains_gate = Gate::guards(set) && !Gate::guards(live);
    if live["metadata"]["annotations"][HELD] == mark || (gains_gate && is_unchanged()) {
        set["metadata"]["annotations"][HELD] = mark.into();
        set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    }
}
