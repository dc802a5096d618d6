//! The step from async connections to blocking puts.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use crate::api::{ChannelError, Intake};
use crate::event::Batch;

/// The most puts under way. Each has a thread, and they share the channel's syncs.
pub(super) const MAX_PUTS: usize = 64;
/// A put copies its request, so a large one takes a turn for every so many bytes.
const TURN_BYTES: usize = 32 << 10;
/// So many puts may be under way however large they are.
const MIN_PUTS: usize = 4;
const SPARE_BATCHES: usize = 4;

pub(crate) struct PutPool {
    intake: Arc<dyn Intake>,
    batch_size: Option<usize>,
    turns: Semaphore,
    spares: Mutex<Vec<Batch>>,
    last_full: Mutex<Option<(Instant, ChannelError)>>,
}

/// A connection's turn to put.
pub(crate) struct PutTurn<'a> {
    /// Empty at first, with room from earlier use.
    pub batch: Batch,
    puts: &'a PutPool,
    /// When it began to wait, if it had to.
    queued: Option<Instant>,
}

impl PutPool {
    pub(super) fn new(intake: Arc<dyn Intake>, batch_size: Option<usize>) -> Self {
        let (spares, last_full) = Default::default();
        Self { intake, batch_size, turns: Semaphore::new(MAX_PUTS), spares, last_full }
    }

    /// The most events to put at once.
    pub fn batch_limit(&self) -> usize {
        self.intake.batch_limit().min(self.batch_size.unwrap_or(usize::MAX)).max(1)
    }

    /// Runs `work` on about `bytes` of input, on a thread that has handed its async duties to another.
    /// It cannot be cancelled.
    pub async fn run<T>(&self, bytes: usize, work: impl FnOnce(&mut PutTurn<'_>) -> T) -> T {
        let turns = (bytes / TURN_BYTES).clamp(1, MAX_PUTS / MIN_PUTS);
        let queued = (self.turns.available_permits() < turns).then(Instant::now);
        let _turns = self.turns.acquire_many(turns as u32).await;
        let mut turn = PutTurn { batch: self.spares.lock().pop().unwrap_or_default(), puts: self, queued };
        let outcome = block_in_place(|| work(&mut turn));
        turn.batch.clear();
        let mut spares = self.spares.lock();
        if spares.len() < SPARE_BATCHES {
            spares.push(turn.batch);
        }
        outcome
    }
}

impl PutTurn<'_> {
    /// Commits the batch.
    pub fn put(&self) -> Result<(), ChannelError> {
        if self.batch.is_empty() {
            return Ok(());
        }
        // Else a thousand senders would each wait out a full channel's `keep-alive`, one after another.
        if let (Some(queued), Some((when, full))) = (self.queued, &*self.puts.last_full.lock())
            && *when > queued
        {
            return Err(full.clone());
        }
        let outcome = self.puts.intake.put(&self.batch, &[]).map(drop);
        if let Err(full @ ChannelError::Full(_)) = &outcome {
            *self.puts.last_full.lock() = Some((Instant::now(), full.clone()));
        }
        outcome
    }
}
