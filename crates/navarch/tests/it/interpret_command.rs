//! `navarch interpret`, which needs no cluster.

use std::process::Command;

use serde_json::json;

use crate::harness::{NAVARCH, Outcome, run};

const RULES: &str = "apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata: {name: widgets}
spec:
  target: {apiVersion: example.com/v1, kind: Widget}
  customizations:
    replicaResource:
      luaScript: |
        function GetReplicas(widget)
          return widget.spec.size
        end
";
const WIDGET: &str = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {size: 3}}";
const BUDGET: &str = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}}";

/// Runs in a folder that has `files`.
fn interpret(args: &str, files: &[(&str, &str)]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    run(Command::new(NAVARCH).current_dir(&folder).arg("interpret").args(args.split(' ')), "")
}

#[test]
fn it_says_which_layer_answered() {
    let files = [("rules", RULES), ("widget", WIDGET)];
    assert_eq!(
        interpret("-f rules --operation interpretreplica --desired-file widget -o json", &files).json(),
        json!({"replica": 3, "requires": null, "layer": "customization", "rule": "widgets"})
    );
    assert_eq!(
        interpret("--operation InterpretHealth --observed-file budget", &[("budget", BUDGET)]).ok(),
        "# Answered by the native rule\n---\n# [1/1] healthy:\ntrue\n"
    );
}

#[test]
fn a_script_that_fails_gives_its_line_and_exits_with_1() {
    let files = [("rules", RULES), ("widget", &WIDGET.replace("spec", "data"))];
    interpret("-f rules --operation InterpretReplica --desired-file widget", &files)
        .fails(1, "widgets: line 2: attempt to index field 'spec' (a nil value) (the script is at rules:8)");
}

#[test]
fn check_compiles_each_script() {
    let report = interpret("--check -f rules -o json", &[("rules", RULES)]).json();
    assert_eq!((&report["scripts"][0]["result"], &report["scripts"][1]["result"]), (&json!("PASS"), &json!("UNSET")));
    let broken = interpret("--check -f rules", &[("rules", &RULES.replace("return", "retrun"))]);
    assert!(broken.stdout.contains("InterpretReplica     ERROR   line 2: "), "{broken:#?}");
    broken.fails(1, "1 of the scripts cannot be compiled");
}

#[test]
fn status_items_come_as_a_list_as_documents_or_in_a_binding() {
    let item = "{clusterName: a, status: {expectedPods: 2}}";
    let binding = format!("kind: ResourceBinding\nstatus: {{aggregatedStatus: [{item}, {item}]}}");
    for items in [format!("[{item}, {item}]"), format!("{item}\n---\n{item}"), binding] {
        let args = "--operation AggregateStatus --desired-file budget --status-file items -o json";
        let result = interpret(args, &[("budget", BUDGET), ("items", &items)]).json();
        assert_eq!(result["aggregatedStatus"]["status"]["expectedPods"], 4, "{items}");
    }
}

#[test]
fn bad_input_exits_with_2() {
    let misspelt = RULES.replace("replicaResource", "replicaResources");
    let files = [("widget", WIDGET), ("budget", BUDGET), ("empty", ""), ("misspelt", &misspelt)];
    for (args, message) in [
        ("--operation Fly --desired-file widget", "is not an operation"),
        ("--operation Retain --desired-file widget", "needs both"),
        ("--operation Retain --desired-file widget --observed-file budget", "but the observed one"),
        ("--operation InterpretHealth", "needs exactly one"),
        ("--operation InterpretHealth --observed-file empty", "empty must hold one object, but holds 0"),
        ("--check -f widget", "-f names no customization"),
        ("--check -f misspelt", "misspelt:7"),
    ] {
        interpret(args, &files).fails(2, message);
    }
}
