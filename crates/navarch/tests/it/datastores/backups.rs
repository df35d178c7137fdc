//! `navarch cluster`, as far as it needs no running tenant.

use std::fs;
use std::time::Duration;

use navarch_etcd::archive::{Identities, Kind, Loading};
use navarch_etcd::{Entry, Lease};
use navarch_hosted::backup::Backup;
use serde_json::{Value, json};

use super::etcd::{assert_denied, authority, entry, put, read};
use super::host::Host;
use crate::harness::{BackupKey, block_on, eventually_eq, navarch};

#[test]
fn a_backup_comes_back_in_place_under_a_new_name_and_after_a_loss() {
    let mut host = Host::new("backups");
    let (first, second) = (host.store("first", authority()), host.store("second", authority()));
    let folder = tempfile::tempdir().unwrap();
    let (key, [file, damaged, plain]) = (
        BackupKey::generate(),
        ["good", "damaged", "plain"].map(|name| folder.path().join(name).display().to_string()),
    );
    host.create("other", "first", json!({}));
    let flags = ["--datastore=first", "--address=127.0.0.1", "--join", "--label=env=prod", "--no-wait"];
    host.cluster(&[&["create", "eu"], &flags[..]].concat()).ok();
    host.cluster(&["create", "eu"]).fails(1, "already exists");
    host.cluster(&["create", "bad", "--address=127.0.0.1", "--kubernetes-version=latest"]).fails(2, "version");
    let (own, keys) = host.running("eu", &first);
    host.running("other", &first);
    put(&own, &keys, "a", "saved").unwrap();
    block_on(first.root().raise(200, 1000, Duration::MAX)).unwrap();
    host.cluster(&["backup", "eu", "-f", &file]).fails(2, "pass --recipient");
    host.cluster(&["backup", "eu", "-f", &plain, "--unencrypted"]).ok();
    let saved = host.cluster(&["backup", "eu", "-f", &file, &key.recipient, "-o", "json"]).json();
    assert!(fs::read(&file).unwrap().starts_with(b"age-encryption.org/v1\n"));
    assert!(fs::read(&plain).unwrap().starts_with(b"navarch-backup 1\n"));
    assert_eq!((&saved["keys"], &saved["revision"]), (&json!(1), &json!(first.revision())));
    host.cluster(&["backup", "absent", "-f", &file, &key.recipient]).fails(1, "there is no cluster backups/absent");
    put(&own, &keys, "a", "later").and(put(&own, &keys, "b", "later")).unwrap();

    let (whole, revision, mut random) = (fs::read(&file).unwrap(), first.revision(), fastrand::Rng::with_seed(1));
    for _ in 0..5 {
        let mut bytes = whole.clone();
        bytes[random.usize(20..whole.len())] ^= 1;
        fs::write(&damaged, bytes).unwrap();
        host.cluster(&["restore", "eu", "-f", &damaged, &key.identity]).fails(2, "damaged");
    }
    navarch(&["cluster", "restore", "eu", "-f", &damaged, &key.identity]).fails(2, "damaged");
    host.cluster(&["restore", "eu", "-f", &file, "--yes"]).fails(2, "pass --identity");
    host.cluster(&["restore", "other", "-f", &file, &key.identity, "--yes"]).fails(2, "another cluster");
    host.cluster(&["restore", "eu", "-f", &file, &key.identity, "--yes", "--min-revision=5000000"])
        .fails(1, "--bump-revision");
    host.cluster(&["restore", "eu", "-f", &file, &key.identity]).fails(2, "pass --yes");
    host.cluster(&["delete", "eu"]).fails(2, "pass --yes");
    assert_eq!(first.revision(), revision);

    host.linger("eu");
    host.cluster(&["restore", "eu", "-f", &file, &key.identity, "--yes", "--no-wait"]).ok();
    host.wait_held("eu");
    assert_denied(put(&own, &keys, "c", "lost"));
    host.cluster(&["backup", "eu", "-f", &damaged, &key.recipient]).fails(1, "being moved or restored");
    host.kill();
    host.api.delete("pod", "eu");
    host.start();
    host.running("eu", &first);
    assert_eq!(read(&own, &keys).unwrap(), json!({"a": "saved"}));
    eventually_eq("the upload to go", json!({}), || Ok(read(&first.root(), "navarch/v1/uploads/")?));

    host.cluster(&["restore", "copy", "-f", &file, &key.identity, "--datastore=second", "--no-wait"]).ok();
    let (copy, copied) = host.running("copy", &second);
    assert_eq!(read(&copy, &copied).unwrap(), json!({"a": "saved"}));
    assert!(second.revision() > saved["revision"].as_i64().unwrap());
    let pki = |name: &str| {
        [host.secret(&format!("{name}-ca"), "ca.key"), host.secret(&format!("{name}-sa-certificate"), "sa.key")]
    };
    let original = pki("eu");
    assert!(pki("copy").iter().chain(&pki("other")).all(|key| !original.contains(key)));
    let listed = host.cluster(&["list", "-l", "env=prod", "-o", "json"]).json();
    let [copy, eu] = &listed["clusters"].as_array().unwrap()[..] else { panic!("{listed}") };
    assert!(copy["endpoint"] != eu["endpoint"] && copy["labels"] == json!({"env": "prod"}), "{listed}");
    let server = |name: &str| -> Value {
        host.cluster(&["kubeconfig", name, "-o", "json"]).json()["clusters"][0]["cluster"]["server"].take()
    };
    assert_eq!(server("copy"), format!("https://{}", copy["endpoint"].as_str().unwrap()));

    host.cluster(&["restore", "other", "-f", &file, &key.identity, "--replace-pki", "--yes", "--no-wait"]).ok();
    host.api.wait_for("tcp", "other", |it| it["status"]["storage"]["navarch.io/restored"].is_string());
    assert!(pki("other") == original);

    host.cluster(&["restore", "moved", "-f", &file, &key.identity, "--replace-pki", "--no-wait"]).ok();
    assert!(pki("moved") == original);

    host.cluster(&["delete", "eu", "--yes"]).ok();
    host.api.wait_gone("deployment", "eu");
    host.cluster(&["restore", "eu", "-f", &plain, "--no-wait"]).fails(0, "is not encrypted");
    let (again, keys) = host.running("eu", &first);
    assert_eq!(read(&again, &keys).unwrap(), json!({"a": "saved"}));
    assert!(pki("eu") == original);
    assert_eq!(server("eu"), format!("https://{}", eu["endpoint"].as_str().unwrap()));
}

