//! What binding writes, and what it leaves to others.

use navarch_api::binding::Binding;
use navarch_planner::{Policies, Shape, Template, bind, claim};
use serde_json::{Value, json};

use crate::fixture::{object, policy, yaml};

fn bound(fields: &str, key: &str, spec: &str, existing: Option<&Binding>) -> Binding {
    let shape = Shape { replicas: Some(3), ..Shape::default() };
    bind(&Template::of(&object(fields)), &policy(key, spec), shape, Some(7), existing, "new-id")
}

#[test]
fn a_new_binding_has_karmadas_fields() {
    let fields = "metadata: {uid: u, resourceVersion: '5', labels: {app: x}}";
    let spec = "conflictResolution: Overwrite, propagateDeps: true, suspension: {dispatching: true},
        placement: {workloadAffinity: {affinity: {groupByLabelKey: app}, antiAffinity: {groupByLabelKey: absent}}}";
    let mut found = json!(bound(fields, "shop/p", spec, None));
    found["metadata"]["annotations"].as_object_mut().unwrap().remove("navarch.io/template-digest").unwrap();
    found["spec"].as_object_mut().unwrap().remove("placement").unwrap();
    let expected = "apiVersion: work.karmada.io/v1alpha2, kind: ResourceBinding,
        metadata: {namespace: shop, name: web-deployment, finalizers: [karmada.io/binding-controller],
          labels: {propagationpolicy.karmada.io/permanent-id: id-p,
            resourcebinding.karmada.io/permanent-id: new-id},
          annotations: {propagationpolicy.karmada.io/namespace: shop, propagationpolicy.karmada.io/name: p},
          ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: u,
            controller: true, blockOwnerDeletion: true}]},
        spec: {resource: {apiVersion: apps/v1, kind: Deployment, namespace: shop, name: web, uid: u,
            resourceVersion: '5'},
          replicas: 3, conflictResolution: Overwrite, propagateDeps: true, schedulerName: default-scheduler,
          suspension: {dispatching: true}, schedulePriority: {priority: 7}, preserveResourcesOnDeletion: false,
          workloadAffinityGroups: {affinityGroup: app=x}}";
    assert_eq!(found, yaml::<Value>(expected));
}

#[test]
fn the_resource_version_moves_only_with_a_users_change() {
    let first = bound("metadata: {resourceVersion: '5'}", "p", "", None);
    assert_eq!(bound("metadata: {resourceVersion: '6'}, status: {replicas: 1}", "p", "", Some(&first)), first);
    let edited = bound("metadata: {resourceVersion: '7'}, spec: {paused: true}", "p", "", Some(&first));
    assert_eq!(edited.spec.resource.resource_version, "7");
}

#[test]
fn what_others_wrote_is_kept_and_the_old_claim_is_not() {
    let mut old = bound("", "first", "suspension: {dispatching: true}", None);
    old.metadata
        .labels
        .as_mut()
        .unwrap()
        .extend(yaml::<navarch_api::Labels>("team: red, resourcebinding.karmada.io/permanent-id: old"));
    old.spec.clusters = vec![yaml("name: a, replicas: 3")];
    old.spec.required_by = vec![yaml("name: parent")];
    old.spec.suspension.as_mut().unwrap().scheduling = true;

    let new = bound("", "shop/second", "", Some(&old));
    let labels =
        "team: red, resourcebinding.karmada.io/permanent-id: old, propagationpolicy.karmada.io/permanent-id: id-second";
    assert_eq!(*new.labels(), yaml::<navarch_api::Labels>(labels));
    assert_eq!((&new.spec.clusters, &new.spec.required_by), (&old.spec.clusters, &old.spec.required_by));
    assert_eq!(new.spec.suspension, Some(yaml("scheduling: true")));
}

#[test]
fn a_released_claim_is_a_merge_patch_for_the_binding() {
    let changes = claim(&Template::of(&object("")), &Policies::default()).binding_changes(&bound("", "p", "", None));
    let patch = "labels: {clusterpropagationpolicy.karmada.io/permanent-id: null},
        annotations: {clusterpropagationpolicy.karmada.io/name: null}";
    assert_eq!(json!(changes), yaml::<Value>(patch));
}

#[test]
fn a_binding_has_only_the_new_spellings_of_purge_mode() {
    for (old, new) in [("Immediately", "Directly"), ("Graciously", "Gracefully"), ("Never", "Never")] {
        let binding = bound("", "shop/p", &format!("failover: {{application: {{purgeMode: {old}}}}}"), None);
        assert_eq!(json!(binding.spec.failover)["application"]["purgeMode"], new);
    }
}
