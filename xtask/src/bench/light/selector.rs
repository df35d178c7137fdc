//! Which objects a list or a watch is about.
//!
//! Label selectors may test equality and presence. Of field selectors only the name counts: hubs use the others on
//! pods, and a light member has none.

use std::collections::BTreeMap;

use navarch_runtime::Key;
use serde::Deserialize;

use super::refusal::Refusal;

#[derive(Default)]
pub struct Selector {
    /// Empty for all of them.
    namespace: String,
    name: Option<String>,
    labels: Vec<(String, Requirement)>,
}

enum Requirement {
    Is(String),
    IsNot(String),
    Present,
    Absent,
}

#[derive(Deserialize)]
struct Labelled {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    labels: Option<BTreeMap<String, String>>,
}

impl Selector {
    pub fn parse(namespace: &str, labels: &str, fields: &str) -> Result<Self, Refusal> {
        if labels.contains('(') {
            return Err(Refusal::BadRequest("a light member takes no set in a label selector".to_owned()));
        }
        let name = fields.split(',').find_map(|term| term.strip_prefix("metadata.name="));
        Ok(Self {
            namespace: namespace.to_owned(),
            name: name.map(|name| name.trim_start_matches('=').to_owned()),
            labels: labels.split(',').filter(|term| !term.is_empty()).map(parse_term).collect(),
        })
    }

    pub fn matches(&self, key: &Key, json: &[u8]) -> bool {
        self.matches_key(key) && self.matches_labels(json)
    }

    pub fn matches_key(&self, key: &Key) -> bool {
        let is_in_namespace = self.namespace.is_empty() || self.namespace == key.namespace;
        is_in_namespace && self.name.as_ref().is_none_or(|name| *name == key.name)
    }

    fn matches_labels(&self, json: &[u8]) -> bool {
        if self.labels.is_empty() {
            return true;
        }
        let Ok(object) = serde_json::from_slice::<Labelled>(json) else { return false };
        let labels = object.metadata.labels.unwrap_or_default();
        self.labels.iter().all(|(label, requirement)| match requirement {
            Requirement::Is(value) => labels.get(label) == Some(value),
            Requirement::IsNot(value) => labels.get(label) != Some(value),
            Requirement::Present => labels.contains_key(label),
            Requirement::Absent => !labels.contains_key(label),
        })
    }
}

fn parse_term(term: &str) -> (String, Requirement) {
    let (label, requirement) = if let Some((label, value)) = term.split_once("!=") {
        (label, Requirement::IsNot(value.to_owned()))
    } else if let Some((label, value)) = term.split_once('=') {
        (label, Requirement::Is(value.trim_start_matches('=').to_owned()))
    } else if let Some(label) = term.strip_prefix('!') {
        (label, Requirement::Absent)
    } else {
        (term, Requirement::Present)
    };
    (label.to_owned(), requirement)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against shop/web, which has the label app=web.
    #[track_caller]
    fn check(namespace: &str, labels: &str, fields: &str, expected: bool) {
        let selector = Selector::parse(namespace, labels, fields).unwrap();
        assert_eq!(selector.matches(&Key::new("shop", "web"), br#"{"metadata":{"labels":{"app":"web"}}}"#), expected);
    }

    #[test]
    fn every_term_must_hold() {
        check("", "", "", true);
        check("shop", "app=web,app==web,app,!tier,tier!=db", "metadata.name=web", true);
        check("other", "", "", false);
        check("", "", "metadata.name=db", false);
        check("", "app=web,tier", "", false);
        check("", "app!=web", "", false);
        check("", "!app", "", false);
    }
}
