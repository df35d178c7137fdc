//! Warns of hooks and sync waves under a rollout policy.
//!
//! The tool applies one step, and waits for it on the hub before it applies the next. The hub never holds the whole
//! release at once, so each step becomes a revision of its own. A wave orders the same steps within each cluster.

use navarch_api::rollout::WAVE_ANNOTATION as WAVE;
use serde_json::Value;

use crate::Story;
use crate::hooks::Hook;

const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
const SPLITS: &str = "which splits the release into several revisions, each with its own approvals";

pub fn warn_of_split(story: &mut Story, object: &Value) {
    if story.rollout.is_some()
        && let Some(warning) = warning(object)
    {
        story.warn(warning);
    }
}

fn warning(object: &Value) -> Option<String> {
    let sync_wave = object["metadata"]["annotations"][SYNC_WAVE].as_str();
    // Argo CD takes a wave that is no number for the default.
    let number = sync_wave.and_then(|wave| wave.trim().parse().ok()).unwrap_or(0);
    let Some(hook) = Hook::of(object) else {
        let cause = format!("Argo CD waits for {SYNC_WAVE} {:?} on the hub", sync_wave?);
        return Some(format!("{cause}, {SPLITS}; use {WAVE}: \"{number}\" instead"));
    };
    // A test is no part of a release, and Argo CD never applies what it is to skip.
    if hook.events().all(|event| event.starts_with("test") || event == "Skip") {
        return None;
    }
    let cause = format!("{} waits for {} {:?} on the hub", hook.tool(), hook.key, hook.value);
    Some(match hook.events().filter_map(|event| wave_of(event, number)).min() {
        Some(wave) => format!("{cause}, {SPLITS}; use {WAVE}: \"{wave}\" instead"),
        // As a wave, a Job that is meant to clean up would run with the release itself.
        None => format!("{cause}, {SPLITS}; {WAVE} cannot replace it, since waves run only on installs and upgrades"),
    })
}

fn wave_of(event: &str, sync_wave: i32) -> Option<i32> {
    match event {
        "pre-install" | "pre-upgrade" | "PreSync" => Some(-1),
        "Sync" => Some(sync_wave),
        "post-install" | "post-upgrade" | "PostSync" => Some(1),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(annotations: Value, advice: Option<&str>) {
        let warning = warning(&json!({"metadata": {"annotations": annotations}}));
        assert_eq!(warning.as_ref().map(|text| text.split_once("; ").unwrap().1), advice);
    }

    #[test]
    fn each_hook_and_sync_wave_is_told_its_wave() {
        let wave = |number: i32| format!("use navarch.io/wave: \"{number}\" instead");
        check(json!({"helm.sh/hook": "post-install, pre-upgrade"}), Some(&wave(-1)));
        check(json!({"helm.sh/hook": "test,post-upgrade"}), Some(&wave(1)));
        check(json!({"argocd.argoproj.io/hook": "PreSync", SYNC_WAVE: "5"}), Some(&wave(-1)));
        check(json!({"argocd.argoproj.io/hook": "Sync", SYNC_WAVE: "5"}), Some(&wave(5)));
        check(json!({SYNC_WAVE: "-3"}), Some(&wave(-3)));
    }

    #[test]
    fn a_hook_for_deletion_is_told_no_wave() {
        let advice = "navarch.io/wave cannot replace it, since waves run only on installs and upgrades";
        check(json!({"helm.sh/hook": "pre-delete"}), Some(advice));
    }

    #[test]
    fn tests_and_plain_objects_draw_no_warning() {
        check(json!({"helm.sh/hook": "test"}), None);
        check(json!({"helm.sh/hook": "test-success"}), None);
        check(json!({"argocd.argoproj.io/hook": "Skip"}), None);
        check(json!({WAVE: "-1"}), None);
    }
}
