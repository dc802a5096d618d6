//! Walking the records of logs, past any damage.

use std::collections::VecDeque;

use super::record::{HEAD_BYTES, Head, LIVE_MARKER};
use super::window::Window;
use super::{Log, Operation, Pointer, Record, Store};
use crate::fs::FileError;

/// What Flume fills the unused end of a log with.
pub(super) const FILLER: u8 = 0x80;

/// A stretch of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Where it starts.
    pub at: Pointer,
    /// Its length in bytes.
    pub len: u32,
    /// What it holds.
    pub kind: EntryKind,
}

/// What a stretch of a log holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A record.
    Record(Record),
    /// Bytes that should be records and are not, or are missing.
    Damage,
    /// A last record that Flume did not finish writing.
    TornTail,
}

#[derive(Debug)]
struct LogReader {
    window: Window,
    number: u32,
    /// How long the log was at a checkpoint.
    checkpointed_len: u64,
    /// `None` after the end.
    offset: Option<u64>,
}

impl LogReader {
    fn next(&mut self) -> Result<Option<Entry>, FileError> {
        let Some(start) = self.offset.take() else { return Ok(None) };
        let (kind, end) = match Head::read(&mut self.window, start)? {
            Some(head) => {
                let end = start + head.len as u64;
                let record = head.record(self.window.record_at(start, head.len)?).map(|(record, _)| record);
                let whole = record.is_some_and(|record| record.operation != Operation::DamagedPut);
                if !whole
                    && self.window.bytes_at(end - 1, 1)?.first() == Some(&FILLER)
                    && Head::find(&mut self.window, end)?.is_none()
                {
                    return self.tail(start);
                }
                (record.map_or(EntryKind::Damage, EntryKind::Record), end)
            }
            None => match Head::find(&mut self.window, start + 1)? {
                Some(next) => (EntryKind::Damage, next),
                None => return self.tail(start),
            },
        };
        self.offset = Some(end);
        Ok(Some(self.entry(start, end, kind)))
    }

    fn entry(&self, start: u64, end: u64, kind: EntryKind) -> Entry {
        Entry { at: Pointer { log: self.number, offset: start as u32 }, len: (end - start) as u32, kind }
    }

    /// Judges what follows the last record.
    fn tail(&mut self, start: u64) -> Result<Option<Entry>, FileError> {
        let first = self.window.bytes_at(start, HEAD_BYTES)?;
        let unused = first.iter().take(HEAD_BYTES).all(|byte| *byte == FILLER);
        let begun = first.first() == Some(&LIVE_MARKER);
        let head = Head::decode(self.window.record_at(start, HEAD_BYTES)?);
        let whole_end = start + head.map_or(HEAD_BYTES, |head| head.len) as u64;
        let end = if unused { start } else { self.end_of_writing(start)? };
        Ok(if start < self.checkpointed_len {
            Some(self.entry(start, end.max(self.checkpointed_len), EntryKind::Damage))
        } else if unused {
            None
        } else {
            let kind = if begun && end < whole_end { EntryKind::TornTail } else { EntryKind::Damage };
            Some(self.entry(start, end, kind))
        })
    }

    /// The offset after the last byte that is not filler.
    fn end_of_writing(&mut self, start: u64) -> Result<u64, FileError> {
        let (mut offset, mut end) = (start, start);
        loop {
            let bytes = self.window.bytes_at(offset, 1)?;
            if bytes.is_empty() {
                return Ok(end);
            }
            if let Some(index) = bytes.iter().rposition(|byte| *byte != FILLER) {
                end = offset + index as u64 + 1;
            }
            offset += bytes.len() as u64;
        }
    }
}

/// The logs of one data directory, which Flume writes one after another.
#[derive(Debug)]
struct Chain {
    waiting: VecDeque<(Log, u32)>,
    reader: Option<LogReader>,
    ahead: Option<Entry>,
}

impl Chain {
    fn peek(&mut self, store: &Store) -> Result<Option<Entry>, FileError> {
        while self.ahead.is_none() {
            if let Some(reader) = &mut self.reader {
                self.ahead = reader.next()?;
                self.reader.take_if(|_| self.ahead.is_none());
                continue;
            }
            let Some((log, offset)) = self.waiting.pop_front() else { break };
            let Some(window) = Window::open(store, &log)? else { continue };
            let checkpointed_len = log.checkpointed_len.unwrap_or(0).into();
            self.reader =
                Some(LogReader { window, number: log.number, checkpointed_len, offset: Some(offset.into()) });
        }
        Ok(self.ahead)
    }
}

/// The entries of all logs, in the order in which Flume wrote them.
#[derive(Debug)]
pub struct Entries {
    store: Store,
    chains: Vec<Chain>,
}

impl Entries {
    /// Reads each log from the offset that `start` gives, or leaves it out.
    pub(super) fn new(store: &Store, start: impl Fn(&Log) -> Option<u32>) -> Self {
        let chain = |dir| {
            let logs = store.logs().iter().filter(|log| log.dir == dir);
            let waiting = logs.filter_map(|log| Some((log.clone(), start(log)?))).collect();
            Chain { waiting, reader: None, ahead: None }
        };
        Self { store: store.clone(), chains: (0..store.dir_count).map(chain).collect() }
    }

    fn advance(&mut self) -> Result<Option<Entry>, FileError> {
        let mut earliest: Option<(u64, &mut Chain)> = None;
        for chain in &mut self.chains {
            let order = match chain.peek(&self.store)?.map(|entry| entry.kind) {
                Some(EntryKind::Record(record)) => record.write_order,
                Some(_) => 0,
                None => continue,
            };
            if earliest.as_ref().is_none_or(|(least, _)| order < *least) {
                earliest = Some((order, chain));
            }
        }
        Ok(earliest.and_then(|(_, chain)| chain.ahead.take()))
    }
}

impl Iterator for Entries {
    type Item = Result<Entry, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
