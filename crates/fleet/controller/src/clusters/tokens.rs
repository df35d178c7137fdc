//! Renews the tokens with which the hub reaches one Push member, and publishes when they expire.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use navarch_membership::account_token::{self, AccountToken};
use navarch_runtime::{Client, Health, Key, Recorder, Resource};
use serde_json::Value;

use super::credentials::Credentials;
use super::entry::Entry;

/// Timers stand still while a machine sleeps, and someone may replace a token by hand.
const RECHECK: Duration = Duration::from_secs(300);
/// Also the pace when the member's clock is so far behind that each new token seems due.
const RETRY: Duration = Duration::from_secs(10);

/// `member` acts with one of the two tokens, and has the right to ask for both.
pub async fn rotate(
    entry: &Entry,
    member: &Client,
    credentials: &Credentials,
    events: &Recorder,
    health: &Health,
) -> Infallible {
    let name = &entry.name;
    let published = ["impersonator-token", "token"].map(|it| Published { health, name: format!("{it}/{name}") });
    loop {
        let mut pause = RECHECK;
        if let Ok(cluster) = entry.cluster() {
            let references = [&cluster.spec.impersonator_secret_ref, &cluster.spec.secret_ref];
            for (reference, published) in references.into_iter().zip(&published) {
                let Some(reference) = reference else { continue };
                let key = Key::new(&reference.namespace, &reference.name);
                pause = pause.min(
                    renew_if_due(&entry.client, member, credentials, &key, published).await.unwrap_or_else(|error| {
                        // Why a member is down is already in its Ready condition.
                        if cluster.is_ready() {
                            events.warn(cluster.public_subject(), "TokenRenewalFailed", format!("{error:#}"));
                        }
                        RETRY
                    }),
                );
            }
        }
        tokio::time::sleep(pause).await;
    }
}

/// Returns how long the Secret needs no attention.
async fn renew_if_due(
    hub: &Client,
    member: &Client,
    credentials: &Credentials,
    key: &Key,
    published: &Published<'_>,
) -> anyhow::Result<Duration> {
    let is_due = |secret: &Arc<Value>| {
        let token = AccountToken::stored(secret).zip(account_token::lifetime(secret));
        token.is_some_and(|(token, lifetime)| Timestamp::now() >= token.renewal(lifetime))
    };
    let secret = match credentials.cached(key).filter(|secret| !is_due(secret)) {
        Some(secret) => secret,
        None => Arc::new(hub.get(&Resource::SECRETS, key).await?.unwrap_or_default()),
    };
    let token = AccountToken::stored(&secret);
    published.set(token.as_ref().map(|token| token.expires));
    let Some((mut token, lifetime)) = token.zip(account_token::lifetime(&secret)) else { return Ok(RECHECK) };
    if Timestamp::now() >= token.renewal(lifetime) {
        token = account_token::renew(hub, member, &secret, &token, lifetime).await?;
        published.set(Some(token.expires));
    }
    Ok(Duration::try_from(token.renewal(lifetime).duration_since(Timestamp::now())).unwrap_or_default().max(RETRY))
}

/// One series of the expiry metric, which goes with the link.
struct Published<'a> {
    health: &'a Health,
    name: String,
}

impl Published<'_> {
    fn set(&self, expiry: Option<Timestamp>) {
        self.health.expires(&self.name, expiry);
    }
}

impl Drop for Published<'_> {
    fn drop(&mut self) {
        self.set(None);
    }
}
