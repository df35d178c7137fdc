//! Turns a kubeconfig or a bearer token into a [`Client`].
//!
//! Only a kubeconfig that the user names can run an exec plug-in. [`TokenAccess`], which is what stored credentials
//! become, has no way to express one.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError, NamedCluster};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;

use crate::{Client, transport};

/// Why no client could be built. The text never quotes a credential.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// How to reach an API server with a bearer token.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TokenAccess {
    pub endpoint: String,
    pub token: String,
    /// PEM certificates that sign the server's. Without any, the system's authorities are trusted.
    pub ca_bundle: Vec<u8>,
    pub insecure: bool,
    pub proxy_url: Option<String>,
    /// Sent to an HTTP or HTTPS proxy when the tunnel is opened.
    pub proxy_headers: Vec<(String, String)>,
}

/// Finds a kubeconfig as `kubectl` does: `path`, else `KUBECONFIG`, else `~/.kube/config`, else the pod's own account.
pub async fn load_config(path: Option<&Path>, context: Option<&str>) -> Result<Config, ConnectError> {
    let source = path.map_or_else(|| "the kubeconfig".to_owned(), |path| format!("kubeconfig {}", path.display()));
    let kubeconfig = match read(path) {
        Ok(kubeconfig) => kubeconfig,
        // A parser's message quotes the text around the fault, which may be a key or a token.
        Err(KubeconfigError::Parse(_)) => {
            return Err(ConnectError(format!("{source} is not valid; `kubectl config view` shows where")));
        }
        Err(error) if path.is_some() => return Err(ConnectError(format!("cannot read {source}: {error}"))),
        Err(error) => {
            // A pod's own cluster must never stand in for another one that was asked for.
            let is_absent = matches!(&error, KubeconfigError::ReadConfig(cause, _) if cause.kind() == ErrorKind::NotFound)
                || matches!(error, KubeconfigError::FindPath);
            let is_named = context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|it| !it.is_empty());
            let own = (is_absent && !is_named).then(Config::incluster).and_then(Result::ok);
            return own.ok_or_else(|| {
                ConnectError(format!("found no kubeconfig ({error}); set KUBECONFIG or pass --kubeconfig"))
            });
        }
    };
    let contexts: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.clone()).collect();
    let own_proxy = cluster_of(&kubeconfig, context).and_then(|named| named.cluster?.proxy_url);
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| {
        ConnectError(format!("cannot use {source}: {error} (its contexts are: {})", contexts.join(", ")))
    })?;
    choose_proxy(config, own_proxy.as_deref())
}

/// The cluster of a context, as the kubeconfig that [`load_config`] finds has it written.
pub fn context_cluster(path: Option<&Path>, context: Option<&str>) -> Option<NamedCluster> {
    cluster_of(&read(path).ok()?, context)
}

/// What a kubeconfig that names nothing but this server gives, which includes the environment's proxy.
pub fn config_for(server: &Uri) -> Result<Config, ConnectError> {
    let kubeconfig = json!({
        "clusters": [{"name": "only", "cluster": {"server": server.to_string()}}],
        "contexts": [{"name": "only", "context": {"cluster": "only"}}],
        "current-context": "only",
    });
    let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig).map_err(|error| cannot_connect(server, error))?;
    choose_proxy(Config::try_from(kubeconfig).map_err(|error| cannot_connect(server, error))?, None)
}

fn read(path: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    match path {
        Some(path) => Kubeconfig::read_from(path),
        None => read_list(std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default())),
    }
}

/// Merges the files that exist. With none, kube says which is missing, or reads `~/.kube/config` if none was listed.
fn read_list(paths: impl Iterator<Item = PathBuf>) -> Result<Kubeconfig, KubeconfigError> {
    let files = paths.filter(|path| path.try_exists().unwrap_or(true)).map(Kubeconfig::read_from);
    files.reduce(|merged, next| merged?.merge(next?)).unwrap_or_else(Kubeconfig::read)
}

fn cluster_of(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<NamedCluster> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == name)?.context.as_ref()?;
    kubeconfig.clusters.iter().find(|named| named.name == context.cluster).cloned()
}

