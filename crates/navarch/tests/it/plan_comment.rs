//! `navarch plan -o markdown`, and the warning about hooks under a rollout policy.

use std::process::Command;

use crate::harness::{NAVARCH, Outcome, config_map, policy, run};
use crate::plan_files::{FLEET, patch};

const STAGED: &str = "{apiVersion: navarch.io/v1alpha1, kind: RolloutPolicy, metadata: {name: shop}, spec: {
  resourceSelectors: [{apiVersion: batch/v1, kind: Job}],
  stages: [{name: canary, clusters: {clusterNames: [a]}}, {name: rest, approval: true}]}}";
const HOOK: &str =
    "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}";

fn plan(files: &[&str], flags: &[&str]) -> Outcome {
    let mut command = Command::new(NAVARCH);
    command.args(["plan", "-f", "-", "-o", "markdown"]).args(flags).env("CLICOLOR_FORCE", "1");
    run(&mut command, &[&[FLEET], files].concat().join("\n---\n"))
}

#[test]
fn a_comment_sums_up_by_stage_and_warns_of_a_hook() {
    let (jobs, maps) = (policy("jobs", "Job", "{placement: {}}"), policy("maps", "ConfigMap", "{placement: {}}"));
    let comment = plan(&[STAGED, HOOK, &jobs, &maps, &config_map("settings", "{}")], &[]).ok();
    for expected in [
        "#### `RolloutPolicy default/shop`",
        "| `canary` | `a` | nothing | 1 to create |\n| `rest` | `b` | `canary to be healthy, then approval` | 1 to create |",
        "#### Everywhere at once\n\n| Clusters | Copies |\n|---|---|\n| `a, b` | 2 to create |",
        "<details><summary>1 object</summary>\n\n```text\nJob default/migrate: ",
        "- `Job default/migrate: Helm waits for helm.sh/hook \"pre-upgrade\" on the hub, which splits the release",
        "use navarch.io/wave: \"-1\" instead`",
    ] {
        assert!(comment.contains(expected), "{expected}\n{comment}");
    }
    assert!(!comment.contains('\x1b') && !comment.contains("Left out"), "{comment}");
    assert!(!plan(&[HOOK, &jobs], &[]).ok().contains("navarch.io/wave"));
}

#[test]
fn a_comment_names_failures_and_never_shows_a_secret() {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {a: hunter2}}";
    let rotate = patch("rotate", "{path: /data/a, operator: replace, value: c3dvcmRmaXNo}");
    let nowhere = policy("jobs", "Job", "{placement: {clusterAffinity: {clusterNames: [none]}}}");
    let files = [secret, &policy("all", "Secret", "{placement: {}}"), &rotate, HOOK, &nowhere];

    let Outcome { code, stdout: comment, .. } = plan(&files, &[]);
    assert_eq!(code, Some(1));
    assert!(comment.contains("**Would not be delivered**\n\n- `Job default/migrate: 0/2 clusters"), "{comment}");
    assert!(comment.contains("~ data.a: *** (before) -> *** (after)"), "{comment}");
    assert!(!["hunter2", "aHVudGVyMg", "c3dvcmRmaXNo"].iter().any(|value| comment.contains(value)), "{comment}");
    plan(&files, &["--show-secrets"]).fails(2, "cannot take --show-secrets");
}

#[test]
fn a_large_plan_fits_one_comment_and_says_what_it_left_out() {
    let mut files = vec![policy("all", "ConfigMap", "{placement: {}}")];
    files.extend((0..600).map(|number| config_map(&format!("settings-{number}"), "{}")));

    let comment = plan(&Vec::from_iter(files.iter().map(String::as_str)), &[]).ok();

    let left_out = 600 - comment.matches("```text").count();
    assert!(comment.len() < 65_536 && comment.contains("| 1200 to create |"), "{comment}");
    assert!(
        comment.contains(&format!("</details>\n\n**Left out to fit a comment:** the details of {left_out} objects."))
    );
}
