//! The admission endpoints. Each judges what it can from the request alone, and then asks the API server, never
//! a cache, so they answer from the moment that the process listens.

mod complete;
mod configuration;
mod inject;
mod leaks;
mod policy;
mod provided;
mod refusal;
#[cfg(test)]
mod tests;
mod validate;

use std::sync::Arc;

use axum::Router;
use navarch_api::keys::namespace;
use navarch_runtime::Client;
use navarch_runtime::admission::{self, Answer, Request};
use serde::Deserialize;
use serde_json::Value;

pub use self::configuration::{CONFIGURATION, configurations};
pub use self::inject::Injector;
use self::refusal::Refusal;
use crate::Roots;
pub use crate::kinds::Side;
use crate::kinds::{GROUP, Kind};

const VALIDATE: &str = "/validate-dubbo-io-v1alpha1";
const OWN: &str = "/owner-reference-dubbo-io-v1alpha1";
const DEFAULT: &str = "/default-dubbo-io-v1alpha1-mesh";
const MOVE_KEYS: &str = "/move-keys-dubbo-io-v1alpha1-mesh";
const INJECT: &str = "/inject-v1-pod";

/// Kubernetes' own controllers that delete what has lost its owner or its namespace.
const COLLECTORS: [&str; 2] = [
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    Global,
    Standalone,
    /// With the zone's name.
    Federated(String),
}

#[derive(Clone, Debug)]
pub struct Admission {
    pub mode: Mode,
    /// Users who may write any kind here, this process's own among them.
    pub trusted_users: Vec<String>,
    /// Further users as whom the fleet delivers to this zone.
    pub fleet_users: Vec<String>,
    pub allows_unsafe_deletion: bool,
    pub roots: Roots,
}

impl Admission {
    pub fn routes(self, client: Client) -> Router {
        let shared = Arc::new((self, client));
        let endpoint = |path: &'static str| {
            let shared = shared.clone();
            admission::route(move |request| {
                let shared = shared.clone();
                async move {
                    let (rules, client) = &*shared;
                    let verdict = match path {
                        VALIDATE => rules.validate(client, &request).await,
                        OWN => rules.add_owner(client, &request).await,
                        MOVE_KEYS => rules.move_keys(client, &request).await,
                        _ => rules.add_defaults(&request),
                    };
                    Ok(verdict.unwrap_or_else(|refusal| Answer::refuse(refusal.status(&request))))
                }
            })
        };
        // Only a hub's API server is told to call this one, and it writes.
        let of_hub = (shared.0.mode == Mode::Global).then_some(MOVE_KEYS);
        [VALIDATE, OWN, DEFAULT]
            .into_iter()
            .chain(of_hub)
            .fold(Router::new(), |routes, path| routes.route(path, endpoint(path)))
    }

    /// The users as whom the hub, or its agent, writes here. What they write was judged on the hub.
    pub fn fleet(&self) -> Vec<String> {
        let Mode::Federated(zone) = &self.mode else { return Vec::new() };
        let push = format!("system:serviceaccount:{}:karmada-{zone}", namespace::CLUSTER);
        let pull = format!("system:serviceaccount:{}:karmada-agent-sa", namespace::SYSTEM);
        [push, pull].into_iter().chain(self.fleet_users.iter().cloned()).collect()
    }

    fn is_from_fleet(&self, request: &Request) -> bool {
        self.fleet().contains(&request.user_info.username)
    }

    /// Refuses a kind that is written on the other side of the fleet.
    fn check_mode(&self, written_on: Option<Side>, request: &Request) -> Result<(), Refusal> {
        let here = match self.mode {
            Mode::Global => Side::Global,
            Mode::Federated(_) => Side::Zone,
            Mode::Standalone => return Ok(()),
        };
        let user = &request.user_info.username;
        let is_exempt =
            self.trusted_users.contains(user) || COLLECTORS.contains(&user.as_str()) || self.is_from_fleet(request);
        match written_on {
            Some(there) if there != here && !is_exempt => Err(Refusal::WrongSide { here, there }),
            _ => Ok(()),
        }
    }
}

fn kind_of(request: &Request) -> Option<Kind> {
    // Kubernetes has a Secret too.
    if request.kind.group != GROUP {
        return None;
    }
    Kind::named(&request.kind.kind)
}

/// What every kind has.
#[derive(Deserialize)]
struct Object {
    #[serde(default)]
    metadata: navarch_api::ObjectMeta,
    mesh: Option<String>,
}

impl Object {
    fn read(object: &Value) -> Result<Self, Refusal> {
        let read = match object {
            Value::Object(_) => serde_path_to_error::deserialize(object).map_err(|error| error.to_string()),
            _ => Err("the request holds none".to_owned()),
        };
        read.map_err(|error| Refusal::BadRequest(format!("cannot read the object: {error}")))
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn mesh(&self) -> &str {
        self.mesh.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn check_mesh(&self) -> Result<(), Refusal> {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_.-".contains(c);
        let problem = match self.mesh() {
            "" => "is missing; name the Mesh beside `spec`, as in `mesh: default`",
            name if name.len() > 253 => "is longer than 253 characters",
            name if !name.chars().all(is_allowed) => "must be made of lower-case letters, digits and _.-",
            _ => return Ok(()),
        };
        Err(Refusal::invalid("mesh", problem))
    }
}
