//! The hub's side of a Pull cluster: asks its agent to measure, through an annotation of the workload's Work, and reads
//! the answer from that Work's status.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use navarch_api::Time;
use navarch_api::autoscaling::FederatedHpa;
use navarch_api::autoscaling::report::{AgentReport, REQUEST, Report, Request};
use navarch_api::cluster::ClusterSyncMode;
use navarch_planner::StoredWork;
use navarch_planner::autoscale::Answer;
use navarch_runtime::{Error, Key, Next, Patch, Queue};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::{Autoscaling, PERIOD};
use crate::resources::WORKS;
use crate::works::Works;

const LONGEST_SILENCE: SignedDuration = SignedDuration::from_mins(2);
const FIRST_REPORT_TIME: SignedDuration = SignedDuration::from_secs(40);
const JUST_ASKED: &str = "its agent has only just been asked";
const UNANSWERED: &str =
    "its agent does not answer; check that it runs, reaches its API server and is as new as the hub";

/// When a report was made by the agent's clock, and when by the hub's.
pub type Heard = (Time, Timestamp);

/// Since when each agent has owed its first report, by cluster.
#[derive(Default)]
pub struct Awaited(BTreeMap<String, Timestamp>);

impl Awaited {
    /// Takes in a pass's answers, and rewords those of the agents that are overdue.
    pub fn update(&mut self, answers: &mut [Answer], now: Timestamp) {
        let earlier = std::mem::take(&mut self.0);
        for answer in answers.iter_mut().filter(|it| it.report.as_ref().is_err_and(|why| why == JUST_ASKED)) {
            let since = earlier.get(&answer.cluster).copied().unwrap_or(now);
            self.0.insert(answer.cluster.clone(), since);
            if now.duration_since(since) >= FIRST_REPORT_TIME {
                answer.report = Err(UNANSWERED.into());
            }
        }
    }

    /// Whether a first report is still to be expected, so that a lack of metrics is no fault yet.
    pub fn is_early(&self, now: Timestamp) -> bool {
        self.0.values().any(|since| now.duration_since(*since) < FIRST_REPORT_TIME)
    }
}

/// A queue of the Works that have a request.
pub fn follow(works: &Works) -> Arc<Queue<Key>> {
    let queue = Arc::<Queue<Key>>::default();
    let requested = queue.clone();
    works.cache.subscribe(move |key, _, new| {
        if new.is_some_and(|work| work.measure.is_some()) {
            requested.add_after(key.clone(), PERIOD);
        }
    });
    queue
}

impl Autoscaling {
    /// The agent's current report, and when that was made. `earlier` is what the last pass got for the latter.
    pub(super) async fn ask_agent(
        &self,
        autoscaler: &FederatedHpa,
        work: &StoredWork,
        earlier: Option<Heard>,
    ) -> (Result<Report, String>, Option<Heard>) {
        let request = Request { autoscaler: autoscaler.name().to_owned(), metrics: autoscaler.spec.metrics.clone() };
        let request = request.encode();
        let id = Request::id(&request);
        if work.measure != Some(id)
            && let Err(error) = self.set_request(work, Some(request)).await
        {
            return (Err(format!("cannot ask its agent: {error}")), earlier);
        }
        let report = work.status().usage.as_deref().and_then(|it| AgentReport::deserialize(it).ok());
        let Some(report) = report.filter(|report| report.version == 1 && report.request == id) else {
            return (Err(JUST_ASKED.into()), earlier);
        };
        let now = Timestamp::now();
        let made = made_at(report.time, earlier, now);
        let result = match now.duration_since(made) > LONGEST_SILENCE {
            true => Err("its agent has not reported for 2 minutes".into()),
            false => report.result,
        };
        (result, Some((report.time, made)))
    }

    /// Takes the request off a Work once its autoscaler has no more use for it.
    pub(super) async fn withdraw_request(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let Some(work) = self.executor.works.cache.get(&key).filter(|work| work.measure.is_some()) else {
            return Ok(Next::Done);
        };
        let request = work.without_spec().annotation(REQUEST).and_then(Request::decode);
        let is_wanted = request.zip(work.binding.as_ref()).is_some_and(|(request, binding)| {
            let autoscaler = self.autoscalers.get(&Key::new(&binding.namespace, request.autoscaler));
            let index = self.executor.index.read();
            let is_pull =
                index.fleet().get(work.cluster()).is_some_and(|it| it.spec.sync_mode == ClusterSyncMode::Pull);
            is_pull
                && autoscaler.zip(index.binding(binding)).is_some_and(|(it, binding)| it.target() == binding.template())
        });
        if is_wanted {
            return Ok(Next::After(PERIOD));
        }
        self.set_request(&work, None).await.context("cannot tell the agent to stop measuring")?;
        Ok(Next::Done)
    }

    async fn set_request(&self, work: &StoredWork, request: Option<String>) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": work.uid, "annotations": {REQUEST: request}}});
        let stored: Box<RawValue> = self.executor.client.patch(&WORKS.path(&work.key), Patch::Merge, &patch).await?;
        self.executor.works.cache.put(&stored).map(drop)
    }
}

/// The agent's clock counts only for a report that was there before the hub looked.
fn made_at(stamped: Time, earlier: Option<Heard>, now: Timestamp) -> Timestamp {
    match earlier {
        Some((known, made)) if known == stamped => made,
        Some(_) => now,
        None => stamped.0.min(now),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_blamed_only_once_its_first_report_is_overdue() {
        let mut awaited = Awaited::default();
        let passes = [0, 15, 45].map(|second| {
            let now = Timestamp::from_second(second).unwrap();
            let mut answers = [Answer { cluster: "edge".into(), share: 1, report: Err(JUST_ASKED.into()) }];
            awaited.update(&mut answers, now);
            (awaited.is_early(now), answers[0].report == Err(UNANSWERED.into()))
        });
        assert_eq!(passes, [(true, false), (true, false), (false, true)]);
    }

    #[test]
    fn a_new_report_is_fresh_whatever_the_agents_clock_says() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(made_at(Time(at(10)), None, at(500)), at(10));
        assert_eq!(made_at(Time(at(20)), Some((Time(at(10)), at(10))), at(510)), at(510));
        assert_eq!(made_at(Time(at(9000)), Some((Time(at(9000)), at(510))), at(900)), at(510));
    }
}
