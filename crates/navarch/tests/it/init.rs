//! `navarch init` and `deinit` on a host without nodes, where objects are written and no pod runs.

use std::sync::Arc;

use navarch_pki::Authority;
use serde_json::{Value, json};

use crate::datastores::etcd::{Server, authority, put};
use crate::harness::*;

/// Runs a command for a hub in `host`'s namespace, and waits for nothing.
pub fn against(fleet: &Fleet, host: &Api, args: &[&str]) -> Outcome {
    fleet.navarch(&[args, &["--context", &host.name, "--namespace", &host.namespace, "--timeout=0s"]].concat())
}

fn start_etcd(fleet: &Fleet, authority: Arc<Authority>) -> Server {
    Server::new(fleet.state()["programs"]["etcd"].as_str().unwrap().into(), "127.0.0.1", authority).started()
}

/// An etcd whose client's certificate is in the Secret `client`, and the flag that names it.
pub fn external_etcd(fleet: &Fleet, host: &Api) -> (Server, String) {
    let etcd = start_etcd(fleet, authority());
    let client = etcd.issue("hub");
    let files = json!({"ca.crt": etcd.authority.certificate(), "tls.crt": client.certificate, "tls.key": client.key});
    host.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    host.apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: client}}, stringData: {files}}}"));
    let flag = format!("--external-etcd-servers=https://{}", etcd.address);
    (etcd, flag)
}

pub fn flags(host: &Api, deployment: &str) -> String {
    host.get("deployment", deployment).unwrap()["spec"]["template"]["spec"]["containers"][0]["args"].to_string()
}

#[test]
fn a_dry_run_needs_no_host_and_shows_no_key() {
    let list = navarch(&["init", "--image=navarch:1", "--dry-run", "-o", "json"]).json();
    let secrets = Vec::from_iter(list["items"].as_array().unwrap().iter().filter(|it| it["kind"] == "Secret"));
    assert!(!secrets.is_empty() && secrets.iter().all(|secret| secret["data"].is_null()));
    let yaml = navarch(&["init", "--image=navarch:1", "--dry-run"]).ok();
    assert_eq!(json!(serde_saphyr::from_multiple::<Value>(&yaml).unwrap()), list["items"]);
}

#[test]
fn bad_flags_are_refused() {
    let refuses = |flag: &str, message: &str| navarch(&["init", "--dry-run", "--image=a", flag]).fails(2, message);
    navarch(&["init", "--dry-run"]).fails(2, "pass --image");
    refuses("--etcd-replicas=2", "not 2");
    refuses("--etcd-pvc-size=lots", "lots");
    refuses("--certificate-lifetime=5m", "from 10m");
    refuses("--oidc-issuer-url=https://id.example.com", "needs --oidc-client-id");
    refuses("--external-etcd-secret=etcd", "needs --external-etcd-servers");
    refuses("--config=/no/such/file", "/no/such/file");
}

#[test]
fn groups_from_an_issuer_get_a_prefix_unless_the_hub_has_run_without_one() {
    let fleet = bare();
    let oidc = ["--oidc-issuer-url=https://127.0.0.1:1", "--oidc-client-id=hub", "--oidc-groups-claim=groups"];
    let init = |host: &Api, more: &[&str]| {
        let said = against(&fleet, host, &[&["init", "--image=a"], more].concat()).fails(1, "gave up");
        (flags(host, "karmada-apiserver").contains("--oidc-groups-prefix=oidc:"), said.contains("system:masters"))
    };
    let [new, old, bare] = [(); 3].map(|()| fleet.member(1).within(&format!("hub-{}", fastrand::u32(..))));
    let as_the_chart_does = [&oidc[..], &["--reset"]].concat();
    assert_eq!([init(&new, &oidc), init(&new, &[]), init(&new, &as_the_chart_does)], [(true, false); 3]);
    assert_eq!(init(&bare, &[&oidc[..], &["--oidc-groups-prefix="]].concat()), (false, false));

    // As an earlier release stored those flags.
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "apiServer: {extraArgs: {oidc-groups-claim: groups}}").unwrap();
    init(&old, &[&oidc[..2], &["--config", config.path().to_str().unwrap()]].concat());
    assert_eq!([init(&old, &oidc), init(&old, &[]), init(&old, &as_the_chart_does)], [(false, true); 3]);
    for host in [new, old, bare] {
        against(&fleet, &host, &["deinit", "--purge-data", "--yes"]).ok();
    }
}

