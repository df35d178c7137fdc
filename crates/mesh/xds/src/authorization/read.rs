//! From a policy's spec to its test. Whatever is not understood is a fault, since ignoring it could let a call through.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Action, Glob, Policy, Test};
use crate::rules::Verdict;
use crate::rules::spec::{Text, Unknown, decode, message};

type Values = Option<Vec<Text>>;
/// Turns one value into a test, or says what is wrong with it.
type Reader<'a> = &'a dyn Fn(&str) -> Result<Test, &'static str>;
type Field<'a> = (&'static str, &'a Values, Reader<'a>);

const HTTP_METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
const EMPTY: &str = "is empty; list something, or leave it out to match everything";

message!(Spec { selector: Selector, action: String, rules: Vec<Rule> });
message!(Selector { match_labels: BTreeMap<String, Text> });
message!(Rule { from: Option<Vec<FromEntry>>, to: Option<Vec<ToEntry>>, when: Vec<Condition> });
message!(FromEntry { source: Source });
message!(ToEntry { operation: Operation });
message!(Source { principals: Values, not_principals: Values, namespaces: Values, not_namespaces: Values });
message!(Condition { key: String, values: Values, not_values: Values });
message!(Operation {
    services: Values,
    not_services: Values,
    methods: Values,
    not_methods: Values,
    paths: Values,
    not_paths: Values,
    ports: Values,
    not_ports: Values,
});

pub fn policy(spec: &Value) -> Result<(Policy, Verdict), String> {
    let (spec, mut verdict) = (decode::<Spec>(spec)?, Verdict::default());
    refuse_unknown(&mut verdict, "spec", &spec.unknown);
    refuse_unknown(&mut verdict, "spec.selector", &spec.selector.unknown);
    let action = match spec.action.as_str() {
        "" | "ALLOW" => Action::Allow,
        "DENY" => Action::Deny,
        _ => {
            verdict.fault("spec.action", "must be ALLOW or DENY");
            Action::Deny
        }
    };
    if spec.rules.is_empty() && action == Action::Deny {
        verdict.warn("spec.rules", "without rules, a DENY policy denies nothing; the rule {} matches every call");
    }
    let rules = verdict.at_most("spec.rules", &spec.rules).iter().enumerate();
    let test = Test::any(rules.map(|(index, it)| rule(&mut verdict, &format!("spec.rules[{index}]"), it)));
    let selector = spec.selector.match_labels.into_iter().map(|(key, Text(value))| (key, value)).collect();
    Ok((Policy { selector, action, test }, verdict))
}

fn rule(verdict: &mut Verdict, at: &str, rule: &Rule) -> Test {
    refuse_unknown(verdict, at, &rule.unknown);
    let mut tests = Vec::new();
    if let Some(entries) = &rule.from {
        tests.push(one_of(verdict, &format!("{at}.from"), entries, source));
    }
    if let Some(entries) = &rule.to {
        tests.push(one_of(verdict, &format!("{at}.to"), entries, operation));
    }
    for (index, entry) in rule.when.iter().enumerate() {
        tests.push(condition(verdict, &format!("{at}.when[{index}]"), entry));
    }
    Test::all(tests)
}

fn one_of<T>(verdict: &mut Verdict, at: &str, entries: &[T], read: impl Fn(&mut Verdict, &str, &T) -> Test) -> Test {
    if entries.is_empty() {
        verdict.fault(at, EMPTY);
    }
    Test::any(entries.iter().enumerate().map(|(index, entry)| read(verdict, &format!("{at}[{index}]"), entry)))
}

fn source(verdict: &mut Verdict, at: &str, FromEntry { source, unknown }: &FromEntry) -> Test {
    refuse_unknown(verdict, at, unknown);
    let fields: [Field; 4] = [
        ("principals", &source.principals, &principal),
        ("notPrincipals", &source.not_principals, &principal),
        ("namespaces", &source.namespaces, &namespace),
        ("notNamespaces", &source.not_namespaces, &namespace),
    ];
    all_fields(verdict, &format!("{at}.source"), &fields, &source.unknown)
}

fn operation(verdict: &mut Verdict, at: &str, ToEntry { operation, unknown }: &ToEntry) -> Test {
    refuse_unknown(verdict, at, unknown);
    let fields: [Field; 8] = [
        ("services", &operation.services, &service),
        ("notServices", &operation.not_services, &service),
        ("methods", &operation.methods, &method),
        ("notMethods", &operation.not_methods, &method),
        ("paths", &operation.paths, &path),
        ("notPaths", &operation.not_paths, &path),
        ("ports", &operation.ports, &port),
        ("notPorts", &operation.not_ports, &port),
    ];
    all_fields(verdict, &format!("{at}.operation"), &fields, &operation.unknown)
}

