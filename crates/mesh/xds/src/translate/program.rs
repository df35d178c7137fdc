//! The rules as they concern one consumer of one service: all that is left open is the call.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::guard::{Guard, Subject, Test};
use super::subset::{self, Step};
use super::{Profile, TAG, names};
use crate::Tags;
use crate::rules::condition::{Key, Operand, Term};
use crate::rules::dynamic::{DynamicRule, Override, Parameter, Setting, Side};
use crate::rules::filter::{Filter, Party, Pattern};
use crate::rules::routers::{ConditionRule, TagRule};
use crate::rules::{Rule, Scope, ServiceKey};

pub const FORCE_TAG: &str = "dubbo.force.tag";

/// One Mesh's rules with their names, in the order in which they run.
#[derive(Default)]
pub struct RuleSet {
    rules: Vec<(String, Arc<Rule>)>,
    /// The applications that provide each interface that has a Mapping.
    providers: BTreeMap<String, Vec<String>>,
}

impl RuleSet {
    pub fn new(mut rules: Vec<(String, Arc<Rule>)>) -> Self {
        rules.sort_by_cached_key(|(name, rule)| (order(rule), name.clone()));
        let mut providers = BTreeMap::<_, Vec<_>>::new();
        for (_, rule) in &rules {
            if let Rule::Mapping { interface, applications } = rule.as_ref() {
                providers.entry(interface.clone()).or_default().extend(applications.iter().cloned());
            }
        }
        Self { rules, providers }
    }
}

fn order(rule: &Rule) -> (Reverse<Option<i32>>, u8) {
    match rule {
        Rule::Tag(rule) => (Reverse(Some(rule.priority)), 0),
        Rule::Condition(ConditionRule { priority, scope: Scope::Service(_), .. }) => (Reverse(Some(*priority)), 1),
        Rule::Condition(rule) => (Reverse(Some(rule.priority)), 2),
        Rule::Dynamic(_) | Rule::Mapping { .. } => (Reverse(None), 3),
    }
}

#[derive(Serialize)]
pub struct Program {
    /// The rules that have a say, most important first.
    pub parts: Vec<Part>,
    static_tags: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Part {
    pub rule: String,
    body: Body,
}

#[derive(Serialize)]
enum Body {
    Tags {
        force: bool,
        groups: Vec<(String, Filter)>,
    },
    Conditions(Vec<Clause>),
    /// The one of the highest precedence wins.
    Settings(Vec<(u8, Clause)>),
}

#[derive(Clone, Serialize)]
pub struct Clause {
    pub guard: Guard,
    pub effect: Effect,
}

#[derive(Clone, Serialize)]
pub enum Effect {
    Block,
    Narrow(Step),
    Weigh(Step, u32),
    Set(Setting),
}

impl Program {
    pub fn of(rules: &RuleSet, service: &str, profile: &Profile, consumer: &Tags) -> Self {
        let aliases = names::aliases(service);
        let view = Viewpoint::Actual { mappings: &rules.providers, aliases: &aliases, profile, consumer };
        let parts =
            rules.rules.iter().filter_map(|(name, rule)| Some(Part { rule: name.clone(), body: view.body(rule)? }));
        Self { parts: parts.collect(), static_tags: profile.static_tags.clone() }
    }

    pub fn at_worst(rule: &Rule) -> Self {
        let parts = Viewpoint::Worst.body(rule).map(|body| Part { rule: String::new(), body });
        Self { parts: Vec::from_iter(parts), static_tags: BTreeSet::new() }
    }

    /// What the first `count` parts do, in the order in which it is done.
    pub fn clauses(&self, count: usize) -> Vec<Clause> {
        let (mut clauses, mut settings, mut tagging) = (Vec::new(), Vec::new(), Tagging::default());
        let mut tagging_position = None;
        for part in self.parts.iter().take(count) {
            match &part.body {
                Body::Conditions(conditions) => clauses.extend_from_slice(conditions),
                Body::Settings(more) => settings.extend(more),
                Body::Tags { force, groups } => {
                    tagging_position.get_or_insert(clauses.len());
                    tagging.force |= force;
                    for (tag, members) in groups {
                        tagging.groups.entry(tag).or_default().push(members.clone());
                    }
                }
            }
        }
        for tag in &self.static_tags {
            tagging.groups.entry(tag).or_default();
        }
        // Without a TagRoute, providers' own tags count before any condition.
        let position = tagging_position.unwrap_or_default();
        clauses.splice(position..position, tagging.clauses());
        settings.sort_by_key(|(precedence, _)| *precedence);
        clauses.extend(settings.into_iter().map(|(_, clause)| clause.clone()));
        clauses
    }
}

/// A call has one tag, so all TagRoutes of a service act as one.
#[derive(Default)]
struct Tagging<'a> {
    force: bool,
    groups: BTreeMap<&'a String, Vec<Filter>>,
}

