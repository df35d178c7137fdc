//! Says what each revision changed, for `navarch rollout history`.
//!
//! Viewers may read this, so it names fields and never their values, but for a template's own images.

use std::collections::BTreeMap;

use jiff::Timestamp;
use navarch_api::abridge;
use navarch_api::mask::Secrets;
use navarch_api::rollout::{HistoryEntry, Part, RolloutStatus};
use serde_json::Value;

use super::Content;
use crate::fields::{FieldChange, between};

const KEPT: usize = 20;
const SHOWN_OBJECTS: usize = 30;
const SHOWN_FIELDS: usize = 3;

/// Gives the latest revision an entry if it is not `old`'s, and keeps the entry's phase current.
pub fn record_history(
    old: &RolloutStatus,
    status: &mut RolloutStatus,
    content: impl Fn(&Part) -> Option<Content>,
    now: Timestamp,
) {
    if let Some(latest) = status.latest().filter(|latest| latest.number != old.revision) {
        let before = old.latest().map_or(&[][..], |revision| &revision.parts);
        let (revision, restores, changes) = (latest.number, latest.restores, changes(before, &latest.parts, content));
        status.history.push(HistoryEntry { revision, time: now.into(), restores, changes, ..HistoryEntry::default() });
        status.history.drain(..status.history.len().saturating_sub(KEPT));
    }
    if let Some(entry) = status.history.last_mut().filter(|entry| entry.revision == status.revision) {
        (entry.phase, entry.failure) = (status.phase, status.failure.clone());
    }
}

fn changes(before: &[Part], after: &[Part], content: impl Fn(&Part) -> Option<Content>) -> Vec<String> {
    let name = |part: &Part| format!("{} {}", part.resource.kind, part.resource.name);
    let mut before = BTreeMap::from_iter(before.iter().map(|part| (part.resource.identity(), part)));
    let mut changes = Vec::new();
    for part in after {
        match before.remove(&part.resource.identity()) {
            None => changes.push(format!("added {}", name(part))),
            Some(old) if old.stored_as == part.stored_as => {}
            Some(old) => {
                let contents = content(old).zip(content(part)).filter(|_| part.resource.kind != "Secret");
                let fields = contents.map(|(old, new)| fields(&old, &new)).filter(|fields| !fields.is_empty());
                let detail = fields.map(|fields| format!(": {}", abridge(&fields, SHOWN_FIELDS)));
                changes.push(format!("changed {}{}", name(part), detail.unwrap_or_default()));
            }
        }
    }
    changes.extend(before.into_values().map(|part| format!("removed {}", name(part))));
    if changes.len() > SHOWN_OBJECTS {
        let hidden = changes.drain(SHOWN_OBJECTS..).count();
        changes.push(format!("and {hidden} more"));
    }
    changes
}

/// Images come first, and labels and annotations last.
fn fields(old: &Content, new: &Content) -> Vec<String> {
    let show = |change: FieldChange| match change.after.as_ref().and_then(Value::as_str) {
        Some(image) if change.path.ends_with("].image") => (0, format!("image {image:.300}")),
        _ => (if change.path.contains("metadata.") { 2 } else { 1 }, format!("{:.300}", change.path)),
    };
    let mut fields = Vec::from_iter(between(&old.essence(), &new.essence(), Secrets::Masked).into_iter().map(show));
    fields.extend((!old.has_overrides_of(new)).then(|| (1, "its overrides".to_owned())));
    fields.sort();
    fields.into_iter().map(|(_, field)| field).collect()
}
