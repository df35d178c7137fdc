//! A pod of the host calls a pod of a hosted cluster, by each way of sharing its Service.

use std::process::Command;

use serde_json::json;

use super::cluster::{Fleet, cluster};
use super::hosted::Worker;
use super::{KUBE_REGISTRY, navarch};
use crate::harness::{condition, eventually, only, policy, run};
use crate::services::{IMPORTED, shared_service, wait_endpoints};

/// The worker has no other image.
const IMAGE: &str = "localhost/pause:1";

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_pod_calls_a_service_of_another_cluster() {
    let fleet = Fleet::install();
    cluster(&["create", "eu", "--join", "--replicas=1", "--addons=none", "--kube-image-registry", KUBE_REGISTRY]);
    let _worker = Worker::join(&cluster(&["join-command", "eu"]));
    let (hubs, hosts) = (fleet.folder.path().join("hub"), std::env::var("KUBECONFIG").unwrap());
    let membership =
        |verb| navarch(&[verb, "host", "--kubeconfig", hubs.to_str().unwrap(), "--cluster-kubeconfig", &hosts]).ok();
    membership("join");
    // The network between clusters is their owner's to provide. Both ends lie in the test's own network namespaces.
    let route = |verb| run(Command::new("ip").args(["route", verb, "10.244.1.0/24", "via", "10.200.0.2"]), "").ok();
    route("replace");
    fleet.enter("eu").wait_for("node", "worker", |node| condition(node, "Ready")["status"] == "True");

    let (hub, host) = (fleet.hub.within("calls"), fleet.host.within("calls"));
    let pod = |name: &str, script: &str| {
        let container = json!({"name": name, "image": IMAGE, "command": ["sh", "-c", script]});
        let spec = json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
            .to_string()
    };
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    hub.apply(&policy("hello", "Pod", &only("eu")));
    let server = pod("hello", "echo from-eu >/tmp/index.html && exec httpd -f -p 8080 -h /tmp");
    eventually("the pod to be admitted", || hub.try_apply(&server));
    hub.apply("{apiVersion: v1, kind: Service, metadata: {name: hello}, spec: {selector: {app: hello}, ports: [{name: http, port: 80, targetPort: 8080}]}}");
    hub.apply(&shared_service(
        "hello",
        "types: [CrossCluster], providerClusters: [{name: eu}], consumerClusters: [{name: host}]",
    ));
    hub.apply(&IMPORTED.replace("member1", "eu").replace("member3", "host"));
    wait_endpoints(&host, "hello", "eu-hello-", 1);
    wait_endpoints(&host, "derived-hello", "imported-eu-hello-", 1);
    let import = host.wait_for("serviceimport", "hello", |import| import["spec"]["ips"][0].is_string());

    for (name, address) in
        [("by-name", "hello.calls.svc.cluster.local"), ("by-import", import["spec"]["ips"][0].as_str().unwrap())]
    {
        let client = pod(name, &format!("until timeout 3 wget -qO- http://{address} 2>/dev/null; do sleep 1; done"));
        eventually("the pod to be admitted", || host.try_apply(&client));
        host.wait_for("pod", name, |pod| pod["status"]["phase"] == "Succeeded");
        assert_eq!(host.raw(&format!("/api/v1/namespaces/calls/pods/{name}/log")).unwrap(), "from-eu\n");
    }

    route("del");
    membership("unjoin");
    cluster(&["delete", "eu", "--yes"]);
    navarch(&["deinit", "--namespace=hosting", "--purge", "--yes"]).ok();
}