fn condition(verdict: &mut Verdict, at: &str, Condition { key, values, not_values, unknown }: &Condition) -> Test {
    let name = key.strip_prefix("request.headers[").and_then(|rest| rest.strip_suffix(']'));
    let name = name.unwrap_or_default().to_ascii_lowercase();
    let header = |value: &str| Ok::<_, &'static str>(Test::Header(name.clone(), Glob(value.replace('*', "**"))));
    let reader: Reader = match key.as_str() {
        "source.principal" => &principal,
        "source.namespace" => &namespace,
        "destination.port" => &port,
        _ if is_testable_header(&name) => &header,
        _ => {
            let problem = "must be source.principal, source.namespace, destination.port, or request.headers[NAME] \
                           for a name other than grpc-* and *-bin";
            verdict.fault(format!("{at}.key"), problem);
            return Test::Known(false);
        }
    };
    all_fields(verdict, at, &[("values", values, reader), ("notValues", not_values, reader)], unknown)
}

fn is_testable_header(name: &str) -> bool {
    let is_token = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_token && !name.starts_with("grpc-") && !name.ends_with("-bin")
}

/// Every field that is given must hold: by any of its values, or if its name starts with `not`, by none.
fn all_fields(verdict: &mut Verdict, at: &str, fields: &[Field], unknown: &Unknown) -> Test {
    refuse_unknown(verdict, at, unknown);
    let mut tests = Vec::new();
    for (name, values, read) in fields {
        let Some(values) = values else { continue };
        let test = one_of(verdict, &format!("{at}.{name}"), values, |verdict, at, Text(value)| {
            read(value).unwrap_or_else(|problem| {
                verdict.fault(at, problem);
                Test::Known(false)
            })
        });
        tests.push(if name.starts_with("not") { test.negated() } else { test });
    }
    if tests.is_empty() && unknown.is_empty() {
        verdict.fault(at, format!("tests nothing; give it {}", fields[0].0));
    }
    Test::all(tests)
}

fn refuse_unknown(verdict: &mut Verdict, at: &str, unknown: &Unknown) {
    for name in unknown.keys() {
        verdict.fault(format!("{at}.{}", name.escape_debug()), "navarch cannot enforce this field; remove it");
    }
}

fn principal(value: &str) -> Result<Test, &'static str> {
    let name = value.strip_prefix("spiffe://").unwrap_or(value);
    // A server admits only its own Mesh, so that is what any trust domain comes to.
    let pattern = match Vec::from_iter(name.split('/'))[..] {
        ["ns", namespace, "sa", account] | ["cluster.local", "ns", namespace, "sa", account] => {
            format!("*/ns/{namespace}/sa/{account}")
        }
        [_, "ns", _, "sa", _] => name.to_owned(),
        ["cluster.local", ..] if name.ends_with('*') => name.replace('*', "**").replacen("cluster.local", "*", 1),
        ["ns", ..] if name.ends_with('*') => format!("*/{}", name.replace('*', "**")),
        _ if name.starts_with('*') || name.ends_with('*') => name.replace('*', "**"),
        _ => return Err("write MESH/ns/NAMESPACE/sa/ACCOUNT, in which * stands for anything"),
    };
    Ok(Test::Caller(Glob(format!("spiffe://{pattern}"))))
}

fn namespace(value: &str) -> Result<Test, &'static str> {
    Ok(Test::Caller(Glob(format!("spiffe://*/ns/{}/**", segment(value)?))))
}

fn service(value: &str) -> Result<Test, &'static str> {
    Ok(Test::Path(Glob(format!("/{}/**", segment(value)?))))
}

fn method(value: &str) -> Result<Test, &'static str> {
    if HTTP_METHODS.contains(&value) {
        return Err("this lists gRPC methods, such as Get, and not HTTP's; for a method of that name, use paths");
    }
    if value.contains('/') {
        return path(&format!("/{}", value.trim_start_matches('/')));
    }
    Ok(Test::Path(Glob(format!("/*/{}", segment(value)?))))
}

fn path(value: &str) -> Result<Test, &'static str> {
    if !value.starts_with(['/', '*']) {
        return Err("write /SERVICE/METHOD, in which * stands for anything");
    }
    Ok(Test::Path(Glob(value.replace('*', "**"))))
}

fn port(value: &str) -> Result<Test, &'static str> {
    value.parse().map(Test::Port).map_err(|_| "must be the number of the port that the server listens on")
}

fn segment(value: &str) -> Result<&str, &'static str> {
    let is_name = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*".contains(c));
    if is_name && !value.contains("**") { Ok(value) } else { Err("must be a name, in which * stands for anything") }
}
