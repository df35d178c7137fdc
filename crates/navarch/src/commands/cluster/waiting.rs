//! The flags that say how long a command waits for a tenant.

use std::time::Duration;

use navarch_hosted::manage::Waiter;
use navarch_runtime::Client;

use crate::{duration, output};

#[derive(clap::Args)]
pub struct Waiting {
    /// Return as soon as the request is stored
    #[arg(long)]
    pub no_wait: bool,

    /// How long to wait. The controller carries on afterwards
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,
}

impl Waiting {
    pub fn waiter<'a>(&self, client: &'a Client) -> Waiter<'a> {
        Waiter { client, timeout: (!self.no_wait).then_some(self.timeout), note: output::note }
    }
}
