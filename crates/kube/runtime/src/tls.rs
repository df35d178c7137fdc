//! The server's side of TLS.
//!
//! The handshake proves only that a client holds the key of the certificate that it shows, if any. Whether that
//! certificate means anything is decided for each request, so that expiry and a changed authority reach open connections.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// The certificates that a client showed, its own first. They are not yet verified.
pub type PeerChain = Arc<[CertificateDer<'static>]>;

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

pub struct Acceptor {
    /// The files of the certificate and the key, which are read again for each connection.
    files: Option<(PathBuf, PathBuf)>,
    current: Mutex<(Pem, TlsAcceptor)>,
}

#[derive(Clone, PartialEq)]
struct Pem {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl Acceptor {
    pub async fn from_files(cert_file: PathBuf, key_file: PathBuf) -> anyhow::Result<Self> {
        let pem = Pem::read(&cert_file, &key_file).await?;
        let acceptor = pem
            .acceptor()
            .with_context(|| format!("cannot serve with {} and {}", cert_file.display(), key_file.display()))?;
        Ok(Self { files: Some((cert_file, key_file)), current: Mutex::new((pem, acceptor)) })
    }

    /// Serves this PEM certificate and key, until they are [replaced](Self::replace).
    pub fn holding(chain: &str, key: &str) -> anyhow::Result<Self> {
        let pem = Pem { chain: chain.into(), key: key.into() };
        Ok(Self { files: None, current: Mutex::new((pem.clone(), pem.acceptor()?)) })
    }

    pub fn replace(&self, chain: &str, key: &str) -> anyhow::Result<()> {
        self.take(Pem { chain: chain.into(), key: key.into() })
    }

    /// The PEM certificates that the next client will see.
    pub async fn chain(&self) -> String {
        self.refresh().await;
        String::from_utf8_lossy(&self.current.lock().0.chain).into_owned()
    }

    pub async fn accept(&self, stream: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
        self.refresh().await;
        let acceptor = self.current.lock().1.clone();
        acceptor.accept(stream).await
    }

    async fn refresh(&self) {
        let Some((cert_file, key_file)) = &self.files else { return };
        // Half-way through a renewal the two files do not match.
        if let Err(error) = Pem::read(cert_file, key_file).await.and_then(|pem| self.take(pem)) {
            tracing::warn!("keeping the previous serving certificate: {error:#}");
        }
    }

    fn take(&self, pem: Pem) -> anyhow::Result<()> {
        if self.current.lock().0 != pem {
            let acceptor = pem.acceptor()?;
            *self.current.lock() = (pem, acceptor);
        }
        Ok(())
    }
}

impl Pem {
    async fn read(cert_file: &Path, key_file: &Path) -> anyhow::Result<Self> {
        let failed = |file: &Path| format!("cannot read {}", file.display());
        let chain = tokio::fs::read(cert_file).await.with_context(|| failed(cert_file))?;
        let key = tokio::fs::read(key_file).await.with_context(|| failed(key_file))?;
        Ok(Self { chain, key })
    }

    fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        // A parser's message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| anyhow!("the key is not a PEM private key"))?;
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<_, _>>();
        let provider = provider();
        let clients = Arc::new(KeyHolders(provider.signature_verification_algorithms));
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain.map_err(|_| anyhow!("the certificate is not PEM"))?, key)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

/// Lets in clients without a certificate, and clients that hold their certificate's key.
#[derive(Debug)]
struct KeyHolders(WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ClientCertVerifier for KeyHolders {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], cert: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        crypto::verify_tls12_signature(message, cert, signed, &self.0)
    }

    fn verify_tls13_signature(&self, message: &[u8], cert: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        crypto::verify_tls13_signature(message, cert, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
