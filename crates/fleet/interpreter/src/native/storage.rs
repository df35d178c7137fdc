//! PersistentVolume and PersistentVolumeClaim.

use super::summary::{phase, write};
use super::{Kind, NO_RULES};
use crate::json;

pub(super) static VOLUME: Kind = Kind {
    retain: Some(|desired, observed| json::copy(observed, desired, "/spec/claimRef")),
    aggregate: Some(|template, items| {
        write(template, "phase", phase(items, &["Failed", "Pending", "Available", "Bound", "Released"]))
    }),
    ..NO_RULES
};

pub(super) static CLAIM: Kind = Kind {
    retain: Some(|desired, observed| json::copy(observed, desired, "/spec/volumeName")),
    aggregate: Some(|template, items| write(template, "phase", phase(items, &["Lost", "Pending", "Bound"]))),
    health: Some(|observed| observed["status"]["phase"] == "Bound"),
    ..NO_RULES
};
