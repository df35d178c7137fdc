//! Random rules, carried out call by call as Dubbo would, against what a client makes of their translation.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::reader::Reader;
use super::{catalog_of, endpoint};
use crate::Tags;
use crate::rules::Kind;

const INTERFACES: [&str; 2] = ["a.B", "aXB"];
const METHODS: [&str; 6] = ["Get", "GetAll", "aba", "abba", "List", "G.t"];
const METHOD_PATTERNS: [&str; 10] = ["Get", "List", "G.t", "Get*", "G*", "*All", "ab*ba", "*a", "*", "G.*"];
const VALUES: [&str; 5] = ["v1", "v2", "5", "10", "11"];
const VALUE_PATTERNS: [&str; 10] = ["v1", "v2", "v*", "*1", "1*1", "*", "5~10", "10~20", "$x", "$absent"];
const TAGS: [&str; 3] = ["gray", "blue", "red"];

struct Term {
    key: &'static str,
    is_negated: bool,
    values: Vec<&'static str>,
}

struct Conditions {
    interface: Option<&'static str>,
    force: bool,
    conditions: Vec<(Vec<Term>, Vec<Term>)>,
}

struct Model {
    providers: Vec<Tags>,
    consumer: Tags,
    /// By falling priority.
    conditions: Vec<Conditions>,
    /// How many ConditionRoutes run before the TagRoute.
    tag_position: usize,
    /// Each tag's members are those with this value of `x`.
    groups: BTreeMap<&'static str, &'static str>,
    force_tags: bool,
    /// For those with this value of `y`.
    weights: Vec<(&'static str, u32)>,
}

#[test]
fn a_client_routes_each_call_as_dubbo_would() {
    let mut served = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let model = Model::random(rng);
        let endpoints = model.providers.iter().zip(0..).map(|(tags, port)| endpoint(port, tags.clone()));
        let reader = Reader::new(&catalog_of(endpoints.collect(), &model.rules()), "east", model.consumer.clone());
        for _ in 0..40 {
            let (interface, method) = (pick(rng, &INTERFACES), pick(rng, &METHODS));
            let mut headers = some_tags(rng, &["p", "q"], &VALUES);
            headers.extend(some_tags(rng, &["dubbo.tag"], &TAGS));
            headers.extend(some_tags(rng, &["dubbo.force.tag"], &["true", "false", "false"]));
            let seen = reader.shares(&format!("/{interface}/{method}"), &headers);
            let expected = model.shares(interface, method, &headers);
            served += usize::from(!expected.is_empty());
            let agree = seen.keys().eq(expected.keys())
                && seen.iter().all(|(port, share)| (share - expected[port]).abs() < 1e-9);
            assert!(
                agree,
                "seed {seed}: {interface}/{method} {headers:?} went to {seen:?}, not {expected:?}, by {:?}",
                model.rules()
            );
        }
    }
    assert!((4000..11_000).contains(&served), "{served} of the calls were served, which tests too little");
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    *rng.choice(items).unwrap()
}

fn some_tags(rng: &mut Rng, keys: &[&str], values: &[&str]) -> Tags {
    let mut tags = Tags::new();
    for key in keys {
        if rng.u8(..3) > 0 {
            tags.insert(key.to_string(), pick(rng, values).to_owned());
        }
    }
    tags
}

