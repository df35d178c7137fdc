//! The account in a member as which its agent passes on the proxy's requests.
//!
//! It is the one that `join` makes, so unified auth decides whom it may act as. Its token stays in the agent's memory.

use std::time::{Duration, Instant};

use kube::Config;
use navarch_api::keys::{IMPERSONATOR, namespace};
use navarch_runtime::{Client, Key, Resource};
use serde_json::json;
use tokio::sync::Mutex;

use crate::account_token::AccountToken;
use crate::objects::{self, Object};

const TOKEN_LIFETIME: Duration = Duration::from_secs(600);

pub struct Impersonator {
    member: Client,
    /// The way to the member, with no credential.
    config: Config,
    current: Mutex<Option<(Client, Instant)>>,
}

impl Impersonator {
    /// `member` acts as the agent, and was made from `config`. Nothing is written until a client is asked for.
    pub fn new(member: Client, mut config: Config) -> Self {
        config.auth_info = Default::default();
        Self { member, config, current: Mutex::default() }
    }

    pub async fn client(&self) -> anyhow::Result<Client> {
        let mut current = self.current.lock().await;
        if let Some((client, _)) = current.as_ref().filter(|(_, issued)| issued.elapsed() < TOKEN_LIFETIME / 2) {
            return Ok(client.clone());
        }
        let account = Key::new(namespace::CLUSTER, IMPERSONATOR);
        objects::ensure_namespace(&self.member, &account.namespace).await?;
        Object::new(Resource::SERVICE_ACCOUNTS, &account, json!({})).ensure(&self.member).await?;
        let token = AccountToken::request(&self.member, &account, TOKEN_LIFETIME).await?;
        let mut config = self.config.clone();
        config.auth_info.token = Some(token.text().to_owned().into());
        let client = Client::from_config(config)?;
        *current = Some((client.clone(), Instant::now()));
        Ok(client)
    }

    pub async fn forget_token(&self) {
        *self.current.lock().await = None;
    }
}
