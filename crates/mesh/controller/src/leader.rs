//! What the hub and a zone have in common: one process at a time writes, and makes the default Mesh.

use std::convert::Infallible;
use std::time::Duration;

use navarch_runtime::{Client, Error, Health, Key, Manager};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::keys;
use crate::kinds::Kind;

pub const LEASE: &str = "navarch-mesh";
const RETRY: Duration = Duration::from_secs(5);
const DEFAULT_MESH_TIMEOUT: Duration = Duration::from_secs(600);
const RESYNC: Duration = Duration::from_secs(60);

pub struct Leadership {
    /// Holds the Lease.
    pub namespace: String,
    pub identity: String,
    pub makes_default_mesh: bool,
    pub health: Health,
    pub stop: CancellationToken,
}

impl Leadership {
    /// Runs `controllers` whenever this process leads, with a client that writes only then, until it is told to stop.
    pub(crate) async fn run<F>(&self, client: &Client, controllers: impl Fn(Client) -> F)
    where
        F: Future<Output = Infallible>,
    {
        let manager = Manager::new(client, Key::new(&self.namespace, LEASE), self.identity.clone(), &self.health);
        let fenced = manager.fence(client);
        let work = || async {
            tokio::select! {
                never = controllers(fenced.clone()) => never,
                never = make_default_mesh(&fenced), if self.makes_default_mesh => never,
            }
        };
        manager.run(&self.stop, |term| term.lead(Box::pin(work()))).await;
    }
}

async fn make_default_mesh(client: &Client) -> Infallible {
    let (meshes, start) = (Kind::Mesh.resource(), Instant::now());
    let mesh = json!({"apiVersion": meshes.api_version(), "kind": meshes.kind, "metadata": {"name": keys::DEFAULT_MESH}, "spec": {}});
    let attempt = || async {
        if client.get::<IgnoredAny>(&meshes, &Key::of(&mesh)).await?.is_none() {
            client.create::<IgnoredAny>(&meshes, "", &mesh).await?;
        }
        Ok::<_, Error>(())
    };
    while let Err(error) = attempt().await {
        if start.elapsed() >= DEFAULT_MESH_TIMEOUT {
            tracing::error!(%error, "giving up on the Mesh `default`; create it by hand");
            break;
        }
        tracing::info!(%error, "cannot create the Mesh `default` yet");
        sleep(RETRY).await;
    }
    std::future::pending().await
}

/// Runs `write`, which compares first, now and then.
pub async fn resync<F: Future<Output = anyhow::Result<()>>>(write: impl Fn() -> F) -> Infallible {
    loop {
        let written = write().await.inspect_err(|error| tracing::warn!("{error:#}"));
        sleep(if written.is_ok() { RESYNC } else { RETRY }).await;
    }
}
