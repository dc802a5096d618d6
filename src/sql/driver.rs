//! Waiting, within a limit, for the calls of an async database client.

use std::sync::Arc;
use std::time::Duration;

use super::{Kind, SqlError};
use crate::runtime::Runtime;

/// `E` is the client's error.
pub(super) struct Driver<E> {
    pub runtime: Runtime,
    pub database: Arc<str>,
    pub timeout: Duration,
    classify: fn(&str, &E) -> SqlError,
}

impl<E: Send> Driver<E> {
    pub fn new(
        database: Arc<str>,
        timeout: Duration,
        classify: fn(&str, &E) -> SqlError,
    ) -> Result<Self, SqlError> {
        let runtime =
            Runtime::without_threads().map_err(|error| SqlError::new(Kind::Broken, &database, error))?;
        Ok(Self { runtime, database, timeout, classify })
    }

    pub fn wait<T: Send>(&self, call: impl Future<Output = Result<T, E>> + Send) -> Result<T, SqlError> {
        match self.runtime.wait(self.timeout, call) {
            Ok(answer) => answer.map_err(|error| (self.classify)(&self.database, &error)),
            Err(_) => {
                let cause = format!("no answer within `timeout`, {} seconds", self.timeout.as_secs());
                Err(SqlError::new(Kind::Broken, &self.database, cause))
            }
        }
    }
}
