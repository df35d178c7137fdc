//! The cluster that runs a hub's pods: the operator's own, or one whose kubeconfig is in a Secret.
//!
//! Such a kubeconfig is a user's text. It can run no program and read no file of the operator's.

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use navarch_hub::pods::{HUB_LABEL, KUBECONFIG_KEY, Names, Reach};
use navarch_hub::registration::files;
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Key, Precondition, Resource};
use serde_json::{Value, json};

use crate::Operator;
use crate::karmada::Karmada;

const ENTRY: &str = "kubeconfig";

pub struct Host {
    pub client: Client,
    pub reach: Reach,
}

impl Operator {
    pub(crate) async fn host(&self, karmada: &Karmada) -> anyhow::Result<Host> {
        if !karmada.is_remote() {
            return Ok(Host { client: self.client.clone(), reach: self.options.reach.clone() });
        }
        let key = Key::new(karmada.key().namespace, &karmada.spec.host_cluster.secret_ref.name);
        let secret = self.client.get::<Value>(&Resource::SECRETS, &key).await;
        let secret = secret.with_context(|| format!("cannot read Secret {key}"))?;
        let invalid = |problem: &str| InvalidRequest(format!("spec.hostCluster.secretRef: Secret {key} {problem}"));
        let text = secret.and_then(|secret| files(&secret).remove(ENTRY));
        let text = text.ok_or_else(|| invalid("does not exist, or lacks the entry `kubeconfig`; create it"))?;
        let config = self_contained(&text).await.map_err(invalid)?;
        let reach = Reach::of(&config);
        Ok(Host { client: Client::from_config(config)?.fenced_like(&self.client), reach })
    }

    /// Keeps the admin's kubeconfig of a hub in a remote host beside the object too.
    pub(crate) async fn copy_kubeconfig(&self, names: &Names, kubeconfig: &str) -> anyhow::Result<()> {
        let (key, stored) = self.stored_copy(names).await?;
        match stored {
            Some(secret) if !is_of(&secret, names) => anyhow::bail!("Secret {key} is not this hub's; delete it"),
            Some(secret) if files(&secret).get(KUBECONFIG_KEY).is_some_and(|text| text == kubeconfig) => return Ok(()),
            _ => {}
        }
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": key.namespace, "name": key.name, "labels": {HUB_LABEL: names.id()}},
            "data": {KUBECONFIG_KEY: STANDARD.encode(kubeconfig)},
        });
        let written = navarch_runtime::ensure(&self.client, &Resource::SECRETS, &secret).await;
        written.map(drop).with_context(|| format!("cannot write Secret {key}"))
    }

    pub(crate) async fn delete_kubeconfig(&self, names: &Names) -> anyhow::Result<()> {
        let (key, stored) = self.stored_copy(names).await?;
        if stored.is_some_and(|secret| is_of(&secret, names)) {
            let deleted = self.client.delete(&Resource::SECRETS, &key, Precondition::None).await;
            deleted.with_context(|| format!("cannot delete Secret {key}"))?;
        }
        Ok(())
    }

    async fn stored_copy(&self, names: &Names) -> anyhow::Result<(Key, Option<Value>)> {
        let key = Key::new(&names.namespace, names.admin_config());
        let stored = self.client.get(&Resource::SECRETS, &key).await;
        stored.with_context(|| format!("cannot read Secret {key}")).map(|stored| (key, stored))
    }
}

fn is_of(object: &Value, names: &Names) -> bool {
    object["metadata"]["labels"][HUB_LABEL] == names.id()
}

/// The errors are our own, because a parser's would quote the credentials.
async fn self_contained(text: &str) -> Result<Config, &'static str> {
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(|_| "holds no valid kubeconfig")?;
    let mut users = kubeconfig.auth_infos.iter().flat_map(|named| &named.auth_info);
    let mut clusters = kubeconfig.clusters.iter().flat_map(|named| &named.cluster);
    let looks_outside = users.any(|user| {
        let files = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_some() || user.auth_provider.is_some() || files.iter().any(|file| file.is_some())
    });
    if looks_outside || clusters.any(|cluster| cluster.certificate_authority.is_some()) {
        return Err(
            "names a file or a plug-in; store a token or certificate in it, as `kubectl config view --flatten` does",
        );
    }
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    config.map_err(|_| "holds a kubeconfig whose current context cannot be used")
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn check(cluster: &str, user: &str) -> Result<String, &'static str> {
        let text = format!(
            "{{current-context: a, contexts: [{{name: a, context: {{cluster: a, user: a}}}}],
              clusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}],
              users: [{{name: a, user: {{{user}}}}}]}}"
        );
        self_contained(&text).await.map(|config| config.cluster_url.to_string())
    }

    #[tokio::test]
    async fn a_kubeconfig_must_hold_all_that_it_needs() {
        assert_eq!(check("", "token: abc").await.as_deref(), Ok("https://127.0.0.1:1/"));
        for (cluster, user) in [
            ("certificate-authority: ca.crt", "token: abc"),
            ("", "tokenFile: token"),
            ("", "client-key: tls.key"),
            ("", "exec: {command: login}"),
            ("", "auth-provider: {name: oidc}"),
        ] {
            assert!(check(cluster, user).await.unwrap_err().starts_with("names a file"), "{cluster}{user}");
        }
    }
}
