//! What holds for every kind.

use navarch_api::Gvk;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::Operation;
use crate::bundled::{make_storable, rules};

const LETTERS: [(char, Operation); 8] = [
    ('R', Operation::InterpretReplica),
    ('C', Operation::InterpretComponent),
    ('V', Operation::ReviseReplica),
    ('T', Operation::Retain),
    ('S', Operation::InterpretStatus),
    ('A', Operation::AggregateStatus),
    ('H', Operation::InterpretHealth),
    ('D', Operation::InterpretDependency),
];

#[test]
fn manual_lists_every_kind_with_its_operations() {
    let row = |kind: &Kind| {
        let letters: String = LETTERS.iter().filter(|(_, operation)| kind.has(*operation)).map(|pair| pair.0).collect();
        format!("| {} | `{}` | {} | {letters} |", kind.name, kind.group, kind.versions.join(", "))
    };
    let manual = include_str!("../../../../../../docs/reference/bundled-rules.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| Kind | Group |")).skip(2);
    let listed: Vec<&str> = table.take_while(|line| !line.is_empty()).collect();
    assert_eq!(listed.join("\n"), kinds().map(row).collect::<Vec<_>>().join("\n"));
}

#[test]
fn kinds_match_by_group_and_version() {
    assert!(rules(&Gvk::new("source.toolkit.fluxcd.io/v1", "Bucket")).is_some());
    assert!(rules(&Gvk::new("source.toolkit.fluxcd.io/v9", "Bucket")).is_none());
    assert!(rules(&Gvk::new("batch/v1", "Job")).is_none());
}

pub(super) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// One object with the fields that the rules of all kinds read.
fn specimen() -> Value {
    let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": {
        "serviceAccountName": "a", "nodeSelector": {"os": "linux"},
        "containers": [{"resources": {"requests": {"cpu": "1"}}, "envFrom": [{"secretRef": {"name": "a"}}]}],
    }});
    let group = json!({"replicas": 2, "minAvailable": 1, "numOfHosts": 2, "template": template});
    let ray = json!({"headGroupSpec": {"template": template}, "workerGroupSpecs": [group, {"replicas": 1}]});
    let roles = json!({"Worker": {"replicas": 2, "template": {}}});
    let time = "2026-03-01T10:00:00Z";
    let condition = |name| json!({"type": name, "status": "True", "reason": "Succeeded", "lastTransitionTime": time});
    let status = json!({
        "generation": 2, "observedGeneration": 2, "resourceTemplateGeneration": 2, "replicas": 2, "readyReplicas": 2,
        "conditions": [condition("Ready"), condition("Succeeded"), condition("Complete")],
        "completionTime": time, "active": [{}], "failures": 1, "ready": true, "desiredCPU": "1", "version": 1,
        "replicaStatuses": {"Worker": {"active": 1}}, "rulecount": {"mutate": 1}, "executorState": {"a": "RUNNING"},
        "state": {"phase": "Running"}, "applicationState": {"state": "RUNNING"}, "jobStatus": {"state": "CREATED"},
        "containerState": {"running": {}}, "runningDuration": "1s",
    });
    let spec = json!({
        "replicas": 2, "parallelism": 2, "suspend": true, "template": template, "tasks": [group],
        "rayClusterConfig": ray, "rayClusterSpec": ray, "workerGroupSpecs": [group],
        "mpiReplicaSpecs": roles, "tfReplicaSpecs": roles, "pytorchReplicaSpecs": roles,
        "job": {"parallelism": 4}, "flinkConfiguration": {"taskmanager.numberOfTaskSlots": "2"},
        "jobManager": {"replicas": 1, "resource": {"cpu": 1, "memory": "1g"}}, "valuesFrom": [{"kind": "Secret"}],
        "memoryOverheadFactor": "0.2", "driver": {"memory": "1g", "cores": 1, "gpu": {"name": "gpu", "quantity": 1}},
    });
    json!({"metadata": {"namespace": "shop", "generation": 2}, "spec": spec, "status": status})
}

fn pointers(value: &Value, path: String) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let mut all: Vec<String> =
        children.iter().flat_map(|(key, child)| pointers(child, format!("{path}/{key}"))).collect();
    all.push(path);
    all
}

fn mutated() -> impl Strategy<Value = Value> {
    let junk = json!([
        null, true, 0, -1, 0.5, 1e308, i32::MAX, i64::MAX, i64::MIN, u64::MAX,
        "", "é", "-1", "NaN", "1e999", "9%", [], [null], [[]], {}, {"": {}},
    ]);
    let junk = prop::sample::select(junk.as_array().unwrap().clone());
    let specimen = specimen();
    let pointers = pointers(&specimen, String::new());
    prop::collection::vec((any::<Index>(), junk), 0..16).prop_map(move |mutations| {
        let mut object = specimen.clone();
        for (index, junk) in mutations {
            if let Some(place) = object.pointer_mut(index.get::<String>(&pointers)) {
                *place = junk;
            }
        }
        object
    })
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn malformed_objects_give_an_answer_or_an_error(object in mutated(), other in mutated(), count in any::<i32>()) {
        for kind in kinds() {
            prop_assert!(kind.replicas(&object).ok().is_none_or(|replicas| replicas.count >= 0));
            prop_assert!(kind.components(&object).iter().flatten().all(|component| component.replicas >= 0));
            prop_assert!(kind.dependencies(&object).unwrap().iter().all(|dependency| !dependency.name.is_empty()));
            prop_assert!(kind.status(&object).unwrap().is_some_and(|status| status.is_object()));
            prop_assert!(kind.health(&object).is_ok());
            let mut edited = object.clone();
            let edits = kind.revise_replicas(&mut edited, count).and(kind.retain(&mut edited, &other));
            prop_assert!(matches!(edits, Ok(()) | Err(crate::Cause::Malformed(_))));
        }
    }

    #[test]
    fn aggregating_again_changes_nothing(template in mutated(), members in prop::collection::vec(mutated(), 0..4)) {
        let items = items(members.iter().map(|member| member["status"].clone()));
        for kind in kinds() {
            let store = |template: &Value| {
                let mut stored = json!({"apiVersion": format!("{}/v1", kind.group), "kind": kind.name});
                for part in ["metadata", "status"] {
                    stored[part] = template[part].clone();
                }
                kind.aggregate(&mut stored, &items).ok()?;
                make_storable(&mut stored);
                Some(stored)
            };
            if let Some(once) = store(&template) {
                prop_assert_eq!(&store(&once).unwrap()["status"], &once["status"], "{}", kind.name);
            }
        }
    }
}
