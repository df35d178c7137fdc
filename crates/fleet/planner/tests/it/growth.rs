//! A change costs as much as what it can affect, however much else there is.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::{Key, ObjectRef};
use navarch_planner::{Dirty, NearMisses, Policies, Template, claim, nearest};

use crate::fixture::{DYNAMIC, object, policy};
use crate::hub::{Hub, NAMESPACE, deployment};

const IN_A: &str = "clusterAffinity: {clusterNames: [a]}";
const SIZES: [usize; 2] = [4, 24];

fn dirty_templates(hub: &mut Hub) -> BTreeSet<ObjectRef> {
    let template = |dirty| if let Dirty::Template { template, .. } = dirty { Some(template) } else { None };
    hub.dry_run.index.take_dirty().into_iter().filter_map(template).collect()
}

/// Plans what is dirty until nothing is, as the controllers would. Returns the names of the templates planned.
fn catch_up(hub: &mut Hub) -> String {
    let mut planned = BTreeSet::new();
    for _ in 0..100 {
        let dirty = dirty_templates(hub);
        if dirty.is_empty() {
            return Vec::from_iter(planned).join(" ");
        }
        for template in dirty {
            hub.reconcile(&template);
            planned.insert(template.name);
        }
    }
    panic!("the hub does not settle");
}

/// Has `running`, with four replicas, and then the workloads `w00`, `w01`, ..., each labelled with its name.
fn hub(placement: &str, quota: Option<&str>, spec: &str, count: usize) -> Hub {
    let mut hub = Hub::new();
    hub.set_policy("shop/p", &format!("placement: {{{placement}}}"));
    hub.set_quota(quota);
    hub.apply(&deployment("running"), "spec: {replicas: 4}");
    catch_up(&mut hub);
    for name in (0..count).map(|number| format!("w{number:02}")) {
        hub.apply(&deployment(&name), &format!("metadata: {{labels: {{app: {name}}}}}, spec: {{{spec}}}"));
    }
    catch_up(&mut hub);
    hub
}

fn short_of_quota(count: usize) -> Hub {
    hub(IN_A, Some("overall: {cpu: 4}"), "replicas: 1", count)
}

fn short_of_room(count: usize) -> Hub {
    hub(&format!("{IN_A}, {DYNAMIC}"), None, "replicas: 50", count)
}

/// The change has the same templates planned at every size. `all` stands for every `wNN`.
#[track_caller]
fn check(make: fn(usize) -> Hub, change: impl Fn(&mut Hub), expected: &str) {
    for size in SIZES {
        let mut hub = make(size);
        change(&mut hub);
        let all = Vec::from_iter((0..size).map(|number| format!("w{number:02}"))).join(" ");
        assert_eq!(catch_up(&mut hub).replace(&all, "all"), expected, "with {size} workloads");
    }
}

fn report_capacity(hub: &mut Hub, cluster: &str, allocatable: &str) {
    hub.set_cluster(cluster, true, &format!("status: {{resourceSummary: {{allocatable: {{{allocatable}}}}}}}"));
}

#[test]
fn freed_quota_wakes_only_as_many_as_fit() {
    check(short_of_quota, |hub| hub.apply(&deployment("running"), "spec: {replicas: 2}"), "running w00 w01");
    check(short_of_quota, |hub| hub.set_quota(Some("overall: {cpu: 5}")), "all");
}

#[test]
fn quota_that_a_woken_workload_does_not_take_goes_to_the_next() {
    let free_then = |then: fn(&mut Hub)| {
        move |hub: &mut Hub| {
            hub.apply(&deployment("running"), "spec: {replicas: 3}");
            hub.reconcile(&deployment("running"));
            then(hub);
        }
    };
    check(short_of_quota, free_then(|hub| hub.apply(&deployment("w00"), "spec: {replicas: 9}")), "running w00 w01");
    check(short_of_quota, free_then(|hub| hub.delete(&deployment("w00"))), "running w00 w01");
}

#[test]
fn a_report_of_capacity_wakes_only_those_whose_room_it_changes() {
    check(short_of_quota, |hub| report_capacity(hub, "a", "cpu: 99"), "");
    check(short_of_room, |hub| report_capacity(hub, "b", "cpu: 99"), "");
    check(short_of_room, |hub| report_capacity(hub, "a", "memory: 1Gi"), "");
    check(short_of_room, |hub| report_capacity(hub, "a", "cpu: 99"), "all");
}

#[test]
fn an_edit_of_a_policy_replans_only_what_its_labels_select() {
    const ONE: &str =
        "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, labelSelector: {matchLabels: {app: w01}}}]";
    const RELABEL: &str = "overrideRules: [{overriders: {labelsOverrider: [{operator: add, value: {app: w01}}]}}]";
    let placed = |count| hub(IN_A, None, "replicas: 1", count);
    check(placed, |hub| hub.set_policy("shop/other", ONE), "w01");
    check(placed, |hub| hub.set_override(Key::new(NAMESPACE, "o"), Some(ONE)), "w01");
    let after_relabelling = |hub: &mut Hub| {
        hub.set_override(Key::cluster("relabel"), Some(RELABEL));
        catch_up(hub);
        hub.set_override(Key::new(NAMESPACE, "o"), Some(ONE));
    };
    check(placed, after_relabelling, "running all");
}

#[test]
fn the_nearest_policy_is_found_among_a_few() {
    let policies = |count: usize| -> Policies {
        let one = |number: usize| {
            let kind = ["Deployment", "deployment", "StatefulSet"][number % 3];
            let identity = match number % 4 {
                0 => format!("name: n{number}"),
                1 => format!("labelSelector: {{matchLabels: {{app: n{number}}}}}"),
                2 => format!("name: n{number}, namespace: s{}", number % 7),
                _ => format!("labelSelector: {{matchLabels: {{app: n{number}, tier: db}}}}"),
            };
            let key =
                if number.is_multiple_of(11) { format!("p{number}") } else { format!("s{}/p{number}", number % 5) };
            Arc::new(policy(&key, &format!("resourceSelectors: [{{apiVersion: apps/v1, kind: {kind}, {identity}}}]")))
        };
        (0..count).map(one).collect()
    };
    for policies in [30, 600].map(policies) {
        let near_misses = NearMisses::of(&policies);
        for number in 0..60 {
            let metadata = format!("namespace: s{}, name: n{number}, labels: {{app: n{}}}", number % 6, number / 2);
            let template = Template::of(&object(&format!("metadata: {{{metadata}}}")));
            if claim(&template, &policies).policy.is_none() {
                assert_eq!(near_misses.nearest(&template), nearest(&template, &policies), "{metadata}");
                assert!(near_misses.candidates(&template).len() <= 30);
            }
        }
    }
}