impl Tagging<'_> {
    fn clauses(&self) -> Vec<Clause> {
        let header = Subject::Header(TAG.to_owned());
        let forced =
            Guard::any([Guard::Known(self.force), Guard::equals(&Subject::Header(FORCE_TAG.to_owned()), "true")]);
        let untagged = subset::untagged(self.groups.values().flatten().cloned().collect());
        let narrow = |guard, filters| Clause { guard, effect: Effect::Narrow(Step::new(filters)) };
        let mut clauses = Vec::new();
        for (tag, members) in &self.groups {
            let own = Filter::Parameter(TAG.to_owned(), Pattern::Exact((*tag).clone()));
            let tagged = vec![Filter::Any(members.clone()), own];
            let or_untagged = tagged.iter().chain([&untagged]).cloned().collect();
            clauses.push(narrow(Guard::all([Guard::equals(&header, tag), forced.clone()]), tagged));
            clauses.push(narrow(Guard::all([Guard::equals(&header, tag), forced.clone().negated()]), or_untagged));
        }
        let unlisted = Guard::any(self.groups.keys().map(|tag| Guard::equals(&header, tag))).negated();
        let stranded = Guard::all([unlisted.clone(), Guard::test(&header, Test::Present), forced]);
        clauses.extend([Clause { guard: stranded, effect: Effect::Block }, narrow(unlisted, vec![untagged])]);
        clauses
    }
}

#[derive(Clone, Copy)]
enum Viewpoint<'a> {
    Actual {
        mappings: &'a BTreeMap<String, Vec<String>>,
        aliases: &'a [String],
        profile: &'a Profile,
        consumer: &'a Tags,
    },
    /// Every test of the consumer or the service holds.
    Worst,
}

