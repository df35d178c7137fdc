//! The metrics APIs on the hub, and `navarch top`.

use serde_json::{Value, json};

use crate::harness::*;
use crate::proxy::await_unified_auth;
use crate::search::answer;

const NAME: &str = "v1beta1.metrics.k8s.io";

fn pod(name: &str, usage: &str) -> String {
    let metadata = json!({"name": name, "annotations": {"navarch.io/simulated-usage": usage}});
    let spec = json!({"containers": [{"name": "app", "image": "app"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string()
}

fn words(table: &str) -> Vec<String> {
    table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[test]
fn both_tops_show_the_pods_of_every_member() {
    let test = shared().namespace("top");
    (1..=3).for_each(|member| await_unified_auth(&test.hub, &format!("member{member}")));
    test.member(1).apply(&pod("db-0", "cpu=100m,memory=64Mi"));
    test.member(2).apply(&pod("db-0", "cpu=300m,memory=32Mi"));
    test.member(3).apply(&pod("web", "cpu=200m,memory=16Mi"));
    let top = |args: &[&str]| test.fleet.navarch(&[&["top"], args, &["-n", &test.name]].concat());
    let expected = [
        "NAME CLUSTER CPU(cores) MEMORY(bytes)",
        "db-0 member2 300m 32Mi",
        "web member3 200m 16Mi",
        "db-0 member1 100m 64Mi",
        "(total) 600m 112Mi",
    ];
    eventually_eq("the samples", expected, || Ok(words(&top(&["pods", "--sort-by=cpu", "--sum"]).result()?)));
    assert_eq!(words(&top(&["pod", "web", "--containers", "--no-headers"]).ok()), ["web app member3 200m 16Mi"]);
    top(&["pod", "none"]).fails(1, "no member has metrics of \"none\"");
    let nodes = top(&["nodes", "-C", "member1", "-o", "json"]).json();
    assert_eq!((nodes.as_array().unwrap().len(), &nodes[0]["allocatable"]["cpu"]), (2, &json!("4")));

    let shown = words(&test.hub.kubectl(&["top", "pods", "--no-headers", "--sort-by=cpu"]).ok());
    assert_eq!(shown, ["db-0 300m 32Mi", "web 200m 16Mi", "db-0 100m 64Mi"]);
    test.hub.kubectl(&["top", "pod", "db-0"]).fails(1, "in several clusters (member1, member2)");
    assert_eq!(test.hub.kubectl(&["top", "nodes", "--no-headers"]).ok().lines().count(), 9);

    // The hub's own RBAC is enough, and reaches no further than the namespace and its clusters.
    test.hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: viewer},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: User, name: $NAMESPACE}]}",
    );
    let ask = |path: &str| answer(&test.hub, Some(&test.name), &format!("/apis/metrics.k8s.io/v1beta1{path}"));
    let own = format!("/namespaces/{}/pods", test.name);
    eventually_eq("the binding", 3, || Ok(ask(&own).2.matches("query-from-cluster").count()));
    assert_eq!(["/pods", "/nodes", "/namespaces/default/pods"].map(|path| ask(path).0), [403; 3]);
    test.hub.patch(
        "namespace",
        &test.name,
        json!({"metadata": {"annotations": {"navarch.io/allowed-clusters": "env=staging"}}}),
    );
    assert_eq!(ask(&own).2.matches("query-from-cluster").count(), 1);
    let custom = format!("/apis/custom.metrics.k8s.io/v1beta2/namespaces/{}/pods/*/qps", test.name);
    assert!(answer(&test.hub, None, &custom).2.contains("no member has the metric"));
}

#[test]
fn metrics_server_can_be_applied_over_the_hubs_own_api_and_reaches_the_members() {
    let fleet = bare();
    let (hub, member) = (fleet.hub(), fleet.member(1));
    hub.kubectl(&["top", "pods"]).fails(1, "install metrics-server");
    fleet.navarch(&["top", "pods"]).fails(1, "install metrics-server");
    let selector = format!("apiregistration.k8s.io/v1: APIService/{NAME}");
    hub.apply(&any_policy("ClusterPropagationPolicy", "metrics", &selector, &only("member1")));
    let explained = fleet.navarch(&["explain", &format!("apiservice/{NAME}")]);
    assert!(format!("{explained:?}").contains("it is the hub's own"), "{explained:?}");

    let spec = json!({"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 50,
        "insecureSkipTLSVerify": true, "service": {"namespace": "kube-system", "name": "metrics-server"}});
    let api = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": NAME}, "spec": spec});
    run(hub.kubectl_command().args(["apply", "--server-side", "-f-"]), &api.to_string()).ok();
    let mut expected = spec;
    expected["service"]["port"] = 443.into();
    let copy = member.wait_for("apiservice", NAME, |copy| copy["spec"] == expected);
    assert_eq!(copy["metadata"]["labels"]["karmada.io/system"], Value::Null);
    let on_hub = hub.get("apiservice", NAME).unwrap()["spec"].take();
    assert_eq!(on_hub["service"]["namespace"], "karmada-system");

    // An upgrade leaves it alone, and puts the hub's own back once it is gone.
    fleet.up(&[]).ok();
    assert_eq!(hub.get("apiservice", NAME).unwrap()["spec"], on_hub);
    hub.delete("apiservice", NAME);
    member.wait_gone("apiservice", NAME);
    hub.delete("clusterpropagationpolicy", "metrics");
    fleet.up(&[]).ok();
    assert_eq!(hub.get("apiservice", NAME).unwrap()["metadata"]["labels"]["karmada.io/system"], "true");
}