fn up_to<T>(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

fn term(rng: &mut Rng, keys: &[&'static str]) -> Term {
    let key = pick(rng, keys);
    let patterns = if key == "method" { METHOD_PATTERNS } else { VALUE_PATTERNS };
    Term { key, is_negated: rng.u8(..3) == 0, values: (0..rng.u8(1..=2)).map(|_| pick(rng, &patterns)).collect() }
}

impl Model {
    fn random(rng: &mut Rng) -> Self {
        let condition = |rng: &mut Rng| {
            let when = up_to(rng, 2, |rng| term(rng, &["method", "method", "attachments[p]", "attachments[q]", "x"]));
            (when, (0..pick(rng, &[0, 1, 1, 1, 1, 1, 1, 2])).map(|_| term(rng, &["x", "y"])).collect())
        };
        let conditions = up_to(rng, 2, |rng| Conditions {
            interface: rng.bool().then(|| pick(rng, &INTERFACES)),
            force: rng.u8(..4) == 0,
            conditions: up_to(rng, 3, condition),
        });
        let provider = |rng: &mut Rng| {
            let own = (rng.u8(..8) == 0).then(|| ("dubbo.tag".to_owned(), pick(rng, &TAGS).to_owned()));
            some_tags(rng, &["x", "y"], &VALUES).into_iter().chain(own).collect()
        };
        Self {
            providers: (0..rng.u8(1..12)).map(|_| provider(rng)).collect(),
            consumer: some_tags(rng, &["x"], &VALUES).into_iter().chain([("app".into(), "web".into())]).collect(),
            tag_position: rng.usize(..=conditions.len()),
            conditions,
            groups: up_to(rng, 2, |rng| (pick(rng, &TAGS), pick(rng, &VALUES))).into_iter().collect(),
            force_tags: rng.u8(..4) == 0,
            weights: up_to(rng, 3, |rng| (pick(rng, &VALUES), pick(rng, &[0, 0, 30, 100, 250]))),
        }
    }

    fn rules(&self) -> Vec<(Kind, Value)> {
        let side = |terms: &[Term]| {
            let text = |term: &Term| {
                format!("{}{}={}", term.key, if term.is_negated { "!" } else { "" }, term.values.join(","))
            };
            Vec::from_iter(terms.iter().map(text)).join(" & ")
        };
        let conditions = self.conditions.iter().enumerate().map(|(index, rule)| {
            let (scope, key) = rule.interface.map_or(("application", "web"), |interface| ("service", interface));
            let texts =
                Vec::from_iter(rule.conditions.iter().map(|(when, then)| format!("{} => {}", side(when), side(then))));
            let priority = 10 - 2 * index;
            (
                Kind::ConditionRoute,
                json!({"scope": scope, "key": key, "force": rule.force, "priority": priority, "conditions": texts}),
            )
        });
        let having = |key: &str, value: &str| json!([{"key": key, "value": {"exact": value}}]);
        let tags =
            Vec::from_iter(self.groups.iter().map(|(name, value)| json!({"name": name, "match": having("x", value)})));
        let weigh = |(value, weight): &(&str, u32)| json!({"match": {"param": having("y", value)}, "parameters": {"weight": weight}});
        let others = [
            (
                Kind::TagRoute,
                json!({"key": "cart", "force": self.force_tags, "priority": 11 - 2 * self.tag_position, "tags": tags}),
            ),
            (Kind::DynamicConfig, json!({"key": "cart", "configs": Vec::from_iter(self.weights.iter().map(weigh))})),
        ];
        conditions.chain(others).collect()
    }

    fn shares(&self, interface: &str, method: &str, headers: &Tags) -> BTreeMap<u32, f64> {
        let mut call = self.consumer.clone();
        call.insert("method".into(), method.into());
        call.extend(headers.iter().map(|(name, value)| (format!("attachments[{name}]"), value.clone())));
        let by_conditions = |rules: &[Conditions], providers| {
            let applying = rules.iter().filter(|rule| rule.interface.is_none_or(|own| own == interface));
            applying.fold(providers, |providers, rule| self.by_conditions(rule, &call, providers))
        };
        let (before, after) = self.conditions.split_at(self.tag_position);
        let chosen =
            by_conditions(after, self.by_tag(headers, by_conditions(before, Vec::from_iter(0..self.providers.len()))));
        let weight = |index: &usize| {
            let applies = |(value, _): &&(&str, u32)| self.has(*index, "y", value);
            self.weights.iter().rfind(applies).map_or(100.0, |(_, weight)| f64::from(*weight))
        };
        let total: f64 = chosen.iter().map(weight).sum();
        let share = |index| if total > 0.0 { weight(index) / total } else { 1.0 / chosen.len() as f64 };
        chosen.iter().map(|index| (*index as u32, share(index))).filter(|(_, share)| *share > 0.0).collect()
    }

    fn by_conditions(&self, rule: &Conditions, call: &Tags, mut providers: Vec<usize>) -> Vec<usize> {
        for (_, then) in rule.conditions.iter().filter(|(when, _)| self.holds(when, call)) {
            let left = only(&providers, |index| !then.is_empty() && self.holds(then, &self.providers[index]));
            if then.is_empty() || rule.force || !left.is_empty() {
                providers = left;
            }
        }
        providers
    }

    fn holds(&self, terms: &[Term], of: &Tags) -> bool {
        terms.iter().all(|Term { key, .. }| {
            let Some(value) = of.get(*key) else { return false };
            let listed = |negated| {
                terms
                    .iter()
                    .filter(move |term| term.key == *key && term.is_negated == negated)
                    .flat_map(|term| &term.values)
            };
            let meets = |pattern: &&str| self.meets(pattern, value);
            !listed(true).any(meets) && (listed(false).count() == 0 || listed(false).any(meets))
        })
    }

    fn meets(&self, pattern: &str, value: &str) -> bool {
        if let Some(name) = pattern.strip_prefix('$') {
            self.consumer.get(name).is_some_and(|own| own == value)
        } else if let Some((low, high)) = pattern.split_once('~') {
            value.parse().is_ok_and(|number: u32| number >= low.parse().unwrap() && number <= high.parse().unwrap())
        } else {
            pattern
                .split_once('*')
                .map_or(pattern == value, |(start, end)| value.starts_with(start) && value.ends_with(end))
        }
    }

    fn by_tag(&self, headers: &Tags, providers: Vec<usize>) -> Vec<usize> {
        let is_grouped = |index| self.groups.values().any(|value| self.has(index, "x", value));
        let untagged = only(&providers, |index| !is_grouped(index) && !self.providers[index].contains_key("dubbo.tag"));
        let Some(tag) = headers.get("dubbo.tag") else { return untagged };
        let mut tagged =
            only(&providers, |index| self.groups.get(tag.as_str()).is_some_and(|value| self.has(index, "x", value)));
        if tagged.is_empty() {
            tagged = only(&providers, |index| self.has(index, "dubbo.tag", tag));
        }
        let is_forced = self.force_tags || headers.get("dubbo.force.tag").is_some_and(|force| force == "true");
        if tagged.is_empty() && !is_forced { untagged } else { tagged }
    }

    fn has(&self, provider: usize, key: &str, value: &str) -> bool {
        self.providers[provider].get(key).is_some_and(|own| own == value)
    }
}

fn only(providers: &[usize], wanted: impl Fn(usize) -> bool) -> Vec<usize> {
    providers.iter().copied().filter(|index| wanted(*index)).collect()
}
