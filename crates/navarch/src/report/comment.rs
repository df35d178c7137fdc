//! A plan as a comment on a pull request: a summary of each release by stage, with each object's story folded away.
//!
//! It always fits into one comment. Summaries get the room first, and a note says what is left out.

use std::collections::{BTreeMap, BTreeSet};

use navarch_inspect::{Action, Plan, Stages, Story};

use super::length::{KEPT, group_by};
use super::markdown::{block, cell, code, folded};
use super::{Length, counted, hub_table, is_comparison, some_of, story, summary, tally};
use crate::style::unpainted;

/// In bytes. GitHub takes 65,536 characters, which leaves room for the closing note and for what a bot adds.
const LIMIT: usize = 60_000;

pub fn comment(plan: &Plan, length: Length) -> String {
    let mut text = format!("### navarch plan\n\n{}\n", headline(plan));
    text += &list("Would not be delivered", plan.failures().map(failure).collect());
    let notes = plan.stories().flat_map(|story| story.warnings.iter().map(|note| format!("{}: {note}", story.id)));
    text += &list("Warnings", plan.warnings.iter().cloned().chain(notes).collect());

    let mut room = Room(LIMIT.saturating_sub(text.len()));
    let groups = groups(plan);
    let summaries = Vec::from_iter(groups.iter().filter_map(|group| Some((group, room.take(group.summary())?))));
    let unlisted = groups.len() - summaries.len();
    let changes = plan.hub.as_ref().map_or(0, Vec::len);
    let on_hub = hub_table(plan).map(|table| {
        let title = format!("{} on the hub", counted(changes as i64, "change"));
        room.take(folded(&title, &block(&unpainted(&table.to_string())))).unwrap_or(format!("{title}.\n\n"))
    });

    let mut untold = plan.stories().count();
    for (group, summary) in summaries {
        text += &summary;
        let title = counted(group.stories.len() as i64, "object");
        if room.take(folded(&title, "")).is_none() {
            continue;
        }
        let stories = group.stories.iter().map(|story| block(&unpainted(&story::without_stages(story, length))));
        let told = Vec::from_iter(stories.filter_map(|story| room.take(story)));
        untold -= told.len();
        if !told.is_empty() {
            text += &folded(&title, &told.concat());
        }
    }
    text.extend(on_hub);
    text += &left_out(unlisted, untold);
    format!("{}\n", text.trim_end())
}

/// The bytes that are left.
struct Room(usize);

impl Room {
    fn take(&mut self, text: String) -> Option<String> {
        self.0 = self.0.checked_sub(text.len())?;
        Some(text)
    }
}

fn headline(plan: &Plan) -> String {
    if is_comparison(plan) {
        return summary(plan);
    }
    let placed = plan.stories().filter(|story| !story.clusters.is_empty()).count();
    format!("{} to place.\n", counted(placed as i64, "object"))
}

fn failure(story: &Story) -> String {
    let blocked = story.clusters.iter().find_map(|copy| Some(format!("{}: {}", copy.name, copy.blocked.as_ref()?)));
    let why = story.why.as_ref().map(ToString::to_string).or(blocked);
    format!("{}: {}", story.id, why.as_deref().unwrap_or("it cannot be rendered"))
}

fn list(title: &str, items: Vec<String>) -> String {
    if items.is_empty() {
        return String::new();
    }
    let mut text = format!("**{title}**\n\n");
    text.extend(items.iter().take(KEPT).map(|item| format!("- {}\n", code(item))));
    if items.len() > KEPT {
        text += &format!("- and {} more\n", items.len() - KEPT);
    }
    text + "\n"
}

fn left_out(summaries: usize, stories: usize) -> String {
    if stories == 0 {
        return String::new();
    }
    let mut what = format!("the details of {}", counted(stories as i64, "object"));
    if summaries > 0 {
        what += &format!(", and {summaries} of the summaries");
    }
    format!("**Left out to fit a comment:** {what}. Without `-o markdown`, `navarch plan` prints them.\n")
}

