//! The place of a field in an object, written as `plan` writes it: `spec.containers[app].image`.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Path(pub(super) Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Field(String),
    /// The item of a list that has these fields, or that is this value.
    Item(Value),
    Index(usize),
}

impl Step {
    /// From a key of `fieldsV1`. `None` for `.`, which stands for the field itself.
    pub fn parse(key: &str) -> Option<Self> {
        match key.split_once(':')? {
            ("f", name) => Some(Self::Field(name.to_owned())),
            ("k" | "v", json) => serde_json::from_str(json).ok().map(Self::Item),
            ("i", index) => index.parse().ok().map(Self::Index),
            _ => None,
        }
    }

    /// Null if there is nothing there.
    pub fn of<'a>(&self, parent: &'a Value) -> &'a Value {
        match self {
            Self::Field(name) => &parent[name],
            _ => self.position(parent).map_or(&Value::Null, |position| &parent[position]),
        }
    }

    pub fn position(&self, list: &Value) -> Option<usize> {
        let items = list.as_array()?;
        match self {
            Self::Field(_) => None,
            Self::Item(key) => items.iter().position(|item| has_key(item, key)),
            Self::Index(index) => (*index < items.len()).then_some(*index),
        }
    }

    /// Whether a key of `fieldsV1` names this step.
    pub fn is(&self, key: &str) -> bool {
        match (self, Self::parse(key)) {
            (Self::Item(ours), Some(Self::Item(theirs))) => has_key(&theirs, ours),
            (_, theirs) => theirs.as_ref() == Some(self),
        }
    }

    /// The field's name, or what stands between an item's brackets.
    pub fn label(&self) -> String {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match self {
            Self::Field(name) => name.clone(),
            Self::Item(Value::Object(key)) => {
                Vec::from_iter(key.values().filter(|value| *value != "TCP").map(text)).join("/")
            }
            Self::Item(value) => text(value),
            Self::Index(index) => index.to_string(),
        }
    }
}

/// A manifest may leave a port's protocol to its default.
fn has_key(item: &Value, key: &Value) -> bool {
    match key {
        Value::Object(key) => {
            key.iter().all(|(name, value)| item[name] == *value || (item[name].is_null() && value == "TCP"))
        }
        value => item == value,
    }
}

impl Path {
    pub(super) fn join(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    pub(super) fn of<'a>(&self, object: &'a Value) -> &'a Value {
        self.0.iter().fold(object, |value, step| step.of(value))
    }

    /// The name of the field at this depth. Empty for an item.
    pub(super) fn field(&self, depth: usize) -> &str {
        match self.0.get(depth) {
            Some(Step::Field(name)) => name,
            _ => "",
        }
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        (0..self.0.len()).map(|depth| self.field(depth))
    }

    pub(super) fn last_field(&self) -> &str {
        self.fields().last().unwrap_or_default()
    }
}

pub(super) fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || c == '-' || c == '_'
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name) if !name.chars().all(is_plain) => write!(f, "[{name:?}]"),
                Step::Field(name) if depth == 0 => f.write_str(name),
                Step::Field(name) => write!(f, ".{name}"),
                item => write!(f, "[{}]", item.label()),
            }?;
        }
        Ok(())
    }
}
