//! Refuses a version of Kubernetes or etcd that may not follow the one that wrote the hub's data: a lower minor
//! version, or one that skips the next.
//!
//! What counts is what has run, so a tag that never worked can be taken back. A tag that names no version is not
//! judged.

use navarch_controlplane::Program;
use navarch_membership::InvalidRequest;
use navarch_runtime::{Client, Resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::record::Record;
use super::{Hub, cause, host};

/// The minor versions of Kubernetes 1 and etcd 3.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Versions {
    kubernetes: Option<u32>,
    etcd: Option<u32>,
}

struct Product {
    name: &'static str,
    major: u32,
}

const KUBERNETES: Product = Product { name: "Kubernetes", major: 1 };
const ETCD: Product = Product { name: "etcd", major: 3 };

/// What is known of one product in one hub.
struct Evidence {
    /// By the stored description.
    described: Option<u32>,
    /// By the stored record of what has run.
    recorded: Option<u32>,
    has_pods: bool,
    /// Of each ready pod.
    ready: Vec<Option<u32>>,
}

/// Returns what has run, for the next record.
pub async fn check(host: &Client, hub: &Hub, before: Option<&Record>) -> anyhow::Result<Versions> {
    let Some(before) = before else { return Ok(Versions::default()) };
    let (names, wanted, described) = (&hub.names, Versions::of(hub), Versions::of(&before.hub));
    let recorded = before.ran.unwrap_or(described);
    let pods = async |name: String| host::list(host, &Resource::PODS, &cause::selected_by(&names.key(name))).await;
    let servers = pods(names.api_server()).await?;
    let members = [pods(names.etcd()).await?, pods(names.datastore()).await?].concat();

    let kubernetes = KUBERNETES.evidence(&servers, described.kubernetes, recorded.kubernetes);
    let etcd = ETCD.evidence(&members, described.etcd, recorded.etcd);
    KUBERNETES.check(wanted.kubernetes, &kubernetes)?;
    ETCD.check(wanted.etcd, &etcd)?;
    Ok(Versions { kubernetes: kubernetes.ran(), etcd: etcd.ran() })
}

/// The same for a hub that is to open a backup of `saved`. A backup suits any etcd.
pub fn check_opens(hub: &Hub, saved: &Record) -> Result<(), InvalidRequest> {
    let described = Versions::of(&saved.hub).kubernetes;
    KUBERNETES.check(Versions::of(hub).kubernetes, &KUBERNETES.evidence(&[], described, None))
}

impl Versions {
    /// Whether an API server is known to have been ready.
    pub fn has_served(&self) -> bool {
        self.kubernetes.is_some()
    }

    fn of(hub: &Hub) -> Self {
        let server = hub.api_server.image.clone().unwrap_or_else(|| hub.kube_image(Program::ApiServer));
        let etcd = hub.etcd.image.clone().unwrap_or_else(|| hub.etcd_image());
        let runs_etcd = hub.external_etcd.is_none() || hub.hosting;
        Self { kubernetes: KUBERNETES.minor_of(&server), etcd: if runs_etcd { ETCD.minor_of(&etcd) } else { None } }
    }
}

impl Product {
    fn check(&self, wanted: Option<u32>, evidence: &Evidence) -> Result<(), InvalidRequest> {
        let (Self { name, major }, Some(to)) = (self, wanted) else { return Ok(()) };
        for from in evidence.predecessors() {
            if to < from {
                return Err(InvalidRequest(format!(
                    "cannot downgrade {name} from {major}.{from} to {major}.{to}, which may not read the hub's data; \
                     name a tag of {major}.{from}, or restore an older backup into a new hub"
                )));
            }
            if to - from > 1 {
                return Err(InvalidRequest(format!(
                    "cannot skip a minor version of {name} from {major}.{from} to {major}.{to}; upgrade to {major}.{} \
                     first, and wait until the hub is ready",
                    from + 1
                )));
            }
        }
        Ok(())
    }

