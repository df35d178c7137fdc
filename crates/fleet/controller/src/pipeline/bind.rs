//! Works out what a template's own binding should say, from its policy and from the workloads that depend on it.

use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::names;
use navarch_api::policy::Policy;
use navarch_interpreter::Division;
use navarch_planner::annotation::TEMPLATE_DIGEST;
use navarch_planner::{Activation, Shape};
use navarch_runtime::{Key, Next, aside};

use super::claim::Claimed;
use super::obstacle::Obstacle;
use super::{Pass, dependencies};
use crate::hub::Hub;
use crate::templates::{StoredTemplate, TemplateKey};
use navarch_runtime::finalizers::{self, key_of};

/// Whether the binding is the one that the template's policy fills in, rather than a hand-written one beside it.
pub fn is_own(template: &StoredTemplate, binding: &Binding) -> bool {
    let facts = &template.facts;
    binding.namespace() == facts.namespace.as_deref()
        && (binding.name() == names::binding_name(&facts.gvk.kind, &facts.name)
            || binding.name() == alternative_name(template))
}

/// The scheduling priority that the template's policy gives it.
pub fn queue_priority(hub: &Hub, template: &TemplateKey) -> i32 {
    if hub.prioritised.read().is_empty() {
        return 0;
    }
    let policy =
        hub.templates.get(template).and_then(|it| navarch_planner::claim(&it.facts, &hub.policy_index.read()).policy);
    let class =
        policy.and_then(|policy| priority_class(hub, &policy.spec.schedule_priority.as_ref()?.priority_class_name));
    class.unwrap_or_default()
}

fn priority_class(hub: &Hub, name: &str) -> Option<i32> {
    Some(hub.priority_classes.get(&Key::cluster(name))?.value)
}

fn alternative_name(template: &StoredTemplate) -> String {
    let (gvk, key) = (&template.facts.gvk, template.key());
    names::alternative_binding_name(&gvk.group, &gvk.kind, &key.namespace, &key.name)
}

impl Pass<'_> {
    pub(super) async fn bind_and_deliver(
        &self,
        claimed: &Claimed,
        stored: Option<Arc<Binding>>,
        parents: &[Arc<Binding>],
    ) -> anyhow::Result<Next> {
        let bound = match claimed.claim.policy.as_deref().filter(|_| claimed.activation == Activation::Active) {
            Some(policy) => self.bind(policy, stored.as_deref()).await.map(Some),
            None => Ok(None),
        };
        let (bound, failure) = bound.map_or_else(|obstacle| (None, Some(obstacle)), |bound| (bound, None));
        let is_bound = bound.is_some();
        let attached = || (!parents.is_empty()).then(|| dependencies::attached(&self.template));
        let Some(mut binding) = bound.or_else(|| stored.as_deref().cloned()).or_else(attached) else {
            return Ok(self.report(failure.iter()));
        };
        if stored.is_none() && self.hub.bindings.get(&key_of(&binding.metadata)).is_some() {
            // Binding names leave out the API group, so another kind's object can have this one's.
            binding.metadata.name = Some(alternative_name(&self.template));
        }
        if !is_bound && binding.annotation(TEMPLATE_DIGEST).is_some() {
            claimed.claim.binding_changes(&binding).apply_to(&mut binding.metadata);
        }
        if let Some(policy) = claimed.claim.policy.as_deref().filter(|_| failure.is_some()) {
            navarch_planner::safeguard(&mut binding.spec, policy);
        }
        dependencies::record_parents(self, &mut binding, parents);
        let hold = failure
            .or_else(|| claimed.skip.clone().map(Obstacle::Skipped))
            .or_else(|| self.outdated(claimed, &binding));
        self.place_and_deliver(binding, stored, hold).await
    }

    async fn bind(&self, policy: &Policy, stored: Option<&Binding>) -> Result<Binding, Obstacle> {
        let missing = self.hub.override_index.read().missing(policy);
        if !missing.is_empty() {
            return Err(Obstacle::MissingOverrides(missing.into_iter().map(|it| it.name).collect()));
        }
        let division = match policy.spec.placement.is_divided() {
            _ if stored.is_some_and(navarch_planner::standing::counts_by_rule_only) => Division::ByRuleOnly,
            true => Division::Divided,
            false => Division::Other,
        };
        let shape = aside(self.hub.rules.current().shape(&self.object, division)).await;
        let shape = shape.map_err(|error| Obstacle::Rule("GetReplicasFailed", error))?.map(|shape| Shape {
            replicas: Some(shape.replicas),
            requirements: shape.requirements,
            components: shape.components,
        });
        let (template, priority) = (&self.template.facts, self.priority(policy));
        let mut shape = shape.unwrap_or_default();
        // Karmada names the namespace too, but only where quotas are counted.
        let counts_quotas = || self.hub.fleet.read().clusters().any(|cluster| cluster.status.quotas.is_some());
        if let Some(needs) = shape.requirements.as_mut().filter(|_| counts_quotas()) {
            needs.namespace.clone_from(&self.key.key.namespace);
        }
        Ok(navarch_planner::bind(template, policy, shape, priority, stored, &finalizers::new_id()))
    }

    fn priority(&self, policy: &Policy) -> Option<i32> {
        let class = &policy.spec.schedule_priority.as_ref()?.priority_class_name;
        let priority = priority_class(self.hub, class);
        if priority.is_none() {
            let message =
                format!("PriorityClass {class} of its policy does not exist on the hub, so it has no priority");
            self.hub.events.warn(self.template.subject(), "ApplyPolicyFailed", message);
        }
        priority
    }

    /// A template that has changed since it was last bound is not delivered on the old terms. A dependency, and the
    /// template of a hand-written binding, have no terms that could be outdated.
    fn outdated(&self, claimed: &Claimed, binding: &Binding) -> Option<Obstacle> {
        let has_terms = binding.annotation(TEMPLATE_DIGEST).is_some() && binding.spec.required_by.is_empty();
        let obstacle = if claimed.claim.policy.is_some() { Obstacle::Lazy } else { Obstacle::Unclaimed };
        (has_terms && !self.template.facts.is_bound_in(binding)).then_some(obstacle)
    }
}
