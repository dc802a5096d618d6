//! The `sql` sink: one row for each event, written once.

mod position;
mod table;

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use self::position::{Advance, Position, PositionTable};
use self::table::{Mapping, Target};
use crate::api::{Batching, ComponentError, CursorStore, Delivery, Environment, Guarantee, Refusal, Sink};
use crate::config::{ConfigError, Context, Seconds, Secret, SinkType, Table};
use crate::event::{Batch, Event, EventRef};
use crate::fs::Privacy;
use crate::sql::{Address, Connection, Credentials, SqlError, Violation};

/// The largest row that is kept for a probe.
const MAX_KEPT_BYTES: usize = 1 << 20;

crate::settings! {
    struct Settings {
        /// The database: `jdbc:sqlite:/path/to/file`, `jdbc:postgresql://host:5432/database`, or likewise `jdbc:mysql:`
        /// or `jdbc:mariadb:`.
        "url" url: Secret;
        /// The user, in place of the URL's.
        "user" user: Option<String>;
        /// The password, in place of the URL's.
        "password" password: Option<Secret>;
        /// The table, or `schema.table`. Letter case counts.
        "table" table: String;
        /// The column for the body, or `none`.
        "bodyColumn" body_column: String = "body";
        /// The column for all headers as a JSON object, or `none`; unset, `headers` if the table has it.
        "headersColumn" headers_column: Option<String>;
        /// `columns.<column> = <header>` puts a header in a column, and NULL if the event lacks it.
        "columns.*" columns: Table;
        /// Whether to create the table if it is missing.
        "createTable" create_table: bool = "true";
        /// Events per transaction; unset, what is ready.
        "batchSize" batch_size: Option<NonZeroUsize>;
        /// Seconds to wait for the database to answer.
        "timeout" timeout: NonZeroU32 = "60";
        /// Seconds that rows wait for a missing partition before they are dead-lettered, if the table takes most of
        /// the rows behind them. Otherwise they wait until it is there.
        "partitionTimeout" partition_timeout: Seconds = "60";
        /// Whether to write to a MySQL or MariaDB that confirms commits before they are on its disk.
        "allowUnsyncedCommits" allow_unsynced: bool = "false";
    }
}

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "sql",
    aliases: &["jdbc"],
    summary: "Inserts a row for each event into a table of SQLite, PostgreSQL, MySQL or MariaDB, with headers in columns.",
    keys: &[Settings::KEYS],
    ignored: &[],
    build,
}];

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    let credentials = Credentials { user: settings.user.clone(), password: settings.password.clone() };
    let mut address = Address::parse(context, "url", &settings.url, credentials)?;
    if let Address::MySql(server) = &mut address {
        server.may_skip_syncs = settings.allow_unsynced;
    }
    // A URL's options and its user can choose the schema, and its password must stay unseen.
    let url = crc32fast::hash(settings.url.0.as_bytes());
    Ok(Box::new(SqlSink {
        destination: format!("{} {:?}", address.describe(), (url, &settings.user, &settings.table)),
        mapping: Mapping::read(context, &settings, &address)?,
        address,
        env: env.clone(),
        batch_size: settings.batch_size.map(NonZeroUsize::get),
        timeout: Duration::from_secs(settings.timeout.get().into()),
        partition_timeout: settings.partition_timeout.0,
        session: None,
        accepted: None,
    }))
}

struct SqlSink {
    destination: String,
    address: Address,
    mapping: Mapping,
    env: Environment,
    batch_size: Option<usize>,
    timeout: Duration,
    partition_timeout: Duration,
    session: Option<Session>,
    /// The latest row that the table took.
    accepted: Option<Event>,
}

struct Session {
    connection: Box<dyn Connection>,
    target: Target,
    positions: PositionTable,
}

