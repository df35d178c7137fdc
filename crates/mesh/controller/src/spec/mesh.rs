//! A Mesh's spec. What would make calls safer must not be ignored, so an egress is refused; the rest draws warnings.

use std::collections::BTreeSet;

use navarch_api::validate::Fault;
use serde::Deserialize;

use super::{Faults, NEEDS_SIDECAR, mtls, warnings};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Mesh {
    mtls: mtls::Spec,
    tracing: Backends,
    logging: Backends,
    networking: Networking,
    routing: Routing,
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
        let mut faults = Faults::default();
        self.mtls.check(&mut faults);
        for (section, Backends { default_backend, backends }) in
            [("tracing", &self.tracing), ("logging", &self.logging)]
        {
            check_names(&mut faults, section, backends.iter().map(|backend| &backend.name));
            let is_listed = default_backend.is_empty() || backends.iter().any(|it| it.name == *default_backend);
            faults.require(is_listed, format!("spec.{section}.defaultBackend"), "must name one of the backends");
        }
        let field = if self.mtls.enabled().is_some() { "spec.routing.zoneEgress" } else { "spec.mtls" };
        faults.require(
            !self.routing.zone_egress,
            field,
            "navarch sends no call through an egress; turn zoneEgress off",
        );
        faults.0
    }

    pub fn warnings(&self) -> Vec<String> {
        let others = warnings([
            (!self.tracing.backends.is_empty(), "tracing", NEEDS_SIDECAR),
            (!self.logging.backends.is_empty(), "logging", NEEDS_SIDECAR),
            (self.networking.outbound.passthrough == Some(false), "networking.outbound.passthrough", NEEDS_SIDECAR),
            (
                self.routing.locality_aware_load_balancing == Some(false),
                "routing.localityAwareLoadBalancing",
                "has no effect: a client always prefers its own zone",
            ),
        ]);
        [self.mtls.warnings(), others].concat()
    }
}

pub(super) fn check_names<'a>(faults: &mut Faults, section: &str, names: impl Iterator<Item = &'a String>) {
    let mut seen = BTreeSet::new();
    for (index, name) in names.enumerate() {
        let field = format!("spec.{section}.backends[{index}].name");
        faults.require(seen.insert(name), field, format!("{name:?} is used twice; rename one"));
    }
}
