//! One object's story: its policy, a row for each cluster, and the differences in its manifests.

use std::collections::BTreeMap;

use navarch_api::binding::ReasonCode;
use navarch_inspect::{Action, Change, Dependency, FieldChange, Stages, State, Story};
use navarch_planner::SelectorMiss;

use super::length::{ClusterRow, KEPT, Length, group_by, more};
use super::{counted, diff, line, rollout, some_of, verb};
use crate::table::Table;

pub fn tell(story: &Story, length: Length) -> String {
    let stages = story.rollout.as_ref().map(|rollout| format!("\n{}", rollout::outline(&rollout.stages)));
    without_stages(story, length) + &stages.unwrap_or_default()
}

pub fn without_stages(story: &Story, length: Length) -> String {
    let head = format!("{}{}", line(0, &format!("{}: {}", story.id, headline(story))), facts(story));
    let mut parts = vec![head];
    match story.changes.as_deref() {
        Some(changes @ [_, ..]) => {
            parts.extend([change_table(story, changes, length), manifest_diffs(changes, length)])
        }
        _ => parts.extend([cluster_table(story, length), override_diffs(story, length)]),
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// For an object that has no policy and nothing remarkable about its copies.
pub fn one_line(story: &Story) -> String {
    let clusters: Vec<_> = story.clusters.iter().map(|copy| &copy.name).collect();
    match (story.state, &story.nearest) {
        (State::Synced | State::Dependency, _) if !clusters.is_empty() => {
            format!("{}: {}", headline(story), some_of(&clusters))
        }
        (State::Unclaimed, Some(nearest)) if !is_another_kind(&nearest.miss) => format!("goes nowhere: {nearest}"),
        _ => headline(story),
    }
}

/// A policy for another kind was hardly meant for this object.
fn is_another_kind(miss: &SelectorMiss) -> bool {
    matches!(miss, SelectorMiss::Kind { wanted, found } if navarch_manifests::nearest(wanted, [found.as_str()]).is_none())
}

fn headline(story: &Story) -> String {
    let clusters = counted(story.clusters.len() as i64, "cluster");
    let why = story.why.as_ref().unwrap_or(&story.claim);
    match (story.state, story.replicas) {
        (State::Scheduled, Some(_)) => {
            let total: i64 = story.clusters.iter().map(|copy| i64::from(copy.replicas)).sum();
            format!("{} in {clusters}", counted(total, "replica"))
        }
        (State::Scheduled, None) => format!("copied to {clusters}"),
        (State::Failed, _) => format!("not scheduled: {why}"),
        (State::Waiting, _) if why.reason == "Finished" => why.to_string(),
        (State::Waiting, _) => format!("waiting: {why}"),
        (State::Dependency, _) => format!("follows its workloads to {clusters}"),
        (State::Synced, _) => format!("synced to {clusters}"),
        (State::Unclaimed, _) if story.clusters.is_empty() => format!("goes nowhere: {why}"),
        (State::Unclaimed, _) => format!("stays as it is in {clusters}: {why}"),
        (State::Skipped, _) => format!("not propagated: {why}"),
        (State::Deleted, _) => format!("deleted: {why}"),
    }
}

fn facts(story: &Story) -> Table {
    let mut table = Table::default().indented(2);
    let mut fact = |label: &str, text: String| table.row([label, &text]);
    if let Some(policy) = story.policy.as_ref().filter(|_| story.state != State::Deleted) {
        fact("Policy:", format!("{policy} ({})", story.claim));
    }
    story.nearest.iter().for_each(|nearest| fact("Hint:", nearest.to_string()));
    if !story.affinity_name.is_empty() {
        fact("Affinity:", story.affinity_name.clone());
    }
    if !story.dependencies.is_empty() {
        fact("Needs:", story.dependencies.iter().map(dependency).collect::<Vec<_>>().join(", "));
    }
    if let Some(rollout) = &story.rollout {
        fact("Staged:", staged(rollout));
    }
    story.warnings.iter().for_each(|warning| fact("Note:", warning.clone()));
    table
}

fn staged(rollout: &Stages) -> String {
    let what = match (&rollout.with, rollout.first_delivery, rollout.deletion) {
        (Some(workload), ..) => return format!("its changes, together with {workload}, by {}", rollout.policy),
        (None, true, true) => "its first delivery, changes and deletion",
        (None, true, false) => "its first delivery and changes",
        (None, false, true) => "its changes and deletion",
        (None, false, false) => "its changes",
    };
    let release = rollout.release.as_ref().map(|name| format!(", with release/{name}")).unwrap_or_default();
    let wave = rollout.wave.map(|wave| format!(" in wave {wave}")).unwrap_or_default();
    format!("{what}{release}{wave}, by {}", rollout.policy)
}

fn dependency(dependency: &Dependency) -> String {
    let Dependency { kind, name, label_selector, found, .. } = dependency;
    match (found, label_selector) {
        (true, _) => format!("{kind} {name}"),
        (false, Some(selector)) => format!("{kind} labelled {selector} (none found)"),
        (false, None) => format!("{kind} {name} (not found)"),
    }
}

fn cluster_table(story: &Story, length: Length) -> String {
    if story.clusters.is_empty() && story.left_out.is_empty() {
        return String::new();
    }
    let mut table = Table::new(&["CLUSTER", share_heading(story), "WHY"]).indented(2);
    let mut rows = Vec::new();
    for copy in &story.clusters {
        let why = match &copy.blocked {
            None => copy.why.to_string(),
            Some(hold) if copy.code == Some(ReasonCode::Held) => format!("{}; {hold}", copy.why),
            Some(blocked) => format!("{}; held: {blocked}", copy.why),
        };
        let sort = if copy.blocked.is_some() { "held" } else { "placed" };
        rows.push(ClusterRow { cluster: &copy.name, sort, cells: vec![share(story, Some(copy.replicas)), why] });
    }
    for it in &story.left_out {
        rows.push(ClusterRow { cluster: &it.name, sort: "left out", cells: vec!["-".into(), it.why.message.clone()] });
    }
    length.add_rows(&mut table, rows);
    table.to_string()
}

/// A workload that fails also shows why each other cluster cannot take it.
fn change_table(story: &Story, changes: &[Change], length: Length) -> String {
    let mut rows = BTreeMap::new();
    for left_out in story.left_out.iter().filter(|_| story.state == State::Failed) {
        rows.insert(&left_out.name, ("none", share(story, None), &left_out.why));
    }
    for copy in &story.clusters {
        rows.insert(&copy.name, ("none", share(story, Some(copy.replicas)), &copy.why));
    }
    for change in changes {
        let (before, after) = (share(story, change.replicas_before), share(story, change.replicas_after));
        let shares =
            if before == after || change.action == Action::Create { after } else { format!("{before} -> {after}") };
        rows.insert(&change.cluster, (verb(change.action), shares, &change.why));
    }
    let mut table = Table::new(&["CLUSTER", "CHANGE", share_heading(story), "WHY"]).indented(2);
    let rows = rows.into_iter().map(|(cluster, (verb, shares, why))| ClusterRow {
        cluster,
        sort: verb,
        cells: vec![verb.into(), shares, why.message.clone()],
    });
    length.add_rows(&mut table, rows.collect());
    table.to_string()
}

fn share_heading(story: &Story) -> &'static str {
    if story.replicas.is_some() { "REPLICAS" } else { "COPY" }
}

fn share(story: &Story, replicas: Option<i32>) -> String {
    match replicas {
        Some(replicas) if story.replicas.is_some() => replicas.to_string(),
        Some(_) => "yes".into(),
        None => "-".into(),
    }
}

fn override_diffs(story: &Story, length: Length) -> String {
    let steps = story.clusters.iter().flat_map(|copy| copy.overrides.iter().map(|step| (step, copy.name.as_str())));
    grouped(steps.map(|(step, cluster)| (format!("{} in", step.rule), step.fields.clone(), cluster)), length)
}

/// The table already shows the count of replicas.
fn manifest_diffs(changes: &[Change], length: Length) -> String {
    let diffs = changes.iter().filter_map(|change| {
        let counts = (change.replicas_before.map(Into::into), change.replicas_after.map(Into::into));
        let is_count = |field: &FieldChange| {
            field.path == "spec.replicas" && (&field.before, &field.after) == (&counts.0, &counts.1)
        };
        let fields: Vec<_> = change.fields.iter().filter(|field| !is_count(field)).cloned().collect();
        (!fields.is_empty()).then(|| ("In".to_owned(), fields, change.cluster.as_str()))
    });
    grouped(diffs, length)
}

/// Shows each difference once, under its title and all the clusters that have it.
fn grouped<'a>(diffs: impl Iterator<Item = (String, Vec<FieldChange>, &'a str)>, length: Length) -> String {
    let groups = group_by(diffs, |(title, fields, _)| serde_json::json!([title, fields]).to_string());
    let shown = if length.cuts(groups.len()) { KEPT } else { groups.len() };
    let mut text = String::new();
    for alike in &groups[..shown] {
        let ((title, fields, _), clusters) = (&alike[0], Vec::from_iter(alike.iter().map(|(.., cluster)| *cluster)));
        let clusters = if length.cuts(clusters.len()) { some_of(&clusters) } else { clusters.join(", ") };
        let nothing = if fields.is_empty() { " changes nothing" } else { "" };
        text += &line(2, &format!("{title} {clusters}:{nothing}"));
        text.extend(fields.iter().map(diff::show));
    }
    if shown < groups.len() {
        text += &line(2, &more(groups.len() - shown, "differences"));
    }
    text
}
