//! Why there is no answer, split by whose move it is.

use navarch_manifests::Problem;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] Problem),
    /// An argument names something that cannot be.
    #[error("{0}")]
    Argument(String),
    #[error("{0}")]
    NotFound(String),
    /// The user has the team role, and no rights in the namespace.
    #[error("you may not list resourcebindings in namespace {0}; name a namespace of yours with -n")]
    NotInTeam(String),
    /// With all that there is to say.
    #[error("{0}")]
    Failed(String),
    #[error("cannot read {what} from the hub")]
    Hub { what: String, source: navarch_runtime::Error },
}

impl Error {
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::File(_) | Self::Argument(_))
    }
}
