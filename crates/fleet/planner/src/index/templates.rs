//! The hub objects that may be propagated, for each kind that something selects.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::keys::condition::SCHEDULED;
use navarch_api::policy::ResourceSelector;
use navarch_api::{GroupKind, Gvk, Key, ObjectRef, condition};

use super::{Dirty, Index, Urgency, in_namespace, replace};
use crate::VersionsInUse;
use crate::claim::claim;
use crate::dependency::Dependency;
use crate::reschedule::is_evicting;
use crate::stored::StoredTemplate;

#[derive(Default)]
pub(super) struct Templates {
    kinds: HashMap<GroupKind, Kind>,
    /// The kinds that can be watched and are not skipped. `None` until the hub has been asked.
    listable: Option<BTreeSet<GroupKind>>,
    /// Counts the changes of the interpreter's rules.
    rules_version: u64,
}

struct Kind {
    is_namespaced: bool,
    /// Until it is, a template that is missing means nothing.
    is_listed: bool,
    templates: BTreeMap<Key, Arc<StoredTemplate>>,
}

impl Index {
    pub fn template(&self, template: &ObjectRef) -> Option<&Arc<StoredTemplate>> {
        self.listed_kind(&template.group_kind())?.templates.get(&template.key())
    }

    /// Whether all templates of the kind are known.
    pub fn is_listed(&self, kind: &GroupKind) -> bool {
        self.listed_kind(kind).is_some()
    }

    /// Whether the kind's templates are not known yet, and are worth waiting for.
    pub fn awaits_listing(&self, kind: &GroupKind) -> bool {
        !self.is_listed(kind) && self.templates.listable.as_ref().is_none_or(|listable| listable.contains(kind))
    }

    /// The templates that a selector or a reference can match. An empty namespace or name stands for any.
    pub fn select_templates(&self, kind: &GroupKind, namespace: &str, name: &str) -> Vec<&Arc<StoredTemplate>> {
        let Some(Kind { is_namespaced, templates, .. }) = self.listed_kind(kind) else { return Vec::new() };
        match (*is_namespaced, namespace, name) {
            (false, _, "") => templates.values().collect(),
            (false, _, name) => templates.get(&Key::cluster(name)).into_iter().collect(),
            (true, "", name) => templates.values().filter(|it| name.is_empty() || it.facts.name == name).collect(),
            (true, namespace, "") => in_namespace(templates, namespace).collect(),
            (true, namespace, name) => templates.get(&Key::new(namespace, name)).into_iter().collect(),
        }
    }

    /// Of every kind, in no particular order.
    pub fn templates_in(&self, namespace: &str) -> Vec<&Arc<StoredTemplate>> {
        let listed = self.templates.kinds.values().filter(|kind| kind.is_listed);
        listed.flat_map(|kind| in_namespace(&kind.templates, namespace)).collect()
    }

    /// The templates that a reference stands for.
    pub fn resolve(&self, dependency: &Dependency) -> Vec<&Arc<StoredTemplate>> {
        let object = &dependency.object;
        let mut templates = self.select_templates(&object.group_kind(), &object.namespace, &object.name);
        templates.retain(|template| dependency.matches(self, template));
        templates
    }

    /// The kinds that a policy, a binding, a dependency or a rollout names.
    pub fn wanted_kinds(&self) -> BTreeSet<GroupKind> {
        let selectors = self.policies.iter().flat_map(|policy| &policy.spec.resource_selectors);
        let selected = selectors.map(|selector| GroupKind::new(&selector.api_version, &selector.kind));
        let services = self.services.need_services().then(|| GroupKind::new("v1", "Service"));
        selected.chain(self.referenced().map(ObjectRef::group_kind)).chain(services).collect()
    }

    pub fn versions_in_use(&self) -> VersionsInUse {
        let mut versions = VersionsInUse::default();
        self.policies.iter().for_each(|policy| versions.add_policy(policy));
        self.bindings().for_each(|binding| versions.add_binding(binding));
        versions
    }

