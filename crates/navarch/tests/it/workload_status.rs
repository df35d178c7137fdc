//! The hub's copy of a workload tells the truth about its members, and never says "done" early.

use serde_json::{Value, json};

use crate::harness::*;

fn rollout_is_done(hub: &Api) -> bool {
    hub.kubectl(&["rollout", "status", "deployment/web", "--watch=false"]).ok().contains("successfully rolled out")
}

/// Plays a member's Deployment controller, with `ready` of its replicas on the latest template.
fn report(member: &Api, image: &str, ready: u32) {
    let copy =
        member.wait_for("deployment", "web", |it| it["spec"]["template"]["spec"]["containers"][0]["image"] == image);
    report_on(member, &copy, ready);
}

fn report_on(member: &Api, copy: &Value, ready: u32) {
    let mut status = json!({"observedGeneration": copy["metadata"]["generation"]});
    for count in ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"] {
        status[count] = ready.into();
    }
    member.patch_status("deployment", copy["metadata"]["name"].as_str().unwrap(), status);
}

#[test]
fn a_rollout_is_done_only_when_the_last_member_is() {
    let fleet = bare();
    let test = fleet.namespace("truth");
    let wait_ready = |count: u32| test.hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == count);
    test.hub.apply(&policy("web", "Deployment", "{}"));
    test.hub.apply(&deployment("web", 2));

    // The copies are duplicated, so two members alone already have more than the template asks for.
    report(test.member(1), "example.com/app:1", 2);
    report(test.member(2), "example.com/app:1", 2);
    let web = wait_ready(4);
    assert!(!rollout_is_done(&test.hub) && condition(&web, "Available")["status"] != "True");
    report(test.member(3), "example.com/app:1", 1);
    wait_ready(5);
    assert!(!rollout_is_done(&test.hub));
    report(test.member(3), "example.com/app:1", 2);
    let web = wait_ready(6);
    assert!(rollout_is_done(&test.hub) && condition(&web, "Available")["status"] == "True");

    test.hub.kubectl(&["set", "image", "deployment/web", "app=example.com/app:2"]).ok();
    report(test.member(1), "example.com/app:2", 2);
    report(test.member(2), "example.com/app:2", 2);
    test.hub.wait_for("resourcebinding", "web-deployment", |binding| {
        let health: Vec<&Value> = (0..3).map(|index| &binding["status"]["aggregatedStatus"][index]["health"]).collect();
        health == ["Healthy", "Healthy", "Unhealthy"]
    });
    assert!(!rollout_is_done(&test.hub));
    report(test.member(3), "example.com/app:2", 2);
    test.hub.kubectl(&["rollout", "status", "deployment/web", "--timeout=120s"]).ok();
}

#[test]
fn statuses_that_a_burst_puts_off_all_arrive_and_are_the_latest() {
    let fleet = bare();
    let test = fleet.namespace("put-off");
    let names = Vec::from_iter((10..50).map(|number| format!("web-{number}")));
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    fleet.kill("navarch");
    names.iter().for_each(|name| _ = test.hub.apply(&deployment(name, 2)));

    let member = test.member(1);
    std::thread::scope(|scope| {
        scope.spawn(|| fleet.up(&[]).ok());
        names.iter().for_each(|name| report_on(member, &member.wait_for("deployment", name, |_| true), 2));
    });
    test.hub.wait_for("deployment", "web-10", |it| it["status"]["readyReplicas"] == 2);
    report_on(member, &member.get("deployment", "web-10").unwrap(), 1);

    let ready = Vec::from_iter(names.iter().map(|name| json!(if name == "web-10" { 1 } else { 2 })));
    for (kind, status) in [("deployment", "/status"), ("resourcebinding", "/status/aggregatedStatus/0/status")] {
        eventually_eq(kind, ready.clone(), || {
            let count = |it: &Value| it.pointer(status).map_or(Value::Null, |status| status["readyReplicas"].clone());
            Ok(Vec::from_iter(test.hub.list(kind)?.iter().map(count)))
        });
    }
}

#[test]
fn a_rollout_that_stalls_in_a_member_fails_on_the_hub() {
    let test = shared().namespace("stalled");
    test.hub.apply(&policy("web", "Deployment", &only("member1")));
    let mut web = yaml(&deployment_with("web", 1, "{containers: [{name: app, image: 'example.com/app:broken'}]}"));
    web["spec"]["progressDeadlineSeconds"] = 2.into();
    test.hub.apply(&web.to_string());

    test.hub
        .kubectl(&["rollout", "status", "deployment/web", "--timeout=120s"])
        .fails(1, "exceeded its progress deadline");
}

#[test]
fn a_divided_job_completes_on_the_hub_when_all_its_parts_have() {
    let test = shared().namespace("job");
    test.hub.apply(&policy("job", "Job", "{placement: {replicaScheduling: {replicaSchedulingType: Divided}}}"));
    test.hub.apply(
        "{apiVersion: batch/v1, kind: Job, metadata: {name: crunch}, spec: {parallelism: 3, completions: 6, \
         template: {spec: {restartPolicy: Never, containers: [{name: app, image: 'example.com/app:1'}]}}}}",
    );

    test.hub.kubectl(&["wait", "--for=condition=Complete", "job/crunch", "--timeout=120s"]).ok();

    let succeeded = |api: &Api| api.get("job", "crunch").unwrap()["status"]["succeeded"].clone();
    assert_eq!(test.members.iter().chain([&test.hub]).map(succeeded).collect::<Vec<_>>(), [2, 2, 2, 6]);
}

#[test]
fn a_service_keeps_its_members_address_and_shows_their_load_balancers() {
    let test = shared().namespace("service");
    test.hub.apply(&policy("all", "Service", &only("member1, member2")));
    let service = |port| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {{type: LoadBalancer, ports: [{{port: {port}}}]}}}}"
        )
    };
    test.hub.apply(&service(80));
    let address = test.member(1).wait_for("svc", "web", |_| true)["spec"]["clusterIP"].clone();

    test.hub.apply(&service(81));
    let ingress = [json!({"hostname": "one.invalid"}), json!({"hostname": "two.invalid"})];
    for (member, ingress) in test.members.iter().zip(&ingress) {
        member.wait_for("svc", "web", |copy| copy["spec"]["ports"][0]["port"] == 81);
        member.patch_status("svc", "web", json!({"loadBalancer": {"ingress": [ingress]}}));
    }

    test.hub.wait_for("svc", "web", |web| web["status"]["loadBalancer"]["ingress"] == json!(ingress));
    assert_eq!(test.member(1).get("svc", "web").unwrap()["spec"]["clusterIP"], address);
}

#[test]
fn a_service_accounts_token_is_each_members_own() {
    let test = shared().namespace("token");
    test.hub.apply(&policy("accounts", "ServiceAccount", &only("member1")));
    test.hub.apply(&policy("secrets", "Secret", &only("member1")));
    test.hub.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}");
    test.wait_placed("serviceaccount", "robot", "member1");

    test.hub.apply(
        "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, \
         metadata: {name: robot, annotations: {kubernetes.io/service-account.name: robot}}}",
    );
    let token =
        |api: &Api| api.wait_for("secret", "robot", |it| it["data"]["token"].is_string())["data"]["token"].clone();
    let own = token(test.member(1));
    assert_ne!(own, token(&test.hub));

    test.hub.patch("secret", "robot", json!({"metadata": {"labels": {"edited": "yes"}}}));
    let copy = test.member(1).wait_for("secret", "robot", |copy| copy["metadata"]["labels"]["edited"] == "yes");
    assert_eq!(copy["data"]["token"], own);
}
