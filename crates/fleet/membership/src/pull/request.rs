//! Asks a hub for an agent's certificate.

use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::cluster::{Cluster, ClusterSpec, ClusterSyncMode, LimitedAccess};
use navarch_api::keys::annotation;
use navarch_api::{Labels, ObjectMeta, defaults, validate};
use navarch_pki::{Credential, Request};
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Key, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::identity::{AGENTS, Identity};
use crate::InvalidRequest;
use crate::objects::base64_text;

pub const CSRS: Resource =
    Resource::cluster("certificates.k8s.io", "v1", "CertificateSigningRequest", "certificatesigningrequests");
pub(super) const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
pub(super) const USAGES: [&str; 2] = ["digital signature", "client auth"];
/// On a first request: `v1:` and then a [`ClusterDescription`] as JSON.
pub(super) const DESCRIPTION_ANNOTATION: &str = "navarch.io/cluster";
/// Karmada's identity with every right on the hub.
pub(super) const RBAC_GENERATOR: &str = "rbac-generator";

/// All that a new member may say about itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterDescription {
    /// The UID of its `kube-system` namespace.
    pub id: String,
    pub provider: String,
    pub region: String,
    pub zones: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<LimitedAccess>,
    /// Left out if false, since an older hub denies a field that it does not know.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tunnel: bool,
}

pub struct CertificateRequest<'a> {
    pub identity: &'a Identity,
    /// The PEM private key, which stays here.
    pub key: &'a str,
    /// `None` for a renewal.
    pub description: Option<&'a ClusterDescription>,
    /// The hub grants no more than its signer's own duration, which is also the default.
    pub lifetime_seconds: Option<u32>,
}

/// The hub has said no, and has created nothing.
#[derive(Debug, thiserror::Error)]
#[error("the hub denied the request: {0}")]
pub struct Denied(String);

impl CertificateRequest<'_> {
    /// The CertificateSigningRequest to create.
    pub fn object(&self) -> anyhow::Result<Value> {
        let request = Request::write(self.key, &self.identity.user(), [AGENTS, &self.identity.group()])?;
        let annotations =
            self.description.map(|description| json!({DESCRIPTION_ANNOTATION: format!("v1:{}", json!(description))}));
        Ok(json!({
            "metadata": {"generateName": format!("{}-", self.identity.cluster), "annotations": annotations},
            "spec": {
                "request": STANDARD.encode(request),
                "signerName": SIGNER,
                "usages": USAGES,
                "expirationSeconds": self.lifetime_seconds,
            },
        }))
    }

    /// Submits the request, and waits for its certificate.
    pub async fn submit(&self, hub: &Client, limit: Duration) -> anyhow::Result<Credential> {
        let certificate = submit(hub, &self.object()?, limit).await?;
        Ok(Credential { certificate, key: self.key.to_owned() })
    }
}

/// Creates a CertificateSigningRequest, and waits for its PEM certificate. A refusal is a [`Denied`].
pub async fn submit(hub: &Client, request: &Value, limit: Duration) -> anyhow::Result<String> {
    let created: Value = hub.create(&CSRS, "", request).await.context("cannot ask for a certificate")?;
    let key = Key::of(&created);
    let answered = || async { Ok(answer(&hub.read(&CSRS.path(&key)).await?)) };
    Ok(wait::until(limit, answered).await.with_context(|| format!("no certificate for request {key}"))??)
}

fn answer(request: &Value) -> Progress<Result<String, Denied>> {
    let status = &request["status"];
    let condition = |type_: &str| status["conditions"].as_array()?.iter().find(|it| it["type"] == type_);
    let message = |condition: &Value| condition["message"].as_str().unwrap_or("it gave no reason").to_owned();
    if let Some(denial) = condition("Denied") {
        return Progress::Done(Err(Denied(message(denial))));
    }
    match (base64_text(&status["certificate"]), condition("Failed"), condition("Approved")) {
        (Some(certificate), ..) => Progress::Done(Ok(certificate)),
        (_, Some(failure), _) => Progress::Waiting(format!("the hub cannot sign it: {}", message(failure))),
        (.., Some(_)) => Progress::Waiting("the hub's kube-controller-manager has not signed it".into()),
        (.., None) => Progress::Waiting("the hub's `navarch serve` has not answered it".into()),
    }
}

impl ClusterDescription {
    /// The Cluster to create, as admission would complete it: navarch's own user bypasses admission.
    pub(super) fn cluster(&self, identity: &Identity) -> Result<Cluster, InvalidRequest> {
        let Self { id, provider, region, zones, access, tunnel } = self.clone();
        let mut annotations = Labels::from([(annotation::REGISTRATION.to_owned(), identity.registration.clone())]);
        annotations.extend(access.map(|access| (annotation::ACCESS.to_owned(), access.encode())));
        annotations.extend(tunnel.then(|| (annotation::TUNNEL.to_owned(), "true".to_owned())));
        let mut cluster = Cluster {
            metadata: ObjectMeta {
                name: Some(identity.cluster.clone()),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            },
            spec: ClusterSpec { id, sync_mode: ClusterSyncMode::Pull, provider, region, zones, ..Default::default() },
            ..Cluster::default()
        };
        defaults::new_cluster(&mut cluster, jiff::Timestamp::now().into());
        match validate::cluster(&cluster).first() {
            Some(fault) => Err(InvalidRequest(fault.to_string())),
            None if identity.cluster == RBAC_GENERATOR => {
                Err(InvalidRequest(format!("the name {RBAC_GENERATOR} is reserved; choose another")))
            }
            None => Ok(cluster),
        }
    }
}
