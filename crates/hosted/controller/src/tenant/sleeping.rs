//! The steps of a pass that put a tenant to sleep, and wake it.
//!
//! One pass stores the condition `Asleep`, and the next acts on it. So nothing is diverted without a record.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use navarch_api::condition::{self, Condition};
use navarch_api::keys::{IMPERSONATOR, namespace};
use navarch_runtime::{Client, Error, Key, Resource, Scope, aside};

use super::state::{self, Outcome};
use super::{Pass, Prepared, diversion};
use crate::access::{Admin, Route};
use crate::api::{State, TenantStatus};
use crate::names::condition::ASLEEP;
use crate::names::{annotation, label};
use crate::sleep::{self, Sample, Usage};
use crate::wait::Wait;

const AGENT_ACCOUNT: &str = "karmada-agent-sa";
const MEASURE_RETRY: Duration = Duration::from_secs(10);

/// Keeps a sleeping tenant reachable, or records that it wakes. Returns whether it is to have no pods.
pub(super) async fn keep(pass: Pass<'_>, prepared: &Prepared, status: &mut TenantStatus) -> anyhow::Result<bool> {
    let (host, tenant, key) = (pass.host, pass.tenant, pass.tenant.key());
    let listener = host.sleepers.listener(&key);
    if !sleep::is_asleep(tenant) {
        // Not sooner, since the write that records a waking may fail.
        if let Some(listener) = listener {
            listener.forget_caller();
        }
        return Ok(false);
    }
    host.sleepers.usage.lock().remove(&key);
    let call = listener.and_then(|listener| listener.caller()).map(|caller| format!("{caller} has sent a request"));
    if let Some(cause) = sleep::reason_to_wake(tenant).or(call) {
        record(pass, status, false, "Waking", cause);
        return Ok(false);
    }
    // navarch's own requests would wake it.
    host.tenant_clients.close(&key);
    match diversion::begin(pass, prepared).await {
        Ok(()) => Ok(true),
        Err(error)
            if error.downcast_ref().is_some_and(|it: &Error| it.is_transient() || matches!(it, Error::NotLeading)) =>
        {
            Err(error)
        }
        Err(error) => {
            let Wait { reason, message, .. } = unwakeable(&error);
            record(pass, status, false, reason, message);
            Ok(false)
        }
    }
}

/// Finds out whether a tenant that is awake has been idle for long enough, and says in its condition why not.
pub(super) async fn consider(pass: Pass<'_>, prepared: &Prepared, outcome: &Outcome, status: &mut TenantStatus) {
    let (host, tenant, key) = (pass.host, pass.tenant, pass.tenant.key());
    if sleep::is_asleep(tenant) || outcome.is_diverted {
        return;
    }
    let is_settled = outcome.error.is_none() && outcome.is_settled();
    let limit = match sleep::idle_limit(tenant) {
        Ok(limit) => limit,
        // The condition goes last, as the sign that something may be left.
        Err(_) if is_settled && tenant.annotation(annotation::SLEEP_AFTER).is_none() => {
            host.sleepers.forget(&key);
            status.conditions.retain(|it| it.type_ != ASLEEP);
            return;
        }
        Err(never) => {
            host.sleepers.usage.lock().remove(&key);
            return record(pass, status, false, never.reason, never.message);
        }
    };
    let text = tenant.annotation(annotation::SLEEP_AFTER).unwrap_or_default();
    let awake = format!("it sleeps once it has been ready and idle for {text}");
    if !is_settled || !matches!(tenant.state(), State::Ready | State::WriteLimited) {
        host.sleepers.usage.lock().remove(&key);
        return record(pass, status, false, "Awake", awake);
    }
    let before = host.sleepers.usage.lock().get(&key).cloned();
    if let Some(pause) = before.as_ref().map(|it| it.next_sample(limit, Instant::now())).filter(|it| !it.is_zero()) {
        return pass.requeue.after(pause);
    }
    match aside(is_idle(pass, prepared, before, limit)).await {
        Ok(true) => record(pass, status, true, "Idle", format!("it was idle for {text}; a request wakes it")),
        Ok(false) => record(pass, status, false, "Awake", awake),
        Err(wait) => {
            pass.requeue.after(MEASURE_RETRY.max(limit / 10));
            record(pass, status, false, wait.reason, wait.message);
        }
    }
}