/// Objects that go through the same stages together.
struct Group<'a> {
    /// `None` for those that go everywhere at once.
    release: Option<String>,
    stories: Vec<&'a Story>,
}

/// The releases in name order, and then the rest.
fn groups(plan: &Plan) -> Vec<Group<'_>> {
    let mut by_release = BTreeMap::<_, Vec<_>>::new();
    for story in plan.stories() {
        let stages = story.rollout.as_ref().filter(|stages| stages.first_delivery || !is_new(story));
        by_release.entry(stages.map(release_of)).or_default().push(story);
    }
    let mut groups = Vec::from_iter(by_release.into_iter().map(|(release, stories)| Group { release, stories }));
    groups.sort_by_key(|group| group.release.is_none());
    groups
}

/// The name under which objects are summed up together.
fn release_of(stages: &Stages) -> String {
    match &stages.release {
        Some(name) => format!("release/{name}, by {}", stages.policy),
        None => stages.policy.to_string(),
    }
}

fn is_new(story: &Story) -> bool {
    let Some(changes) = &story.changes else { return false };
    changes.len() == story.clusters.len() && changes.iter().all(|change| change.replicas_before.is_none())
}

impl Group<'_> {
    fn summary(&self) -> String {
        let mut rest: BTreeSet<&str> = self.stories.iter().flat_map(|story| clusters(story)).collect();
        let Some(release) = &self.release else {
            let table = format!("| Clusters | Copies |\n|---|---|\n| {} | {} |\n", names(&rest), self.copies_in(&rest));
            return format!("#### Everywhere at once\n\n{table}\n");
        };
        let mut text =
            format!("#### {}\n\n| Stage | Clusters | Waits for | Copies |\n|---|---|---|---|\n", code(release));
        // Objects may have different placements, so each knows only a part of a stage.
        let outlines = self.stories.iter().flat_map(|story| &story.rollout).flat_map(|rollout| &rollout.stages);
        for parts in group_by(outlines, |stage| stage.name.clone()) {
            let clusters: BTreeSet<_> = parts.iter().flat_map(|part| &part.clusters).map(String::as_str).collect();
            rest.retain(|cluster| !clusters.contains(cluster));
            let waits = parts.iter().map(|part| &part.waits_for).max_by_key(|waits| waits.len());
            let waits = match waits.filter(|waits| !waits.is_empty()) {
                Some(waits) => cell(&waits.join(", then ")),
                None => "nothing".to_owned(),
            };
            let (stage, copies) = (cell(&parts[0].name), self.copies_in(&clusters));
            text += &format!("| {stage} | {} | {waits} | {copies} |\n", names(&clusters));
        }
        if !rest.is_empty() {
            text += &format!("| In no stage | {} | - | {} |\n", names(&rest), self.copies_in(&rest));
        }
        text + "\n"
    }

    fn copies_in(&self, clusters: &BTreeSet<&str>) -> String {
        let actions = self.stories.iter().flat_map(|story| actions(story));
        let actions = Vec::from_iter(actions.filter(|(cluster, _)| clusters.contains(cluster)));
        if actions.is_empty() {
            return "no change".to_owned();
        }
        tally(|wanted| actions.iter().filter(|(_, action)| *action == wanted).count())
    }
}

fn clusters(story: &Story) -> impl Iterator<Item = &str> {
    actions(story).into_iter().map(|(cluster, _)| cluster)
}

/// What happens in each cluster. Files on their own are planned for a fleet that holds nothing yet.
fn actions(story: &Story) -> Vec<(&str, Action)> {
    match &story.changes {
        Some(changes) => changes.iter().map(|change| (change.cluster.as_str(), change.action)).collect(),
        None => {
            let action = |is_blocked| if is_blocked { Action::Hold } else { Action::Create };
            story.clusters.iter().map(|copy| (copy.name.as_str(), action(copy.blocked.is_some()))).collect()
        }
    }
}

fn names(clusters: &BTreeSet<&str>) -> String {
    if clusters.is_empty() { "-".to_owned() } else { cell(&some_of(&Vec::from_iter(clusters))) }
}
