//! A cluster's manifest as a story keeps it. Most clusters get the same one, and share it.

use std::sync::Arc;

use navarch_api::mask::Secrets;
use navarch_planner::{Reason, Rendered, TraceStep};
use serde_json::Value;

use crate::tell::drop_bookkeeping;
use crate::{AppliedOverride, fields};

/// How many different manifests a new one is compared with. Shares of replicas come in a few sizes.
const REMEMBERED: usize = 8;

#[derive(Clone)]
pub struct Rendering {
    /// Without bookkeeping.
    pub manifest: Arc<Value>,
    pub overrides: Vec<AppliedOverride>,
    pub warnings: Vec<String>,
}

/// Takes in the manifests of one object.
pub struct Renderings {
    secrets: Secrets,
    /// The last used comes last.
    recent: Vec<(Arc<Rendered>, Rendering)>,
}

impl Renderings {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, recent: Vec::new() }
    }

    pub fn add(&mut self, rendered: Result<Arc<Rendered>, Reason>) -> Result<Rendering, Reason> {
        let rendered = rendered?;
        let is_same = |(known, _): &(Arc<Rendered>, _)| Arc::ptr_eq(known, &rendered) || *known == rendered;
        let (rendered, rendering) = match self.recent.iter().rposition(is_same) {
            Some(position) => self.recent.remove(position),
            None => (rendered.clone(), self.describe(&rendered)),
        };
        if self.recent.len() == REMEMBERED {
            self.recent.remove(0);
        }
        self.recent.push((rendered, rendering.clone()));
        Ok(rendering)
    }

    fn describe(&self, Rendered { manifest, warnings, trace, .. }: &Rendered) -> Rendering {
        let describe = |step: &TraceStep| AppliedOverride {
            fields: fields::between(&step.before, &step.after, self.secrets),
            rule: step.rule.clone(),
        };
        let mut manifest = manifest.clone();
        drop_bookkeeping(&mut manifest);
        Rendering {
            manifest: Arc::new(manifest),
            overrides: trace.iter().map(describe).collect(),
            warnings: warnings.iter().map(ToString::to_string).collect(),
        }
    }
}
