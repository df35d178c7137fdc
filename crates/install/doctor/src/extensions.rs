//! Webhooks and APIs that the hub calls in vain, and that so block its writes or the deletion of its namespaces.

use navarch_api::members_only::{self, LABEL};
use navarch_hub::hub::{API_SERVICE, apis};
use navarch_membership::services;
use navarch_runtime::{Client, Error, Key, Resource, Scope};
use serde_json::Value;

use crate::{Check, Finding};

pub async fn all(hub: &Client) -> Vec<Finding> {
    match obstacles(hub).await {
        Ok(found) if found.is_empty() => vec![Check::Extensions.ok("no webhook or APIService is in the hub's way")],
        Ok(found) => found,
        Err(error) => vec![Check::Extensions.refused(&error, "check the API server's log")],
    }
}

async fn obstacles(hub: &Client) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for resource in [Resource::VALIDATING_WEBHOOKS, Resource::MUTATING_WEBHOOKS, Resource::API_SERVICES, Resource::CRDS]
    {
        for mut object in hub.list::<Value>(&resource, &Scope::all()).await? {
            let name = Key::of(&object).name;
            if (members_only::is_marked(&object) && members_only::can_be_silenced(&object))
                || (name == API_SERVICE || apis::leads_to_navarch(&object))
            {
                continue;
            }
            if let Some(Value::Array(hooks)) = object.get_mut("webhooks") {
                hooks.retain(|hook| hook["failurePolicy"] != "Ignore");
            }
            let fix = format!(
                "if it is for the members, select it with a ClusterPropagationPolicy, or label it {LABEL}=true; or else delete it"
            );
            let (kind, is_crd) = (&resource.kind, resource == Resource::CRDS);
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            if let Some(down) = conditions.find(|it| it["type"] == "Available" && it["status"] == "False") {
                let why = down["message"].as_str().unwrap_or_default();
                findings.push(
                    Check::Extensions.failed(format!("{kind} {name} keeps namespaces from being deleted: {why}"), fix),
                );
            } else if let Some(service) = services::unreachable(hub, members_only::services(&object)).await? {
                let message = format!("{kind} {name} calls Service {service}, which leads nowhere on the hub");
                findings.push(match is_crd {
                    true => Check::Extensions.warning(message, "write its objects only at the version that it stores"),
                    false => Check::Extensions.failed(message, fix),
                });
            }
        }
    }
    for name in apis::names().into_iter().filter(|name| name != API_SERVICE) {
        if hub.get::<Value>(&Resource::API_SERVICES, &Key::cluster(&name)).await?.is_none() {
            let message = format!("APIService {name} is missing, so the hub does not serve that API");
            findings.push(Check::Extensions.warning(message, crate::hub::REINSTALL));
        }
    }
    Ok(findings)
}
