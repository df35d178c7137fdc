//! `navarch backup` and `restore` on a host without nodes, for a hub on an external etcd. No pod runs, so a restore that
//! gets as far as the API server gives up there. `pods/init/keys.rs` has the rest.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::datastores::etcd::{Server, put, read};
use crate::harness::*;
use crate::init::{against, external_etcd, flags};

const LOADED: &str = "waiting for the API server";
const SECRET: &str = "k8s:enc:secretbox:v1:key1:sealed";

struct Hub<'a> {
    fleet: &'a Fleet,
    host: Api,
    etcd: Server,
    key: BackupKey,
    folder: TempDir,
    install: Vec<String>,
}

impl<'a> Hub<'a> {
    /// Installed, filled and saved in the file `good`.
    fn saved(fleet: &'a Fleet) -> Self {
        let host = fleet.member(1).within(&format!("hub-{}", fastrand::u32(..)));
        let (etcd, servers) = external_etcd(fleet, &host);
        let install =
            ["init", "--image=a", "--audit-log", "--external-etcd-secret=client", &servers].map(String::from).into();
        let hub = Self { fleet, host, etcd, key: BackupKey::generate(), folder: tempfile::tempdir().unwrap(), install };
        hub.backup("good", &hub.key.recipient).fails(1, "there is no hub");
        hub.install();
        hub.backup("good", &hub.key.recipient).fails(1, "has nothing under /registry/");
        hub.put("secrets/a/b", SECRET);
        put(&hub.etcd.root(), "/registry2/", "a", "a neighbour's").unwrap();
        assert_eq!(hub.backup("good", &hub.key.recipient).json()["keys"], 1);
        hub
    }

    fn install(&self) {
        self.run(&Vec::from_iter(self.install.iter().map(String::as_str))).fails(1, "gave up");
    }

