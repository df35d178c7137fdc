//! `navarch rollout status`: the stages, once or until the rollout ends.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use navarch_api::rollout::{ClusterState, Phase, RolloutStatus};

use super::Common;
use super::subject::{Edits, POLL, Subject};
use crate::{duration, output, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,

    /// Follow the rollout to its end, and fail if it does [default: true on a terminal, without -o]
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    watch: Option<bool>,

    /// Follow the rollout, and fail if it has not ended after this long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (common, format) = (&args.common, args.common.output.format);
    let mut screen = Screen { is_terminal: std::io::stdout().is_terminal(), shown: String::new() };
    let mut subjects = common.subjects(Edits::Awaited).await?;
    let print =
        |subjects: &[Subject]| common.print(&Vec::from_iter(subjects.iter().map(|it| &it.rollout)), || draw(subjects));
    if !args.watch.unwrap_or(args.timeout.is_some() || (screen.is_terminal && format.is_none())) {
        return print(&subjects);
    }
    let started = Instant::now();
    while !subjects.is_empty() {
        if format.is_none() {
            screen.show(draw(&subjects))?;
        }
        let having = |wanted| subjects.iter().find(|it| outcome(&it.rollout.status) == wanted);
        let (failed, pending) = (having(Outcome::Failed), having(Outcome::Pending));
        let is_late = args.timeout.is_some_and(|timeout| !timeout.is_zero() && started.elapsed() >= timeout);
        if failed.is_some() || pending.is_none() || is_late {
            format.map_or(Ok(()), |_| print(&subjects))?;
            return match (failed, pending) {
                (Some(it), _) => Err(anyhow!("{}: {}", it.id(), it.rollout.status.summary())),
                (None, Some(it)) => {
                    let summary = it.rollout.status.summary();
                    Err(anyhow!("the rollout of {} has not ended in time: {summary}", it.id()))
                }
                (None, None) => Ok(()),
            };
        }
        tokio::time::sleep(POLL).await;
        subjects = refresh(subjects).await?;
    }
    Ok(())
}

#[derive(PartialEq)]
enum Outcome {
    Pending,
    Complete,
    Failed,
}

fn outcome(status: &RolloutStatus) -> Outcome {
    let mut clusters = status.stages.iter().flat_map(|stage| &stage.clusters);
    match (&status.settling, status.phase) {
        (Some(settling), _) if settling.is_stalled() => Outcome::Failed,
        (Some(_), _) => Outcome::Pending,
        (None, Phase::Failed | Phase::RolledBack) => Outcome::Failed,
        (None, Phase::Complete) if status.failed_clusters().next().is_some() => Outcome::Failed,
        (None, Phase::Complete) if clusters.all(|it| it.state == ClusterState::Done) => Outcome::Complete,
        _ => Outcome::Pending,
    }
}

fn draw(subjects: &[Subject]) -> String {
    Vec::from_iter(subjects.iter().map(|it| report::rollout(&it.rollout))).join("\n")
}

/// Leaves out the deletions that have ended.
async fn refresh(subjects: Vec<Subject>) -> anyhow::Result<Vec<Subject>> {
    let mut remaining = Vec::new();
    for mut subject in subjects {
        let id = subject.id();
        match subject.latest().await {
            Ok(Some(next)) => subject.rollout = next,
            Ok(None) if subject.rollout.status.latest().is_some_and(|latest| latest.is_deletion()) => {
                output::note(&format!("{id} is being removed from its last cluster, or has been"));
                continue;
            }
            Ok(None) => bail!("{id} is no longer under a rollout policy"),
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(error).with_context(|| format!("cannot read the rollout of {id}")),
        }
        remaining.push(subject);
    }
    Ok(remaining)
}

struct Screen {
    is_terminal: bool,
    shown: String,
}

impl Screen {
    /// A terminal gets each picture in place of the last, and anything else gets one after the other.
    fn show(&mut self, picture: String) -> anyhow::Result<()> {
        if picture == self.shown {
            return Ok(());
        }
        let text = match (self.is_terminal, self.shown.lines().count()) {
            // Wrapping is off meanwhile, so that each line takes one row.
            (true, rows) => format!("{}\x1b[J\x1b[?7l{picture}\x1b[?7h", "\x1b[A".repeat(rows)),
            (false, 0) => picture.clone(),
            (false, _) => format!("\n{picture}"),
        };
        self.shown = picture;
        output::print(&text)
    }
}
