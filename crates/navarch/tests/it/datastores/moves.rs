//! Moving a tenant to another DataStore.

use std::time::Duration;

use serde_json::json;

use super::etcd::{assert_denied, authority, put, read};
use super::host::Host;
use crate::harness::block_on;

const SETTLED: &str = "StorageSettled";

#[test]
fn a_move_freezes_first_survives_a_crash_and_can_be_called_off() {
    let mut host = Host::new("moves");
    let (old, new) = (host.store("old", authority()), host.store("new", authority()));
    host.create("mover", "old", json!({"dataStoreSchema": "mover"}));
    host.create("neighbour", "old", json!({}));
    let ((mover, folder), (neighbour, next_door)) = (host.running("mover", &old), host.running("neighbour", &old));
    put(&mover, &folder, "a", "1").unwrap();
    block_on(old.root().raise(300, 1000, Duration::MAX)).unwrap();
    let annotate = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    let go = |store: &str| json!({"spec": {"dataStore": store}});

    // While it is refused, the tenant carries on.
    host.api.patch("datastore", "new", annotate("navarch.io/revision-raise-limit", "100"));
    put(&new.root(), &folder, "junk", "left by an earlier tool").unwrap();
    host.patch("mover", go("new"));
    assert!(host.reason("tcp", "mover", SETTLED, "RevisionTooFarBehind").contains("--bump-revision"));
    host.api.patch("datastore", "new", annotate("navarch.io/revision-raise-limit", "10000"));
    assert!(host.reason("tcp", "mover", SETTLED, "StorageTaken").contains("cleanup-prior-migration=true"));
    put(&mover, &folder, "b", "2").unwrap();

    host.linger("mover");
    host.patch("mover", annotate("kamaji.clastix.io/cleanup-prior-migration", "true"));
    host.wait_held("mover");
    assert_denied(put(&mover, &folder, "c", "lost"));
    put(&neighbour, &next_door, "a", "unharmed").unwrap();
    host.api.wait_for("tcp", "mover", |it| it["status"]["kubernetesResources"]["version"]["status"] == "Migrating");
    host.cluster(&["backup", "mover", "-f", "/dev/null", "--unencrypted"]).fails(2, "not a regular file");

    host.patch("mover", go("old"));
    host.running("mover", &old);
    put(&mover, &folder, "c", "3").unwrap();

    host.patch("mover", annotate("kamaji.clastix.io/migration-timeout", "1s"));
    host.patch("mover", go("new"));
    assert!(host.reason("tcp", "mover", SETTLED, "MoveFailed").contains("stays on old"));
    host.running("mover", &old);
    crate::harness::eventually("writes to thaw", || Ok(put(&mover, &folder, "d", "4")?));

    host.patch("mover", annotate("kamaji.clastix.io/migration-timeout", "1h"));
    host.wait_held("mover");
    host.kill();
    // An API server that still runs tells its watchers of other tenants' revisions.
    block_on(old.root().raise(900, 1000, Duration::MAX)).unwrap();
    let last_seen = old.revision();
    host.api.delete("pod", "mover");
    host.start();
    let (moved, _) = host.running("mover", &new);
    let keys = json!({"a": "1", "b": "2", "c": "3", "d": "4"});
    assert_eq!(read(&moved, &folder).unwrap(), keys);
    assert!(new.revision() > last_seen + 4);
    assert_denied(read(&mover, &folder));
    assert_eq!(read(&old.root(), &folder).unwrap(), keys);

    // Its own old copy does not stand in the way back, and a second name for one etcd copies nothing.
    put(&moved, &folder, "a", "changed").unwrap();
    host.patch("mover", json!({"metadata": {"annotations": {"kamaji.clastix.io/cleanup-prior-migration": null}}}));
    host.patch("mover", go("old"));
    host.running("mover", &old);
    host.api.apply(&old.data_store("alias").to_string());
    host.patch("mover", go("alias"));
    host.api.wait_for("tcp", "mover", |it| it["status"]["storage"]["dataStoreName"] == "alias");
    assert_eq!(read(&host.running("mover", &old).0, &folder).unwrap()["a"], "changed");

    host.cluster(&["delete", "mover", "--yes"]).ok();
    assert_eq!([&old, &new].map(|it| read(&it.root(), &folder).unwrap()), [json!({}), json!({})]);
    assert_eq!(read(&neighbour, &next_door).unwrap(), json!({"a": "unharmed"}));
}
