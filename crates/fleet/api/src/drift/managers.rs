//! Who is behind each entry of `managedFields`. An entry has only a client's name for itself, so that decides.

use navarch_object::FIELD_MANAGER;
use serde::Deserialize;
use serde_json::Value;

use crate::Time;
use crate::keys::{annotation, label};

/// Kubernetes, its distributions, and the name that kubebuilder gives to every program.
const CONTROLLERS: [&str; 10] =
    ["kube-apiserver", "kube-scheduler", "kubelet", "k3s", "rke2", "k0s", "kubelite", "rancher", "manager", "Reloader"];
const CONTROLLER_WORDS: [&str; 6] = ["controller", "operator", "injector", "autoscaler", "openshift", "cert-manager"];
/// Besides `kubectl`. A browser is `Mozilla`, Lens `node-fetch`, and Python's client `OpenAPI-Generator`.
const TOOLS: [&str; 11] = [
    "oc",
    "helm",
    "k9s",
    "curl",
    "dashboard",
    "headlamp",
    "Mozilla",
    "node-fetch",
    "OpenAPI-Generator",
    "Terraform",
    "HashiCorp",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// navarch, or Karmada before it.
    Hub,
    Controller,
    /// A tool that people use.
    Person,
    /// It may be either, so what it sets is reported and never removed.
    Other,
}

pub(super) struct Manager<'a> {
    pub name: &'a str,
    pub role: Role,
    pub time: Option<Time>,
    pub fields: &'a Value,
    /// Among the object's entries.
    pub position: usize,
}

/// The earliest first.
pub(super) fn managers(live: &Value) -> Vec<Manager<'_>> {
    let entries = live["metadata"]["managedFields"].as_array().map_or(&[][..], Vec::as_slice);
    let time = |entry: &Value| Time::deserialize(&entry["time"]).ok();
    // Karmada writes objects whole, so it answers for all that was there at its last write.
    let last_whole = entries.iter().filter(|entry| is_karmadas(entry)).filter_map(time).max();
    let mut managers = Vec::new();
    for (position, entry) in entries.iter().enumerate().filter(|(_, entry)| entry["subresource"] != "status") {
        let name = entry["manager"].as_str().unwrap_or_default();
        let reports_status = entries.iter().any(|other| other["manager"] == name && other["subresource"] == "status");
        let is_inherited = is_karmadas(entry) || (last_whole.is_some() && time(entry) < last_whole);
        let role = if name == FIELD_MANAGER || name == "before-first-apply" || is_inherited {
            Role::Hub
        } else if is_tool(name) {
            Role::Person
        } else if reports_status || is_controller(name, entry["subresource"].as_str().unwrap_or_default()) {
            Role::Controller
        } else {
            Role::Other
        };
        managers.push(Manager { name, role, time: time(entry), fields: &entry["fieldsV1"], position });
    }
    managers.sort_by_key(|manager| manager.time);
    managers
}

fn is_tool(manager: &str) -> bool {
    manager.starts_with("kubectl") || TOOLS.contains(&manager)
}

/// Whether an entry is a controller's on its face. Autoscalers go by many names, and all write a subresource.
pub fn is_controller(manager: &str, subresource: &str) -> bool {
    !is_tool(manager)
        && (!subresource.is_empty()
            || CONTROLLERS.contains(&manager)
            || CONTROLLER_WORDS.iter().any(|word| manager.contains(word)))
}

/// Whether an entry is that of Karmada's controller manager or agent. The name is their program's, so one that was
/// renamed is known by the keys that only a hub writes, and that `kubectl rollout undo` brings back.
pub fn is_karmadas(entry: &Value) -> bool {
    let holds = |part: &str, key: &str| entry["fieldsV1"]["f:metadata"][part].get(format!("f:{key}")).is_some();
    let name = entry["manager"].as_str().unwrap_or_default();
    entry["operation"] == "Update"
        && entry["subresource"].is_null()
        && !is_tool(name)
        && ![FIELD_MANAGER, "kube-controller-manager", "kube-scheduler", "kubelet"].contains(&name)
        && (name.starts_with("karmada-")
            || holds("f:labels", label::WORK_ID)
            || holds("f:annotations", annotation::TEMPLATE_GENERATION))
}
