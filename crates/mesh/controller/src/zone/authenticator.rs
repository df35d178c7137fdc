//! Who a client is, and so which Mesh it sees.
//!
//! On loopback its word is taken. Over TLS it shows a ServiceAccount's token, and has the Mesh of its pod; or a
//! certificate for `spiffe://MESH/NAME`, signed by an authority that the operator has named.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::BoxFuture;
use navarch_runtime::{Key, tls};
use navarch_xds::{Authenticator, Client, ClientCredential, Event, Features, Identity, Node, Refusal, Workload};
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde_json::{Value, json};
use x509_parser::extensions::GeneralName;

use super::state::Zone;
use super::workload;
use crate::keys;
use crate::namespace::Namespace;

/// A token for this audience opens nothing but the xDS server.
pub const TOKEN_AUDIENCE: &str = "navarch-mesh";
const POD_NAME: &str = "authentication.kubernetes.io/pod-name";
/// A client authenticates again at some time in this range of seconds, so that not all do at once.
const REAUTHENTICATE_AFTER: std::ops::Range<u64> = 1800..3600;
/// How many ended streams may wait to be written to insights.
const ENDED_LIMIT: usize = 10_000;

/// The file of the certificates that sign clients' own. It is read again for each client.
pub struct ClientAuthority(PathBuf);

impl ClientAuthority {
    pub async fn open(file: PathBuf) -> anyhow::Result<Self> {
        let authority = Self(file);
        authority.verifier().await?;
        Ok(authority)
    }

    async fn verifier(&self) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let pem = tokio::fs::read(&self.0).await.with_context(|| format!("cannot read {}", self.0.display()))?;
        verifier(&pem).with_context(|| format!("{} holds no PEM certificate", self.0.display()))
    }
}

pub struct ZoneAuthenticator {
    zone: Arc<Zone>,
    authority: Option<ClientAuthority>,
    ended: Mutex<Vec<Client>>,
    /// The open streams that began in the Mesh of their pod or namespace.
    following: Mutex<HashSet<u64>>,
}

/// What a credential establishes.
#[derive(Debug, PartialEq)]
struct Authenticated {
    /// For a pod, `NAME.NAMESPACE`.
    name: String,
    mesh: String,
    valid_for: Option<Duration>,
}

/// The pod or Dataplane that an identity's name stands for.
pub fn key_of(name: &str) -> Option<Key> {
    if let ["ns", namespace, "sa", account] = Vec::from_iter(name.split('/'))[..] {
        return Some(Key::new(namespace, format!("serviceaccount:{account}")));
    }
    name.rsplit_once('.').map(|(name, namespace)| Key::new(namespace, name))
}

impl Authenticator for ZoneAuthenticator {
    fn identify<'a>(
        &'a self,
        credential: &'a ClientCredential,
        node: &'a Node,
    ) -> BoxFuture<'a, Result<Identity, Refusal>> {
        Box::pin(async move {
            let Authenticated { name, mesh, valid_for } = match credential {
                ClientCredential::Loopback => self.trust_node(node),
                ClientCredential::Token(token) => self.review(token).await?,
                ClientCredential::Certificate(chain) => self.verify(chain).await?,
            };
            if let Some(claimed) = claimed_mesh(node).filter(|claimed| **claimed != mesh) {
                return Err(Refusal::Forbidden(format!("{name} is in Mesh {mesh:?}, and may not see {claimed:?}")));
            }
            let pod = key_of(&name).and_then(|key| self.zone.pods.get(&key));
            let mut parameters = node.metadata.clone();
            parameters.extend(pod.iter().filter_map(|pod| pod.member()).flat_map(|pod| pod.labels.clone()));
            let (namespace, zone) = (key_of(&name).unwrap_or_default().namespace, self.zone.name().to_owned());
            Ok(Identity { name, mesh, namespace, zone, parameters, valid_for, features: Features::default() })
        })
    }

    fn workload(&self, client: &Identity, peer: IpAddr, listening: SocketAddr) -> Workload {
        workload::find(&self.zone, client, peer, listening)
    }

    fn observe(&self, event: Event, client: &Client) {
        if event == Event::Disconnected {
            self.following.lock().remove(&client.id);
        } else if event == Event::Connected && self.is_in_own_mesh(client) == Some(true) {
            self.following.lock().insert(client.id);
        }
        let mut ended = self.ended.lock();
        if event == Event::Disconnected && ended.len() < ENDED_LIMIT {
            ended.push(client.clone());
        }
    }
}

