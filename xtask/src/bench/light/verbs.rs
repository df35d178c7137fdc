//! What a create, an update, an apply or a patch makes of the stored object.
//!
//! The member keeps `uid`, `generation` and `status` to itself. Every write that is accepted gets a new version.

use std::sync::Arc;

use bytes::Bytes;
use navarch_runtime::Key;
use serde_json::{Value, json};

use super::discovery::Kind;
use super::object::Object;
use super::refusal::Refusal;
use super::store::Store;

const CREATED_AT: &str = "2026-01-01T00:00:00Z";

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Create,
    Update,
    Apply,
    MergePatch,
    JsonPatch,
}

pub struct Written {
    pub key: Key,
    pub object: Object,
    pub json: Bytes,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Created,
    NewSpec,
    SameSpec,
}

/// A create takes the name from `body`, and ignores that of `key`.
pub fn write(store: &mut Store, kind: &Arc<Kind>, mut key: Key, verb: Verb, body: &[u8]) -> Result<Written, Refusal> {
    let mut object = match verb {
        Verb::Create | Verb::Update | Verb::Apply => Object::parse(body)?,
        Verb::MergePatch | Verb::JsonPatch => patched(store.get(kind, &key).ok_or(Refusal::NotFound)?, verb, body)?,
    };
    if verb == Verb::Create {
        key.name = object.meta("name").to_owned();
    }
    if key.name.is_empty() {
        return Err(Refusal::BadRequest("the object has no name".to_owned()));
    }
    let effect = match (store.get(kind, &key), verb) {
        (Some(_), Verb::Create) => return Err(Refusal::AlreadyExists),
        (None, Verb::Update) => return Err(Refusal::NotFound),
        (Some(old), _) => succeed(&mut object, Object::parse(old)?)?,
        (None, _) => initialise(&mut object),
    };
    object.set("apiVersion", &kind.api_version.as_str().into());
    object.set("kind", &kind.name.as_str().into());
    object.set_meta("name", key.name.as_str());
    if !key.namespace.is_empty() {
        object.set_meta("namespace", key.namespace.as_str());
    }
    object.set_meta("creationTimestamp", CREATED_AT);
    let json = store.put(kind, &key, &mut object);
    Ok(Written { key, object, json, effect })
}

fn patched(old: &[u8], verb: Verb, patch: &[u8]) -> Result<Object, Refusal> {
    let mut object: Value = serde_json::from_slice(old)?;
    if verb == Verb::JsonPatch {
        let patch: json_patch::Patch = serde_json::from_slice(patch)?;
        json_patch::patch(&mut object, &patch).map_err(|error| Refusal::BadRequest(error.to_string()))?;
    } else {
        json_patch::merge(&mut object, &serde_json::from_slice(patch)?);
    }
    Ok(Object::parse(&serde_json::to_vec(&object)?)?)
}

fn initialise(object: &mut Object) -> Effect {
    object.set_meta("uid", uuid::Uuid::new_v4().to_string());
    object.set_meta("generation", 1);
    object.set("status", &json!({}));
    Effect::Created
}

/// Makes `object` the next state of `old`.
fn succeed(object: &mut Object, mut old: Object) -> Result<Effect, Refusal> {
    let precondition = object.meta("resourceVersion");
    if !precondition.is_empty() && precondition != old.meta("resourceVersion") {
        return Err(Refusal::Conflict);
    }
    let (effect, generation) = match object.has_spec_of(&old) {
        true => (Effect::SameSpec, old.generation()),
        false => (Effect::NewSpec, old.generation() + 1),
    };
    object.set_meta("uid", old.meta("uid"));
    object.set_meta("generation", generation);
    object.fields.extend(old.fields.remove_entry("status"));
    Ok(effect)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str = r#"{"metadata": {"name": "web", "labels": {"a": "1"}}, "spec": {"x": 1, "y": 2}}"#;

    /// Writes to shop/`name` in a store that holds shop/web at version 101. Expects the effect, and then the
    /// generation, the labels and the spec.
    #[track_caller]
    fn check(verb: Verb, name: &str, body: &str, expected: Result<(Effect, &str), Refusal>) {
        let kind = Arc::new(Kind { api_version: "apps/v1".into(), name: "Deployment".into() });
        let mut store = Store::default();
        let first = write(&mut store, &kind, Key::new("shop", ""), Verb::Create, WEB.as_bytes()).unwrap();
        let outcome = write(&mut store, &kind, Key::new("shop", name), verb, body.as_bytes()).map(|written| {
            assert_eq!(store.get(&kind, &written.key), Some(&written.json));
            assert!(!written.json.contains(&b'\n'));
            assert_eq!(written.object.meta("uid") == first.object.meta("uid"), written.effect != Effect::Created);
            let stored: Value = serde_json::from_slice(&written.json).unwrap();
            assert_eq!(stored["status"], json!({}));
            let metadata = &stored["metadata"];
            (written.effect, format!("{} {} {}", metadata["generation"], metadata["labels"], stored["spec"]))
        });
        assert_eq!(outcome, expected.map(|(effect, state)| (effect, state.to_owned())));
    }

    #[test]
    fn an_apply_creates_or_replaces() {
        check(Verb::Apply, "db", "{\"spec\": {\n\"x\": 3}}", Ok((Effect::Created, r#"1 null {"x":3}"#)));
        check(Verb::Apply, "web", r#"{"spec": {"x": 3}}"#, Ok((Effect::NewSpec, r#"2 null {"x":3}"#)));
    }

    #[test]
    fn only_another_spec_is_another_generation() {
        let body = r#"{"spec": {"y": 2, "x": 1}, "status": {"replicas": 9}}"#;
        check(Verb::Update, "web", body, Ok((Effect::SameSpec, r#"1 null {"x":1,"y":2}"#)));
    }

    #[test]
    fn a_patch_keeps_what_it_does_not_name() {
        check(Verb::MergePatch, "web", r#"{"spec": {"x": null}}"#, Ok((Effect::NewSpec, r#"2 {"a":"1"} {"y":2}"#)));
        let patch = r#"[{"op": "remove", "path": "/metadata/labels/a"}]"#;
        check(Verb::JsonPatch, "web", patch, Ok((Effect::SameSpec, r#"1 {} {"x":1,"y":2}"#)));
    }

    #[test]
    fn a_version_in_the_body_is_a_precondition() {
        check(Verb::Update, "web", r#"{"metadata": {"resourceVersion": "101"}}"#, Ok((Effect::NewSpec, "2 null null")));
        for verb in [Verb::Update, Verb::Apply, Verb::MergePatch] {
            check(verb, "web", r#"{"metadata": {"resourceVersion": "100"}}"#, Err(Refusal::Conflict));
        }
    }

    #[test]
    fn a_create_needs_a_free_name_and_a_change_an_object() {
        check(Verb::Create, "", WEB, Err(Refusal::AlreadyExists));
        check(Verb::Create, "", "{}", Err(Refusal::BadRequest("the object has no name".into())));
        check(Verb::Update, "db", "{}", Err(Refusal::NotFound));
        check(Verb::MergePatch, "db", "{}", Err(Refusal::NotFound));
    }
}
