//! The Works that one plan has rendered, so that a cluster which gets the same as an earlier one costs no rendering.

use std::collections::HashMap;
use std::sync::Arc;

use navarch_api::cluster::Cluster;
use navarch_api::overrides::Override;
use navarch_api::{Digest, ObjectRef};

use crate::action::Manifest;
use crate::overrides::aims;
use crate::render::Rendered;

/// All that a cluster's Work depends on, apart from the cluster's name and the overrides that are aimed at it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Likeness<'a> {
    pub part: Option<&'a str>,
    pub replicas: Option<i32>,
    /// The content of the Work that it has, in a SharedWork.
    pub existing: Option<Digest>,
    pub is_refused: bool,
    pub has_finished: bool,
    pub is_suspended: bool,
}

pub struct Model {
    pub object: ObjectRef,
    pub manifest: Manifest,
    /// Only for a pass that explains.
    pub shown: Option<Arc<Rendered>>,
}

#[derive(Default)]
pub struct Models<'a>(HashMap<Likeness<'a>, ByOverrides>);

struct ByOverrides {
    overrides: Vec<Arc<Override>>,
    models: HashMap<Vec<bool>, Model>,
}

impl<'a> Models<'a> {
    pub fn get(&self, likeness: &Likeness<'a>, cluster: &Cluster) -> Option<&Model> {
        let known = self.0.get(likeness)?;
        known.models.get(&aims(&known.overrides, cluster)?)
    }

    pub fn insert(&mut self, likeness: Likeness<'a>, overrides: Vec<Arc<Override>>, cluster: &Cluster, model: Model) {
        if let Some(aims) = aims(&overrides, cluster) {
            let known = self.0.entry(likeness).or_insert_with(|| ByOverrides { overrides, models: HashMap::new() });
            known.models.insert(aims, model);
        }
    }
}
