//! Database failures, sorted by what a caller can do about them.

use std::fmt::Display;
use std::sync::Arc;

use crate::api::{ChannelError, ComponentError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A person must put the login, a right or a table right.
    Setup,
    /// The statement failed, perhaps only for now, and the session goes on.
    Refused,
    /// The session is lost.
    Broken,
}

/// What a database says when it runs a statement and will not have the result. The values may be at
/// fault, or the table: no error code tells which, since triggers and extensions choose their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    /// A value is past what the database can store at all.
    Value,
    /// It breaks a rule that is about some of these columns.
    Columns(Vec<String>),
    /// It breaks this constraint or index of this quoted table.
    Constraint { table: String, name: String },
    /// The partition that it belongs in does not exist.
    NoPartition,
    /// Anything else, with the database's code for it.
    Other(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SqlError {
    pub kind: Kind,
    /// It is not known whether the transaction committed.
    pub is_in_doubt: bool,
    /// `None` if other values would have failed too, as in an outage or a deadlock. A [`Kind::Broken`] error has none:
    /// its transaction is not rolled back, so the session must not be used again.
    pub violation: Option<Box<Violation>>,
    pub message: String,
}

impl SqlError {
    /// `database` says which one, with no password.
    pub fn new(kind: Kind, database: &str, cause: impl Display) -> Self {
        Self { kind, is_in_doubt: false, violation: None, message: format!("{database}: {cause}") }
    }

    /// With a server's message, which may quote a value of any size.
    pub(super) fn quoting(kind: Kind, database: &str, message: &str, code: impl Display) -> Self {
        let message: String = message.chars().take(300).collect();
        Self::new(kind, database, format_args!("{} ({code})", message.replace(char::is_control, " ")))
    }

    /// The same failure, of a step that involves no event's values.
    pub fn without_violation(self) -> Self {
        Self { violation: None, ..self }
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
