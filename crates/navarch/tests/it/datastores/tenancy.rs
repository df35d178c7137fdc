//! The DataStore controller, and what each tenant gets in a store.

use serde_json::json;

use super::etcd::{assert_denied, authority, put, read};
use super::host::{self, Host};
use crate::harness::{condition, eventually_eq, http_get};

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
    host.api.wait_for("datastore", "late", |it| condition(it, ISOLATED)["status"] == "True");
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
