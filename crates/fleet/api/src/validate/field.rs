//! A position in an object, at which faults are reported.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::{self, Display};

/// Something wrong with one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Such as `spec.resourceSelectors[0].name`.
    pub field: String,
    /// The cause and the fix.
    pub problem: String,
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.problem)
    }
}

impl std::error::Error for Fault {}

#[derive(Clone)]
pub struct Field<'a> {
    path: String,
    faults: &'a RefCell<Vec<Fault>>,
}

impl Field<'_> {
    /// The faults that `check` finds at and below `path`.
    pub fn faults(path: &str, check: impl FnOnce(&Field)) -> Vec<Fault> {
        let faults = RefCell::default();
        check(&Field { path: path.into(), faults: &faults });
        faults.into_inner()
    }

    pub fn at(&self, name: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { path: format!("{}{dot}{name}", self.path), faults: self.faults }
    }

    /// Each item of the list `name`, with its position.
    pub fn each<'i, T>(&self, name: &str, items: &'i [T]) -> impl Iterator<Item = (Self, &'i T)> {
        items.iter().enumerate().map(move |(index, item)| (self.at(&format!("{name}[{index}]")), item))
    }

    pub fn report(&self, problem: impl Display) {
        self.faults.borrow_mut().push(Fault { field: self.path.clone(), problem: problem.to_string() });
    }

    pub fn require(&self, holds: bool, problem: impl Display) {
        if !holds {
            self.report(problem);
        }
    }

    pub fn require_text(&self, text: &str) {
        self.require(!text.is_empty(), "is empty; give it a value");
    }

    pub fn require_unique<T: Ord + Display>(&self, seen: &mut BTreeSet<T>, value: T) {
        self.require(!seen.contains(&value), format_args!("\"{value}\" is used twice; remove or rename one"));
        seen.insert(value);
    }
}
