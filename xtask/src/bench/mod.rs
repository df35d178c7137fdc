//! Measures any hub that speaks Karmada's API, from outside.
//!
//! A benchmark knows its hub only by that API, the API server's metrics and `/proc`. The figures go to standard output
//! as one JSON object, and each phase's also to standard error as it ends. They include the CPU of this process, the
//! driver, which shares the machine with the hub.

mod api;
mod arrivals;
mod figures;
mod hub;
mod light;
mod narrow;
mod temporary_fleet;
mod usage;
mod wait;
mod wide;
mod workload;
mod writes;

use std::num::NonZeroUsize;

use anyhow::{Context, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use self::hub::{Hub, Restart};
use self::temporary_fleet::TemporaryFleet;
use crate::bench_args::Benchmark;

/// What is left to do once the figures are printed.
enum Afterwards {
    Stop,
    /// These members go on serving until the user interrupts.
    Keep(light::Fleet),
}

pub fn run(benchmark: &Benchmark) -> anyhow::Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("This driver is not optimised, and may be the limit. `cargo xtask bench` runs one that is.");
    }
    // Each light member has a listener, and a connection for each watch over HTTP/1.1.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).context("cannot allow more open files")?;

    let (args, shape): (_, &[&str]) = match benchmark {
        Benchmark::Narrow(narrow) => (&narrow.hub, &["--no-nodes"]),
        Benchmark::Wide(wide) => (&wide.hub, &["--members", "0"]),
    };
    let runtime = runtime()?;
    if let Some(dir) = &args.dir {
        let restart = args.restart.as_deref().map(Restart::Command);
        return runtime.block_on(until_interrupted(async { measure(benchmark, Hub::open(dir, restart).await?).await }));
    }

    let program = args.program.clone().map_or_else(|| crate::build(&[]), Ok)?;
    let fleet = TemporaryFleet::new(program)?;
    let outcome = runtime.block_on(until_interrupted(async {
        fleet.up(shape).await?;
        measure(benchmark, Hub::open(fleet.dir(), Some(Restart::Fleet(&fleet))).await?).await
    }));
    drop(fleet);
    outcome
}

/// Half of the cores at most, since idle workers that look for tasks take CPU from the hub.
fn runtime() -> anyhow::Result<tokio::runtime::Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(cores.div_ceil(2)).enable_all().build()?)
}

async fn measure(benchmark: &Benchmark, hub: Hub<'_>) -> anyhow::Result<Afterwards> {
    match benchmark {
        Benchmark::Narrow(args) => narrow::measure(&hub, args).await?.print()?,
        Benchmark::Wide(args) => {
            let (report, members) = wide::measure(&hub, args).await?;
            report.print()?;
            if args.keep {
                eprintln!("Running until Ctrl-C. The kubeconfig is {}", hub.kubeconfig.display());
                return Ok(Afterwards::Keep(members));
            }
        }
    }
    Ok(Afterwards::Stop)
}

/// From the first poll on, these signals no longer end the process, so the caller gets to clean up.
async fn until_interrupted(measuring: impl Future<Output = anyhow::Result<Afterwards>>) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupted = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    };
    let afterwards = tokio::select! {
        biased;
        () = interrupted() => return Err(anyhow!("interrupted")),
        afterwards = measuring => afterwards?,
    };
    if let Afterwards::Keep(_members) = afterwards {
        interrupted().await;
    }
    Ok(())
}
