//! The client's SQLite side.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, ToSql, ffi};

use super::{Connection, Dialect, Kind, Param, Row, RowReader, SqlError, Violation};

pub(super) struct Sqlite {
    connection: rusqlite::Connection,
    database: Arc<str>,
    path: PathBuf,
    /// The device and inode of the file that was opened.
    file: Option<(u64, u64)>,
}

fn file_at(path: &Path, database: &str) -> Result<Option<(u64, u64)>, SqlError> {
    let found = crate::fs::if_found(std::fs::metadata(path));
    let found = found.map_err(|error| SqlError::new(Kind::Broken, database, error))?;
    Ok(found.map(|found| (found.dev(), found.ino())))
}

impl Sqlite {
    pub fn open(path: &Path, database: Arc<str>, timeout: Duration) -> Result<Self, SqlError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let open = || {
            let connection = rusqlite::Connection::open_with_flags(path, flags)?;
            connection.busy_timeout(timeout.min(Duration::from_millis(i32::MAX as u64)))?;
            // EXTRA also syncs the removal of a rollback journal, which is the commit in that mode.
            connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")?;
            // A database that is somebody's already keeps its journal mode.
            if connection.query_row("PRAGMA page_count", [], |row| row.get::<_, i64>(0))? == 0 {
                connection.execute_batch(
                    "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 67108864",
                )?;
            }
            Ok(connection)
        };
        let file = file_at(path, &database)?;
        let connection = open().map_err(|error| classify(&database, error))?;
        Ok(Self { connection, database, path: path.to_owned(), file })
    }
}

fn classify(database: &str, error: rusqlite::Error) -> SqlError {
    let kind = match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => Kind::Refused,
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::DiskFull) => Kind::Refused,
        Some(ErrorCode::SystemIoFailure | ErrorCode::OutOfMemory | ErrorCode::FileLockingProtocolFailed) => {
            Kind::Broken
        }
        _ => Kind::Setup,
    };
    SqlError { violation: violation(&error).map(Box::new), ..SqlError::new(kind, database, error) }
}

fn violation(error: &rusqlite::Error) -> Option<Violation> {
    let rusqlite::Error::SqliteFailure(failure, message) = error else { return None };
    match failure.extended_code.get() {
        ffi::SQLITE_TOOBIG | ffi::SQLITE_MISMATCH => Some(Violation::Value),
        ffi::SQLITE_CONSTRAINT_CHECK
        | ffi::SQLITE_CONSTRAINT_DATATYPE
        | ffi::SQLITE_CONSTRAINT_NOTNULL
        | ffi::SQLITE_CONSTRAINT_PRIMARYKEY
        | ffi::SQLITE_CONSTRAINT_UNIQUE => {
            // Only the message names the columns, or quotes the check.
            let rule = message.as_deref()?.split_once(": ").map_or(message.as_deref()?, |(_, rule)| rule);
            let names = rule.split(|letter: char| !letter.is_alphanumeric() && !"_.".contains(letter));
            let words = names.filter_map(|table_and_column| table_and_column.rsplit('.').next());
            Some(Violation::Columns(words.map(str::to_owned).collect()))
        }
        code if [ffi::SQLITE_CONSTRAINT, ffi::SQLITE_ERROR].contains(&(code & 0xff)) => {
            Some(Violation::Other(code.to_string()))
        }
        _ => None,
    }
}

impl Connection for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run(&mut self, sql: &str) -> Result<(), SqlError> {
        self.connection.execute_batch(sql).map_err(|error| classify(&self.database, error))
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>], each: RowReader<'_>) -> Result<(), SqlError> {
        let failed = |error| classify(&self.database, error);
        let mut statement =
            self.connection.prepare_cached(sql).map_err(|error| failed(error).without_violation())?;
        let mut rows = statement.query(rusqlite::params_from_iter(params)).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            each(&SqliteRow { row, database: &self.database })?;
        }
        Ok(())
    }

    fn describe_table(&mut self, table: &str, each: RowReader<'_>) -> Result<(), SqlError> {
        self.query(&format!("PRAGMA table_info({table})"), &[], each)
    }

    fn begin(&mut self) -> Result<(), SqlError> {
        // With a write-ahead log, SQLite would go on committing to a file that nobody can open.
        if file_at(&self.path, &self.database)? != self.file {
            let cause = "the file was moved or deleted while in use";
            return Err(SqlError::new(Kind::Broken, &self.database, cause));
        }
        self.run("BEGIN IMMEDIATE")
    }

    fn rollback(&mut self) -> Result<(), SqlError> {
        if self.connection.is_autocommit() { Ok(()) } else { self.run("ROLLBACK") }
    }
}

struct SqliteRow<'a, 'statement> {
    row: &'a rusqlite::Row<'statement>,
    database: &'a str,
}

impl Row for SqliteRow<'_, '_> {
    fn integer(&self, column: usize) -> Result<i64, SqlError> {
        self.row.get(column).map_err(|error| classify(self.database, error))
    }

    fn bytes(&self, column: usize) -> Result<&[u8], SqlError> {
        let value = self.row.get_ref(column).map_err(|error| classify(self.database, error))?;
        value.as_bytes().map_err(|error| SqlError::new(Kind::Setup, self.database, error))
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        let value = match *self {
            Self::Null => ValueRef::Null,
            Self::Integer(value) => ValueRef::Integer(value),
            Self::Text(text) | Self::Timestamp(text) => ValueRef::Text(text.as_bytes()),
            // SQLite's functions and its shell end a text at a NUL.
            Self::Body(bytes) if str::from_utf8(bytes).is_ok() && !bytes.contains(&0) => {
                ValueRef::Text(bytes)
            }
            Self::Bytes(bytes) | Self::Body(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(slot)
    }
}
