//! Turns a kubeconfig or a bearer token into a [`Client`].
//!
//! Only a kubeconfig that the user names can run an exec plug-in. [`TokenAccess`], which is what stored credentials
//! become, has no way to express one.

use std::io::ErrorKind;
use std::path::Path;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use hyper_util::rt::TokioExecutor;
use kube::Config;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tower::{BoxError, ServiceBuilder};

use crate::Client;

/// Why no client could be built. The text never quotes a credential.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// How to reach an API server with a bearer token.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TokenAccess {
    pub endpoint: String,
    pub token: String,
    /// PEM certificates that sign the server's. Required unless `insecure`.
    pub ca_bundle: Vec<u8>,
    pub insecure: bool,
    pub proxy_url: Option<String>,
    /// Sent to an HTTP or HTTPS proxy when the tunnel is opened.
    pub proxy_headers: Vec<(String, String)>,
}

/// Finds a kubeconfig as `kubectl` does: `path`, else `KUBECONFIG`, else `~/.kube/config`, else the pod's own account.
pub async fn load_config(path: Option<&Path>, context: Option<&str>) -> Result<Config, ConnectError> {
    let source = path.map_or_else(|| "the kubeconfig".to_owned(), |path| format!("kubeconfig {}", path.display()));
    let kubeconfig = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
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
    let names_proxy = kubeconfig.clusters.iter().flat_map(|named| &named.cluster).any(|it| it.proxy_url.is_some());
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| {
        ConnectError(format!("cannot use {source}: {error} (its contexts are: {})", contexts.join(", ")))
    })?;
    // As in kubectl, `HTTPS_PROXY` does not apply to a server on this machine.
    if !names_proxy && matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]")) {
        config.proxy_url = None;
    }
    Ok(config)
}

impl Client {
    pub async fn from_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Result<Self, ConnectError> {
        Self::from_config(load_config(path, context).await?)
    }

    pub fn from_config(mut config: Config) -> Result<Self, ConnectError> {
        // Queues retry with their own back-off. Retrying here as well would hide a struggling server from them.
        config.default_retry = false;
        let server = config.cluster_url.clone();
        kube::Client::try_from(config).map(Self::new).map_err(|error| cannot_connect(&server, &error))
    }

    pub fn from_token(access: &TokenAccess) -> Result<Self, ConnectError> {
        let mut config = Config::new(parse_url("API endpoint", &access.endpoint)?);
        config.auth_info.token = Some(access.token.trim().to_owned().into());
        config.accept_invalid_certs = access.insecure;
        config.root_cert = (!access.insecure).then(|| parse_certificates(&access.ca_bundle)).transpose()?;
        config.proxy_url = access.proxy_url.as_deref().map(|url| parse_url("proxy URL", url)).transpose()?;
        match config.proxy_url.clone() {
            Some(proxy) if !access.proxy_headers.is_empty() && matches!(proxy.scheme_str(), Some("http" | "https")) => {
                let headers = parse_headers(&access.proxy_headers)?;
                tunnelled(&config, proxy, headers).map_err(|error| cannot_connect(&config.cluster_url, &error))
            }
            _ => Self::from_config(config),
        }
    }
}

/// kube's own proxy support cannot add headers to the CONNECT request.
fn tunnelled(config: &Config, proxy: Uri, mut headers: HeaderMap) -> Result<Client, kube::Error> {
    if let Some(credentials) = basic_credentials(&proxy) {
        headers.entry(http::header::PROXY_AUTHORIZATION).or_insert(credentials);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let tunnel = Tunnel::new(proxy, config.rustls_https_connector_with_connector(tcp)?).with_headers(headers);
    let connector = config.rustls_https_connector_with_connector(tunnel)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(Client::new(kube::Client::new(service, config.default_namespace.clone())))
}

fn basic_credentials(proxy: &Uri) -> Option<HeaderValue> {
    use base64::Engine;
    let (userinfo, _) = proxy.authority()?.as_str().split_once('@')?;
    let plain: Vec<u8> = percent_encoding::percent_decode_str(userinfo).collect();
    HeaderValue::try_from(format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(plain))).ok()
}

fn cannot_connect(server: &Uri, error: &kube::Error) -> ConnectError {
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
