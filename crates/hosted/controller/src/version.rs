//! Kubernetes versions, and which changes of version are safe.

use std::str::FromStr;

/// The newest Kubernetes 1.x whose flags and kubeadm objects are known here.
pub const NEWEST_MINOR: u32 = 36;

/// Of a version 1.x.y, only the x matters to anything but the images' tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub minor: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0:?} is not a Kubernetes version; write one such as v1.34.3")]
    Malformed(String),
    #[error("cannot downgrade from 1.{from} to 1.{to}")]
    Downgrade { from: u32, to: u32 },
    #[error("cannot skip a minor version from 1.{from} to 1.{to}; upgrade to 1.{} first, and wait until it is installed", from + 1)]
    Skip { from: u32, to: u32 },
}

impl FromStr for Version {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let bare = text.strip_prefix('v').unwrap_or(text);
        let (numbers, suffix) = bare.split_once('-').unwrap_or((bare, ""));
        let fits_a_tag = suffix.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        match *Vec::from_iter(numbers.split('.').map(number)) {
            [Some(1), Some(minor), Some(_)] if fits_a_tag => Ok(Self { minor }),
            _ => Err(Refusal::Malformed(text.to_owned())),
        }
    }
}

impl Version {
    /// Checks the step to this version from `earlier`. Any step from no known version is allowed.
    pub fn follows(self, earlier: &str) -> Result<Self, Refusal> {
        match earlier.parse::<Self>().map(|earlier| (earlier.minor, self.minor)) {
            Ok((from, to)) if to < from => Err(Refusal::Downgrade { from, to }),
            Ok((from, to)) if to - from > 1 => Err(Refusal::Skip { from, to }),
            _ => Ok(self),
        }
    }
}

/// What to tell the author of a version that is newer than the known ones.
pub fn warning(version: &str) -> Option<String> {
    let minor = version.parse::<Version>().ok().filter(|it| it.minor > NEWEST_MINOR)?.minor;
    Some(format!(
        "this navarch knows Kubernetes up to 1.{NEWEST_MINOR}, and runs 1.{minor} with the same flags; if its pods do \
         not start, upgrade navarch"
    ))
}

/// As kubeadm and the official images' tags spell it.
pub fn with_v(version: &str) -> String {
    format!("v{}", version.trim_start_matches('v'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(from: &str, to: &str, expected: Result<u32, Refusal>) {
        assert_eq!(to.parse::<Version>().and_then(|to| to.follows(from)).map(|it| it.minor), expected);
    }

    #[test]
    fn the_minor_version_stays_or_rises_by_one() {
        check("", "v1.30.0", Ok(30));
        check("v1.33.5", "1.33.1", Ok(33));
        check("1.33.5", "v1.34.0-rc.1", Ok(34));
        check("v1.34.0", "v1.33.9", Err(Refusal::Downgrade { from: 34, to: 33 }));
        check("v1.32.0", "v1.34.0", Err(Refusal::Skip { from: 32, to: 34 }));
        check("v1.36.0", "v1.37.0", Ok(37));
    }

    #[test]
    fn only_a_version_beyond_the_known_ones_draws_a_warning() {
        assert_eq!(warning(&format!("v1.{NEWEST_MINOR}.9")), None);
        assert!(warning("1.99.0").unwrap().contains("runs 1.99 with"));
    }

    #[test]
    fn other_text_is_no_version() {
        for text in ["", "latest", "v1.34", "v2.0.0", "v1.34.3.1", "v1.+34.3", "v1.34.3-a b", "v1.99999999999.0"] {
            check("", text, Err(Refusal::Malformed(text.into())));
        }
    }
}
