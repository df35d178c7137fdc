//! What a workload's binding (the parent) says that it depends on.
//!
//! Each dependency finds its parents by these declarations, so nothing has to be undone when a parent or a reference
//! goes. A dependency is always looked for in its parent's namespace.

use std::sync::Arc;

use navarch_api::binding::{Binding, BindingSnapshot};
use navarch_api::config::DependentObjectReference;
use navarch_api::keys::{annotation, label};
use navarch_api::policy::ConflictResolution;
use navarch_api::selector::LabelSelector;
use navarch_api::service::clusterset::derived_name;
use navarch_api::service::endpoints;
use navarch_api::{Gvk, ObjectRef, kinds, names};

use crate::annotation::TEMPLATE_DIGEST;
use crate::index::Index;
use crate::stored::{Derivation, StoredTemplate};
use crate::template::Template;

/// One reference of a parent, within the parent's namespace.
pub struct Dependency {
    /// Its name is empty if the reference selects by label.
    pub object: ObjectRef,
    selector: Option<LabelSelector>,
    /// The parent's name, if it is a ServiceImport.
    import: Option<String>,
}

impl Dependency {
    /// `None` if the reference leaves the parent's namespace.
    pub fn of(parent: &ObjectRef, reference: &DependentObjectReference) -> Option<Self> {
        let namespace = parent.namespace.as_str();
        if !reference.namespace.is_empty() && reference.namespace != namespace {
            return None;
        }
        let object = ObjectRef::new(Gvk::new(&reference.api_version, &reference.kind), namespace, &reference.name);
        let import = kinds::SERVICE_IMPORT.includes(parent).then(|| parent.name.clone());
        Some(Self { object, selector: reference.label_selector.clone(), import })
    }

    pub(crate) fn matches(&self, index: &Index, template: &StoredTemplate) -> bool {
        self.selects(&template.facts)
            && !self.import.as_ref().is_some_and(|import| is_stranger(index, import, template))
    }

    fn selects(&self, template: &Template) -> bool {
        let is_near = self.object.is(&template.gvk.group, &template.gvk.kind)
            && template.namespace.as_deref() == Some(&self.object.namespace);
        if self.object.name.is_empty() {
            is_near && self.selector.as_ref().is_some_and(|selector| template.has_labels(selector))
        } else {
            is_near && self.object.name == template.name
        }
    }
}

/// Whether a Service or a slice has the name or the label that an import refers to, and was not made for it.
fn is_stranger(index: &Index, import: &str, template: &StoredTemplate) -> bool {
    let (facts, reference) = (&template.facts, template.reference());
    if reference.is("discovery.k8s.io", endpoints::KIND) {
        return facts.labels.get(endpoints::MANAGED_BY).is_none_or(|it| it != endpoints::IMPORTED);
    }
    if !facts.is_service() || derived_name(import).as_ref() != Some(&facts.name) {
        return false;
    }
    match template.derivation {
        Derivation::Owned => false,
        Derivation::Unrelated => true,
        // One that already follows the import is Karmada's, or has lost its owner, and clients are calling it.
        Derivation::Possible => {
            let parent = names::binding_name(kinds::SERVICE_IMPORT.kind, import);
            let mut bindings = index.bindings_of(&reference).filter(|it| it.spec.resource.uid == facts.uid);
            !bindings.any(|binding| binding.spec.required_by.iter().any(|it| it.name == parent))
        }
    }
}

/// The references in a binding's annotation that stay in its namespace.
pub fn declared_dependencies(binding: &Binding) -> Vec<Dependency> {
    let Some(namespace) = binding.namespace() else { return Vec::new() };
    let references = listed_dependencies(binding);
    if references.is_empty() {
        return Vec::new();
    }
    let parent = ObjectRef { namespace: namespace.to_owned(), ..binding.template() };
    references.iter().filter_map(|reference| Dependency::of(&parent, reference)).collect()
}

/// All references in a binding's annotation.
pub fn listed_dependencies(binding: &Binding) -> Vec<DependentObjectReference> {
    binding.annotation(annotation::DEPENDENCIES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Lists `parents` in a dependency's binding, beside the `unbound` ones. If no policy has ever bound it, it also takes its terms from them, and
/// the result says if they disagree.
pub(crate) fn record_parents(
    binding: &mut Binding,
    parents: &[&Arc<Binding>],
    unbound: Vec<BindingSnapshot>,
) -> Option<String> {
    let namespace = binding.spec.resource.namespace.clone();
    let labels = binding.metadata.labels.get_or_insert_default();
    labels.retain(|key, _| !key.starts_with(label::DEPENDED_BY_PREFIX));
    let has_unbound = !unbound.is_empty();
    binding.spec.required_by = unbound;
    for parent in parents {
        let (name, id) = (parent.name().to_owned(), parent.permanent_id().unwrap_or_default());
        labels.insert(names::depended_by_label(&namespace, &name), id.to_owned());
        let clusters = parent.spec.clusters.clone();
        binding.spec.required_by.push(BindingSnapshot { namespace: namespace.clone(), name, clusters });
    }
    binding.spec.required_by.sort_by(|a, b| a.name.cmp(&b.name));
    if binding.annotation(TEMPLATE_DIGEST).is_some() || has_unbound {
        return None;
    }
    let first = parents.first()?;
    crate::drift::inherit_rules(binding, parents);
    let overwrites = |parent: &&Arc<Binding>| parent.spec.conflict_resolution == ConflictResolution::Overwrite;
    let preserves = |parent: &&Arc<Binding>| parent.spec.preserve_resources_on_deletion;
    binding.spec.conflict_resolution =
        if parents.iter().any(overwrites) { ConflictResolution::Overwrite } else { ConflictResolution::Abort };
    binding.spec.preserve_resources_on_deletion = parents.iter().any(preserves);

    let other = parents.iter().find(|it| overwrites(it) != overwrites(first) || preserves(it) != preserves(first))?;
    // Tools look for these two phrases, so they are Karmada's.
    let mut conflicts = Vec::new();
    if parents.iter().any(|parent| overwrites(parent) != overwrites(first)) {
        conflicts.push("ConflictResolution conflicted (Overwrite vs Abort)");
    }
    if parents.iter().any(|parent| preserves(parent) != preserves(first)) {
        conflicts.push("PreserveResourcesOnDeletion conflicted (true vs false)");
    }
    let conflicts = conflicts.join(", ");
    Some(format!("{} and {} depend on it, and {conflicts}; Overwrite and true win", first.name(), other.name()))
}
