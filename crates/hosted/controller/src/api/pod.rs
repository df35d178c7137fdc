//! The parts of a pod's spec that a tenant passes on to its pods.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::util::intstr;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::object::given;

/// An object that is too large to spell out here. Admission has the API server check it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FreeForm(pub Map<String, Value>);

impl JsonSchema for FreeForm {
    fn schema_name() -> Cow<'static, str> {
        "FreeForm".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object"})
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IntOrString(pub Value);

impl IntOrString {
    /// `None` if it is unset. A number that does not fit becomes text, which the API server refuses.
    pub(crate) fn typed(&self) -> Option<intstr::IntOrString> {
        Deserialize::deserialize(&self.0).unwrap_or_else(|_| Some(intstr::IntOrString::String(self.0.to_string())))
    }
}

impl JsonSchema for IntOrString {
    fn schema_name() -> Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

record! {
    /// A container's requests and limits.
    pub struct Resources {
        /// The most that it may use.
        pub limits: BTreeMap<String, IntOrString>,
        /// What is reserved for it.
        pub requests: BTreeMap<String, IntOrString>,
        /// The pod's resource claims that it uses.
        pub claims: Vec<Claim>,
    }

    /// A resource claim of the pod.
    pub struct Claim {
        /// The claim's name in the pod.
        pub name: String,
        /// One request of the claim. By default, all.
        pub request: String,
    }

    /// Lets a pod run on nodes with a taint.
    pub struct Toleration {
        /// The taint's key. An empty one matches all.
        pub key: String,
        /// Equal or Exists.
        pub operator: String,
        /// The taint's value.
        pub value: String,
        /// The taint's effect. An empty one matches all.
        pub effect: String,
        /// How long a pod stays after a NoExecute taint appears.
        pub toleration_seconds: Option<i64>,
    }

    /// Where a container sees a volume.
    #[schemars(extend("required" = ["name", "mountPath"]))]
    pub struct VolumeMount {
        /// The volume's name.
        pub name: String,
        /// The path in the container.
        pub mount_path: String,
        /// How mounts pass between the host and the container.
        pub mount_propagation: String,
        /// Forbid writing.
        pub read_only: bool,
        /// Whether that extends to mounts below this one.
        pub recursive_read_only: String,
        /// The part of the volume to mount.
        pub sub_path: String,
        /// The same, with environment variables expanded.
        pub sub_path_expr: String,
    }

    /// A container's security settings.
    pub struct SecurityContext {
        /// Whether a process may gain more privileges than its parent.
        pub allow_privilege_escalation: Option<bool>,
        /// The Linux capabilities to add and drop.
        pub capabilities: Option<Capabilities>,
        /// Run with the host's privileges.
        pub privileged: Option<bool>,
        /// How /proc is masked.
        pub proc_mount: String,
        /// Forbid writing to the image's file system.
        pub read_only_root_filesystem: Option<bool>,
        /// The settings that a whole pod can have too.
        #[serde(flatten)]
        pub process: ProcessSecurity,
    }

    /// A pod's security settings.
    pub struct PodSecurityContext {
        /// The group that owns the volumes.
        pub fs_group: Option<i64>,
        /// When the volumes' ownership is changed.
        pub fs_group_change_policy: String,
        /// How the volumes get their SELinux label.
        pub se_linux_change_policy: String,
        /// Further groups of the processes.
        pub supplemental_groups: Vec<i64>,
        /// Whether the image's groups are added to those.
        pub supplemental_groups_policy: String,
        /// Kernel parameters of the pod's namespaces.
        pub sysctls: Vec<Sysctl>,
        /// The settings that a container can override.
        #[serde(flatten)]
        pub process: ProcessSecurity,
    }

    pub struct ProcessSecurity {
        /// The user ID of the processes.
        pub run_as_user: Option<i64>,
        /// Their group ID.
        pub run_as_group: Option<i64>,
        /// Refuse to start as root.
        pub run_as_non_root: Option<bool>,
        /// The AppArmor profile.
        pub app_armor_profile: Option<Profile>,
        /// The seccomp profile.
        pub seccomp_profile: Option<Profile>,
        /// The SELinux context.
        pub se_linux_options: Option<SeLinux>,
        /// Settings for Windows nodes.
        pub windows_options: Option<Windows>,
    }

    /// Linux capabilities.
    pub struct Capabilities {
        /// Those to add.
        pub add: Vec<String>,
        /// Those to drop.
        pub drop: Vec<String>,
    }

    /// A confinement profile.
    pub struct Profile {
        /// RuntimeDefault, Localhost or Unconfined.
        #[serde(rename = "type")]
        pub type_: String,
        /// The profile on the node, for the type Localhost.
        pub localhost_profile: String,
    }

    /// An SELinux context.
    pub struct SeLinux {
        /// Its user.
        pub user: String,
        /// Its role.
        pub role: String,
        /// Its type.
        #[serde(rename = "type")]
        pub type_: String,
        /// Its level.
        pub level: String,
    }

    /// Settings for Windows nodes.
    pub struct Windows {
        /// The content of a managed service account's credential spec.
        pub gmsa_credential_spec: String,
        /// The name of such a spec.
        pub gmsa_credential_spec_name: String,
        /// Run as a process of the host.
        pub host_process: Option<bool>,
        /// The user of the processes.
        pub run_as_user_name: String,
    }

    /// A kernel parameter.
    pub struct Sysctl {
        /// Its name.
        pub name: String,
        /// Its value.
        pub value: String,
    }
}

impl From<&Toleration> for core::Toleration {
    fn from(toleration: &Toleration) -> Self {
        Self {
            key: given(&toleration.key).cloned(),
            operator: given(&toleration.operator).cloned(),
            value: given(&toleration.value).cloned(),
            effect: given(&toleration.effect).cloned(),
            toleration_seconds: toleration.toleration_seconds,
        }
    }
}
