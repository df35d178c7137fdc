//! The clusters to which an administrator has confined a namespace.
//!
//! A selector that cannot be read allows nothing new and evicts nothing, so a typo neither opens the fleet nor
//! empties it.

use std::sync::LazyLock;

use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation::ALLOWED_CLUSTERS;
use navarch_api::selector::Requirement;
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

/// The value of a Namespace's `navarch.io/allowed-clusters` annotation. The default allows every cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllowedClusters {
    selector: String,
    requirements: Vec<Requirement>,
    /// The first part of the selector that is not a requirement.
    unreadable: Option<String>,
}

/// Why a namespace may not use a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "cause")]
pub enum NotAllowed {
    /// A copy that is there must leave.
    #[error("the namespace is confined to clusters that match {selector:?} by navarch.io/allowed-clusters")]
    Outside { selector: String },
    /// A copy that is there may stay.
    #[error(
        "the namespace's navarch.io/allowed-clusters has {part:?}, which is not a label selector such as env=prod \
         or tier in (a,b); nothing is delivered until it is corrected"
    )]
    Unreadable { part: String },
}

impl AllowedClusters {
    /// Those of a Namespace. One that is not known allows every cluster.
    pub fn of(namespace: Option<&Value>) -> Self {
        Self::parse(namespace.and_then(|it| it["metadata"]["annotations"][ALLOWED_CLUSTERS].as_str()))
    }

    /// Reads the annotation's value, in the syntax of `kubectl --selector`. `None` allows every cluster.
    pub fn parse(selector: Option<&str>) -> Self {
        let selector = selector.unwrap_or_default().trim();
        let mut allowed = Self { selector: selector.into(), ..Self::default() };
        for part in parts(selector).filter(|_| !selector.is_empty()) {
            match requirement(part) {
                Some(requirement) => allowed.requirements.push(requirement),
                None => return Self { unreadable: Some(part.into()), ..allowed },
            }
        }
        allowed
    }

    /// Whether something new may be delivered to the cluster.
    pub fn check(&self, cluster: &Cluster) -> Result<(), NotAllowed> {
        match &self.unreadable {
            Some(part) => Err(NotAllowed::Unreadable { part: part.clone() }),
            None if self.keeps(cluster) => Ok(()),
            None => Err(NotAllowed::Outside { selector: self.selector.clone() }),
        }
    }

    /// Whether a copy that is already in the cluster may stay.
    pub fn keeps(&self, cluster: &Cluster) -> bool {
        self.unreadable.is_some() || self.requirements.iter().all(|it| it.matches(cluster.label(&it.key)))
    }
}

/// Splits at the commas outside parentheses.
fn parts(selector: &str) -> impl Iterator<Item = &str> {
    let mut in_list = false;
    let separates = move |character| {
        in_list = character == '(' || (in_list && character != ')');
        character == ',' && !in_list
    };
    selector.split(separates).map(str::trim)
}

fn requirement(part: &str) -> Option<Requirement> {
    static SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
        let name = "[A-Za-z0-9](?:[A-Za-z0-9_.-]*[A-Za-z0-9])?";
        let (key, value) = (format!("(?:[a-z0-9.-]+/)?{name}"), format!(r"\s*(?:{name})?\s*"));
        let comparison = format!(r"\s*(?<sign>==?|!=|<|>)(?<value>{value})");
        let membership = format!(r"\s+(?<word>in|notin)\s*\((?<list>{value}(?:,{value})*)\)");
        let pattern = format!(r"^(?:!\s*(?<absent>{key})|(?<key>{key})(?:{comparison}|{membership})?)$");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    let found = SYNTAX.captures(part)?;
    let either = |first, second| found.name(first).or(found.name(second)).map(|it| it.as_str());
    let values = either("value", "list").into_iter().flat_map(|list| list.split(','));
    let values: Vec<String> = values.map(|value| value.trim().into()).collect();
    let operator = match either("sign", "word") {
        None if found.name("absent").is_some() => "DoesNotExist",
        None => "Exists",
        Some("=" | "==" | "in") => "In",
        Some("!=" | "notin") => "NotIn",
        Some(_) if values.iter().any(|value| value.parse::<i64>().is_err()) => return None,
        Some("<") => "Lt",
        Some(_) => "Gt",
    };
    Some(Requirement { key: either("absent", "key")?.into(), operator: operator.into(), values })
}
