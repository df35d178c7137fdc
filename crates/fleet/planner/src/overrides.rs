//! Selects the override policies of a template, and applies them in Karmada's order.
//!
//! Cluster-wide policies go first. Within each scope the most specific goes last, and so has the last word.

mod containers;
mod embedded;
mod guard;
mod image;
mod patch;
mod report;
mod variables;

use std::sync::Arc;

use navarch_api::cluster::Cluster;
use navarch_api::mask::is_secret;
use navarch_api::overrides::{LabelAnnotationOverrider, Override, OverriderOperator, Overriders};
use navarch_api::policy::{ClusterAffinity, Policy};
use serde_json::Value;

use self::containers::Containers;
use self::guard::Protected;
pub use self::report::{AppliedRule, Cause, OverrideError, RuleRef, TraceStep, Warning, WarningKind};
use crate::affinity::Affinity;
use crate::annotation::{ALL_CONTAINERS, is_on};
use crate::json::{descend, map_at};
use crate::policy_index::PolicyIndex;
use crate::selector::Subject;
use crate::{PolicyRef, Rendered, Specificity, Template};

/// All override policies, indexed by what they select. A namespace of `None` means a cluster-wide policy.
#[derive(Clone, Debug, Default)]
pub struct Overrides(PolicyIndex<Override>);

impl Overrides {
    /// Adds a policy, and returns the version that it replaces.
    pub fn insert(&mut self, policy: Arc<Override>) -> Option<Arc<Override>> {
        self.0.insert(policy)
    }

    pub fn remove(&mut self, namespace: Option<&str>, name: &str) -> Option<Arc<Override>> {
        self.0.remove(namespace, name)
    }

    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<&Arc<Override>> {
        self.0.get(namespace, name)
    }

    /// By namespace and name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Override>> {
        self.0.iter()
    }

    /// The policies that may apply to the template in some cluster, for [`crate::Revision`].
    pub fn select(&self, template: &Template) -> Vec<Arc<Override>> {
        let subject = Subject::template(template);
        let mut selected = self.0.candidates(template);
        selected.retain(|policy| specificity(policy, &subject).is_some());
        // Namespaced policies are matched against what the cluster-wide ones made, which differs by cluster.
        let relabels = selected.iter().any(|policy| policy.namespace().is_none() && may_change_selection(policy));
        if let Some(namespace) = template.namespace.as_deref().filter(|_| relabels) {
            selected.retain(|policy| policy.namespace().is_none());
            selected.extend(self.0.in_namespace(namespace));
        }
        selected.into_iter().cloned().collect()
    }

    /// The policy's `dependentOverrides` that do not exist. While there are any, nothing is delivered.
    pub fn missing(&self, policy: &Policy) -> Vec<PolicyRef> {
        let absent = policy.spec.dependent_overrides.iter().filter(|name| self.get(policy.namespace(), name).is_none());
        absent.map(|name| PolicyRef::overriding(policy.namespace(), name)).collect()
    }
}

impl FromIterator<Arc<Override>> for Overrides {
    fn from_iter<I: IntoIterator<Item = Arc<Override>>>(all: I) -> Self {
        Self(all.into_iter().collect())
    }
}

fn specificity(policy: &Override, subject: &Subject) -> Option<Specificity> {
    match &policy.spec.resource_selectors[..] {
        [] => subject.is_reached_by(&policy.metadata).then_some(Specificity::Kind),
        selectors => subject.matched_by(policy.namespace(), selectors),
    }
}

pub(crate) fn may_change_selection(policy: &Override) -> bool {
    let is_selected_by = |path: &str| {
        let fields = ["/apiVersion", "/kind", "/metadata/name", "/metadata/labels"];
        fields.iter().any(|field| field.starts_with(path) || path.starts_with(field))
    };
    rules(policy).any(|(_, _, overriders)| {
        !overriders.labels_overrider.is_empty() || overriders.plaintext.iter().any(|it| is_selected_by(&it.path))
    })
}

/// Each rule's position, clusters and changes. The older single-rule form has no position.
fn rules(policy: &Override) -> impl Iterator<Item = (Option<usize>, Option<&ClusterAffinity>, &Overriders)> {
    let spec = &policy.spec;
    let single = spec.override_rules.is_empty().then_some((None, spec.target_cluster.as_ref(), &spec.overriders));
    let listed = spec.override_rules.iter().enumerate();
    listed.map(|(index, rule)| (Some(index), rule.target_cluster.as_ref(), &rule.overriders)).chain(single)
}

/// For each rule, whether it is aimed at the cluster. Clusters with the same answer get the same manifest. `None` if
/// the rules may spell out something of the cluster.
pub(crate) fn aims(policies: &[Arc<Override>], cluster: &Cluster) -> Option<Vec<bool>> {
    let all = policies.iter().flat_map(|policy| rules(policy)).map(|(_, target, _)| is_aimed(target, cluster));
    (!policies.iter().any(|policy| policy.expands_variables())).then(|| all.collect())
}

