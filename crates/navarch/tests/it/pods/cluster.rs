//! The life of a hosted cluster with a real worker, driven by `navarch cluster` and by the hub.

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::hosted::{NODE, Worker};
use super::init::installation::Installation;
use super::{KUBE_REGISTRY, connect, host, navarch};
use crate::datastores::etcd::{Server, authority, read};
use crate::harness::{Api, BackupKey, condition, eventually, eventually_eq};

/// The worker has no other image.
const POD: &str = "{terminationGracePeriodSeconds: 1, containers: [{name: idle, image: 'localhost/pause:1'}]}";

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn a_worker_runs_the_hubs_pods_through_a_rotation_a_move_and_a_restore() {
    let mut fleet = Fleet::install();
    let create = ["create", "eu", "--join", "--label=env=prod", "--replicas=1", "--addons=none"];
    eprint!("{}", cluster(&[&create[..], &["--kube-image-registry", KUBE_REGISTRY]].concat()));
    let eu = fleet.enter("eu");
    let _worker = Worker::join(&cluster(&["join-command", "eu"]));
    eu.wait_for("node", "worker", is_ready);
    fleet.deliver();
    let first = fleet.grow(&eu);
    let carries_on = |fleet: &mut Fleet, after: &str| {
        eprintln!("checking the worker after {after}");
        let eu = fleet.enter("eu");
        let running = fleet.grow(&eu);
        assert!(running.contains(&first[0]), "the first pod did not outlive {after}");
        eu
    };

    fleet.rotate("eu-api-server-certificate", "apiServer");
    carries_on(&mut fleet, "a certificate rotation");

    let key = BackupKey::generate();
    let backup = fleet.folder.path().join("eu.backup").display().to_string();
    eprint!("{}", cluster(&["backup", "eu", "-f", &backup, &key.recipient]));
    let second = Server::new("etcd".into(), NODE, authority()).started();
    fleet.host.apply(&second.data_store("second").to_string());
    let before = version(&eu);
    fleet.host.patch("tcp", "eu", json!({"spec": {"dataStore": "second"}}));
    fleet.host.wait_for("tcp", "eu", |it| it["status"]["storage"]["dataStoreName"] == "second" && is_ready(it));
    assert!(version(&eu) > before);
    carries_on(&mut fleet, "a move");

    eu.apply(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: afterthought}}, spec: {POD}}}"));
    eu.wait_for("pod", "afterthought", is_ready);
    let before = version(&eu);
    eprint!("{}", cluster(&["restore", "eu", "-f", &backup, &key.identity, "--yes"]));
    assert!(version(&eu) > before && eu.find("pod", "afterthought").unwrap().is_none());
    let is_run = || Ok(eu.raw("/api/v1/nodes/worker/proxy/runningpods/")?.contains("afterthought"));
    eventually_eq("the kubelet to learn that a pod is gone", false, is_run);
    carries_on(&mut fleet, "a restore");

    fleet.rotate_authority();
    carries_on(&mut fleet, "a CA rotation");

    fleet.restore_a_copy(&backup, &key);
    fleet.follow_labels();
    fleet.host.patch("tcp", "eu", json!({"spec": {"controlPlane": {"deployment": {"replicas": 0}}}}));
    fleet.host.wait_for("tcp", "eu", |it| it["status"]["kubernetesResources"]["version"]["status"] == "Sleeping");
    cluster(&["delete", "eu", "--yes"]);
    fleet.hub.wait_gone("cluster", "eu");
    assert_eq!(read(&second.root(), "/").unwrap(), json!({}));
    fleet.host.delete("datastore", "second");
    navarch(&["deinit", "--namespace=hosting", "--purge", "--yes"]).ok();
}

pub struct Fleet {
    pub host: Api,
    pub hub: Api,
    pub folder: TempDir,
    replicas: usize,
}

impl Fleet {
    pub fn install() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let kubeconfig = folder.path().join("hub");
        let init =
            ["init", "--namespace=hosting", "--with-hosting", "--replicas=1", "--output", kubeconfig.to_str().unwrap()];
        navarch(&[&init[..], &Installation::images()].concat()).ok();
        Self { host: host(), hub: connect(kubeconfig), folder, replicas: 0 }
    }

    pub fn enter(&self, name: &str) -> Api {
        let kubeconfig = self.folder.path().join(name);
        std::fs::write(&kubeconfig, cluster(&["kubeconfig", name])).unwrap();
        connect(kubeconfig)
    }

    fn deliver(&self) {
        self.hub.apply(&format!(
            "{{apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {{name: web}}, spec: {{
                resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}],
                placement: {{clusterAffinity: {{labelSelector: {{matchLabels: {{env: prod}}}}}}}}}}}}
