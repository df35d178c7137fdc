//! The connections to one API server: TCP, any proxy, TLS and credentials.
//!
//! kube's own builder can neither show an X.509 v1 certificate nor add headers to a proxy's CONNECT request, so its
//! layers are put together here.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use tower::{BoxError, Service, ServiceBuilder};

use crate::client_certificate;

/// Also the limit on a response's headers. By default, each connection that has ever been busy would keep 400 KiB.
const READ_BUFFER: usize = 32 << 10;

pub(crate) fn open(mut config: Config, mut proxy_headers: HeaderMap) -> Result<kube::Client, BoxError> {
    let certificate = client_certificate::take(&mut config.auth_info)?;
    let mut tls = config.rustls_client_config()?;
    // A certificate from an exec plug-in comes first.
    if let Some(certificate) = certificate.filter(|_| !tls.client_auth_cert_resolver.has_certs()) {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(mut proxy) = config.proxy_url.clone() else { return over(tcp, tls, &config) };
    // `HTTPS_PROXY` is often written as HOST:PORT.
    if proxy.scheme().is_none() {
        proxy = format!("http://{proxy}").parse()?;
    }
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => over(SocksV5::new(proxy, tcp), tls, &config),
        Some("http" | "https") => {
            if let Some(credentials) = basic_credentials(&proxy) {
                proxy_headers.entry(http::header::PROXY_AUTHORIZATION).or_insert(credentials);
            }
            let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
            over(Tunnel::new(proxy, to_proxy.wrap_connector(tcp)).with_headers(proxy_headers), tls, &config)
        }
        _ => Err("the proxy's URL must start with http://, https:// or socks5://".into()),
    }
}

/// A client whose connections `connector` opens.
fn over<C>(connector: C, tls: ClientConfig, config: &Config) -> Result<kube::Client, BoxError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: std::error::Error + Send + Sync + 'static,
{
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(ServerName::try_from(name.clone())?));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(connector));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let pool: hyper_util::client::legacy::Client<_, Body> =
        hyper_util::client::legacy::Builder::new(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(READ_BUFFER)
            .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace.clone()))
}

fn basic_credentials(proxy: &Uri) -> Option<HeaderValue> {
    let (userinfo, _) = proxy.authority()?.as_str().split_once('@')?;
    let plain: Vec<u8> = percent_encoding::percent_decode_str(userinfo).collect();
    HeaderValue::try_from(format!("Basic {}", STANDARD.encode(plain))).ok()
}
