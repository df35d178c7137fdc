//! The flags that choose a cluster, as `kubectl` spells them.

use std::path::PathBuf;

use navarch_runtime::Client;

use crate::exit::bad_input;

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig file to use [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use [default: its current context]
    #[arg(long, alias = "karmada-context", value_name = "NAME")]
    pub context: Option<String>,
}

impl Connection {
    /// A member's own client, if either flag names one. Its file is the hub's unless it has its own.
    pub async fn member(&self, file: &Option<PathBuf>, context: &Option<String>) -> anyhow::Result<Option<Client>> {
        if file.is_none() && context.is_none() {
            return Ok(None);
        }
        Self { kubeconfig: file.clone().or_else(|| self.kubeconfig.clone()), context: context.clone() }
            .client()
            .await
            .map(Some)
    }

    /// Reads the kubeconfig. Nothing is sent yet.
    pub async fn client(&self) -> anyhow::Result<Client> {
        Client::from_kubeconfig(self.kubeconfig.as_deref(), self.context.as_deref()).await.map_err(bad_input)
    }
}
