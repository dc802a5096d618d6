//! The client's PostgreSQL side. It drives the async client itself, so that every wait has a limit.

use std::collections::HashMap;
use std::error::Error;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustls::ClientConfig;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::types::{self, Format, IsNull, ToSql, Type};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::driver::Driver;
use super::{Connection, Dialect, Kind, Param, Row, RowReader, SqlError, Violation, insert_statement, quote};

const CACHED_STATEMENTS: usize = 32;

pub(super) struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
    driver: Driver<tokio_postgres::Error>,
}

fn classify(database: &str, error: &tokio_postgres::Error) -> SqlError {
    let Some(refusal) = error.as_db_error() else {
        let cause = error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
        return SqlError::new(Kind::Broken, database, cause);
    };
    let code = refusal.code().code();
    let is_session_alive = refusal.parsed_severity() == Some(Severity::Error);
    let kind = match code.get(..2).unwrap_or_default() {
        // The login, the database, the schema, a table or a right.
        "28" | "3D" | "3F" | "42" => Kind::Setup,
        _ if is_session_alive => Kind::Refused,
        _ => Kind::Broken,
    };
    let violation = (is_session_alive && !is_about_the_server(code)).then(|| Box::new(violation(refusal)));
    SqlError {
        violation,
        ..SqlError::quoting(kind, database, refusal.message(), format_args!("SQLSTATE {code}"))
    }
}

/// The classes for connections, transactions, resources, locks, shutdowns, the system and damaged storage.
fn is_about_the_server(code: &str) -> bool {
    const PREFIXES: [&str; 10] = ["08", "25", "40", "53", "55", "57", "58", "72", "XX001", "XX002"];
    PREFIXES.iter().any(|prefix| code.starts_with(prefix))
}

fn violation(error: &DbError) -> Violation {
    let code = error.code();
    // A trigger may route rows to tables of its own choice.
    if error.routine() == Some("ExecFindPartition") || *code == SqlState::UNDEFINED_TABLE {
        return Violation::NoPartition;
    }
    // A rule that a trigger ran into, and a foreign key, depend on some other table.
    let is_about_the_row = error.where_().is_none() && *code != SqlState::FOREIGN_KEY_VIOLATION;
    match (error.schema().zip(error.table()).filter(|_| is_about_the_row), error.column(), error.constraint())
    {
        (Some(_), Some(column), _) => Violation::Columns(vec![column.to_owned()]),
        (Some((schema, table)), None, Some(name)) => Violation::Constraint {
            table: format!("{}.{}", quote(schema), quote(table)),
            name: name.to_owned(),
        },
        _ => Violation::Other(code.code().to_owned()),
    }
}

impl Postgres {
    pub fn connect(
        mut config: Config,
        tls: &ClientConfig,
        database: Arc<str>,
        timeout: Duration,
    ) -> Result<Self, SqlError> {
        let driver = Driver::new(database, timeout, classify)?;
        config.connect_timeout(timeout / config.get_hosts().len().max(1) as u32);
        config.target_session_attrs(tokio_postgres::config::TargetSessionAttrs::ReadWrite);
        let (client, connection) = driver.wait(config.connect(MakeRustlsConnect::new(tls.clone())))?;
        driver.runtime.handle().spawn(async {
            if let Err(error) = connection.await {
                log::debug!("a PostgreSQL connection ended: {error}");
            }
        });
        let mut session = Self { client, statements: HashMap::new(), driver };
        // Commits must be durable, and the server must soon free the locks of an agent whose host died.
        session.run(
            "SELECT set_config('synchronous_commit', 'on', false) \
                 WHERE current_setting('synchronous_commit') = 'off'; \
             SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3",
        )?;
        Ok(session)
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement, SqlError> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.statements.len() == CACHED_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.driver.wait(self.client.prepare(sql)).map_err(SqlError::without_violation)?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Connection for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn run(&mut self, sql: &str) -> Result<(), SqlError> {
        self.driver.wait(self.client.batch_execute(sql))
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>], each: RowReader<'_>) -> Result<(), SqlError> {
        let statement = self.prepare(sql)?;
        let params: Vec<_> = params.iter().map(|param| param as &(dyn ToSql + Sync)).collect();
        // A statement keeps the types that its columns had. A row must be judged by those that they have now.
        let rows = self.driver.wait(self.client.query(&statement, &params));
        let rows = rows.inspect_err(|_| self.statements.clear())?;
        rows.into_iter().try_for_each(|row| each(&PostgresRow { row, database: &self.driver.database }))
    }

