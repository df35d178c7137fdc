//! The chain as a whole, and what it infers.

use navarch_api::Gvk;
use serde_json::{Value, json};

use crate::Operation::*;
use crate::testing::*;
use crate::{CrdFacts, Division, Interpreter, Layer};

const HEALTHY: &str = "function InterpretHealth() return true end";

fn with_crd(status_schema: &str) -> Interpreter {
    let scale = "{specReplicasPath: .spec.pool.size, statusReplicasPath: .status.size}";
    let schema = format!("{{openAPIV3Schema: {{properties: {{status: {status_schema}}}}}}}");
    let version = format!("{{name: v1, subresources: {{status: {{}}, scale: {scale}}}, schema: {schema}}}");
    let crd = yaml(&format!("spec: {{group: example.com, names: {{kind: Widget}}, versions: [{version}]}}"));
    Interpreter::default().builder().crd(&CrdFacts::of(&crd)).build()
}

#[test]
fn a_script_hides_a_native_rule_for_its_operation_only_and_its_error_is_final() {
    let deployment = object("apps/v1", "Deployment", "");
    let broken = customization("mine", &deployment, &[(InterpretHealth, "\nfunction (")]);
    let interpreter = Interpreter::default().builder().customization(&broken).build();
    assert_eq!(interpreter.layer(&Gvk::of(&deployment), InterpretReplica), Some(Layer::Native));
    assert_eq!(
        wait(interpreter.health(&deployment)).unwrap_err().to_string(),
        "InterpretHealth of Deployment shop/cart failed in ResourceInterpreterCustomization mine: \
         line 2: '<name>' expected near '('"
    );
}

#[test]
fn the_first_name_wins_but_all_dependencies_count() {
    let needs = |names: &str| {
        format!(
            "local function s(n) return {{apiVersion='v1', kind='Secret', name=n}} end function GetDependencies() return {{{names}}} end"
        )
    };
    let sick = "function InterpretHealth() return false end";
    let interpreter = (Interpreter::default().builder())
        .customization(&customization(
            "b",
            &widget(""),
            &[(InterpretHealth, sick), (InterpretDependency, &needs("s'x', s'y'"))],
        ))
        .customization(&customization(
            "a",
            &widget(""),
            &[(InterpretHealth, HEALTHY), (InterpretDependency, &needs("s'z', s'y'"))],
        ))
        .build();
    assert_eq!(wait(interpreter.health(&widget(""))), Ok(true));
    let names: Vec<_> = wait(interpreter.dependencies(&widget(""))).unwrap().into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["x", "y", "z"]);
}

#[test]
fn snapshots_differ_only_for_the_kinds_that_changed() {
    let (ours, other) = (Gvk::of(&widget("")), Gvk::new("v1", "Secret"));
    let first = scripted(InterpretHealth, HEALTHY);
    let same =
        first.builder().customization(&customization("widgets", &widget(""), &[(InterpretHealth, HEALTHY)])).build();
    assert!(std::sync::Arc::ptr_eq(&first.scripts[&ours][0], &same.scripts[&ours][0]));
    assert!(same.changes_since(&first).is_empty());
    for changed in [scripted(InterpretHealth, "-- new"), Interpreter::default(), with_crd("{}")] {
        let changes = changed.changes_since(&first);
        assert!(changes.covers(&ours) && !changes.covers(&other));
    }
}

#[test]
fn without_a_rule_each_operation_has_its_fallback() {
    let (interpreter, widget) = (Interpreter::default(), widget("spec: {replicas: 3}, status: {a: 1}"));
    assert_eq!(wait(interpreter.shape(&widget, Division::Divided)), Ok(None));
    assert_eq!(wait(interpreter.revise_replicas(&widget, 1)), Ok(None));
    assert_eq!(wait(interpreter.retain(&widget, &widget)), Ok(None));
    assert_eq!(wait(interpreter.status(&widget)), Ok(Some(json!({"a": 1}))));
    assert_eq!(wait(interpreter.aggregate(&widget, &[])), Ok(None));
    assert_eq!(wait(interpreter.health(&widget)), Ok(true));
    assert_eq!(wait(interpreter.dependencies(&widget)), Ok(Vec::new()));
}

#[test]
fn components_come_before_replicas_unless_there_are_none() {
    let scripts = [
        (InterpretReplica, "function GetReplicas() return 7 end"),
        (InterpretComponent, "function GetComponents(o) return o.parts end"),
    ];
    let interpreter =
        Interpreter::default().builder().customization(&customization("a", &widget(""), &scripts)).build();
    let shape = |rest| {
        wait(interpreter.shape(&widget(rest), Division::Other)).unwrap().map(|it| (it.replicas, it.components.len()))
    };
    assert_eq!(shape("parts: [{name: a, replicas: 2}]"), Some((0, 1)));
    assert_eq!(shape(""), Some((7, 0)));
}

