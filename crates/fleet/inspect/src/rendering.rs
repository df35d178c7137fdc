//! A cluster's manifest as a story keeps it. Most clusters get the same one, and share it.

use std::sync::Arc;

use navarch_api::mask::Secrets;
use navarch_planner::{Reason, Rendered, TraceStep};
use serde_json::Value;

use crate::tell::drop_bookkeeping;
use crate::{AppliedOverride, fields};

/// How many different manifests a new one is compared with. Shares of replicas come in a few sizes.
const REMEMBERED: usize = 8;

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
    recent: Vec<Arc<Value>>,
}

impl Renderings {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, recent: Vec::new() }
    }

    pub fn add(&mut self, rendered: Result<Box<Rendered>, Reason>) -> Result<Rendering, Reason> {
        let Rendered { mut manifest, warnings, trace, .. } = *rendered?;
        let describe = |step: TraceStep| AppliedOverride {
            fields: fields::between(&step.before, &step.after, self.secrets),
            rule: step.rule,
        };
        let overrides = trace.into_iter().map(describe).collect();
        drop_bookkeeping(&mut manifest);
        let warnings = warnings.iter().map(ToString::to_string).collect();
        Ok(Rendering { manifest: self.share(manifest), overrides, warnings })
    }

    fn share(&mut self, manifest: Value) -> Arc<Value> {
        let shared = match self.recent.iter().rposition(|known| **known == manifest) {
            Some(position) => self.recent.remove(position),
            None => Arc::new(manifest),
        };
        if self.recent.len() == REMEMBERED {
            self.recent.remove(0);
        }
        self.recent.push(shared.clone());
        shared
    }
}
