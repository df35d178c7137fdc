//! The flags that keep objects on the hub. `plan` and `explain` need the same values as `serve`.

use std::collections::BTreeMap;

use navarch_planner::{DEFAULT_SKIPPED_NAMESPACES, Skips};

use crate::exit::bad_input;

const APIS: &str = "skipped-propagating-apis";
const NAMESPACES: &str = "skipped-propagating-namespaces";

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

    /// Those that differ from their defaults, by name, as another `navarch` would be given them.
    pub fn given(&self) -> BTreeMap<String, String> {
        let namespaces = Some(self.skipped_propagating_namespaces.join(","));
        let flags = [
            (APIS, self.skipped_propagating_apis.clone().filter(|it| !it.is_empty())),
            // A flag without a value would be taken for a switch, and this pattern matches no name.
            (
                NAMESPACES,
                namespaces
                    .filter(|it| it != DEFAULT_SKIPPED_NAMESPACES)
                    .map(|it| if it.is_empty() { "()".into() } else { it }),
            ),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some((flag.to_owned(), value?))).collect()
    }

    /// The reverse of [`Self::given`].
    pub fn from_given(flags: &BTreeMap<String, String>) -> Self {
        let namespaces = flags.get(NAMESPACES).map_or(DEFAULT_SKIPPED_NAMESPACES, String::as_str);
        Self {
            skipped_propagating_apis: flags.get(APIS).cloned(),
            skipped_propagating_namespaces: namespaces.split(',').map(str::to_owned).collect(),
        }
    }
}
