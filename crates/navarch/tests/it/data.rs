//! A mistake destroys nothing: released data, the brake, `prune`, and dry runs that say so.

use serde_json::{Value, json};

use crate::harness::{
    Api, Namespace, any_policy, bare, config_map, deployment_with, eventually_eq, only, policy, shared, yaml,
};

const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: disk},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
const MOUNT: &str = "{volumes: [{name: disk, persistentVolumeClaim: {claimName: disk}}]}";

fn is_released(object: &Value) -> bool {
    object["metadata"]["labels"]["navarch.io/released"] == "true" && object["metadata"]["deletionTimestamp"].is_null()
}

fn is_managed(object: &Value) -> bool {
    object["metadata"]["labels"]["karmada.io/managed"] == "true" && !is_released(object)
}

/// A member without the controller that takes a claim's finalizer off only marks it.
#[track_caller]
fn wait_deleted(member: &Api, kind: &str, name: &str) {
    let is_deleted = || Ok(member.find(kind, name)?.is_none_or(|it| it["metadata"]["deletionTimestamp"].is_string()));
    eventually_eq(&format!("{kind} {name} to be deleted"), true, is_deleted);
}

/// `KIND/NAME STATE ACTION` for each object of the test's namespace.
fn prune(test: &Namespace, args: &[&str]) -> Vec<String> {
    let result = test.fleet.navarch(&[&["prune", "-o", "json", "-n", &test.name], args].concat()).json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let row = |it: &Value| {
        format!("{}/{} {} {}", text(&it["kind"]), text(&it["name"]), text(&it["state"]), text(&it["action"]))
    };
    result["objects"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_claim_is_released_taken_back_and_deleted_only_with_its_template_or_by_name() {
    let test = shared().namespace("claim");
    let place = |member| test.hub.apply(&policy("disk", "PersistentVolumeClaim", &only(member)));
    test.hub.apply(CLAIM);
    place("member1");
    let uid = test.member(1).wait_for("persistentvolumeclaim", "disk", is_managed)["metadata"]["uid"].clone();
    let wait = |holds: fn(&Value) -> bool| {
        assert_eq!(test.member(1).wait_for("persistentvolumeclaim", "disk", holds)["metadata"]["uid"], uid);
    };
    place("member2");
    wait(is_released);
    place("member1");
    wait(is_managed);
    test.member(2).wait_for("persistentvolumeclaim", "disk", is_released);

    let name = navarch_api::names::work_name("PersistentVolumeClaim", &test.name, "disk");
    let version = || {
        let metadata = test.hub.work("member1", &name).unwrap()["metadata"].take();
        (metadata["deletionTimestamp"].is_null() && !metadata.is_null())
            .then(|| json!([metadata["uid"], metadata["generation"]]))
    };
    let deleted = version().unwrap();
    crate::harness::eventually("the Work's deletion", || test.hub.try_delete_work("member1", &name));
    crate::harness::eventually_eq("a new Work", true, || Ok(version().is_some_and(|it| it != deleted)));
    wait(is_managed);

    test.hub.delete("persistentvolumeclaim", "disk");
    wait_deleted(test.member(1), "persistentvolumeclaim", "disk");
    assert_eq!(prune(&test, &["member2", "--yes"]), ["PersistentVolumeClaim/disk Released keep"]);
    test.fleet.navarch(&["prune", "member2", "pvc/disk", "-n", &test.name]).fails(2, "pass --yes");
    assert!(is_released(&test.member(2).get("persistentvolumeclaim", "disk").unwrap()));
    assert_eq!(prune(&test, &["member2", "pvc/disk", "--yes"]), ["PersistentVolumeClaim/disk Released deleted"]);
    wait_deleted(test.member(2), "persistentvolumeclaim", "disk");
}

#[test]
fn a_stateful_set_that_moves_leaves_its_claims_and_what_they_need() {
    let test = bare();
    let test = test.namespace("stateful");
    let place = |member: &str| {
        let terms = format!("{{propagateDeps: true, placement: {{clusterAffinity: {{clusterNames: [{member}]}}}}}}");
        test.hub.apply(&policy("sets", "apps/v1: StatefulSet", &terms))
    };
    let claim = |name: &str| CLAIM.replace("name: disk", &format!("name: {name}"));
    for (name, when_deleted) in [("keeps", "Retain"), ("drops", "Delete")] {
        let pod = format!("{{containers: [{{name: app, image: app, envFrom: [{{configMapRef: {{name: {name}}}}}]}}]}}");
        let mut set = yaml(&deployment_with(name, 0, &pod));
        set["kind"] = json!("StatefulSet");
        set["spec"]["volumeClaimTemplates"] = json!([yaml(&claim("data"))]);
        set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": when_deleted});
        test.hub.apply(&config_map(name, "{}"));
        test.hub.apply(&set.to_string());
    }
    let report_ready = |member| {
        for name in ["keeps", "drops"] {
            let copy = test.member(member).wait_for("statefulset", name, is_managed);
            let status = json!({"replicas": 0, "observedGeneration": copy["metadata"]["generation"]});
            test.member(member).patch_status("statefulset", name, status);
        }
    };
    place("member1");
    report_ready(1);
    test.member(1).apply(&claim("data-keeps-0"));

    place("member2");
    report_ready(2);
    let released = ["ConfigMap/drops", "PersistentVolumeClaim/data-keeps-0", "StatefulSet/drops"];
    eventually_eq("what is released", released.map(|it| format!("{it} Released keep")), || {
        let mut rows = prune(&test, &["member1", "--dry-run"]);
        rows.sort();
        Ok(rows)
    });
    test.member(1).wait_gone("configmap", "keeps");

    place("member1");
    report_ready(1);
    assert!(!is_released(&test.member(1).get("persistentvolumeclaim", "data-keeps-0").unwrap()));

    test.hub.delete("statefulset", "keeps");
    test.member(1).wait_gone("statefulset", "keeps");
    assert!(!is_released(&test.member(1).get("persistentvolumeclaim", "data-keeps-0").unwrap()));
}

#[test]
fn a_namespace_or_a_crd_stays_for_what_others_have_put_in_it() {
    let test = shared().namespace("occupied");
    let (group, kind) = (format!("{}.example.com", test.name), format!("widgets.{}.example.com", test.name));
    let version = "{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}";
    test.hub.apply(&format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {kind}}},
          spec: {{group: {group}, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, versions: [{version}]}}}}"
    ));
    let selector = format!("apiextensions.k8s.io/v1: CustomResourceDefinition/{kind}");
    test.hub.apply(&any_policy("ClusterPropagationPolicy", &test.name, &selector, "{}"));
    test.hub.apply(&config_map("kept", "{}"));
    test.hub.apply(&policy(
        "kept",
        "ConfigMap/kept",
        "{preserveResourcesOnDeletion: true, placement: {clusterAffinity: {clusterNames: [member2]}}}",
    ));
    test.hub.apply(&deployment_with("web", 1, "{}"));
    test.hub.apply(&policy("web", "Deployment", "{}"));
    test.wait_placed("deployment", "web", "member1=1 member2=1 member3=1");
    test.wait_placed("configmap", "kept", "member2");
    test.wait_placed("customresourcedefinition", &kind, "member1 member2 member3");
    let theirs = format!("{{apiVersion: {group}/v1, kind: Widget, metadata: {{name: theirs}}}}");
    crate::harness::eventually("the kind to be served", || test.member(1).try_apply(&theirs));

    test.hub.delete("customresourcedefinition", &kind);
    test.hub.delete("namespace", &test.name);
    test.member(1).wait_for("customresourcedefinition", &kind, is_released);
    test.member(2).wait_gone("customresourcedefinition", &kind);
    for member in [1, 2] {
        test.member(member).wait_for("namespace", &test.name, is_released);
    }
    wait_deleted(test.member(3), "namespace", &test.name);
    assert_eq!(prune(&test, &["member2", "--data", "--yes"]), [format!("Namespace/{} Released keep", test.name)]);
    let named = format!("namespace/{}", test.name);
    assert_eq!(prune(&test, &["member2", &named, "--dry-run"]), [format!("Namespace/{} Released keep", test.name)]);
    test.fleet.navarch(&["prune", "member2", &named, "--yes"]).fails(1, "1 of the named objects stay");
    test.fleet.navarch(&["prune", "member2", "--cluster-context=member1"]).fails(2, "another cluster than member2");
    test.member(2).delete("configmap", "kept");
    assert_eq!(prune(&test, &["member2", "--data", "--yes"]), [format!("Namespace/{} Released deleted", test.name)]);
    test.member(1).get(&kind, "theirs").unwrap();
}

