//! The member that an object is promoted from. It is only read.

use anyhow::{Context, bail, ensure};
use navarch_api::Gvk;
use navarch_api::config::DependentObjectReference;
use navarch_manifests::suggest;
use navarch_runtime::{Client, Discovery, Key, Resource, Scope};
use serde_json::Value;

use super::Request;
use crate::{BadArgument, clusters};

const AUTOSCALERS: Resource =
    Resource::namespaced("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");

pub struct Source {
    pub name: String,
    pub client: Client,
    served: Discovery,
}

impl Source {
    pub async fn open(hub: &Client, request: &Request) -> anyhow::Result<Self> {
        let name = request.cluster.clone();
        let all = clusters::list(hub, &request.key.namespace).await?.context("you may not list the hub's clusters")?;
        let cluster = clusters::find(&all, &name)?;
        if let Some(why) = clusters::why_not_ready(cluster) {
            bail!("the hub can adopt nothing in {name}, since {why}");
        }
        if let Some(member) = &request.member
            && !cluster.spec.id.is_empty()
        {
            let system = member.read::<Value>(&Resource::NAMESPACES.path(&Key::cluster("kube-system"))).await;
            let system = system.context("cannot tell which cluster the member's kubeconfig is for")?;
            let problem = format!("that kubeconfig is not for {name}; choose its context with --cluster-context");
            ensure!(system["metadata"]["uid"] == cluster.spec.id, BadArgument(problem));
        }
        let client = request.member.clone().unwrap_or_else(|| clusters::proxied(hub, &name));
        let served = Discovery::read(&client).await.with_context(|| match request.member {
            Some(_) => format!("cannot read {name}"),
            None => format!("cannot read {name} through the hub (--cluster-kubeconfig reads it directly)"),
        })?;
        Ok(Self { name, client, served })
    }

    /// The kind that a word means in the member, at the version that the hub propagates.
    pub fn resolve(&self, on_hub: &Discovery, spelling: &str) -> anyhow::Result<Resource> {
        let Some(served) = navarch_inspect::find_kind(&self.served, spelling) else {
            let hint = suggest(&spelling.to_lowercase(), self.served.served.iter().map(|it| it.singular.as_str()));
            bail!(BadArgument(format!("{} serves no kind {spelling:?}{hint}", self.name)));
        };
        self.shared(on_hub, &served.resource)
    }

    fn shared(&self, on_hub: &Discovery, resource: &Resource) -> anyhow::Result<Resource> {
        let (Resource { group, kind, plural, .. }, cluster) = (resource, &self.name);
        let preferred = on_hub.preferred(group, kind).with_context(|| {
            format!("the hub does not serve {kind}; run `navarch promote crd/{plural}.{group} -C {cluster}` first")
        })?;
        let version = &preferred.resource.version;
        ensure!(
            self.served.find(group, version, kind).is_some(),
            "the hub propagates {kind} at {version}, which {cluster} does not serve"
        );
        Ok(preferred.resource.clone())
    }

    pub async fn get(&self, resource: &Resource, key: &Key) -> anyhow::Result<Option<Value>> {
        let found = self.client.get(resource, key).await;
        found.with_context(|| format!("cannot read {} {key} in {}", resource.kind, self.name))
    }

    /// The objects that a reference means. Where there is none to promote, a warning says why.
    pub async fn dependency(
        &self,
        on_hub: &Discovery,
        within: &str,
        reference: &DependentObjectReference,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Vec<(Resource, Value)>> {
        let DependentObjectReference { api_version, kind, namespace, name, label_selector } = reference;
        let served = self.served.preferred(&Gvk::new(api_version, kind).group, kind).map(|it| &it.resource);
        if served.is_some_and(|it| !it.namespaced) || !["", within].contains(&namespace.as_str()) {
            warnings.push(format!("its dependency {kind} {name} is outside its namespace; promote that separately"));
            return Ok(Vec::new());
        }
        let Some(resource) = served.map(|served| self.shared(on_hub, served)).transpose()? else {
            warnings.push(format!("it depends on a {kind}, which {} does not serve", self.name));
            return Ok(Vec::new());
        };
        let mut found = match &label_selector {
            Some(selector) if name.is_empty() => {
                let scope = Scope::namespace(within).labels(selector.to_string());
                let listed = self.client.list::<Value>(&resource, &scope).await;
                listed.with_context(|| format!("cannot list {} in {}", resource.plural, self.name))?
            }
            _ => Vec::from_iter(self.get(&resource, &Key::new(within, name)).await?),
        };
        if found.is_empty() && !name.is_empty() {
            warnings.push(format!("its dependency {kind} {name} does not exist in {}", self.name));
        }
        found.iter_mut().filter_map(Value::as_object_mut).for_each(|fields| resource.set_type(fields));
        Ok(found.into_iter().map(|object| (resource.clone(), object)).collect())
    }

    /// The name of a HorizontalPodAutoscaler that scales the object, as far as the caller may see.
    pub async fn autoscaler_of(&self, object: &Value) -> Option<String> {
        let key = Some(Key::of(object)).filter(|key| !key.namespace.is_empty())?;
        let all = self.client.list::<Value>(&AUTOSCALERS, &Scope::namespace(&key.namespace)).await.ok()?;
        let scales_it = |autoscaler: &&Value| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            target["kind"] == object["kind"] && target["name"] == key.name
        };
        all.iter().find(scales_it).map(|autoscaler| Key::of(autoscaler).name)
    }
}
