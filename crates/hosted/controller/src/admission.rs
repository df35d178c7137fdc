//! The webhooks of tenants and KamajiControlPlanes: defaults on creation, and the checks that a schema cannot make.
//!
//! A write that leaves the spec as it is and sets no new time for sleep, such as the removal of a finalizer, does not
//! call them, and so works while navarch is down.

mod control_plane;
mod joining;
mod protection;
mod rules;

use axum::Router;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use navarch_api::ObjectMeta;
use navarch_api::kinds::Kind;
use navarch_api::validate::Fault;
use navarch_controlplane::objects::admission;
use navarch_runtime::admission::{Answer, Callback, Request, route};
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Error, Key, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub use self::joining::{joiner_role, joiner_rule};
use self::rules::fault;
use crate::api::{CONTROL_PLANE, TENANT, TenantControlPlane};
use crate::datastore::DATA_STORES;
use crate::names::annotation::SLEEP_AFTER;
use crate::owned::TLS_ROUTES;
use crate::tenant::sample_deployment;

/// The name of both webhook configurations.
pub const CONFIGURATION: &str = "navarch-hosted";

const MUTATE: &str = "/mutate-kamaji-clastix-io-v1alpha1-tenantcontrolplane";
const VALIDATE: &str = "/validate-kamaji-clastix-io-v1alpha1-tenantcontrolplane";
const IS_SPEC_NEW: &str = "oldObject == null || !has(object.spec) || object.spec != oldObject.spec";

pub fn webhooks(callback: &Callback, is_provider: bool) -> Vec<Value> {
    let client =
        |path| serde_json::from_value(callback.client_config(path)).expect("it is a webhook's client configuration");
    let limit_of = |object| format!("{object}.metadata.?annotations[?'{SLEEP_AFTER}']");
    let (limit, old_limit) = (limit_of("object"), limit_of("oldObject"));
    let is_new = format!("{IS_SPEC_NEW} || {limit}.hasValue() && {limit} != {old_limit}");
    let webhook = |name: &str, kind: &Kind, path, operations: &[&str]| {
        let rule = admission::rule(operations, kind.group, kind.version, &[kind.plural]);
        admission::webhook(name, client(path), vec![rule], vec![admission::condition("spec-is-new", &is_new)])
    };
    let metadata = ObjectMeta { name: Some(CONFIGURATION.into()), ..Default::default() };
    let mutating = admission::mutating(webhook("mtenantcontrolplane.kb.io", &TENANT, MUTATE, &["CREATE"]));
    let validating = webhook("vtenantcontrolplane.kb.io", &TENANT, VALIDATE, &["CREATE", "UPDATE"]);
    let protecting = admission::webhook(
        "crd-protection.navarch.io",
        client(protection::PATH),
        vec![admission::rule(&["DELETE"], &Resource::CRDS.group, "*", &[&Resource::CRDS.plural])],
        vec![admission::condition("protected", &protection::condition())],
    );
    let joining = |name: &str, kind: &Kind| {
        admission::webhook(
            name,
            client(joining::PATH),
            vec![admission::rule(&["CREATE", "UPDATE"], kind.group, "*", &[kind.plural])],
            vec![admission::condition("joins-without-the-right", &joining::condition(kind))],
        )
    };
    let mut checks = vec![validating, protecting, joining("join.hosted.navarch.io", &TENANT)];
    if is_provider {
        checks.push(webhook(
            "control-plane.hosted.navarch.io",
            &CONTROL_PLANE,
            control_plane::PATH,
            &["CREATE", "UPDATE"],
        ));
        checks.push(joining("join.control-plane.hosted.navarch.io", &CONTROL_PLANE));
    }
    let mutating = MutatingWebhookConfiguration { metadata: metadata.clone(), webhooks: Some(vec![mutating]) };
    let validating = ValidatingWebhookConfiguration { metadata, webhooks: Some(checks) };
    vec![json!(mutating), json!(validating)]
}

pub fn routes(client: Client, default_store: String) -> Router {
    let mutate = move |request| std::future::ready(Ok(mutate(&request, &default_store)));
    let (reader, of_planes) = (client.clone(), client.clone());
    Router::new()
        .route(MUTATE, route(mutate))
        .route(protection::PATH, route(move |request| protection::review(reader.clone(), request)))
        .route(joining::PATH, route(|request| std::future::ready(Ok(joining::refuse(&request)))))
        .route(control_plane::PATH, route(move |request| control_plane::review(of_planes.clone(), request)))
        .route(VALIDATE, route(move |request| validate(client.clone(), request)))
}

