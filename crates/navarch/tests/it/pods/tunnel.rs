//! kubectl through the tunnel of an agent whose pod really runs, on a hub with two replicas of `serve`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::ensure;
use serde_json::{Value, json};

use super::init::installation::Installation;
use super::{IMAGE, host, navarch};
use crate::harness::{Api, Outcome, Signal, eventually, eventually_eq, http_get, policy, run, signal};

const SERVER: &str =
    "echo started; mkdir /tmp/www; echo served >/tmp/www/index.html; busybox httpd -f -p 8000 -h /tmp/www";

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn logs_and_exec_pass_through_a_tunnel_also_after_either_end_is_killed() {
    let installation = Installation::new("tunnel-hub", 1);
    installation.install(&["--replicas=2"]);
    let (hub, kubeconfig) = (installation.hub().within("tunnelled"), installation.kubeconfig());
    let on_hub = |args: &[&str]| {
        let (command, rest) = args.split_at(args.iter().position(|it| *it == "--").unwrap_or(args.len()));
        navarch(&[command, &["--kubeconfig", kubeconfig.to_str().unwrap()], rest].concat())
    };
    let command = on_hub(&["token", "create", "--print-register-command"]).ok();
    let command: Vec<_> = command.split_whitespace().skip(1).collect();
    navarch(&[&command[..], &["--cluster-name=host", "--tunnel", "--image", IMAGE]].concat()).ok();

    let mounts = json!([{"name": "tmp", "mountPath": "/tmp"}]);
    let container = json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", SERVER], "volumeMounts": mounts});
    let echo = json!({"name": "echo", "image": IMAGE, "command": ["cat"], "stdin": true});
    let spec =
        json!({"containers": [container, echo], "volumes": [{"name": "tmp"}], "terminationGracePeriodSeconds": 0});
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    hub.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec}).to_string());
    hub.apply(&policy("web", "Pod", "{}"));
    hub.wait_for("pod", "web", |pod| pod["status"]["phase"] == "Running");
    let member = host().within("tunnelled");
    member.kubectl(&["create", "rolebinding", "hub", "--clusterrole=admin", "--user=system:admin"]).ok();
    check_logs_and_exec(&hub, on_hub);
    check_streams(&hub);

    let agents = || host().within("karmada-system").select("pod", "app=karmada-agent").unwrap();
    kill(&installation, &agents()[0], agents);
    check_logs_and_exec(&hub, on_hub);

    // In turn, so that one of them is the holder.
    let replicas = || installation.pods("karmada-controller-manager");
    assert_eq!(replicas().len(), 2);
    for replica in replicas() {
        kill(&installation, &replica, replicas);
        check_logs_and_exec(&hub, on_hub);
    }

    let member = std::env::var("KUBECONFIG").unwrap();
    eventually("it to leave", || on_hub(&["unregister", "host", "--cluster-kubeconfig", &member]).result());
}

/// As `kill -9` does. Returns once the pod's container has been started again.
fn kill(installation: &Installation, pod: &Value, pods: impl Fn() -> Vec<Value>) {
    signal(installation.process(pod), Signal::KILL).unwrap();
    let container = |pod: &Value| pod["status"]["containerStatuses"][0].clone();
    eventually_eq("a restart", true, || {
        let mut same =
            pods().into_iter().filter(|it| it["metadata"]["uid"] == pod["metadata"]["uid"]).map(|it| container(&it));
        Ok(same.any(|now| now["containerID"] != container(pod)["containerID"] && now["ready"] == true))
    });
}

/// kubectl for the member, through the hub. Older clients speak SPDY instead of `websockets`.
fn through_proxy(hub: &Api, websockets: bool) -> Command {
    let server = hub.kubectl(&["config", "view", "--minify", "-o", "jsonpath={.clusters[0].cluster.server}"]).ok();
    let mut command = hub.kubectl_command();
    command.arg(format!("--server={server}/apis/cluster.karmada.io/v1alpha1/clusters/host/proxy"));
    for variable in ["KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS"] {
        command.env(variable, websockets.to_string());
    }
    command
}

fn check_logs_and_exec(hub: &Api, navarch: impl Fn(&[&str]) -> Outcome) {
    let kubectl = |websockets, args: &[&str], input: &str| run(through_proxy(hub, websockets).args(args), input);
    eventually_eq("the log", "started\n", || kubectl(true, &["logs", "web"], "").result());
    for websockets in [true, false] {
        let shouted = || kubectl(websockets, &["exec", "-i", "web", "--", "tr", "a-z", "A-Z"], "hello\n").result();
        eventually_eq("a command's output", "HELLO\n", shouted);
        kubectl(websockets, &["exec", "web", "--", "sh", "-c", "exit 3"], "").fails(3, "exit code 3");
    }
    assert_eq!(navarch(&["logs", "web", "-n", "tunnelled", "-c", "app"]).ok(), "started\n");
    assert_eq!(navarch(&["exec", "web", "-n", "tunnelled", "-c", "app", "--", "echo", "ran"]).ok(), "ran\n");
}

fn check_streams(hub: &Api) {
    with_first_line(through_proxy(hub, true).args(["logs", "-f", "web"]), |line| assert_eq!(line, "started"));
    with_first_line(through_proxy(hub, true).args(["get", "pods", "-w", "-o", "name"]), |line| {
        assert_eq!(line, "pod/web")
    });
    let bulk = "0123456789abcde\n".repeat(1 << 18);
    for websockets in [true, false] {
        let echoed = run(through_proxy(hub, websockets).args(["exec", "-i", "web", "--", "cat"]), &bulk).ok();
        assert!(echoed == bulk, "{} of {} bytes came back", echoed.len(), bulk.len());
        let typed = format!("typed, with websockets {websockets}\n");
        run(through_proxy(hub, websockets).args(["attach", "-i", "web", "-c", "echo"]), &typed).ok();
        let log = || run(through_proxy(hub, true).args(["logs", "web", "-c", "echo"]), "").result();
        eventually_eq("what was typed to arrive", true, || Ok(log()?.contains(&typed)));
        let forward = ["port-forward", "--address=127.0.0.1", "pod/web", ":8000"];
        with_first_line(through_proxy(hub, websockets).args(forward), |line| {
            let port = line.split([':', ' ']).nth(3).and_then(|port| port.parse().ok()).expect(line);
            eventually("the pod's page", || {
                let page = http_get(port, "/index.html")?;
                ensure!(page.contains("served"), "{page}");
                Ok(())
            });
        });
    }
}

/// Runs `check` while a command that never ends is running.
fn with_first_line(command: &mut Command, check: impl FnOnce(&str)) {
    let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    check(&lines.next().expect("the command has ended").unwrap());
    process.kill().and_then(|()| process.wait()).unwrap();
}
