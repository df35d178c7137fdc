//! A hub's keys and certificates, in the host's Secrets.
//!
//! Each Secret is changed only if nobody else has changed it since it was read, and an authority is stored before
//! anything that it signs. So `init`, the operator and the certificate rotator may all be at work at once.

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::Digest;
use navarch_api::keys::HUB_USER;
use navarch_controlplane::{Access, Bundle, Credentials, kubeconfig, objects, trust};
use navarch_membership::InvalidRequest;
use navarch_pki::{Authority, Credential, Leaf, Validity};
use navarch_runtime::{Client, Key, Patch, Resource, covers};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::encryption::{self, Keyring};
use super::etcd::external::PREFIX_FILE;
use super::names::{certificates_of, config_of};
use super::record::Record;
use super::render::Revisions;
use super::{Hub, KUBECONFIG_KEY, SecretRef, host, hosting};
use crate::expiries::{self, Expiries};
use crate::hub::CLUSTER_API_HOST;
use crate::registration::files;

/// The context in a hub's kubeconfigs, as Karmada names it.
pub const CONTEXT: &str = "karmada-apiserver";

pub struct Keys {
    /// With the URL for users.
    pub admin: Access,
    pub revisions: Revisions,
    /// Of every certificate, by `SECRET/NAME`.
    pub expiries: Expiries,
}

/// Makes what is missing, and renews what is wrong or near its end. A `supplied` authority is used by a new hub.
pub async fn ensure(host: &Client, record: &Record, supplied: Option<Credential>) -> anyhow::Result<Keys> {
    let (hub, names, site) = (&record.hub, &record.hub.names, record.hub.site());
    let mut secrets = Secrets { host, hub, expiries: Expiries::new() };
    let etcd = match hub.local_etcd(&site) {
        Some(etcd) => {
            let (hosts, peers) = (&hub.certificates.etcd_hosts, &hub.certificates.etcd_peer_hosts);
            let name = certificates_of(&etcd.name);
            Some(secrets.update(&name, |bundle| Ok(etcd.credentials(bundle, hosts, peers)?)).await?)
        }
        None => None,
    };
    let plane = hub.plane(&record.endpoint);
    let own = |bundle: &mut Bundle| {
        if let Some(supplied) = &supplied {
            bundle.adopt("ca", supplied);
        }
        ensure_encryption_key(bundle)?;
        if let Some(prefix) = hub.external_etcd.as_ref().and_then(|external| external.prefix.clone()) {
            bundle.put(PREFIX_FILE.to_owned(), prefix);
        }
        let credentials = match &etcd {
            Some(etcd) => plane.credentials(bundle, etcd)?,
            None => plane.own_credentials(bundle)?,
        };
        Ok((credentials, revisions(bundle)))
    };
    let (Credentials { authority, admin }, revisions) = secrets.update(&names.keys(), own).await?;

    let service = format!("{}.{}.svc", names.webhook(), names.namespace);
    let serving = Leaf::server("navarch", [format!("{service}.{}", hub.dns_domain), service, CLUSTER_API_HOST.into()]);
    secrets.update(&certificates_of(&names.webhook()), |bundle| Ok(bundle.leaf("tls", &authority, &serving)?)).await?;
    secrets.client(&config_of(&names.navarch()), &authority, &admin.authority, &Leaf::client(HUB_USER)).await?;

    if hub.hosting {
        secrets.client(&config_of(&names.hosted()), &authority, &admin.authority, &Leaf::client(hosting::USER)).await?;
        secrets.datastore().await?;
    }

    let admin = Access { server: record.endpoint.url(hub), ..admin };
    let publish = |bundle: &mut Bundle| {
        bundle.put(KUBECONFIG_KEY.to_owned(), kubeconfig_of(&admin));
        Ok(())
    };
    secrets.update(&names.admin_config(), publish).await?;
    Ok(Keys { admin, revisions, expiries: secrets.expiries })
}

fn revisions(bundle: &Bundle) -> Revisions {
    let files = bundle.files();
    Revisions {
        certificate: Digest::of(&json!(files.get("controller-manager.crt"))).to_string(),
        trust: files.get(trust::BUNDLE).map(|trusted| Digest::of_bytes(trusted.as_bytes()).to_string()),
        encryption: Keyring::read(files).ok().and_then(|keyring| keyring.revision()),
        encrypted_kinds: Keyring::read(files).ok().map(|keyring| keyring.kinds()),
    }
}

pub fn kubeconfig_of(access: &Access) -> String {
    kubeconfig([(CONTEXT, access)])
}

