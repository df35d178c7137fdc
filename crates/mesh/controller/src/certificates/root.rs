//! Where a Mesh's root is kept, and granting from it.

use anyhow::{Context, bail};
use jiff::Timestamp;
use navarch_pki::{Credential, Validity};
use navarch_runtime::{Client, Key, Resource};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::events::RootEvents;
use super::grant::{self, Applicant, Grant};
use super::x509::Root;
use super::{Mesh, entries, secret};
use crate::spec::mtls::{Authority, Backend, Source};

/// The type of Kuma's Secrets, and their one entry.
pub const SECRET_TYPE: &str = "system.kuma.io/secret";
pub const VALUE: &str = "value";
/// A built-in key's Secret has its certificate too, so that one write replaces both.
const OWN_CERTIFICATE: &str = "v1.crt";

/// The namespaces in which the Secrets of roots are looked for.
#[derive(Clone, Debug, Default)]
pub struct Roots {
    /// navarch's own, where it writes them. On a hub, no policy can send what is there to a member.
    pub namespace: String,
    /// The mesh's system namespace.
    pub other_namespace: String,
}

impl Roots {
    /// Each zone's next grant. A zone keeps its last while the root cannot be used, and an Event on the Mesh says why.
    pub(crate) async fn grants(
        &self,
        client: &Client,
        events: &RootEvents,
        mesh: &Mesh,
        zones: &[Applicant<'_>],
    ) -> Vec<Option<Grant>> {
        let Some(backend) = &mesh.backend else { return zones.iter().map(|_| None).collect() };
        let RootEvents { recorder: events, latest } = events;
        let root = match self.load(client, &mesh.name, backend).await {
            Ok(root) => root,
            Err(error) => {
                let message = format!("Cannot use the backend {:?} of mutual TLS: {error:#}", backend.name);
                tracing::warn!(mesh = mesh.name, "{message}");
                let since = latest.since(&mesh.name, &message, Timestamp::now());
                events.warn(mesh.subject(), "RootUnusable", format!("{message} (since {since:.0})"));
                return zones.iter().map(|zone| zone.grant.cloned()).collect();
            }
        };
        let mut decision = grant::decide(&root, zones, Timestamp::now());
        let next = |zone: &Applicant| match decision.grants.remove(zone.zone)? {
            Ok(grant) => Some(grant),
            Err(error) => {
                events.warn(mesh.subject(), "ZoneNotSigned", format!("Cannot sign for zone {}: {error:#}", zone.zone));
                zone.grant.cloned()
            }
        };
        let grants = Vec::from_iter(zones.iter().map(next));
        let is_done = grants.iter().flatten().all(|grant| grant.roots.len() == 1 && grant.signer == root.id);
        let since = latest.since(&mesh.name, &root.id, Timestamp::now());
        let named = format!("root {} (enabled since {since:.0})", root.id);
        match decision.replacement {
            Some(_) if is_done => events.note(mesh.subject(), "RootReplaced", format!("Only {named} is trusted")),
            Some(waiting) if !waiting.is_empty() => {
                let message = format!("Changing to {named}; waiting for {}", waiting.join(", "));
                events.note(mesh.subject(), "ReplacingRoot", message);
            }
            _ => {}
        }
        grants
    }

    async fn load(&self, client: &Client, mesh: &str, backend: &Backend) -> anyhow::Result<Root> {
        match backend.authority().context("it is not listed, or is of an unknown type")? {
            Authority::Provided { certificate, key } => self.provided(client, mesh, certificate, key).await,
            Authority::Builtin { rsa_bits, life } => {
                let name = |part: &str| format!("{mesh}.ca-builtin-{part}-{}", backend.name);
                let (of_key, of_certificate) =
                    (self.find(client, &name("key")).await?, self.find(client, &name("cert")).await?);
                let entry = |secret: &Option<Value>, name: &str| entries(secret.as_ref()?).remove(name);
                let certificate = entry(&of_key, OWN_CERTIFICATE).or_else(|| entry(&of_certificate, VALUE));
                let (certificate, key) = (certificate.unwrap_or_default(), entry(&of_key, VALUE).unwrap_or_default());
                let mut stored = Credential { certificate, key };
                if of_key.is_none() || is_worn(&stored.certificate) {
                    let mesh = mesh.to_owned();
                    let generate = move || Root::generate(&mesh, rsa_bits, Timestamp::now(), life);
                    stored = tokio::task::spawn_blocking(generate).await??;
                    let both = [(VALUE, stored.key.as_str()), (OWN_CERTIFICATE, &stored.certificate)];
                    self.store(client, &name("key"), of_key.as_ref(), &both).await?;
                }
                let root =
                    Root::load(mesh, &stored, Timestamp::now()).with_context(|| format!("Secret {}", name("key")))?;
                if entry(&of_certificate, VALUE).as_ref() != Some(&stored.certificate) {
                    self.store(client, &name("cert"), of_certificate.as_ref(), &[(VALUE, &stored.certificate)]).await?;
                }
                Ok(root)
            }
        }
    }

    pub(crate) async fn provided(
        &self,
        client: &Client,
        mesh: &str,
        certificate: &Source,
        key: &Source,
    ) -> anyhow::Result<Root> {
        let certificate = self.read(client, certificate, &["tls.crt", "ca.crt"]).await?;
        Root::load(
            mesh,
            &Credential { certificate, key: self.read(client, key, &["tls.key"]).await? },
            Timestamp::now(),
        )
    }

    /// The entry `value`, or else those that cert-manager writes.
    async fn read(&self, client: &Client, source: &Source, others: &[&str]) -> anyhow::Result<String> {
        if source.secret.is_empty() {
            return source.inline().context("conf.cert and conf.key each need one of secret, inline and inlineString");
        }
        let Some(secret) = self.find(client, &source.secret).await? else {
            bail!("there is no Secret {} in namespace {}; create it first", source.secret, self.namespace);
        };
        let mut entries = entries(&secret);
        let mut parts = Vec::from_iter(entries.remove(VALUE));
        if parts.is_empty() {
            parts.extend(others.iter().filter_map(|name| entries.remove(*name)));
            // ca.crt is the root, in which tls.crt may already end.
            parts.dedup_by(|root, chain| chain.contains(root.trim()));
        }
        anyhow::ensure!(!parts.is_empty(), "Secret {} has neither {VALUE} nor {}", source.secret, others[0]);
        Ok(parts.join("\n"))
    }

    async fn find(&self, client: &Client, name: &str) -> anyhow::Result<Option<Value>> {
        for namespace in [&self.namespace, &self.other_namespace] {
            let key = Key::new(namespace, name);
            let found = client.get(&Resource::SECRETS, &key).await;
            if let Some(found) = found.with_context(|| format!("cannot read Secret {key}"))? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Fails if the Secret has changed since `stored` was read.
    async fn store(
        &self,
        client: &Client,
        name: &str,
        stored: Option<&Value>,
        data: &[(&str, &str)],
    ) -> anyhow::Result<()> {
        let key = stored.map_or_else(|| Key::new(&self.namespace, name), Key::of);
        let wanted = secret(&key, SECRET_TYPE, data.iter().copied());
        let written = match stored.cloned() {
            None => client.create::<IgnoredAny>(&Resource::SECRETS, &key.namespace, &wanted).await,
            Some(mut stored) => {
                stored["data"] = wanted["data"].clone();
                client.replace(&Resource::SECRETS.path(&key), &stored).await
            }
        };
        written.map(drop).with_context(|| format!("cannot write Secret {key}"))
    }
}

/// Whether less than a fifth of its life is left.
fn is_worn(certificate: &str) -> bool {
    let is_worn =
        |Validity { start, end }: Validity| end.duration_since(Timestamp::now()) < end.duration_since(start) / 5;
    Validity::of(certificate).is_ok_and(is_worn)
}
