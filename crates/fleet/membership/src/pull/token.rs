//! Kubernetes' bootstrap tokens, each of which is a Secret in the hub's `kube-system`.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use navarch_api::Time;
use navarch_api::mask::{HIDDEN, Secrets};
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Key, Patch, Precondition, Resource, Scope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::csr::Denial;
use super::discovery::ClusterInfo;
use crate::InvalidRequest;
use crate::objects::secret_text;

pub const USAGES: [&str; 2] = ["signing", "authentication"];

const NAMESPACE: &str = "kube-system";
const TYPE: &str = "bootstrap.kubernetes.io/token";
const ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;
/// The entry of a token's Secret that holds its [`Uses`]. A token without it registers any number of clusters.
const USES: &str = "navarch-uses";
const SIGNING_LIMIT: Duration = Duration::from_secs(10);

/// `ID.SECRET`. It has no `Display` or `Debug`, so that it is never printed by accident.
#[derive(Clone)]
pub struct Token {
    pub id: String,
    secret: String,
}

pub struct TokenOptions {
    /// Zero for a token that never expires.
    pub ttl: Duration,
    pub usages: Vec<String>,
    pub groups: Vec<String>,
    pub description: String,
    /// How many clusters it may register. Zero for any number.
    pub uses: usize,
}

#[derive(Default, Deserialize, Serialize)]
struct Uses {
    limit: usize,
    /// The name of each cluster that it has registered, by the UID of the certificate request.
    spent: BTreeMap<String, String>,
}

/// A token as the hub holds it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub id: String,
    /// With its secret part masked, unless that was asked for.
    pub token: String,
    pub expires: Option<Time>,
    pub usages: Vec<&'static str>,
    pub groups: Vec<String>,
    pub description: String,
    /// `None` for any number.
    pub uses_left: Option<usize>,
}

/// A new token, and the command that registers a cluster with it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Created {
    #[serde(flatten)]
    pub listed: Listed,
    pub register_command: String,
    /// What follows the command's name. `kubeadm join` takes the same.
    #[serde(skip)]
    pub arguments: String,
}

pub async fn create(hub: &Client, options: &TokenOptions) -> anyhow::Result<Created> {
    let token = Token { id: random(ID_LENGTH)?, secret: random(SECRET_LENGTH)? };
    let secret = secret(&token, options)?;
    let info = ClusterInfo::read(hub).await?;
    let stored: Value = hub.create(&Resource::SECRETS, NAMESPACE, &secret).await.context("cannot store the token")?;
    if options.usages.iter().any(|usage| usage == "signing") {
        let signed = || async {
            let is_signed = ClusterInfo::read(hub).await.is_ok_and(|info| info.signature(&token).is_some());
            Ok(if is_signed { Progress::Done(()) } else { Progress::Waiting(String::new()) })
        };
        // The token exists by now, so it is handed out even if the signer is late.
        let _ = wait::until(SIGNING_LIMIT, signed).await;
    }
    let arguments = format!(
        "{} --token {} --discovery-token-ca-cert-hash {}",
        info.server.trim_start_matches("https://"),
        token.text(),
        info.pins().join(","),
    );
    let register_command = format!("navarch register {arguments}");
    Ok(Created {
        listed: listed(&stored, Secrets::Shown).context("the hub changed the token's Secret")?,
        register_command,
        arguments,
    })
}

pub async fn list(hub: &Client, shown: Secrets) -> anyhow::Result<Vec<Listed>> {
    let scope = Scope::namespace(NAMESPACE).fields(format!("type={TYPE}"));
    let secrets: Vec<Value> = hub.list(&Resource::SECRETS, &scope).await.context("cannot list the hub's tokens")?;
    Ok(secrets.iter().filter_map(|secret| listed(secret, shown)).collect())
}

/// The id of a token that is given whole, or by its id alone.
pub fn id_of(text: &str) -> Result<String, InvalidRequest> {
    if is_part(text, ID_LENGTH) { Ok(text.to_owned()) } else { text.parse().map(|token: Token| token.id) }
}

pub async fn delete(hub: &Client, id: &str) -> anyhow::Result<()> {
    let key = key(id);
    let found = hub.get::<Value>(&Resource::SECRETS, &key).await?;
    ensure!(found.is_some(), "the hub has no such token; `navarch token list` shows those that it has");
    Ok(hub.delete(&Resource::SECRETS, &key, Precondition::None).await?)
}

/// Counts the certificate `request` that registers `cluster` against the token that made it, if a token did.
pub async fn spend(hub: &Client, request: &Value, cluster: &str) -> anyhow::Result<Result<(), Denial>> {
    let user = request["spec"]["username"].as_str().unwrap_or_default();
    let Some(id) = user.strip_prefix("system:bootstrap:") else { return Ok(Ok(())) };
    let secret = hub.get::<Value>(&Resource::SECRETS, &key(id)).await.context("cannot read the token")?;
    let Some(secret) = secret else { return Ok(Err(Denial::NotAllowed(user.to_owned()))) };
    let uid = request["metadata"]["uid"].as_str().unwrap_or_default();
    let Some(mut uses) = Uses::of(&secret).filter(|uses| !uses.spent.contains_key(uid)) else { return Ok(Ok(())) };
    if uses.spent.len() >= uses.limit {
        return Ok(Err(Denial::TokenSpent(id.to_owned())));
    }
    uses.spent.insert(uid.to_owned(), cluster.to_owned());
    let metadata = json!({"resourceVersion": secret["metadata"]["resourceVersion"]});
    let patch = json!({"metadata": metadata, "data": {USES: STANDARD.encode(uses.encode())}});
    let patched = hub.patch::<Value>(&Resource::SECRETS.path(&key(id)), Patch::Merge, &patch).await;
    patched.map(|_| Ok(())).context("cannot count the token's use")
}

