//! Joins the tables that several clusters give for one kind. Their versions, and so their columns, may differ.

use navarch_api::keys::label;
use serde::Deserialize;
use serde_json::Value;

use super::{Found, HUB};

const NONE: &str = "<none>";
const NOT_APPLICABLE: &str = "-";

#[derive(Clone, Deserialize)]
pub struct Column {
    name: String,
    /// Above zero, the column is only in wide tables.
    #[serde(default)]
    priority: i32,
}

#[derive(Clone, Deserialize)]
pub struct Row {
    #[serde(default)]
    pub(crate) cells: Vec<Value>,
    /// In a table, only its metadata.
    #[serde(default)]
    pub object: Value,
}

impl Row {
    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Whether a hub delivers it. What a controller in the member made follows its owner.
    fn adoption(&self, cluster: &str) -> &'static str {
        let metadata = &self.object["metadata"];
        let is_owned = metadata["ownerReferences"].as_array().into_iter().flatten().any(|it| it["controller"] == true);
        match metadata["labels"][label::MANAGED] == "true" {
            _ if cluster == HUB || is_owned => NOT_APPLICABLE,
            true => "Y",
            false => "N",
        }
    }

    fn labels(&self) -> String {
        let labels = self.object["metadata"]["labels"].as_object().into_iter().flatten();
        let pairs = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value))));
        if pairs.is_empty() { NONE.into() } else { pairs.join(",") }
    }
}

/// What a table shows besides the server's usual columns.
#[derive(Clone, Copy, Default)]
pub struct TableOptions {
    pub wide: bool,
    pub namespaces: bool,
    pub labels: bool,
    /// Puts its kind in front of each name.
    pub kinds: bool,
}

impl TableOptions {
    /// The header, and then the rows.
    pub fn join(self, all: &[&Found]) -> Vec<Vec<String>> {
        let mut headings: Vec<String> = Vec::new();
        for column in all.iter().flat_map(|found| &found.columns).filter(|it| self.wide || it.priority == 0) {
            let heading = column.name.to_uppercase();
            if heading != "NAME" && !headings.contains(&heading) {
                headings.push(heading);
            }
        }
        let rows = || all.iter().flat_map(|found| found.rows.iter().map(move |row| (*found, row)));
        let namespaces = self.namespaces && all.iter().any(|found| found.resource.namespaced);
        // Events, for one, show their names only in a wide table.
        let is_hidden = |column: &Column| column.name.eq_ignore_ascii_case("name") && column.priority > 0;
        let names = self.wide || !all.iter().flat_map(|found| &found.columns).any(is_hidden);
        let adoption = rows().any(|(found, row)| row.adoption(&found.cluster) != NOT_APPLICABLE);

        let mut header = Vec::from_iter(namespaces.then(|| "NAMESPACE".to_owned()));
        header.extend(names.then(|| "NAME".to_owned()));
        header.push("CLUSTER".to_owned());
        header.extend(headings.iter().cloned());
        header.extend(adoption.then(|| "ADOPTION".to_owned()));
        header.extend(self.labels.then(|| "LABELS".to_owned()));
        let line = |(found, row): (&Found, &Row)| {
            let cell = |heading: &String| {
                let position = found.columns.iter().position(|column| column.name.to_uppercase() == *heading);
                text(position.and_then(|position| row.cells.get(position)).unwrap_or(&Value::Null))
            };
            let kind = if self.kinds { format!("{}/", found.qualified_kind()) } else { String::new() };
            let mut line = Vec::from_iter(namespaces.then(|| text(&row.object["metadata"]["namespace"])));
            line.extend(names.then(|| format!("{kind}{}", row.name())));
            line.push(found.cluster.clone());
            line.extend(headings.iter().map(cell));
            line.extend(adoption.then(|| row.adoption(&found.cluster).to_owned()));
            line.extend(self.labels.then(|| row.labels()));
            line
        };
        [header].into_iter().chain(rows().map(line)).collect()
    }
}

/// Never empty, so that columns can be counted.
fn text(cell: &Value) -> String {
    match cell {
        Value::Null => NONE.into(),
        Value::String(text) if text.is_empty() => NONE.into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use navarch_runtime::Resource;
    use serde_json::json;

    use super::*;

    fn found(cluster: &str, columns: Value, cells: Value, metadata: Value) -> Found {
        let mut object = json!({"metadata": metadata});
        (object["metadata"]["name"], object["metadata"]["namespace"]) = (json!("web"), json!("shop"));
        Found {
            cluster: cluster.into(),
            wanted: 0,
            resource: Resource::DEPLOYMENTS,
            columns: serde_json::from_value(columns).unwrap(),
            rows: vec![serde_json::from_value(json!({"cells": cells, "object": object})).unwrap()],
        }
    }

    #[track_caller]
    fn check(options: TableOptions, all: &[&Found], expected: &[&str]) {
        assert_eq!(Vec::from_iter(options.join(all).iter().map(|row| row.join(" "))), expected);
    }

    #[test]
    fn columns_are_matched_by_name() {
        let old = found("a", json!([{"name": "Name"}, {"name": "Age"}]), json!(["web", "2d"]), json!({}));
        let columns = json!([{"name": "Name"}, {"name": "Ready"}, {"name": "Age"}, {"name": "Image", "priority": 1}]);
        let new = found("b", columns, json!(["web", 3, "1d", "app:1"]), json!({"labels": {label::MANAGED: "true"}}));
        let narrow = ["NAME CLUSTER AGE READY ADOPTION", "web a 2d <none> N", "web b 1d 3 Y"];
        check(TableOptions::default(), &[&old, &new], &narrow);
        let everything = [
            "NAMESPACE NAME CLUSTER READY AGE IMAGE ADOPTION LABELS",
            "shop deployment.apps/web b 3 1d app:1 Y karmada.io/managed=true",
        ];
        check(TableOptions { wide: true, namespaces: true, labels: true, kinds: true }, &[&new], &everything);
    }

    #[test]
    fn a_name_that_the_server_keeps_for_wide_tables_is_kept_so() {
        let event =
            found(HUB, json!([{"name": "Type"}, {"name": "Name", "priority": 1}]), json!(["Normal"]), json!({}));
        check(TableOptions::default(), &[&event], &["CLUSTER TYPE", "(hub) Normal"]);
    }

    #[test]
    fn adoption_is_left_out_where_it_applies_to_nothing() {
        let owned = found("a", json!([]), json!([]), json!({"ownerReferences": [{"controller": true}]}));
        let on_hub = found(HUB, json!([]), json!([]), json!({}));
        check(TableOptions::default(), &[&on_hub, &owned], &["NAME CLUSTER", "web (hub)", "web a"]);
    }
}