    pub fn set_listable_kinds(&mut self, listable: BTreeSet<GroupKind>) {
        let before = self.templates.listable.replace(listable.clone());
        // What waited for a kind that will not come goes on without it.
        let is_lost = |kind: &GroupKind| !listable.contains(kind) && before.as_ref().is_none_or(|it| it.contains(kind));
        for kind in self.wanted_kinds().iter().filter(|kind| is_lost(kind)) {
            self.mark_references_to(kind);
        }
    }

    /// A watch of the kind starts. Its templates count once [`Self::kind_listed`] is called.
    pub fn watch_kind(&mut self, kind: GroupKind, is_namespaced: bool) {
        self.templates.kinds.insert(kind, Kind { is_namespaced, is_listed: false, templates: BTreeMap::new() });
    }

    pub fn forget_kind(&mut self, kind: &GroupKind) {
        self.templates.kinds.remove(kind);
        self.mark_references_to(kind);
    }

    /// Call this only once the bindings are listed too: they say which templates changed while nobody watched.
    pub fn kind_listed(&mut self, kind: &GroupKind) {
        let Some(watched) = self.templates.kinds.get_mut(kind) else { return };
        watched.is_listed = true;
        let templates: Vec<_> = watched.templates.values().cloned().collect();
        let first = self.dirty.len();
        if *kind == GroupKind::new("v1", "Service") {
            self.mark_services(None);
        }
        for template in templates {
            let reference = template.reference();
            let is_bound = self.bindings_of(&reference).any(|binding| template.facts.is_bound_in(binding));
            self.mark_template(reference, if is_bound { Urgency::Resync } else { Urgency::New });
        }
        self.mark_references_to(kind);
        // Workers start on the first key while the rest are still being queued.
        self.dirty[first..].sort_by_key(|dirty| match dirty {
            Dirty::Template { priority, .. } => Reverse(*priority),
            _ => Reverse(0),
        });
    }

    pub fn set_template(&mut self, template: &ObjectRef, new: Option<Arc<StoredTemplate>>) {
        let Some(kind) = self.templates.kinds.get_mut(&template.group_kind()) else { return };
        let old = replace(&mut kind.templates, &template.key(), new.clone());
        if !kind.is_listed {
            return;
        }
        self.mark_service_of(template);
        let both = old.as_ref().zip(new.as_ref());
        if both.is_some_and(|(old, new)| old.delivers_like(new)) {
            let bindings = self.bindings.by_template.get(template).iter().cloned();
            return self.dirty.extend(bindings.map(Dirty::Status));
        }
        let is_edit = both.is_some_and(|(old, new)| old.facts.digest != new.facts.digest);
        self.mark_template(template.clone(), if is_edit { Urgency::Edit } else { Urgency::New });
        let Some(old) = old else { return };
        if new.is_none_or(|new| {
            new.terminating || new.facts.labels != old.facts.labels || new.derivation != old.derivation
        }) {
            self.mark_parents(template);
            self.mark_deleted_policy_of(&old.facts);
        }
    }

    /// The interpreter may answer differently for the kinds that `is_changed` accepts.
    pub fn rules_changed(&mut self, is_changed: impl Fn(&Gvk) -> bool) {
        self.templates.rules_version += 1;
        let all = self.templates.kinds.values().flat_map(|kind| kind.templates.values());
        let changed: Vec<_> = all.filter(|it| is_changed(&it.facts.gvk)).map(|it| it.reference()).collect();
        self.mark_templates(changed, Urgency::Recheck);
    }

    pub(crate) fn rules_version(&self) -> u64 {
        self.templates.rules_version
    }

    /// Whether the template is leaving a cluster, or is due to.
    pub fn is_evicting(&self, template: &ObjectRef) -> bool {
        self.bindings_of(template).any(|binding| is_evicting(binding, &self.fleet))
    }

    pub(super) fn mark_templates(&mut self, templates: impl IntoIterator<Item = ObjectRef>, urgency: Urgency) {
        for template in templates {
            self.mark_template(template, urgency);
        }
    }

