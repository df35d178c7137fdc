//! A cluster as the person at the command line reaches it, and the accounts that a hub has in it.
//!
//! The person's own credentials, whether certificate, token or exec plug-in, never leave this process.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use kube::config::Kubeconfig;
use navarch_api::cluster::LimitedAccess;
use navarch_api::keys::{self, label, secret};
use navarch_pki::Anchor;
use navarch_runtime::{Client, ConnectError, Key, Precondition, Resource, Scope, TokenAccess};
use serde_json::{Value, json};

use crate::account_token::{AccountToken, TokenLifetime};
use crate::grant::Grant;
use crate::objects::{self, Object};
use crate::{InvalidRequest, JoinOptions, stored_kubeconfig};
use navarch_runtime::wait::{self, Progress};

const ACCOUNT_PREFIX: &str = "karmada-";
const VERIFY_LIMIT: Duration = Duration::from_secs(5);
const TOKEN_CONTROLLER_LIMIT: Duration = Duration::from_secs(30);
const TOKEN_SECRET: &str = "kubernetes.io/service-account-token";

pub struct Member {
    pub(crate) client: Client,
    config: kube::Config,
    /// The kubeconfig's `proxy-url`. This machine's `HTTPS_PROXY` says nothing about the hub's network.
    own_proxy: Option<String>,
}

/// What the hub keeps to reach a member.
pub(crate) struct Credentials {
    pub access: TokenAccess,
    /// `None` with limited rights, which whoever can impersonate could pass.
    pub impersonator_token: Option<String>,
}

impl Member {
    pub async fn from_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Result<Self, ConnectError> {
        let config = navarch_runtime::load_config(path, context).await?;
        let own_proxy = navarch_runtime::context_cluster(path, context).and_then(|named| named.cluster?.proxy_url);
        Ok(Self { client: Client::from_config(config.clone())?, config, own_proxy })
    }

