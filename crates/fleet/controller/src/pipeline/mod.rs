//! One reconcile takes a template all the way: claim, binding, placement, and a Work for each cluster.
//!
//! The steps hand their results to each other, not through the API server, so a binding is born scheduled and a Work is
//! written once. When a step cannot be taken, what runs stays as it is, and the binding's status says why.

mod bind;
mod claim;
mod cleanup;
mod deliver;
pub mod dependencies;
mod echoes;
mod ledger;
mod obstacle;
mod place;
mod precedence;
mod staged_dependencies;
mod staging;
mod steer;
mod work;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use navarch_api::binding::Binding;
use navarch_planner::AllowedClusters;
use navarch_runtime::{Key, Next};
use serde_json::Value;

pub use self::bind::{is_own, queue_priority};
pub use self::cleanup::sweep;
pub use self::echoes::Echoes;
pub use self::ledger::{Ledger, binding_stored, retry_unplaced, settle};
use self::obstacle::Obstacle;
pub use self::precedence::Precedence;
pub use self::staged_dependencies::restore_dependencies;
use self::staging::Staging;
use crate::hub::Hub;
use crate::templates::{StoredTemplate, TemplateKey};

/// Among templates of equal scheduling priority, an edit passes a burst of new ones, and both pass those that are only
/// looked over.
#[derive(Clone, Copy)]
pub enum Urgency {
    Recheck = -1,
    Fresh = 0,
    Edit = 1,
}

pub fn enqueue(hub: &Hub, template: TemplateKey, urgency: Urgency) {
    let priority = bind::queue_priority(hub, &template);
    hub.queues.templates.add_with_priority(template, 3 * i64::from(priority) + urgency as i64);
}

pub fn enqueue_binding(hub: &Hub, binding: &Binding, urgency: Urgency) {
    enqueue(hub, TemplateKey::referenced(&binding.spec.resource), urgency);
}

/// Tells the controllers that follow a template that something about it has changed.
fn touch(hub: &Hub, template: &TemplateKey) {
    crate::rollouts::touch(hub, template);
    crate::autoscalers::touch(hub, &template.key.namespace);
}

/// One pass over one template.
struct Pass<'a> {
    hub: &'a Hub,
    key: &'a TemplateKey,
    template: Arc<StoredTemplate>,
    object: Value,
    allowed: AllowedClusters,
    staging: Staging,
    /// [`Hub::searches`] when it began.
    searches: u64,
}

pub async fn reconcile(hub: Arc<Hub>, key: TemplateKey) -> anyhow::Result<Next> {
    touch(&hub, &key);
    let searches = hub.searches.load(Ordering::SeqCst);
    let turn = hub.precedence.enter(bind::queue_priority(&hub, &key));
    let (leaving, mut bindings): (Vec<_>, Vec<_>) =
        hub.bindings_of(&key).into_iter().partition(|it| it.is_terminating());
    // Whether a deleted binding's copies go depends on its template, which may not have been listed yet.
    if !leaving.is_empty() && hub.templates.of_kind(&key.kind).is_none() && hub.will_list(&key.kind) {
        return Ok(Next::Retry);
    }
    for binding in &leaving {
        cleanup::retire(&hub, binding).await?;
    }
    // Admission refuses a binding that reaches out of its namespace. One that was stored anyway delivers nothing.
    bindings.retain(|binding| binding.namespace().is_none_or(|namespace| namespace == key.key.namespace));
    let Some(watched) = hub.templates.of_kind(&key.kind) else { return Ok(Next::Done) };
    let template = watched.cache.get(&key.key);
    let outlived = cleanup::delete_outlived(&hub, &watched, template.as_deref(), &bindings).await?;
    let Some(template) = template else {
        bindings.iter().for_each(|binding| cleanup::report_missing_template(&hub, binding));
        return Ok(Next::Done);
    };
    let allowed = match key.key.namespace.as_str() {
        "" => Some(AllowedClusters::default()),
        namespace => hub
            .namespaces
            .get(&Key::cluster(namespace))
            .filter(|it| !it.template.terminating)
            .map(|it| it.allowed.clone()),
    };
    // Each of these ends with the template's deletion, or with a change that queues it again.
    let Some(allowed) = allowed.filter(|_| !template.terminating && leaving.is_empty() && !outlived) else {
        return Ok(Next::Done);
    };

    let (own, others): (Vec<_>, Vec<_>) = bindings.into_iter().partition(|binding| bind::is_own(&template, binding));
    let own = own.into_iter().next();
    let claimed = claim::claim(&hub, &watched, template, own.as_deref()).await?;
    let parents = dependencies::parents(&hub, &claimed.template);
    if claimed.claim.policy.is_none() && own.is_none() && others.is_empty() && parents.is_empty() {
        return Ok(Next::Done);
    }
    turn.wait().await;
    let (template, object) = (claimed.template.clone(), claimed.template.value());
    let staging = Staging::of(&hub, &template).await;
    let pass = Pass { hub: &hub, key: &key, template, object, allowed, staging, searches };
    let mut next = pass.bind_and_deliver(&claimed, own, &parents).await?;
    for binding in others {
        let hold = claimed.skip.clone().map(Obstacle::Skipped);
        let wanted = pass.place_and_deliver(Binding::clone(&binding), Some(binding), hold).await?;
        if next == Next::Done {
            next = wanted;
        }
    }
    Ok(next)
}
