//! One value from a file, which can say on which line each of its fields was written.

use std::fmt::Display;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decode;
use crate::problem::{Location, Problem};
use crate::tree::{Lines, Node};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document {
    pub value: Value,
    file: Arc<str>,
    lines: Lines,
}

impl Document {
    pub(crate) fn new(file: &Arc<str>, node: Node) -> Self {
        Self { value: node.value, file: file.clone(), lines: node.lines }
    }

    /// Where the document starts.
    pub fn location(&self) -> Location {
        self.locate("")
    }

    /// Where a field such as `spec.rules[0].name` was written, or else its nearest parent.
    pub fn locate(&self, field: &str) -> Location {
        Location::new(&self.file, Some(self.lines.of(field)))
    }

    /// An error that names the object and the field, at the field's line. An empty `field` means the whole object.
    pub fn problem(&self, field: &str, cause: impl Display) -> Problem {
        let parts = [self.title(), field.to_owned(), cause.to_string()];
        self.locate(field).problem(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
    }

    /// Decodes strictly, as the API server does for `kubectl`: an unknown field is an error, and a null is absent.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        decode::strictly(&self.value).map_err(|error| self.problem(&error.field, error.cause))
    }

    /// Decodes one top-level field in the same way. A missing one is null.
    pub fn decode_field<T: DeserializeOwned>(&self, name: &str) -> Result<T, Problem> {
        let value = self.value.get(name).unwrap_or(&Value::Null);
        decode::strictly(value)
            .map_err(|error| error.inside(name))
            .map_err(|error| self.problem(&error.field, error.cause))
    }

    /// Empty if the document has none.
    pub fn api_version(&self) -> &str {
        self.text("/apiVersion")
    }

    /// Empty if the document has none.
    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn title(&self) -> String {
        match (self.kind(), self.text("/metadata/namespace"), self.text("/metadata/name")) {
            (kind, _, "") | (kind @ "", _, _) => kind.to_owned(),
            (kind, "", name) => format!("{kind} {name}"),
            (kind, namespace, name) => format!("{kind} {namespace}/{name}"),
        }
    }

    /// Adds this object to `objects`, or its items if it is a list.
    pub(crate) fn flatten(mut self, objects: &mut Vec<Self>) -> Result<(), Problem> {
        if let Value::Array(items) = self.value {
            return flatten_items(&self.file, items, self.lines, objects);
        }
        self.check_type()?;
        let (api_version, kind) = (self.api_version().to_owned(), self.kind().to_owned());
        // kubectl takes anything with `items` for a list, whatever its kind.
        let mut items = match self.value.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            Some(Value::Null) => Vec::new(),
            Some(_) => return Err(self.problem("items", "must be a list")),
            None if kind == "List" => Vec::new(),
            None => {
                objects.push(self);
                return Ok(());
            }
        };
        // The API server leaves the type out of the items of a DeploymentList.
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            if kind != "List" && !item.contains_key("kind") && !item.contains_key("apiVersion") {
                item.insert("apiVersion".to_owned(), api_version.as_str().into());
                item.insert("kind".to_owned(), kind.strip_suffix("List").unwrap_or(&kind).into());
            }
        }
        flatten_items(&self.file, items, self.lines.into_entry("items"), objects)
    }

    fn check_type(&self) -> Result<(), Problem> {
        let Some(fields) = self.value.as_object() else {
            return Err(self.problem("", format!("expected a Kubernetes object, found {}", decode::shape(&self.value))));
        };
        for (name, text) in [("apiVersion", self.api_version()), ("kind", self.kind())] {
            if !text.is_empty() {
                continue;
            }
            return Err(match decode::nearest(name, fields.keys().map(String::as_str)) {
                Some(written) if written == name => self.problem(name, "must be a string that is not empty"),
                Some(written) => self.problem(written, format!("unknown field; did you mean {name:?}?")),
                None => self.problem("", format!("not a Kubernetes object: {name} is missing")),
            });
        }
        Ok(())
    }
}

fn flatten_items(file: &Arc<str>, items: Vec<Value>, lines: Lines, objects: &mut Vec<Document>) -> Result<(), Problem> {
    let mut items = items.into_iter().zip(lines.into_items());
    items.try_for_each(|(value, lines)| Document::new(file, Node { value, lines }).flatten(objects))
}
