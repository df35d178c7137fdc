//! Gives a pod of the mesh its files and gRPC's flags, and if it asks, the relay.

use std::sync::Arc;

use axum::Router;
use navarch_runtime::admission::{self, Answer, Request};
use navarch_runtime::{Client, Key, Resource};
use serde_json::{Value, json};

use super::{INJECT, Refusal};
use crate::files::{Account, BOOTSTRAP, FOLDER, RELAY_BOOTSTRAP, TOKEN};
use crate::keys::{self, annotation};
use crate::namespace::Namespace;
use crate::zone::TOKEN_AUDIENCE;

/// Of the volume.
const NAME: &str = "navarch-mesh";
const BOOTSTRAP_VARIABLE: &str = "GRPC_XDS_BOOTSTRAP";
const TOKEN_SECONDS: u32 = 24 * 3600;
const RELAY_USER: u64 = 65532;

#[derive(Clone, Debug, Default)]
pub struct Injector {
    /// Whether the xDS server asks for TLS. If not, every library reaches it by itself.
    pub has_tls: bool,
    pub relay_image: Option<String>,
}

/// In CEL, the pods to ask about. Any other pod starts while navarch is down, as does one with its own bootstrap file.
pub(super) fn condition() -> String {
    let is = |name: &str, values: &str| {
        format!("('{name}' in object.metadata.annotations && object.metadata.annotations['{name}'] in {values})")
    };
    format!(
        "has(object.metadata.annotations) && {} && !{} && \
         !object.spec.containers.exists(c, has(c.env) && c.env.exists(e, e.name.startsWith('{BOOTSTRAP_VARIABLE}')))",
        is(annotation::XDS_ENABLE, "['enabled', 'true']"),
        is(annotation::INJECT, "['disabled', 'false']"),
    )
}

impl Injector {
    pub fn routes(self, client: Client) -> Router {
        let shared = Arc::new((self, client));
        let judge = move |request: Request| {
            let shared = shared.clone();
            async move {
                let verdict = shared.0.admit(&shared.1, &request).await;
                Ok(verdict.unwrap_or_else(|refusal| Answer::refuse(refusal.status(&request))))
            }
        };
        Router::new().route(INJECT, admission::route(judge))
    }

    async fn admit(&self, client: &Client, request: &Request) -> Result<Answer, Refusal> {
        let namespace = client.read::<Namespace>(&Resource::NAMESPACES.path(&Key::cluster(&request.namespace))).await;
        let namespace = namespace.map_err(|error| Refusal::Internal(format!("cannot read its Namespace: {error}")))?;
        Ok(Answer::complete(request, &self.inject(&namespace, &request.object)?))
    }

    fn inject(&self, namespace: &Namespace, pod: &Value) -> Result<Value, Refusal> {
        let annotated = |name: &str| pod["metadata"]["annotations"][name].as_str().unwrap_or_default();
        let (spec, mut injected) = (&pod["spec"], pod.clone());
        let containers = || items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
        // A pod that has a volume in that name or place has seen to its files itself.
        let mut mounts = containers().flat_map(|container| items(&container["volumeMounts"]));
        if items(&spec["volumes"]).iter().any(|volume| volume["name"] == NAME)
            || mounts.any(|mount| mount["mountPath"].as_str().is_some_and(|path| path.trim_end_matches('/') == FOLDER))
        {
            return Ok(injected);
        }
        let name = spec["serviceAccountName"].as_str().filter(|name| !name.is_empty()).unwrap_or("default");
        let mesh = namespace.mesh_for(annotated(keys::MESH)).to_owned();
        let account = Account { mesh, key: Key::new(&namespace.name, name) };
        let relay = self.relay(annotated(annotation::RELAY), spec)?;
        let bootstrap = if relay.is_some() { RELAY_BOOTSTRAP } else { BOOTSTRAP };

        let token = json!({"path": TOKEN, "audience": TOKEN_AUDIENCE, "expirationSeconds": TOKEN_SECONDS});
        let sources = json!([{"secret": {"name": account.secret().name}}, {"serviceAccountToken": token}]);
        let mut changes = json!({"metadata": {"annotations": {annotation::INJECTED: account.mesh}}});
        changes["spec"]["volumes"] = with(&spec["volumes"], [json!({"name": NAME, "projected": {"sources": sources}})]);
        let equipped = |list: &str| Vec::from_iter(items(&spec[list]).iter().map(|it| equip(it, bootstrap)));
        changes["spec"]["containers"] = equipped("containers").into();
        let first = Vec::from_iter(relay.into_iter().chain(equipped("initContainers")));
        if !first.is_empty() {
            changes["spec"]["initContainers"] = first.into();
        }
        json_patch::merge(&mut injected, &changes);
        Ok(injected)
    }

