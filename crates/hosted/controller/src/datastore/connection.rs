//! From a DataStore to its etcd.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use navarch_etcd::{Address, Dial, Etcd, Tls, Versions};
use navarch_pki::{Authority, Credential, Leaf};
use navarch_runtime::{Client, Key, Resource};
use parking_lot::Mutex;
use serde_json::Value;
use x509_parser::pem::parse_x509_pem;

use super::kind::{Content, DataStore};
use super::{Wait, isolation};

const CERTIFICATE_LIFETIME: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);
/// No tenant can have this user, because of its slash.
const STRANGER: &str = "navarch/stranger";

/// All that a DataStore says about its etcd, with the Secrets' contents filled in.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub addresses: Vec<Address>,
    tls: Tls,
    authority_key: String,
}

impl Credentials {
    pub async fn read(client: &Client, store: &DataStore) -> anyhow::Result<Self> {
        let spec = &store.spec;
        if spec.driver != "etcd" {
            bail!("navarch supports only the driver etcd, not {}", spec.driver);
        }
        let addresses = spec.endpoints.iter().map(|endpoint| endpoint.parse()).collect::<Result<_, _>>()?;
        let tls = spec.tls_config.as_ref().context("etcd needs spec.tlsConfig")?;
        let (ca, own) = (&tls.certificate_authority, tls.client_certificate.as_ref());
        let mut secrets = Secrets { client, read: BTreeMap::new() };
        let authority_key = secrets.text("certificateAuthority.privateKey", ca.private_key.as_ref()).await?;
        let tls = Tls {
            authority: secrets.text("certificateAuthority.certificate", Some(&ca.certificate)).await?,
            certificate: secrets.text("clientCertificate.certificate", own.map(|it| &it.certificate)).await?,
            key: secrets.text("clientCertificate.privateKey", own.map(|it| &it.private_key)).await?,
        };
        Ok(Self { addresses, tls, authority_key })
    }

    /// A client with the DataStore's own rights.
    pub fn etcd(&self, dial: &Dial) -> Result<Etcd, navarch_etcd::Error> {
        Etcd::new(&self.addresses, &self.tls, dial)
    }

    /// The user that etcd takes that client for.
    pub(super) fn user(&self) -> Option<String> {
        let (_, pem) = parse_x509_pem(self.tls.certificate.as_bytes()).ok()?;
        Some(pem.parse_x509().ok()?.subject().iter_common_name().next()?.as_str().ok()?.to_owned())
    }
}

struct Secrets<'a> {
    client: &'a Client,
    /// A certificate and its key come from one version of their Secret.
    read: BTreeMap<Key, Value>,
}

impl Secrets<'_> {
    async fn text(&mut self, field: &str, content: Option<&Content>) -> anyhow::Result<String> {
        let encoded = self.encoded(content).await.with_context(|| format!("spec.tlsConfig.{field}"))?;
        let text = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.filter(|text| text.contains("-----BEGIN ")).with_context(|| format!("spec.tlsConfig.{field} is not PEM"))
    }

    async fn encoded(&mut self, content: Option<&Content>) -> anyhow::Result<String> {
        let reference = match content {
            Some(Content { content, .. }) if !content.is_empty() => return Ok(content.clone()),
            Some(Content { secret_reference: Some(it), .. }) if !it.name.is_empty() && !it.namespace.is_empty() => it,
            _ => bail!("give its content, or a secretReference with a name and a namespace"),
        };
        let key = Key::new(&reference.namespace, &reference.name);
        if !self.read.contains_key(&key) {
            let secret = self.client.get(&Resource::SECRETS, &key).await?;
            self.read.insert(key.clone(), secret.ok_or_else(|| anyhow!("there is no Secret {key}"))?);
        }
        let value = self.read.get(&key).and_then(|secret| secret["data"][&reference.key_path].as_str());
        value.map(str::to_owned).ok_or_else(|| anyhow!("Secret {key} has no key {:?}", reference.key_path))
    }
}

#[derive(Clone)]
pub(super) enum ProbeOutcome {
    Working(Arc<Connection>),
    Unreachable(Arc<Connection>, Wait),
    /// The credentials cannot be read.
    Invalid(Wait),
}

