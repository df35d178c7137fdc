//! DynamicConfig: timeouts, retries, balancing and weights.

use serde::Serialize;

use super::condition::is_routable_header;
use super::filter::{Filter, Pattern};
use super::{Scope, Verdict, spec};

/// gRPC makes five attempts at most.
const MAX_RETRIES: u32 = 4;

#[derive(Debug)]
pub struct DynamicRule {
    pub scope: Scope,
    pub overrides: Vec<Override>,
}

/// One entry of `configs`.
#[derive(Debug)]
pub struct Override {
    pub side: Side,
    pub consumers: Filter,
    /// Only `weight` can differ among providers.
    pub providers: Filter,
    /// For each list, the side's application must meet one pattern.
    pub applications: Vec<Vec<Pattern>>,
    /// For each list, the call's interface must meet one pattern.
    pub services: Vec<Vec<Pattern>>,
    /// Each for one method, or for all.
    pub settings: Vec<(Option<String>, Parameter)>,
}

/// A consumer's setting overrides a provider's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Provider,
    Consumer,
}

#[derive(Clone, Debug, Serialize)]
pub enum Setting {
    /// In milliseconds. Zero is none.
    Timeout(u32),
    Retries(u32),
    Balancer(Balancer),
    HashHeader(String),
}

#[derive(Debug)]
pub enum Parameter {
    OfRoute(Setting),
    Weight(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Balancer {
    #[default]
    RoundRobin,
    LeastRequest,
    RingHash,
}

impl DynamicRule {
    pub(super) fn read(spec: spec::DynamicConfig, verdict: &mut Verdict) -> Option<Self> {
        verdict.unknown("spec", &spec.unknown);
        verdict.version(&spec.config_version);
        let scope = Scope::read(&spec.scope, &spec.key, verdict);
        let configs = verdict.at_most("spec.configs", &spec.configs).iter().enumerate();
        let overrides = configs.filter_map(|(index, config)| entry(&format!("spec.configs[{index}]"), config, verdict));
        let overrides = overrides.collect();
        let rule = Self { scope: scope?, overrides };
        spec.enabled.unwrap_or(true).then_some(rule)
    }
}

fn entry(field: &str, config: &spec::Config, verdict: &mut Verdict) -> Option<Override> {
    verdict.unknown(field, &config.unknown);
    verdict.unknown(&format!("{field}.match"), &config.matches.unknown);
    let side = match config.side.as_str() {
        "provider" | "" => Side::Provider,
        "consumer" => Side::Consumer,
        _ => {
            verdict.fault(format!("{field}.side"), "must be consumer or provider");
            return None;
        }
    };
    let (consumers, providers) = parties(field, config, side, verdict);
    let applications = alternatives(field, "application", &config.applications, &config.matches.application, verdict);
    let services = alternatives(field, "service", &config.services, &config.matches.service, verdict);
    if services.iter().flatten().any(|pattern| matches!(pattern, Pattern::Regex(_))) {
        verdict.warn(
            format!("{field}.match.service"),
            "a regular expression matches no interface; use exact, prefix or one *",
        );
    }
    let settings = settings(field, config, &providers, verdict);
    let entry = Override { side, consumers, providers, applications, services, settings };
    config.enabled.unwrap_or(true).then_some(entry)
}

/// The consumers and the providers that an entry is narrowed to.
fn parties(field: &str, config: &spec::Config, side: Side, verdict: &mut Verdict) -> (Filter, Filter) {
    let mut listed = |name: &str, addresses: &[String]| {
        (!addresses.is_empty()).then(|| Filter::addresses(&format!("{field}.{name}"), addresses, verdict))
    };
    let mut own = Vec::from_iter(listed("addresses", &config.addresses));
    let mut providers = Vec::from_iter(listed("providerAddresses", &config.provider_addresses));
    own.extend(Filter::parameters(&format!("{field}.match.param"), &config.matches.param, verdict));
    if let Some(address) = &config.matches.address {
        own.push(Filter::address_match(&format!("{field}.match.address"), address, verdict));
    }
    if side == Side::Provider {
        providers.append(&mut own);
    }
    (Filter::All(own), Filter::All(providers))
}

/// The older plain list and the newer `match`, where each is given.
fn alternatives(
    field: &str,
    name: &str,
    plain: &[String],
    matched: &spec::OneOf,
    verdict: &mut Verdict,
) -> Vec<Vec<Pattern>> {
    let field = format!("{field}.match.{name}");
    verdict.unknown(&field, &matched.unknown);
    let mut lists = Vec::new();
    if !plain.is_empty() && !plain.iter().any(|name| name == "*") {
        lists.push(plain.iter().cloned().map(Pattern::Exact).collect());
    }
    if !matched.oneof.is_empty() {
        let read = |(index, entry)| Pattern::read(&format!("{field}.oneof[{index}]"), entry, verdict);
        lists.push(matched.oneof.iter().enumerate().flat_map(read).collect());
    }
    lists
}

fn settings(
    field: &str,
    config: &spec::Config,
    providers: &Filter,
    verdict: &mut Verdict,
) -> Vec<(Option<String>, Parameter)> {
    let is_narrowed = !is_everyone(providers);
    let mut settings = Vec::new();
    for (key, value) in &config.parameters {
        let field = format!("{field}.parameters[{key:?}]");
        let (method, name) = match key.split_once('.') {
            Some((method, name)) if key != "hash.header" => (Some(method.to_owned()), name),
            _ => (None, key.as_str()),
        };
        let setting = match name {
            "weight" => number(&field, value.0.trim(), verdict).map(Parameter::Weight),
            _ => setting(&field, name, value.0.trim(), verdict).map(Parameter::OfRoute),
        };
        let Some(setting) = setting else { continue };
        let is_weight = name == "weight";
        if is_narrowed && !is_weight {
            verdict.warn(
                field,
                "has no effect, as xDS cannot vary it among providers; drop the test of their address or parameters",
            );
            continue;
        }
        if is_weight && !is_narrowed && config.side == "consumer" {
            verdict.warn(
                field,
                "gives every provider the same weight; use side: provider with match, or providerAddresses",
            );
        }
        settings.push((method, setting));
    }
    settings
}

fn is_everyone(filter: &Filter) -> bool {
    match filter {
        Filter::All(filters) => filters.iter().all(is_everyone),
        Filter::Any(filters) => filters.iter().any(is_everyone),
        _ => false,
    }
}

fn setting(field: &str, name: &str, value: &str, verdict: &mut Verdict) -> Option<Setting> {
    let unsupported = match (name, value) {
        ("timeout", _) => return number(field, value, verdict).map(Setting::Timeout),
        ("retries", _) => {
            let retries = number(field, value, verdict)?;
            if retries > MAX_RETRIES {
                verdict.warn(field, format!("gRPC retries a call {MAX_RETRIES} times at most"));
            }
            return Some(Setting::Retries(retries));
        }
        ("loadbalance", "roundrobin" | "random") => return Some(Setting::Balancer(Balancer::RoundRobin)),
        ("loadbalance", "leastactive") => return Some(Setting::Balancer(Balancer::LeastRequest)),
        ("loadbalance", "consistenthash") => return Some(Setting::Balancer(Balancer::RingHash)),
        ("loadbalance", _) => "has no effect: xDS offers roundrobin, random, leastactive and consistenthash",
        ("hash.header", _) if is_routable_header(value) => return Some(Setting::HashHeader(value.to_owned())),
        ("hash.header", _) => "has no effect: use a name of a-z, 0-9, -, _ and . that is not grpc-* or *-bin",
        _ => "has no effect: xDS can express timeout, retries, weight, loadbalance and hash.header",
    };
    verdict.warn(field, unsupported);
    None
}

/// Dubbo reads a negative number as zero.
fn number(field: &str, value: &str, verdict: &mut Verdict) -> Option<u32> {
    let number = value.parse::<i32>().map_err(|_| verdict.fault(field, "must be a whole number below 2147483648"));
    number.ok().map(|number| number.max(0).unsigned_abs())
}