    /// From the text of a kubeconfig that a cluster stores. It runs no program and reads no file, whatever it names.
    pub async fn from_stored(kubeconfig: &str) -> anyhow::Result<Self> {
        let kubeconfig = stored_kubeconfig::sanitize(kubeconfig)?;
        let own_proxy = kubeconfig["clusters"][0]["cluster"]["proxy-url"].as_str().map(str::to_owned);
        // A parser's message may quote a credential.
        let malformed = || InvalidRequest("a field of the kubeconfig is malformed; try it with `kubectl`".into());
        let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig).map_err(|_| malformed())?;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
        let mut config = config.map_err(|_| malformed())?;
        config.proxy_url = own_proxy.as_deref().map(str::parse).transpose().map_err(|_| malformed())?;
        Ok(Self { client: Client::from_config(config.clone())?, config, own_proxy })
    }

    /// What a kubeconfig calls the cluster of a context.
    pub fn name_in_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Option<String> {
        navarch_runtime::context_cluster(path, context).map(|named| named.name)
    }

    pub fn endpoint(&self) -> String {
        self.config.cluster_url.to_string().trim_end_matches('/').to_owned()
    }

    /// What tells this cluster from any other.
    pub async fn id(&self) -> anyhow::Result<String> {
        cluster_id(&self.client).await.with_context(|| format!("cannot identify the cluster at {}", self.endpoint()))
    }

    /// Creates the hub's accounts, and returns credentials that have been seen to work. Those `held` stay if they do.
    pub(crate) async fn grant_hub_access(
        &self,
        options: &JoinOptions,
        limit: Option<&LimitedAccess>,
        [held, held_impersonator]: [Option<AccountToken>; 2],
    ) -> anyhow::Result<Credentials> {
        let JoinOptions { name, namespace, token_lifetime, .. } = options;
        objects::ensure_namespace(&self.client, namespace).await?;
        let (grant, impersonator) = (hubs_grant(name, namespace), Key::new(namespace, keys::IMPERSONATOR));
        // The account goes first, since it is what `revoke_hub_access` looks for.
        let token = self.account(&grant.account, held, *token_lifetime).await?;
        grant.give(self, limit).await?;
        let impersonator_token = match limit {
            None => Some(self.account(&impersonator, held_impersonator, *token_lifetime).await?),
            Some(_) if self.has_account_besides(&grant.account.name, namespace).await? => None,
            Some(_) => self.delete_impersonator(namespace).await.map(|()| None)?,
        };

        let trusted = self.config.root_cert.as_deref().unwrap_or_default();
        let mut access = TokenAccess {
            endpoint: self.endpoint(),
            token,
            ca_bundle: choose_ca(self.own_ca().await?, trusted).into_bytes(),
            insecure: self.config.accept_invalid_certs,
            proxy_url: self.config.proxy_url.as_ref().map(|url| url.to_string().trim_end_matches('/').to_owned()),
            proxy_headers: Vec::new(),
        };
        let mut verified = verify(&access).await;
        // A kubeconfig without an authority trusts the system's, and the endpoint may have a public certificate.
        if verified.is_err() && trusted.is_empty() && !access.ca_bundle.is_empty() {
            access.ca_bundle.clear();
            verified = verify(&access).await;
        }
        verified.context(
            "the hub's new token does not work at this endpoint; \
             use a kubeconfig that points straight at the API server and names its certificate authority",
        )?;
        access.proxy_url =
            self.own_proxy.as_ref().map(|url| url.trim_end_matches('/').to_owned()).filter(|it| !it.is_empty());
        Ok(Credentials { access, impersonator_token })
    }

    /// Creates a ServiceAccount, and returns a token of it.
    async fn account(&self, key: &Key, held: Option<AccountToken>, lifetime: TokenLifetime) -> anyhow::Result<String> {
        Object::new(Resource::SERVICE_ACCOUNTS, key, json!({})).ensure(&self.client).await?;
        let TokenLifetime::Renewed(lifetime) = lifetime else { return self.unlimited_token(key).await };
        if let Some(held) = held.filter(|held| held.account == *key)
            && self.accepts(&held, key).await?
        {
            return Ok(held.text().to_owned());
        }
        Ok(AccountToken::request(&self.client, key, lifetime).await?.text().to_owned())
    }

    /// A token that lives in a Secret of the account's name, as karmadactl's do.
    async fn unlimited_token(&self, key: &Key) -> anyhow::Result<String> {
        let metadata = json!({"annotations": {"kubernetes.io/service-account.name": key.name}});
        let fields = json!({"type": TOKEN_SECRET, "metadata": metadata});
        Object::new(Resource::SECRETS, key, fields).ensure(&self.client).await?;
        let filled = || async {
            let stored = self.client.get::<Value>(&Resource::SECRETS, key).await?.unwrap_or_default();
            let waiting = || Progress::Waiting(format!("the cluster has put no token into Secret {key}"));
            Ok(objects::secret_text(&stored, secret::TOKEN).map_or_else(waiting, Progress::Done))
        };
        let token = wait::until(TOKEN_CONTROLLER_LIMIT, filled).await;
        token.context("cannot get a token that never expires; join without --token-lifetime never")
    }

    async fn accepts(&self, token: &AccountToken, account: &Key) -> anyhow::Result<bool> {
        let reviews = Resource::cluster("authentication.k8s.io", "v1", "TokenReview", "tokenreviews");
        let review = json!({"spec": {"token": token.text()}});
        let review: Value = self.client.create(&reviews, "", &review).await.context("cannot check the hub's token")?;
        // For some seconds a review still passes the token of an account that was deleted and made again.
        let account: Value = self.client.read(&Resource::SERVICE_ACCOUNTS.path(account)).await?;
        Ok(review["status"]["authenticated"] == true && review["status"]["user"]["uid"] == account["metadata"]["uid"])
    }

    /// The certificate authority that the cluster gives its pods, if it publishes one.
    async fn own_ca(&self) -> anyhow::Result<String> {
        let key = Key::new("kube-system", "kube-root-ca.crt");
        let published = self.client.get::<Value>(&Resource::CONFIG_MAPS, &key).await;
        let published = published.with_context(|| format!("cannot read ConfigMap {key}"))?.unwrap_or_default();
        Ok(published["data"]["ca.crt"].as_str().unwrap_or_default().to_owned())
    }

    /// Deletes the tokens without expiry that karmadactl and [`Self::unlimited_token`] keep in Secrets.
    pub(crate) async fn revoke_legacy_tokens(&self, name: &str, namespace: &str) -> anyhow::Result<()> {
        let secrets = Scope::namespace(namespace).fields(format!("type={TOKEN_SECRET}"));
        let secrets: Vec<Value> = self.client.list(&Resource::SECRETS, &secrets).await?;
        let is_shared = self.has_account_besides(&account_name(name), namespace).await?;
        for key in secrets.iter().map(Key::of) {
            if key.name == account_name(name) || (key.name == keys::IMPERSONATOR && !is_shared) {
                self.delete(&Resource::SECRETS, &key).await?;
            }
        }
        Ok(())
    }

    /// Whether another hub has an account here, and so uses the impersonator too.
    async fn has_account_besides(&self, own: &str, namespace: &str) -> anyhow::Result<bool> {
        let accounts: Vec<Value> = self.client.list(&Resource::SERVICE_ACCOUNTS, &Scope::namespace(namespace)).await?;
        let is_other = |name: &str| name.starts_with(ACCOUNT_PREFIX) && ![own, keys::IMPERSONATOR].contains(&name);
        Ok(accounts.iter().any(|account| is_other(&Key::of(account).name)))
    }

    /// Removes what [`Self::grant_hub_access`] created, except what another registration of this cluster shares.
    pub(crate) async fn revoke_hub_access(&self, name: &str, namespace: &str) -> anyhow::Result<()> {
        hubs_grant(name, namespace).revoke(self).await?;
        self.delete_account(&Key::new(namespace, account_name(name))).await?;
        self.release_namespace(&account_name(name), namespace).await
    }

    /// Removes the impersonator and its namespace, unless a hub has an account there besides `own`.
    pub(crate) async fn release_namespace(&self, own: &str, namespace: &str) -> anyhow::Result<()> {
        if self.has_account_besides(own, namespace).await? {
            return Ok(());
        }
        self.delete_impersonator(namespace).await?;
        // A member may be a hub as well, and keep its own members' credentials here.
        let secrets: Vec<Value> = self.client.list(&Resource::SECRETS, &Scope::namespace(namespace)).await?;
        if secrets.iter().any(|secret| secret["type"] == "Opaque") {
            return Ok(());
        }
        let key = Key::cluster(namespace);
        let found = self.client.get::<Value>(&Resource::NAMESPACES, &key).await?;
        if found.is_some_and(|it| it["metadata"]["labels"][label::SYSTEM] == "true") {
            self.delete(&Resource::NAMESPACES, &key).await?;
        }
        Ok(())
    }

    /// With its role, which a hub that has lost its rights cannot take back.
    async fn delete_impersonator(&self, namespace: &str) -> anyhow::Result<()> {
        let role = Key::cluster(keys::IMPERSONATOR);
        let binding = self.client.get::<Value>(&Resource::CLUSTER_ROLE_BINDINGS, &role).await?;
        if binding.is_some_and(|binding| binding["subjects"][0]["namespace"] == namespace) {
            self.delete(&Resource::CLUSTER_ROLES, &role).await?;
            self.delete(&Resource::CLUSTER_ROLE_BINDINGS, &role).await?;
        }
        self.delete_account(&Key::new(namespace, keys::IMPERSONATOR)).await
    }

    async fn delete_account(&self, key: &Key) -> anyhow::Result<()> {
        self.delete(&Resource::SECRETS, key).await?;
        self.delete(&Resource::SERVICE_ACCOUNTS, key).await
    }

    pub(crate) async fn delete(&self, resource: &Resource, key: &Key) -> anyhow::Result<()> {
        let deleted = self.client.delete(resource, key, Precondition::None).await;
        deleted.with_context(|| format!("cannot delete {} {key}", resource.kind))
    }
}