    pub(super) fn mark_template(&mut self, template: ObjectRef, urgency: Urgency) {
        // The listing marks every template of its kind.
        if self.awaits_listing(&template.group_kind()) {
            return;
        }
        self.file_in_release(&template);
        self.mark_rollouts_of(&template);
        self.mark_autoscalers(&template.namespace);
        let urgency = match urgency {
            // An edit is no eviction, or a stream of them could hold up those of other namespaces.
            Urgency::Edit => urgency,
            _ if self.is_evicting(&template) => Urgency::Eviction,
            Urgency::Recheck if self.bindings_of(&template).next().is_none() => Urgency::New,
            Urgency::Resync if !self.prioritised.is_empty() => Urgency::Recheck,
            urgency => urgency,
        };
        let priority = self.queue_priority(&template, urgency).unwrap_or_default();
        self.dirty.push(Dirty::Template { template, urgency, priority });
    }

    pub(super) fn mark_selected(&mut self, namespace: Option<&str>, selectors: &[ResourceSelector]) {
        for selector in selectors {
            let kind = GroupKind::new(&selector.api_version, &selector.kind);
            let mut selected = self.select_templates(&kind, namespace.unwrap_or(&selector.namespace), &selector.name);
            // A selector that has a name ignores its labels.
            if let (Some(labels), "") = (&selector.label_selector, selector.name.as_str()) {
                selected.retain(|template| template.facts.has_labels(labels));
            }
            let selected: Vec<_> = selected.into_iter().map(|template| template.reference()).collect();
            self.mark_templates(selected, Urgency::Recheck);
        }
    }

    /// Those of one namespace, or of the whole hub.
    pub(super) fn mark_all_templates(&mut self, namespace: Option<&str>) {
        let kinds = self.templates.kinds.iter().filter(|(_, kind)| kind.is_namespaced || namespace.is_none());
        let all = kinds.flat_map(|(kind, _)| self.select_templates(kind, namespace.unwrap_or_default(), ""));
        let all = Vec::from_iter(all.map(|template| template.reference()));
        self.mark_templates(all, Urgency::Recheck);
    }

    pub(super) fn want_kind(&mut self, kind: &GroupKind) {
        if !self.templates.kinds.contains_key(kind) {
            self.dirty.push(Dirty::Kinds);
        }
    }

    fn listed_kind(&self, kind: &GroupKind) -> Option<&Kind> {
        self.templates.kinds.get(kind).filter(|kind| kind.is_listed)
    }

    fn referenced(&self) -> impl Iterator<Item = &ObjectRef> {
        self.bindings.by_template.keys().chain(self.bindings.by_dependency.keys()).chain(self.rollouts.by_object.keys())
    }

    /// Marks what waits to learn whether an object of the kind exists.
    fn mark_references_to(&mut self, kind: &GroupKind) {
        let of_kind = self.referenced().filter(|object| object.is(&kind.group, &kind.kind));
        for object in of_kind.cloned().collect::<BTreeSet<_>>() {
            self.mark_parents(&object);
            if self.template(&object).is_none() {
                self.mark_template(object, Urgency::Recheck);
            }
        }
        self.mark_deleted_policies();
    }

    /// The scheduling priority that the template's policy gives it, if it competes for room.
    fn queue_priority(&self, template: &ObjectRef, urgency: Urgency) -> Option<i32> {
        if self.prioritised.is_empty() {
            return None;
        }
        let facts = &self.template(template)?.facts;
        let is_placed = |binding: &Arc<Binding>| {
            facts.is_bound_in(binding) && condition::is_true(&self.scheduling_of(binding).conditions, SCHEDULED)
        };
        if urgency != Urgency::Eviction && self.bindings_of(template).any(is_placed) {
            return None;
        }
        let policy = claim(facts, &self.policies).policy?;
        self.priority_class(&policy.spec.schedule_priority.as_ref()?.priority_class_name)
    }
}
