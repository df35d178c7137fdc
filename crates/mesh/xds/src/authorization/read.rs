//! From a policy's spec to its test. Whatever is not understood is a fault, since ignoring it could let a call through.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Action, Glob, Policy, Test};
use crate::namespace_of;
use crate::rules::Verdict;
use crate::rules::spec::{Text, Unknown, decode, message};

type Values = Option<Vec<Text>>;
/// Turns one value into a test, or says what is wrong with it.
type Reader<'a> = &'a dyn Fn(&str) -> Result<Test, &'static str>;
type Field<'a> = (&'static str, &'a Values, Reader<'a>);

const HTTP_METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
const EMPTY: &str = "is empty; list something, since a part that is left out matches every call";

message!(Spec { selector: Selector, action: String, rules: Vec<Rule> });
message!(Selector { match_labels: BTreeMap<String, Text> });
message!(Rule { from: Option<Vec<FromEntry>>, to: Option<Vec<ToEntry>>, when: Option<Vec<Condition>> });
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
    let (mut verdict, spec) = (nulls(spec), decode::<Spec>(spec)?);
    refuse_unknown(&mut verdict, "spec", &spec.unknown, &["selector", "action", "rules"]);
    check_selector(&mut verdict, &spec.selector);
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
    let test = Test::any(rules.map(|(index, it)| rule(&mut verdict, &format!("spec.rules[{index}]"), it, action)));
    let selector = spec.selector.match_labels.into_iter().map(|(key, Text(value))| (key, value)).collect();
    Ok((Policy { selector, action, test }, verdict))
}

/// Refuses each null in the rules and the selector's labels. An empty template leaves one, and to read it as absence
/// would widen the policy.
pub fn nulls(spec: &Value) -> Verdict {
    let mut verdict = Verdict::default();
    refuse_nulls(&mut verdict, "spec.rules", &spec["rules"]);
    for (key, value) in spec["selector"]["matchLabels"].as_object().into_iter().flatten() {
        if value.is_null() {
            verdict.fault(label_field(key), "has no value; give it that of the servers' label");
        }
    }
    verdict
}

fn refuse_nulls(verdict: &mut Verdict, at: &str, value: &Value) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        refuse_nulls(verdict, &format!("{at}[{index}]"), item);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let at = format!("{at}.{}", name.escape_debug());
        if field.is_null() {
            verdict.fault(at, EMPTY);
        } else {
            refuse_nulls(verdict, &at, field);
        }
    }
}

fn check_selector(verdict: &mut Verdict, selector: &Selector) {
    for name in selector.unknown.keys() {
        let problem = "a selector has only matchLabels; write its labels there, as in matchLabels: {app: cart}";
        verdict.fault(format!("spec.selector.{}", name.escape_debug()), problem);
    }
    for (key, Text(value)) in &selector.match_labels {
        // The tags of a hand-written Dataplane may hold a little more than a pod's labels.
        if key.is_empty() || !is_made_of(key, "-_.:/") || !is_made_of(value, "-_.:/") {
            verdict
                .fault(label_field(key), "no server has such a label; write it out in full, as * works only in rules");
        }
    }
}

fn label_field(key: &str) -> String {
    format!("spec.selector.matchLabels[{}]", key.escape_debug())
}

