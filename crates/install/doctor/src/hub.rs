//! Whether the hub answers, reaches `navarch serve`, and has a leader.

use std::time::Duration;

use http::{Request, header};
use navarch_api::keys::{LEADER_LEASE, namespace};
use navarch_api::kinds;
use navarch_api::policy::Policy;
use navarch_hub::hub::{API_SERVICE, condition};
use navarch_membership::objects::resource;
use navarch_runtime::wait::{self, Progress, WaitError};
use navarch_runtime::{Client, Error, Key, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Check, Finding};

pub(crate) const REINSTALL: &str = "run `navarch init` or `navarch up` again, which restores the hub's own objects";
const CHECK_SERVE: &str = "check that `navarch serve` runs and that the hub's API server can reach it: see its pods and \
                           their logs in the host cluster, or run `navarch up` again";
/// A leader renews every 3 s, and gives up after 10 s.
const RENEWAL_LIMIT: Duration = Duration::from_secs(10);

pub async fn api_server(hub: &Client) -> Finding {
    let asked = async {
        let version: Value = hub.read("/version").await?;
        // Anyone may read the version, and only those who are signed in may read this.
        hub.read::<IgnoredAny>("/api").await?;
        hub.fetch("/readyz", "*/*").await?;
        Ok::<_, Error>(version["gitVersion"].as_str().unwrap_or_default().to_owned())
    };
    match asked.await {
        Ok(version) => Check::ApiServer.ok(format!("Kubernetes {version} is ready")),
        Err(error) if matches!(error.code(), Some(401 | 403)) => {
            Check::ApiServer.failed(error, "the hub does not accept your credentials; get a current kubeconfig")
        }
        Err(error) if error.code().is_some() => Check::ApiServer
            .failed("it is not ready", "`kubectl get --raw '/readyz?verbose'` names the part; it is often etcd"),
        Err(error) => {
            Check::ApiServer.failed(error, "check the context's address, and that etcd and the API server run")
        }
    }
}

pub async fn definitions(hub: &Client) -> Finding {
    let (wanted, mut missing) = (navarch_api::crds(), Vec::new());
    for key in wanted.iter().map(Key::of) {
        match hub.get::<Value>(&Resource::CRDS, &key).await {
            Ok(Some(crd)) if matches!(condition(&crd, "Established"), Progress::Done(())) => {}
            Ok(_) => missing.push(key.name),
            Err(error) => return Check::Crds.refused(&error, "check the API server's log"),
        }
    }
    match missing.len() {
        0 => Check::Crds.ok(format!("all {} are served", wanted.len())),
        all if all == wanted.len() => Check::Crds
            .failed("this cluster is not a hub", "choose the hub with --context, or install one with `navarch init`"),
        _ => Check::Crds.failed(format!("not served: {}", missing.join(", ")), REINSTALL),
    }
}

pub async fn cluster_api(hub: &Client) -> Finding {
    let check = Check::ApiService;
    match hub.get::<Value>(&Resource::API_SERVICES, &Key::cluster(API_SERVICE)).await {
        Err(error) => return check.refused(&error, "check the API server's log"),
        // When the APIService is deleted, the hub puts one there that leads nowhere.
        Ok(Some(found)) if found["spec"]["service"].is_object() => {
            if let Progress::Waiting(why) = condition(&found, "Available") {
                return check.failed(format!("{API_SERVICE} is not available: {why}"), CHECK_SERVE);
            }
        }
        Ok(_) => return check.failed(format!("{API_SERVICE} is missing"), REINSTALL),
    }
    // The condition can be half a minute old.
    match hub.read::<IgnoredAny>(&format!("{}?limit=1", resource(&kinds::PUBLIC_CLUSTER).collection(""))).await {
        Ok(_) => check.ok(format!("{API_SERVICE} answers")),
        Err(error) => check.refused(&error, CHECK_SERVE),
    }
}

/// Tries a good policy, which must come back completed, and a bad one, which must be refused.
pub async fn webhooks(hub: &Client) -> Finding {
    let check = Check::Webhooks;
    match try_policy(hub, "Equal").await {
        Ok(policy) if policy.permanent_id().is_some() => {}
        Ok(_) => return check.failed("the hub does not ask navarch to complete new policies", REINSTALL),
        Err(error) => return check.refused(&error, CHECK_SERVE),
    }
    match try_policy(hub, "Lt").await {
        Err(error) if error.code() == Some(422) => {}
        Err(error) => return check.refused(&error, CHECK_SERVE),
        Ok(_) => return check.failed("the hub does not ask navarch to validate new policies", REINSTALL),
    }
    match hub.read::<IgnoredAny>(&format!("/apis/{}/v1alpha1/resourcebindings?limit=1", kinds::WORK_GROUP)).await {
        Ok(_) => check.ok("defaults, validation and conversion answer"),
        Err(error) => check.refused(&error, CHECK_SERVE),
    }
}

/// A dry run of a policy that tolerates a taint by `operator`.
async fn try_policy(hub: &Client, operator: &str) -> Result<Policy, Error> {
    let kind = kinds::CLUSTER_PROPAGATION_POLICY;
    let policy = json!({
        "apiVersion": kind.api_version(),
        "kind": kind.kind,
        "metadata": {"generateName": "navarch-doctor-"},
        "spec": {
            "resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "navarch-doctor"}],
            "placement": {"clusterTolerations": [{"key": "a", "operator": operator, "value": "1"}]},
        },
    });
    let request = Request::post(format!("{}?dryRun=All", resource(&kind).collection("")))
        .header(header::CONTENT_TYPE, "application/json")
        .body(policy.to_string().into_bytes());
    Ok(serde_json::from_slice(&hub.call(request.map_err(|error| Error::Malformed(error.to_string()))?).await?)?)
}

/// Clocks are not compared: a leader is alive if its Lease is seen to change.
pub async fn leader(hub: &Client) -> Finding {
    let key = Key::new(namespace::SYSTEM, LEADER_LEASE);
    let spec = || async {
        Ok::<_, Error>(hub.get::<Value>(&Resource::LEASES, &key).await?.unwrap_or_default()["spec"].clone())
    };
    let first = match spec().await {
        Ok(first) => first,
        Err(error) => return Check::Leader.refused(&error, "check the API server's log"),
    };
    let renewed = || async {
        let spec = spec().await?;
        Ok(match spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty()) {
            Some(holder) if spec != first => Progress::Done(holder.to_owned()),
            Some(holder) => Progress::Waiting(format!("{holder} has stopped renewing Lease {key}")),
            None => Progress::Waiting(format!("nobody holds Lease {key}")),
        })
    };
    match wait::until(RENEWAL_LIMIT, renewed).await {
        Ok(holder) => Check::Leader.ok(format!("{holder} runs the controllers")),
        Err(WaitError::TimedOut { state, .. }) => Check::Leader.failed(
            format!("{state}, so nothing is being propagated"),
            "start `navarch serve`; if it runs, its log says what it waits for",
        ),
        Err(WaitError::Failed(error)) => Check::Leader.refused(&error, "check the API server's log"),
    }
}
