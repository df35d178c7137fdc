//! The Works that carry a Service's endpoints or ask for them, and the hub's slices of derived Services.

use navarch_api::keys::{annotation, finalizer, label};
use navarch_api::service::clusterset::import_of;
use navarch_api::service::endpoints::{self, Request, Slice};
use navarch_api::work::Work;
use navarch_api::{Digest, Key, ObjectRef, kinds, names};
use serde_json::Value;
use serde_json::value::RawValue;

pub enum EndpointsWork {
    /// Gives a consumer one slice of a provider.
    Dispatched { service: Key, provider: String, content: Digest },
    /// Asks an agent for the endpoints of a namespace, and has its report as its status.
    Request { namespace: String, request: Request },
    /// Asks Karmada's agent for those of one Service.
    KarmadasRequest { service: Key },
    /// One slice, as Karmada has collected it.
    Collected { service: Key, is_exported: bool, is_held: bool },
}

impl EndpointsWork {
    /// `work` lacks its spec, whose first manifest is given beside it.
    pub(super) fn of(work: &Work, object: Option<&ObjectRef>, manifest: Option<&RawValue>) -> Option<Self> {
        let key = |namespace: &str, name: &str| Some(Key::new(work.label(namespace)?, work.label(name)?));
        let Some(object) = object else {
            let request = Request::decode(work.annotation(annotation::COLLECT_ENDPOINTS)?)?;
            return Some(Self::Request { namespace: work.label(label::SERVICE_NAMESPACE)?.to_owned(), request });
        };
        let exported = key(label::EXPORT_NAMESPACE, label::EXPORT_NAME);
        let service = key(label::SERVICE_NAMESPACE, label::SERVICE_NAME).or(exported.clone())?;
        if kinds::MULTI_CLUSTER_SERVICE.includes(object) {
            return Some(Self::KarmadasRequest { service });
        }
        if object.kind != endpoints::KIND || object.namespace != service.namespace {
            return None;
        }
        Some(match work.annotation(annotation::PROVISION_CLUSTER) {
            Some(provider) => {
                let slice = Slice::of(&serde_json::from_str(manifest?.get()).ok()?);
                Self::Dispatched { service, provider: provider.to_owned(), content: slice.unwrap_or_default().digest() }
            }
            None => {
                let is_held = work.metadata.finalizers.iter().flatten().any(|it| finalizer::COLLECTED.contains(&&**it));
                Self::Collected { service, is_exported: exported.is_some(), is_held }
            }
        })
    }

    pub(crate) fn service(&self) -> Option<&Key> {
        match self {
            Self::Dispatched { service, .. } | Self::KarmadasRequest { service } | Self::Collected { service, .. } => {
                Some(service)
            }
            Self::Request { .. } => None,
        }
    }

    /// The others never put anything in a member, and so need no finalizer.
    pub(crate) fn delivers(&self) -> bool {
        matches!(self, Self::Dispatched { .. })
    }
}

/// A provider's slice as the hub has it, for the derived Service.
pub struct ImportedSlice {
    pub key: Key,
    pub uid: String,
    /// The exported Service, unless its label is of no derived one.
    pub(crate) service: Option<Key>,
    pub(crate) provider: String,
    pub(crate) slice: Slice,
    /// Karmada sets neither of the labels that `clusterset.local` needs.
    pub(crate) has_dns_labels: bool,
}

impl ImportedSlice {
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        let object: Value = serde_json::from_str(json)?;
        let (key, metadata) = (Key::of(&object), &object["metadata"]);
        let label = |key: &str| metadata["labels"][key].as_str();
        let karmadas =
            metadata["annotations"][annotation::WORK_NAMESPACE].as_str().and_then(names::cluster_of_namespace);
        Ok(Self {
            uid: metadata["uid"].as_str().unwrap_or_default().to_owned(),
            service: label(endpoints::SERVICE_NAME).and_then(|name| import_of(&Key::new(&key.namespace, name))),
            provider: label(endpoints::SOURCE_CLUSTER).or(karmadas).unwrap_or_default().to_owned(),
            slice: Slice::of(&object)?,
            has_dns_labels: label(endpoints::SOURCE_CLUSTER).and(label(endpoints::IMPORT_NAME)).is_some(),
            key,
        })
    }
}
