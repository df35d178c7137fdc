//! The last look before a copy is deleted, at what only its cluster can show, and the patch that lets it stay.

use std::time::Duration;

use navarch_api::ObjectRef;
use navarch_api::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS, annotation, label};
use navarch_api::removal::{self, Released, Removal};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::Member;
use crate::delivery::{Delivery, Intent};
use crate::objects::Observed;
use crate::occupants::{Listed, occupants, owns_claims};

pub enum Fate {
    Delete,
    /// It stays as its owner's own, as a policy has asked.
    Preserve,
    /// It stays, marked so that this hub can take it back. The text says why.
    Release(String),
    /// Other copies in it are on their way out, and some may yet stay.
    Wait,
}

impl Member {
    /// Only the hub's word that the template is deleted lets data go, so a Work that anyone else deletes takes none.
    pub(crate) async fn fate(&self, delivery: &Delivery, live: &Observed) -> anyhow::Result<Fate> {
        match self.look_closely(delivery, live).await {
            Err(error) if lacks_right(&error) => Ok(Fate::Release("navarch may not list what it holds".into())),
            fate => fate,
        }
    }

    async fn look_closely(&self, delivery: &Delivery, live: &Observed) -> anyhow::Result<Fate> {
        let value = live.value();
        let (object, spares_data) = (ObjectRef::of(&value), delivery.removal != Removal::TemplateDeleted);
        if spares_data && removal::holds_data(&value) {
            return Ok(Fate::Release("it holds data".into()));
        }
        if delivery.preserves {
            return Ok(Fate::Preserve);
        }
        if live.terminating {
            return Ok(Fate::Delete);
        }
        let may_own_claims =
            removal::may_own_claims(&object) && value["metadata"]["annotations"][annotation::HOLDS_DATA].is_null();
        if spares_data && may_own_claims && owns_claims(&self.client, &object.namespace, &live.uid).await? {
            return Ok(Fate::Release("it holds volume claims".into()));
        }
        if spares_data && let Some(user) = self.released_user_of(&object).await? {
            return Ok(Fate::Release(format!("{user} needs it")));
        }
        if !object.is_namespace() && !object.is_crd() {
            return Ok(Fate::Delete);
        }
        let discovery = self.objects.discover(Duration::ZERO).await?;
        let occupants = occupants(&self.client, &discovery, &value).await?;
        let Some(staying) = occupants.iter().find(|occupant| !self.is_on_its_way_out(occupant, spares_data)) else {
            return Ok(if occupants.is_empty() { Fate::Delete } else { Fate::Wait });
        };
        // Its removal may have ended since it was listed.
        let is_there = self.client.get::<IgnoredAny>(&staying.resource, &staying.object.key()).await?.is_some();
        Ok(if is_there { Fate::Release(format!("it holds {}", staying.object)) } else { Fate::Wait })
    }

    /// The template of a placed copy cannot outlast that of its Namespace or CRD.
    fn is_on_its_way_out(&self, occupant: &Listed, has_template: bool) -> bool {
        let Some(name) = occupant.annotation(annotation::WORK_NAME) else { return false };
        let id = occupant.label(label::WORK_ID);
        let Some(delivery) = self.context.deliveries.get(name).filter(|it| it.id.as_deref() == id) else {
            return false;
        };
        !delivery.preserves && (delivery.intent == Intent::Remove || (delivery.is_placed && !has_template))
    }
}

pub fn lacks_right(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(navarch_runtime::Error::lacks_right)
}

/// Takes our bookkeeping off the object, and puts `mark` on it if there is one.
pub fn patch(live: &Observed, mark: Option<Released>) -> Value {
    let unset = |keys: &[&str]| keys.iter().map(|key| ((*key).to_owned(), Value::Null)).collect::<Map<_, _>>();
    let (labels, annotations) = (unset(&BOOKKEEPING_LABELS), unset(&BOOKKEEPING_ANNOTATIONS));
    let mut patch = json!({"metadata": {"uid": live.uid, "labels": labels, "annotations": annotations}});
    let Some(mark) = mark else { return patch };
    patch["metadata"]["labels"][label::RELEASED] = "true".into();
    patch["metadata"]["annotations"][annotation::RELEASED] = mark.encode().into();
    // It must never run twice, and its claims must stay. So its pods go, and it does not.
    if mark.reason == Removal::Purged && ObjectRef::of(&live.value()).is("apps", "StatefulSet") {
        patch["spec"] = json!({"replicas": 0, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}});
    }
    patch
}
