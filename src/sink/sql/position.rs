//! The sink's position: the events whose rows are written and whose take may not have committed.
//!
//! It is a set and not a high-water mark, since takes are rolled back, and sinks share a channel.
//! The take's cursor names its events, so that the next transaction can forget them.
//!
//! Each incarnation of a channel has a row of its own, so clones that share a table never meet. Events from before
//! there were ids have their channel's id as their incarnation, and so find the row that was stored for it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use md5::{Digest, Md5};

use super::table::Mapping;
use crate::api::{ComponentError, CursorUpdate, Delivery, EventId};
use crate::codec::{Decoder, Encoder};
use crate::event::{Batch, EventRef};
use crate::sql::{Connection, Dialect, Kind, Param, SqlError};

const TABLE: &str = "logchute_position";
/// Of the position in the database.
const VERSION: u8 = 1;
/// Version 2 has, for each run of events, its incarnation, first number and count, all in LEB128. Version 1 lacks the
/// incarnations.
const CURSOR_VERSION: u8 = 2;
const CURSOR: &str = "sql:delivered";
/// Events that another sink delivered in the end are never forgotten otherwise.
const MAX_REMEMBERED: usize = 250_000;

/// One incarnation's sequence numbers, with their events' hashes. Those guard the events that have only a number,
/// which a restored channel gives out again, and those of a machine that was cloned while it ran.
type Marks = BTreeMap<u64, Hash>;
type Hash = [u8; 8];

/// It tells events apart, and keeps no secret.
fn hash(event: EventRef<'_>) -> Hash {
    let headers = event.headers.encoded();
    let hasher = Md5::new_with_prefix((headers.len() as u64).to_le_bytes());
    let digest = hasher.chain_update(headers).chain_update(event.body).finalize();
    std::array::from_fn(|index| digest[index])
}

/// Each mark is the LEB128 distance from the last number, then the hash.
fn encode(marks: &Marks) -> Vec<u8> {
    let (mut bytes, mut last) = (Vec::new(), 0);
    for (&sequence, hash) in marks {
        Encoder(&mut bytes).number(sequence - std::mem::replace(&mut last, sequence)).raw(hash);
    }
    bytes
}

fn decode(mut fields: Decoder<'_>) -> Option<Marks> {
    let (mut marks, mut sequence) = (Vec::new(), 0u64);
    while !fields.is_empty() {
        sequence = sequence.checked_add(fields.number()?)?;
        marks.push((sequence, fields.0.split_off(..size_of::<Hash>())?.try_into().ok()?));
    }
    Some(marks.into_iter().collect())
}

/// Where one batch stands in its channel.
pub(super) struct Position {
    ids: Vec<EventId>,
    /// By incarnation. Every session locks their rows in this order.
    changes: BTreeMap<u64, Change>,
}

/// What a batch does to one incarnation's marks.
#[derive(Default)]
struct Change {
    /// Its events in the batch: the index, the number and the hash.
    added: Vec<(usize, u64, Hash)>,
    /// Its events in the last take that committed.
    delivered: Vec<Range<u64>>,
}

/// What [`PositionTable::advance`] has found.
#[derive(Default)]
pub(super) struct Advance {
    /// The indexes of the events that were not written before, in order.
    pub fresh: Vec<usize>,
    /// The incarnations that have no marks left.
    pub emptied: Vec<u64>,
}

impl Position {
    /// `None` if the channel has neither ids nor lasting numbers.
    pub fn of(batch: &Batch, delivery: &Delivery<'_>) -> Result<Option<Self>, ComponentError> {
        let ids: Option<Vec<_>> = (0..batch.len()).map(|index| delivery.id_or_number(index)).collect();
        let Some(ids) = ids else { return Ok(None) };
        let mut changes = BTreeMap::<u64, Change>::new();
        for (index, (id, event)) in ids.iter().zip(batch.iter()).enumerate() {
            changes.entry(id.incarnation).or_default().added.push((index, id.sequence, hash(event)));
        }
        let cursor = delivery.store.load()?.into_iter().find(|cursor| cursor.key == CURSOR);
        let channel = delivery.store.channel_id();
        // The cursor only keeps the stored position small, so one that cannot be read costs nothing else.
        let delivered = cursor
            .and_then(|cursor| cursor.decode(|version, fields| decode_runs(version, fields, channel)).ok());
        for (incarnation, run) in delivered.unwrap_or_default() {
            changes.entry(incarnation).or_default().delivered.push(run);
        }
        Ok(Some(Self { ids, changes }))
    }

    /// Names the batch's events.
    pub fn to_cursor(&self) -> CursorUpdate {
        let runs = self.ids.chunk_by(EventId::precedes);
        CursorUpdate::encode(CURSOR, CURSOR_VERSION, |fields| {
            runs.fold(fields, |fields, run| {
                fields.number(run[0].incarnation).number(run[0].sequence).number(run.len() as u64)
            })
        })
    }
}

fn decode_runs(
    version: u8,
    fields: &mut Decoder<'_>,
    channel: Option<u64>,
) -> Option<Vec<(u64, Range<u64>)>> {
    let mut runs = Vec::new();
    while !fields.is_empty() {
        let incarnation = match version {
            1 => channel?,
            CURSOR_VERSION => fields.number()?,
            _ => return None,
        };
        let first: u64 = fields.number()?;
        runs.push((incarnation, first..first.checked_add(fields.number()?)?));
    }
    Some(runs)
}

