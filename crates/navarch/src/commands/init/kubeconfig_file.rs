//! The file of `init --output`.

use std::fs::{self, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use navarch_hub::pods::CONTEXT;
use serde_json::Value;

const OWNER_ONLY: u32 = 0o600;

/// Finds out before the installation, not after it, that the file cannot or must not be written.
pub fn check(file: &Path) -> anyhow::Result<()> {
    let (name, folder) = (file.display(), file.parent().filter(|folder| !folder.as_os_str().is_empty()));
    ensure!(!file.is_dir(), "--output {name} is a folder; name a file");
    if let Some(folder) = folder {
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder of --output {name}"))?;
    }
    let text = if file.is_file() { fs::read_to_string(file).unwrap_or_default() } else { String::new() };
    let existing: Value = serde_saphyr::from_str(&text).unwrap_or_default();
    let is_ours = existing["contexts"].as_array().into_iter().flatten().all(|context| context["name"] == CONTEXT);
    ensure!(is_ours, "--output {name} is the kubeconfig of another cluster, and would be lost; name another file");
    Ok(())
}

pub fn write(file: &Path, kubeconfig: &str) -> anyhow::Result<()> {
    let write = || {
        let mut open = OpenOptions::new().write(true).create(true).truncate(true).mode(OWNER_ONLY).open(file)?;
        if open.metadata()?.is_file() {
            open.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        }
        open.write_all(kubeconfig.as_bytes())
    };
    write().with_context(|| format!("the hub is ready, but {} cannot be written", file.display()))
}