impl ZoneAuthenticator {
    pub fn new(zone: Arc<Zone>, authority: Option<ClientAuthority>) -> Self {
        Self { zone, authority, ended: Mutex::default(), following: Mutex::default() }
    }

    /// The streams that have ended since the last call.
    pub fn take_ended(&self) -> Vec<Client> {
        std::mem::take(&mut self.ended.lock())
    }

    /// Whether the client's pod or namespace has gone to another Mesh, or lost the right to its own, since its stream
    /// began.
    pub fn has_moved(&self, client: &Client) -> bool {
        let follows = self.following.lock().contains(&client.id);
        follows && self.is_in_own_mesh(client) == Some(false)
    }

    fn is_in_own_mesh(&self, client: &Client) -> Option<bool> {
        let (namespace, mesh) = self.mesh_of(&client.identity.name)?;
        Some(mesh == client.identity.mesh && namespace.check_mesh(&mesh).is_ok())
    }

    /// The Namespace of the pod that an identity's name stands for, and the Mesh that it asks for.
    fn mesh_of(&self, name: &str) -> Option<(Arc<Namespace>, String)> {
        let key = key_of(name)?;
        let own = self.zone.pods.get(&key).map(|pod| pod.mesh.clone()).unwrap_or_default();
        let namespace = self.zone.namespace_of(&key)?;
        let mesh = namespace.mesh_for(&own).to_owned();
        Some((namespace, mesh))
    }

    fn trust_node(&self, node: &Node) -> Authenticated {
        let of_pod = || self.mesh_of(&node.id).map(|(_, mesh)| mesh);
        let mesh = claimed_mesh(node).cloned().or_else(of_pod).unwrap_or_else(|| keys::DEFAULT_MESH.to_owned());
        Authenticated { name: node.id.clone(), mesh, valid_for: None }
    }

    async fn review(&self, token: &str) -> Result<Authenticated, Refusal> {
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token, "audiences": [TOKEN_AUDIENCE]},
        });
        let review = self.zone.client.post::<Value>("/apis/authentication.k8s.io/v1/tokenreviews", &review).await;
        let review = review.map_err(|error| unavailable("tokens", &error))?;
        let (account, pod) = service_account(&review["status"]).ok_or_else(|| {
            Refusal::Unauthenticated(format!("the token is not a ServiceAccount's for the audience {TOKEN_AUDIENCE}"))
        })?;
        let not_yet = || Refusal::Unavailable("the client's pod is not known here yet".to_owned());
        let (name, own) = match pod {
            Some(pod) => {
                let known = self.zone.pods.get(&Key::new(&account.namespace, pod)).ok_or_else(not_yet)?;
                (format!("{pod}.{}", account.namespace), known.mesh.clone())
            }
            None => (format!("serviceaccount:{}.{}", account.name, account.namespace), Box::default()),
        };
        let namespace = self.zone.namespace_of(&account).ok_or_else(not_yet)?;
        let mesh = namespace.mesh_for(&own).to_owned();
        namespace.check_mesh(&mesh).map_err(|forbidden| Refusal::Forbidden(forbidden.to_string()))?;
        Ok(Authenticated { name, mesh, valid_for: Some(session_length()) })
    }

    async fn verify(&self, chain: &[CertificateDer<'static>]) -> Result<Authenticated, Refusal> {
        let no_authority = || Refusal::Unauthenticated("this server takes no certificates; send a token".to_owned());
        let verifier = self.authority.as_ref().ok_or_else(no_authority)?.verifier().await;
        verify_chain(&*verifier.map_err(|error| unavailable("certificates", &error))?, chain)
    }
}

fn claimed_mesh(node: &Node) -> Option<&String> {
    node.metadata.get("mesh").filter(|mesh| !mesh.is_empty())
}

