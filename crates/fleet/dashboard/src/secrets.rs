//! What may be shown of a Secret: its name, its labels, its keys and where it is.
//!
//! A value could also hide in an annotation, in what an override sets, or in words that a member's admission webhook or
//! a user's script chose. So all of those are withheld, whatever they look like.

use navarch_api::binding::{Binding, ObjectReference, Severity};
use navarch_inspect::Story;

pub const HIDDEN: &str = "***";
pub const WITHHELD: &str = "the message is withheld, since it might quote the Secret; navarch explain shows it";

pub fn is_secret(object: &ObjectReference) -> bool {
    object.kind == "Secret"
}

/// Keeps only the messages that navarch is known to have worded.
pub fn screen_reports(binding: &mut Binding) {
    if !is_secret(&binding.spec.resource) {
        return;
    }
    for report in &mut binding.status.aggregated_status {
        let is_ours = report.reason.is_some_and(|code| code.severity() != Severity::Failed);
        if !report.applied_message.is_empty() && !is_ours {
            report.applied_message = WITHHELD.into();
        }
    }
}

/// For a Secret's story. The planner's own reasons never quote a value.
pub fn screen_story(story: &mut Story) {
    let notes = story.why.iter_mut().chain(story.clusters.iter_mut().flat_map(|placed| &mut placed.blocked));
    notes.filter(|note| note.reason == "InterpreterFailed").for_each(|note| note.message = WITHHELD.into());
    let overrides = story.clusters.iter_mut().flat_map(|placed| &mut placed.overrides);
    for field in overrides.flat_map(|applied| &mut applied.fields) {
        field.before.iter_mut().chain(&mut field.after).for_each(|value| *value = HIDDEN.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(kind: &str, code: Option<&str>, message: &str, expected: &str) {
        let spec = json!({"resource": {"apiVersion": "v1", "kind": kind, "name": "a"}});
        let binding = json!({"spec": spec, "status": {"aggregatedStatus": [{"appliedMessage": message, "navarch.io/reason": code}]}});
        let mut binding = serde_json::from_value(binding).unwrap();
        screen_reports(&mut binding);
        assert_eq!(binding.status.aggregated_status[0].applied_message, expected);
    }

    #[test]
    fn a_members_words_about_a_secret_are_withheld() {
        check("Secret", Some("ApplyFailed"), "cannot apply Secret a: hunter2 is too short", WITHHELD);
        check("Secret", None, "the cluster has not applied hunter2", WITHHELD);
        check("Secret", Some("Pending"), "not yet", "not yet");
        check("Secret", None, "", "");
        check("ConfigMap", Some("ApplyFailed"), "cannot apply ConfigMap a: no", "cannot apply ConfigMap a: no");
    }
}
