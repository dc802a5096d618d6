//! What the errors of MySQL and MariaDB mean for a row, and for the session.

use std::error::Error as _;

use mysql_async::{Error, ServerError};

use crate::sql::{Kind, SqlError, Violation};

const NO_PARTITION: u16 = 1526;
const ROW_TOO_LARGE: u16 = 1118;
/// A trigger's `SIGNAL`, whose class is the trigger's choice and says nothing of the session.
const SIGNALS: [u16; 2] = [1643, 1644];

/// Errors of the server's state that have no class of their own.
const ABOUT_THE_SERVER: &[&[u16]] = &[
    // Files, the disk and the storage engine.
    &[3, 1004, 1016, 1021, 1024, 1026, 1030, 1034, 1114, 1296, 1297, 1712, 1932, 3675],
    // Memory and other resources.
    &[5, 1037, 1038, 1041, 1135, 1206, 1637],
    // Locks and time limits.
    &[1099, 1100, 1205, 1223, 1689, 3024, 3058, 3572],
    // A server that only reads.
    &[1036, 1290, 1836, 1874],
    // Commits, the binary log and replication.
    &[1180, 1181, 1598, 3098, 3100, 3101],
    // A table that is being altered.
    &[1412, 1615],
];

pub(super) fn classify(database: &str, error: &Error) -> SqlError {
    let Error::Server(ServerError { code, state, message }) = error else {
        // Each layer repeats the one below it.
        let cause = std::iter::successors(error.source(), |it| (*it).source()).last().unwrap_or(error);
        return SqlError::new(Kind::Broken, database, cause);
    };
    // The errors do not tell a table's own rules from those that its triggers run into, so none proves a row's fault.
    let perhaps_the_row = (Kind::Refused, Some(Violation::Other(code.to_string())));
    let (kind, violation) = match state.get(..2).unwrap_or_default() {
        // A transaction's state, a deadlock, and a trigger that asks the row to wait.
        "25" | "40" | "55" => (Kind::Refused, None),
        _ if SIGNALS.contains(code) || *code == ROW_TOO_LARGE => perhaps_the_row,
        // The login, the database, a table or a right.
        "28" | "3D" | "42" => (Kind::Setup, None),
        "08" | "70" => (Kind::Broken, None),
        _ if ABOUT_THE_SERVER.iter().any(|codes| codes.contains(code)) => (Kind::Refused, None),
        _ if *code == NO_PARTITION => (Kind::Refused, Some(Violation::NoPartition)),
        _ => perhaps_the_row,
    };
    let violation = violation.map(Box::new);
    SqlError { violation, ..SqlError::quoting(kind, database, message, format_args!("error {code}")) }
}
