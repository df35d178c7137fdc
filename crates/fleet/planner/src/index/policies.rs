//! The propagation and override policies, and the priority classes that the first may name.

use std::sync::Arc;

use navarch_api::keys::annotation;
use navarch_api::overrides::Override;
use navarch_api::policy::{Policy, ResourceSelector};
use navarch_api::{GroupKind, Key};

use super::{Dirty, Index, Urgency};
use crate::claim::Policies;
use crate::overrides::{Overrides, may_change_selection};
use crate::template::Template;

impl Index {
    pub fn policies(&self) -> &Policies {
        &self.policies
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub(crate) fn priority_class(&self, name: &str) -> Option<i32> {
        self.priority_classes.get(name).copied()
    }

    /// Whether a template still carries the policy's claim, or one that is not listed yet may.
    pub fn may_hold_claims(&self, policy: &Policy) -> bool {
        policy.spec.resource_selectors.iter().any(|selector| {
            let kind = GroupKind::new(&selector.api_version, &selector.kind);
            let selected =
                self.select_templates(&kind, policy.namespace().unwrap_or(&selector.namespace), &selector.name);
            let live = selected.into_iter().filter(|template| !template.terminating);
            let mut claims = live.filter_map(|template| template.facts.labels.get(policy.id_label()));
            self.awaits_listing(&kind) || claims.any(|id| Some(id.as_str()) == policy.permanent_id())
        })
    }

    pub fn set_policy(&mut self, key: &Key, new: Option<Arc<Policy>>) {
        let old = match &new {
            Some(policy) => self.policies.insert(policy.clone()),
            None => self.policies.remove(key.scope(), &key.name),
        };
        self.brake.counts.clear();
        if new.as_ref().is_some_and(|policy| policy.annotation(annotation::CONFIRM_REMOVAL).is_some()) {
            self.mark_held();
        }
        if new.as_ref().is_some_and(|policy| policy.spec.schedule_priority.is_some()) {
            self.prioritised.insert(key.clone());
        } else {
            self.prioritised.remove(key);
        }
        for selector in new.iter().flat_map(|policy| &policy.spec.resource_selectors) {
            self.want_kind(&GroupKind::new(&selector.api_version, &selector.kind));
        }
        for policy in old.iter().chain(&new) {
            self.mark_selected(key.scope(), &policy.spec.resource_selectors);
        }
    }

    pub fn set_override(&mut self, key: &Key, new: Option<Arc<Override>>) {
        let old = match &new {
            Some(policy) => self.overrides.insert(policy.clone()),
            None => self.overrides.remove(key.scope(), &key.name),
        };
        for policy in old.iter().chain(&new) {
            match (&policy.spec.resource_selectors[..], key.scope()) {
                ([], None) => self.mark_bindings(|_| true),
                ([], Some(namespace)) => {
                    let templates: Vec<_> = self.bindings_in(namespace).map(|binding| binding.template()).collect();
                    self.mark_templates(templates, Urgency::Recheck);
                }
                // A cluster-wide override may give a copy the labels that its template lacks.
                (selectors, Some(namespace)) if self.has_relabelling_override() => {
                    let any_labels = |it: &ResourceSelector| ResourceSelector { label_selector: None, ..it.clone() };
                    self.mark_selected(Some(namespace), &Vec::from_iter(selectors.iter().map(any_labels)));
                }
                (selectors, namespace) => self.mark_selected(namespace, selectors),
            }
        }
        let may_select_namespaces = |policy: &Arc<Override>| {
            let selectors = &policy.spec.resource_selectors;
            selectors.is_empty() || selectors.iter().any(|selector| selector.kind == "Namespace")
        };
        if key.scope().is_none() && old.iter().chain(&new).any(may_select_namespaces) {
            self.dirty.extend(self.namespaces.keys().cloned().map(Dirty::Namespace));
        }
        if old.is_none() || new.is_none() {
            self.mark_policies(|it| it.namespace() == key.scope() && it.spec.dependent_overrides.contains(&key.name));
        }
    }

    pub fn set_priority_class(&mut self, name: &str, value: Option<i32>) {
        match value {
            Some(value) => self.priority_classes.insert(name.to_owned(), value),
            None => self.priority_classes.remove(name),
        };
        self.mark_policies(|it| it.spec.schedule_priority.as_ref().is_some_and(|it| it.priority_class_name == name));
    }

    /// The template has gone or changed its labels, so it may have been the last that its policy claimed.
    pub(super) fn mark_deleted_policy_of(&mut self, template: &Template) {
        let recorded =
            [(template.namespace.as_deref(), annotation::POLICY_NAME), (None, annotation::CLUSTER_POLICY_NAME)];
        for (namespace, key) in recorded {
            let policy = template.annotations.get(key).and_then(|name| self.policies.get(namespace, name));
            if let Some(policy) = policy.filter(|policy| policy.is_terminating()) {
                self.dirty.push(Dirty::Policy(policy.key()));
            }
        }
    }

    pub(super) fn mark_deleted_policies(&mut self) {
        let deleted = self.policies.iter().filter(|policy| policy.is_terminating());
        self.dirty.extend(deleted.map(|policy| Dirty::Policy(policy.key())));
    }

    /// Whether some cluster-wide override may change the labels that namespaced ones select by.
    fn has_relabelling_override(&self) -> bool {
        // Those without a namespace come first.
        self.overrides.iter().take_while(|policy| policy.namespace().is_none()).any(|it| may_change_selection(it))
    }

    /// Marks the templates that some propagation policies select.
    fn mark_policies(&mut self, is_concerned: impl Fn(&Policy) -> bool) {
        let concerned: Vec<_> = self.policies.iter().filter(|policy| is_concerned(policy)).cloned().collect();
        for policy in concerned {
            self.mark_selected(policy.namespace(), &policy.spec.resource_selectors);
        }
    }
}
