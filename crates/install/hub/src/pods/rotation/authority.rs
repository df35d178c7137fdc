//! Rotates the authority of a hub's API server, its clients and its webhooks, through the phases of a [`Trust`]. The old
//! one is retired only when every pull agent has a certificate of the new one.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use jiff::Timestamp;
use navarch_api::keys::namespace;
use navarch_api::{Digest, kinds};
use navarch_controlplane::AUTHORITY_LIFETIME;
use navarch_controlplane::trust::{self, Trust};
use navarch_membership::InvalidRequest;
use navarch_membership::objects::{Object, resource};
use navarch_membership::pull::authority::renewed_by;
use navarch_pki::{Authority, certificates};
use navarch_runtime::{Client, Key, Patch, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Settled, advance, check, connect, settle};
use crate::pods::key_secret::KeySecret;
use crate::pods::record::Record;
use crate::pods::{Names, Reach, SecretRef, Step, Waiter, Waiting, credentials, host, hub_objects};

/// On the Secret of the keys, from the first phase until the last has rolled out.
const MARK: &str = "navarch.io/rotating-authority";
/// On the same Secret. A certificate rotator that knows about rotations removes it.
const PROBE: &str = "navarch.io/rotation-probe";
/// The entry of the hub's ConfigMap that names the signing authority, and then each cluster whose agent has followed it.
const FOLLOWERS: &str = "v1.txt";
const MOST_NAMED: usize = 10;

pub struct AuthorityOptions<'a> {
    /// A Secret in the hub's namespace with the new authority. By default one is made.
    pub secret: Option<&'a str>,
    pub old: OldAuthority,
    /// Is given the admin's kubeconfig whenever that has changed, before the last one stops working.
    pub on_kubeconfig: &'a dyn Fn(&str) -> anyhow::Result<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OldAuthority {
    /// It stays trusted, until a later run.
    Keep,
    /// It is retired once no agent needs it.
    Retire,
    /// It is retired whoever needs it.
    Force,
}

/// Returns whether the old authority is retired.
pub async fn rotate_authority(waiter: &Waiter, names: &Names, options: &AuthorityOptions<'_>) -> anyhow::Result<bool> {
    let host = &waiter.host;
    let record = check(host, names, &["client-ca-file", "tls-cert-file"]).await?;
    let secret = KeySecret::read(host, names).await?;
    let trust = secret.trust()?;
    let mut has_begun = secret.annotation(MARK)?.is_some() || trust.is_introducing() || trust.has_predecessors();
    if !has_begun {
        successor(host, names, &trust, options).await?;
    }
    check_releases(waiter, &record, &secret).await?;
    loop {
        let settled = settle(waiter, names).await?;
        let (secret, mut trust) = (&settled.secret, settled.secret.trust()?);
        (options.on_kubeconfig)(&settled.report.admin_kubeconfig)?;
        has_begun |= secret.annotation(MARK)?.is_some();
        let phase = if trust.is_introducing() {
            trust.take_over(Timestamp::now())?;
            "2 of 3: the new authority signs"
        } else if trust.has_predecessors() {
            match options.old {
                OldAuthority::Keep => return Ok(false),
                OldAuthority::Retire => await_agents(waiter, &settled, &trust).await?,
                OldAuthority::Force => {}
            }
            trust.retire();
            "3 of 3: the old authority is retired"
        } else if has_begun {
            clean_up(&connect(&settled.record, secret, &waiter.reach).await?, &trust).await?;
            secret.annotate(host, MARK, None).await?;
            return Ok(true);
        } else {
            trust.introduce(successor(host, names, &trust, options).await?);
            "1 of 3: the hub learns to trust a new authority"
        };
        let mut files = trust.write(secret.files.clone());
        files.insert(trust::BUNDLE.to_owned(), trust.bundle());
        advance(waiter, secret, &files, MARK, phase).await?;
    }
}

/// The certificate rotator's part: it answers the probe, and notes the agents that follow while no command runs.
pub async fn assist(host: &Client, record: &Record, secret: &KeySecret) -> anyhow::Result<()> {
    if secret.annotation(PROBE)?.is_some() {
        secret.annotate(host, PROBE, None).await?;
    }
    let trust = secret.trust()?;
    if trust.has_predecessors() {
        note_followers(&connect(record, secret, &Reach::Inside).await?, &trust).await?;
    }
    Ok(())
}

