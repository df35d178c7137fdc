//! The kinds and namespaces that are never propagated, each with a reason that can be reported.

use navarch_api::{Gvk, keys};
use regex::{Regex, RegexBuilder};
use serde::Serialize;

use crate::Template;

/// The value of `--skipped-propagating-namespaces` when none is given.
pub const DEFAULT_SKIPPED_NAMESPACES: &str = "kube-.*";

const OWN_GROUPS: [&str; 9] =
    ["apps", "autoscaling", "cluster", "config", "networking", "policy", "remedy", "search", "work"];

/// What is left on the hub whatever the policies say.
#[derive(Debug, Clone)]
pub struct Skips {
    apis: Vec<SkippedApi>,
    namespaces: Vec<(String, Regex)>,
}

/// Why an object is not propagated.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum Skip {
    #[error("objects of this kind describe the hub itself and are never propagated")]
    HubApi,
    #[error("its API matches {rule:?} in --skipped-propagating-apis")]
    SkippedApi { rule: String },
    #[error("namespace {namespace} is reserved for the hub")]
    ReservedNamespace { namespace: String },
    #[error("namespace {namespace} matches {pattern:?} in --skipped-propagating-namespaces")]
    SkippedNamespace { namespace: String, pattern: String },
    #[error("it holds the hub's own authentication settings")]
    HubAuthentication,
    #[error("it is the hub's own, and leads to navarch; apply the add-on's APIService over it")]
    HubApiService,
    #[error("it holds the kubeconfig of a member, as navarch.io/join or navarch.io/join-admitted says")]
    JoinSecret,
    #[error("it is managed by {owner}, as its label resourcetemplate.karmada.io/claimed-by says")]
    ClaimedElsewhere { owner: String },
}

/// A flag value that [`Skips::new`] cannot use.
#[derive(Debug, thiserror::Error)]
pub enum SkipsError {
    #[error("cannot skip API {0:?}: write GROUP, GROUP/VERSION, GROUP/VERSION/Kind,Kind or v1/Kind,Kind")]
    Api(String),
    #[error("cannot skip namespaces {pattern:?}: {source}")]
    Namespace { pattern: String, source: regex::Error },
}

impl Skips {
    /// Takes the `;`-separated APIs and the namespace patterns. A pattern must match a whole name.
    pub fn new(apis: &str, namespaces: &[impl AsRef<str>]) -> Result<Self, SkipsError> {
        let apis = apis.split(';').map(str::trim).filter(|rule| !rule.is_empty()).map(SkippedApi::parse);
        let namespaces = namespaces.iter().map(|pattern| {
            let pattern = pattern.as_ref().to_owned();
            // Compiling takes stack for each level.
            let compile = |text: &str| RegexBuilder::new(text).nest_limit(50).build();
            match compile(&pattern).and_then(|_| compile(&format!("^(?:{pattern})$"))) {
                Ok(regex) => Ok((pattern, regex)),
                Err(source) => Err(SkipsError::Namespace { pattern, source }),
            }
        });
        Ok(Self { apis: apis.collect::<Result<_, _>>()?, namespaces: namespaces.collect::<Result<_, _>>()? })
    }

    /// Why this object is not propagated, if it is not.
    pub fn template(&self, template: &Template) -> Option<Skip> {
        let namespace = template.namespace.as_deref();
        let authentication = (template.gvk.kind.as_str(), namespace, template.name.as_str())
            == ("ConfigMap", Some("kube-system"), "extension-apiserver-authentication");
        // The annotation outlasts the label, so that a cluster's leaving does not spread its kubeconfig.
        let joins = template.labels.get(keys::label::JOIN).is_some_and(|value| value == "true")
            || template.annotations.get(keys::annotation::JOIN_ADMITTED).is_some();
        let is_hubs_own = template.labels.get(keys::label::SYSTEM).is_some_and(|value| value == "true");
        let owner = template
            .labels
            .get(keys::label::CLAIMED_BY)
            .filter(|owner| !owner.is_empty() && !template.is_claimed_by_service());
        self.api(&template.gvk)
            .or_else(|| self.namespace(namespace?))
            .or(authentication.then_some(Skip::HubAuthentication))
            .or((is_hubs_own && template.gvk.kind == "APIService").then_some(Skip::HubApiService))
            .or((joins && template.gvk.kind == "Secret").then_some(Skip::JoinSecret))
            .or_else(|| Some(Skip::ClaimedElsewhere { owner: owner?.clone() }))
    }

    /// Why no object of this kind is propagated, if none is.
    pub fn api(&self, gvk: &Gvk) -> Option<Skip> {
        let (group, version, kind) = (gvk.group.as_str(), gvk.version.as_str(), gvk.kind.as_str());
        let own = group.strip_suffix(".karmada.io").is_some_and(|prefix| OWN_GROUPS.contains(&prefix));
        let own = own || group == navarch_api::rollout::GROUP;
        if own || matches!((group, kind), ("events.k8s.io" | "coordination.k8s.io", _) | ("", "Event")) {
            return Some(Skip::HubApi);
        }
        let api = self.apis.iter().find(|api| api.covers(group, version, kind))?;
        Some(Skip::SkippedApi { rule: api.rule.clone() })
    }

    /// Why nothing in this namespace is propagated, if nothing is.
    pub fn namespace(&self, name: &str) -> Option<Skip> {
        if keys::namespace::is_reserved(name) {
            return Some(Skip::ReservedNamespace { namespace: name.to_owned() });
        }
        let (pattern, _) = self.namespaces.iter().find(|(_, regex)| regex.is_match(name))?;
        Some(Skip::SkippedNamespace { namespace: name.to_owned(), pattern: pattern.clone() })
    }
}

impl Default for Skips {
    fn default() -> Self {
        Self::new("", &[DEFAULT_SKIPPED_NAMESPACES]).expect("the default pattern is a valid regular expression")
    }
}

#[derive(Debug, Clone)]
struct SkippedApi {
    rule: String,
    group: String,
    version: Option<String>,
    kinds: Vec<String>,
}

impl SkippedApi {
    fn parse(rule: &str) -> Result<Self, SkipsError> {
        let parts: Vec<&str> = rule.split('/').collect();
        let (group, version, kinds) = match parts[..] {
            _ if parts.contains(&"") => return Err(SkipsError::Api(rule.to_owned())),
            ["v1"] => ("", Some("v1"), None),
            ["v1", kinds] => ("", Some("v1"), Some(kinds)),
            [group] => (group, None, None),
            [group, version] => (group, Some(version), None),
            [group, version, kinds] => (group, Some(version), Some(kinds)),
            _ => return Err(SkipsError::Api(rule.to_owned())),
        };
        let kinds = kinds.into_iter().flat_map(|kinds| kinds.split(',')).map(|kind| kind.trim().to_owned()).collect();
        Ok(Self { rule: rule.to_owned(), group: group.to_owned(), version: version.map(str::to_owned), kinds })
    }

    fn covers(&self, group: &str, version: &str, kind: &str) -> bool {
        self.group == group
            && self.version.as_deref().is_none_or(|own| own == version)
            && (self.kinds.is_empty() || self.kinds.iter().any(|own| own == kind))
    }
}