    fn run(&self, args: &[&str]) -> Outcome {
        against(self.fleet, &self.host, args)
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn backup(&self, name: &str, flag: &str) -> Outcome {
        let Api { name: context, namespace, .. } = &self.host;
        self.fleet.navarch(&["backup", "--context", context, "-n", namespace, "-f", &self.path(name), "-ojson", flag])
    }

    fn restore(&self, flags: &[&str]) -> Outcome {
        self.run(&[&["restore", "-f", &self.path("good"), &self.key.identity], flags].concat())
    }

    fn purge(&self) {
        self.run(&["deinit", "--purge-data", "--yes"]).ok();
    }

    fn put(&self, key: &str, value: &str) {
        put(&self.etcd.root(), "/registry/", key, value).unwrap();
    }

    fn data(&self) -> Value {
        read(&self.etcd.root(), "/registry/").unwrap()
    }

    fn keys(&self) -> [Value; 3] {
        let secret = self.host.get("secret", "karmada-cert").unwrap();
        ["ca.key", "service-account.key", "encryption.json"].map(|file| secret["data"][file].clone())
    }
}

#[test]
fn a_backup_needs_a_key_and_no_private_one_is_echoed() {
    let refuses = |flags: &[&str], message| navarch(&[&["backup", "-f", "never"], flags].concat()).fails(2, message);
    refuses(&[], "pass --recipient");
    refuses(&["--passphrase"], "pass --passphrase-file");
    refuses(&["--passphrase-file=/dev/null"], "is empty");
    refuses(&["--recipients-file=/dev/null"], "holds no key");
    refuses(&["--recipient=age1nonsense"], "not an age public key");
    refuses(&["--recipient=a", "--unencrypted"], "cannot be used with");
    refuses(&["--recipient=a", "--passphrase-file=b"], "cannot be used with");
    assert!(!refuses(&["--recipient=AGE-SECRET-KEY-1MARKER"], "private key").contains("MARKER"));
    let said = navarch(&["restore", "-f", "a", "--identity=AGE-SECRET-KEY-1MARKER"]).fails(2, "name of a file");
    assert!(!said.contains("MARKER"));
}

#[test]
fn a_bad_file_a_living_hub_and_another_hub_are_refused_and_nothing_changes() {
    let fleet = bare();
    let hub = Hub::saved(&fleet);
    hub.put("later", "kept");
    let state = || (hub.etcd.revision(), hub.host.list("secrets").unwrap(), hub.host.list("deployments").unwrap());
    let (before, whole, bad) = (state(), fs::read(hub.path("good")).unwrap(), hub.path("bad"));
    let overwrite =
        |file: &str, key: &[&str]| hub.run(&[&["restore", "--overwrite", "--yes", "-f", file], key].concat());

    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [&whole[..whole.len() - 1], &flipped] {
        fs::write(&bad, bytes).unwrap();
        overwrite(&bad, &[&hub.key.identity]).fails(2, "it is damaged");
    }
    overwrite(&hub.path("good"), &[]).fails(2, "pass --identity");
    overwrite(&hub.path("good"), &[&BackupKey::generate().identity]).fails(2, "none of the given identities");
    hub.restore(&[]).fails(2, "still holds this hub");
    hub.restore(&["--keep-data"]).fails(2, "still holds this hub");
    hub.restore(&["--overwrite"]).fails(2, "pass --yes");
    hub.restore(&["--overwrite", "--yes", "--kube-image-tag=v1.33.0"]).fails(2, "cannot downgrade");
    hub.restore(&["--overwrite", "--yes", "--external-etcd-key-prefix=/registry2"]).fails(2, "prefix");
    let (elsewhere, good) = (hub.host.within("hub-elsewhere"), hub.path("good"));
    against(&fleet, &elsewhere, &["restore", "-f", &good, &hub.key.identity]).fails(2, "still runs in namespace");
    navarch(&["cluster", "restore", "eu", "-f", &good, &hub.key.identity]).fails(2, "use `navarch restore`");
    assert!(state() == before);

    hub.purge();
    block_on(hub.etcd.root().clear("/registry/")).unwrap();
    hub.install();
    hub.restore(&["--overwrite", "--yes"]).fails(2, "holds another hub");
    hub.purge();
}

#[test]
fn an_interrupted_restore_starts_nothing_and_is_run_again() {
    let fleet = bare();
    let mut hub = Hub::saved(&fleet);
    let keys = hub.keys();
    hub.put("later", "lost");
    hub.purge();

    hub.restore(&[]).fails(2, "etcd already has data under /registry/");
    assert_eq!(hub.data()["later"], "lost");
    hub.etcd.stop();
    hub.restore(&["--overwrite", "--yes"]).fails(1, "run `navarch restore` again");
    hub.etcd.start();
    hub.run(&["init"]).fails(1, "has not finished");
    hub.backup("good", &hub.key.recipient).fails(1, "being restored");
    hub.restore(&["--keep-data"]).fails(2, "half of the data");
    assert!(hub.host.list("deployments").unwrap().is_empty());

    hub.restore(&[]).fails(1, LOADED);
    assert_eq!(hub.data(), json!({"secrets/a/b": SECRET}));
    assert_eq!(read(&hub.etcd.root(), "/registry2/").unwrap(), json!({"a": "a neighbour's"}));
    assert!(hub.keys() == keys && flags(&hub.host, "karmada-apiserver").contains("--audit-log-path"));

    // The API server may have been written to by now.
    hub.put("since", "kept");
    hub.restore(&[]).fails(1, LOADED);
    assert_eq!(hub.data()["since"], "kept");
    hub.purge();
}

#[test]
fn lost_keys_come_back_without_the_data_if_they_open_it() {
    let fleet = bare();
    let hub = Hub::saved(&fleet);
    let (keys, passphrase) = (hub.keys(), format!("--passphrase-file={}", hub.path("passphrase")));
    fs::write(hub.path("passphrase"), "correct horse\r\n").unwrap();
    hub.backup("phrased", &passphrase).ok();
    fs::write(hub.path("passphrase"), "correct horse").unwrap();
    hub.put("secrets/a/later", "k8s:enc:secretbox:v1:key2:sealed");
    hub.host.delete("secret", "karmada-cert");

    hub.restore(&[]).fails(2, "has lost its keys");
    hub.restore(&["--keep-data"]).fails(2, "lacks the encryption key of /registry/secrets/a/later");
    hub.put("secrets/a/later", SECRET);
    // A namespace with the UID `a`, as Kubernetes stores it.
    hub.put("namespaces/kube-system", "k8s\0\x12\x05\x0a\x03\x2a\x01a");
    hub.restore(&["--keep-data"]).fails(2, "is another hub's");
    hub.put("namespaces/kube-system", "");
    hub.run(&["restore", "--keep-data", "-f", &hub.path("phrased"), &passphrase]).fails(1, LOADED);
    assert!(hub.keys() == keys);
    assert_eq!(hub.data()["secrets/a/later"], SECRET);
    hub.purge();
}

#[test]
fn a_rotation_begins_only_on_a_hub_that_serves_and_whose_keys_are_navarchs() {
    let fleet = bare();
    let hub = Hub::saved(&fleet);
    let keys = hub.keys();
    hub.run(&["rotate", "encryption-key"]).fails(1, LOADED);
    hub.run(&["rotate", "authority"]).fails(2, "pass --yes");
    hub.run(&["rotate", "authority", "--yes", "--ca-secret=client"]).fails(2, "are no authority");
    hub.run(&["rotate", "authority", "--yes"]).fails(1, "has yet to confirm that its image can rotate");
    assert!(hub.keys() == keys);

    fs::write(hub.path("config"), "apiServer: {extraArgs: {encryption-provider-config: /own}}").unwrap();
    hub.run(&["init", "--config", &hub.path("config")]).fails(1, "gave up");
    hub.run(&["rotate", "encryption-key"]).fails(2, "--encryption-provider-config of your own");
    hub.run(&["deinit"]).ok();
    hub.run(&["rotate", "authority", "--yes"]).fails(1, "it does not run");
    hub.purge();
}
