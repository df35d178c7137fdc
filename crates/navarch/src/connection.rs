//! The flags that choose a cluster, as `kubectl` spells them.

use std::path::PathBuf;

use navarch_runtime::{Client, load_config};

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

/// A connection for the commands that a team runs, which an administrator can try in its place.
#[derive(clap::Args)]
pub struct Caller {
    #[command(flatten)]
    pub connection: Connection,

    /// Act as this user, as with kubectl
    #[arg(long = "as", value_name = "USER")]
    pub as_user: Option<String>,

    /// Act as a member of this group too. Repeat it for more
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
}

impl Caller {
    /// Reads the kubeconfig. Nothing is sent yet.
    pub async fn client(&self) -> anyhow::Result<Client> {
        let Connection { kubeconfig, context } = &self.connection;
        let mut config = load_config(kubeconfig.as_deref(), context.as_deref()).await.map_err(bad_input)?;
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_group.clone());
        }
        Client::from_config(config).map_err(bad_input)
    }
}
