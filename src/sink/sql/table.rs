//! Which part of an event goes in which column.

use std::collections::BTreeMap;

use super::Settings;
use crate::config::{ConfigError, Context};
use crate::event::EventRef;
use crate::sql::{Address, Column, Connection, Dialect, Kind, Param, SqlError, Violation, quote};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Body,
    /// The body, for a column of bytes.
    RawBody,
    Headers,
    Header(String),
    /// The header `timestamp`, for a column that may hold times.
    Time,
}

/// The table and columns that the settings name.
pub(super) struct Mapping {
    pub schema: Option<String>,
    pub name: String,
    columns: Vec<(String, Part)>,
    /// Whether the table may lack the column for all headers.
    headers_are_optional: bool,
    create: bool,
}

impl Mapping {
    pub fn read(context: &Context, settings: &Settings, address: &Address) -> Result<Self, ConfigError> {
        let (schema, name) = match (address, settings.table.split_once('.')) {
            (Address::Sqlite(_), _) | (_, None) => (None, settings.table.as_str()),
            (_, Some((schema, name))) => (Some(schema.to_owned()), name),
        };
        let mapped = &settings.columns.0;
        let unless_taken =
            (!mapped.contains_key("headers") && settings.body_column != "headers").then_some("headers");
        let whole = [(Some(settings.body_column.as_str()), Part::Body)].into_iter();
        let whole = whole.chain([(settings.headers_column.as_deref().or(unless_taken), Part::Headers)]);
        let mut columns: Vec<_> = whole
            .filter_map(|(name, part)| Some((name.filter(|name| *name != "none")?.to_owned(), part)))
            .collect();
        columns.extend(mapped.iter().map(|(column, header)| (column.clone(), Part::Header(header.clone()))));

        for (index, (column, _)) in columns.iter().enumerate() {
            if columns[..index].iter().any(|(earlier, _)| earlier == column) {
                return Err(
                    context.error("columns", format!("two things are to go in the column `{column}`"))
                );
            }
        }
        let is_unfit = |name: &str| name.is_empty() || name.contains('\0');
        if columns.is_empty()
            || is_unfit(name)
            || is_unfit(&settings.table)
            || columns.iter().any(|(name, _)| is_unfit(name))
        {
            return Err(context
                .error("table", "needs a column to write, and names that are not empty and have no NUL"));
        }
        let (headers_are_optional, create) = (settings.headers_column.is_none(), settings.create_table);
        Ok(Self { schema, name: name.to_owned(), columns, headers_are_optional, create })
    }

    /// The quoted name of a table in the schema.
    pub fn qualify(&self, table: &str) -> String {
        self.schema.as_deref().map(|schema| quote(schema) + ".").unwrap_or_default() + &quote(table)
    }

    /// Finds or creates the table, and checks that it has the columns.
    pub fn open(&self, connection: &mut dyn Connection, address: &Address) -> Result<Target, SqlError> {
        let table = self.qualify(&self.name);
        let dialect = connection.dialect();
        if self.create {
            connection.ensure_table(&table, &self.definition(dialect))?;
        }
        let unfit = |cause: String| SqlError::new(Kind::Setup, &address.describe(), cause);
        let present = connection.columns(&table)?;
        let present = present.ok_or_else(|| unfit(format!("there is no table {table}; create it")))?;
        connection.check_has_transactions(self.schema.as_deref(), &self.name)?;
        let (mut names, mut parts) = (Vec::new(), Vec::new());
        for (name, part) in &self.columns {
            let is_it = |column: &&Column| dialect.is_same_column(&column.name, name);
            parts.push(match (present.iter().find(is_it), part) {
                (None, Part::Headers) if self.headers_are_optional => continue,
                (None, _) => {
                    let known: Vec<_> = present.iter().map(|column| column.name.as_str()).collect();
                    return Err(unfit(format!("{table} has no column `{name}`, only: {}", known.join(", "))));
                }
                (Some(column), Part::Body) if column.is_binary => Part::RawBody,
                (Some(column), Part::Header(key)) if key == "timestamp" && column.takes_timestamps => {
                    Part::Time
                }
                (Some(_), part) => part.clone(),
            });
            names.push(name.clone());
        }
        if parts.is_empty() {
            return Err(unfit(format!("no column of {table} is to be written; set `bodyColumn`")));
        }
        let quoted: Vec<_> = names.iter().map(|name| quote(name)).collect();
        let table_and_columns = format!("{table} ({})", quoted.join(", "));
        Ok(Target { schema: self.schema.clone(), name: self.name.clone(), table_and_columns, names, parts })
    }

