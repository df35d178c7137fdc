//! Releases, as far as they need a server: admission, rights, CRDs, the command line, and Helm itself.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;
use crate::rollouts::{GATED, IMAGE};

const POLICIES: &str = include_str!("../../../../examples/shop-policies.yaml");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/shop");

fn release_policy(name: &str, terms: &str) -> String {
    format!("{{apiVersion: navarch.io/v1alpha1, kind: RolloutPolicy, metadata: {{name: {name}}}, spec: {{{terms}}}}}")
}

#[track_caller]
fn wait_release(hub: &Api, name: &str, revision: u32, phase: &str) -> Value {
    let is_there = |it: &Value| it["status"]["revision"] == revision && it["status"]["phase"] == phase;
    hub.wait_for("stagedrollout", &format!("{name}-release"), is_there)
}

#[test]
fn a_release_is_steered_by_its_name_its_objects_or_their_labels_and_its_history_names_who_asked() {
    let test = shared().namespace("release");
    test.hub.apply(&release_policy("all", &format!("release: {{groupByLabel: part-of, settleSeconds: 3}}, {GATED}")));
    test.hub.apply(&policy("all", "Deployment", &only("member1, member2")));
    for (name, release) in [("web", "shop"), ("api", "shop"), ("ledger", "bank")] {
        let mut object = yaml(&deployment(name, 1));
        object["metadata"]["labels"] = json!({"part-of": release, "team": "a"});
        test.hub.apply(&object.to_string());
    }
    test.rollout(&["status", "release/shop", "release/bank", "--timeout=100s"]).ok();
    test.rollout(&["status", "release/shpo"]).fails(1, "bank, shop");
    test.rollout(&["undo", "release/shop"]).fails(1, "no good revision before 1");

    ["web", "api"].iter().for_each(|name| test.set_image(name, "app:2"));
    wait_release(&test.hub, "shop", 2, "AwaitingApproval");
    let both = test.rollout(&["status", "deploy/web", "deploy/api", "-o", "json"]).json();
    assert_eq!(both["metadata"]["name"], "shop-release");
    let explained = test.fleet.navarch(&["explain", "deploy/api", "-n", &test.name]).ok();
    assert!(explained.contains("with release/shop") && explained.contains("waits for approval"), "{explained}");
    assert_eq!(test.rollout(&["pause", "-l", "team=a"]).ok().lines().count(), 2);
    test.rollout(&["resume", "deployments", "web", "ledger"]).ok();

    test.hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: ann}, \
         roleRef: {kind: ClusterRole, name: navarch-rollout-approver}, subjects: [{kind: User, name: ann}]}",
    );
    let forged =
        json!({"revision": 2, "action": "Approved", "stage": "rest", "user": "bob", "time": "2001-01-01T00:00:00Z"});
    let approval = json!({"spec": {"approvals": [{"revision": 2, "stage": "rest"}], "log": [forged]}});
    eventually("ann to approve", || {
        test.hub.acting_as("ann").try_patch("stagedrollout", "shop-release", approval.clone())
    });
    wait_release(&test.hub, "shop", 2, "Complete");
    test.rollout(&["abort", "release/shop"]).fails(1, "navarch rollout undo release/shop -n");
    test.rollout(&["undo", "release/shop"]).ok();
    for name in ["web", "api"] {
        test.wait_fields("deployment", name, IMAGE, "example.com/app:1 example.com/app:1 -");
    }
    let history = test.rollout(&["history", "release/shop"]).ok();
    for line in
        ["changed Deployment api: image app:2", "paused by", "approved for stage rest by ann at 20", "undone by"]
    {
        assert!(history.contains(line), "{history}");
    }
    assert!(!history.contains("bob") && !history.contains("2001"), "{history}");
}