fn rule(verdict: &mut Verdict, at: &str, rule: &Rule, action: Action) -> Test {
    refuse_unknown(verdict, at, &rule.unknown, &["from", "to", "when"]);
    let mut tests = Vec::new();
    if let Some(entries) = &rule.from {
        tests.push(one_of(verdict, &format!("{at}.from"), entries, source));
    }
    if let Some(entries) = &rule.to {
        tests.push(one_of(verdict, &format!("{at}.to"), entries, operation));
    }
    if rule.when.as_ref().is_some_and(Vec::is_empty) {
        verdict.fault(format!("{at}.when"), EMPTY);
    }
    for (index, entry) in rule.when.iter().flatten().enumerate() {
        tests.push(condition(verdict, &format!("{at}.when[{index}]"), entry, action));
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
    refuse_unknown(verdict, at, unknown, &["source"]);
    let fields: [Field; 4] = [
        ("principals", &source.principals, &principal),
        ("notPrincipals", &source.not_principals, &principal),
        ("namespaces", &source.namespaces, &namespace),
        ("notNamespaces", &source.not_namespaces, &namespace),
    ];
    all_fields(verdict, &format!("{at}.source"), &fields, &source.unknown)
}

fn operation(verdict: &mut Verdict, at: &str, ToEntry { operation, unknown }: &ToEntry) -> Test {
    refuse_unknown(verdict, at, unknown, &["operation"]);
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

fn condition(verdict: &mut Verdict, at: &str, condition: &Condition, action: Action) -> Test {
    let Condition { key, values, not_values, unknown } = condition;
    refuse_unknown(verdict, at, unknown, &["key", "values", "notValues"]);
    let name = key.strip_prefix("request.headers[").and_then(|rest| rest.strip_suffix(']'));
    let name = name.unwrap_or_default().to_ascii_lowercase();
    let any = |value: &str| Ok::<_, &'static str>(Test::HeaderValue(name.clone(), Glob(value.replace('*', "**"))));
    let only = |value: &str| Ok::<_, &'static str>(only_value(&name, value));
    // A header that is sent twice must gain the caller nothing: any of its values counts against the call.
    let (listed, excluded): (Reader, Reader) = match key.as_str() {
        "source.principal" => (&principal, &principal),
        "source.namespace" => (&namespace, &namespace),
        "destination.port" => (&port, &port),
        _ if is_testable_header(&name) && action == Action::Deny => (&any, &only),
        _ if is_testable_header(&name) => (&only, &any),
        _ => {
            let problem = "must be source.principal, source.namespace, destination.port, or request.headers[NAME] \
                           for a name other than grpc-* and *-bin";
            verdict.fault(format!("{at}.key"), problem);
            return Test::Known(false);
        }
    };
    all_fields(verdict, at, &[("values", values, listed), ("notValues", not_values, excluded)], &Unknown::new())
}

/// The header has this value and no other. A lone `*` asks only that it is there.
fn only_value(name: &str, value: &str) -> Test {
    let header = |glob: &str| Test::Header(name.to_owned(), Glob(glob.replace('*', "**")));
    if value == "*" || !value.contains('*') || value.contains(',') {
        return header(value);
    }
    Test::all([header(value), header("*,*").negated()])
}

fn is_testable_header(name: &str) -> bool {
    let is_token = !name.is_empty() && is_made_of(name, "-_.");
    is_token && !name.starts_with("grpc-") && !name.ends_with("-bin")
}

/// Every field that is given must hold: by any of its values, or if its name starts with `not`, by none.
fn all_fields(verdict: &mut Verdict, at: &str, fields: &[Field], unknown: &Unknown) -> Test {
    refuse_unknown(verdict, at, unknown, &Vec::from_iter(fields.iter().map(|(name, ..)| *name)));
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

fn refuse_unknown(verdict: &mut Verdict, at: &str, unknown: &Unknown, known: &[&str]) {
    for name in unknown.keys() {
        let problem = match navarch_manifests::nearest(name, known.iter().copied()) {
            Some(near) => format!("unknown field; did you mean {near}?"),
            None => format!(
                "navarch cannot enforce this field, and the policy means something else without it; say it with {}",
                known.join(", ")
            ),
        };
        verdict.fault(format!("{at}.{}", name.escape_debug()), problem);
    }
}

fn principal(value: &str) -> Result<Test, &'static str> {
    let name = value.strip_prefix("spiffe://").unwrap_or(value);
    if name.split('/').any(str::is_empty) || !is_lower_case(name, "-_.*/") {
        return Err("write MESH/ns/NAMESPACE/sa/ACCOUNT in lower case, in which * stands for anything");
    }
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
    if !is_lower_case(value, "-*") {
        return Err("must be a namespace's name, in which * stands for anything");
    }
    Ok(Test::Caller(Glob(format!("spiffe://*/ns/{}/**", segment(value)?))))
}

fn service(value: &str) -> Result<Test, &'static str> {
    check_not_mesh_service(value)?;
    Ok(Test::Path(Glob(format!("/{}/**", segment(value)?))))
}

fn check_not_mesh_service(name: &str) -> Result<(), &'static str> {
    let is_tag = namespace_of(name).is_some() && !name.contains('.');
    if is_tag || name.ends_with(".svc") || name.ends_with(".svc.cluster.local") {
        return Err("this names a Service, which spec.selector chooses by its pods' labels; \
                    write the gRPC service of the .proto file, such as shop.Cart");
    }
    Ok(())
}

fn method(value: &str) -> Result<Test, &'static str> {
    if HTTP_METHODS.contains(&value) {
        return Err("this lists gRPC methods, such as Get, and not HTTP's; for a method of that name, use paths");
    }
    if value.contains('/') {
        return path(&format!("/{}", value.trim_start_matches('/')));
    }
    if value.contains('.') {
        return Err("write the method alone, such as Get, or SERVICE/METHOD");
    }
    Ok(Test::Path(Glob(format!("/*/{}", segment(value)?))))
}

fn path(value: &str) -> Result<Test, &'static str> {
    let can_match = match Vec::from_iter(value.split('/'))[..] {
        [start, service, method] => start.chars().all(|c| c == '*') && !service.is_empty() && !method.is_empty(),
        // A * must stand for each slash that is not written.
        ["", rest] => rest.contains('*'),
        [start, rest] => start.starts_with('*') && !rest.is_empty(),
        [whole] => whole.starts_with('*'),
        _ => false,
    };
    if !can_match || !is_made_of(value, "-_.*/$") {
        return Err(
            "no call has such a path; write /SERVICE/METHOD, in which * stands for anything, as in /shop.Cart/*",
        );
    }
    check_not_mesh_service(value.trim_start_matches('/').split('/').next().unwrap_or_default())?;
    Ok(Test::Path(Glob(value.replace('*', "**"))))
}

fn port(value: &str) -> Result<Test, &'static str> {
    match value.parse() {
        Ok(0) | Err(_) => Err("must be the number of the port that the server listens on"),
        Ok(port) => Ok(Test::Port(port)),
    }
}

fn segment(value: &str) -> Result<&str, &'static str> {
    let is_name = !value.is_empty() && is_made_of(value, "-_.*");
    if is_name && !value.contains("**") { Ok(value) } else { Err("must be a name, in which * stands for anything") }
}

/// Of letters, digits and `punctuation`.
fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_lower_case(text: &str, punctuation: &str) -> bool {
    is_made_of(text, punctuation) && !text.contains(|c: char| c.is_ascii_uppercase())
}
