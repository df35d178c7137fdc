//! The flags that keep objects on the hub. `plan` and `explain` need the same values as `serve`.

use navarch_plan::{DEFAULT_SKIPPED_NAMESPACES, Skips};

use crate::exit::bad_input;

#[derive(clap::Args)]
pub struct SkipFlags {
    /// APIs that are never propagated, separated by `;`: GROUP, GROUP/VERSION, GROUP/VERSION/Kind,Kind or v1/Kind,Kind
    #[arg(long, value_name = "APIS")]
    skipped_propagating_apis: Option<String>,

    /// Regular expressions, separated by commas, for namespaces that are never propagated
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',', default_value = DEFAULT_SKIPPED_NAMESPACES)]
    skipped_propagating_namespaces: Vec<String>,
}

impl SkipFlags {
    pub fn parse(&self) -> anyhow::Result<Skips> {
        let apis = self.skipped_propagating_apis.as_deref().unwrap_or_default();
        Skips::new(apis, &self.skipped_propagating_namespaces).map_err(bad_input)
    }
}
