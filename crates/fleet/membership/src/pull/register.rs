//! Registers a cluster with a hub, in Pull mode.
//!
//! The first key is stored in the member before the hub hears of it, and stays there until all is done. So a run that
//! was interrupted is finished by the next, which the hub knows by that key.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::cluster::{Cluster, LimitedAccess};
use navarch_api::keys::annotation::TUNNEL;
use navarch_api::keys::taint;
use navarch_api::names;
use navarch_controlplane::Access;
use navarch_pki::{SigningKey, key_digest};
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Key, Resource};
use serde_json::{Value, json};

use super::credential::{self, AgentCredential};
use super::deployment::{self, AgentPods};
use super::discovery::{self, ClusterInfo, Discovered, HubAddress, Trust};
use super::identity::Identity;
use super::replacement;
use super::request::{CertificateRequest, ClusterDescription, Denied};
use super::token::Token;
use crate::objects::{self, Object, secret_text};
use crate::{InvalidRequest, Member};

/// The Secret of a registration that is under way.
pub(super) const UNFINISHED: &str = "karmada-registration";
const FIRST_KEY: &str = "v1.key";

pub struct RegisterOptions {
    pub name: String,
    pub hub: HubAddress,
    pub token: Token,
    pub trust: Trust,
    /// Holds the agent and its Secret, in the member.
    pub namespace: String,
    pub provider: String,
    pub region: String,
    pub zones: Vec<String>,
    /// What the agent may do in the member. `None` is for what it could before, or else everything.
    pub access: Option<LimitedAccess>,
    /// Have the agent open a tunnel for the proxy.
    pub tunnel: bool,
    /// `None` leaves it to the caller to run the agent.
    pub pods: Option<AgentPods>,
    pub lifetime_seconds: Option<u32>,
    /// Take the place of the agent that the cluster has. The hub allows it only to a token that was made for that.
    pub replace_agent: bool,
    /// How long the hub may be out of reach.
    pub discovery_timeout: Duration,
    /// How long the certificate may take, and then the agent's first report.
    pub wait: Duration,
    /// Check the member, the hub and the token, and write nothing.
    pub dry_run: bool,
}

/// `note` is told of each step.
pub async fn register(member: &Member, options: &RegisterOptions, note: fn(&str)) -> anyhow::Result<()> {
    let RegisterOptions { name, namespace, .. } = options;
    let description = describe(member, options).await?;
    let unfinished = Key::new(namespace, UNFINISHED);
    let earlier_key = stored_key(member, &unfinished).await?;
    if earlier_key.is_none() && !options.replace_agent {
        preflight(member, options).await?;
    }
    note(&format!("Verifying the hub at {}", options.hub.url()));
    let hub = discovery::discover(&options.hub, &options.token, &options.trust, options.discovery_timeout).await?;
    let is_hub = ClusterInfo::read(&member.client).await.is_ok_and(|info| info.authority == hub.authority);
    ensure!(!is_hub, "that cluster is the hub itself; choose the member with --kubeconfig or --context");
    if options.dry_run {
        return Ok(());
    }

    let key = match &earlier_key {
        Some(key) => key.clone(),
        None => new_key(member, &unfinished).await?,
    };
    note(&format!("Asking for the certificate of {name}"));
    let credential = match request_certificate(hub, &key, &description, options).await {
        Err(error) if error.is::<Denied>() && earlier_key.is_none() => {
            member.delete(&Resource::SECRETS, &unfinished).await?;
            return Err(error);
        }
        result => result?,
    };
    if options.replace_agent {
        note("Stopping the old agent");
        replacement::stop_agent(&member.client, namespace, options.wait).await?;
    }
    credential.store(&member.client, namespace).await?;
    let cluster = await_rights(&credential, options.wait).await?;
    if options.replace_agent {
        replacement::take_over(&credential.client, name, cluster.is_ready(), options.wait).await?;
    }
    // The hub keeps the Cluster of an interrupted run as it is.
    if options.tunnel && !cluster.has_tunnel() {
        note(&format!(
            "warning: the hub has no tunnel for {name}; there, run `kubectl annotate cluster {name} {TUNNEL}=true`"
        ));
    }
    // The hub remembers the limit of a member that was rebuilt.
    let limit = description.access.or_else(|| LimitedAccess::of(&cluster)).filter(|access| !access.is_full());
    if options.pods.is_some() || limit.is_some() {
        let grant = deployment::grant(namespace);
        Object::new(Resource::SERVICE_ACCOUNTS, &grant.account, json!({})).ensure(&member.client).await?;
        grant.give(member, limit.as_ref()).await?;
    }
    if let Some(pods) = &options.pods {
        note("Waiting for the agent to report");
        deploy(member, pods, &credential, options).await?;
    }
    member.delete(&Resource::SECRETS, &unfinished).await
}

