//! Database failures, sorted by what a caller can do about them.

use std::sync::Arc;

use crate::api::{ChannelError, ComponentError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The database will not have these values.
    Row,
    /// A person must put the login, a right or a table right.
    Setup,
    /// The statement failed, perhaps only for now, and the session goes on.
    Refused,
    /// The session is lost.
    Broken,
}

#[derive(Debug, thiserror::Error)]
#[error("{database}: {cause}")]
pub(crate) struct SqlError {
    pub kind: Kind,
    /// It is not known whether the transaction committed.
    pub is_in_doubt: bool,
    /// Which database, with no password.
    pub database: Arc<str>,
    pub cause: String,
}

impl SqlError {
    pub fn new(kind: Kind, database: &Arc<str>, cause: impl ToString) -> Self {
        Self { kind, is_in_doubt: false, database: database.clone(), cause: cause.to_string() }
    }

    pub(super) fn in_commit(self) -> Self {
        Self { is_in_doubt: self.kind == Kind::Broken, ..self }
    }
}

impl From<SqlError> for ComponentError {
    fn from(error: SqlError) -> Self {
        if error.kind == Kind::Setup { Self::setup(error) } else { Self::outage(error) }
    }
}

impl From<SqlError> for ChannelError {
    fn from(error: SqlError) -> Self {
        if error.is_in_doubt { Self::Unknown(Arc::new(error)) } else { Self::Unavailable(Arc::new(error)) }
    }
}