#[test]
fn a_mistyped_label_is_held_until_it_is_undone_or_confirmed() {
    let fleet = bare();
    let test = fleet.namespace("brake");
    let label = |member: &str, value: &str| {
        test.hub.kubectl(&["label", "--overwrite", "cluster", member, &format!("{}{value}", test.name)])
    };
    for member in ["member1", "member2"] {
        label(member, "=prod").ok();
    }
    let terms =
        format!("{{placement: {{clusterAffinity: {{labelSelector: {{matchLabels: {{{}: prod}}}}}}}}}}", test.name);
    test.hub.apply(&policy("settings", "ConfigMap", &terms));
    test.hub.apply(&policy("disk", "PersistentVolumeClaim", &terms));
    test.hub.apply(CLAIM);
    (0..21).for_each(|number| drop(test.hub.apply(&config_map(&format!("settings-{number}"), "{}"))));
    let versions = |member| -> anyhow::Result<Vec<Value>> {
        let copies = test.member(member).select("configmap", "karmada.io/managed")?;
        Ok(copies.into_iter().map(|it| it["metadata"]["resourceVersion"].clone()).collect())
    };
    eventually_eq("the copies", [21, 21], || Ok([versions(1)?.len(), versions(2)?.len()]));
    test.wait_placed("persistentvolumeclaim", "disk", "member1 member2");
    let before = versions(1).unwrap();
    let wait_held =
        |count| eventually_eq("the held objects", count, || Ok(prune(&test, &["member1", "--dry-run"]).len()));

    let warned = label("member1", "=prdo");
    assert!(warned.stderr.contains("would take 22 objects out of member1"), "{}", warned.stderr);
    wait_held(22);
    assert!(fleet.navarch(&["status"]).ok().contains("navarch prune member1"));
    assert!(
        fleet.navarch(&["explain", "configmap/settings-0", "-n", &test.name]).ok().contains("navarch prune member1")
    );
    assert!(test.hub.within("default").wait_event("member1", "RemovalHeld").contains("22 objects"));
    test.hub.kubectl(&["delete", "resourcebindings", "--all"]).ok();
    wait_held(22);
    label("member1", "=prod").ok();
    wait_held(0);
    assert_eq!(versions(1).unwrap(), before);

    label("member1", "=test").ok();
    wait_held(22);
    let pruned = prune(&test, &["member1", "--yes"]);
    assert_eq!(pruned.iter().filter(|row| row.ends_with("Held deleted")).count(), 21, "{pruned:?}");
    assert_eq!((versions(1).unwrap().len(), versions(2).unwrap().len()), (0, 21));
    assert_eq!(prune(&test, &["member1", "--data", "--yes"]), ["PersistentVolumeClaim/disk Released deleted"]);

    test.hub.kubectl(&["delete", "configmap,persistentvolumeclaim", "--all", "--wait=false"]).ok();
    eventually_eq("the copies to go", 0, || Ok(versions(2)?.len()));
    for member in ["member1", "member2"] {
        label(member, "-").ok();
    }
}

