//! A cluster as the person at the command line reaches it, and the accounts that a hub has in it.
//!
//! The person's own credentials, whether certificate, token or exec plug-in, never leave this process.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::keys::{self, label};
use navarch_runtime::{Client, ConnectError, Key, Precondition, Resource, Scope, TokenAccess};
use serde_json::{Value, json};

use crate::objects::{self, Object};
use navarch_runtime::wait::{self, Progress};

const ACCOUNT_PREFIX: &str = "karmada-";
const TOKEN_LIMIT: Duration = Duration::from_secs(30);
const VERIFY_LIMIT: Duration = Duration::from_secs(5);

pub struct Member {
    client: Client,
    config: kube::Config,
}

/// What the hub keeps to reach a member.
pub(crate) struct Credentials {
    pub access: TokenAccess,
    pub impersonator_token: String,
}

impl Member {
    pub async fn from_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Result<Self, ConnectError> {
        let config = navarch_runtime::load_config(path, context).await?;
        Ok(Self { client: Client::from_config(config.clone())?, config })
    }

    pub fn endpoint(&self) -> String {
        self.config.cluster_url.to_string().trim_end_matches('/').to_owned()
    }

    pub(crate) async fn id(&self) -> anyhow::Result<String> {
        cluster_id(&self.client).await.with_context(|| format!("cannot identify the cluster at {}", self.endpoint()))
    }

    /// Creates the hub's accounts, and returns credentials that have been seen to work.
    pub(crate) async fn admit_hub(&self, name: &str, namespace: &str) -> anyhow::Result<Credentials> {
        objects::ensure_namespace(&self.client, namespace).await?;
        let account = Key::new(namespace, account_name(name));
        let everything = json!([
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
            {"nonResourceURLs": ["*"], "verbs": ["get"]},
        ]);
        let (role, subject) =
            (role_name(name), json!({"kind": "ServiceAccount", "namespace": namespace, "name": account.name}));
        // The account goes first, since it is what `dismiss_hub` looks for.
        let (token, own_ca) = self.account(&account).await?;
        Object::cluster_role(&role, everything).ensure(&self.client).await?;
        Object::cluster_role_binding(&role, &role, subject).ensure(&self.client).await?;
        let (impersonator_token, _) = self.account(&Key::new(namespace, keys::IMPERSONATOR)).await?;

        let mut access = TokenAccess {
            endpoint: self.endpoint(),
            token,
            ca_bundle: choose_ca(own_ca, self.config.root_cert.as_deref().unwrap_or_default()).into_bytes(),
            insecure: self.config.accept_invalid_certs,
            proxy_url: self.config.proxy_url.as_ref().map(|url| url.to_string().trim_end_matches('/').to_owned()),
            proxy_headers: Vec::new(),
        };
        verify(&access).await.context(
            "the hub's new token does not work at this endpoint; \
             use a kubeconfig that points straight at the API server and names its certificate authority",
        )?;
        // This machine's own proxy says nothing about the hub's network.
        access.proxy_url.take_if(|url| is_proxy_of_environment(url));
        Ok(Credentials { access, impersonator_token })
    }

    /// The token of a ServiceAccount, and the certificate authority that the cluster gives its pods.
    async fn account(&self, key: &Key) -> anyhow::Result<(String, String)> {
        let secret = json!({
            "type": "kubernetes.io/service-account-token",
            "metadata": {"annotations": {"kubernetes.io/service-account.name": key.name}},
        });
        Object::new(Resource::SERVICE_ACCOUNTS, key, json!({})).ensure(&self.client).await?;
        Object::new(Resource::SECRETS, key, secret).ensure(&self.client).await?;
        let issued = || async {
            let secret: Value = self.client.read(&Resource::SECRETS.path(key)).await?;
            let text = |name: &str| String::from_utf8(STANDARD.decode(secret["data"][name].as_str()?).ok()?).ok();
            Ok(match text("token") {
                Some(token) => Progress::Done((token, text("ca.crt").unwrap_or_default())),
                None => Progress::Waiting("it is still empty".into()),
            })
        };
        let issued = wait::until(TOKEN_LIMIT, issued).await;
        issued
            .with_context(|| format!("no token in Secret {key}; check that the cluster's kube-controller-manager runs"))
    }

    /// Removes what [`Self::admit_hub`] created, except what another registration of this cluster shares.
    pub(crate) async fn dismiss_hub(&self, name: &str, namespace: &str) -> anyhow::Result<()> {
        for resource in [Resource::CLUSTER_ROLE_BINDINGS, Resource::CLUSTER_ROLES] {
            self.delete(&resource, &Key::cluster(role_name(name))).await?;
        }
        self.delete_account(&Key::new(namespace, account_name(name))).await?;

        let accounts: Vec<Value> = self.client.list(&Resource::SERVICE_ACCOUNTS, &Scope::namespace(namespace)).await?;
        if accounts.iter().map(Key::of).any(|it| it.name.starts_with(ACCOUNT_PREFIX) && it.name != keys::IMPERSONATOR) {
            return Ok(());
        }
        self.delete_account(&Key::new(namespace, keys::IMPERSONATOR)).await?;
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

    async fn delete_account(&self, key: &Key) -> anyhow::Result<()> {
        self.delete(&Resource::SECRETS, key).await?;
        self.delete(&Resource::SERVICE_ACCOUNTS, key).await
    }

    async fn delete(&self, resource: &Resource, key: &Key) -> anyhow::Result<()> {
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

fn role_name(cluster: &str) -> String {
    format!("karmada-controller-manager:{}", account_name(cluster))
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
    let unwrapped: String = own.split_whitespace().collect();
    let trusted: Vec<_> = trusted.iter().map(|der| STANDARD.encode(der)).collect();
    if trusted.iter().all(|certificate| unwrapped.contains(certificate)) {
        return own;
    }
    let pem = |base64: &String| {
        let lines: Vec<_> = base64.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    };
    trusted.iter().map(pem).collect()
}

fn is_proxy_of_environment(url: &str) -> bool {
    ["HTTPS_PROXY", "https_proxy"]
        .iter()
        .any(|name| std::env::var(name).is_ok_and(|it| it.trim_end_matches('/') == url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubeconfigs_authority_wins_only_where_the_clusters_own_bundle_lacks_it() {
        let (old, new) = (vec![1; 100], vec![2; 100]);
        let own = choose_ca(String::new(), &[old.clone(), new.clone()]);
        assert_eq!(own.matches("-----BEGIN CERTIFICATE-----\n").count(), 2);
        assert_eq!(choose_ca(own.clone(), &[new]), own);
        assert_eq!(choose_ca(own.clone(), &[]), own);
        assert_eq!(
            choose_ca(own, &[b"abc".to_vec()]),
            "-----BEGIN CERTIFICATE-----\nYWJj\n-----END CERTIFICATE-----\n"
        );
    }
}
