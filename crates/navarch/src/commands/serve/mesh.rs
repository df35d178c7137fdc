//! The part `mesh`.

use super::{Part, Shared};

#[derive(clap::Args)]
#[group(id = "mesh")]
pub struct Flags {}

pub async fn part(_flags: &Flags, _shared: &Shared) -> anyhow::Result<Part> {
    anyhow::bail!("this build has no part `mesh`")
}