/// The authority that a description supplies.
pub async fn supplied(host: &Client, secret: &SecretRef) -> anyhow::Result<Credential> {
    let key = Key::new(&secret.namespace, &secret.name);
    let stored = host::get(host, &Resource::SECRETS, &key).await?;
    let stored = stored.with_context(|| format!("Secret {key}, which is to hold the authority, does not exist"))?;
    let credential = Credential::read(&files(&stored), "tls");
    match Authority::load(credential.clone()) {
        Ok(_) => Ok(credential),
        Err(error) => {
            Err(InvalidRequest(format!("tls.crt and tls.key of Secret {key} are no authority: {error}")).into())
        }
    }
}

fn ensure_encryption_key(bundle: &mut Bundle) -> anyhow::Result<()> {
    if bundle.files().contains_key(encryption::FILE) {
        // A configuration that someone has rewritten is theirs to keep up.
        if let Ok(mut keyring) = Keyring::read(bundle.files())
            && keyring.cover_all_kinds()
        {
            bundle.put(encryption::FILE.to_owned(), keyring.text());
        }
        return Ok(());
    }
    let is_new = !bundle.files().contains_key("apiserver.crt");
    anyhow::ensure!(is_new, "it has lost {}, the key to the hub's data; restore it from a backup", encryption::FILE);
    bundle.put(encryption::FILE.to_owned(), Keyring::generate()?.text());
    Ok(())
}

struct Secrets<'a> {
    host: &'a Client,
    hub: &'a Hub,
    expiries: Expiries,
}

impl Secrets<'_> {
    /// Lets `change` bring the bundle in a Secret up to date, and stores it if it differs.
    async fn update<T>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Bundle) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (key, lifetime) = (self.hub.names.key(name), self.hub.certificates.lifetime);
        let stored = host::get(self.host, &Resource::SECRETS, &key).await?;
        let mut files = stored.as_ref().map(files).unwrap_or_default();
        // A shorter lifetime takes effect now, not in a year.
        for (file, text) in &mut files {
            let is_leaf = !file.ends_with("ca.crt") && !trust::is_of_rotation(file);
            if is_leaf && Validity::of(text).is_ok_and(|validity| validity.lifetime() > lifetime) {
                text.clear();
            }
        }
        let mut bundle = Bundle::new(files, Timestamp::now()).with_lifetime(lifetime);
        let made = change(&mut bundle).with_context(|| format!("cannot use Secret {key}"))?;
        let secret = self.hub.secret(name, objects::secret(bundle.files()));
        self.store(secret, stored).await.with_context(|| format!("cannot write Secret {key}"))?;
        self.expiries.extend(expiries::of(name, bundle.files()));
        Ok(made)
    }

    /// Keeps a kubeconfig with which a pod reaches the hub as `user`, and believes the `trusted` authorities.
    async fn client(&mut self, name: &str, authority: &Authority, trusted: &str, user: &Leaf) -> anyhow::Result<()> {
        let server = self.hub.inside_url();
        let change = |bundle: &mut Bundle| {
            let credential = bundle.leaf("client", authority, user)?;
            let access = Access { server, authority: trusted.to_owned(), credential };
            bundle.put(KUBECONFIG_KEY.to_owned(), kubeconfig_of(&access));
            Ok(())
        };
        self.update(name, change).await
    }

    /// Keeps the certificates of the tenants' etcd, and of the client that manages it.
    async fn datastore(&mut self) -> anyhow::Result<()> {
        let hub = self.hub;
        let (site, settings) = (hub.site(), hosting::etcd_settings(hub));
        let etcd = hosting::etcd(hub, &site, &settings);
        let change = |bundle: &mut Bundle| {
            let authority = etcd.credentials(bundle, &[], &[])?;
            bundle.leaf(hosting::ROOT, &authority, &Leaf::client(hosting::ROOT))?;
            Ok(())
        };
        self.update(&certificates_of(&etcd.name), change).await
    }

    async fn store(&self, mut secret: Value, stored: Option<Value>) -> Result<(), navarch_runtime::Error> {
        let key = Key::of(&secret);
        match stored {
            Some(stored) if covers(&stored, &secret) => IgnoredAny,
            Some(stored) => {
                secret["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
                self.host.patch(&Resource::SECRETS.path(&key), Patch::Merge, &secret).await?
            }
            None => self.host.create(&Resource::SECRETS, &key.namespace, &secret).await?,
        };
        Ok(())
    }
}
