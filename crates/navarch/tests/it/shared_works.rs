//! SharedWorks on a real hub, whose setting is lowered so that three members count as many.

use navarch_membership::works::Wanted;
use serde_json::{Value, json};

use crate::harness::{
    Fleet, Namespace, any_policy, condition, config_map, deployment, eventually, eventually_eq, http_get, only, policy,
};

const OVERRIDE: &str = "{overrideRules: [{targetCluster: {clusterNames: [member2]}, overriders: {labelsOverrider: \
                        [{operator: add, value: {tier: gold}}]}}]}";
const SECRET: &str = "{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {password: hunter2}}";
const COPIES: [(&str, &str); 4] = [("deployment", "web"), ("secret", "key"), ("configmap", "bulky"), ("namespace", "")];

#[test]
fn works_change_form_unseen_and_end_in_either() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "3", "--no-nodes"]).ok();
    let system = fleet.hub().get("namespace", "karmada-system").unwrap();
    assert_eq!(system["metadata"]["annotations"]["navarch.io/share-works"], "16");
    let test = fleet.namespace("shared");
    deliver(&test);
    // Four objects and the impersonator's two, in three members.
    wait_forms(&test, 18, 0);

    let before = versions(&test);
    for (setting, works, shared) in [("2", 0, 6), ("never", 18, 0), ("always", 0, 6)] {
        test.hub.try_share_works(setting).unwrap();
        wait_forms(&test, works, shared);
    }
    assert_eq!(versions(&test), before);
    refuses_mistakes(&test);
    shows_manifests(&test);

    eventually_eq("every answer to be stored", true, || {
        let works = test.hub.works(Wanted::Labelled(""))?;
        Ok(works.iter().all(|it| condition(it, "Applied")["observedGeneration"] == it["metadata"]["generation"]))
    });
    fleet.kill("navarch");
    fleet.up(&[]).ok();
    test.hub.patch("secret", "key", json!({"stringData": {"password": "new"}}));
    test.members
        .iter()
        .for_each(|member| drop(member.wait_for("secret", "key", |it| it["data"]["password"] == "bmV3")));
    test.member(1).patch("configmap", "bulky", json!({"data": {"text": "edited by hand"}}));
    test.member(1).wait_for("configmap", "bulky", |it| it["data"]["text"] != "edited by hand");
    assert_eq!(member_writes(&fleet), 4);

    test.hub.try_share_works("2").unwrap();
    test.hub.apply(&policy("configmap", "ConfigMap/bulky", &only("member1, member2")));
    test.wait_placed("configmap", "bulky", "member1 member2");
    wait_forms(&test, 2, 5);

    test.hub.try_share_works("always").unwrap();
    fleet.navarch(&["unjoin", "member3"]).ok();
    test.member(3).wait_gone("deployment", "web");
    test.hub.delete("namespace", &test.name);
    test.member(1).wait_gone("namespace", &test.name);
    wait_forms(&test, 0, 2);
}

fn deliver(test: &Namespace) {
    test.hub.apply(&any_policy("OverridePolicy", "gold", "Deployment", OVERRIDE));
    for selector in ["Deployment/web", "Secret/key", "ConfigMap/bulky"] {
        test.hub.apply(&policy(&selector.split('/').next().unwrap().to_lowercase(), selector, "{placement: {}}"));
    }
    for object in
        [deployment("web", 1), SECRET.to_owned(), config_map("bulky", &format!("{{text: {}}}", "x".repeat(50_000)))]
    {
        test.hub.apply(&object);
    }
    for binding in ["web-deployment", "key-secret", "bulky-configmap"] {
        test.hub.wait_binding(binding, "FullyApplied", "True", "");
    }
}

fn refuses_mistakes(test: &Namespace) {
    let refusal = test.hub.try_share_works("Always").unwrap_err().to_string();
    assert!(refusal.contains("must be always, never or a number"), "{refusal}");
    let name = navarch_api::names::work_name("Secret", &test.name, "key");
    let refusal = test.hub.try_delete("sharedwork", &name).unwrap_err().to_string();
    assert!(refusal.contains("delete the template or change its policy instead"), "{refusal}");
    let refusal = test.hub.try_patch("sharedwork", &name, json!({"spec": {"version": 9}})).unwrap_err().to_string();
    assert!(refusal.contains("navarch could not read its Works from this"), "{refusal}");
    let misspelt = json!({"metadata": {"annotations": {"navarch.io/shared-works": "always"}}});
    assert!(test.hub.try_patch("namespace", "karmada-system", misspelt).is_err());
    test.hub.patch("sharedwork", &name, json!({"metadata": {"labels": null, "finalizers": null}}));
    test.hub.wait_for("sharedwork", &name, |it| {
        it["metadata"]["finalizers"].is_array() && it["metadata"]["labels"].is_object()
    });
    let password = "/spec/work/spec/workload/manifests/0/data/password";
    test.hub.patch("sharedwork", &name, json!([{"op": "replace", "path": password, "value": "eA=="}]));
    test.hub.wait_for("sharedwork", &name, |it| it.pointer(password).unwrap() != "eA==");
    test.hub.kubectl(&["create", "clusterrolebinding", "team", "--clusterrole=admin", "--user=team"]).ok();
    assert!(test.hub.acting_as("team").list("sharedwork").unwrap_err().to_string().contains("forbidden"));
}

fn shows_manifests(test: &Namespace) {
    let show = |object: &str, cluster: &str| {
        test.fleet.navarch(&["manifest", object, "-n", &test.name, "--cluster", cluster, "-o", "json"])
    };
    assert_eq!(show("deploy/web", "member2").json()["metadata"]["labels"]["tier"], "gold");
    assert_eq!(show("deploy/web", "member1").json()["metadata"]["labels"]["tier"], Value::Null);
    assert_eq!(show("secret/key", "member1").json()["data"]["password"], "***");
    assert_eq!(show(&format!("ns/{}", test.name), "member3").json()["metadata"]["name"], test.name);
    assert!(show("deploy/absent", "member1").result().unwrap_err().to_string().contains("the hub sends no Deployment"));
    assert!(show("deploy/web", "member9").result().unwrap_err().to_string().contains("no cluster member9"));
}

#[track_caller]
fn wait_forms(test: &Namespace, works: usize, shared: usize) {
    let hub = test.hub.within("");
    eventually_eq("Works and SharedWorks", (works, shared), || {
        Ok((hub.list("work")?.len(), hub.list("sharedwork")?.len()))
    });
}

/// Of every copy, and how many writes members have been sent.
fn versions(test: &Namespace) -> (Vec<Value>, u64) {
    let copies = test.members.iter().flat_map(|member| {
        COPIES.map(|(kind, name)| member.get(kind, if name.is_empty() { &test.name } else { name }).unwrap())
    });
    (copies.map(|copy| copy["metadata"]["resourceVersion"].clone()).collect(), member_writes(test.fleet))
}

fn member_writes(fleet: &Fleet) -> u64 {
    let metrics = eventually("the metrics", || http_get(fleet.port("navarch-metrics"), "/metrics"));
    let counts = metrics.lines().filter(|line| line.starts_with("navarch_member_writes_total"));
    counts.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}
