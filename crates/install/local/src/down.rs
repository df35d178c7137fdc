//! Stops a fleet. This needs neither its state file nor room on the disk, so it works on a fleet that `up` cannot use.

use std::path::Path;
use std::time::Duration;

use crate::folder::Folder;
use crate::process::Processes;

const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    Keep,
    Purge,
}

#[derive(Debug)]
pub struct Stopped {
    pub processes: usize,
    /// A file that `up` did not make, for whose sake a purge left the folder in place.
    pub foreign_file: Option<String>,
}

/// Stops what `up` started in `dir`, if there is a fleet there.
pub async fn down(dir: &Path, data: Data) -> anyhow::Result<Option<Stopped>> {
    let Some(folder) = Folder::open(dir).await? else { return Ok(None) };
    let mut processes = Processes::load(&folder)?;
    processes.forget_ended().await;
    let names = processes.names();
    processes.stop(&names, if data == Data::Purge { Duration::ZERO } else { GRACE }).await?;
    processes.store()?;
    let foreign_file = match data {
        Data::Keep => None,
        Data::Purge => folder.purge()?,
    };
    Ok(Some(Stopped { processes: names.len(), foreign_file }))
}
