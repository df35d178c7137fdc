//! Expands `${cluster.…}` in a rule's values. `$${cluster.…}` stays literal, as does any other `${…}`.
//!
//! Expansion happens inside strings that are already parsed, and only once, so a label's value cannot add structure.

use navarch_api::cluster::Cluster;
use navarch_api::overrides::Overriders;
use serde_json::Value;

use super::Cause;

const OPENING: &str = "${cluster.";

pub(super) fn expand(rule: &mut Overriders, cluster: &Cluster) -> Result<(), Cause> {
    for text in values(rule).into_iter().filter(|text| text.contains(OPENING)) {
        *text = expanded(text, cluster)?;
    }
    Ok(())
}

/// Changes nothing. It borrows mutably only to share its traversal with [`expand`].
pub(super) fn are_used(rule: &mut Overriders) -> bool {
    values(rule).iter().any(|text| text.contains(OPENING))
}

fn values(rule: &mut Overriders) -> Vec<&mut String> {
    let mut found: Vec<_> = rule.image_overrider.iter_mut().map(|it| &mut it.value).collect();
    found.extend(rule.command_overrider.iter_mut().chain(&mut rule.args_overrider).flat_map(|it| &mut it.value));
    let metadata = rule.labels_overrider.iter_mut().chain(&mut rule.annotations_overrider);
    found.extend(metadata.flat_map(|it| it.value.values_mut()));

    let embedded = rule.field_overrider.iter_mut().flat_map(|it| it.json.iter_mut().chain(&mut it.yaml));
    let trees = embedded.map(|it| &mut it.value).chain(rule.plaintext.iter_mut().map(|it| &mut it.value));
    let mut pending: Vec<&mut Value> = trees.flatten().collect();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => found.push(text),
            Value::Array(list) => pending.extend(list),
            Value::Object(map) => pending.extend(map.values_mut()),
            _ => {}
        }
    }
    found
}

fn expanded(mut text: &str, cluster: &Cluster) -> Result<String, Cause> {
    let mut result = String::new();
    while let Some((before, rest)) = text.split_once(OPENING) {
        // What is not shaped like a name may be anything, such as part of a secret, and must not reach an error.
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
        match (before.strip_suffix('$'), rest.split_once('}').filter(|(name, _)| is_name(name))) {
            (None, Some((name, after))) => {
                result.extend([before, lookup(name, cluster)?]);
                text = after;
            }
            (escaped, _) => {
                result.extend([escaped.unwrap_or(before), OPENING]);
                text = rest;
            }
        }
    }
    Ok(result + text)
}

fn lookup<'a>(field: &str, cluster: &'a Cluster) -> Result<&'a str, Cause> {
    let name = || format!("cluster.{field}");
    let if_set = |value: &'a str| (!value.is_empty()).then_some(value);
    let value = match (field, field.strip_prefix("labels.")) {
        ("name", _) => Some(cluster.name()),
        ("provider", _) => if_set(&cluster.spec.provider),
        ("region", _) => if_set(&cluster.spec.region),
        (_, Some(key)) => cluster.label(key),
        _ => return Err(Cause::UnknownVariable { name: name() }),
    };
    value.ok_or_else(|| Cause::UnsetVariable { name: name(), cluster: cluster.name().into() })
}
