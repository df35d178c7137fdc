//! Why a rule gave no answer. No error holds the data of a Secret.

use std::fmt;

use crate::{Layer, Operation};

/// A rule failed. Callers keep their last good state and report this text.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Error {
    pub operation: Operation,
    /// The object that was being interpreted, such as `Deployment shop/cart`.
    pub object: String,
    pub layer: Layer,
    /// The customization, or the `configuration/hook`, that holds the rule. Built-in rules have no name.
    pub rule: Option<String>,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    /// The object does not have the form that the rule needs.
    #[error("{0}")]
    Malformed(String),
    /// A script does not compile, or raised an error.
    #[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
    Script { line: Option<u32>, message: String },
    #[error("the script was stopped: {0}")]
    Limit(Limit),
    /// A script or a hook answered, but not with what the operation needs.
    #[error("wrong result: {0}")]
    WrongResult(String),
    /// A hook was not reached, or did not answer in time.
    #[error("{0}")]
    Unreachable(String),
    /// A hook answered that it had failed.
    #[error("the hook refused: {0}")]
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error("it ran for more than 1 s; look for an endless loop or a pattern that backtracks")]
    Time,
    #[error("it used more than 64 MiB of memory")]
    Memory,
    #[error("its result is larger than 8 MiB or nested more than 100 deep")]
    Result,
    #[error("it is slow for several objects at once, and hit a limit less than a minute ago")]
    Crowded,
}

impl Cause {
    /// Drops all text that a script or a hook chose, as it may quote the object.
    pub(crate) fn withheld(self) -> Cause {
        let withheld = || "(the message is withheld because the object is a Secret)".to_owned();
        match self {
            Cause::Script { line, .. } => Cause::Script { line, message: withheld() },
            Cause::WrongResult(_) => Cause::WrongResult(withheld()),
            Cause::Refused(_) => Cause::Refused(withheld()),
            Cause::Malformed(_) | Cause::Limit(_) | Cause::Unreachable(_) => self,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Error { operation, object, layer, rule, cause } = self;
        write!(f, "{operation} of {object} failed in ")?;
        match (layer, rule) {
            (Layer::Customization, Some(rule)) => write!(f, "ResourceInterpreterCustomization {rule}: {cause}"),
            (_, Some(rule)) => write!(f, "{layer} {rule}: {cause}"),
            (_, None) => write!(f, "the {layer} rule: {cause}"),
        }
    }
}
