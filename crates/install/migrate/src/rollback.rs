//! Gives a hub back to Karmada, from any point of a takeover or any time after it.
//!
//! Only the hub's wiring is restored. Templates, policies, bindings and Works stay as they are now, which Karmada reads
//! as its own, and it writes member objects whole whoever holds their fields.

use std::path::PathBuf;

use anyhow::{Context, bail};
use navarch_api::keys::annotation;
use navarch_api::search::REGISTRY;
use navarch_api::{kinds, rollout};
use navarch_hub::pods::Beside;
use navarch_local::{Note, Standalone, shell};
use navarch_membership::InvalidRequest;
use navarch_membership::account_token;
use navarch_membership::objects::resource;
use navarch_runtime::{Client, Key, Patch, Resource, Scope};
use serde_json::{Value, json};

use crate::backup::Backup;
use crate::hub::text;
use crate::leases::{self, Karmadas};
use crate::record::{self, Phase, Place, Progress, Record};
use crate::{Finding, Hub, Ownership, Severity, account, clusters, registries, unshare};

pub struct Rollback<'a> {
    /// The folder of `serve`, if it is not where the takeover left it.
    pub local: Option<PathBuf>,
    /// The cluster that runs navarch's pods, which are then removed.
    pub host: Option<Client>,
    /// For a hub that has lost its record.
    pub backup: Option<PathBuf>,
    /// Is shown what Karmada would not honour, and stops the rollback with an error.
    pub review: &'a dyn Fn(&[Finding]) -> anyhow::Result<()>,
    pub note: Note,
}

pub enum RolledBack {
    /// `cleanup` is the command that stops a `serve` which was out of reach. It has no rights on the hub any more.
    Now {
        cleanup: Option<String>,
    },
    Already,
}

pub async fn roll_back(mut hub: Hub, request: Rollback<'_>) -> anyhow::Result<RolledBack> {
    let (ownership, client, note) = (hub.ownership(), hub.client.clone(), request.note);
    // Half way there or back, the webhooks are Karmada's too.
    let is_karmadas = ownership == Ownership::Karmadas && !leases::are_held(&client).await?;
    let mut record = match (hub.record.take(), &request.backup) {
        (Some(record), _) => record,
        _ if is_karmadas => return Ok(RolledBack::Already),
        (None, Some(file)) => {
            Record::new(Progress { backup: file.clone(), ..Progress::default() }, Backup::read(file, &hub.id)?.replaced)
        }
        (None, None) => bail!(InvalidRequest(format!(
            "this hub was not taken over from Karmada; if it was, and has lost Secret {}, pass --backup",
            record::key()
        ))),
    };
    (request.review)(&losses(&client).await?)?;
    unshare::expand_all(&client, note).await.context("nothing was rolled back")?;
    record.progress.has_registries |= !registries::are_karmadas(&client).await?;
    let had_search = record.progress.has_registries;
    record.progress.phase = Phase::RollingBack;
    record.store(&client).await?;
    let steps = async {
        note("Stopping navarch");
        let cleanup = stop(&hub, record.progress.place.as_ref(), &request).await?;
        leases::stop_navarch(&client).await?;
        drop_digest_keys(&client).await?;
        // Before the APIService has turned, or once the CRD is closed, Karmada's are the current ones.
        let registries = match registries::read(&client, &REGISTRY).await {
            Err(error) if error.is_not_found() => None,
            listed => Some(listed.context("cannot list the ResourceRegistries")?).filter(|_| had_search),
        };
        note("Restoring Karmada's APIServices, webhooks, CRDs and roles");
        for saved in record.replaced.iter().rev().filter(|it| !clusters::is_behind_gateway(&it.name)) {
            saved.restore(&client).await?;
        }
        // Before the CRD closes: a `serve` that still got a request would answer that the Clusters do not exist.
        account::close(&client).await?;
        clusters::close(&client, &kinds::CLUSTER).await?;
        if let Some(registries) = registries {
            registries::give_back(&client, &registries, note).await?;
        }
        clusters::close(&client, &REGISTRY).await?;
        clusters::await_karmada(&client).await;
        leases::forget_navarch(&client).await?;
        Karmadas::release(&client).await?;
        anyhow::Ok(cleanup)
    };
    let cleanup = steps.await.context("the rollback is not finished (run the same command again to carry on)")?;
    record.delete(&client).await?;
    Ok(RolledBack::Now { cleanup })
}

async fn stop(hub: &Hub, place: Option<&Place>, request: &Rollback<'_>) -> anyhow::Result<Option<String>> {
    let stopped = match &request.local {
        Some(dir) => Standalone::stop(dir, &hub.id).await?,
        None => false,
    };
    Ok(match (place, &request.host) {
        (Some(Place::Local { dir }), _) if !stopped && !Standalone::stop(dir, &hub.id).await? => {
            Some(format!("navarch down --dir {}", shell::quoted(&dir.to_string_lossy())))
        }
        (Some(Place::Pods { namespace, .. }), Some(host)) => {
            Beside { host, namespace, hub: &hub.id }.remove().await?;
            None
        }
        (Some(Place::Pods { namespace, .. }), None) => Some(Beside::removal_command(namespace)),
        _ => None,
    })
}

/// Karmada would send the annotation on to the members.
async fn drop_digest_keys(hub: &Client) -> anyhow::Result<()> {
    let secrets = hub.list::<Value>(&Resource::SECRETS, &Scope::all()).await.context("cannot list the Secrets")?;
    let patch = json!({"metadata": {"annotations": {annotation::DIGEST_KEY: null}}});
    for secret in secrets.iter().filter(|it| it["metadata"]["annotations"][annotation::DIGEST_KEY].is_string()) {
        let key = Key::of(secret);
        match hub.patch::<Value>(&Resource::SECRETS.path(&key), Patch::Merge, &patch).await {
            Err(error) if !error.is_not_found() => return Err(error).context(format!("cannot edit Secret {key}")),
            _ => {}
        }
    }
    Ok(())
}

/// What has come into use since the takeover that only navarch can keep going.
async fn losses(hub: &Client) -> anyhow::Result<Vec<Finding>> {
    let list = async |resource: Resource| match hub.list::<Value>(&resource, &Scope::all()).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot list the {}", resource.plural)),
    };
    let mut findings = Vec::new();
    let mut find = |object: &Value, message: &str| {
        findings.push(Severity::NotHonoured.of(format_args!("{} {}", text(&object["kind"]), Key::of(object)), message));
    };
    for kind in [rollout::POLICY, rollout::CLUSTER_POLICY] {
        for policy in list(resource(&kind)).await? {
            find(&policy, "Karmada sends each template to all clusters at once, also what a rollout now holds back");
        }
    }
    for cluster in list(resource(&kinds::CLUSTER)).await? {
        let reference = &cluster["spec"]["secretRef"];
        let key = Key::new(text(&reference["namespace"]), text(&reference["name"]));
        if cluster["metadata"]["annotations"][annotation::REGISTRATION].is_string() {
            find(&cluster, "navarch's agent cannot work with Karmada, so nothing more would be delivered there");
        } else if !key.name.is_empty() {
            let secret = hub.get::<Value>(&Resource::SECRETS, &key).await;
            let secret = secret.with_context(|| format!("cannot read Secret {key}"))?;
            if secret.is_some_and(|secret| account_token::lifetime(&secret).is_some()) {
                find(&cluster, "navarch joined it with tokens that expire, and Karmada does not renew them");
            }
        }
    }
    Ok(findings)
}