/// Refuses at once what the hub would deny for its form.
async fn describe(member: &Member, options: &RegisterOptions) -> anyhow::Result<ClusterDescription> {
    check_namespace(&options.namespace)?;
    let (provider, region, zones) = (options.provider.clone(), options.region.clone(), options.zones.clone());
    let description =
        ClusterDescription { id: String::new(), provider, region, zones, access: None, tunnel: options.tunnel };
    description.cluster(&Identity::first(&options.name, ""))?;
    let id = member.id().await?;
    let access = deployment::grant(&options.namespace).choose(member, options.access.as_ref()).await?;
    if let Some(limit) = access.as_ref().filter(|access| options.tunnel && !access.is_full()) {
        bail!(InvalidRequest(format!(
            "a tunnel's account acts as its callers, and so could pass the limit to {limit}; leave out --tunnel, or \
             pass --cluster-role cluster-admin alone"
        )));
    }
    Ok(ClusterDescription { id, access, ..description })
}

pub(super) fn check_namespace(name: &str) -> Result<(), InvalidRequest> {
    let fault = || InvalidRequest(format!("{name:?} cannot name a namespace; use lower-case letters, digits and '-'"));
    names::is_dns_label(name).then_some(()).ok_or_else(fault)
}

async fn preflight(member: &Member, options: &RegisterOptions) -> anyhow::Result<()> {
    let namespace = &options.namespace;
    let mut objects = vec![
        (Resource::SECRETS, Key::new(namespace, credential::SECRET)),
        (Resource::SERVICE_ACCOUNTS, Key::new(namespace, deployment::ACCOUNT)),
        (Resource::DEPLOYMENTS, Key::new(namespace, deployment::NAME)),
    ];
    if options.pods.is_some() || options.access.is_some() {
        objects.push((Resource::CLUSTER_ROLE_BINDINGS, Key::cluster(deployment::NAME)));
    }
    let mut found = Vec::new();
    for (resource, key) in objects {
        let name = format!("{} {key}", resource.kind);
        let object =
            member.client.get::<Value>(&resource, &key).await.with_context(|| format!("cannot read {name}"))?;
        found.extend(object.map(|_| name));
    }
    if !found.is_empty() {
        bail!(
            "the cluster is already registered, since it has {}; run `navarch unregister {name}` on the hub first, or keep \
             it in the fleet with the command that `navarch token create --replace-agent {name} \
             --print-register-command` prints",
            found.join(", "),
            name = options.name
        );
    }
    Ok(())
}

async fn stored_key(member: &Member, key: &Key) -> anyhow::Result<Option<String>> {
    let secret = member.client.get::<Value>(&Resource::SECRETS, key).await;
    let Some(secret) = secret.with_context(|| format!("cannot read Secret {key}"))? else { return Ok(None) };
    secret_text(&secret, FIRST_KEY).with_context(|| format!("Secret {key} has no {FIRST_KEY}; delete it")).map(Some)
}

async fn new_key(member: &Member, key: &Key) -> anyhow::Result<String> {
    objects::ensure_namespace(&member.client, &key.namespace).await?;
    let text = SigningKey::generate()?.private_pem();
    let secret = json!({"metadata": {"name": key.name}, "data": {FIRST_KEY: STANDARD.encode(&text)}});
    let created = member.client.create::<Value>(&Resource::SECRETS, &key.namespace, &secret).await;
    created.with_context(|| format!("cannot create Secret {key}"))?;
    Ok(text)
}

async fn request_certificate(
    Discovered { authority, client }: Discovered,
    key: &str,
    description: &ClusterDescription,
    options: &RegisterOptions,
) -> anyhow::Result<AgentCredential> {
    let identity = &Identity::first(&options.name, &key_digest(key)?);
    let request = CertificateRequest {
        identity,
        key,
        description: Some(description),
        lifetime_seconds: options.lifetime_seconds,
    };
    let credential = request.submit(&client, options.wait).await?;
    AgentCredential::new(Access { server: options.hub.url(), authority, credential })
}

async fn deploy(
    member: &Member,
    pods: &AgentPods,
    credential: &AgentCredential,
    options: &RegisterOptions,
) -> anyhow::Result<()> {
    // A Cluster is still Ready for a while after its old agent has stopped.
    let renewed_before = credential.lease_renewal().await?;
    pods.deploy(&member.client, &options.namespace, options.lifetime_seconds).await?;
    let is_tainted = |cluster: &Cluster| {
        cluster.spec.taints.iter().any(|it| [taint::NOT_READY, taint::UNREACHABLE].contains(&it.key.as_str()))
    };
    let is_usable = |cluster: &Cluster| cluster.is_ready() && !is_tainted(cluster);
    let reported = || async {
        let is_running = credential.lease_renewal().await? != renewed_before;
        let is_done = is_running && credential.cluster().await?.is_some_and(|cluster| is_usable(&cluster));
        Ok(if is_done { Progress::Done(()) } else { Progress::Waiting("the agent has not reported Ready".into()) })
    };
    if let Err(error) = wait::until(options.wait, reported).await {
        let cause = deployment::diagnose(&member.client, &options.namespace).await;
        bail!("{error}: {}; once that is put right, run this again to finish", cause.trim_end());
    }
    Ok(())
}

/// The Cluster, once the hub lets the agent read it.
async fn await_rights(credential: &AgentCredential, limit: Duration) -> anyhow::Result<Cluster> {
    let look = || async {
        let waiting = || Progress::Waiting("the hub has not given the agent its rights".into());
        Ok(credential.cluster().await?.map_or_else(waiting, Progress::Done))
    };
    Ok(wait::until(limit, look).await?)
}
