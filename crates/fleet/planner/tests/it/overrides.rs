//! Every overrider, their order, the opt-ins and the guards.

use std::sync::Arc;

use navarch_api::keys::annotation::CLUSTER_VARIABLES;
use navarch_api::overrides::Override;
use navarch_planner::annotation::ALL_CONTAINERS;
use navarch_planner::{OverrideError, Overrides, Rendered, Revision, Share, Template, render_traced};
use serde_json::{Value, json};

use crate::fixture::{cluster, merge, metadata, object, policy, yaml};

const POD: &str =
    "containers: [{name: app, image: 'web:1', args: [-a, -b, -a]}], initContainers: [{name: init, image: 'setup:1'}]";
const APP: &str = "/spec/template/spec/containers/0";

fn web() -> Value {
    object(&format!("metadata: {{labels: {{team: red}}}}, list: [1, 2], spec: {{template: {{spec: {{{POD}}}}}}}"))
}

fn with_spec(key: &str, spec: &str) -> Override {
    serde_json::from_value(json!({"metadata": metadata(key), "spec": yaml::<Value>(spec)})).expect("an override")
}

fn rule(key: &str, overriders: &str) -> Override {
    with_spec(key, &format!("overrideRules: [{{overriders: {{{overriders}}}}}]"))
}

fn switched(mut policy: Override, switch: &str) -> Override {
    policy.metadata.annotations = Some([(switch.into(), "true".into())].into());
    policy
}

/// Renders for cluster `a`, in region `eu` and with the label `tier: gold`.
fn run(template: &Value, policies: impl IntoIterator<Item = Override>) -> Result<Rendered, OverrideError> {
    let index: Overrides = policies.into_iter().map(Arc::new).collect();
    let revision = Revision { template, overrides: &index.select(&Template::of(template)) };
    render_traced(&revision, &cluster("a", &yaml("region: eu, labels: {tier: gold}")), Share::Whole)
}

#[track_caller]
fn check(overriders: &str, path: &str, expected: Value) {
    let rendered = run(&web(), [rule("shop/o", overriders)]).expect("it renders");
    assert_eq!(rendered.manifest.pointer(path).unwrap_or(&Value::Null), &expected);
}

#[track_caller]
fn check_error(overriders: &str, expected: &str) {
    let error = run(&web(), [rule("shop/o", overriders)]).expect_err("it fails");
    assert_eq!(error.to_string(), format!("OverridePolicy shop/o overrideRules[0]{expected}"));
}

fn warnings(rendered: &Rendered) -> Vec<Value> {
    rendered.warnings.iter().map(|warning| json!(warning)["reason"].take()).collect()
}

/// `change` is a component, an operator and a value. `DIGEST` stands for one.
#[track_caller]
fn check_image(image: &str, change: [&str; 3], expected: &str) {
    let real = |text: &str| text.replace("DIGEST", &format!("sha256:{}", "ab".repeat(32)));
    let [component, operator, value] = change.map(real);
    let pod = object(&format!("apiVersion: v1, kind: Pod, spec: {{containers: [{{image: '{}'}}]}}", real(image)));
    let overrider = format!("imageOverrider: [{{component: {component}, operator: {operator}, value: '{value}'}}]");
    let rendered = run(&pod, [rule("o", &overrider)]).expect("it renders");
    assert_eq!(rendered.manifest["spec"]["containers"][0]["image"], real(expected));
}

#[test]
fn one_part_of_an_image_changes() {
    check_image("library/web:1", ["Registry", "replace", "r.test"], "r.test/library/web:1");
    check_image("localhost/web", ["Registry", "remove", ""], "web");
    check_image("r.test:5000/team/web", ["Repository", "add", "-x"], "r.test:5000/team/web-x");
    check_image("r.test:5000/web", ["Tag", "add", "2"], "r.test:5000/web:2");
    check_image("web:1", ["Tag", "add", "-rc"], "web:1-rc");
    check_image("web:1", ["Tag", "replace", "DIGEST"], "web@DIGEST");
    check_image("web@DIGEST", ["Tag", "remove", ""], "web");
    check_image("web@DIGEST", ["Tag", "add", "-rc"], "web@DIGEST");
    check_image("web:1", ["Tag", "replace", "not a tag"], "web:1");
}

