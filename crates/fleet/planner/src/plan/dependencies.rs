//! `propagateDeps`: the objects that a workload needs go wherever it goes, and get there first.

use navarch_api::ObjectRef;
use navarch_api::binding::Binding;
use navarch_api::config::DependentObjectReference;
use navarch_api::keys::{annotation, finalizer};

use super::binding::Draft;
use super::snapshot::Snapshot;
use crate::action::Plan;
use crate::bind::add_finalizer;
use crate::dependency::{Dependency, declared_dependencies, listed_dependencies};
use crate::index::Index;
use crate::pass::Needs;
use crate::reason::Reason;

/// Writes the template's dependencies into its binding. While it is held, or if the rule fails, the last answer stands.
///
/// What the template no longer needs stays listed, because its copies still do. If there is any, this returns the
/// annotation without it, to be written once every copy has been updated.
pub fn declare(snapshot: &Snapshot, draft: &mut Draft, plan: &mut Plan) -> Result<Option<String>, Needs> {
    if draft.hold.is_some() {
        return Ok(None);
    }
    let binding = &mut draft.binding;
    let namespace = binding.namespace().unwrap_or_default().to_owned();
    let answer = match binding.spec.propagate_deps && !namespace.is_empty() {
        true => snapshot.pass.dependencies(snapshot.document())?,
        false => Ok(None),
    };
    let references = match answer {
        Ok(Some(references)) => references,
        Ok(None) => {
            undeclare(binding);
            return Ok(None);
        }
        Err(error) => {
            draft.hold = Some(Reason::InterpreterFailed { event: "GetDependenciesFailed", error });
            return Ok(None);
        }
    };
    let parent = ObjectRef { namespace, ..binding.template() };
    for outside in references.iter().filter(|reference| Dependency::of(&parent, reference).is_none()) {
        let DependentObjectReference { kind, namespace, name, .. } = outside;
        let message = format!(
            "its dependency {kind} {namespace}/{name} is in another namespace; give that object a policy of its own"
        );
        plan.warn(snapshot.template().subject(), "GetDependenciesFailed", message);
    }
    let mut dropped = listed_dependencies(binding);
    dropped.retain(|reference| !references.contains(reference));
    let declaration = encode(&[references, &dropped].concat());
    binding.metadata.annotations.get_or_insert_default().insert(annotation::DEPENDENCIES.to_owned(), declaration);
    add_finalizer(&mut binding.metadata, finalizer::DEPENDENCIES);
    Ok((!dropped.is_empty()).then(|| encode(references)))
}

fn undeclare(binding: &mut Binding) {
    let metadata = &mut binding.metadata;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(annotation::DEPENDENCIES);
    }
    metadata.annotations.take_if(|annotations| annotations.is_empty());
    if let Some(finalizers) = &mut metadata.finalizers {
        finalizers.retain(|held| held != finalizer::DEPENDENCIES);
    }
}

fn encode(references: &[DependentObjectReference]) -> String {
    serde_json::to_string(references).expect("references serialize")
}

/// The dependencies that a workload's copies wait for.
pub struct Awaited<'a> {
    index: &'a Index,
    /// Each with its bindings, of which there are none yet if its kind is still being listed.
    dependencies: Vec<(ObjectRef, Vec<&'a Binding>)>,
}

impl<'a> Awaited<'a> {
    /// One that does not exist on the hub, or is never propagated, is not waited for.
    pub fn by(index: &'a Index, parent: &Binding) -> Self {
        let mut dependencies = Vec::new();
        for dependency in declared_dependencies(parent) {
            if index.awaits_listing(&dependency.object.group_kind()) {
                dependencies.push((dependency.object, Vec::new()));
                continue;
            }
            for template in index.resolve(&dependency) {
                let reference = template.reference();
                let bindings: Vec<&Binding> = index.bindings_of(&reference).map(|binding| &**binding).collect();
                // Waiting for a dependency that waits in turn could go round in a circle.
                let waits_in_turn = bindings.iter().any(|binding| !declared_dependencies(binding).is_empty());
                if !template.terminating && index.skips().template(&template.facts).is_none() && !waits_in_turn {
                    dependencies.push((reference, bindings));
                }
            }
        }
        Self { index, dependencies }
    }

    /// The first for which the cluster has not answered. A refusal is an answer too, and so is not fitting in a Work:
    /// the workload may well run with what the cluster has.
    pub fn missing_in(&self, cluster: &str) -> Option<&ObjectRef> {
        let has_arrived = |binding: &&Binding| {
            let reason = self.index.progress(binding).and_then(|progress| progress.reason_in(cluster));
            let mut works = self.index.works_of_in(&binding.key(), cluster);
            reason.is_some_and(Reason::is_oversized) || works.any(|work| work.is_answered() && !work.terminating)
        };
        let (missing, _) = self.dependencies.iter().find(|(_, bindings)| !bindings.iter().any(has_arrived))?;
        Some(missing)
    }
}