/// As in kubectl, a cluster's own `proxy-url` always applies, and `HTTPS_PROXY` never to a server on this machine.
fn choose_proxy(mut config: Config, own_proxy: Option<&str>) -> Result<Config, ConnectError> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    match own_proxy.filter(|url| !url.is_empty()) {
        Some(url) => config.proxy_url = Some(parse_url("kubeconfig's proxy-url", url)?),
        None if is_local => config.proxy_url = None,
        None => {}
    }
    Ok(config)
}

impl Client {
    pub async fn from_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Result<Self, ConnectError> {
        Self::from_config(load_config(path, context).await?)
    }

    pub fn from_config(config: Config) -> Result<Self, ConnectError> {
        Self::connect(config, HeaderMap::new())
    }

    pub fn from_token(access: &TokenAccess) -> Result<Self, ConnectError> {
        let mut config = Config::new(parse_url("API endpoint", &access.endpoint)?);
        config.auth_info.token = Some(access.token.trim().to_owned().into());
        config.accept_invalid_certs = access.insecure;
        if !access.insecure && !access.ca_bundle.is_empty() {
            config.root_cert = Some(parse_certificates(&access.ca_bundle)?);
        }
        config.proxy_url = access.proxy_url.as_deref().map(|url| parse_url("proxy URL", url)).transpose()?;
        let headers = if config.proxy_url.is_some() { parse_headers(&access.proxy_headers)? } else { HeaderMap::new() };
        Self::connect(config, headers)
    }

    fn connect(config: Config, proxy_headers: HeaderMap) -> Result<Self, ConnectError> {
        let server = config.cluster_url.clone();
        transport::open(config, proxy_headers).map(Self::new).map_err(|error| cannot_connect(&server, error))
    }
}

fn cannot_connect(server: &Uri, error: impl std::fmt::Display) -> ConnectError {
    ConnectError(format!("cannot set up a connection to {server}: {error}"))
}

fn parse_url(what: &str, url: &str) -> Result<Uri, ConnectError> {
    let parsed = url.parse::<Uri>().ok().filter(|url| url.scheme().is_some() && url.host().is_some());
    parsed.ok_or_else(|| ConnectError(format!("the {what} is not a URL such as https://host:6443")))
}

fn parse_certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, ConnectError> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec())).collect();
    let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| ConnectError("the CA bundle holds no PEM certificate".to_owned()))
}

fn parse_headers(headers: &[(String, String)]) -> Result<HeaderMap, ConnectError> {
    let parse = |(name, value): &(String, String)| {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        header.ok_or_else(|| ConnectError(format!("proxy header {name:?} is not a valid HTTP header")))
    };
    headers.iter().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_in_a_list_is_skipped_and_a_damaged_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [("a", "current-context: first"), ("b", "current-context: second"), ("damaged", "users: 1")]
        {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let read = |names: &str| read_list(names.split(' ').map(|name| folder.path().join(name)));
        assert_eq!(read("missing a missing b").unwrap().current_context.unwrap(), "first");
        assert!(matches!(read("a damaged"), Err(KubeconfigError::Parse(_))));
    }

    #[track_caller]
    fn check_proxy(server: &'static str, own: Option<&str>, expected: Option<&str>) {
        let mut config = Config::new(Uri::from_static(server));
        config.proxy_url = Some(Uri::from_static("http://environment.test"));
        assert_eq!(choose_proxy(config, own).unwrap().proxy_url.as_ref().and_then(Uri::host), expected);
    }

    #[test]
    fn the_environments_proxy_is_for_other_machines_and_yields_to_the_kubeconfigs() {
        check_proxy("https://eu.test", None, Some("environment.test"));
        check_proxy("https://eu.test", Some("socks5://own.test"), Some("own.test"));
        check_proxy("https://127.0.0.1:1", Some("http://own.test"), Some("own.test"));
        for server in ["https://localhost", "https://127.0.0.2:1", "https://[::1]:1"] {
            check_proxy(server, Some(""), None);
        }
    }
}
