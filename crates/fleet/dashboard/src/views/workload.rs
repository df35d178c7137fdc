//! One workload: where it is and how it fares, from its binding, and why, from the story that `explain` tells.
//!
//! The story needs more rights than the binding does. One that might be wrong for want of them is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use navarch_api::binding::{Binding, ObjectReference};
use navarch_api::config::DependentObjectReference;
use navarch_api::kinds::{self, CLUSTER, CLUSTER_OVERRIDE_POLICY, OVERRIDE_POLICY};
use navarch_api::rollout::{self, StagedRollout};
use navarch_api::{Gvk, ObjectRef, condition, keys};
use navarch_inspect::{ExplainRequest, Stages, Story};
use navarch_runtime::Error;
use navarch_runtime::serving::Failure;
use serde::Deserialize;
use serde_json::{Value, json};

use super::page::Page;
use super::row::Row;
use super::template::{self, Facts};
use super::{overrides, terms};
use crate::Reading;
use crate::access::{Access, Notice};
use crate::hub::Hub;
use crate::reading::Workload;

const NO_STORY: &str = "the reasons and the overrides are not shown";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Target {
    group: String,
    kind: String,
    namespace: String,
    name: String,
}

/// What could be learnt beyond the binding.
#[derive(Default)]
struct Findings {
    facts: Option<Facts>,
    story: Option<Story>,
    events: Option<Vec<template::Event>>,
    notices: Vec<Notice>,
}

pub async fn view(hub: &Hub, reading: &Reading, target: &Target) -> Result<Value, Failure> {
    let Target { group, kind, namespace, name } = target;
    let id = ObjectRef { namespace: namespace.clone(), kind: kind.clone(), group: group.clone(), name: name.clone() };
    let workload = find(reading, &id).ok_or_else(|| why_absent(hub, reading, &id))?;
    hub.causes.want([&workload.status].into_iter());
    let binding = &workload.status.binding;
    let Findings { facts, story, events, notices } = investigate(hub, reading, workload).await;
    let (story, row) = (story.as_ref(), Row::of(workload));

    let placed = story.iter().flat_map(|story| &story.clusters).map(|it| {
        let blocked = it.blocked.as_ref().map(|why| &why.message);
        (&it.name, json!({"why": it.why.message, "blocked": blocked, "overrides": it.overrides.len()}))
    });
    let mut left_out = BTreeMap::<&str, Vec<&str>>::new();
    for it in story.iter().flat_map(|story| &story.left_out).filter(|it| !row.cells.contains_key(it.name.as_str())) {
        left_out.entry(&it.why.message).or_default().push(&it.name);
    }
    let unsettled = condition::find(&binding.status.conditions, keys::condition::SETTLED).map(|it| &it.message);
    let mut warnings: Vec<_> = match story {
        Some(story) => story.why.iter().map(|why| &why.message).chain(&story.warnings).collect(),
        None => Vec::from_iter(unsettled),
    };
    // That a move is under way would contradict the news that it cannot end.
    let is_stuck = workload.status.outage.is_some() || workload.status.obstacle.is_some();
    let contradicted = unsettled.filter(|_| is_stuck);
    warnings.retain(|warning| !workload.note.contains(*warning) && Some(*warning) != contradicted);
    let required_by: BTreeSet<_> = binding.spec.required_by.iter().map(|parent| parent.name.as_str()).collect();
    let requires = |it: &&Workload| {
        it.status.binding.namespace() == binding.namespace() && required_by.contains(it.status.binding.name())
    };
    let parents: Vec<_> = reading.workloads.iter().filter(requires).collect();
    Ok(json!({
        "notices": notices,
        "row": row,
        "apiVersion": workload.status.api_version,
        "template": facts,
        "policy": workload.status.policy,
        "claim": story.map(|story| &story.claim.message),
        "terms": terms::terms(binding),
        "placed": BTreeMap::from_iter(placed),
        "leftOut": Vec::from_iter(left_out),
        "warnings": warnings,
        "findings": hub.causes.findings(&workload.status),
        "overrides": story.map(overrides::diffs).unwrap_or_default(),
        "dependencies": dependencies(reading, binding),
        "neededBy": Page::of(&parents, 1, |parent| json!(Row::brief(parent))),
        "rollout": staging(reading.rollouts.get(&id).map(Arc::as_ref), story.and_then(|story| story.rollout.as_ref())),
        "events": events,
    }))
}