#[test]
fn dry_runs_say_what_is_deleted_and_what_is_released() {
    let test = shared().namespace("outlook");
    let terms = |second: &str| {
        let terms = ["member1", second].map(|name| format!("{{affinityName: {name}, clusterNames: [{name}]}}"));
        format!("{{propagateDeps: true, placement: {{clusterAffinities: [{}]}}}}", terms.join(", "))
    };
    test.hub.apply(CLAIM);
    test.hub.apply(&deployment_with("db", 1, MOUNT));
    test.hub.apply(&policy("db", "Deployment", &terms("member2")));
    test.hub.wait_binding("db-deployment", "FullyApplied", "True", "");
    let ours = |command: &str| {
        let printed = test.fleet.navarch(&[command, "member1", "--dry-run"]).ok().replace(&test.name, "NS");
        Vec::from_iter(
            printed
                .lines()
                .filter(|line| line.contains(" NS"))
                .map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
        )
    };
    let (deleted, released) = ("delete Deployment NS/db", "release PersistentVolumeClaim NS/disk it holds data");
    assert_eq!(ours("drain"), [deleted, released]);
    assert_eq!(ours("unjoin"), [deleted, "release Namespace NS it holds data", released]);

    let mut command = test.fleet.navarch_command();
    command.args(["plan", "--live", "-o", "json", "-n", &test.name, "-f", "-"]);
    let plan = crate::harness::run(&mut command, &policy("db", "Deployment", &only("member1"))).json();
    let change = &plan["unclaimed"][0]["changes"][0];
    assert_eq!(json!([change["action"], change["why"]["reason"]]), json!(["Release", "HoldsData"]), "{plan}");
}
