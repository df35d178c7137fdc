//! Makes the keys of one cluster those of another, so that a copy can be in a fleet beside its original.

use navarch_api::keys::annotation::WORK_NAMESPACE;
use navarch_api::{Digest, names};
use navarch_etcd::Entry;
use navarch_etcd::archive::{self, Loading};
use navarch_runtime::Key;
use prost::{decode_length_delimiter, encode_length_delimiter};

/// Its UID is what a hub knows a cluster by.
const SYSTEM_NAMESPACE: &[u8] = b"namespaces/kube-system";
/// The addresses of the original's API servers.
const API_SERVERS: &[u8] = b"masterleases/";
const SECRETS: &[u8] = b"secrets/";
const BOOTSTRAP_TOKENS: &[u8] = b"secrets/kube-system/bootstrap-token-";

/// Kubernetes stores built-in kinds as this, followed by protobuf, and all others as JSON.
const PROTOBUF: &[u8] = b"k8s\0";
/// Field numbers, from the envelope through the object and its metadata.
const UID: [usize; 3] = [2, 1, 5];
const ANNOTATIONS: [usize; 3] = [2, 1, 12];
const SECRET_DATA: [usize; 2] = [2, 2];
const SECRET_TYPE: [usize; 2] = [2, 3];

/// The cluster's id, if `entry` is its namespace `kube-system` and can be read.
pub fn cluster_id(entry: &Entry) -> Option<Vec<u8>> {
    let message = entry.value.strip_prefix(PROTOBUF).filter(|_| entry.key == SYSTEM_NAMESPACE)?;
    Some(read(message, &UID))
}

/// The same for a backup, which is left at its first entry.
pub fn cluster_id_in(file: &mut Loading) -> Result<Option<Vec<u8>>, archive::Error> {
    let mut id = None;
    while let Some(page) = file.page()? {
        id = id.or_else(|| page.iter().find_map(cluster_id));
    }
    file.restart()?;
    Ok(id)
}

pub(super) struct Renaming {
    /// The old and the new UID of `kube-system`, which are equally long.
    id: Option<[Vec<u8>; 2]>,
    /// The namespace of the hub's Works, old and new. With it the hub takes over what it delivered to the original.
    works: [String; 2],
}

impl Renaming {
    /// The new UID follows from the old one and from `tenant`, so that restoring again gives the same cluster.
    pub fn new(old: Vec<u8>, tenant: &Key, old_name: &str, new_name: &str) -> Self {
        let mut new =
            Digest::of_bytes(&[old.as_slice(), tenant.to_string().as_bytes()].concat()).to_string().into_bytes();
        [8, 13, 18, 23].into_iter().for_each(|at| new.insert(at, b'-'));
        let works = [old_name, new_name].map(names::execution_namespace);
        Self { id: (old.len() == new.len()).then_some([old, new]), works }
    }

    /// What the copy has in place of `entry`. A value that cannot be read, such as an encrypted one, stays as it is.
    pub fn apply(&self, mut entry: Entry) -> Option<Entry> {
        if entry.key.starts_with(API_SERVERS) {
            return None;
        }
        if let Some([old, new]) = &self.id {
            entry.value = replace(&entry.value, old, new);
        }
        if let Some(message) = entry.value.strip_prefix(PROTOBUF) {
            let [old, new] =
                self.works.each_ref().map(|it| [field(1, WORK_NAMESPACE.as_bytes()), field(2, it.as_bytes())].concat());
            let edited = edit(message, &ANNOTATIONS, &mut |pair| if pair == old { new.clone() } else { pair.to_vec() });
            entry.value = edited.map(|message| [PROTOBUF, &message].concat()).unwrap_or(entry.value);
        } else if entry.value.starts_with(b"{") {
            let [old, new] = self.works.each_ref().map(|it| format!(r#""{WORK_NAMESPACE}":"{it}""#));
            entry.value = replace(&entry.value, old.as_bytes(), new.as_bytes());
        }
        Some(entry)
    }
}

/// What a copy with keys of its own has in place of `entry`: no token that opens the original. Kubernetes fills an empty
/// service-account token again.
pub(super) fn without_tokens(mut entry: Entry) -> Option<Entry> {
    if entry.key.starts_with(BOOTSTRAP_TOKENS) {
        return None;
    }
    let Some(secret) = entry.value.strip_prefix(PROTOBUF).filter(|_| entry.key.starts_with(SECRETS)) else {
        return Some(entry);
    };
    if read(secret, &SECRET_TYPE) == b"kubernetes.io/service-account-token" {
        let name = field(1, b"token");
        let emptied =
            edit(secret, &SECRET_DATA, &mut |pair| if pair.starts_with(&name) { name.clone() } else { pair.to_vec() });
        entry.value = emptied.map(|secret| [PROTOBUF, &secret].concat()).unwrap_or(entry.value);
    }
    Some(entry)
}

/// The field at `path`, which is empty if there is none.
fn read(message: &[u8], path: &[usize]) -> Vec<u8> {
    let mut found = Vec::new();
    edit(message, path, &mut |content| {
        found = content.to_vec();
        found.clone()
    });
    found
}

fn replace(mut bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::<u8>::new();
    while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        replaced.extend([&bytes[..at], new].concat());
        bytes = &bytes[at + old.len()..];
    }
    [replaced.as_slice(), bytes].concat()
}

/// `message` with `change` applied to each field at `path`, or `None` if it is not as Kubernetes writes protobuf.
fn edit(mut message: &[u8], path: &[usize], change: &mut dyn FnMut(&[u8]) -> Vec<u8>) -> Option<Vec<u8>> {
    let Some((wanted, deeper)) = path.split_first() else { return Some(change(message)) };
    let mut edited = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (tag, number) = (decode_length_delimiter(&mut message).ok()?, decode_length_delimiter(&mut message).ok()?);
        let content = match tag & 7 {
            0 => None,
            2 => Some(message.split_off(..number)?),
            _ => return None,
        };
        match content.filter(|_| tag >> 3 == *wanted) {
            Some(content) => edited.extend(field(*wanted, &edit(content, deeper, change)?)),
            None => edited.extend(&start[..start.len() - message.len()]),
        }
    }
    Some(edited)
}

