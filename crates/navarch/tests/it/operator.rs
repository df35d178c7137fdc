//! The operator against clusters in which no pod ever starts, with just the rights that `operator install` gives it.

use std::fs::{self, File};
use std::process::{Child, Command};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    Api, Fleet, NAVARCH, Outcome, bare, condition, eventually, eventually_eq, http_get, navarch, run,
};

const IMAGE: &str = "localhost/navarch:operator";
const KEEP: &str = "operator.karmada.io/disable-cascading-deletion";
const PARTS: [&str; 7] = ["deployment", "statefulset", "service", "secret", "configmap", "rolebinding", "pdb"];

#[test]
fn a_karmada_object_becomes_workloads_that_follow_it_are_repaired_and_go_with_it() {
    let fleet = bare();
    let operator = Operator::start(&fleet);
    let host = operator.namespace("life");
    host.apply(&karmada("demo", "{}"));
    host.apply(&karmada("karmada-b", "{}"));
    let demo = await_ready(&host, "demo", "Progressing", "waiting for etcd");
    assert_eq!(demo["metadata"]["finalizers"], json!(["operator.karmada.io/finalizer"]));
    assert_eq!(demo["metadata"]["labels"][KEEP], "false");
    assert_eq!(demo["spec"]["components"]["karmadaAPIServer"]["serviceType"], "ClusterIP");
    assert_eq!(demo["status"]["secretRef"], json!({"namespace": host.namespace, "name": "demo-karmada-admin-config"}));
    assert_eq!(demo["status"]["apiServerService"]["name"], "demo-karmada-apiserver");
    assert_eq!(demo["status"]["karmadaVersion"], concat!("v", env!("CARGO_PKG_VERSION")));
    assert_eq!(demo["status"]["kubernetesVersion"], demo["spec"]["components"]["karmadaAPIServer"]["imageTag"]);
    assert_eq!(container(&host.get("deployment", "demo-karmada-controller-manager").unwrap())["image"], IMAGE);
    eventually("the expiry metric", || {
        let metrics = http_get(operator.port()?, "/metrics")?;
        ensure!(metrics.contains(&format!("credential=\"hub/{}/demo\"", host.namespace)), "{metrics}");
        Ok(())
    });

    every_workload_follows_the_spec(&host);
    await_ready(&host, "karmada-b", "Progressing", "waiting for etcd");
    drift_is_repaired_unless_suspended(&host);

    let neighbours = owned(&host, "karmada-b");
    host.delete("karmada", "demo");
    host.wait_gone("karmada", "demo");
    assert_eq!(owned(&host, "demo-karmada"), Vec::<String>::new());
    host.patch("karmada", "karmada-b", json!({"metadata": {"labels": {KEEP: "true"}}}));
    host.delete("karmada", "karmada-b");
    host.wait_gone("karmada", "karmada-b");
    assert_eq!(owned(&host, "karmada-b"), neighbours);
}

fn every_workload_follows_the_spec(host: &Api) {
    let settings = |image: &str| {
        json!({
            "imageRepository": image,
            "imageTag": "v2",
            "labels": {"team": "a"},
            "annotations": {"note": "b"},
            "resources": {"limits": {"memory": "1Gi"}},
            "podDisruptionBudgetConfig": {"maxUnavailable": "50%"},
        })
    };
    let mut components = json!({"etcd": {"local": settings("localhost/etcd")}, "karmadaScheduler": {"replicas": 2}});
    let deployments = [
        ("karmadaAPIServer", "apiserver"),
        ("kubeControllerManager", "kube-controller-manager"),
        ("karmadaControllerManager", "controller-manager"),
    ];
    for (component, name) in deployments {
        components[component] = settings(&format!("localhost/{name}"));
        components[component]["replicas"] = json!(3);
        components[component]["extraArgs"] = json!({"v": "4"});
        components[component]["featureGates"] = json!({"WatchList": true});
    }
    components["karmadaControllerManager"]["extraArgs"]["cluster-failure-threshold"] = json!("1m");
    host.patch("karmada", "demo", json!({"spec": {"components": components}}));

    let demo = await_ready(host, "demo", "Progressing", "waiting for etcd");
    for (kind, name) in deployments.map(|(_, name)| ("deployment", name)).into_iter().chain([("statefulset", "etcd")]) {
        let workload = host.get(kind, &format!("demo-karmada-{name}")).unwrap();
        assert_eq!(container(&workload)["image"], format!("localhost/{name}:v2"));
        assert_eq!(container(&workload)["resources"]["limits"]["memory"], "1Gi");
        for metadata in [&workload["metadata"], &workload["spec"]["template"]["metadata"]] {
            assert_eq!((&metadata["labels"]["team"], &metadata["annotations"]["note"]), (&json!("a"), &json!("b")));
        }
        assert_eq!(workload["spec"]["replicas"], if name == "etcd" { 1 } else { 3 });
        let has = |arg: &str| container(&workload)["args"].as_array().unwrap().contains(&json!(arg));
        let is_kubernetes = ["apiserver", "kube-controller-manager"].contains(&name);
        assert_eq!((has("--v=4"), has("--feature-gates=WatchList=true")), (is_kubernetes, is_kubernetes), "{name}");
        assert_eq!(has("--cluster-failure-threshold=1m"), name == "controller-manager");
        assert_eq!(host.get("pdb", &format!("demo-karmada-{name}")).unwrap()["spec"]["maxUnavailable"], "50%");
    }
    let inert = &condition(&demo, "SettingsHonoured")["message"];
    for field in ["karmadaScheduler", "extraArgs.v ", "featureGates.WatchList"] {
        assert!(inert.as_str().unwrap().contains(field), "{inert}");
    }
    await_event(host, "NoEffect");
}