impl Viewpoint<'_> {
    fn body(self, rule: &Rule) -> Option<Body> {
        match rule {
            Rule::Tag(rule) => self.tags(rule),
            Rule::Condition(rule) => self.conditions(rule),
            Rule::Dynamic(rule) => self.settings(rule),
            Rule::Mapping { .. } => None,
        }
    }

    fn tags(self, rule: &TagRule) -> Option<Body> {
        let providers = self.providers(&[Pattern::Exact(rule.application.clone())])?;
        let within =
            |(tag, members): &(String, Filter)| (tag.clone(), Filter::All(vec![providers.clone(), members.clone()]));
        Some(Body::Tags { force: rule.force, groups: rule.groups.iter().map(within).collect() })
    }

    fn conditions(self, rule: &ConditionRule) -> Option<Body> {
        let scope = match &rule.scope {
            Scope::Service(key) => self.service(key)?,
            Scope::Application(name) => {
                self.is_consumer(&[Pattern::Exact(name.clone())]).then_some(Guard::Known(true))?
            }
        };
        let mut clauses = Vec::new();
        for condition in &rule.conditions {
            let guard = Guard::all([scope.clone(), Guard::all(condition.when.iter().map(|term| self.when(term)))]);
            if guard == Guard::Known(false) {
                continue;
            }
            let wanted = Filter::All(condition.then.iter().map(|term| self.filter(term)).collect());
            let effect = match (condition.then.is_empty(), rule.force) {
                (true, _) => Effect::Block,
                (false, true) => Effect::Narrow(Step::new(vec![wanted])),
                (false, false) => Effect::Narrow(Step::new(vec![wanted, Filter::EVERYONE])),
            };
            clauses.push(Clause { guard, effect });
        }
        (!clauses.is_empty()).then_some(Body::Conditions(clauses))
    }

    fn when(self, term: &Term) -> Guard {
        let subject = match &term.key {
            Key::Interface => Subject::Interface,
            Key::Method => Subject::Method,
            Key::Attachment(name) => Subject::Header(name.clone()),
            Key::Argument | Key::Parameter(_) => return Guard::Known(self.consumer_meets(&self.filter(term))),
        };
        let any = |operands| Guard::any(self.patterns(operands).map(|pattern| Guard::meets(&subject, &pattern)));
        let included =
            if term.included.is_empty() { Guard::test(&subject, Test::Present) } else { any(&term.included) };
        Guard::all([any(&term.excluded).negated(), included])
    }

    fn filter(self, term: &Term) -> Filter {
        let Key::Parameter(key) = &term.key else { return Filter::NOBODY };
        let any = |operands| {
            Filter::Any(self.patterns(operands).map(|pattern| Filter::Parameter(key.clone(), pattern)).collect())
        };
        let present = Filter::Parameter(key.clone(), Pattern::Glob { prefix: String::new(), suffix: String::new() });
        let included = if term.included.is_empty() { present } else { any(&term.included) };
        Filter::All(vec![included, any(&term.excluded).negated()])
    }

    fn patterns(self, operands: &[Operand]) -> impl Iterator<Item = Pattern> {
        operands.iter().filter_map(move |operand| match (operand, self) {
            (Operand::Pattern(pattern), _) => Some(pattern.clone()),
            (Operand::Own(name), Self::Worst) => Some(Pattern::Exact(format!("${name}"))),
            (Operand::Own(name), Self::Actual { consumer, .. }) => {
                Party::Consumer(consumer).parameter(name).map(Cow::into_owned).map(Pattern::Exact)
            }
        })
    }

    fn settings(self, rule: &DynamicRule) -> Option<Body> {
        let (scope, application) = match &rule.scope {
            Scope::Service(key) => (self.service(key)?, None),
            Scope::Application(name) => (Guard::Known(true), Some(vec![Pattern::Exact(name.clone())])),
        };
        let mut clauses = Vec::new();
        for entry in &rule.overrides {
            let Some(providers) = self.overridden(entry, application.as_ref()) else { continue };
            let services = entry.services.iter().map(|patterns| Guard::any(patterns.iter().map(interface)));
            let guard = Guard::all(services.chain([scope.clone()]));
            for (method, setting) in &entry.settings {
                let of_method = method.iter().map(|method| Guard::equals(&Subject::Method, method));
                let effect = match setting {
                    Parameter::Weight(weight) => Effect::Weigh(Step::new(vec![providers.clone()]), *weight),
                    Parameter::OfRoute(setting) => Effect::Set(setting.clone()),
                };
                let ranks = [method.is_some(), entry.side == Side::Consumer, application.is_none()];
                let precedence = ranks.into_iter().fold(0, |sum, higher| 2 * sum + u8::from(higher));
                clauses.push((precedence, Clause { guard: Guard::all(of_method.chain([guard.clone()])), effect }));
            }
        }
        (!clauses.is_empty()).then_some(Body::Settings(clauses))
    }

    /// The providers that an entry is about, if it concerns this consumer and service at all.
    fn overridden(self, entry: &Override, application: Option<&Vec<Pattern>>) -> Option<Filter> {
        let mut providers = vec![entry.providers.clone()];
        for patterns in entry.applications.iter().chain(application) {
            match entry.side {
                Side::Provider => providers.push(self.providers(patterns)?),
                Side::Consumer => self.is_consumer(patterns).then_some(())?,
            }
        }
        self.consumer_meets(&entry.consumers).then_some(Filter::All(providers))
    }

    /// The calls that a service key covers, unless a Mapping says that others provide its interface.
    fn service(self, key: &ServiceKey) -> Option<Guard> {
        if let Self::Actual { mappings, .. } = self
            && let Some(applications) = mappings.get(&key.interface)
        {
            self.providers(&Vec::from_iter(applications.iter().cloned().map(Pattern::Exact)))?;
        }
        Some(calls_to(key))
    }

    /// The service's providers that belong to one of these applications, if any do.
    fn providers(self, applications: &[Pattern]) -> Option<Filter> {
        let Self::Actual { aliases, profile, .. } = self else { return Some(Filter::EVERYONE) };
        let is_named = |name: &String| applications.iter().any(|pattern| pattern.holds(Some(name)));
        if aliases.iter().any(is_named) {
            return Some(Filter::EVERYONE);
        }
        profile.applications.iter().any(is_named).then(|| of_applications(applications))
    }

    fn is_consumer(self, applications: &[Pattern]) -> bool {
        self.consumer_meets(&of_applications(applications))
    }

    fn consumer_meets(self, filter: &Filter) -> bool {
        match self {
            Self::Actual { consumer, .. } => filter.holds(Party::Consumer(consumer)),
            Self::Worst => true,
        }
    }
}

fn of_applications(patterns: &[Pattern]) -> Filter {
    Filter::Any(patterns.iter().cloned().map(Filter::Application).collect())
}

fn interface(pattern: &Pattern) -> Guard {
    match pattern {
        Pattern::Exact(key) => calls_to(&ServiceKey::parse(key)),
        pattern => Guard::meets(&Subject::Interface, pattern),
    }
}

/// Triple names a version and a group in headers. A plain gRPC call names neither, and is covered whatever they are.
fn calls_to(key: &ServiceKey) -> Guard {
    let named = [("tri-service-version", &key.version), ("tri-service-group", &key.group)];
    let agrees = named.into_iter().filter(|(_, value)| !value.is_empty()).map(|(header, value)| {
        let header = Subject::Header(header.to_owned());
        Guard::any([Guard::equals(&header, value), Guard::test(&header, Test::Present).negated()])
    });
    Guard::all([Guard::equals(&Subject::Interface, &key.interface), Guard::all(agrees)])
}