    /// It starts before the other containers, and ends after them.
    fn relay(&self, wanted: &str, spec: &Value) -> Result<Option<Value>, Refusal> {
        let refusal = |problem| Refusal::invalid(&format!("metadata.annotations[{}]", annotation::RELAY), problem);
        let is_wanted = if wanted.is_empty() { Some(false) } else { keys::switch(wanted) };
        if !is_wanted.ok_or_else(|| refusal("must be enabled or disabled"))? || !self.has_tls {
            return Ok(None);
        }
        if spec["hostNetwork"] == true {
            return Err(refusal(
                "with hostNetwork, everything on the node could use the pod's identity; remove either",
            ));
        }
        let image = self.relay_image.as_ref();
        let image =
            image.ok_or_else(|| refusal("this zone has no image for the relay; start it with --mesh-relay-image"))?;
        // The kubelet lets only the pod's own user read the token, where all its containers have one.
        let users = [&spec["containers"][0], spec].map(|it| it["securityContext"]["runAsUser"].as_u64());
        let user = users.into_iter().flatten().next().filter(|user| *user != 0).unwrap_or(RELAY_USER);
        let command = ["navarch", "mesh", "relay", "--dir", FOLDER];
        Ok(Some(json!({
            "name": keys::RELAY_CONTAINER,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": command,
            "restartPolicy": "Always",
            "startupProbe": {
                "exec": {"command": ([&command[..], &["--check"]].concat())},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
                "failureThreshold": 60,
            },
            "resources": {"requests": {"cpu": "5m", "memory": "16Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}},
            "securityContext": {
                "runAsUser": user,
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumeMounts": [mount()],
        })))
    }
}

/// A variable that the container sets itself stays.
fn equip(container: &Value, bootstrap: &str) -> Value {
    let flags = navarch_xds::FLAGS.map(|name| (name, "true".to_owned()));
    let variables = [(BOOTSTRAP_VARIABLE, format!("{FOLDER}/{bootstrap}"))].into_iter().chain(flags);
    let unset = variables.filter(|(name, _)| items(&container["env"]).iter().all(|own| own["name"] != *name));
    let env = with(&container["env"], unset.map(|(name, value)| json!({"name": name, "value": value})));
    let mut equipped = container.clone();
    json_patch::merge(&mut equipped, &json!({"env": env, "volumeMounts": with(&container["volumeMounts"], [mount()])}));
    equipped
}

fn mount() -> Value {
    json!({"name": NAME, "mountPath": FOLDER, "readOnly": true})
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn with(list: &Value, more: impl IntoIterator<Item = Value>) -> Value {
    items(list).iter().cloned().chain(more).collect()
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    fn inject(injector: &Injector, pod: &str) -> Result<Value, Refusal> {
        let namespace = json!({"metadata": {"name": "shop", "annotations": {keys::MESH: "retail"}}});
        injector.inject(&Namespace::deserialize(namespace).unwrap(), &serde_saphyr::from_str(pod).unwrap())
    }

    #[test]
    fn each_container_gets_the_files_of_the_pods_account_once() {
        let own = "{name: a, env: [{name: GRPC_XDS_EXPERIMENTAL_RBAC, value: mine}]}";
        let pod = format!("spec: {{serviceAccountName: web, containers: [{own}], initContainers: [{{name: b}}]}}");
        let injected = inject(&Injector::default(), &pod).unwrap();
        let secret = Account { mesh: "retail".into(), key: Key::new("shop", "web") }.secret().name;
        assert_eq!(injected["spec"]["volumes"][0]["projected"]["sources"][0]["secret"]["name"], secret);
        assert_eq!(injected["metadata"]["annotations"][annotation::INJECTED], "retail");
        let values = Vec::from_iter(items(&injected["spec"]["containers"][0]["env"]).iter().map(|it| &it["value"]));
        assert_eq!(json!(values), json!(["mine", "/var/run/navarch-mesh/bootstrap.json", "true", "true"]));
        assert_eq!(injected["spec"]["initContainers"][0]["volumeMounts"], json!([mount()]));
        assert_eq!(inject(&Injector::default(), &injected.to_string()), Ok(injected));
    }

    #[test]
    fn the_relay_is_added_only_where_it_is_wanted_needed_and_safe() {
        let zone = Injector { has_tls: true, relay_image: Some("n:1".into()) };
        let pod = |value: &str, more: &str| {
            format!(
                "{{metadata: {{annotations: {{navarch.io/mesh-relay: {value}}}}}, spec: {{containers: [{{name: a}}], {more}}}}}"
            )
        };
        let spec = inject(&zone, &pod("enabled", "securityContext: {runAsUser: 7}")).unwrap()["spec"].take();
        assert_eq!(spec["initContainers"][0]["securityContext"]["runAsUser"], 7);
        assert_eq!(spec["containers"][0]["env"][0]["value"], "/var/run/navarch-mesh/bootstrap-relay.json");
        assert!(inject(&Injector::default(), &pod("enabled", "")).unwrap()["spec"]["initContainers"].is_null());
        assert!(inject(&zone, &pod("disabled", "")).unwrap()["spec"]["initContainers"].is_null());
        assert!(
            inject(&zone, &pod("enabled", "hostNetwork: true")).is_err() && inject(&zone, &pod("maybe", "")).is_err()
        );
        assert!(inject(&Injector { relay_image: None, ..zone }, &pod("enabled", "")).is_err());
    }
}
