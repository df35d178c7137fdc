//! Installs a package from conda-forge, and from no other channel, with an installer that the user already has.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::process::Command;

use super::{KUBERNETES_VERSION, Package};

/// In order of preference.
pub const INSTALLERS: [Installer; 4] =
    [Installer::Conda("micromamba"), Installer::Conda("mamba"), Installer::Conda("conda"), Installer::Pixi];

const TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy)]
pub enum Installer {
    /// One of the programs that take conda's flags.
    Conda(&'static str),
    Pixi,
}

impl Installer {
    pub fn command(self) -> &'static str {
        match self {
            Self::Conda(command) => command,
            Self::Pixi => "pixi",
        }
    }

    /// Returns the new environment, which is inside `staging`. Its programs hold no path, so it can be moved.
    pub async fn install(self, program: &Path, package: Package, staging: &Path) -> anyhow::Result<PathBuf> {
        let prefix = staging.join("envs/navarch");
        let mut command = Command::new(program);
        match self {
            Self::Conda(_) => command.args(["create", "--yes", "--override-channels", "--prefix"]).arg(&prefix),
            Self::Pixi => command.args(["global", "install", "--environment", "navarch"]).env("PIXI_HOME", staging),
        };
        command.args(["--channel", "conda-forge", &requirement(package)]).stdin(Stdio::null()).kill_on_drop(true);

        let style = ProgressStyle::with_template("{spinner} {elapsed}")?;
        let spinner = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(100));
        let output = tokio::time::timeout(TIMEOUT, command.output()).await.context("it does not finish")??;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let lines: Vec<_> = complaint.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
            bail!("{} ({})", lines[lines.len().saturating_sub(3)..].join(" "), output.status);
        }
        Ok(prefix)
    }
}

fn requirement(package: Package) -> String {
    match package {
        Package::Etcd => "etcd>=3.4,<3.7".to_owned(),
        Package::Servers => format!("kubernetes-server=={KUBERNETES_VERSION}"),
        Package::Client => format!("kubernetes-client=={KUBERNETES_VERSION}"),
    }
}
