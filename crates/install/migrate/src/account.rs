//! As whom `serve` acts on a hub whose authority's key navarch does not hold: a ServiceAccount.
//!
//! Its token does not expire, so nothing has to renew it, and a rollback revokes it wherever `serve` runs.

use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::keys::namespace;
use navarch_hub::registration::files;
use navarch_membership::objects::Object;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Key, Precondition, Resource};
use serde_json::{Value, json};

use crate::hub::Address;

pub const USER: &str = "system:serviceaccount:karmada-system:navarch";
const TOKEN_LIMIT: Duration = Duration::from_secs(60);

/// Makes the account if need be, and returns its token.
pub async fn open(hub: &Client) -> anyhow::Result<String> {
    let key = key();
    Object::new(Resource::SERVICE_ACCOUNTS, &key, json!({})).ensure(hub).await?;
    let annotations = json!({"kubernetes.io/service-account.name": key.name});
    let secret = json!({"metadata": {"annotations": annotations}, "type": "kubernetes.io/service-account-token"});
    Object::new(Resource::SECRETS, &key, secret).ensure(hub).await?;
    let issued = || async {
        let secret: Value = hub.read(&Resource::SECRETS.path(&key)).await?;
        Ok(files(&secret).remove("token").map_or_else(|| Progress::Waiting("it has no token".into()), Progress::Done))
    };
    wait::until(TOKEN_LIMIT, issued).await.with_context(|| {
        format!("Secret {key} is not filled in; the hub's kube-controller-manager must run, with serviceaccount-token")
    })
}

pub async fn close(hub: &Client) -> anyhow::Result<()> {
    for resource in [Resource::SECRETS, Resource::SERVICE_ACCOUNTS] {
        let deleted = hub.delete(&resource, &key(), Precondition::None).await;
        deleted.with_context(|| format!("cannot delete {} {}", resource.kind, key()))?;
    }
    Ok(())
}

pub fn kubeconfig(address: &Address, token: &str) -> String {
    let mut cluster = json!({
        "server": address.url,
        "certificate-authority-data": Some(STANDARD.encode(&address.authority)).filter(|it| !it.is_empty()),
        "tls-server-name": address.server_name,
        "proxy-url": address.proxy,
        "insecure-skip-tls-verify": address.is_insecure.then_some(true),
    });
    cluster.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "hub",
        "clusters": [{"name": "hub", "cluster": cluster}],
        "users": [{"name": "navarch", "user": {"token": token}}],
        "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "navarch"}}],
    });
    format!("{kubeconfig:#}\n")
}

fn key() -> Key {
    Key::new(namespace::SYSTEM, "navarch")
}