#[test]
fn while_navarch_is_down_a_rollout_can_be_paused_but_in_nobody_elses_name() {
    let fleet = bare();
    let test = fleet.namespace("signed");
    test.hub.apply(&release_policy("shop", &format!("release: {{settleSeconds: 0}}, {GATED}")));
    test.hub.apply(&policy("all", "ConfigMap", &only("member1")));
    test.hub.apply(&config_map("settings", "{a: b}"));
    wait_release(&test.hub, "shop", 1, "Complete");
    fleet.kill("navarch");
    let log = |user: &str| json!({"spec": {"log": [{"revision": 1, "action": "Paused", "user": user}]}});
    let refusal = test.hub.try_patch("stagedrollout", "shop-release", log("bob")).unwrap_err();
    assert!(format!("{refusal:#}").contains("in your own name"), "{refusal:#}");
    test.rollout(&["pause", "release/shop"]).ok();
    assert!(test.hub.try_patch("stagedrollout", "shop-release", json!({"spec": {"log": null}})).is_err());
    fleet.up(&[]).ok();
    assert!(test.rollout(&["history", "release/shop"]).ok().contains("while navarch was down"));
}

#[test]
fn a_cycle_is_refused_and_a_policy_that_splits_an_application_draws_a_warning() {
    let test = shared().namespace("cycle");
    let after = |name: &str, other: &str| release_policy(name, &format!("release: {{after: [{other}]}}, {GATED}"));
    test.hub.apply(&after("api", "db"));
    let refusal = test.hub.try_apply(&after("db", "api")).unwrap_err();
    assert!(format!("{refusal:#}").contains("db after api after db"), "{refusal:#}");

    for name in ["web", "api"] {
        let mut object = yaml(&deployment(name, 1));
        object["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "shop"});
        test.hub.apply(&object.to_string());
    }
    let each =
        release_policy("each", &format!("resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}], {GATED}"));
    let applied = run(test.hub.kubectl_command().args(["apply", "-f", "-"]), &each);
    assert!(applied.stderr.contains("stages 2 objects of Helm release shop separately"), "{}", applied.stderr);
}

#[test]
fn a_teams_release_does_not_hold_back_what_the_team_may_not_write() {
    let test = shared().namespace("reach");
    test.hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: dev}, \
         roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: User, name: dev}]}",
    );
    let own = release_policy("shop", "release: {settleSeconds: 0}, stages: [{name: all}]");
    eventually("the team to write its policy", || test.hub.acting_as("dev").try_apply(&own));
    let quota = |pods| {
        format!("{{apiVersion: v1, kind: ResourceQuota, metadata: {{name: q}}, spec: {{hard: {{pods: '{pods}'}}}}}}")
    };
    test.hub.apply(&quota(5));
    test.hub.apply(&config_map("settings", "{a: b}"));
    test.hub.apply(&policy("quota", "ResourceQuota", &only("member1")));
    test.hub.apply(&policy("maps", "ConfigMap/settings", &only("member1")));
    wait_release(&test.hub, "shop", 1, "Complete");
    test.hub.acting_as("dev").patch("stagedrollout", "shop-release", json!({"spec": {"paused": true}}));
    test.hub.apply(&config_map("settings", "{a: c}"));
    test.hub.apply(&quota(1));
    wait_release(&test.hub, "shop", 2, "Paused");
    test.wait_fields("resourcequota", "q", "/spec/hard/pods", "1 - -");
    test.wait_fields("configmap", "settings", "/data/a", "b - -");
}

