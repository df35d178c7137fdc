//! One cluster's API, in-process, with a default namespace.
//!
//! A kind is named as `kubectl` would take it: `Deployment`, `deployments`, `deploy` or `deployment.apps`. Reads return
//! a `Result`, for use in `eventually`. Writes fail the test, and have a `try_` form for when refusal is the point.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Context, bail, ensure};
use navarch_runtime::{Client, Discovery, Key, Precondition, Resource, Scope, Served, load_config};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{Outcome, eventually, run};

/// Runs a future on the tests' own runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

/// The entry of `status.conditions` with this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

#[derive(Clone)]
pub struct Api {
    /// The context: `hub`, `member1` and so on.
    pub name: String,
    pub namespace: String,
    /// For whatever the methods do not cover, through [`block_on`].
    pub client: Client,
    kubeconfig: PathBuf,
    kubectl: Option<PathBuf>,
    discovery: Arc<Mutex<Discovery>>,
}

impl Api {
    pub fn connect(kubeconfig: PathBuf, context: &str, kubectl: Option<PathBuf>) -> Self {
        let client = block_on(Client::from_kubeconfig(Some(&kubeconfig), Some(context))).unwrap();
        Self {
            name: context.into(),
            namespace: "default".into(),
            client,
            kubeconfig,
            kubectl,
            discovery: Arc::default(),
        }
    }

    /// The same cluster with another default namespace. In the empty one, `list` covers all namespaces.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// The same cluster and namespace, as another user. `kubectl` stays the administrator's.
    pub fn acting_as(&self, user: &str) -> Self {
        let mut config = block_on(load_config(Some(&self.kubeconfig), Some(&self.name))).unwrap();
        config.auth_info.impersonate = Some(user.to_owned());
        Self { client: block_on(async { Client::from_config(config) }).unwrap(), ..self.clone() }
    }

    /// Fails if the object does not exist.
    pub fn get(&self, kind: &str, name: &str) -> anyhow::Result<Value> {
        self.find(kind, name)?.with_context(|| format!("{} has no {kind} {name} in {}", self.name, self.namespace))
    }

    pub fn find(&self, kind: &str, name: &str) -> anyhow::Result<Option<Value>> {
        Ok(block_on(self.client.get(&self.resource(kind)?, &self.key(name)))?)
    }

    pub fn list(&self, kind: &str) -> anyhow::Result<Vec<Value>> {
        self.select(kind, "")
    }

    pub fn select(&self, kind: &str, labels: &str) -> anyhow::Result<Vec<Value>> {
        Ok(block_on(self.client.list(&self.resource(kind)?, &Scope::namespace(&self.namespace).labels(labels)))?)
    }

