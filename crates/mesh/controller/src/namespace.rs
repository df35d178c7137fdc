//! What a namespace may do in the mesh: which Meshes it may use, and which services it may offer.
//!
//! Only the Namespace's own annotations widen that, and those who work in a namespace cannot write them. Admission, the
//! xDS server and the commands all ask here.

use serde::Deserialize;

use crate::convert::mesh_name;
use crate::convert::pod::Metadata;
use crate::keys::annotation::{ALLOWED_MESHES, ALLOWED_SERVICES};
use crate::keys::{self, tag};
use crate::spec::dataplane::{Dataplane, RESERVED_PORT};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Namespace {
    pub name: String,
    /// Its own Mesh.
    mesh: String,
    allowed_meshes: Vec<String>,
    allowed_services: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Forbidden {
    #[error(
        "namespace {namespace} may not use Mesh {mesh:?}; to allow it, add it to the Namespace's annotation {ALLOWED_MESHES}"
    )]
    Mesh { namespace: String, mesh: String },
    #[error("the service {service} belongs to namespace {owner}; write the Dataplane there")]
    OthersService { service: String, owner: String },
    #[error(
        "namespace {namespace} may not offer the service {service}; call it NAME_{namespace}_svc_PORT, or add it to the \
         Namespace's annotation {ALLOWED_SERVICES}"
    )]
    UnlistedService { namespace: String, service: String },
}

impl Namespace {
    /// The Mesh that a pod with this annotation, which may be empty, asks for.
    pub fn mesh_for<'a>(&'a self, annotation: &'a str) -> &'a str {
        mesh_name(annotation, &self.mesh)
    }

    pub fn check_mesh(&self, mesh: &str) -> Result<(), Forbidden> {
        if mesh == self.mesh || self.allowed_meshes.iter().any(|allowed| allowed == mesh || allowed == "*") {
            return Ok(());
        }
        Err(Forbidden::Mesh { namespace: self.name.clone(), mesh: mesh.to_owned() })
    }

    pub fn check_dataplane(&self, mesh: &str, dataplane: &Dataplane) -> Result<(), Forbidden> {
        self.check_mesh(mesh)?;
        let inbounds = dataplane.networking.iter().flat_map(|networking| &networking.inbound);
        let offered = inbounds.filter(|inbound| inbound.port != RESERVED_PORT);
        offered.filter_map(|inbound| inbound.tags.get(tag::SERVICE)).try_for_each(|service| self.check_service(service))
    }

    fn check_service(&self, service: &str) -> Result<(), Forbidden> {
        match navarch_xds::namespace_of(service) {
            Some(owner) if owner == self.name => Ok(()),
            Some(owner) => Err(Forbidden::OthersService { service: service.to_owned(), owner: owner.to_owned() }),
            None if self.allowed_services.iter().any(|allowed| allowed == service) => Ok(()),
            None => Err(Forbidden::UnlistedService { namespace: self.name.clone(), service: service.to_owned() }),
        }
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
}

impl From<Wire> for Namespace {
    fn from(Wire { metadata }: Wire) -> Self {
        let annotation = |key: &str| metadata.annotations.get(key).map_or("", String::as_str);
        let list =
            |key| annotation(key).split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect();
        Self {
            mesh: mesh_name("", annotation(keys::MESH)).to_owned(),
            allowed_meshes: list(ALLOWED_MESHES),
            allowed_services: list(ALLOWED_SERVICES),
            name: metadata.name,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A Dataplane in the namespace `shop` offers `services` in `mesh`.
    #[track_caller]
    fn check(annotations: Value, mesh: &str, services: &str, expected: &str) {
        let namespace = json!({"metadata": {"name": "shop", "annotations": annotations}});
        let inbound = Value::from_iter(services.split(' ').map(|it| json!({"port": 80, "tags": {tag::SERVICE: it}})));
        let dataplane = crate::spec::read(&json!({"networking": {"inbound": inbound}})).unwrap();
        let verdict = match Namespace::deserialize(namespace).unwrap().check_dataplane(mesh, &dataplane) {
            Ok(()) => "ok",
            Err(Forbidden::Mesh { .. }) => "mesh",
            Err(Forbidden::OthersService { .. }) => "another's",
            Err(Forbidden::UnlistedService { .. }) => "unlisted",
        };
        assert_eq!(verdict, expected);
    }

    #[test]
    fn a_namespace_uses_its_own_mesh_and_those_that_it_is_allowed() {
        for (annotations, mesh, expected) in [
            (json!({}), "default", "ok"),
            (json!({}), "retail", "mesh"),
            (json!({}), "", "mesh"),
            (json!({keys::MESH: "retail"}), "retail", "ok"),
            (json!({keys::MESH: "retail"}), "default", "mesh"),
            (json!({ALLOWED_MESHES: "a, retail"}), "retail", "ok"),
            (json!({ALLOWED_MESHES: "a, retail"}), "default", "ok"),
            (json!({ALLOWED_MESHES: "a, retail"}), "tail", "mesh"),
            (json!({ALLOWED_MESHES: "*"}), "retail", "ok"),
        ] {
            check(annotations, mesh, "cart_shop_svc_80", expected);
        }
    }

    #[test]
    fn a_namespace_offers_its_own_services_and_the_plain_names_that_it_is_allowed() {
        for (allowed, services, expected) in [
            ("", "cart_shop_svc_80 cart_shop_svc", "ok"),
            ("", "cart_shop_svc_80 pay_bank_svc_80", "another's"),
            ("", "shop_bank_svc_80", "another's"),
            ("", "pay_bank_svc_shop_svc_80", "another's"),
            ("pay_bank_svc_80", "pay_bank_svc_80", "another's"),
            ("", "vm", "unlisted"),
            ("*", "vm", "unlisted"),
            ("db,vm", "vm", "ok"),
        ] {
            check(json!({ALLOWED_SERVICES: allowed}), "default", services, expected);
        }
    }
}
