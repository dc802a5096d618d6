//! Group commit: whoever waits for a ticket while nobody is writing writes and syncs for all.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::appender::Write;
use super::shared::{Engine, Log};
use super::sync::{MutexGuard, doze};
use crate::api::{ChannelError, CrashPoint, crash_point};
use crate::fs::FileError;

/// One slow sync must not make the next group wait as long.
const MOST_PATIENCE: Duration = Duration::from_millis(1);
const LARGE_WRITE_BYTES: u64 = 128 << 10;
/// Waking this many committers takes about as long as a sync this quick, so they stay awake instead.
const CROWD: usize = 8;
const QUICK_SYNC: Duration = Duration::from_micros(200);

/// The committers who will share the next write.
///
/// Without this the first thread back from a sync would write alone, and the rest would wait for two syncs.
#[derive(Debug, Default)]
pub(crate) struct Group {
    joined: usize,
    /// How many were waiting when the last write ended. A lone writer never waits for others.
    expected: usize,
    /// How long to wait for them.
    patience: Duration,
    /// Whether one of the group will write when patience runs out.
    has_timekeeper: bool,
}

impl Log {
    /// On a fast disk a large write had better start, while the others fill the next one.
    fn awaits_company(&self) -> bool {
        let is_worth_writing =
            self.appender.backlog_bytes() >= LARGE_WRITE_BYTES && self.group.patience < MOST_PATIENCE;
        self.group.joined < self.group.expected && !is_worth_writing
    }
}

/// How far a ticket must get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Written,
    Synced,
}

impl Engine {
    /// The stage at which a commit counts.
    pub fn commit_stage(&self) -> Stage {
        if self.options.sync_interval.is_some() { Stage::Written } else { Stage::Synced }
    }

    /// Returns once the ticket has reached the stage.
    pub fn wait(&self, log: &mut MutexGuard<'_, Log>, ticket: u64, stage: Stage) -> Result<(), ChannelError> {
        loop {
            if ticket <= if stage == Stage::Synced { log.synced } else { log.written } {
                return Ok(());
            }
            if let Some(failure) = &log.failure {
                return Err(ChannelError::Unknown(Arc::clone(failure)));
            }
            if log.flushing {
                self.flushed.wait(log);
            } else {
                let outcome = self.catch_locked(log, |log| self.flush(log, stage));
                // Also after a panic, or closing would wait for this write for ever.
                log.flushing = false;
                outcome?;
            }
        }
    }

    /// Waits for a commit, first giving the threads of the last group a moment to come back and share the sync.
    pub fn commit(&self, log: &mut MutexGuard<'_, Log>, ticket: u64) -> Result<(), ChannelError> {
        if ticket > log.handed_out {
            log.group.joined += 1;
        }
        let mut may_spin = true;
        while ticket > log.written && log.failure.is_none() && (log.flushing || log.awaits_company()) {
            if log.is_crowded && may_spin {
                may_spin = self.spin(log);
                if !may_spin && !log.flushing {
                    break;
                }
            } else if log.flushing || log.group.has_timekeeper {
                self.flushed.wait(log);
            } else {
                log.group.has_timekeeper = true;
                let patience = log.group.patience;
                doze(&self.flushed, log, patience);
                break;
            }
        }
        self.wait(log, ticket, self.commit_stage())
    }

    /// Yields to other threads until a write ends, and says whether one did in time.
    fn spin(&self, log: &mut MutexGuard<'_, Log>) -> bool {
        let (start, before) = (Instant::now(), self.writes_ended.load(Ordering::Relaxed));
        let has_ended = || self.writes_ended.load(Ordering::Relaxed) != before;
        MutexGuard::unlocked(log, || {
            while !has_ended() && start.elapsed() < 2 * QUICK_SYNC {
                std::thread::yield_now();
            }
        });
        has_ended()
    }

    /// Returns once all that has been appended is synced.
    pub fn sync(&self, log: &mut MutexGuard<'_, Log>) -> Result<(), ChannelError> {
        let ticket = log.appended;
        self.wait(log, ticket, Stage::Synced)
    }

    /// Has the flusher thread write a ticket that nobody waits for yet.
    pub fn request(&self, log: &mut Log, ticket: u64) {
        log.requested = ticket;
        self.flusher_needed.notify_one();
    }

    fn flush(&self, log: &mut MutexGuard<'_, Log>, stage: Stage) -> Result<(), ChannelError> {
        let (ticket, (sealed, write)) = (log.appended, log.appender.hand_out());
        let rolled = sealed.is_some();
        // A new segment is synced at once, so that its successor can be prepared.
        let sync = stage == Stage::Synced || rolled;
        let members = std::mem::take(&mut log.group).joined;
        (log.flushing, log.handed_out) = (true, ticket);
        let (outcome, time) = MutexGuard::unlocked(log, || {
            let start = Instant::now();
            (write_out(sealed, &write, sync), start.elapsed())
        });
        outcome.map_err(|error| ChannelError::Unknown(self.fail(log, error)))?;
        log.appender.finish(write, sync);
        log.written = ticket;
        (log.group.expected, log.group.patience) = (members + log.group.joined, time.min(MOST_PATIENCE));
        log.is_crowded = !cfg!(shuttle) && log.group.expected >= CROWD && time < QUICK_SYNC;
        self.writes_ended.fetch_add(1, Ordering::Relaxed);
        if sync {
            (log.synced, log.syncs, log.sync_time) = (ticket, log.syncs + 1, log.sync_time + time);
        }
        if rolled {
            self.housekeeper_needed.wake();
        }
        self.publish(log);
        self.flushed.notify_all();
        Ok(())
    }

    /// Lets takers see the puts that have committed.
    fn publish(&self, log: &mut Log) {
        let (committed, before) = (log.written, log.arrivals);
        while let Some((_, span)) = log.uncommitted.pop_front_if(|(ticket, _)| *ticket <= committed) {
            log.fresh.push(span);
            log.arrivals += 1;
        }
        if log.arrivals != before {
            self.arrived.notify_all();
        }
    }
}

fn write_out(sealed: Option<Write>, head: &Write, sync: bool) -> Result<(), FileError> {
    if let Some(sealed) = sealed {
        sealed.write()?;
        sealed.sync()?;
        crash_point(CrashPoint::LogAfterSeal);
    }
    head.write()?;
    crash_point(CrashPoint::LogAfterWrite);
    if sync { head.sync() } else { Ok(()) }
}
