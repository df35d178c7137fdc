//! The two mutations: labels, and an owner. Neither touches a spec.

use navarch_api::OwnerReference;
use navarch_runtime::admission::{Answer, Request};
use navarch_runtime::{Client, Key};
use serde_json::{Value, json};

use super::provided::{InlineKeys, check_content};
use super::validate::validate_object;
use super::{Admission, Mode, Object, Refusal, kind_of};
use crate::keys;
use crate::kinds::{GROUP, Kind, Side};

impl Admission {
    pub(super) fn add_defaults(&self, request: &Request) -> Result<Answer, Refusal> {
        let (kind, object) = read(request)?;
        check_content(request, InlineKeys::Allowed)?;
        validate_object(kind, &request.object).map_err(Refusal::Internal)?;
        self.check_mode(kind.written_on(), request)?;
        let mesh = crate::convert::mesh_name(object.mesh(), "");
        let is_of_zone = self.mode != Mode::Global && !self.is_from_fleet(request);
        let labels = [(keys::MESH, mesh, kind.is_in_a_mesh()), (keys::ORIGIN, Side::Zone.as_str(), is_of_zone)];
        let mut completed = request.object.clone();
        for (key, value, _) in labels.into_iter().filter(|(key, _, applies)| *applies && object.label(key).is_none()) {
            json_patch::merge(&mut completed, &json!({"metadata": {"labels": {key: value}}}));
        }
        Ok(Answer::complete(request, &completed))
    }

    pub(super) async fn add_owner(&self, client: &Client, request: &Request) -> Result<Answer, Refusal> {
        let Some((kind, key)) = self.owner_of(request)? else { return Ok(Answer::allow([])) };
        let name = kind.name();
        let owner = match client.get::<Value>(&kind.resource(), &key).await {
            Ok(Some(owner)) => owner,
            Ok(None) => return Err(Refusal::BadRequest(format!("there is no {name} {key}; create it first"))),
            Err(error) => return Err(Refusal::BadRequest(format!("cannot read {name} {key}: {error}"))),
        };
        with_owner(request, kind.reference(&key.name, owner["metadata"]["uid"].as_str().unwrap_or_default()))
    }

    /// A copy that the fleet delivers gets no owner. It may arrive before its Mesh, and leaves when the hub's does.
    pub(super) fn owner_of(&self, request: &Request) -> Result<Option<(Kind, Key)>, Refusal> {
        let (kind, object) = read(request)?;
        if kind == Kind::DataplaneInsight {
            let namespace = object.metadata.namespace.as_ref().filter(|it| !it.is_empty());
            return Ok(Some((Kind::Dataplane, Key::new(namespace.unwrap_or(&request.namespace), object.name()))));
        }
        object.check_mesh()?;
        Ok((!self.is_from_fleet(request)).then(|| (Kind::Mesh, Key::cluster(object.mesh()))))
    }
}

pub(super) fn with_owner(request: &Request, owner: OwnerReference) -> Result<Answer, Refusal> {
    let mut owners = Object::read(&request.object)?.metadata.owner_references.unwrap_or_default();
    let is_same = |other: &&mut OwnerReference| {
        other.api_version.split('/').next() == Some(GROUP) && (&other.kind, &other.name) == (&owner.kind, &owner.name)
    };
    match owners.iter_mut().find(is_same) {
        Some(same) => *same = owner,
        None => owners.push(owner),
    }
    let mut completed = request.object.clone();
    json_patch::merge(&mut completed, &json!({"metadata": {"ownerReferences": owners}}));
    Ok(Answer::complete(request, &completed))
}

fn read(request: &Request) -> Result<(Kind, Object), Refusal> {
    let unknown = || Refusal::BadRequest(format!("{:?} is not a kind of {GROUP}", request.kind.kind));
    Ok((kind_of(request).ok_or_else(unknown)?, Object::read(&request.object)?))
}