fn field(number: usize, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for varint in [number << 3 | 2, content.len()] {
        encode_length_delimiter(varint, &mut bytes).expect("a vector has room");
    }
    [bytes.as_slice(), content].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "0b1f6a52-6d0e-4d53-9c54-6e0c1f0f3a77";

    fn object(uid: &str, works: &str) -> Entry {
        let annotation = [field(1, WORK_NAMESPACE.as_bytes()), field(2, works.as_bytes())].concat();
        let generation = vec![7 << 3, 0x80, 1];
        let metadata = [field(1, &[b'n'; 40]), field(5, uid.as_bytes()), generation, field(12, &annotation)].concat();
        let object = [field(1, &metadata), field(2, b"spec")].concat();
        Entry { value: [PROTOBUF, &field(1, b"type"), &field(2, &object)].concat(), ..Entry::default() }
    }

    fn renaming(namespace: &str) -> Renaming {
        let system = Entry { key: SYSTEM_NAMESPACE.into(), ..object(OLD, "") };
        Renaming::new(cluster_id(&system).unwrap(), &Key::new(namespace, "eu-staging"), "eu", "eu-staging")
    }

    fn new_id(namespace: &str) -> String {
        let [_, new] = renaming(namespace).id.unwrap();
        String::from_utf8(new).unwrap()
    }

    #[test]
    fn each_copy_has_an_id_of_its_own_and_its_own_works() {
        assert!(new_id("a") == new_id("a") && new_id("a") != new_id("b") && new_id("a") != OLD);
        let rename = |entry| renaming("a").apply(entry).unwrap();
        assert_eq!(rename(object(OLD, "karmada-es-eu")), object(&new_id("a"), "karmada-es-eu-staging"));
        assert_eq!(rename(object("other", "karmada-es-eu2")), object("other", "karmada-es-eu2"));

        let json = |works| Entry { value: format!(r#"{{"{WORK_NAMESPACE}":"{works}"}}"#).into(), ..Entry::default() };
        assert_eq!(rename(json("karmada-es-eu")), json("karmada-es-eu-staging"));
    }

    #[test]
    fn a_copy_holds_no_token_of_the_original() {
        let secret = |key: &str, kind: &str, token: &[u8]| {
            let pairs = [[field(1, b"token"), token.to_vec()].concat(), [field(1, b"tokens"), field(2, b"a")].concat()];
            let object = [field(2, &pairs[0]), field(2, &pairs[1]), field(3, kind.as_bytes())].concat();
            Entry { key: key.into(), value: [PROTOBUF, &field(2, &object)].concat(), lease: None }
        };
        let (token, of_account) = (field(2, b"signed"), "kubernetes.io/service-account-token");
        assert_eq!(
            without_tokens(secret("secrets/a/b", of_account, &token)),
            Some(secret("secrets/a/b", of_account, &[]))
        );
        assert_eq!(
            without_tokens(secret("secrets/a/b", "Opaque", &token)),
            Some(secret("secrets/a/b", "Opaque", &token))
        );
        assert_eq!(without_tokens(secret("secrets/kube-system/bootstrap-token-abcdef", "", &token)), None);
    }

    #[test]
    fn a_value_that_is_cut_short_or_encrypted_stays_as_it_is() {
        let whole = object("other", "karmada-es-eu").value;
        let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
        for value in cut.chain([b"k8s:enc:aescbc:v1:key:\x12\xff".to_vec()]) {
            let entry = Entry { value, ..Entry::default() };
            assert_eq!(renaming("a").apply(entry.clone()), Some(entry));
        }
    }
}