    /// Columns that take any body.
    fn definition(&self, dialect: Dialect) -> String {
        let column = |(name, part): &(String, Part)| {
            let kind = match (dialect, part) {
                (Dialect::Postgres | Dialect::MySql, Part::Body) => dialect.binary(),
                (Dialect::Postgres | Dialect::MySql, Part::Headers) => "JSON",
                (Dialect::MySql, _) => "MEDIUMTEXT",
                _ => "TEXT",
            };
            format!("{} {kind}", quote(name))
        };
        self.columns.iter().map(column).collect::<Vec<_>>().join(", ")
    }
}

/// The table as it was found.
pub(super) struct Target {
    schema: Option<String>,
    name: String,
    table_and_columns: String,
    names: Vec<String>,
    parts: Vec<Part>,
}

impl Target {
    pub fn insert<'a>(
        &self,
        connection: &mut dyn Connection,
        events: impl Iterator<Item = EventRef<'a>>,
    ) -> Result<(), SqlError> {
        connection
            .hold_table(&self.table_and_columns, self.parts.len())
            .map_err(SqlError::without_violation)?;
        connection
            .check_has_transactions(self.schema.as_deref(), &self.name)
            .map_err(SqlError::without_violation)?;
        self.with_values(events, |values| {
            connection.insert(&self.table_and_columns, self.parts.len(), values)
        })
    }

    /// Whether the database shows that the event's own values are at fault: they break a rule about the
    /// columns that they go in, or do not fit those columns' types.
    pub fn is_at_fault(
        &self,
        connection: &mut dyn Connection,
        event: EventRef<'_>,
        violation: &Violation,
    ) -> Result<bool, SqlError> {
        let is_written = |column: &String| self.names.iter().any(|name| name.eq_ignore_ascii_case(column));
        match violation {
            Violation::Value => Ok(true),
            Violation::Columns(columns) => Ok(columns.iter().any(is_written)),
            Violation::Constraint { table, name } => {
                Ok(connection.constrained_columns(table, name)?.iter().any(is_written))
            }
            Violation::NoPartition => Ok(false),
            Violation::Other(_) => self.with_values([event].into_iter(), |row| {
                connection.has_unfit_value(&self.table_and_columns, row)
            }),
        }
    }

    fn with_values<'a, T>(
        &self,
        events: impl Iterator<Item = EventRef<'a>>,
        then: impl FnOnce(&[Param<'_>]) -> T,
    ) -> T {
        let wants_json = self.parts.contains(&Part::Headers);
        let rows: Vec<_> = events.map(|event| (event, wants_json.then(|| headers_as_json(event)))).collect();
        let values = rows.iter().flat_map(|(event, json)| {
            self.parts.iter().map(move |part| match part {
                Part::Body => Param::Body(event.body),
                Part::RawBody => Param::Bytes(event.body),
                Part::Headers => json.as_deref().map_or(Param::Null, Param::Text),
                Part::Time => event.headers.get("timestamp").map_or(Param::Null, Param::Timestamp),
                Part::Header(key) => event.headers.get(key).map_or(Param::Null, Param::Text),
            })
        });
        then(&values.collect::<Vec<_>>())
    }
}

fn headers_as_json(event: EventRef<'_>) -> String {
    let headers: BTreeMap<_, _> = event.headers.iter().collect();
    serde_json::to_string(&headers).expect("a map of strings is valid JSON")
}
