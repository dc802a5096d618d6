//! The channel's tables, and the one session that owns a queue in them.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Options;
use super::lineage::{self, Lineage};
use super::lock::{self, LockFile};
use crate::api::{ComponentError, Cursor, CursorUpdate, CursorValue};
use crate::event::{Batch, EventRef, Headers};
use crate::fs::{Lock, Privacy};
use crate::sql::{Connection, Kind, Param, SqlError, count_until_full};

const VERSION: i64 = 1;
const LATER_VERSION: &str = "the queue is of a later release; use that one";

/// `{bytes}` is the type of a column of bytes. Headers are stored as [`Headers::encoded`] gives them.
const TABLES: [(&str, &str); 3] = [
    (
        "logchute_queue",
        "name TEXT PRIMARY KEY, version BIGINT NOT NULL, id BIGINT NOT NULL, next_sequence BIGINT NOT NULL",
    ),
    (
        "logchute_event",
        "queue BIGINT NOT NULL, sequence BIGINT NOT NULL, put_millis BIGINT NOT NULL, \
         headers {bytes} NOT NULL, body {bytes} NOT NULL, PRIMARY KEY (queue, sequence)",
    ),
    (
        "logchute_cursor",
        "queue BIGINT NOT NULL, owner {bytes} NOT NULL, name {bytes} NOT NULL, version BIGINT NOT NULL, \
         value {bytes} NOT NULL, PRIMARY KEY (queue, owner, name)",
    ),
];
const IN_RANGE: &str = "FROM logchute_event WHERE queue = $1 AND sequence >= $2 AND sequence < $3";

/// The number of the first stored event, and when it was put.
pub(super) type Oldest = (u64, SystemTime);

pub(super) struct Tables {
    connection: Box<dyn Connection>,
    database: Arc<str>,
    pub id: i64,
    next_sequence: u64,
    /// The lineage, until it has committed with a put.
    unstored: Option<CursorUpdate>,
    /// A read has found that another program deleted events.
    pub has_missed_rows: bool,
    pub lock_file: Option<LockFile>,
    /// After the connection, so that it is released last.
    _lock: Option<Lock>,
}

impl Tables {
    pub fn open(options: &Options) -> Result<Self, ComponentError> {
        let mut connection = options.address.connect(&*options.fs, Privacy::Owner, options.timeout)?;
        if options.create_schema {
            let bytes = connection.dialect().binary();
            for (table, columns) in TABLES {
                connection.ensure_table(table, &columns.replace("{bytes}", bytes))?;
            }
        }
        let name = Param::Text(&options.queue);
        let new_id = options.fs.random().map_err(ComponentError::outage)? as i64;
        let register =
            format!("INSERT INTO logchute_queue VALUES ($1, {VERSION}, $2, 0) ON CONFLICT DO NOTHING");
        connection.execute(&register, &[name, Param::Integer(new_id)])?;

        let database = options.address.describe();
        let read = |connection: &mut dyn Connection| {
            let sql = "SELECT version, id, next_sequence FROM logchute_queue WHERE name = $1";
            match connection.integers(sql, &[name])?[..] {
                [[VERSION, id, next_sequence]] => Ok((id, next_sequence as u64)),
                _ => Err(SqlError::new(Kind::Setup, &database, LATER_VERSION)),
            }
        };
        let (id, _) = read(&mut *connection)?;
        let (_lock, lock_file) = lock::take(options, &mut *connection, id)?.unzip();
        // The last owner may have gone on until the lock was ours.
        let (_, next_sequence) = read(&mut *connection)?;
        Ok(Self {
            connection,
            database,
            id,
            next_sequence,
            unstored: None,
            has_missed_rows: false,
            lock_file,
            _lock,
        })
    }

