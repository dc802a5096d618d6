//! The client's side for MySQL and MariaDB. It drives the async client itself, so that every wait has a limit.

mod address;
mod errors;

use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Error, ServerError, Value};

use self::address::Encryption;
pub(crate) use self::address::Server;
use self::errors::classify;
use super::driver::Driver;
use super::{Connection, Dialect, Kind, Param, Row, RowReader, SqlError, Violation};
use crate::api::ComponentError;

/// Values that do not fit are refused, names are quoted as elsewhere, and times are in UTC. Only MySQL reads the
/// comment, and only it would round a time up into the next day.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, completion_type = 0, sql_mode = \
                        concat('STRICT_ALL_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,NO_AUTO_VALUE_ON_ZERO,\
                        NO_ENGINE_SUBSTITUTION,ANSI_QUOTES' /*!80001 , ',TIME_TRUNCATE_FRACTIONAL' */)";
/// The most that a server on Windows takes.
const KEEP_IDLE_SESSION: &str = "SET wait_timeout = 2147483";
/// What a bound value takes beside its bytes, at most.
const PARAMETER_OVERHEAD: usize = 32;

pub(super) struct MySql {
    /// Only `drop` empties it.
    connection: Option<Conn>,
    max_packet: usize,
    may_skip_syncs: bool,
    driver: Driver<Error>,
}

impl MySql {
    pub fn connect(server: &Server, database: Arc<str>, timeout: Duration) -> Result<Self, ComponentError> {
        let driver = Driver::new(database, timeout, classify)?;
        let tls = (server.encryption != Encryption::Disabled).then(|| server.tls_options()).transpose()?;
        let connection = driver.wait(async {
            match Conn::new(server.options.clone().ssl_opts(tls)).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if server.encryption == Encryption::Preferred =>
                {
                    Conn::new(server.options.clone()).await
                }
                other => other,
            }
        })?;
        let may_skip_syncs = server.may_skip_syncs;
        let mut session =
            Self { connection: Some(connection), max_packet: usize::MAX, may_skip_syncs, driver };
        session.run(SETTINGS)?;
        let limit = (&mut session as &mut dyn Connection).integers("SELECT @@max_allowed_packet", &[])?;
        session.max_packet =
            limit.first().and_then(|[bytes]| usize::try_from(*bytes).ok()).unwrap_or(1 << 20);
        session.check_syncs()?;
        Ok(session)
    }

    fn parts(&mut self) -> (&mut Conn, &Driver<Error>) {
        (self.connection.as_mut().expect("the session has not been dropped"), &self.driver)
    }

    /// No session can ask for syncs by itself. With a binary log, recovery undoes the commits which that log lacks.
    fn check_syncs(&mut self) -> Result<(), SqlError> {
        if self.may_skip_syncs {
            return Ok(());
        }
        let sql = "SELECT @@innodb_flush_log_at_trx_commit IN (1, 3), NOT @@log_bin OR @@sync_binlog = 1";
        let setting = match (self as &mut dyn Connection).integers(sql, &[])?[..] {
            [[1, 1]] => return Ok(()),
            [[1, _]] => "sync_binlog",
            _ => "innodb_flush_log_at_trx_commit",
        };
        let cause = format!(
            "a crash of the server can lose rows that it has confirmed; set its `{setting}` to 1, or accept that with \
             the sink's `allowUnsyncedCommits = true`"
        );
        Err(SqlError::new(Kind::Setup, &self.driver.database, cause))
    }
}

impl Drop for MySql {
    /// Without a farewell, the server logs an aborted connection.
    fn drop(&mut self) {
        self.driver.timeout = self.driver.timeout.min(Duration::from_secs(1));
        if let Some(Err(error)) = self.connection.take().map(|it| self.driver.wait(it.disconnect())) {
            log::debug!("{error}");
        }
    }
}

