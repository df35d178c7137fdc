//! The expiring tokens with which a hub reaches a Push member, and their renewal.
//!
//! A token is renewed early in its life, which leaves the rest for an outage of the hub or the member.
//! Only Secrets that carry [`LIFETIME_ANNOTATION`] are ever renewed, so tokens that others manage stay theirs.

use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use navarch_api::keys::secret;
use navarch_runtime::{Client, Key, Patch, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

/// On a hub's Secret: the lifetime that each renewal asks for, as `v1:SECONDS`, or `v1:never`.
pub const LIFETIME_ANNOTATION: &str = "navarch.io/token-lifetime";
pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// Kubernetes issues no shorter token. One that should be shorter is renewed as often as if it were.
const SHORTEST: Duration = Duration::from_secs(600);
const HOUR: SignedDuration = SignedDuration::from_hours(1);
const UNLIMITED: &str = "v1:never";

/// How long the hub's tokens last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenLifetime {
    Renewed(Duration),
    /// Until the token's Secret in the member is deleted.
    Unlimited,
}

impl TokenLifetime {
    /// What `join` chose for the token in a hub's Secret.
    pub fn of(secret: &Value) -> Option<Self> {
        match secret["metadata"]["annotations"][LIFETIME_ANNOTATION].as_str()? {
            UNLIMITED => Some(Self::Unlimited),
            _ => lifetime(secret).map(Self::Renewed),
        }
    }

    pub(crate) fn annotation(self) -> String {
        match self {
            Self::Renewed(lifetime) => format!("v1:{}", lifetime.as_secs()),
            Self::Unlimited => UNLIMITED.to_owned(),
        }
    }
}

/// A ServiceAccount's token that expires.
#[derive(Clone)]
pub struct AccountToken {
    text: String,
    pub account: Key,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl AccountToken {
    /// The token in a hub's Secret, unless it is of another sort.
    pub fn stored(secret: &Value) -> Option<Self> {
        Self::parse(&String::from_utf8(STANDARD.decode(secret["data"][secret::TOKEN].as_str()?).ok()?).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Claims {
            sub: String,
            iat: i64,
            exp: i64,
        }
        let claims: Claims = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(text.split('.').nth(1)?).ok()?).ok()?;
        let (namespace, name) = claims.sub.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        Some(Self {
            text: text.trim().to_owned(),
            account: Key::new(namespace, name),
            issued: Timestamp::from_second(claims.iat).ok()?,
            expires: Timestamp::from_second(claims.exp).ok()?,
        })
    }

    /// Asks `member` for a new token. It may grant less than `lifetime`.
    pub async fn request(member: &Client, account: &Key, lifetime: Duration) -> anyhow::Result<Self> {
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": lifetime.max(SHORTEST).as_secs()},
        });
        let answer =
            member.post::<Value>(&format!("{}/token", Resource::SERVICE_ACCOUNTS.path(account)), &request).await;
        let answer = answer.with_context(|| format!("cannot get a token for ServiceAccount {account}"))?;
        let token = answer["status"]["token"].as_str().and_then(Self::parse);
        token.with_context(|| format!("the token of ServiceAccount {account} does not say when it expires"))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// When to renew a token for which `lifetime` was wanted: hourly for one of a day, which is all that EKS grants.
    pub fn renewal(&self, lifetime: Duration) -> Timestamp {
        let granted = self.expires.duration_since(self.issued);
        let life = SignedDuration::try_from(lifetime).map_or(granted, |wanted| wanted.min(granted));
        self.issued.checked_add((life / 24).max(HOUR).min(life / 3)).unwrap_or(self.issued)
    }

    /// Says what is left for an outage, if the member granted less than `lifetime`.
    pub fn shortfall(&self, lifetime: Duration) -> Option<String> {
        let granted = self.expires.duration_since(self.issued);
        let margin = self.expires.duration_since(self.renewal(lifetime));
        // The two ends may have been rounded differently.
        (granted.unsigned_abs() + Duration::from_secs(1) < lifetime).then(|| {
            format!("the member grants tokens for only {granted:#}, so the hub loses it after an outage of {margin:#}")
        })
    }
}

/// The lifetime with which navarch renews this Secret's token, if it does.
pub fn lifetime(secret: &Value) -> Option<Duration> {
    let seconds = secret["metadata"]["annotations"][LIFETIME_ANNOTATION].as_str()?.strip_prefix("v1:")?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// Replaces `token`, which `secret` holds, unless the Secret has changed since it was read.
pub async fn renew(
    hub: &Client,
    member: &Client,
    secret: &Value,
    token: &AccountToken,
    lifetime: Duration,
) -> anyhow::Result<AccountToken> {
    let renewed = AccountToken::request(member, &token.account, lifetime).await?;
    let patch = json!({
        "metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]},
        "data": {secret::TOKEN: STANDARD.encode(renewed.text())},
    });
    let key = Key::of(secret);
    let stored = hub.patch::<Value>(&Resource::SECRETS.path(&key), Patch::Merge, &patch).await;
    stored.with_context(|| format!("cannot store the new token in Secret {key}"))?;
    Ok(renewed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(claims: Value) -> Option<AccountToken> {
        AccountToken::parse(&format!("head.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string())))
    }

    #[track_caller]
    fn check(granted: i64, wanted: u64, renewal_after: i64) {
        let token = token(json!({"sub": "system:serviceaccount:a:b", "iat": 1000, "exp": 1000 + granted})).unwrap();
        assert_eq!(token.account, Key::new("a", "b"));
        assert_eq!(token.renewal(Duration::from_secs(wanted)).as_second(), 1000 + renewal_after);
    }

    #[test]
    fn renewal_follows_the_shorter_of_the_granted_and_the_wanted_life() {
        check(3000, 3000, 1000);
        check(3000, 9000, 1000);
        check(600, 60, 20);
        check(600, u64::MAX, 200);
    }

    #[test]
    fn a_long_token_is_renewed_early_and_a_capped_one_tells_its_margin() {
        const DAY: i64 = 24 * 3600;
        check(DAY, DEFAULT_LIFETIME.as_secs(), 3600);
        check(30 * DAY, DEFAULT_LIFETIME.as_secs(), 30 * 3600);
        let token = |life: i64| token(json!({"sub": "system:serviceaccount:a:b", "iat": 0, "exp": life})).unwrap();
        assert_eq!(token(30 * DAY).shortfall(DEFAULT_LIFETIME), None);
        let told = token(DAY).shortfall(DEFAULT_LIFETIME).unwrap();
        assert!(told.contains("only 24h") && told.ends_with("outage of 23h"), "{told}");
    }

    #[test]
    fn other_tokens_are_not_ours_to_renew() {
        assert!(AccountToken::parse("opaque").is_none());
        assert!(token(json!({"sub": "system:serviceaccount:a:b"})).is_none());
        assert!(token(json!({"sub": "ann", "iat": 1, "exp": 2})).is_none());
        assert!(token(json!({"sub": "system:serviceaccount:a:b", "iat": 1, "exp": i64::MAX})).is_none());
    }
}
