//! The hub's own objects, for a hub in pods.
//!
//! Both the installer and the certificate rotator write them, since the rotator is of the hub's image and the installer
//! may be older. The hub remembers the newest release that wrote them, and an older one leaves them alone.

use std::time::Duration;

use anyhow::{Context, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use navarch_api::keys::{HUB_USER, namespace};
use navarch_controlplane::Access;
use navarch_controlplane::objects::{config_map, string_map};
use navarch_membership::objects::Object;
use navarch_runtime::{Client, Key, Resource};
use serde_json::json;

use super::credentials::{Keys, kubeconfig_of};
use super::record::Record;
use super::{Reach, host, hosting, part};
use crate::expiries;
use crate::hub::{self, Endpoint, HubOptions};

const RELEASE: &str = env!("CARGO_PKG_VERSION");
const PROBE_LIMIT: Duration = Duration::from_secs(5);

/// The admin's client, once it has been seen to work.
pub async fn connect(record: &Record, admin: &Access, reach: &Reach) -> anyhow::Result<Client> {
    let access = Access { server: record.endpoint.url_for(&record.hub, reach), ..admin.clone() };
    let kubeconfig: Kubeconfig = serde_json::from_str(&kubeconfig_of(&access))?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    if matches!(reach, Reach::Inside) {
        config.proxy_url = None;
    }
    let client = Client::from_config(config)?;
    let answer = client.with_timeout(PROBE_LIMIT).fetch("/readyz", "*/*").await;
    // It answers with a page of checks, also while it stops.
    ensure!(!answer.as_ref().is_err_and(|error| error.code() == Some(500)), "{} is not ready", access.server);
    answer.with_context(|| format!("{} does not answer from here", access.server))?;
    Ok(client)
}

pub async fn install(client: &Client, record: &Record, keys: &Keys) -> anyhow::Result<()> {
    crate::hub::ensure_system_namespace(client).await?;
    expiries::publish(client, &keys.expiries).await?;
    if is_of_newer_release(client).await? {
        return Ok(());
    }
    // The mark goes first, so that an older installer stops before the first CRD changes.
    Object::new(Resource::CONFIG_MAPS, &mark(), json!(config_map(string_map(&[("version", RELEASE)]))))
        .ensure(client)
        .await?;
    let names = &record.hub.names;
    let options = HubOptions {
        ca_bundle: keys.admin.authority.clone().into_bytes(),
        url: keys.admin.server.clone(),
        user: HUB_USER.into(),
        endpoint: Endpoint::Service {
            namespace: names.namespace.clone(),
            name: names.webhook(),
            port: part::SERVICE_PORT,
        },
    };
    hub::install(client, &options).await?;
    if record.hub.mesh {
        hub::install_mesh(client, &options).await?;
    }
    if record.hub.hosting {
        for object in hosting::hub_access() {
            object.ensure(client).await?;
        }
    }
    Ok(())
}

/// Whether a newer release than this one wrote the hub's objects.
pub async fn is_of_newer_release(client: &Client) -> anyhow::Result<bool> {
    let marked = host::get(client, &Resource::CONFIG_MAPS, &mark()).await?.unwrap_or_default();
    Ok(is_newer(host::text(&marked["data"]["version"]), RELEASE))
}

fn mark() -> Key {
    Key::new(namespace::SYSTEM, "navarch-release")
}

pub(super) fn is_newer(release: &str, than: &str) -> bool {
    let numbers = |release: &str| Vec::from_iter(release.split(['.', '-', '+']).map_while(|it| it.parse::<u64>().ok()));
    numbers(release) > numbers(than)
}
