//! The driver's calls to one real API server.
//!
//! Requests are built here, since the client's own methods would write under navarch's field manager.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::BodyExt;
use navarch_runtime::Client;
use navarch_runtime::wait::{self, Progress};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

const JSON: &str = "application/json";
const TIMEOUT: Duration = Duration::from_secs(60);
const WATCH_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Api {
    pub name: String,
    client: Client,
}

#[derive(Deserialize)]
struct List<T> {
    /// Some aggregated servers send `null` for none.
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

impl Api {
    pub async fn open(kubeconfig: &Path, context: &str) -> anyhow::Result<Self> {
        let config = navarch_runtime::load_config(Some(kubeconfig), Some(context)).await?;
        Ok(Self { name: context.to_owned(), client: Client::from_config(config)?.with_timeout(TIMEOUT) })
    }

    /// The body at `path`. A busy server is asked again.
    pub async fn fetch(&self, path: &str) -> anyhow::Result<Bytes> {
        let fetched = wait::until(TIMEOUT, || async { self.client.fetch(path, "*/*").await.map(Progress::Done) });
        fetched.await.with_context(|| format!("cannot get {path} from {}", self.name))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        serde_json::from_slice(&self.fetch(path).await?).with_context(|| format!("cannot read {path} of {}", self.name))
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Vec<T>> {
        Ok(self.get::<List<T>>(path).await?.items.unwrap_or_default())
    }

    pub async fn has_namespace(&self, name: &str) -> anyhow::Result<bool> {
        let found: Vec<Value> = self.list(&format!("/api/v1/namespaces?fieldSelector=metadata.name%3D{name}")).await?;
        Ok(!found.is_empty())
    }

    pub async fn ensure_namespace(&self, name: &str) -> anyhow::Result<()> {
        if self.has_namespace(name).await? {
            return Ok(());
        }
        self.create("/api/v1/namespaces", &serde_json::json!({"metadata": {"name": name}})).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> anyhow::Result<()> {
        self.write(Method::POST, path, JSON, object).await
    }

    pub async fn merge_patch(&self, path: &str, patch: &Value) -> anyhow::Result<()> {
        self.write(Method::PATCH, path, "application/merge-patch+json", patch).await
    }

    pub async fn json_patch(&self, path: &str, patch: &Value) -> anyhow::Result<()> {
        self.write(Method::PATCH, path, "application/json-patch+json", patch).await
    }

    async fn write(&self, method: Method, path: &str, content_type: &str, body: &Value) -> anyhow::Result<()> {
        let head = Request::builder().method(&method).uri(path).header(header::CONTENT_TYPE, content_type);
        let answer = self.client.call(head.body(serde_json::to_vec(body)?)?).await;
        answer.map(drop).with_context(|| format!("cannot {method} {path} in {}", self.name))
    }

    /// Shows `on_change` each object at `path` that is there now, is added or changes.
    pub async fn watch<T: DeserializeOwned>(self, path: String, mut on_change: impl FnMut(T)) -> Infallible {
        let mut version = "0".to_owned();
        loop {
            if let Err(error) = self.follow(&path, &mut version, &mut on_change).await {
                eprintln!("The watch of {} broke, so a time may come out too long: {error:#}", self.name);
                version.clear();
                tokio::time::sleep(WATCH_PAUSE).await;
            }
        }
    }

    /// Follows one connection to its end.
    async fn follow<T: DeserializeOwned>(
        &self,
        path: &str,
        version: &mut String,
        on_change: &mut impl FnMut(T),
    ) -> anyhow::Result<()> {
        let request = Request::get(format!("{path}?watch=1&resourceVersion={version}")).body(Vec::new())?;
        let response = self.client.send(request).await?;
        ensure!(response.status().is_success(), "it answers {}", response.status());
        let mut body = response.into_body();
        let mut unread = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame?.into_data() else { continue };
            unread.extend_from_slice(&data);
            let Some(end) = unread.iter().rposition(|byte| *byte == b'\n') else { continue };
            for event in serde_json::Deserializer::from_slice(&unread[..end]).into_iter() {
                let Event { r#type, object } = event?;
                ensure!(r#type != "ERROR", "{object}");
                *version = serde_json::from_str::<Versioned>(object.get())?.metadata.resource_version;
                if r#type != "DELETED" {
                    on_change(serde_json::from_str(object.get())?);
                }
            }
            unread.drain(..=end);
        }
        Ok(())
    }
}
