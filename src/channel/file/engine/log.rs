//! The end of the log, and its way to the disk: whoever waits for a ticket while nobody is writing
//! writes and syncs for all.

use std::collections::VecDeque;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use super::appender::Appender;
use super::group::{Group, Wait};
use super::space::Space;
use super::tickets::{Stage, Tickets};
use super::write::{PendingParity, RunningParity, Write};
use crate::api::{ChannelError, CrashPoint, Ticket, TicketIssuer, Waker, crash_point, panic_message};
use crate::channel::file::format::queue::{Span, Spans};
use crate::channel::file::options::Options;
use crate::channel::file::read::window::LatestBlock;
use crate::channel::sync::{Condvar, Mutex, MutexGuard};
use crate::fs::FileError;

type Failure = Arc<dyn Error + Send + Sync>;
pub(crate) type LockedLog<'a> = MutexGuard<'a, Log>;

pub(crate) struct Log {
    pub appender: Appender,
    pub tickets: Tickets,
    group: Group,
    /// Whether the next committer to wait should add the write under way to the parity.
    wants_parity_help: bool,
    pub space: Space,
    pub arrivals: Arrivals,
    /// The segments whose Seal is synced, and whose parity is not stored yet.
    pub sealed: Vec<Arc<RunningParity>>,
    pub flusher: Flusher,
    pub stats: Stats,
    pub is_closing: bool,
    /// Whether the directories are unlocked, so that no file may be touched.
    pub is_released: bool,
    failure: Option<Failure>,
}

/// Puts on their way to the takers.
#[derive(Default)]
pub(crate) struct Arrivals {
    /// Those that may not be taken until their tickets are written.
    pub unwritten: VecDeque<(u64, Span)>,
    /// Those that no taker has collected.
    pub ready: Spans,
    /// Changes whenever there may be more to take.
    pub count: u64,
}

#[derive(Default)]
pub(crate) struct Flusher {
    /// Nobody waits for this ticket, so the flusher thread should write it.
    pub requested: u64,
    /// Whether the thread sleeps until the next transaction.
    pub is_parked: bool,
}

#[derive(Default)]
pub(crate) struct Stats {
    pub syncs: u64,
    pub sync_time: Duration,
    /// The time of the put that was last seen to hold the oldest event.
    pub oldest_put: Option<SystemTime>,
    /// The number of the first event after that put.
    pub oldest_put_end: u64,
}

impl Stats {
    /// The queue may have moved on while the time was read, so an earlier put changes nothing.
    pub fn note_oldest_put(&mut self, time: Option<SystemTime>, end: u64) {
        if end > self.oldest_put_end {
            (self.oldest_put, self.oldest_put_end) = (time, end);
        }
    }
}

impl Log {
    /// Refuses new work once the channel is closing or has failed.
    pub fn check_open(&self) -> Result<(), ChannelError> {
        if self.is_closing { Err(ChannelError::Closed) } else { self.check_writable() }
    }

    /// Refuses even the work of closing, once no file may be touched.
    pub fn check_writable(&self) -> Result<(), ChannelError> {
        if self.is_released || self.failure.is_some() { Err(ChannelError::Closed) } else { Ok(()) }
    }

    pub fn failure(&self) -> Option<Failure> {
        self.failure.clone()
    }
}

/// The log under its lock, with the signals that go with that.
pub(crate) struct SharedLog {
    log: Mutex<Log>,
    pub issuer: TicketIssuer,
    pub latest_block: LatestBlock,
    /// The stage at which a commit counts.
    pub commit_stage: Stage,
    pending_parity: PendingParity,
    write_ended: Condvar,
    /// Counts those signals, for committers who look without the lock.
    writes_ended: AtomicU64,
    /// There are new events to take.
    pub arrived: Condvar,
    /// A take has made room.
    pub vacated: Condvar,
    pub flusher_needed: Condvar,
    pub housekeeper_needed: Waker,
}

#[derive(Debug, thiserror::Error)]
#[error("a bug made the file channel panic, which is worth reporting: {0}")]
struct Panic(String);

