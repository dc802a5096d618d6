//! What the SQL channel and sink share: one small client over SQLite, PostgreSQL and MySQL.

mod address;
mod dialect;
mod driver;
mod error;
mod mysql;
mod postgres;
mod sqlite;

pub(crate) use address::{Address, Credentials};
pub(crate) use dialect::Dialect;
pub(crate) use error::{Kind, SqlError, Violation};

/// Every database allows more in one statement.
const MAX_PARAMETERS: usize = 4000;
const MAX_STATEMENT_BYTES: usize = 8 << 20;

/// A bound value. Statements number theirs `$1`, `$2` and so on, in order of first use; see [`Dialect::parameter`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Param<'a> {
    Null,
    Integer(i64),
    /// Text, which the database converts to the column's type.
    Text(&'a str),
    /// The same, but a date or time column reads digits as milliseconds since 1970.
    Timestamp(&'a str),
    Bytes(&'a [u8]),
    /// Bytes that are text where the column is.
    Body(&'a [u8]),
}

impl Param<'_> {
    fn size(&self) -> usize {
        match self {
            Self::Null | Self::Integer(_) => 8,
            Self::Text(text) | Self::Timestamp(text) => text.len(),
            Self::Bytes(bytes) | Self::Body(bytes) => bytes.len(),
        }
    }
}

pub(crate) trait Row {
    fn integer(&self, column: usize) -> Result<i64, SqlError>;
    fn bytes(&self, column: usize) -> Result<&[u8], SqlError>;
}

pub(crate) type RowReader<'a> = &'a mut dyn FnMut(&dyn Row) -> Result<(), SqlError>;

/// A table's column.
pub(crate) struct Column {
    pub name: String,
    pub is_binary: bool,
    pub takes_timestamps: bool,
}

/// A session whose commits are durable.
pub(crate) trait Connection: Send {
    fn dialect(&self) -> Dialect;
    /// Runs statements that have no parameters.
    fn run(&mut self, sql: &str) -> Result<(), SqlError>;
    /// Runs one statement, and passes on the rows that it returns.
    fn query(&mut self, sql: &str, params: &[Param<'_>], each: RowReader<'_>) -> Result<(), SqlError>;
    /// Whether `row` has a value that its column's type cannot hold, as far as that can be found out without
    /// inserting it into `target`. SQLite converts nothing before it inserts.
    fn has_unfit_value(&mut self, _target: &str, _row: &[Param<'_>]) -> Result<bool, SqlError> {
        Ok(false)
    }
    /// The columns that a constraint or an index of a table, by its quoted name, is about. SQLite's errors name
    /// the columns themselves.
    fn constrained_columns(&mut self, _table: &str, _constraint: &str) -> Result<Vec<String>, SqlError> {
        Ok(Vec::new())
    }
    /// Passes on a row for each column of a table, by its quoted name, with its name and then its type's name.
    /// SQLite puts a number before them.
    fn describe_table(&mut self, table: &str, each: RowReader<'_>) -> Result<(), SqlError>;
    /// Fails if the table, by its plain name, can keep part of a transaction or lose a commit.
    fn check_has_transactions(&mut self, _schema: Option<&str>, _table: &str) -> Result<(), SqlError> {
        Ok(())
    }
    /// Keeps others from altering `target`, a table with its list of `width` columns, until the transaction ends.
    /// Only MySQL needs that, since its tables can change their engine.
    fn hold_table(&mut self, _target: &str, _width: usize) -> Result<(), SqlError> {
        Ok(())
    }
    /// The size of its values at which a statement gets no further row.
    fn max_statement_bytes(&self) -> usize {
        MAX_STATEMENT_BYTES
    }
    /// Begins a transaction that will write.
    fn begin(&mut self) -> Result<(), SqlError>;
    fn commit(&mut self) -> Result<(), SqlError> {
        self.run("COMMIT")
    }
    /// Ends the transaction, if the database has not done so itself.
    fn rollback(&mut self) -> Result<(), SqlError>;
}

impl dyn Connection + '_ {
    pub fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<(), SqlError> {
        self.query(sql, params, &mut |_| Ok(()))
    }

    /// The `N` whole numbers in each row.
    pub fn integers<const N: usize>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<[i64; N]>, SqlError> {
        let mut rows = Vec::new();
        self.query(sql, params, &mut |row| {
            let mut values = [0; N];
            for (column, value) in values.iter_mut().enumerate() {
                *value = row.integer(column)?;
            }
            rows.push(values);
            Ok(())
        })?;
        Ok(rows)
    }

    /// The columns of a table, by its quoted name, if it exists.
    pub fn columns(&mut self, table: &str) -> Result<Option<Vec<Column>>, SqlError> {
        let (dialect, mut columns) = (self.dialect(), Vec::new());
        let first = usize::from(dialect == Dialect::Sqlite);
        self.describe_table(table, &mut |row| {
            let name = String::from_utf8_lossy(row.bytes(first)?).into_owned();
            let kind = String::from_utf8_lossy(row.bytes(first + 1)?).to_ascii_lowercase();
            let (is_binary, takes_timestamps) = (dialect.is_binary(&kind), dialect.takes_timestamps(&kind));
            columns.push(Column { name, is_binary, takes_timestamps });
            Ok(())
        })?;
        Ok((!columns.is_empty()).then_some(columns))
    }

    /// Commits what `work` does, or rolls it back.
    pub fn transaction<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, SqlError>,
    ) -> Result<T, SqlError> {
        self.begin().map_err(SqlError::without_violation)?;
        let outcome = work(self).and_then(|value| self.commit().map(|()| value).map_err(SqlError::in_commit));
        match outcome {
            Err(error) if error.kind != Kind::Broken => Err(match self.rollback() {
                Ok(()) => error,
                Err(_) => SqlError { kind: Kind::Broken, ..error.without_violation() },
            }),
            other => other,
        }
    }

    /// Finds out whether `work` could commit, and rolls it back.
    pub fn dry_run(&mut self, work: impl FnOnce(&mut Self) -> Result<(), SqlError>) -> Result<(), SqlError> {
        self.begin().map_err(SqlError::without_violation)?;
        let outcome = work(self).and_then(|()| match self.dialect() {
            Dialect::Postgres => self.run("SET CONSTRAINTS ALL IMMEDIATE"),
            Dialect::Sqlite | Dialect::MySql => Ok(()),
        });
        if !outcome.as_ref().is_err_and(|error| error.kind == Kind::Broken) {
            self.rollback().map_err(SqlError::without_violation)?;
        }
        outcome
    }

    /// Creates a table, by its quoted name. If it exists, no right to create tables is needed.
    pub fn ensure_table(&mut self, table: &str, columns: &str) -> Result<(), SqlError> {
        if self.columns(table)?.is_some() {
            return Ok(());
        }
        let options = self.dialect().table_options();
        let created = self.run(&format!("CREATE TABLE IF NOT EXISTS {table} ({columns}){options}"));
        // PostgreSQL fails one of two sessions that create a table at once.
        created.or_else(|error| self.columns(table)?.map(drop).ok_or(error))
    }

    /// Inserts rows of `width` values each into `target`, a table with its list of columns.
    pub fn insert(&mut self, target: &str, width: usize, values: &[Param<'_>]) -> Result<(), SqlError> {
        let most_rows = match self.dialect() {
            // It has no round trips to save.
            Dialect::Sqlite => 1,
            Dialect::Postgres | Dialect::MySql => (MAX_PARAMETERS / width).max(1),
        };
        let (mut rest, mut sql, mut sql_rows) = (values, String::new(), 0);
        while !rest.is_empty() {
            let sizes = rest.chunks(width).take(most_rows).map(|row| row.iter().map(Param::size).sum());
            let rows = count_until_full(sizes, self.max_statement_bytes().min(MAX_STATEMENT_BYTES));
            if rows != sql_rows {
                (sql, sql_rows) = (insert_statement(self.dialect(), target, width, rows), rows);
            }
            let (now, later) = rest.split_at(rows * width);
            self.execute(&sql, now)?;
            rest = later;
        }
        Ok(())
    }
}

/// How many rows of these sizes it takes to reach `bytes`, or all of them.
pub(crate) fn count_until_full(sizes: impl Iterator<Item = usize>, bytes: usize) -> usize {
    let starts = sizes.scan(0, |total, size| Some(std::mem::replace(total, *total + size)));
    starts.take_while(|start| *start < bytes).count()
}

fn insert_statement(dialect: Dialect, target: &str, width: usize, rows: usize) -> String {
    let row = |row: usize| {
        (1..=width).map(|column| dialect.parameter(row * width + column)).collect::<Vec<_>>().join(",")
    };
    format!("INSERT INTO {target} VALUES ({})", (0..rows).map(row).collect::<Vec<_>>().join("),("))
}

/// The time that a [`Param::Timestamp`] gives in milliseconds, if it does.
fn time_of(text: &str) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(text.parse().ok()?).ok()
}

/// Quotes a name, so that it is nothing but a name.
pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
