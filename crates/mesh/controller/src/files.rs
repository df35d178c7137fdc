//! The files that a workload gets, and the Secret that holds them for one ServiceAccount in one Mesh.
//!
//! Whoever may create that Secret, even empty, has it filled, as with Kubernetes' own Secrets of tokens.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use navarch_api::names;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Key, Resource};
use navarch_xds::{Bootstrap, Certificates, Credentials, Tags};
use serde_json::{Value, json};

use crate::certificates::{self, Mesh};
use crate::keys::{self, annotation};
use crate::kinds::Kind;
use crate::zone::TOKEN_AUDIENCE;
use crate::{Server, namespace};

/// Where a pod has them.
pub const FOLDER: &str = "/var/run/navarch-mesh";
pub const BOOTSTRAP: &str = "bootstrap.json";
/// The same, but it leads to the relay.
pub const RELAY_BOOTSTRAP: &str = "bootstrap-relay.json";
/// Signs the xDS server's certificate.
pub const SERVER_CA: &str = "xds-ca.crt";
pub const TOKEN: &str = "token";
pub const ROOTS: &str = "ca.crt";
pub const KEY: &str = "tls.key";
pub const CERTIFICATE: &str = "tls.crt";
pub const RELAY_PORT: u16 = 15678;

/// It ends in the version of the Secret's format.
pub(crate) const SECRET_TYPE: &str = "mesh.navarch.io/identity-v1";
const REFRESH: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
const ISSUE_TIME: Duration = Duration::from_secs(60);
const TOKEN_LIFE: Duration = Duration::from_secs(24 * 3600);

pub type Files = BTreeMap<String, String>;

/// A ServiceAccount as a member of one Mesh.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub mesh: String,
    pub key: Key,
}

impl Account {
    pub fn secret(&self) -> Key {
        let readable = String::from_iter(self.key.name.chars().take(40)).replace('.', "-");
        let hash = names::fnv1a(format!("{}/{}", self.mesh, self.key.name).as_bytes());
        Key::new(&self.key.namespace, format!("navarch-mesh-{readable}-{hash:08x}"))
    }

    /// `None` unless the Secret has the name that follows from its annotations.
    pub(crate) fn of_secret(secret: &Value) -> Option<Self> {
        let (key, read) = (Key::of(secret), |name: &str| secret["metadata"]["annotations"][name].as_str());
        let account =
            Self { mesh: read(keys::MESH)?.to_owned(), key: Key::new(&key.namespace, read(annotation::ACCOUNT)?) };
        (account.secret() == key && names::is_dns_subdomain(&account.key.name)).then_some(account)
    }

    pub(crate) fn to_secret(&self, files: &Files) -> Value {
        let entries = files.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        let mut secret = certificates::secret(&self.secret(), SECRET_TYPE, entries);
        secret["metadata"]["annotations"] = json!({keys::MESH: self.mesh, annotation::ACCOUNT: self.key.name});
        secret
    }

    /// The inner error says that the account does not exist, or that its namespace may not use the Mesh.
    pub async fn check(&self, client: &Client) -> anyhow::Result<Result<(), String>> {
        let Self { mesh, key } = self;
        let namespace =
            client.get::<namespace::Namespace>(&Resource::NAMESPACES, &Key::cluster(&key.namespace)).await?;
        let account = client.get::<Value>(&Resource::SERVICE_ACCOUNTS, key).await?;
        Ok(match namespace.zip(account) {
            Some((namespace, _)) => namespace.check_mesh(mesh).map_err(|forbidden| forbidden.to_string()),
            None => Err(format!("there is no ServiceAccount {key}; create it first")),
        })
    }