#[test]
fn an_add_on_moves_with_its_crd_and_its_rights() {
    let test = shared().namespace("add-on");
    let name = &test.name;
    let labels = format!("labels: {{add-on: {name}}}");
    let kinds = [
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
        ("rbac.authorization.k8s.io/v1", "ClusterRole"),
        (&format!("{name}.example.com/v1"), "Issuer"),
    ];
    let selectors = kinds.map(|(version, kind)| json!({"apiVersion": version, "kind": kind, "labelSelector": {"matchLabels": {"add-on": name}}}));
    let selectors = format!("resourceSelectors: {}", json!(selectors));
    let cluster_wide = |api: &str, kind: &str, spec: &str| {
        format!("{{apiVersion: {api}, kind: {kind}, metadata: {{name: {name}}}, spec: {{{selectors}, {spec}}}}}")
    };
    test.hub.apply(&cluster_wide(
        "navarch.io/v1alpha1",
        "ClusterRolloutPolicy",
        &format!("release: {{}}, stageFirstDelivery: true, {GATED}"),
    ));
    test.hub.apply(&cluster_wide(
        "policy.karmada.io/v1alpha1",
        "ClusterPropagationPolicy",
        "placement: {clusterAffinity: {exclude: [member3]}}",
    ));
    let crd = format!("issuers.{name}.example.com");
    test.hub.apply(&format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {crd}, {labels}}}, spec: {{
            group: {name}.example.com, scope: Namespaced, names: {{kind: Issuer, plural: issuers}}, versions: [{{name: v1,
            served: true, storage: true, schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    ));
    test.hub.apply(&format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: {name}, {labels}}}}}"
    ));
    let issuer = format!("{{apiVersion: {name}.example.com/v1, kind: Issuer, metadata: {{name: own, {labels}}}}}");
    eventually("the hub to serve the kind", || test.hub.try_apply(&issuer));

    let release = format!("release/{name}");
    eventually("the canary to have all three", || {
        let status = &test.rollout(&["status", &release, "-o", "json"]).json()["status"];
        let parts = status["revisions"].as_array().and_then(|all| all.last()?["parts"].as_array()).map(Vec::len);
        anyhow::ensure!(status["phase"] == "AwaitingApproval" && parts == Some(3), "{status}");
        Ok(())
    });
    assert!(test.member(1).find(&crd, "own").unwrap().is_some());
    assert!(
        test.member(2).find("crd", &crd).unwrap().is_none()
            && test.member(2).find("clusterrole", name).unwrap().is_none()
    );
    test.rollout(&["approve", &release]).ok();
    test.rollout(&["status", &release, "--timeout=100s"]).ok();
    assert!(test.member(2).find(&crd, "own").unwrap().is_some());

    [(crd.as_str(), "own"), ("crd", &crd), ("clusterrole", name)]
        .iter()
        .for_each(|(kind, name)| test.hub.delete(kind, name));
    test.member(2).wait_gone("clusterrole", name);
    ["clusterrolloutpolicy", "cpp"].iter().for_each(|kind| test.hub.delete(kind, name));
}

/// Each member's version of the chart's objects. A mix is joined by `+`.
fn versions(fleet: &Fleet) -> anyhow::Result<String> {
    let describe = |member: &Api| {
        let member = member.within("shop");
        let tag = |kind, name, image: &str| {
            let object = member.find(kind, name)?.unwrap_or_default();
            anyhow::Ok(
                object.pointer(image).and_then(Value::as_str).and_then(|it| it.rsplit(':').next()).map(str::to_owned),
            )
        };
        let report = format!("/spec/jobTemplate{IMAGE}");
        let fields = [
            ("deployment", "api", IMAGE),
            ("deployment", "web", IMAGE),
            ("cronjob", "report", &report),
            ("configmap", "settings", "/data/VERSION"),
        ];
        let tags: Vec<_> = fields.into_iter().map(|(kind, name, at)| tag(kind, name, at)).collect::<Result<_, _>>()?;
        let mut tags = Vec::from_iter(tags.into_iter().map(|tag| tag.unwrap_or("-".into())));
        tags.dedup();
        anyhow::Ok(tags.join("+"))
    };
    Ok(fleet.members().iter().map(describe).collect::<anyhow::Result<Vec<_>>>()?.join(" "))
}

