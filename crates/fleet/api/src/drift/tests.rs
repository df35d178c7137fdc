use serde_json::json;

use super::*;

const APP: &str = r#"k:{"name":"app"}"#;
const SIDECAR: &str = r#"k:{"name":"debug"}"#;

fn desired() -> Value {
    let app = json!({"name": "app", "image": "web:1", "args": ["a"], "env": [{"name": "A", "value": "1"}]});
    let spec = json!({"replicas": 2, "paused": false, "selector": {"app": "web"}, "containers": [app]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
}

fn entry(manager: &str, fields: Value) -> Value {
    json!({"manager": manager, "operation": "Update", "time": "2027-01-04T10:00:00Z", "fieldsV1": fields})
}

fn spec(fields: Value) -> Value {
    json!({"f:spec": fields})
}

fn in_app(fields: Value) -> Value {
    spec(json!({"f:containers": {APP: fields}}))
}

/// The copy as a member stores it, after `edit`, with these entries beside ours.
fn live(edit: impl FnOnce(&mut Value), others: Vec<Value>) -> Value {
    let mut live = desired();
    live["spec"].as_object_mut().unwrap().remove("paused");
    live["spec"]["containers"][0]["imagePullPolicy"] = json!("Always");
    edit(&mut live);
    let fields = spec(json!({"f:paused": {}, "f:containers": {APP: {".": {}, "f:name": {}}}}));
    let ours = json!({"manager": "navarch", "operation": "Apply", "fieldsV1": fields});
    live["metadata"]["managedFields"] = [ours].into_iter().chain(others).collect();
    live
}

fn with_sidecar(manager: &str) -> Value {
    let sidecar = json!({"name": "debug", "image": "sh", "imagePullPolicy": "Always"});
    let fields = json!({".": {}, "f:name": {}, "f:image": {}, "f:imagePullPolicy": {}});
    let add = |it: &mut Value| it["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    live(add, vec![entry(manager, spec(json!({"f:containers": {SIDECAR: fields}})))])
}

fn with_image(others: Vec<Value>) -> Value {
    live(|it| it["spec"]["containers"][0]["image"] = json!("web:2"), others)
}

#[track_caller]
fn check(live: &Value, expected: &str) {
    assert_eq!(Drift::of(&differences(&desired(), live), &desired(), live).to_string(), expected);
}

#[test]
fn defaults_omitted_zeros_and_admission_are_no_drift() {
    check(&live(|_| {}, vec![]), "");
    check(&with_image(vec![]), "");
}

#[test]
fn a_change_an_addition_and_a_removal_are_named() {
    let edited = with_image(vec![entry("kubectl-set", in_app(json!({"f:image": {}})))]);
    check(&edited, "spec.containers[app].image changed by kubectl-set");
    check(&with_sidecar("kubectl-edit"), "spec.containers[debug] added by kubectl-edit");
    let emptied = live(|it| it["spec"]["containers"][0]["env"] = json!([]), vec![]);
    check(&emptied, "spec.containers[app].env[A] removed");
    let selector = vec![entry("k9s", spec(json!({"f:selector": {}})))];
    let relabelled = live(|it| it["spec"]["selector"] = json!({"a.io/b": "c"}), selector);
    check(&relabelled, r#"spec.selector.app removed, spec.selector["a.io/b"] added by k9s"#);
}

#[test]
fn edits_need_no_manifest_and_leave_out_controllers_and_notes() {
    let fields = |live: &Value| Vec::from_iter(edits(live).into_iter().flat_map(|edit| edit.fields));
    let edit = Edit {
        manager: "kubectl-edit".into(),
        time: Some(Time("2027-01-04T10:00:00Z".parse().unwrap())),
        fields: vec!["spec.containers[debug]".into()],
    };
    assert_eq!(edits(&with_sidecar("kubectl-edit")), [edit]);
    assert!(fields(&with_sidecar("istio-operator")).is_empty());

    let scaled = |manager| {
        let mut scale = entry(manager, spec(json!({"f:replicas": {}})));
        scale["subresource"] = json!("scale");
        fields(&live(|_| {}, vec![scale]))
    };
    assert_eq!((scaled("kubectl"), scaled("keda")), (vec!["spec.replicas".to_owned()], vec![]));

    let mut reporting = with_sidecar("flagger");
    let status = json!({"manager": "flagger", "subresource": "status"});
    reporting["metadata"]["managedFields"].as_array_mut().unwrap().push(status);
    assert!(fields(&reporting).is_empty());

    let key = "kubectl.kubernetes.io/restartedAt";
    let noted = json!({"f:metadata": {"f:annotations": {".": {}, format!("f:{key}"): {}}, "f:labels": {}}});
    let note = |it: &mut Value| it["metadata"] = json!({"annotations": {key: "now"}, "labels": {"a": "b"}});
    assert!(fields(&live(note, vec![entry("kubectl-rollout", noted)])).is_empty());
}

#[test]
fn a_secrets_values_are_never_reported() {
    let secret = |value: &str| json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": value}});
    let (desired, mut live) = (secret("hunter2"), secret("hunter3"));
    live["metadata"] = json!({"managedFields": [entry("kubectl-edit", json!({"f:data": {"f:key": {}}}))]});
    let text = json!(Drift::of(&differences(&desired, &live), &desired, &live)).to_string();
    assert!(text.contains("data.key") && !text.contains("hunter"), "{text}");
}

#[test]
fn only_a_persons_addition_that_holds_no_data_is_removed() {
    let removable = |live: &Value| is_removable(&differences(&desired(), live)[0], live);
    assert!(removable(&with_sidecar("kubectl-edit")));
    assert!(!removable(&with_sidecar("some-program")));

    let mut shared = with_sidecar("kubectl-edit");
    let tuned = entry("vpa-controller", spec(json!({"f:containers": {SIDECAR: {"f:resources": {}}}})));
    shared["metadata"]["managedFields"].as_array_mut().unwrap().push(tuned);
    assert!(!removable(&shared));

    let mut precious = with_sidecar("kubectl-edit");
    precious["metadata"]["annotations"] = json!({crate::keys::annotation::HOLDS_DATA: "true"});
    assert!(!removable(&precious));

    let volume = entry("kubectl-edit", spec(json!({"f:volumes": {SIDECAR: {".": {}}}})));
    assert!(!removable(&live(|it| it["spec"]["volumes"] = json!([{"name": "debug"}]), vec![volume])));
}

#[test]
fn an_addition_that_is_handed_over_is_the_hubs_alone() {
    let live = with_sidecar("kubectl-edit");
    let entries = hand_over(&live, &[&differences(&desired(), &live)[0].path]);
    let containers = &entries[0]["fieldsV1"]["f:spec"]["f:containers"];
    assert!(containers[SIDECAR]["f:image"].is_object() && containers[APP].is_object(), "{entries}");
    assert_eq!(entries[1]["fieldsV1"], json!({}));
}

#[test]
fn a_manifest_that_keeps_each_difference_has_none() {
    let edit = |it: &mut Value| it["spec"]["containers"][0] = json!({"name": "app", "image": "web:2", "env": []});
    let (live, mut kept) = (live(edit, vec![entry("k9s", in_app(json!({"f:image": {}})))]), desired());
    let found = differences(&kept, &live);
    assert_eq!(found.len(), 3);
    found.iter().for_each(|it| keep(&mut kept, &live, &it.path));
    assert_eq!(differences(&kept, &live), []);
}

#[test]
fn a_path_is_ignored_by_itself_a_parent_or_a_wildcard() {
    let live = with_image(vec![entry("k9s", in_app(json!({"f:image": {}})))]);
    let path = differences(&desired(), &live).remove(0).path;
    let cases = [
        ("spec.containers[app].image", true),
        ("spec.replicas,\n .spec.containers[*].image", true),
        ("spec", true),
        ("spec.containers[other]", false),
        ("spec.containers[app].imagePullPolicy", false),
    ];
    for (ignored, expected) in cases {
        let rules = Rules::of([None, Some(ignored)]).unwrap();
        assert_eq!((rules.mode, rules.ignores(&path)), (Mode::Repair, expected), "{ignored}");
    }
}

#[test]
fn rules_that_cannot_be_read_are_refused_and_repair_nothing() {
    let paths = ["/spec/replicas", "spec..a", "spec[a", "spec.a[?(@.name=='b')]", "metadata.labels.a.io"];
    for texts in paths.map(|path| [None, Some(path)]).into_iter().chain([[Some("Report"), None]]) {
        assert_eq!(crate::validate::Field::faults("", |root| Rules::validate(root, texts)).len(), 1, "{texts:?}");
        assert_eq!(Rules::of(texts).unwrap().mode, Mode::Report);
    }
}
