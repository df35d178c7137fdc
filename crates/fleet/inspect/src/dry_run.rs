//! Asks the hub's API server what it would store. Nothing here changes the hub.

use http::{HeaderMap, Method, Request, header};
use navarch_api::ObjectRef;
use navarch_runtime::{Error, Resource};
use serde_json::Value;

use crate::hub::Hub;

/// How often an update is tried while others keep writing the object, as the controllers do its status.
const ATTEMPTS: usize = 8;

/// Many kinds refuse an update that names no `resourceVersion`, so a conflict is met with the latest one.
pub async fn update(hub: &Hub<'_>, id: &ObjectRef, resource: &Resource, mut object: Value) -> Result<Value, Error> {
    let path = resource.path(&id.key());
    for _ in 1..ATTEMPTS {
        match send(hub, Method::PUT, &path, &object).await {
            Err(error) if error.code() == Some(409) => {
                let mut latest: Value = hub.client.get(resource, &id.key()).await?.ok_or(error)?;
                object["metadata"]["resourceVersion"] = latest["metadata"]["resourceVersion"].take();
            }
            answer => return answer,
        }
    }
    send(hub, Method::PUT, &path, &object).await
}

/// Where the namespace is yet to be made, the context's own gives the same defaults.
pub async fn create(hub: &Hub<'_>, id: &ObjectRef, resource: &Resource, mut object: Value) -> Result<Value, Error> {
    let absent = match send(hub, Method::POST, &resource.collection(&id.namespace), &object).await {
        Err(error) if error.is_not_found() && resource.namespaced => error,
        Err(error) if error.code() == Some(409) => return create_again(hub, id, resource, object).await,
        answer => return answer,
    };
    object["metadata"]["namespace"] = Value::Null;
    let answer = send(hub, Method::POST, &resource.collection(&hub.client.default_namespace()), &object).await;
    let mut stored = answer.map_err(|error| if error.code() == Some(422) { error } else { absent })?;
    if let Some(namespace) = stored.pointer_mut("/metadata/namespace") {
        *namespace = id.namespace.as_str().into();
    }
    Ok(stored)
}

/// For an object that is to be deleted and made anew. Until then its name is taken, and another gives the same defaults.
async fn create_again(hub: &Hub<'_>, id: &ObjectRef, resource: &Resource, mut object: Value) -> Result<Value, Error> {
    object["metadata"]["name"] = Value::Null;
    object["metadata"]["generateName"] = id.name.as_str().into();
    let mut stored = send(hub, Method::POST, &resource.collection(&id.namespace), &object).await?;
    if let Some(Value::Object(metadata)) = stored.get_mut("metadata") {
        metadata.remove("generateName");
        metadata.insert("name".into(), id.name.as_str().into());
    }
    Ok(stored)
}

/// For a team, the hub asks as the caller, so that admission judges them. One who may only read gets the hub's verdict.
async fn send(hub: &Hub<'_>, method: Method, path: &str, object: &Value) -> Result<Value, Error> {
    let send_with = async |headers: HeaderMap| {
        let mut request = Request::builder()
            .method(&method)
            .uri(format!("{path}?dryRun=All&fieldValidation=Strict&fieldManager=kubectl-client-side-apply"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(object.to_string().into_bytes())
            .map_err(|error| Error::Malformed(error.to_string()))?;
        request.headers_mut().extend(headers);
        Ok(serde_json::from_slice(&hub.client.call(request).await?)?)
    };
    let Some(team) = hub.team else { return send_with(HeaderMap::new()).await };
    match send_with(team.impersonation.clone()).await {
        Err(error) if lacks_right(&error) => send_with(HeaderMap::new()).await,
        answer => answer,
    }
}

/// Admission refuses with the same status as authorization does.
pub fn lacks_right(error: &Error) -> bool {
    error.code() == Some(403) && error.to_string().contains(" cannot ")
}
