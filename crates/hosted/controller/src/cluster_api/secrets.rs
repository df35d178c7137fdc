//! The Secrets `CLUSTER-kubeconfig` and `CLUSTER-ca`, with which Cluster API enters a cluster and lets machines join it.

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::Labels;
use navarch_controlplane::objects::string_map;
use navarch_controlplane::trust::BUNDLE;
use navarch_pki::{Credential, certificates};
use navarch_runtime::{Key, Patch, Resource};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{CLUSTER_LABEL, Cluster, is_owned_by};
use crate::access::ADMIN_KEY;
use crate::api::{KamajiControlPlane, TenantControlPlane};
use crate::host::Host;
use crate::names::{annotation, component, label};
use crate::owned::{self, controller, name_taken, owner};
use crate::stored::{Files, Stored};
use crate::wait::Wait;

const TYPE: &str = "cluster.x-k8s.io/secret";
const COMPONENT: &str = "capi";

pub async fn write(
    host: &Host,
    plane: &KamajiControlPlane,
    cluster: &Cluster,
    tenant: &TenantControlPlane,
) -> anyhow::Result<()> {
    let source = |component| {
        let secret = host.owned.secrets.get(&tenant.key_of(component));
        secret.ok_or_else(|| Wait::new("NoCertificates", "the tenant has no certificates yet"))
    };
    let (admin, authority) = (source(component::ADMIN)?, source(component::CA)?);
    let entry = kubeconfig_key(plane);
    let kubeconfig = admin.data.get(entry).ok_or_else(|| {
        let fix = format!("correct the annotation {}", annotation::KUBECONFIG_KEY);
        Wait::new("NoKubeconfig", format!("Secret {} has no entry {entry:?}; {fix}", admin.name()))
    })?;
    let writer = Writer { host, plane, cluster, tenant, authority: &authority };
    writer.put("kubeconfig", Files::from([("value".to_owned(), kubeconfig.clone())])).await?;
    // Under one name, the tenant's own Secret is also the Cluster's.
    if cluster.key != plane.key() {
        writer.put(component::CA, Credential::read(&authority.data, "ca").files("tls")).await?;
    }
    Ok(())
}

/// Gives a tenant that is about to be created the authority that the user has supplied for its Cluster, if any.
pub async fn offer_authority(host: &Host, plane: &KamajiControlPlane, cluster: &Cluster) -> anyhow::Result<()> {
    if cluster.key == plane.key() {
        return Ok(());
    }
    let Some(supplied) = host.client.get::<Value>(&Resource::SECRETS, &key_of(&cluster.key, component::CA)).await?
    else {
        return Ok(());
    };
    if controller(&Stored::secret(&supplied.to_string())?.metadata).is_some() {
        return Ok(());
    }
    // It is not the controller, so that the tenant adopts the Secret.
    let owner = navarch_api::OwnerReference { controller: None, ..owner(plane.subject()) };
    let Key { namespace, name } = key_of(&plane.key(), component::CA);
    let secret = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "data": supplied["data"]});
    match host.client.create::<IgnoredAny>(&Resource::SECRETS, &namespace, &secret).await {
        Err(error) if !error.is_conflict() => Err(error).with_context(|| format!("cannot create Secret {name}")),
        _ => Ok(()),
    }
}

/// An advertised address is for nodes, and Cluster API may have no route to it.
fn kubeconfig_key(plane: &KamajiControlPlane) -> &str {
    let usual = if plane.spec.settings.network.advertise_address.is_empty() { ADMIN_KEY } else { "admin.svc" };
    plane.annotation(annotation::KUBECONFIG_KEY).filter(|key| !key.is_empty()).unwrap_or(usual)
}

fn key_of(owner: &Key, purpose: &str) -> Key {
    Key::new(&owner.namespace, format!("{}-{purpose}", owner.name))
}

struct Writer<'a> {
    host: &'a Host,
    plane: &'a KamajiControlPlane,
    cluster: &'a Cluster,
    tenant: &'a TenantControlPlane,
    /// The tenant's own Secret.
    authority: &'a Stored,
}

impl Writer<'_> {
    async fn put(&self, purpose: &str, data: Files) -> anyhow::Result<()> {
        let (cache, key, labels) = (&self.host.owned.secrets, key_of(&self.cluster.key, purpose), self.labels(purpose));
        let is_current = |live: &Stored| {
            is_owned_by(&live.metadata, self.plane)
                && data.iter().all(|(name, text)| live.file(name) == text)
                && labels.iter().all(|(name, value)| live.label(name) == Some(value.as_str()))
        };
        if cache.get(&key).is_some_and(|live| is_current(&live)) {
            return Ok(());
        }
        let encoded: Value = data.iter().map(|(name, text)| (name.clone(), STANDARD.encode(text))).collect();
        let metadata = json!({"name": key.name, "labels": labels, "ownerReferences": [owner(self.plane.subject())]});
        let mut secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": TYPE, "data": encoded});
        if let Some(mut live) = self.host.client.get::<Value>(&Resource::SECRETS, &key).await? {
            self.check_is_ours(&Stored::secret(&live.to_string())?)?;
            // A type cannot be changed.
            secret["type"] = live["type"].take();
        }
        let written =
            self.host.client.patch::<Box<RawValue>>(&Resource::SECRETS.path(&key), Patch::Apply, &secret).await;
        cache.put(&written.with_context(|| format!("cannot write Secret {key}"))?)?;
        Ok(())
    }

    /// One without an owner is adopted if it was restored from a backup, or is the authority that the user supplied.
    fn check_is_ours(&self, live: &Stored) -> anyhow::Result<()> {
        // One that was near its end has been replaced already, and is only still trusted.
        let mut trusted = ["ca.crt", BUNDLE].into_iter().flat_map(|name| certificates(self.authority.file(name)));
        let is_same_authority =
            certificates(live.file("tls.crt")).next().is_some_and(|own| trusted.any(|it| it == own));
        let problem = match controller(&live.metadata) {
            Some(owner) if owner.uid == self.plane.uid() => return Ok(()),
            Some(owner) => format!("belongs to another {} {}", owner.kind, owner.name),
            None if live.label(label::COMPONENT) == Some(COMPONENT) || is_same_authority => return Ok(()),
            None => "already exists".to_owned(),
        };
        Err(name_taken(format!("Secret {} {problem}; remove it, or give the Cluster another name", live.name())))
    }

    fn labels(&self, purpose: &str) -> Labels {
        let mut labels = owned::labels(self.tenant, COMPONENT);
        labels.extend(string_map(&[
            (CLUSTER_LABEL, self.cluster.key.name.as_str()),
            ("kamaji.clastix.io/cluster", self.cluster.key.name.as_str()),
            ("kamaji.clastix.io/tcp", self.tenant.name()),
            ("kamaji.clastix.io/secret", purpose),
        ]));
        labels
    }
}
