//! Logs for commands that keep running. They go to standard error, at the level that `NAVARCH_LOG` names.

use std::io::stderr;

use anyhow::anyhow;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::exit::bad_input;
use crate::style::Stream;

/// Starts logging. Call it once, first thing in `run`.
pub fn init() -> anyhow::Result<()> {
    let level = level(&std::env::var("NAVARCH_LOG").unwrap_or_default())?;
    // Libraries stay at `warn`: below that, HTTP clients may log headers and bodies, and with them credentials.
    let targets = Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("navarch", level);
    // It logs each failed request without saying whose. The caller reports the failure, with its object.
    let targets = targets.with_target("kube_client::client::builder", LevelFilter::OFF);
    let colour = Stream::Stderr.is_coloured();
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_ansi(colour).with_target(false);
    Ok(tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(targets).try_init()?)
}

fn level(name: &str) -> anyhow::Result<LevelFilter> {
    if name.is_empty() {
        return Ok(LevelFilter::INFO);
    }
    name.parse().map_err(|_| bad_input(anyhow!("NAVARCH_LOG is {name:?}; use off, error, warn, info, debug or trace")))
}