/// The table of positions, with a row for each incarnation and target table. The column `channel` has the incarnation.
pub(super) struct PositionTable {
    schema: Option<String>,
    /// Its quoted name, with the schema.
    table: String,
    target: String,
    database: Arc<str>,
    exists: bool,
    /// Until the database has refused that.
    deletes_rows: bool,
}

impl PositionTable {
    pub fn new(mapping: &Mapping, database: Arc<str>) -> Self {
        Self {
            schema: mapping.schema.clone(),
            table: mapping.qualify(TABLE),
            target: mapping.name.clone(),
            database,
            exists: false,
            deletes_rows: true,
        }
    }

    pub fn ensure_table(&mut self, connection: &mut dyn Connection) -> Result<(), SqlError> {
        if !self.exists {
            // MySQL's keys need a length, and its text ignores letter case.
            let name = if connection.dialect() == Dialect::MySql { "VARBINARY(256)" } else { "TEXT" };
            let columns = format!(
                "channel BIGINT NOT NULL, target {name} NOT NULL, version BIGINT NOT NULL, written {} NOT NULL, \
                 PRIMARY KEY (channel, target)",
                connection.dialect().binary()
            );
            connection.ensure_table(&self.table, &columns)?;
            connection.check_has_transactions(self.schema.as_deref(), TABLE)?;
            self.exists = true;
        }
        Ok(())
    }

    /// Marks the batch's events as written, within a transaction.
    pub fn advance(&self, connection: &mut dyn Connection, position: &Position) -> Result<Advance, SqlError> {
        let mut advance = Advance::default();
        let [written, channel, target] = [1, 2, 3].map(|number| connection.dialect().parameter(number));
        let sql = format!(
            "UPDATE {} SET written = {written} WHERE channel = {channel} AND target = {target}",
            self.table
        );
        for (&incarnation, Change { added, delivered }) in &position.changes {
            let key = self.key(incarnation);
            let mut marks = self.lock(connection, key)?;
            for run in delivered {
                marks.extract_if(run.clone(), |_, _| true).for_each(drop);
            }
            let fresh = added.iter().filter(|(_, sequence, hash)| marks.get(sequence) != Some(hash));
            let fresh = Vec::from_iter(fresh.map(|(index, ..)| *index));
            if fresh.is_empty() && !added.is_empty() {
                // A commit can be seen before it is synced, and one that changes nothing waits for no sync.
                connection.execute(&sql, &[Param::Bytes(&[]), key[0], key[1]])?;
            }
            advance.fresh.extend(fresh);
            while marks.len() > MAX_REMEMBERED.max(added.len()) {
                marks.pop_first();
            }
            marks.extend(added.iter().map(|(_, sequence, hash)| (*sequence, *hash)));
            advance.emptied.extend(marks.is_empty().then_some(incarnation));
            connection.execute(&sql, &[Param::Bytes(&encode(&marks)), key[0], key[1]])?;
        }
        advance.fresh.sort_unstable();
        Ok(advance)
    }

    /// Deletes the rows of these incarnations if they are still empty. It is no part of a batch's transaction, since
    /// the user need not have the right to, and an empty row does no harm.
    pub fn delete_empty(&mut self, connection: &mut dyn Connection, incarnations: &[u64]) {
        if incarnations.is_empty() || !self.deletes_rows {
            return;
        }
        let table = &self.table;
        let [channel, target] = [1, 2].map(|number| connection.dialect().parameter(number));
        let sql = format!(
            "DELETE FROM {table} WHERE channel = {channel} AND target = {target} AND length(written) = 0"
        );
        if let Err(error) =
            incarnations.iter().try_for_each(|each| connection.execute(&sql, &self.key(*each)))
        {
            log::warn!(
                "{error}; {table} keeps an empty row for each start of the channel, unless the sink may `DELETE` from it"
            );
            self.deletes_rows = false;
        }
    }

    fn key(&self, incarnation: u64) -> [Param<'_>; 2] {
        [Param::Integer(incarnation as i64), Param::Text(&self.target)]
    }

    /// Reads the row and locks it, which waits for a lost session whose commit is still under way.
    fn lock(&self, connection: &mut dyn Connection, key: [Param<'_>; 2]) -> Result<Marks, SqlError> {
        let (table, row) = (&self.table, [key[0], key[1], Param::Bytes(&[])]);
        let (sql, params) = if connection.dialect() == Dialect::MySql {
            let insert = format!(
                "INSERT INTO {table} (channel, target, version, written) VALUES (?, ?, {VERSION}, ?) \
                 ON DUPLICATE KEY UPDATE version = version"
            );
            connection.execute(&insert, &row)?;
            // It may have been altered since the start, and cannot be now until the transaction ends.
            connection.check_has_transactions(self.schema.as_deref(), TABLE)?;
            (
                format!("SELECT version, written FROM {table} WHERE channel = ? AND target = ? FOR UPDATE"),
                &key[..],
            )
        } else {
            let upsert = format!(
                "INSERT INTO {table} AS stored (channel, target, version, written) VALUES ($1, $2, {VERSION}, $3) \
                 ON CONFLICT (channel, target) DO UPDATE SET version = stored.version RETURNING version, written"
            );
            (upsert, &row[..])
        };
        let mut marks = None;
        connection.query(&sql, params, &mut |row| {
            if row.integer(0)? == i64::from(VERSION) {
                marks = decode(Decoder(row.bytes(1)?));
            }
            Ok(())
        })?;
        marks.ok_or_else(|| {
            let cause =
                format!("the position in {} is damaged, or from a later release; use that one", self.table);
            SqlError::new(Kind::Setup, &self.database, cause)
        })
    }
}
