//! The rules by which a live hub interprets kinds.

use jiff::Timestamp;
use navarch_api::kinds;
use navarch_interpreter::Interpreter;
use navarch_runtime::{Client, Resource, Scope};

use crate::hub::Hub;
use crate::snapshot::{Snapshot, Source};
use crate::{Error, world};

/// It calls no webhook. `warnings` is told what the user may not read.
pub async fn live_rules(client: &Client, warnings: &mut Vec<String>) -> Result<Interpreter, Error> {
    let (mut hub, mut snapshot) = (Hub::connect(client).await?, Snapshot::new(Source::Hub, Timestamp::UNIX_EPOCH));
    let own = [kinds::INTERPRETER_CUSTOMIZATION, kinds::INTERPRETER_WEBHOOK_CONFIGURATION].map(|kind| hub.own(&kind));
    for resource in own.into_iter().chain([Resource::CRDS]) {
        let listed = hub.list(&resource, &Scope::all()).await;
        hub.tolerate(listed)?.into_iter().for_each(|it| snapshot.insert(it));
    }
    warnings.extend(hub.warnings);
    Ok(world::interpreter(&snapshot))
}
