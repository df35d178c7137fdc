//! The user's cache of fetched programs.
//!
//! A package is put together in a staging folder and renamed into place, under a lock. So an interrupted install is
//! never mistaken for a whole one, and two `up`s at once fetch it once.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tempfile::TempDir;

use super::{KUBERNETES_VERSION, Package};
use crate::Note;
use crate::folder::{create_private_dir, private_file};

pub struct Entry {
    path: PathBuf,
    staging: PathBuf,
    _lock: File,
}

impl Entry {
    pub async fn lock(cache: &Path, package: Package, note: Note) -> anyhow::Result<Self> {
        let name = match package {
            // Any etcd that fits will do, and the sources differ in which they have.
            Package::Etcd => "etcd".to_owned(),
            Package::Servers => format!("kubernetes-server-{KUBERNETES_VERSION}"),
            Package::Client => format!("kubernetes-client-{KUBERNETES_VERSION}"),
        };
        let root = cache.join("programs-v1").join(format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH));
        let lock = create_private_dir(&root).and_then(|()| private_file().open(root.join(format!("{name}.lock"))));
        let lock = lock.with_context(|| format!("cannot write in {}", root.display()))?;
        for waited in 0_u64.. {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the cache"),
                Err(TryLockError::WouldBlock) if waited == 20 => {
                    note(&format!("Waiting for another navarch to fetch {}", package.title()));
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
        Ok(Self { path: root.join(&name), staging: root.join(format!("{name}.staging")), _lock: lock })
    }

    /// The folder whose `bin` holds the programs.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A new folder to work in. Its name is new too, as the installer of a killed `up` may still write in the last.
    pub fn staging(&self) -> anyhow::Result<TempDir> {
        let _ = fs::remove_dir_all(&self.staging);
        let created = create_private_dir(&self.staging).and_then(|()| tempfile::tempdir_in(&self.staging));
        created.with_context(|| format!("cannot write in {}", self.staging.display()))
    }

    pub fn publish(&self, prefix: &Path) -> anyhow::Result<()> {
        // Whatever is there has failed its check. If it cannot be removed, the rename says so.
        let _ = fs::remove_dir_all(&self.path);
        fs::rename(prefix, &self.path).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
