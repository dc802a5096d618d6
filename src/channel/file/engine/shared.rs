//! What the threads of an open channel share.
//!
//! Locks are taken in this order: `dir_locks`, `checkpointed`, `dispenser`, `pool`, `log`, `segments`.
//! Nothing touches a file while it holds `log`.

use std::collections::VecDeque;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use super::appender::Appender;
use super::dir_lock::DirLock;
use super::dispenser::Dispenser;
use super::flush::Group;
use super::pool::{Pool, Prepared};
use super::reserve::RESERVE;
use super::sync::{Condvar, Mutex};
use crate::api::{ChannelError, Waker};
use crate::channel::file::format::layout::{SegmentFile, Segments};
use crate::channel::file::format::queue::{Span, Spans};
use crate::channel::file::format::snapshot::Position;
use crate::channel::file::options::Options;

pub(crate) type Failure = Arc<dyn Error + Send + Sync>;

pub(crate) struct Engine {
    pub options: Arc<Options>,
    /// Empty once the channel is closed.
    pub dir_locks: Mutex<Vec<DirLock>>,
    /// Where the last checkpoint was taken.
    pub checkpointed: Mutex<Option<Position>>,
    pub dispenser: Mutex<Dispenser>,
    pub pool: Mutex<Pool>,
    pub log: Mutex<Log>,
    pub segments: Mutex<Segments>,
    /// A write has ended.
    pub flushed: Condvar,
    /// The same, for those who look without the lock.
    pub writes_ended: AtomicU64,
    /// There are new events to take.
    pub arrived: Condvar,
    /// A take has made room.
    pub vacated: Condvar,
    /// The flusher thread has work.
    pub flusher_needed: Condvar,
    /// The housekeeper thread has work.
    pub housekeeper_needed: Waker,
}

/// The end of the log, and how far it has got. Transactions are counted by their tickets, from 1.
pub(crate) struct Log {
    pub appender: Appender,
    pub appended: u64,
    pub handed_out: u64,
    pub written: u64,
    pub synced: u64,
    /// Nobody waits for this ticket, so the flusher thread should write it.
    pub requested: u64,
    /// The last ticket that needs no further Mark.
    pub settled: u64,
    /// Whether some thread is writing.
    pub flushing: bool,
    pub group: Group,
    /// Whether the last write was quick, and many waited for it.
    pub is_crowded: bool,
    pub flusher_parked: bool,
    /// Puts that may not be taken until their tickets are committed.
    pub uncommitted: VecDeque<(u64, Span)>,
    /// Committed puts that the dispenser has not collected.
    pub fresh: Spans,
    /// Changes whenever there may be more to take.
    pub arrivals: u64,
    pub successor: Option<Prepared>,
    pub space: Space,
    /// The segment size that the transaction behind the last roll needed, and when that was.
    pub last_roll: Option<(u64, Instant)>,
    pub syncs: u64,
    pub sync_time: Duration,
    pub closing: bool,
    /// Whether the directories are unlocked, so that no file may be touched.
    pub released: bool,
    pub failure: Option<Failure>,
}

/// What housekeeping last saw of the disk.
#[derive(Clone, Debug, Default)]
pub(crate) struct Space {
    /// The spares that are large enough for the reserve.
    pub spares: usize,
    pub largest_spares: [u64; RESERVE],
    pub free_bytes: u64,
    pub roomiest_dir: PathBuf,
}

impl Log {
    pub fn new(appender: Appender) -> Self {
        Self {
            fresh: appender.state.live.clone(),
            appender,
            appended: 0,
            handed_out: 0,
            written: 0,
            synced: 0,
            requested: 0,
            settled: 0,
            flushing: false,
            group: Group::default(),
            is_crowded: false,
            flusher_parked: false,
            uncommitted: VecDeque::new(),
            arrivals: 0,
            successor: None,
            space: Space::default(),
            last_roll: None,
            syncs: 0,
            sync_time: Duration::ZERO,
            closing: false,
            released: false,
            failure: None,
        }
    }

    /// Refuses new work once the channel is closing or has failed.
    pub fn check_open(&self) -> Result<(), ChannelError> {
        if self.closing || self.failure.is_some() { Err(ChannelError::Closed) } else { Ok(()) }
    }
}

impl Engine {
    pub fn new(
        options: Arc<Options>,
        appender: Appender,
        pool: Pool,
        segments: Segments,
        dir_locks: Vec<DirLock>,
    ) -> Self {
        Self {
            dir_locks: Mutex::new(dir_locks),
            checkpointed: Mutex::new(None),
            dispenser: Mutex::new(Dispenser::new(Arc::clone(&options.fs))),
            pool: Mutex::new(pool),
            log: Mutex::new(Log::new(appender)),
            segments: Mutex::new(segments),
            flushed: Condvar::new(),
            writes_ended: AtomicU64::new(0),
            arrived: Condvar::new(),
            vacated: Condvar::new(),
            flusher_needed: Condvar::new(),
            housekeeper_needed: Waker::default(),
            options,
        }
    }

    /// The first segment whose number is at least `number`.
    pub fn find_segment(&self, number: u64) -> Option<SegmentFile> {
        self.segments.lock().range(number..).next().map(|(_, file)| file.clone())
    }

    /// Stops the channel for good. A second sync could report success for data that is gone,
    /// so only a new open, which writes the doubtful bytes again, may go on.
    pub fn fail(&self, log: &mut Log, error: impl Error + Send + Sync + 'static) -> Failure {
        let is_first = log.failure.is_none();
        let failure = Arc::clone(log.failure.get_or_insert(Arc::new(error)));
        self.wake_all();
        if is_first {
            log::error!("{failure}; the file channel has stopped, and must be opened again");
        }
        failure
    }

    /// Waits for all work on files to end, lets none begin, and unlocks the directories.
    pub fn release(&self) {
        let mut dir_locks = self.dir_locks.lock();
        let (_checkpointed, mut dispenser, _pool) =
            (self.checkpointed.lock(), self.dispenser.lock(), self.pool.lock());
        // Emptied, it sends takers to the log, which tells them that the channel is closed.
        *dispenser = Dispenser::new(Arc::clone(&self.options.fs));
        let mut log = self.log.lock();
        while log.flushing {
            self.flushed.wait(&mut log);
        }
        log.released = true;
        drop(log);
        dir_locks.clear();
    }

    pub fn wake_all(&self) {
        for waiters in [&self.flushed, &self.arrived, &self.vacated, &self.flusher_needed] {
            waiters.notify_all();
        }
        self.housekeeper_needed.wake();
    }
}
