//! State preservation: values of an old copy's status become labels of its replacement.

use std::sync::LazyLock;

use jsonpath_rust::JsonPath;
use navarch_api::Labels;
use navarch_api::binding::BindingSpec;
use navarch_api::policy::StatePreservationRule;
use navarch_api::validate::is_label_value;
use regex::{Captures, Regex};
use serde_json::Value;

/// Deeper paths mean nothing in a status, and the parser recurses.
const LONGEST_PATH: usize = 256;
/// Of filters and parentheses. The parser backtracks, so each that is nested multiplies its time.
const MOST_GROUPS: usize = 8;

/// The error says which rule found nothing usable.
pub(super) fn labels(rules: &[StatePreservationRule], status: Option<&Value>) -> Result<Labels, String> {
    let label = |rule: &StatePreservationRule| {
        let value = expand(&rule.json_path, status.ok_or("the cluster has reported no status")?)?;
        if !is_label_value(&value) {
            return Err(format!("the value at {} cannot be a label's", rule.json_path));
        }
        Ok((rule.alias_label_name.clone(), value))
    };
    rules.iter().map(label).collect()
}

/// Gives the manifest for `cluster` the labels that were preserved for it, if any.
pub fn hand_over_state(manifest: &mut Value, spec: &BindingSpec, cluster: &str) {
    let Some(preserved) = preserved_labels(spec, cluster) else { return };
    let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    if let Value::Object(labels) = metadata.entry("labels").or_insert_with(|| Value::Object(Default::default())) {
        labels.extend(preserved.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
    }
}

/// Only a workload that moved whole, old copy first, has an heir.
fn preserved_labels<'a>(spec: &'a BindingSpec, cluster: &str) -> Option<&'a Labels> {
    let task = spec.graceful_eviction_tasks.last().filter(|task| task.purge_mode.is_some_and(|it| it.is_direct()))?;
    let is_heir = matches!(&spec.clusters[..], [only] if only.name == cluster)
        && !task.clusters_before_failover.iter().any(|before| before == cluster);
    Some(&task.preserved_label_state).filter(|labels| is_heir && !labels.is_empty())
}

/// Fills in each `{PATH}` of a template as `kubectl -o jsonpath` does.
fn expand(template: &str, status: &Value) -> Result<String, String> {
    let (mut text, mut rest) = (String::new(), template);
    while let Some((before, inside)) = rest.split_once('{') {
        let (path, after) = inside.split_once('}').ok_or_else(|| format!("{template} lacks a closing brace"))?;
        let is_modest = |path: &&str| path.len() <= LONGEST_PATH && path.matches(['(', '?']).count() <= MOST_GROUPS;
        let found = Some(path).filter(is_modest).and_then(|it| status.query(&standard(it)).ok());
        let found = found.ok_or_else(|| format!("{template} is not a JSONPath"))?;
        let values = found.iter().map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        if found.is_empty() {
            return Err(format!("its status has nothing at {template}"));
        }
        text = text + before + &Vec::from_iter(values).join(" ");
        rest = after;
    }
    Ok(text + rest)
}

/// kubectl's dialect starts at `.`, and has names with hyphens and escaped dots where RFC 9535 needs brackets.
fn standard(path: &str) -> String {
    static STEP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""[^"]*"|'[^']*'|\.([A-Za-z_](?:[\w/-]|\\\.)*)"#).expect("a valid pattern"));
    let bracketed =
        |step: &Captures| match step.get(1).map(|name| name.as_str()).filter(|it| it.contains(['-', '/', '\\'])) {
            Some(name) => format!("['{}']", name.replace("\\.", ".")),
            None => step[0].to_owned(),
        };
    format!("${}", STEP.replace_all(path.trim().trim_start_matches('$'), bracketed))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(template: &str, expected: Result<&str, &str>) {
        let status =
            json!({"job": {"id": "a1", "tries": 3}, "a.b/c-d": "x", "conditions": [{"type": "Up", "status": "True"}]});
        match (expand(template, &status), expected) {
            (Err(error), Err(part)) => assert!(error.contains(part), "{error}"),
            (found, expected) => assert_eq!(found.as_deref().ok(), expected.ok()),
        }
    }

    #[test]
    fn paths_are_read_as_kubectl_reads_them() {
        check("{.job.id}", Ok("a1"));
        check("{ .job.id }-{$.job.tries}", Ok("a1-3"));
        check(r"{.a\.b/c-d}", Ok("x"));
        check(r#"{.conditions[?(@.type=="Up")].status}"#, Ok("True"));
        check("{.conditions[0].type}", Ok("Up"));
        check("{.job.name}", Err("has nothing at"));
        check("{.job[}", Err("is not a JSONPath"));
        check(&format!("{{.job[?{}@.id]}}", "(".repeat(100)), Err("is not a JSONPath"));
        check("{.job", Err("closing brace"));
    }
}