    fn describe_table(&mut self, table: &str, each: RowReader<'_>) -> Result<(), SqlError> {
        let sql = "SELECT convert_to(attname, 'UTF8'), convert_to(atttypid::regtype::text, 'UTF8') \
                   FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        self.query(sql, &[Param::Text(table)], each)
    }

    /// `EXPLAIN` converts the values, and touches no row, trigger or constraint of the table.
    fn has_unfit_value(&mut self, target: &str, row: &[Param<'_>]) -> Result<bool, SqlError> {
        let sql = format!("EXPLAIN {}", insert_statement(Dialect::Postgres, target, row.len(), 1));
        let mut violation_to = |row: &[Param<'_>]| match self.query(&sql, row, &mut |_| Ok(())) {
            Ok(()) => Ok(None),
            Err(SqlError { violation: Some(violation), .. }) => Ok(Some(*violation)),
            Err(error) => Err(error),
        };
        let no_right = Violation::Other(SqlState::INSUFFICIENT_PRIVILEGE.code().to_owned());
        match violation_to(row)?.filter(|violation| *violation != no_right) {
            None => Ok(false),
            violation => Ok(violation != violation_to(&vec![Param::Null; row.len()])?),
        }
    }

    fn constrained_columns(&mut self, table: &str, constraint: &str) -> Result<Vec<String>, SqlError> {
        let sql = "SELECT convert_to(attname, 'UTF8') \
                   FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid) \
                   WHERE refclassid = 'pg_class'::regclass AND refobjid = to_regclass($1) \
                   AND (classid, objid) IN (SELECT tableoid, oid FROM pg_constraint WHERE conname = $2 \
                       UNION ALL SELECT tableoid, oid FROM pg_class WHERE relname = $2)";
        let mut names = Vec::new();
        self.query(sql, &[Param::Text(table), Param::Text(constraint)], &mut |row| {
            names.push(String::from_utf8_lossy(row.bytes(0)?).into_owned());
            Ok(())
        })?;
        Ok(names)
    }

    fn begin(&mut self) -> Result<(), SqlError> {
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
    }

    fn rollback(&mut self) -> Result<(), SqlError> {
        self.run("ROLLBACK")
    }
}

struct PostgresRow<'a> {
    row: tokio_postgres::Row,
    database: &'a str,
}

impl Row for PostgresRow<'_> {
    fn integer(&self, column: usize) -> Result<i64, SqlError> {
        self.row.try_get(column).map_err(|error| SqlError::new(Kind::Setup, self.database, error))
    }

    fn bytes(&self, column: usize) -> Result<&[u8], SqlError> {
        self.row.try_get(column).map_err(|error| SqlError::new(Kind::Setup, self.database, error))
    }
}

fn base_type(of: &Type) -> &Type {
    match of.kind() {
        types::Kind::Domain(inner) => base_type(inner),
        _ => of,
    }
}

/// Values travel as text, which the server reads as whatever the column holds. Only `bytea` gets them raw.
impl ToSql for Param<'_> {
    fn to_sql(&self, of: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let is_time = || [Type::TIMESTAMPTZ, Type::TIMESTAMP, Type::DATE].contains(base_type(of));
        match *self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Integer(value) => write!(out, "{value}")?,
            Self::Timestamp(text) if is_time() => match super::time_of(text) {
                Some(time) => write!(out, "{time}")?,
                None => out.extend_from_slice(text.as_bytes()),
            },
            Self::Text(text) | Self::Timestamp(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) | Self::Body(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn encode_format(&self, of: &Type) -> Format {
        if *base_type(of) == Type::BYTEA { Format::Binary } else { Format::Text }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    types::to_sql_checked!();
}
