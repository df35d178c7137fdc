//! Tests of a provider's or a consumer's parameters and address.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Serialize, Serializer};

use super::{Verdict, spec};
use crate::{Endpoint, Tags};

/// The parameters that name an application, the most telling first.
pub const APPLICATION_KEYS: [&str; 3] = ["application", "app.kubernetes.io/name", "app"];
const MAX_REGEX_BYTES: usize = 1 << 18;
/// Compiling takes stack for each level.
const MAX_REGEX_DEPTH: u32 = 50;

#[derive(Clone, Debug, Serialize)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Parameter(String, Pattern),
    Application(Pattern),
    Network(IpAddr, u8),
}

/// One end of a call.
#[derive(Clone, Copy)]
pub enum Party<'a> {
    Consumer(&'a Tags),
    Provider(&'a Endpoint),
}

impl<'a> Party<'a> {
    pub fn parameter(self, key: &str) -> Option<Cow<'a, str>> {
        match (self, key) {
            (Self::Provider(endpoint), "host") => Some(endpoint.address.ip().to_string().into()),
            (Self::Provider(endpoint), "port") => Some(endpoint.address.port().to_string().into()),
            (Self::Provider(endpoint), "address") => Some(endpoint.address.to_string().into()),
            (_, "application") => self.applications().next().map(Cow::from),
            _ => self.tags().get(key).map(Cow::from),
        }
    }

    pub fn applications(self) -> impl Iterator<Item = &'a str> {
        APPLICATION_KEYS.into_iter().filter_map(move |key| self.tags().get(key)).map(String::as_str)
    }

    fn tags(self) -> &'a Tags {
        match self {
            Self::Consumer(parameters) => parameters,
            Self::Provider(endpoint) => &endpoint.tags,
        }
    }
}

impl Filter {
    pub const EVERYONE: Self = Self::All(Vec::new());
    pub const NOBODY: Self = Self::Any(Vec::new());

    pub fn holds(&self, party: Party) -> bool {
        match self {
            Self::All(filters) => filters.iter().all(|filter| filter.holds(party)),
            Self::Any(filters) => filters.iter().any(|filter| filter.holds(party)),
            Self::Not(filter) => !filter.holds(party),
            Self::Parameter(key, pattern) => pattern.holds(party.parameter(key).as_deref()),
            Self::Application(pattern) => party.applications().any(|name| pattern.holds(Some(name))),
            Self::Network(address, length) => {
                let host = party.parameter("host").and_then(|host| host.parse::<IpAddr>().ok());
                match (host, IpNet::new(*address, *length)) {
                    (Some(host), Ok(network)) => network.contains(&host),
                    _ => false,
                }
            }
        }
    }

    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    pub(super) fn parameters(field: &str, matches: &[spec::ParamMatch], verdict: &mut Verdict) -> Vec<Self> {
        let read = |(index, entry): (usize, &spec::ParamMatch)| {
            let field = format!("{field}[{index}]");
            verdict.unknown(&field, &entry.unknown);
            let patterns = Pattern::read(&format!("{field}.value"), &entry.value, verdict);
            Self::Any(patterns.into_iter().map(|pattern| Self::Parameter(entry.key.clone(), pattern)).collect())
        };
        matches.iter().enumerate().map(read).collect()
    }

    pub(super) fn addresses(field: &str, addresses: &[String], verdict: &mut Verdict) -> Self {
        let read = |(index, text): (usize, &String)| Self::address(&format!("{field}[{index}]"), text, verdict);
        Self::Any(addresses.iter().enumerate().map(read).collect())
    }

    pub(super) fn address_match(field: &str, address: &spec::AddressMatch, verdict: &mut Verdict) -> Self {
        verdict.unknown(field, &address.unknown);
        let forms = [("exact", &address.exact), ("wildcard", &address.wildcard), ("cird", &address.cidr)];
        let given = forms.into_iter().filter(|(_, text)| !text.is_empty());
        let filters =
            Vec::from_iter(given.map(|(name, text)| Self::address(&format!("{field}.{name}"), text, verdict)));
        if filters.is_empty() {
            verdict.warn(field, "matches nothing without one of exact, wildcard and cird");
        }
        Self::Any(filters)
    }

