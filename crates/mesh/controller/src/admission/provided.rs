//! A provided root: it must be usable, and on a hub its key must not stay in the Mesh, which every zone gets.

use navarch_api::names;
use navarch_api::validate::Fault;
use navarch_runtime::admission::{Answer, Request};
use navarch_runtime::{Client, Key, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::validate::validate_object;
use super::{Admission, Refusal, kind_of, leaks};
use crate::certificates::{self, root};
use crate::kinds::Kind;
use crate::spec;
use crate::spec::mtls::{self, Authority, Source};
use crate::spec::spelling::Unread;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether a backend's `conf.key` may hold its key.
#[derive(PartialEq)]
pub(super) enum InlineKeys {
    Allowed,
    Refused,
}

/// Refuses a Mesh with a private key out of place, or with a misspelt field of mutual TLS. This must come before the
/// spec is read, since a parser's error quotes the value.
pub(super) fn check_content(request: &Request, inline_keys: InlineKeys) -> Result<(), Refusal> {
    if kind_of(request) != Some(Kind::Mesh) || !request.object.is_object() {
        return Ok(());
    }
    let mut mesh = request.object.clone();
    if inline_keys == InlineKeys::Allowed {
        take_keys("", &mut mesh);
        take_applied_keys("", &mut mesh);
    }
    // A Mesh that was stored with a misspelt field can still be labelled.
    let is_changed = request.object["spec"] != request.old_object["spec"];
    let mut faults = if is_changed { Unread::of(&request.object["spec"]).faults } else { Vec::new() };
    // A fault quotes the name of its field only if that is nearly a known one, so never a key.
    if let Some(field) = leaks::field_with_key(&mesh, "") {
        let problem = "holds a private key, and every zone gets a copy of the Mesh; \
                       give the key only in a backend's conf.key, under inline or inlineString, or in a Secret";
        faults.push(Fault { field, problem: problem.to_owned() });
    }
    if faults.is_empty() { Ok(()) } else { Err(Refusal::Invalid(faults)) }
}

impl Admission {
    /// Checks the enabled backend, when it changes.
    pub(super) async fn check_root(&self, client: &Client, request: &Request) -> Result<(), Refusal> {
        let settings = &request.object["spec"]["mtls"];
        if kind_of(request) != Some(Kind::Mesh) || *settings == request.old_object["spec"]["mtls"] {
            return Ok(());
        }
        let settings = spec::read::<mtls::Spec>(settings).map_err(Refusal::BadRequest)?;
        let Some((index, backend)) = settings.enabled_index().zip(settings.enabled()) else { return Ok(()) };
        let Some(Authority::Provided { certificate, key }) = backend.authority() else { return Ok(()) };
        let root = self.roots.provided(client, &Key::of(&request.object).name, certificate, key).await;
        root.map(drop)
            .map_err(|error| Refusal::invalid(&format!("spec.mtls.backends[{index}].conf"), &format!("{error:#}")))
    }

    /// Moves each key that a Mesh holds into a Secret. The name follows from the key, so a write that is refused later
    /// changes nothing that is in use.
    pub(super) async fn move_keys(&self, client: &Client, request: &Request) -> Result<Answer, Refusal> {
        let (mut mesh, name) = (request.object.clone(), Key::of(&request.object).name);
        let keys = take_keys(&name, &mut mesh);
        if keys.is_empty() {
            return Ok(Answer::allow([]));
        }
        let faults = validate_object(Kind::Mesh, &mesh).map_err(Refusal::BadRequest)?.faults;
        if !faults.is_empty() {
            return Err(Refusal::Invalid(faults));
        }
        for (secret, text) in keys {
            let key = Key::new(&self.roots.namespace, secret);
            let failed = |error| Refusal::Internal(format!("cannot keep the key in Secret {key}: {error}"));
            let stored = client.get::<Value>(&Resource::SECRETS, &key).await.map_err(failed)?;
            match stored.map(|secret| certificates::entries(&secret).get(root::VALUE) == Some(&text)) {
                Some(true) => {}
                Some(false) => {
                    return Err(Refusal::BadRequest(format!("Secret {key} has another key; rename the backend")));
                }
                None if request.dry_run => return Ok(Answer::allow([])),
                None => {
                    let secret = certificates::secret(&key, root::SECRET_TYPE, [(root::VALUE, text.as_str())]);
                    client.create::<IgnoredAny>(&Resource::SECRETS, &key.namespace, &secret).await.map_err(failed)?;
                }
            }
        }
        take_applied_keys(&name, &mut mesh);
        Ok(Answer::complete(request, &mesh))
    }
}

/// Does as [`take_keys`] in kubectl's copy of the Mesh.
fn take_applied_keys(name: &str, mesh: &mut Value) {
    let annotation = mesh.pointer_mut("/metadata/annotations").and_then(|all| all.get_mut(LAST_APPLIED));
    if let Some(Value::String(text)) = annotation
        && let Ok(mut applied) = serde_json::from_str::<Value>(text)
    {
        take_keys(name, &mut applied);
        *text = applied.to_string();
    }
}

/// Puts a Secret's name in the place of each key, and returns the names with the keys.
fn take_keys(name: &str, mesh: &mut Value) -> Vec<(String, String)> {
    let mut keys = Vec::new();
    for backend in mesh.pointer_mut("/spec/mtls/backends").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(key) = spec::read::<Source>(&backend["conf"]["key"]).ok().and_then(|source| source.inline()) else {
            continue;
        };
        let backend_name = backend["name"].as_str().unwrap_or_default();
        let secret = format!("{name}.ca-provided-key-{backend_name}-{:08x}", names::fnv1a(key.as_bytes()));
        backend["conf"]["key"] = json!({"secret": secret});
        keys.push((secret, key));
    }
    keys
}
