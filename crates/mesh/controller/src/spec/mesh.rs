//! A Mesh's spec. What would make calls safer must not be ignored, so mutual TLS is refused; the rest draws warnings.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::validate::Fault;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Faults, NEEDS_SIDECAR, warnings};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Mesh {
    mtls: Mtls,
    tracing: Backends,
    logging: Backends,
    networking: Networking,
    routing: Routing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mtls {
    #[serde(alias = "enabled_backend")]
    enabled_backend: String,
    backends: Vec<Backend>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Backends {
    #[serde(alias = "default_backend")]
    default_backend: String,
    backends: Vec<Backend>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Backend {
    name: String,
    r#type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Networking {
    outbound: Outbound,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outbound {
    passthrough: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Routing {
    #[serde(alias = "locality_aware_load_balancing")]
    locality_aware_load_balancing: Option<bool>,
    #[serde(alias = "zone_egress")]
    zone_egress: bool,
}

impl Mesh {
    pub fn faults(&self) -> Vec<Fault> {
        let (mut faults, Mtls { enabled_backend, backends, .. }) = (Faults::default(), &self.mtls);
        let no_mtls = "navarch has no mutual TLS between applications; remove spec.mtls";
        faults.require(enabled_backend.is_empty(), "spec.mtls.enabledBackend", no_mtls);
        faults.require(backends.len() <= 1, "spec.mtls.backends", "has more than one backend");
        check_names(&mut faults, "mtls", backends);
        for (index, backend) in backends.iter().enumerate() {
            let problem = format!("the type {:?} is not installed: {no_mtls}", backend.r#type);
            faults.require(false, format!("spec.mtls.backends[{index}].type"), problem);
        }
        for (section, Backends { default_backend, backends }) in
            [("tracing", &self.tracing), ("logging", &self.logging)]
        {
            check_names(&mut faults, section, backends);
            let is_listed = default_backend.is_empty() || backends.iter().any(|it| it.name == *default_backend);
            faults.require(is_listed, format!("spec.{section}.defaultBackend"), "must name one of the backends");
        }
        faults.require(
            !self.routing.zone_egress || !enabled_backend.is_empty(),
            "spec.mtls",
            "routing.zoneEgress needs mutual TLS, which navarch does not have; turn zoneEgress off",
        );
        faults.0
    }

    pub fn warnings(&self) -> Vec<String> {
        warnings([
            (!self.mtls.unknown.is_empty(), "mtls", "has no effect: navarch has no mutual TLS between applications"),
            (!self.tracing.backends.is_empty(), "tracing", NEEDS_SIDECAR),
            (!self.logging.backends.is_empty(), "logging", NEEDS_SIDECAR),
            (self.networking.outbound.passthrough == Some(false), "networking.outbound.passthrough", NEEDS_SIDECAR),
            (
                self.routing.locality_aware_load_balancing == Some(false),
                "routing.localityAwareLoadBalancing",
                "has no effect: a client always prefers its own zone",
            ),
        ])
    }
}

fn check_names(faults: &mut Faults, section: &str, backends: &[Backend]) {
    let mut seen = BTreeSet::new();
    for (index, Backend { name, .. }) in backends.iter().enumerate() {
        let field = format!("spec.{section}.backends[{index}].name");
        faults.require(seen.insert(name), field, format!("{name:?} is used twice; rename one"));
    }
}
