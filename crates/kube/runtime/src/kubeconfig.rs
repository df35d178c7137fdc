//! A client that follows its kubeconfig, so that renewed credentials need no restart.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Config;

use crate::{Client, ConnectError, load_config};

const RECHECK: Duration = Duration::from_secs(2);

pub struct Following {
    pub client: Client,
    path: Option<PathBuf>,
    context: Option<String>,
    certificate: Option<String>,
}

impl Following {
    /// Finds the kubeconfig as [`load_config`] does.
    pub async fn open(path: Option<PathBuf>, context: Option<String>) -> Result<Self, ConnectError> {
        let config = load_config(path.as_deref(), context.as_deref()).await?;
        Ok(Self { certificate: certificate(&config).await, client: Client::from_config(config)?, path, context })
    }

    /// Renews the client whenever the client certificate changes, and shows each one to `in_use`, as PEM.
    ///
    /// An API server checks the certificate of a connection at every request, so old connections must be given up.
    pub async fn follow(mut self, in_use: impl Fn(&str)) -> Infallible {
        // Tokens in files, exec plug-ins and a pod's own account renew themselves.
        let Some(mut current) = self.certificate.take() else { return std::future::pending().await };
        // A later `kubectl config use-context` must not turn a running process to another cluster.
        let server = self.load().await.map(|config| config.cluster_url);
        let mut reported = false;
        loop {
            in_use(&current);
            tokio::time::sleep(RECHECK).await;
            let Some(config) = self.load().await.filter(|config| Some(&config.cluster_url) == server.as_ref()) else {
                continue;
            };
            let Some(renewed) = certificate(&config).await.filter(|renewed| *renewed != current) else { continue };
            match Client::from_config(config) {
                Ok(client) => {
                    self.client.renew(&client);
                    (current, reported) = (renewed, false);
                    tracing::info!("took up a renewed client certificate");
                }
                Err(error) if !std::mem::replace(&mut reported, true) => {
                    tracing::warn!(%error, "keeping the previous client certificate");
                }
                Err(_) => {}
            }
        }
    }

    async fn load(&self) -> Option<Config> {
        load_config(self.path.as_deref(), self.context.as_deref()).await.ok()
    }
}

/// The PEM client certificate that `config` shows, if it has one.
pub async fn certificate(config: &Config) -> Option<String> {
    match (&config.auth_info.client_certificate_data, &config.auth_info.client_certificate) {
        (Some(data), _) => String::from_utf8(STANDARD.decode(data).ok()?).ok(),
        (None, Some(file)) => tokio::fs::read_to_string(file).await.ok(),
        (None, None) => None,
    }
}