#[test]
fn a_digest_is_kept_unless_the_tag_changes() {
    check_image("web:1@DIGEST", ["Registry", "replace", "r.test"], "r.test/web:1@DIGEST");
    check_image("web:1@DIGEST", ["Tag", "replace", "2"], "web:2");
}

#[test]
fn a_predicate_names_the_image() {
    let at =
        |path: &str| format!("imageOverrider: [{{predicate: {{path: {path}}}, component: Tag, operator: remove}}]");
    let init = "/spec/template/spec/initContainers/0/image";
    check(&at(init), init, json!("setup"));
    check_error(&at("/list/9/image"), " imageOverrider[0]: there is no string at /list/9/image");
    check_error(&at("/kind"), " imageOverrider[0]: /kind does not hold a valid image reference");
}

#[test]
fn commands_and_arguments_are_appended_or_dropped() {
    let (args, command) = (format!("{APP}/args"), format!("{APP}/command"));
    check("argsOverrider: [{containerName: app, operator: add, value: [-c]}]", &args, json!(["-a", "-b", "-a", "-c"]));
    check("argsOverrider: [{containerName: app, operator: remove, value: [-a]}]", &args, json!(["-b"]));
    check("commandOverrider: [{containerName: app, operator: add, value: [run]}]", &command, json!(["run"]));
    check("commandOverrider: [{containerName: app, operator: remove, value: [run]}]", &command, Value::Null);
    let rendered =
        run(&web(), [rule("o", "argsOverrider: [{containerName: typo, operator: add, value: [x]}]")]).unwrap();
    assert_eq!((warnings(&rendered), rendered.manifest), (vec![json!("NoSuchContainer")], web()));
}

#[test]
fn labels_are_set_replaced_or_removed() {
    let labels = |operator: &str| format!("labelsOverrider: [{{operator: {operator}, value: {{team: blue, a/b: c}}}}]");
    check(&labels("add"), "/metadata/labels", json!({"team": "blue", "a/b": "c"}));
    check(&labels("replace"), "/metadata/labels", json!({"team": "blue"}));
    check(&labels("remove"), "/metadata/labels", json!({}));
    check("annotationsOverrider: [{operator: add, value: {a: b}}]", "/metadata/annotations", json!({"a": "b"}));
}

#[test]
fn plaintext_is_a_json_patch_with_negative_positions() {
    let patch = |operator: &str, path: &str| format!("plaintext: [{{operator: {operator}, path: '{path}', value: 9}}]");
    check(&patch("add", "/list/-"), "/list", json!([1, 2, 9]));
    check(&patch("add", "/list/-1"), "/list", json!([1, 2, 9]));
    check(&patch("add", "/list/0"), "/list", json!([9, 1, 2]));
    check(&patch("replace", "/list/-2"), "/list", json!([9, 2]));
    check(&patch("remove", "/list/-1"), "/list", json!([1]));
    check(&patch("add", "/spec/a~1b~0"), "/spec/a~1b~0", json!(9));
    check_error(&patch("replace", "/spec/x"), " plaintext[0]: there is nothing at /spec/x; use add to create it");
    check_error(&patch("add", "/spec/x/y"), " plaintext[0]: there is no object or list at /spec/x; add it first");
    check_error(
        &patch("remove", "/list/-3"),
        " plaintext[0]: /list/-3 is not a position in that list, which has 2 element(s)",
    );
    check_error(&patch("add", "spec/x"), " plaintext[0]: \"spec/x\" is not a JSON pointer; it must start with /");
}

fn embedded(format: &str, document: &str) -> Result<String, OverrideError> {
    embedded_with(format, document, "{subPath: /db/host, operator: replace, value: 'no'}")
}

fn embedded_with(format: &str, document: &str, operations: &str) -> Result<String, OverrideError> {
    let mut secret = object("apiVersion: v1, kind: Secret");
    merge(&mut secret, json!({"stringData": {"conf": document}}));
    let change = format!("fieldOverrider: [{{fieldPath: /stringData/conf, {format}: [{operations}]}}]");
    run(&secret, [rule("o", &change)]).map(|it| it.manifest["stringData"]["conf"].as_str().unwrap_or_default().into())
}

