//! How a member that has only an address and a token comes to trust a hub.
//!
//! The token is sent only over a connection that a pinned authority, or the token's own signature, vouches for.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::Uri;
use navarch_pki::Anchor;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, ConnectError, Key, Resource};
use serde_json::Value;

use super::bootstrap::cluster_info;
use super::request::CSRS;
use super::token::Token;
use crate::objects::base64_text;

const NO_HUB: &str = "is it a navarch hub? `navarch init` and `navarch up` write that ConfigMap";

/// The URL of a hub's API server.
#[derive(Clone)]
pub struct HubAddress(Uri);

/// The digest of an authority's public key.
#[derive(Clone)]
pub struct Pin(String);

pub enum Trust {
    /// An authority that matches one of these vouches for the hub.
    Pinned(Vec<Pin>),
    /// Whoever knows the token is taken for the hub.
    TokenAlone,
}

/// What a hub publishes about itself.
pub(super) struct ClusterInfo {
    pub server: String,
    /// PEM certificates.
    pub authority: String,
    data: Value,
}

/// A hub that is who it should be, and that accepts the token.
pub(super) struct Discovered {
    pub authority: String,
    /// Acts with the token.
    pub client: Client,
}

pub(super) async fn discover(
    hub: &HubAddress,
    token: &Token,
    trust: &Trust,
    limit: Duration,
) -> anyhow::Result<Discovered> {
    let unverified = anonymous(hub, None)?;
    let look = || async { unverified.get::<Value>(&Resource::CONFIG_MAPS, &cluster_info()).await.map(Progress::Done) };
    let claimed = wait::until(limit, look).await.with_context(|| format!("cannot read {}", source(hub)))?;
    let claimed = ClusterInfo::parse(claimed)?;
    let verified = anonymous(hub, Some(claimed.trusted(token, trust)?))?;
    let info = ClusterInfo::read(&verified).await.with_context(|| {
        format!("cannot verify the server at {}; use an address that its certificate names", hub.url())
    })?;

    let mut config = hub.config()?;
    config.root_cert = Some(Anchor::all(&info.authority).into_iter().map(|anchor| anchor.der).collect());
    config.auth_info.token = Some(token.text().into());
    let client = Client::from_config(config)?;
    match client.get::<Value>(&CSRS, &Key::cluster("none")).await {
        Ok(_) => Ok(Discovered { authority: info.authority, client }),
        Err(error) if error.code() == Some(401) => bail!(refusal(token)),
        Err(error) => Err(error).with_context(|| format!("token {} may not register a cluster", token.id)),
    }
}

impl ClusterInfo {
    pub async fn read(hub: &Client) -> anyhow::Result<Self> {
        let key = cluster_info();
        Self::parse(hub.get(&Resource::CONFIG_MAPS, &key).await.with_context(|| format!("cannot read {key}"))?)
    }

    fn parse(config_map: Option<Value>) -> anyhow::Result<Self> {
        let data = config_map.map(|it| it["data"].clone()).unwrap_or_default();
        let kubeconfig = data["kubeconfig"].as_str().and_then(|text| serde_saphyr::from_str::<Value>(text).ok());
        let (server, authority) = kubeconfig
            .as_ref()
            .and_then(server_of)
            .with_context(|| format!("the server has no usable ConfigMap {}; {NO_HUB}", cluster_info()))?;
        Ok(Self { server, authority, data })
    }

    pub fn pins(&self) -> Vec<String> {
        Anchor::all(&self.authority).iter().map(|anchor| format!("sha256:{}", anchor.key_digest)).collect()
    }

    pub fn signature(&self, token: &Token) -> Option<&str> {
        self.data[format!("jws-kubeconfig-{}", token.id)].as_str()
    }

