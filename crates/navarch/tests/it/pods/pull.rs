//! `navarch register` with an agent whose pod really runs. The host is the hub's only member.

use serde_json::{Value, json};

use super::init::installation::Installation;
use super::{IMAGE, host, navarch};
use crate::harness::{condition, deployment_with, policy};

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn an_agent_in_a_pod_delivers_pods_until_it_is_unregistered() {
    let installation = Installation::new("pull-hub", 1);
    installation.install(&["--replicas=1"]);
    let (hub, kubeconfig) = (installation.hub().within("pulled"), installation.kubeconfig());
    let on_hub = |args: &[&str]| navarch(&[args, &["--kubeconfig", kubeconfig.to_str().unwrap()]].concat());
    let command = on_hub(&["token", "create", "--print-register-command"]).ok();
    let command: Vec<_> = command.split_whitespace().skip(1).collect();
    let register = |flags: &[&str]| navarch(&[&command[..], &["--cluster-name=host"], flags].concat());

    register(&["--image=localhost/navarch:absent", "--wait=20s"]).fails(1, "localhost/navarch:absent");
    register(&["--image", IMAGE]).ok();
    assert_eq!(condition(&hub.get("cluster", "host").unwrap(), "Ready")["status"], "True");
    hub.wait_for("cluster", "host", |cluster| cluster["status"]["nodeSummary"]["readyNum"] == 1);

    let sleeper = json!({"containers": [{"name": "app", "image": IMAGE, "command": ["sleep", "3600"]}], "terminationGracePeriodSeconds": 0});
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    hub.apply(&deployment_with("web", 1, &sleeper.to_string()));
    hub.apply(&policy("web", "Deployment", "{}"));
    hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 1);

    let system = host().within("karmada-system");
    system.kubectl(&["delete", "pods", "--selector=app=karmada-agent"]).ok();
    hub.patch("deployment", "web", json!({"spec": {"replicas": 2}}));
    hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 2);

    let member = std::env::var("KUBECONFIG").unwrap();
    assert_eq!(on_hub(&["unregister", "host", "--cluster-kubeconfig", &member]).ok(), "cluster/host unregistered\n");
    host().within("pulled").wait_gone("deployment", "web");
    // A namespace that only leaves a cluster is released there.
    assert_eq!(host().get("namespace", "pulled").unwrap()["metadata"]["labels"]["navarch.io/released"], "true");
    assert_eq!(system.select("deployment", "app=karmada-agent").unwrap(), [] as [Value; 0]);
}
