//! Requests that pass through all of a hub: its API server, etcd, navarch's webhooks and the Cluster API.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

const PACE: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Sends requests to whatever `hub` returns for as long as `work` runs, and fails the test if one is refused.
pub fn none_refused_during(hub: impl Fn() -> Api + Sync, work: impl FnOnce()) {
    send_during(hub, work, |request| request());
}

/// The same while API servers are replaced. At its very end one answers with Retry-After, or closes an idle HTTP/1.1
/// connection. A request that meets that is sent once more, which must succeed.
pub fn none_refused_during_rollouts(hub: &Api, work: impl FnOnce()) {
    let is_parting = |error: &anyhow::Error| {
        ["apiserver is shutting down", "connection closed before"].iter().any(|it| format!("{error:#}").contains(it))
    };
    let ask = |request: Request| match request() {
        Some(error) if is_parting(&error) => {
            eprintln!("sending a request again: {error:#}");
            std::thread::sleep(RETRY_AFTER);
            request()
        }
        answer => answer,
    };
    send_during(|| hub.clone(), work, ask);
}

/// Returns the refusal, if any.
type Request<'a> = &'a dyn Fn() -> Option<anyhow::Error>;

fn send_during(
    hub: impl Fn() -> Api + Sync,
    work: impl FnOnce(),
    ask: impl Fn(Request) -> Option<anyhow::Error> + Sync,
) {
    hub().apply(&policy("traffic", "ConfigMap/none", "{}"));
    let is_over = AtomicBool::new(false);
    let send = || {
        let (mut rounds, mut refusals) = (0, Vec::new());
        while !is_over.load(Ordering::Relaxed) {
            rounds += 1;
            let (hub, change) = (hub(), json!({"metadata": {"annotations": {"round": rounds.to_string()}}}));
            let answers = [
                ask(&|| hub.try_patch("propagationpolicy", "traffic", change.clone()).err()),
                ask(&|| hub.list("clusters").err()),
            ];
            refusals
                .extend(answers.into_iter().flatten().map(|error| format!("{}: {error:#}", jiff::Timestamp::now())));
            std::thread::sleep(PACE);
        }
        (rounds, refusals)
    };
    let (rounds, refusals) = std::thread::scope(|scope| {
        let sender = scope.spawn(send);
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        worked.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        sender.join().unwrap()
    });
    assert!(rounds > 10 && refusals.is_empty(), "of {rounds} rounds: {refusals:#?}");
    eprintln!("no request refused in {rounds} rounds");
}
