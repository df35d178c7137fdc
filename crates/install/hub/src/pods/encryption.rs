//! The keys with which a hub's API server encrypts what it stores. It writes with the first, and reads with any.
//!
//! They are numbered, so their order alone says how far a rotation has come.

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::key_secret::Files;

/// The file of the hub's bundle that holds them.
pub const FILE: &str = "encryption.json";
/// On the Secret of the keys, from a rotation's first phase until its last has rolled out.
pub const MARK: &str = "navarch.io/rotating-encryption-key";
const ENCRYPTED: [&str; 3] = ["secrets", "works.work.karmada.io", "sharedworks.navarch.io"];
const KEYS: &str = "/resources/0/providers/0/secretbox/keys";
/// In etcd, an encrypted value begins with this, the name of its key and a colon.
const ENVELOPE: &[u8] = b"k8s:enc:secretbox:v1:";

pub struct Keyring {
    configuration: Value,
    /// Never empty.
    keys: Vec<Key>,
}

#[derive(Serialize, Deserialize)]
struct Key {
    name: String,
    secret: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Phase {
    OneKey,
    /// A newer key only reads.
    Added,
    /// The newest key writes, and an older one still reads.
    Promoted,
}

impl Keyring {
    pub fn generate() -> anyhow::Result<Self> {
        // `identity` only reads, which lets a hub open data that was stored in the clear.
        let providers = json!([{"secretbox": {"keys": []}}, {"identity": {}}]);
        let configuration = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ENCRYPTED, "providers": providers}],
        });
        let mut keyring = Self { configuration, keys: Vec::new() };
        keyring.add()?;
        Ok(keyring)
    }

    /// A parser's error could quote a key, so there is none.
    pub fn read(files: &Files) -> anyhow::Result<Self> {
        let parse = || {
            let configuration: Value = serde_json::from_str(files.get(FILE)?).ok()?;
            let keys = Vec::<Key>::deserialize(configuration.pointer(KEYS)?).ok()?;
            let is_ours = !keys.is_empty() && configuration["resources"].as_array()?.len() == 1;
            is_ours.then_some(Self { configuration, keys })
        };
        parse().with_context(|| format!("{FILE} is not as navarch writes it, with one list of secretbox keys"))
    }

    /// Adds the kinds that came with a later release than the hub. Returns whether there were any.
    pub fn cover_all_kinds(&mut self) -> bool {
        let Some(Value::Array(covered)) = self.configuration.pointer_mut("/resources/0/resources") else {
            return false;
        };
        let missing = Vec::from_iter(ENCRYPTED.map(Value::from).into_iter().filter(|kind| !covered.contains(kind)));
        covered.extend_from_slice(&missing);
        !missing.is_empty()
    }

    /// Changes when an API server must start again to encrypt other kinds.
    pub fn kinds(&self) -> String {
        let covered = self.configuration["resources"][0]["resources"].as_array().into_iter().flatten();
        Vec::from_iter(covered.filter_map(Value::as_str)).join(",")
    }

    pub fn text(&self) -> String {
        let mut configuration = self.configuration.clone();
        *configuration.pointer_mut(KEYS).expect("the keys were read from there") = json!(self.keys);
        format!("{configuration:#}\n")
    }

    /// The name of the key that writes.
    pub fn writer(&self) -> &str {
        &self.keys[0].name
    }

    /// The keys' names in order, unless there is only the hub's first.
    pub fn revision(&self) -> Option<String> {
        let names = Vec::from_iter(self.keys.iter().map(|key| key.name.as_str()));
        (names != ["key1"]).then(|| names.join(","))
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.keys.iter().any(|key| key.name.as_bytes() == name)
    }

    pub fn phase(&self) -> Phase {
        match self.keys.as_slice() {
            [_] => Phase::OneKey,
            keys if keys[0].number() < self.highest() => Phase::Added,
            _ => Phase::Promoted,
        }
    }

    pub fn add(&mut self) -> anyhow::Result<()> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret).map_err(|_| anyhow!("the system gives no random numbers"))?;
        self.keys.push(Key { name: format!("key{}", self.highest() + 1), secret: STANDARD.encode(secret) });
        Ok(())
    }

    pub fn promote(&mut self) {
        self.keys.sort_by_key(|key| std::cmp::Reverse(key.number()));
    }

    pub fn drop_old(&mut self) {
        self.keys.truncate(1);
    }

    fn highest(&self) -> u64 {
        self.keys.iter().map(Key::number).max().unwrap_or_default()
    }
}

impl Key {
    fn number(&self) -> u64 {
        self.name.trim_start_matches("key").parse::<u32>().unwrap_or_default().into()
    }
}

/// The name of the key with which a value in etcd is encrypted.
pub fn key_of(value: &[u8]) -> Option<&[u8]> {
    value.strip_prefix(ENVELOPE)?.split(|byte| *byte == b':').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_keys_say_which_step_is_next() {
        let mut keyring = Keyring::generate().unwrap();
        assert_eq!(keyring.revision(), None);
        let mut revisions = Vec::new();
        for _ in 0..6 {
            match keyring.phase() {
                Phase::OneKey => keyring.add().unwrap(),
                Phase::Added => keyring.promote(),
                Phase::Promoted => keyring.drop_old(),
            }
            keyring = Keyring::read(&Files::from([(FILE.into(), keyring.text())])).unwrap();
            revisions.extend(keyring.revision());
        }
        assert_eq!(revisions, ["key1,key2", "key2,key1", "key2", "key2,key3", "key3,key2", "key3"]);
    }

    #[test]
    fn the_first_releases_configuration_gains_shared_works_and_keeps_its_key() {
        let mut keyring = Keyring::generate().unwrap();
        let current = keyring.text();
        keyring.configuration["resources"][0]["resources"] = json!(["secrets", "works.work.karmada.io"]);
        assert_eq!([keyring.cover_all_kinds(), keyring.cover_all_kinds()], [true, false]);
        assert_eq!(keyring.text(), current);
    }

    #[test]
    fn a_value_names_its_key() {
        assert_eq!(key_of(b"k8s:enc:secretbox:v1:key12:a:b"), Some(b"key12".as_slice()));
        assert_eq!(key_of(b"k8s\0plain"), None);
    }
}
