//! The text of `plan`, `explain`, `status` and `doctor`: compact, aligned and plain.

mod autoscaling;
mod cause;
mod comment;
mod describe;
mod diff;
mod doctor;
mod drift;
mod length;
mod markdown;
mod migration;
mod outlook;
mod rollout;
mod status;
mod story;

use navarch_api::abridge;
use navarch_inspect::{Action, DeliveryState, Explanation, Plan, State, Story};
use serde::Serialize;

pub use self::cause::{causes, repairs};
pub use self::comment::comment;
pub use self::describe::{describe, seen};
pub use self::doctor::doctor;
pub use self::drift::drift;
use self::length::ClusterRow;
pub use self::length::Length;
pub use self::migration::{findings, migration};
pub use self::outlook::outlook;
pub use self::rollout::{history as rollout_history, rollout};
pub use self::status::status;
use crate::exit::bad_input;
use crate::output::{self, Output, printable};
use crate::table::Table;

/// Writes warnings to standard error, and the result in the format asked for.
pub fn print<T: Serialize>(
    output: &Output,
    result: &T,
    warnings: &[String],
    text: impl FnOnce(&T) -> String,
) -> anyhow::Result<()> {
    warn(warnings);
    match output.format {
        Some(format) => format.print(result),
        None => output::print(&text(result)),
    }
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
}

pub fn error(error: navarch_inspect::Error) -> anyhow::Error {
    if error.is_bad_input() { bad_input(error) } else { error.into() }
}

pub fn plan(plan: &Plan, length: Length) -> String {
    let (brief, full): (Vec<_>, Vec<_>) = plan.stories().partition(|story| fits_one_line(story));
    let mut sections: Vec<_> = full.into_iter().map(|story| story::tell(story, length)).collect();
    if !brief.is_empty() {
        let mut table = Table::default().indented(2);
        brief.iter().for_each(|story| table.row([story.id.to_string(), story::one_line(story)]));
        sections.push(format!("Without a policy:\n{table}"));
    }
    sections.extend(hub_table(plan).map(|table| format!("On the hub:\n{table}")));
    if is_comparison(plan) {
        sections.push(summary(plan));
    } else if sections.is_empty() {
        sections.push("Nothing to place: the files hold no object that a policy could select.\n".into());
    }
    sections.join("\n")
}

fn hub_table(plan: &Plan) -> Option<Table> {
    let changes = plan.hub.as_ref().filter(|changes| !changes.is_empty())?;
    let mut table = Table::default().indented(2);
    changes.iter().for_each(|change| table.row([verb(change.action), &change.id.to_string()]));
    Some(table)
}

/// Whether the plan tells of changes, and not only of where things go.
fn is_comparison(plan: &Plan) -> bool {
    plan.hub.is_some() || plan.stories().any(|story| story.changes.is_some())
}

fn fits_one_line(story: &Story) -> bool {
    let is_plain = story.clusters.iter().all(|copy| copy.overrides.is_empty() && copy.blocked.is_none());
    let stays = story.clusters.is_empty() || matches!(story.state, State::Synced | State::Dependency);
    story.policy.is_none() && is_plain && stays && story.warnings.is_empty() && story.changes.iter().all(Vec::is_empty)
}

fn summary(plan: &Plan) -> String {
    let counts = tally(|action| plan.count(action));
    match (counts.is_empty(), plan.changes_anything()) {
        (true, false) => "No changes.\n".into(),
        (true, true) => "No changes in the clusters.\n".into(),
        (false, _) => format!("In the clusters: {counts}.\n"),
    }
}

/// Such as `2 to create, 1 to delete`. Empty if there is nothing to do.
fn tally(count: impl Fn(Action) -> usize) -> String {
    let actions = [Action::Create, Action::Update, Action::Delete, Action::Hold, Action::Release, Action::Lose];
    let counts = actions.map(|action| (count(action), verb(action)));
    let parts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, verb)| format!("{count} to {verb}"));
    Vec::from_iter(parts).join(", ")
}

pub fn explanation(explanation: &Explanation, length: Length) -> String {
    let mut table = Table::new(&["CLUSTER", "DELIVERY", "DETAIL"]).indented(2);
    let mut deliveries = Vec::from_iter(&explanation.delivery);
    if length.cuts(deliveries.len()) {
        deliveries.sort_by_key(|delivery| delivery.state);
    }
    let rows = deliveries.into_iter().map(|delivery| {
        let sort = state(delivery.state);
        ClusterRow { cluster: &delivery.cluster, sort, cells: vec![sort.into(), delivery.message.clone()] }
    });
    length.add_rows(&mut table, rows.collect());
    let story = match &explanation.progress {
        Some(progress) => {
            let standing = line(2, &format!("Rollout: {}", progress.message));
            format!("{}\n{standing}{}", story::without_stages(&explanation.story, length), rollout::progress(progress))
        }
        None => story::tell(&explanation.story, length),
    };
    let text = if explanation.delivery.is_empty() { story } else { format!("{story}\n{table}") };
    text + &autoscaling::autoscaling(&explanation.autoscaling)
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Create => "create",
        Action::Update => "update",
        Action::Delete => "delete",
        Action::Hold => "hold",
        Action::Release => "release",
        Action::Lose => "lose",
    }
}

fn state(state: DeliveryState) -> &'static str {
    match state {
        DeliveryState::Failed => "Failed",
        DeliveryState::ClusterNotReady => "ClusterNotReady",
        DeliveryState::Unhealthy => "Unhealthy",
        DeliveryState::Stuck => "Stuck",
        DeliveryState::Updating => "Updating",
        DeliveryState::Pending => "Pending",
        DeliveryState::Held => "Held",
        DeliveryState::Applied => "Applied",
        DeliveryState::Healthy => "Healthy",
    }
}

fn line(indent: usize, text: &str) -> String {
    format!("{}{}\n", " ".repeat(indent), printable(text).trim_end())
}

/// Joins the first few, since a fleet can have hundreds of clusters.
fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 6;
    abridge(names, SHOWN)
}

fn counted(count: impl Into<i64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
