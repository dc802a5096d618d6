//! Keeps a queue to one session: with a file beside an SQLite database, or a lock in PostgreSQL.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Options, file_name};
use crate::api::ComponentError;
use crate::fs::{At, FileId, FileSystem, Lock, if_found};
use crate::sql::{Address, Connection, Kind, Param, SqlError};

/// How long PostgreSQL may take to notice that the queue's last session is gone.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// The file that a session has locked. Once it has lost its name, another agent can lock a new one.
///
/// So each transaction checks the name after it has begun, and a new owner reads only after it has begun one
/// itself. SQLite runs one at a time, so the former owner either commits before that reading or not at all.
#[derive(Clone)]
pub(super) struct LockFile {
    fs: Arc<dyn FileSystem>,
    database: Arc<str>,
    path: PathBuf,
    id: FileId,
}

impl LockFile {
    pub fn check(&self) -> Result<(), SqlError> {
        let cause = match if_found(self.fs.metadata(&self.path)).at("examine", &self.path) {
            Ok(Some(found)) if found.id == self.id => return Ok(()),
            Ok(_) => format!("the lock file {} was deleted while in use", self.path.display()),
            Err(error) => error.to_string(),
        };
        Err(SqlError::new(Kind::Broken, &self.database, cause))
    }
}

/// Takes the queue `id` for this session alone. PostgreSQL's lock lasts as long as the session.
pub(super) fn take(
    options: &Options,
    connection: &mut dyn Connection,
    id: i64,
) -> Result<Option<(Lock, LockFile)>, ComponentError> {
    if let Address::Sqlite(database) = &options.address {
        let locked = lock_file(options, database)?;
        connection.transaction(|_| locked.1.check())?;
        return Ok(Some(locked));
    }
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while connection.integers("SELECT pg_try_advisory_lock($1)::int::bigint", &[Param::Integer(id)])? != [[1]]
    {
        if Instant::now() > deadline {
            // It may be the session of an agent whose host died, which the server will end.
            return Err(ComponentError::outage(in_use(options)));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(None)
}

fn lock_file(options: &Options, database: &Path) -> Result<(Lock, LockFile), ComponentError> {
    let fs = Arc::clone(&options.fs);
    let path = fs.canonicalize(database).at("find", database)?;
    let path = path.with_added_extension(format!("{}.lock", file_name(&options.queue)));
    let lock = match fs.lock(&path) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            return Err(ComponentError::setup(in_use(options)));
        }
        locked => locked.at("lock", &path)?,
    };
    let id = fs.metadata(&path).at("examine", &path)?.id;
    Ok((lock, LockFile { fs, database: options.address.describe(), path, id }))
}

fn in_use(options: &Options) -> String {
    format!(
        "{}: the queue `{}` is in use; stop the other agent, or give this channel another `queue`",
        options.address.describe(),
        options.queue
    )
}
