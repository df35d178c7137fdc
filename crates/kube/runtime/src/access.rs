//! Asks an API server what someone may do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Client, Error};

const API: &str = "/apis/authorization.k8s.io/v1";

/// Someone who has signed in, as admission reviews and certificate requests name them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Action<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    /// Empty for all namespaces, and for a kind that has none.
    pub namespace: &'a str,
}

impl<'a> Action<'a> {
    pub fn everything_in(namespace: &'a str) -> Self {
        Self { verb: "*", group: "*", resource: "*", subresource: "", namespace }
    }

    fn on(self, name: &str) -> Value {
        let mut attributes = json!(self);
        attributes["name"] = name.into();
        attributes
    }
}

impl Client {
    /// Whether this client itself may.
    pub async fn may(&self, action: Action<'_>) -> Result<bool, Error> {
        self.may_with(action, "").await
    }

    /// The same, for the one object of this name.
    pub async fn may_with(&self, action: Action<'_>, name: &str) -> Result<bool, Error> {
        let status = self.review("selfsubjectaccessreviews", json!({"resourceAttributes": action.on(name)})).await?;
        Ok(status["allowed"] == true)
    }

    pub async fn allows(&self, user: &User, action: Action<'_>) -> Result<bool, Error> {
        self.allows_with(user, action, "").await
    }

    /// The same, for the one object of this name.
    pub async fn allows_with(&self, user: &User, action: Action<'_>, name: &str) -> Result<bool, Error> {
        let action = action.on(name);
        let User { username, uid, groups, extra } = user;
        let spec =
            json!({"user": username, "uid": uid, "groups": groups, "extra": extra, "resourceAttributes": action});
        Ok(self.review("subjectaccessreviews", spec).await?["allowed"] == true)
    }

    /// Whether this client may apply objects of any kind in a namespace. An authorizer that cannot list rules is taken
    /// to allow it.
    pub async fn may_apply_in(&self, namespace: &str) -> Result<bool, Error> {
        let status = self.review("selfsubjectrulesreviews", json!({"namespace": namespace})).await?;
        let rules = status["resourceRules"].as_array().into_iter().flatten();
        let mut verbs = rules.flat_map(|rule| rule["verbs"].as_array()).flatten();
        Ok(status["incomplete"] == true || verbs.any(|verb| verb == "patch" || verb == "*"))
    }

    /// The user as whom this client acts.
    pub async fn own_user(&self) -> Result<String, Error> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let review: Value = self.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await?;
        Ok(review["status"]["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
    }

    async fn review(&self, resource: &str, spec: Value) -> Result<Value, Error> {
        Ok(self.post::<Value>(&format!("{API}/{resource}"), &json!({"spec": spec})).await?["status"].take())
    }
}
