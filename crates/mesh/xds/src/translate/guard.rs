//! Boolean tests of a call, built from the few things that a route can match.

use serde::Serialize;

use crate::rules::filter::Pattern;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Guard {
    Known(bool),
    Atom(Atom),
    Not(Box<Guard>),
    All(Vec<Guard>),
    Any(Vec<Guard>),
}

/// It fails if the call lacks the subject.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Atom {
    pub subject: Subject,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Subject {
    Interface,
    Method,
    Header(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Test {
    Present,
    Exact(String),
    Prefix(String),
    Suffix(String),
    Range(i64, i64),
}

impl Guard {
    pub fn test(subject: &Subject, test: Test) -> Self {
        let is_in_path = !matches!(subject, Subject::Header(_));
        match test {
            Test::Prefix(text) | Test::Suffix(text) if text.is_empty() => Self::test(subject, Test::Present),
            Test::Present if is_in_path => Self::Known(true),
            // An interface or a method is a name: never a number, and never more than one part of a path.
            Test::Range(..) if is_in_path => Self::Known(false),
            Test::Exact(text) | Test::Prefix(text) | Test::Suffix(text) if is_in_path && text.contains('/') => {
                Self::Known(false)
            }
            test => Self::Atom(Atom { subject: subject.clone(), test }),
        }
    }

    pub fn equals(subject: &Subject, text: &str) -> Self {
        Self::test(subject, Test::Exact(text.to_owned()))
    }

    pub fn meets(subject: &Subject, pattern: &Pattern) -> Self {
        let test = |test| Self::test(subject, test);
        match pattern {
            Pattern::Exact(text) => Self::equals(subject, text),
            Pattern::Glob { prefix, suffix } => {
                Self::all([test(Test::Prefix(prefix.clone())), test(Test::Suffix(suffix.clone()))])
            }
            Pattern::Range(low, high) => test(Test::Range(*low, *high)),
            Pattern::NotEmpty => test(Test::Present),
            Pattern::Empty => test(Test::Present).negated(),
            // A route has one test of the path, and two expressions cannot be made into one. Admission warns of it.
            Pattern::Regex(_) => Self::Known(false),
        }
    }

    pub fn all(guards: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(guards, true, Self::All)
    }

    pub fn any(guards: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(guards, false, Self::Any)
    }

    fn joined(guards: impl IntoIterator<Item = Self>, neutral: bool, join: fn(Vec<Self>) -> Self) -> Self {
        let mut open = Vec::new();
        for guard in guards {
            match guard {
                Self::Known(value) if value == neutral => {}
                Self::Known(_) => return guard,
                _ => open.push(guard),
            }
        }
        if open.len() > 1 { join(open) } else { open.pop().unwrap_or(Self::Known(neutral)) }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Known(value) => Self::Known(!value),
            guard => Self::Not(Box::new(guard)),
        }
    }

    /// What remains to be tested once `known` has answered for some atoms.
    pub fn given(&self, known: &dyn Fn(&Atom) -> Option<bool>) -> Self {
        match self {
            Self::Known(_) => self.clone(),
            Self::Atom(atom) => known(atom).map_or_else(|| self.clone(), Self::Known),
            Self::Not(guard) => guard.given(known).negated(),
            Self::All(guards) => Self::all(guards.iter().map(|guard| guard.given(known))),
            Self::Any(guards) => Self::any(guards.iter().map(|guard| guard.given(known))),
        }
    }

    pub fn collect_atoms<'a>(&'a self, atoms: &mut Vec<&'a Atom>) {
        match self {
            Self::Known(_) => {}
            Self::Atom(atom) => atoms.push(atom),
            Self::Not(guard) => guard.collect_atoms(atoms),
            Self::All(guards) | Self::Any(guards) => guards.iter().for_each(|guard| guard.collect_atoms(atoms)),
        }
    }

    pub fn mentions(&self, concerned: &dyn Fn(&Atom) -> bool) -> bool {
        match self {
            Self::Known(_) => false,
            Self::Atom(atom) => concerned(atom),
            Self::Not(guard) => guard.mentions(concerned),
            Self::All(guards) | Self::Any(guards) => guards.iter().any(|guard| guard.mentions(concerned)),
        }
    }
}

impl Atom {
    /// What follows for `other` when this holds. Every contradiction between tests of a path is found, so the atoms
    /// of one route can always be written as one path matcher.
    pub fn implies(&self, other: &Self) -> Option<bool> {
        if self.subject != other.subject {
            return None;
        }
        let nested = |within: bool, around: bool| if within { Some(true) } else { (!around).then_some(false) };
        match (&self.test, &other.test) {
            (Test::Exact(value), test) => Some(test.holds(value)),
            (_, Test::Present) => Some(true),
            (test, Test::Exact(value)) => (!test.holds(value)).then_some(false),
            (Test::Prefix(known), Test::Prefix(asked)) => nested(known.starts_with(asked), asked.starts_with(known)),
            (Test::Suffix(known), Test::Suffix(asked)) => nested(known.ends_with(asked), asked.ends_with(known)),
            (Test::Range(low, high), Test::Range(from, to)) => {
                nested(from <= low && high <= to, from <= high && low <= to)
            }
            _ => None,
        }
    }
}

impl Test {
    fn holds(&self, value: &str) -> bool {
        match self {
            Self::Present => true,
            Self::Exact(text) => value == text,
            Self::Prefix(text) => value.starts_with(text),
            Self::Suffix(text) => value.ends_with(text),
            Self::Range(low, high) => Pattern::Range(*low, *high).holds(Some(value)),
        }
    }
}