impl Uses {
    /// An entry that cannot be read leaves no use.
    fn of(secret: &Value) -> Option<Self> {
        let text = secret_text(secret, USES)?;
        Some(text.strip_prefix("v1:").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
    }

    fn encode(&self) -> String {
        format!("v1:{}", json!(self))
    }
}

impl Token {
    pub fn text(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// Whether `signature`, a JWS with its content left out, is this token's signature of `content`.
    pub(super) fn signed(&self, content: &str, signature: &str) -> bool {
        let Some((header, tag)) = signature.split_once("..") else { return false };
        let message = format!("{header}.{}", URL_SAFE_NO_PAD.encode(content));
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes());
        URL_SAFE_NO_PAD.decode(tag).is_ok_and(|tag| hmac::verify(&key, message.as_bytes(), &tag).is_ok())
    }
}

impl FromStr for Token {
    type Err = InvalidRequest;

    fn from_str(text: &str) -> Result<Self, InvalidRequest> {
        match text.trim().split_once('.') {
            Some((id, secret)) if is_part(id, ID_LENGTH) && is_part(secret, SECRET_LENGTH) => {
                Ok(Self { id: id.to_owned(), secret: secret.to_owned() })
            }
            _ => Err(InvalidRequest(
                "that is not a token, which has the form abcdef.0123456789abcdef; `navarch token create` makes one"
                    .into(),
            )),
        }
    }
}

fn secret(token: &Token, options: &TokenOptions) -> Result<Value, InvalidRequest> {
    if let Some(group) = options.groups.iter().find(|group| !is_token_group(group)) {
        return Err(InvalidRequest(format!(
            "a token cannot be in group {group:?}; use system:bootstrappers: and then lower-case letters, digits, \
             ':' and '-'"
        )));
    }
    let mut entries = vec![
        ("token-id".to_owned(), token.id.clone()),
        ("token-secret".to_owned(), token.secret.clone()),
        ("auth-extra-groups".to_owned(), options.groups.join(",")),
        ("description".to_owned(), options.description.clone()),
    ];
    entries.extend(options.usages.iter().map(|usage| (usage_entry(usage), "true".to_owned())));
    if options.uses > 0 {
        entries.push((USES.to_owned(), Uses { limit: options.uses, ..Uses::default() }.encode()));
    }
    if !options.ttl.is_zero() {
        let end = Timestamp::now().checked_add(options.ttl);
        let end =
            end.map_err(|_| InvalidRequest("that --ttl is too long; 0 makes a token that never expires".into()))?;
        entries.push(("expiration".to_owned(), Time::from(end).to_string()));
    }
    let entries = entries.into_iter().filter(|(_, text)| !text.is_empty());
    let data: Value = entries.map(|(name, text)| (name, STANDARD.encode(text))).collect();
    Ok(json!({"metadata": {"name": key(&token.id).name}, "type": TYPE, "data": data}))
}

fn listed(secret: &Value, shown: Secrets) -> Option<Listed> {
    let text = |name: &str| secret_text(secret, name);
    let token = Token { id: text("token-id")?, secret: text("token-secret")? };
    Some(Listed {
        token: if shown == Secrets::Shown { token.text() } else { format!("{}.{HIDDEN}", token.id) },
        id: token.id,
        expires: text("expiration").and_then(|it| it.parse::<Timestamp>().ok()).map(Time::from),
        usages: USAGES.into_iter().filter(|usage| text(&usage_entry(usage)).is_some_and(|it| it == "true")).collect(),
        groups: text("auth-extra-groups").iter().flat_map(|it| it.split(',')).map(str::to_owned).collect(),
        description: text("description").unwrap_or_default(),
        uses_left: Uses::of(secret).map(|uses| uses.limit.saturating_sub(uses.spent.len())),
    })
}

fn key(id: &str) -> Key {
    Key::new(NAMESPACE, format!("bootstrap-token-{id}"))
}

fn usage_entry(usage: &str) -> String {
    format!("usage-bootstrap-{usage}")
}

fn is_part(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| ALPHABET.contains(&byte))
}

/// The API server refuses a token with any other group.
fn is_token_group(group: &str) -> bool {
    group.strip_prefix("system:bootstrappers:").is_some_and(|rest| {
        rest.len() <= 256
            && rest.bytes().all(|byte| ALPHABET.contains(&byte) || b":-".contains(&byte))
            && rest.bytes().last().is_some_and(|byte| ALPHABET.contains(&byte))
    })
}

fn random(length: usize) -> anyhow::Result<String> {
    let mut text = String::new();
    while text.len() < length {
        let mut byte = [0];
        aws_lc_rs::rand::fill(&mut byte).map_err(|_| anyhow!("this machine has no source of randomness"))?;
        // Skipping the values past the alphabet keeps all letters equally likely.
        text.extend(ALPHABET.get(usize::from(byte[0] % 64)).copied().map(char::from));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_known_by_its_id_and_a_bad_one_is_not_quoted() {
        assert_eq!(id_of("abc123").unwrap(), "abc123");
        assert_eq!(id_of("abc123.0123456789abcdef\n").unwrap(), "abc123");
        for bad in ["", "../abc", "abc123.", "ABC123.0123456789abcdef", "abc123.topsecret"] {
            assert!(!id_of(bad).unwrap_err().0.contains("topsecret"));
        }
    }

    #[test]
    fn only_groups_that_the_api_server_accepts_pass() {
        let groups =
            ["system:bootstrappers:a:b-1", "system:masters", "system:bootstrappers:", "system:bootstrappers:a,b"];
        assert_eq!(groups.map(is_token_group), [true, false, false, false]);
    }
}
