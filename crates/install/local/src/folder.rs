//! A fleet's folder, held under a lock.
//!
//! Only an empty or new folder becomes a fleet's, and only the entries listed here are ever deleted. Files are
//! private to the user, are replaced atomically, and are not touched when their content is already right.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Refusal;

pub const STATE: &str = "fleet.json";
/// In place of [`STATE`], where only `serve` runs.
pub const TAKEOVER: &str = "takeover.json";
pub const PROCESSES: &str = "processes.json";
pub const PIDS: &str = "pids.json";
pub const KUBECONFIG: &str = "kubeconfig";
pub const EXAMPLE: &str = "quickstart.yaml";
pub const PKI: &str = "pki";
pub const DATA: &str = "data";
pub const LOGS: &str = "logs";
const MARKER: &str = ".navarch-fleet";
const PARTIAL: &str = ".partial";

/// The version of the folder's layout and of the stored files in it.
const VERSION: u64 = 1;

/// A holder that was killed a moment ago may not have let go of the lock yet.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Folder {
    path: String,
    /// The folder itself, locked for as long as it is open.
    handle: File,
    /// The marker, locked during a renewal, so that `up` and `down` wait for the folder instead of giving up.
    renewal: Option<File>,
}

impl Folder {
    /// Opens the fleet in `path`, or starts one if nothing else is there.
    pub async fn claim(path: &Path) -> anyhow::Result<Self> {
        if path.exists() && !path.is_dir() {
            bail!(Refusal(format!("{} is not a folder; give --dir a new or empty one", path.display())));
        }
        create_private_dir(path).with_context(|| format!("cannot create {}", path.display()))?;
        let folder = Self::lock(path).await?;
        if folder.is_fleet()? {
            return Ok(folder);
        }
        if let Some(name) = folder.foreign_entry()? {
            let path = &folder.path;
            bail!(Refusal(format!("{path} holds {name} and is not a fleet's folder; give --dir a new or empty one")));
        }
        let marked = (folder.handle.set_permissions(Permissions::from_mode(0o700)))
            .and_then(|()| private_file().open(folder.path(MARKER)));
        marked.with_context(|| format!("cannot write in {}", folder.path))?;
        Ok(folder)
    }

    /// Opens the fleet in `path`. A missing or empty folder has none.
    pub async fn open(path: &Path) -> anyhow::Result<Option<Self>> {
        if !path.try_exists().with_context(|| format!("cannot open {}", path.display()))? {
            return Ok(None);
        }
        let folder = Self::lock(path).await?;
        if folder.is_fleet()? {
            return Ok(Some(folder));
        }
        if !path.is_dir() || folder.foreign_entry()?.is_some() {
            bail!(Refusal(format!("{} is not a folder that `navarch up` made, so it is left alone", folder.path)));
        }
        Ok(None)
    }

    pub async fn open_for_renewal(path: &Path) -> anyhow::Result<Self> {
        let mut folder = Self::open(path).await?.with_context(|| format!("there is no fleet in {}", path.display()))?;
        let marker = File::open(folder.path(MARKER))?;
        marker.lock()?;
        folder.renewal = Some(marker);
        Ok(folder)
    }

