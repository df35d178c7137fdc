//! `navarch logs`: the logs of every pod of a workload, in every member. The flags are `kubectl`'s.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use jiff::Timestamp;
use navarch_proxy::fanout::{Side, Update};
use navarch_proxy::logs::{self, Chunk, Containers, Options, Origin, Request, Since};
use navarch_proxy::pods::Target;

use crate::across::{self, Across};
use crate::exit::bad_input;
use crate::output::{self, printable};
use crate::style::{self, Stream};
use crate::{duration, streaming};

/// As in `kubectl`.
const TAIL_WITH_SELECTOR: i64 = 10;

const EXAMPLES: &str = "Each line starts with [CLUSTER/POD/CONTAINER]. With -f, pods that start or restart later are \
followed too, and a pod or a Job is followed until it ends.

Examples:
  navarch logs deploy/web -n shop -f
  navarch logs deploy/web -n shop --previous --tail 20
  navarch logs -l app=web -n shop --all-containers --since 10m -C eu-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A pod, or a workload such as deploy/web for all its pods
    #[arg(value_name = "POD|KIND/NAME", required_unless_present = "selector", conflicts_with = "selector")]
    target: Option<String>,

    /// The same as -c
    #[arg(value_name = "CONTAINER", conflicts_with_all = ["container", "all_containers"])]
    container_word: Option<String>,

    /// Read the pods that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,

    /// The container or init container [default: the pod's default, and an init container that fails]
    #[arg(short, long, value_name = "NAME", conflicts_with = "all_containers")]
    container: Option<String>,

    /// Read every container, also init containers
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    all_containers: Option<bool>,

    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,

    /// Read each container's run before its last restart
    #[arg(short, long)]
    previous: bool,

    /// Start with this many of each log's last lines, or all with -1 [default: all, or 10 with -l]
    #[arg(long, value_name = "LINES", allow_negative_numbers = true, value_parser = value_parser!(i64).range(-1..))]
    tail: Option<i64>,

    /// Print only lines that are newer than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = duration::positive, conflicts_with = "since_time")]
    since: Option<Duration>,

    /// Print only lines from this time on, such as 2026-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    since_time: Option<Timestamp>,

    /// Print each line's time
    #[arg(long)]
    timestamps: bool,

    /// Print at most this much of each log
    #[arg(long, value_name = "BYTES", conflicts_with = "follow", value_parser = value_parser!(u64).range(1..))]
    limit_bytes: Option<u64>,

    /// Say where each line is from [default: true, unless one container of a named pod in one cluster is read]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    prefix: Option<bool>,

    /// Follow at most this many logs at a time
    #[arg(long, value_name = "COUNT", default_value_t = 500, value_parser = value_parser!(u32).range(1..=100_000))]
    max_log_requests: u32,

    /// `kubectl` needs this for what navarch always does.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, value_parser = ["true"])]
    all_pods: Option<Option<String>>,

    #[command(flatten)]
    across: Across,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let target = match &args.target {
        Some(word) => Target::parse(word).map_err(bad_input)?,
        None => Target::Selector(args.selector.clone().unwrap_or_default()),
    };
    let containers = match args.container.clone().or(args.container_word.clone()) {
        Some(name) => Containers::Named(name),
        None if args.all_containers == Some(true) => Containers::All,
        None => Containers::Default,
    };
    let options = Options {
        previous: args.previous,
        timestamps: args.timestamps,
        tail: args.tail.or(args.selector.as_ref().map(|_| TAIL_WITH_SELECTOR)).and_then(|lines| lines.try_into().ok()),
        since: args.since.map(Since::Ago).or(args.since_time.map(Since::Time)),
        limit_bytes: args.limit_bytes,
    };
    let (hub, namespace) = args.across.connect().await?;
    let members = args.across.members(&hub, Side::Members, &namespace).await?;
    ensure!(members.count() > 0, "no cluster has joined; add one with `navarch join NAME --cluster-kubeconfig FILE`");
    let is_one_log = target.is_pod() && members.count() == 1 && !matches!(containers, Containers::All);
    let printer = Printer { prefix: args.prefix.unwrap_or(!is_one_log), is_terminal: std::io::stdout().is_terminal() };
    let request = Request { target, namespace, containers, options, timeout: args.across.timeout };

    // A previous run writes no more.
    let follows = args.follow && !args.previous;
    let produce = async |out| match follows {
        true => logs::follow(&members, &request, args.max_log_requests as usize, out).await,
        false => logs::read(&members, &request, out, across::on_delay).await,
    };
    let Some(outcome) = streaming::print(produce, move |update| Ok(printer.render(update))).await? else {
        return Ok(());
    };
    if follows { across::report_end(&outcome.failures) } else { across::report_failures(&outcome.failures) }?;
    ensure!(outcome.found, "found no {} in namespace {}", request.target, request.namespace);
    Ok(())
}

struct Printer {
    prefix: bool,
    /// A file or a pipe gets the log's own bytes.
    is_terminal: bool,
}

impl Printer {
    fn render(&self, update: Update<Chunk>) -> Vec<u8> {
        let mut text = Vec::new();
        match update {
            Update::Item(Chunk { origin, lines }) => {
                let prefix = if self.prefix { prefix(&origin) } else { String::new() };
                for line in lines.split_inclusive(|byte| *byte == b'\n') {
                    text.extend_from_slice(prefix.as_bytes());
                    match self.is_terminal {
                        true => text.extend_from_slice(harmless(line).as_bytes()),
                        false => text.extend_from_slice(line),
                    }
                }
            }
            Update::Note(note) => output::note(&note),
            Update::Settled => {}
        }
        text
    }
}

fn prefix(Origin { cluster, pod, container }: &Origin) -> String {
    Stream::Stdout.paint(style::HEADING, &printable(&format!("[{cluster}/{}/{container}]", pod.name))) + " "
}

/// The line without its colours, and with other control characters but tabs spelt out.
fn harmless(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let plain = anstream::adapter::strip_str(line.trim_end_matches(['\r', '\n'])).to_string();
    Vec::from_iter(plain.split('\t').map(printable)).join("\t") + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_cannot_drive_the_terminal() {
        assert_eq!(super::harmless(b"\x1b[31mred\x1b[0m\tx\x1b]0;title\x07\ry\r\n"), "red\tx\\ry\n");
    }
}
