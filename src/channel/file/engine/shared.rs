//! What the threads of an open channel share. Its locks are taken in the order of the fields.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::appender::Appender;
use super::dir_lock::DirLock;
use super::log::SharedLog;
use super::pool::Pool;
use crate::channel::file::format::layout::{SegmentFile, Segments};
use crate::channel::file::format::lineage::Lineage;
use crate::channel::file::format::queue::Spans;
use crate::channel::file::format::snapshot::Position;
use crate::channel::file::options::Options;
use crate::channel::file::read::reader::SpanReader;
use crate::channel::file::read::scanner::Opener;
use crate::channel::file::read::window::ReadPolicy;
use crate::channel::sync::Mutex;
use crate::event::Batch;
use crate::fs::Open;

/// Buffers that are kept for the next transactions.
const IDLE_BATCHES: usize = 256;
/// The most that all of those together held when they were last used.
const IDLE_BATCH_BYTES: usize = 8 << 20;

pub(crate) struct Engine {
    pub options: Arc<Options>,
    pub lineage: Arc<Lineage>,
    /// Empty once the channel is closed.
    pub dir_locks: Mutex<Vec<DirLock>>,
    /// Where the last checkpoint was taken.
    pub checkpointed: Mutex<Option<Position>>,
    pub take_queue: Mutex<TakeQueue>,
    /// No take has had the event with this number, or a later one. It changes only under `take_queue`'s lock.
    pub first_untaken: AtomicU64,
    pub pool: Mutex<Pool>,
    pub log: SharedLog,
    pub segments: Mutex<Segments>,
    idle_batches: Mutex<Vec<Batch>>,
}

/// The takers' side of the queue, which has its own lock so that reading holds up no commit.
pub(crate) struct TakeQueue {
    /// Committed events that no open transaction holds.
    pub available: Spans,
    pub reader: SpanReader,
}

impl TakeQueue {
    fn new(opener: Opener) -> Self {
        Self { available: Spans::default(), reader: SpanReader::new(opener) }
    }
}

fn opener(options: &Options, log: &SharedLog, policy: ReadPolicy) -> Opener {
    let mut opener = Opener::new(options, Open::ReadDirect, policy);
    opener.latest = Some(Arc::clone(&log.latest_block));
    opener
}

impl Engine {
    pub fn new(appender: Appender, pool: Pool, segments: Segments, dir_locks: Vec<DirLock>) -> Self {
        let (options, lineage) = (Arc::clone(&pool.options), Arc::clone(&pool.lineage));
        let log = SharedLog::new(&options, appender);
        Self {
            lineage,
            dir_locks: Mutex::new(dir_locks),
            checkpointed: Mutex::new(None),
            take_queue: Mutex::new(TakeQueue::new(opener(&options, &log, ReadPolicy::Retry))),
            first_untaken: AtomicU64::new(0),
            pool: Mutex::new(pool),
            log,
            segments: Mutex::new(segments),
            idle_batches: Mutex::default(),
            options,
        }
    }

    pub fn opener(&self, policy: ReadPolicy) -> Opener {
        opener(&self.options, &self.log, policy)
    }

    /// The first segment whose number is at least `number`.
    pub fn find_segment(&self, number: u64) -> Option<SegmentFile> {
        self.segments.lock().range(number..).next().map(|(_, file)| file.clone())
    }

    pub fn borrow_batch(&self) -> Batch {
        self.idle_batches.lock().pop().unwrap_or_default()
    }

    pub fn return_batch(&self, mut batch: Batch) {
        batch.clear();
        let mut idle = self.idle_batches.lock();
        let kept: usize = idle.iter().map(Batch::capacity_bytes).sum();
        if idle.len() < IDLE_BATCHES && kept < IDLE_BATCH_BYTES {
            idle.push(batch);
        }
    }

    /// Waits for all work on files to end, lets none begin, and unlocks the directories.
    pub fn release(&self) {
        let mut dir_locks = self.dir_locks.lock();
        let (_checkpointed, mut take_queue, _pool) =
            (self.checkpointed.lock(), self.take_queue.lock(), self.pool.lock());
        // Emptied, it sends takers to the log, which tells them that the channel is closed.
        *take_queue = TakeQueue::new(self.opener(ReadPolicy::Retry));
        self.log.release();
        dir_locks.clear();
    }
}