/// Only who can see where the object would be is told that it is not there.
fn why_absent(hub: &Hub, reading: &Reading, id: &ObjectRef) -> Failure {
    let bindings = if id.namespace.is_empty() { kinds::CLUSTER_RESOURCE_BINDING } else { kinds::RESOURCE_BINDING };
    let (plural, hidden) = (bindings.plural, |why: String| Failure::new(StatusCode::FORBIDDEN, why));
    match (reading.rights.of(plural), &hub.namespace) {
        (_, Some(only)) if *only != id.namespace => {
            hidden(format!("this dashboard shows only the namespace {only}, and {id} is outside it"))
        }
        (Access::Confined(only), _) if *only != id.namespace => hidden(format!(
            "you may not list {plural} in all namespaces, so only {only} is shown, and {id} is outside it"
        )),
        (Access::Forbidden, _) => hidden(format!("you may not list {plural}, so {id} cannot be shown")),
        (Access::Failing(why), _) => {
            Failure::new(StatusCode::BAD_GATEWAY, format!("it is not known whether {id} exists: {why}"))
        }
        _ => Failure::not_found(format!("{id} is not on the hub, or no policy selects it")),
    }
}

fn find<'a>(reading: &'a Reading, id: &ObjectRef) -> Option<&'a Workload> {
    reading.workloads.iter().find(|workload| workload.status.id == *id)
}

async fn investigate(hub: &Hub, reading: &Reading, workload: &Workload) -> Findings {
    let (object, mut findings) = (&workload.status.binding.spec.resource, Findings::default());
    if hub.heartbeat.vitals().lost.is_some() {
        let detail = "The reasons, the overrides and the Events are not shown until it is back.";
        findings.notices.push(Notice::new("The hub does not answer", detail));
        return findings;
    }
    let (template, events) = tokio::join!(template::read(hub, object), template::events(hub, object));
    match template {
        // A viewer may not get a Secret, and is told its story all the same.
        template if hub.team.is_some() => {
            findings.facts = template.ok().and_then(|(template, _)| template).map(Facts::of);
            findings.ask_hub(hub, &workload.status.id).await;
        }
        Ok((Some(template), crd)) => {
            findings.facts = Some(Facts::of(template.clone()));
            let story = reading.watched.story(template, crd, &hub.skips, Timestamp::now()).await;
            findings.judge(story, reading, workload);
        }
        Ok((None, _)) => findings.notices.push(Notice::new("Deleted", "The hub no longer has the object itself.")),
        Err(error) => findings.notices.push(unread(&error, &format!("get this {}", object.kind), NO_STORY)),
    }
    findings.events =
        events.map_err(|error| findings.notices.push(unread(&error, "list events", "none are shown"))).ok();
    findings
}

impl Findings {
    async fn ask_hub(&mut self, hub: &Hub, id: &ObjectRef) {
        let request = ExplainRequest { kind: format!("{}.{}", id.kind, id.group), name: id.name.clone() };
        match navarch_inspect::explain_for_team(&hub.client, &id.namespace, request).await {
            Ok(explanation) => self.story = Some(explanation.story),
            Err(error) => self.notices.push(Notice::new("No reasons", error.to_string())),
        }
    }

