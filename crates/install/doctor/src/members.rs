//! Whether the hub reaches each member, and may do there what it needs to.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use navarch_api::cluster::{Cluster, ClusterSyncMode, LimitedAccess, LocalSecretReference};
use navarch_api::keys::{self, secret};
use navarch_api::work::Work;
use navarch_api::{ObjectRef, condition, kinds, names};
use navarch_membership::account_token::{self, AccountToken, TokenLifetime};
use navarch_membership::grant;
use navarch_membership::objects::resource;
use navarch_membership::works::{self, Wanted};
use navarch_runtime::{Client, Key, Resource, Scope, TokenAccess};
use serde_json::Value;

use crate::certificates::is_overdue;
use crate::finding::relative;
use crate::{Check, Finding, Outcome, watches};

const DELETION_PATIENCE: Duration = Duration::from_secs(60);
/// A member that this machine cannot reach takes its whole time limit.
const AT_ONCE: usize = 64;
const MEMBER_TIME_LIMIT: Duration = Duration::from_secs(5);

pub async fn all(hub: &Client, now: Timestamp) -> Vec<Finding> {
    let clusters: Vec<Cluster> = match hub.list(&resource(&kinds::CLUSTER), &Scope::all()).await {
        Ok(clusters) => clusters,
        Err(error) => return vec![Check::Reachability.refused(&error, "check the API server's log")],
    };
    let limited = Vec::from_iter(clusters.iter().filter(|it| LimitedAccess::of(it).is_some()).map(Cluster::name));
    let works = works::list_in(hub, &limited, Wanted::All).await.unwrap_or_default();
    let by_cluster = works.chunk_by(|a, b| a.cluster() == b.cluster());
    let by_cluster = HashMap::<_, _>::from_iter(by_cluster.filter_map(|works| Some((works[0].cluster()?, works))));
    let works_in = |cluster: &Cluster| by_cluster.get(cluster.name()).copied().unwrap_or_default();
    let checks: Vec<_> = clusters.iter().map(|cluster| one(hub, cluster, works_in(cluster), now)).collect();
    stream::iter(checks).buffered(AT_ONCE).concat().await
}

/// `works` is empty unless the cluster's access is limited.
async fn one(hub: &Client, cluster: &Cluster, works: &[Work], now: Timestamp) -> Vec<Finding> {
    let mut findings = vec![reachability(cluster)];
    findings.extend(tunnel(hub, cluster).await);
    findings.extend(watches::of_member(cluster));
    findings.push(match cluster.spec.sync_mode {
        ClusterSyncMode::Push => rights(hub, cluster, now).await.unwrap_or_else(|finding| finding),
        ClusterSyncMode::Pull => agents_rights(cluster),
    });
    findings.extend(unreported(cluster, works, now));
    findings.into_iter().map(|finding| Finding { cluster: Some(cluster.name().to_owned()), ..finding }).collect()
}

/// The hub's own view, which is the one that matters.
fn reachability(cluster: &Cluster) -> Finding {
    let is_pull = cluster.spec.sync_mode == ClusterSyncMode::Pull;
    let ready = condition::find(&cluster.status.conditions, keys::condition::READY);
    match ready {
        Some(ready) if ready.is_true() && is_pull => Check::Reachability.ok("its agent reports"),
        Some(ready) if ready.is_true() => {
            Check::Reachability.ok(format!("the hub reaches {}", cluster.spec.api_endpoint))
        }
        _ => {
            let why = ready.map_or("the hub has no report of it yet", |ready| &ready.message);
            let fix = if is_pull {
                "check that its agent runs and can reach the hub; the agent's log says what it waits for".to_owned()
            } else {
                format!(
                    "check that it runs and that the hub can reach it; if its address has changed, {}",
                    rejoin(cluster)
                )
            };
            Check::Reachability.failed(why, fix)
        }
    }
}

/// Tries the tunnel as the caller. A cluster that is not Ready has its finding already.
async fn tunnel(hub: &Client, cluster: &Cluster) -> Option<Finding> {
    if cluster.annotation(keys::annotation::TUNNEL) != Some("true") || !cluster.is_ready() {
        return None;
    }
    let path = format!("/apis/{}/clusters/{}/proxy/version", kinds::PUBLIC_CLUSTER.api_version(), cluster.name());
    Some(match hub.read::<Value>(&path).await {
        Ok(_) => Check::Tunnel.ok("the proxy reaches it"),
        Err(error) if error.code() == Some(403) => Check::Tunnel.skipped(format!("you may not use its proxy: {error}")),
        Err(error) => Check::Tunnel.failed(
            error,
            format!(
                "mend that, or turn it off with `kubectl annotate cluster {} {}-`",
                cluster.name(),
                keys::annotation::TUNNEL
            ),
        ),
    })
}

fn rejoin(cluster: &Cluster) -> String {
    format!("run `navarch join {} --cluster-kubeconfig FILE` again", cluster.name())
}

