//! Registers a cluster with a hub, in Push mode.
//!
//! The Cluster object comes after its credentials, so the hub never sees a member that it cannot reach.

use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::cluster::{Cluster, ClusterSpec, ClusterSyncMode, LimitedAccess, LocalSecretReference};
use navarch_api::keys::annotation::ACCESS;
use navarch_api::keys::{self, secret};
use navarch_api::{Labels, ObjectMeta, defaults, kinds, names, validate};
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Key, Patch, Precondition, Resource, Scope, TokenAccess};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::InvalidRequest;
use crate::account_token::{self, AccountToken, TokenLifetime};
use crate::member::{self, Credentials, Member};
use crate::objects::{self, Object};

pub(crate) const CLUSTERS: Resource = objects::resource(&kinds::CLUSTER);
/// Longer than the hub takes by default to call a failing member not Ready.
const FAILURE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct JoinOptions {
    pub name: String,
    /// Holds the credentials, on both sides.
    pub namespace: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub provider: String,
    pub region: String,
    pub zones: Vec<String>,
    pub token_lifetime: TokenLifetime,
    /// What the hub may do in the member. `None` is for what it could before, or else everything.
    pub access: Option<LimitedAccess>,
    /// Check everything, and write nothing.
    pub dry_run: bool,
}

impl JoinOptions {
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            namespace: keys::namespace::CLUSTER.into(),
            labels: Labels::new(),
            annotations: Labels::new(),
            provider: String::new(),
            region: String::new(),
            zones: Vec::new(),
            token_lifetime: TokenLifetime::Renewed(account_token::DEFAULT_LIFETIME),
            access: None,
            dry_run: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    Now,
    /// The endpoint and credentials are up to date. Labels and location were left as they were.
    Already,
    /// The Cluster stood for an earlier cluster at the same address, and now stands for this one.
    Rebuilt,
}

pub async fn join(hub: &Client, member: &Member, options: &JoinOptions) -> anyhow::Result<Joined> {
    let mut cluster = describe(member, options)?;
    cluster.spec.id = member.id().await?;
    let existing = find_registration(hub, &cluster).await?;
    let outcome = match &existing {
        None => Joined::Now,
        Some(existing) => rejoining(existing, &cluster.spec.id, &member.endpoint())?,
    };
    let chosen = member::hubs_grant(&options.name, &options.namespace).choose(member, options.access.as_ref()).await?;
    let limit = chosen.or_else(|| LimitedAccess::of(existing.as_ref()?)).filter(|access| !access.is_full());
    if let Some(limit) = &limit {
        cluster.metadata.annotations.get_or_insert_default().insert(ACCESS.to_owned(), limit.encode());
        cluster.spec.impersonator_secret_ref = None;
    }
    if options.dry_run {
        return Ok(outcome);
    }
    if let (Joined::Rebuilt, Some(existing)) = (outcome, &existing) {
        succeed(hub, existing, &cluster.spec.id).await?;
    }

    let held = if outcome == Joined::Already { held_tokens(hub, options).await? } else { [None, None] };
    let credentials = member.grant_hub_access(options, limit.as_ref(), held).await?;
    objects::ensure_namespace(hub, &options.namespace).await?;
    store(hub, options, &credentials, existing.as_ref()).await?;
    connect(&mut cluster.spec, &credentials.access);
    match existing {
        Some(existing) => reconnect(hub, &existing, &cluster).await?,
        None => {
            let created = hub.create(&CLUSTERS, "", &cluster).await.context("cannot create the Cluster")?;
            store(hub, options, &credentials, Some(&created)).await?;
        }
    }
    if options.token_lifetime != TokenLifetime::Unlimited {
        member.revoke_legacy_tokens(&options.name, &options.namespace).await?;
    }
    Ok(outcome)
}

/// After a join: what it means if the member has granted a shorter token than was asked for.
pub async fn token_shortfall(hub: &Client, options: &JoinOptions) -> Option<String> {
    let [own, _] = secret_keys(options);
    let secret: Value = hub.get(&Resource::SECRETS, &own).await.ok()??;
    AccountToken::stored(&secret)?.shortfall(account_token::lifetime(&secret)?)
}

/// The tokens that the hub has from an earlier join, as far as they are not due for renewal.
async fn held_tokens(hub: &Client, options: &JoinOptions) -> anyhow::Result<[Option<AccountToken>; 2]> {
    let mut held = [None, None];
    let TokenLifetime::Renewed(lifetime) = options.token_lifetime else { return Ok(held) };
    for (key, held) in secret_keys(options).iter().zip(&mut held) {
        let secret = hub.get(&Resource::SECRETS, key).await.with_context(|| format!("cannot read Secret {key}"))?;
        let secret = secret.filter(|secret| account_token::lifetime(secret) == Some(lifetime));
        let is_fresh = |token: &AccountToken| jiff::Timestamp::now() < token.renewal(lifetime);
        *held = secret.as_ref().and_then(AccountToken::stored).filter(is_fresh);
    }
    Ok(held)
}

