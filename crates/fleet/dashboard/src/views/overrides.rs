//! What each override rule changes, told once for all the clusters in which it changes the same.

use std::collections::HashMap;

use navarch_inspect::{AppliedOverride, FieldChange, Story};
use navarch_planner::RuleRef;
use serde::Serialize;
use serde_json::{Value, json};

const LONGEST_VALUE: usize = 2000;

#[derive(Serialize)]
pub struct Diff<'a> {
    #[serde(flatten)]
    rule: &'a RuleRef,
    clusters: Vec<&'a str>,
    fields: Vec<Field<'a>>,
}

#[derive(Serialize)]
struct Field<'a> {
    path: &'a str,
    before: Option<String>,
    after: Option<String>,
}

pub fn diffs(story: &Story) -> Vec<Diff<'_>> {
    let (mut groups, mut positions) = (Vec::<(&AppliedOverride, Vec<&str>)>::new(), HashMap::new());
    for placed in &story.clusters {
        for applied in &placed.overrides {
            let position = *positions.entry(json!(applied).to_string()).or_insert(groups.len());
            if position == groups.len() {
                groups.push((applied, Vec::new()));
            }
            groups[position].1.push(&placed.name);
        }
    }
    let groups = groups.into_iter();
    groups
        .map(|(it, clusters)| Diff { rule: &it.rule, clusters, fields: it.fields.iter().map(field).collect() })
        .collect()
}

fn field(change: &FieldChange) -> Field<'_> {
    Field { path: &change.path, before: change.before.as_ref().map(text), after: change.after.as_ref().map(text) }
}

/// A string as it is and anything else as JSON, cut if it is long.
pub fn text(value: &Value) -> String {
    let mut text = value.as_str().filter(|it| !it.is_empty()).map_or_else(|| value.to_string(), str::to_owned);
    if text.len() > LONGEST_VALUE {
        text.truncate(text.floor_char_boundary(LONGEST_VALUE));
        text.push('…');
    }
    text
}
