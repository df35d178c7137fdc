//! A rollout's stages: as they stand, and as any change would go through them.

use navarch_api::rollout::{ClusterState, Phase, RolloutStatus, StageState, StageStatus, StagedRollout};
use navarch_planner::rollout::Outline;

use super::{line, some_of};
use crate::table::Table;

pub fn rollout(rollout: &StagedRollout) -> String {
    let (status, mut facts) = (&rollout.status, Table::default().indented(2));
    facts.row(["Policy:", &format!("{} {}", status.policy.kind, status.policy.name)]);
    facts.row(["Phase:", &format!("{:?}", status.phase)]);
    if let Some(latest) = status.latest().filter(|_| rollout.is_release()) {
        facts.row(["Objects:", &latest.parts.len().to_string()]);
    }
    if rollout.is_release() && status.phase == Phase::AwaitingApproval {
        facts
            .row(["Next:", &format!("navarch rollout approve {} --revision {}", rollout.arguments(), status.revision)]);
    }
    format!("{}{facts}\n{}", line(0, &format!("{}: {}", rollout.object(), status.summary())), progress(status))
}

/// The newest revision comes last, where a terminal leaves it in view.
pub fn history(rollout: &StagedRollout) -> String {
    let (status, mut text) = (&rollout.status, line(0, &rollout.object().to_string()));
    if status.history.is_empty() {
        text += &line(2, "no revision has been recorded yet");
    }
    for entry in &status.history {
        text += "\n";
        text += &line(2, &format!("Revision {}, {}: {}", entry.revision, entry.time, entry.outcome(status)));
        let requests = rollout.spec.log.iter().filter(|request| request.revision == entry.revision);
        text.extend(entry.changes.iter().cloned().chain(requests.map(ToString::to_string)).map(|it| line(4, &it)));
    }
    text
}

pub fn progress(status: &RolloutStatus) -> Table {
    let mut table = Table::new(&["STAGE", "STATE", "DONE", "CLUSTERS", "WAITS FOR"]).indented(2);
    for stage in &status.stages {
        table.row([&stage.name, &format!("{:?}", stage.state), &bar(stage), &clusters(stage), &stage.waits_for]);
    }
    table
}

fn bar(stage: &StageStatus) -> String {
    const WIDTH: usize = 10;
    let (done, all) = (stage.clusters.iter().filter(|it| it.state == ClusterState::Done).count(), stage.clusters.len());
    let filled = (done * WIDTH).checked_div(all).unwrap_or(if stage.state == StageState::Done { WIDTH } else { 0 });
    format!("[{}{}] {done}/{all}", "#".repeat(filled), ".".repeat(WIDTH - filled))
}

/// Those that something is happening to come first, since a long list is cut.
fn clusters(stage: &StageStatus) -> String {
    let (busy, quiet): (Vec<_>, Vec<_>) =
        stage.clusters.iter().partition(|it| !matches!(it.state, ClusterState::Done | ClusterState::Waiting));
    let busy = busy.iter().map(|it| format!("{} ({})", it.name, format!("{:?}", it.state).to_lowercase()));
    listed(&busy.chain(quiet.iter().map(|it| it.name.clone())).collect::<Vec<_>>())
}

pub fn outline(stages: &[Outline]) -> Table {
    let mut table = Table::new(&["STAGE", "CLUSTERS", "WAITS FOR"]).indented(2);
    for stage in stages {
        let pace = stage.max_concurrent.map(|limit| format!(" ({limit} at a time)")).unwrap_or_default();
        let waits = if stage.waits_for.is_empty() { "nothing".into() } else { stage.waits_for.join(", then ") };
        table.row([&stage.name, &(listed(&stage.clusters) + &pace), &waits]);
    }
    table
}

fn listed(names: &[String]) -> String {
    if names.is_empty() { "-".into() } else { some_of(names) }
}
