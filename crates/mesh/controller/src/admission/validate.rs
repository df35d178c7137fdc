//! Validation. The first refusal wins.

use navarch_api::names;
use navarch_api::validate::Fault;
use navarch_runtime::admission::{Answer, Request};
use navarch_runtime::{Client, Error, Key, Resource, Scope};
use navarch_xds::rules;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::provided::{InlineKeys, check_content};
use super::{Admission, Mode, Object, Refusal, kind_of, policy};
use crate::keys;
use crate::kinds::{AUTHORIZATION_POLICIES, Kind, SUMMARIES, Side};
use crate::namespace::Namespace;
use crate::spec::dataplane::Dataplane;
use crate::spec::mesh::Mesh;
use crate::spec::spelling::Unread;
use crate::{spec, summary};

const MESH_NAME_LIMIT: usize = 63;

/// A request that is valid in itself.
#[derive(Debug, Default, PartialEq)]
pub struct Accepted {
    pub warnings: Vec<String>,
    pub provided: Option<Condition>,
}

/// What must also be true of other objects. Each holds the name of a Mesh or a Zone.
#[derive(Debug, PartialEq)]
pub enum Condition {
    MeshExists(String),
    MeshIsUnused(String),
    ZoneIsDisconnected(String),
}

/// What is wrong with a spec, and what in it has no effect.
#[derive(Default)]
pub struct Findings {
    pub(super) faults: Vec<Fault>,
    pub(super) warnings: Vec<String>,
}

impl From<rules::Verdict> for Findings {
    fn from(verdict: rules::Verdict) -> Self {
        Self {
            faults: verdict.faults.into_iter().map(|it| Fault { field: it.field, problem: it.message }).collect(),
            warnings: verdict.warnings.iter().map(ToString::to_string).collect(),
        }
    }
}

impl Admission {
    pub(super) async fn validate(&self, client: &Client, request: &Request) -> Result<Answer, Refusal> {
        let Accepted { warnings, provided } = self.check_request(request)?;
        if let Some(condition) = provided {
            let unmet = self.refusal_for(client, &condition).await;
            let unmet = unmet.map_err(|error| Refusal::Internal(format!("cannot read related objects: {error}")))?;
            unmet.map_or(Ok(()), Err)?;
        }
        check_namespace(client, request).await?;
        self.check_root(client, request).await?;
        Ok(Answer::allow(warnings.into_iter().chain(policy::mtls_warning(client, request).await)))
    }

    pub(super) fn check_request(&self, request: &Request) -> Result<Accepted, Refusal> {
        if request.kind.group == AUTHORIZATION_POLICIES.group {
            return self.check_policy(request);
        }
        let Some(kind) = kind_of(request) else { return Ok(Accepted::default()) };
        let is_deletion = request.operation == "DELETE";
        let json = if is_deletion { &request.old_object } else { &request.object };
        let object = Object::read(json)?;
        // By now a hub has moved the keys, except in a dry run, which writes no Secret.
        let are_moved = self.mode == Mode::Global && !request.dry_run;
        check_content(request, if are_moved { InlineKeys::Refused } else { InlineKeys::Allowed })?;
        let Findings { faults, warnings } = validate_object(kind, json).map_err(Refusal::BadRequest)?;
        self.check_mode(kind.written_on(), request)?;
        if is_deletion {
            return Ok(Accepted {
                provided: self.condition_of_deletion(kind, &object, request),
                ..Accepted::default()
            });
        }
        if kind.is_in_a_mesh() {
            object.check_mesh()?;
        }
        if !matches!(object.label(keys::ORIGIN), None | Some("global" | "zone")) {
            return Err(Refusal::invalid(&format!("labels[{:?}]", keys::ORIGIN), "must be global or zone"));
        }
        if !faults.is_empty() {
            return Err(Refusal::Invalid(faults));
        }
        if kind == Kind::Mesh && request.operation == "CREATE" && object.name().len() > MESH_NAME_LIMIT {
            return Err(Refusal::invalid("metadata.name", "is longer than 63 characters"));
        }
        let provided = (kind == Kind::Dataplane).then(|| Condition::MeshExists(object.mesh().to_owned()));
        Ok(Accepted { warnings, provided })
    }

    fn check_policy(&self, request: &Request) -> Result<Accepted, Refusal> {
        self.check_mode(Some(Side::Global), request)?;
        if request.operation == "DELETE" {
            return Ok(Accepted::default());
        }
        let Findings { faults, warnings } = policy::check(request).map_err(Refusal::BadRequest)?;
        if faults.is_empty() { Ok(Accepted { warnings, provided: None }) } else { Err(Refusal::Invalid(faults)) }
    }

