//! The arguments that name one object of the hub, as `kubectl` spells them.

use anyhow::anyhow;
use navarch_runtime::Client;

use crate::exit::bad_input;

#[derive(clap::Args)]
pub struct ObjectArgs {
    /// The object, as kubectl spells it: deploy/web, deployments.apps/web or deployment web
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,

    /// Its namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

impl ObjectArgs {
    pub fn kind_and_name(&self) -> anyhow::Result<(String, String)> {
        kind_and_name(&self.object.join("/"))
    }

    pub fn namespace(&self, client: &Client) -> String {
        namespace_or_default(self.namespace.as_deref(), client)
    }
}

pub fn kind_and_name(object: &str) -> anyhow::Result<(String, String)> {
    let is_word = |text: &str| !matches!(text, "" | "." | "..") && !text.contains('/');
    match object.split_once('/').filter(|(kind, name)| is_word(kind) && is_word(name)) {
        Some((kind, name)) => Ok((kind.into(), name.into())),
        None => Err(bad_input(anyhow!("{object:?} does not name an object; write KIND/NAME, such as deploy/web"))),
    }
}

pub fn namespace_or_default(given: Option<&str>, client: &Client) -> String {
    given.filter(|name| !name.is_empty()).map_or_else(|| client.default_namespace(), str::to_owned)
}
