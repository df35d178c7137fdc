//! `navarch migrate`, on a hub that holds what a stopped Karmada leaves behind.

pub mod karmada;
mod services;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

const TRACKING: &str = "argocd.argoproj.io/tracking-id";
const DIVIDED: &str =
    "{placement: {replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Weighted}}}";
const LAZY: &str = "{activationPreference: Lazy, placement: {clusterAffinity: {clusterNames: [member1]}}}";

#[test]
fn flags_that_name_no_place_or_contradict_each_other_are_bad_input() {
    navarch(&["migrate", "--yes"]).fails(2, "say where navarch is to run");
    navarch(&["migrate", "--check", "--rollback"]).fails(2, "cannot be used with");
    navarch(&["migrate", "--local", "a", "--image", "b"]).fails(2, "cannot be used with");
}

#[test]
fn only_a_karmada_hub_is_taken_over() {
    let fleet = shared();
    fleet.navarch(&["migrate", "--check"]).fails(2, "navarch already runs the hub");
    fleet.navarch(&["migrate", "--rollback", "--yes"]).fails(2, "was not taken over");
    fleet.navarch(&["migrate", "--check", "--context", "member1"]).fails(2, "is not a Karmada hub");
}

#[test]
fn a_hub_is_taken_over_without_a_write_to_its_members_and_given_back() {
    let (serve, fleet) = (Fleet::unstarted(), Fleet::unstarted());
    fleet.up(&["--members", "2", "--no-nodes"]).ok();
    let test = fleet.namespace("shop");
    fleet.kill("navarch");
    store_workloads(&test);
    let (dir, hub) = (serve.dir.to_str().unwrap(), &test.hub);
    let take_over = ["migrate", "--yes", "--local", dir];
    let (karmadas, mut before) = (wiring(hub), copies(&test));
    let shared_services = services::copies(&test);

    // Nothing is changed by a check, by a refusal for the Lease, or without consent.
    karmada::lead(hub, "scheduler-0");
    let checked = fleet.navarch(&["migrate", "--check"]);
    for expected in
        ["MultiClusterIngress", "Lease karmada-system/karmada-scheduler", "- data.old: \"1\"", ": 1 would change"]
    {
        assert!(checked.stdout.contains(expected), "{expected}: {checked:#?}");
    }
    checked.fails(1, "1 not honoured, 1 to change");
    fleet.navarch(&take_over).fails(1, "still hold their leases");
    karmada::lead(hub, "");
    fleet.navarch(&["migrate", "--local", dir]).fails(2, "pass --yes");
    assert_eq!((wiring(hub), serve.dir.exists()), (karmadas.clone(), false));

    // Its registries would be lost.
    hub.apply(
        "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1alpha1.search.karmada.io},
          spec: {group: search.karmada.io, version: v1alpha1, groupPriorityMinimum: 2000, versionPriority: 10,
            insecureSkipTLSVerify: true, service: {namespace: karmada-system, name: karmada-search}}}",
    );
    fleet.navarch(&take_over).fails(1, "start karmada-search, so that its ResourceRegistries can be copied");
    hub.delete("apiservice", "v1alpha1.search.karmada.io");

    // One run is killed half way, and the next carries on.
    let mut run = fleet.navarch_command().args(take_over).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(run.stderr.take().unwrap()).lines().any(|line| line.unwrap().starts_with("Adopting")));
    run.kill().and_then(|()| run.wait()).unwrap();
    fleet.navarch(&take_over).ok();
    let backups = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let backups: Vec<_> = backups.filter(|path| path.to_string_lossy().contains("karmada-backup-")).collect();
    let [backup] = &backups[..] else { panic!("{backups:?}") };
    assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fs::read_to_string(backup).unwrap().contains(r#""name":"propagationpolicy.karmada.io""#));
    assert_eq!(
        hub.within("karmada-system").get("lease", "karmada-scheduler").unwrap()["spec"]["holderIdentity"],
        "navarch-migrate"
    );
    serve.up(&[]).fails(2, "was taken over");

    // Only the edit that Karmada never delivered reaches a member.
    for binding in
        ["web-deployment", "settings-configmap", "pending-configmap", "released-deployment", "lazy-deployment"]
    {
        hub.wait_binding(binding, "FullyApplied", "True", "");
    }
    hub.wait_binding("whole-gadget", "FullyApplied", "True", "");
    hub.wait_binding("idle-deployment", "FullyApplied", "False", "no cluster");
    let pending = test.member(1).wait_for("configmap", "pending", |copy| copy["data"] == json!({"new": "1"}));
    let autoscaler = hub.wait_for("fhpa", "web", |it| it["status"]["observedGeneration"] == 1);
    assert_eq!(autoscaler["status"]["desiredReplicas"], 4);
    before.insert("member1/pending".into(), pending["metadata"]["resourceVersion"].clone());
    assert_eq!(copies(&test), before);
    services::check(&test, &shared_services);
    fleet.navarch(&["doctor"]).ok();

    // What Karmada wrote follows the template, and what someone added since stays.
    test.member(2).patch("configmap", "settings", json!({"data": {"theirs": "1"}}));
    hub.patch("configmap", "settings", json!({"data": {"a": null}}));
    test.member(2).wait_for("configmap", "settings", |copy| copy["data"] == json!({"b": "2", "theirs": "1"}));
    hub.patch("deployment", "web", json!([{"op": "remove", "path": "/spec/template/spec/containers/0/env"}]));
    let web = test
        .member(1)
        .wait_for("deployment", "web", |web| web["spec"]["template"]["spec"]["containers"][0]["env"].is_null());
    assert_eq!((&web["spec"]["replicas"], &web["metadata"]["annotations"][TRACKING]), (&json!(3), &Value::Null));
    hub.patch("configmap", "waiting", json!({"data": {"a": "2"}}));
    test.wait_placed("configmap", "waiting", "member1");
    hub.patch("deployment", "idle", json!({"spec": {"replicas": 2}}));
    test.wait_placed("deployment", "idle", "member1=1 member2=1");
    hub.delete("deployment", "released");
    test.wait_placed("deployment", "released", "");

    // Karmada must find a Work for every copy, also if they have been shared since.
    let count = |kind: &str| Ok(hub.within("").list(kind)?.len());
    eventually_eq("the deleted Works to go", true, || {
        Ok(hub.within("").list("work")?.iter().all(|work| work["metadata"]["deletionTimestamp"].is_null()))
    });
    let works = count("work").unwrap();
    hub.try_share_works("always").unwrap();
    eventually_eq("the Works to be shared", 0, || count("work"));
    hub.apply(&crate::search::registry("nodes", "", "{apiVersion: v1, kind: Node}"));
    let rolled_back = fleet.navarch(&["migrate", "--rollback", "--yes"]);
    assert!(rolled_back.stderr.contains("no karmada-search answers"), "{rolled_back:?}");
    rolled_back.ok();
    assert_eq!(count("work").unwrap(), works);
    assert_eq!((wiring(hub), serve.pids().len()), (karmadas, 0));
    assert!(hub.within("karmada-system").find("lease", "karmada-scheduler").unwrap().is_none());
    assert!(fleet.navarch(&["migrate", "--rollback", "--yes"]).ok().contains("nothing to roll back"));

    // Nothing serves the Clusters now, and they are still there for the next takeover.
    let before = copies(&test);
    hub.delete("multiclusteringress", "web");
    let checked = fleet.navarch(&["migrate", "--check"]);
    assert!(checked.stdout.contains("No member object could be compared"));
    checked.fails(1, "nothing was compared");
    fleet.navarch(&take_over).ok();
    hub.wait_for("resourceregistry", "nodes", |_| true);
    hub.apply(&config_map("later", "{a: b}"));
    hub.apply(&policy("later", "ConfigMap/later", "{}"));
    test.wait_placed("configmap", "later", "member1 member2");
    assert!(before.iter().all(|(name, version)| copies(&test)[name] == *version));
}

