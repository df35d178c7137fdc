//! Helm's and Argo CD's hooks: objects that the tool makes anew at some event, and waits for.

use navarch_api::tracking::HELM_HOOK;
use serde_json::Value;

const ARGO_CD_HOOK: &str = "argocd.argoproj.io/hook";

pub struct Hook<'a> {
    /// The annotation that makes it one, and its value.
    pub key: &'static str,
    pub value: &'a str,
    object: &'a Value,
}

impl<'a> Hook<'a> {
    /// Argo CD runs Helm's hooks too, but only where an object has none of its own.
    pub fn of(object: &'a Value) -> Option<Self> {
        let annotations = &object["metadata"]["annotations"];
        [ARGO_CD_HOOK, HELM_HOOK]
            .into_iter()
            .find_map(|key| Some(Self { key, value: annotations[key].as_str()?, object }))
    }

    pub fn tool(&self) -> &'static str {
        if self.key == HELM_HOOK { "Helm" } else { "Argo CD" }
    }

    pub fn events(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        split(self.value)
    }

    pub fn runs_on_upgrade(&self) -> bool {
        self.events().any(|event| matches!(event, "pre-upgrade" | "post-upgrade" | "PreSync" | "Sync" | "PostSync"))
    }

    pub fn runs_on_install(&self) -> bool {
        self.events().any(|event| matches!(event, "pre-install" | "post-install"))
    }

    /// Whether it is deleted once it has run, so that its absence from the hub means nothing.
    pub fn leaves_no_trace(&self) -> bool {
        let policy = &self.object["metadata"]["annotations"][format!("{}-delete-policy", self.key)];
        split(policy.as_str().unwrap_or_default()).any(|when| matches!(when, "hook-succeeded" | "HookSucceeded"))
            || !self.object["spec"]["ttlSecondsAfterFinished"].is_null()
    }
}

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}