fn mutate(request: &Request, default_store: &str) -> Answer {
    // The schema's own check comes next, and explains an object that cannot be read.
    let Ok(tenant) = serde_json::from_value::<TenantControlPlane>(request.object.clone()) else {
        return Answer::allow([]);
    };
    let mut completed = request.object.clone();
    json_patch::merge(&mut completed, &json!({"spec": rules::defaults(&tenant.spec, default_store)}));
    Answer::complete(request, &completed)
}

async fn validate(client: Client, request: Request) -> Result<Answer, Failure> {
    let old = serde_json::from_value::<TenantControlPlane>(request.old_object.clone()).ok();
    let (faults, warnings) = match serde_json::from_value::<TenantControlPlane>(request.object.clone()) {
        Err(error) => (vec![fault("spec", error)], Vec::new()),
        Ok(tenant) if tenant.is_terminating() => (Vec::new(), Vec::new()),
        Ok(tenant) => {
            let mut faults = rules::faults(&tenant, old.as_ref());
            if faults.is_empty() {
                faults = ask_cluster(&client, &request.namespace, &tenant, old.as_ref()).await;
            }
            (faults, rules::warnings(&tenant.spec).into_iter().chain(rules::sleep_warning(&tenant)).collect())
        }
    };
    if faults.is_empty() {
        return Ok(Answer::allow(warnings));
    }
    Ok(Answer::invalid(&request, faults.iter().map(|it| (it.field.as_str(), it.problem.as_str()))))
}

/// The checks that need the cluster, of what is new in the spec. One that gets no answer is left to the controller.
async fn ask_cluster(
    client: &Client,
    namespace: &str,
    tenant: &TenantControlPlane,
    old: Option<&TenantControlPlane>,
) -> Vec<Fault> {
    let mut faults = Vec::new();
    let known: Vec<_> = old.into_iter().flat_map(stores).map(|(_, name)| name).collect();
    for (field, name) in stores(tenant).into_iter().filter(|(_, name)| !known.contains(name)) {
        if matches!(client.get::<IgnoredAny>(&DATA_STORES, &Key::cluster(&name)).await, Ok(None)) {
            faults.push(fault(field, format!("there is no DataStore {name:?}; create it first, or name another")));
        }
    }
    let (plane, before) = (&tenant.spec.control_plane, old.map(|old| &old.spec.control_plane));
    if plane.gateway.is_some() && before.is_none_or(|before| before.gateway.is_none()) {
        let listing = client.read::<IgnoredAny>(&format!("{}?limit=1", TLS_ROUTES.collection(namespace))).await;
        if listing.is_err_and(|error| error.is_not_found()) {
            faults.push(fault(
                "spec.controlPlane.gateway",
                "this cluster serves no v1 TLSRoute; install the Gateway API",
            ));
        }
    }
    if before.is_none_or(|before| before.deployment != plane.deployment)
        && let Err(Error::Refused { code: 400 | 422, message, .. }) = try_deployment(client, namespace, tenant).await
    {
        faults.push(fault("spec.controlPlane.deployment", format!("the Deployment would be refused: {message}")));
    }
    faults
}

/// Each DataStore that a tenant names, with the field that does.
fn stores(tenant: &TenantControlPlane) -> Vec<(String, String)> {
    let overrides = tenant.spec.data_store_overrides.iter().enumerate();
    let overrides =
        overrides.map(|(index, it)| (format!("spec.dataStoreOverrides[{index}].dataStore"), it.data_store.clone()));
    let main = ("spec.dataStore".to_owned(), tenant.spec.data_store.clone());
    [main].into_iter().chain(overrides).filter(|(_, name)| !name.is_empty()).collect()
}

async fn try_deployment(client: &Client, namespace: &str, tenant: &TenantControlPlane) -> Result<(), Error> {
    let path = format!("{}?dryRun=All&fieldValidation=Strict", Resource::DEPLOYMENTS.collection(namespace));
    let request = http::Request::post(path).header(http::header::CONTENT_TYPE, "application/json");
    let request = request.body(sample_deployment(tenant).to_string().into_bytes());
    client.call(request.map_err(|error| Error::Malformed(error.to_string()))?).await.map(drop)
}