async fn successor(
    host: &Client,
    names: &Names,
    trust: &Trust,
    options: &AuthorityOptions<'_>,
) -> anyhow::Result<Authority> {
    if !trust.signer.can_vouch() && options.old != OldAuthority::Force {
        bail!(InvalidRequest(
            "the present authority has a path length of 0 and can vouch for no other, so a kubeconfig or an agent that \
             does not trust the new one in time is cut off; pass --force to go on"
                .into()
        ));
    }
    let now = Timestamp::now();
    let Some(name) = options.secret else {
        // Some verifiers take a bridge between equal names for a self-signed certificate.
        return Ok(Authority::generate(&format!("{}-ca@{}", names.id(), now.as_second()), now, AUTHORITY_LIFETIME)?);
    };
    let secret = SecretRef { namespace: names.namespace.clone(), name: name.to_owned() };
    let supplied = Authority::load(credentials::supplied(host, &secret).await?)?;
    let fault = if trust.signer.is_subject_of(supplied.certificate()) {
        "has the key of the present authority"
    } else if certificates(supplied.certificate()).count() > 1 {
        "must hold only the certificate that signs"
    } else if supplied.expiry() <= now {
        "has expired"
    } else {
        return Ok(supplied);
    };
    bail!(InvalidRequest(format!("tls.crt of Secret {} {fault}", names.key(name))))
}

/// An older rotator would take the second authority out of the kubeconfigs again, and this command would leave a newer
/// release's webhooks with the old one.
async fn check_releases(waiter: &Waiter, record: &Record, secret: &KeySecret) -> anyhow::Result<()> {
    let (host, names) = (&waiter.host, &record.hub.names);
    secret.annotate(host, PROBE, Some("true")).await?;
    let answered = async || {
        if KeySecret::read(host, names).await?.annotation(PROBE)?.is_none() {
            return Ok(Ok(()));
        }
        let rotator = names.key(names.certificate_rotator());
        let cause = format!(
            "Deployment {rotator} has yet to confirm that its image can rotate (an older one needs `navarch init --image`)"
        );
        Ok(Err(Waiting { step: Step::CertificateRotator, cause }))
    };
    waiter.until(answered).await?;
    if hub_objects::is_of_newer_release(&connect(record, secret, &waiter.reach).await?).await? {
        bail!("a newer navarch installed the hub; use that to rotate its authority");
    }
    Ok(())
}

async fn await_agents(waiter: &Waiter, settled: &Settled, trust: &Trust) -> anyhow::Result<()> {
    let hub = connect(&settled.record, &settled.secret, &waiter.reach).await?;
    let pass = async || {
        let followers = note_followers(&hub, trust).await?;
        let clusters = host::list(&hub, &resource(&kinds::PUBLIC_CLUSTER), &Scope::all()).await?;
        let pulling =
            clusters.iter().filter(|cluster| cluster["spec"]["syncMode"] == "Pull").map(|it| Key::of(it).name);
        let behind = Vec::from_iter(pulling.filter(|name| !followers.contains(name)));
        if behind.is_empty() {
            return Ok(Ok(()));
        }
        let cause = format!(
            "{} still have a certificate of the old authority ({}); one that is away or of an older release must be \
             started or upgraded, or cut off with --force",
            behind.len(),
            behind[..behind.len().min(MOST_NAMED)].join(", ")
        );
        Ok(Err(Waiting { step: Step::Agents, cause }))
    };
    waiter.until(pass).await
}

/// The clusters whose agent has a certificate of the signer. They are stored, since their requests are soon deleted.
async fn note_followers(hub: &Client, trust: &Trust) -> anyhow::Result<BTreeSet<String>> {
    let signer = trust.signer.certificate();
    let heading = format!("{}\n", Digest::of_bytes(signer.as_bytes()));
    let stored = host::get(hub, &Resource::CONFIG_MAPS, &followers()).await?.unwrap_or_default();
    let known = host::text(&stored["data"][FOLLOWERS]).strip_prefix(&heading).unwrap_or_default();
    let mut clusters = renewed_by(hub, signer).await?;
    clusters.extend(known.lines().map(str::to_owned));
    let text = clusters.iter().fold(heading, |text, cluster| text + cluster + "\n");
    let object = Object::new(Resource::CONFIG_MAPS, &followers(), json!({"data": {FOLLOWERS: text}}));
    object.ensure(hub).await.context("cannot note which agents have the new authority")?;
    Ok(clusters)
}

async fn clean_up(hub: &Client, trust: &Trust) -> anyhow::Result<()> {
    // Aggregated servers trust the authorities there, and Kubernetes only ever adds to them.
    let key = Key::new("kube-system", "extension-apiserver-authentication");
    let patch = json!({"data": {"client-ca-file": trust.bundle()}});
    let patched = hub.patch::<IgnoredAny>(&Resource::CONFIG_MAPS.path(&key), Patch::Merge, &patch).await;
    patched.with_context(|| format!("cannot take the old authority out of ConfigMap {key}"))?;
    host::delete(hub, &Resource::CONFIG_MAPS, &followers()).await
}

fn followers() -> Key {
    Key::new(namespace::SYSTEM, "navarch-rotation")
}
