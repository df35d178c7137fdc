//! Which rules of a CronFederatedHPA are due. The stored `nextExecutionTime` is the only record of that, so a time that
//! passes while no controller runs is not lost.

use jiff::{SignedDuration, Timestamp};
use navarch_api::autoscaling::Schedule;
use navarch_api::autoscaling::cron::{CronFederatedHpa, CronRule, CronStatus, ExecutionHistory, Failure, Success};
use navarch_api::validate::Fault;
use navarch_api::{Digest, Time};
use serde_json::json;

pub struct Agenda {
    /// Has an entry for each rule, in their order, with its next time after now.
    pub status: CronStatus,
    /// In the order in which they are to run.
    pub due: Vec<Due>,
    /// The rules that can never run, by position.
    pub broken: Vec<(usize, Fault)>,
}

#[derive(Clone, Copy)]
pub struct Due {
    /// The rule's position.
    pub rule: usize,
    pub scheduled: Time,
}

pub fn agenda(cron: &CronFederatedHpa, now: Timestamp) -> Agenda {
    let (mut histories, mut due, mut broken) = (Vec::new(), Vec::new(), Vec::new());
    for (position, rule) in cron.spec.rules.iter().enumerate() {
        let stored = cron.status.execution_histories.iter().find(|it| it.rule_name == rule.name);
        let mut history = ExecutionHistory { rule_name: rule.name.clone(), ..stored.cloned().unwrap_or_default() };
        // Karmada's entries have no digest, and are taken at their word.
        let digest = digest(cron, rule);
        let is_edited = history.rule_digest.replace(digest.clone()).is_some_and(|earlier| earlier != digest);
        let recorded = history.next_execution_time.take().filter(|_| !is_edited);
        match (Schedule::of(rule), recorded) {
            _ if rule.suspend => {}
            (Err(fault), _) => broken.push((position, fault)),
            (Ok(_), Some(next)) if next.0 > now => history.next_execution_time = Some(next),
            (Ok(schedule), overdue) => {
                due.extend(overdue.map(|first| (last_missed(&schedule, first.0, now), first, position)));
                history.next_execution_time = schedule.next_after(now).map(Time::from);
            }
        }
        trim(&mut history, rule);
        histories.push(history);
    }
    // By the last time that each has missed, so that a long outage ends with the value that should hold now.
    due.sort();
    let due = due.into_iter().map(|(_, scheduled, rule)| Due { rule, scheduled }).collect();
    Agenda { status: CronStatus { execution_histories: histories }, due, broken }
}

impl Agenda {
    pub fn record(&mut self, cron: &CronFederatedHpa, due: Due, outcome: Result<(), String>, now: Timestamp) {
        let (rule, history) = (&cron.spec.rules[due.rule], &mut self.status.execution_histories[due.rule]);
        let (schedule_time, execution_time, sets_bounds) = (Some(due.scheduled), now.into(), cron.sets_bounds());
        match outcome {
            Err(message) => history.failed_executions.insert(0, Failure { schedule_time, execution_time, message }),
            Ok(()) => {
                let success = Success {
                    schedule_time,
                    execution_time,
                    applied_replicas: rule.target_replicas.filter(|_| !sets_bounds),
                    applied_min_replicas: rule.target_min_replicas.filter(|_| sets_bounds),
                    applied_max_replicas: rule.target_max_replicas.filter(|_| sets_bounds),
                };
                history.successful_executions.insert(0, success);
            }
        }
        trim(history, rule);
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.status.execution_histories.iter().filter_map(|it| it.next_execution_time).min().map(|time| time.0)
    }
}

fn digest(cron: &CronFederatedHpa, rule: &CronRule) -> String {
    let (target, values) = (cron.target(), [rule.target_replicas, rule.target_min_replicas, rule.target_max_replicas]);
    format!(
        "v1:{}",
        Digest::of(&json!([target.group, target.kind, target.name, rule.schedule, rule.time_zone, values]))
    )
}

fn last_missed(schedule: &Schedule, first: Timestamp, now: Timestamp) -> Timestamp {
    // A short look back comes first, so that a frequent rule is not followed through the whole outage.
    let last_within = |hours: i64| {
        let from = now.checked_sub(SignedDuration::from_hours(hours)).unwrap_or(first).max(first);
        let times = std::iter::successors(schedule.next_after(from), |time| schedule.next_after(*time));
        times.take_while(|time| *time <= now).last()
    };
    [1, 24, 24 * 31, 24 * 366].into_iter().find_map(last_within).unwrap_or(first)
}

fn trim(history: &mut ExecutionHistory, rule: &CronRule) {
    history.successful_executions.truncate(rule.successful_history_limit.max(0) as usize);
    history.failed_executions.truncate(rule.failed_history_limit.max(0) as usize);
}