/// The Cluster to create, as admission would complete it: navarch's own user bypasses admission.
fn describe(member: &Member, options: &JoinOptions) -> Result<Cluster, InvalidRequest> {
    let JoinOptions { name, namespace, .. } = options;
    let [own, impersonator] =
        secret_keys(options).map(|Key { namespace, name }| LocalSecretReference { namespace, name });
    let mut cluster = Cluster {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            labels: Some(options.labels.clone()),
            annotations: Some(options.annotations.clone()),
            ..ObjectMeta::default()
        },
        spec: ClusterSpec {
            api_endpoint: member.endpoint(),
            secret_ref: Some(own),
            impersonator_secret_ref: Some(impersonator),
            provider: options.provider.clone(),
            region: options.region.clone(),
            zones: options.zones.clone(),
            ..ClusterSpec::default()
        },
        ..Cluster::default()
    };
    defaults::new_cluster(&mut cluster, jiff::Timestamp::now().into());
    if let Some(fault) = validate::cluster(&cluster).first() {
        return Err(InvalidRequest(fault.to_string()));
    }
    check_names(name, namespace)?;
    Ok(cluster)
}

pub(crate) fn check_names(name: &str, namespace: &str) -> Result<(), InvalidRequest> {
    if let Some(fault) = validate::cluster_name(name).pop() {
        Err(InvalidRequest(fault.problem))
    } else if member::account_name(name) == keys::IMPERSONATOR {
        Err(InvalidRequest(format!("{name:?} would give the proxy's account full rights; choose another name")))
    } else if !names::is_dns_label(namespace) {
        Err(InvalidRequest(format!("{namespace:?} cannot name a namespace; use lower-case letters, digits and '-'")))
    } else {
        Ok(())
    }
}

fn secret_keys(JoinOptions { name, namespace, .. }: &JoinOptions) -> [Key; 2] {
    [Key::new(namespace, name), Key::new(namespace, format!("{name}-impersonator"))]
}

/// The Cluster that has the name already. Any other overlap is an error.
async fn find_registration(hub: &Client, new: &Cluster) -> anyhow::Result<Option<Cluster>> {
    let clusters = list(hub).await?;
    let name = new.name();
    ensure_not_hub(hub, &new.spec.id).await?;
    let secrets = |it: &Cluster| [it.spec.secret_ref.clone(), it.spec.impersonator_secret_ref.clone()];
    for other in clusters.iter().filter(|other| other.name() != name) {
        if other.spec.id == new.spec.id {
            bail!("that cluster has already joined as {}; unjoin it first to rename it", other.name());
        }
        if let Some(shared) = secrets(other).into_iter().find(|it| secrets(new).contains(it)).flatten() {
            bail!(
                "cluster {} already uses Secret {}/{}; choose another name",
                other.name(),
                shared.namespace,
                shared.name
            );
        }
    }
    Ok(clusters.into_iter().find(|it| it.name() == name))
}

/// What it means to join the cluster with this `id` and `endpoint` under the name of `existing`.
fn rejoining(existing: &Cluster, id: &str, endpoint: &str) -> anyhow::Result<Joined> {
    let (name, spec) = (existing.name(), &existing.spec);
    if existing.is_terminating() {
        bail!("Cluster {name} is being removed; try again once `navarch unjoin {name}` has finished");
    }
    match (spec.id == id, spec.sync_mode) {
        (true, ClusterSyncMode::Push) => Ok(Joined::Already),
        (true, ClusterSyncMode::Pull) => {
            bail!("{name} is already a member in Pull mode; run `navarch unregister {name}` first")
        }
        (false, ClusterSyncMode::Push) if spec.api_endpoint.trim_end_matches('/') == endpoint => Ok(Joined::Rebuilt),
        (false, _) => bail!("another cluster already has the name {name}; choose another name, or unjoin that one"),
    }
}

/// Gives the Cluster the id of the cluster that has replaced its member. This comes before the new credentials, which
/// would make it Ready under the old id.
async fn succeed(hub: &Client, existing: &Cluster, id: &str) -> anyhow::Result<()> {
    let (name, path) = (existing.name(), CLUSTERS.path(&Key::cluster(existing.name())));
    // One address may lead elsewhere from the hub than from here. If so, the hub still reaches the old member.
    let failed = || async {
        let is_ready = decode_cluster(hub.read::<Box<RawValue>>(&path).await?.get())?.is_ready();
        Ok(if is_ready { Progress::Waiting("it is still Ready".into()) } else { Progress::Done(()) })
    };
    wait::until(FAILURE_LIMIT, failed).await.with_context(|| {
        format!("the hub reaches another cluster as {name} at that address (choose another name, or unjoin that one)")
    })?;
    let patch = json!({"metadata": {"uid": existing.metadata.uid}, "spec": {"id": id}});
    hub.patch::<Value>(&path, Patch::Merge, &patch).await.map(drop).context("cannot update the Cluster")
}

pub(crate) async fn ensure_not_hub(hub: &Client, member_id: &str) -> anyhow::Result<()> {
    // Someone who may add and remove clusters need not be allowed to read namespaces.
    if member::cluster_id(hub).await.is_ok_and(|id| id == member_id) {
        bail!("that cluster is the hub itself; choose the member with --cluster-kubeconfig or --cluster-context");
    }
    Ok(())
}

