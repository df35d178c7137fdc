//! Where something was written, and what is wrong with it.

use std::fmt;
use std::sync::Arc;

/// Prints as `file:line`, which editors and terminals open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<str>,
    /// Counted from 1. Absent when the file as a whole is meant.
    pub line: Option<usize>,
}

impl Location {
    pub(crate) fn new(file: &Arc<str>, line: Option<usize>) -> Self {
        Self { file: file.clone(), line }
    }

    pub fn problem(self, cause: impl fmt::Display) -> Problem {
        Problem { location: self, cause: cause.to_string() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// An error in a user's file, or a warning about one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub location: Location,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.cause)
    }
}

impl std::error::Error for Problem {}
