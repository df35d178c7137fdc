//! Finds etcd and Kubernetes' programs: on PATH, in the user's cache, on conda-forge, or in the projects' own releases.
//!
//! A program is used only after it has run and named a version that fits.

mod cache;
mod conda;
mod release;
#[cfg(test)]
mod tests;
mod version;

use std::collections::BTreeMap;
use std::env::{self, consts};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use etcetera::BaseStrategy;
use navarch_controlplane::Program;

use self::cache::Entry;
use self::version::Version;
use crate::Note;

pub const KUBECTL: &str = "kubectl";
const API_SERVER: &str = Program::ApiServer.command();

/// What is fetched when nothing on PATH fits.
const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.6.17";

/// Without this variable, etcd 3.4 refuses to run on Arm, even to print its version.
pub const ETCD_ON_ARM: Option<(&str, &str)> =
    if cfg!(target_arch = "aarch64") { Some(("ETCD_UNSUPPORTED_ARCH", "arm64")) } else { None };

/// Paths by command.
pub type Paths = BTreeMap<String, PathBuf>;

/// Programs that come from one place, so that their versions agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Package {
    Etcd,
    Servers,
    Client,
}

impl Package {
    pub fn commands(self) -> &'static [&'static str] {
        match self {
            Self::Etcd => const { &[Program::Etcd.command()] },
            Self::Servers => {
                const { &[API_SERVER, Program::ControllerManager.command(), Program::Scheduler.command()] }
            }
            Self::Client => &[KUBECTL],
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Servers => "Kubernetes' servers",
            Self::Client => KUBECTL,
        }
    }
}

/// The places to look.
pub struct Sources {
    path: OsString,
    cache: Option<PathBuf>,
    kubernetes_releases: String,
    etcd_releases: String,
    /// The operating system and processor, as Rust names them.
    platform: (&'static str, &'static str),
    note: Note,
}

impl Sources {
    pub fn from_env(note: Note) -> Self {
        let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let url = |name, default: &str| set(name).as_deref().unwrap_or(default).trim_end_matches('/').to_owned();
        let user_cache = || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("navarch"));
        Self {
            path: env::var_os("PATH").unwrap_or_default(),
            cache: set("NAVARCH_CACHE_DIR").and_then(|dir| std::path::absolute(dir).ok()).or_else(user_cache),
            kubernetes_releases: url("NAVARCH_KUBERNETES_RELEASES", "https://dl.k8s.io/release"),
            etcd_releases: url("NAVARCH_ETCD_RELEASES", "https://github.com/etcd-io/etcd/releases/download"),
            platform: (consts::OS, consts::ARCH),
            note,
        }
    }

    /// Finds the commands of `package`. A client has to suit the API server among the `known` programs.
    pub async fn find(&self, package: Package, known: &Paths) -> anyhow::Result<Paths> {
        let server = match known.get(API_SERVER) {
            Some(path) if package == Package::Client => Some(Version::of(path, API_SERVER).await?),
            _ => None,
        };
        match self.on_path(package, server).await {
            Some(paths) => Ok(paths),
            None => self.cached(package).await.with_context(|| {
                format!("cannot get {} (to do without fetching, put {} on PATH)", package.title(), needs(package))
            }),
        }
    }

    async fn on_path(&self, package: Package, mut server: Option<Version>) -> Option<Paths> {
        let mut paths = Paths::new();
        for &command in package.commands() {
            let (path, version) = self.first_fit(command, server).await?;
            server.get_or_insert(version);
            paths.insert(command.to_owned(), path);
        }
        Some(paths)
    }

    async fn first_fit(&self, command: &str, server: Option<Version>) -> Option<(PathBuf, Version)> {
        for path in self.which(command) {
            match Version::of(&path, command).await.and_then(|version| version.fitting(command, server)) {
                Ok(version) => return Some((path, version)),
                Err(why) => (self.note)(&format!("Not using {}: {why:#}", path.display())),
            }
        }
        None
    }

    fn which(&self, command: &str) -> Vec<PathBuf> {
        let found = which::which_in_global(command, Some(&self.path)).into_iter().flatten();
        let mut paths: Vec<_> = found.filter_map(|path| std::path::absolute(path).ok()).collect();
        // Where /bin is a link to /usr/bin, everything is found twice.
        let mut seen = std::collections::BTreeSet::new();
        paths.retain(|path| seen.insert(path.canonicalize().ok()));
        paths
    }

    async fn cached(&self, package: Package) -> anyhow::Result<Paths> {
        let cache = self.cache.as_ref().context("there is no home folder to cache it in; set NAVARCH_CACHE_DIR")?;
        let entry = Entry::lock(cache, package, self.note).await?;
        if verify(package, entry.path()).await.is_err() {
            self.fetch(package, &entry).await?;
        }
        Ok(package.commands().iter().map(|&name| (name.to_owned(), entry.path().join("bin").join(name))).collect())
    }

    async fn fetch(&self, package: Package, entry: &Entry) -> anyhow::Result<()> {
        if package != Package::Etcd {
            return if self.install(package, entry).await? { Ok(()) } else { self.download(package, entry).await };
        }
        // conda-forge's etcd is years older than the official one.
        let Err(why) = self.download(package, entry).await else { return Ok(()) };
        (self.note)(&format!("That failed: {why:#}"));
        if self.install(package, entry).await? { Ok(()) } else { Err(why) }
    }

    /// Returns whether some installer got the package from conda-forge.
    async fn install(&self, package: Package, entry: &Entry) -> anyhow::Result<bool> {
        for (installer, program) in
            conda::INSTALLERS.iter().filter_map(|i| Some((i, self.which(i.command()).into_iter().next()?)))
        {
            (self.note)(&format!("Installing {} from conda-forge with {}", package.title(), installer.command()));
            let staging = entry.staging()?;
            let installed = async {
                let prefix = installer.install(&program, package, staging.path()).await?;
                verify(package, &prefix).await.map(|()| prefix)
            };
            match installed.await {
                Ok(prefix) => return entry.publish(&prefix).map(|()| true),
                Err(why) => (self.note)(&format!("That failed: {why:#}")),
            }
        }
        Ok(false)
    }

    async fn download(&self, package: Package, entry: &Entry) -> anyhow::Result<()> {
        let staging = entry.staging()?;
        let prefix = release::download(self, package, staging.path()).await?;
        verify(package, &prefix).await?;
        entry.publish(&prefix)
    }
}

async fn verify(package: Package, prefix: &Path) -> anyhow::Result<()> {
    for command in package.commands() {
        let version = Version::of(&prefix.join("bin").join(command), command).await;
        if let Err(why) = version.and_then(|version| version.fitting(command, None)) {
            bail!("the fetched {command} is unusable: {why:#}");
        }
    }
    Ok(())
}

fn needs(package: Package) -> String {
    let version = match package {
        Package::Etcd => version::OLDEST_ETCD,
        Package::Servers | Package::Client => version::OLDEST_KUBERNETES,
    };
    format!("{} {version} or later", package.commands().join(", "))
}