impl Session {
    /// Commits the rows that are not there yet, together with the position.
    fn insert(&mut self, batch: &Batch, position: Option<&Position>) -> Result<(), SqlError> {
        let Self { connection, target, positions } = self;
        let Some(position) = position else {
            return connection.transaction(|connection| target.insert(connection, batch.iter()));
        };
        positions.ensure_table(&mut **connection).map_err(SqlError::without_violation)?;
        let emptied = connection.transaction(|connection| {
            // No event may be dead-lettered because the position could not be stored.
            let Advance { fresh, emptied } =
                positions.advance(connection, position).map_err(SqlError::without_violation)?;
            target.insert(connection, fresh.iter().filter_map(|index| batch.get(*index))).map(|()| emptied)
        })?;
        positions.delete_empty(&mut **connection, &emptied);
        Ok(())
    }
}

impl SqlSink {
    fn connect(&mut self) -> Result<(), ComponentError> {
        let connected = self.address.connect(&*self.env.fs, Privacy::Umask, self.timeout);
        let mut connection =
            connected.inspect_err(|_| self.env.counters.named("ConnectionFailedCount").add(1))?;
        let target = self.mapping.open(&mut *connection, &self.address)?;
        let positions = PositionTable::new(&self.mapping, self.address.describe());
        self.session = Some(Session { connection, target, positions });
        self.env.counters.named("ConnectionCreatedCount").add(1);
        Ok(())
    }
}

impl Sink for SqlSink {
    fn start(&mut self, _cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.connect().map_err(|error| match (error, &self.address) {
            // A login or a table is put right at the server, and the sources must run meanwhile.
            (ComponentError::Setup(cause), Address::Postgres(_) | Address::MySql(_)) => {
                ComponentError::Outage(cause)
            }
            (error, _) => error,
        })
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let session =
            self.session.as_mut().ok_or_else(|| ComponentError::setup("the sink is not started"))?;
        let position = Position::of(batch, delivery)?;
        let Err(error) = session.insert(batch, position.as_ref()) else {
            delivery.cursors.extend(position.as_ref().map(Position::to_cursor));
            let last = batch.iter().next_back().filter(|event| event.size() <= MAX_KEPT_BYTES);
            self.accepted = last.map(EventRef::to_event).or(self.accepted.take());
            return Ok(());
        };
        let (reason, Some(violation)) = (error.to_string(), &error.violation) else {
            return Err(error.into());
        };
        if let (1, Some(event)) = (batch.len(), batch.get(0))
            && session.target.is_at_fault(&mut *session.connection, event, violation)?
        {
            // The last take's cursor stays, since no transaction has yet forgotten its events.
            delivery.reject(0, reason);
            return Ok(());
        }
        Err(ComponentError::from(match **violation {
            Violation::NoPartition => {
                Refusal::NoPlace(reason + "; create the partition, or a default one", self.partition_timeout)
            }
            _ => Refusal::Invalid(reason),
        }))
    }

    /// Inserts the last good row again, and rolls that back.
    fn probe(&mut self) -> Result<bool, ComponentError> {
        let (Some(Session { connection, target, .. }), Some(row)) = (&mut self.session, &self.accepted)
        else {
            return Ok(false);
        };
        match connection.dry_run(|connection| target.insert(connection, [row.view()].into_iter())) {
            Err(SqlError { violation: Some(_), .. }) => return Ok(false),
            other => other?,
        }
        // A table that takes only old rows must not lose the new ones a few at a time.
        self.accepted = None;
        Ok(true)
    }

    fn abort(&mut self) {
        self.env.counters.named("ConnectionClosedCount").add(self.session.take().is_some().into());
    }

    fn guarantee(&self) -> Guarantee {
        match &self.address {
            Address::MySql(server) if server.may_skip_syncs => Guarantee::CanLose(
                "`allowUnsyncedCommits` is set, so a server that crashes can take rows with it",
            ),
            _ => Guarantee::ExactlyOnce,
        }
    }

    fn deduplicated_by(&self) -> Option<String> {
        Some(self.destination.clone())
    }

    fn batching(&self) -> Batching {
        Batching::per_take(self.batch_size)
    }
}
