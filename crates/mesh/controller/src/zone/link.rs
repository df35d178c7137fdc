//! How a federated zone's leader reaches the hub.

use std::convert::Infallible;
use std::sync::Arc;

use navarch_runtime::{Cache, Client, Resource, Scope, TokenAccess};
use tokio::sync::Notify;

use crate::global::{credential, credential_key};

pub enum Hub {
    Given(Client),
    /// With the token that the hub sends, and keeps renewing, through the fleet.
    Delivered,
}

impl Hub {
    /// Runs `work` with a client of the hub that writes only while `own` may.
    pub(super) async fn with_client<F>(&self, own: &Client, work: impl FnOnce(Client) -> F) -> Infallible
    where
        F: Future<Output = Infallible>,
    {
        if let Self::Given(hub) = self {
            return work(hub.clone().fenced_like(own)).await;
        }
        let decode = |json: &str| Ok(credential(&serde_json::from_str(json)?));
        let delivery = Delivery { secret: Cache::decoding(Resource::SECRETS, decode), changed: Arc::default() };
        let changed = delivery.changed.clone();
        delivery.secret.subscribe(move |_, _, _| changed.notify_one());
        let linked = async {
            tracing::info!(secret = %credential_key(), "looking for the hub's token, which comes once the cluster has joined");
            let hub = delivery.next().await;
            let renewals = async {
                loop {
                    hub.renew(&delivery.next().await);
                }
            };
            tokio::select! {
                never = work(hub.clone().fenced_like(own)) => never,
                never = renewals => never,
            }
        };
        let scope = Scope::object(&credential_key());
        tokio::select! {
            never = delivery.secret.run(own, &scope) => never,
            never = linked => never,
        }
    }
}

struct Delivery {
    secret: Cache<Option<TokenAccess>>,
    changed: Arc<Notify>,
}

impl Delivery {
    /// Waits for the Secret's next usable content.
    async fn next(&self) -> Client {
        loop {
            self.changed.notified().await;
            let Some(secret) = self.secret.get(&credential_key()) else { continue };
            match Option::as_ref(&secret).map(|access| (Client::from_token(access), &access.endpoint)) {
                Some((Ok(client), endpoint)) => {
                    tracing::info!(hub = endpoint, "took up the hub's token");
                    return client;
                }
                Some((Err(error), _)) => tracing::warn!(secret = %credential_key(), %error, "cannot use the Secret"),
                None => tracing::warn!(secret = %credential_key(), "the Secret lacks a server, token or caBundle"),
            }
        }
    }
}
