//! A command's lines, from its pipes until a channel has them.

use std::time::Instant;

use super::process::Stream;
use crate::api::{ChannelError, Counters, Fate, Intake};
use crate::event::{Batch, EventRef, MAX_BODY_BYTES};
use crate::source::reading::{LineFormat, Lines};

/// A batch takes no more lines once it is this large.
const BATCH_BYTES: usize = 4 << 20;
const MAX_ERROR_LINE_BYTES: usize = 8 << 10;

pub(super) struct Output {
    name: String,
    counters: Counters,
    format: LineFormat,
    lines: Lines,
    errors: Lines,
    batch: Batch,
    /// When the batch got its first line.
    pub(super) waiting_since: Option<Instant>,
    /// Whether this run of the command has printed anything.
    pub(super) has_printed: bool,
}

impl Output {
    pub(super) fn new(name: String, counters: Counters, format: LineFormat) -> Self {
        let lines = Lines::new(format, MAX_BODY_BYTES);
        let errors = Lines::new(LineFormat::default(), MAX_ERROR_LINE_BYTES);
        Self {
            name,
            counters,
            format,
            lines,
            errors,
            batch: Batch::new(),
            waiting_since: None,
            has_printed: false,
        }
    }

    /// Gets ready for another run of the command. The last run's lines all wait in the batch.
    pub(super) fn begin_run(&mut self) {
        self.gather_all();
        self.has_printed = false;
        self.lines = Lines::new(self.format, MAX_BODY_BYTES);
        self.errors = Lines::new(LineFormat::default(), MAX_ERROR_LINE_BYTES);
    }

    /// Adds bytes from a pipe, or none at its end.
    pub(super) fn receive(&mut self, stream: Stream, bytes: &[u8]) {
        self.has_printed |= matches!(stream, Stream::Output) && !bytes.is_empty();
        let lines = if matches!(stream, Stream::Output) { &mut self.lines } else { &mut self.errors };
        if bytes.is_empty() {
            lines.finish()
        } else {
            lines.push(bytes)
        }
        while let Some(line) = self.errors.next_line().unwrap_or(Some(b"(a line too long to show)")) {
            log::info!("source {}: its command says {:?}", self.name, String::from_utf8_lossy(line));
        }
    }

    /// Moves whole lines into the batch, and says whether it is full.
    pub(super) fn gather(&mut self, max_events: usize) -> bool {
        while self.batch.len() < max_events && self.batch.size() < BATCH_BYTES {
            if !self.gather_line() {
                return false;
            }
        }
        true
    }

    /// Moves everything into the batch, an unfinished line included.
    pub(super) fn gather_all(&mut self) {
        self.lines.finish();
        while self.gather_line() {}
    }

    fn gather_line(&mut self) -> bool {
        match self.lines.next_line() {
            Ok(Some(line)) => {
                self.batch.push(EventRef::new(line));
                self.waiting_since.get_or_insert_with(Instant::now);
            }
            Ok(None) => return false,
            Err(cause) => self.lose(1, "too_large", cause),
        }
        true
    }

    /// Puts the batch. What is refused stays in it.
    pub(super) fn deliver(&mut self, intake: &dyn Intake, max_events: usize) -> Result<(), ChannelError> {
        if self.batch.len() > max_events {
            self.deliver_in_parts(intake, max_events)?;
        } else if !self.batch.is_empty() {
            match intake.put(&self.batch, &[]) {
                Err(ChannelError::TooLarge(_)) => self.deliver_in_parts(intake, 1)?,
                other => _ = other?,
            }
        }
        self.batch.clear();
        self.waiting_since = None;
        Ok(())
    }

    fn deliver_in_parts(&mut self, intake: &dyn Intake, mut size: usize) -> Result<(), ChannelError> {
        let mut done = 0;
        while done < self.batch.len() {
            let part: Batch = (done..done + size).map_while(|index| self.batch.get(index)).collect();
            match intake.put(&part, &[]) {
                Ok(_) => {}
                Err(ChannelError::TooLarge(_)) if size > 1 => {
                    size = 1;
                    continue;
                }
                Err(ChannelError::TooLarge(cause)) => self.lose(1, "too_large", cause),
                Err(error) => {
                    self.batch = self.batch.iter().skip(done).collect();
                    return Err(error);
                }
            }
            done += part.len();
        }
        Ok(())
    }

    fn lose(&self, lines: usize, cause: &'static str, why: impl std::fmt::Display) {
        self.counters.fate(Fate::Lost, cause).add(lines as u64);
        log::error!("source {}: lost {lines} of its command's lines: {why}", self.name);
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.gather_all();
        if !self.batch.is_empty() {
            self.lose(self.batch.len(), "stopped", "the channel had not taken them when the source stopped");
        }
    }
}
