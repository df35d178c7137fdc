//! The certificate rotator, which runs beside a hub so that nobody has to run `init` again. It renews the certificates,
//! and brings the hub's own objects up to its release.
//!
//! It is the only pod of navarch's that can read an authority's key, and it serves nothing but its health.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use navarch_runtime::{Client, Health, Patch, Pending, Resource, covers};
use serde::de::IgnoredAny;
use serde_json::json;

use super::key_secret::KeySecret;
use super::record::Record;
use super::render::CERTIFICATE_DIGEST;
use super::{Names, Reach, credentials, host, hub_objects, rotation};
use crate::expiries::{self, Expiries};

const RECHECK: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);

/// `installing` is dropped once the hub's objects are in place.
pub async fn rotate_certificates(host: &Client, names: &Names, health: &Health, installing: Pending) -> Infallible {
    let mut rotator = Rotator { host, names, health, installing: Some(installing), published: Expiries::new() };
    let mut reported = String::new();
    loop {
        let problem = rotator.pass().await.err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|problem| **problem != reported) {
            tracing::warn!("{problem}");
        }
        tokio::time::sleep(if problem.is_some() { RETRY } else { RECHECK }).await;
        reported = problem.unwrap_or_default();
    }
}

struct Rotator<'a> {
    host: &'a Client,
    names: &'a Names,
    health: &'a Health,
    installing: Option<Pending>,
    /// What the hub was last told.
    published: Expiries,
}

impl Rotator<'_> {
    async fn pass(&mut self) -> anyhow::Result<()> {
        let Self { host, names, .. } = *self;
        let record = Record::read(host, names).await?;
        let record = record.with_context(|| format!("ConfigMap {} is missing", names.key(names.record())))?;
        let secret = KeySecret::read(host, names).await?;
        let keys = credentials::ensure(host, &record, None).await?;
        for (certificate, expiry) in &keys.expiries {
            self.health.expires(certificate, Some(expiry.expires));
        }
        restart_controller_manager(host, names, &keys.revisions.certificate).await?;
        if keys.expiries != self.published {
            let client = hub_objects::connect(&record, &keys.admin, &Reach::Inside).await?;
            match self.installing {
                Some(_) => hub_objects::install(&client, &record, &keys).await?,
                None => expiries::publish(&client, &keys.expiries).await?,
            }
            (self.installing, self.published) = (None, keys.expiries);
        }
        rotation::assist(host, &record, &secret).await
    }
}

/// Of the hub's programs, it alone never reads its certificate again.
async fn restart_controller_manager(host: &Client, names: &Names, digest: &str) -> anyhow::Result<()> {
    let key = names.key(names.kube_controller_manager());
    let patch = json!({"spec": {"template": {"metadata": {"annotations": {CERTIFICATE_DIGEST: digest}}}}});
    if host::get(host, &Resource::DEPLOYMENTS, &key).await?.is_some_and(|live| !covers(&live, &patch)) {
        let patched = host.patch::<IgnoredAny>(&Resource::DEPLOYMENTS.path(&key), Patch::Merge, &patch).await;
        patched.with_context(|| format!("cannot restart Deployment {key}"))?;
        tracing::info!(deployment = %key, "restarting it for its renewed certificate");
    }
    Ok(())
}