    async fn lock(path: &Path) -> anyhow::Result<Self> {
        let opened = path.canonicalize().and_then(|path| Ok((File::open(&path)?, path)));
        let (handle, path) = opened.with_context(|| format!("cannot open {}", path.display()))?;
        let not_text = |path| Refusal(format!("the path {path:?} is not UTF-8; choose another folder"));
        let path = path.into_os_string().into_string().map_err(not_text)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match handle.try_lock() {
                Ok(()) if handle.metadata()?.nlink() > 0 => return Ok(Self { path, handle, renewal: None }),
                Ok(()) => bail!("another `navarch down` has just deleted {path}; try again"),
                Err(TryLockError::Error(error)) => return Err(error).context(format!("cannot lock {path}")),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline || awaits_renewal(&path, deadline) => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                Err(TryLockError::WouldBlock) => {
                    bail!("another `navarch up` or `navarch down` is already running in {path}; wait for it to finish")
                }
            }
        }
    }

    /// The folder's files name programs to run and processes to stop, so only the user's own are believed.
    fn is_fleet(&self) -> anyhow::Result<bool> {
        let Ok(marker) = fs::symlink_metadata(self.path(MARKER)) else { return Ok(false) };
        if marker.uid() != rustix::process::geteuid().as_raw() {
            bail!(Refusal(format!("the fleet in {} belongs to user {}; run as that user", self.path, marker.uid())));
        }
        Ok(true)
    }

    fn foreign_entry(&self) -> anyhow::Result<Option<String>> {
        let names = entries(&self.path).with_context(|| format!("cannot list {}", self.path))?;
        Ok(names.into_iter().find(|name| name != MARKER && name != "lost+found"))
    }

    pub fn root(&self) -> &str {
        &self.path
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub fn inode(&self) -> io::Result<u64> {
        Ok(self.handle.metadata()?.ino())
    }

    pub fn free_bytes(&self) -> Option<u64> {
        rustix::fs::fstatvfs(&self.handle).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    pub fn read(&self, name: &str) -> anyhow::Result<Option<String>> {
        let path = self.path(name);
        let bytes = unless_missing(fs::read(&path)).with_context(|| format!("cannot read {path}"))?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Every file of the subfolder `name`.
    pub fn read_all(&self, name: &str) -> anyhow::Result<BTreeMap<String, String>> {
        let path = self.path(name);
        Ok(unless_missing(read_files(path.as_ref()))
            .with_context(|| format!("cannot read {path}"))?
            .unwrap_or_default())
    }

    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<()> {
        let path = PathBuf::from(self.path(name));
        if fs::read(&path).is_ok_and(|stored| stored == text.as_bytes()) {
            return Ok(());
        }
        let partial = self.path(PARTIAL);
        let replace = || {
            path.parent().map(create_private_dir).transpose()?;
            let mut file = private_file().truncate(true).open(&partial)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&partial, &path)
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Reads a JSON file that [`store`](Self::store) wrote.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let Some(text) = self.read(name)? else { return Ok(None) };
        let value: serde_json::Value = serde_json::from_str(&text)?;
        match value["version"].as_u64() {
            Some(VERSION) => Ok(Some(serde_json::from_value(value)?)),
            Some(other) => bail!("it has format version {other}, and this navarch reads only version {VERSION}"),
            None => bail!("it names no format version"),
        }
    }

    pub fn store(&self, name: &str, content: &impl Serialize) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Versioned<T> {
            version: u64,
            #[serde(flatten)]
            content: T,
        }
        self.write(name, &(serde_json::to_string_pretty(&Versioned { version: VERSION, content })? + "\n"))
    }

    pub fn remove(&self, name: &str) -> anyhow::Result<()> {
        let path = self.path(name);
        let removed = fs::symlink_metadata(&path)
            .and_then(|entry| if entry.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) });
        unless_missing(removed).map(drop).with_context(|| format!("cannot delete {path}"))
    }

    /// Deletes what `up` wrote, and then the folder, unless it holds something else, which is named.
    pub fn purge(self) -> anyhow::Result<Option<String>> {
        for name in [DATA, PKI, LOGS, KUBECONFIG, EXAMPLE, PIDS, PROCESSES, STATE, TAKEOVER, PARTIAL] {
            self.remove(name)?;
        }
        let foreign = self.foreign_entry()?;
        if foreign.is_none() {
            self.remove(MARKER)?;
            // A mount point, or a folder inside someone else's, stays behind empty.
            let _ = fs::remove_dir(&self.path);
        }
        Ok(foreign)
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).write(true).mode(0o600);
    options
}

fn awaits_renewal(path: &str, deadline: Instant) -> bool {
    let is_locked = |marker: File| matches!(marker.try_lock_shared(), Err(TryLockError::WouldBlock));
    Instant::now() < deadline + RENEWAL_TIMEOUT && File::open(Path::new(path).join(MARKER)).is_ok_and(is_locked)
}

/// The text of each file in a folder, by name.
pub fn read_files(path: &Path) -> io::Result<BTreeMap<String, String>> {
    let read = |name: String| {
        let bytes = unless_missing(fs::read(path.join(&name)))?.unwrap_or_default();
        Ok((name, String::from_utf8_lossy(&bytes).into_owned()))
    };
    entries(path)?.into_iter().map(read).collect()
}

pub fn entries(path: impl AsRef<Path>) -> io::Result<Vec<String>> {
    fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