/// The cause is for the operator, not for a client that has yet to authenticate.
fn unavailable(credentials: &str, error: &dyn std::fmt::Display) -> Refusal {
    tracing::warn!("cannot check clients' {credentials}: {error:#}");
    Refusal::Unavailable(format!("{credentials} cannot be checked just now"))
}

fn session_length() -> Duration {
    Duration::from_secs(fastrand::u64(REAUTHENTICATE_AFTER))
}

/// The ServiceAccount of a reviewed token, and the pod that it is bound to.
fn service_account(status: &Value) -> Option<(Key, Option<&str>)> {
    let is_for_us = status["audiences"].as_array()?.iter().any(|audience| audience == TOKEN_AUDIENCE);
    if !is_for_us || status["authenticated"] != true {
        return None;
    }
    let user = &status["user"];
    let (namespace, name) = user["username"].as_str()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    Some((Key::new(namespace, name), user["extra"][POD_NAME][0].as_str()))
}

fn verifier(pem: &[u8]) -> Option<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()).build().ok()
}

fn verify_chain(verifier: &dyn ClientCertVerifier, chain: &[CertificateDer<'_>]) -> Result<Authenticated, Refusal> {
    let refuse = |why: &dyn std::fmt::Display| Refusal::Unauthenticated(format!("the certificate is refused: {why}"));
    let (own, intermediates) = chain.split_first().ok_or_else(|| refuse(&"there is none"))?;
    verifier.verify_client_cert(own, intermediates, UnixTime::now()).map_err(|error| refuse(&error))?;
    let (_, certificate) = x509_parser::parse_x509_certificate(own).map_err(|error| refuse(&error))?;
    let names = certificate.subject_alternative_name().ok().flatten().map_or(&[][..], |it| &it.value.general_names);
    let identity = names.iter().find_map(|name| match name {
        GeneralName::URI(uri) => uri.strip_prefix("spiffe://")?.split_once('/').filter(|(mesh, _)| !mesh.is_empty()),
        _ => None,
    });
    let (mesh, name) = identity.ok_or_else(|| refuse(&"it has no URI name of the form spiffe://MESH/NAME"))?;
    let left = certificate.validity().time_to_expiration().map_or(Duration::ZERO, |left| left.unsigned_abs());
    Ok(Authenticated { name: name.to_owned(), mesh: mesh.to_owned(), valid_for: Some(left.min(session_length())) })
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};

    use super::*;

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_certificate_names_its_mesh_if_the_authority_signed_it() {
        let (trusted, other) = (authority(), authority());
        let judge = |issuer: &CertifiedIssuer<'_, KeyPair>, uri: &str| {
            let mut params = CertificateParams::default();
            params.subject_alt_names = vec![SanType::URI(uri.try_into().unwrap())];
            let certificate = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            let authenticated =
                verify_chain(&*verifier(trusted.pem().as_bytes()).unwrap(), &[certificate.der().clone()]);
            authenticated.ok().map(|it| format!("{} in {}", it.name, it.mesh))
        };
        assert_eq!(judge(&trusted, "spiffe://retail/cart.shop").unwrap(), "cart.shop in retail");
        assert_eq!(judge(&other, "spiffe://retail/cart.shop"), None);
        assert_eq!(judge(&trusted, "https://retail/cart.shop"), None);
        assert_eq!(judge(&trusted, "spiffe:///cart.shop"), None);
    }

    #[test]
    fn only_a_service_accounts_token_for_our_audience_counts() {
        let user = json!({"username": "system:serviceaccount:shop:cart", "extra": {POD_NAME: ["cart-1"]}});
        let good = json!({"authenticated": true, "audiences": [TOKEN_AUDIENCE], "user": user});
        assert_eq!(service_account(&good), Some((Key::new("shop", "cart"), Some("cart-1"))));
        for change in
            [json!({"authenticated": false}), json!({"audiences": ["api"]}), json!({"user": {"username": "ann"}})]
        {
            let mut status = good.clone();
            json_patch::merge(&mut status, &change);
            assert_eq!(service_account(&status), None, "{change}");
        }
    }
}
