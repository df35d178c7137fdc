//! The backup file: what a takeover replaces, and a copy of every object of Karmada's kinds.
//!
//! It holds members' tokens and, in Works, Secrets. So only its owner can read it. It appears whole or not at all, and
//! never in the place of another file.

use std::fs::{self, DirBuilder};
use std::io::{BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use jiff::Timestamp;
use navarch_membership::InvalidRequest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::swap::Saved;

const FORMAT: &str = "navarch-migration-backup";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Backup {
    format: String,
    version: u64,
    /// The UID of the hub's namespace `kube-system`.
    hub: String,
    taken: Timestamp,
    pub replaced: Vec<Saved>,
    /// For a person to recover from. A rollback leaves these objects as they are by then.
    objects: Vec<Value>,
}

impl Backup {
    pub fn new(hub: &str, replaced: Vec<Saved>, objects: Vec<Value>) -> Self {
        Self { format: FORMAT.into(), version: VERSION, hub: hub.into(), taken: Timestamp::now(), replaced, objects }
    }

    /// A name in `dir` that no other backup has.
    pub fn path_in(dir: &Path) -> PathBuf {
        dir.join(format!("karmada-backup-{}.json", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")))
    }

    /// Returns the file's full path.
    pub fn write(&self, path: &Path) -> anyhow::Result<PathBuf> {
        let write = || -> anyhow::Result<PathBuf> {
            let path = std::path::absolute(path)?;
            let dir = path.parent().context("it is not a file's name")?;
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            // Created with mode 0600.
            let file = tempfile::Builder::new().prefix(".karmada-backup-").tempfile_in(dir)?;
            let mut writer = BufWriter::new(file.as_file());
            serde_json::to_writer(&mut writer, self)?;
            writer.flush()?;
            drop(writer);
            file.as_file().sync_all()?;
            file.persist_noclobber(&path).map_err(|error| error.error)?;
            fs::File::open(dir)?.sync_all()?;
            Ok(path)
        };
        write().with_context(|| format!("cannot write the backup {} (--backup chooses another place)", path.display()))
    }

    /// Fails with an [`InvalidRequest`] unless the file is a backup of `hub`.
    pub fn read(path: &Path, hub: &str) -> anyhow::Result<Self> {
        let refuse = |why: String| InvalidRequest(format!("cannot use the backup {}: {why}", path.display()));
        let bytes = fs::read(path).map_err(|error| refuse(error.to_string()))?;
        let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if json["format"] != FORMAT {
            bail!(refuse("it is not one that `navarch migrate` wrote, or is cut short".into()));
        } else if json["version"] != VERSION {
            bail!(refuse(format!("it has version {}, and this navarch reads {VERSION}", json["version"])));
        } else if json["hub"] != hub {
            bail!(refuse("it is of another hub".into()));
        }
        // The parser's message could quote a Secret.
        Ok(serde_json::from_value(json).map_err(|_| refuse("it is damaged".into()))?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_backup_is_private_and_replaces_no_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = Backup::new("a", vec![], vec![1.into()]).write(&Backup::path_in(&dir.path().join("new"))).unwrap();

        assert!(Backup::new("a", vec![], vec![]).write(&path).is_err());

        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(Backup::read(&path, "a").unwrap().objects, [1]);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn only_a_whole_backup_of_this_hub_and_version_is_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let good = serde_json::to_string(&Backup::new("a", vec![], vec![])).unwrap();
        for (text, hub, expected) in [
            (good.clone(), "b", "another hub"),
            (good[..40].to_owned(), "a", "cut short"),
            (good.replace(r#""version":1"#, r#""version":2"#), "a", "has version 2"),
            (good.replace(r#""replaced":[]"#, r#""replaced":1"#), "a", "damaged"),
        ] {
            fs::write(file.path(), text).unwrap();
            let error = Backup::read(file.path(), hub).err().unwrap().downcast::<InvalidRequest>().unwrap();
            assert!(error.0.contains(expected), "{error}");
        }
    }
}
