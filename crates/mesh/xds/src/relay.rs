//! A way to the xDS server for libraries that cannot authenticate to it.
//!
//! The relay takes xDS streams in plain text on loopback, and passes each on over TLS with the token of its pod. The
//! calls between applications do not pass through it.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tonic::Status;
use tonic::body::Body;

use crate::ads::PAUSE_AFTER_FAILED_ACCEPT;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(30);

type Failure = Box<dyn Error + Send + Sync>;

/// The files are read again for each stream.
pub struct Relay {
    /// `HOST:PORT`.
    pub server: String,
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
}

impl Relay {
    /// Serves until the future is dropped. Whoever connects speaks with the token, so `listener` must be on loopback.
    pub async fn serve(self, listener: TcpListener) -> io::Result<Infallible> {
        if !listener.local_addr()?.ip().is_loopback() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the relay listens only on loopback"));
        }
        let (relay, mut connections) = (Arc::new(self), JoinSet::new());
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => drop(connections.spawn(relay.clone().serve_connection(socket))),
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    }
                },
            }
        }
    }

    async fn serve_connection(self: Arc<Self>, socket: TcpStream) {
        socket.set_nodelay(true).ok();
        let service = service_fn(move |request| self.clone().answer(request));
        let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        if let Err(error) = http.serve_connection(TokioIo::new(socket), service).await {
            tracing::debug!("a client's connection ended: {error}");
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        Ok(match self.forward(request).await {
            Ok(response) => response.map(Body::new),
            Err(error) => {
                let message = format!("the relay cannot reach the xDS server {}: {error}", self.server);
                tracing::warn!("{message}");
                Status::unavailable(message).into_http()
            }
        })
    }

    async fn forward(&self, mut request: Request<Incoming>) -> Result<Response<Incoming>, Failure> {
        let uri: Uri = format!("https://{}{}", self.server, request.uri().path()).parse()?;
        let host = ServerName::try_from(uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
        let (token, connector) = (read(&self.token_file).await?, self.connector().await?);
        *request.uri_mut() = uri;
        request.headers_mut().insert(AUTHORIZATION, format!("Bearer {}", token.trim()).parse()?);

        let socket = timeout(CONNECT_TIME, TcpStream::connect(&self.server)).await??;
        socket.set_nodelay(true).ok();
        let secured = timeout(CONNECT_TIME, connector.connect(host, socket)).await??;
        let mut http = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new()).keep_alive_interval(PING_EVERY).keep_alive_while_idle(true);
        let (mut sender, connection) = http.handshake::<_, Incoming>(TokioIo::new(secured)).await?;
        // It ends with its one stream.
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }

    async fn connector(&self) -> Result<TlsConnector, Failure> {
        let (pem, mut roots) = (read(&self.ca_file).await?, RootCertStore::empty());
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let config = ClientConfig::builder_with_provider(default_provider().into());
        let mut config =
            config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Arc::new(config).into())
    }
}

async fn read(file: &std::path::Path) -> Result<String, String> {
    tokio::fs::read_to_string(file).await.map_err(|error| format!("cannot read {}: {error}", file.display()))
}
