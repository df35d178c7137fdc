//! `navarch logs`, `exec` and `explain`, with containers that really run. The host is the hub's only member.

use std::process::Command;

use anyhow::ensure;
use serde_json::json;

use super::{IMAGE, host};
use crate::harness::{Fleet, NAVARCH, Running, condition, deployment_with, eventually, policy, run};

/// Runs its arguments on a terminal of 31 by 101, which grows once they have printed that.
const ON_A_TERMINAL: &str = r#"
import os, pty, sys, termios
pid, terminal = pty.fork()
if pid == 0:
    termios.tcsetwinsize(0, (31, 101))
    os.execv(sys.argv[1], sys.argv[1:])
seen = b""
def until(text):
    global seen
    while text not in seen:
        seen += os.read(terminal, 1000)
until(b"31 101")
assert not termios.tcgetattr(terminal)[3] & termios.ICANON
termios.tcsetwinsize(terminal, (41, 121))
until(b"41 121")
os.write(terminal, b"\x03")
status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
print(status, bool(termios.tcgetattr(terminal)[3] & termios.ICANON))
"#;

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn logs_are_followed_through_restarts_and_commands_run() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "0"]).ok();
    let (hub, member) = (fleet.hub().within("logged"), std::env::var("KUBECONFIG").unwrap());
    fleet.navarch(&["join", "host", "--cluster-kubeconfig", &member]).ok();
    hub.wait_for("cluster", "host", |cluster| condition(cluster, "Ready")["status"] == "True");
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    hub.apply(&policy("all", "Deployment", "{}"));
    let web = "echo started; until rm /data/stop 2>/dev/null; do sleep 0.2; done; echo stopping";
    for (name, script) in [("web", web), ("crash", "echo no database | tee /dev/termination-log; exit 3")] {
        let mounts = json!([{"name": "data", "mountPath": "/data"}]);
        let app = json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", script], "volumeMounts": mounts});
        let pod = json!({"containers": [app], "volumes": [{"name": "data"}], "terminationGracePeriodSeconds": 0});
        hub.apply(&deployment_with(name, 1, &pod.to_string()));
    }
    hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 1);
    host()
        .within("logged")
        .kubectl(&["create", "rolebinding", "hub", "--clusterrole=admin", "--user=system:admin"])
        .ok();
    let navarch = |command: &str, args: &[&str], input: &str| {
        run(fleet.navarch_command().args([command, "-n", "logged"]).args(args), input)
    };
    let log = eventually("the log", || navarch("logs", &["deploy/web"], "").result());
    assert!(log.starts_with("[host/web-") && log.ends_with("/app] started\n"), "{log}");

    // More than every buffer on the way holds.
    let long = "hello\n".repeat(2_000_000);
    assert!(navarch("exec", &["deploy/web", "-i", "--", "cat"], &long).ok() == long);
    let failed = navarch("exec", &["deploy/web", "--", "sh", "-c", "echo 'a&b c'; echo oops >&2; exit 3"], "");
    assert_eq!(failed.stdout, "a&b c\n");
    failed.fails(3, "oops");
    navarch("exec", &["deploy/web", "--", "absent"], "").fails(1, "absent");
    let script = "trap 'exit 7' INT; while :; do stty size; sleep 0.2; done";
    let mut terminal = Command::new("timeout");
    terminal.args(["60", "python3", "-c", ON_A_TERMINAL, NAVARCH, "exec", "-n", "logged", "deploy/web", "-it"]);
    assert_eq!(
        run(terminal.args(["--", "sh", "-c", script]).env("KUBECONFIG", fleet.kubeconfig()), "").ok(),
        "7 True\n"
    );

    let following =
        Running::start(fleet.navarch_command().args(["logs", "-n", "logged", "deploy/web", "-f", "--prefix=false"]));
    following.wait_for("the first run", |log| log == "started\n");
    // The container's end may cut the command short.
    let _ = navarch("exec", &["deploy/web", "--", "touch", "/data/stop"], "");
    following.wait_for("the second run", |log| log == "started\nstopping\nstarted\n");
    assert_eq!(navarch("logs", &["deploy/web", "-p", "--tail=1", "--prefix=false"], "").ok(), "stopping\n");

    eventually("the cause", || {
        let text = navarch("explain", &["deploy/crash"], "").result()?;
        ensure!(text.contains("CrashLoopBackOff: container app exited with code 3\n      no database\n"), "{text}");
        Ok(())
    });
    fleet.navarch(&["unjoin", "host", "--cluster-kubeconfig", &member]).ok();
}