/// What tells one cluster from another, under whatever address it is reached.
pub(crate) async fn cluster_id(client: &Client) -> anyhow::Result<String> {
    let namespace: Value = client.read(&system_namespace()).await?;
    match namespace["metadata"]["uid"].as_str() {
        Some(uid) => Ok(uid.to_owned()),
        None => bail!("namespace kube-system has no UID, so this is not a Kubernetes API server"),
    }
}

fn system_namespace() -> String {
    Resource::NAMESPACES.path(&Key::cluster("kube-system"))
}

pub(crate) fn account_name(cluster: &str) -> String {
    format!("{ACCOUNT_PREFIX}{cluster}")
}

pub(crate) fn hubs_grant(cluster: &str, namespace: &str) -> Grant {
    let account = account_name(cluster);
    Grant {
        name: format!("karmada-controller-manager:{account}"),
        upkeep: json!([objects::rule("", &["serviceaccounts/token"], &[&account], &["create"])]),
        account: Key::new(namespace, account),
    }
}

async fn verify(access: &TokenAccess) -> anyhow::Result<()> {
    let client = Client::from_token(access)?;
    let accepted = || async {
        match client.read::<Value>(&system_namespace()).await {
            // New accounts and roles take a moment to reach every API server.
            Err(error) if matches!(error.code(), Some(401 | 403)) => Ok(Progress::Waiting(error.to_string())),
            result => result.map(|_| Progress::Done(())),
        }
    };
    Ok(wait::until(VERIFY_LIMIT, accepted).await?)
}

/// The cluster's own bundle, unless it lacks an authority that the kubeconfig trusts, as behind a load balancer.
fn choose_ca(own: String, trusted: &[Vec<u8>]) -> String {
    let anchors = Anchor::all(&own);
    let is_complete = trusted.iter().all(|der| anchors.iter().any(|anchor| anchor.der == *der));
    if is_complete { own } else { navarch_pki::bundle(trusted) }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use navarch_pki::Authority;

    use super::*;

    #[test]
    fn the_kubeconfigs_authority_wins_only_where_the_clusters_own_bundle_lacks_it() {
        let authority = || Authority::generate("ca", Timestamp::UNIX_EPOCH, SignedDuration::from_hours(1)).unwrap();
        let [old, new, outer] = [(); 3].map(|()| authority().certificate().to_owned());
        let der = |pem: &str| Anchor::all(pem).remove(0).der;
        let own = format!("{old}{new}");
        assert_eq!(choose_ca(own.clone(), &[der(&new)]), own);
        assert_eq!(choose_ca(own.clone(), &[]), own);
        assert_eq!(choose_ca(own, &[der(&outer)]), outer);
    }
}
