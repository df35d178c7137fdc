//! What a policy asks to be done about drift. Its two annotations pass to its bindings, and from there to their Works.

use super::path::{Path, is_plain};
use crate::keys::annotation::{DRIFT, DRIFT_IGNORE};
use crate::validate::Field;

const MOST_PATHS: usize = 64;

/// The most cautious first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Report,
    #[default]
    Repair,
    RemoveAdditions,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Report => "report",
            Self::Repair => "repair",
            Self::RemoveAdditions => "remove-additions",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Report, Self::Repair, Self::RemoveAdditions].into_iter().find(|mode| mode.as_str() == text)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub mode: Mode,
    /// Each is the labels of a path's steps, of which `*` stands for any.
    ignored: Vec<Vec<String>>,
}

impl Rules {
    pub const ANNOTATIONS: [&str; 2] = [DRIFT, DRIFT_IGNORE];

    /// From the values of [`Self::ANNOTATIONS`]. `None` if there is neither. What cannot be read was meant to spare
    /// something, so it makes the rules only report.
    pub fn of([mode, ignored]: [Option<&str>; 2]) -> Option<Self> {
        mode.or(ignored)?;
        let (mode, ignored) = (mode.map_or(Some(Mode::Repair), Mode::parse), patterns(ignored.unwrap_or_default()));
        Some(match (mode, ignored) {
            (Some(mode), Ok(ignored)) => Self { mode, ignored },
            _ => Self { mode: Mode::Report, ignored: Vec::new() },
        })
    }

    pub(crate) fn validate_mode(root: &Field, mode: Option<&str>) {
        if let Some(mode) = mode.filter(|mode| Mode::parse(mode).is_none()) {
            root.at(&format!("metadata.annotations[{DRIFT}]"))
                .report(format_args!("{mode:?} is not a mode; write repair, report or remove-additions"));
        }
    }

    pub(crate) fn validate(root: &Field, [mode, ignored]: [Option<&str>; 2]) {
        Self::validate_mode(root, mode);
        let field = root.at(&format!("metadata.annotations[{DRIFT_IGNORE}]"));
        match patterns(ignored.unwrap_or_default()) {
            Ok(all) if all.len() > MOST_PATHS => {
                field.report(format_args!("has more than {MOST_PATHS} paths; name their parents instead"));
            }
            Ok(_) => {}
            Err(path) => field.report(format_args!(
                "{path:?} is not a path; write paths as `navarch drift` prints them, separated by commas, such as \
                 spec.replicas, spec.template.spec.containers[NAME].image (or [*]) or metadata.labels[\"example.com/team\"]"
            )),
        }
    }

    /// Whether the path is ignored, or lies in one that is.
    pub fn ignores(&self, path: &Path) -> bool {
        self.ignored.iter().any(|pattern| pattern.len() <= path.0.len() && agree(pattern, path))
    }

    /// Whether something within the path is ignored.
    pub fn ignores_part_of(&self, path: &Path) -> bool {
        let is_named = |pattern: &[String]| path.0.len().checked_sub(1).is_some_and(|last| pattern[last] != "*");
        self.ignored.iter().any(|pattern| pattern.len() > path.0.len() && agree(pattern, path) && is_named(pattern))
    }
}

fn agree(pattern: &[String], path: &Path) -> bool {
    pattern.iter().zip(&path.0).all(|(label, step)| label == "*" || *label == step.label())
}

fn is_named_list(field: &impl AsRef<str>) -> bool {
    ["containers", "initContainers", "volumes"].contains(&field.as_ref())
}

/// The error is the text that is no path.
pub(super) fn patterns(text: &str) -> Result<Vec<Vec<String>>, &str> {
    let paths = text.split([',', '\n']).map(str::trim).filter(|path| !path.is_empty());
    paths.map(|path| pattern(path).ok_or(path)).collect()
}

fn pattern(path: &str) -> Option<Vec<String>> {
    let (mut labels, dotted) = (Vec::new(), format!(".{}", path.strip_prefix('.').unwrap_or(path)));
    let mut rest = dotted.as_str();
    while !rest.is_empty() {
        let label;
        let (is_bracketed, in_named_list) = (rest.starts_with('['), labels.last().is_some_and(is_named_list));
        if let Some(bracketed) = rest.strip_prefix('[') {
            (label, rest) = bracketed.split_once(']')?;
        } else {
            let name = rest.strip_prefix('.')?;
            (label, rest) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
            if label != "*" && !label.chars().all(is_plain) {
                return None;
            }
        }
        // JSONPath's filters and Argo CD's `name=app` would never match.
        if label.is_empty() || label.contains(['=', '?']) {
            return None;
        }
        // These items go by name, so neither `containers[0]` nor `containers.image` would.
        if in_named_list && label != "*" && (!is_bracketed || label.parse::<usize>().is_ok()) {
            return None;
        }
        labels.push(label.trim_matches(['"', '\'']).to_owned());
    }
    // A key with dots needs brackets, and would otherwise never match.
    let is_split_key = labels.iter().rev().skip(2).any(|label| label == "labels" || label == "annotations");
    (!is_split_key).then_some(labels)
}
