//! A dry run that shows no manifests takes the same steps as one that does, and renders far fewer.

use std::collections::HashSet;
use std::sync::Arc;

use navarch_api::ObjectRef;
use navarch_api::work::ResourceHealth::Healthy;
use navarch_planner::{Action, Pass, Plan};

use crate::hub::{Hub, check, claim, deployment};

const CLUSTERS: usize = 30;

/// The plans of one pass.
fn take_pass(hub: &mut Hub, template: &ObjectRef, explain: fn(Pass) -> Pass) -> Vec<Plan> {
    let (mut pass, mut plans) = (explain(hub.new_pass(template)), Vec::new());
    loop {
        // This gathers the answers that the step needs.
        hub.plan(template, &mut pass);
        let Ok(plan) = hub.dry_run.step(template, &pass) else { panic!("a question is left") };
        let goes_on = pass.advance(hub.index(), &plan);
        plans.push(plan);
        if !goes_on {
            return plans;
        }
    }
}

/// The plans that take `web` out of `a`, in a fleet whose Works are only assumed.
fn drain(explain: fn(Pass) -> Pass) -> Vec<Plan> {
    let (mut hub, web) = (Hub::new(), deployment("web"));
    (3..CLUSTERS).for_each(|number| hub.set_cluster(&format!("k{number:02}"), true, ""));
    hub.set_policy("shop/p", "placement: {}");
    hub.apply(&web, "spec: {replicas: 1}");
    hub.settle(Healthy);
    let binding = hub.binding(&web).expect("it is placed");
    let works = Vec::from_iter(hub.index().works_of(&binding.key()).map(|work| work.key.clone()));
    works.iter().for_each(|work| hub.dry_run.index.set_work(work, None, hub.dry_run.now));
    hub.dry_run.assume_works(&binding, |_| true);
    assert_eq!(hub.index().works_of(&binding.key()).filter(|work| work.is_applied()).count(), CLUSTERS);

    hub.set_cluster("a", true, "taints: [{key: drain, effect: NoExecute, timeAdded: NOW}]");
    let mut plans = Vec::new();
    for _ in 0..6 {
        plans.extend(take_pass(&mut hub, &web, explain));
        works.iter().for_each(|work| hub.dry_run.answer(work, Healthy));
        hub.wait(60);
    }
    assert_eq!(hub.counts(), "b=1 c=1");
    plans
}

#[test]
fn clusters_that_get_the_same_are_rendered_once_and_get_the_same_steps() {
    let steps = |plans: &[Plan]| {
        let steps = plans.iter().flat_map(|plan| &plan.clusters);
        Vec::from_iter(steps.map(|step| match &step.action {
            Action::Apply(manifest) => {
                let work = manifest.work();
                format!(
                    "{} {} {:?}",
                    work.key(),
                    manifest.is_stored,
                    (work.labels(), &work.metadata.annotations, &work.spec)
                )
            }
            action => format!("{} {:?}", step.cluster, std::mem::discriminant(action)),
        }))
    };
    let renderings = |plan: &Plan| {
        let models = plan.clusters.iter().filter_map(|step| match &step.action {
            Action::Apply(manifest) => Some(Arc::as_ptr(&manifest.model)),
            _ => None,
        });
        HashSet::<_>::from_iter(models).len()
    };
    let (shown, unshown) = (drain(Pass::explaining), drain(Pass::explaining_decisions));
    assert_eq!(steps(&unshown), steps(&shown));
    assert_eq!(shown.iter().map(renderings).max(), Some(1));
    assert!(
        shown
            .iter()
            .flat_map(|plan| &plan.clusters)
            .all(|it| it.rendered.is_some() || !matches!(it.action, Action::Apply(_)))
    );
    assert_eq!(unshown.iter().map(renderings).max(), Some(1));
    assert!(unshown.iter().all(|plan| plan.explanation.is_some()));
}

#[test]
fn neither_waits_to_see_whether_a_dropped_claim_is_deleted() {
    for explain in [Pass::explaining, Pass::explaining_decisions] {
        let mut hub = Hub::new();
        hub.set_policy(
            "shop/p",
            "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}], \
             placement: {clusterAffinity: {clusterNames: [a]}}, propagateDeps: true",
        );
        hub.apply(&deployment("db"), "spec: {claim: disk}");
        hub.apply(&claim("disk"), "");
        hub.settle(Healthy);
        hub.delete(&deployment("db"));
        (0..2).for_each(|_| drop(hub.reconcile(&deployment("db"))));
        let mut plans = take_pass(&mut hub, &claim("disk"), explain);
        plans.retain(|plan| !plan.clusters.is_empty());
        check(plans.remove(0), "a: Release");
    }
}
