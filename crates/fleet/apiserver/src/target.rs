//! What a request to a Kubernetes API is about, by its path and its query.

use url::form_urlencoded;

/// A collection or an object. Its parts are still percent-encoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub api_version: String,
    /// Empty for all namespaces, and for a kind that has none.
    pub namespace: String,
    pub plural: String,
    /// Empty for a collection.
    pub name: String,
    pub has_subresource: bool,
    /// The path has the older form of a watch, as in `/api/v1/watch/pods`.
    pub is_watch: bool,
}

impl Target {
    /// `None` for discovery, the version and the like.
    pub fn of(path: &str) -> Option<Self> {
        let parts = Vec::from_iter(path.trim_matches('/').split('/'));
        let (api_version, rest) = match &parts[..] {
            ["api", version, rest @ ..] => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (is_watch, rest) = match rest {
            ["watch", rest @ ..] => (true, rest),
            rest => (false, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, inner, ..] if !matches!(*inner, "status" | "finalize") => {
                (*namespace, &rest[2..])
            }
            rest => ("", rest),
        };
        let (plural, name) = (rest.first()?.to_string(), rest.get(1).copied().unwrap_or_default().to_owned());
        Some(Self { api_version, namespace: namespace.into(), plural, name, has_subresource: rest.len() > 2, is_watch })
    }

    /// The path of the collection, or of the object without any subresource, in `namespace`.
    pub fn path_in(&self, namespace: &str) -> String {
        let Self { api_version, plural, name, .. } = self;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let place = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("/{root}/{api_version}{place}/{plural}/{name}").trim_end_matches('/').to_owned()
    }
}

/// Of a parameter that is given twice, the first counts.
#[derive(Clone, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn of(uri: &http::Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    /// Empty if it is not given.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(it, _)| it == name).map_or("", |(_, value)| value)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.0.iter().any(|(it, _)| it == name) && !matches!(&*self.get(name).to_lowercase(), "false" | "0")
    }

    /// Only the parameters that mean the same in every cluster.
    pub fn shared(&self) -> Self {
        const SHARED: [&str; 4] = ["labelSelector", "fieldSelector", "metricLabelSelector", "includeObject"];
        Self(self.0.iter().filter(|(name, _)| SHARED.contains(&name.as_str())).cloned().collect())
    }

    /// An empty value leaves the parameter out.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.retain(|(it, _)| it != name);
        self.0.extend(Some((name.to_owned(), value.to_string())).filter(|(_, value)| !value.is_empty()));
        self
    }

    pub fn after(&self, path: &str) -> String {
        format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_a_server_a_collection_or_an_object() {
        for (path, expected) in [
            ("/version", None),
            ("/apis/apps/v1", None),
            ("/api/v1/namespaces", Some(("/api/v1/namespaces", "", false))),
            ("/apis/apps/v1/namespaces/a/deployments/", Some(("/apis/apps/v1/namespaces/a/deployments", "", false))),
            ("/api/v1/watch/namespaces/a/pods", Some(("/api/v1/namespaces/a/pods", "", false))),
            ("/api/v1/namespaces/a/finalize", Some(("/api/v1/namespaces/a", "a", true))),
            ("/api/v1/namespaces/a/pods/b/log", Some(("/api/v1/namespaces/a/pods/b", "b", true))),
            ("/api/v1/nodes/a", Some(("/api/v1/nodes/a", "a", false))),
        ] {
            let found = Target::of(path).map(|it| (it.path_in(&it.namespace), it.name, it.has_subresource));
            assert_eq!(found.as_ref().map(|(path, name, sub)| (&**path, &**name, *sub)), expected, "{path}");
        }
    }
}
