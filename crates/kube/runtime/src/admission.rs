//! The wire format of admission webhooks, and how an API server is told to call one.

use axum::body::Body;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::User;
use crate::serving::{Failure, MIB, read_json, reply};

/// Room for an object and its previous version, each as large as an API server accepts.
const BODY_LIMIT: usize = 8 * MIB;

/// What the API server asks about.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub kind: Kind,
    pub namespace: String,
    /// Empty when the server is to generate it, and when a whole collection is deleted.
    pub name: String,
    pub sub_resource: String,
    /// `CREATE`, `UPDATE`, `DELETE` or `CONNECT`.
    pub operation: String,
    pub user_info: User,
    pub dry_run: bool,
    /// Null on deletion.
    pub object: Value,
    /// Null on creation.
    pub old_object: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

/// A webhook's verdict.
#[derive(Debug, PartialEq)]
pub struct Answer(Value);

impl Answer {
    pub fn allow(warnings: impl IntoIterator<Item = String>) -> Self {
        let mut answer = json!({"allowed": true});
        let warnings = Vec::from_iter(warnings);
        if !warnings.is_empty() {
            answer["warnings"] = warnings.into();
        }
        Self(answer)
    }

    /// Allows the request, with `completed` in place of its object.
    pub fn complete(request: &Request, completed: &Value) -> Self {
        let patch = json_patch::diff(&request.object, completed);
        if patch.is_empty() {
            return Self::allow([]);
        }
        Self(json!({"allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(json!(patch).to_string())}))
    }

    /// Refuses the request with a Kubernetes `Status`.
    pub fn refuse(status: Value) -> Self {
        Self(json!({"allowed": false, "status": status}))
    }

    /// Refuses the request for these pairs of a field and its problem, as the API server's own validation would.
    pub fn invalid<'a>(request: &Request, faults: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let (lines, causes): (Vec<_>, Vec<_>) = faults
            .into_iter()
            .map(|(field, problem)| {
                (
                    format!("{field}: {problem}"),
                    json!({"reason": "FieldValueInvalid", "field": field, "message": problem}),
                )
            })
            .unzip();
        let Kind { group, kind, .. } = &request.kind;
        Self::refuse(json!({
            "code": 422,
            "reason": "Invalid",
            "message": format!("{kind} {:?} is invalid: {}", request.name, lines.join(". ")),
            "details": {"group": group, "kind": kind, "name": request.name, "causes": causes},
        }))
    }

    /// The review's `response`, but for its `uid`.
    pub fn as_json(&self) -> &Value {
        &self.0
    }
}

/// Reads an AdmissionReview, and answers it with the verdict of `judge`.
pub async fn review<F>(body: Body, judge: impl FnOnce(Request) -> F) -> Result<Response, Failure>
where
    F: Future<Output = Result<Answer, Failure>>,
{
    #[derive(Deserialize)]
    struct Review {
        request: Request,
    }
    let Review { request } = read_json(body, BODY_LIMIT).await?;
    let uid = request.uid.clone();
    let Answer(mut response) = judge(request).await?;
    response["uid"] = uid.into();
    Ok(reply(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

/// [`review`] as a route.
pub fn route<F>(judge: impl Fn(Request) -> F + Clone + Send + Sync + 'static) -> MethodRouter
where
    F: Future<Output = Result<Answer, Failure>> + Send + 'static,
{
    post(move |body: Body| review(body, judge))
}

/// How an API server reaches our HTTPS server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callback {
    pub address: Address,
    /// The PEM certificates that sign the one that the server presents.
    pub ca_bundle: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A DNS name or IP address that the API server dials as it is.
    Host { host: String, port: u16 },
    /// A Service of the API server's own cluster.
    Service { namespace: String, name: String, port: u16 },
}

impl Address {
    /// The name for which the API server verifies our certificate.
    pub fn host(&self) -> String {
        match self {
            Self::Host { host, .. } => host.clone(),
            Self::Service { namespace, name, .. } => format!("{name}.{namespace}.svc"),
        }
    }

    pub fn port(&self) -> u16 {
        let (Self::Host { port, .. } | Self::Service { port, .. }) = self;
        *port
    }
}

impl Callback {
    /// A webhook's `clientConfig`.
    pub fn client_config(&self, path: &str) -> Value {
        let ca_bundle = STANDARD.encode(&self.ca_bundle);
        match &self.address {
            Address::Host { host, port } => {
                let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
                json!({"url": format!("https://{host}:{port}{path}"), "caBundle": ca_bundle})
            }
            Address::Service { namespace, name, port } => json!({
                "service": {"namespace": namespace, "name": name, "port": port, "path": path},
                "caBundle": ca_bundle,
            }),
        }
    }
}