    fn judge(&mut self, story: Option<Story>, reading: &Reading, workload: &Workload) {
        let rights = &reading.rights;
        let is_global = workload.status.policy.as_ref().is_some_and(|policy| policy.namespace.is_none());
        let policies = if is_global { kinds::CLUSTER_PROPAGATION_POLICY } else { kinds::PROPAGATION_POLICY };
        let mut essential = vec![CLUSTER.plural, policies.plural];
        let is_shared = workload.status.policy.as_ref().is_some_and(|it| it.kind == kinds::MULTI_CLUSTER_SERVICE.kind);
        essential.extend(is_shared.then_some(kinds::MULTI_CLUSTER_SERVICE.plural));
        if story.iter().flat_map(|story| &story.why).any(|why| why.reason == "MissingOverride") {
            essential.extend([OVERRIDE_POLICY.plural, CLUSTER_OVERRIDE_POLICY.plural]);
        }
        let Some(story) = story.filter(|_| !essential.iter().any(|plural| rights.is_blind_to(plural))) else {
            return self.notices.extend(rights.notices(&essential, NO_STORY));
        };
        let others = [
            OVERRIDE_POLICY.plural,
            CLUSTER_OVERRIDE_POLICY.plural,
            kinds::QUOTA.plural,
            kinds::INTERPRETER_CUSTOMIZATION.plural,
            rollout::STAGED_ROLLOUT.plural,
            "namespaces",
        ];
        self.notices.extend(rights.notices(&others, "this page takes no account of them"));
        self.story = Some(story);
    }
}

fn unread(error: &Error, action: &str, effect: &str) -> Notice {
    match error.code() {
        Some(403) => Notice::new("Missing rights", format!("You may not {action}, so {effect}.")),
        _ => Notice::new(format!("Cannot {action}"), error.to_string()),
    }
}

fn is_required_by(dependency: &Binding, parent: &Binding) -> bool {
    dependency.namespace() == parent.namespace()
        && dependency.spec.required_by.iter().any(|it| it.name == parent.name())
}

/// They are known by their bindings, so no Secret is read for this. One that is not delivered has no `row`.
fn dependencies(reading: &Reading, parent: &Binding) -> Vec<Value> {
    let delivered: Vec<_> = reading.workloads.iter().filter(|it| is_required_by(&it.status.binding, parent)).collect();
    let is_named = |wanted: &DependentObjectReference, it: &ObjectReference| {
        Gvk::new(&wanted.api_version, &wanted.kind).group == it.gvk().group
            && wanted.kind == it.kind
            && (wanted.name.is_empty() || wanted.name == it.name)
    };
    let mut missing = navarch_planner::listed_dependencies(parent);
    missing.retain(|wanted| !delivered.iter().any(|it| is_named(wanted, &it.status.binding.spec.resource)));
    let missing = missing.iter().map(|it| {
        let selector = it.label_selector.as_ref().filter(|_| it.name.is_empty()).map(ToString::to_string);
        json!({"kind": it.kind, "name": selector.as_ref().unwrap_or(&it.name), "row": null})
    });
    let found =
        delivered.iter().map(|it| json!({"kind": it.status.id.kind, "name": it.status.id.name, "row": Row::brief(it)}));
    missing.chain(found).collect()
}

/// The rollout as it stands, or else the stages that a change would go through.
fn staging(rollout: Option<&StagedRollout>, outline: Option<&Stages>) -> Option<Value> {
    let progress = rollout.map(|rollout| &rollout.status);
    let stages: Vec<_> = match progress.filter(|it| !it.stages.is_empty()) {
        Some(progress) => progress.stages.iter().map(|stage| json!(stage)).collect(),
        None => {
            let stages = outline.iter().flat_map(|it| &it.stages).map(|stage| {
                let clusters = Vec::from_iter(stage.clusters.iter().map(|name| json!({"name": name})));
                json!({"name": stage.name, "waitsFor": stage.waits_for.join(" and "), "clusters": clusters})
            });
            stages.collect()
        }
    };
    let policy = progress.map(|it| &it.policy.name).or(outline.map(|it| &it.policy.name))?;
    let release =
        rollout.filter(|it| it.is_release()).map(|it| it.object().name).or(outline.and_then(|it| it.release.clone()));
    let arguments = rollout.map(StagedRollout::arguments);
    Some(
        json!({"policy": policy, "release": release, "arguments": arguments, "message": progress.map(|it| &it.message), "stages": stages}),
    )
}
