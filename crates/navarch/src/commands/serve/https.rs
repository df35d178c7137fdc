//! The HTTPS server of `serve`, and where its certificate comes from.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use navarch_hub::registration::Registration;
use navarch_runtime::admission::{Address, Callback};
use navarch_runtime::tls::Acceptor;
use navarch_runtime::{Client, Health, Key};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::Objects;
use crate::daemon::{bind, publish_expiry};
use crate::exit::bad_input;

const SERVICE_PORT: u16 = 443;
const EXPIRY_RECHECK: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "https")]
pub struct Flags {
    /// Where to serve admission and the Cluster API, over HTTPS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,

    /// The PEM certificate for that server; it is read again when it changes. `fleet` needs one. Without one, navarch
    /// keeps its own in a Secret, and installs the CRDs and webhooks of its parts itself
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,

    /// The Service in --namespace whose port 443 leads to --listen [default: the API server dials --listen]
    #[arg(long, value_name = "NAME", conflicts_with = "tls_cert_file")]
    service: Option<String>,

    /// A further DNS name or address for the certificate that navarch keeps (repeatable)
    #[arg(long, value_name = "HOST", conflicts_with = "tls_cert_file")]
    tls_host: Vec<String>,
}

impl Flags {
    pub fn check(&self, is_hub: bool) -> anyhow::Result<()> {
        let problem = match &self.tls_cert_file {
            None if is_hub => "the part `fleet` needs --tls-cert-file and --tls-private-key-file",
            None if self.service.is_none() && self.listen.ip().is_unspecified() => {
                "the API server cannot dial --listen as it is; name one address there, or pass --service"
            }
            _ => return Ok(()),
        };
        Err(bad_input(anyhow!(problem)))
    }
}

pub struct Https {
    pub address: SocketAddr,
    pub acceptor: Arc<Acceptor>,
    listener: TcpListener,
    registration: Option<(Registration, Callback)>,
}

impl Https {
    pub async fn open(flags: Flags, client: &Client, namespace: &str, parts: &str) -> anyhow::Result<Self> {
        let listener = bind(flags.listen, "--listen").await?;
        let address = listener.local_addr()?;
        if let Some((certificate, key)) = flags.tls_cert_file.zip(flags.tls_private_key_file) {
            let acceptor = Acceptor::from_files(certificate, key).await?.into();
            return Ok(Self { address, acceptor, listener, registration: None });
        }
        let registration = Registration {
            client: client.clone(),
            secret: Key::new(namespace, format!("navarch-{parts}-serving")),
            address: match flags.service {
                Some(name) => Address::Service { namespace: namespace.to_owned(), name, port: SERVICE_PORT },
                None => Address::Host { host: address.ip().to_string(), port: address.port() },
            },
            hosts: flags.tls_host,
        };
        let (credential, callback) = registration.credentials().await?;
        let acceptor = Acceptor::holding(&credential.certificate, &credential.key)?.into();
        Ok(Self { address, acceptor, listener, registration: Some((registration, callback)) })
    }

    pub fn callback(&self) -> Option<Callback> {
        self.registration.as_ref().map(|(_, callback)| callback.clone())
    }

    pub async fn register(&self, objects: &Objects) -> anyhow::Result<()> {
        let Some((registration, callback)) = &self.registration else { return Ok(()) };
        registration.register(&objects(callback)).await
    }

    pub async fn serve(self, routes: Router, objects: Objects, health: &Health, close: &CancellationToken) {
        let Self { acceptor, listener, registration, .. } = self;
        let renewal = async {
            match &registration {
                Some((registration, _)) => registration.keep(&acceptor, objects).await,
                None => std::future::pending().await,
            }
        };
        let expiry = async {
            loop {
                publish_expiry(health, "serving", &acceptor.chain().await);
                tokio::time::sleep(EXPIRY_RECHECK).await;
            }
        };
        tokio::select! {
            () = navarch_apiserver::serve(listener, acceptor.clone(), routes, close.clone()) => {}
            never = renewal => match never {},
            () = expiry => {}
        }
    }
}
