//! Finds the claimed templates that would have the hub call a Service which only the members have, and silences them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use navarch_api::keys::label::CLUSTER_POLICY_ID;
use navarch_api::members_only::{self, LABEL};
use navarch_membership::services;
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Queue, Resource, Scope, drive, together};
use serde::de::IgnoredAny;
use serde_json::Value;

static KINDS: [Resource; 4] =
    [Resource::VALIDATING_WEBHOOKS, Resource::MUTATING_WEBHOOKS, Resource::API_SERVICES, Resource::CRDS];
/// Nothing announces that a Service has come within reach, or that navarch's certificate authority is another.
const RECHECK: Duration = Duration::from_secs(30);

pub async fn run(client: &Client, health: &Health) -> Infallible {
    let queue = Arc::<Queue<Key>>::default();
    let watch = |resource: &'static Resource| {
        let cache = Cache::decoding(resource.clone(), |json| Ok(is_concerned(&serde_json::from_str(json)?)));
        let queue = queue.clone();
        cache.subscribe(move |key, _, new| {
            if new.is_some_and(|is_concerned| **is_concerned) {
                queue.add(Key::new(&*resource.kind, &key.name));
            }
        });
        // CRDs are many and large.
        let scope = Scope::all().labels(if *resource == Resource::CRDS { CLUSTER_POLICY_ID } else { "" });
        async move { cache.run(client, &scope).await }.boxed()
    };
    let reconcile = drive(Controller::named("members-only"), health, &queue, 1, |key| reconcile(client.clone(), key));
    together(KINDS.iter().map(watch).chain([reconcile.boxed()]).collect()).await
}

fn is_concerned(object: &Value) -> bool {
    let is_claimed = object["metadata"]["labels"][CLUSTER_POLICY_ID].is_string();
    members_only::is_marked(object) || (is_claimed && !members_only::services(object).is_empty())
}

/// `key` has the object's kind in the place of a namespace.
async fn reconcile(hub: Client, key: Key) -> anyhow::Result<Next> {
    let resource = KINDS.iter().find(|it| it.kind == key.namespace).context("its kind is not watched")?;
    let key = Key::cluster(key.name);
    let Some(live) = hub.get::<Value>(resource, &key).await?.filter(is_concerned) else { return Ok(Next::Done) };
    let mut wanted = live.clone();
    members_only::restore(&mut wanted);
    let unreachable = services::unreachable(&hub, members_only::services(&wanted)).await?;
    if unreachable.is_some() {
        members_only::silence(&mut wanted, &services::stand_in(&hub).await?);
    }
    if wanted != live {
        // Admission rewrites the other kinds, so that their fields stay their author's, who can apply them again.
        if !members_only::is_webhook_configuration(&live) {
            let is_marked = members_only::is_marked(&wanted);
            wanted = live;
            wanted["metadata"]["labels"][LABEL] = is_marked.then_some("true").into();
            wanted["metadata"]["labels"]
                .as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|_, value| !value.is_null()));
        }
        hub.replace::<IgnoredAny>(&resource.path(&key), &wanted)
            .await
            .context("cannot keep it from acting on the hub")?;
    }
    Ok(Next::After(RECHECK))
}
