//! A zone's way to the hub: an account that can write only its own summaries, and a token that expires.
//!
//! The token travels in a Work, so it reaches push and pull members alike, and a zone whose token ran out during an
//! outage gets the next as soon as the fleet reaches it again. The account ends with the execution namespace.

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use navarch_api::keys::{annotation, secret};
use navarch_api::{kinds, names};
use navarch_membership::account_token::{AccountToken, DEFAULT_LIFETIME};
use navarch_membership::objects::{Object, resource, subject};
use navarch_membership::pull::bootstrap;
use navarch_runtime::{Client, Key, Resource, TokenAccess};
use serde_json::{Value, json};

use super::Member;
use crate::rights;

/// Of the account, its roles and the Work.
const NAME: &str = "navarch-mesh-zone";
const SERVER: &str = "server";
/// On the Secret: a token ends with the account that it was issued for, even if another takes the name.
const ACCOUNT_UID: &str = "navarch.io/account-uid";

/// Where the Secret arrives in a member. Every cluster has that namespace.
pub fn credential_key() -> Key {
    Key::new("kube-system", "navarch-mesh-hub")
}

/// What that Secret holds.
pub fn credential(secret: &Value) -> Option<TokenAccess> {
    let bytes = |name: &str| STANDARD.decode(secret["data"][name].as_str()?).ok();
    let text = |name: &str| String::from_utf8(bytes(name)?).ok();
    let (endpoint, token, ca_bundle) = (text(SERVER)?, text(secret::TOKEN)?, bytes(secret::CA_BUNDLE)?);
    Some(TokenAccess { endpoint, token, ca_bundle, ..TokenAccess::default() })
}

pub(super) fn reader_role() -> Object {
    Object::cluster_role(NAME, rights::on_hub())
}

pub(super) async fn grant(hub: &Client, member: &Member) -> anyhow::Result<()> {
    let key = Key::new(names::execution_namespace(&member.owner.name), NAME);
    let account = json!({"kind": "ServiceAccount", "namespace": key.namespace, "name": key.name});
    let agent = member.agent.as_ref().map(|agent| subject("Group", &agent.group()));
    let subjects = Vec::from_iter([account].into_iter().chain(agent));
    let binding = |roles: Resource| {
        let role = json!({"apiGroup": roles.group, "kind": roles.kind, "name": NAME});
        json!({"metadata": {"ownerReferences": [member.owner]}, "roleRef": role, "subjects": subjects})
    };
    let reader = Key::cluster(format!("{NAME}:{}", member.owner.name));
    for object in [
        Object::new(Resource::SERVICE_ACCOUNTS, &key, json!({})),
        Object::role(&key, rights::in_execution_namespace()),
        Object::new(Resource::ROLE_BINDINGS, &key, binding(Resource::ROLES)),
        Object::new(Resource::CLUSTER_ROLE_BINDINGS, &reader, binding(Resource::CLUSTER_ROLES)),
    ] {
        object.ensure(hub).await?;
    }
    deliver(hub, &key).await.with_context(|| format!("cannot send {} its token", member.owner.name))
}

/// Writes the Work, with a new token if the last one is due.
async fn deliver(hub: &Client, key: &Key) -> anyhow::Result<()> {
    let works = resource(&kinds::WORK);
    let account: Value = hub.read(&Resource::SERVICE_ACCOUNTS.path(key)).await?;
    let work: Value = hub.get(&works, key).await?.unwrap_or_default();
    let (uid, sent) = (&account["metadata"]["uid"], &work["spec"]["workload"]["manifests"][0]);
    let is_good = |token: &AccountToken| {
        sent["metadata"]["annotations"][ACCOUNT_UID] == *uid && Timestamp::now() < token.renewal(DEFAULT_LIFETIME)
    };
    let token = match AccountToken::stored(sent).filter(is_good) {
        Some(token) => token,
        None => AccountToken::request(hub, key, DEFAULT_LIFETIME).await?,
    };
    let (server, authority) = own_address(hub).await?;
    let Key { namespace, name } = credential_key();
    let annotations = json!({ACCOUNT_UID: uid, annotation::CONFLICT_RESOLUTION: "overwrite"});
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": namespace, "name": name, "annotations": annotations},
        "data": {SERVER: STANDARD.encode(server), secret::CA_BUNDLE: authority, secret::TOKEN: STANDARD.encode(token.text())},
    });
    Object::new(works, key, json!({"spec": {"workload": {"manifests": [manifest]}}})).ensure(hub).await
}

/// The URL that the hub publishes for its members, and its authority in base64.
async fn own_address(hub: &Client) -> anyhow::Result<(String, String)> {
    let key = bootstrap::cluster_info();
    let info: Value = hub.get(&Resource::CONFIG_MAPS, &key).await?.unwrap_or_default();
    let kubeconfig: Value =
        info["data"]["kubeconfig"].as_str().and_then(|it| serde_saphyr::from_str(it).ok()).unwrap_or_default();
    let field = |name: &str| kubeconfig["clusters"][0]["cluster"][name].as_str().map(str::to_owned);
    field("server").zip(field("certificate-authority-data")).with_context(|| {
        format!("ConfigMap {key} has no kubeconfig with the hub's URL and authority; `navarch init` writes one")
    })
}
