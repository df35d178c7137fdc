//! The reconcile of one KubeconfigGenerator: a kubeconfig Secret beside each tenant that it selects.
//!
//! The tenant owns that Secret, so it outlives the generator and any change of its selectors.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use navarch_controlplane::{Access, Naming};
use navarch_pki::Leaf;
use navarch_runtime::{Key, Next, Patch};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::{GENERATORS, GeneratorError, GeneratorStatus, KubeconfigGenerator, Name, TenantControlPlane};
use crate::host::Host;
use crate::names::{annotation, component, label};
use crate::renewal::{Issuer, Requeue};
use crate::stored::{Content, Files, Lifecycle};
use crate::{access, tenant};

const KEY: &str = "value";
const FAILURE_RECHECK: Duration = Duration::from_secs(30);

pub async fn reconcile(host: Arc<Host>, key: Key) -> anyhow::Result<Next> {
    let is_active = |it: &Arc<KubeconfigGenerator>| !it.is_terminating() && it.annotation(annotation::PAUSED).is_none();
    let Some(generator) = host.generators.get(&key).filter(is_active) else { return Ok(Next::Done) };
    let (requeue, mut status) = (Requeue::default(), GeneratorStatus::default());
    status.observed_generation = generator.metadata.generation;
    for tenant in host.tenants.values().iter().filter(|tenant| selects(&host, &generator, tenant)) {
        status.resources += 1;
        match write(&host, &generator, tenant, &requeue).await {
            Ok(()) => status.available_resources += 1,
            Err(error) => {
                status
                    .errors
                    .push(GeneratorError { resource: tenant.key().to_string(), message: format!("{error:#}") });
                requeue.after(FAILURE_RECHECK);
            }
        }
    }
    if status != generator.status {
        let patch = json!([{"op": "add", "path": "/status", "value": status}]);
        host.generators
            .put(&host.client.patch::<Box<RawValue>>(&GENERATORS.status_path(&key), Patch::Json, &patch).await?)?;
    }
    Ok(requeue.next())
}

fn selects(host: &Host, generator: &KubeconfigGenerator, tenant: &TenantControlPlane) -> bool {
    let namespace = host.namespaces.get(&Key::cluster(tenant.key().namespace));
    !tenant.is_terminating()
        && generator.spec.tenant_control_plane_selector.matches(tenant.labels())
        && namespace.is_some_and(|namespace| generator.spec.namespace_selector.matches(&namespace.labels))
}

async fn write(
    host: &Host,
    generator: &KubeconfigGenerator,
    tenant: &TenantControlPlane,
    requeue: &Requeue,
) -> anyhow::Result<()> {
    let (name, from) = (generator.name(), &generator.spec.control_plane_endpoint_from);
    let secret =
        |component| host.owned.secrets.get(&tenant.key_of(component)).context("the tenant has no certificates yet");
    let authority = tenant::signer(&secret(component::CA)?.data)?.context("the tenant has no authority yet")?;
    let template = access::parse(secret(component::ADMIN)?.file(from));
    let template = template.with_context(|| format!("the admin kubeconfig Secret has no kubeconfig under {from:?}"))?;
    let leaf = identity(generator, &json!(tenant))?;

    let live = host.owned.secret(tenant, name).await?;
    let is_foreign = live.as_ref().is_some_and(|live| live.label(label::MANAGED_BY) != Some(name));
    if is_foreign || component::SECRETS.contains(&name) {
        bail!("Secret {} has another use; give the generator another name", tenant.key_of(name));
    }
    let held = live.clone().unwrap_or_default();
    let issuer =
        Issuer { authority: &authority, lifetime: host.options.certificate_lifetime, keys: &host.keys, requeue };
    let credential = issuer.ensure(&held, access::parse(held.file(KEY)).map(|it| it.credential), &leaf).await?;
    let naming = Naming { cluster: tenant.name(), user: name, context: name };
    let text = access::render(&Access { credential, ..template }, naming, held.file(KEY))?;
    let labels = [(label::MANAGED_BY, name), (label::MANAGED_FOR, tenant.name())];
    let content = Content {
        data: Files::from([(KEY.to_owned(), text)]),
        lifecycle: Some(Lifecycle::Kubeconfig),
        labels: labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
        ..Content::default()
    };
    host.owned.put_secret(tenant, name, live.as_ref(), content).await.map(drop)
}

fn identity(generator: &KubeconfigGenerator, tenant: &Value) -> anyhow::Result<Leaf> {
    let user = Leaf::client(resolve(&generator.spec.user, tenant)?);
    generator.spec.groups.iter().try_fold(user, |leaf, group| Ok(leaf.in_group(resolve(group, tenant)?)))
}

fn resolve(name: &Name, tenant: &Value) -> anyhow::Result<String> {
    let path = &name.from_definition;
    if path.is_empty() {
        ensure!(!name.string_value.is_empty(), "a user or group has no name; set stringValue or fromDefinition");
        return Ok(name.string_value.clone());
    }
    let text = path.split('.').fold(tenant, |parent, field| &parent[field]).as_str().filter(|text| !text.is_empty());
    Ok(text.with_context(|| format!("the TenantControlPlane has no text at {path}"))?.to_owned())
}
