//! The DataStore controller, and what each tenant gets in a store.

use std::process::Command;

use navarch_controlplane::Access;
use navarch_pki::{Credential, Leaf};
use serde_json::json;

use super::etcd::{assert_denied, authority, put, read};
use super::host::{self, Host};
use crate::harness::{Api, block_on, condition, eventually_eq, free_port, http_get, run};

const VALID: &str = "kamaji.clastix.io/DataStoreValidation";
const ISOLATED: &str = "navarch.io/Isolated";

#[test]
fn a_store_is_ready_only_once_it_answers_and_says_whether_it_isolates() {
    let (host, mut server) = (Host::new("readiness"), host::etcd(authority()));
    let mut store = server.data_store("late");
    store["metadata"]["annotations"] = json!({});
    for (change, refusal) in
        [(json!({"driver": "MySQL"}), "only the driver etcd"), (json!({"tlsConfig": null}), "etcd needs")]
    {
        let mut wrong = store.clone();
        json_patch::merge(&mut wrong["spec"], &change);
        assert!(host.api.try_apply(&wrong.to_string()).unwrap_err().to_string().contains(refusal));
    }
    let reference = json!({"secretReference": {"namespace": "readiness", "name": "root", "keyPath": "key"}});
    let key = std::mem::replace(&mut store["spec"]["tlsConfig"]["clientCertificate"]["privateKey"], reference);
    host.api.apply(&store.to_string());
    let message = host.reason("datastore", "late", VALID, "TLSConfigurationValidationFailed");
    assert!(message.contains("there is no Secret readiness/root"), "{message}");

    host.api.apply(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: root}}, data: {{key: {}}}}}",
        key["content"]
    ));
    assert!(host.reason("datastore", "late", VALID, "ConnectionFailed").contains(&server.address.to_string()));
    assert_eq!(host.api.get("datastore", "late").unwrap()["status"]["ready"], false);
    host.create("waits", "late", json!({}));
    host.reason("tcp", "waits", "Reconciled", "DataStoreNotReady");

    server.start();
    host.reason("datastore", "late", ISOLATED, "AuthenticationDisabled");
    let (own, folder) = host.running("waits", &server);
    host.api.patch(
        "datastore",
        "late",
        json!({"metadata": {"annotations": {"navarch.io/enable-authentication": "true"}}}),
    );
    let store =
        host.api.wait_for("datastore", "late", |it| condition(it, ISOLATED)["reason"] != "AuthenticationDisabled");
    let version = store["status"]["navarch.io/versions"][0].as_str().unwrap();
    let printed = run(Command::new(host::program("etcd")).arg("--version"), "").ok();
    assert!(printed.starts_with(&format!("etcd Version: {version}\n")), "{version} in {printed}");
    let is_sound = navarch_etcd::enforces_roles(version).unwrap();
    assert_eq!(
        condition(&store, ISOLATED)["reason"],
        if is_sound { "AuthenticationEnabled" } else { "VulnerableVersion" }
    );
    let findings = block_on(navarch_doctor::examine(&host.api.client, None, jiff::Timestamp::now()));
    let finding = findings.iter().find(|it| it.message.starts_with("late")).unwrap();
    assert!(finding.message.contains(version) && finding.fix.is_none() == is_sound, "{finding:?}");
    put(&own, &folder, "a", "1").unwrap();
    assert_denied(put(&own, "/other/", "a", "1"));
    let series = r#"kamaji_datastore_status{datastore_name="late",status="True",ready="true"} 1"#;
    eventually_eq(series, true, || Ok(http_get(host.metrics_port, "/metrics")?.contains(series)));
}

#[test]
fn tenants_are_kept_apart_and_leave_nothing_behind() {
    let (host, shared) = (Host::new("tenancy"), authority());
    let (mut server, events) = (host.store("main", shared.clone()), host.store("events", shared));
    let overrides = json!([{"resource": "/events", "dataStore": "events"}]);
    host.create("a", "main", json!({"dataStoreSchema": "a", "dataStoreUsername": "anna"}));
    host.create("aa", "main", json!({"dataStoreSchema": "aa", "dataStoreOverrides": overrides}));
    let ((a, _), (aa, _)) = (host.running("a", &server), host.running("aa", &server));
    host.api.wait_for("tcp", "a", |it| it["status"]["kubernetesResources"]["deployment"]["name"] == "a");
    let hiding = json!({"spec": {"dataStoreOverrides": [{"resource": "/secrets", "dataStore": "events"}]}});
    let refusal = host.api.try_patch("tcp", "a", hiding).unwrap_err().to_string();
    assert!(refusal.contains("/secrets are in DataStore main"), "{refusal}");
    put(&a, "/a/", "secret", "of a").unwrap();
    put(&aa, "/aa/", "secret", "of aa").unwrap();
    put(&host.client("aa", &events), "/aa/", "event", "of aa").unwrap();
    for (client, other) in [(&a, "/aa/"), (&aa, "/a/"), (&a, "/"), (&a, "navarch/v1/schemas/")] {
        assert_denied(read(client, other));
        assert_denied(put(client, other, "secret", "overwritten"));
    }

    // The third is in another etcd, but its certificate would open the first as well.
    let rivals = [
        ("schema", "main", "dataStoreSchema", "a"),
        ("user", "main", "dataStoreUsername", "anna"),
        ("far", "events", "dataStoreUsername", "anna"),
    ];
    for (name, store, field, value) in rivals {
        host.create(name, store, json!({field: value}));
        assert!(host.reason("tcp", name, "Reconciled", "StorageTaken").contains("belongs to someone else"));
        assert!(host.api.find("secret", &format!("{name}-datastore-certificate")).unwrap().is_none());
        host.cluster(&["delete", name, "--yes"]).ok();
    }
    assert_eq!(read(&a, "/a/").unwrap(), json!({"secret": "of a"}));

    host.api.wait_for("datastore", "main", |it| it["status"]["usedBy"] == json!(["tenancy/a", "tenancy/aa"]));
    host.cluster(&["delete", "aa", "--yes"]).ok();
    assert_eq!([&server, &events].map(|it| read(&it.root(), "/aa/").unwrap()), [json!({}), json!({})]);
    assert_denied(put(&aa, "/aa/", "secret", "again"));

    server.stop();
    host.cluster(&["delete", "a", "--yes"]).ok();
    server.start();
    eventually_eq("the keys of a departed tenant to go", json!({}), || Ok(read(&server.root(), "/a/")?));
    eventually_eq("its claims to go", json!({}), || Ok(read(&server.root(), "navarch/v1/users/")?));

    host.create("last", "main", json!({}));
    host.running("last", &server);
    host.reason("datastore", "main", "kamaji.clastix.io/DataStoreAllowedDeletion", "DataStoreStillUsed");
    host.api.delete("datastore", "main");
    host.create("too-late", "main", json!({}));
    assert!(host.reason("tcp", "too-late", "Reconciled", "DataStoreNotReady").contains("being deleted"));
    host.cluster(&["delete", "last", "--yes"]).ok();
    host.api.wait_gone("datastore", "main");
}

