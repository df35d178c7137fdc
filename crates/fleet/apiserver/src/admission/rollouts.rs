//! Warns of a rollout policy for a kind whose health nothing can judge.

use navarch_api::Gvk;
use navarch_api::config::ResourceInterpreterCustomization as Customization;
use navarch_api::kinds::INTERPRETER_CUSTOMIZATION as KIND;
use navarch_api::rollout::RolloutPolicy;
use navarch_api::validate::Fault;
use navarch_interpreter::{Interpreter, Operation};
use navarch_runtime::{Client, Resource, Scope};

/// A warning is not worth failing a request for, so customizations that cannot be listed are left out.
pub(super) async fn without_health_rule(hub: &Client, policy: &RolloutPolicy) -> Vec<Fault> {
    let resource = Resource::cluster(KIND.group, KIND.version, KIND.kind, KIND.plural);
    let custom: Vec<Customization> = hub.list(&resource, &Scope::all()).await.unwrap_or_default();
    let built_in = Interpreter::default();
    let rules = custom.iter().fold(built_in.builder(), |builder, rules| builder.customization(rules)).build();
    let selected = policy.spec.resource_selectors.iter().map(|it| Gvk::new(&it.api_version, &it.kind)).enumerate();
    let unjudged = selected.filter(|(_, gvk)| rules.layer(gvk, Operation::InterpretHealth).is_none());
    let warning = |(index, gvk): (usize, Gvk)| Fault {
        field: format!("spec.resourceSelectors[{index}]"),
        problem: format!(
            "{} has no built-in or scripted health rule; without a webhook for it, a copy counts as healthy once applied",
            gvk.kind
        ),
    };
    unjudged.map(warning).collect()
}
