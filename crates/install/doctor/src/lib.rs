//! Checks a hub and its members, and says how to fix what is wrong.
//!
//! Nothing is stored: the only writes are a dry run and access reviews. A check that the caller has no right to make is
//! reported as skipped, and never as passed.

mod certificates;
mod datastores;
mod extensions;
mod finding;
mod hub;
mod members;
mod policies;
mod sharing;
mod watches;

use std::time::Duration;

use jiff::Timestamp;
use navarch_runtime::Client;

pub use crate::finding::{Check, Finding, Outcome};

/// Longer than the time that the hub gives a webhook, so that its own explanation arrives.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// `own_certificate` is the PEM certificate with which `hub` signs in, if it uses one.
pub async fn examine(hub: &Client, own_certificate: Option<&str>, now: Timestamp) -> Vec<Finding> {
    let hub = &hub.with_timeout(TIME_LIMIT);
    let mut findings = Vec::from_iter(own_certificate.and_then(|pem| certificates::own(pem, now)));
    for gate in [hub::api_server(hub).await, hub::definitions(hub).await] {
        if gate.check == Check::Crds {
            findings.extend(datastores::all(hub).await);
            if datastores::is_only_a_host(hub).await {
                return findings;
            }
        }
        let is_closed = gate.outcome == Outcome::Failed;
        findings.push(gate);
        // Every other check would fail for the same reason.
        if is_closed {
            return findings;
        }
    }
    let (cluster_api, webhooks, leader, watches, certificates, extensions, policies, sharing, members) = tokio::join!(
        hub::cluster_api(hub),
        hub::webhooks(hub),
        hub::leader(hub),
        watches::of_hub(hub),
        certificates::of_hub(hub, now),
        extensions::all(hub),
        policies::all(hub),
        sharing::check(hub),
        members::all(hub, now)
    );
    findings.extend(
        [cluster_api, webhooks, leader, watches]
            .into_iter()
            .chain(certificates)
            .chain(extensions)
            .chain(policies)
            .chain(sharing)
            .chain(members),
    );
    findings
}
