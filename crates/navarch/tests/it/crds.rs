//! What `kubectl get` and `kubectl explain` show of every kind that navarch installs.

use serde_json::Value;

use crate::harness::{deployment, eventually, navarch, only, policy, shared};

/// Each version of each CRD, with its kind.
fn versions() -> Vec<(String, Value)> {
    let crds = navarch(&["crds", "-o", "json"]).json();
    let of = |crd: &Value| {
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap();
        Vec::from_iter(crd["spec"]["versions"].as_array().unwrap().iter().map(|it| (kind.to_owned(), it.clone())))
    };
    crds["items"].as_array().unwrap().iter().flat_map(of).collect()
}

fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        // The API server describes an object's own metadata, and refuses a CRD that does.
        let is_metadata = name == "metadata" && !path.contains('.');
        let path = format!("{path}.{name}");
        found.extend((!is_metadata && field["description"].as_str().is_none_or(str::is_empty)).then(|| path.clone()));
        undescribed(&path, field, found);
    }
    let elements = ["items", "additionalProperties"].into_iter().filter_map(|keyword| schema.get(keyword));
    elements.for_each(|element| undescribed(path, element, found));
}

#[test]
fn every_kind_and_field_is_described() {
    let mut found = Vec::new();
    for (kind, version) in versions() {
        let schema = &version["schema"]["openAPIV3Schema"];
        let content = ["spec", "status", "webhooks"].map(|part| &schema["properties"][part]);
        assert!(schema["description"].is_string(), "{kind} has no description");
        assert!(content.iter().any(|it| it.get("properties").or(it.get("items")).is_some()), "{kind} has no fields");
        undescribed(&kind, schema, &mut found);
    }
    assert_eq!(found, Vec::<String>::new());
}

/// Whether a column's JSONPath leads to a field of the schema.
fn resolves(schema: &Value, path: &str) -> bool {
    // Indexes and filters become `[]`, and an escaped dot stays inside its name.
    let mut pieces = path.split('[');
    let plain = pieces.next().unwrap().to_owned();
    let plain = pieces.fold(plain, |plain, piece| format!("{plain}.[]{}", piece.split_once(']').unwrap().1));
    let field = plain.replace("\\.", "_").split('.').skip(1).try_fold(schema, |schema, step| match step {
        "[]" => schema.get("items"),
        // Beneath the metadata or a map, any name may occur.
        name => schema.get("properties").map_or(Some(schema), |fields| fields.get(name)),
    });
    field.is_some()
}

#[test]
fn every_kind_has_columns_that_show_its_fields() {
    for (kind, version) in versions() {
        let columns = version["additionalPrinterColumns"].as_array().unwrap();
        let narrow = Vec::from_iter(columns.iter().filter(|it| it["priority"].is_null()).map(|it| &it["name"]));
        assert_eq!(narrow.last().unwrap().as_str(), Some("Age"), "{kind}");
        assert!(narrow.len() > 1, "{kind} shows only its age");
        for path in columns.iter().map(|column| column["jsonPath"].as_str().unwrap()) {
            assert!(resolves(&version["schema"]["openAPIV3Schema"], path), "{kind} has no field {path}");
        }
    }
}

#[test]
fn kubectl_shows_the_columns_and_the_descriptions() {
    let test = shared().namespace("columns");
    test.hub.apply(&policy("all", "Deployment/web", &only("member2")));
    test.hub.apply(&deployment("web", 1));
    test.hub.wait_binding("web-deployment", "FullyApplied", "True", "");
    let shown = test.hub.kubectl(&["get", "pp,rb", "-o", "wide"]).ok();
    for cell in ["FIRST-KIND", " Deployment ", " web ", r#"["member2"]"#, r#"[{"name":"member2","replicas":1}]"#] {
        assert!(shown.contains(cell), "no {cell} in {shown}");
    }
    let explained = eventually("the schema", || test.hub.kubectl(&["explain", "pp.spec.propagateDeps"]).result());
    assert!(explained.contains("ConfigMaps and Secrets"), "{explained}");
}
