//! The flags that choose a cluster, as `kubectl` spells them.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig file to use [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use [default: its current context]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}