impl SharedLog {
    pub fn new(options: &Options, appender: Appender) -> Self {
        let log = Log {
            arrivals: Arrivals { ready: appender.state.live.clone(), ..Arrivals::default() },
            appender,
            tickets: Tickets::default(),
            group: Group::default(),
            wants_parity_help: false,
            space: Space::new(options.minimum_required_space),
            sealed: Vec::new(),
            flusher: Flusher::default(),
            stats: Stats::default(),
            is_closing: false,
            is_released: false,
            failure: None,
        };
        Self {
            log: Mutex::new(log),
            issuer: TicketIssuer::default(),
            latest_block: LatestBlock::default(),
            commit_stage: if options.sync_interval.is_some() { Stage::Written } else { Stage::Synced },
            pending_parity: PendingParity::default(),
            write_ended: Condvar::default(),
            writes_ended: AtomicU64::new(0),
            arrived: Condvar::default(),
            vacated: Condvar::default(),
            flusher_needed: Condvar::default(),
            housekeeper_needed: Waker::default(),
        }
    }

    #[inline]
    pub fn lock(&self) -> LockedLog<'_> {
        self.log.lock()
    }

    /// Ends the transaction whose records were just appended.
    pub fn issue_ticket(&self, log: &mut Log) -> u64 {
        if std::mem::take(&mut log.flusher.is_parked) {
            self.flusher_needed.notify_one();
        }
        log.tickets.issue()
    }

    /// Waits until all that has been appended counts.
    pub fn commit(&self, mut log: LockedLog<'_>) -> Result<Ticket, ChannelError> {
        let ticket = log.tickets.last();
        self.wait_in_group(&mut log, ticket).map(|()| self.issuer.ticket(ticket))
    }

    /// Leaves all that has been appended to the flusher thread.
    pub fn start_commit(&self, mut log: LockedLog<'_>) -> Ticket {
        log.flusher.requested = log.tickets.last();
        self.flusher_needed.notify_one();
        self.issuer.ticket(log.tickets.last())
    }

    /// Waits for a commit that was started.
    pub fn wait_for_ticket(&self, ticket: Ticket) -> Result<(), ChannelError> {
        let mut log = self.lock();
        let ticket = self.issuer.number(ticket, log.tickets.last())?;
        self.wait_in_group(&mut log, ticket)
    }

    /// Returns once all that has been appended is synced.
    pub fn sync(&self, log: &mut LockedLog<'_>) -> Result<(), ChannelError> {
        let ticket = log.tickets.last();
        self.wait(log, ticket, Stage::Synced)
    }

    /// Waits for a commit, first giving the threads of the last group a moment to come back and share the sync.
    fn wait_in_group(&self, log: &mut LockedLog<'_>, ticket: u64) -> Result<(), ChannelError> {
        if !log.tickets.is_handed_out(ticket) {
            log.group.join();
        }
        let (mut may_yield, mut has_ended) = (true, true);
        while !log.tickets.has_reached(ticket, Stage::Written) && log.failure.is_none() {
            let is_writing = log.tickets.is_writing();
            let awaits_company = has_ended && log.group.expects_more(log.appender.backlog_bytes());
            if !is_writing && !awaits_company {
                break;
            }
            if is_writing && std::mem::take(&mut log.wants_parity_help) {
                self.help_with_parity(log)?;
                continue;
            }
            let how = log.group.choose_wait(is_writing, may_yield);
            has_ended = self.await_write(log, how);
            may_yield &= has_ended;
        }
        self.wait(log, ticket, self.commit_stage)
    }

    fn help_with_parity(&self, log: &mut LockedLog<'_>) -> Result<(), ChannelError> {
        self.catch_locked(log, |log| {
            MutexGuard::unlocked(log, || self.pending_parity.finish());
            Ok(())
        })
    }

    /// Returns once the ticket has reached the stage.
    pub fn wait(&self, log: &mut LockedLog<'_>, ticket: u64, stage: Stage) -> Result<(), ChannelError> {
        while !log.tickets.has_reached(ticket, stage) {
            if let Some(failure) = log.failure() {
                return Err(ChannelError::Unknown(failure));
            } else if log.tickets.is_writing() {
                self.await_write(log, Wait::Untimed);
            } else if let Err(error) = self.catch_locked(log, |log| self.flush(log, stage)) {
                // Also after a panic, or closing would wait for this write for ever.
                log.tickets.abandon_write();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Unlocks the log until a write ends, and says whether one did.
    fn await_write(&self, log: &mut LockedLog<'_>, how: Wait) -> bool {
        let before = self.writes_ended.load(Ordering::Relaxed);
        let has_ended = || self.writes_ended.load(Ordering::Relaxed) != before;
        match how {
            Wait::Yielding(time) => MutexGuard::unlocked(log, || {
                let start = Instant::now();
                while !has_ended() && start.elapsed() < time {
                    std::thread::yield_now();
                }
            }),
            // The model checker's waits never time out, and this one is meant to.
            Wait::Timed(_) if cfg!(shuttle) => MutexGuard::unlocked(log, || ()),
            Wait::Timed(time) => _ = self.write_ended.wait_for(log, time),
            Wait::Untimed => self.write_ended.wait(log),
        }
        has_ended()
    }

    fn flush(&self, log: &mut LockedLog<'_>, stage: Stage) -> Result<(), ChannelError> {
        let spare_disk_bytes = log.space.spare_bytes();
        let (sealed, write) = log.appender.hand_out(spare_disk_bytes);
        let (rolled, write) = (sealed.is_some(), Arc::new(write));
        // A new segment is synced at once, so that its successor can be prepared.
        let stage = if rolled { Stage::Synced } else { stage };
        log.tickets.begin_write();
        log.group.begin_write();
        self.pending_parity.set(&write);
        log.wants_parity_help = write.is_worth_sharing();
        let (outcome, time) = MutexGuard::unlocked(log, || {
            let start = Instant::now();
            let outcome = write_out(sealed.as_ref(), &write, stage);
            self.pending_parity.finish();
            (outcome, start.elapsed())
        });
        outcome.map_err(|error| ChannelError::Unknown(self.fail(log, error)))?;
        let write = Arc::into_inner(write).expect("the parity has let go of it");
        log.sealed.extend(sealed.map(|write| write.parity));
        *self.latest_block.lock() =
            (write.segment.name.salt, log.appender.finish(write, stage == Stage::Synced));
        log.tickets.end_write(stage);
        log.group.end_write(time);
        self.writes_ended.fetch_add(1, Ordering::Relaxed);
        if stage == Stage::Synced {
            log.stats.syncs += 1;
            log.stats.sync_time += time;
        }
        if rolled {
            self.housekeeper_needed.wake();
        }
        self.publish(log);
        self.write_ended.notify_all();
        Ok(())
    }

    /// Lets takers see the puts that are written.
    fn publish(&self, Log { arrivals, tickets, .. }: &mut Log) {
        let before = arrivals.count;
        let is_written = |(ticket, _): &mut (u64, Span)| tickets.has_reached(*ticket, Stage::Written);
        while let Some((_, span)) = arrivals.unwritten.pop_front_if(is_written) {
            arrivals.ready.push(span);
            arrivals.count += 1;
        }
        if arrivals.count != before {
            self.arrived.notify_all();
        }
    }

    /// Waits for the write under way, and lets none follow.
    pub fn release(&self) {
        let mut log = self.lock();
        while log.tickets.is_writing() {
            self.await_write(&mut log, Wait::Untimed);
        }
        log.is_released = true;
    }

    pub fn wake_all(&self) {
        for waiters in [&self.write_ended, &self.arrived, &self.vacated, &self.flusher_needed] {
            waiters.notify_all();
        }
        self.housekeeper_needed.wake();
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

    /// Stops the channel if `work` panics, so that nobody waits for the thread that did.
    /// It begins and ends with the log unlocked.
    #[inline]
    pub fn catch<T>(&self, work: impl FnOnce() -> Result<T, ChannelError>) -> Result<T, ChannelError> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
            Err(ChannelError::Unavailable(self.fail(&mut self.lock(), Panic(panic_message(payload)))))
        })
    }

    /// The same for work on the locked log. The lock knows no poison, so this is what keeps others from
    /// seeing, or writing, a transaction that is half done.
    #[inline]
    pub fn catch_locked<'l, T>(
        &self,
        log: &mut LockedLog<'l>,
        work: impl FnOnce(&mut LockedLog<'l>) -> Result<T, ChannelError>,
    ) -> Result<T, ChannelError> {
        catch_unwind(AssertUnwindSafe(|| work(log))).unwrap_or_else(|payload| {
            Err(ChannelError::Unknown(self.fail(log, Panic(panic_message(payload)))))
        })
    }
}

fn write_out(sealed: Option<&Write>, head: &Write, stage: Stage) -> Result<(), FileError> {
    if let Some(sealed) = sealed {
        sealed.write()?;
        sealed.add_to_parity();
        sealed.sync()?;
        crash_point(CrashPoint::LogAfterSeal);
    }
    head.write()?;
    crash_point(CrashPoint::LogAfterWrite);
    if stage == Stage::Synced { head.sync() } else { Ok(()) }
}