    fn address(field: &str, text: &str, verdict: &mut Verdict) -> Self {
        let exactly = |key: &str, value: String| Self::Parameter(key.to_owned(), Pattern::Exact(value));
        if matches!(text, "0.0.0.0" | "0.0.0.0:*" | "*") {
            Self::EVERYONE
        } else if let Ok(host) = text.parse::<IpAddr>() {
            exactly("host", host.to_string())
        } else if let Ok(address) = text.parse::<SocketAddr>() {
            match address.ip().is_unspecified() {
                true => exactly("port", address.port().to_string()),
                false => exactly("address", address.to_string()),
            }
        } else if let Ok(network) = text.parse::<IpNet>() {
            Self::Network(network.addr(), network.prefix_len())
        } else if text.contains('*')
            && let Ok(pattern) = Pattern::wildcard(text)
        {
            Self::Any(["host", "address"].map(|key| Self::Parameter(key.to_owned(), pattern.clone())).into())
        } else {
            verdict.warn(field, "matches nothing: write IP, IP:PORT, a CIDR block or an address with *");
            Self::NOBODY
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub enum Pattern {
    Exact(String),
    /// As in Dubbo, the two may overlap in the text.
    Glob {
        prefix: String,
        suffix: String,
    },
    /// Both ends are included.
    Range(i64, i64),
    Regex(#[serde(serialize_with = "source")] Regex),
    /// The only pattern that an absent value meets.
    Empty,
    NotEmpty,
}

fn source<S: Serializer>(regex: &Regex, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(regex.as_str())
}

impl Pattern {
    pub fn holds(&self, value: Option<&str>) -> bool {
        let Some(value) = value else { return matches!(self, Self::Empty) };
        match self {
            Self::Exact(text) => value == text,
            Self::Glob { prefix, suffix } => value.starts_with(prefix) && value.ends_with(suffix),
            Self::Range(low, high) => value.parse::<i64>().is_ok_and(|number| (*low..=*high).contains(&number)),
            Self::Regex(regex) => regex.is_match(value.as_bytes()),
            Self::Empty => value.is_empty(),
            Self::NotEmpty => !value.is_empty(),
        }
    }

    /// A value meets a StringMatch if it meets any of these.
    pub(super) fn read(field: &str, spec: &spec::StringMatch, verdict: &mut Verdict) -> Vec<Self> {
        verdict.unknown(field, &spec.unknown);
        type Reader = fn(&str) -> Result<Pattern, String>;
        let forms: [(&str, &Option<spec::Text>, Reader); 6] = [
            ("exact", &spec.exact, |text| Ok(Self::Exact(text.to_owned()))),
            ("prefix", &spec.prefix, |text| Ok(Self::Glob { prefix: text.to_owned(), suffix: String::new() })),
            ("regex", &spec.regex, Self::regex),
            ("wildcard", &spec.wildcard, Self::wildcard),
            ("empty", &spec.empty, |_| Ok(Self::Empty)),
            ("noempty", &spec.noempty, |_| Ok(Self::NotEmpty)),
        ];
        if forms.iter().all(|(_, text, _)| text.is_none()) {
            verdict.warn(field, "matches nothing without one of exact, prefix, regex, wildcard, empty and noempty");
        }
        let read = |(name, text, read): (&str, &Option<spec::Text>, Reader)| {
            read(&text.as_ref()?.0).map_err(|cause| verdict.fault(format!("{field}.{name}"), cause)).ok()
        };
        forms.into_iter().filter_map(read).collect()
    }

    fn wildcard(text: &str) -> Result<Self, String> {
        match Vec::from_iter(text.split('*'))[..] {
            [text] => Ok(Self::Exact(text.to_owned())),
            [prefix, suffix] => Ok(Self::Glob { prefix: prefix.to_owned(), suffix: suffix.to_owned() }),
            ref parts => Self::regex(&Vec::from_iter(parts.iter().copied().map(regex::escape)).join(".*")),
        }
    }

    /// It must match a whole value.
    fn regex(text: &str) -> Result<Self, String> {
        let compile = |text: &str| {
            RegexBuilder::new(text).unicode(false).size_limit(MAX_REGEX_BYTES).nest_limit(MAX_REGEX_DEPTH).build()
        };
        // Compiled alone first, since an unbalanced parenthesis would escape the anchors.
        compile(text).and_then(|_| compile(&format!("^(?:{text})$"))).map(Self::Regex).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("is not a regular expression in RE2's syntax: {cause}")
        })
    }
}