/// The bytes are laid out as the first release wrote them, and must never be changed.
#[test]
fn an_unencrypted_backup_of_the_first_release_opens() {
    let bytes: [&[u8]; 8] = [
        b"navarch-backup 1\n",
        b"\x00\x00\x00\xbf",
        br#"{"created":"2025-01-31T12:00:00Z","revision":7,"namespace":"a","name":"eu","uid":"1","labels":{},"#,
        br#""annotations":{},"spec":{"dataStore":"default"},"secrets":{"ca":{"annotations":{},"data":{}}}}"#,
        b"\x00\x00\x00\x0c\x0a\x01\x6b\x12\x01\x76\x1a\x04\x08\x01\x10\x09",
        b"\xff\xff\xff\xff",
        b"\x0f\x7a\xed\x17\xfa\x72\x58\x9a\x9a\x29\x21\x85\x98\xed\x25\x66",
        b"\x7f\x47\x3e\x81\xe6\x39\x9a\xe3\x08\x96\x67\x5c\xfe\x33\xca\x7a",
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes.concat()).unwrap();
    let backup = Backup::open(file.path(), &Identities::default()).unwrap();
    assert_eq!((backup.origin().to_string(), backup.revision(), backup.is_encrypted()), ("a/eu".into(), 7, false));
    let (mut loading, _) = Loading::open::<Value>(file.path(), Kind::Tenant, &Identities::default()).unwrap();
    assert_eq!(
        loading.page().unwrap().unwrap(),
        [Entry { lease: Some(Lease { id: 1, seconds: 9 }), ..entry("k", "v") }]
    );
    navarch(&["restore", "-f", file.path().to_str().unwrap()]).fails(2, "use `navarch cluster restore`");
}
