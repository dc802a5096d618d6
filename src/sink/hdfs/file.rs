//! One file in use: its events are encoded in memory, and written out at the next flush.

use std::time::Instant;

use super::format::FileEncoder;
use super::record::Record;
use super::settings::Rolling;
use super::store::{Store, Writer};
use crate::api::{ChannelError, ComponentError, CursorUpdate};
use crate::event::EventRef;
use crate::sink::files::WriteBuffer;
use crate::sink::serializer::Refusal;

enum State {
    Planned,
    Open(Box<dyn Writer>),
    Closed,
    Published,
}

pub(super) struct OutputFile {
    /// Its length counts the unwritten bytes too.
    pub record: Record,
    pub bucket: String,
    /// The size of the record's cursor.
    pub cursor_bytes: usize,
    state: State,
    encoder: FileEncoder,
    unwritten: WriteBuffer,
    /// Whether the trailer has been added, after which the file takes no more.
    is_sealed: bool,
    in_batch: bool,
    events: u64,
    body_bytes: u64,
    opened: Instant,
    last_write: Instant,
    /// The count of the sink's events at this file's last.
    pub last_event: u64,
}

impl OutputFile {
    pub fn new(record: Record, encoder: FileEncoder, bucket: &str) -> Self {
        let now = Instant::now();
        Self {
            cursor_bytes: record.to_cursor().value.map_or(0, |value| value.bytes.len()),
            record,
            bucket: bucket.to_owned(),
            state: State::Planned,
            encoder,
            unwritten: WriteBuffer::default(),
            is_sealed: false,
            in_batch: false,
            events: 0,
            body_bytes: 0,
            opened: now,
            last_write: now,
            last_event: 0,
        }
    }

    pub fn push(&mut self, event: EventRef<'_>, now_millis: i64, count: u64) -> Result<(), Refusal> {
        self.encoder.push(event, now_millis)?;
        self.in_batch = true;
        self.events += 1;
        self.body_bytes += event.body.len() as u64;
        self.last_event = count;
        Ok(())
    }

    /// Whether events were pushed since the last [`end_batch`](Self::end_batch).
    pub fn is_in_batch(&self) -> bool {
        self.in_batch
    }

    /// Moves the record's length to a point at which the file may end.
    pub fn end_batch(&mut self) -> Result<(), ComponentError> {
        self.encoder.end_batch(&mut self.unwritten.bytes).map_err(ComponentError::outage)?;
        self.record.length = self.unwritten.length();
        self.in_batch = false;
        self.last_write = Instant::now();
        Ok(())
    }

    pub fn is_full(&self, rolling: &Rolling) -> bool {
        rolling.is_full(self.events, self.body_bytes)
    }

    pub fn is_due(&self, rolling: &Rolling, now: Instant) -> bool {
        rolling.is_due(now - self.opened, now - self.last_write)
    }

    pub fn unwritten(&self) -> &WriteBuffer {
        &self.unwritten
    }

    /// The cursor to commit before the next part is written, if there is one.
    pub fn intent(&self) -> Option<CursorUpdate> {
        (!self.unwritten.is_empty()).then(|| self.unwritten.intent().to_cursor(&self.record.cursor_key()))
    }

    pub fn shorten_parts(&mut self, refusal: &ChannelError) -> bool {
        self.unwritten.shorten_parts(refusal)
    }

    pub fn seal(&mut self) {
        if !std::mem::replace(&mut self.is_sealed, true) {
            self.unwritten.bytes.extend_from_slice(&self.record.trailer);
        }
    }

    pub fn is_published(&self) -> bool {
        matches!(self.state, State::Published)
    }

    /// Creates the file if need be, and makes the next part of its bytes durable.
    pub fn write_part(&mut self, store: &dyn Store) -> Result<(), ComponentError> {
        if let State::Planned = self.state {
            self.state = State::Open(store.create(&self.record.in_use)?);
        }
        let State::Open(writer) = &mut self.state else {
            return Err(ComponentError::outage("it wrote to a file that it had closed, which is a bug"));
        };
        self.unwritten.write_part(|bytes, _| writer.append_durably(bytes))
    }

    /// Creates the file if need be, and makes all its bytes durable.
    pub fn flush(&mut self, store: &dyn Store) -> Result<(), ComponentError> {
        while self.needs_flush() {
            self.write_part(store)?;
        }
        // Thousands of files may be in use.
        self.unwritten.bytes = Vec::new();
        Ok(())
    }

    pub fn needs_flush(&self) -> bool {
        !self.unwritten.is_empty() || matches!(self.state, State::Planned)
    }

    pub fn close(&mut self, store: &dyn Store) -> Result<(), ComponentError> {
        self.seal();
        self.flush(store)?;
        match std::mem::replace(&mut self.state, State::Closed) {
            State::Open(writer) => writer.close(),
            _ => Ok(()),
        }
    }

    /// Closes and renames the file. All its events must have committed.
    pub fn publish(&mut self, store: &dyn Store) -> Result<(), ComponentError> {
        self.close(store)?;
        self.record.publish(store)?;
        self.state = State::Published;
        Ok(())
    }
}
