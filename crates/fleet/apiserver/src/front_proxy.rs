//! Tells the hub's front proxy from everyone else, and reads whom it speaks for.
//!
//! The hub publishes the proxy's authority, names and headers in a ConfigMap, which is watched.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use navarch_api::Labels;
use navarch_runtime::{Cache, Client, Key, Resource, Scope};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde::Deserialize;

use crate::caller::Caller;
use navarch_runtime::serving::Failure;
use navarch_runtime::tls;

const SYNC_LIMIT: Duration = Duration::from_secs(5);

pub struct FrontProxy {
    /// `None` where the hub has no front proxy, or describes it in a way that cannot be read.
    settings: Cache<Option<Settings>>,
}

impl FrontProxy {
    pub fn new() -> Self {
        #[derive(Deserialize)]
        struct ConfigMap {
            #[serde(default)]
            data: Labels,
        }
        let decode = |json: &str| Ok(Settings::read(&serde_json::from_str::<ConfigMap>(json)?.data));
        Self { settings: Cache::decoding(Resource::CONFIG_MAPS, decode) }
    }

    pub async fn follow(&self, hub: &Client) -> Infallible {
        self.settings.run(hub, &Scope::object(&config_map())).await
    }

    /// The user behind a request. The headers that name them are removed.
    pub async fn authenticate(&self, peer: &[CertificateDer<'_>], headers: &mut HeaderMap) -> Result<Caller, Failure> {
        // Without the settings, the answer below says what is missing.
        let _ = tokio::time::timeout(SYNC_LIMIT, self.settings.synced()).await;
        let settings = self.settings.get(&config_map());
        let Some(Some(settings)) = settings.as_deref() else {
            return Err(Failure::unavailable(format!(
                "ConfigMap {} names no front proxy; start the hub's kube-apiserver with its --requestheader flags",
                config_map()
            )));
        };
        let caller = settings.is_front_proxy(peer).then(|| settings.take_caller(headers)).flatten();
        caller.ok_or_else(|| {
            Failure::new(StatusCode::UNAUTHORIZED, "this server answers only the hub; send the request there")
        })
    }
}

fn config_map() -> Key {
    Key::new("kube-system", "extension-apiserver-authentication")
}

struct Settings {
    authority: Arc<dyn ClientCertVerifier>,
    /// Empty allows every name that the authority signs.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl Settings {
    fn read(data: &Labels) -> Option<Self> {
        let entry = |name: &str| data.get(&format!("requestheader-{name}"));
        let list = |name: &str| match entry(name) {
            Some(json) => serde_json::from_str::<Option<Vec<String>>>(json).ok().map(Option::unwrap_or_default),
            None => Some(Vec::new()),
        };
        let headers = |name: &str| Some(list(name)?.iter().map(|header| header.to_ascii_lowercase()).collect());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(entry("client-ca-file")?.as_bytes()).flatten());
        Some(Self {
            authority: WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()).build().ok()?,
            allowed_names: list("allowed-names")?,
            user_headers: headers("username-headers")?,
            uid_headers: headers("uid-headers")?,
            group_headers: headers("group-headers")?,
            extra_prefixes: headers("extra-headers-prefix")?,
        })
    }

    fn is_front_proxy(&self, peer: &[CertificateDer<'_>]) -> bool {
        let Some((own, intermediates)) = peer.split_first() else { return false };
        self.authority.verify_client_cert(own, intermediates, UnixTime::now()).is_ok()
            && (self.allowed_names.is_empty() || common_name(own).is_some_and(|it| self.allowed_names.contains(&it)))
    }

    fn take_caller(&self, headers: &mut HeaderMap) -> Option<Caller> {
        let extra_names: Vec<_> = (headers.keys().map(|name| name.as_str()))
            .filter_map(|name| {
                let key = self.extra_prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
                Some((name.to_owned(), key.to_owned()))
            })
            .collect();
        let extra = extra_names.into_iter().map(|(name, key)| (key, take(headers, &[name]))).collect();
        Some(Caller {
            user: take(headers, &self.user_headers).into_iter().next()?,
            uid: take(headers, &self.uid_headers).into_iter().next(),
            groups: take(headers, &self.group_headers),
            extra,
        })
    }
}

/// Removes these headers, and returns their values but for empty ones.
fn take(headers: &mut HeaderMap, names: &[String]) -> Vec<HeaderValue> {
    let mut values = Vec::new();
    for name in names {
        values.extend(headers.get_all(name).iter().filter(|value| !value.is_empty()).cloned());
        headers.remove(name);
    }
    values
}

fn common_name(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(certificate.subject().iter_common_name().last()?.as_str().ok()?.to_owned())
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use navarch_pki::{Authority, Leaf};

    use super::*;

    const DAY: SignedDuration = SignedDuration::from_hours(24);

    fn authority() -> Authority {
        Authority::generate("front-proxy-ca", Timestamp::now() - DAY * 3, DAY * 10).unwrap()
    }

    fn settings(authority: &Authority, allowed_names: &str) -> Option<Settings> {
        let data = [
            ("client-ca-file", authority.certificate()),
            ("allowed-names", allowed_names),
            ("username-headers", r#"["X-Remote-User"]"#),
            ("group-headers", r#"["X-Remote-Group"]"#),
            ("extra-headers-prefix", r#"["X-Remote-Extra-"]"#),
        ];
        Settings::read(&data.map(|(key, value)| (format!("requestheader-{key}"), value.to_owned())).into())
    }

    fn chain(authority: &Authority, name: &str, issued: Timestamp) -> Vec<CertificateDer<'static>> {
        let credential = authority.issue(&Leaf::client(name), issued, DAY).unwrap();
        vec![CertificateDer::from_pem_slice(credential.certificate.as_bytes()).unwrap()]
    }

    #[test]
    fn only_a_current_certificate_of_the_right_authority_and_name_is_the_front_proxy() {
        let (trusted, now) = (authority(), Timestamp::now());
        let named = settings(&trusted, r#"["proxy"]"#).unwrap();
        assert!(named.is_front_proxy(&chain(&trusted, "proxy", now)));
        assert!(!named.is_front_proxy(&[]));
        assert!(!named.is_front_proxy(&chain(&trusted, "other", now)));
        assert!(!named.is_front_proxy(&chain(&authority(), "proxy", now)));
        assert!(!named.is_front_proxy(&chain(&trusted, "proxy", now - DAY * 2)));
        assert!(settings(&trusted, "[]").unwrap().is_front_proxy(&chain(&trusted, "other", now)));
        assert!(settings(&trusted, "proxy").is_none(), "a damaged list must not allow every name");
    }

    #[test]
    fn the_identity_leaves_the_headers() {
        let settings = settings(&authority(), "[]").unwrap();
        let sent =
            [("x-remote-user", "ann"), ("x-remote-group", "a"), ("x-remote-group", "b"), ("x-remote-extra-k", "v")];
        let mut headers =
            sent.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let caller = settings.take_caller(&mut headers).unwrap();
        assert_eq!(
            (caller.user, caller.groups.len(), caller.extra[0].0.as_str()),
            (HeaderValue::from_static("ann"), 2, "k")
        );
        assert!(headers.is_empty());
        assert!(settings.take_caller(&mut headers).is_none());
    }
}
