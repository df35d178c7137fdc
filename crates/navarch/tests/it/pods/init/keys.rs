//! A hub with a Pull member is backed up, purged and restored, has both keys rotated, and loses its only etcd member.

use std::time::Instant;

use navarch_controlplane::pods::Gate;
use navarch_hub::registration::files;
use serde_json::{Value, json};

use super::installation::Installation;
use super::traffic;
use crate::harness::*;
use crate::pods::{self, IMAGE};

const SHOP: &str = "keys-shop";
const CONFIDENTIAL: &str = "confidential-marker";

struct Fleet {
    it: Installation,
    key: BackupKey,
    backup: String,
}

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_workload_is_delivered_through_a_restore_and_the_rotation_of_both_keys() {
    let it = Installation::new("keys", 3);
    it.install(&["--replicas=1"]);
    let fleet = Fleet { key: BackupKey::generate(), backup: it.file("hub.backup", ""), it };
    let first_pod = fleet.deliver();
    type Stage = fn(&Fleet);
    let stages: [(&str, Stage); 4] = [
        ("restore", Fleet::purge_and_restore),
        ("encryption-key", Fleet::rotate_encryption_key),
        ("authority", Fleet::rotate_authority),
        ("lost-member", Fleet::lose_the_member),
    ];
    for (name, stage) in stages {
        let start = Instant::now();
        stage(&fleet);
        fleet.delivers(name);
        eprintln!("{name}: passed in {:.0?}", start.elapsed());
    }
    fleet.hub().patch("deployment", "web", json!({"spec": {"replicas": 2}}));
    fleet.hub().wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 2);
    assert!(member().list("pods").unwrap().iter().any(|pod| pod["metadata"]["uid"] == first_pod));
    fleet.on_hub(&["unregister", "host", "--cluster-kubeconfig", &std::env::var("KUBECONFIG").unwrap()]);
}

