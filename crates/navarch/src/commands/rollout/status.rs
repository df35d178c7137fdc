//! `navarch rollout status`: the stages, once or until the rollout ends.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use navarch_api::rollout::{Phase, StagedRollout};

use super::{Common, POLL, Subject};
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
    let (subject, format) = (Subject::of(&args.common).await?, args.common.output.format);
    let id = &subject.target.id;
    let draw = |rollout: &StagedRollout| report::rollout(id, &rollout.status);
    let mut screen = Screen { is_terminal: std::io::stdout().is_terminal(), shown: String::new() };
    let mut rollout = subject.current().await?;
    if !args.watch.unwrap_or(args.timeout.is_some() || (screen.is_terminal && format.is_none())) {
        return report::print(&args.common.output, &rollout, &[], draw);
    }
    let started = Instant::now();
    loop {
        if format.is_none() {
            screen.show(draw(&rollout))?;
        }
        let has_ended = matches!(rollout.status.phase, Phase::Complete | Phase::Failed | Phase::RolledBack);
        if has_ended || args.timeout.is_some_and(|timeout| !timeout.is_zero() && started.elapsed() >= timeout) {
            format.map_or(Ok(()), |format| format.print(&rollout))?;
            ensure!(has_ended, "the rollout of {id} has not ended in time: {}", rollout.status.message);
            ensure!(rollout.status.phase == Phase::Complete, "{id}: {}", rollout.status.message);
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
        match subject.target.rollout(&subject.client).await {
            Ok(Some(next)) => rollout = next,
            Ok(None) if rollout.status.latest().is_some_and(|latest| latest.is_deletion()) => {
                output::note(&format!("{id} is being removed from its last cluster, or has been"));
                return Ok(());
            }
            Ok(None) => bail!("{id} is no longer under a rollout policy"),
            Err(navarch_inspect::Error::Hub { source, .. }) if source.is_transient() => {}
            Err(error) => return Err(error.into()),
        }
    }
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
