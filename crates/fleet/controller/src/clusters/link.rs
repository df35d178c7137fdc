//! The connection to one member: reads its credentials, and runs its [`Member`] and its monitor for as long as they
//! hold.

use std::convert::Infallible;
use std::sync::Arc;

use base64::Engine;
use futures::FutureExt;
use navarch_api::Labels;
use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::keys::secret;
use navarch_membership::pull::Identity;
use navarch_runtime::{Cache, Client, Key, Resource, Scope, TokenAccess, together};
use serde::Deserialize;
use tokio::sync::Notify;

use super::entry::Entry;
use super::monitor::Monitor;
use crate::hub::Hub;
use crate::member::Member;

/// The part of a Cluster that says how to reach it.
#[derive(Clone, PartialEq)]
pub struct Address {
    uid: Option<String>,
    mode: ClusterSyncMode,
    agent: Option<Identity>,
    secret: Option<Key>,
    /// Without the credentials.
    access: TokenAccess,
}

impl Address {
    pub fn of(cluster: &Cluster) -> Self {
        let spec = &cluster.spec;
        Self {
            uid: cluster.metadata.uid.clone(),
            mode: spec.sync_mode,
            agent: Identity::of(cluster),
            secret: spec.secret_ref.as_ref().map(|secret| Key::new(&secret.namespace, &secret.name)),
            access: navarch_membership::address(spec),
        }
    }
}

#[derive(Deserialize, PartialEq)]
struct Secret {
    #[serde(default)]
    data: Labels,
}

pub async fn run(hub: Arc<Hub>, name: String, address: Address) -> Infallible {
    let mut monitor = Monitor::new(Entry::on(&hub, &name), address.mode, hub.probing);
    let key = match (address.mode, &address.secret) {
        (ClusterSyncMode::Pull, _) => return super::pulled::attend(&hub, &name).await,
        (ClusterSyncMode::Push, None) => return monitor.without_client("the Cluster has no spec.secretRef").await,
        (ClusterSyncMode::Push, Some(key)) => key,
    };
    let (secrets, changed) = (Cache::<Secret>::new(Resource::SECRETS), Arc::new(Notify::new()));
    let connected = async {
        secrets.synced().await;
        let notify = changed.clone();
        secrets.subscribe(move |_, old, new| {
            if old != new {
                notify.notify_one();
            }
        });
        loop {
            let session = async {
                match connect(&address, key, secrets.get(key).as_deref()) {
                    Ok(client) => serve(&hub, &name, client, &mut monitor).await,
                    Err(problem) => monitor.without_client(&problem).await,
                }
            };
            tokio::select! {
                never = session => match never {},
                () = changed.notified() => {}
            }
        }
    };
    let scope = Scope::object(key);
    tokio::select! {
        never = secrets.run(&hub.client, &scope) => never,
        never = connected => never,
    }
}

fn connect(address: &Address, key: &Key, secret: Option<&Secret>) -> Result<Client, String> {
    let data = &secret.ok_or_else(|| format!("Secret {key} does not exist; run `navarch join` again"))?.data;
    let entry = |name| data.get(name).and_then(|text| base64::engine::general_purpose::STANDARD.decode(text).ok());
    let token = entry(secret::TOKEN).and_then(|token| String::from_utf8(token).ok()).filter(|it| !it.is_empty());
    let token = token.ok_or_else(|| format!("Secret {key} has no `token`; run `navarch join` again"))?;
    let access =
        TokenAccess { token, ca_bundle: entry(secret::CA_BUNDLE).unwrap_or_default(), ..address.access.clone() };
    Client::from_token(&access).map_err(|error| format!("cannot use the Cluster's spec with Secret {key}: {error}"))
}

async fn serve(hub: &Arc<Hub>, name: &str, client: Client, monitor: &mut Monitor) -> Infallible {
    let client = client.fenced_like(&hub.client);
    let member = Member::new(name, client.clone(), hub.upstream());
    hub.members.write().insert(name.to_owned(), Arc::downgrade(&member));
    member.set_reachable(hub.cluster(name).is_some_and(|cluster| cluster.is_ready()));
    let tokens = super::tokens::keep(hub, name, &client).boxed();
    together(vec![member.clone().run().boxed(), monitor.follow(&client, &member).boxed(), tokens]).await
}
