//! Putting a file's events, each batch with the bookmark after it, while earlier puts are still syncing.

use std::io;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::{Bookmark, Position};
use crate::api::{ChannelError, CursorUpdate, Intake, Receipt};
use crate::event::{Batch, EventRef, Headers};
use crate::fs::File;

/// About the most bytes in one read, in one batch, and between two waits.
pub(super) const CHUNK_BYTES: usize = 2 << 20;

/// One step of reading a file: what to read, and where its events go.
pub(crate) struct Input<'a> {
    pub file: &'a dyn File,
    /// Where to stop.
    pub len: u64,
    /// Whether nothing will follow `len`, so that an unfinished line counts.
    pub at_end: bool,
    /// How long the file has had that length.
    pub quiet: Duration,
    /// Set by each read that holds whole lines back: how long the file must be quiet for them to be given.
    pub hold: Option<Duration>,
    /// An offset before which, from the bookmark on, no line is known to end.
    pub scanned_to: u64,
    pub headers: Headers<'a>,
    /// The key of the file's cursor.
    pub key: &'a str,
    /// Moves on with each put.
    pub bookmark: &'a mut Bookmark,
    /// Counts down with each put.
    pub puts_left: u64,
    /// Called before each put, with the offset that the bookmark is about to move to.
    pub before_put: &'a mut dyn FnMut(u64),
    pub puts: &'a mut BatchWriter,
    pub intake: &'a dyn Intake,
}

impl Input<'_> {
    /// Puts the batch, and moves the bookmark to `position` and `records` if that succeeds.
    pub fn send(&mut self, position: Position, records: u64) -> Result<(), ReadError> {
        (self.before_put)(position.offset);
        let Self { bookmark, puts, .. } = self;
        let before = (bookmark.position, bookmark.records);
        (bookmark.position, bookmark.records) = (position, records);
        let (count, size) = (puts.batch.len(), puts.batch.size());
        let Err(error) = puts.put(self.intake, &[bookmark.cursor(self.key)]) else {
            self.puts_left = self.puts_left.saturating_sub(1);
            return Ok(());
        };
        (bookmark.position, bookmark.records) = before;
        Err(match error {
            ChannelError::TooLarge(_) if count > 1 => {
                puts.max_bytes = puts.max_bytes.min(size) / 2;
                ReadError::Again
            }
            ChannelError::TooLarge(limit) => {
                puts.max_bytes = CHUNK_BYTES;
                ReadError::Content(limit.to_string())
            }
            other => ReadError::Channel(other),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    More,
    CaughtUp,
    /// Reading has stopped at zeros that begin at this offset, and may yet be filled.
    Zeros(u64),
}

/// Why reading stopped at the bookmark.
#[derive(Debug)]
pub(crate) enum ReadError {
    /// The channel wants smaller batches; read again.
    Again,
    /// The file no longer has the bytes before the bookmark.
    Changed,
    /// What follows can never become an event under these settings: why, and what to do.
    Content(String),
    Io(io::Error),
    Channel(ChannelError),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

#[derive(Default)]
pub(crate) struct BatchWriter {
    batch: Batch,
    max_events: usize,
    max_bytes: usize,
    latest: Receipt,
    /// The put to wait for when another chunk has been started.
    earlier: Option<Receipt>,
    bytes_since_earlier: usize,
    is_flushed: bool,
    /// All the bytes sent, for callers that bound their work.
    sent_bytes: u64,
}

impl BatchWriter {
    /// `resumed` is the receipt that came with the cursors.
    pub fn new(intake: &dyn Intake, batch_size: Option<NonZeroUsize>, resumed: Receipt) -> Self {
        let max_events = batch_size.map_or(usize::MAX, NonZeroUsize::get).min(intake.batch_limit());
        Self { max_events, max_bytes: CHUNK_BYTES, latest: resumed, is_flushed: true, ..Self::default() }
    }

    /// The receipt that covers all that was sent.
    pub fn receipt(&self) -> &Receipt {
        &self.latest
    }

    /// A test for whether one poll, beginning now, has sent its share.
    pub fn share(&self) -> impl Fn(&Self) -> bool + use<> {
        let before = self.sent_bytes;
        move |puts| puts.sent_bytes - before >= CHUNK_BYTES as u64 / 2
    }

    /// Adds an event to the batch, and says whether that is full.
    #[inline]
    pub fn push(&mut self, event: EventRef<'_>) -> bool {
        self.batch.push(event);
        self.batch.len() >= self.max_events || self.batch.size() >= self.max_bytes
    }

    /// Puts cursors alone.
    pub fn put_cursors(&mut self, intake: &dyn Intake, updates: &[CursorUpdate]) -> Result<(), ChannelError> {
        const PER_PUT: usize = 1000;
        self.batch.clear();
        updates.chunks(PER_PUT).try_for_each(|cursors| self.put(intake, cursors))
    }

    /// Waits for all that was sent. A source does this before it rests.
    pub fn flush(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        if !self.is_flushed {
            intake.wait(&self.latest)?;
            (self.earlier, self.bytes_since_earlier, self.is_flushed) = (None, 0, true);
        }
        Ok(())
    }

    pub(super) fn put(&mut self, intake: &dyn Intake, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        // Empty events and cursors take room too.
        let size = self.batch.size() + 8 * self.batch.len() + 128 * cursors.len();
        let started = intake.start_put(&self.batch, cursors);
        self.batch.clear();
        (self.latest, self.is_flushed) = (started?, false);
        self.sent_bytes += size as u64;
        self.bytes_since_earlier += size;
        if self.bytes_since_earlier < CHUNK_BYTES {
            return Ok(());
        }
        self.bytes_since_earlier = 0;
        self.earlier.replace(self.latest.clone()).map_or(Ok(()), |earlier| intake.wait(&earlier))
    }
}
