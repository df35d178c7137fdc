//! The ways in which work on an etcd fails, split where callers branch.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Misconfigured(String),
    #[error("cannot reach etcd at {0}")]
    Unreachable(String),
    /// etcd answered, and said no.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Taken(#[from] Taken),
    #[error(
        "its etcd has no authentication and holds another cluster's data, so each could read and change the other's"
    )]
    Occupied,
    #[error(
        "its etcd is at revision {current} and must pass {floor}, which is more than the limit of {limit} away; stop \
         that etcd and restore a snapshot of it with `etcdutl snapshot restore --bump-revision {} --mark-compacted`",
        .floor.saturating_sub(*.current).saturating_add(*.limit)
    )]
    TooFarBehind { current: i64, floor: i64, limit: i64 },
    #[error("the uploaded backup is missing or incomplete; run `navarch cluster restore` again")]
    NoUpload,
}

/// Why a tenant cannot have the names that it asks for. The other party is not named, since it may be a stranger.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Taken {
    #[error("schema {0} belongs to someone else")]
    Schema(String),
    #[error("user {0} belongs to someone else")]
    User(String),
    #[error("schema {0} already holds keys that this tenant did not write")]
    Keys(String),
}

impl Error {
    /// etcd's gRPC codes are too coarse to tell its errors apart, so its own client also goes by their text.
    pub(crate) fn says(&self, text: &str) -> bool {
        matches!(self, Self::Refused(message) if message.contains(text))
    }
}

/// Turns the refusal that says `text` into `None`.
pub(crate) fn unless<T>(text: &str, result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.says(text) => Ok(None),
        result => result.map(Some),
    }
}