    fn condition_of_deletion(&self, kind: Kind, object: &Object, request: &Request) -> Option<Condition> {
        // A cluster must be able to leave the fleet while its pods run.
        if self.allows_unsafe_deletion || self.is_from_fleet(request) {
            return None;
        }
        match kind {
            Kind::Mesh => Some(Condition::MeshIsUnused(object.name().to_owned())),
            Kind::Zone => Some(Condition::ZoneIsDisconnected(object.name().to_owned())),
            _ => None,
        }
    }

    async fn refusal_for(&self, client: &Client, condition: &Condition) -> Result<Option<Refusal>, Error> {
        Ok(match condition {
            Condition::MeshExists(name) => {
                let mesh = client.get::<IgnoredAny>(&Kind::Mesh.resource(), &Key::cluster(name)).await?;
                mesh.is_none().then(|| Refusal::Internal(format!("there is no Mesh {name:?}; create it first")))
            }
            Condition::MeshIsUnused(name) => self.user_of_mesh(client, name).await?.map(|user| {
                Refusal::BadRequest(format!("Mesh {name:?} still has Dataplanes ({user}); remove their pods first"))
            }),
            Condition::ZoneIsDisconnected(name) => {
                let key = Key::new(names::execution_namespace(name), summary::CLIENTS);
                client.get::<IgnoredAny>(&SUMMARIES, &key).await?.map(|_| {
                    Refusal::BadRequest(format!(
                        "Zone {name:?} is connected; set its spec.enabled to false, or remove its cluster from the fleet"
                    ))
                })
            }
        })
    }

    /// One place where the Mesh has a Dataplane. The hub knows of them from the zones' summaries.
    async fn user_of_mesh(&self, client: &Client, mesh: &str) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        struct Member {
            metadata: crate::convert::pod::Metadata,
            mesh: Option<String>,
        }
        let dataplanes = client.list::<Member>(&Kind::Dataplane.resource(), &Scope::all()).await?;
        if let Some(Member { metadata, .. }) = dataplanes.iter().find(|it| it.mesh.as_deref() == Some(mesh)) {
            return Ok(Some(format!("such as {}/{}", metadata.namespace, metadata.name)));
        }
        if self.mode != Mode::Global {
            return Ok(None);
        }
        let summaries = client.list::<summary::Stored>(&SUMMARIES, &summary::without_clients()).await?;
        let mut users = summaries.iter().filter(|it| it.services().iter().any(|service| service.mesh == mesh));
        Ok(users.find_map(|it| names::cluster_of_namespace(&it.key.namespace)).map(|zone| format!("in {zone}")))
    }
}

/// Refuses a Dataplane that reaches beyond its namespace. One that is stored can still be labelled and deleted.
async fn check_namespace(client: &Client, request: &Request) -> Result<(), Refusal> {
    let (new, old) = (&request.object, &request.old_object);
    let is_unchanged = new["mesh"] == old["mesh"] && new["spec"] == old["spec"];
    if kind_of(request) != Some(Kind::Dataplane) || request.operation == "DELETE" || is_unchanged {
        return Ok(());
    }
    let dataplane = spec::read(&new["spec"]).map_err(Refusal::BadRequest)?;
    let namespace = client.read::<Namespace>(&Resource::NAMESPACES.path(&Key::cluster(&request.namespace))).await;
    let namespace = namespace.map_err(|error| Refusal::Internal(format!("cannot read its Namespace: {error}")))?;
    let verdict = namespace.check_dataplane(Object::read(new)?.mesh(), &dataplane);
    verdict.map_err(|forbidden| Refusal::Forbidden(forbidden.to_string()))
}

/// Fails if the object's content cannot be read.
pub fn validate_object(kind: Kind, object: &Value) -> Result<Findings, String> {
    let content = &object[kind.payload()];
    let findings = match (kind, rules::Kind::named(kind.name())) {
        (_, Some(rule)) => rules::check(rule, content).map(Findings::from),
        (Kind::Mesh, _) => spec::read(content).map(|it: Mesh| Findings {
            faults: it.faults(),
            warnings: [Unread::of(content).warnings, it.warnings()].concat(),
        }),
        (Kind::Dataplane, _) => {
            spec::read(content).map(|it: Dataplane| Findings { faults: it.faults(), warnings: it.warnings() })
        }
        (Kind::MetaData, _) => spec::read::<spec::MetaData>(content).map(|_| Findings {
            warnings: vec!["a MetaData is delivered to every zone, and has no effect on routing".to_owned()],
            ..Findings::default()
        }),
        (Kind::ZoneIngress | Kind::ZoneEgress, _) => spec::read::<spec::Proxy>(content).map(|_| Findings::default()),
        (Kind::Zone, _) => spec::read::<spec::Zone>(content).map(|_| Findings::default()),
        _ => spec::read::<IgnoredAny>(content).map(|_| Findings::default()),
    };
    findings.map_err(|error| format!("cannot read the {} of this {}: {error}", kind.payload(), kind.name()))
}