impl Connection for MySql {
    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    fn run(&mut self, sql: &str) -> Result<(), SqlError> {
        let (connection, driver) = self.parts();
        driver.wait(connection.query_drop(sql))
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>], each: RowReader<'_>) -> Result<(), SqlError> {
        let bytes: usize = params.iter().map(|param| param.size() + PARAMETER_OVERHEAD).sum();
        if bytes > self.max_packet {
            let cause =
                format!("{bytes} bytes are more than the server's `max_allowed_packet`, {}", self.max_packet);
            let violation = Some(Box::new(Violation::Value));
            return Err(SqlError { violation, ..SqlError::new(Kind::Refused, &self.driver.database, cause) });
        }
        let (connection, driver) = self.parts();
        let rows: Vec<mysql_async::Row> =
            driver.wait(connection.exec(sql, Vec::from_iter(params.iter().map(value))))?;
        rows.into_iter().try_for_each(|row| each(&MySqlRow { row, database: &driver.database }))
    }

    fn max_statement_bytes(&self) -> usize {
        self.max_packet / 4
    }

    fn describe_table(&mut self, table: &str, each: RowReader<'_>) -> Result<(), SqlError> {
        const NO_SUCH_TABLE: u16 = 1146;
        let (connection, driver) = self.parts();
        let rows: Vec<mysql_async::Row> = driver.wait(async {
            match connection.query(format!("SHOW COLUMNS FROM {table}")).await {
                Err(Error::Server(ServerError { code: NO_SUCH_TABLE, .. })) => Ok(Vec::new()),
                other => other,
            }
        })?;
        rows.into_iter().try_for_each(|row| each(&MySqlRow { row, database: &driver.database }))
    }

    fn check_has_transactions(&mut self, schema: Option<&str>, table: &str) -> Result<(), SqlError> {
        let sql = "SELECT coalesce(engine, 'a view') FROM information_schema.tables \
                   WHERE table_schema = coalesce(?, database()) AND table_name = ?";
        let mut other = None;
        self.query(sql, &[schema.map_or(Param::Null, Param::Text), Param::Text(table)], &mut |row| {
            let engine = String::from_utf8_lossy(row.bytes(0)?);
            other = other.take().or((engine != "InnoDB").then(|| engine.into_owned()));
            Ok(())
        })?;
        let Some(engine) = other else { return Ok(()) };
        let cause = format!(
            "`{table}` is {engine}, and only a table with `ENGINE = InnoDB` is known to keep what it commits"
        );
        Err(SqlError::new(Kind::Setup, &self.driver.database, cause))
    }

    /// An insert of no rows needs no right that the sink lacks.
    fn hold_table(&mut self, target: &str, width: usize) -> Result<(), SqlError> {
        let nulls = vec!["NULL"; width].join(",");
        self.run(&format!("INSERT IGNORE INTO {target} SELECT {nulls} FROM DUAL WHERE FALSE"))
    }

    /// The server must soon free the locks of an agent whose host has died.
    fn begin(&mut self) -> Result<(), SqlError> {
        self.check_syncs()?;
        self.run("SET wait_timeout = 60; START TRANSACTION")
    }

    fn commit(&mut self) -> Result<(), SqlError> {
        self.run(&format!("COMMIT; {KEEP_IDLE_SESSION}"))
    }

    fn rollback(&mut self) -> Result<(), SqlError> {
        self.run(&format!("ROLLBACK; {KEEP_IDLE_SESSION}"))
    }
}

/// Values travel as text, which the server reads as whatever the column holds.
fn value(param: &Param<'_>) -> Value {
    match *param {
        Param::Null => Value::NULL,
        Param::Integer(number) => number.into(),
        Param::Timestamp(text) => match super::time_of(text) {
            Some(time) => time.strftime("%F %T%.3f").to_string().into(),
            None => text.into(),
        },
        Param::Text(text) => text.into(),
        Param::Bytes(bytes) | Param::Body(bytes) => bytes.into(),
    }
}

struct MySqlRow<'a> {
    row: mysql_async::Row,
    database: &'a str,
}

impl MySqlRow<'_> {
    fn unexpected(&self, column: usize) -> SqlError {
        SqlError::new(
            Kind::Setup,
            self.database,
            format!("column {column} of an answer has an unexpected type"),
        )
    }
}

impl Row for MySqlRow<'_> {
    fn integer(&self, column: usize) -> Result<i64, SqlError> {
        self.row.get_opt(column).and_then(Result::ok).ok_or_else(|| self.unexpected(column))
    }

    fn bytes(&self, column: usize) -> Result<&[u8], SqlError> {
        match self.row.as_ref(column) {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(self.unexpected(column)),
        }
    }
}
