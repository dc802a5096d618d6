//! Copies events in from elsewhere, for `inspect` and the takeover.

use super::channel::FileChannel;
use super::shared::Engine;
use super::space::Admission;
use super::transaction::cursor_records;
use crate::api::{ChannelError, CursorUpdate};
use crate::event::{Batch, EventRef};

/// One transaction copies no more than about this much.
const BATCH_EVENTS: usize = 10_000;
const BATCH_BYTES: usize = 2 << 20;

/// Puts whatever the capacities and `minimum_required_space` say. It is refused only if the disk is full.
pub(crate) struct Importer<'a> {
    engine: &'a Engine,
    owner: &'static str,
    pub batch: Batch,
    pub committed: u64,
}

impl<'a> Importer<'a> {
    pub fn new(channel: &'a FileChannel, owner: &'static str) -> Self {
        Self { engine: &channel.engine, owner, batch: Batch::new(), committed: 0 }
    }

    /// The number that the next event gets, as long as nothing else puts.
    pub fn next_sequence(&self) -> u64 {
        self.engine.log.lock().appender.state.next_seq + self.batch.len() as u64
    }

    /// Adds an event, and says whether it is time to commit.
    #[must_use]
    pub fn push(&mut self, event: EventRef<'_>) -> bool {
        self.batch.push(event);
        let most_events = self.engine.options.events_per_transaction().min(BATCH_EVENTS);
        self.batch.len() >= most_events || self.batch.size() >= BATCH_BYTES
    }

    pub fn commit(&mut self, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        let cursors = cursor_records(self.owner, cursors);
        self.engine.log.commit(self.engine.append_put(&self.batch, cursors, None, Admission::Import)?.0)?;
        self.committed += self.batch.len() as u64;
        self.batch.clear();
        Ok(())
    }
}
