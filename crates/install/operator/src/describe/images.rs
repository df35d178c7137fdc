//! Which images a hub runs.

use crate::karmada::Workload;

/// The image of etcd or of a Kubernetes program. `tag` serves where the object gives none.
pub fn kubernetes(workload: &Workload, registry: &str, program: &str, tag: &str) -> String {
    match workload.image_repository.as_str() {
        "" => join(&format!("{registry}/{program}"), &workload.image_tag, tag),
        repository => join(repository, &workload.image_tag, tag),
    }
}

/// The user's own image for navarch. A tag alone names a release of Karmada, as does its image in any mirror.
pub fn navarch(workload: &Workload, operators: &str) -> Option<String> {
    let name = last_segment(&workload.image_repository).split([':', '@']).next().unwrap_or_default();
    let is_own = !["", "karmada-controller-manager"].contains(&name);
    is_own.then(|| join(&workload.image_repository, &workload.image_tag, tag_of(operators).unwrap_or_default()))
}

/// An image's tag, or else its digest.
pub fn version_of(image: &str) -> Option<&str> {
    tag_of(image).or(image.split_once('@').map(|(_, digest)| digest))
}

pub fn tag_of(image: &str) -> Option<&str> {
    last_segment(image).split('@').next()?.split_once(':').map(|(_, tag)| tag)
}

fn join(repository: &str, tag: &str, default_tag: &str) -> String {
    match (tag, default_tag) {
        ("", "") => repository.to_owned(),
        ("", _) if version_of(repository).is_some() => repository.to_owned(),
        ("", tag) | (tag, _) => format!("{repository}:{tag}"),
    }
}

/// What is before it may hold a port, which is no tag.
fn last_segment(image: &str) -> &str {
    image.rsplit('/').next().unwrap_or(image)
}
