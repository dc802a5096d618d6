//! `dump`: every record, as it lies in the files.

use std::io;

use serde::Serialize;

use super::history::RepairHistory;
use super::inspector::{Contents, Meter};
use super::{Error, Filter, Inspector, JsonEvent, Numbers, Time, flume, positions, walk};
use crate::api::CursorValue;
use crate::channel::file::view::{Content, FileKeys, Record, SegmentFile, View};

/// What a stretch of a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "docs/format.md describes the records")]
#[non_exhaustive]
pub enum RecordType {
    Put,
    Take,
    Commit,
    Rollback,
    Cursor,
    Mark,
    Seal,
    Loss,
    Snapshot,
    /// Padding, a record that Flume has struck out, or one from a later version.
    Ignorable,
    /// Damage or a torn write.
    Gap,
}

/// One record or gap.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row<'a> {
    /// The file's name.
    pub file: &'a str,
    /// The number of the segment or Flume log.
    pub segment: u64,
    /// Where the record starts.
    pub offset: u64,
    /// Its length.
    pub bytes: u64,
    /// What it is.
    #[serde(rename = "type")]
    pub record_type: RecordType,
    /// Its transaction: the segment and offset of the first record, or Flume's id.
    pub transaction: Option<&'a str>,
    /// The events that it concerns. In Flume's files, its write order.
    pub seq: Numbers,
    /// When its transaction committed, or when it was written.
    pub time: Option<Time>,
    /// What else it says.
    #[serde(flatten)]
    pub details: Details<'a>,
}

/// What only some types of record say.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Details<'a> {
    /// An intact put.
    Event {
        /// Whether the event waits to be delivered. It is not worked out for Flume's files.
        queued: Option<bool>,
        /// The event.
        #[serde(flatten)]
        event: JsonEvent<'a>,
    },
    /// Anything else.
    Text {
        /// In words.
        detail: String,
    },
}

/// Passes on the rows that are asked for.
pub(super) struct Printer<'a> {
    types: &'a [RecordType],
    pub filter: &'a Filter,
    visit: &'a mut dyn FnMut(&Row<'_>) -> io::Result<()>,
}

impl Printer<'_> {
    fn may_show_put(&self, seq: u64) -> bool {
        (self.types.is_empty() || self.types.contains(&RecordType::Put)) && self.filter.admits_number(seq)
    }

    pub fn offer(&mut self, row: &Row<'_>) -> Result<(), Error> {
        let filter = self.filter;
        let admitted = (self.types.is_empty() || self.types.contains(&row.record_type))
            && filter.numbers.as_ref().is_none_or(|numbers| row.seq.runs().any(|run| numbers.overlaps(run)))
            && filter.admits_time(row.time)
            && match row.details {
                Details::Event { event, .. } => filter.admits_event(event.0),
                Details::Text { .. } => !filter.needs_event(),
            };
        if admitted { (self.visit)(row).map_err(Error::Output) } else { Ok(()) }
    }
}

