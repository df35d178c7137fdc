//! `navarch rollout history`: the last revisions, and what people asked of each.

use navarch_api::ObjectRef;
use navarch_api::rollout::{HistoryEntry, LogEntry};
use serde::Serialize;

use super::Common;
use super::subject::Edits;
use crate::report;

#[derive(Serialize)]
struct History<'a> {
    #[serde(flatten)]
    id: ObjectRef,
    revisions: &'a [HistoryEntry],
    requests: &'a [LogEntry],
}

pub async fn run(common: Common) -> anyhow::Result<()> {
    let subjects = common.subjects(Edits::Awaited).await?;
    let histories = subjects.iter().map(|it| History {
        id: it.id(),
        revisions: &it.rollout.status.history,
        requests: &it.rollout.spec.log,
    });
    let text = || Vec::from_iter(subjects.iter().map(|it| report::rollout_history(&it.rollout))).join("\n");
    common.print(&Vec::from_iter(histories), text)
}
