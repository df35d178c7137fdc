//! Whether a copy may leave its member: each cause of a removal, and each reason to keep the copy.

use navarch_api::work::ResourceHealth::{Healthy, Unhealthy};
use navarch_api::{Key, ObjectRef};
use navarch_planner::{Dirty, Pass, Plan, plan_cluster_removal, plan_orphans, plan_quota};

use crate::fixture::yaml;
use crate::hub::{Hub, NAMESPACE, check, config_map, deployment, quota_key};

const PRESERVE: &str = "preserveResourcesOnDeletion: true";
const SUSPEND_A: &str = "suspension: {dispatchingOnClusters: {clusterNames: [a]}}";
const DEPS: &str = "propagateDeps: true";

fn web() -> ObjectRef {
    deployment("web")
}

fn place(hub: &mut Hub, cluster: &str, terms: &str) {
    hub.set_policy("shop/p", &format!("placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}, {terms}"));
}

/// `web` runs in cluster `a`.
fn running(terms: &str) -> Hub {
    let mut hub = Hub::new();
    place(&mut hub, "a", terms);
    hub.apply(&web(), "spec: {config: env}");
    hub.reconcile(&web());
    hub.report("a", Healthy);
    hub
}

/// `web` in cluster `a` and `other` in `b` both need the ConfigMap `env`.
fn share_a_dependency(hub: &mut Hub, preserves_web: bool) {
    let (env, other) = (config_map("env"), deployment("other"));
    for (name, cluster, preserves) in [("web", "a", preserves_web), ("other", "b", false)] {
        let selector = format!("resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment, name: {name}}}]");
        let placement = format!("placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}");
        let spec = format!("{selector}, {placement}, {DEPS}, preserveResourcesOnDeletion: {preserves}");
        hub.set_policy(&format!("shop/{name}"), &spec);
        hub.apply(&deployment(name), "spec: {config: env}");
    }
    hub.apply(&env, "");
    for template in [&web(), &other, &env, &web(), &other] {
        hub.reconcile(template);
        hub.report("a", Healthy);
        hub.report("b", Healthy);
    }
}

/// As when the scheduler has evicted `web` from `a` to `b`.
fn evict(hub: &mut Hub, purge_mode: &str, terms: &str) {
    place(hub, "b", terms);
    let task = yaml(&format!("fromCluster: a, purgeMode: {purge_mode}, reason: TaintUntolerated, producer: test"));
    hub.edit_binding(&web(), |binding| {
        binding.spec.clusters.clear();
        binding.spec.graceful_eviction_tasks.push(task);
    });
}

/// The Namespace itself is placed in `cluster` by a policy.
fn place_namespace(hub: &mut Hub, cluster: &str) -> Plan {
    let (namespace, selector) = (ObjectRef::of_namespace(NAMESPACE), "{apiVersion: v1, kind: Namespace}");
    let placement = format!("clusterAffinity: {{clusterNames: [{cluster}]}}");
    hub.set_policy("namespaces", &format!("resourceSelectors: [{selector}], placement: {{{placement}}}"));
    hub.apply(&namespace, "");
    hub.reconcile(&namespace);
    hub.report(cluster, Healthy);
    hub.reconcile(&namespace)
}

#[test]
fn a_moved_copy_stays_until_its_replacement_is_healthy() {
    for (terms, afterwards) in
        [("", "b: Apply, a: Remove"), (PRESERVE, "b: Apply, a: Release"), (SUSPEND_A, "b: Apply, a: Keep Suspended")]
    {
        let mut hub = running("");
        // The terms come once the move has begun, since the scheduler itself never leaves a suspended cluster.
        place(&mut hub, "b", "");
        hub.reconcile(&web());
        place(&mut hub, "b", terms);
        hub.report("b", Unhealthy);
        check(hub.reconcile(&web()), "a: Apply, b: Apply");
        hub.report("b", Healthy);
        check(hub.reconcile(&web()), afterwards);
    }
}

#[test]
fn an_evicted_copy_stays_until_its_replacement_is_healthy() {
    let mut hub = running("");
    evict(&mut hub, "Gracefully", "");
    check(hub.reconcile(&web()), "b: Apply, a: Keep Unreplaced");
    hub.report("b", Unhealthy);
    check(hub.reconcile(&web()), "b: Apply, a: Keep Evicting");
    hub.report("b", Healthy);
    check(hub.reconcile(&web()), "b: Apply, a: Remove");
}

