//! Replaces a hub's encryption key, or its authority, while the hub serves.
//!
//! Each goes through three phases: the new one is accepted, then it is used, then the old one is dropped. A phase begins
//! with one write to the Secret of the keys, and only once no pod of the phase before is left. The hub works in every
//! phase for as long as it stays there, and the Secret says which is next.

mod authority;
mod encryption_key;

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};
use navarch_api::keys::HUB_USER;
use navarch_controlplane::{Access, trust};
use navarch_membership::InvalidRequest;
use navarch_pki::Leaf;
use navarch_runtime::{Client, Resource};

pub(super) use self::authority::assist;
pub use self::authority::{AuthorityOptions, OldAuthority, rotate_authority};
pub use self::encryption_key::{Reencrypted, rotate_encryption_key};
use super::key_secret::{Files, KeySecret};
use super::record::Record;
use super::waiter::is_transient;
use super::{Names, Reach, Report, Waiter, cause, converge, encryption, host, hub_objects};

const CLIENT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// A hub whose every pod has started with the keys in `secret`.
struct Settled {
    record: Record,
    secret: KeySecret,
    report: Report,
}

/// Refuses a hub that does not run, or whose API server gets one of `flags` from the user and not from navarch.
async fn check(host: &Client, names: &Names, flags: &[&str]) -> anyhow::Result<Record> {
    let record = Record::require(host, names).await?;
    let (server, files) = (&record.hub.api_server, &record.hub.api_server_files);
    if let Some(flag) = flags.iter().find(|flag| server.extra_args.contains_key(**flag) || files.contains_key(**flag)) {
        bail!(InvalidRequest(format!(
            "its settings give the API server a --{flag} of your own, which navarch cannot replace"
        )));
    }
    let key = names.key(names.api_server());
    if host::get(host, &Resource::DEPLOYMENTS, &key).await?.is_none() {
        bail!("it does not run, since there is no Deployment {key}; start it with `navarch init -n {}`", key.namespace);
    }
    Ok(record)
}

async fn settle(waiter: &Waiter, names: &Names) -> anyhow::Result<Settled> {
    let host = &waiter.host;
    let workloads = [names.api_server(), names.kube_controller_manager(), names.navarch(), names.hosted()];
    let workloads = workloads.map(|name| names.key(name));
    let pass = async || loop {
        let (record, before) = (Record::require(host, names).await?, KeySecret::read(host, names).await?);
        let report = match converge(host, &record.hub, &waiter.reach).await?.ready() {
            Ok(report) => report,
            Err(waiting) => return Ok(Err(waiting)),
        };
        // A Deployment no longer counts a pod that is told to stop, though it still answers.
        if let Err(waiting) =
            cause::old_pod(host, &workloads, |pod| pod["metadata"]["deletionTimestamp"].is_string()).await?
        {
            return Ok(Err(waiting));
        }
        let secret = KeySecret::read(host, names).await?;
        // Otherwise another command has begun a phase meanwhile.
        if [trust::BUNDLE, encryption::FILE].iter().all(|file| before.files.get(*file) == secret.files.get(*file)) {
            return Ok(Ok(Settled { record, secret, report }));
        }
    };
    waiter.until(pass).await
}

/// Begins the next phase, unless the Secret has changed. Whoever settles next finds out which it was.
async fn advance(waiter: &Waiter, secret: &KeySecret, files: &Files, mark: &str, phase: &str) -> anyhow::Result<()> {
    match secret.replace(&waiter.host, files, mark, "true").await {
        Ok(()) => waiter.say(phase),
        Err(error) if is_transient(&error) => tokio::time::sleep(Waiter::PAUSE).await,
        Err(error) => return Err(error),
    }
    Ok(())
}

/// A client of the hub with navarch's own user, whose writes navarch's webhooks leave as they are.
async fn connect(record: &Record, secret: &KeySecret, reach: &Reach) -> anyhow::Result<Client> {
    let trust = secret.trust()?;
    let credential = trust.signer.issue(&Leaf::client(HUB_USER), Timestamp::now(), CLIENT_LIFETIME)?;
    let access = Access { server: record.endpoint.url(&record.hub), authority: trust.bundle(), credential };
    hub_objects::connect(record, &access, reach).await
}
