//! A Secret that asks for the cluster in its kubeconfig to be a member, and what that member's Cluster says about it.

use anyhow::{Context, bail};
use navarch_api::cluster::Cluster;
use navarch_api::keys::{JOINER_ROLE, annotation, label, namespace};
use navarch_api::{Digest, Gvk, Labels, Subject, tracking};
use navarch_runtime::{Client, Error, Key, Resource};
use serde_json::Value;

use crate::follow::{Marks, is_karmadas_label};
use crate::{InvalidRequest, Member, join, objects};

/// On a Cluster: the Secret that it follows, as `NAMESPACE/NAME`.
pub const SOURCE: &str = "navarch.io/join-secret";
/// `access` is a [`JoinSecret::version`]. A Cluster without one does not leave with its Secret.
pub const MARKS: Marks = Marks { copied: "navarch.io/join-secret-labels", access: "navarch.io/join-secret-version" };

const CLUSTER_API_NAME: &str = "cluster.x-k8s.io/cluster-name";
const SUFFIX: &str = "-kubeconfig";
/// Where Cluster API, Crossplane and Gardener, vCluster, Kamaji and Flux put a kubeconfig.
const ENTRIES: [&str; 5] = ["value", "kubeconfig", "config", "admin.conf", "value.yaml"];
/// A tool that found one of these on a Cluster would take it for its own, and prune it.
const OWNER_LABELS: [&str; 3] =
    ["app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "applyset.kubernetes.io/part-of"];

pub struct JoinSecret(pub Value);

impl JoinSecret {
    pub async fn read(hub: &Client, key: &Key) -> Result<Option<Self>, Error> {
        Ok(hub.get(&Resource::SECRETS, key).await?.map(Self))
    }

    pub fn asks_to_join(&self) -> bool {
        let metadata = &self.0["metadata"];
        metadata["labels"][label::JOIN] == "true" && metadata["deletionTimestamp"].is_null()
    }

    pub fn key(&self) -> Key {
        Key::of(&self.0)
    }

    pub fn subject(&self) -> Subject {
        Subject::new(Gvk::new("v1", "Secret"), self.key(), self.uid())
    }

    pub fn cluster_name(&self) -> &str {
        let metadata = &self.0["metadata"];
        let own = metadata["name"].as_str().unwrap_or_default();
        let chosen = metadata["annotations"][annotation::CLUSTER_NAME].as_str();
        chosen.or(metadata["labels"][CLUSTER_API_NAME].as_str()).unwrap_or(own.strip_suffix(SUFFIX).unwrap_or(own))
    }

    /// Refuses a Secret that cannot join as it is, whatever the hub holds.
    pub fn check(&self) -> Result<(), InvalidRequest> {
        let key = self.key();
        if key.namespace == namespace::CLUSTER && !key.name.ends_with(SUFFIX) {
            return Err(InvalidRequest(format!(
                "the hub keeps its own credentials in this namespace, so the Secret's name must end in {SUFFIX}"
            )));
        }
        join::check_names(self.cluster_name(), namespace::CLUSTER).map_err(|InvalidRequest(problem)| {
            InvalidRequest(format!("{problem}; name the cluster in the annotation {}", annotation::CLUSTER_NAME))
        })
    }

    /// The label alone proves nothing, since it may have been set before admission guarded it.
    pub async fn ensure_admitted(&self, hub: &Client) -> anyhow::Result<()> {
        let mark = admission_mark(hub).await.with_context(|| format!("cannot read ClusterRole {JOINER_ROLE}"))?;
        if self.0["metadata"]["annotations"][annotation::JOIN_ADMITTED] != mark {
            let (Key { namespace, name }, mark) = (self.key(), annotation::JOIN_ADMITTED);
            bail!(InvalidRequest(format!(
                "this hub has not seen who labelled the Secret; if it is to join, run \
                 `kubectl -n {namespace} annotate secret {name} --overwrite {mark}=`"
            )));
        }
        Ok(())
    }

    pub fn cluster_labels(&self) -> Labels {
        let is_copied = |key: &str| {
            let is_tracking = OWNER_LABELS.contains(&key) || tracking::marks(&self.0).any(|(_, mark)| mark == key);
            !is_tracking && !is_karmadas_label(key) && !key.starts_with("navarch.io/")
        };
        let mut labels: Labels = serde_json::from_value(self.0["metadata"]["labels"].clone()).unwrap_or_default();
        labels.retain(|key, _| is_copied(key));
        labels
    }

    pub async fn member(&self) -> anyhow::Result<Member> {
        Member::from_stored(&self.kubeconfig()?).await
    }

    /// Changes when the Secret is made again, or gets another kubeconfig.
    pub fn version(&self) -> String {
        format!("v1:{}/{}", self.uid(), Digest::of(&self.0["data"]))
    }

    /// Whether this is the Secret of that [`version`](Self::version), and not a later one of its name.
    pub fn once_had(&self, version: &str) -> bool {
        version.starts_with(&format!("v1:{}/", self.uid()))
    }

    fn uid(&self) -> &str {
        self.0["metadata"]["uid"].as_str().unwrap_or_default()
    }

    fn kubeconfig(&self) -> Result<String, InvalidRequest> {
        let only = self.0["data"].as_object().filter(|data| data.len() == 1).and_then(|data| data.keys().next());
        let mut entries = ENTRIES.into_iter().chain(only.map(String::as_str));
        entries.find_map(|entry| objects::secret_text(&self.0, entry)).ok_or_else(|| {
            InvalidRequest(format!("the Secret has no kubeconfig; put it under one of the keys {}", ENTRIES.join(", ")))
        })
    }
}

/// What admission writes on a Secret. The role was made together with the guard, so nobody knew its UID before.
pub async fn admission_mark(hub: &Client) -> Result<String, Error> {
    let role: Value = hub.read(&Resource::CLUSTER_ROLES.path(&Key::cluster(JOINER_ROLE))).await?;
    Ok(format!("v1:{}", role["metadata"]["uid"].as_str().unwrap_or_default()))
}

/// The Secret that a Cluster follows.
pub fn source_of(cluster: &Cluster) -> Option<Key> {
    let (namespace, name) = cluster.annotation(SOURCE)?.split_once('/')?;
    Some(Key::new(namespace, name))
}

/// A cluster that is removed while its Secret asks for it would only lose its workloads, and join again.
pub(crate) async fn ensure_not_asked_for(hub: &Client, cluster: &Cluster) -> anyhow::Result<()> {
    let is_following = cluster.annotation(MARKS.access).is_some() && !cluster.is_terminating();
    if let Some(key) = source_of(cluster).filter(|_| is_following)
        && let Ok(Some(secret)) = JoinSecret::read(hub, &key).await
        && secret.asks_to_join()
    {
        bail!("Secret {key} would join it again; delete that, or remove its label {}", label::JOIN);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check_name(metadata: Value, expected: Result<&str, &str>) {
        let secret = JoinSecret(json!({"metadata": metadata}));
        match (secret.check(), expected) {
            (Ok(()), Ok(name)) => assert_eq!(secret.cluster_name(), name),
            (Err(InvalidRequest(problem)), Err(text)) => assert!(problem.contains(text), "{problem}"),
            (checked, _) => panic!("{checked:?}"),
        }
    }

    #[test]
    fn the_name_is_the_annotations_then_cluster_apis_then_the_secrets() {
        let (labels, annotations) = (json!({CLUSTER_API_NAME: "b"}), json!({annotation::CLUSTER_NAME: "a"}));
        check_name(json!({"name": "c", "labels": labels, "annotations": annotations}), Ok("a"));
        check_name(json!({"name": "c", "labels": labels}), Ok("b"));
        check_name(json!({"name": "c-kubeconfig", "namespace": "karmada-cluster"}), Ok("c"));
        check_name(json!({"name": "c"}), Ok("c"));
        check_name(json!({"name": "c", "namespace": "karmada-cluster"}), Err("must end in -kubeconfig"));
        check_name(json!({"name": "c.example.com"}), Err("navarch.io/cluster-name"));
    }

    #[test]
    fn labels_that_steer_the_hub_or_a_pruning_tool_are_not_copied() {
        let labels = json!({
            "env": "prod",
            label::JOIN: "true",
            "navarch.io/tenant-host": "x",
            label::DELETION_PROTECTED: "Always",
            "app.kubernetes.io/instance": "fleet",
            "kustomize.toolkit.fluxcd.io/name": "fleet",
        });
        assert_eq!(json!(JoinSecret(json!({"metadata": {"labels": labels}})).cluster_labels()), json!({"env": "prod"}));
    }

    #[test]
    fn the_kubeconfig_is_under_a_known_key_or_the_only_one() {
        let read = |data: Value| JoinSecret(json!({"data": data})).kubeconfig().ok();
        assert_eq!(read(json!({"ca": "Yg==", "admin.conf": "YQ=="})).as_deref(), Some("a"));
        assert_eq!(read(json!({"eu.yaml": "YQ=="})).as_deref(), Some("a"));
        assert_eq!(read(json!({"tls.crt": "YQ==", "tls.key": "Yg=="})), None);
    }
}