fn drift_is_repaired_unless_suspended(host: &Api) {
    let name = "demo-karmada-controller-manager";
    let scale = || host.patch("deployment", name, json!({"spec": {"replicas": 9}}));
    scale();
    host.delete("service", "demo-karmada-webhook");
    host.delete("secret", "demo-karmada-admin-config");
    host.wait_for("deployment", name, |it| it["spec"]["replicas"] == 3);
    host.wait_for("service", "demo-karmada-webhook", |_| true);
    host.wait_for("secret", "demo-karmada-admin-config", |it| it["data"]["karmada.config"].is_string());

    host.patch("karmada", "demo", json!({"spec": {"suspend": true}}));
    await_event(host, "Suspended");
    let scaled = scale();
    // Another hub's repair shows that the operator has heard of the change before it.
    host.patch("deployment", "karmada-b-controller-manager", json!({"spec": {"replicas": 9}}));
    host.wait_for("deployment", "karmada-b-controller-manager", |it| it["spec"]["replicas"] == 1);
    assert_eq!(host.get("deployment", name).unwrap()["spec"], scaled["spec"]);
    host.patch("karmada", "demo", json!({"spec": {"suspend": false}}));
    host.wait_for("deployment", name, |it| it["spec"]["replicas"] == 3);
}

#[test]
fn an_object_that_is_refused_harms_nothing_and_can_be_deleted() {
    let fleet = bare();
    let operator = Operator::start(&fleet);
    let host = operator.namespace("refused");
    host.apply(&karmada("a", "{}"));
    await_ready(&host, "a", "Progressing", "waiting for etcd");
    host.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: taken-karmada-apiserver}, spec: {ports: [{port: 1}]}}",
    );
    let before = owned(&host, "a-karmada");
    for (name, spec, message) in [
        ("a-karmada", "{}", "has the names a-karmada-* already"),
        ("taken", "{}", "is not this hub's"),
        ("with.dot", "{}", "cannot begin the names of Services"),
        ("far", "{hostCluster: {secretRef: {name: absent}}}", "absent does not exist"),
        ("nosy", "{customCertificate: {apiServerCACert: {namespace: default, name: ca}}}", "another namespace"),
    ] {
        host.apply(&karmada(name, spec));
        await_ready(&host, name, "ValidationError", message);
        host.delete("karmada", name);
        host.wait_gone("karmada", name);
    }
    assert_eq!(owned(&host, "a-karmada"), before);
    host.get("service", "taken-karmada-apiserver").unwrap();

    command(&fleet, &["uninstall"]).fails(1, &format!("{}/a", host.namespace));
    assert_eq!(command(&fleet, &["uninstall", "--force", "-o", "json"]).json()["result"], "uninstalled");
    assert_eq!(host.find("clusterrole", "navarch-operator").unwrap(), None);
    host.delete("karmada", "a");
    host.wait_gone("karmada", "a");
    assert_eq!(owned(&host, "a-karmada"), before);
}

#[test]
fn a_hub_in_a_remote_host_leaves_its_kubeconfig_here_and_its_data_there() {
    let fleet = bare();
    let operator = Operator::start(&fleet);
    let here = operator.namespace("remote");
    let there = fleet.member(2).within(&here.namespace);
    let data = json!({"kubeconfig": STANDARD.encode(there.kubectl(&["config", "view", "--minify", "--flatten"]).ok())});
    here.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "there"}, "data": data}).to_string());
    let etcd = "{local: {volumeData: {hostPath: {path: /var/lib/hub}}}}";
    let object =
        karmada("karmada", &format!("{{hostCluster: {{secretRef: {{name: there}}}}, components: {{etcd: {etcd}}}}}"));
    here.apply(&object);
    await_ready(&here, "karmada", "Progressing", "waiting for etcd");
    assert_eq!(there.get("service", "karmada-apiserver").unwrap()["spec"]["type"], "NodePort");
    assert_eq!(here.list("deployment").unwrap(), Vec::<Value>::new());
    let kubeconfig = |api: &Api| api.get("secret", "karmada-admin-config").unwrap()["data"].clone();
    assert_eq!(kubeconfig(&here), kubeconfig(&there));

    let keys = there.get("secret", "karmada-cert").unwrap();
    here.delete("karmada", "karmada");
    here.wait_gone("karmada", "karmada");
    assert_eq!(there.list("deployment").unwrap(), Vec::<Value>::new());
    assert_eq!(here.find("secret", "karmada-admin-config").unwrap(), None);
    assert_eq!(there.get("secret", "karmada-cert").unwrap(), keys);

    here.apply(&object);
    await_ready(&here, "karmada", "Progressing", "waiting for etcd");
    assert_eq!(there.get("secret", "karmada-cert").unwrap()["data"]["ca.key"], keys["data"]["ca.key"]);
    here.patch("karmada", "karmada", json!({"metadata": {"annotations": {"navarch.io/purge-data": "true"}}}));
    here.delete("karmada", "karmada");
    here.wait_gone("karmada", "karmada");
    assert_eq!(owned(&there, "karmada"), Vec::<String>::new());
}

