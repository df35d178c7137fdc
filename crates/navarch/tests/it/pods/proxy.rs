//! Logs and exec through `clusters/NAME/proxy`, to a pod that really runs. The host is the hub's only member.

use serde_json::json;

use super::{IMAGE, host};
use crate::harness::{Fleet, condition, eventually, policy, run};

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn kubectl_reads_logs_and_runs_commands_through_the_proxy() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "0"]).ok();
    let (hub, member) = (fleet.hub().within("proxied"), std::env::var("KUBECONFIG").unwrap());
    fleet.navarch(&["join", "host", "--cluster-kubeconfig", &member]).ok();
    hub.wait_for("cluster", "host", |cluster| condition(cluster, "Ready")["status"] == "True");

    let container = json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", "echo started; sleep 3600"]});
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    hub.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec}).to_string());
    hub.apply(&policy("web", "Pod", "{}"));
    hub.wait_for("pod", "web", |pod| pod["status"]["phase"] == "Running");

    let server = format!(
        "https://127.0.0.1:{}/apis/cluster.karmada.io/v1alpha1/clusters/host/proxy",
        fleet.port("hub-apiserver")
    );
    let kubectl = |args: &[&str], input: &str, websockets: &str| {
        let mut command = hub.kubectl_command();
        run(command.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets).args(["--server", &server]).args(args), input)
    };
    host()
        .within("proxied")
        .kubectl(&["create", "rolebinding", "hub", "--clusterrole=admin", "--user=system:admin"])
        .ok();
    assert_eq!(eventually("the log", || kubectl(&["logs", "web"], "", "true").result()), "started\n");
    // Older clients speak SPDY.
    for websockets in ["true", "false"] {
        assert_eq!(kubectl(&["exec", "-i", "web", "--", "tr", "a-z", "A-Z"], "hello\n", websockets).ok(), "HELLO\n");
        kubectl(&["exec", "web", "--", "sh", "-c", "exit 3"], "", websockets).fails(3, "exit code 3");
    }
    fleet.navarch(&["unjoin", "host", "--cluster-kubeconfig", &member]).ok();
}