    /// The body at any path.
    pub fn raw(&self, path: &str) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&block_on(self.client.fetch(path, "*/*"))?).into_owned())
    }

    /// Waits until the object exists and `holds`, and returns it.
    #[track_caller]
    pub fn wait_for(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{kind} {name} in {}", self.name), || {
            let object = self.get(kind, name)?;
            ensure!(holds(&object), "{}", readable(object));
            Ok(object)
        })
    }

    #[track_caller]
    pub fn wait_gone(&self, kind: &str, name: &str) {
        eventually(&format!("{kind} {name} to leave {}", self.name), || match self.find(kind, name)? {
            Some(object) => bail!("{}", readable(object)),
            None => Ok(()),
        });
    }

    /// Applies each document of `yaml` on the server's side, as the manager `test`, and returns the last as stored.
    /// `$NAMESPACE` stands for the default namespace. JSON is YAML too.
    #[track_caller]
    pub fn apply(&self, yaml: &str) -> Value {
        self.try_apply(yaml).unwrap()
    }

    pub fn try_apply(&self, yaml: &str) -> anyhow::Result<Value> {
        let mut stored = Value::Null;
        for object in serde_saphyr::from_multiple::<Value>(&yaml.replace("$NAMESPACE", &self.namespace))? {
            let text = |field: &str| object[field].as_str().unwrap_or_default();
            let is_it = |served: &Served| {
                served.resource.kind == text("kind") && served.resource.api_version() == text("apiVersion")
            };
            // A CRD's kind is served a moment after the CRD is stored.
            let resource = eventually(&format!("the kind {}", text("kind")), || self.discover(is_it));
            let Key { namespace, name } = Key::of(&object);
            let key = if namespace.is_empty() { self.key(&name) } else { Key { namespace, name } };
            stored =
                self.write(&resource.path(&key), "force=true&fieldValidation=Strict", "apply-patch+yaml", &object)?;
        }
        Ok(stored)
    }

    /// Sends a JSON patch if `patch` is an array, and a merge patch otherwise.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).unwrap()
    }

    pub fn try_patch(&self, kind: &str, name: &str, patch: Value) -> anyhow::Result<Value> {
        let format = if patch.is_array() { "json-patch+json" } else { "merge-patch+json" };
        self.write(&self.resource(kind)?.path(&self.key(name)), "", format, &patch)
    }

    /// Merges `status` into the object's status.
    #[track_caller]
    pub fn patch_status(&self, kind: &str, name: &str, status: Value) -> Value {
        self.try_patch_status(kind, name, status).unwrap()
    }

    pub fn try_patch_status(&self, kind: &str, name: &str, status: Value) -> anyhow::Result<Value> {
        let path = self.resource(kind)?.status_path(&self.key(name));
        self.write(&path, "", "merge-patch+json", &serde_json::json!({"status": status}))
    }

    /// Asks for the deletion, and does not wait for it.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.try_delete(kind, name).unwrap();
    }

    pub fn try_delete(&self, kind: &str, name: &str) -> anyhow::Result<()> {
        Ok(block_on(self.client.delete(&self.resource(kind)?, &self.key(name), Precondition::None))?)
    }

    /// Runs the real `kubectl`, which is too costly to poll with.
    pub fn kubectl(&self, args: &[&str]) -> Outcome {
        run(self.kubectl_command().args(args), "")
    }

    /// `kubectl` for this cluster and namespace, to be given arguments and [`run`].
    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(self.kubectl.as_ref().expect("`navarch up` found no kubectl"));
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.kubeconfig.with_file_name("data/kubectl"));
        command.args(["--context", &self.name, "--namespace", &self.namespace]);
        command
    }

    pub fn resource(&self, kind: &str) -> anyhow::Result<Resource> {
        let lowercase = kind.to_lowercase();
        let (word, group) = lowercase.split_once('.').map_or((&*lowercase, None), |(word, group)| (word, Some(group)));
        let is_it = |Served { resource, short_names, .. }: &Served| {
            let named = resource.kind.eq_ignore_ascii_case(word) || resource.plural == word;
            (named || short_names.iter().any(|short| short == word))
                && group.is_none_or(|group| resource.group == group)
        };
        self.discover(is_it).with_context(|| format!("cannot find the kind {kind}"))
    }

    fn discover(&self, is_it: impl Fn(&Served) -> bool) -> anyhow::Result<Resource> {
        let find = |discovery: &Discovery| discovery.served.iter().find(|it| is_it(it)).map(|it| it.resource.clone());
        if let Some(known) = find(&self.discovery.lock().unwrap()) {
            return Ok(known);
        }
        let fresh = block_on(Discovery::read(&self.client))?;
        let found = find(&fresh);
        *self.discovery.lock().unwrap() = fresh;
        found.with_context(|| format!("{} does not serve it", self.name))
    }

    /// The client's own `patch` would write as navarch, whose fields are the very thing that tests look at.
    fn write(&self, path: &str, query: &str, format: &str, body: &Value) -> anyhow::Result<Value> {
        let request = http::Request::patch(format!("{path}?fieldManager=test&{query}"))
            .header("content-type", format!("application/{format}"))
            .body(body.to_string().into_bytes())?;
        Ok(serde_json::from_slice(&block_on(self.client.call(request))?)?)
    }

    fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }
}

fn readable(mut object: Value) -> String {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    format!("{object:#}")
}
