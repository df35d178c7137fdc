//! The fields of mutual TLS that navarch does not read. One that is nearly a known name is a fault, since passing over
//! it could leave calls in plain text. Any other draws a warning.

use navarch_api::validate::Fault;
use serde_json::Value;

/// The names that are read below each path.
const KNOWN: [(&str, &[&str]); 8] = [
    ("mtls", &["enabledBackend", "backends"]),
    ("mtls.backends", &["name", "type", "mode", "dpCert", "conf"]),
    ("mtls.backends.dpCert", &["rotation"]),
    ("mtls.backends.dpCert.rotation", &["expiration"]),
    ("mtls.backends.conf", &["caCert", "cert", "key"]),
    ("mtls.backends.conf.caCert", &["RSAbits", "expiration"]),
    ("mtls.backends.conf.cert", SOURCE),
    ("mtls.backends.conf.key", SOURCE),
];
const SOURCE: &[&str] = &["secret", "inline", "inlineString", "file"];
/// Protobuf's names, which are read too.
const ALIASES: [(&str, &str); 3] =
    [("enabled_backend", "enabledBackend"), ("dp_cert", "dpCert"), ("ca_cert", "caCert")];

#[derive(Default)]
pub struct Unread {
    pub faults: Vec<Fault>,
    pub warnings: Vec<String>,
}

impl Unread {
    /// Of a Mesh's spec.
    pub fn of(spec: &Value) -> Self {
        let mut unread = Self::default();
        for (name, value) in spec.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            if name == "mtls" {
                unread.visit(value, "mtls", "spec.mtls");
            } else if is_near(name, "mtls") || is_near(name, "mutualTLS") {
                unread.misspelt(format!("spec.{name}"), "mtls");
            }
        }
        unread
    }

    /// `path` is as in [`KNOWN`], and `at` is as the user is told.
    fn visit(&mut self, value: &Value, path: &str, at: &str) {
        let Some((_, known)) = KNOWN.iter().find(|(parent, _)| *parent == path) else { return };
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.visit(item, path, &format!("{at}[{index}]"));
        }
        for (written, value) in value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let name = ALIASES.iter().find(|(alias, _)| alias == written).map_or(written.as_str(), |(_, name)| *name);
            let field = format!("{at}.{written}");
            if known.contains(&name) {
                self.visit(value, &format!("{path}.{name}"), &field);
            } else if let Some(meant) = known.iter().find(|known| is_near(name, known)) {
                self.misspelt(field, meant);
            } else {
                self.warnings.push(format!("{field}: has no effect; the fields here are {}", known.join(", ")));
            }
        }
    }

    fn misspelt(&mut self, field: String, meant: &str) {
        self.faults.push(Fault { field, problem: format!("unknown field; did you mean {meant}?") });
    }
}

/// Whether they differ, apart from case and punctuation, by at most one letter or one swap of neighbours.
fn is_near(written: &str, known: &str) -> bool {
    let letters = |name: &str| Vec::from_iter(name.to_lowercase().chars().filter(|c| c.is_alphanumeric()));
    let (written, known) = (letters(written), letters(known));
    let start = written.iter().zip(&known).take_while(|(a, b)| a == b).count();
    let (written, known) = (&written[start..], &known[start..]);
    let end = written.iter().rev().zip(known.iter().rev()).take_while(|(a, b)| a == b).count();
    match (&written[..written.len() - end], &known[..known.len() - end]) {
        ([] | [_], [] | [_]) => true,
        ([a, b], [c, d]) => a == d && b == c,
        _ => false,
    }
}
