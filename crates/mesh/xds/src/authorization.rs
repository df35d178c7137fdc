//! AuthorizationPolicies, and what a namespace's policies let through to one server.
//!
//! They become a single [`Test`] of a call. Every doubt denies: a policy that cannot be read lets nothing through, and
//! one that may or may not select a server denies what it denies and allows nothing.

mod read;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde_json::Value;

pub use self::read::nulls;
use crate::rules::Verdict;
use crate::{Tags, Workload};

/// Judges a policy's `spec`, which may be null. The error says why it is not of the kind's shape at all.
pub fn check(spec: &Value) -> Result<Verdict, String> {
    read::policy(spec).map(|(_, verdict)| verdict)
}

/// Whether a sound policy asks who the caller is, which only mutual TLS can tell.
pub fn tests_identity(spec: &Value) -> bool {
    Policy::read(spec).0.test.has_caller()
}

#[derive(Debug, PartialEq)]
pub(crate) struct Policy {
    selector: Tags,
    action: Action,
    /// Whether any of its rules matches.
    test: Test,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) enum Test {
    Known(bool),
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    /// The URI of the caller's certificate. A caller without one fails it.
    Caller(Glob),
    /// `/SERVICE/METHOD`.
    Path(Glob),
    /// A call without the header fails it.
    Header(String, Glob),
    /// Any one of a header's values. gRPC joins those of a repeated header with commas.
    HeaderValue(String, Glob),
    Port(u16),
}

/// Text in which `*` stands for anything but a slash, and `**` for anything.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Glob(pub String);

impl Policy {
    /// A spec that admission would refuse denies every call to its namespace. The error says why.
    pub fn read(spec: &Value) -> (Self, Option<String>) {
        let cause = match read::policy(spec) {
            Ok((policy, verdict)) => match verdict.faults.first() {
                None => return (policy, None),
                Some(fault) => fault.to_string(),
            },
            Err(cause) => cause,
        };
        (Self { selector: Tags::new(), action: Action::Deny, test: Test::Known(true) }, Some(cause))
    }

    /// `None` if that depends on which pod the server is.
    fn selects(&self, workload: &Workload) -> Option<bool> {
        if self.selector.is_empty() {
            return Some(true);
        }
        let matches = |labels: &Tags| self.selector.iter().all(|(key, value)| labels.get(key) == Some(value));
        let first = matches(workload.candidates.first()?);
        workload.candidates.iter().all(|labels| matches(labels) == first).then_some(first)
    }
}

/// The calls that a server accepts on `port`. `mesh` is given if it demands TLS.
pub(crate) fn accepted<'a>(
    policies: impl IntoIterator<Item = &'a Policy>,
    workload: &Workload,
    port: u16,
    mesh: Option<&str>,
) -> Test {
    // Two Meshes may have one provided root, so a valid certificate does not yet make a member.
    let mut required = Vec::from_iter(mesh.map(|mesh| Test::Caller(Glob(format!("spiffe://{mesh}/**")))));
    let (mut allowed, mut denied) = (Vec::new(), Vec::new());
    for policy in policies {
        match (policy.action, policy.selects(workload)) {
            (_, Some(false)) => {}
            (Action::Deny, _) => denied.push(policy.test.on_port(port)),
            (Action::Allow, Some(true)) => allowed.push(policy.test.on_port(port)),
            (Action::Allow, None) => allowed.push(Test::Known(false)),
        }
    }
    if !allowed.is_empty() || !denied.is_empty() {
        // Some servers route a path without its first slash, which no rule about paths would then match.
        required.push(Test::Path(Glob("/**".to_owned())));
    }
    required.push(Test::any(denied).negated());
    if !allowed.is_empty() {
        required.push(Test::any(allowed));
    }
    Test::all(required)
}

impl Test {
    fn all(tests: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(tests, true, Self::All)
    }

    fn any(tests: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(tests, false, Self::Any)
    }

    /// Leaves no `Known` beneath another test, and no empty set, which gRPC would reject.
    fn joined(tests: impl IntoIterator<Item = Self>, neutral: bool, join: fn(Vec<Self>) -> Self) -> Self {
        let mut tests = Vec::from_iter(tests.into_iter().filter(|test| *test != Self::Known(neutral)));
        match tests.len() {
            _ if tests.contains(&Self::Known(!neutral)) => Self::Known(!neutral),
            0 => Self::Known(neutral),
            1 => tests.remove(0),
            _ => join(tests),
        }
    }

    fn negated(self) -> Self {
        match self {
            Self::Known(holds) => Self::Known(!holds),
            test => Self::Not(Box::new(test)),
        }
    }

    fn has_caller(&self) -> bool {
        match self {
            Self::Caller(_) => true,
            Self::All(tests) | Self::Any(tests) => tests.iter().any(Self::has_caller),
            Self::Not(test) => test.has_caller(),
            _ => false,
        }
    }

    fn on_port(&self, port: u16) -> Self {
        match self {
            Self::Port(wanted) => Self::Known(*wanted == port),
            Self::All(tests) => Self::all(tests.iter().map(|test| test.on_port(port))),
            Self::Any(tests) => Self::any(tests.iter().map(|test| test.on_port(port))),
            Self::Not(test) => test.on_port(port).negated(),
            test => test.clone(),
        }
    }
}

impl Glob {
    /// For the whole text, in the syntax that RE2 and JavaScript share.
    pub fn regex(&self) -> String {
        let between = |part: &str| Vec::from_iter(part.split('*').map(regex::escape)).join("[^/]*");
        Vec::from_iter(self.0.split("**").map(between)).join(".*")
    }

    /// For a list with commas that has such an item.
    pub fn regex_in_list(&self) -> String {
        format!(r"(.*,[ \t]*)?{}([ \t]*,.*)?", self.regex())
    }
}
