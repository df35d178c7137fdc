//! A Namespace, and what its annotations ask of the hub.

use navarch_api::keys::annotation;
use navarch_api::shared_work::Sharing;
use serde_json::Value;

use super::template::StoredTemplate;
use crate::allowed::AllowedClusters;

const SWITCHES: [&str; 2] = [annotation::SUCCESS_EVENTS, annotation::FOLLOW_AUTOSCALERS];

pub struct StoredNamespace {
    pub template: StoredTemplate,
    pub allowed: AllowedClusters,
    /// `None` if it sets none, or no number.
    pub(crate) removal_limit: Option<usize>,
    pub(crate) sharing: Sharing,
    /// Those of [`SWITCHES`] that it sets.
    switches: Vec<(&'static str, bool)>,
}

impl StoredNamespace {
    pub fn new(object: Value) -> Self {
        let annotations = &object["metadata"]["annotations"];
        let allowed = AllowedClusters::parse(annotations[annotation::ALLOWED_CLUSTERS].as_str());
        let switch = |key: &'static str| Some((key, annotations[key].as_str()? == "true"));
        let switches = SWITCHES.into_iter().filter_map(switch).collect();
        let removal_limit = annotations[annotation::REMOVAL_LIMIT].as_str().and_then(|text| text.trim().parse().ok());
        let sharing = annotations[annotation::SHARE_WORKS].as_str().and_then(|it| it.parse().ok()).unwrap_or_default();
        Self { template: StoredTemplate::new(object), allowed, removal_limit, sharing, switches }
    }

    pub fn name(&self) -> &str {
        &self.template.facts.name
    }

    /// `None` if it does not say.
    pub(crate) fn switch(&self, annotation: &str) -> Option<bool> {
        self.switches.iter().find(|(key, _)| *key == annotation).map(|(_, is_on)| *is_on)
    }
}
