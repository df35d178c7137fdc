//! Edits one part of `registry/repository:tag@digest`. Nothing is defaulted, and the other parts are kept.

use std::sync::LazyLock;

use navarch_api::overrides::{ImageComponent, ImageOverrider, OverriderOperator};
use regex::Regex;

const TAG: &str = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}";
const DIGEST: &str = "[A-Za-z][A-Za-z0-9]*(?:[-_+.][A-Za-z][A-Za-z0-9]*)*:[0-9A-Fa-f]{32,}";

static IS_TAG: LazyLock<Regex> = LazyLock::new(|| whole(TAG));
static IS_DIGEST: LazyLock<Regex> = LazyLock::new(|| whole(DIGEST));
static IS_REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let label = "[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?";
    let registry = format!(r"(?:{label}(?:\.{label})*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?");
    let word = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    whole(&format!("(?:{registry}/)?{word}(?:/{word})*(?::{TAG})?(?:@{DIGEST})?"))
});

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^{pattern}$")).expect("the pattern is valid")
}

pub(super) enum Edit {
    Changed(String),
    InvalidTag,
    InvalidImage,
}

pub(super) fn edit(reference: &str, overrider: &ImageOverrider) -> Edit {
    if !IS_REFERENCE.is_match(reference) {
        return Edit::InvalidImage;
    }
    let mut image = Image::split(reference);
    let old = match overrider.component {
        ImageComponent::Registry => image.registry,
        ImageComponent::Repository => image.repository,
        ImageComponent::Tag if image.tag.is_empty() => image.digest,
        ImageComponent::Tag => image.tag,
    };
    let new = match overrider.operator {
        OverriderOperator::Add => format!("{old}{}", overrider.value),
        OverriderOperator::Replace => overrider.value.clone(),
        OverriderOperator::Remove => String::new(),
    };
    match overrider.component {
        ImageComponent::Registry => image.registry = &new,
        ImageComponent::Repository => image.repository = &new,
        // The old digest would pin the old image whatever the new tag says.
        ImageComponent::Tag if overrider.operator == OverriderOperator::Remove || IS_TAG.is_match(&new) => {
            (image.tag, image.digest) = (&new, "");
        }
        ImageComponent::Tag if IS_DIGEST.is_match(&new) => (image.tag, image.digest) = ("", &new),
        ImageComponent::Tag => return Edit::InvalidTag,
    }
    Edit::Changed(image.join())
}

/// An absent part is empty.
struct Image<'a> {
    registry: &'a str,
    repository: &'a str,
    tag: &'a str,
    digest: &'a str,
}

impl<'a> Image<'a> {
    fn split(reference: &'a str) -> Self {
        let (rest, digest) = reference.split_once('@').unwrap_or((reference, ""));
        let is_registry = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, rest) = rest.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or(("", rest));
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, ""));
        Self { registry, repository, tag, digest }
    }

    fn join(&self) -> String {
        let Self { registry, repository, tag, digest } = *self;
        let sign = |sign, part: &str| if part.is_empty() { "" } else { sign };
        [registry, sign("/", registry), repository, sign(":", tag), tag, sign("@", digest), digest].concat()
    }
}
