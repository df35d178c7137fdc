//! A fleet of local processes: programs, lifecycle and simulated nodes.
//!
//! [`up`] and [`down`] work on one folder, under its lock. Everything listens on loopback, and every file is private
//! to the user. `docs/reference/local-fleet.md` describes the folder.

mod down;
mod folder;
mod layout;
mod nodes;
mod process;
mod profile;
mod programs;
mod renewal;
mod setup;
pub mod shell;
mod standalone;
mod standing;
mod state;
mod up;
mod wait;

use std::path::PathBuf;

use anyhow::Context;
use etcetera::BaseStrategy;

pub use down::{Data, Stopped, down};
pub use nodes::simulate;
pub use renewal::renew;
pub use standalone::Standalone;
pub use state::{Nodes, Shape};
pub use up::{Running, up};

/// Receives each line of progress.
pub type Note = fn(&str);

/// A request that cannot be met as it was given, as opposed to a job that failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// The folder of the user's own fleet.
pub fn default_dir() -> anyhow::Result<PathBuf> {
    let home = etcetera::choose_base_strategy().context("there is no home folder for the fleet; pass --dir")?;
    Ok(home.data_dir().join("navarch/fleet"))
}