#[test]
fn settings_and_keys_stay_until_they_are_purged() {
    let fleet = bare();
    let host = fleet.member(1).within(&format!("hub-{}", fastrand::u32(..)));
    let init = |flags: &[&str]| against(&fleet, &host, &[&["init"], flags].concat());
    let key = || host.get("secret", "karmada-cert").unwrap()["data"]["encryption.json"].clone();

    init(&["--image=navarch:1", "--audit-log", "--replicas=3"]).fails(1, "waiting for etcd: StatefulSet");
    let first_key = key();
    init(&["--image=navarch:2"]).fails(1, "has no pod yet");
    assert!(flags(&host, "karmada-apiserver").contains("--audit-log-path=-"));
    assert_eq!(host.get("deployment", "karmada-controller-manager").unwrap()["spec"]["replicas"], 3);

    init(&["--audit-log=false", "--replicas=1"]).fails(1, "gave up");
    assert!(!flags(&host, "karmada-apiserver").contains("audit"));
    assert_eq!(host.find("configmap", "karmada-apiserver-files").unwrap(), None);
    assert!(host.list("poddisruptionbudgets").unwrap().is_empty());

    against(&fleet, &host, &["deinit"]).ok();
    assert!(host.list("deployments").unwrap().is_empty());
    init(&[]).fails(1, "gave up");
    assert!(key() == first_key);

    host.delete("secret", "karmada-cert");
    init(&[]).fails(1, "cannot be read without its keys");
    against(&fleet, &host, &["deinit", "--purge-data"]).fails(2, "pass --yes");
    assert!(host.get("secret", "etcd-cert").is_ok());
    against(&fleet, &host, &["deinit", "--purge-data", "--yes"]).ok();
    assert!(host.list("secrets").unwrap().is_empty());
    init(&[]).fails(2, "pass --image");
}

#[test]
fn a_hub_never_starts_over_data_that_it_cannot_read() {
    let fleet = bare();
    let host = fleet.member(1).within(&format!("hub-{}", fastrand::u32(..)));
    let (mut etcd, servers) = external_etcd(&fleet, &host);
    put(&etcd.root(), "/registry/", "secrets/a", "old").unwrap();
    let init = |prefix: &str| {
        let flags =
            ["init", "--image=a", &servers, "--external-etcd-secret=client", "--external-etcd-key-prefix", prefix];
        against(&fleet, &host, &flags)
    };
    let deinit = |flags: &[&str]| against(&fleet, &host, &[&["deinit"], flags].concat()).ok();

    init("/registry").fails(2, "already has data under /registry/");
    init("/reg").fails(1, "gave up");
    put(&etcd.root(), "/reg/", "secrets/a", "its own").unwrap();
    let mut record: Value = yaml(host.get("configmap", "navarch-hub").unwrap()["data"]["hub.json"].as_str().unwrap());
    record["ran"] = json!({"kubernetes": 34});
    host.patch("configmap", "navarch-hub", json!({"data": {"hub.json": record.to_string()}}));
    let empty = start_etcd(&fleet, etcd.authority.clone());
    let elsewhere = format!("--external-etcd-servers=https://{}", empty.address);
    against(&fleet, &host, &["init", &elsewhere]).fails(2, "the hub would start empty");
    deinit(&[]);
    host.delete("secret", "karmada-cert");
    init("/reg").fails(1, "cannot be read without its keys");
    deinit(&["--purge-data", "--yes"]);

    etcd.stop();
    init("/reg").fails(1, "cannot check that /reg/ is empty");
    init("auto").fails(1, "gave up");
    let first = flags(&host, "karmada-apiserver");
    assert!(first.contains(&format!("--etcd-prefix=/{}.navarch.", host.namespace)), "{first}");
    deinit(&[]);
    host.delete("configmap", "navarch-hub");
    init("auto").fails(1, "gave up");
    assert_eq!(flags(&host, "karmada-apiserver"), first);
    deinit(&["--purge-data", "--yes"]);
}