    /// Asks the zone for the account's Secret, and waits for its content.
    pub async fn fetch(&self, client: &Client) -> anyhow::Result<Files> {
        let key = self.secret();
        let look = || async {
            let Some(secret) = client.get::<Value>(&Resource::SECRETS, &key).await? else {
                return match client
                    .create::<Value>(&Resource::SECRETS, &key.namespace, &self.to_secret(&Files::new()))
                    .await
                {
                    Err(error) if !error.is_conflict() => Err(error),
                    _ => Ok(Progress::Waiting("it is empty".to_owned())),
                };
            };
            let demands_certificate = match client.get::<Mesh>(&Kind::Mesh.resource(), &Key::cluster(&self.mesh)).await
            {
                Ok(Some(mesh)) => mesh.backend.is_some(),
                Ok(None) => return Ok(Progress::Waiting(format!("this cluster has no Mesh {}", self.mesh))),
                Err(error) if error.lacks_right() => false,
                Err(error) => return Err(error),
            };
            let files = certificates::entries(&secret);
            Ok(if !files.contains_key(BOOTSTRAP) || (demands_certificate && !files.contains_key(CERTIFICATE)) {
                Progress::Waiting(
                    "the zone has not filled it; see its log, and the Mesh's Events on the hub".to_owned(),
                )
            } else {
                Progress::Done(files)
            })
        };
        wait::until(ISSUE_TIME, look).await.with_context(|| format!("cannot get the files from Secret {key}"))
    }

    /// A token for the xDS server, and how long it lasts.
    pub async fn token(&self, client: &Client, pod: Option<&str>) -> anyhow::Result<(String, Duration)> {
        let bound = pod.map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
        let spec =
            json!({"audiences": [TOKEN_AUDIENCE], "expirationSeconds": TOKEN_LIFE.as_secs(), "boundObjectRef": bound});
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
        let answer =
            client.post::<Value>(&format!("{}/token", Resource::SERVICE_ACCOUNTS.path(&self.key)), &request).await;
        let answer = answer.with_context(|| format!("cannot get a token for ServiceAccount {}", self.key))?;
        let life = answer["spec"]["expirationSeconds"].as_u64().map_or(TOKEN_LIFE, Duration::from_secs);
        Ok((answer["status"]["token"].as_str().context("the API server sent no token")?.to_owned(), life))
    }
}

/// What goes into a workload's two bootstrap files.
pub struct Layout<'a> {
    pub account: &'a Account,
    pub pod: Option<&'a str>,
    pub parameters: Tags,
    pub zone: &'a str,
    pub server: &'a Server,
    /// As the workload sees it.
    pub folder: &'a str,
    pub relay_port: u16,
    /// Of its certificate, if it has one.
    pub life: Option<Duration>,
}

impl Layout<'_> {
    /// All files but for the certificates and the token.
    pub fn files(self) -> Files {
        let Self { account: Account { mesh, key }, pod, mut parameters, zone, server, folder, relay_port, life } = self;
        let file = |name: &str| format!("{folder}/{name}");
        // Over TLS the token decides, so a pod follows its namespace to another Mesh.
        let credentials = if server.tls {
            Credentials::Token { ca_file: file(SERVER_CA), token_file: file(TOKEN) }
        } else {
            parameters.insert("mesh".to_owned(), mesh.clone());
            Credentials::Plain
        };
        let certificates = Some(Certificates {
            ca_file: file(ROOTS),
            certificate_file: file(CERTIFICATE),
            key_file: file(KEY),
            refresh: refresh_interval(life),
        });
        let name = pod.map_or_else(|| format!("serviceaccount:{}", key.name), str::to_owned);
        let direct = Bootstrap {
            server: server.address.clone(),
            credentials,
            node_id: format!("{name}.{}", key.namespace),
            zone: zone.to_owned(),
            metadata: parameters,
            certificates,
        };
        let mut relayed = direct.clone();
        if server.tls {
            (relayed.server, relayed.credentials) = (format!("127.0.0.1:{relay_port}"), Credentials::Plain);
        }
        let text = |bootstrap: Bootstrap| format!("{:#}\n", bootstrap.to_json());
        let mut files = Files::from([(BOOTSTRAP.into(), text(direct)), (RELAY_BOOTSTRAP.into(), text(relayed))]);
        files.extend(server.authority.clone().map(|authority| (SERVER_CA.to_owned(), authority)));
        files
    }
}

/// How often to read the files again: several times within the last fifth of a certificate's life.
pub fn refresh_interval(life: Option<Duration>) -> Duration {
    life.map_or(REFRESH.1, |life| (life / 40).clamp(REFRESH.0, REFRESH.1))
}