#[test]
fn a_scale_subresource_divides_a_kind_and_sums_its_status() {
    let interpreter = with_crd("{properties: {readyReplicas: {type: integer}}}");
    let five = widget("spec: {pool: {size: 5}}");
    assert_eq!(wait(interpreter.shape(&five, Division::Other)), Ok(None));
    assert_eq!(wait(interpreter.shape(&widget(""), Division::Divided)), Ok(None));
    assert_eq!(wait(interpreter.shape(&five, Division::Divided)).unwrap().unwrap().replicas, 5);
    assert_eq!(wait(interpreter.revise_replicas(&five, 2)), Ok(Some(widget("spec: {pool: {size: 2}}"))));
    let reports = items([json!({"size": 2, "readyReplicas": 1}), Value::Null, json!({"size": 3})]);
    let summed = wait(interpreter.aggregate(&five, &reports)).unwrap().unwrap();
    assert_eq!(summed["status"], json!({"size": 5, "readyReplicas": 1}));
    assert_eq!(wait(with_crd("{required: [phase]}").aggregate(&five, &reports)), Ok(None));
}

#[test]
fn standard_conditions_give_health() {
    let promising = with_crd("{properties: {conditions: {}, observedGeneration: {}}}");
    assert_eq!(wait(promising.health(&widget(""))), Ok(false));
    assert_eq!(wait(with_crd("{}").health(&widget(""))), Ok(true));
    for (status, healthy) in [
        ("observedGeneration: 2, conditions: [{type: Ready, status: 'True'}]", true),
        ("observedGeneration: 1, conditions: [{type: Ready, status: 'True'}]", false),
        ("conditions: [{type: Ready, status: 'True', observedGeneration: 1}]", false),
        ("conditions: [{type: Available, status: Unknown}]", false),
        ("conditions: [{type: Ready, status: 'True'}, {type: Stalled, status: 'True'}]", false),
        ("conditions: [{type: Painted, status: 'False'}]", true),
    ] {
        let observed = widget(&format!("metadata: {{generation: 2}}, status: {{{status}}}"));
        assert_eq!(wait(promising.health(&observed)), Ok(healthy), "{status}");
    }
}

#[test]
fn the_retain_label_works_for_every_scalable_kind() {
    let label = "metadata: {labels: {resourcetemplate.karmada.io/retain-replicas: 'true'}}";
    let kinds = [("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("apps/v1", "ReplicaSet")];
    let mut sized: Vec<Box<dyn Fn(i32) -> Value>> = Vec::new();
    for (version, kind) in kinds {
        sized.push(Box::new(move |n| object(version, kind, &format!("{label}, spec: {{replicas: {n}}}"))));
    }
    sized.push(Box::new(|n| widget(&format!("{label}, spec: {{pool: {{size: {n}}}}}"))));
    for sized in sized {
        assert_eq!(wait(with_crd("{}").retain(&sized(2), &sized(9))), Ok(Some(sized(9))));
    }
}

#[test]
fn an_autoscalers_count_stands_until_the_template_changes() {
    let retained = |manager: &str, generation: u32| {
        let annotation = |n| format!("annotations: {{resourcetemplate.karmada.io/generation: '{n}'}}");
        let desired = format!("metadata: {{{}}}, spec: {{replicas: 2}}", annotation(generation));
        let managed = format!("managedFields: [{{manager: {manager}, subresource: scale}}]");
        let observed = format!("metadata: {{{}, {managed}}}, spec: {{replicas: 9}}", annotation(1));
        let [desired, observed] = [desired, observed].map(|rest| object("apps/v1", "Deployment", &rest));
        wait(Interpreter::default().retain(&desired, &observed)).unwrap().map(|it| it["spec"]["replicas"].clone())
    };
    assert_eq!(retained("kube-controller-manager", 1), Some(json!(9)));
    assert_eq!(retained("kube-controller-manager", 2), None);
    assert_eq!(retained("kubectl", 1), None);
}

#[test]
fn a_rule_cannot_turn_an_object_into_another() {
    let interpreter = scripted(Retain, "function Retain(o) o.metadata.namespace = 'kube-system' return o end");
    let error = wait(interpreter.retain(&widget(""), &widget(""))).unwrap_err();
    assert_eq!(error.cause.to_string(), "wrong result: it must be the same object, but metadata.namespace differs");
}

#[test]
fn an_error_never_quotes_a_secret() {
    let secret = object("v1", "Secret", "data: {key: aHVudGVyMg==}");
    let leaky = customization("a", &secret, &[(InterpretHealth, "function InterpretHealth(o) error(o.data.key) end")]);
    let error = wait(Interpreter::default().builder().customization(&leaky).build().health(&secret)).unwrap_err();
    assert_eq!(error.cause.to_string(), "line 1: (the message is withheld because the object is a Secret)");
}
