//! Replaces pods that failed for a reason that has since been put right, where Kubernetes would be slow to, or never
//! would. A pod that runs is left alone.

use navarch_controlplane::pods::DATA_VOLUME;
use navarch_runtime::{Client, Key, Resource};
use serde_json::Value;

use super::host::{self, items, text};
use super::{Names, cause};

/// A StatefulSet waits for each new pod to be ready before it replaces the next, and no etcd member is ready alone. So
/// a setting that stopped them all could never be put right.
pub async fn replace_etcd_pods(host: &Client, set: &Value) -> anyhow::Result<()> {
    if set["status"]["observedGeneration"] != set["metadata"]["generation"] {
        return Ok(());
    }
    for pod in host::list(host, &Resource::PODS, &cause::selected_by(&Key::of(set))).await? {
        let is_outdated = pod["metadata"]["labels"]["controller-revision-hash"] != set["status"]["updateRevision"];
        if is_outdated
            && !cause::is_running(&pod)
            && !holds_data(&pod)
            && pod["metadata"]["deletionTimestamp"].is_null()
        {
            host::delete(host, &Resource::PODS, &Key::of(&pod)).await?;
        }
    }
    Ok(())
}

/// A member that has crashed still has its data, which on an `emptyDir` would go with the pod.
fn holds_data(pod: &Value) -> bool {
    let is_data = |volume: &Value| volume["name"] == DATA_VOLUME && volume["emptyDir"].is_object();
    items(&pod["spec"]["volumes"]).any(is_data) && cause::has_started(pod)
}

/// An API server ends when it finds no etcd, and after a few times the kubelet waits for minutes before the next try.
pub async fn replace_api_servers(host: &Client, names: &Names) -> anyhow::Result<()> {
    let members = host::list(host, &Resource::PODS, &cause::selected_by(&names.key(names.etcd()))).await?;
    let ready_since = members.iter().map(|pod| text(&host::condition(pod, "Ready")["lastTransitionTime"])).max();
    let missed_etcd = |status: &Value| {
        let started = status["lastState"]["terminated"]["startedAt"].as_str();
        status["state"]["waiting"]["reason"] == "CrashLoopBackOff" && started.is_some() && started < ready_since
    };
    for pod in host::list(host, &Resource::PODS, &cause::selected_by(&names.key(names.api_server()))).await? {
        if items(&pod["status"]["containerStatuses"]).next().is_some_and(missed_etcd) && !cause::is_running(&pod) {
            host::delete(host, &Resource::PODS, &Key::of(&pod)).await?;
        }
    }
    Ok(())
}
