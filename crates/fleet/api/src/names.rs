//! The names of derived objects.
//!
//! Wherever Karmada's name can be stored, it is used, so that either program finds the other's objects.
//! Where it cannot, the name is cut, cleaned and ended with a strong hash. Every result is a valid object name.

use crate::Digest;
use crate::keys::{label, namespace};

const NAME_LIMIT: usize = 253;
/// Hexadecimal digits of the strong hash: 80 bits.
const HASH_LENGTH: usize = 20;

/// The binding of a template.
pub fn binding_name(kind: &str, name: &str) -> String {
    storable(format!("{}-{}", fold(name), kind.to_lowercase()), &[kind, name])
}

/// The Work that carries a manifest. `namespace` is empty for a cluster-scoped one.
pub fn work_name(kind: &str, namespace: &str, name: &str) -> String {
    let folded = fold(name);
    let separator = if namespace.is_empty() { "" } else { "-" };
    let hash = short_hash(&format!("{namespace}{separator}{folded}-{kind}").to_lowercase());
    storable(format!("{folded}-{hash}"), &[kind, namespace, name])
}

/// The binding of a template whose [`binding_name`] another template already holds.
pub fn alternative_binding_name(group: &str, kind: &str, namespace: &str, name: &str) -> String {
    hashed(&format!("{name}-{kind}"), &[group, kind, namespace, name])
}

/// The Work of a manifest whose [`work_name`] another manifest already holds.
pub fn alternative_work_name(group: &str, kind: &str, namespace: &str, name: &str) -> String {
    hashed(name, &[group, kind, namespace, name])
}

/// The copy of a cluster's EndpointSlice.
pub fn slice_name(prefix: &str, cluster: &str, slice: &str) -> String {
    storable(format!("{prefix}{cluster}-{slice}"), &[cluster, slice])
}

/// The copy whose [`slice_name`] another slice's already has.
pub fn alternative_slice_name(cluster: &str, usual: &str) -> String {
    hashed(usual, &[cluster, usual])
}

/// The Work that asks an agent for the endpoints of a namespace.
pub fn request_work_name(namespace: &str) -> String {
    hashed(&format!("endpoints-{namespace}"), &[namespace])
}

/// One part of the SharedWork that stands for the Works of a name.
pub fn shared_work_name(work: &str, part: u32) -> String {
    if part == 0 { work.to_owned() } else { storable(format!("{work}.{part}"), &[work, &part.to_string()]) }
}

/// The label that all those parts have.
pub fn shared_work_label(work: &str) -> (&'static str, String) {
    ("navarch.io/work-name-hash", short_hash(work))
}

/// The hub namespace that holds a cluster's Works.
pub fn execution_namespace(cluster: &str) -> String {
    format!("{}{cluster}", namespace::EXECUTION_PREFIX)
}

/// The cluster whose Works a hub namespace holds, if any.
pub fn cluster_of_namespace(namespace: &str) -> Option<&str> {
    namespace.strip_prefix(namespace::EXECUTION_PREFIX).filter(|cluster| !cluster.is_empty())
}

/// The key of the label that a dependency's binding carries for the binding that needs it.
pub fn depended_by_label(parent_namespace: &str, parent_name: &str) -> String {
    format!("{}{}", label::DEPENDED_BY_PREFIX, short_hash(&format!("{parent_namespace}/{parent_name}")))
}

/// The suffix that Karmada gives names: [`fnv1a`] in decimal, spelt in an alphabet that forms no words.
pub fn short_hash(text: &str) -> String {
    fnv1a(text.as_bytes()).to_string().bytes().map(|digit| b"456789bcdf"[usize::from(digit - b'0')] as char).collect()
}

/// 32-bit FNV-1a.
pub fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

/// Whether the text is a DNS-1123 subdomain, as the name of a custom resource must be.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= NAME_LIMIT && text.split('.').all(is_dns_word)
}

/// Whether the text is a DNS-1123 label, as the name of a namespace must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

fn is_dns_word(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && !text.starts_with('-') && !text.ends_with('-') && text.chars().all(allowed)
}

fn fold(name: &str) -> String {
    name.replace(':', ".").to_lowercase()
}

fn storable(name: String, identity: &[&str]) -> String {
    if is_dns_subdomain(&name) { name } else { hashed(&name, identity) }
}

/// As much of `readable` as fits, then a hash of `identity`.
fn hashed(readable: &str, identity: &[&str]) -> String {
    let words = readable.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name: String = words.flat_map(|word| [word, "-"]).collect();
    name.make_ascii_lowercase();
    if name.len() > NAME_LIMIT - HASH_LENGTH {
        name.truncate(NAME_LIMIT - HASH_LENGTH - 1);
        name.push('-');
    }
    // No part of an identity can hold a slash.
    name + &Digest::of_bytes(identity.join("/").as_bytes()).to_string()[..HASH_LENGTH]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn storable_names_are_karmadas() {
        assert_eq!(binding_name("Deployment", "nginx"), "nginx-deployment");
        assert_eq!(binding_name("ClusterRole", "Team:ops:reader"), "team.ops.reader-clusterrole");
        assert_eq!(work_name("Deployment", "default", "nginx"), "nginx-687f7fb96f");
        assert_eq!(work_name("Namespace", "", "demo"), "demo-6654f4c4f6");
        assert_eq!(work_name("ClusterRole", "", "karmada-impersonator"), "karmada-impersonator-7cbb6bd5c9");
        assert_eq!(
            depended_by_label("default", "nginx-deployment"),
            "resourcebinding.karmada.io/depended-by-5bdc5c4dcf"
        );
        assert_eq!(binding_name("Job", &"a".repeat(249)), "a".repeat(249) + "-job");
    }

    #[test]
    fn other_names_never_change() {
        assert_eq!(binding_name("Role", "ops::read_only"), "ops-read-only-role-be23fd07e14304100c26");
    }

    #[test]
    fn an_execution_namespace_names_its_cluster() {
        assert_eq!(cluster_of_namespace(&execution_namespace("eu-1")), Some("eu-1"));
        assert_eq!(cluster_of_namespace("karmada-es-"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_name_is_valid(name in "[a-zA-Z0-9:._ é-]{0,12}|[a-z.-]{225,260}|[a-z]{225,260}") {
            for derived in [
                binding_name("Role", &name),
                work_name("Role", "shop", &name),
                alternative_binding_name("", "Role", "shop", &name),
                alternative_work_name("", "Role", "shop", &name),
            ] {
                prop_assert!(is_dns_subdomain(&derived), "{derived}");
            }
        }

        #[test]
        fn cut_names_stay_distinct(stem in "[a-z]{250}") {
            prop_assert_ne!(binding_name("Role", &format!("{stem}a")), binding_name("Role", &format!("{stem}b")));
            prop_assert_ne!(work_name("Role", "a", &stem), work_name("Role", "b", &stem));
            prop_assert_ne!(alternative_work_name("a", "Job", "", &stem), alternative_work_name("b", "Job", "", &stem));
        }
    }
}