    /// The certificates that may vouch for the hub. One that merely stands beside a pinned one is not among them.
    fn trusted(&self, token: &Token, trust: &Trust) -> anyhow::Result<Vec<Vec<u8>>> {
        let mut anchors = Anchor::all(&self.authority);
        if let Trust::Pinned(pins) = trust {
            anchors.retain(|anchor| pins.iter().any(|pin| pin.0 == anchor.key_digest));
            ensure!(
                !anchors.is_empty(),
                "the server's certificate authority does not match --discovery-token-ca-cert-hash, so the token was \
                 not sent; check the address, and take the hash from `navarch token create --print-register-command`"
            );
        }
        let content = self.data["kubeconfig"].as_str().unwrap_or_default();
        match (self.signature(token), trust) {
            (Some(signature), _) if token.signed(content, signature) => {}
            // A pin needs no signature beside it, and the hub itself says whether it knows the token.
            (None, Trust::Pinned(_)) => {}
            _ => bail!(refusal(token)),
        }
        Ok(anchors.into_iter().map(|anchor| anchor.der).collect())
    }
}

/// The URL and the PEM authority of a kubeconfig's first cluster.
pub(super) fn server_of(kubeconfig: &Value) -> Option<(String, String)> {
    let cluster = &kubeconfig["clusters"][0]["cluster"];
    Some((cluster["server"].as_str()?.to_owned(), base64_text(&cluster["certificate-authority-data"])?))
}

/// Without `trusted`, the server is not verified.
pub(super) fn anonymous(hub: &HubAddress, trusted: Option<Vec<Vec<u8>>>) -> anyhow::Result<Client> {
    let mut config = hub.config()?;
    config.accept_invalid_certs = trusted.is_none();
    config.root_cert = trusted;
    Ok(Client::from_config(config)?)
}

fn source(hub: &HubAddress) -> String {
    format!("ConfigMap {} at {}", cluster_info(), hub.url())
}

fn refusal(token: &Token) -> String {
    format!(
        "the hub does not accept token {}: it is mistyped, has expired or was deleted; make another with \
         `navarch token create`",
        token.id
    )
}

impl HubAddress {
    pub fn url(&self) -> String {
        self.0.to_string().trim_end_matches('/').to_owned()
    }

    /// It follows `HTTPS_PROXY` and `NO_PROXY`.
    pub(super) fn config(&self) -> Result<kube::Config, ConnectError> {
        navarch_runtime::config_for(&self.0)
    }
}

impl FromStr for HubAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
        let is_plain = |url: &Uri| {
            url.scheme_str() == Some("https")
                && url.host().is_some_and(|host| !host.is_empty())
                && url.path_and_query().is_none_or(|rest| rest == "/")
        };
        match url.parse() {
            Ok(url) if is_plain(&url) && !text.contains('@') => Ok(Self(url)),
            _ => Err("write the hub's address as HOST:PORT or https://HOST:PORT"),
        }
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digest =
            text.strip_prefix("sha256:").filter(|it| it.len() == 64 && it.bytes().all(|it| it.is_ascii_hexdigit()));
        digest.map(|digest| Self(digest.to_lowercase())).ok_or("write sha256: and then 64 hexadecimal digits")
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use navarch_pki::Authority;

    use super::*;

    #[test]
    fn an_address_is_a_host_and_port_over_tls() {
        let url = |text: &str| text.parse().ok().as_ref().map(HubAddress::url);
        assert_eq!(url("hub.test:5443").unwrap(), "https://hub.test:5443");
        assert_eq!(url("https://[::1]:5443/").unwrap(), "https://[::1]:5443");
        for bad in ["", ":1", "http://hub.test", "ann@hub.test", "hub.test/api", "hub.test?a", "a b"] {
            assert_eq!(url(bad), None, "{bad}");
        }
    }

    #[test]
    fn an_authority_beside_the_pinned_one_is_not_trusted() {
        let authority = || Authority::generate("ca", Timestamp::UNIX_EPOCH, SignedDuration::from_hours(1)).unwrap();
        let bundle = [authority().certificate(), authority().certificate()].concat();
        let info = ClusterInfo { server: String::new(), authority: bundle.clone(), data: Value::Null };
        let token = "abcdef.0123456789abcdef".parse().unwrap();
        let trusted = info.trusted(&token, &Trust::Pinned(vec![info.pins()[1].parse().unwrap()])).unwrap();
        assert_eq!(trusted, [Anchor::all(&bundle).remove(1).der]);
        assert!(info.trusted(&token, &Trust::TokenAlone).is_err());
    }
}