    /// Gives this session's puts to `incarnation`. It writes nothing yet, so the queue opens on a full disk.
    pub fn begin_incarnation(
        &mut self,
        incarnation: u64,
        oldest: Option<Oldest>,
    ) -> Result<Lineage, SqlError> {
        let unreadable =
            "the row `lineage` of logchute_cursor is damaged, or from a later release; use that one";
        let mut lineage = Lineage::stored(&self.cursors(lineage::OWNER)?, self.id as u64)
            .ok_or_else(|| SqlError::new(Kind::Setup, &self.database, unreadable))?;
        let oldest = oldest.map_or(self.next_sequence, |(sequence, _)| sequence);
        lineage.begin(incarnation, self.next_sequence, oldest);
        self.unstored = Some(lineage.to_cursor());
        Ok(lineage)
    }

    /// Commits what `work` does, if the queue is still this session's.
    fn transaction<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, SqlError>,
    ) -> Result<T, SqlError> {
        self.connection.transaction(|connection| {
            self.lock_file.iter().try_for_each(LockFile::check)?;
            work(connection)
        })
    }

    fn bounds(&self, range: &Range<u64>) -> [Param<'static>; 3] {
        [self.id, range.start as i64, range.end as i64].map(Param::Integer)
    }

    /// Shows `each` run of consecutive stored events, with its bytes, and returns how many events there are.
    pub fn count(&mut self, mut each: impl FnMut(Range<u64>, u64)) -> Result<u64, SqlError> {
        /// Each query has its own time limit, and a backlog may be of any size.
        const STEP: u64 = 200_000;
        let sql = format!(
            "SELECT min(sequence), max(sequence), CAST(sum(size) AS BIGINT) FROM (SELECT sequence, \
             length(headers) + length(body) AS size, sequence - row_number() OVER (ORDER BY sequence) AS run \
             {IN_RANGE}) AS numbered GROUP BY run ORDER BY 1"
        );
        let (mut count, mut from) = (0, 0);
        while let Some((first, _)) = self.first_from(from)? {
            from = first + STEP;
            for run in self.connection.integers(&sql, &self.bounds(&(first..from)))? {
                let [first, last, bytes] = run.map(i64::cast_unsigned);
                count += last - first + 1;
                each(first..last + 1, bytes);
            }
        }
        Ok(count)
    }

    pub fn first_from(&mut self, from: u64) -> Result<Option<Oldest>, SqlError> {
        first_from(&mut *self.connection, self.id, from)
    }

    /// Commits a put, and returns its events' numbers.
    pub fn put(
        &mut self,
        batch: &Batch,
        now: SystemTime,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Range<u64>, SqlError> {
        let (id, sequences) = (self.id, self.next_sequence..self.next_sequence + batch.len() as u64);
        let millis = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let values = batch.iter().zip(sequences.clone()).flat_map(|(event, sequence)| {
            let [id, sequence, millis] = [id, sequence as i64, millis].map(Param::Integer);
            [id, sequence, millis, Param::Bytes(event.headers.encoded()), Param::Bytes(event.body)]
        });
        let lineage = self.unstored.clone();
        self.transaction(|connection| {
            update_cursors(connection, id, lineage::OWNER, lineage.as_slice())?;
            let columns = "logchute_event (queue, sequence, put_millis, headers, body)";
            connection.insert(columns, 5, &values.collect::<Vec<_>>())?;
            let advance = "UPDATE logchute_queue SET next_sequence = $1 WHERE id = $2";
            connection.execute(advance, &[sequences.end as i64, id].map(Param::Integer))?;
            update_cursors(connection, id, owner, cursors)
        })?;
        (self.next_sequence, self.unstored) = (sequences.end, None);
        Ok(sequences)
    }

    /// Appends the first events of `range` to `batch`, until they have `max_bytes`, and returns how many.
    pub fn read(&mut self, range: &Range<u64>, max_bytes: usize, batch: &mut Batch) -> Result<u64, SqlError> {
        let sql =
            format!("SELECT CAST(length(headers) + length(body) AS BIGINT) {IN_RANGE} ORDER BY sequence");
        let sizes = self.connection.integers(&sql, &self.bounds(range))?;
        let fitting = count_until_full(sizes.iter().map(|[size]| *size as usize), max_bytes);
        let wanted = range.start..range.start + fitting as u64;

        let (before, bounds) = (batch.len(), self.bounds(&wanted));
        // Opening the queue again counts what is really there.
        let changed =
            |what| SqlError::new(Kind::Broken, &self.database, format!("another program has {what}"));
        let sql = format!("SELECT headers, body {IN_RANGE} ORDER BY sequence");
        self.connection.query(&sql, &bounds, &mut |row| {
            let damaged = || changed("damaged the headers in the first rows of logchute_event");
            let headers = Headers::from_encoded(row.bytes(0)?).ok_or_else(damaged)?;
            batch.push(EventRef { headers, body: row.bytes(1)? });
            Ok(())
        })?;
        // Rows that a new owner has delivered are not lost, and the others are its to deliver.
        self.lock_file.iter().try_for_each(LockFile::check)?;
        let count = (batch.len() - before) as u64;
        if sizes.len() as u64 != range.end - range.start || count != wanted.end - wanted.start {
            self.has_missed_rows = true;
            return Err(changed("deleted rows from logchute_event"));
        }
        Ok(count)
    }

    /// Commits a take, and returns the oldest event that is left. None was below `lowest`.
    pub fn remove(
        &mut self,
        ranges: &[Range<u64>],
        lowest: u64,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Option<Oldest>, SqlError> {
        let (id, bounds): (_, Vec<_>) = (self.id, ranges.iter().map(|range| self.bounds(range)).collect());
        self.transaction(|connection| {
            bounds.iter().try_for_each(|bounds| connection.execute(&format!("DELETE {IN_RANGE}"), bounds))?;
            update_cursors(connection, id, owner, cursors)?;
            first_from(connection, id, lowest)
        })
    }

    pub fn cursors(&mut self, owner: &str) -> Result<Vec<Cursor>, SqlError> {
        let sql =
            "SELECT name, version, value FROM logchute_cursor WHERE queue = $1 AND owner = $2 ORDER BY name";
        let (params, mut cursors) = ([Param::Integer(self.id), Param::Bytes(owner.as_bytes())], Vec::new());
        self.connection.query(sql, &params, &mut |row| {
            let value = CursorValue { version: row.integer(1)? as u8, bytes: row.bytes(2)?.to_vec() };
            let key = String::from_utf8_lossy(row.bytes(0)?).into_owned();
            cursors.push(Cursor { key, value, suspect: false });
            Ok(())
        })?;
        Ok(cursors)
    }
}

fn first_from(connection: &mut dyn Connection, id: i64, from: u64) -> Result<Option<Oldest>, SqlError> {
    let sql = format!("SELECT sequence, put_millis {IN_RANGE} ORDER BY sequence LIMIT 1");
    let first = connection.integers(&sql, &[id, from as i64, i64::MAX].map(Param::Integer))?.pop();
    Ok(first.map(|[sequence, millis]| {
        (sequence as u64, UNIX_EPOCH + Duration::from_millis(millis.max(0) as u64))
    }))
}

fn update_cursors(
    connection: &mut dyn Connection,
    id: i64,
    owner: &str,
    cursors: &[CursorUpdate],
) -> Result<(), SqlError> {
    cursors.iter().try_for_each(|cursor| {
        let key = [Param::Integer(id), Param::Bytes(owner.as_bytes()), Param::Bytes(cursor.key.as_bytes())];
        let Some(value) = &cursor.value else {
            return connection
                .execute("DELETE FROM logchute_cursor WHERE queue = $1 AND owner = $2 AND name = $3", &key);
        };
        connection.execute(
            "INSERT INTO logchute_cursor VALUES ($1, $2, $3, $4, $5) ON CONFLICT (queue, owner, name) \
             DO UPDATE SET version = excluded.version, value = excluded.value",
            &[key[0], key[1], key[2], Param::Integer(value.version.into()), Param::Bytes(&value.bytes)],
        )
    })
}