---
{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{replicas: 0,
                selector: {{matchLabels: {{app: web}}}}, template: {{metadata: {{labels: {{app: web}}}}, spec: {POD}}}}}}}"
        ));
    }

    /// Asks the hub for one more pod, and returns the ids of the containers once all run.
    fn grow(&mut self, tenant: &Api) -> Vec<Value> {
        self.replicas += 1;
        self.hub.patch("deployment", "web", json!({"spec": {"replicas": self.replicas}}));
        let containers = eventually("one more pod to run", || {
            let pods = tenant.select("pod", "app=web")?;
            ensure!(pods.len() == self.replicas && pods.iter().all(is_ready), "{:#}", json!(pods));
            Ok(pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["containerID"].clone()).collect())
        });
        self.hub.wait_for("deployment", "web", |web| web["status"]["readyReplicas"] == self.replicas);
        containers
    }

    /// `field` is the Secret's place in `status.certificates`.
    fn rotate(&self, secret: &str, field: &str) {
        let checksum = |tenant: &Value| tenant["status"]["certificates"][field]["checksum"].clone();
        let (old, pods) = (checksum(&self.host.get("tcp", "eu").unwrap()), self.pods_of("eu"));
        self.host.patch("secret", secret, json!({"metadata": {"annotations": {"certs.kamaji.clastix.io/rotate": ""}}}));
        self.host.wait_for("tcp", "eu", |tenant| checksum(tenant) != old);
        eventually_eq("the old pods to go", false, || Ok(self.pods_of("eu").iter().any(|pod| pods.contains(pod))));
    }

    fn rotate_authority(&self) {
        self.rotate("eu-ca", "ca");
        let has_switched =
            |it: &Value| it["reason"] == "OldAuthorityTrusted" && it["message"].to_string().contains("until");
        self.host.wait_for("tcp", "eu", |tenant| has_switched(condition(tenant, "CertificateAuthoritySettled")));
        let text = |value: &Value| String::from_utf8(STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap();
        let signer = text(&self.host.get("secret", "eu-ca").unwrap()["data"]["ca.crt"]);
        self.hub
            .within("karmada-cluster")
            .wait_for("secret", "eu", |it| text(&it["data"]["caBundle"]).contains(&signer));
    }

    fn pods_of(&self, tenant: &str) -> Vec<Value> {
        let pods = self.host.select("pod", &format!("kamaji.clastix.io/name={tenant}")).unwrap();
        pods.iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
    }

    /// The copy joins beside the original, and cannot take its name.
    fn restore_a_copy(&self, backup: &str, key: &BackupKey) {
        let copies = self.host.within("copies");
        copies.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
        let original = self.hub.get("cluster", "eu").unwrap();
        eprint!("{}", cluster(&["restore", "copy", "-n", "copies", "-f", backup, &key.identity, "--join"]));
        let copy = self.hub.wait_for("cluster", "copy", is_ready);
        assert!(["id", "apiEndpoint"].iter().all(|field| copy["spec"][field] != original["spec"][field]));
        let is_applied = |it: &Value| it["clusterName"] == "copy" && it["applied"] == true;
        self.hub.wait_for("resourcebinding", "web-deployment", |binding| {
            binding["status"]["aggregatedStatus"].as_array().is_some_and(|all| all.iter().any(is_applied))
        });

        copies.patch("tcp", "copy", json!({"metadata": {"annotations": {"navarch.io/cluster-name": "eu"}}}));
        copies.wait_for("tcp", "copy", |it| condition(it, "Joined")["reason"] == "NameTaken");
        self.hub.wait_gone("cluster", "copy");
        copies.delete("namespace", "copies");
        copies.wait_gone("namespace", "copies");
        let untouched = self.hub.get("cluster", "eu").unwrap();
        assert_eq!(
            (&untouched["metadata"]["uid"], &untouched["spec"]["id"]),
            (&original["metadata"]["uid"], &original["spec"]["id"])
        );
    }

    fn follow_labels(&self) {
        let label = |labels: Value| json!({"metadata": {"labels": labels}});
        self.hub.patch("cluster", "eu", label(json!({"theirs": "stays"})));
        self.host.patch("tcp", "eu", label(json!({"env": null, "tier": "gold"})));
        let labels =
            self.hub.wait_for("cluster", "eu", |it| it["metadata"]["labels"]["tier"] == "gold")["metadata"]["labels"]
                .take();
        assert!(labels["env"].is_null() && labels["theirs"] == "stays", "{labels}");
        self.host.patch("tcp", "eu", label(json!({"navarch.io/join": null})));
        self.hub.wait_gone("cluster", "eu");
        self.host.patch("tcp", "eu", label(json!({"navarch.io/join": "true"})));
        self.hub.wait_for("cluster", "eu", is_ready);
    }
}

#[track_caller]
pub fn cluster(args: &[&str]) -> String {
    navarch(&[&["cluster"], args].concat()).ok()
}

fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

/// That of an object which never changes.
fn version(tenant: &Api) -> u64 {
    let namespace = eventually("the tenant to answer", || tenant.get("namespace", "kube-system"));
    namespace["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}
