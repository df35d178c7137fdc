//! How much of each kind the user may read, and how a page says what is missing.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Access {
    /// All that was asked for.
    #[default]
    Granted,
    /// Only this namespace, for want of the right to more.
    Confined(String),
    Forbidden,
    /// The cluster does not serve the kind.
    Absent,
    /// The last attempt to read failed. What was read before is kept.
    Failing(String),
}

/// Something that a page must say about its own completeness.
#[derive(Debug, PartialEq, Serialize)]
pub struct Notice {
    pub title: String,
    pub detail: String,
}

impl Notice {
    pub fn new(title: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { title: title.into(), detail: detail.into() }
    }
}

/// By the plural name of each kind.
#[derive(Debug, Default)]
pub struct Rights(pub BTreeMap<String, Access>);

impl Rights {
    pub fn of(&self, plural: &str) -> &Access {
        self.0.get(plural).unwrap_or(&Access::Granted)
    }

    /// Whether an object that is not held may exist all the same.
    pub fn is_blind_to(&self, plural: &str) -> bool {
        matches!(self.of(plural), Access::Forbidden | Access::Failing(_))
    }

    /// What is missing of these kinds. `effect` ends the sentence "You may not list them, so".
    pub fn notices(&self, plurals: &[&str], effect: &str) -> Vec<Notice> {
        let forbidden: Vec<_> = plurals.iter().copied().filter(|it| *self.of(it) == Access::Forbidden).collect();
        let detail = format!("You may not list {}, so {effect}.", forbidden.join(", "));
        let denial = (!forbidden.is_empty()).then(|| Notice::new("Missing rights", detail));
        let failure = plurals.iter().find_map(|plural| match self.of(plural) {
            Access::Failing(why) => Some(Notice::new(format!("Cannot read {plural}"), why)),
            _ => None,
        });
        denial.into_iter().chain(failure).collect()
    }

    /// Says so if only one namespace of the kind may be read.
    pub fn confinement(&self, plural: &str) -> Option<Notice> {
        let Access::Confined(namespace) = self.of(plural) else { return None };
        let detail = format!("You may not list {plural} in all namespaces. To see another, start with --namespace.");
        Some(Notice::new(format!("Only the namespace {namespace}"), detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_hears_only_of_the_kinds_that_it_needs() {
        let accesses = [("a", Access::Forbidden), ("b", Access::Absent), ("c", Access::Failing("503".into()))];
        let rights = Rights(accesses.map(|(plural, access)| (plural.to_owned(), access)).into());
        assert_eq!(rights.notices(&["b", "d"], "nothing"), []);
        assert_eq!(
            rights.notices(&["a", "b", "c"], "it is empty"),
            [Notice::new("Missing rights", "You may not list a, so it is empty."), Notice::new("Cannot read c", "503")]
        );
    }
}
