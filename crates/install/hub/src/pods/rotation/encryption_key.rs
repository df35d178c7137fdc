//! Rotates the key that encrypts a hub's Secrets and Works. The old one goes only when etcd itself shows nothing under it.

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use navarch_api::{kinds, rollout};
use navarch_membership::objects::resource;
use navarch_runtime::{Client, Key, Patch, Resource};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Settled, advance, check, connect, settle};
use crate::pods::encryption::{self, Keyring, MARK, Phase};
use crate::pods::etcd::client;
use crate::pods::key_secret::KeySecret;
use crate::pods::{Names, Step, Waiter, Waiting};

const WRITES_AT_ONCE: usize = 8;

pub struct Reencrypted {
    /// The name of the new key.
    pub key: String,
    /// How many objects this run wrote again.
    pub objects: usize,
}

pub async fn rotate_encryption_key(waiter: &Waiter, names: &Names) -> anyhow::Result<Reencrypted> {
    let record = check(&waiter.host, names, &["encryption-provider-config"]).await?;
    read(&KeySecret::read(&waiter.host, names).await?)?;
    let etcd = client::connect(&waiter.host, &record.hub, &waiter.reach).await?;
    etcd.revision().await.context("cannot read its etcd")?;
    let (mut has_begun, mut objects) = (false, 0);
    loop {
        let settled = settle(waiter, names).await?;
        let (secret, mut keyring) = (&settled.secret, read(&settled.secret)?);
        has_begun |= secret.annotation(MARK)?.is_some();
        let phase = match keyring.phase() {
            Phase::OneKey if has_begun => {
                secret.annotate(&waiter.host, MARK, None).await?;
                return Ok(Reencrypted { key: keyring.writer().to_owned(), objects });
            }
            Phase::OneKey => {
                keyring.add()?;
                "1 of 3: the API server learns to read a new key"
            }
            Phase::Added => {
                keyring.promote();
                "2 of 3: the API server writes with the new key"
            }
            Phase::Promoted => {
                objects += rewrite_all(waiter, &settled, keyring.writer()).await?;
                keyring.drop_old();
                "3 of 3: the old key is dropped"
            }
        };
        let mut files = secret.files.clone();
        files.insert(encryption::FILE.to_owned(), keyring.text());
        advance(waiter, secret, &files, MARK, phase).await?;
    }
}

fn read(secret: &KeySecret) -> anyhow::Result<Keyring> {
    Keyring::read(&secret.files).with_context(|| format!("cannot use Secret {}", secret.key))
}

/// Returns how many objects it wrote, once every value in etcd that is encrypted has the key `writer`.
async fn rewrite_all(waiter: &Waiter, settled: &Settled, writer: &str) -> anyhow::Result<usize> {
    let (hub, mut written) = (&settled.record.hub, 0);
    let etcd = client::connect(&waiter.host, hub, &waiter.reach).await?;
    let api = connect(&settled.record, &settled.secret, &waiter.reach).await?;
    let pass = async || {
        let old = client::encrypted_with(&etcd, hub, |name| name != writer.as_bytes()).await;
        let old = old.context("cannot read its etcd")?;
        if old.is_empty() {
            return Ok(Ok(()));
        }
        let objects = old.iter().map(|key| object_at(key)).collect::<anyhow::Result<Vec<_>>>()?;
        let mut writes = stream::iter(&objects).map(|it| rewrite(&api, it)).buffer_unordered(WRITES_AT_ONCE);
        let mut cause = format!("{} had the old one", objects.len());
        while let Some(outcome) = writes.next().await {
            match outcome {
                Ok(()) => written += 1,
                Err(error) => cause = format!("{error:#}"),
            }
        }
        Ok(Err(Waiting { step: Step::Rewriting, cause }))
    };
    waiter.until(pass).await?;
    Ok(written)
}

/// The object that is stored under a key of etcd.
fn object_at(key: &str) -> anyhow::Result<(Resource, Key)> {
    match Vec::from_iter(key.split('/')).as_slice() {
        ["secrets", namespace, name] => Ok((Resource::SECRETS, Key::new(*namespace, *name))),
        [kinds::WORK_GROUP, "works", namespace, name] => Ok((resource(&kinds::WORK), Key::new(*namespace, *name))),
        [rollout::GROUP, "sharedworks", name] => Ok((resource(&kinds::SHARED_WORK), Key::cluster(*name))),
        _ => bail!(
            "etcd's {key} has the old key, and is no Secret, Work or SharedWork; `kubectl replace` all objects of its kind, and run this again"
        ),
    }
}

/// The API server stores even a patch that changes nothing, if the object has another key than the one that writes.
async fn rewrite(api: &Client, (resource, key): &(Resource, Key)) -> anyhow::Result<()> {
    match api.patch::<IgnoredAny>(&resource.path(key), Patch::Merge, &json!({})).await {
        Err(error) if !error.is_not_found() => {
            Err(error).with_context(|| format!("cannot write {} {key}", resource.kind))
        }
        _ => Ok(()),
    }
}
