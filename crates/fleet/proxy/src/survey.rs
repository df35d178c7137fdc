//! The causes of many workloads' faults at once, for `status` and the dashboard.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use navarch_inspect::{Causes, Status, to_diagnose};
use navarch_runtime::{Client, ObjectRef};

use crate::cause::{self, Finding};

const CONCURRENCY: usize = 8;
/// How long `status` waits for members. What has not answered by then goes without its cause.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// A pod that is only starting or ending has these.
const PASSING: [&str; 3] = ["Starting", "NotReady", "Terminating"];

/// Asks the members about the worst copies.
pub async fn add_causes(hub: &Client, status: &mut Status) {
    let mut causes = Causes::new();
    let found = find_each(hub, to_diagnose(&status.workloads)).take_until(tokio::time::sleep(TIME_LIMIT));
    for (object, finding) in found.collect::<Vec<_>>().await {
        causes.entry(object).or_default().extend(brief(&finding).map(|cause| (finding.cluster, cause)));
    }
    status.add_causes(&causes);
}

/// Each of `copies` is an object and a cluster. They come as they answer, so a slow cluster holds up no other.
pub fn find_each(hub: &Client, copies: Vec<(ObjectRef, String)>) -> impl Stream<Item = (ObjectRef, Finding)> {
    let ask = move |(object, cluster): (ObjectRef, String)| async move {
        let finding = cause::find(hub, &object, &[cluster]).await.pop()?;
        Some((object, finding))
    };
    stream::iter(copies).map(ask).buffer_unordered(CONCURRENCY).filter_map(std::future::ready)
}

/// The most telling cause. One that is known from an Event, such as a failed probe, may be part of a sound start.
pub fn brief(finding: &Finding) -> Option<navarch_inspect::Cause> {
    let cause = finding.causes.first()?;
    let may_pass = PASSING.contains(&cause.reason.as_str()) || (cause.time.is_some() && cause.reason != "FailedCreate");
    Some(navarch_inspect::Cause { summary: cause.summary.clone(), is_fault: !may_pass })
}
