//! ConditionRoute and TagRoute: the rules that choose among providers.

use super::condition::{self, Condition, Key, Term};
use super::filter::Filter;
use super::{Scope, Verdict, spec};

#[derive(Debug)]
pub struct ConditionRule {
    pub scope: Scope,
    pub priority: i32,
    pub force: bool,
    pub conditions: Vec<Condition>,
}

impl ConditionRule {
    pub(super) fn read(spec: spec::ConditionRoute, verdict: &mut Verdict) -> Option<Self> {
        verdict.unknown("spec", &spec.unknown);
        verdict.version(&spec.config_version);
        let scope = Scope::read(&spec.scope, &spec.key, verdict);
        let mut conditions = Vec::new();
        for (index, text) in verdict.at_most("spec.conditions", &spec.conditions).iter().enumerate() {
            let field = format!("spec.conditions[{index}]");
            match condition::parse(text).map(|condition| (inexpressible(&condition), condition)) {
                Ok((None, condition)) => conditions.push(condition),
                Ok((Some(cause), _)) => verdict.warn(field, format!("the condition is skipped: {cause}")),
                Err(cause) => verdict.fault(field, cause),
            }
        }
        let rule = Self { scope: scope?, priority: spec.priority.0, force: spec.force, conditions };
        spec.enabled.unwrap_or(true).then_some(rule)
    }
}

fn inexpressible(condition: &Condition) -> Option<String> {
    let of_call = |term: &Term| match &term.key {
        Key::Argument => Some(
            "arguments[i] is unsupported, as xDS cannot route by a call's arguments; send the value as an attachment"
                .to_owned(),
        ),
        Key::Attachment(name) if !condition::is_routable_header(name) => Some(format!(
            "gRPC cannot route by the attachment {name:?}; use a name of a-z, 0-9, -, _ and . that is not grpc-* or *-bin"
        )),
        _ => None,
    };
    let of_provider = |term: &Term| {
        let cause = "a provider has no interface, method, attachments or arguments to test; move that term before =>";
        (!matches!(term.key, Key::Parameter(_))).then(|| cause.to_owned())
    };
    condition.when.iter().find_map(of_call).or_else(|| condition.then.iter().find_map(of_provider))
}

#[derive(Debug)]
pub struct TagRule {
    /// The provider.
    pub application: String,
    pub priority: i32,
    pub force: bool,
    /// Each tag's name and members.
    pub groups: Vec<(String, Filter)>,
}

impl TagRule {
    pub(super) fn read(spec: spec::TagRoute, verdict: &mut Verdict) -> Option<Self> {
        verdict.unknown("spec", &spec.unknown);
        verdict.version(&spec.config_version);
        let tags = verdict.at_most("spec.tags", &spec.tags).iter().enumerate();
        let groups = tags.filter_map(|(index, tag)| group(&format!("spec.tags[{index}]"), tag, verdict)).collect();
        Scope::read("application", &spec.key, verdict)?;
        let rule = Self { application: spec.key, priority: spec.priority.0, force: spec.force, groups };
        spec.enabled.unwrap_or(true).then_some(rule)
    }
}

fn group(field: &str, tag: &spec::Tag, verdict: &mut Verdict) -> Option<(String, Filter)> {
    verdict.unknown(field, &tag.unknown);
    let mut members = vec![Filter::addresses(&format!("{field}.addresses"), &tag.addresses, verdict)];
    if !tag.matches.is_empty() {
        members.push(Filter::All(Filter::parameters(&format!("{field}.match"), &tag.matches, verdict)));
    }
    if tag.name.is_empty() {
        verdict.warn(format!("{field}.name"), "a tag without a name has no effect");
        return None;
    }
    if !tag.name.bytes().all(|c| matches!(c, b' '..=b'~')) {
        verdict.warn(format!("{field}.name"), "no call can carry this tag, as gRPC's metadata is printable ASCII");
    }
    Some((tag.name.clone(), Filter::Any(members)))
}
