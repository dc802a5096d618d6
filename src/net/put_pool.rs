//! The step from async connections to blocking puts.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use crate::api::{ChannelError, EventId, Intake};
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

impl PutPool {
    pub(super) fn new(intake: Arc<dyn Intake>, batch_size: Option<usize>) -> Self {
        let (spares, last_full) = Default::default();
        Self { intake, batch_size, turns: Semaphore::new(MAX_PUTS), spares, last_full }
    }

    /// The most events to put at once.
    pub fn batch_limit(&self) -> usize {
        self.intake.batch_limit().min(self.batch_size.unwrap_or(usize::MAX)).max(1)
    }

    /// Has `decode` fill a batch from about `bytes` of input, and commits that. Both happen on a thread that has
    /// handed its async duties to another, and cannot be cancelled. The outer error is that of `decode`.
    pub async fn put<E>(
        &self,
        bytes: usize,
        decode: impl FnOnce(&mut Batch) -> Result<(), E>,
    ) -> Result<Result<(), ChannelError>, E> {
        Ok(self.put_once(bytes, |batch| decode(batch).map(|()| Vec::new())).await?.map(drop))
    }

    /// Likewise, with the ids that `decode` gives; see [`Intake::put_once`].
    pub async fn put_once<E>(
        &self,
        bytes: usize,
        decode: impl FnOnce(&mut Batch) -> Result<Vec<Option<EventId>>, E>,
    ) -> Result<Result<Vec<EventId>, ChannelError>, E> {
        let turns = (bytes / TURN_BYTES).clamp(1, MAX_PUTS / MIN_PUTS);
        let queued_at = (self.turns.available_permits() < turns).then(Instant::now);
        let _turns = self.turns.acquire_many(turns as u32).await;
        let mut batch = self.spares.lock().pop().unwrap_or_default();
        let outcome = block_in_place(|| decode(&mut batch).map(|ids| self.commit(&batch, &ids, queued_at)));
        batch.clear();
        let mut spares = self.spares.lock();
        if spares.len() < SPARE_BATCHES {
            spares.push(batch);
        }
        outcome
    }

    fn commit(
        &self,
        batch: &Batch,
        ids: &[Option<EventId>],
        queued_at: Option<Instant>,
    ) -> Result<Vec<EventId>, ChannelError> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        // Else a thousand senders would each wait out a full channel's `keep-alive`, one after another.
        if let (Some(queued_at), Some((when, full))) = (queued_at, &*self.last_full.lock())
            && *when > queued_at
        {
            return Err(full.clone());
        }
        let outcome = self.intake.put_once(batch, ids);
        if let Err(full @ ChannelError::Full(_)) = &outcome {
            *self.last_full.lock() = Some((Instant::now(), full.clone()));
        }
        outcome
    }
}