#[test]
fn embedded_documents_are_patched() {
    assert_eq!(embedded("json", r#"{"db": {"port": 1, "host": "h"}}"#).unwrap(), r#"{"db":{"port":1,"host":"no"}}"#);
    let document =
        "# note\ndb:\n  host: h\n  port: 1\n  version: '1.10'\n  ratio: 0.5\n  tls: yes\n  none: ~\n404: [a]\n";
    let expected =
        "\"404\":\n- a\ndb:\n  host: \"no\"\n  none: null\n  port: 1\n  ratio: 0.5\n  tls: true\n  version: \"1.10\"\n";
    assert_eq!(embedded("yaml", document).unwrap(), expected);
}

#[test]
fn embedded_json_keeps_its_order_and_its_numbers() {
    let document = r#" {"z": 1.10, "id": 123456789012345678901234567890, "list": [1e3, {"b": 2.50, "a": null}]}"#;
    let check = |operations, rest: &str| {
        let expected = format!(r#"{{"z":1.10,"id":123456789012345678901234567890,"list":{rest}}}"#);
        assert_eq!(embedded_with("json", document, operations).unwrap(), expected);
    };
    check("{subPath: /list/0, operator: remove}", r#"[{"b":2.50,"a":null}]"#);
    check("{subPath: /list/1, operator: add, value: [x]}", r#"[1e3,["x"],{"b":2.50,"a":null}]"#);
    check("{subPath: /list/1/a, operator: replace, value: 1}", r#"[1e3,{"b":2.50,"a":1}]"#);
    check(
        "{subPath: /m, operator: add, value: 1}, {subPath: /a, operator: add, value: 2}",
        r#"[1e3,{"b":2.50,"a":null}],"m":1,"a":2"#,
    );
}

#[test]
fn embedded_yaml_is_read_as_kubectl_reads_it() {
    let patched = embedded("yaml", "db: {host: h}\nmode: 0755\nmonth: 08\ntext: '0755'\n").unwrap();
    assert_eq!(patched, "db:\n  host: \"no\"\nmode: 493\nmonth: 8\ntext: \"0755\"\n");
    let error = embedded("yaml", "db: {host: h}\n---\nother: 1\n").unwrap_err().to_string();
    assert!(error.ends_with("is not one valid YAML document (line 3)"), "{error}");
}

#[test]
fn an_error_never_quotes_a_value() {
    for (format, document) in [("json", "{\n\"password\": hunter2"), ("yaml", "a: 1\npassword: [hunter2")] {
        let error = embedded(format, document).unwrap_err();
        assert!(error.to_string().contains("is not one valid") && !format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn overriders_apply_in_a_fixed_order() {
    let overriders = format!(
        "plaintext: [{{operator: add, path: {APP}/args/-, value: last}}],
         argsOverrider: [{{containerName: app, operator: remove, value: [-a, last]}}]"
    );
    check(&overriders, &format!("{APP}/args"), json!(["-b", "last"]));
}

#[test]
fn cluster_wide_policies_go_first_and_specific_ones_last() {
    let selecting = |key, selector: &str| {
        with_spec(key, &format!("resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment, {selector}}}]"))
    };
    let policies = [
        selecting("shop/a", "name: web"),
        selecting("shop/b", "labelSelector: {}"),
        with_spec("shop/d", ""),
        selecting("shop/c", ""),
        selecting("z", "name: web"),
        selecting("shop/unselected", "name: other"),
        with_spec("other/elsewhere", ""),
        with_spec("shop/unaimed", "targetCluster: {exclude: [a]}"),
    ];
    let rendered = run(&web(), policies).unwrap();
    assert_eq!(
        rendered.trace.iter().map(|it| it.rule.policy.name.as_str()).collect::<Vec<_>>(),
        ["z", "c", "d", "b", "a"]
    );
    let recorded = rendered.work_annotations();
    assert_eq!(recorded["policy.karmada.io/applied-cluster-overrides"], r#"[{"policyName":"z","overriders":{}}]"#);
    assert!(recorded["policy.karmada.io/applied-overrides"].starts_with(r#"[{"policyName":"a","#));
}

#[test]
fn namespaced_policies_see_what_cluster_wide_ones_made() {
    let for_team = |key, team: &str| {
        let selector =
            format!("apiVersion: apps/v1, kind: Deployment, labelSelector: {{matchLabels: {{team: {team}}}}}");
        with_spec(key, &format!("resourceSelectors: [{{{selector}}}]"))
    };
    for relabel in [
        "labelsOverrider: [{operator: add, value: {team: blue}}]",
        "plaintext: [{operator: add, path: /metadata/labels/team, value: blue}]",
    ] {
        let rendered =
            run(&web(), [rule("all", relabel), for_team("shop/red", "red"), for_team("shop/blue", "blue")]).unwrap();
        assert_eq!(rendered.applied.iter().map(|it| it.policy.name()).collect::<Vec<_>>(), ["all", "blue"]);
    }
}

#[test]
fn a_namespaced_override_stays_within_its_object() {
    let set = |path: &str, value: &str| format!("plaintext: [{{operator: add, path: '{path}', value: {value}}}]");
    for field in
        ["apiVersion", "kind", "roleRef", "metadata.namespace", "metadata.ownerReferences", "metadata.finalizers"]
    {
        let overriders = set(&format!("/{}", field.replace('.', "/")), "other");
        check_error(&overriders, &format!(": an OverridePolicy may not change {field}"));
        assert!(run(&web(), [rule("cluster-wide", &overriders)]).is_ok());
    }
    check_error(&set("/metadata", "{name: web}"), ": an OverridePolicy may not change metadata.namespace");
    check_error(&set("", "3"), ": an OverridePolicy may not change apiVersion");
    check_error(&set("/metadata/name", "../x"), ": the result has no valid metadata.name");
    let forged = "labelsOverrider: [{operator: add, value: {work.karmada.io/permanent-id: x}}]";
    check_error(forged, ": an OverridePolicy may not change work.karmada.io/permanent-id");
    check(&set("/metadata/name", "renamed"), "/metadata/name", json!("renamed"));

    let claimed = object("metadata: {labels: {propagationpolicy.karmada.io/permanent-id: x}}");
    assert!(run(&claimed, [rule("shop/o", &set("/metadata/labels", "{a: b}"))]).is_ok());
}

#[test]
fn init_containers_and_cron_jobs_are_reached_on_request() {
    let retag = || rule("o", "imageOverrider: [{component: Tag, operator: replace, value: '2'}]");
    let images = |rendered: &Rendered| (rendered.manifest.to_string().matches(":2\"").count(), warnings(rendered));
    let cron = object(&format!(
        "apiVersion: batch/v1, kind: CronJob, spec: {{jobTemplate: {{spec: {{template: {{spec: {{{POD}}}}}}}}}}}"
    ));
    assert_eq!(images(&run(&web(), [retag()]).unwrap()), (1, vec![json!("InitContainersUntouched")]));
    assert_eq!(images(&run(&cron, [retag()]).unwrap()), (0, vec![json!("KindUntouched")]));
    for template in [web(), cron] {
        assert_eq!(images(&run(&template, [switched(retag(), ALL_CONTAINERS)]).unwrap()), (2, vec![]));
    }
}

#[test]
fn cluster_variables_are_expanded_on_request() {
    let setting =
        |value: &str| rule("o", &format!("plaintext: [{{operator: add, path: /x, value: [{{v: '{value}'}}]}}]"));
    let expanded =
        |value| run(&web(), [switched(setting(value), CLUSTER_VARIABLES)]).map(|it| it.manifest["x"][0]["v"].clone());
    assert_eq!(expanded("${cluster.name}.${cluster.region}-${cluster.labels.tier}").unwrap(), "a.eu-gold");
    assert_eq!(expanded("$${cluster.name} ${HOME} ${cluster.name").unwrap(), "${cluster.name} ${HOME} ${cluster.name");
    assert!(expanded("${cluster.labels.absent}").unwrap_err().to_string().contains("has no value in cluster a"));
    assert!(expanded("${cluster.nmae}").unwrap_err().to_string().contains("${cluster.nmae} is not a variable"));

    let literal = run(&web(), [setting("${cluster.name}")]).unwrap();
    assert_eq!(
        (&literal.manifest["x"][0]["v"], warnings(&literal)),
        (&json!("${cluster.name}"), vec![json!("VariablesOff")])
    );
}

#[test]
fn dependent_overrides_are_looked_for_in_the_policys_scope() {
    let index: Overrides = [rule("shop/a", ""), rule("b", "")].into_iter().map(Arc::new).collect();
    let missing = |key| {
        index.missing(&policy(key, "dependentOverrides: [a, b]")).iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    assert_eq!(missing("shop/p"), ["OverridePolicy shop/b"]);
    assert_eq!(missing("p"), ["ClusterOverridePolicy a"]);
}
