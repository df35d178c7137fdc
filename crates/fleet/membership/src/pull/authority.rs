//! How agents follow a rotation of the hub's authority, and how the hub sees that they have.
//!
//! The hub publishes every authority that it trusts, the signing one first. An agent takes that list over a connection
//! that it already trusts, and renews its certificate once that is of an authority on its way out.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use navarch_controlplane::Access;
use navarch_pki::{Anchor, Holder, certificates, is_signed_by};
use navarch_runtime::{Client, Scope};
use serde_json::Value;

use super::discovery::{ClusterInfo, HubAddress, anonymous};
use super::identity::USER_PREFIX;
use super::request::CSRS;
use crate::objects::base64_text;

const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// The authorities that the hub publishes. A list that does not vouch for the hub itself would cut the agent off.
pub(super) async fn published(access: &Access) -> anyhow::Result<String> {
    let hub = access.server.parse::<HubAddress>().map_err(anyhow::Error::msg)?;
    let published = read(&hub, &access.authority).await?;
    if published != access.authority {
        read(&hub, &published).await.context("the authorities that the hub publishes do not vouch for it")?;
    }
    Ok(published)
}

async fn read(hub: &HubAddress, trusted: &str) -> anyhow::Result<String> {
    let client = anonymous(hub, Some(Anchor::all(trusted).into_iter().map(|anchor| anchor.der).collect()))?;
    Ok(ClusterInfo::read(&client.with_timeout(ANSWER_LIMIT)).await?.authority)
}

/// Whether the authority of the agent's certificate is still trusted, and no longer signs.
pub(super) fn is_outgoing(access: &Access) -> bool {
    certificates(&access.authority).skip(1).any(|authority| is_signed_by(&access.credential.certificate, &authority))
}

/// The clusters whose agent has got a certificate of `authority` in the last hour, after which requests are deleted.
pub async fn renewed_by(hub: &Client, authority: &str) -> anyhow::Result<BTreeSet<String>> {
    let requests: Vec<Value> = hub.list(&CSRS, &Scope::all()).await.context("cannot list certificate requests")?;
    let issued = requests.iter().filter_map(|request| base64_text(&request["status"]["certificate"]));
    let holders = issued.filter(|it| is_signed_by(it, authority)).filter_map(|it| Holder::of(&it).ok());
    Ok(holders.filter_map(|holder| holder.user.strip_prefix(USER_PREFIX).map(str::to_owned)).collect())
}
