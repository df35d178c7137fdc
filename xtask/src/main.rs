//! Chores of building, measuring and releasing navarch: `cargo xtask --help`.

#[cfg(feature = "bench")]
mod bench;
#[cfg_attr(not(feature = "bench"), allow(dead_code))]
mod bench_args;
mod oci;
mod program;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use clap::Parser;
use serde_json::Value;

use crate::bench_args::Benchmark;
use crate::oci::{File, Image, Reference};
use crate::program::Program;

/// Where `navarch` looks for the authorities that it trusts, and where Debian keeps them.
const CA_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Keeps glibc to the two ways of looking a name up that it has built in. A pod's `hostAliases` come first.
const NSSWITCH: &str = "hosts: files dns\n";
/// Only the last crate needs this, so the others are shared with an ordinary release build.
const STATIC: [&str; 2] = ["-C", "target-feature=+crt-static"];
const PROGRAMS: &str = "/usr/local/bin";

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Write navarch's container image as an OCI archive, and print its digest
    Image(ImageArgs),
    /// Measure a hub that speaks Karmada's API, and print the figures as JSON
    #[command(subcommand)]
    Bench(Benchmark),
}

#[derive(clap::Args)]
struct ImageArgs {
    /// The name under which the image is loaded, with its registry and tag
    #[arg(long, value_name = "IMAGE", default_value = concat!("localhost/navarch:v", env!("CARGO_PKG_VERSION")))]
    name: Reference,

    /// The archive to write
    #[arg(long, value_name = "FILE", default_value = "target/navarch-image.tar")]
    output: PathBuf,

    /// A statically linked navarch [default: make a static release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,

    /// The PEM certificates that navarch trusts where no CA is given
    #[arg(long, value_name = "FILE", default_value = CA_ROOTS)]
    ca_roots: PathBuf,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Image(args) => image(args),
        #[cfg(feature = "bench")]
        Task::Bench(benchmark) => bench::run(&benchmark),
        #[cfg(not(feature = "bench"))]
        Task::Bench(_) => run_optimised(),
    }
}

/// Replaces this process with a release build that has the benchmarks, under the same arguments.
#[cfg(not(feature = "bench"))]
fn run_optimised() -> anyhow::Result<()> {
    use std::os::unix::process::CommandExt;

    let mut cargo = cargo();
    cargo.args(["run", "--release", "--locked", "--package", "xtask", "--features", "bench", "--"]);
    Err(cargo.args(std::env::args_os().skip(1)).exec()).context("cannot run cargo")
}

fn image(args: ImageArgs) -> anyhow::Result<()> {
    let roots = read(&args.ca_roots).context("name a file of CA certificates with --ca-roots")?;
    let program = Program::read(&args.binary.map_or_else(|| build(&STATIC), Ok)?)?;
    let files = vec![
        File::program(format!("{PROGRAMS}/navarch"), program.content),
        File::data(CA_ROOTS, roots),
        File::data("/etc/nsswitch.conf", NSSWITCH.into()),
    ];
    let environment = vec![format!("PATH={PROGRAMS}")];
    let image = Image { name: args.name, architecture: program.architecture, environment, files };
    let (archive, digest) = image.archive()?;
    let folder = args.output.parent().unwrap_or(Path::new(""));
    let written = fs::create_dir_all(folder).and_then(|()| fs::write(&args.output, &archive));
    written.with_context(|| format!("cannot write {}", args.output.display()))?;
    eprintln!("Wrote {} ({} MiB)", args.output.display(), archive.len().div_ceil(1 << 20));
    println!("{digest}");
    Ok(())
}

/// Makes a release build with these further flags for rustc, and returns where cargo put it.
fn build(flags: &[&str]) -> anyhow::Result<PathBuf> {
    let mut cargo = cargo();
    cargo.args(["rustc", "--release", "--locked", "--package", "navarch", "--bin", "navarch"]);
    cargo.args(["--message-format=json-render-diagnostics", "--"]).args(flags);
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map_while(Result::ok);
    let built = messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from)).last();
    built.context("cargo did not say what it built")
}

fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