/// How many pods each member has made for a Job, also one that is gone.
fn migrations(fleet: &Fleet, job: &str) -> Vec<usize> {
    let count = |member: &Api| {
        let events = member.within("shop").list("events").unwrap();
        events.iter().filter(|it| it["involvedObject"]["name"] == job && it["reason"] == "SuccessfulCreate").count()
    };
    fleet.members().iter().map(count).collect()
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_waits_for_the_waves_after_a_job_that_is_deleted_when_it_completes() {
    let test = shared().namespace("job-ttl");
    test.hub.apply(&release_policy("shop", &format!("release: {{}}, {GATED}")));
    test.hub.apply(&policy("web", "Deployment", &only("member1, member2")));
    test.hub.apply(
        "{apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {name: jobs}, spec: {
          resourceSelectors: [{apiVersion: batch/v1, kind: Job}],
          placement: {clusterAffinity: {clusterNames: [member1, member2]}}}}",
    );
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {navarch.io/wave: '-1'}}, spec: {
        ttlSecondsAfterFinished: 0, template: {spec: {restartPolicy: Never, containers: [{name: app, image: 'app:1'}] } } } }";
    let mut web = yaml(&deployment("web", 1));
    web["spec"]["minReadySeconds"] = json!(4);
    let chart = tempfile::tempdir().unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    for (file, content) in [
        ("Chart.yaml", "{apiVersion: v2, name: shop, version: 0.1.0}".to_owned()),
        ("templates/job.yaml", format!("{:#}", yaml(job))),
        ("templates/web.yaml", format!("{web:#}")),
    ] {
        std::fs::write(chart.path().join(file), content).unwrap();
    }

    let mut helm = Command::new("helm");
    helm.args(["install", "shop", "--wait", "--wait-for-jobs", "--timeout=90s", "-n", &test.name]).arg(chart.path());
    run(helm.env("KUBECONFIG", test.fleet.kubeconfig()), "").ok();
    test.hub.wait_gone("job", "migrate");
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_waits_for_a_release_and_a_killed_navarch_leaves_no_mix() {
    let fleet = Fleet::unstarted();
    fleet.up(&[]).ok();
    let hub = fleet.hub().within("shop");
    let helm = |args: &[&str]| {
        let mut helm = Command::new("helm");
        run(helm.args(args).args(["-n", "shop"]).env("KUBECONFIG", fleet.kubeconfig()), "")
    };
    let upgrade = |values: &str, timeout: &str| {
        helm(&["upgrade", "--install", "shop", CHART, "--wait", "--wait-for-jobs", "--set", values, timeout])
    };
    let rollout = |args: &[&str]| fleet.navarch(&[&["rollout"], args, &["release/shop", "-n", "shop"]].concat()).ok();
    let restart = || {
        fleet.kill("navarch");
        fleet.up(&[]).ok();
    };
    hub.apply(POLICIES);
    upgrade("version=1.0", "--timeout=3m").ok();
    assert_eq!(versions(&fleet).unwrap(), "1.0 1.0 1.0");

    std::thread::scope(|scope| {
        let upgrading = scope.spawn(|| upgrade("version=1.1", "--timeout=5m"));
        hub.wait_for("stagedrollout", "shop-release", |it| it["status"]["settling"].is_object());
        restart();
        fleet.member(1).within("shop").wait_for("job", "migrate-1-1", |_| true);
        restart();
        wait_release(&hub, "shop", 2, "AwaitingApproval");
        assert_eq!(versions(&fleet).unwrap(), "1.1 1.0 1.0");
        assert!(!upgrading.is_finished() && migrations(&fleet, "migrate-1-1") == [1, 0, 0]);
        rollout(&["approve"]);
        upgrading.join().unwrap().ok();
    });
    assert_eq!(versions(&fleet).unwrap(), "1.1 1.1 1.1");
    wait_release(&hub, "shop", 2, "Complete");

    upgrade("version=1.2,apiTag=broken", "--timeout=20s").fails(1, "UPGRADE FAILED");
    eventually_eq("the canary", "broken+1.2 1.1 1.1", || versions(&fleet));
    restart();
    wait_release(&hub, "shop", 3, "RolledBack");
    eventually_eq("the rollback", "1.1 1.1 1.1", || versions(&fleet));
    helm(&["rollback", "shop", "--wait", "--wait-for-jobs", "--timeout=3m"]).ok();

    std::thread::scope(|scope| {
        let fixing = scope.spawn(|| upgrade("version=1.3", "--timeout=5m"));
        wait_release(&hub, "shop", 5, "Progressing");
        rollout(&["approve", "--skip-soaks"]);
        fixing.join().unwrap().ok();
    });
    wait_release(&hub, "shop", 5, "Complete");
    helm(&["rollback", "shop", "--wait", "--wait-for-jobs", "--timeout=3m"]).ok();
    assert_eq!(versions(&fleet).unwrap(), "1.1 1.1 1.1");
    assert_eq!([migrations(&fleet, "migrate-1-1"), migrations(&fleet, "migrate-1-2")], [[1, 1, 1], [1, 0, 0]]);

    helm(&["uninstall", "shop", "--wait"]).ok();
    eventually_eq("the uninstall", "- - -", || versions(&fleet));
    hub.wait_gone("stagedrollout", "shop-release");
}
