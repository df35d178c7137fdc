//! Dubbo's routing rules: reading their specs, and saying what is wrong with one or cannot be honoured.
//!
//! Admission and the catalog read a spec with the same code, so a rule does what its warnings leave of it.

pub(crate) mod condition;
pub(crate) mod dynamic;
pub(crate) mod filter;
pub(crate) mod routers;
pub(crate) mod spec;
#[cfg(test)]
mod tests;

use std::fmt;

use serde_json::Value;

use self::dynamic::DynamicRule;
use self::routers::{ConditionRule, TagRule};
use crate::translate;

/// Rules of equal priority run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    TagRoute,
    ConditionRoute,
    DynamicConfig,
    Mapping,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::TagRoute, Self::ConditionRoute, Self::DynamicConfig, Self::Mapping];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::TagRoute => "TagRoute",
            Self::ConditionRoute => "ConditionRoute",
            Self::DynamicConfig => "DynamicConfig",
            Self::Mapping => "Mapping",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// With any of these, the rule must be refused.
    pub faults: Vec<FieldError>,
    /// What is accepted and not honoured.
    pub warnings: Vec<FieldError>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FieldError {
    /// A path that starts with `spec`.
    pub field: String,
    pub message: String,
}

/// Judges a rule's `spec`, which may be null. The error says why it is not of the kind's shape at all.
pub fn check(kind: Kind, spec: &Value) -> Result<Verdict, String> {
    parse(kind, spec).map(|(_, verdict)| verdict)
}

#[derive(Debug)]
pub(crate) enum Rule {
    Tag(TagRule),
    Condition(ConditionRule),
    Dynamic(DynamicRule),
    Mapping { interface: String, applications: Vec<String> },
}

/// There is no rule if the spec is disabled or names nothing.
pub(crate) fn parse(kind: Kind, spec: &Value) -> Result<(Option<Rule>, Verdict), String> {
    let mut verdict = Verdict::default();
    let rule = match kind {
        Kind::TagRoute => TagRule::read(spec::decode(spec)?, &mut verdict).map(Rule::Tag),
        Kind::ConditionRoute => ConditionRule::read(spec::decode(spec)?, &mut verdict).map(Rule::Condition),
        Kind::DynamicConfig => DynamicRule::read(spec::decode(spec)?, &mut verdict).map(Rule::Dynamic),
        Kind::Mapping => mapping(spec::decode(spec)?, &mut verdict),
    };
    if verdict.faults.is_empty() && rule.as_ref().is_some_and(|rule| !translate::fits_alone(rule)) {
        let field = match kind {
            Kind::ConditionRoute => "spec.conditions",
            Kind::TagRoute => "spec.tags",
            Kind::DynamicConfig | Kind::Mapping => "spec.configs",
        };
        verdict.fault(field, "a client needs a route for each combination of these, and there are too many; use fewer that test different attachments");
    }
    Ok((rule, verdict))
}

fn mapping(spec: spec::Mapping, verdict: &mut Verdict) -> Option<Rule> {
    verdict.unknown("spec", &spec.unknown);
    if spec.interface_name.is_empty() || spec.application_names.is_empty() {
        verdict.warn("spec", "a Mapping has no effect without both interfaceName and applicationNames");
        return None;
    }
    Some(Rule::Mapping { interface: spec.interface_name, applications: spec.application_names })
}

/// What a rule's `scope` and `key` name.
#[derive(Debug)]
pub(crate) enum Scope {
    Application(String),
    Service(ServiceKey),
}

/// An empty version or group stands for any.
#[derive(Debug)]
pub(crate) struct ServiceKey {
    pub interface: String,
    pub version: String,
    pub group: String,
}

impl ServiceKey {
    pub fn parse(key: &str) -> Self {
        let mut parts = key.splitn(3, ':').map(|part| if part == "*" { "" } else { part });
        let mut next = || parts.next().unwrap_or_default().to_owned();
        Self { interface: next(), version: next(), group: next() }
    }
}

impl Scope {
    fn read(scope: &str, key: &str, verdict: &mut Verdict) -> Option<Self> {
        let is_service = match scope {
            "service" => true,
            "application" => false,
            "" => key.contains(':'),
            _ => {
                verdict.fault("spec.scope", "must be service or application");
                return None;
            }
        };
        if key.is_empty() {
            verdict.warn("spec.key", "a rule without a key has no effect");
            return None;
        }
        if !is_service {
            return Some(Self::Application(key.to_owned()));
        }
        let service = ServiceKey::parse(key);
        if service.interface.is_empty() || service.interface.contains(['/', '*']) {
            verdict.warn(
                "spec.key",
                "the rule has no effect: write INTERFACE:VERSION:GROUP, with a gRPC service's full name first",
            );
            return None;
        }
        Some(Self::Service(service))
    }
}

impl Verdict {
    pub(crate) fn fault(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.faults.push(FieldError { field: field.into(), message: message.into() });
    }

    pub(crate) fn warn(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.warnings.push(FieldError { field: field.into(), message: message.into() });
    }

    fn unknown(&mut self, parent: &str, fields: &spec::Unknown) {
        for name in fields.keys() {
            self.warn(format!("{parent}.{}", name.escape_debug()), "unknown field, which has no effect");
        }
    }

    fn version(&mut self, version: &str) {
        if !matches!(version, "" | "v3.0") {
            self.warn("spec.configVersion", "the rule is read as v3.0");
        }
    }

    /// Cuts a list to the length that bounds the work of translating it.
    pub(crate) fn at_most<'a, T>(&mut self, field: &str, items: &'a [T]) -> &'a [T] {
        const MAX_ENTRIES: usize = 100;
        if items.len() > MAX_ENTRIES {
            self.fault(field, format!("has {} entries, and may have {MAX_ENTRIES}", items.len()));
        }
        items.get(..MAX_ENTRIES).unwrap_or(items)
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.field, self.message)
    }
}
