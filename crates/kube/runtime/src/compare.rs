//! Whether a write would change an object, given what an API server does to the JSON that it stores.

use serde_json::Value;

/// Which differences between a live value and a desired one are no reason to write.
#[derive(Clone, Copy)]
pub struct Comparison {
    /// The write leaves the fields that it does not set, as server-side apply does.
    keeps_other_fields: bool,
    /// The values that count as an absent field.
    is_omitted: fn(&Value) -> bool,
    merged_lists: &'static [&'static str],
    is_same_scalar: fn(&Value, &Value) -> bool,
}

/// Whether `live` has every value that `desired` sets. It may have more fields, but no more list items.
pub fn covers(live: &Value, desired: &Value) -> bool {
    Comparison::APPLY.matches(live, desired)
}

impl Comparison {
    /// For server-side apply: the live value may have more fields, and may omit an empty list.
    pub const APPLY: Self = Self { keeps_other_fields: true, is_omitted: is_empty_list, ..Self::REPLACE };

    /// For a write that replaces the whole value, from which the server drops only nulls.
    pub const REPLACE: Self =
        Self { keeps_other_fields: false, is_omitted: Value::is_null, merged_lists: &[], is_same_scalar: Value::eq };

    /// For a built-in kind, whose optional fields the server omits when they hold Go's zero value.
    pub const fn omitting_zeros(self) -> Self {
        Self { is_omitted: is_zero, ..self }
    }

    /// Names the lists that the server merges by key. Others may add to them, and applying again would not undo that.
    pub const fn merging_lists(self, merged_lists: &'static [&'static str]) -> Self {
        Self { merged_lists, ..self }
    }

    /// For values that the server respells, such as quantities.
    pub const fn comparing_scalars(self, is_same_scalar: fn(&Value, &Value) -> bool) -> Self {
        Self { is_same_scalar, ..self }
    }

    /// Whether writing `desired` would leave `live` as it is.
    pub fn matches(&self, live: &Value, desired: &Value) -> bool {
        match (live, desired) {
            (_, Value::Null) => self.keeps_other_fields || (self.is_omitted)(live),
            (Value::Null, _) => (self.is_omitted)(desired),
            (Value::Object(live_fields), Value::Object(desired_fields)) => {
                let mut unset = live_fields.iter().filter(|(name, _)| !desired_fields.contains_key(*name));
                desired_fields.iter().all(|(name, desired)| self.field_matches(name, &live[name], desired))
                    && (self.keeps_other_fields || unset.all(|(_, live)| (self.is_omitted)(live)))
            }
            (Value::Array(live), Value::Array(desired)) => {
                live.len() == desired.len() && live.iter().zip(desired).all(|(live, item)| self.matches(live, item))
            }
            _ => (self.is_same_scalar)(live, desired),
        }
    }

    fn field_matches(&self, name: &str, live: &Value, desired: &Value) -> bool {
        match (live, desired) {
            (Value::Array(live), Value::Array(desired)) if self.merged_lists.contains(&name) => {
                desired.iter().all(|item| live.iter().any(|live| self.matches(live, item)))
            }
            _ => self.matches(live, desired),
        }
    }
}

fn is_empty_list(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty)
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(value) => !value,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_zero),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn extra_fields_and_omitted_empty_lists_are_covered() {
        assert!(covers(&json!({"a": [{"b": 1, "c": 2}], "d": 3}), &json!({"a": [{"b": 1}], "e": [], "f": null})));
    }

    #[test]
    fn changed_missing_and_added_values_are_not() {
        assert!(!covers(&json!({"a": 1}), &json!({"a": 2})));
        assert!(!covers(&json!({}), &json!({"a": ""})));
        assert!(!covers(&json!({"hostPath": {}}), &json!({"emptyDir": {}})));
        assert!(!covers(&json!({"args": ["a", "b"]}), &json!({"args": ["a"]})));
    }

    #[test]
    fn zeros_that_a_built_in_kind_omits_are_no_difference() {
        let (live, desired) = (json!({"a": 1, "lb": {}}), json!({"a": 1, "b": 0, "c": [], "d": null}));
        assert!(Comparison::REPLACE.omitting_zeros().matches(&live, &desired));
        assert!(!Comparison::REPLACE.matches(&live, &desired));
    }

    #[test]
    fn a_count_that_falls_to_zero_is_one() {
        let comparison = Comparison::REPLACE.omitting_zeros();
        assert!(!comparison.matches(&json!({"ready": 1}), &json!({})));
        assert!(!comparison.matches(&json!({"ready": 1}), &json!({"ready": 0})));
    }
}
