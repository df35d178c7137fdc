//! When a stored manifest or placement may stay, although it is not quite the one that would be chosen now.
//!
//! Any change of its annotations gives a Deployment a new generation. So what Karmada did a little differently
//! is put right only with the next real change.

use navarch_api::Digest;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::{annotation, label};
use serde_json::{Value, json};

use crate::annotation::{COUNT_BY_RULE_ONLY, INHERITED, INHERITED_PLACEMENT, TEMPLATE_DIGEST, is_on};
use crate::json::remove;
use crate::tracking::{is_tracked, withhold_tracking};
use crate::{Request, Template, record_managed_keys, secret_copies};

/// What follows a template's claim, and so can change without its author.
const CLAIM_LABELS: [&str; 2] = [label::POLICY_ID, label::CLUSTER_POLICY_ID];
const CLAIM_ANNOTATIONS: [&str; 4] = [
    annotation::POLICY_NAMESPACE,
    annotation::POLICY_NAME,
    annotation::CLUSTER_POLICY_NAME,
    annotation::TEMPLATE_GENERATION,
];

/// What a stored manifest may differ in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// It may still have its template's GitOps tracking marks, and a Secret its harmless copies of itself.
    Tracking,
    /// It may also show an earlier claim and generation of its template, which Karmada does not always pass on.
    Claim,
}

impl Tolerance {
    /// [`Self::Claim`] lasts while the template is as it was at the takeover.
    pub fn of(binding: &Binding, template: &Template) -> Self {
        match binding.annotation(INHERITED) {
            Some(mark) if template.is_marked_by(mark, inherited_state(template)) => Self::Claim,
            _ => Self::Tracking,
        }
    }

    /// Whether there can be any such difference, which spares a look at the stored manifest.
    pub fn matters(self, template: &Value) -> bool {
        self == Self::Claim || is_tracked(template) || secret_copies::has_any(template)
    }

    /// Whether `stored` can stand in for `wanted`. Both are stamped.
    pub fn allows(self, stored: &Value, wanted: &Value, template: &Value) -> bool {
        let (mut stored, mut wanted) = (stored.clone(), wanted.clone());
        withhold_tracking(&mut stored, template);
        if secret_copies::are_harmless(&stored) {
            secret_copies::withhold(&mut stored);
        }
        for manifest in [&mut stored, &mut wanted] {
            if self == Self::Claim {
                remove(manifest, &["metadata", "labels"], &CLAIM_LABELS);
                remove(manifest, &["metadata", "annotations"], &CLAIM_ANNOTATIONS);
                remove(manifest, &["metadata", "labels"], &[label::CLAIMED_BY, label::SERVICE_ID]);
                remove(manifest, &["metadata", "annotations"], &[label::SERVICE_NAMESPACE, label::SERVICE_NAME]);
            }
            record_managed_keys(manifest);
        }
        stored == wanted
    }
}

/// Whether a stamped manifest shows its template's present claim and generation.
pub fn shows_claim(manifest: &Value, template: &Template) -> bool {
    let labels = &manifest["metadata"]["labels"];
    CLAIM_LABELS.iter().all(|key| labels[*key].as_str() == template.labels.get(key).map(String::as_str))
        && crate::template_generation(manifest).unwrap_or_default() == template.generation
}

/// The annotation that gives a binding's Works [`Tolerance::Claim`].
pub fn inherited(template: &Template) -> (&'static str, String) {
    (INHERITED, template.mark(inherited_state(template)))
}

/// The annotation that says which state of its template a binding was made from. `None` is some earlier one.
pub fn bound_from(template: Option<&Template>) -> (&'static str, String) {
    let template = template.cloned().unwrap_or_default();
    (TEMPLATE_DIGEST, template.mark(template.digest))
}

/// The annotation that keeps a binding in its clusters until they, its replicas or the fleet's description change.
/// Taints are left out, so that an outage sets nothing moving.
pub fn pinned<'a>(binding: &Binding, fleet: impl Iterator<Item = &'a Cluster>) -> (&'static str, String) {
    let describe = |it: &'a Cluster| {
        (it.name(), json!([it.labels(), it.spec.provider, it.spec.region, it.spec.zones, it.is_terminating()]))
    };
    let fleet: std::collections::BTreeMap<_, _> = fleet.map(describe).collect();
    (INHERITED_PLACEMENT, format!("v1:{}", Digest::of(&json!([binding.spec.replicas, binding.spec.clusters, fleet]))))
}

pub(crate) fn is_pinned(request: &Request) -> bool {
    let Request { binding, fleet, allowed, .. } = request;
    let is_allowed = |name: &str| fleet.get(name).is_some_and(|cluster| allowed.check(cluster).is_ok());
    binding.annotation(INHERITED_PLACEMENT).is_some_and(|mark| {
        mark == pinned(binding, fleet.clusters().map(|it| -> &Cluster { it })).1
            && binding.spec.clusters.iter().all(|target| is_allowed(&target.name))
    })
}

pub fn counts_by_rule_only(binding: &Binding) -> bool {
    is_on(&binding.metadata, COUNT_BY_RULE_ONLY)
}

pub(crate) fn inherited_state(template: &Template) -> Digest {
    let claim = CLAIM_LABELS.map(|key| template.labels.get(key));
    Digest::of(&json!([template.stored_digest(), template.generation, claim]))
}
