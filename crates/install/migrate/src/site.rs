//! Where `serve` runs: on this machine, or as pods beside Karmada's.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use navarch_api::keys::namespace;
use navarch_hub::hub::Serving;
use navarch_hub::pods::Beside;
use navarch_local::{Note, Standalone};
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Key, Resource, Scope};
use serde_json::Value;

use crate::hub::Address;
use crate::record::Place;
use crate::{Hub, account};

const ROLLOUT_LIMIT: Duration = Duration::from_secs(300);

pub enum Site {
    Local(PathBuf),
    Pods(Pods),
}

/// What is left out is as in the last run, or else found out.
pub struct Pods {
    /// The cluster that runs Karmada's pods.
    pub host: Client,
    pub namespace: Option<String>,
    pub image: Option<String>,
    /// Under which the host's pods reach the hub.
    pub hub_url: Option<String>,
}

/// A site that is known to be usable.
pub enum Ready {
    Local(Standalone),
    Pods { host: Client, namespace: String, image: String, hub_url: String },
}

impl Site {
    pub(crate) async fn prepare(self, hub: &Hub) -> anyhow::Result<Ready> {
        let pods = match self {
            Self::Local(dir) => return Ok(Ready::Local(Standalone::claim(&dir, &hub.id).await?)),
            Self::Pods(pods) => pods,
        };
        let (namespace, image, hub_url) = match hub.record.as_ref().and_then(|it| it.progress.place.clone()) {
            Some(Place::Pods { namespace, image, hub_url }) => (namespace, Some(image), Some(hub_url)),
            _ => (namespace::SYSTEM.to_owned(), None, None),
        };
        let (host, namespace) = (pods.host, pods.namespace.unwrap_or(namespace));
        let image = pods.image.or(image).ok_or_else(|| InvalidRequest("name navarch's image with --image".into()))?;
        let system = host.get::<Value>(&Resource::NAMESPACES, &Key::cluster("kube-system")).await;
        if system.context("cannot read from the host")?.is_some_and(|it| it["metadata"]["uid"] == hub.id) {
            bail!(InvalidRequest(
                "the host is the hub itself, which runs no pods; choose it with --host-context".into()
            ));
        }
        Beside { host: &host, namespace: &namespace, hub: &hub.id }.check().await?;
        let hub_url = match pods.hub_url.or(hub_url) {
            Some(url) => url,
            None => find_hub(&host, &namespace).await?,
        };
        Ok(Ready::Pods { host, namespace, image, hub_url })
    }
}

/// Each of Karmada's installers puts one Service in front of the hub, whose name its certificate covers.
async fn find_hub(host: &Client, namespace: &str) -> anyhow::Result<String> {
    let services = host.list::<Value>(&Resource::SERVICES, &Scope::namespace(namespace)).await;
    let mut services = services.context("cannot list the host's Services")?;
    services.retain(|it| Key::of(it).name.strip_suffix("-apiserver").is_some_and(|rest| !rest.ends_with("aggregated")));
    match &services[..] {
        [only] => Ok(format!("https://{}.{namespace}.svc:{}", Key::of(only).name, only["spec"]["ports"][0]["port"])),
        _ => bail!(InvalidRequest(format!(
            "cannot tell which Service of the host's namespace {namespace} leads to the hub; pass --host-namespace or --hub-url"
        ))),
    }
}

impl Ready {
    pub fn place(&self) -> Place {
        match self {
            Self::Local(alone) => Place::Local { dir: alone.path().into() },
            Self::Pods { namespace, image, hub_url, .. } => {
                Place::Pods { namespace: namespace.clone(), image: image.clone(), hub_url: hub_url.clone() }
            }
        }
    }

    pub fn backup_dir(&self) -> anyhow::Result<PathBuf> {
        match self {
            Self::Local(alone) => Ok(alone.path().into()),
            Self::Pods { .. } => Ok(navarch_local::default_dir()?.with_file_name("backups")),
        }
    }

    /// Returns once `serve` has listed the hub's objects and answers.
    pub async fn start(
        &mut self,
        hub: &Hub,
        token: &str,
        flags: &BTreeMap<String, String>,
        note: Note,
    ) -> anyhow::Result<Serving> {
        let (pods, image, url) = match self {
            Self::Local(alone) => return alone.start(&account::kubeconfig(&hub.address, token), flags, note).await,
            Self::Pods { host, namespace, image, hub_url } => {
                (Beside { host, namespace, hub: &hub.id }, image, hub_url)
            }
        };
        let address = Address { url: url.clone(), server_name: None, proxy: None, ..hub.address.clone() };
        let serving = pods.start(image, &account::kubeconfig(&address, token), flags).await?;
        let (start, mut shown) = (Instant::now(), String::new());
        while let Some(cause) = pods.waiting().await? {
            anyhow::ensure!(start.elapsed() < ROLLOUT_LIMIT, "gave up waiting for navarch's pods: {cause}");
            if cause != shown {
                note(&format!("Waiting for navarch's pods: {cause}"));
                shown = cause;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(serving)
    }
}
