//! `navarch cluster`, as far as it needs no running tenant.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use super::etcd::{assert_denied, authority, put, read};
use super::host::Host;
use crate::harness::{block_on, eventually_eq, navarch};

#[test]
fn a_backup_comes_back_in_place_under_a_new_name_and_after_a_loss() {
    let mut host = Host::new("backups");
    let (first, second) = (host.store("first", authority()), host.store("second", authority()));
    let folder = tempfile::tempdir().unwrap();
    let [file, damaged] = ["good", "damaged"].map(|name| folder.path().join(name).display().to_string());
    host.create("other", "first", json!({}));
    let flags = ["--datastore=first", "--address=127.0.0.1", "--join", "--label=env=prod", "--no-wait"];
    host.cluster(&[&["create", "eu"], &flags[..]].concat()).ok();
    host.cluster(&["create", "eu"]).fails(1, "already exists");
    host.cluster(&["create", "bad", "--address=127.0.0.1", "--kubernetes-version=latest"]).fails(2, "version");
    let (own, keys) = host.running("eu", &first);
    host.running("other", &first);
    put(&own, &keys, "a", "saved").unwrap();
    block_on(first.root().raise(200, 1000, Duration::MAX)).unwrap();
    let saved = host.cluster(&["backup", "eu", "-f", &file, "-o", "json"]).json();
    assert_eq!((&saved["keys"], &saved["revision"]), (&json!(1), &json!(first.revision())));
    host.cluster(&["backup", "absent", "-f", &file]).fails(1, "there is no cluster backups/absent");
    put(&own, &keys, "a", "later").and(put(&own, &keys, "b", "later")).unwrap();

    let (whole, revision, mut random) = (fs::read(&file).unwrap(), first.revision(), fastrand::Rng::with_seed(1));
    for _ in 0..5 {
        let mut bytes = whole.clone();
        bytes[random.usize(20..whole.len())] ^= 1;
        fs::write(&damaged, bytes).unwrap();
        host.cluster(&["restore", "eu", "-f", &damaged]).fails(2, "damaged");
    }
    navarch(&["cluster", "restore", "eu", "-f", &damaged]).fails(2, "damaged");
    host.cluster(&["restore", "other", "-f", &file, "--yes"]).fails(2, "another cluster");
    host.cluster(&["restore", "eu", "-f", &file, "--yes", "--min-revision=5000000"]).fails(1, "--bump-revision");
    host.cluster(&["restore", "eu", "-f", &file]).fails(2, "pass --yes");
    host.cluster(&["delete", "eu"]).fails(2, "pass --yes");
    assert_eq!(first.revision(), revision);

    host.linger("eu");
    host.cluster(&["restore", "eu", "-f", &file, "--yes", "--no-wait"]).ok();
    host.wait_held("eu");
    assert_denied(put(&own, &keys, "c", "lost"));
    host.cluster(&["backup", "eu", "-f", &damaged]).fails(1, "being moved or restored");
    host.kill();
    host.api.delete("pod", "eu");
    host.start();
    host.running("eu", &first);
    assert_eq!(read(&own, &keys).unwrap(), json!({"a": "saved"}));
    eventually_eq("the upload to go", json!({}), || Ok(read(&first.root(), "navarch/v1/uploads/")?));

    host.cluster(&["restore", "copy", "-f", &file, "--datastore=second", "--no-wait"]).ok();
    let (copy, copied) = host.running("copy", &second);
    assert_eq!(read(&copy, &copied).unwrap(), json!({"a": "saved"}));
    assert!(second.revision() > saved["revision"].as_i64().unwrap());
    let pki = |name: &str| {
        [host.secret(&format!("{name}-ca"), "ca.key"), host.secret(&format!("{name}-sa-certificate"), "sa.key")]
    };
    let original = pki("eu");
    assert!(pki("copy") == original && pki("other") != original);
    let listed = host.cluster(&["list", "-l", "env=prod", "-o", "json"]).json();
    let [copy, eu] = &listed["clusters"].as_array().unwrap()[..] else { panic!("{listed}") };
    assert!(copy["endpoint"] != eu["endpoint"] && copy["labels"] == json!({"env": "prod"}), "{listed}");
    let server = |name: &str| -> Value {
        host.cluster(&["kubeconfig", name, "-o", "json"]).json()["clusters"][0]["cluster"]["server"].take()
    };
    assert_eq!(server("copy"), format!("https://{}", copy["endpoint"].as_str().unwrap()));

    host.cluster(&["restore", "other", "-f", &file, "--replace-pki", "--yes", "--no-wait"]).ok();
    host.api.wait_for("tcp", "other", |it| it["status"]["storage"]["navarch.io/restored"].is_string());
    assert!(pki("other") == original);

    host.cluster(&["delete", "eu", "--yes"]).ok();
    host.api.wait_gone("deployment", "eu");
    host.cluster(&["restore", "eu", "-f", &file, "--no-wait"]).ok();
    let (again, keys) = host.running("eu", &first);
    assert_eq!(read(&again, &keys).unwrap(), json!({"a": "saved"}));
    assert!(pki("eu") == original);
    assert_eq!(server("eu"), format!("https://{}", eu["endpoint"].as_str().unwrap()));
}
