//! The hub under test: its API, its processes, and how to restart its controllers.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tokio::process::Command;

use super::api::Api;
use super::temporary_fleet::TemporaryFleet;
use super::usage::Usage;

pub struct Hub<'a> {
    pub api: Api,
    pub kubeconfig: PathBuf,
    pub restart: Option<Restart<'a>>,
    dir: &'a Path,
}

pub enum Restart<'a> {
    Command(&'a str),
    Fleet(&'a TemporaryFleet),
}

impl<'a> Hub<'a> {
    pub async fn open(dir: &'a Path, restart: Option<Restart<'a>>) -> anyhow::Result<Self> {
        let kubeconfig = dir.join("kubeconfig");
        let hub = Self { api: Api::open(&kubeconfig, "hub").await?, kubeconfig, restart, dir };
        // A wrong `pids.json` should not come to light only after the setup.
        hub.usage()?;
        Ok(hub)
    }

    pub fn usage(&self) -> anyhow::Result<Usage> {
        Usage::read(self.dir)
    }

    /// The contexts `member1`, `member2` and so on.
    pub async fn members(&self) -> anyhow::Result<Vec<Api>> {
        let exists = |name: &String| navarch_runtime::context_cluster(Some(&self.kubeconfig), Some(name)).is_some();
        let mut members = Vec::new();
        for name in (1..).map(|number| format!("member{number}")).take_while(exists) {
            members.push(Api::open(&self.kubeconfig, &name).await?);
        }
        ensure!(!members.is_empty(), "{} has no context member1", self.kubeconfig.display());
        Ok(members)
    }
}

impl Restart<'_> {
    pub async fn run(&self) -> anyhow::Result<()> {
        match self {
            Self::Fleet(fleet) => fleet.restart().await,
            Self::Command(command) => {
                // Standard output is for the figures alone.
                let status = Command::new("sh").args(["-c", command]).stdout(std::io::stderr()).status().await;
                let status = status.context("cannot run sh")?;
                ensure!(status.success(), "the restart command failed with {status}");
                Ok(())
            }
        }
    }
}
