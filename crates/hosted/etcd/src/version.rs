//! Which version each member runs, and whether that version keeps a user to its own keys.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;

use crate::proto::{Empty, MemberStatus};
use crate::{Address, Dial, Error, Etcd, Tls};

/// The first releases with no known way around a role, for a message.
pub const FIXED_VERSIONS: &str = "3.5.33, 3.6.14 or 3.7.1";
/// A member that is away must not hold up the answer about the others.
const STATUS_LIMIT: Duration = Duration::from_secs(3);

/// By member id. `None` for a member that does not answer.
pub type Versions = BTreeMap<u64, Option<String>>;

/// Whether no known fault of `version` lets a user past its role. `None` if the text is not a version.
///
/// | Fault | Fixed in |
/// |---|---|
/// | A nested transaction is not checked (CVE-2026-33343) | 3.4.42, 3.5.28, 3.6.9 |
/// | Nor is the previous value that a put in one returns | 3.4.44, 3.5.30, 3.6.11 |
/// | A watch from one key onwards is checked as that key alone (GHSA-xg4h-6gfc-h4m8) | 3.5.33, 3.6.14, 3.7.1 |
pub fn enforces_roles(version: &str) -> Option<bool> {
    let mut numbers = version.split(['.', '-', '+']).map(|number| number.parse::<u32>().ok());
    Some(match (numbers.next()??, numbers.next()??, numbers.next()??) {
        (3, 5, patch) => patch >= 33,
        (3, 6, patch) => patch >= 14,
        other => other >= (3, 7, 1),
    })
}

/// Asks every member of `etcd`. Its endpoints may lead to only some members, or to a load balancer, so the
/// rest are asked where they advertise themselves.
pub async fn member_versions(etcd: &Etcd, tls: &Tls, dial: &Dial) -> Result<Versions, Error> {
    let members = etcd.members().await?;
    let mut answers = ask(etcd.each_endpoint()).await;
    let unheard = members.iter().filter(|member| !answers.contains_key(&member.id));
    let urls = unheard.flat_map(|member| &member.client_urls);
    let addresses = urls.filter_map(|url| url.strip_prefix("https://")?.parse::<Address>().ok());
    let advertised = addresses.filter_map(|address| Etcd::new(&[address], tls, dial).ok()).collect();
    answers.extend(ask(advertised).await);
    // A member that has never started runs no version.
    let started = members.iter().filter(|member| member.has_joined);
    Ok(started.map(|member| (member.id, answers.remove(&member.id))).collect())
}

async fn ask(endpoints: Vec<Etcd>) -> BTreeMap<u64, String> {
    let mut calls = Vec::new();
    for endpoint in &endpoints {
        let call = endpoint.call::<_, MemberStatus>("/etcdserverpb.Maintenance/Status", Empty {});
        calls.push(tokio::time::timeout(STATUS_LIMIT, call));
    }
    let answers = join_all(calls).await.into_iter().flatten().flatten();
    answers.map(|status| (status.header.member_id, status.version)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_minor_version_has_its_own_first_sound_release() {
        for (versions, expected) in [
            ("3.3.27 3.4.23 3.4.45 3.5.32 3.6.5 3.6.13 3.7.0 3.7.0-rc.0", Some(false)),
            ("3.5.33 3.6.14 3.6.16+vendor 3.7.1 3.8.0 4.0.0", Some(true)),
            ("3.6 latest", None),
        ] {
            for version in versions.split(' ') {
                assert_eq!(enforces_roles(version), expected, "{version}");
            }
        }
    }
}
