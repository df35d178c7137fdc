//! What both parsers build: a JSON value, and beside it the line of each of its parts.

use serde_json::{Map, Value};

use crate::limits;

#[derive(Default)]
pub struct Parsed {
    pub documents: Vec<Node>,
    pub warnings: Vec<Fault>,
    values: usize,
    maps: usize,
    maps_in_object: usize,
    /// How deep the objects lie in the document being read: in itself, in an array, or under `items`.
    object_depth: usize,
}

impl Parsed {
    /// Accounts for one more value, which lies inside `depth` maps and lists.
    pub fn admit(&mut self, depth: usize, line: usize) -> Result<(), Fault> {
        self.values += 1;
        if depth == 0 {
            self.object_depth = 0;
        }
        if depth <= self.object_depth {
            self.maps_in_object = 0;
        }
        if depth > limits::DEPTH {
            Err(Fault::too_deep(line))
        } else if self.values > limits::VALUES {
            Err(Fault::new(line, format!("the file holds more than the limit of {} values; split it", limits::VALUES)))
        } else {
            Ok(())
        }
    }

    /// Call this before the items of a list at `depth` are read.
    pub fn enter_list(&mut self, depth: usize) {
        if depth == 0 {
            self.object_depth = 1;
        }
    }

    /// Call this before the value of each key is read. `entries` is the map so far, and `depth` its own.
    pub fn enter_key(&mut self, entries: &Entries, key: &str, depth: usize, line: usize) -> Result<(), Fault> {
        if depth == 0 {
            self.object_depth = if key == "items" { 2 } else { 0 };
        }
        self.admit_maps(usize::from(entries.values.is_empty()), line)
    }

    pub fn admit_maps(&mut self, count: usize, line: usize) -> Result<(), Fault> {
        self.maps += count;
        self.maps_in_object += count;
        if self.maps_in_object > limits::MAPS_IN_OBJECT {
            Err(Fault::new(line, format!("one object holds more than the limit of {} maps", limits::MAPS_IN_OBJECT)))
        } else if self.maps > limits::MAPS {
            Err(Fault::new(line, format!("the file holds more than the limit of {} maps; split it", limits::MAPS)))
        } else {
            Ok(())
        }
    }
}

/// A problem in a file whose name the parser does not know.
#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    pub cause: String,
}

impl Fault {
    pub fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    pub fn too_deep(line: usize) -> Self {
        Self::new(line, format!("nested deeper than the limit of {} levels", limits::DEPTH))
    }

    pub fn repeated_key(line: usize, key: &str) -> Self {
        let hint = if key == "kind" { "; is a `---` missing?" } else { "" };
        Self::new(line, format!("key {key:?} is repeated, and only its last value counts{hint}"))
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub lines: Lines,
}

impl Node {
    pub fn leaf(value: Value, line: usize) -> Self {
        Self { value, lines: Lines { line, children: Vec::new() } }
    }

    pub fn list(items: Vec<Node>, line: usize) -> Self {
        let (values, children) = items.into_iter().map(|item| (item.value, (Box::default(), item.lines))).unzip();
        Self { value: Value::Array(values), lines: Lines { line, children } }
    }
}

/// A map being read.
#[derive(Default)]
pub struct Entries {
    values: Map<String, Value>,
    lines: Vec<(Box<str>, Lines)>,
}

impl Entries {
    /// A later entry replaces an earlier one. An entry lies on the line of its key.
    pub fn insert(&mut self, key: String, line: usize, node: Node) {
        self.lines.push((key.as_str().into(), Lines { line, ..node.lines }));
        self.values.insert(key, node.value);
    }

    pub fn contains(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn finish(self, line: usize) -> Node {
        Node { value: Value::Object(self.values), lines: Lines { line, children: self.lines } }
    }
}

/// The line of a value and of its entries or items. Items have empty keys.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Lines {
    pub line: usize,
    children: Vec<(Box<str>, Lines)>,
}

impl Lines {
    /// The line of a field such as `spec.rules[0].labels[a.b/c]`, or of its nearest parent that was written.
    pub fn of(&self, field: &str) -> usize {
        match self.step(field.strip_prefix('.').unwrap_or(field)) {
            Some((child, rest)) => child.of(rest),
            None => self.line,
        }
    }

    fn step<'a>(&self, field: &'a str) -> Option<(&Self, &'a str)> {
        if let Some((step, rest)) = field.strip_prefix('[').and_then(|field| field.split_once(']')) {
            let named = self.children.iter().rfind(|(key, _)| **key == *step);
            return Some((&named.or_else(|| self.children.get(step.parse::<usize>().ok()?))?.1, rest));
        }
        // Keys may hold dots, so the longest that fits is meant.
        let fitting = self.children.iter().filter(|(key, _)| !key.is_empty()).filter_map(|(key, child)| {
            let rest = field.strip_prefix(&**key)?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((child, rest))
        });
        fitting.rev().min_by_key(|(_, rest)| rest.len())
    }

    pub fn into_entry(self, key: &str) -> Self {
        let entry = self.children.into_iter().rfind(|(name, _)| **name == *key);
        entry.map_or(Self { line: self.line, children: Vec::new() }, |(_, lines)| lines)
    }

    /// The lines of a list's items. It never ends, because the items that an alias brought all lie on its line.
    pub fn into_items(self) -> impl Iterator<Item = Self> {
        let own = Self { line: self.line, children: Vec::new() };
        self.children.into_iter().map(|(_, lines)| lines).chain(std::iter::repeat(own))
    }
}
