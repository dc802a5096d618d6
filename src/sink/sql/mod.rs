//! The `sql` sink: one row for each event, written once.

mod attempt;
mod blame;
mod position;
mod table;

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use self::attempt::{Attempt, Session};
use self::blame::Blame;
use self::position::Position;
use self::table::Mapping;
use crate::api::{Batching, ComponentError, CursorStore, Delivery, Environment, Guarantee, Sink};
use crate::config::{ConfigError, Context, Seconds, Secret, SinkType, Table};
use crate::event::Batch;
use crate::fs::Privacy;
use crate::sql::{Address, Credentials};

crate::settings! {
    struct Settings {
        /// The database: `jdbc:sqlite:/path/to/file` or `jdbc:postgresql://host:5432/database`.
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
    }
}

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "sql",
    aliases: &["jdbc"],
    summary: "Inserts a row for each event into a table of SQLite or PostgreSQL, with headers in columns.",
    keys: &[Settings::KEYS],
    ignored: &[],
    build,
}];

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    let credentials = Credentials { user: settings.user.clone(), password: settings.password.clone() };
    let address = Address::parse(context, "url", &settings.url, credentials)?;
    Ok(Box::new(SqlSink {
        mapping: Mapping::read(context, &settings, &address)?,
        address,
        env: env.clone(),
        batch_size: settings.batch_size.map(NonZeroUsize::get),
        timeout: Duration::from_secs(settings.timeout.get().into()),
        session: None,
        blame: Blame::new(settings.partition_timeout.0),
    }))
}

struct SqlSink {
    address: Address,
    mapping: Mapping,
    env: Environment,
    batch_size: Option<usize>,
    timeout: Duration,
    session: Option<Session>,
    /// It outlasts sessions, since the runner starts a new one for every retry.
    blame: Blame,
}

impl Sink for SqlSink {
    fn start(&mut self, _cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        let connected = self.address.connect(&*self.env.fs, Privacy::Umask, self.timeout);
        let mut connection =
            connected.inspect_err(|_| self.env.counters.named("ConnectionFailedCount").add(1))?;
        let target = self.mapping.open(&mut *connection, &self.address)?;
        self.session = Some(Session { connection, target, ledger: self.mapping.ledger(&self.address) });
        self.env.counters.named("ConnectionCreatedCount").add(1);
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let session =
            self.session.as_mut().ok_or_else(|| ComponentError::setup("the sink is not started"))?;
        let position = Position::of(batch, delivery)?;
        if let Some(position) = &position {
            session.ledger.ensure_table(&mut *session.connection)?;
            delivery.cursors.push(position.to_cursor());
        }
        let attempt = Attempt::new(session, batch, position.as_ref());
        for (index, reason) in self.blame.write(attempt, self.env.fs.now())? {
            delivery.reject(index, reason);
        }
        Ok(())
    }

    fn stop(&mut self, _cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.abort();
        Ok(())
    }

    fn abort(&mut self) {
        self.env.counters.named("ConnectionClosedCount").add(self.session.take().is_some().into());
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn batching(&self) -> Batching {
        Batching::per_take(self.batch_size)
    }

    fn take_limit(&self) -> Option<usize> {
        self.blame.take_limit(self.batch_size)
    }
}