    fn evidence(&self, pods: &[Value], described: Option<u32>, recorded: Option<u32>) -> Evidence {
        let ready = pods.iter().filter(|pod| host::condition(pod, "Ready")["status"] == "True");
        let ready = ready.map(|pod| self.minor_of(host::text(&pod["spec"]["containers"][0]["image"])));
        Evidence { described, recorded, has_pods: !pods.is_empty(), ready: ready.collect() }
    }

    fn minor_of(&self, image: &str) -> Option<u32> {
        // Before the last slash a colon marks a port, and after an at sign a digest.
        let name = image.rsplit('/').next()?.split('@').next()?;
        let (_, tag) = name.split_once(':')?;
        let rest = tag.trim_start_matches('v').strip_prefix(&format!("{}.", self.major))?;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }
}

impl Evidence {
    /// The versions that a new one must be able to follow.
    fn predecessors(&self) -> Vec<u32> {
        if !self.has_pods {
            // Nothing tells whether the described version ran before its pods were removed.
            return Vec::from_iter(self.described);
        }
        self.ready.iter().flatten().copied().chain(self.ran()).collect()
    }

    fn ran(&self) -> Option<u32> {
        match self.ready.iter().max() {
            None => self.recorded,
            // Images without a version have taken over.
            Some(None) => None,
            Some(&newest) => newest.max(self.recorded),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each of `pods` is a tag of etcd, with a `!` if that pod is not ready.
    #[track_caller]
    fn check(described: u32, recorded: Option<u32>, pods: &str, wanted: &str, refusal: &str) {
        let pod = |tag: &str| {
            let ready = json!({"type": "Ready", "status": if tag.ends_with('!') { "False" } else { "True" }});
            json!({"spec": {"containers": [{"image": format!("etcd:{tag}")}]}, "status": {"conditions": [ready]}})
        };
        let evidence = ETCD.evidence(&Vec::from_iter(pods.split_whitespace().map(pod)), Some(described), recorded);
        let seen = ETCD.check(ETCD.minor_of(wanted), &evidence).err().map(|it| it.0).unwrap_or_default();
        assert!(seen.contains(refusal) && seen.is_empty() == refusal.is_empty(), "{seen:?}");
    }

    #[test]
    fn the_minor_version_stays_or_rises_by_one() {
        check(5, Some(5), "3.5.9", "etcd:3.5.1", "");
        check(5, Some(5), "3.5.9", "a.io:5000/etcd:v3.6.5-0@sha256:ab", "");
        check(5, Some(5), "3.5.9", "a.io:5000/etcd:v3.4.0@sha256:ab", "downgrade etcd from 3.5 to 3.4");
        check(4, Some(4), "3.4.9", "etcd:3.6.5-0", "upgrade to 3.5 first");
        check(5, None, "", "etcd:3.4.0", "downgrade");
    }

    #[test]
    fn a_second_upgrade_waits_for_the_first() {
        check(5, Some(4), "3.4.9 3.5.0", "etcd:3.6.0", "upgrade to 3.5 first");
        check(5, Some(4), "3.5.0!", "etcd:3.6.0", "upgrade to 3.5 first");
        check(5, Some(4), "3.5.0", "etcd:3.6.0", "");
    }

    #[test]
    fn only_a_version_that_never_worked_can_be_taken_back() {
        check(6, Some(5), "3.6.99!", "etcd:3.5.9", "");
        check(6, None, "3.6.99!", "etcd:3.4.0", "");
        check(6, Some(6), "3.6.5!", "etcd:3.5.9", "downgrade");
        check(6, Some(5), "3.5.9 3.6.5", "etcd:3.5.9", "downgrade");
    }

    #[test]
    fn a_tag_without_a_version_is_not_judged() {
        check(5, Some(5), "3.5.9", "a.io:3.1/etcd@sha256:ab", "");
        check(4, Some(4), "latest", "etcd:3.6.0", "");
    }
}
