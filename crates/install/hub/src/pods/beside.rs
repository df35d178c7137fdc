//! `navarch serve` as pods beside an etcd and an API server that something else installed.

use std::collections::BTreeMap;

use anyhow::Context;
use navarch_api::Digest;
use navarch_controlplane::objects;
use navarch_controlplane::pods::{PKI_FOLDER, Settings, Site};
use navarch_runtime::{Client, Key, Resource};
use serde_json::{Value, json};

use super::render::CONFIG_FOLDER;
use super::{BUDGETS, KUBECONFIG_KEY, host, part};
use crate::hub::{Endpoint, Serving};
use crate::registration::files;

/// Of the Deployment, its Service, its Secret and its disruption budget.
const NAME: &str = "navarch";
/// Tells these objects from others of that name.
const LABEL: &str = "navarch.io/beside";
const KINDS: [Resource; 4] = [Resource::DEPLOYMENTS, BUDGETS, Resource::SERVICES, Resource::SECRETS];

pub struct Beside<'a> {
    pub host: &'a Client,
    pub namespace: &'a str,
    /// The UID of the hub's namespace `kube-system`.
    pub hub: &'a str,
}

impl Beside<'_> {
    /// Fails if the host cannot be read, or one of the names is taken by anything but this hub's `serve`.
    pub async fn check(&self) -> anyhow::Result<()> {
        let namespace = host::get(self.host, &Resource::NAMESPACES, &Key::cluster(self.namespace)).await?;
        anyhow::ensure!(namespace.is_some(), "the host has no namespace {}; pass --host-namespace", self.namespace);
        for resource in &KINDS {
            let taken = host::get(self.host, resource, &self.key()).await?.is_some_and(|live| !self.owns(&live));
            anyhow::ensure!(!taken, "the host's {} {} is something else's", resource.kind, self.key());
        }
        Ok(())
    }

    /// Writes the pods, and does not wait for them. `flags` are further ones for `serve`.
    pub async fn start(
        &self,
        image: &str,
        kubeconfig: &str,
        flags: &BTreeMap<String, String>,
    ) -> anyhow::Result<Serving> {
        let endpoint =
            Endpoint::Service { namespace: self.namespace.into(), name: NAME.into(), port: part::SERVICE_PORT };
        let stored = host::get(self.host, &Resource::SECRETS, &self.key()).await?;
        let issued = Serving::issue(endpoint, stored.as_ref().map(files).unwrap_or_default());
        let (serving, mut files) = issued.with_context(|| format!("cannot use Secret {}", self.key()))?;
        files.insert(KUBECONFIG_KEY.to_owned(), kubeconfig.to_owned());
        for object in self.objects(image, &files, flags) {
            host::ensure(self.host, &object).await?;
        }
        Ok(serving)
    }

    /// What the pods still wait for, if anything.
    pub async fn waiting(&self) -> anyhow::Result<Option<String>> {
        super::rollout(self.host, &Resource::DEPLOYMENTS, &self.key()).await
    }

    pub async fn remove(&self) -> anyhow::Result<()> {
        for resource in &KINDS {
            if host::get(self.host, resource, &self.key()).await?.is_some_and(|live| self.owns(&live)) {
                host::delete(self.host, resource, &self.key()).await?;
            }
        }
        Ok(())
    }

    /// Does what [`Self::remove`] does.
    pub fn removal_command(namespace: &str) -> String {
        format!("kubectl -n {namespace} delete deployment,pdb,service,secret -l {LABEL}")
    }

    fn objects(&self, image: &str, files: &BTreeMap<String, String>, flags: &BTreeMap<String, String>) -> Vec<Value> {
        let labels = BTreeMap::from([(LABEL.to_owned(), self.hub.to_owned())]);
        let site = Site { namespace: self.namespace.to_owned(), labels, pull_secrets: Vec::new() };
        let secret = objects::secret(files);
        let settings = Settings { extra_args: flags.clone(), ..Settings::default() };
        let kubeconfig = format!("{CONFIG_FOLDER}/{KUBECONFIG_KEY}");
        let (certificate, key) = (format!("{PKI_FOLDER}/tls.crt"), format!("{PKI_FOLDER}/tls.key"));
        let wiring = [("kubeconfig", &*kubeconfig), ("tls-cert-file", &*certificate), ("tls-private-key-file", &*key)];
        let pods = part::serve(&site, NAME, &settings, image, &wiring)
            .role(NAME)
            .secret(PKI_FOLDER, NAME, &["tls.crt", "tls.key"])
            .secret(CONFIG_FOLDER, NAME, &[KUBECONFIG_KEY])
            .restart_on("navarch.io/inputs-digest", &Digest::of(&json!(secret.data)).to_string());
        let service = pods.service(part::service_spec(&[]));
        [vec![site.object(NAME, secret), site.object(NAME, service)], pods.deployment()].concat()
    }

    fn owns(&self, live: &Value) -> bool {
        live["metadata"]["labels"][LABEL] == self.hub
    }

    fn key(&self) -> Key {
        Key::new(self.namespace, NAME)
    }
}
