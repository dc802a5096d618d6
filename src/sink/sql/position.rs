//! The sink's position: the events whose rows are written and whose take may not have committed.
//!
//! It is a set and not a high-water mark, since takes are rolled back, and sinks share a channel.
//! The take's cursor names its events, so that the next transaction can forget them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use md5::{Digest, Md5};

use crate::api::{ComponentError, CursorUpdate, Delivery};
use crate::codec::{Decoder, Encoder};
use crate::event::{Batch, EventRef};
use crate::sql::{Connection, Kind, Param, SqlError};

/// Of the cursor, and of the position in the database.
const VERSION: u8 = 1;
const CURSOR: &str = "sql:delivered";
/// Events that another sink delivered in the end are never forgotten otherwise.
const MAX_REMEMBERED: usize = 250_000;

/// Sequence numbers with their events' hashes. A channel that was repaired, or restored from a
/// backup, may give the same numbers to other events, and those must not be skipped.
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
    channel: u64,
    marks: Vec<(u64, Hash)>,
    /// The events of the last take that committed.
    delivered: Vec<Range<u64>>,
}

impl Position {
    /// `None` if the channel has no lasting numbers.
    pub fn of(batch: &Batch, delivery: &Delivery<'_>) -> Result<Option<Self>, ComponentError> {
        let Some(origin) = delivery.origin else { return Ok(None) };
        let marks = origin.sequences.iter().copied().zip(batch.iter().map(hash)).collect();
        let cursor = delivery.store.load()?.into_iter().find(|cursor| cursor.key == CURSOR);
        // The cursor only keeps the stored position small, so one that cannot be read costs nothing else.
        let delivered = cursor.and_then(|cursor| cursor.decode(decode_runs).ok()).unwrap_or_default();
        Ok(Some(Self { channel: origin.channel, marks, delivered }))
    }

    /// The batch's numbers, as LEB128 pairs of a first number and a count.
    pub fn to_cursor(&self) -> CursorUpdate {
        let runs = self.marks.chunk_by(|one, next| one.0.checked_add(1) == Some(next.0));
        CursorUpdate::encode(CURSOR, VERSION, |fields| {
            runs.fold(fields, |fields, run| fields.number(run[0].0).number(run.len() as u64))
        })
    }
}

fn decode_runs(version: u8, fields: &mut Decoder<'_>) -> Option<Vec<Range<u64>>> {
    let mut runs = (version == VERSION).then(Vec::new)?;
    while !fields.is_empty() {
        let first: u64 = fields.number()?;
        runs.push(first..first.checked_add(fields.number()?)?);
    }
    Some(runs)
}

/// The table of positions, with a row for each channel and target table.
pub(super) struct PositionTable {
    table: String,
    target: String,
    database: Arc<str>,
    exists: bool,
}

impl PositionTable {
    pub fn new(schema: &str, target: &str, database: Arc<str>) -> Self {
        Self {
            table: format!("{schema}logchute_position"),
            target: target.to_owned(),
            database,
            exists: false,
        }
    }

    pub fn ensure_table(&mut self, connection: &mut dyn Connection) -> Result<(), SqlError> {
        if !self.exists {
            let columns = format!(
                "channel BIGINT NOT NULL, target TEXT NOT NULL, version BIGINT NOT NULL, written {} NOT NULL, \
                 PRIMARY KEY (channel, target)",
                connection.dialect().binary()
            );
            connection.ensure_table(&self.table, &columns)?;
            self.exists = true;
        }
        Ok(())
    }

    /// Marks the batch's events as written, within a transaction, and returns the indexes of those that were not.
    pub fn advance(
        &self,
        connection: &mut dyn Connection,
        position: &Position,
    ) -> Result<Vec<usize>, SqlError> {
        let key = [Param::Integer(position.channel as i64), Param::Text(&self.target)];
        // No event may be dead-lettered because the position could not be stored.
        let mut marks = self.lock(connection, key).map_err(SqlError::without_violation)?;
        for run in &position.delivered {
            marks.extract_if(run.clone(), |_, _| true).for_each(drop);
        }
        let written = |index: &usize| marks.get(&position.marks[*index].0) == Some(&position.marks[*index].1);
        let fresh: Vec<usize> = (0..position.marks.len()).filter(|index| !written(index)).collect();
        while marks.len() > MAX_REMEMBERED.max(position.marks.len()) {
            marks.pop_first();
        }
        marks.extend(position.marks.iter().copied());
        let sql = format!("UPDATE {} SET written = $1 WHERE channel = $2 AND target = $3", self.table);
        connection
            .execute(&sql, &[Param::Bytes(&encode(&marks)), key[0], key[1]])
            .map_err(SqlError::without_violation)?;
        Ok(fresh)
    }

    /// Reads the row and locks it, which waits for a lost session whose commit is still under way.
    fn lock(&self, connection: &mut dyn Connection, key: [Param<'_>; 2]) -> Result<Marks, SqlError> {
        let sql = format!(
            "INSERT INTO {} AS stored (channel, target, version, written) VALUES ($1, $2, {VERSION}, $3) \
             ON CONFLICT (channel, target) DO UPDATE SET version = stored.version RETURNING version, written",
            self.table
        );
        let mut marks = None;
        connection.query(&sql, &[key[0], key[1], Param::Bytes(&[])], &mut |row| {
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
