//! A Mesh's `spec.mtls`. Nothing here has `Debug`, as a spec may hold a key.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::names;
use navarch_xds::Mtls;
use serde::Deserialize;

use super::{Faults, number, warnings};

const MINUTE: u64 = 60;
const DAY: u64 = 24 * 60 * MINUTE;
const YEAR: u64 = 365 * DAY;
const DEFAULT_LEAF_LIFE: Duration = Duration::from_secs(DAY);
const DEFAULT_ROOT_LIFE: Duration = Duration::from_secs(10 * YEAR);
const SHORTEST_LEAF_LIFE: Duration = Duration::from_secs(10);
const SHORTEST_ROOT_LIFE: Duration = Duration::from_secs(DAY);
const LONGEST_LIFE: Duration = Duration::from_secs(100 * YEAR);
/// A kubelet takes up to two minutes to show a pod a changed Secret.
const SPREAD_TIME: Duration = Duration::from_secs(5 * MINUTE);
const SHORTEST_LIFE_IN_A_POD: Duration = Duration::from_secs(15 * MINUTE);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(alias = "enabled_backend")]
    enabled_backend: String,
    backends: Vec<Backend>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Backend {
    pub name: String,
    r#type: String,
    mode: String,
    #[serde(alias = "dp_cert")]
    dp_cert: LeafSettings,
    conf: Conf,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct LeafSettings {
    rotation: Rotation,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Rotation {
    expiration: String,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Conf {
    #[serde(alias = "ca_cert")]
    ca_cert: RootSettings,
    cert: Source,
    key: Source,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct RootSettings {
    #[serde(rename = "RSAbits", deserialize_with = "number")]
    rsa_bits: u32,
    expiration: String,
}

/// Where a provided certificate or key is.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    pub secret: String,
    inline: String,
    inline_string: String,
    file: String,
}

pub enum Authority<'a> {
    /// Without `rsa_bits`, its key is on P-256.
    Builtin {
        rsa_bits: Option<u32>,
        life: Duration,
    },
    Provided {
        certificate: &'a Source,
        key: &'a Source,
    },
}

impl Spec {
    /// The position of the enabled backend.
    pub fn enabled_index(&self) -> Option<usize> {
        self.backends.iter().position(|backend| !backend.name.is_empty() && backend.name == self.enabled_backend)
    }

    /// A name that is not listed still turns mutual TLS on, with a backend that cannot issue.
    pub fn enabled(&self) -> Option<Backend> {
        let unlisted = || Backend { name: self.enabled_backend.clone(), ..Backend::default() };
        let backend = || self.enabled_index().map_or_else(unlisted, |index| self.backends[index].clone());
        (!self.enabled_backend.is_empty()).then(backend)
    }

    pub fn check(&self, faults: &mut Faults) {
        let is_listed = self.enabled_backend.is_empty() || self.enabled_index().is_some();
        faults.require(is_listed, "spec.mtls.enabledBackend", "must name one of the backends of mutual TLS");
        super::mesh::check_names(faults, "mtls", self.backends.iter().map(|backend| &backend.name));
        for (index, backend) in self.backends.iter().enumerate() {
            backend.check(faults, &format!("spec.mtls.backends[{index}]"));
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let enabled = self.enabled();
        warnings([
            (enabled.is_none() && !self.backends.is_empty(), "mtls", "is off until enabledBackend names a backend"),
            (
                enabled.as_ref().is_some_and(|it| it.mode() == Mtls::Permissive),
                "mtls",
                "no port takes both TLS and plain text; with PERMISSIVE, Services annotated navarch.io/mtls: enabled \
                 take only TLS, and the others only plain text",
            ),
            (
                enabled.is_some_and(|it| it.leaf_life() < SHORTEST_LIFE_IN_A_POD),
                "mtls",
                "a certificate that lasts less than 15m may expire before a kubelet shows its pod the next",
            ),
        ])
    }
}

impl Backend {
    pub fn mode(&self) -> Mtls {
        if self.mode == "PERMISSIVE" { Mtls::Permissive } else { Mtls::Strict }
    }

    pub fn leaf_life(&self) -> Duration {
        life(&self.dp_cert.rotation.expiration, SHORTEST_LEAF_LIFE).unwrap_or(DEFAULT_LEAF_LIFE)
    }

    /// How long a changed Secret is given to reach every process. A renewal has only a fifth of the life for that.
    pub fn spread_time(&self) -> Duration {
        SPREAD_TIME.min(self.leaf_life() / 5)
    }

    /// `None` for an unknown type.
    pub fn authority(&self) -> Option<Authority<'_>> {
        let Conf { ca_cert, cert, key } = &self.conf;
        match self.r#type.as_str() {
            "builtin" => Some(Authority::Builtin {
                rsa_bits: (ca_cert.rsa_bits != 0).then_some(ca_cert.rsa_bits),
                life: life(&ca_cert.expiration, SHORTEST_ROOT_LIFE).unwrap_or(DEFAULT_ROOT_LIFE),
            }),
            "provided" => Some(Authority::Provided { certificate: cert, key }),
            _ => None,
        }
    }

    fn check(&self, faults: &mut Faults, at: &str) {
        let (Conf { ca_cert, cert, key }, field) = (&self.conf, |name: &str| format!("{at}.{name}"));
        let is_life = |text: &str, shortest| text.is_empty() || life(text, shortest).is_some();
        let named = "must be made of at most 63 lower-case letters, digits and hyphens, since it names Secrets";
        faults.require(names::is_dns_label(&self.name), field("name"), named);
        let is_mode = matches!(self.mode.as_str(), "" | "STRICT" | "PERMISSIVE");
        faults.require(is_mode, field("mode"), "must be STRICT or PERMISSIVE");
        let is_leaf_life = is_life(&self.dp_cert.rotation.expiration, SHORTEST_LEAF_LIFE);
        faults.require(is_leaf_life, field("dpCert.rotation.expiration"), "must be from 10s to 100y, such as 24h");
        match self.authority() {
            Some(Authority::Builtin { .. }) => {
                for (name, source) in [("conf.cert", cert), ("conf.key", key)] {
                    let problem = "a builtin backend makes its own root; to use yours, set type: provided";
                    faults.require(*source == Source::default(), field(name), problem);
                }
                let is_size = [0, 2048, 3072, 4096].contains(&ca_cert.rsa_bits);
                faults.require(is_size, field("conf.caCert.RSAbits"), "must be 2048, 3072 or 4096");
                let is_root_life = is_life(&ca_cert.expiration, SHORTEST_ROOT_LIFE);
                faults.require(is_root_life, field("conf.caCert.expiration"), "must be from 1d to 100y, such as 10y");
            }
            Some(Authority::Provided { certificate, key }) => {
                certificate.check(faults, field("conf.cert"));
                key.check(faults, field("conf.key"));
            }
            None => faults.require(false, field("type"), "must be builtin or provided"),
        }
    }
}

impl Source {
    /// The text, if it is in the spec itself.
    pub fn inline(&self) -> Option<String> {
        if !self.inline_string.is_empty() {
            return Some(self.inline_string.clone());
        }
        let bytes = STANDARD.decode(String::from_iter(self.inline.split_whitespace())).ok()?;
        String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
    }

    fn check(&self, faults: &mut Faults, field: String) {
        let given = [&self.secret, &self.inline, &self.inline_string].iter().filter(|it| !it.is_empty()).count();
        let problem = if !self.file.is_empty() {
            "navarch reads no file that a Mesh names; put it in a Secret, and name that in `secret`"
        } else if given != 1 {
            "needs exactly one of secret, inline and inlineString"
        } else if !self.inline.is_empty() && self.inline().is_none() {
            "inline must be PEM in base64; for PEM as it is, use inlineString"
        } else if !self.secret.is_empty() && !names::is_dns_subdomain(&self.secret) {
            "secret must be the name of a Secret"
        } else {
            return;
        };
        faults.require(false, field, problem);
    }
}

/// Reads a time such as `1d12h`, if it is within bounds.
fn life(text: &str, shortest: Duration) -> Option<Duration> {
    const UNITS: [(char, u64); 6] =
        [('s', 1), ('m', MINUTE), ('h', 60 * MINUTE), ('d', DAY), ('w', 7 * DAY), ('y', YEAR)];
    let mut seconds = 0_u64;
    for part in text.split_inclusive(|c: char| !c.is_ascii_digit()) {
        let (count, unit) = UNITS.iter().find_map(|(sign, unit)| Some((part.strip_suffix(*sign)?, unit)))?;
        seconds = seconds.checked_add(count.parse::<u64>().ok()?.checked_mul(*unit)?)?;
    }
    Some(Duration::from_secs(seconds)).filter(|life| (shortest..=LONGEST_LIFE).contains(life))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_life_is_counts_with_units_and_has_bounds() {
        let read = |text| life(text, SHORTEST_LEAF_LIFE).map(|life| life.as_secs());
        assert_eq!(["10s", "1h30m", "30d", "1y"].map(read), [10, 5400, 30 * DAY, YEAR].map(Some));
        for text in ["", "9s", "24", "h", "-1h", "1.5h", "10ms", "101y", "99999999999999999999y"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