impl ProbeOutcome {
    pub fn connection(&self) -> Option<&Arc<Connection>> {
        match self {
            Self::Working(connection) | Self::Unreachable(connection, _) => Some(connection),
            Self::Invalid(_) => None,
        }
    }

    pub fn fault(&self) -> Option<&Wait> {
        match self {
            Self::Unreachable(_, fault) | Self::Invalid(fault) => Some(fault),
            Self::Working(_) => None,
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.connection().map(Arc::as_ptr) == other.connection().map(Arc::as_ptr) && self.fault() == other.fault()
    }
}

pub(super) struct Connection {
    /// The DataStore's.
    pub name: String,
    pub credentials: Credentials,
    pub etcd: Etcd,
    pub authority: Authority,
    /// Has a certificate like a tenant's, and no rights.
    stranger: Etcd,
    authenticates: AtomicBool,
    pub versions: Mutex<Versions>,
    /// The UIDs of the tenants that are known to have their user and role, with the right to write.
    pub admitted: Mutex<HashSet<String>>,
}

impl Connection {
    /// May take a while, to make a key.
    pub fn new(name: String, credentials: Credentials) -> anyhow::Result<Self> {
        let Credentials { addresses, tls, authority_key } = &credentials;
        let authority = Authority::load(Credential { certificate: tls.authority.clone(), key: authority_key.clone() });
        let authority = authority.context("spec.tlsConfig.certificateAuthority")?;
        let Credential { certificate, key } =
            authority.issue(&Leaf::client(STRANGER), Timestamp::now(), CERTIFICATE_LIFETIME)?;
        let dial = navarch_etcd::direct();
        let stranger = Etcd::new(addresses, &Tls { certificate, key, ..tls.clone() }, &dial)?;
        let etcd = credentials.etcd(&dial)?;
        Ok(Self {
            name,
            credentials,
            etcd,
            authority,
            stranger,
            authenticates: false.into(),
            versions: Mutex::default(),
            admitted: Mutex::default(),
        })
    }

    /// Tries both certificates.
    pub async fn probe(&self) -> anyhow::Result<()> {
        match self.etcd.check_root().await {
            Err(error @ navarch_etcd::Error::Refused(_)) => {
                bail!("{error}; etcd needs --client-cert-auth, and the client certificate's user needs the role root")
            }
            result => result?,
        }
        let authenticates =
            self.stranger.is_restricted().await.context("a certificate like a tenant's does not work")?;
        // An etcd that has lost its data has lost its authentication too.
        if self.authenticates.swap(authenticates, Ordering::Relaxed) && !authenticates {
            self.admitted.lock().clear();
        }
        Ok(())
    }

    /// Brings `versions` up to date. Tenants need no version to run, so a failure leaves what was known.
    pub async fn read_versions(&self) {
        match navarch_etcd::member_versions(&self.etcd, &self.credentials.tls, &navarch_etcd::direct()).await {
            Ok(told) => {
                let mut versions = self.versions.lock();
                *versions = isolation::updated(&versions, told);
            }
            Err(error) => tracing::warn!(store = self.name, %error, "cannot list etcd's members"),
        }
    }

    /// Whether etcd's authentication was on at the last probe.
    pub fn authenticates(&self) -> bool {
        self.authenticates.load(Ordering::Relaxed)
    }

    pub fn urls(&self) -> Vec<String> {
        self.credentials.addresses.iter().map(|address| format!("https://{address}")).collect()
    }

    pub fn shares_authority(&self, other: &Self) -> bool {
        self.authority.certificate().trim() == other.authority.certificate().trim()
    }

    pub async fn issue(self: &Arc<Self>, leaf: Leaf) -> anyhow::Result<Credential> {
        let this = self.clone();
        let issue = move || this.authority.issue(&leaf, Timestamp::now(), CERTIFICATE_LIFETIME);
        Ok(tokio::task::spawn_blocking(issue).await??)
    }

    /// For `map_err`.
    pub fn fault(&self) -> impl Fn(navarch_etcd::Error) -> Wait {
        |error| Wait::on(&self.name, error)
    }
}
