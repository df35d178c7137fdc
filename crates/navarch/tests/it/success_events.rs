//! With `navarch.io/success-events`, each step that succeeds has an Event.

use serde_json::json;

use crate::harness::*;

#[test]
fn steps_that_succeed_have_events_only_in_a_namespace_that_asks() {
    let test = shared().namespace("successes");
    let terms = "{propagateDeps: true, placement: {clusterAffinity: {clusterNames: [member1]}}}";
    test.hub.apply(&policy("all", "Deployment", terms));
    test.hub.apply(&deployment("quiet", 1));
    test.hub.wait_for("deployment", "quiet", |it| it["status"]["availableReplicas"] == 1);
    test.hub.wait_binding("quiet-deployment", "FullyApplied", "True", "");
    assert_eq!(test.hub.list("events").unwrap().len(), 0);

    test.hub.patch(
        "namespace",
        &test.name,
        json!({"metadata": {"annotations": {"navarch.io/success-events": "true"}}}),
    );
    test.member(1)
        .wait_for("namespace", &test.name, |it| it["metadata"]["annotations"]["navarch.io/success-events"] == "true");
    test.hub.apply(&config_map("settings", "{}"));
    test.hub.apply(&deployment_with("web", 2, "{volumes: [{name: config, configMap: {name: settings}}]}"));

    assert_eq!(test.hub.wait_event("web", "ScheduleBindingSucceed"), "it is placed in [member1 (2)]");
    for step in ["ApplyPolicy", "GetReplicas", "GetDependencies", "SyncWork", "AggregateStatus"] {
        test.hub.wait_event("web", &format!("{step}Succeed"));
    }
    let followed = test.hub.wait_event("web-deployment", "SyncScheduleResultToDependenciesSucceed");
    assert_eq!(followed, "ConfigMap settings follows it to [member1 (2)]");
    let work = navarch_api::names::work_name("Deployment", &test.name, "web");
    for reason in ["SyncSucceed", "WorkDispatching", "ReflectStatusSucceed", "InterpretHealthSucceed"] {
        test.hub.within("karmada-es-member1").wait_event(&work, reason);
    }
}
