//! The two Secrets that describe a tenant's storage.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use navarch_controlplane::identity::SUPERUSERS;
use navarch_pki::{Credential, Leaf, Usage, Validity, certificates};
use navarch_runtime::finalizers::new_id;

use super::StorageStatus;
use super::connection::Connection;
use super::setup::Pass;
use crate::api::SecretStatus;
use crate::names::component;
use crate::stored::{Content, Files, Lifecycle};

const PASSWORD: &str = "DB_PASSWORD";
/// Kamaji's name for the API server's client certificate and key.
const CLIENT: &str = "server";
/// etcd's peer port, where no role counts, often trusts the same authority. It lets in a certificate that names no
/// host, and refuses one that names another than the caller's. No caller has this address.
const NO_PEER: &str = "0.0.0.0";
/// Bounds a wait that may be years long, over which a clock can be set.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

impl Pass<'_> {
    /// Returns how long until the certificate should be looked at again.
    pub(super) async fn write_secrets(
        &self,
        home: &Arc<Connection>,
        status: &mut StorageStatus,
    ) -> anyhow::Result<Duration> {
        self.write_config(status).await?;
        let (owned, user) = (&self.storage.owned, self.share.user());
        let leaf = Leaf { usage: Usage::Client, ..Leaf::server(user, [NO_PEER]) }.in_group(SUPERUSERS);
        // A certificate without that address stays until it is due, since a new one would restart the pods.
        let accepted = [leaf.clone(), Leaf::client(user).in_group(SUPERUSERS)];
        let live = owned.secret(self.tenant, component::DATASTORE_CERTIFICATE).await?;
        let held = live.as_ref().filter(|live| !live.wants_rotation()).map(|live| Credential::read(&live.data, CLIENT));
        let credential = match held {
            Some(held) if accepted.iter().any(|leaf| home.authority.check(&held, leaf, Timestamp::now()).is_ok()) => {
                held
            }
            _ => home.issue(leaf).await?,
        };
        let renewal = Validity::of(&credential.certificate)?.renewal().duration_since(Timestamp::now());
        let mut data = credential.files(CLIENT);
        data.insert("ca.crt".to_owned(), without_keys(home.authority.certificate()));
        let content = Content { data, lifecycle: Some(Lifecycle::X509), ..Content::default() };
        let stored = owned.put_secret(self.tenant, component::DATASTORE_CERTIFICATE, live.as_ref(), content).await?;
        stored.report(&mut status.certificate);
        Ok(renewal.unsigned_abs().clamp(Duration::from_secs(1), LONGEST_WAIT))
    }

    /// etcd has no use for the password. It is there because readers of Kamaji's Secret expect one.
    async fn write_config(&self, status: &mut StorageStatus) -> anyhow::Result<()> {
        let owned = &self.storage.owned;
        let live = owned.secret(self.tenant, component::DATASTORE_CONFIG).await?;
        let password = live.as_ref().and_then(|live| live.data.get(PASSWORD)).filter(|it| !it.is_empty());
        let data = files([
            ("DB_CONNECTION_STRING", ""),
            ("DB_SCHEMA", self.share.schema()),
            ("DB_USER", self.share.user()),
            (PASSWORD, &password.cloned().unwrap_or_else(new_id)),
        ]);
        let content = Content { data, ..Content::default() };
        let mut config = SecretStatus::default();
        owned.put_secret(self.tenant, component::DATASTORE_CONFIG, live.as_ref(), content).await?.report(&mut config);
        if status.setup.checksum != config.checksum {
            (status.setup.checksum, status.setup.last_update) =
                (config.checksum.clone(), Some(Timestamp::now().into()));
        }
        (status.config.secret_name, status.config.checksum) = (config.secret_name, config.checksum);
        Ok(())
    }
}

fn files<const N: usize>(pairs: [(&str, &str); N]) -> Files {
    pairs.into_iter().map(|(name, text)| (name.to_owned(), text.to_owned())).collect()
}

/// One file may hold an authority's certificate and its key. Any other is kept to the byte, so that no pod restarts.
fn without_keys(pem: &str) -> String {
    if pem.contains("PRIVATE KEY-----") { certificates(pem).collect() } else { pem.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_is_never_given_the_key_of_its_data_stores_authority() {
        let block = |label: &str| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
        let (certificate, key) = (block("CERTIFICATE"), block("EC PRIVATE KEY"));
        assert_eq!(without_keys(&format!("{certificate}{key}{certificate}{key}")), certificate.repeat(2));
        assert_eq!(without_keys(certificate.trim()), certificate.trim());
    }
}