#[test]
fn installing_again_changes_only_what_differs() {
    let fleet = bare();
    let install = |flags: &[&str]| command(&fleet, &[&["install", "-o", "json", "--image"], flags].concat());
    let result = |flags: &[&str]| install(flags).json()["result"].clone();
    command(&fleet, &["uninstall", "--force"]).ok();
    assert_eq!(
        [result(&[IMAGE]), result(&[IMAGE]), result(&["localhost/other"])],
        ["installed", "unchanged", "updated"]
    );
    install(&[IMAGE, "--namespace", "elsewhere"]).fails(2, "is installed in namespace navarch-system");
    install(&[IMAGE, "--wait", "0s"]).fails(1, "has no pod yet");
    install(&["two words"]).fails(2, "write an image");
    command(&fleet, &["uninstall"]).ok();
    assert_eq!(command(&fleet, &["uninstall", "-o", "json"]).json()["result"], "absent");

    let printed = navarch(&["operator", "install", "--image", IMAGE, "--dry-run", "-o", "json"]).json();
    let kinds = Vec::from_iter(printed["items"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()));
    assert_eq!(
        kinds.join(" "),
        "Namespace CustomResourceDefinition ServiceAccount ClusterRole ClusterRoleBinding Deployment"
    );
}

/// The command of the operator's pod, run here as its account.
struct Operator {
    host: Api,
    process: Child,
    folder: TempDir,
}

impl Operator {
    fn start(fleet: &Fleet) -> Self {
        let (host, folder) = (fleet.member(1).within("navarch-system"), tempfile::tempdir().unwrap());
        command(fleet, &["install", "--image", IMAGE]).ok();
        let mut kubeconfig = host.kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]).json();
        kubeconfig["users"][0]["user"] =
            json!({"token": host.kubectl(&["create", "token", "navarch-operator"]).ok().trim()});
        kubeconfig["contexts"][0]["context"]["namespace"] = json!(host.namespace);
        fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        // An earlier test's operator was killed while it led.
        host.delete("lease", "navarch-operator");
        let deployment = host.get("deployment", "navarch-operator").unwrap();
        let args = container(&deployment)["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let mut command = Command::new(NAVARCH);
        command.args(args.map(|arg| arg.replace("0.0.0.0:8080", "127.0.0.1:0")));
        command.env("KUBECONFIG", folder.path().join("kubeconfig")).env_remove("NAVARCH_LOG");
        let process = command.stderr(File::create(folder.path().join("log")).unwrap()).spawn().unwrap();
        Self { host, process, folder }
    }

    fn namespace(&self, hint: &str) -> Api {
        let api = self.host.within(&format!("{hint}-{:06x}", fastrand::u32(..1 << 24)));
        api.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
        api
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    fn port(&self) -> anyhow::Result<u16> {
        let log = self.log();
        Ok(log
            .split_whitespace()
            .find_map(|word| word.strip_prefix("metrics=127.0.0.1:"))
            .context("no address")?
            .parse()?)
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            eprintln!("the operator's log:\n{}", self.log());
        }
    }
}

fn command(fleet: &Fleet, args: &[&str]) -> Outcome {
    run(fleet.navarch_command().arg("operator").args(args).args(["--context", "member1"]), "")
}

pub fn karmada(name: &str, spec: &str) -> String {
    format!("{{apiVersion: operator.karmada.io/v1alpha1, kind: Karmada, metadata: {{name: {name}}}, spec: {spec}}}")
}

/// Waits until the condition Ready says this of the object as it is now.
#[track_caller]
fn await_ready(host: &Api, name: &str, reason: &str, message: &str) -> Value {
    host.wait_for("karmada", name, |it| {
        let ready = condition(it, "Ready");
        let is_current = it["status"]["observedGeneration"] == it["metadata"]["generation"];
        is_current && ready["reason"] == reason && ready["message"].as_str().is_some_and(|said| said.contains(message))
    })
}

#[track_caller]
fn await_event(host: &Api, reason: &str) {
    eventually_eq(reason, true, || Ok(host.list("event")?.iter().any(|event| event["reason"] == reason)));
}

fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

/// The name and uid of each of a hub's objects.
fn owned(host: &Api, prefix: &str) -> Vec<String> {
    let objects = PARTS.iter().flat_map(|kind| host.select(kind, &format!("navarch.io/hub={prefix}")).unwrap());
    objects.map(|it| format!("{} {}", it["metadata"]["name"], it["metadata"]["uid"])).collect()
}