async fn is_idle(pass: Pass<'_>, prepared: &Prepared, before: Option<Usage>, limit: Duration) -> Result<bool, Wait> {
    let unknown =
        |error: anyhow::Error| Wait::new("UsageUnknown", format!("cannot tell whether it is idle: {error:#}"));
    let (host, key) = (pass.host, pass.tenant.key());
    let inside = host.tenant_clients.reader(&key).context("it has not been entered").map_err(unknown)?;
    let servers = sample_all(pass, prepared, &inside).await.map_err(unknown)?;
    let now = Instant::now();
    let usage = Usage::after(before.as_ref(), servers, now);
    pass.requeue.after(usage.next_sample(limit, now));
    let is_idle = usage.is_idle_for(limit);
    host.sleepers.usage.lock().insert(key, usage);
    if !is_idle {
        return Ok(false);
    }
    if let Some(account) = hubs_account(&inside).await.map_err(unknown)? {
        return Err(sleep::fleet_member(&format!("a hub has the ServiceAccount {account} in it")));
    }
    diversion::listen(pass, prepared).await.map_err(|error| unwakeable(&error))?;
    Ok(true)
}

/// Each API server counts only what it has served itself.
async fn sample_all(pass: Pass<'_>, prepared: &Prepared, inside: &Client) -> anyhow::Result<BTreeMap<String, Sample>> {
    let (tenant, key) = (pass.tenant, pass.tenant.key());
    if tenant.spec.replicas() == 1 {
        return Ok(BTreeMap::from([(String::new(), sample(inside).await?)]));
    }
    let selector = format!("{}={},{}=deployment", label::NAME, key.name, label::COMPONENT);
    let scope = Scope::namespace(&key.namespace).labels(selector).fields("status.phase=Running");
    let pods: Vec<Pod> = pass.host.client.list(&Resource::PODS, &scope).await?;
    let admin = Admin::read(&prepared.secrets.admin.data, tenant, Route::Service)?;
    let mut servers = BTreeMap::new();
    for pod in pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        let name = pod.metadata.name.unwrap_or_default();
        let ip = pod.status.and_then(|status| status.pod_ip?.parse().ok());
        let ip = ip.with_context(|| format!("pod {name} has no address"))?;
        let client = admin.clone().through(ip, prepared.site.port).reader()?;
        let sample = sample(&client).await.with_context(|| format!("pod {name} at {ip}"))?;
        servers.insert(name, sample);
    }
    ensure!(!servers.is_empty(), "none of its pods runs");
    Ok(servers)
}

async fn sample(server: &Client) -> anyhow::Result<Sample> {
    let metrics = server.fetch("/metrics", "text/plain").await?;
    Sample::parse(&String::from_utf8_lossy(&metrics)).context("its API server has priority and fairness turned off")
}

/// Finds a tenant that was joined or registered by hand. Its hub holds a token, and could not wake it.
async fn hubs_account(inside: &Client) -> anyhow::Result<Option<Key>> {
    let accounts = inside.list_metadata(&Resource::SERVICE_ACCOUNTS, &Scope::all()).await?;
    Ok(accounts.iter().map(Key::from).find(|account| {
        [IMPERSONATOR, AGENT_ACCOUNT].contains(&account.name.as_str())
            || (account.namespace == namespace::CLUSTER && account.name.starts_with("karmada-"))
    }))
}

fn unwakeable(error: &anyhow::Error) -> Wait {
    Wait::new("CannotBeWoken", format!("it stays awake, since no request could wake it: {error:#}"))
}

fn record(pass: Pass<'_>, status: &mut TenantStatus, is_asleep: bool, reason: &str, message: String) {
    let asleep = Condition::new(ASLEEP, is_asleep, reason, message).observed(pass.tenant.metadata.generation);
    condition::set(&mut status.conditions, asleep, state::now());
}
