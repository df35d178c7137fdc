//! What must hold once the controllers have nothing queued.

use std::collections::BTreeSet;

use navarch_api::binding::{Binding, ReasonCode};
use navarch_api::keys::label::POLICY_ID;
use navarch_api::keys::reason::STILL_NEEDED;
use navarch_api::work::Work;
use navarch_planner::{Keep, Reason, shares, status};

use super::controllers::{Controllers, writes};
use crate::hub::Hub;

/// If a plan would write anything now, some change has failed to mark its key dirty.
pub fn nothing_is_left_to_do(hub: &mut Hub) -> Result<(), String> {
    for template in hub.templates() {
        let mut pass = hub.new_pass(&template);
        let plan = hub.plan(&template, &mut pass);
        if !writes(&plan).is_empty() {
            return Err(format!("{template} is not dirty, and its plan would {:?}", writes(&plan)));
        }
        let Some(binding) = hub.binding(&template) else { continue };
        let recorded = hub.index().progress(&binding);
        if recorded != plan.progress.as_ref() {
            return Err(format!("{template} is not dirty, and has gone from {recorded:?} to {:?}", plan.progress));
        }
        let status = status::summarize(hub.index(), &binding, hub.dry_run.now);
        if status.as_ref() != Some(&binding.status) {
            return Err(format!("the status of {template} is {:?}, and should be {status:?}", binding.status));
        }
    }
    let templates = hub.templates();
    if let Some(binding) = hub.index().bindings().find(|binding| !templates.contains(&binding.template())) {
        return Err(format!("{} has outlived its template", binding.key()));
    }
    for work in hub.works().iter().filter(|work| !work.terminating) {
        if work.object.as_ref().is_none_or(|object| !templates.contains(object)) {
            return Err(format!("{} has outlived its template", work.key));
        }
    }
    Ok(())
}

pub fn restart_changes_no_work(run: &mut Controllers) -> Result<(), String> {
    let orders =
        |hub: &Hub| Vec::from_iter(hub.works().iter().map(|work| Work { status: Default::default(), ..work.full() }));
    let before = orders(&run.hub);
    run.log.push("Restart".into());
    run.restart();
    run.settle()?;
    if orders(&run.hub) != before {
        return Err("a restart has changed a Work".into());
    }
    nothing_is_left_to_do(&mut run.hub)
}

/// For a fleet that has been healthy for a long time.
pub fn works_match_bindings(hub: &Hub) -> Result<(), String> {
    if let Some(work) = hub.works().iter().find(|work| work.terminating) {
        return Err(format!("{} is still being removed", work.key));
    }
    hub.index().bindings().filter(|binding| !is_held(binding)).try_for_each(|binding| works_match(hub, binding))
}

/// Whether the binding waits for something that only its user can change.
fn is_held(binding: &Binding) -> bool {
    use ReasonCode::{Lazy, NotAllowed, QuotaExceeded, Unclaimed, Unscaled};
    let mut codes = binding.status.aggregated_status.iter().filter_map(|item| item.reason);
    let is_unschedulable = binding.status.conditions.iter().any(|it| it.type_ == "Scheduled" && !it.is_true());
    let is_unclaimed = binding.label(POLICY_ID).is_none();
    let cannot_finish_move = (is_unschedulable || is_unclaimed) && navarch_planner::is_moving(binding);
    // What runs no pods leaves a cluster only after the workloads of its namespace.
    let is_still_needed = binding.status.conditions.iter().any(|it| it.reason == STILL_NEEDED);
    binding.spec.suspension.is_some()
        || is_still_needed
        || cannot_finish_move
        || codes.any(|code| matches!(code, Lazy | NotAllowed | QuotaExceeded | Unclaimed | Unscaled))
}

fn works_match(hub: &Hub, binding: &Binding) -> Result<(), String> {
    let (index, key) = (hub.index(), binding.key());
    let progress = index.progress(binding).ok_or(format!("{key} has not been planned"))?;
    // A dependency stays beside a workload that is held.
    let is_in_use = |cluster: &str| progress.reason_in(cluster) == Some(&Reason::Leaving(Keep::InUse));
    let works = Vec::from_iter(index.works_of(&key).filter(|work| !is_in_use(work.cluster())));
    let wanted = BTreeSet::from_iter(binding.spec.target_names());
    if wanted != works.iter().map(|work| work.cluster()).collect() {
        return Err(format!("{key} wants {wanted:?}, and has {:?}", progress.clusters));
    }
    let template = index.template(&binding.template()).ok_or(format!("{key} has no template"))?.value();
    for work in works {
        let mut expected = template.clone();
        let share = shares(binding).into_iter().find(|share| share.name == work.cluster());
        if let Some(share) = share.filter(|_| binding.spec.has_replicas()) {
            expected["spec"]["replicas"] = share.replicas.into();
        }
        let manifest = &work.full().spec.workload.manifests[0];
        if !work.is_applied() || ["spec", "data"].iter().any(|field| manifest[field] != expected[field]) {
            return Err(format!("{} has {manifest}, and should have applied {expected}: {progress:?}", work.key));
        }
    }
    Ok(())
}
