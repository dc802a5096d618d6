//! Where the databases' SQL differs.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
    /// MariaDB's too.
    MySql,
}

impl Dialect {
    /// The type of a column of bytes.
    pub fn binary(self) -> &'static str {
        match self {
            Self::Sqlite => "BLOB",
            Self::Postgres => "BYTEA",
            Self::MySql => "LONGBLOB",
        }
    }

    /// Whether a column of this type, in lower case, holds bytes.
    pub(super) fn is_binary(self, kind: &str) -> bool {
        match self {
            Self::MySql => {
                kind.ends_with("blob") || kind.starts_with("varbinary") || kind.starts_with("binary")
            }
            _ => kind.eq_ignore_ascii_case(self.binary()),
        }
    }

    /// Whether a column of this type, in lower case, gets a [`Param::Timestamp`](super::Param::Timestamp).
    /// Only MySQL's client does not learn from the server what a parameter is for.
    pub(super) fn takes_timestamps(self, kind: &str) -> bool {
        self != Self::MySql || kind.starts_with("date") || kind.starts_with("timestamp")
    }

    /// Whether the two name one column.
    pub fn is_same_column(self, one: &str, other: &str) -> bool {
        if self == Self::Postgres { one == other } else { one.eq_ignore_ascii_case(other) }
    }

    /// Stands for a bound value. A statement numbers them from 1, and uses each once and in order.
    pub fn parameter(self, number: usize) -> String {
        if self == Self::MySql { "?".into() } else { format!("${number}") }
    }

    /// What follows the columns of a new table.
    pub(super) fn table_options(self) -> &'static str {
        if self == Self::MySql { " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4" } else { "" }
    }
}