#[test]
fn versions_outlast_a_reset_and_an_empty_dir_keeps_its_pod() {
    let fleet = bare();
    let host = fleet.member(1).within(&format!("hub-{}", fastrand::u32(..)));
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "storage: {emptyDir: {}}").unwrap();
    let always = ["init", "--image=a", "--reset", "--config", config.path().to_str().unwrap()];
    let init = |flags: &[&str]| against(&fleet, &host, &[&always, flags].concat());

    let earlier = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&earlier, "{storage: {emptyDir: {}}, images: {etcdTag: 3.6.5-0}}").unwrap();
    let first = ["init", "--image=a", "--kube-image-tag=v1.32.0", "--config", earlier.path().to_str().unwrap()];
    against(&fleet, &host, &first).fails(1, "gave up");
    let etcd_pod = || host.get("statefulset", "etcd").unwrap()["spec"]["template"].clone();
    let before = etcd_pod();
    assert!(before.to_string().contains("etcd:3.6.5-0"), "{before}");
    // As an earlier release left it.
    host.patch(
        "statefulset",
        "etcd",
        yaml("spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 0}}}"),
    );
    init(&[]).fails(1, "gave up");
    assert!(host.get("deployment", "karmada-apiserver").unwrap().to_string().contains("kube-apiserver:v1.32.0"));
    assert_eq!(host.get("statefulset", "etcd").unwrap()["spec"]["updateStrategy"], json!({"type": "OnDelete"}));
    assert_eq!(etcd_pod(), before, "a newer default must not restart etcd");
    init(&["--kube-image-tag=v1.34.0"]).fails(2, "upgrade to 1.33 first");
    init(&["--etcd-image=etcd:3.5.0"]).fails(2, "cannot downgrade etcd from 3.6 to 3.5");

    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: member, labels: {navarch.io/workload: etcd}},
        spec: {containers: [{name: etcd, image: etcd}]}}";
    eventually("the pod to be admitted", || host.try_apply(pod));
    host.patch_status("pod", "member", yaml("containerStatuses: [{name: etcd, state: {running: {}}}]"));
    init(&["--etcd-image=etcd:3.6.6"]).fails(2, "whose data is on an emptyDir");
    against(&fleet, &host, &["deinit"]).fails(2, "pass --yes");
    against(&fleet, &host, &["deinit", "--yes"]).ok();
}

#[test]
fn what_is_not_the_hubs_is_neither_overwritten_nor_removed() {
    let fleet = bare();
    let host = fleet.member(1).within(&format!("hub-{}", fastrand::u32(..)));
    host.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    let theirs = host.apply(&deployment("karmada-apiserver", 1));
    let kubeconfig = fleet.kubeconfig();

    against(&fleet, &host, &["init", "--image=a"]).fails(2, "karmada-apiserver exists and is not this hub's");
    against(&fleet, &host, &["init", "--image=a", "--output", kubeconfig.to_str().unwrap()]).fails(2, "would be lost");
    assert!(against(&fleet, &host, &["deinit", "--purge-data", "--yes"]).ok().contains("no hub"));

    assert_eq!(host.get("deployment", "karmada-apiserver").unwrap(), theirs);
}

#[test]
fn viewers_and_editors_reach_policies_and_no_work() {
    let test = shared().namespace("roles");
    let may = |role: &str, verb: &str, resource: &str| {
        let answer = test.hub.kubectl(&["auth", "can-i", verb, resource, "--as", &format!("{role}-user")]);
        answer.stdout.trim() == "yes"
    };
    for role in ["view", "edit"] {
        test.hub
            .kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user", &format!("{role}-user")])
            .ok();
    }
    eventually_eq("the editor's rights", true, || Ok(may("edit", "create", "propagationpolicies")));
    eventually_eq("the viewer's rights", true, || Ok(may("view", "list", "resourcebindings")));
    assert!(!may("view", "create", "propagationpolicies"));
    assert!(!may("view", "get", "works") && !may("edit", "get", "works") && !may("edit", "create", "works"));
}