fn store_workloads(test: &Namespace) {
    let hub = &test.hub;
    karmada::remove_webhooks(hub);
    services::store(test);
    let store = |name: &str, selector: &str, terms: &str| karmada::store_policy(hub, &policy(name, selector, terms));

    // navarch would divide it evenly.
    let mut web = yaml(&deployment_with(
        "web",
        4,
        "{containers: [{name: app, image: 'example.com/app:1', env: [{name: A, value: a}]}]}",
    ));
    web["metadata"]["annotations"] = json!({TRACKING: "shop:apps/Deployment:shop/web"});
    karmada::deliver(test, &web.to_string(), &store("web", "Deployment/web", DIVIDED), &[(1, 3), (2, 1)]);

    let both = store("settings", "ConfigMap/settings", &only("member1, member2"));
    karmada::deliver(test, &config_map("settings", "{a: '1', b: '2'}"), &both, &[(1, 0), (2, 0)]);

    // Karmada takes a workload at zero out of every cluster, and navarch would give it to each.
    karmada::deliver(test, &deployment("idle", 0), &store("idle", "Deployment/idle", DIVIDED), &[]);

    // Karmada has no rule for this kind and copies it whole, and navarch would divide it by its scale subresource.
    for api in test.members.iter().chain([hub]) {
        api.apply(
            "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.example.com},
              spec: {group: example.com, scope: Namespaced, names: {kind: Gadget, plural: gadgets},
                versions: [{name: v1, served: true, storage: true,
                  subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}},
                  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}",
        );
        eventually("Gadgets to be served", || api.list("gadgets"));
    }
    let gadget = "{apiVersion: example.com/v1, kind: Gadget, metadata: {name: whole}, spec: {size: 4}}";
    karmada::deliver(test, gadget, &store("whole", "example.com/v1: Gadget", DIVIDED), &[(1, 0), (2, 0)]);

    // Edited after Karmada stopped.
    let one = store("pending", "ConfigMap/pending", &only("member1"));
    karmada::deliver(test, &config_map("pending", "{old: '1', new: '1'}"), &one, &[(1, 0)]);
    hub.patch("configmap", "pending", json!({"data": {"old": null}}));

    // Its policy was deleted, which took the claim off the template and the binding, and not off the Work.
    karmada::deliver(
        test,
        &deployment("released", 1),
        &store("gone", "Deployment/released", &only("member2")),
        &[(2, 1)],
    );
    hub.patch("propagationpolicy", "gone", json!({"metadata": {"finalizers": null}}));
    hub.delete("propagationpolicy", "gone");
    let unclaim = json!({"metadata": {"labels": {"propagationpolicy.karmada.io/permanent-id": null}, "annotations": {
        "propagationpolicy.karmada.io/namespace": null, "propagationpolicy.karmada.io/name": null}}});
    hub.patch("deployment", "released", unclaim.clone());
    hub.patch("resourcebinding", "released-deployment", unclaim);

    // Two changes of Lazy policies wait for their templates: a move, and a first delivery.
    karmada::deliver(test, &deployment("lazy", 1), &store("lazy", "Deployment/lazy", LAZY), &[(1, 1)]);
    hub.patch("propagationpolicy", "lazy", json!({"spec": yaml(&only("member2"))}));
    karmada::store_claimed(hub, &config_map("waiting", "{a: '1'}"), &store("waiting", "ConfigMap/waiting", LAZY));

    hub.apply(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: multiclusteringresses.networking.karmada.io},
          spec: {group: networking.karmada.io, scope: Namespaced, names: {kind: MultiClusterIngress, plural: multiclusteringresses},
            versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
---
{apiVersion: networking.karmada.io/v1alpha1, kind: MultiClusterIngress, metadata: {name: web}}
---
{apiVersion: autoscaling.karmada.io/v1alpha1, kind: FederatedHPA, metadata: {name: web},
 spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
    );
    karmada::install(hub);
}

/// The version of each copy.
fn copies(test: &Namespace) -> BTreeMap<String, Value> {
    let mut versions = BTreeMap::new();
    for (member, kind) in
        test.members.iter().flat_map(|member| ["configmap", "deployment", "gadget"].map(|kind| (member, kind)))
    {
        for copy in member.select(kind, "karmada.io/managed").unwrap() {
            let name = format!("{}/{}", member.name, copy["metadata"]["name"].as_str().unwrap());
            versions.insert(name, copy["metadata"]["resourceVersion"].clone());
        }
    }
    versions
}

/// The objects that a takeover replaces, less what the server sets.
pub fn wiring(hub: &Api) -> Vec<Option<Value>> {
    let objects = [
        ("mutatingwebhookconfiguration", "mutating-config"),
        ("validatingwebhookconfiguration", "validating-config"),
        ("apiservice", "v1alpha1.cluster.karmada.io"),
        ("apiservice", "v1alpha1.search.karmada.io"),
        ("apiservice", "v1beta1.metrics.k8s.io"),
        ("apiservice", "v1beta2.custom.metrics.k8s.io"),
        ("service", "karmada-aggregated-apiserver"),
        ("crd", "resourcebindings.work.karmada.io"),
        ("clusterrolebinding", "system:karmada:agent-bootstrap"),
        ("clusterrolebinding", "system:navarch"),
        ("serviceaccount", "navarch"),
        ("secret", "navarch-migration"),
    ];
    let content = |mut object: Value| {
        let metadata = object["metadata"].take();
        let mut managers = metadata["managedFields"].as_array().cloned().unwrap_or_default();
        managers.retain(|entry| entry["subresource"].is_null());
        // The server ignores a write that changes only these times.
        managers.iter_mut().for_each(|entry| entry["time"] = Value::Null);
        object["status"] = json!([metadata["labels"], metadata["annotations"], managers]);
        object
    };
    objects.iter().map(|(kind, name)| hub.within("karmada-system").find(kind, name).unwrap().map(content)).collect()
}