/// What a limit keeps from a cluster where no binding can say so: a quota's assignment, and a deletion.
fn unreported(cluster: &Cluster, works: &[Work], now: Timestamp) -> Vec<Finding> {
    let problem = |work: &Work| {
        let object = ObjectRef::of(work.spec.workload.manifests.first()?);
        if let Some(deleted) = &work.metadata.deletion_timestamp {
            let since = relative(deleted.0, now);
            return (now > deleted.0 + DELETION_PATIENCE).then(|| format!("{object} was to be deleted {since}"));
        }
        let applied = condition::find(&work.status.conditions, keys::condition::APPLIED)?;
        (!applied.is_true() && work.label(keys::label::QUOTA_NAME).is_some()).then(|| applied.message.clone())
    };
    let fix = format!(
        "give navarch the right that `kubectl get events -n {}` names",
        names::execution_namespace(cluster.name())
    );
    works.iter().filter_map(problem).map(|problem| Check::Rights.failed(problem, &fix)).collect()
}

/// The hub has no way into a Pull cluster, so its agent asks, and reports the answer.
fn agents_rights(cluster: &Cluster) -> Finding {
    match condition::find(&cluster.status.conditions, keys::condition::AUTHORIZED).filter(|_| cluster.is_ready()) {
        None => Check::Rights.skipped("its agent does not report its rights"),
        Some(reported) if reported.is_true() => Check::Rights.ok(&reported.message),
        Some(reported) => Check::Rights.failed(
            &reported.message,
            format!("run it as its own ServiceAccount; or register it again, with a token from `navarch token create --replace-agent {}`", cluster.name()),
        ),
    }
}

/// Asks the member, with the hub's own tokens. The first finding that is not `Ok` ends it.
async fn rights(hub: &Client, cluster: &Cluster, now: Timestamp) -> Result<Finding, Finding> {
    let failed = |message: &str| Check::Rights.failed(message, rejoin(cluster));
    let reference = cluster.spec.secret_ref.as_ref().ok_or_else(|| failed("the Cluster has no spec.secretRef"))?;
    let own = read_secret(hub, cluster, reference).await?;
    let life = life(cluster, &own, now);
    if life.outcome == Outcome::Failed {
        return Err(life);
    }
    if let Some(lack) = review(cluster, &own, &own, "the hub's token").await? {
        return Err(failed(&format!("the hub's account {lack}")));
    }
    if let Some(reference) = &cluster.spec.impersonator_secret_ref {
        review(cluster, &read_secret(hub, cluster, reference).await?, &own, "the proxy's token").await?;
    }
    Ok(life)
}

async fn read_secret(hub: &Client, cluster: &Cluster, reference: &LocalSecretReference) -> Result<Value, Finding> {
    let key = Key::new(&reference.namespace, &reference.name);
    let secret = hub.get(&Resource::SECRETS, &key).await;
    let secret = secret.map_err(|error| Check::Rights.refused(&error, "check the API server's log"))?;
    secret.ok_or_else(|| Check::Rights.failed(format!("the hub has no Secret {key}"), rejoin(cluster)))
}

fn life(cluster: &Cluster, secret: &Value, now: Timestamp) -> Finding {
    let held = grant::describe(LimitedAccess::of(cluster).as_ref());
    let Some(token) = AccountToken::stored(secret) else {
        let message = format!("the hub has {held}, with a token that never expires");
        if TokenLifetime::of(secret) == Some(TokenLifetime::Unlimited) {
            return Check::Rights.ok(message);
        }
        return Check::Rights.warning(message, format!("{}, to get one that the hub renews", rejoin(cluster)));
    };
    let end = relative(token.expires, now);
    match account_token::lifetime(secret) {
        _ if now >= token.expires => Check::Rights.failed(format!("the hub's token expired {end}"), rejoin(cluster)),
        Some(lifetime) if is_overdue(token.renewal(lifetime), token.expires, now) => Check::Rights.warning(
            format!("the hub's token expires {end}, and has not been renewed"),
            format!("`kubectl describe cluster {}` says why; or {}", cluster.name(), rejoin(cluster)),
        ),
        lifetime => {
            let shortfall = lifetime.and_then(|lifetime| token.shortfall(lifetime));
            let shortfall = shortfall.map(|it| format!("; {it}")).unwrap_or_default();
            Check::Rights.ok(format!("the hub has {held}, with a token that expires {end}{shortfall}"))
        }
    }
}

/// What the token in `secret` lacks of the rights that the hub should have. `own` has the member's certificate authority.
async fn review(cluster: &Cluster, secret: &Value, own: &Value, token_name: &str) -> Result<Option<String>, Finding> {
    let entry = |secret: &Value, name| {
        secret["data"][name].as_str().and_then(|it| STANDARD.decode(it).ok()).unwrap_or_default()
    };
    let access = TokenAccess {
        token: String::from_utf8_lossy(&entry(secret, secret::TOKEN)).into_owned(),
        ca_bundle: entry(own, secret::CA_BUNDLE),
        ..navarch_membership::address(&cluster.spec)
    };
    let member = Client::from_token(&access).map_err(|error| Check::Rights.failed(error, rejoin(cluster)))?;
    match grant::mismatch(&member.with_timeout(MEMBER_TIME_LIMIT), LimitedAccess::of(cluster).as_ref()).await {
        Ok(lack) => Ok(lack),
        Err(error) if matches!(error.code(), Some(401 | 403)) => {
            Err(Check::Rights.failed(format!("the member does not accept {token_name}"), rejoin(cluster)))
        }
        Err(error) => Err(Check::Rights.skipped(format!("this machine cannot ask the member: {error}"))),
    }
}
