//! Whose request wakes a tenant.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use navarch_pki::Holder;
use navarch_runtime::tls;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde_json::Value;

#[derive(Clone)]
pub struct Callers {
    authority: Arc<dyn ClientCertVerifier>,
    /// Only a running API server can check a token, so this admits anyone who sends one.
    accepts_tokens: bool,
}

impl Callers {
    /// `authorities` are the PEM certificates that the tenant's API server trusts.
    pub fn new(authorities: &str, accepts_tokens: bool) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
        let authority = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()).build()?;
        Ok(Self { authority, accepts_tokens })
    }

    /// What to call the caller, if it may wake the tenant. It has proved that it holds the key of `peer`.
    pub fn admit(&self, peer: &[CertificateDer<'_>], authorization: &str) -> Option<String> {
        if let Some(holder) = self.holder(peer) {
            return (!is_node(&holder)).then_some(holder.user);
        }
        let token = authorization.strip_prefix("Bearer ").filter(|token| !token.is_empty())?;
        (self.accepts_tokens && !is_system_pod(token)).then(|| "the holder of a token".to_owned())
    }

    fn holder(&self, peer: &[CertificateDer<'_>]) -> Option<Holder> {
        let (own, intermediates) = peer.split_first()?;
        self.authority.verify_client_cert(own, intermediates, UnixTime::now()).ok()?;
        Holder::of(&navarch_pki::bundle(&[own.to_vec()])).ok()
    }
}

fn is_node(Holder { user, groups }: &Holder) -> bool {
    user.starts_with("system:node:") || user == "system:kube-proxy" || groups.iter().any(|it| it == "system:nodes")
}

/// kube-proxy, CoreDNS and their like dial for as long as their nodes run.
fn is_system_pod(token: &str) -> bool {
    let claims = token.split('.').nth(1).and_then(|claims| URL_SAFE_NO_PAD.decode(claims).ok());
    let claims: Value = claims.and_then(|claims| serde_json::from_slice(&claims).ok()).unwrap_or_default();
    claims["sub"].as_str().is_some_and(|user| user.starts_with("system:serviceaccount:kube-system:"))
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use navarch_pki::{Authority, Leaf};

    use super::*;

    const HOUR: SignedDuration = SignedDuration::from_hours(1);

    fn authority() -> Authority {
        Authority::generate("kubernetes", Timestamp::now() - HOUR * 24, HOUR * 48).unwrap()
    }

    #[test]
    fn only_a_current_client_certificate_of_the_tenant_that_is_no_nodes_wakes_it() {
        let (own, other) = (authority(), authority());
        let callers = Callers::new(own.certificate(), false).unwrap();
        let admit = |signer: &Authority, leaf: Leaf, age: i32| {
            let pem = signer.issue(&leaf, Timestamp::now() - HOUR * age, HOUR).unwrap().certificate;
            callers.admit(&[CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()], "")
        };
        assert_eq!(admit(&own, Leaf::client("ann"), 0).as_deref(), Some("ann"));
        assert_eq!(admit(&own, Leaf::client("ann"), 2), None);
        assert_eq!(admit(&other, Leaf::client("ann"), 0), None);
        assert_eq!(admit(&own, Leaf::server("ann", ["localhost"]), 0), None);
        assert_eq!(admit(&own, Leaf::client("system:node:a").in_group("system:nodes"), 0), None);
        assert_eq!(admit(&own, Leaf::client("system:kube-proxy"), 0), None);
    }

    #[test]
    fn a_token_wakes_it_only_if_asked_and_never_one_of_kube_system() {
        let of = |account: &str| {
            let claims = URL_SAFE_NO_PAD.encode(format!(r#"{{"sub": "system:serviceaccount:{account}"}}"#));
            format!("Bearer header.{claims}.signature")
        };
        let wakes = |accepts_tokens, header: &str| {
            Callers::new(authority().certificate(), accepts_tokens).unwrap().admit(&[], header).is_some()
        };
        assert!(wakes(true, &of("ci:deployer")) && wakes(true, "Bearer opaque"));
        assert!(!wakes(false, &of("ci:deployer")) && !wakes(true, &of("kube-system:coredns")) && !wakes(true, ""));
    }
}
