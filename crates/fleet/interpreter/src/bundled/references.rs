//! The places in which an object names the objects that it needs. All of them are in its own namespace.
//!
//! Paths are JSON pointers in which `*` stands for every item of a list or a map.

use navarch_api::config::DependentObjectReference as Dependency;
use serde_json::Value;

use crate::{json, pod};

pub(super) enum Reference {
    /// A pod's spec, or a map with some of its fields.
    Pod(&'static str),
    /// The name of a Secret.
    Secret(&'static str),
    /// The name of a ConfigMap.
    ConfigMap(&'static str),
    /// The name of a PersistentVolumeClaim.
    Claim(&'static str),
    /// The name of a ServiceAccount.
    Account(&'static str),
    /// A `kind`, which is Secret or ConfigMap, and a `name`.
    Either(&'static str),
    /// Every `secretKeyRef`, `configMapRef`, `passwordSecret` and the like, at any depth.
    Selectors(&'static str),
    /// References whose paths start from this one.
    Within(&'static str, &'static [Reference]),
    /// Takes the object and its namespace.
    With(fn(&Value, &str) -> Vec<Dependency>),
}

pub(super) fn dependencies(object: &Value, references: &[Reference]) -> Vec<Dependency> {
    let namespace = json::text(object, "/metadata/namespace");
    let all = references.iter().flat_map(|reference| reference.follow(object, namespace));
    // A name with a placeholder is known only once the member's controller fills it in.
    all.filter(|dependency| !dependency.name.contains("{{")).collect()
}

impl Reference {
    fn follow(&self, object: &Value, namespace: &str) -> Vec<Dependency> {
        let at = |path| select(object, path).into_iter();
        let named = |kind: &str, name: &Value| pod::named(kind, namespace, name.as_str()?);
        match *self {
            Reference::Pod(path) => at(path).flat_map(|spec| pod::dependencies(spec, namespace)).collect(),
            Reference::Secret(path) => at(path).filter_map(|name| named("Secret", name)).collect(),
            Reference::ConfigMap(path) => at(path).filter_map(|name| named("ConfigMap", name)).collect(),
            Reference::Claim(path) => at(path).filter_map(|name| named("PersistentVolumeClaim", name)).collect(),
            // Every namespace already has an account called `default`.
            Reference::Account(path) => {
                at(path).filter(|name| **name != "default").filter_map(|name| named("ServiceAccount", name)).collect()
            }
            Reference::Either(path) => at(path)
                .filter(|source| source["kind"] == "Secret" || source["kind"] == "ConfigMap")
                .filter_map(|source| named(json::text(source, "/kind"), &source["name"]))
                .collect(),
            Reference::Selectors(path) => at(path).flat_map(|value| selectors(value, namespace)).collect(),
            Reference::Within(path, inner) => {
                at(path).flat_map(|part| inner.iter().flat_map(|one| one.follow(part, namespace))).collect()
            }
            Reference::With(find) => find(object, namespace),
        }
    }
}

pub(super) fn select<'a>(object: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split('/').skip(1).fold(vec![object], |found, step| match step {
        "*" => found.into_iter().flat_map(children).collect(),
        _ => found.into_iter().filter_map(|value| value.get(step)).collect(),
    })
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

fn selectors(value: &Value, namespace: &str) -> Vec<Dependency> {
    let here = value.as_object().into_iter().flatten().filter_map(|(key, selector)| {
        let kind = match key.as_str() {
            "configMapKeyRef" | "configMapRef" => "ConfigMap",
            "secretKeyRef" | "secretRef" => "Secret",
            _ if key.ends_with("Secret") => "Secret",
            _ => return None,
        };
        pod::named(kind, namespace, json::text(selector, "/name"))
    });
    here.chain(children(value).flat_map(|child| selectors(child, namespace))).collect()
}