#[test]
fn a_store_without_authentication_holds_a_second_tenant_unless_it_may_be_shared() {
    let (mut host, shared) = (Host::new("unshared"), authority());
    let (open, safe) = (host::etcd(shared.clone()).started(), host.store("safe", shared));
    let mut store = open.data_store("open");
    store["metadata"]["annotations"] = json!({});
    host.api.apply(&store.to_string());
    let allow = |value: &str| {
        let annotations = json!({"navarch.io/share-without-authentication": value});
        host.api.patch("datastore", "open", json!({"metadata": {"annotations": annotations}}));
    };
    host.create("first", "open", json!({}));
    host.create("mover", "safe", json!({}));
    host.running("first", &open);
    host.running("mover", &safe);

    host.patch("mover", json!({"spec": {"dataStore": "open"}}));
    host.create("second", "safe", json!({"dataStoreOverrides": [{"resource": "/events", "dataStore": "open"}]}));
    host.reason("tcp", "mover", "StorageSettled", "DataStoreNotIsolated");
    let message = host.reason("tcp", "second", "Reconciled", "DataStoreNotIsolated");
    assert!(message.contains("share-without-authentication=true"), "{message}");
    assert!(host.api.find("secret", "second-datastore-certificate").unwrap().is_none());

    allow("true");
    host.running("second", &safe);
    host.running("mover", &open);

    // After a restart, each tenant's claim is looked at again.
    allow("false");
    host.kill();
    host.start();
    for name in ["first", "second", "mover"] {
        host.patch(name, json!({"spec": {"controlPlane": {"deployment": {"replicas": 1}}}}));
        host.api.wait_for("deployment", name, |it| it["spec"]["replicas"] == 1);
    }
}

#[test]
fn a_tenants_certificate_does_not_open_etcds_peer_port() {
    let (host, mut server, port) = (Host::new("peers"), host::etcd(authority()), free_port());
    server.peer_port = Some(port);
    server.start();
    host.api.apply(&server.data_store("peered").to_string());
    host.create("a", "peered", json!({}));
    let (own, folder) = host.running("a", &server);
    put(&own, &folder, "a", "1").unwrap();

    let as_peer = |credential| {
        let authority = server.authority.certificate().to_owned();
        let access = Access { server: format!("https://127.0.0.1:{port}"), authority, credential };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, navarch_controlplane::kubeconfig([("peer", &access)])).unwrap();
        Api::connect(file.path().into(), "peer", None).raw("/members")
    };
    assert!(as_peer(server.issue("root")).unwrap().contains("peerURLs"));
    let [certificate, key] = ["server.crt", "server.key"].map(|key| host.secret("a-datastore-certificate", key));
    assert!(as_peer(Credential { certificate, key }).is_err());
}

#[test]
fn a_certificate_of_an_earlier_release_stays_until_it_is_rotated() {
    let mut host = Host::new("earlier");
    let server = host.store("earlier", authority());
    host.create("a", "earlier", json!({"dataStoreUsername": "ann"}));
    host.running("a", &server);

    host.kill();
    let leaf = Leaf::client("ann").in_group("system:masters");
    let old = server.authority.issue(&leaf, jiff::Timestamp::now(), jiff::SignedDuration::from_hours(24)).unwrap();
    let secret = "a-datastore-certificate";
    host.api.patch("secret", secret, json!({"stringData": old.files("server")}));
    host.start();
    host.patch("a", json!({"spec": {"controlPlane": {"deployment": {"replicas": 1}}}}));
    host.api.wait_for("deployment", "a", |it| it["spec"]["replicas"] == 1);
    assert_eq!(host.secret(secret, "server.crt"), old.certificate);

    host.api.patch("secret", secret, json!({"metadata": {"annotations": {"certs.kamaji.clastix.io/rotate": ""}}}));
    eventually_eq("a new certificate", false, || Ok(host.secret(secret, "server.crt") == old.certificate));
}