fn is_aimed(target: Option<&ClusterAffinity>, cluster: &Cluster) -> bool {
    target.is_none_or(|it| Affinity::from(it).matches(cluster))
}

/// Whether to keep the manifest as it was before and after each rule.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tracing {
    On,
    Off,
}

pub(crate) fn apply(
    rendered: &mut Rendered,
    policies: &[Arc<Override>],
    cluster: &Cluster,
    tracing: Tracing,
) -> Result<(), OverrideError> {
    for namespaced in [false, true] {
        for policy in in_order(policies, namespaced, &rendered.manifest) {
            for (index, _, overriders) in rules(policy).filter(|(_, target, _)| is_aimed(*target, cluster)) {
                let applied = AppliedRule { policy: policy.clone(), index };
                let before = (tracing == Tracing::On).then(|| rendered.manifest.clone());
                let is_secret = is_secret(&rendered.manifest);
                let warnings = apply_rule(&mut rendered.manifest, policy, overriders, cluster)
                    .map_err(|(overrider, cause)| (overrider, if is_secret { cause.masked() } else { cause }))
                    .map_err(|(overrider, cause)| OverrideError { rule: Box::new(applied.rule()), overrider, cause })?;
                rendered.warnings.extend(warnings.into_iter().map(|kind| Warning { rule: applied.rule(), kind }));
                let after = || rendered.manifest.clone();
                rendered.trace.extend(before.map(|before| TraceStep { rule: applied.rule(), before, after: after() }));
                rendered.applied.push(applied);
            }
        }
    }
    Ok(())
}

fn in_order<'a>(policies: &'a [Arc<Override>], namespaced: bool, manifest: &Value) -> Vec<&'a Arc<Override>> {
    let mut matching: Vec<_> = (policies.iter().filter(|policy| policy.namespace().is_some() == namespaced))
        .filter_map(|policy| Some((specificity(policy, &Subject::manifest(manifest))?, policy)))
        .collect();
    matching.sort_by_key(|(specificity, policy)| (*specificity, policy.name()));
    matching.into_iter().map(|(_, policy)| policy).collect()
}

/// The overrider that failed, such as `plaintext[1]`, if it was a single one, and why.
type RuleError = (Option<String>, Cause);

fn apply_rule(
    manifest: &mut Value,
    policy: &Override,
    overriders: &Overriders,
    cluster: &Cluster,
) -> Result<Vec<WarningKind>, RuleError> {
    let mut warnings = Vec::new();
    let mut rule = overriders.clone();
    if policy.expands_variables() {
        variables::expand(&mut rule, cluster).map_err(|cause| (None, cause))?;
    } else if variables::are_used(&mut rule) {
        warnings.push(WarningKind::VariablesOff);
    }
    let protected = policy.namespace().map(|_| Protected::of(manifest));

    let mut containers = Containers::of(manifest, is_on(&policy.metadata, ALL_CONTAINERS), &mut warnings);
    each("imageOverrider", &rule.image_overrider, |it| containers.change_image(manifest, it))?;
    each("commandOverrider", &rule.command_overrider, |it| containers.change_list(manifest, "command", it))?;
    each("argsOverrider", &rule.args_overrider, |it| containers.change_list(manifest, "args", it))?;
    rule.labels_overrider.iter().for_each(|it| change_metadata(manifest, "labels", it));
    rule.annotations_overrider.iter().for_each(|it| change_metadata(manifest, "annotations", it));
    each("fieldOverrider", &rule.field_overrider, |it| embedded::change(manifest, it))?;
    each("plaintext", &rule.plaintext, |it| patch::apply(manifest, &it.path, it.operator, it.value.as_ref()))?;

    protected
        .map_or(Ok(()), |it| it.check(manifest))
        .and(guard::check_identity(manifest))
        .map_err(|cause| (None, cause))?;
    Ok(warnings)
}

fn each<T>(field: &str, all: &[T], mut apply: impl FnMut(&T) -> Result<(), Cause>) -> Result<(), RuleError> {
    all.iter()
        .enumerate()
        .try_for_each(|(index, it)| apply(it).map_err(|cause| (Some(format!("{field}[{index}]")), cause)))
}

fn change_metadata(manifest: &mut Value, field: &str, overrider: &LabelAnnotationOverrider) {
    for (key, value) in &overrider.value {
        match overrider.operator {
            OverriderOperator::Add => {
                drop(map_at(manifest, &["metadata", field]).insert(key.clone(), value.as_str().into()))
            }
            OverriderOperator::Remove => crate::json::remove(manifest, &["metadata", field], &[key]),
            OverriderOperator::Replace => {
                if let Some(existing) = descend(manifest, &["metadata", field, key]) {
                    *existing = value.as_str().into();
                }
            }
        }
    }
}
