//! Changes that a plan itself makes, and that call for another plan.

use navarch_api::ObjectRef;
use navarch_api::work::ResourceHealth::Healthy;
use navarch_planner::Dirty;

use crate::fixture::DYNAMIC;
use crate::hub::{Hub, deployment};

#[track_caller]
fn check(hub: &mut Hub, planned: &ObjectRef, expected: &ObjectRef) {
    hub.dry_run.index.take_dirty();
    hub.reconcile(planned);
    let dirty = hub.dry_run.index.take_dirty();
    assert!(dirty.iter().any(|it| matches!(it, Dirty::Template { template, .. } if template == expected)), "{dirty:?}");
}

#[test]
fn a_move_goes_on_once_a_purge_no_longer_blocks_its_other_clusters() {
    let (mut hub, web) = (Hub::new(), deployment("web"));
    hub.set_policy("shop/p", "failover: {cluster: {purgeMode: Directly}}");
    hub.apply(&web, "");
    hub.reconcile(&web);
    hub.set_cluster("a", true, "taints: [{key: down, effect: NoExecute, timeAdded: NOW}]");
    hub.reconcile(&web);
    for cluster in ["a", "b", "c"] {
        hub.report(cluster, Healthy);
    }
    check(&mut hub, &web, &web);
}

#[test]
fn room_that_a_placement_gives_back_is_offered_to_what_found_none() {
    let (mut hub, web, api) = (Hub::new(), deployment("web"), deployment("api"));
    hub.set_policy("shop/p", &format!("placement: {{clusterAffinity: {{clusterNames: [a]}}, {DYNAMIC}}}"));
    for template in [&web, &api] {
        hub.apply(template, "spec: {replicas: 8}");
        hub.reconcile(template);
    }
    hub.apply(&web, "spec: {replicas: 1}");
    check(&mut hub, &web, &api);
}
