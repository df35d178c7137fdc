//! Finds the kind that a word means to `kubectl`: `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.

use navarch_manifests::suggest;
use navarch_runtime::{Discovery, Served};

use crate::Error;

/// The kind at the version that the hub prefers.
pub fn resolve<'a>(discovery: &'a Discovery, spelling: &str) -> Result<&'a Served, Error> {
    let found = find_kind(discovery, spelling);
    found.and_then(|it| discovery.preferred(&it.resource.group, &it.resource.kind)).ok_or_else(|| {
        let word = spelling.split('.').next().unwrap_or_default().to_lowercase();
        let names = discovery.served.iter().flat_map(|it| [it.singular.as_str(), &it.resource.plural]);
        let hint = suggest(&word, names.filter(|it| *it != word));
        Error::Argument(format!("the hub serves no kind {spelling:?}{hint}"))
    })
}

/// The kind at the version named, or else the preferred one. Where groups share a name, the first in discovery wins.
pub fn find_kind<'a>(discovery: &'a Discovery, spelling: &str) -> Option<&'a Served> {
    let lowercase = spelling.to_lowercase();
    let (word, qualifier) = lowercase.split_once('.').unwrap_or((&lowercase, ""));
    // A kind of an aggregated API may have no singular name.
    if word.is_empty() {
        return None;
    }
    let in_group = |served: &&Served| {
        let (group, version) = (&served.resource.group, &served.resource.version);
        qualifier.is_empty()
            || qualifier == group
            || qualifier.trim_end_matches('.') == format!("{version}.{group}").trim_end_matches('.')
    };
    let candidates = || discovery.served.iter().filter(in_group);
    let by_name = candidates().find(|it| it.resource.plural == word || it.resource.kind.eq_ignore_ascii_case(word));
    by_name.or_else(|| candidates().find(|it| it.singular == word || it.short_names.iter().any(|it| it == word)))
}
