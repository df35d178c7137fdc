//! Runs a fleet of Kubernetes clusters from one binary.
//!
//! This crate holds flags, wiring and printing only. Results go to standard output, progress and errors to standard
//! error, and [`exit`] decides the exit status.

mod commands;
mod connection;
mod daemon;
mod duration;
mod exit;
mod logging;
mod object;
mod output;
mod probing;
mod report;
mod skips;
mod table;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

/// Runs a fleet of Kubernetes clusters from one binary
#[derive(Parser)]
#[command(name = "navarch", version, max_term_width = 100, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    exit::report(run(Cli::parse()))
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if cli.command.is_light() {
        builder.worker_threads(1);
    }
    let runtime = builder.enable_all().build().context("cannot start the async runtime")?;
    let result = runtime.block_on(cli.command.run());
    // A blocking task, such as a name lookup that hangs, must not hold up the exit.
    runtime.shutdown_background();
    result
}
