//! Runs a fleet of Kubernetes clusters from one binary.
//!
//! This crate holds flags, wiring and printing only. Results go to standard output, progress and errors to standard
//! error, and [`exit`] decides the exit status.

mod across;
mod commands;
mod confirm;
mod connection;
#[cfg(test)]
mod conventions;
mod daemon;
mod duration;
mod encryption;
mod exit;
mod help;
mod logging;
mod object;
mod output;
mod plugin;
mod probing;
mod report;
mod skips;
mod streaming;
mod style;
mod table;
mod terminal;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser};

/// Building and dropping JSON trees is much of the controllers' work, and glibc's allocator would take a third of their time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "Examples:
  navarch up
  navarch status
  navarch get pods -A
  navarch explain deploy/web

`navarch help COMMAND` shows a command's flags and examples.
Exit status: 0 for success, 1 for a failed job, 2 for bad input.";

/// Runs a fleet of Kubernetes clusters from one binary
#[derive(Parser)]
#[command(name = "navarch", version, max_term_width = help::WIDTH, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    style::init();
    let arguments = Vec::from_iter(std::env::args_os());
    let mut command = match plugin::Name::of(arguments.first()) {
        plugin::Name::Navarch => help::group_by_job(Cli::command()),
        plugin::Name::Plugin => plugin::dress(help::group_by_job(Cli::command())),
        plugin::Name::Completer => {
            let words = Vec::from_iter(arguments.iter().skip(1).map(|word| word.to_string_lossy().into_owned()));
            return exit::report(output::print(&plugin::complete(Cli::command(), &words)));
        }
    };
    let parsed = command.try_get_matches_from_mut(arguments).and_then(|matches| Cli::from_arg_matches(&matches));
    // A process that runs for months need not hold every command's help.
    drop(command);
    exit::report(run(parsed.unwrap_or_else(|error| error.exit())))
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // By default, a busy thread would run 61 tasks before it noticed an answer.
    builder.event_interval(7);
    if cli.command.is_light() {
        builder.worker_threads(1);
    }
    let runtime = builder.enable_all().build().context("cannot start the async runtime")?;
    let result = runtime.block_on(cli.command.run());
    // A blocking task, such as a name lookup that hangs, must not hold up the exit.
    runtime.shutdown_background();
    result
}
