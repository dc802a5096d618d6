//! A command's lines, from its pipes until a channel has them.

use std::io;
use std::time::{Duration, Instant};

use super::process::Process;
use crate::api::{ChannelError, Environment, Fate, Intake};
use crate::event::{Batch, EventRef, MAX_BODY_BYTES};
use crate::source::reading::{Framer, LineFormat, Lines};

/// A batch takes no more lines once it is this large.
const BATCH_BYTES: usize = 4 << 20;
const MAX_ERROR_LINE_BYTES: usize = 8 << 10;

pub(super) struct Output {
    pub(super) environment: Environment,
    framer: Framer,
    format: LineFormat,
    lines: Lines,
    errors: Lines,
    batch: Batch,
    /// When the batch got its first line.
    pub(super) waiting_since: Option<Instant>,
}

impl Output {
    pub(super) fn new(environment: Environment, framer: Framer, format: LineFormat) -> Self {
        let (lines, errors, batch, waiting_since) = Default::default();
        Self { environment, framer, format, lines, errors, batch, waiting_since }
    }

    /// Gets ready for a run of the command. The last run's lines all wait in the batch.
    pub(super) fn begin_run(&mut self) {
        self.gather_all();
        self.lines = Lines::new(self.format, MAX_BODY_BYTES).framed_by(&self.framer);
        self.errors = Lines::new(LineFormat::default(), MAX_ERROR_LINE_BYTES);
    }

    /// Waits up to `timeout` for output, and says whether there was any.
    pub(super) fn read(&mut self, process: &mut Process, timeout: Duration) -> io::Result<bool> {
        let has_read = process.read(timeout, [&mut self.lines, &mut self.errors])?;
        self.lines.note_read();
        let (name, too_long) = (&self.environment.name, EventRef::new(b"(a line too long to show)"));
        while let Some(line) = self.errors.next_line().unwrap_or(Some(too_long)) {
            log::info!("source {name}: its command says {:?}", String::from_utf8_lossy(line.body));
        }
        Ok(has_read)
    }

    /// Whether this run of the command has printed anything.
    pub(super) fn has_printed(&self) -> bool {
        self.lines.pushed.is_some()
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
                self.batch.push(line);
                self.waiting_since.get_or_insert_with(Instant::now);
            }
            Ok(None) => return false,
            Err(cause) => self.lose(1, "too_large", cause),
        }
        true
    }

    /// Puts the batch. What is refused stays in it.
    pub(super) fn deliver(&mut self, intake: &dyn Intake, mut max_events: usize) -> Result<(), ChannelError> {
        let mut done = 0;
        while done < self.batch.len() {
            let cut =
                || (done..done + max_events).map_while(|index| self.batch.get(index)).collect::<Batch>();
            let part = (max_events < self.batch.len()).then(cut);
            let part = part.as_ref().unwrap_or(&self.batch);
            match intake.put(part, &[]) {
                Ok(_) => {}
                Err(ChannelError::TooLarge(_)) if part.len() > 1 => {
                    max_events = 1;
                    continue;
                }
                Err(ChannelError::TooLarge(cause)) => self.lose(1, "too_large", cause),
                Err(error) if done == 0 => return Err(error),
                Err(error) => {
                    self.batch = self.batch.iter().skip(done).collect();
                    return Err(error);
                }
            }
            done += part.len();
        }
        self.batch.clear();
        self.waiting_since = None;
        Ok(())
    }

    fn lose(&self, lines: usize, cause: &'static str, why: impl std::fmt::Display) {
        self.environment.counters.fate(Fate::Lost, cause).add(lines as u64);
        log::error!("source {}: lost {lines} of its command's lines: {why}", self.environment.name);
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
