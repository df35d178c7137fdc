//! Where a hub's data lies in an external etcd. A hub never starts over keys that it did not write.

use anyhow::{anyhow, bail};
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Resource};

use super::client;
use crate::pods::key_secret::restore_keys;
use crate::pods::{ExternalEtcd, Hub, Reach, host};
use crate::registration::files;

/// The file, beside a hub's keys, that holds its prefix. So a backup of the keys finds the data again.
pub const PREFIX_FILE: &str = "etcd-prefix.v1";

/// Returns `hub` with the prefix that it is to have. `before` is the stored description.
pub async fn settle_prefix(host: &Client, hub: &Hub, before: Option<&Hub>, reach: &Reach) -> anyhow::Result<Hub> {
    let Some(external) = &hub.external_etcd else { return Ok(hub.clone()) };
    let keys = host::get(host, &Resource::SECRETS, &hub.names.key(hub.names.keys())).await?;
    let history = match (before, keys) {
        (Some(Hub { external_etcd: Some(stored), .. }), _) => History::Stored(stored.prefix.clone()),
        (None, Some(keys)) => History::Restored(files(&keys).remove(PREFIX_FILE)),
        _ => History::New,
    };
    let unused = unused_prefix(hub)?;
    let prefix = choose(external.prefix.as_deref(), &history, &unused);
    let hub = Hub { external_etcd: Some(ExternalEtcd { prefix, ..external.clone() }), ..hub.clone() };
    if history == History::New && hub.etcd_prefix() != unused {
        check_is_empty(host, &hub, reach).await?;
    }
    Ok(hub)
}

/// Refuses to point a hub that has data at another etcd, if that one is seen to lack it.
pub async fn check_has_data(host: &Client, hub: &Hub, before: &Hub, reach: &Reach) -> anyhow::Result<()> {
    let (Some(old), Some(new)) = (&before.external_etcd, &hub.external_etcd) else { return Ok(()) };
    if new.endpoints.iter().any(|endpoint| old.endpoints.contains(endpoint)) {
        return Ok(());
    }
    // The host's pods may reach what the caller cannot, and the old etcd keeps the data in any case.
    if let Ok(false) = has_keys(host, hub, reach).await {
        bail!(InvalidRequest(format!(
            "the etcd at {} has nothing under {}/, so the hub would start empty; copy its data there first",
            new.endpoints.join(","),
            hub.etcd_prefix()
        )));
    }
    Ok(())
}

/// What a hub has had to do with its external etcd. A prefix of `None` is the default one.
#[derive(Debug, PartialEq)]
enum History {
    New,
    Stored(Option<String>),
    /// Only its keys are there.
    Restored(Option<String>),
}

fn choose(wanted: Option<&str>, history: &History, unused: &str) -> Option<String> {
    match (wanted, history) {
        (Some(ExternalEtcd::AUTO), History::New) => Some(unused.to_owned()),
        (Some(ExternalEtcd::AUTO), History::Stored(prefix) | History::Restored(prefix)) => prefix.clone(),
        (None, History::Restored(prefix)) => prefix.clone(),
        _ => wanted.map(str::to_owned),
    }
}

/// The names alone would not do: hubs in different hosts may share them, and so does a purged hub's successor.
fn unused_prefix(hub: &Hub) -> anyhow::Result<String> {
    let mut random = [0; 8];
    aws_lc_rs::rand::fill(&mut random).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(format!("/{}.{}.{:016x}", hub.names.namespace, hub.names.id(), u64::from_be_bytes(random)))
}

async fn check_is_empty(host: &Client, hub: &Hub, reach: &Reach) -> anyhow::Result<()> {
    let (prefix, keys) = (hub.etcd_prefix(), hub.names.key(hub.names.keys()));
    let own = if hub.api_server.extra_args.contains_key("etcd-prefix") {
        "remove the API server's flag etcd-prefix"
    } else {
        "pass --external-etcd-key-prefix=auto"
    };
    match has_keys(host, hub, reach).await {
        Ok(false) => Ok(()),
        Ok(true) => bail!(InvalidRequest(format!(
            "the external etcd already has data under {prefix}/, which a new encryption key could not read; if it is \
             this hub's, bring Secret {keys} back with `{}`, or else {own} for an unused prefix",
            restore_keys(&hub.names)
        ))),
        Err(error) => Err(error.context(format!(
            "cannot check that {prefix}/ is empty in the external etcd (repair that, or {own} for an unused prefix)"
        ))),
    }
}

async fn has_keys(host: &Client, hub: &Hub, reach: &Reach) -> anyhow::Result<bool> {
    Ok(client::connect(host, hub, reach).await?.has_keys(&hub.etcd_folder()).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(wanted: Option<&str>, history: History, expected: Option<&str>) {
        assert_eq!(choose(wanted, &history, "/unused").as_deref(), expected);
    }

    #[test]
    fn only_a_new_hub_gets_a_new_prefix() {
        let own = || Some("/own".to_owned());
        check(Some("auto"), History::New, Some("/unused"));
        check(Some("auto"), History::Stored(own()), Some("/own"));
        check(Some("auto"), History::Stored(None), None);
        check(Some("auto"), History::Restored(own()), Some("/own"));
        check(Some("auto"), History::Restored(None), None);
        check(None, History::Restored(own()), Some("/own"));
        check(None, History::New, None);
        check(Some("/named"), History::Stored(own()), Some("/named"));
    }
}