pub(crate) async fn list(hub: &Client) -> anyhow::Result<Vec<Cluster>> {
    let listed: Vec<Box<RawValue>> = match hub.list(&CLUSTERS, &Scope::all()).await {
        Err(error) if error.is_not_found() => {
            bail!("the current context is not a navarch hub; choose one with --context")
        }
        listed => listed.context("cannot list the hub's Clusters")?,
    };
    listed.iter().map(|cluster| decode_cluster(cluster.get()).context("cannot read the hub's Clusters")).collect()
}

/// A stored Cluster, less its `managedFields`. A status that cannot be read counts as none, so that no agent can hide
/// its Cluster from the hub by what it reports.
pub fn decode_cluster(json: &str) -> Result<Cluster, serde_json::Error> {
    let mut cluster: Cluster = serde_json::from_str(json).or_else(|_| {
        let mut fields: serde_json::Map<String, Value> = serde_json::from_str(json)?;
        fields.remove("status");
        serde_json::from_value(Value::Object(fields))
    })?;
    cluster.metadata.managed_fields = None;
    Ok(cluster)
}

/// Writes the hub's Secrets. With an owner, they are deleted together with it.
async fn store(
    hub: &Client,
    options: &JoinOptions,
    credentials: &Credentials,
    owner: Option<&Cluster>,
) -> anyhow::Result<()> {
    let Credentials { access, impersonator_token } = credentials;
    let data = [
        Some(
            json!({secret::TOKEN: STANDARD.encode(&access.token), secret::CA_BUNDLE: STANDARD.encode(&access.ca_bundle)}),
        ),
        impersonator_token.as_ref().map(|token| json!({secret::TOKEN: STANDARD.encode(token)})),
    ];
    let owners: Value = owner.into_iter().map(objects::owner_reference).collect();
    let annotations = json!({account_token::LIFETIME_ANNOTATION: options.token_lifetime.annotation()});
    let metadata = json!({"ownerReferences": owners, "annotations": annotations});
    for (key, data) in secret_keys(options).iter().zip(data) {
        match data {
            Some(data) => {
                Object::new(Resource::SECRETS, key, json!({"metadata": metadata, "data": data})).ensure(hub).await?
            }
            None => hub.delete(&Resource::SECRETS, key, Precondition::None).await?,
        }
    }
    Ok(())
}

fn connect(spec: &mut ClusterSpec, access: &TokenAccess) {
    spec.insecure_skip_tls_verification = access.insecure;
    spec.proxy_url = access.proxy_url.clone().unwrap_or_default();
}

async fn reconnect(hub: &Client, existing: &Cluster, desired: &Cluster) -> anyhow::Result<()> {
    let connection = |spec: &ClusterSpec| {
        let spec = json!(spec);
        let fields = ["apiEndpoint", "secretRef", "impersonatorSecretRef", "insecureSkipTLSVerification", "proxyURL"];
        fields.into_iter().map(|field| (field, spec[field].clone())).collect::<Value>()
    };
    let (access, spec) = (desired.annotation(ACCESS), connection(&desired.spec));
    if connection(&existing.spec) != spec || existing.annotation(ACCESS) != access {
        let patch = json!({"metadata": {"uid": existing.metadata.uid, "annotations": {ACCESS: access}}, "spec": spec});
        let path = CLUSTERS.path(&Key::cluster(existing.name()));
        hub.patch::<Value>(&path, Patch::Merge, &patch).await.context("cannot update the Cluster")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cluster with the id `new` joins from `https://eu.test`.
    #[track_caller]
    fn check(mode: &str, id: &str, endpoint: &str, expected: &str) {
        let stored = json!({"metadata": {"name": "eu"}, "spec": {"syncMode": mode, "id": id, "apiEndpoint": endpoint}});
        let outcome = rejoining(&decode_cluster(&stored.to_string()).unwrap(), "new", "https://eu.test");
        let outcome = outcome.map_or_else(|error| error.to_string(), |joined| format!("{joined:?}"));
        assert!(outcome.contains(expected), "{outcome}");
    }

    #[test]
    fn a_name_passes_only_to_a_cluster_at_the_same_address() {
        check("Push", "new", "https://moved.test", "Already");
        check("Push", "old", "https://eu.test/", "Rebuilt");
        check("Push", "old", "https://us.test", "another cluster already has the name eu");
        check("Pull", "old", "https://eu.test", "another cluster already has the name eu");
        check("Pull", "new", "", "already a member in Pull mode");
    }

    #[test]
    fn a_cluster_is_read_even_if_its_status_cannot_be() {
        let status = json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "soon"}]});
        let stored = json!({"metadata": {"name": "eu"}, "spec": {"syncMode": "Pull"}, "status": status});
        let cluster = decode_cluster(&stored.to_string()).unwrap();
        assert_eq!((cluster.name(), cluster.spec.sync_mode, cluster.is_ready()), ("eu", ClusterSyncMode::Pull, false));
    }
}