impl Fleet {
    /// Registers the host, and returns the UID of the pod that the hub runs there.
    fn deliver(&self) -> Value {
        let command = self.on_hub(&["token", "create", "--print-register-command"]);
        let command = Vec::from_iter(command.split_whitespace().skip(1));
        pods::navarch(&[&command[..], &["--cluster-name=host", "--image", IMAGE]].concat()).ok();
        let (hub, app) = (self.hub(), json!({"name": "app", "image": IMAGE, "command": ["sleep", "9999"]}));
        hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
        hub.apply(&deployment_with(
            "web",
            1,
            &json!({"containers": [app], "terminationGracePeriodSeconds": 0}).to_string(),
        ));
        hub.apply(&format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: password}}, stringData: {{{CONFIDENTIAL}: a}}}}"
        ));
        hub.apply(&policy("web", "Deployment", "{}"));
        hub.apply(&policy("password", "Secret", "{}"));
        hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == 1);
        member().list("pods").unwrap()[0]["metadata"]["uid"].clone()
    }

    fn purge_and_restore(&self) {
        let it = &self.it;
        eprint!("{}", it.navarch("backup", &["-f", &self.backup, &self.key.recipient]).ok());
        self.hub().apply(&config_map("too-late", "{}"));
        self.restore(&[]).fails(2, "still holds this hub");
        it.navarch("deinit", &["--purge-data", "--yes"]).ok();
        pods::host().kubectl(&["delete", "namespace", &it.host.namespace]).ok();

        self.restore(&["--timeout=0s"]).fails(1, "waiting for etcd");
        it.init(&[]).fails(1, "has not finished");
        show(self.restore(&[]));

        // With the kubeconfig from before.
        assert_eq!(self.hub().find("configmap", "too-late").unwrap(), None);
        self.restore(&[]).fails(2, "still holds this hub");
    }

    fn rotate_encryption_key(&self) {
        let (it, hub) = (&self.it, self.it.hub());
        let old: Value = yaml(&self.file("encryption.json"));
        let old = old["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"].as_str().unwrap();
        traffic::none_refused_during_rollouts(&hub, || {
            it.navarch("rotate encryption-key", &["--timeout=1s"]).fails(1, "1 of 3");
            assert!(show(it.navarch("rotate encryption-key", &[])).contains("new encryption key key2"));
        });
        let stored = it.stored_text();
        assert!(stored.contains("secretbox:v1:key2:") && !stored.contains("secretbox:v1:key1:"));
        assert!(!stored.contains(CONFIDENTIAL) && !self.file("encryption.json").contains(old));
    }

    fn rotate_authority(&self) {
        let (it, agents) = (&self.it, pods::host().within("karmada-system"));
        let (old_admin, old_authority, kubeconfig) = (it.hub(), self.file("ca.crt"), it.kubeconfig());
        let rotate = |flags: &[&str]| {
            it.navarch("rotate authority", &[&["--output", kubeconfig.to_str().unwrap()], flags].concat())
        };
        let scale_agent =
            |replicas: u32| agents.patch("deployment", "karmada-agent", json!({"spec": {"replicas": replicas}}));

        // The agent misses the first two phases, and holds up the third.
        scale_agent(0);
        traffic::none_refused_during_rollouts(&old_admin, || drop(show(rotate(&["--keep-old"]))));
        rotate(&["--yes", "--timeout=25s"]).fails(1, "still have a certificate of the old authority (host)");
        scale_agent(1);
        let new_admin = it.hub();
        traffic::none_refused_during_rollouts(&new_admin, || drop(show(rotate(&["--yes"]))));

        let refusal = old_admin.list("namespaces").unwrap_err();
        assert!(format!("{refusal:#}").contains("Unauthorized"), "{refusal:#}");
        assert!(self.file("ca.crt") != old_authority && self.file("trust.crt") == self.file("ca.crt"));
        let published = new_admin.within("kube-system").get("configmap", "extension-apiserver-authentication").unwrap();
        assert_eq!(published["data"]["client-ca-file"], self.file("ca.crt"));
        self.delivers("running-agent");
        agents.kubectl(&["delete", "pods", "--selector=app=karmada-agent"]).ok();
        assert_eq!(it.init(&[]).stderr, "", "`init` found something to do");
    }

    /// The backup is from before both rotations.
    fn lose_the_member(&self) {
        let (host, authority) = (&self.it.host, self.file("ca.crt"));
        host.kubectl(&["delete", "pvc/etcd-data-etcd-0", "pod/etcd-0"]).ok();
        host.wait_for("pod", "etcd-0", |pod| Gate::has_stopped(&pod["status"]["containerStatuses"][0]));
        eventually("`init` to name the loss", || {
            let said = self.it.init(&["--timeout=0s"]).stderr;
            anyhow::ensure!(said.contains("etcd-0 has lost its data"), "{said}");
            Ok(())
        });
        show(self.restore(&["--overwrite", "--yes"]));
        assert!(self.file("ca.crt") == authority);
    }

    /// Changes a Secret that was stored at the start, and waits for the change in the member.
    fn delivers(&self, key: &str) {
        self.hub().patch("secret", "password", json!({"stringData": {key: "a"}}));
        member()
            .wait_for("secret", "password", |it| it["data"][key].is_string() && it["data"][CONFIDENTIAL].is_string());
    }

    fn restore(&self, flags: &[&str]) -> Outcome {
        self.it.navarch("restore", &[&["-f", &self.backup, &self.key.identity], flags].concat())
    }

    fn hub(&self) -> Api {
        self.it.hub().within(SHOP)
    }

    fn on_hub(&self, args: &[&str]) -> String {
        pods::navarch(&[args, &["--kubeconfig", self.it.kubeconfig().to_str().unwrap()]].concat()).ok()
    }

    /// One of the hub's keys or certificates.
    fn file(&self, name: &str) -> String {
        files(&self.it.host.get("secret", "karmada-cert").unwrap()).remove(name).unwrap()
    }
}

fn member() -> Api {
    pods::host().within(SHOP)
}

#[track_caller]
fn show(outcome: Outcome) -> String {
    eprint!("{}{}", outcome.stderr, outcome.stdout);
    outcome.ok()
}