impl Inspector {
    /// Hands `visit` the records of `types`, or of all types if that is empty. Returns the number of gaps
    /// that are damage, shown or not.
    pub fn dump(
        &self,
        types: &[RecordType],
        filter: &Filter,
        mut visit: impl FnMut(&Row<'_>) -> io::Result<()>,
    ) -> Result<u64, Error> {
        let mut printer = Printer { types, filter, visit: &mut visit };
        let log = match self.contents()? {
            Contents::Flume(store) => return flume::dump(self, &store, &mut printer),
            Contents::Log(log) => log,
        };
        let (meter, live) =
            (self.meter(log.file_bytes(log.segments().values())?), walk::numbers(log.state().live.iter()));
        let history = RepairHistory::read(&log)?;
        let mut has_gaps = false;
        for file in log.segments().values() {
            has_gaps |= dump_segment(&log, file, &live, &meter, &mut printer)?;
        }
        // Only a check of the whole log tells damage from a torn write.
        let gaps =
            if has_gaps && log.holder.is_none() { self.check_frames(&log)?.gaps(&log) } else { Vec::new() };
        Ok(history.unresolved(gaps).count() as u64)
    }
}

/// Says whether the segment has a gap between its records.
fn dump_segment(
    log: &View,
    file: &SegmentFile,
    live: &Numbers,
    meter: &Meter,
    printer: &mut Printer<'_>,
) -> Result<bool, Error> {
    let (name, segment) = (file.name(), file.number);
    // The name of the transaction that is being read, and its events so far.
    let (mut label, mut events) = (String::new(), Numbers::default());
    let (mut done, mut has_gaps, mut keys) = (0, false, FileKeys::new(log, file));
    log.each_item(file, |item, transaction| {
        let (offset, bytes) = (item.offsets.start, item.offsets.end - item.offsets.start);
        meter.add(bytes);
        done += bytes;
        let (record_type, mut seq, mut time, details) = match item.content {
            Content::Put { seq, event } => {
                // An event that is not shown needs no key.
                let details = match printer.may_show_put(seq) {
                    true => Details::Event {
                        queued: Some(live.contains(seq)),
                        event: JsonEvent(keys.event(event)?),
                    },
                    false => text(String::new()),
                };
                (RecordType::Put, (seq..seq + 1).into(), None, details)
            }
            Content::Record { record, next_seq } => describe(keys.record(record), next_seq),
            Content::Gap(_) => (RecordType::Gap, Numbers::default(), None, text("no intact record".into())),
        };
        has_gaps |= record_type == RecordType::Gap;
        if let Some(transaction) = transaction {
            if transaction.start == offset {
                (label, events) = (format!("{segment}:{offset}"), Numbers::default());
            }
            seq.runs().for_each(|run| events.insert(run));
            if record_type == RecordType::Commit {
                seq = std::mem::take(&mut events);
            }
            time = transaction.time.map(Time);
        }
        let (file, transaction) = (&*name, transaction.map(|_| &*label));
        printer.offer(&Row { file, segment, offset, bytes, record_type, transaction, seq, time, details })
    })?;
    meter.add(log.file_bytes([file])?.saturating_sub(done));
    Ok(has_gaps)
}

fn describe(record: Record, next_seq: u64) -> (RecordType, Numbers, Option<Time>, Details<'static>) {
    let (mut seq, mut when) = (Numbers::default(), None);
    let (record_type, detail) = match record {
        Record::Snapshot(snapshot) => {
            let (queued, cursors) = (snapshot.state.live.events(), snapshot.state.cursors.iter().len());
            (RecordType::Snapshot, format!("queued={queued} cursors={cursors} next_seq={next_seq}"))
        }
        Record::Take { spans, low_water } => {
            seq = walk::numbers(&spans);
            (RecordType::Take, format!("low_water={}", low_water.seq))
        }
        Record::Cursor { owner, update } => {
            let value = update.value.as_ref().map_or("deleted".into(), cursor_text);
            (RecordType::Cursor, format!("{owner} {} = {value}", update.key))
        }
        Record::EncryptedCursor(_) => (RecordType::Cursor, "encrypted".into()),
        Record::Commit { events, durable, .. } => {
            (RecordType::Commit, format!("events={events} durable={durable}"))
        }
        Record::Rollback { spans, time } => {
            (seq, when) = (walk::numbers(&spans), Some(Time(time)));
            (RecordType::Rollback, String::new())
        }
        Record::Mark { durable, low_water, closing } => {
            let stop = if closing { " clean stop" } else { "" };
            (RecordType::Mark, format!("durable={durable} low_water={}{stop}", low_water.seq))
        }
        Record::Seal { next_salt } => (RecordType::Seal, format!("next_salt={next_salt:016x}")),
        Record::Loss { loss, .. } => {
            (seq, when) = (loss.events.clone().into(), Some(Time(loss.time)));
            (RecordType::Loss, loss.to_string())
        }
        Record::Ignorable { kind } => (RecordType::Ignorable, format!("kind={kind}")),
    };
    (record_type, seq, when, text(detail))
}

pub(super) fn text(detail: String) -> Details<'static> {
    Details::Text { detail }
}

/// A cursor's value: as it is if it is plain text, or else in hex.
pub(super) fn cursor_text(value: &CursorValue) -> String {
    match positions::text(&value.bytes) {
        Some(text) => text.to_owned(),
        None => value.bytes.iter().fold("0x".into(), |hex, byte| hex + &format!("{byte:02x}")),
    }
}
