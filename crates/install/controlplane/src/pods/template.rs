//! A pod template: navarch's own part as Kubernetes' types, and the user's part as it was written.
//!
//! The user's part stays JSON. Reading it into those types would silently drop a misspelt field, which the API server
//! refuses by name, and any field that is newer than the types.

use k8s_openapi::api::core::v1::{self as core, PodSpec, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

pub struct Pod {
    pub metadata: ObjectMeta,
    /// All but the containers.
    pub spec: PodSpec,
    pub containers: Vec<Container>,
    pub overrides: PodOverrides,
    pub order: Order,
}

pub struct Container {
    pub spec: core::Container,
    pub overrides: ContainerOverrides,
}

/// Fields of a pod's spec. A list is joined to navarch's, an object replaces navarch's, and null changes nothing.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodOverrides {
    pub affinity: Value,
    pub security_context: Value,
    pub tolerations: Value,
    pub topology_spread_constraints: Value,
    pub init_containers: Value,
    pub containers: Value,
    pub volumes: Value,
}

/// The same for a container.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerOverrides {
    pub resources: Value,
    pub security_context: Value,
    pub volume_mounts: Value,
}

/// Where the user's items go in a list.
#[derive(Clone, Copy)]
pub enum Order {
    /// As Kamaji has them.
    UserFirst,
    UserLast,
}

impl Pod {
    /// The `template` of a workload.
    pub fn template(self) -> Value {
        let mut template = json!(PodTemplateSpec { metadata: Some(self.metadata), spec: Some(self.spec) });
        let containers = self.containers.into_iter().map(|Container { spec, overrides }| {
            let mut container = json!(spec);
            overlay(&mut container, json!(overrides), self.order);
            container
        });
        template["spec"]["containers"] = containers.collect();
        overlay(&mut template["spec"], json!(self.overrides), self.order);
        template
    }
}

fn overlay(object: &mut Value, overrides: Value, order: Order) {
    let Value::Object(overrides) = overrides else { return };
    for (field, value) in overrides {
        match value {
            Value::Null => {}
            Value::Array(users) if users.is_empty() => {}
            Value::Array(users) => {
                let own = object[&field].as_array().cloned().unwrap_or_default();
                let lists = match order {
                    Order::UserFirst => [users, own],
                    Order::UserLast => [own, users],
                };
                object[&field] = lists.concat().into();
            }
            value => object[&field] = value,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(overrides: PodOverrides, order: Order, expected: Value) {
        let own = Container {
            spec: core::Container { name: "own".into(), ..Default::default() },
            overrides: ContainerOverrides::default(),
        };
        let pod =
            Pod { metadata: ObjectMeta::default(), spec: PodSpec::default(), containers: vec![own], overrides, order };
        assert_eq!(pod.template()["spec"], expected);
    }

    #[test]
    fn what_the_user_leaves_empty_adds_no_field() {
        let overrides = PodOverrides { volumes: json!([]), ..Default::default() };
        check(overrides, Order::UserLast, json!({"containers": [{"name": "own"}]}));
    }

    #[test]
    fn the_users_items_are_passed_on_as_written() {
        let user = json!({"name": "user", "newerField": true, "resources": {"limits": {"cpu": 1}}});
        let overrides = || PodOverrides { containers: json!([user]), ..Default::default() };
        check(overrides(), Order::UserFirst, json!({"containers": [user, {"name": "own"}]}));
        check(overrides(), Order::UserLast, json!({"containers": [{"name": "own"}, user]}));
    }
}