#[test]
fn a_purged_copy_goes_before_its_replacement_comes() {
    for (terms, expected) in [
        ("", "b: Blocked Purging, a: Remove"),
        (PRESERVE, "b: Blocked Purging, a: Release"),
        (SUSPEND_A, "b: Blocked Purging, a: Keep Suspended"),
    ] {
        let mut hub = running("");
        evict(&mut hub, "Directly", terms);
        check(hub.reconcile(&web()), expected);
    }
}

#[test]
fn a_dependency_leaves_after_its_workload() {
    let (mut hub, env) = (running(DEPS), config_map("env"));
    hub.apply(&env, "");
    hub.reconcile(&env);
    place(&mut hub, "b", DEPS);
    check(hub.reconcile(&web()), "a: Apply, b: Blocked AwaitingDependency");
    hub.reconcile(&env);
    hub.report("b", Healthy);
    check(hub.reconcile(&env), "b: Apply, a: Keep InUse");
    hub.reconcile(&web());
    hub.report("b", Healthy);
    check(hub.reconcile(&web()), "b: Apply, a: Remove");
    check(hub.reconcile(&env), "b: Apply, a: Remove");
}

#[test]
fn a_renamed_copy_stays_until_the_new_name_is_applied() {
    let overriding = |path: &str| {
        let mut hub = running("");
        let patch = format!("{{path: {path}, operator: replace, value: renamed}}");
        let spec = format!("overrideRules: [{{overriders: {{plaintext: [{patch}]}}}}]");
        hub.set_override(Key::new(NAMESPACE, "o"), Some(&spec));
        hub
    };
    let mut hub = overriding("/metadata/name");
    check(hub.reconcile(&web()), "a: Apply, a: Keep Unreplaced");
    hub.report("a", Healthy);
    check(hub.reconcile(&web()), "a: Apply, a: Remove");
    check(overriding("/no/such/field").reconcile(&web()), "a: Blocked OverrideFailed, a: Keep Unreplaced");
}

#[test]
fn a_deleted_template_takes_its_copies_unless_they_are_preserved() {
    // In the third case the deletion overtakes the policy's edit.
    for (bound_with, deleted_with, expected) in [
        ("", "", "a: Remove"),
        (PRESERVE, PRESERVE, "a: Release"),
        ("", PRESERVE, "a: Release"),
        (SUSPEND_A, SUSPEND_A, "a: Remove"),
    ] {
        let mut hub = running(bound_with);
        place(&mut hub, "a", deleted_with);
        hub.delete(&web());
        check(hub.reconcile(&web()), "");
        check(hub.reconcile(&web()), expected);
    }
}

#[test]
fn a_dependency_is_preserved_even_if_a_deletion_overtakes_the_policys_edit() {
    let env = config_map("env");
    for deleted in [web(), env.clone()] {
        let mut hub = running(DEPS);
        hub.apply(&env, "");
        hub.reconcile(&env);
        place(&mut hub, "a", &format!("{DEPS}, {PRESERVE}"));
        hub.delete(&deleted);
        hub.reconcile(&deleted);
        if deleted == web() {
            check(hub.reconcile(&deleted), "");
            check(hub.reconcile(&env), "a: Apply");
            check(hub.reconcile(&deleted), "a: Release");
        }
        check(hub.reconcile(&env), "a: Release");
    }
}

#[test]
fn a_dependency_stays_while_its_workloads_copies_outlast_their_binding() {
    let (mut hub, env) = (running(DEPS), config_map("env"));
    hub.apply(&env, "");
    hub.reconcile(&env);
    let key = hub.binding(&web()).unwrap().key();
    hub.dry_run.delete_binding(&key);
    check(hub.reconcile(&env), "a: Apply");
    check(hub.reconcile(&web()), "");
    check(hub.reconcile(&env), "a: Apply");

    hub.delete(&web());
    let orphans = hub.with_answers(&mut Pass::new(0), |index, pass| plan_orphans(index, &key, pass));
    hub.dry_run.index.take_dirty();
    hub.dry_run.carry_out(&orphans);
    let is_dependency = |dirty: &Dirty| matches!(dirty, Dirty::Template { template, .. } if *template == env);
    assert!(hub.dry_run.index.take_dirty().iter().any(is_dependency));
    check(hub.reconcile(&env), "a: Remove");
}

#[test]
fn a_dependency_keeps_its_copies_when_every_binding_is_deleted() {
    let (mut hub, env, other) = (Hub::new(), config_map("env"), deployment("other"));
    share_a_dependency(&mut hub, false);
    for template in [&web(), &other, &env] {
        let key = hub.binding(template).unwrap().key();
        hub.dry_run.delete_binding(&key);
    }
    for template in [&env, &web(), &other] {
        check(hub.reconcile(template), "");
    }
    hub.restart();
    hub.reconcile(&web());
    hub.reconcile(&env);
    hub.report("a", Healthy);
    let waiting = hub.reconcile(&env);
    assert!(waiting.retry);
    check(waiting, "a: Apply, b: Keep Rebinding");
    hub.reconcile(&other);
    check(hub.reconcile(&env), "a: Apply, b: Apply");
}

#[test]
fn a_dependency_keeps_its_copies_when_its_own_binding_is_deleted() {
    let (mut hub, env) = (Hub::new(), config_map("env"));
    share_a_dependency(&mut hub, false);
    let key = hub.binding(&env).unwrap().key();
    hub.dry_run.delete_binding(&key);
    check(hub.reconcile(&env), "");
    check(hub.reconcile(&env), "a: Apply, b: Apply");
}

#[test]
fn an_evicted_object_that_runs_no_pods_gets_edits_until_it_goes() {
    let (mut hub, env) = (Hub::new(), config_map("env"));
    let place = |hub: &mut Hub, cluster: &str| {
        let placement = format!("placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}");
        hub.set_policy("shop/p", &format!("resourceSelectors: [{{apiVersion: v1, kind: ConfigMap}}], {placement}"));
    };
    place(&mut hub, "a");
    hub.apply(&env, "");
    hub.reconcile(&env);
    place(&mut hub, "b");
    let task = yaml("fromCluster: a, purgeMode: Gracefully, reason: TaintUntolerated, producer: test");
    hub.edit_binding(&env, |binding| {
        binding.spec.clusters.clear();
        binding.spec.graceful_eviction_tasks.push(task);
    });
    check(hub.reconcile(&env), "a: Apply, b: Apply");
    hub.report("b", Healthy);
    check(hub.reconcile(&env), "b: Apply, a: Remove");
}

#[test]
fn a_shared_dependency_stays_beside_the_one_workload_that_is_preserved() {
    let (mut hub, env) = (Hub::new(), config_map("env"));
    share_a_dependency(&mut hub, true);
    hub.delete(&web());
    hub.reconcile(&web());
    check(hub.reconcile(&web()), "a: Release");
    hub.reconcile(&env);
    assert!(hub.work(&env, "a").unwrap().preserves);
    hub.report("b", Healthy);
    check(hub.reconcile(&env), "b: Apply, a: Release");
}

#[test]
fn works_without_a_binding_go_only_once_their_template_has() {
    for (terms, expected) in [("", "a: Remove"), (PRESERVE, "a: Release")] {
        let mut hub = running(terms);
        let key = hub.binding(&web()).unwrap().key();
        let orphans = |hub: &Hub| hub.with_answers(&mut Pass::new(0), |index, pass| plan_orphans(index, &key, pass));
        hub.dry_run.index.set_binding(&key, None, hub.dry_run.now);
        check(orphans(&hub), "");
        hub.delete(&web());
        check(orphans(&hub), expected);
    }
}

#[test]
fn a_resource_quota_goes_with_its_assignment() {
    let mut hub = Hub::new();
    for (cluster, expected) in [("a", "a: Apply"), ("b", "a: Remove, b: Apply")] {
        hub.set_quota(Some(&format!(
            "overall: {{}}, staticAssignments: [{{clusterName: {cluster}, hard: {{cpu: 1}}}}]"
        )));
        let plan = hub.with_answers(&mut Pass::new(0), |index, pass| plan_quota(index, &quota_key(), pass));
        hub.dry_run.carry_out(&plan);
        check(plan, expected);
    }
}

#[test]
fn a_deleted_cluster_keeps_preserved_copies_and_every_namespace() {
    for (terms, first) in [("", "a: Keep Serving, a: Remove"), (PRESERVE, "a: Keep Serving, a: Release")] {
        let mut hub = running(terms);
        place_namespace(&mut hub, "a");
        hub.set_cluster("a", true, "terminating: true");
        for expected in [first, "a: Release"] {
            let plan = plan_cluster_removal(hub.index(), "a", &Pass::new(0), hub.dry_run.now);
            hub.dry_run.carry_out(&plan);
            check(plan, expected);
        }
    }
}

#[test]
fn a_synced_namespace_is_never_removed_by_a_move() {
    let patch = "{path: /no/such/field, operator: replace, value: x}";
    let failing =
        format!("overrideRules: [{{targetCluster: {{clusterNames: [a]}}, overriders: {{plaintext: [{patch}]}}}}]");
    for (spec, expected) in [(None, "b: Apply, a: Apply"), (Some(failing.as_str()), "b: Apply, a: Keep Synced")] {
        let mut hub = Hub::new();
        place_namespace(&mut hub, "a");
        hub.set_override(Key::cluster("o"), spec);
        check(place_namespace(&mut hub, "b"), expected);
    }
}
